SELECT '', tbl_name, 'DROP TRIGGER "' || replace(name, '"', '""') || '"'
FROM sqlite_schema WHERE type = 'trigger' AND substr(name, 1, 8) <> 'txtrail_'
