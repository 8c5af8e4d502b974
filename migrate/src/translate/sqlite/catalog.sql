-- The rows that catalog.rs reads. What only a table's declaration shows is added by declaration.rs.
SELECT 'table', '', l.name, '', '', 0, sql FROM pragma_table_list l JOIN sqlite_schema s ON s.name = l.name AND s.type = 'table'
WHERE l.schema = 'main' AND l.type = 'table';

-- A primary key that has no index is the row id.
SELECT 'column', '', t.name, c.name, c.type, "notnull", dflt_value,
    CASE WHEN pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name) WHERE origin = 'pk') THEN 'row id' END, hidden > 0,
    0, 0
FROM pragma_table_list t, pragma_table_xinfo(t.name) c WHERE t.schema = 'main' AND t.type = 'table' ORDER BY cid;

SELECT 'index', '', t.name, 'sqlite_row_id', 'primary', c.name, 0, '', '', 0
FROM pragma_table_list t, pragma_table_xinfo(t.name) c WHERE t.schema = 'main' AND t.type = 'table' AND pk > 0
    AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name) WHERE origin = 'pk');

SELECT 'index', '', t.name, i.name, CASE WHEN origin = 'pk' THEN 'primary' WHEN "unique" THEN 'unique' END, c.name, "desc", '',
    CASE WHEN c.name IS NULL THEN 'it has an expression' WHEN partial THEN 'it is partial' END, 0
FROM pragma_table_list t, pragma_index_list(t.name) i, pragma_index_xinfo(i.name) c
WHERE t.schema = 'main' AND t.type = 'table' AND key ORDER BY i.name, seqno;

SELECT DISTINCT 'other', '', t.name, format('the collation %s of %s in a unique index', coll, c.name)
FROM pragma_table_list t, pragma_index_list(t.name) i, pragma_index_xinfo(i.name) c
WHERE t.schema = 'main' AND t.type = 'table' AND "unique" AND key AND c.name NOT NULL AND upper(coll) <> 'BINARY';

SELECT 'foreign key', '', t.name, id, "from", '', "table", "to" FROM pragma_table_list t, pragma_foreign_key_list(t.name)
WHERE t.schema = 'main' AND t.type = 'table' ORDER BY id DESC, seq;

SELECT 'actions', '', t.name, id, on_delete, on_update, '', 0, '' FROM pragma_table_list t, pragma_foreign_key_list(t.name)
WHERE t.schema = 'main' AND t.type = 'table' AND seq = 0;

SELECT 'reserved', '', '', name FROM sqlite_schema;

SELECT 'other', '', iif(type = 'trigger', tbl_name, ''), iif(type = 'table', 'virtual table', type) || ' ' || name FROM sqlite_schema
WHERE (type IN ('view', 'trigger') OR type = 'table' AND rootpage = 0) AND name NOT GLOB 'txtrail_*' ORDER BY 3, 4
