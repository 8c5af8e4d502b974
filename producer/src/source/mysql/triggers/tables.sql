CREATE TABLE IF NOT EXISTS ReplicatedRows3_mst (
  OperationNumber bigint NOT NULL PRIMARY KEY,
  RefRowPointer char(36) CHARSET ascii,
  ObjectName varchar(255) NOT NULL,
  ObjectType varchar(10) NOT NULL,
  ActualObjectName varchar(255) NOT NULL,
  ActualObjectType varchar(10) NOT NULL,
  OperationType tinyint NOT NULL,
  ProcessingPointer char(36) CHARSET ascii,
  ReplicationTransferType varchar(10) NOT NULL DEFAULT 'values',
  ToSite varchar(255) NOT NULL DEFAULT '*',
  UpdateAllColumns boolean NOT NULL DEFAULT true,
  WorkflowList varchar(255),
  Data longtext,
  TransactionId varchar(64),
  ChangeUser varchar(256),
  TimeCreated datetime(6) NOT NULL,
  Pipeline varchar(255) NOT NULL,
  Context varchar(64),
  FormatVersion tinyint NOT NULL DEFAULT 1,
  KEY txtrail_claim (Pipeline, ProcessingPointer, OperationNumber)
) /* options */

CREATE TABLE IF NOT EXISTS ShadowValues (
  OperationNumber bigint NOT NULL,
  RowPointer char(36) CHARSET ascii,
  LineNum smallint NOT NULL,
  OldNew char(1) CHARSET ascii NOT NULL,
  /* names and values */,
  PRIMARY KEY (OperationNumber, OldNew, LineNum)
) /* options */

CREATE TABLE IF NOT EXISTS txtrail_captured (
  pipeline varchar(255) NOT NULL,
  tag char(12) NOT NULL,
  record longtext NOT NULL,
  PRIMARY KEY (pipeline, tag)
) /* options */

CREATE TABLE IF NOT EXISTS txtrail_sites (
  pipeline varchar(255) NOT NULL,
  site varchar(255) NOT NULL,
  trust_username boolean NOT NULL,
  PRIMARY KEY (pipeline, site)
) /* options */

CREATE TABLE IF NOT EXISTS txtrail_claims (
  pipeline varchar(255) NOT NULL PRIMARY KEY,
  version int NOT NULL DEFAULT 1,
  identity char(36) NOT NULL,
  claimed bigint NOT NULL DEFAULT 0,
  deleted bigint NOT NULL DEFAULT 0
) /* options */
