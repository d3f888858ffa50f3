//! A `check` step, and a gate: a query that must return no row.

use crate::base::{Fault, FaultKind, ResultSet};
use crate::db::{Connection, params};

/// How many of the rows are shown.
const SHOWN: usize = 10;

/// `what` starts the message of the fault, such as "the check".
pub fn expect_no_rows(connection: &mut dyn Connection, query: &str, what: &str) -> Result<(), Fault> {
    let first_rows = connection.dialect().first_rows(query, SHOWN + 1);
    let mut rows = connection.first_rows(&first_rows, params![], SHOWN + 1)?;
    let count = match rows.len() {
        0 => return Ok(()),
        1 => "a row".to_owned(),
        count if count > SHOWN => format!("more than {SHOWN} rows"),
        count => format!("{count} rows"),
    };
    rows.truncate(SHOWN);
    let columns = connection.describe(query)?.into_iter().map(|column| column.name).collect();
    let mut fault = FaultKind::Fatal.fault(format!("{what} returned {count}"));
    fault.rows = Some(Box::new(ResultSet { columns, rows }));
    Err(fault)
}
