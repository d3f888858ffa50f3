//! The types of the values that a step has stored. Bounds, digests and partial aggregates mean something else, or
//! nothing, once their columns have other types.

use std::collections::BTreeMap;

use rowmill_compiler::catalog::Column;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{ChunkAction, ChunkedStep};

use crate::engine::destination_of;

/// For each thing in words, its type. Types that hold the same values in the same order count as one.
pub fn stored_types(chunked: &ChunkedStep) -> BTreeMap<String, String> {
    let (keyed, dialect) = (&chunked.keyed, chunked.keyed.table.dialect);
    let keys = chunked.order().parts.iter().chain(&keyed.row_key.parts).map(|part| &part.column);
    let has_digests = chunked.saved_keys.as_ref().is_some_and(|saved_keys| saved_keys.filter_once.is_some());
    let digested = if has_digests { keyed.table.visible_columns().collect() } else { Vec::new() };
    let mut types: BTreeMap<_, _> =
        keys.chain(digested).map(|column| (format!("column `{}`", column.name), family(dialect, column))).collect();
    if let ChunkAction::Aggregate(aggregate) = &chunked.action {
        types.insert("a row of partial aggregates".to_owned(), aggregate.definitions.clone());
    }
    if let ChunkAction::Move(action) = &chunked.action {
        types.extend(action.tables.iter().map(|table| (destination_of(table), "a table".to_owned())));
    }
    types
}

fn family(dialect: Dialect, column: &Column) -> String {
    if !dialect.is_postgres() {
        return format!("{:?}", column.affinity).to_uppercase();
    }
    match column.declared_type.as_str() {
        "smallint" | "integer" | "bigint" => "integer".to_owned(),
        varchar if varchar.starts_with("character varying") && !varchar.ends_with("[]") => "text".to_owned(),
        other => other.to_owned(),
    }
}
