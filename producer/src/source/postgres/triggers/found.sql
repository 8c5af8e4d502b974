-- Each table's shape, and the functions whose names begin with `named (prefix)` that its triggers run.
WITH captures AS (
    SELECT oid AS capture, proname, obj_description(oid, 'pg_proc') AS comment, prosrc
    FROM pg_proc, named WHERE pronamespace = to_regnamespace('txtrail') AND starts_with(proname, prefix)
), attached AS (
    SELECT tgrelid AS root, json_agg(json_build_object(
        'name', tgname, 'function', proname, 'comment', comment, 'body', prosrc,
        'enabled', NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = capture AND tgenabled <> 'A'),
        'membership', (/* membership.sql */))) AS triggers
    FROM pg_trigger JOIN captures ON tgfoid = capture WHERE tgparentid = 0 GROUP BY tgrelid
)
SELECT root::int8 AS oid, json_build_object('schema', nspname, 'name', relname) AS table, owner,
    (/* shape.sql */) AS shape, coalesce(triggers, '[]') AS triggers
FROM (
    SELECT oid AS root, relname, relnamespace, relpersistence, relispartition, pg_get_userbyid(relowner) AS owner
    FROM pg_class WHERE relkind IN ('r', 'p')
) tables JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN attached USING (root)
WHERE relpersistence = 'p' AND NOT relispartition AND nspname !~ '^(pg_|information_schema$|txtrail$)' OR triggers IS NOT NULL
