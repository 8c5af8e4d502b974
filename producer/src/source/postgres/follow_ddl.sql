-- Writes the definition of each published table that a command touched into the log, and keeps the
-- application's updates working. Whatever goes wrong here is left for the producer's survey to find.
CREATE OR REPLACE FUNCTION txtrail.follow_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_tidscan = on SET jit = off SET standard_conforming_strings = on
SET datestyle = 'ISO, YMD' SET timezone = 'UTC' SET intervalstyle = 'postgres' SET extra_float_digits = 3
SET bytea_output = 'hex' SET lc_monetary = 'C' SET quote_all_identifiers = off AS $follow$
DECLARE
    wanted oid[];
    written tid[];
    part record;
    publication name;
BEGIN
    IF TG_EVENT = 'table_rewrite' THEN
        wanted := ARRAY[pg_event_trigger_table_rewrite_oid()];
    ELSIF TG_EVENT = 'sql_drop' THEN
        wanted := ARRAY(
            SELECT CASE object_type WHEN 'table column' THEN objid
                ELSE to_regclass(format('%I.%I', address_names[1], address_names[2])) END
            FROM pg_event_trigger_dropped_objects()
            WHERE object_type IN ('table column', 'table constraint') AND NOT is_temporary);
    ELSE
        wanted := ARRAY(
            SELECT coalesce(indrelid, c.oid) FROM pg_event_trigger_ddl_commands()
                JOIN pg_class c ON (classid, objid) = ('pg_class'::regclass, c.oid)
                    OR (classid, objid) = ('pg_namespace'::regclass, relnamespace)
                LEFT JOIN pg_index ON indexrelid = c.oid
            WHERE relpersistence = 'p');
    END IF;
    IF cardinality(wanted) = 0 THEN
        RETURN;
    END IF;
    wanted := ARRAY(
        WITH RECURSIVE family (oid) AS (
            SELECT coalesce(pg_partition_root(oid), oid)::oid FROM pg_class WHERE oid = ANY (wanted)
            UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = oid)
        SELECT DISTINCT prrelid FROM family JOIN pg_publication_rel ON prrelid = family.oid
        WHERE prrelid <> 'txtrail.notes'::regclass
            AND prpubid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = 'txtrail.notes'::regclass));
    IF cardinality(wanted) = 0 THEN
        RETURN;
    END IF;

    FOR part IN
        SELECT c.oid, c.oid::regclass AS name, root.oid::regclass AS root, c.relreplident AS identity,
            root.relreplident = 'f' AS root_is_full,
            EXISTS (SELECT FROM pg_index WHERE indrelid = root.oid AND indisprimary AND indimmediate AND indisvalid) AS has_key,
            EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped) AS has_virtual,
            ARRAY(SELECT tgrelid FROM pg_trigger WHERE tgrelid IN (c.oid, root.oid) AND tgfoid = 'txtrail.record_user'::regproc)
                AS recording
        FROM pg_class root, LATERAL (SELECT root.oid UNION SELECT relid FROM pg_partition_tree(root.oid)) tree (oid)
            JOIN pg_class c USING (oid)
        WHERE root.oid = ANY (wanted) AND c.relkind IN ('r', 'p') AND TG_EVENT <> 'table_rewrite'
    LOOP
        -- PostgreSQL refuses updates of a published table that has a virtual column and is FULL.
        IF part.has_virtual AND NOT part.has_key THEN
            FOR publication IN SELECT pubname FROM pg_publication p WHERE 2 = (
                SELECT count(*) FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid IN (part.root, 'txtrail.notes'::regclass))
            LOOP
                EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, part.root);
            END LOOP;
        ELSIF part.has_virtual THEN
            IF part.identity <> 'd' THEN
                EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', part.name);
            END IF;
        ELSIF part.identity <> 'f' AND (part.root_is_full OR NOT part.has_key OR part.identity <> 'd') THEN
            /* keep_identity.sql */;
            EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', part.name);
        END IF;
        -- The command above fires this function again, which may have added the trigger by now.
        IF part.root::oid = ANY (part.recording) AND NOT EXISTS (
            SELECT FROM pg_trigger WHERE tgrelid = part.oid AND tgfoid = 'txtrail.record_user'::regproc)
        THEN
            EXECUTE format('CREATE TRIGGER %2$I BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s'
                ' EXECUTE FUNCTION txtrail.record_user(); ALTER TABLE ONLY %1$s ENABLE ALWAYS TRIGGER %2$I',
                part.name, 'txtrail_user_' || part.oid);
        END IF;
    END LOOP;

    IF TG_EVENT = 'table_rewrite' THEN
        WITH notes AS (INSERT INTO txtrail.notes (kind, body) SELECT 'rewrite', unnest(wanted) RETURNING ctid)
        SELECT array_agg(ctid) INTO written FROM notes;
    ELSE
        WITH notes AS (
            INSERT INTO txtrail.notes (kind, body)
            SELECT 'definition', json_build_object('tag', TG_TAG, 'facts', facts) FROM (
                /* describe.sql */
            ) facts RETURNING ctid)
        SELECT array_agg(ctid) INTO written FROM notes;
    END IF;
    DELETE FROM txtrail.notes WHERE ctid = ANY (written);
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'txtrail could not note this change: %', SQLERRM;
END $follow$;
REVOKE ALL ON FUNCTION txtrail.follow_ddl() FROM PUBLIC;

DROP EVENT TRIGGER IF EXISTS txtrail_ddl;
DROP EVENT TRIGGER IF EXISTS txtrail_drop;
DROP EVENT TRIGGER IF EXISTS txtrail_rewrite;
CREATE EVENT TRIGGER txtrail_ddl ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE INDEX', 'ALTER INDEX', 'ALTER SCHEMA') EXECUTE FUNCTION txtrail.follow_ddl();
CREATE EVENT TRIGGER txtrail_drop ON sql_drop EXECUTE FUNCTION txtrail.follow_ddl();
CREATE EVENT TRIGGER txtrail_rewrite ON table_rewrite EXECUTE FUNCTION txtrail.follow_ddl();
ALTER EVENT TRIGGER txtrail_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER txtrail_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER txtrail_rewrite ENABLE ALWAYS
