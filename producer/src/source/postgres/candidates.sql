-- Every table that could be captured, with what capture needs of it. `named (publication)` is the pipeline's.
WITH RECURSIVE roots AS (
    SELECT c.oid, nspname, relname, relowner FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence = 'p'
        AND nspname !~ '^(pg_|information_schema$|txtrail$)'
), tree (root, oid) AS (
    SELECT oid, oid FROM roots
    UNION ALL
    SELECT root, inhrelid FROM tree JOIN pg_class parent USING (oid) JOIN pg_inherits ON inhparent = parent.oid
    WHERE parent.relkind = 'p'
), parts AS (
    SELECT root, json_agg(json_build_object(
        'oid', c.oid::int8, 'table', json_build_object('schema', nspname, 'name', relname), 'identity', relreplident,
        'logged', relkind IN ('r', 'p') AND relpersistence = 'p',
        'user_trigger', (SELECT min(tgname::text) FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
            WHERE tgrelid = c.oid AND proname = 'record_user' AND pronamespace = to_regnamespace('txtrail'))
    ) ORDER BY c.oid) AS parts
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace GROUP BY root
), ours AS (
    SELECT p.oid FROM pg_publication p JOIN named ON pubname = publication
), published AS MATERIALIZED (
    SELECT DISTINCT t.relid FROM pg_publication JOIN named ON pubname = publication, pg_get_publication_tables(pubname::text) t
)
SELECT roots.oid::int8, json_build_object('schema', nspname, 'name', relname) AS table, parts,
    obj_description(roots.oid, 'pg_class') AS comment,
    -- NULL for a table that was dropped after this query began.
    has_table_privilege(roots.oid, 'SELECT') IS NOT FALSE AS readable,
    pg_has_role(relowner, 'USAGE') AS owned,
    coalesce(member.oid, CASE WHEN published.relid IS NOT NULL THEN (SELECT oid FROM ours) END)::int8 AS membership,
    member.oid IS NOT NULL AS listed,
    coalesce(to_json(member) ->> 'prqual', to_json(member) ->> 'prattrs') IS NOT NULL AS filtered,
    EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = roots.oid AND prpubid NOT IN (TABLE ours)) AS shared
FROM roots JOIN parts ON root = roots.oid LEFT JOIN published ON published.relid = roots.oid
    LEFT JOIN pg_publication_rel member ON prrelid = roots.oid AND prpubid IN (TABLE ours)
ORDER BY roots.oid
