//! Where a table's shards lie, and queries of one of them.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::Table;
use rowmill_compiler::catalog::distribution::Shard;

use crate::base::Fault;
use crate::db::{Connection, PlacedShard, Row, params};

pub fn of_table(connection: &mut dyn Connection, table: &Table) -> Result<Vec<PlacedShard>, Fault> {
    let Some(column) = table.distribution_column() else { return Ok(Vec::new()) };
    let read = |row: Row| {
        let shard = Shard {
            id: row.get("shardid")?,
            column: column.name.clone(),
            min_hash: row.get("min_hash")?,
            max_hash: row.get("max_hash")?,
        };
        Ok(PlacedShard { shard, name: row.get("name")?, node: row.get("groupid")?, placement: row.get("placementid")? })
    };
    connection.map_rows(include_str!("shards.sql"), params![table.sql()], read)
}

/// A text that changes when a shard of a table is moved or split.
pub fn placements(connection: &mut dyn Connection, table: &str) -> Result<String, Fault> {
    let sql = "SELECT coalesce(md5(string_agg(placementid || ' ' || groupid, ',' ORDER BY placementid)), '') \
               FROM pg_catalog.pg_dist_shard JOIN pg_catalog.pg_dist_placement USING (shardid) \
               WHERE logicalrelid = to_regclass(:1)";
    connection.value(sql, params![table])
}

/// The coordinator connects to the node for this, and passes on only one value. So each column comes as one array.
pub fn query_node(
    connection: &mut dyn Connection,
    shard: &PlacedShard,
    query: &str,
    columns: usize,
) -> Result<Option<Vec<Vec<Value>>>, Fault> {
    let names: Vec<_> = (0..columns).map(|column| format!("c{column}")).collect();
    let arrays: Vec<_> =
        names.iter().map(|name| format!("coalesce(array_agg(CAST({name} AS text)), '{{}}')")).collect();
    let command =
        format!("SELECT json_build_array({}) FROM ({query}) AS rows ({})", arrays.join(", "), names.join(", "));
    let sql = "SELECT result FROM pg_catalog.pg_dist_node, \
               pg_catalog.master_run_on_worker(ARRAY[nodename], ARRAY[nodeport], ARRAY[:2], false) \
               WHERE groupid = :1 AND isactive AND noderole = 'primary' AND success";
    let Some(json) = connection.value::<Option<String>>(sql, params![shard.node, command])? else { return Ok(None) };
    // A table of that name may be a copy that is only being filled, if the shard has left and is coming back.
    let is_still_there = "SELECT 1 FROM pg_catalog.pg_dist_placement WHERE placementid = :1 AND groupid = :2";
    if !connection.exists(is_still_there, params![shard.placement, shard.node])? {
        return Ok(None);
    }
    Ok(serde_json::from_str(&json).ok().map(rows_of_columns))
}

fn rows_of_columns(columns: Vec<Vec<Option<String>>>) -> Vec<Vec<Value>> {
    let count = columns.first().map_or(0, Vec::len);
    let mut rows: Vec<_> = (0..count).map(|_| Vec::with_capacity(columns.len())).collect();
    for column in columns {
        for (row, value) in rows.iter_mut().zip(column) {
            row.push(value.into());
        }
    }
    rows
}
