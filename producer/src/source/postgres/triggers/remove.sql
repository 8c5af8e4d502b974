-- What capture by triggers has in the database. `named (prefix, names)` has the start of the names of one pipeline's
-- functions, and the names of the objects that all share.
WITH functions AS (
    SELECT f.oid, proname, starts_with(proname, prefix) AS own, proname = ANY (names) AS shared
    FROM pg_proc f, named WHERE pronamespace = to_regnamespace('txtrail')
), attached AS (
    SELECT tgrelid, array_agg(tgname ORDER BY tgname) AS triggers
    FROM pg_trigger JOIN functions f ON f.oid = tgfoid WHERE own AND tgparentid = 0 GROUP BY tgrelid
), relations AS (
    SELECT c.oid, relname, relkind FROM pg_class c, named WHERE relnamespace = to_regnamespace('txtrail') AND relname = ANY (names)
)
SELECT ARRAY(SELECT json_build_array(tgrelid::regclass::text, triggers) FROM attached ORDER BY tgrelid) AS tables,
    ARRAY(SELECT oid::regprocedure::text FROM functions WHERE own ORDER BY oid) AS functions,
    EXISTS (SELECT FROM functions f JOIN pg_trigger ON tgfoid = f.oid WHERE NOT own AND starts_with(proname, 'capture_'))
        AS has_other_triggers,
    ARRAY(
        SELECT format('DROP %s %s', CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, oid::regclass)
        FROM relations ORDER BY relkind <> 'v', oid
    ) || ARRAY(
        SELECT 'DROP FUNCTION ' || oid::regprocedure FROM functions
        WHERE shared OR NOT own AND proname ~ '^capture_[0-9a-f]{12}_' ORDER BY oid DESC
    ) AS shared_drops,
    ARRAY(SELECT relname FROM relations WHERE has_table_privilege(oid, 'SELECT')) AS readable,
    EXISTS (SELECT FROM relations WHERE relname = 'ledger') AS has_ledger,
    ARRAY(
        SELECT oid::regprocedure::text FROM pg_proc
        WHERE pronamespace <> to_regnamespace('txtrail') AND prosrc ~* '\mtxtrail"?\."?(call_method|send_document)\M'
    ) AS callers
