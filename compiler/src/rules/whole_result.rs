//! Operators that need all rows at once would see one batch at a time.

use super::hazard::USE_ONCE;
use super::{Cause, Hazard, RuleInput};
use crate::base::rule::Rule;
use crate::catalog::key::Key;
use crate::effects::{Operator, OperatorUse, OrderTerm};

pub fn check(input: &RuleInput) -> Option<Hazard> {
    hazards(input).next()
}

/// Every hazard of this rule, from the innermost query of each statement outwards.
pub fn hazards(input: &RuleInput) -> impl Iterator<Item = Hazard> {
    let blocks = input.effects.query_blocks();
    blocks.flat_map(|block| block.operators.iter().map(operator_hazard).chain(other_order(input.key, &block.order_by)))
}

fn operator_hazard(used: &OperatorUse) -> Hazard {
    let help = match used.operator {
        Operator::Limit => "pick the rows with `filter once { KEY IN (SELECT … LIMIT …) }`".to_owned(),
        Operator::Distinct => "write it as `GROUP BY`, which rowmill can split and merge".to_owned(),
        Operator::SetOperation => format!("give each side of a `UNION ALL` a step of its own, or {USE_ONCE}"),
        Operator::GroupBy | Operator::Aggregate => {
            format!("make an `INSERT … SELECT` that groups the source the only statement of its step, or {USE_ONCE}")
        }
        Operator::Window => USE_ONCE.to_owned(),
    };
    Hazard::new(Rule::WholeResult, used.span, format!("{} needs all rows at once", used.operator))
        .caused_by(Cause::WholeResult(used.operator))
        .label("it would see one batch at a time")
        .help(help)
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
    fn operators_across_source_rows_are_refused() {
        insert("SELECT id, cents FROM orders LIMIT 5").assert_refused(Rule::WholeResult, "`LIMIT`");
        insert("SELECT DISTINCT customer_id, cents FROM orders").assert_refused(Rule::WholeResult, "`DISTINCT`");
        insert("SELECT id, sum(cents) OVER () FROM orders").assert_refused(Rule::WholeResult, "a window function");
        insert("SELECT id, cents FROM orders UNION SELECT 1, 2").assert_refused(Rule::WholeResult, "a set operator");
    }

    #[test]
    fn operators_within_one_source_row_are_accepted() {
        insert("SELECT DISTINCT id, cents FROM orders").assert_accepted();
        insert("SELECT id, (SELECT cents FROM archive LIMIT 1) FROM orders").assert_accepted();
    }

    #[test]
    fn only_the_order_of_the_key_can_be_kept() {
        insert("SELECT id, cents FROM orders ORDER BY id DESC").assert_refused(Rule::WholeResult, "`ORDER BY`");
        insert("SELECT id, cents FROM orders ORDER BY id, cents DESC").assert_accepted();
    }
}
