-- The table :1, and its partitions or child tables at any depth, oldest first.
WITH RECURSIVE tree (id, parent) AS (
  SELECT to_regclass(:1)::oid, NULL::oid
  UNION SELECT inhrelid, inhparent FROM tree JOIN pg_catalog.pg_inherits ON inhparent = id
)
SELECT id, parent, relname,
  coalesce(pg_relation_size(id), 0) / current_setting('block_size')::int AS pages,
  CASE WHEN relispartition THEN pg_get_partition_constraintdef(id) END AS condition
FROM tree JOIN pg_catalog.pg_class c ON c.oid = id
ORDER BY parent IS NOT NULL, id
