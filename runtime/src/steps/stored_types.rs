//! The types of the source's columns that a step has stored values of, in its bounds and its digests.

use std::collections::BTreeMap;

use rowmill_compiler::catalog::Column;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::ChunkedStep;
use xxhash_rust::xxh3::xxh3_64;

pub fn of_columns(chunked: &ChunkedStep) -> BTreeMap<String, String> {
    let keyed = &chunked.keyed;
    let mut columns: Vec<&Column> =
        chunked.order().parts.iter().chain(&keyed.row_key.parts).map(|part| &part.column).collect();
    if chunked.saved_keys.as_ref().is_some_and(|saved| !saved.digested_columns(keyed).is_empty()) {
        columns.extend(keyed.table.visible_columns());
    }
    columns
        .into_iter()
        .map(|column| (format!("column `{}`", column.name), type_family(keyed.table.dialect, column)))
        .collect()
}

/// The entry that stands for what a rewrite has had a step save.
pub const SAVED_BY_REWRITE: &str = "the query of its saved rows";

/// A digest, since the query may be long, and may quote values.
pub fn of_rewrite(chunked: &ChunkedStep) -> Option<(String, String)> {
    let query = chunked.saved_keys.as_ref()?.saved_by_rewrite()?;
    let tokens: Vec<_> = chunked.keyed.key.dialect.significant_tokens(&query).iter().map(|token| token.text).collect();
    Some((SAVED_BY_REWRITE.to_owned(), format!("{:x}", xxh3_64(tokens.join(" ").as_bytes()))))
}

/// Types that hold the same values in the same order count as one.
fn type_family(dialect: Dialect, column: &Column) -> String {
    match dialect {
        Dialect::Sqlite => format!("{:?}", column.affinity).to_uppercase(),
        Dialect::Postgres => match column.declared_type.as_str() {
            "smallint" | "integer" | "bigint" => "integer".to_owned(),
            varchar if varchar.starts_with("character varying") && !varchar.ends_with("[]") => "text".to_owned(),
            other => other.to_owned(),
        },
    }
}
