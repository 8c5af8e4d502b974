CREATE OR REPLACE FUNCTION txtrail.shape(root oid) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET jit = off AS $shape$
BEGIN
    RETURN (/* shape.sql */);
END $shape$;

-- Not truly immutable: it runs when its caller is planned, which for a regclass constant is after each change of that table.
CREATE OR REPLACE FUNCTION txtrail.planned_shape(root regclass) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $planned$
BEGIN
    RETURN txtrail.shape(root);
END $planned$;

CREATE OR REPLACE FUNCTION txtrail.row_pointer(key text) RETURNS uuid LANGUAGE sql IMMUTABLE
RETURN encode(int8send(hashtextextended(key COLLATE "C", 0)) || int8send(hashtextextended(key COLLATE "C", 1)), 'hex')::uuid;

-- An idle producer holds the lock. Only then is it worth a NOTIFY, for which commits queue.
CREATE OR REPLACE FUNCTION txtrail.wake(pipeline text) RETURNS boolean LANGUAGE sql
RETURN CASE WHEN pg_try_advisory_xact_lock_shared(hashtextextended('txtrail_' || pipeline, 0)) THEN false
    ELSE pg_notify('txtrail_' || pipeline, '') IS NOT NULL END;

CREATE OR REPLACE FUNCTION txtrail.change_user(trust_username boolean) RETURNS text LANGUAGE sql STABLE
RETURN coalesce(CASE WHEN trust_username THEN nullif(current_setting('txtrail.username', true), '') END, session_user::text);

CREATE OR REPLACE FUNCTION txtrail.stage_lines(number bigint, pointer uuid, side text, names text[], texts text[])
RETURNS void LANGUAGE plpgsql AS $lines$
BEGIN
    FOR line IN 1 .. (cardinality(names) + 54) / 55 LOOP
        INSERT INTO txtrail.ShadowValues VALUES (number, pointer, line, side, /* items */);
        names := names[56:];
        texts := texts[56:];
    END LOOP;
END $lines$;

CREATE OR REPLACE FUNCTION txtrail.facts(wanted oid[]) RETURNS json LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET jit = off /* value settings */ AS $facts$
BEGIN
    RETURN (SELECT to_json(described) FROM (/* describe.sql */) described);
END $facts$;

CREATE OR REPLACE FUNCTION txtrail.stage_definition(reader text, root oid, finding json, tag text)
RETURNS tid LANGUAGE plpgsql AS $definition$
DECLARE
    written tid;
BEGIN
    INSERT INTO txtrail.ReplicatedRows3_mst (OperationNumber, ObjectName, ObjectType, ActualObjectName, ActualObjectType,
        OperationType, ReplicationTransferType, ToSite, Data, TransactionId, TimeCreated, Pipeline, Context)
    VALUES (nextval('txtrail.ReplicationOperationCounter'), root::regclass, 'definition', root::regclass, 'definition',
        6, 'values', '*', json_build_object('origin', 'txtrail.staging'::regclass::oid::int8, 'finding', finding),
        txid_current(), clock_timestamp(), reader, tag)
    RETURNING ctid INTO written;
    PERFORM txtrail.wake(reader);
    RETURN written;
END $definition$;

-- Ends a transaction that has locked the table by its name, and seen to its triggers.
CREATE OR REPLACE FUNCTION txtrail.stage_survey(reader text, named regclass, root oid, capture regproc, mended boolean)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $survey$
BEGIN
    IF named <> root THEN
        RAISE lock_not_available USING MESSAGE = format('%s is another table by now', named);
    END IF;
    PERFORM txtrail.stage_definition(reader, root, json_build_object('surveyed', json_build_object(
        'facts', txtrail.facts(ARRAY[root]), 'mended', mended, 'membership', (/* membership.sql */))), NULL);
END $survey$
