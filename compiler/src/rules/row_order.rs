//! Where rows come in another order than the single statement's, that must not show in the result.

use super::{Cause, Hazard, RuleInput, WorkKind};
use crate::base::rule::Rule;
use crate::effects::{BatchAccess, Write, order};

pub fn check(input: &RuleInput) -> Option<Hazard> {
    order_of_by(input).or_else(|| order_of_other_table(input))
}

fn order_of_by(input: &RuleInput) -> Option<Hazard> {
    let by = input.by?;
    let asks_for_it = |access: &BatchAccess| access.query_blocks.iter().any(|block| block.order_by.len() >= by.count);
    if input.effects.batch_accesses.iter().all(asks_for_it) {
        return None;
    }
    let reason = order::reason_of_step(input.effects)?;
    let hazard = Hazard::new(Rule::RowOrder, by.span, format!("the order of rows matters here: the step {reason}"))
        .caused_by(Cause::OrderOfBy)
        .label("this is not the order in which one statement would go")
        .help("leave `by` out, or if this order will do say `allow row_order \"…\"`");
    Some(hazard)
}

/// A single statement changes another table's rows in that table's own order, and not source row by source row.
fn order_of_other_table(input: &RuleInput) -> Option<Hazard> {
    if !matches!(input.kind, WorkKind::Statements | WorkKind::RollUp)
        || !input.source.dialect.visits_rows_in_table_order()
    {
        return None;
    }
    input.effects.writes.iter().filter(|write| is_reordered(input, write)).find_map(|write| {
        let reason = order::reason_of_statement(input.effects, write.statement)?;
        let table = write.table.sql();
        let message = format!("the order of rows matters here: the statement {reason}");
        let help =
            format!("give it a step with `source {table}`, or if this order will do say `allow row_order \"…\"`");
        let label = format!("the rows of `{table}` would come in the order of `{}`", input.source.sql());
        Some(Hazard::new(Rule::RowOrder, write.span, message).label(label).help(help))
    })
}

/// Whether a write is a statement's own update or delete of another table, whose order is not that of the source.
fn is_reordered(input: &RuleInput, write: &Write) -> bool {
    if !write.is_direct() || write.is_insert() || write.table == *input.source {
        return false;
    }
    let rowid = write.table.rowid.as_ref().and_then(|rowid| write.lineage.value_of(rowid));
    let equal_column = rowid.as_ref().and_then(|rowid| rowid.source_column());
    let shares_rowids = equal_column.is_some() && equal_column == input.source.rowid.as_deref();
    !shares_rowids && input.effects.batch_accesses[write.statement].source_item != Some(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::{DIALECTS, TestJob};

    #[test]
    fn another_order_must_not_decide_which_row_wins() {
        for dialect in DIALECTS {
            let job = TestJob::only(dialect).trigger("DELETE ON orders", "UPDATE totals SET cents = OLD.cents;");
            let job_by_chunk =
                job.step("source orders by placed\nchunk by { SELECT 1 }\neach chunk { DELETE FROM orders }");
            job_by_chunk.assert_refused(Rule::RowOrder, "the last row wins");
            job.each("orders", "DELETE FROM orders").assert_accepted();
        }
    }

    #[test]
    fn only_sqlite_has_an_order_to_keep_in_another_table() {
        let job = |dialect| {
            TestJob::only(dialect)
                .trigger("DELETE ON orders", "UPDATE totals SET cents = OLD.cents;")
                .each("customers", "DELETE FROM orders WHERE customer_id IN (SELECT id FROM {{ chunk }})")
        };
        let [sqlite, postgres] = DIALECTS.map(job);
        sqlite.assert_refused(Rule::RowOrder, "the statement updates `totals`");
        postgres.assert_accepted();
        let roll_up = "INSERT INTO archive (cents) SELECT sum(spent) FROM customers; \
                       DELETE FROM orders WHERE customer_id IN (SELECT id FROM {{ chunk }})";
        TestJob::sqlite()
            .trigger("DELETE ON orders", "UPDATE totals SET cents = OLD.cents;")
            .each("customers", roll_up)
            .assert_refused(Rule::RowOrder, "the statement updates `totals`");
    }
}
