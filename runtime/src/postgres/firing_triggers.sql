-- Each trigger of the application's that fires in this session on a table of the CTE `relation`.
SELECT format('ALTER TABLE %s DISABLE TRIGGER %I', tgrelid::regclass, tgname) AS turn_off,
  format('ALTER TABLE %s ENABLE %s TRIGGER %I', tgrelid::regclass,
    CASE tgenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, tgname) AS turn_on,
  tgenabled <> 'O' AS fires_on_replica
FROM pg_catalog.pg_trigger
WHERE tgrelid IN (TABLE relation) AND NOT tgisinternal AND tgparentid = 0 AND tgname !~ '^rowmill_'
  AND tgenabled::text IN ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)
ORDER BY tgrelid, tgname
