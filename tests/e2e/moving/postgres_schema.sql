-- One of each kind of object that a plain owner can make.
CREATE EXTENSION citext;
CREATE EXTENSION btree_gist;
CREATE SCHEMA "Odd; ""Schema";
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE span AS RANGE (subtype = float8);
CREATE DOMAIN code AS varchar(8) CHECK (VALUE IN ('a', 'b', 'c'));
CREATE TYPE pair AS (one int, other code);
CREATE COLLATION bytes FROM "C";
CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
CREATE SEQUENCE countdown INCREMENT -2 MAXVALUE 100;
CREATE SEQUENCE unused START 7;

CREATE TABLE customers (
    id int GENERATED ALWAYS AS IDENTITY CONSTRAINT customer_key PRIMARY KEY,
    email citext NOT NULL UNIQUE,
    name text COLLATE bytes DEFAULT 'it''s \ ; $$',
    shout text GENERATED ALWAYS AS (upper(name)) STORED,
    mood mood, pair pair, code code, codes code[],
    state varchar(5) DEFAULT 'new' CONSTRAINT known CHECK (state IN ('new', 'old')),
    since timestamptz DEFAULT '2020-01-01 00:00+02'
) WITH (fillfactor = 90);
ALTER TABLE customers ALTER name SET STORAGE EXTERNAL, ALTER name SET STATISTICS 50;
CREATE INDEX by_state ON customers (lower(name)) WHERE state IN ('new', 'old') AND id BETWEEN 1 AND 9 AND mood IS NULL;
CREATE STATISTICS together ON mood, state FROM customers;
COMMENT ON TABLE customers IS E'a\n\\restrict x\n--\n-- Name: x; Type: TABLE; Schema: public; Owner: -\n--';
COMMENT ON COLUMN customers.name IS 'é';
COMMENT ON CONSTRAINT known ON customers IS 'check';
COMMENT ON INDEX by_state IS 'index';

CREATE TABLE orders (
    id serial PRIMARY KEY, customer int NOT NULL REFERENCES customers ON DELETE CASCADE, total int,
    place int UNIQUE DEFERRABLE, during span, EXCLUDE USING gist (customer WITH =, during WITH &&)
);
CREATE INDEX by_customer ON orders (customer);
ALTER TABLE orders CLUSTER ON by_customer;
COMMENT ON CONSTRAINT orders_customer_fkey ON orders IS 'key';
CREATE TABLE "Odd; ""Schema"."a b" ("x y" int NOT NULL, z int);
CREATE UNIQUE INDEX "the key" ON "Odd; ""Schema"."a b" ("x y");
ALTER TABLE "Odd; ""Schema"."a b" REPLICA IDENTITY USING INDEX "the key";
CREATE TABLE audit (what text);
CREATE TABLE whole (id int PRIMARY KEY);
ALTER TABLE whole REPLICA IDENTITY FULL;
CREATE TABLE animals (id serial PRIMARY KEY, legs int NOT NULL CHECK (legs >= 0));
CREATE TABLE birds (wings int DEFAULT 2, PRIMARY KEY (id)) INHERITS (animals);
CREATE UNLOGGED TABLE scratch (id int);

INSERT INTO customers (email, mood, pair, code, codes)
    VALUES ('A@x', 'sad', NULL, 'a', NULL), ('b@x', NULL, (1, 'c'), 'c', '{c}');
INSERT INTO orders (customer, total) VALUES (1, -5), (2, 5);
INSERT INTO "Odd; ""Schema"."a b" VALUES (1, nextval('countdown'));
INSERT INTO birds (legs) VALUES (2);
ALTER TABLE orders ADD CONSTRAINT positive CHECK (total > 0) NOT VALID;
ALTER DOMAIN code ADD CONSTRAINT early CHECK (VALUE IN ('a', 'b')) NOT VALID;

CREATE FUNCTION total(who int) RETURNS bigint LANGUAGE sql AS 'SELECT sum(total) FROM orders WHERE customer = who';
CREATE FUNCTION is_known(state varchar) RETURNS bool
    BEGIN ATOMIC SELECT state IN ('new', 'old') FROM customers c WHERE c.id = 1; END;
CREATE PROCEDURE nothing() LANGUAGE plpgsql AS 'BEGIN END';
CREATE AGGREGATE joined(text) (sfunc = textcat, stype = text);
CREATE FUNCTION same(mood, int) RETURNS bool LANGUAGE sql RETURN true;
CREATE OPERATOR === (function = same, leftarg = mood, rightarg = int);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit VALUES (TG_NAME); RETURN NULL; END';
CREATE TRIGGER noted AFTER INSERT ON customers FOR EACH ROW WHEN (new.state IN ('new', 'old')) EXECUTE FUNCTION note();
CREATE TRIGGER idle AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION note();
ALTER TABLE orders DISABLE TRIGGER idle;
COMMENT ON TRIGGER noted ON customers IS 'trigger';
CREATE RULE logged AS ON DELETE TO whole DO ALSO INSERT INTO audit VALUES ('deleted');
ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY few ON orders USING (customer IN (SELECT id FROM customers WHERE state IN ('new', 'old')));

CREATE VIEW fresh WITH (security_barrier) AS SELECT id, name FROM customers WHERE state IN ('new', 'old') WITH CHECK OPTION;
CREATE VIEW by_key AS SELECT c.id, c.name, count(*) FROM customers c JOIN orders o ON o.customer = c.id GROUP BY c.id;
CREATE FUNCTION first_by_key() RETURNS by_key LANGUAGE sql AS 'SELECT * FROM by_key LIMIT 1';
CREATE MATERIALIZED VIEW totals AS SELECT id, count FROM by_key;
CREATE UNIQUE INDEX ON totals (id);
CREATE MATERIALIZED VIEW grand AS SELECT sum(count) FROM totals;
CREATE MATERIALIZED VIEW unfilled AS SELECT 1 AS one WITH NO DATA;

REVOKE ALL ON FUNCTION total FROM PUBLIC;
REVOKE TRIGGER ON customers FROM CURRENT_USER;
GRANT SELECT (name) ON customers TO PUBLIC;
ALTER DEFAULT PRIVILEGES IN SCHEMA "Odd; ""Schema" GRANT SELECT ON TABLES TO PUBLIC;
