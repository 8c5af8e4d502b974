-- Each table and partition that has a replica identity or a trigger from txtrail. `identities` has the former.
WITH published AS MATERIALIZED (
    SELECT coalesce(pg_partition_root(t.relid)::oid, t.relid) AS root, pubname,
        bool_or(pubupdate OR pubdelete) AS needs_identity, bool_or(to_json(t) ->> 'qual' IS NOT NULL) AS filters
    FROM pg_publication, pg_get_publication_tables(pubname::text) t GROUP BY 1, 2
), readers AS (
    SELECT root, json_agg(json_build_object('name', pubname, 'needs_identity', needs_identity, 'filters', filters)) AS publications
    FROM published GROUP BY root
), triggers AS (
    SELECT tgrelid, array_agg(tgname) AS names FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
    WHERE proname = 'record_user' AND pronamespace = to_regnamespace('txtrail') GROUP BY tgrelid
)
SELECT c.oid::int8, c.oid::regclass::text AS name, family.root::int8, relreplident AS identity, identity AS former,
    (
        -- REINDEX CONCURRENTLY gives an index another oid.
        SELECT i.relname FROM pg_index JOIN pg_class i ON i.oid = indexrelid
        WHERE indrelid = c.oid AND (indexrelid = identity_index OR i.relname = index_name)
            AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL
            AND NOT EXISTS (SELECT FROM pg_attribute
                WHERE attrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) AND NOT attnotnull)
        ORDER BY indexrelid = identity_index DESC LIMIT 1
    ) AS index,
    EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid) AS has_key,
    coalesce(triggers.names, '{}') AS triggers, coalesce(readers.publications, '[]') AS publications
FROM pg_class c LEFT JOIN identities ON relation = c.oid LEFT JOIN triggers ON tgrelid = c.oid
    CROSS JOIN LATERAL (SELECT coalesce(pg_partition_root(c.oid)::oid, c.oid)) family (root)
    LEFT JOIN readers ON readers.root = family.root
WHERE relkind IN ('r', 'p') AND (relation IS NOT NULL OR tgrelid IS NOT NULL) ORDER BY c.oid
