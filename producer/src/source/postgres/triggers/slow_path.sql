-- Stages an operation on a table that is no longer the one its function was written for. The snapshot may be older than
-- the table's columns, so they come from functions that read the catalog's cache. `settings` is function.rs's.
CREATE OR REPLACE FUNCTION txtrail.stage_slowly(
    settings jsonb, shape bigint, relation oid, kind int, versions text, old_row anyelement, new_row anyelement
) RETURNS void LANGUAGE plpgsql SET quote_all_identifiers = off SET jit = off
-- A sequential scan would make serializable transactions conflict with each other.
SET enable_seqscan = off SET enable_tidscan = on /* value settings */ AS $slowly$
DECLARE
    reader text := settings ->> 'pipeline';
    root oid := settings ->> 'oid';
    -- A restored dump has other oids, and may number the columns otherwise.
    is_own boolean := root = relation OR root IN (SELECT relid::oid FROM pg_partition_ancestors(relation));
    address text[];
    place int := 0;
    numbers int[] := '{}';
    names text[] := '{}';
    expressions text[] := '{}';
    type_expressions text[] := '{}';
    members text[] := '{}';
    olds text[];
    news text[];
    types int8[];
    document text;
    pointer uuid := gen_random_uuid();
    key text;
    tag text;
    memo text;
    described text;
    route jsonb;
    number bigint;
BEGIN
    IF NOT is_own THEN
        root := coalesce(pg_partition_root(relation)::oid, relation);
        shape := txtrail.shape(root);
    END IF;
    LOOP
        place := place + 1;
        address := (pg_identify_object_as_address('pg_class'::regclass, root, place)).object_names;
        EXIT WHEN address[3] IS NULL;
        CONTINUE WHEN has_column_privilege(root, place::int2, 'SELECT') IS NULL;
        numbers := numbers || place;
        names := names || address[3];
        expressions := expressions
            || format('CASE WHEN num_nulls((%%1$s).%1$s) = 0 THEN concat((%%1$s).%1$s) COLLATE "C" END',
                replace(quote_ident(address[3]), '%', '%%'));
        type_expressions := type_expressions || format('pg_typeof(($2).%I)::oid::int8', address[3]);
    END LOOP;
    EXECUTE format('SELECT ARRAY[%s]::text[], ARRAY[%s]::text[], ARRAY[%s]::int8[]',
        format(array_to_string(expressions, ','), '$1'), format(array_to_string(expressions, ','), '$2'),
        array_to_string(type_expressions, ','))
    INTO olds, news, types USING old_row, new_row;
    address := (pg_identify_object_as_address('pg_class'::regclass, root, 0)).object_names;

    -- Anyone can set the memo, so it only says where to look.
    tag := concat_ws(' ', reader, root, shape, hashtextextended(concat(address, numbers, names, types) COLLATE "C", 0));
    memo := 'txtrail.described_' || to_hex(hashtext(concat(reader, ' ', root)));
    described := coalesce(substring(current_setting(memo, true) FROM '^\([0-9]{1,9},[0-9]{1,4}\)$'), '(0,1)');
    IF NOT EXISTS (SELECT FROM txtrail.ReplicatedRows3_mst
        WHERE ctid = described::tid AND TransactionId = txid_current() AND Context = tag)
    THEN
        PERFORM set_config(memo, txtrail.stage_definition(reader, root, CASE
            WHEN txtrail.shape(root) IS NOT NULL THEN json_build_object('met', txtrail.facts(ARRAY[root]))
            ELSE json_build_object('glimpsed', json_build_object('oid', root::int8, 'schema', address[1], 'name', address[2],
                'numbers', numbers, 'names', names, 'types', types))
        END, tag)::text, true);
    END IF;

    IF kind <> 5 AND jsonb_array_length(settings -> 'key') > 0 THEN
        SELECT string_agg((CASE kind WHEN 3 THEN olds ELSE news END)[array_position(names, name)], ' ' ORDER BY turn)
        INTO key FROM jsonb_array_elements_text(settings -> 'key') WITH ORDINALITY listed (name, turn);
        pointer := CASE WHEN settings -> 'key_is_pointer' = 'true' AND key ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}$'
            THEN key::uuid ELSE txtrail.row_pointer(key) END;
    END IF;
    IF kind <> 5 AND settings -> 'routes' @> '[{"transfer": "data_lake"}]' THEN
        SELECT array_agg(format('%L || coalesce(CASE WHEN num_nulls(($1).%2$I) = 0 THEN to_json(%3$s(($1).%2$I))::text END, ''null'')',
            to_json(name) || ':', name, CASE WHEN type_oid >= 16384 THEN 'concat' ELSE '' END) ORDER BY attribute)
        INTO members FROM unnest(numbers, names, types) live (attribute, name, type_oid)
        WHERE CASE WHEN is_own AND attribute <= (settings ->> 'last_number')::int
            THEN settings -> 'kept' @> to_jsonb(attribute)
            ELSE NOT settings -> 'excluded' ? name AND (settings -> 'only' = 'null' OR settings -> 'only' ? name) END;
        EXECUTE format('SELECT ''{'' || array_to_string(ARRAY[%s]::text[], '','') || ''}''', array_to_string(members, ','))
        INTO document USING CASE kind WHEN 3 THEN old_row ELSE new_row END;
    END IF;

    FOR route IN SELECT jsonb_array_elements(settings -> 'routes') LOOP
        number := nextval('txtrail.ReplicationOperationCounter');
        INSERT INTO txtrail.ReplicatedRows3_mst VALUES (
            number, pointer, array_to_string(address, '.'), 'table', array_to_string(address, '.'), 'table', kind, NULL,
            route ->> 'transfer', route ->> 'site', (route -> 'update_all_columns')::boolean, NULL,
            CASE WHEN route ->> 'lake' IS NOT NULL THEN document END, txid_current(),
            txtrail.change_user((settings -> 'trust_username')::boolean), clock_timestamp(), reader,
            coalesce(route ->> 'lake', root || versions));
        CONTINUE WHEN route ->> 'lake' IS NOT NULL;
        IF kind IN (2, 3) THEN PERFORM txtrail.stage_lines(number, pointer, 'O', names, olds); END IF;
        IF kind IN (1, 2) THEN PERFORM txtrail.stage_lines(number, pointer, 'N', names, news); END IF;
    END LOOP;
END $slowly$
