-- All that is not translated. What a partition has of its own counts as its root's.
WITH relations AS NOT MATERIALIZED (
    SELECT c.*, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname /* chosen */
), of_tables (relation, object) AS (
    SELECT conrelid, 'check ' || conname FROM pg_constraint WHERE contype = 'c' AND conislocal
    UNION ALL SELECT conrelid, 'MATCH FULL of foreign key ' || conname FROM pg_constraint
        WHERE confmatchtype = 'f' AND cardinality(conkey) > 1 AND conparentid = 0
    UNION ALL SELECT conrelid, format('foreign key %s on partition %s', conname, relname)
        FROM pg_constraint JOIN relations r ON r.oid = conrelid WHERE contype = 'f' AND relispartition AND conparentid = 0
    UNION ALL SELECT indrelid, format('index %s on partition %s', i.relname, r.relname)
        FROM pg_index JOIN relations r ON r.oid = indrelid JOIN pg_class i ON i.oid = indexrelid
        WHERE r.relispartition AND NOT i.relispartition
    UNION ALL SELECT indrelid, 'NULLS NOT DISTINCT of index ' || relname
        FROM pg_index x JOIN relations r ON r.oid = indexrelid WHERE indisunique AND to_jsonb(x) ->> 'indnullsnotdistinct' = 'true'
    UNION ALL SELECT indrelid, format('the collation %s in unique index %s', collname, relname)
        FROM pg_index JOIN relations r ON r.oid = indexrelid JOIN pg_collation l ON l.oid = ANY (indcollation)
        WHERE indisunique AND NOT collisdeterministic
            AND NOT EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attcollation) = (indrelid, l.oid) AND attnum = ANY (indkey))
    UNION ALL SELECT tgrelid, 'trigger ' || tgname FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
        WHERE NOT tgisinternal AND tgparentid = 0 AND pronamespace IS DISTINCT FROM to_regnamespace('txtrail')
    UNION ALL SELECT ev_class, 'rule ' || rulename FROM pg_rewrite
    UNION ALL SELECT polrelid, 'policy ' || polname FROM pg_policy
    UNION ALL SELECT oid, 'the partitioning' FROM relations WHERE relkind = 'p' AND NOT relispartition
    UNION ALL SELECT inhrelid, 'the parent ' || inhparent::regclass FROM pg_inherits JOIN relations r ON r.oid = inhrelid
        WHERE NOT relispartition
), in_schemas (catalog, oid, namespace, kind, name) AS (
    SELECT 'pg_class'::regclass, oid, relnamespace,
        CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialised view' ELSE 'foreign table' END, relname::text
    FROM pg_class WHERE relkind IN ('v', 'm', 'f')
    UNION ALL SELECT 'pg_class'::regclass, c.oid, relnamespace,
        CASE WHEN users = 0 THEN 'sequence' WHEN users > 1 THEN 'the sharing of sequence'
            WHEN seqcycle THEN 'the cycle of sequence' ELSE 'the step of sequence' END, relname
    FROM pg_class c JOIN pg_sequence ON seqrelid = c.oid, LATERAL (
        SELECT count(*) AS users FROM pg_depend
        WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'i')
            OR (classid, refclassid, refobjid) = ('pg_attrdef'::regclass, 'pg_class'::regclass, c.oid) AND NOT EXISTS (
                SELECT FROM pg_attrdef d JOIN pg_class t ON t.oid = adrelid WHERE d.oid = objid AND t.relispartition)) found
    WHERE users <> 1 OR seqincrement <> 1 OR seqcycle
    UNION ALL SELECT 'pg_proc'::regclass, oid, pronamespace,
        CASE prokind WHEN 'p' THEN 'procedure' WHEN 'a' THEN 'aggregate' ELSE 'function' END, proname FROM pg_proc
    UNION ALL SELECT 'pg_type'::regclass, oid, typnamespace,
        CASE typtype WHEN 'd' THEN 'domain' WHEN 'e' THEN 'enum' ELSE 'range type' END, typname
    FROM pg_type WHERE typtype IN ('d', 'e', 'r')
)
SELECT 'other', nspname, relname, object FROM of_tables JOIN relations r ON r.oid = coalesce(pg_partition_root(relation), relation)
UNION
SELECT 'other', nspname, '', format('%s %s.%s', kind, nspname, name) FROM in_schemas o JOIN pg_namespace n ON n.oid = namespace
-- A schema may have only views or functions.
WHERE nspname !~ '^(pg_|information_schema$|txtrail$)'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (catalog, o.oid, 'e'))
UNION
SELECT 'other', '', '', 'extension ' || extname FROM pg_extension WHERE extname <> 'plpgsql'
ORDER BY 2, 3, 4
