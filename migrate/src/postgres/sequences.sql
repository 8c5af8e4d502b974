-- The sequences that a move carries.
SELECT c.oid::regclass::text AS name, seqcycle AS cycles, seqincrement > 0 AS ascends,
    EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e')) AS is_extensions,
    has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AS is_readable,
    has_table_privilege(c.oid, 'UPDATE') AS is_writable,
    (SELECT min(refobjid::regclass::text) FROM pg_depend
     WHERE (classid, objid, refclassid) = (c.tableoid, c.oid, c.tableoid) AND deptype IN ('a', 'i')) AS owning_table
FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname !~ '^(pg_|information_schema$|txtrail$)'
