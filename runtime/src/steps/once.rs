//! A `once` step: the user's statements, as they are.

use rowmill_compiler::generate::Once;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};

/// Runs the statements, and gives the number of rows changed.
pub fn run(connection: &mut dyn Connection, once: &Once) -> Result<u64, Fault> {
    let mut changed = 0;
    for sql in &once.statements {
        changed += run_statement(connection, sql)?;
    }
    Ok(changed)
}

pub fn run_statement(connection: &mut dyn Connection, sql: &str) -> Result<u64, Fault> {
    if Once::is_checking_pragma(connection.dialect(), sql) {
        expect_no_finding(connection, sql)?;
        return Ok(0);
    }
    connection.execute(sql, params![])
}

fn expect_no_finding(connection: &mut dyn Connection, pragma: &str) -> Result<(), Fault> {
    match connection.row(pragma, params![])? {
        Some(row) if row != ["ok".into()] => {
            let finding: Vec<_> = row.iter().map(ToString::to_string).collect();
            Err(FaultKind::Fatal.fault(format!("`{pragma}` found a fault: {}", finding.join(", "))))
        }
        _ => Ok(()),
    }
}

/// The number of references that are broken, in the tables that the step puts at risk by having foreign keys off.
pub fn count_broken_references(connection: &mut dyn Connection, once: &Once) -> Result<u64, Fault> {
    let mut count = 0;
    for table in once.checked_keys.iter().flatten() {
        if connection.has_table(table)? {
            count += connection
                .value::<u64>(&format!("SELECT count(*) FROM ({})", Once::broken_references(table)), params![])?;
        }
    }
    Ok(count)
}

/// Fails if there are more broken references than there were `before` the statements.
pub fn verify_references(connection: &mut dyn Connection, once: &Once, before: u64) -> Result<(), Fault> {
    match count_broken_references(connection, once)?.saturating_sub(before) {
        0 => Ok(()),
        more => Err(FaultKind::Data.fault(format!(
            "it would leave {more} rows that refer to a row which is gone; deal with them in an earlier step"
        ))),
    }
}
