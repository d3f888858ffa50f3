//! Finds evenly spread keys from a sample of a table's pages. Rows move between pages here, so the pages themselves
//! cannot be the chunks.

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::KeyedSource;

use crate::base::Fault;
use crate::db::{Connection, params};
use crate::engine::{SizedPartition, Spacing};

const SAMPLED_PAGES_FOR_A_CHUNK: f64 = 64.0;
const LARGEST_SAMPLE_PERCENT: f64 = 10.0;

/// `table` is the name of the keyed table, with its schema.
pub fn from_sample(
    connection: &mut dyn Connection,
    table: &str,
    keyed: &KeyedSource,
    partition: Option<&SizedPartition>,
    spacing: Spacing,
) -> Result<Option<Vec<Bound>>, Fault> {
    if keyed.table.is_distributed() {
        return Ok(None);
    }
    let size = "SELECT coalesce(sum(pg_relation_size(oid)), 0)::bigint / current_setting('block_size')::int FROM pg_class \
                WHERE oid = to_regclass(:1) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass(:1)))";
    let pages = match partition {
        Some(partition) => partition.pages,
        None => connection.value(size, params![table])?,
    };
    let rows = KeyRange { partition: partition.map(|sized| sized.partition.clone()), ..KeyRange::default() };
    let Some(pages_apart) = spacing(pages) else { return Ok(None) };
    let chunks = pages.div_ceil(pages_apart);
    let percent = (100.0 * SAMPLED_PAGES_FOR_A_CHUNK / pages_apart as f64).min(LARGEST_SAMPLE_PERCENT);
    let order = keyed.key.order_by("");
    let sample = format!(
        "SELECT {}, ntile({chunks}) OVER (ORDER BY {order}) AS rowmill_tile \
         FROM {table} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0) WHERE {}",
        keyed.key.columns(""),
        keyed.key.condition("", &keyed.key.segments(&rows, 0)[0])
    );
    let first_of_each_tile = format!(
        "SELECT DISTINCT ON (rowmill_tile) {} FROM ({sample}) AS sample \
         WHERE rowmill_tile > 1 ORDER BY rowmill_tile, {order}",
        keyed.key.bound("")
    );
    Ok(Some(connection.rows(&first_of_each_tile, params![])?.into_iter().map(Bound).collect()))
}
