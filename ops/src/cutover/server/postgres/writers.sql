SELECT 'open', format('transaction %s of process %s (%s)',
    backend_xid, pid, concat_ws(', ', usename, nullif(application_name, ''), host(client_addr)))
FROM pg_stat_activity
WHERE datname = current_database() AND backend_xid IS NOT NULL AND usesysid IS NOT NULL
    AND backend_type IS DISTINCT FROM 'autovacuum worker'
    -- Of txtrail's sessions, only those of a sink write users' rows.
    AND (application_name !~ '^txtrail' OR application_name ~ '^txtrail [0-9a-f]{12}$')
UNION ALL
SELECT 'prepared', format('the prepared transaction %L', gid) FROM pg_prepared_xacts WHERE database = current_database()
