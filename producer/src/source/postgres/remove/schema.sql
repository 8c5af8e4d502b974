-- The schema txtrail, if there is one. Indexes and the like depend on their tables, and are not listed.
SELECT ARRAY(
        SELECT coalesce(relname, proname, '') FROM pg_depend
            LEFT JOIN pg_class c ON (classid, objid) = ('pg_class'::regclass, c.oid)
            LEFT JOIN pg_proc f ON (classid, objid) = ('pg_proc'::regclass, f.oid)
        WHERE (refclassid, refobjid) = ('pg_namespace'::regclass, n.oid)
            -- A pipeline's own functions go before the staging tables do.
            AND coalesce(proname, '') !~ '^capture_[0-9a-f]{12}_'
    ) AS contents,
    pg_has_role(nspowner, 'USAGE') AS owned, has_database_privilege(current_database(), 'CREATE') AS may_create,
    EXISTS (SELECT FROM aclexplode(nspacl) WHERE grantee = 0) AS open_to_all
FROM pg_namespace n WHERE nspname = 'txtrail'
