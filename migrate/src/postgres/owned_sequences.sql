-- Each sequence that belongs to a table's column, and that table.
SELECT format('%I.%I', sn.nspname, s.relname), format('"%s"."%s"', tn.nspname, t.relname)
FROM pg_depend JOIN pg_class s ON s.oid = objid JOIN pg_namespace sn ON sn.oid = s.relnamespace
    JOIN pg_class t ON t.oid = refobjid JOIN pg_namespace tn ON tn.oid = t.relnamespace
WHERE (classid, refclassid) = (s.tableoid, t.tableoid) AND s.relkind = 'S' AND deptype IN ('a', 'i')
