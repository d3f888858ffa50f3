-- How many more connections the server, this role and this database allow. The one that asks is about to close.
SELECT 1 + least(
  current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
    - (SELECT count(*) FROM pg_stat_activity WHERE datid IS NOT NULL),
  (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user AND NOT rolsuper)
    - (SELECT count(*) FROM pg_stat_activity WHERE usename = session_user),
  (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
    - (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database())
)
