-- What the database has of the objects that all pipelines share. `named (names)` lists those.
WITH relations AS (
    SELECT oid, relname, relowner FROM pg_class, named WHERE relnamespace = to_regnamespace('txtrail') AND relname = ANY (names)
), owners (oid) AS (
    SELECT relowner FROM relations
    UNION SELECT proowner FROM pg_proc, named WHERE pronamespace = to_regnamespace('txtrail') AND proname = ANY (names)
    UNION SELECT nspowner FROM pg_namespace WHERE nspname = 'txtrail'
)
SELECT current_user AS role, (SELECT oid::int8 FROM relations WHERE relname = 'staging') AS origin,
    (SELECT obj_description(oid, 'pg_class') FROM relations WHERE relname = 'staging') AS edition,
    coalesce((SELECT has_table_privilege(oid, 'UPDATE') FROM relations WHERE relname = 'ledger'), false) AS usable,
    -- A role that made them ahead of txtrail could forge changes, and run code with the triggers' rights.
    (SELECT min(rolname::text) FROM pg_roles JOIN owners USING (oid) WHERE NOT rolsuper
        AND (current_setting('is_superuser')::bool OR NOT (rolreplication OR pg_has_role(oid, 'USAGE')))) AS foreign_owner
