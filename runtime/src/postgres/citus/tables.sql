-- Each table whose rows Citus keeps, as one JSON object. A column whose values are arrays could have no list of them.
SELECT json_build_object(
  'oid', logicalrelid::oid::bigint,
  'colocation', colocationid,
  'column', (
    SELECT attname FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
    WHERE attrelid = logicalrelid AND typcategory <> 'A'
      AND attname = CASE partmethod WHEN 'h' THEN pg_catalog.column_to_column_name(logicalrelid, partkey) END),
  'nodes', (
    SELECT count(DISTINCT groupid) FROM pg_catalog.pg_dist_shard s JOIN pg_catalog.pg_dist_placement USING (shardid)
    WHERE s.logicalrelid = p.logicalrelid))
FROM pg_catalog.pg_dist_partition p
