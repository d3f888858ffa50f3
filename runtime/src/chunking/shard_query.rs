//! Asks a query about one shard of Citus's.
//!
//! Through the coordinator that would take a read of every shard, so it is done on the shard's own node where it can be. Such a
//! read only gives keys, which say where to look. All changes go through the coordinator.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::distribution::Shard;
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::KeyedSource;

use crate::base::Fault;
use crate::db::{Connection, Params, PlacedShard};

/// The shard that has all the rows of one that was stored. Absent if that has been split since.
pub fn containing<'p>(placed: &'p [PlacedShard], stored: &Shard) -> Option<&'p PlacedShard> {
    placed.iter().find(|placed| placed.shard.min_hash <= stored.min_hash && placed.shard.max_hash >= stored.max_hash)
}

/// The rows of a query with so many `columns`, which is about one segment of a range and reads no other table.
pub(super) fn rows(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    range: &KeyRange,
    sql: impl Fn(&KeyedSource) -> String,
    params: &dyn Params,
    columns: usize,
) -> Result<Vec<Vec<Value>>, Fault> {
    if let Some(shard) = &range.shard
        && let Some(placed) = containing(&connection.shards(&keyed.table)?, shard)
        && let Some(own_table) = keyed.as_shard(&placed.name)
        && let Some(cluster) = connection.cluster()?
        && let Some(rows) = cluster.query_node(placed, &sql(&own_table), params, columns)?
    {
        return Ok(rows);
    }
    connection.with_exact_output(|connection| connection.rows(&sql(keyed), params))
}
