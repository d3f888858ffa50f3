//! Operators that need all rows at once would see one batch at a time.

use super::hazard::{SAVE_ALONE, USE_ONCE};
use super::{Cause, Hazard, RuleInput, WorkKind};
use crate::base::rule::Rule;
use crate::catalog::key::Key;
use crate::effects::{BatchAccess, OperatorUse, OrderTerm};

pub fn check(input: &RuleInput) -> Option<Hazard> {
    let split_statements = usize::from(input.kind == WorkKind::RollUp);
    input.effects.batch_accesses.iter().skip(split_statements).flat_map(|access| of_statement(input.key, access)).next()
}

/// Every hazard of this rule in one statement, from its innermost query outwards.
pub fn of_statement(key: &Key, access: &BatchAccess) -> impl Iterator<Item = Hazard> {
    let blocks = access.query_blocks.iter();
    blocks.flat_map(|block| block.operators.iter().map(operator_hazard).chain(other_order(key, &block.order_by)))
}

fn operator_hazard(used: &OperatorUse) -> Hazard {
    Hazard::new(Rule::WholeResult, used.span, format!("{} needs all rows at once", used.operator))
        .caused_by(Cause::WholeResult(used.operator))
        .label("it would see one batch at a time")
        .help(format!("{SAVE_ALONE}; or {USE_ONCE}"))
}

/// An `ORDER BY` may restate the order of the key, and go on as it likes once that has identified a row.
fn other_order(key: &Key, order_by: &[OrderTerm]) -> Option<Hazard> {
    let (term, _) = order_by.iter().zip(&key.parts).find(|(term, part)| {
        term.source_column.as_ref() != Some(&part.column.name)
            || term.descending != part.descending
            || !part.collate().is_empty()
    })?;
    let message = format!("this `ORDER BY` is not the order of the walk, which is {key}");
    let hazard = Hazard::new(Rule::WholeResult, term.span, message)
        .label("it would sort one batch at a time")
        .help("leave it out, or walk in that order with `source TABLE by COLUMN`");
    Some(hazard)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    fn insert(query: &str) -> TestJob {
        TestJob::new().each("orders", &format!("INSERT INTO totals {query}"))
    }

    #[test]
    fn operators_across_source_rows_need_saving() {
        insert("SELECT id, cents FROM orders LIMIT 5").assert_saved_for(Rule::WholeResult, "`LIMIT`");
        insert("SELECT DISTINCT customer_id, cents FROM orders").assert_saved_for(Rule::WholeResult, "`DISTINCT`");
        insert("SELECT id, sum(cents) OVER () FROM orders").assert_saved_for(Rule::WholeResult, "a window function");
        insert("SELECT id, cents FROM orders UNION SELECT 1, 2").assert_saved_for(Rule::WholeResult, "a set operator");
    }

    #[test]
    fn operators_within_one_source_row_do_not() {
        insert("SELECT DISTINCT id, cents FROM orders").assert_unsaved();
        insert("SELECT id, (SELECT cents FROM archive LIMIT 1) FROM orders").assert_unsaved();
    }

    #[test]
    fn only_the_order_of_the_key_can_be_kept() {
        insert("SELECT id, cents FROM orders ORDER BY id DESC").assert_saved_for(Rule::WholeResult, "`ORDER BY`");
        insert("SELECT id, cents FROM orders ORDER BY id, cents DESC").assert_unsaved();
    }
}
