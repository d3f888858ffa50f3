//! Makes a `filter once` of a `filter` whose answer would change from one batch to the next. Those of its terms that would
//! not are still tested by each batch, so that no row is changed for what another table said earlier.

use super::Rewritten;
use super::saved::UnsteadyParts;
use crate::analyse::{Block, Context, Source};
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::effects::Filter;
use crate::rules::{RuleInput, WorkKind};
use crate::sql::tree::span_of;
use crate::sql::{Edit, Sql, outline};

pub(super) fn rewrite(context: &mut Context, step: Rewritten) -> Rewritten {
    let (source, block) = apply(context, step.source, step.block);
    Rewritten { source, block, ..step }
}

/// The same for any work, whose statements are in `block`.
pub(crate) fn apply(context: &Context, source: Source, block: Block) -> (Source, Block) {
    with_saved_filter(context, &source, &block).unwrap_or((source, block))
}

fn with_saved_filter(context: &Context, source: &Source, block: &Block) -> Option<(Source, Block)> {
    let filter = source.filter()?;
    let is_allowed = context.step().allows(Rule::SelfRead) || context.step().allows(Rule::Volatile);
    if is_allowed || context.step().pacing.catch_up || !block.effects.writing_conditions.is_empty() {
        return None;
    }
    let input = RuleInput::new(context, source, &block.effects, WorkKind::Statements);
    let unsteady = UnsteadyParts::of(&input, None);
    let terms: Vec<_> = filter.condition.conjuncts().into_iter().map(span_of).collect();
    if !terms.iter().any(|term| unsteady.is_in(&filter.sql, *term)) {
        return None;
    }
    let steady: Vec<_> = terms.into_iter().filter(|term| unsteady.can_test_twice(&filter.sql, *term)).collect();
    let mut source = source.clone();
    let mut once = filter.sql.clone();
    if let Some(written) = &source.filters.once {
        let both = [(0, format!("({}) AND (", written.sql.text)), (once.text.len(), ")".to_owned())];
        once = once.edited(both.map(|(at, text)| Edit::new(Span::at(at), text)).to_vec());
    }
    source.filters.once = Some(as_filter(once)?);
    source.filters.each_batch =
        if steady.is_empty() { None } else { Some(as_filter(filter.sql.joined(&steady, " AND "))?) };
    source.filters.is_once_rewritten = true;
    source.rewrites.push(
        "The filter is tested once, before the first change, since its answer would change from batch to batch."
            .to_owned(),
    );
    let block = Block::analyse(context, &source, block.statements.clone()).ok()?;
    Some((source, block))
}

fn as_filter(sql: Sql) -> Option<Filter> {
    Some(Filter { condition: outline::expression(&sql).ok()?, sql })
}

#[cfg(test)]
mod tests {
    use crate::test_job::TestJob;

    #[test]
    fn only_the_terms_that_the_step_leaves_alone_are_tested_again() {
        let filter =
            "id NOT IN (SELECT min(id) FROM orders GROUP BY cents) AND customer_id IN (SELECT id FROM customers)";
        let step = format!("source orders\nfilter {{ {filter} }}\neach chunk {{ DELETE FROM orders }}");
        for program in TestJob::new().step(&step).assert_accepted() {
            let chunked = program.steps[0].chunked().unwrap();
            assert_eq!(chunked.filter_once(), Some(&*format!("({filter})")));
            assert_eq!(chunked.filter.as_deref(), Some("((customer_id IN (SELECT id FROM customers)))"));
        }
    }
}
