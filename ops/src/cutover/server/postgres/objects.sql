WITH tables AS (
    SELECT c.oid, n.nspname, c.relname
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
        AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'txtrail')
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
)
SELECT 'table', nspname, relname, (
    SELECT md5(string_agg(concat_ws(' ', attname, atttypid, atttypmod), ',' ORDER BY attnum))
    FROM pg_attribute WHERE attrelid = tables.oid AND attnum > 0)
FROM tables
UNION ALL
SELECT 'rows', nspname, tables.relname, md5(string_agg(concat_ws(' ', pg_relation_filenode(part.oid),
    pg_stat_get_tuples_inserted(part.oid), pg_stat_get_tuples_updated(part.oid), pg_stat_get_tuples_deleted(part.oid)), ',' ORDER BY part.oid))
FROM tables JOIN pg_class part ON tables.oid = coalesce(pg_partition_root(part.oid)::oid, part.oid)
GROUP BY nspname, tables.relname
UNION ALL
SELECT 'sequence', schemaname, sequencename, last_value::text FROM pg_sequences WHERE schemaname !~ '^(pg_|txtrail$)'
