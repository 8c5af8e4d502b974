-- The tables in which extensions keep their users' rows, which CREATE EXTENSION does not bring.
SELECT extname AS extension, c.oid::regclass::text AS name, pg_has_role(relowner, 'USAGE') AS is_ours,
    CASE WHEN has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(c.oid)
        THEN format(E'SELECT EXISTS (SELECT FROM %s %s\n);', c.oid::regclass, condition) END AS probe
FROM pg_extension, unnest(extconfig, extcondition) config (oid, condition) JOIN pg_class c USING (oid)
WHERE relkind IN ('r', 'p')
