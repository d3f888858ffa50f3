//! The values of the two parameters by which a statement is [kept to a shard](rowmill_compiler::catalog::distribution).

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::Table;
use rowmill_compiler::catalog::distribution::{ANY_SHARD, SHARD_VALUES};
use rowmill_compiler::dialect::Dialect;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, array, params};

/// The default leaves out no row.
#[derive(Default)]
pub struct Route {
    /// The text of an array of values for each shard.
    arrays: Vec<Value>,
    /// The one of those that holds now.
    current: Option<usize>,
    /// Citus would ask every shard for an empty list, and so refuse to lock.
    has_no_values: bool,
}

impl Route {
    pub fn of_values(values: &[&Value]) -> Self {
        Self { arrays: vec![array(values.iter().copied())], current: Some(0), has_no_values: values.is_empty() }
    }

    pub fn by_shard(connection: &mut dyn Connection, table: &Table, values: &[&Value]) -> Result<Self, Fault> {
        let Some(column) = table.distribution_column() else { return Ok(Self::default()) };
        // In the order of the shards, so that two batches take their locks in the same order.
        let sql = format!(
            "SELECT array_agg(value), pg_catalog.get_shard_id_for_distribution_column(CAST(:1 AS regclass), CAST(value AS {})) \
             FROM unnest(CAST(:2 AS text[])) AS value GROUP BY 2 ORDER BY 2",
            column.declared_type
        );
        let rows = connection.rows(&sql, params![table.sql(), array(values.iter().copied())])?;
        if rows.len() <= 1 {
            return Ok(Self::of_values(values));
        }
        Ok(Self { arrays: rows.into_iter().map(|mut row| row.swap_remove(0)).collect(), ..Self::default() })
    }

    pub fn shard_count(&self) -> usize {
        if self.has_no_values { 0 } else { self.arrays.len().max(1) }
    }

    pub fn narrow_to(&mut self, shard: Option<usize>) {
        self.current = shard;
    }

    /// The SQL for a parameter, if it is one of the two.
    pub fn literal(&self, name: &str) -> Option<String> {
        match name {
            ANY_SHARD => Some(self.current.is_none().to_string()),
            SHARD_VALUES => Some(Dialect::Postgres.literal(self.current.map_or(&Value::Null, |at| &self.arrays[at]))),
            _ => None,
        }
    }

    /// A lock that Citus refuses on a route shows that the route's shard has just been split.
    pub fn explain(&self, fault: Fault) -> Fault {
        if self.current.is_some() && fault.kind == FaultKind::Fatal && fault.message.contains("FOR UPDATE/SHARE") {
            Fault { kind: FaultKind::Transient, ..fault }
        } else {
            fault
        }
    }
}
