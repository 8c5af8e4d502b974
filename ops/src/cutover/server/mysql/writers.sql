SELECT IF(p.ID IS NULL, 'prepared', 'open'),
    IF(p.ID IS NULL, 'a prepared XA transaction', CONCAT('transaction ', t.trx_id, ' of connection ', p.ID, ' (', p.USER, ', ', p.HOST, ')'))
FROM information_schema.INNODB_TRX t LEFT JOIN information_schema.PROCESSLIST p ON p.ID = t.trx_mysql_thread_id
WHERE t.trx_rows_modified > 0 AND (t.trx_mysql_thread_id = 0 OR p.ID IS NOT NULL AND COALESCE(p.DB, DATABASE()) = DATABASE())
