//! Splits an `INSERT … SELECT` that groups or aggregates the source into two layers: partial aggregates for each
//! batch, and one merge at the end. This removes the hazard `whole_result`, since only the merge needs all rows. Deletes
//! may follow it, and each batch then rolls its rows up and deletes them in one transaction.

mod merge;
mod partial_columns;
mod split;
mod typing;

pub(crate) use self::split::split;
use super::{Rewritten, RewrittenWork};
use crate::analyse::{Block, Checked, Context, validate};
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::effects::OutlinedStatement;
use crate::generate::{PARTIALS, TempTable};
use crate::rules::{Cause, Hazard, whole_result};
use crate::sql::tree::{Statement, Verb};

pub(crate) struct SplitAggregate {
    /// The columns of the table of partial rows.
    pub definitions: String,
    /// The one query that gives those rows.
    pub partial: Block,
    /// The user's statement, over that table.
    pub merge: String,
}

pub(super) fn rewrite(context: &mut Context, mut step: Rewritten) -> Rewritten {
    if is_insert_from_source(&step.block)
        && !context.step().allows(Rule::WholeResult)
        && let Some(hazard) = aggregation_hazard(&step)
    {
        step.work = RewrittenWork::Aggregate(split_and_validate(context, &step, hazard.span).map(Box::new));
    }
    step
}

/// Only deletes may follow it.
fn is_insert_from_source(block: &Block) -> bool {
    let [statement, others @ ..] = block.statements.as_slice() else { return false };
    let access = &block.effects.batch_accesses[0];
    let is_delete = |other: &OutlinedStatement| matches!(&other.outline, Statement::Change(change) if matches!(change.verb, Verb::Delete { .. }));
    matches!(&statement.outline, Statement::Change(change) if change.is_insert())
        && others.iter().all(is_delete)
        && block.statements.iter().all(|statement| statement.part.is_none())
        && access.source_item.is_some()
        && !access.uses_chunk()
}

fn aggregation_hazard(step: &Rewritten) -> Option<Hazard> {
    let mut hazards = whole_result::of_statement(&step.source.keyed.key, &step.block.effects.batch_accesses[0]);
    hazards.find(|hazard| matches!(hazard.cause, Some(Cause::WholeResult(operator)) if operator.is_aggregation()))
}

/// `span` is that of the aggregation, at which errors point.
fn split_and_validate(context: &mut Context, step: &Rewritten, span: Span) -> Checked<SplitAggregate> {
    let cannot_split = |reason: String| {
        let message = format!("this cannot be split into partial aggregates and a merge: {reason}");
        let help =
            "count, sum, total, avg, min and max over grouped columns can; else run it in one go with `once { … }`";
        Hazard::new(Rule::WholeResult, span, message).help(help).into_diagnostic()
    };
    let layers = split(context.catalog, &step.block.statements[0]).map_err(cannot_split)?;
    context.create_temp_table(&TempTable::new(context.dialect(), PARTIALS, &layers.definitions, ""), span)?;
    for sql in [&layers.merge, &layers.partial.text] {
        context.catalog.validate(sql).map_err(|error| cannot_split(error.message))?;
    }
    let partial = validate::outline(context, layers.partial)?;
    let partial = Block::analyse(context, &step.source, partial)?;
    Ok(SplitAggregate { definitions: layers.definitions, partial, merge: layers.merge })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::ChunkAction;
    use crate::test_job::TestJob;

    const SUM_BY_CUSTOMER: &str = "INSERT INTO totals SELECT customer_id, sum(cents) FROM orders GROUP BY customer_id";

    #[track_caller]
    fn assert_split(job: &TestJob, is_expected: bool) {
        for program in job.assert_accepted() {
            let action = &program.steps[0].chunked().unwrap().action;
            assert_eq!(matches!(action, ChunkAction::Aggregate(_)), is_expected, "{:?}", program.dialect);
        }
    }

    #[test]
    fn groups_of_several_source_rows_are_split() {
        let job = TestJob::new();
        assert_split(&job.each("orders", SUM_BY_CUSTOMER), true);
        assert_split(&job.each("orders", "INSERT INTO totals SELECT 0, count(*) FROM orders"), true);
        assert_split(&job.each("orders", "INSERT INTO totals SELECT id, sum(cents) FROM orders GROUP BY id"), false);
    }

    #[test]
    fn deletes_may_follow() {
        assert_split(&TestJob::new().each("orders", &format!("{SUM_BY_CUSTOMER}; DELETE FROM orders")), true);
    }

    #[test]
    fn a_limit_goes_to_the_merge() {
        assert_split(&TestJob::new().each("orders", &format!("{SUM_BY_CUSTOMER} ORDER BY 2 LIMIT 3")), true);
    }

    #[test]
    fn a_step_that_allows_the_hazard_runs_as_it_is_written() {
        assert_split(&TestJob::new().each("orders\nallow whole_result \"summed later\"", SUM_BY_CUSTOMER), false);
    }

    #[test]
    fn the_hazard_stays_where_the_rewrite_does_not_apply_or_fails() {
        let job = TestJob::new();
        job.each("orders", &format!("{SUM_BY_CUSTOMER}; UPDATE orders SET cents = 0"))
            .assert_refused(Rule::WholeResult, "`GROUP BY` needs all rows");
        job.each("orders", "INSERT INTO totals SELECT 0, string_agg(cents, ',') FROM orders")
            .assert_saved_for(Rule::WholeResult, "`string_agg` cannot be merged");
    }
}
