//! On Citus, gives a transaction the distribution values of its rows, so that its statements reach only their shard.

use std::borrow::Cow;
use std::collections::HashSet;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::Table;
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::generate::undo::LoggedTable;

use crate::base::Fault;
use crate::db::{Connection, Params};

/// Sets the route of a batch, unless it spans the shards and locks no row. Only then are its `values` asked for.
pub(super) fn set<'v>(
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    range: &KeyRange,
    values: impl FnOnce(&mut dyn Connection) -> Result<Cow<'v, [Value]>, Fault>,
) -> Result<(), Fault> {
    let table = &chunked.keyed.table;
    if !table.is_distributed() || chunked.inserts_saved_rows() || (range.shard.is_none() && !chunked.locks_rows()) {
        return Ok(());
    }
    // A pipe selects its rows twice.
    clear(connection)?;
    let values = if table.distribution_column().is_some() { values(connection)? } else { Cow::default() };
    let values = distinct(&values);
    if chunked.locks_rows() {
        return set_for_locks(connection, table, &values);
    }
    if let Some(cluster) = connection.cluster()? {
        cluster.set_route(&values);
    }
    Ok(())
}

/// Does some work on the rows of a log's entries at hand.
pub(super) fn along_entries(
    connection: &mut dyn Connection,
    logged: &LoggedTable,
    ranges: &dyn Params,
    work: impl FnOnce(&mut dyn Connection) -> Result<u64, Fault>,
) -> Result<u64, Fault> {
    let Some(query) = logged.distribution_values() else { return work(connection) };
    let values = connection.rows(&query, ranges)?.concat();
    set_for_locks(connection, &logged.table, &distinct(&values))?;
    let result = work(connection);
    clear(connection)?;
    result
}

fn set_for_locks(connection: &mut dyn Connection, table: &Table, values: &[&Value]) -> Result<(), Fault> {
    let Some(cluster) = connection.cluster()? else { return Ok(()) };
    cluster.watch_placements(table)?;
    cluster.set_route_by_shard(table, values)
}

fn clear(connection: &mut dyn Connection) -> Result<(), Fault> {
    if let Some(cluster) = connection.cluster()? {
        cluster.clear_route();
    }
    Ok(())
}

fn distinct(values: &[Value]) -> Vec<&Value> {
    let mut seen = HashSet::with_capacity(values.len());
    values.iter().filter(|value| seen.insert(*value)).collect()
}
