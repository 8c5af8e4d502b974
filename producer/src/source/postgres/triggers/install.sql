-- Even with IF NOT EXISTS this would need the right to create schemas.
DO $schema$ BEGIN
    IF to_regnamespace('txtrail') IS NULL THEN CREATE SCHEMA txtrail; END IF;
END $schema$;

-- Uncached, so that numbers rise in the order of the operations across sessions.
CREATE SEQUENCE IF NOT EXISTS txtrail.ReplicationOperationCounter CACHE 1;

CREATE TABLE IF NOT EXISTS txtrail.ReplicatedRows3_mst (
    OperationNumber bigint NOT NULL, RefRowPointer uuid, ObjectName text, ObjectType text, ActualObjectName text,
    ActualObjectType text, OperationType smallint, ProcessingPointer uuid, ReplicationTransferType text, ToSite text,
    UpdateAllColumns boolean, WorkflowList text, Data text, TransactionId bigint, ChangeUser text,
    TimeCreated timestamptz, Pipeline text COLLATE "C", Context text, FormatVersion smallint DEFAULT 1
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, autovacuum_analyze_threshold = 1000000);
CREATE INDEX IF NOT EXISTS staged_claims ON txtrail.ReplicatedRows3_mst (Pipeline, ProcessingPointer);
-- Without an identity, a publication of all tables would forbid claims.
ALTER TABLE txtrail.ReplicatedRows3_mst REPLICA IDENTITY FULL;

CREATE TABLE IF NOT EXISTS txtrail.ShadowValues (
    OperationNumber bigint, RowPointer uuid, LineNum smallint, OldNew text COLLATE "C",
    /* columns */,
    PRIMARY KEY (OperationNumber, OldNew, LineNum)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, autovacuum_analyze_threshold = 1000000,
    toast_tuple_target = 8160);

-- A row for each pipeline. With no identity, nothing vouches for its staged rows.
CREATE TABLE IF NOT EXISTS txtrail.ledger (
    version smallint NOT NULL DEFAULT 1, pipeline text PRIMARY KEY, identity uuid,
    claimed bigint NOT NULL DEFAULT 0, deleted bigint NOT NULL DEFAULT 0,
    sites text[] NOT NULL, trust_username boolean NOT NULL
);

-- If only some of these objects were dropped, what is left in the others has holes.
TRUNCATE txtrail.ReplicatedRows3_mst, txtrail.ShadowValues;
UPDATE txtrail.ledger SET identity = NULL;

CREATE OR REPLACE FUNCTION txtrail.void_ledger() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $void$
BEGIN
    UPDATE txtrail.ledger SET identity = NULL;
    RETURN NULL;
END $void$;
CREATE OR REPLACE TRIGGER void_ledger BEFORE TRUNCATE ON txtrail.ReplicatedRows3_mst EXECUTE FUNCTION txtrail.void_ledger();
CREATE OR REPLACE TRIGGER void_ledger BEFORE TRUNCATE ON txtrail.ShadowValues EXECUTE FUNCTION txtrail.void_ledger()
