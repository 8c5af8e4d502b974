INSERT INTO txtrail.identities (relation, identity, identity_index, index_name)
SELECT c.oid, c.relreplident, i.oid, i.relname
FROM pg_catalog.pg_class c LEFT JOIN pg_catalog.pg_index ON indrelid = c.oid AND indisreplident
    LEFT JOIN pg_catalog.pg_class i ON i.oid = indexrelid
WHERE c.oid = /* table */ AND c.relreplident <> 'f' ON CONFLICT (relation) DO UPDATE
SET identity = excluded.identity, identity_index = excluded.identity_index, index_name = excluded.index_name
