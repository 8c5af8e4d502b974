-- What the catalog says of the tables in the oid array `wanted`, without locking them.
WITH RECURSIVE tree (root, oid) AS (
    SELECT oid, oid FROM pg_class WHERE oid = ANY (wanted)
    UNION ALL
    SELECT root, inhrelid FROM tree JOIN pg_class parent USING (oid) JOIN pg_inherits ON inhparent = parent.oid
    WHERE parent.relkind = 'p' AND NOT inhdetachpending
), stores AS (
    SELECT root, array_agg(oid) AS oids, json_object_agg(oid, relfilenode::int8) AS filenodes
    FROM tree JOIN pg_class USING (oid) WHERE relkind <> 'p' GROUP BY root
)
SELECT c.oid::int8, nspname AS schema, relname AS name, relkind = 'p' AS partitioned, relnatts AS last_number,
    coalesce(filenodes, '{}') AS filenodes,
    ARRAY(
        SELECT json_build_object(
            'number', attnum, 'name', attname, 'type_oid', atttypid::int8, 'modifier', atttypmod,
            'stamp', a.xmin::text || a.ctid::text, 'is_virtual', attgenerated = 'v',
            'expression', CASE WHEN attgenerated <> '' THEN
                (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)) END,
            'missing', ARRAY(
                SELECT DISTINCT CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END
                FROM pg_attribute stored WHERE stored.attrelid = ANY (oids) AND stored.attname = a.attname))
        FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    ) AS attributes,
    (
        SELECT json_build_object('numbers', numbers, 'primary', indisprimary, 'deferrable', NOT indimmediate,
            'defaults', ARRAY(
                SELECT pg_get_expr(adbin, 0) FROM unnest(numbers) WITH ORDINALITY part (number, place)
                LEFT JOIN pg_attrdef ON (adrelid, adnum) = (c.oid, number) ORDER BY place))
        FROM pg_index, LATERAL (SELECT (indkey::int2[])[0:indnkeyatts - 1] AS numbers) key
        WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
            AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (numbers)
                AND (NOT attnotnull OR attgenerated <> ''))
        ORDER BY indisprimary DESC, indimmediate DESC, indexrelid LIMIT 1
    ) AS key
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN stores ON root = c.oid
WHERE c.oid = ANY (wanted)
