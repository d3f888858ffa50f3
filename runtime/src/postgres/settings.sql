-- The names of the application's own settings, such as `app.tenant`. The server lists them nowhere, so they are found
-- where they are given and where they are read. :1 is the job's text, and :2 the connection's startup options.
SELECT DISTINCT lower(name) FROM (
  SELECT split_part(unnest(setconfig), '=', 1) FROM pg_db_role_setting
  WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
  UNION ALL
  SELECT (regexp_matches(:2, '([[:alnum:]_$.]+)=', 'g'))[1]
  UNION ALL
  SELECT (regexp_matches(code, $$current_setting *[(] *'+([^']+)'$$, 'gi'))[1] FROM (
    SELECT CAST(:1 AS text)
    UNION ALL SELECT prosrc FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT pg_get_expr(polqual, polrelid) FROM pg_policy
  ) AS texts (code)
) AS found (name)
WHERE name ~ '^[[:alnum:]_$]+([.][[:alnum:]_$]+)+$' AND name !~ '^(auto_explain|citus|pg_hint_plan|pg_stat_statements|pgaudit)[.]'
ORDER BY 1
