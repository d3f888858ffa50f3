//! How Citus spreads a table over its nodes, and the SQL that keeps a statement to one shard.
//!
//! Citus only leaves shards out for a list of the distribution column's values. So each batch has such a list, which is its
//! *route*, and every statement tests it. Outside a batch there is no route, and the same test is true of all rows.

use serde::{Deserialize, Serialize};

use super::{Column, Table};

/// The parameter that is true unless a statement has a route.
pub const ANY_SHARD: &str = ":rowmill_any_shard";
/// The parameter that has the route's values, as an array.
pub const SHARD_VALUES: &str = ":rowmill_shard_values";

/// Whether a parameter is one of those two.
pub fn is_route_parameter(name: &str) -> bool {
    name == ANY_SHARD || name == SHARD_VALUES
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Distribution {
    /// Tables with the same number keep equal values of their distribution columns on one node.
    pub colocation: i64,
    /// How many nodes have shards of it.
    pub nodes: usize,
}

/// The rows whose distribution column hashes into a range. It is no place, so it means the same after its rows have been moved
/// or split. It is stored with a chunk as JSON, so it is part of the state format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// For people: that of the shard which had these rows when the step started.
    pub id: i64,
    pub column: String,
    pub min_hash: i64,
    pub max_hash: i64,
}

impl Shard {
    /// True of its rows. Citus refuses this in a statement that changes rows, and asks every shard for a query.
    pub(super) fn contains(&self, column: &str) -> String {
        format!("{} BETWEEN {} AND {}", hash(column), self.min_hash, self.max_hash)
    }
}

/// The SQL for the hash by which Citus places a value.
pub fn hash(value: &str) -> String {
    format!("pg_catalog.worker_hash({value})")
}

impl Table {
    /// Whether Citus keeps its rows, so that the table itself is empty. That includes a reference table.
    pub fn is_distributed(&self) -> bool {
        self.distribution.is_some()
    }

    /// Whether Citus keeps it whole, on one node or on each.
    pub(crate) fn is_reference_table(&self) -> bool {
        self.is_distributed() && self.distribution_column().is_none()
    }

    /// The column whose hash picks a row's shard.
    pub fn distribution_column(&self) -> Option<&Column> {
        self.columns.iter().find(|column| column.is_distribution_column)
    }

    /// Whether the two have distribution columns, whose equal values lie together.
    pub(crate) fn is_colocated_with(&self, other: &Table) -> bool {
        let group = |table: &Table| Some(table.distribution_column().and(table.distribution.as_ref())?.colocation);
        group(self).is_some() && group(self) == group(other)
    }

    /// True of the rows that are on the route. Absent if the table has no distribution column.
    pub(crate) fn is_on_route(&self, prefix: &str) -> Option<String> {
        let column = self.distribution_column()?;
        Some(format!(
            "({ANY_SHARD} OR {prefix}{} {} ANY (CAST({SHARD_VALUES} AS {}[])))",
            self.dialect.ident(&column.name),
            column.operator("="),
            column.declared_type
        ))
    }

    /// A condition on its rows, along with the route if it can have one. The condition has no bare `OR`.
    pub(crate) fn on_route(&self, prefix: &str, condition: String) -> String {
        match self.is_on_route(prefix) {
            Some(route) => format!("{condition}\n  AND {route}"),
            None => condition,
        }
    }
}

impl Column {
    /// Some value of its type, if every node is known to hash those alike. That is not so for an enum.
    pub(crate) fn example_of_hashed_value(&self) -> Option<&'static str> {
        match self.base_type() {
            "smallint" | "integer" | "bigint" | "numeric" | "text" | "character varying" | "character" => Some("0"),
            "uuid" => Some("00000000-0000-0000-0000-000000000000"),
            "date" | "timestamp without time zone" | "timestamp with time zone" => Some("epoch"),
            _ => None,
        }
    }
}
