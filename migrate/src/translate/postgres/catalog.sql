-- The rows that catalog.rs reads.
SELECT 'namespace', nspname, '', '' FROM pg_namespace WHERE nspname /* chosen */;

SELECT 'table', nspname, relname, '', description, relkind = 'p', ''
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_description ON (objoid, classoid, objsubid) = (c.oid, 'pg_class'::regclass, 0)
WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname /* chosen */;

-- A column has its domain's type, NOT NULL and default. pg_get_expr locks no table if it is given none.
SELECT 'column', nspname, relname, attname,
    CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END,
    attnotnull OR typnotnull, initial.sql,
    CASE WHEN attidentity <> '' THEN pg_get_serial_sequence(c.oid::regclass::text, attname)
        ELSE replace(substring(initial.sql FROM '^nextval\(''((?:[^'']|'''')+)''::regclass\)$'), '''''', '''') END,
    attgenerated <> '',
    typoutput::text LIKE '%citextout' OR EXISTS (SELECT FROM pg_collation l WHERE l.oid = attcollation AND NOT collisdeterministic),
    false
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
    JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) AND attgenerated = '',
    pg_get_expr(coalesce(adbin, typdefaultbin), 0) initial (sql)
WHERE relkind IN ('r', 'p') AND NOT relispartition AND attnum > 0 AND NOT attisdropped AND nspname /* chosen */
ORDER BY attnum;

SELECT 'index', nspname, c.relname, i.relname,
    CASE WHEN indisprimary THEN 'primary' WHEN indisunique THEN 'unique' END, attname, indoption[place] & 1, '',
    CASE WHEN indisexclusion THEN 'it is an exclusion constraint' WHEN indexprs IS NOT NULL THEN 'it has an expression'
        WHEN indpred IS NOT NULL THEN 'it is partial' WHEN NOT indimmediate THEN 'it is deferrable'
        WHEN amname NOT IN ('btree', 'hash') THEN 'its method is ' || amname END,
    NOT indisvalid
FROM pg_index JOIN pg_class c ON c.oid = indrelid JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_class i ON i.oid = indexrelid JOIN pg_am m ON m.oid = i.relam CROSS JOIN generate_series(0, indnkeyatts - 1) place
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[place])
WHERE NOT c.relispartition AND nspname /* chosen */ ORDER BY i.relname, place;

SELECT 'foreign key', n.nspname, c.relname, conname, a.attname, pn.nspname, p.relname, pa.attname
FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_class p ON p.oid = confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
    CROSS JOIN generate_subscripts(conkey, 1) place
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (conrelid, conkey[place])
    JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (confrelid, confkey[place])
WHERE contype = 'f' AND conparentid = 0 AND n.nspname /* chosen */ ORDER BY conname, place;

SELECT 'actions', nspname, relname, conname, actions ->> confdeltype::text, actions ->> confupdtype::text,
    CASE WHEN condeferred THEN 'deferred' WHEN condeferrable THEN 'deferrable' END, NOT convalidated,
    CASE WHEN later ->> 'confdelsetcols' IS NOT NULL THEN 'it sets only some of its columns'
        WHEN later ->> 'conperiod' = 'true' THEN 'it has a period' WHEN later ->> 'conenforced' = 'false' THEN 'it is not enforced' END
FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace, to_jsonb(k) later,
    jsonb('{"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}') actions
WHERE contype = 'f' AND conparentid = 0 AND nspname /* chosen */;

SELECT 'reserved', nspname, '', relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname /* chosen */
UNION ALL
SELECT 'reserved', nspname, relname, conname
FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname /* chosen */
