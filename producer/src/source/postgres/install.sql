CREATE SCHEMA IF NOT EXISTS txtrail;

-- Its rows are deleted at once: they are written only to appear in the log, at their place in a
-- transaction. Unlike a logical message, which any role may emit, they cannot be forged.
CREATE TABLE IF NOT EXISTS txtrail.notes (
    version smallint NOT NULL DEFAULT 1, kind text NOT NULL, login text, username text, micros bigint, body text
);
ALTER TABLE txtrail.notes REPLICA IDENTITY FULL;

-- The replica identities that tables had before txtrail.
CREATE TABLE IF NOT EXISTS txtrail.identities (
    version smallint NOT NULL DEFAULT 1, relation oid PRIMARY KEY, identity "char" NOT NULL, identity_index oid,
    index_name name
);

-- The pipelines that read the log, so that each is removed without harm to another.
CREATE TABLE IF NOT EXISTS txtrail.pipelines (
    version smallint NOT NULL DEFAULT 1, pipeline text PRIMARY KEY, publication name NOT NULL, slot name NOT NULL,
    made_slot boolean NOT NULL
);

-- Their publications as txtrail found them, or NULL if it made them, and the tables that it added to the former.
CREATE TABLE IF NOT EXISTS txtrail.publications (
    version smallint NOT NULL DEFAULT 1, publication name PRIMARY KEY, found jsonb, added oid[] NOT NULL DEFAULT '{}'
);

-- Default privileges may have opened them to others.
DO $revoke$
DECLARE
    grantees text := (
        SELECT string_agg(DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, ', ')
        FROM pg_catalog.pg_class, pg_catalog.aclexplode(relacl)
        WHERE oid = 'txtrail.notes'::regclass AND grantee <> relowner AND privilege_type <> 'SELECT');
BEGIN
    IF grantees IS NOT NULL THEN
        EXECUTE 'REVOKE ALL ON txtrail.notes, txtrail.identities, txtrail.pipelines, txtrail.publications FROM ' || grantees;
    END IF;
END $revoke$;

-- They tell no more than the catalog does, and `txtrail remove` reads them under any role.
GRANT USAGE ON SCHEMA txtrail TO PUBLIC;
GRANT SELECT ON txtrail.identities, txtrail.pipelines, txtrail.publications TO PUBLIC;

-- A sequential scan would make serializable transactions conflict with each other.
CREATE OR REPLACE FUNCTION txtrail.record_user() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_tidscan = on SET jit = off AS $record$
DECLARE
    written tid;
BEGIN
    IF to_regclass('txtrail.notes') IS NOT NULL THEN
        INSERT INTO txtrail.notes (kind, login, username, micros)
        VALUES ('statement', session_user, current_setting('txtrail.username', true),
            extract(epoch FROM clock_timestamp()) * 1000000)
        RETURNING ctid INTO written;
        DELETE FROM txtrail.notes WHERE ctid = written;
    END IF;
    RETURN NULL;
END $record$;
REVOKE ALL ON FUNCTION txtrail.record_user() FROM PUBLIC
