CREATE OR REPLACE FUNCTION txtrail.stage_call(kind text, name text, site text, body text, names text[], texts text[])
RETURNS void LANGUAGE plpgsql AS $stage$
DECLARE
    addressee record;
    number bigint;
    pointer uuid := gen_random_uuid();
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid,
            unnest(ARRAY[session_user, nullif(current_setting('role'), 'none')::name]) caller
        WHERE pronamespace = 'txtrail'::regnamespace AND proname LIKE 'capture\_%'
            AND (has_any_column_privilege(caller, tgrelid, 'INSERT, UPDATE') OR has_table_privilege(caller, tgrelid, 'DELETE'))
    ) THEN
        RAISE insufficient_privilege USING MESSAGE = 'only a login that may write a captured table may stage calls and documents';
    ELSIF coalesce(name, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a call or a document needs a name';
    END IF;
    FOR addressee IN
        SELECT pipeline, trust_username, CASE known WHEN '*' THEN site ELSE known END AS to_site
        FROM txtrail.ledger, unnest(sites) known WHERE site IS NOT NULL AND (site IN ('*', known) OR known = '*')
    LOOP
        number := nextval('txtrail.ReplicationOperationCounter');
        INSERT INTO txtrail.ReplicatedRows3_mst VALUES (
            number, pointer, name, kind, name, kind, CASE kind WHEN 'method' THEN 4 ELSE 1 END, NULL, 'values',
            addressee.to_site, true, NULL, body, txid_current(), txtrail.change_user(addressee.trust_username),
            clock_timestamp(), addressee.pipeline, pointer);
        PERFORM txtrail.stage_lines(number, pointer, 'N', names, texts), txtrail.wake(addressee.pipeline);
    END LOOP;
    IF number IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('no pipeline has the site %L', site), HINT = 'Name a sink, or *.';
    END IF;
END $stage$;

CREATE OR REPLACE FUNCTION txtrail.call_method(name text, arguments_json text, site text DEFAULT '*')
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $call$
BEGIN
    IF json_typeof(arguments_json::json) IS DISTINCT FROM 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the arguments of a call must be a JSON object';
    END IF;
    PERFORM txtrail.stage_call('method', name, site, NULL, coalesce(array_agg(key), '{}'), array_agg(value))
    FROM json_each_text(arguments_json::json);
END $call$;

CREATE OR REPLACE FUNCTION txtrail.send_document(name text, xml text, site text DEFAULT '*')
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $send$
BEGIN
    IF xml IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a document must not be NULL';
    END IF;
    PERFORM txtrail.stage_call('xml', name, site, xml, '{}', '{}');
END $send$;

-- For json, jsonb and xml, which do not turn into text by themselves. These run with the caller's rights.
CREATE OR REPLACE FUNCTION txtrail.call_method(name text, arguments_json anyelement, site text DEFAULT '*')
RETURNS void LANGUAGE sql AS 'SELECT txtrail.call_method($1, $2::pg_catalog.text, $3)';
CREATE OR REPLACE FUNCTION txtrail.send_document(name text, xml anyelement, site text DEFAULT '*')
RETURNS void LANGUAGE sql AS 'SELECT txtrail.send_document($1, $2::pg_catalog.text, $3)'
