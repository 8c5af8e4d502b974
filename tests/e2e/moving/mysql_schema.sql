ALTER DATABASE {db} CHARACTER SET latin1;
CREATE TABLE customers (
    id int AUTO_INCREMENT PRIMARY KEY,
    email varchar(50) COLLATE utf8mb4_bin NOT NULL UNIQUE COMMENT 'a, b\n(c',
    flags binary(2) DEFAULT 0xff27,
    score int NOT NULL DEFAULT 1,
    doubled int AS (score * 2) VIRTUAL,
    tripled int AS (score * 3) STORED,
    notes text,
    FULLTEXT KEY words (notes),
    KEY by_score (score DESC, email(5)),
    CONSTRAINT positive CHECK (score > 0)
) COMMENT 'It''s them';
CREATE TABLE orders (
    id int AUTO_INCREMENT PRIMARY KEY,
    customer int NOT NULL,
    changed timestamp(6) NOT NULL DEFAULT current_timestamp(6) ON UPDATE current_timestamp(6),
    FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE ON UPDATE CASCADE
);
CREATE TABLE `order lines` (
    shop int NOT NULL,
    id int NOT NULL AUTO_INCREMENT,
    `order` int,
    PRIMARY KEY (shop, id),
    KEY counter (id),
    CONSTRAINT of_order FOREIGN KEY (`order`) REFERENCES orders (id) ON DELETE SET NULL
);
CREATE TABLE codes (code char(2) NOT NULL, UNIQUE KEY (code));
SET foreign_key_checks = 1 /*!80400 , restrict_fk_on_non_standard_key = 0 */;
CREATE TABLE visits (id int PRIMARY KEY, shop int, paid tinyint, FOREIGN KEY (shop) REFERENCES `order lines` (shop));
CREATE TABLE audit (day int, what varchar(20)) PARTITION BY RANGE (day)
    (PARTITION early VALUES LESS THAN (10), PARTITION late VALUES LESS THAN MAXVALUE);
CREATE FUNCTION half(n int) RETURNS int DETERMINISTIC RETURN n DIV 2;
CREATE VIEW z_scores AS SELECT id, half(score) AS half, 'é' AS mark FROM customers;
CREATE VIEW a_best AS SELECT * FROM z_scores WHERE half > 1;
CREATE VIEW found AS SELECT id FROM customers FORCE INDEX (words) WHERE MATCH (notes) AGAINST ('word');
CREATE EVENT tidy ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM {db}.audit WHERE day < 0;
CREATE TRIGGER a_second BEFORE INSERT ON {db}.customers FOR EACH ROW SET NEW.score = NEW.score * 10;
CREATE TRIGGER b_first BEFORE INSERT ON customers FOR EACH ROW PRECEDES a_second SET NEW.score = NEW.score + 1;
SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES', NAMES latin1;
DELIMITER ;;
CREATE PROCEDURE note(what varchar(20)) BEGIN
    -- It's a comment.
    INSERT INTO {db}."audit" VALUES (1, what || '\' || 'é');
END;;
CREATE TRIGGER noted AFTER INSERT ON orders FOR EACH ROW BEGIN CALL note('é'); END;;
DELIMITER ;
SET sql_mode = DEFAULT, NAMES utf8mb4;
INSERT INTO customers (email) VALUES ('a'), ('b'), ('c'), ('d'), ('e'), ('gone');
DELETE FROM customers WHERE email = 'gone';
INSERT INTO orders (customer) SELECT id FROM customers;
INSERT INTO `order lines` (shop, `order`) SELECT 1, id FROM orders;
INSERT INTO codes VALUES ('x');
