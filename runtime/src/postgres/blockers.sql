-- The oldest transaction that the backend :1 is waiting for. Its query is left out, since that may hold anyone's data.
SELECT
  CASE
    WHEN blocker = 0 THEN 'a prepared transaction'
    WHEN usesysid IS NULL THEN 'autovacuum'
    ELSE concat('backend ', blocker, ' (', concat_ws(', ', usename, nullif(application_name, '')), ')')
  END,
  -- Of the server's own processes, which have no user, only autovacuum locks tables.
  blocker <> 0 AND usesysid IS NULL,
  (SELECT format('%s.%I', relnamespace::regnamespace, relname)
   FROM pg_locks JOIN pg_class c ON c.oid = relation
   WHERE pid = :1 AND NOT granted AND relkind IN ('r', 'p') AND pg_has_role(relowner, 'USAGE'))
FROM unnest(pg_blocking_pids(:1)) AS blocker
LEFT JOIN pg_stat_activity ON pid = blocker
WHERE blocker = 0 OR pid IS NOT NULL
ORDER BY usesysid IS NULL, xact_start
LIMIT 1
