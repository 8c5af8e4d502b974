-- The structure of the table $1. $2 is false if foreign keys and triggers stay idle.
WITH asked (wanted, enforced) AS (SELECT to_regclass($1::text)::oid, $2::bool)
SELECT
    ARRAY(
        SELECT json_build_object(
            'name', attname, 'native', format_type(atttypid, atttypmod), 'unlimited', format_type(atttypid, -1),
            'generated', attgenerated <> '', 'fixed', attidentity = 'a')
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    ) AS columns,
    ARRAY(
        SELECT to_json(ARRAY(
            SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])))
        FROM pg_index WHERE indrelid = c.oid AND indisunique AND indimmediate AND indpred IS NULL AND indexprs IS NULL
    ) AS unique_keys,
    EXISTS (
        SELECT FROM pg_index WHERE indrelid = c.oid
            AND (indisexclusion OR indisunique AND NOT (indimmediate AND indpred IS NULL AND indexprs IS NULL))
    ) AS other_unique,
    relhasrules OR EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = ANY (family) AND NOT tgisinternal
            AND tgenabled IN ('A', CASE WHEN enforced THEN 'O' ELSE 'R' END::"char")
    ) AS has_triggers,
    ARRAY(
        SELECT json_build_object('schema', nspname, 'name', relname)
        FROM pg_class other JOIN pg_namespace n ON n.oid = relnamespace
        WHERE enforced AND other.oid = ANY (ARRAY(
            SELECT coalesce(pg_partition_root(far), far)::oid
            FROM pg_constraint, LATERAL (VALUES (conrelid, confrelid), (confrelid, conrelid)) ends (near, far)
            WHERE contype = 'f' AND near = ANY (family)))
    ) AS links,
    enforced AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = ANY (family) AND confdeltype = 'c') AS cascades,
    EXISTS (SELECT FROM pg_constraint WHERE conrelid = ANY (family) AND condeferrable) AS deferrable
FROM asked JOIN pg_class c ON c.oid = wanted,
    LATERAL (SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) AS family) partitions
