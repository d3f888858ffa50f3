-- The shards of the table :1, each with one of its placements.
SELECT DISTINCT ON (min_hash) shardid, CAST(shardminvalue AS integer) AS min_hash, CAST(shardmaxvalue AS integer) AS max_hash,
  names[cardinality(names)] AS name, groupid, placementid
FROM pg_catalog.pg_dist_shard JOIN pg_catalog.pg_dist_placement USING (shardid),
  pg_catalog.parse_ident(pg_catalog.shard_name(logicalrelid, shardid)) AS names
WHERE logicalrelid = CAST(:1 AS regclass)
ORDER BY min_hash, placementid
