-- Every publication, with what txtrail has recorded of it in `pipelines` and `publications`.
SELECT pubname AS name, obj_description(p.oid, 'pg_publication') AS comment,
    ARRAY(SELECT pipeline FROM pipelines WHERE publication = pubname ORDER BY 1) AS pipelines,
    r.publication IS NOT NULL AS recorded, r.found,
    ARRAY(
        SELECT json_build_object('oid', c.oid::int8, 'name', c.oid::regclass::text)
        FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid
        WHERE prpubid = p.oid AND (prrelid = ANY (r.added) OR (relname, relnamespace) = ('notes', to_regnamespace('txtrail')))
        ORDER BY c.oid
    ) AS added
FROM pg_publication p LEFT JOIN publications r ON r.publication = pubname ORDER BY pubname
