CREATE FUNCTION txtrail_stage(kind varchar(10), name /* text */, body /* text */, wanted /* text */) RETURNS int
READS SQL DATA COMMENT 'Writes. One statement stages all or nothing, and keeps LAST_INSERT_ID().'
BEGIN
  DECLARE txtrail_number bigint;
  DECLARE done, trusts, place int DEFAULT 0;
  DECLARE own_pipeline, own_site, members /* text */;
  DECLARE pointer char(36) DEFAULT UUID();
  DECLARE sites CURSOR FOR
    SELECT DISTINCT pipeline, IF(COALESCE(wanted, '*') = '*', site, LEFT(wanted, 255)), trust_username
    FROM txtrail_sites ORDER BY 1, 2;
  DECLARE CONTINUE HANDLER FOR NOT FOUND SET done = 1;
  IF COALESCE(CHAR_LENGTH(name), 0) NOT BETWEEN 1 AND 255 OR body IS NULL THEN
    SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'txtrail: give a name of 1 to 255 characters, and a text that is not NULL';
  END IF;
  IF kind = 'method' THEN
    IF JSON_VALID(body) THEN
      SET members = JSON_KEYS(body);
    END IF;
    IF members IS NULL THEN
      SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'txtrail: the arguments must be a JSON object';
    END IF;
    WHILE place < JSON_LENGTH(members) DO
      IF CHAR_LENGTH(JSON_UNQUOTE(JSON_EXTRACT(members, CONCAT('$[', place, ']')))) > 64 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'txtrail: the name of an argument has more than 64 characters';
      END IF;
      SET place = place + 1;
    END WHILE;
  END IF;
  OPEN sites;
  FETCH sites INTO own_pipeline, own_site, trusts;
  WHILE NOT done DO
    /* draw */
    INSERT INTO ReplicatedRows3_mst (OperationNumber, RefRowPointer, ObjectName, ObjectType, ActualObjectName,
      ActualObjectType, OperationType, ToSite, Data, ChangeUser, TimeCreated, Pipeline)
    VALUES (txtrail_number, pointer, name, kind, name, kind, IF(kind = 'method', 4, 1), own_site,
      IF(/* keeps text */, body, NULL), /* user */, UTC_TIMESTAMP(6), own_pipeline);
    SET place = 0;
    WHILE place < JSON_LENGTH(members) DO
      INSERT INTO ShadowValues VALUES (txtrail_number, pointer, place DIV 55 + 1, 'N',
        /* arguments */);
      SET place = place + 55;
    END WHILE;
    FETCH sites INTO own_pipeline, own_site, trusts;
  END WHILE;
  RETURN 0;
END

CREATE PROCEDURE txtrail_call_method_at(name /* text */, arguments_json /* text */, site /* text */)
BEGIN
  DECLARE staged int DEFAULT txtrail_stage('method', name, arguments_json, site);
END

CREATE PROCEDURE txtrail_call_method(name /* text */, arguments_json /* text */)
CALL txtrail_call_method_at(name, arguments_json, NULL)

CREATE PROCEDURE txtrail_send_document_at(name /* text */, xml /* text */, site /* text */)
BEGIN
  DECLARE staged int DEFAULT txtrail_stage('xml', name, xml, site);
END

CREATE PROCEDURE txtrail_send_document(name /* text */, xml /* text */)
CALL txtrail_send_document_at(name, xml, NULL)
