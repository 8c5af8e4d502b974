-- One that is younger is likely to be ended by its transaction manager.
SELECT format('the prepared transaction %L in the database %I', gid, database)
FROM pg_prepared_xacts WHERE prepared < now() - interval '5 s'
