SELECT 'table', '', name, (SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = listed.name)
FROM pragma_table_list AS listed
WHERE schema = 'main' AND type = 'table' AND substr(name, 1, 7) <> 'sqlite_'
