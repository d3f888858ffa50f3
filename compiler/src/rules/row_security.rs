//! Row security hides rows from the role in silence, so a step could end well having dealt with only some of them.

use super::Hazard;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{Catalog, Table};
use crate::effects::{Effects, Impact, Via};

/// The way out that always works, for a help text.
pub const BYPASS: &str = "connect as a role that bypasses it, or name one with `setting role = NAME`";

pub fn check(catalog: &dyn Catalog, effects: &Effects) -> Option<Hazard> {
    let in_writes = effects.writes.iter().find_map(|write| check_table(&write.table, &write.via, write.span));
    in_writes
        .or_else(|| effects.reads.iter().find_map(|read| check_table(&read.table, &read.via, read.span)))
        .or_else(|| opaque_code(catalog, effects))
}

/// Checks one table that a step uses.
pub fn check_table(table: &Table, via: &Via, span: Span) -> Option<Hazard> {
    table.row_security.as_ref()?;
    let message = format!("row security applies to this role on `{}`, which the step uses{via}", table.sql());
    let hazard = Hazard::new(Rule::RowSecurity, span, message)
        .label("the step would pass over the rows that a policy hides")
        .help(format!(
            "{BYPASS}; or if the rows that this role sees are the ones meant, say `allow row_security \"…\"`"
        ));
    Some(hazard)
}

fn opaque_code(catalog: &dyn Catalog, effects: &Effects) -> Option<Hazard> {
    let code =
        effects.opaque_code.iter().find(|code| matches!(code.impact, Impact::ReadsAnyTable | Impact::Anything))?;
    let table = catalog.tables().into_iter().find(|table| table.row_security.is_some())?;
    let message = format!(
        "row security applies to this role on `{}`, and rowmill cannot see what {} uses",
        table.sql(),
        code.description
    );
    let help = format!("{BYPASS}; or if that code uses no such table, say `allow row_security \"…\"`");
    Some(Hazard::new(Rule::RowSecurity, code.span, message).help(help))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::RowSecurity;
    use crate::test_job::TestJob;

    /// SQLite has no row security.
    fn with_policy_on_orders() -> TestJob {
        TestJob::postgres().edit_table("orders", |orders| {
            orders.row_security = Some(RowSecurity { conditions: Vec::new(), locks_hide_rows: false });
        })
    }

    #[test]
    fn a_step_may_neither_read_nor_write_a_table_with_hidden_rows() {
        let job = with_policy_on_orders();
        job.each("orders", "DELETE FROM orders").assert_refused(Rule::RowSecurity, "which the step uses");
        job.step("check { SELECT id FROM orders }").assert_refused(Rule::RowSecurity, "which the step uses");
        job.each("archive", "DELETE FROM archive").assert_accepted();
    }

    #[test]
    fn code_that_cannot_be_read_may_use_such_a_table() {
        let call = |volatility| {
            with_policy_on_orders()
                .ddl(&format!("CREATE FUNCTION rate() RETURNS int LANGUAGE c {volatility} AS 'rate'"))
                .each("archive", "UPDATE archive SET cents = rate()")
        };
        call("STABLE").assert_refused(Rule::RowSecurity, "cannot see what function `rate` uses");
        call("IMMUTABLE").assert_accepted();
    }
}
