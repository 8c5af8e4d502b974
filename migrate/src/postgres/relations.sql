-- Every table and view, with its parts. `identities` has the replica identities that tables had before txtrail.
-- A column that only some versions have is read through JSON.
SELECT n.nspname AS schema, relname AS name, c.oid::regclass::text AS sql_name, relkind AS kind,
    relpersistence = 'u' AS is_unlogged, relispopulated AS is_populated, relforcerowsecurity AS forces_row_security,
    CASE WHEN relpersistence = 'u' AND relkind = 'r' THEN pg_relation_size(c.oid) > 0 ELSE false END AS has_unlogged_rows,
    CASE WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) END AS query,
    CASE WHEN relkind = 'p' THEN pg_get_partkeydef(c.oid) END AS partition_key,
    pg_get_expr(relpartbound, c.oid) AS bound,
    coalesce(pg_partition_root(c.oid), c.oid::regclass)::text AS root,
    ARRAY(SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno) AS parents,
    ARRAY(
        SELECT relid::text FROM pg_partition_tree(c.oid) WHERE relkind = 'p' AND isleaf
    ) AS leaves,
    ARRAY(
        SELECT format('%s = %L', option_name, option_value) FROM pg_options_to_table(c.reloptions)
        UNION ALL
        SELECT format('toast.%s = %L', option_name, option_value)
        FROM pg_class toast, pg_options_to_table(toast.reloptions) WHERE toast.oid = c.reltoastrelid
        ORDER BY 1
    ) AS options,
    CASE CASE WHEN relreplident IN ('f', 'd') THEN coalesce(kept.identity, relreplident) ELSE relreplident END
        WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' WHEN 'd' THEN 'DEFAULT'
        ELSE coalesce((
            SELECT format('USING INDEX %I', i.relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
            WHERE indrelid = c.oid AND indisvalid AND CASE c.relreplident WHEN 'i' THEN indisreplident
                ELSE indexrelid = kept.identity_index OR i.relname = kept.index_name END
            LIMIT 1), 'DEFAULT')
    END AS replica_identity,
    ARRAY(
        SELECT json_build_object(
            'name', quote_ident(attname), 'data_type', format_type(atttypid, atttypmod),
            'base_type', CASE WHEN atttypid >= 16384 THEN (
                WITH RECURSIVE below (oid, modifier, brackets, depth) AS (
                    SELECT atttypid, atttypmod, '', 0
                    UNION ALL
                    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                        CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
                        CASE typtype WHEN 'd' THEN brackets ELSE '[]' END, depth + 1
                    FROM below JOIN pg_type USING (oid) WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0)
                SELECT format_type(oid, modifier) || brackets FROM below ORDER BY depth DESC LIMIT 1) END,
            'collation', CASE WHEN attcollation <> 0 THEN (
                SELECT attcollation::regcollation::text FROM pg_type WHERE oid = atttypid AND typcollation <> attcollation) END,
            'not_null', attnotnull, 'identity', attidentity, 'generated', attgenerated,
            'not_null_name', CASE WHEN attnotnull AND current_setting('server_version_num')::int >= 180000 THEN (
                SELECT conname FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND conkey = ARRAY[attnum]) END,
            'default_oid', d.oid::int8, 'default', pg_get_expr(adbin, adrelid))
        FROM pg_attribute LEFT JOIN LATERAL (
            SELECT * FROM pg_attrdef WHERE atthasdef AND (adrelid, adnum) = (attrelid, attnum) OFFSET 0) d ON true
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    ) AS columns,
    ARRAY(
        SELECT json_build_object(
            'oid', k.oid::int8, 'name', conname, 'is_foreign_key', contype = 'f', 'is_valid', convalidated,
            'is_local', conislocal, 'definition', pg_get_constraintdef(k.oid))
        FROM pg_constraint k
        WHERE conrelid = c.oid AND conparentid = 0 AND (contype IN ('c', 'f') OR contype = 'n' AND NOT convalidated)
        ORDER BY conname
    ) AS constraints,
    ARRAY(
        SELECT json_build_object(
            'oid', indexrelid::int8, 'name', i.relname, 'sql_name', indexrelid::regclass::text,
            'is_primary', indisprimary, 'is_immediate', indimmediate, 'is_exclusion', indisexclusion,
            'is_broken', NOT indisvalid AND i.relkind = 'i', 'is_attached', i.relispartition,
            'definition', pg_get_indexdef(indexrelid), 'constraint_oid', k.oid::int8, 'constraint', pg_get_constraintdef(k.oid),
            'unique_columns', CASE WHEN indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL THEN ARRAY(
                SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])) END)
        FROM pg_index, LATERAL (SELECT * FROM pg_class WHERE oid = indexrelid OFFSET 0) i LEFT JOIN LATERAL (
            SELECT oid FROM pg_constraint WHERE (conrelid, conindid) = (c.oid, i.oid) AND contype IN ('p', 'u', 'x') OFFSET 0
        ) k ON true
        WHERE indrelid = c.oid AND i.relname !~ '^txtrail_lookup_' ORDER BY i.relname
    ) AS indexes
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN identities kept ON relation = c.oid
WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND n.nspname !~ '^(pg_|information_schema$|txtrail$)' AND relname !~ '^txtrail_load_'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
