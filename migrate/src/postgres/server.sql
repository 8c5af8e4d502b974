-- What the user may do in this database, and what it has beside the objects of a dump.
WITH me AS (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
SELECT current_user AS user, current_database() AS database, pg_get_userbyid(datdba) AS owner,
    current_setting('server_version_num')::int AS version,
    rolsuper AS is_superuser,
    -- A managed service lets its administrators do some of what takes a superuser.
    rolsuper OR EXISTS (
        SELECT FROM pg_roles WHERE pg_has_role(oid, 'USAGE') AND rolname IN (
            'rds_superuser', 'cloudsqlsuperuser', 'alloydbsuperuser', 'azure_pg_admin', 'neon_superuser')
    ) AS is_administrator,
    has_database_privilege(current_database(), 'CREATE') AS may_create,
    has_database_privilege(current_database(), 'TEMPORARY') AS may_create_temporary,
    (
        SELECT json_object_agg(rolname, pg_has_role(oid, 'USAGE')
            AND pg_has_role(oid, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END))
        FROM pg_roles
    ) AS roles,
    ARRAY(SELECT spcname FROM pg_tablespace WHERE has_tablespace_privilege(oid, 'CREATE')) AS tablespaces,
    ARRAY(SELECT extname FROM pg_extension) AS extensions,
    ARRAY(SELECT lanname FROM pg_language WHERE NOT lanpltrusted) AS untrusted_languages,
    ARRAY(SELECT pubname FROM pg_publication WHERE pubname !~ '^txtrail_') AS publications,
    ARRAY(SELECT subname FROM pg_subscription WHERE subdbid = d.oid) AS subscriptions,
    ARRAY(
        SELECT DISTINCT split_part(setting, '=', 1) || CASE WHEN setrole <> 0 THEN ' for ' || setrole::regrole ELSE '' END
        FROM pg_db_role_setting, unnest(setconfig) setting WHERE setdatabase = d.oid
    ) AS settings,
    pg_encoding_to_char(encoding) AS encoding,
    coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale', datcollate) AS locale,
    (SELECT reset_val = 'off' FROM pg_settings WHERE name = 'standard_conforming_strings') AS escapes_strings,
    (SELECT count(*) || ' ' || sum(hashoid(oid)) FROM pg_largeobject_metadata) AS large_objects,
    EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ('txtrail', 'checkpoints')) AS has_had_sink,
    EXISTS (
        SELECT FROM pg_class WHERE (relnamespace, relname) = (to_regnamespace('txtrail'), 'identities')
            AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
    ) AS has_identities,
    ARRAY(
        SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND relname ~ '^txtrail_load_'
    ) AS shadows,
    (
        SELECT coalesce(json_object_agg(format('%I.%I', nspname, relname), relkind = 'S'), '{}')
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'S') AND nspname !~ '^(pg_|information_schema$|txtrail$)'
            AND NOT (has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'))
            AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
    ) AS unreadable,
    ARRAY(
        SELECT quote_ident(nspname) FROM pg_namespace n
        WHERE nspname !~ '^(pg_|information_schema$|txtrail$)' AND NOT has_schema_privilege(oid, 'CREATE')
    ) AS closed_schemas,
    ARRAY(SELECT DISTINCT relnamespace::regnamespace::text FROM pg_class WHERE relkind IN ('r', 'p')) AS schemas_with_tables
FROM me, pg_database d WHERE datname = current_database()
