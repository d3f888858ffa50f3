-- For each table, a value that changes with its definition or that of a partition or heir. Any DDL writes a catalog
-- row anew, and so gives it another xmin; VACUUM and ANALYZE write in place. A foreign key is a trigger on both of its
-- tables. TABLES stands for a condition on `n` and `c`, and SETTINGS for an array of names.
WITH RECURSIVE family (schema, name, member) AS (
  SELECT n.nspname, c.relname, c.oid
  FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  WHERE TABLES
  UNION ALL
  SELECT schema, name, inhrelid FROM family JOIN pg_catalog.pg_inherits ON inhparent = member
)
SELECT schema::text, name::text, md5(string_agg(concat_ws(' ',
  member, pg_table_is_visible(member), row_security_active(member),
  (SELECT xmin FROM pg_catalog.pg_class WHERE oid = member),
  ARRAY(SELECT xmin FROM pg_catalog.pg_attribute WHERE attrelid = member AND attnum > 0 ORDER BY attnum),
  ARRAY(SELECT xmin FROM pg_catalog.pg_trigger WHERE tgrelid = member ORDER BY tgname),
  ARRAY(SELECT xmin FROM pg_catalog.pg_index WHERE indrelid = member ORDER BY indexrelid),
  ARRAY(SELECT xmin FROM pg_catalog.pg_policy WHERE polrelid = member ORDER BY polname)
), ' ' ORDER BY member))
FROM family GROUP BY schema, name
UNION ALL
-- Functions, views and rules can be reached from anywhere. The system's own have ids below 16384.
SELECT '', 'code', concat_ws(' ', count(*), sum(xmin::text::bigint)) FROM (
  SELECT xmin FROM pg_catalog.pg_proc WHERE oid >= 16384
  UNION ALL SELECT xmin FROM pg_catalog.pg_rewrite WHERE oid >= 16384
  UNION ALL SELECT xmin FROM pg_catalog.pg_publication
) AS code
UNION ALL
SELECT '', 'settings', md5(array_to_string(ARRAY(SELECT current_setting(name, true) FROM unnest(SETTINGS) AS name), E'\n', ''))
