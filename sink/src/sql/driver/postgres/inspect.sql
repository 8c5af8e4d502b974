-- The structure of the table $1. $2 is false if foreign keys, triggers and rules stay idle.
WITH asked (wanted, enforced, firing) AS (
    SELECT to_regclass($1::text)::oid, $2::bool, (CASE WHEN $2::bool THEN '{A,O}' ELSE '{A,R}' END)::"char"[]
), indexes AS (
    SELECT indimmediate, indisvalid, to_json(ARRAY(
        SELECT attname FROM pg_attribute WHERE attrelid = wanted AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
    )) AS names
    FROM asked JOIN pg_index ON indrelid = wanted WHERE indisunique AND indpred IS NULL AND indexprs IS NULL
)
SELECT
    ARRAY(
        SELECT json_build_object(
            'name', attname, 'native', format_type(atttypid, atttypmod), 'unlimited', format_type(atttypid, -1),
            'base_type', CASE WHEN atttypid >= 16384 THEN (
                WITH RECURSIVE below (oid, modifier, brackets, depth, has_domain) AS (
                    SELECT atttypid, atttypmod, '', 0, false
                    UNION ALL
                    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                        CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
                        CASE typtype WHEN 'd' THEN brackets ELSE '[]' END, depth + 1, has_domain OR typtype = 'd'
                    FROM below JOIN pg_type USING (oid) WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0)
                SELECT CASE typtype WHEN 'c' THEN 'text' ELSE format_type(oid, modifier) END || brackets
                FROM below JOIN pg_type USING (oid) WHERE has_domain OR typtype = 'c' ORDER BY depth DESC LIMIT 1) END,
            'generated', attgenerated <> '', 'fixed', attidentity = 'a', 'not_null', attnotnull,
            'required', attnotnull AND NOT atthasdef AND attidentity = '' AND (SELECT typdefault IS NULL FROM pg_type WHERE oid = atttypid),
            'inherited_from', CASE WHEN attinhcount > 0 THEN (
                WITH RECURSIVE ancestors (oid) AS (
                    SELECT c.oid UNION SELECT inhparent FROM ancestors JOIN pg_inherits ON inhrelid = ancestors.oid)
                SELECT json_build_object('schema', nspname, 'name', top.relname)
                FROM ancestors JOIN pg_class top USING (oid) JOIN pg_namespace n ON n.oid = top.relnamespace
                    JOIN pg_attribute first ON (first.attrelid, first.attname, first.attinhcount) = (top.oid, a.attname, 0)
                LIMIT 1) END,
            -- A domain has the output function of its base type.
            'ignores_case', EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic)
                OR EXISTS (SELECT FROM pg_type t JOIN pg_proc f ON f.oid = typoutput WHERE t.oid = atttypid AND proname = 'citextout'),
            'operator_schema', CASE WHEN atttypid >= 16384 THEN (
                SELECT nspname FROM pg_type t JOIN pg_proc f ON f.oid = typoutput
                    JOIN pg_operator o ON (oprname, oprleft, oprright) = ('=', proargtypes[0], proargtypes[0])
                    JOIN pg_namespace n ON n.oid = oprnamespace
                WHERE t.oid = atttypid AND oprnamespace = pronamespace AND NOT pg_operator_is_visible(o.oid)) END)
        FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    ) AS columns,
    ARRAY(SELECT names FROM indexes WHERE indimmediate) AS unique_keys,
    ARRAY(SELECT names FROM indexes WHERE indisvalid) AS unique_at_commit,
    EXISTS (
        SELECT FROM pg_index WHERE indrelid = c.oid
            AND (indisexclusion OR indisunique AND NOT (indimmediate AND indpred IS NULL AND indexprs IS NULL))
    ) AS other_unique,
    (
        WITH RECURSIVE reached (oid, is_below) AS (
            SELECT unnest(family), false WHERE enforced
            UNION
            -- Both ends of a foreign key have triggers, and those are indexed by their table.
            SELECT below, true
            FROM reached JOIN pg_trigger ON tgrelid = reached.oid,
                LATERAL (SELECT * FROM pg_constraint k WHERE k.oid = tgconstraint AND confrelid = tgrelid OFFSET 0) k,
                unnest(conrelid || ARRAY(SELECT relid::oid FROM pg_partition_tree(conrelid))) below
            WHERE confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r')
        )
        SELECT json_build_object(
            'table', json_build_object('schema', '', 'name', coalesce(pg_partition_root(c.oid)::oid, c.oid)::text),
            'unique', ARRAY(
                SELECT DISTINCT jsonb_build_object(
                    'columns', coalesce(plain, '{}'), 'reads', coalesce(others, '{}'),
                    -- PostgreSQL 14 has no such column.
                    'nulls_collide', coalesce(to_jsonb(i) -> 'indnullsnotdistinct', 'false'))
                FROM pg_index i, LATERAL (
                    SELECT array_agg(attname ORDER BY attname) FILTER (WHERE is_plain) AS plain,
                        array_agg(attname ORDER BY attname) FILTER (WHERE NOT is_plain) AS others
                    FROM (
                        SELECT attname, NOT indisexclusion
                            AND indclass[place] IN (SELECT oid FROM pg_opclass WHERE oid < 16384 OR opcdefault)
                            AND (indcollation[place] = attcollation
                                OR indcollation[place] IN (SELECT oid FROM pg_collation WHERE collisdeterministic))
                        FROM generate_series(0, indnkeyatts - 1) place
                            JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[place])
                        UNION
                        -- The number 0 stands for the whole row.
                        SELECT attname, false FROM regexp_matches(concat(indexprs, indpred), ':varattno ([0-9]+)', 'g') number
                            JOIN pg_attribute ON attrelid = indrelid AND number[1]::int IN (0, attnum) AND attnum > 0
                    ) used (attname, is_plain)
                ) names
                WHERE indrelid = ANY (family) AND (indisunique OR indisexclusion)),
            'foreign', ARRAY(
                SELECT DISTINCT jsonb_build_object(
                    'name', concat(child_names, parent_names), 'columns', child_names, 'parent_columns', parent_names,
                    'child', jsonb_build_object('schema', '', 'name', coalesce(pg_partition_root(conrelid)::oid, conrelid)::text),
                    'parent', jsonb_build_object('schema', '', 'name', coalesce(pg_partition_root(confrelid)::oid, confrelid)::text),
                    'on_delete', coalesce(reactions ->> confdeltype::text, 'other'),
                    'on_update', coalesce(reactions ->> confupdtype::text, 'other'))
                FROM pg_constraint k, CAST('{"a": "refuse", "r": "refuse", "c": "cascade", "n": "set_null"}' AS jsonb) reactions,
                    LATERAL (
                        SELECT array_agg(near.attname ORDER BY place) AS child_names, array_agg(far.attname ORDER BY place) AS parent_names
                        FROM generate_subscripts(conkey, 1) place
                            JOIN pg_attribute near ON (near.attrelid, near.attnum) = (conrelid, conkey[place])
                            JOIN pg_attribute far ON (far.attrelid, far.attnum) = (confrelid, confkey[place])
                    ) names
                WHERE contype = 'f' AND k.oid = ANY (ARRAY(
                    SELECT tgconstraint FROM pg_trigger WHERE tgrelid = ANY (ARRAY(SELECT oid FROM reached))))),
            'cascades_fire_triggers', EXISTS (
                SELECT FROM pg_class below WHERE below.oid = ANY (ARRAY(SELECT oid FROM reached WHERE is_below)) AND (relhasrules
                    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = below.oid AND NOT tgisinternal AND tgenabled = ANY (firing)))))
    ) AS keys,
    ARRAY(
        SELECT DISTINCT to_jsonb(ARRAY(
            -- A domain over an enum has no `=`.
            SELECT CASE WHEN amname IN ('btree', 'hash') AND (opcdefault OR opcname LIKE '%pattern\_ops')
                AND indcollation[place] = attcollation AND (typtype, typcategory) <> ('d', 'E') THEN attname ELSE '' END
            FROM generate_series(0, indnkeyatts - 1) place
                JOIN pg_opclass class ON class.oid = indclass[place] JOIN pg_am am ON am.oid = opcmethod
                LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[place])
                LEFT JOIN pg_type t ON t.oid = atttypid
            ORDER BY place))
        FROM pg_index WHERE indrelid = ANY (family) AND indisvalid AND indpred IS NULL
    ) AS indexes,
    ARRAY(
        SELECT DISTINCT tgname FROM pg_trigger WHERE tgrelid = ANY (family) AND NOT tgisinternal AND tgenabled = ANY (firing)
    ) AS triggers,
    ARRAY(
        SELECT json_build_object('schema', nspname, 'name', relname)
        FROM pg_class other JOIN pg_namespace n ON n.oid = relnamespace
        WHERE enforced AND other.oid = ANY (ARRAY(
            SELECT coalesce(pg_partition_root(far), far)::oid
            FROM pg_constraint, LATERAL (VALUES (conrelid, confrelid), (confrelid, conrelid)) ends (near, far)
            WHERE contype = 'f' AND near = ANY (family)))
    ) AS links,
    enforced AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = ANY (family) AND confdeltype = 'c') AS cascades,
    EXISTS (SELECT FROM pg_constraint WHERE conrelid = ANY (family) AND condeferrable) AS deferrable,
    ARRAY(
        WITH RECURSIVE below (oid) AS (
            SELECT c.oid WHERE has_children AND relkind = 'r' AND NOT may_have_chunks
            UNION SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = below.oid)
        SELECT json_build_object('schema', nspname, 'name', heir.relname)
        FROM below JOIN pg_class heir USING (oid) JOIN pg_namespace n ON n.oid = heir.relnamespace WHERE heir.oid <> c.oid
    ) AS heirs,
    ARRAY(
        SELECT part.oid::int8 FROM pg_class part
        WHERE part.oid = ANY (family) AND part.relkind = 'r' AND part.relreplident <> 'f' AND NOT EXISTS (
            SELECT FROM pg_index WHERE indrelid = part.oid AND indisvalid AND indimmediate
                AND CASE part.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        ) AND EXISTS (
            SELECT FROM pg_publication p, pg_class above
            WHERE (pubupdate OR pubdelete) AND above.oid = ANY (part.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(part.oid)))
                AND (puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE (prpubid, prrelid) = (p.oid, above.oid))
                    -- PostgreSQL 14 has no catalog of published schemas to name here.
                    OR EXISTS (
                        SELECT FROM pg_depend of_publication JOIN pg_depend of_schema USING (classid, objid)
                        WHERE (of_publication.refclassid, of_publication.refobjid) = ('pg_publication'::regclass, p.oid)
                            AND (of_schema.refclassid, of_schema.refobjid) = ('pg_namespace'::regclass, above.relnamespace))))
    ) AS unidentified,
    relkind = 'p' AS partitioned,
    relkind = 'r' AND may_have_chunks AS may_be_hypertable,
    relkind = 'r' AND NOT may_have_chunks AS holds_all_its_rows,
    ARRAY(
        SELECT json_build_object('kind', 'no_table', 'what', CASE relkind
            WHEN 'v' THEN 'a view' WHEN 'm' THEN 'a materialized view' WHEN 'f' THEN 'a foreign table'
            WHEN 'S' THEN 'a sequence' WHEN 'c' THEN 'a type' ELSE 'an index or the like' END)
        WHERE relkind NOT IN ('r', 'p')
        UNION ALL
        SELECT json_build_object(
            'kind', CASE part.relkind WHEN 'r' THEN 'unlogged' ELSE 'foreign_partition' END, 'table', part.oid::regclass::text)
        FROM pg_class part WHERE part.oid = ANY (family) AND c.relkind IN ('r', 'p')
            AND NOT (part.relkind = 'p' OR part.relkind = 'r' AND part.relpersistence = 'p')
        UNION ALL
        SELECT json_build_object('kind', 'row_security') WHERE row_security_active(c.oid)
        UNION ALL
        SELECT json_build_object('kind', 'rule', 'name', rulename, 'on_insert', ev_type = '3')
        FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1' AND ev_enabled = ANY (firing)
        UNION ALL
        -- The type's lowest bits say FOR EACH ROW, BEFORE and INSERT.
        SELECT json_build_object('kind', 'routing_trigger', 'name', tgname) FROM pg_trigger
        WHERE relkind = 'r' AND has_children AND NOT may_have_chunks
            AND tgrelid = c.oid AND tgtype & 7 = 7 AND tgenabled = ANY (firing)
    ) AS obstacles
FROM asked JOIN pg_class c ON c.oid = wanted,
    LATERAL (
        SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) AS family,
            EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_children,
            -- TimescaleDB keeps a hypertable's own rows in chunks, which inherit from it and come at any time.
            EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb') AND NOT EXISTS (
                SELECT FROM pg_inherits JOIN pg_class child ON child.oid = inhrelid
                WHERE inhparent = c.oid AND child.relname NOT LIKE '%\_chunk'
            ) AS may_have_chunks
        OFFSET 0
    ) children
