-- The objects that have an owner, with their privileges. An object's owner stands in them as NULL, and PUBLIC as ''.
WITH owned (catalog, oid, owner, acl, acl_kind) AS (
    SELECT tableoid, oid, relowner, relacl, CASE relkind WHEN 'S' THEN 's' ELSE 'r' END FROM pg_class
        WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S')
    UNION ALL SELECT tableoid, oid, proowner, proacl, 'f' FROM pg_proc
    UNION ALL SELECT tableoid, oid, nspowner, nspacl, 'n' FROM pg_namespace
    UNION ALL SELECT t.tableoid, oid, typowner, typacl, 'T' FROM pg_type t
        WHERE typarray <> 0 AND (typrelid = 0 OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
    UNION ALL SELECT tableoid, oid, srvowner, srvacl, 'S' FROM pg_foreign_server
    UNION ALL SELECT tableoid, oid, fdwowner, fdwacl, 'F' FROM pg_foreign_data_wrapper
    UNION ALL SELECT tableoid, oid, lanowner, lanacl, 'l' FROM pg_language
    UNION ALL SELECT tableoid, oid, collowner, NULL, NULL FROM pg_collation
    UNION ALL SELECT tableoid, oid, conowner, NULL, NULL FROM pg_conversion
    UNION ALL SELECT tableoid, oid, oprowner, NULL, NULL FROM pg_operator
    UNION ALL SELECT tableoid, oid, opcowner, NULL, NULL FROM pg_opclass
    UNION ALL SELECT tableoid, oid, opfowner, NULL, NULL FROM pg_opfamily
    UNION ALL SELECT tableoid, oid, stxowner, NULL, NULL FROM pg_statistic_ext
    UNION ALL SELECT tableoid, oid, dictowner, NULL, NULL FROM pg_ts_dict
    UNION ALL SELECT tableoid, oid, cfgowner, NULL, NULL FROM pg_ts_config
    UNION ALL SELECT tableoid, oid, evtowner, NULL, NULL FROM pg_event_trigger
)
SELECT json_build_array(catalog::int8, o.oid::int8) AS id, upper(type) AS kind, identity, pg_get_userbyid(owner) AS owner,
    pg_has_role(owner, 'USAGE') AS is_ours,
    ARRAY(
        SELECT json_build_object(
            'grantee', CASE grantee WHEN owner THEN NULL WHEN 0 THEN '' ELSE pg_get_userbyid(grantee) END,
            'privilege', privilege_type, 'column', column_name, 'is_grantable', bool_or(is_grantable))
        FROM (
            SELECT NULL, coalesce(acl, acldefault(acl_kind::"char", owner))
            UNION ALL
            SELECT quote_ident(attname), attacl FROM pg_attribute
            WHERE acl_kind = 'r' AND attrelid = o.oid AND attacl IS NOT NULL AND NOT attisdropped
        ) lists (column_name, list), aclexplode(nullif(list, '{}'))
        GROUP BY grantee, privilege_type, column_name
    ) AS grants,
    ARRAY(
        SELECT json_build_object('grantee', CASE grantee WHEN 0 THEN '' END, 'privilege', privilege_type, 'is_grantable', false)
        FROM aclexplode(acldefault(acl_kind::"char", owner))
    ) AS initial_grants,
    CASE WHEN acl_kind = 'T' THEN (SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = o.oid) END AS labels,
    CASE WHEN acl_kind = 'f' THEN (SELECT lanname FROM pg_proc f JOIN pg_language l ON l.oid = prolang WHERE f.oid = o.oid) END AS language,
    (acl_kind = 'f' AND (SELECT proleakproof FROM pg_proc WHERE oid = o.oid)) IS TRUE AS is_leakproof,
    CASE WHEN acl_kind = 's' THEN (
        SELECT json_build_object(
            'options', format('AS %s INCREMENT BY %s MINVALUE %s MAXVALUE %s START WITH %s CACHE %s %sCYCLE',
                seqtypid::regtype, seqincrement, seqmin, seqmax, seqstart, seqcache, CASE WHEN NOT seqcycle THEN 'NO ' END),
            'table', refobjid::regclass::text, 'column', quote_ident(attname), 'is_identity', deptype IS NOT DISTINCT FROM 'i')
        FROM pg_sequence LEFT JOIN pg_depend ON (classid, objid, refclassid) = (catalog, seqrelid, catalog) AND deptype IN ('a', 'i')
            LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE seqrelid = o.oid LIMIT 1) END AS sequence
FROM owned o, pg_identify_object(catalog, o.oid, 0)
-- Below this oid is what a new database has.
WHERE (o.oid >= 16384 OR acl_kind = 'n') AND identity IS NOT NULL
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (catalog, o.oid, 'e'))
