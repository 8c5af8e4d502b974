-- Every trigger depends on this view, and so on all that it names. None of that can be dropped without CASCADE, which
-- takes the triggers along rather than leaves them to fail the application's writes.
CREATE OR REPLACE VIEW txtrail.staging AS SELECT
    ARRAY[/* relations */] AS relations,
    ARRAY[/* functions */] AS functions;

-- Default privileges may have opened them to others.
DO $revoke$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (
            SELECT c.oid::regclass::text, relowner, relacl FROM pg_class c, txtrail.staging WHERE c.oid = ANY (relations)
            UNION ALL SELECT 'FUNCTION ' || f.oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner))
            FROM pg_proc f, txtrail.staging WHERE f.oid = ANY (functions)
        ) made (object, owner, acl), aclexplode(acl) WHERE grantee <> owner
    LOOP
        EXECUTE revocation;
    END LOOP;
END $revoke$;

GRANT USAGE ON SCHEMA txtrail TO PUBLIC;
GRANT EXECUTE ON FUNCTION txtrail.call_method(text, text, text), txtrail.call_method(text, anyelement, text),
    txtrail.send_document(text, text, text), txtrail.send_document(text, anyelement, text) TO PUBLIC
