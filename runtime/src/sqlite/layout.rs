//! Asks SQLite's planner whether it would find a step's rows without reading their table.

use rowmill_compiler::base::quote::unquote;
use rowmill_compiler::generate::{KeyedSource, RowSearch};

use crate::base::Fault;
use crate::db::{Connection, params};

/// See [`SourceLayout::index`](crate::engine::SourceLayout::index).
pub fn index_in_use(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    search: &RowSearch,
) -> Result<Option<String>, Fault> {
    let explain = format!("EXPLAIN QUERY PLAN {}", search.all_matches(keyed));
    let lines: Vec<String> = connection.map_rows(&explain, params![], |row| row.get("detail"))?;
    let label = search.source_label().map_or(keyed.table.name.clone(), unquote).to_lowercase();
    let mut ways = Vec::new();
    // Such as `SEARCH main.orders USING COVERING INDEX by_day (day>?)`.
    for line in &lines {
        let Some((verb @ ("SCAN" | "SEARCH"), rest)) = line.split_once(' ') else { continue };
        let (table, how) = rest.split_once(" USING ").unwrap_or((rest, ""));
        let table = table.to_lowercase();
        if table != label && table != format!("{}.{label}", keyed.table.schema.to_lowercase()) {
            continue;
        }
        let name = how.split_once("INDEX ").map(|(_, name)| name.split(" (").next().unwrap_or(name));
        let index = keyed.table.indexes.iter().find(|index| Some(index.name.as_str()) == name);
        let reads_all = verb == "SCAN" && !index.is_some_and(|index| index.partial);
        if reads_all || how.contains("AUTOMATIC") {
            return Ok(None);
        }
        ways.push(name.map_or("its key".to_owned(), |name| format!("the index {name}")));
    }
    Ok(ways.into_iter().next())
}
