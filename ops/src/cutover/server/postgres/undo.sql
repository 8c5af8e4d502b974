SELECT nspname, relname, statement
FROM (
    SELECT NULL::oid, format('DROP EVENT TRIGGER %I', evtname) FROM pg_event_trigger WHERE evtenabled <> 'D' AND evtname !~ '^txtrail_'
    UNION ALL
    SELECT tgrelid, format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
    FROM pg_trigger WHERE NOT tgisinternal AND tgparentid = 0 AND tgenabled <> 'D' AND tgname !~ '^txtrail_'
    UNION ALL
    SELECT ev_class, format('DROP RULE %I ON %s', rulename, ev_class::regclass) FROM pg_rewrite WHERE ev_type <> '1' AND ev_enabled <> 'D'
    UNION ALL
    SELECT side, format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I', conrelid::regclass, conname)
    FROM pg_constraint, unnest(ARRAY[conrelid, confrelid]) side
    WHERE side <> 0 AND conparentid = 0 AND (contype = 'f' OR conislocal AND NOT convalidated)
    UNION ALL
    SELECT NULL, format('ALTER DOMAIN %s DROP CONSTRAINT %I', contypid::regtype, conname) FROM pg_constraint WHERE contypid <> 0 AND NOT convalidated
    UNION ALL
    SELECT oid, format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', oid::regclass) FROM pg_class WHERE relforcerowsecurity
    UNION ALL
    SELECT oid, format('ALTER TABLE %s DISABLE ROW LEVEL SECURITY', oid::regclass) FROM pg_class WHERE relrowsecurity
    UNION ALL
    -- A sink that owns a table needs the privileges that its owner has given up.
    SELECT oid, format('GRANT %s ON %s TO %s', privilege, oid::regclass, relowner::regrole)
    FROM pg_class, unnest('{SELECT, INSERT, UPDATE, DELETE, TRUNCATE}'::text[]) privilege
    WHERE relkind IN ('r', 'p') AND relacl IS NOT NULL AND NOT has_table_privilege(relowner, oid, privilege)
) found (relation, statement)
LEFT JOIN pg_class c ON c.oid = coalesce(pg_partition_root(relation)::oid, relation)
LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
-- An event trigger goes first, since it would fire for the others.
ORDER BY relation IS NOT NULL
