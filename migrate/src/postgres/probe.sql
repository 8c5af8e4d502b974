-- Makes a temporary view or function, prints its definition, and undoes it. NULL if it cannot be made.
CREATE FUNCTION pg_temp.txtrail_print(statement text) RETURNS text LANGUAGE plpgsql AS $print$
DECLARE
    printed text;
BEGIN
    EXECUTE statement;
    printed := coalesce(pg_get_viewdef(to_regclass('pg_temp.txtrail_probe')), (
        SELECT pg_get_functiondef(objid) FROM pg_depend
        WHERE (refclassid, refobjid, classid) = ('pg_namespace'::regclass, pg_my_temp_schema(), 'pg_proc'::regclass)
            AND objid <> 'pg_temp.txtrail_print(text)'::regprocedure));
    RAISE 'undo';
EXCEPTION
    WHEN lock_not_available OR deadlock_detected THEN RAISE;
    WHEN OTHERS THEN RETURN printed;
END $print$
