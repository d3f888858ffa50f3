//! Finds the names and types of a query's results. The simple protocol gives no types, so they are asked of a row of NULLs.

use rowmill_compiler::base::value::Value;

use super::session::Response;
use crate::base::Fault;
use crate::db::ResultColumn;

/// For a query with no parameters.
pub fn read(query: &str, mut send: impl FnMut(&str) -> Result<Response, Fault>) -> Result<Vec<ResultColumn>, Fault> {
    let no_rows = format!("SELECT * FROM (\n{query}\n) AS asked LIMIT 0");
    let names = send(&no_rows)?.result.columns;
    let aliases: Vec<_> = (0..names.len()).map(|column| format!("c{column}")).collect();
    let types: Vec<_> = aliases.iter().map(|alias| format!("format_type(pg_typeof({alias}), -1)")).collect();
    let types_query = format!(
        "SELECT {} FROM (SELECT 1) AS one LEFT JOIN ({no_rows}) AS asked ({}) ON true",
        types.join(", "),
        aliases.join(", ")
    );
    let types = send(&types_query)?.result.rows.concat();
    let column =
        |(name, type_name): (String, Value)| ResultColumn { name, type_name: type_name.text().unwrap_or_default() };
    Ok(names.into_iter().zip(types).map(column).collect())
}
