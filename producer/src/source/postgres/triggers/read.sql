-- One claim's lines, as `Lines::take` wants them. The nested loop keeps an operation's lines in their order.
SELECT OperationNumber, last, (date_part('epoch', last_time) * 1e6)::int8, TransactionId,
    CASE FormatVersion WHEN 1 THEN ObjectType END, OperationType, ActualObjectName, ToSite, ReplicationTransferType, Data,
    ChangeUser, (date_part('epoch', TimeCreated) * 1e6)::int8, Context, lines.*
FROM (
    SELECT *, max(OperationNumber) OVER own AS last, max(TimeCreated) OVER own AS last_time,
        CASE ReplicationTransferType WHEN 'data_lake' THEN Context || ' ' || ActualObjectName END COLLATE "C" AS file
    FROM txtrail.ReplicatedRows3_mst WHERE /* claim */
    WINDOW own AS (PARTITION BY TransactionId) ORDER BY file NULLS LAST, last, OperationNumber
) operations LEFT JOIN LATERAL (
    SELECT OldNew, /* pairs */ FROM txtrail.ShadowValues
    WHERE OperationNumber = operations.OperationNumber ORDER BY OldNew, LineNum
) lines ON true
ORDER BY file NULLS LAST, last, OperationNumber
