-- Every table that could be captured, with what capture needs of it. `named (publication)` is the pipeline's.
WITH RECURSIVE roots AS (
    SELECT c.oid, nspname, relname, relowner, relispartition, relnamespace FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence = 'p'
        AND nspname !~ '^(pg_|information_schema$|txtrail$)' /* only */
), tree (root, oid, depth) AS (
    SELECT oid, oid, 0 FROM roots
    UNION ALL
    SELECT root, inhrelid, depth + 1 FROM tree JOIN pg_class parent USING (oid) JOIN pg_inherits ON inhparent = parent.oid
    WHERE parent.relkind = 'p'
), parts AS (
    SELECT root, json_agg(json_build_object(
        'oid', c.oid::int8, 'table', json_build_object('schema', nspname, 'name', relname), 'identity', relreplident,
        'identity_columns', ARRAY(
            SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
            WHERE relreplident = 'i' AND indrelid = c.oid AND indisreplident),
        'obstacles', ARRAY(
            SELECT json_build_object('publication', pubname, 'has_column_list', has_column_list)
            FROM (/* publishers.sql */) publisher WHERE forbids_full ORDER BY pubname),
        'has_virtual', EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped),
        'owned', pg_has_role(relowner, 'USAGE'), 'logged', relkind IN ('r', 'p') AND relpersistence = 'p',
        'user_trigger', (SELECT min(tgname::text) FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
            WHERE tgrelid = c.oid AND proname = 'record_user' AND pronamespace = to_regnamespace('txtrail'))
    ) ORDER BY depth, c.oid) AS parts
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace GROUP BY root
), ours AS (
    SELECT p.oid, p.xmin FROM pg_publication p JOIN named ON pubname = publication
)
SELECT c.oid::int8, json_build_object('schema', nspname, 'name', relname) AS table, parts,
    obj_description(c.oid, 'pg_class') AS comment,
    ARRAY(
        WITH RECURSIVE above (oid) AS (
            SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid
            UNION SELECT link.inhparent FROM above, LATERAL (SELECT inhparent FROM pg_inherits WHERE inhrelid = above.oid OFFSET 0) link)
        SELECT (SELECT json_build_object('oid', p.oid::int8, 'table', json_build_object('schema', n.nspname, 'name', p.relname))
            FROM pg_class p JOIN pg_namespace n ON n.oid = p.relnamespace WHERE p.oid = above.oid) FROM above
    ) AS ancestors,
    -- NULL for a table that was dropped after this query began.
    has_table_privilege(c.oid, 'SELECT') IS NOT FALSE AS readable,
    has_schema_privilege(relnamespace, 'USAGE') IS NOT FALSE AS reachable, row_security_active(c.oid) AS hides_rows,
    pg_has_role(relowner, 'USAGE') AS owned,
    CASE WHEN found.listed THEN found.member ELSE found.publication END::int8 AS membership,
    coalesce(found.listed, false) AS listed,
    -- A table that is published by its schema also leaves the publication when it leaves the schema.
    (SELECT xmin::text FROM ours) || CASE WHEN found.listed OR found.member = found.publication THEN '' ELSE (
        SELECT ' ' || found.member || ' ' || min(xmin::text) FROM pg_depend
        WHERE (classid, objid, refclassid) = ('pg_class'::regclass, c.oid, 'pg_namespace'::regclass)) END AS publication_stamp,
    EXISTS (SELECT FROM pg_publication_rel r WHERE found.listed AND r.oid = found.member
        AND coalesce(to_json(r) ->> 'prqual', to_json(r) ->> 'prattrs') IS NOT NULL) AS filtered,
    EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid AND prpubid NOT IN (SELECT oid FROM ours)) AS shared
FROM roots c JOIN parts ON root = c.oid LEFT JOIN LATERAL (
    SELECT * FROM (/* publishers.sql */) publisher WHERE publication IN (SELECT oid FROM ours) ORDER BY listed DESC LIMIT 1
) found ON true
ORDER BY c.oid
