-- All that is not translated.
SELECT 'other', TABLE_SCHEMA, '', concat(lower(TABLE_TYPE), ' ', TABLE_SCHEMA, '.', TABLE_NAME) FROM information_schema.TABLES
WHERE TABLE_TYPE IN ('VIEW', 'SEQUENCE') AND TABLE_SCHEMA /* chosen */ ORDER BY 4;

SELECT 'other', ROUTINE_SCHEMA, '', concat(lower(ROUTINE_TYPE), ' ', ROUTINE_SCHEMA, '.', ROUTINE_NAME) FROM information_schema.ROUTINES
WHERE ROUTINE_NAME NOT LIKE 'txtrail\_%' AND ROUTINE_SCHEMA /* chosen */ ORDER BY 4;

SELECT 'other', EVENT_SCHEMA, '', concat('event ', EVENT_SCHEMA, '.', EVENT_NAME) FROM information_schema.EVENTS
WHERE EVENT_SCHEMA /* chosen */ ORDER BY 4;

SELECT 'other', EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, concat('trigger ', TRIGGER_NAME) FROM information_schema.TRIGGERS
WHERE TRIGGER_NAME NOT LIKE 'txtrail\_%' AND EVENT_OBJECT_SCHEMA /* chosen */ ORDER BY 3, 4;

SELECT 'other', TABLE_SCHEMA, TABLE_NAME, concat('check ', CONSTRAINT_NAME) FROM information_schema.TABLE_CONSTRAINTS
WHERE CONSTRAINT_TYPE = 'CHECK' AND TABLE_SCHEMA /* chosen */ ORDER BY 3, 4;

SELECT 'other', TABLE_SCHEMA, TABLE_NAME, IF(TABLE_TYPE = 'SYSTEM VERSIONED', 'the system versioning', 'the partitioning')
FROM information_schema.TABLES
WHERE (TABLE_TYPE = 'SYSTEM VERSIONED' OR CREATE_OPTIONS LIKE '%partitioned%') AND TABLE_SCHEMA /* chosen */ ORDER BY 3;

SELECT 'other', TABLE_SCHEMA, TABLE_NAME,
    concat(IF(lower(EXTRA) LIKE '%on update%', 'ON UPDATE CURRENT_TIMESTAMP', 'the list of labels'), ' of column ', COLUMN_NAME)
FROM information_schema.COLUMNS
WHERE (lower(EXTRA) LIKE '%on update%' OR DATA_TYPE IN ('enum', 'set')) AND TABLE_SCHEMA /* chosen */ ORDER BY 3, 4
