-- Changes with the name, the columns and the keys of the table `root`. NULL if the snapshot is older than they are:
-- `currtid2` and `pg_table_is_visible` look at the catalog's present.
SELECT CASE WHEN bool_and(is_current) AND bool_or(part LIKE 't%')
    THEN hashtextextended(string_agg(part, ' ' ORDER BY part), 0) END AS shape
FROM (
    SELECT concat('t', oid, oid::regclass) COLLATE "C" AS part, currtid2('pg_catalog.pg_class', ctid) = ctid AS is_current
    FROM pg_class WHERE oid = root
    UNION ALL SELECT concat('c', attnum, attname, atttypid, xmin, ctid), currtid2('pg_catalog.pg_attribute', ctid) = ctid
    FROM pg_attribute WHERE attrelid = root AND attnum > 0
    UNION ALL SELECT concat('k', indexrelid, indisprimary), pg_table_is_visible(indexrelid) IS NOT NULL
    FROM pg_index WHERE indrelid = root AND indisunique AND indisvalid
) parts
