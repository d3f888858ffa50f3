-- The transactions that this coordinator has prepared on each node and not ended, or a row with no id for a node that does not answer.
-- The coordinator records each with its own commit, and removes that record only once the node has committed too.
WITH nodes AS (
  SELECT groupid, nodename, nodeport FROM pg_catalog.pg_dist_node WHERE isactive AND noderole = 'primary'
), answers AS (
  SELECT answer.*
  FROM (
    SELECT array_agg(nodename) AS names, array_agg(nodeport) AS ports, array_agg($$
      SELECT coalesce(array_agg(gid), '{}') FROM pg_catalog.pg_prepared_xacts
      WHERE database = current_database() AND starts_with(gid, 'citus_0_')$$::text) AS commands
    FROM nodes HAVING count(*) > 0
  ) AS asked, pg_catalog.master_run_on_worker(names, ports, commands, true) AS answer
)
SELECT nodename || ':' || nodeport AS node, id,
  EXISTS (SELECT FROM pg_catalog.pg_dist_transaction t WHERE t.groupid = nodes.groupid AND (id IS NULL OR gid = id)) AS is_committed
FROM nodes JOIN answers ON (node_name, node_port) = (nodename, nodeport),
  unnest(CAST(CASE WHEN success THEN result ELSE '{NULL}' END AS text[])) AS id
