-- For each of the tables :1, a value that changes with its definition. Any DDL writes a catalog row anew, and so gives
-- it another xmin; VACUUM and ANALYZE write in place. A foreign key is a trigger on both of its tables. :2 are those
-- that are not partitions, since a partition has the columns of its root. Every batch runs this, so it has no join.
SELECT relation, concat_ws(' ', count(*), sum(xmin::text::bigint), pg_table_is_visible(relation), row_security_active(relation))
FROM (
  SELECT oid, xmin FROM pg_catalog.pg_class WHERE oid = ANY (:1)
  UNION ALL SELECT attrelid, xmin FROM pg_catalog.pg_attribute WHERE attrelid = ANY (:2) AND attnum > 0
  -- A trigger that an undo has turned off and on again is as it was.
  UNION ALL SELECT tgrelid, (hashtext(g::text) & 2147483647)::text::xid FROM pg_catalog.pg_trigger g WHERE tgrelid = ANY (:1)
  UNION ALL SELECT indrelid, xmin FROM pg_catalog.pg_index WHERE indrelid = ANY (:1)
  UNION ALL SELECT polrelid, xmin FROM pg_catalog.pg_policy WHERE polrelid = ANY (:1)
  UNION ALL SELECT inhparent, xmin FROM pg_catalog.pg_inherits WHERE inhparent = ANY (:1)
  -- Functions, views and rules can be reached from anywhere. The system's own have ids below 16384, and :4
  -- are rowmill's.
  UNION ALL SELECT 0::oid, xmin FROM pg_catalog.pg_proc WHERE oid >= 16384
  UNION ALL SELECT 0::oid, xmin FROM pg_catalog.pg_rewrite WHERE oid >= 16384 AND ev_class <> ALL (:4)
  UNION ALL SELECT 0::oid, xmin FROM pg_catalog.pg_publication
) AS catalog_rows (relation, xmin)
GROUP BY relation
UNION ALL
SELECT NULL, md5(string_agg(coalesce(current_setting(name, true), ''), E'\n')) FROM unnest(CAST(:3 AS text[])) AS name
