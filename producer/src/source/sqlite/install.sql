CREATE TABLE IF NOT EXISTS ReplicatedRows3_mst (
    OperationNumber INTEGER PRIMARY KEY, RefRowPointer TEXT, ObjectName TEXT, ObjectType TEXT, ActualObjectName TEXT,
    ActualObjectType TEXT, OperationType INTEGER, ProcessingPointer TEXT, ReplicationTransferType TEXT, ToSite TEXT,
    UpdateAllColumns INTEGER, WorkflowList TEXT, Data TEXT, TransactionId TEXT, ChangeUser TEXT,
    TimeCreated TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')), Pipeline TEXT, Context TEXT, FormatVersion INTEGER
);
CREATE INDEX IF NOT EXISTS txtrail_rows_by_claim ON ReplicatedRows3_mst (Pipeline, ProcessingPointer);
CREATE TABLE IF NOT EXISTS ShadowValues (
    OperationNumber INTEGER, RowPointer TEXT, LineNum INTEGER, OldNew TEXT, {values}
);
CREATE INDEX IF NOT EXISTS txtrail_values_by_operation ON ShadowValues (OperationNumber, OldNew, LineNum);
CREATE TABLE IF NOT EXISTS ReplicationOperationCounter (OperationNumber INTEGER);
INSERT INTO ReplicationOperationCounter SELECT (SELECT coalesce(max(OperationNumber), 0) FROM ReplicatedRows3_mst)
    WHERE NOT EXISTS (SELECT 1 FROM ReplicationOperationCounter);
CREATE TABLE IF NOT EXISTS txtrail_claims (
    pipeline TEXT PRIMARY KEY, version INTEGER, identity TEXT, claimed INTEGER, deleted INTEGER,
    claiming_through INTEGER, claiming_held TEXT
);
CREATE TABLE IF NOT EXISTS txtrail_captured (pipeline TEXT, id INTEGER, tracked TEXT, PRIMARY KEY (pipeline, id));
-- If one of these tables was dropped, rows went with it, and no pipeline may go on as if nothing had happened.
DELETE FROM txtrail_claims
