SELECT 'open', format('process %s (%s)', pid, concat_ws(', ', usename, nullif(application_name, ''), host(client_addr)))
FROM pg_stat_activity
WHERE datname = current_database() AND backend_xid IS NOT NULL AND usesysid IS NOT NULL
    AND application_name !~ '^txtrail' AND backend_type IS DISTINCT FROM 'autovacuum worker'
UNION ALL
SELECT 'prepared', format('the prepared transaction %L', gid) FROM pg_prepared_xacts WHERE database = current_database()
