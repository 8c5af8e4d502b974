-- The rows that catalog.rs reads. Each view is asked by itself, since MariaDB opens every table of the server for a join.
SELECT 'namespace', SCHEMA_NAME, '', '' FROM information_schema.SCHEMATA WHERE SCHEMA_NAME /* chosen */;

SELECT 'table', TABLE_SCHEMA, TABLE_NAME, '', TABLE_COMMENT, 0, '' FROM information_schema.TABLES
WHERE TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED') AND TABLE_SCHEMA /* chosen */;

-- MariaDB shows a default as SQL. Oracle's server shows a literal bare, and an expression with its quotes escaped and
-- with any character beyond ASCII garbled. Neither shows that an enum which is NOT NULL defaults to its first label.
SELECT 'column', TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME,
    concat(COLUMN_TYPE, coalesce(concat(' COLLATE ', COLLATION_NAME), '')), IS_NULLABLE = 'NO',
    CASE WHEN DATA_TYPE = 'enum' AND IS_NULLABLE = 'NO' AND COLUMN_DEFAULT IS NULL THEN
            regexp_substr(convert(COLUMN_TYPE USING utf8mb4), '''([^'']|'''')*''')
        WHEN version() LIKE '%MariaDB%' OR DATA_TYPE = 'bit' THEN COLUMN_DEFAULT
        WHEN EXTRA NOT LIKE '%DEFAULT_GENERATED%' THEN
            IF(DATA_TYPE LIKE '%binary' AND COLUMN_DEFAULT LIKE '0x%', COLUMN_DEFAULT, quote(COLUMN_DEFAULT))
        ELSE replace(replace(convert(convert(COLUMN_DEFAULT USING ascii) USING utf8mb4), '\\''', ''''), '\\\\', '\\') END,
    IF(EXTRA LIKE '%auto_increment%', 'declared', ''), coalesce(GENERATION_EXPRESSION, '') <> '',
    DATA_TYPE NOT IN ('enum', 'set') AND COLLATION_NAME LIKE '%\_ci',
    COLUMN_COMMENT <> '' OR lower(EXTRA) NOT IN ('', 'auto_increment', 'default_generated')
FROM information_schema.COLUMNS WHERE TABLE_SCHEMA /* chosen */ ORDER BY ORDINAL_POSITION;

SELECT 'index', TABLE_SCHEMA, TABLE_NAME, INDEX_NAME,
    CASE WHEN INDEX_NAME = 'PRIMARY' THEN 'primary' WHEN NON_UNIQUE = 0 THEN 'unique' END, COLUMN_NAME, COLLATION = 'D', SUB_PART,
    CASE WHEN INDEX_TYPE NOT IN ('BTREE', 'HASH') THEN concat('it is ', INDEX_TYPE) WHEN COLUMN_NAME IS NULL THEN 'it has an expression' END, 0
FROM information_schema.STATISTICS WHERE TABLE_SCHEMA /* chosen */ ORDER BY INDEX_NAME, SEQ_IN_INDEX;

SELECT 'foreign key', TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME,
    REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL AND TABLE_SCHEMA /* chosen */
ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION;

-- Oracle's server notes SET DEFAULT, and refuses the change all the same.
SELECT 'actions', CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME,
    replace(DELETE_RULE, 'SET DEFAULT', 'RESTRICT'), replace(UPDATE_RULE, 'SET DEFAULT', 'RESTRICT'), '', 0, ''
FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA /* chosen */
