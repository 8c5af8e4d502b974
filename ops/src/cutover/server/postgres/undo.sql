SELECT format('DROP EVENT TRIGGER %I', evtname) FROM pg_event_trigger WHERE evtenabled <> 'D' AND evtname !~ '^txtrail_'
UNION ALL
SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
FROM pg_trigger WHERE NOT tgisinternal AND tgparentid = 0 AND tgenabled <> 'D' AND tgname !~ '^txtrail_'
UNION ALL
SELECT format('DROP RULE %I ON %s', rulename, ev_class::regclass) FROM pg_rewrite WHERE ev_type <> '1' AND ev_enabled <> 'D'
UNION ALL
SELECT format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I', conrelid::regclass, conname)
FROM pg_constraint WHERE conparentid = 0 AND (contype = 'f' OR conrelid <> 0 AND conislocal AND NOT convalidated)
UNION ALL
SELECT format('ALTER DOMAIN %s DROP CONSTRAINT %I', contypid::regtype, conname) FROM pg_constraint WHERE contypid <> 0 AND NOT convalidated
UNION ALL
SELECT format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', oid::regclass) FROM pg_class WHERE relforcerowsecurity
UNION ALL
SELECT format('ALTER TABLE %s DISABLE ROW LEVEL SECURITY', oid::regclass) FROM pg_class WHERE relrowsecurity
UNION ALL
-- A sink that owns a table needs the privileges that its owner has given up.
SELECT format('GRANT %s ON %s TO %s', privilege, oid::regclass, relowner::regrole)
FROM pg_class, unnest('{SELECT, INSERT, UPDATE, DELETE, TRUNCATE}'::text[]) privilege
WHERE relkind IN ('r', 'p') AND relacl IS NOT NULL AND NOT has_table_privilege(relowner, oid, privilege)
