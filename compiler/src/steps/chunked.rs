//! What all chunked steps go through: the source first, then the kind of work, and last the checks of the whole.

use super::{check, generated, moving, pipe, shards, statements, with_children};
use crate::analyse::query::Clock;
use crate::analyse::{self, Checked, Context, Source, source};
use crate::base::diagnostic::Diagnostic;
use crate::generate::ChunkedStep;
use crate::job::{ChunkedClauses, Work};
use crate::judge::Judge;
use crate::sql::Sql;

pub(crate) fn compile(context: &mut Context, judge: &mut Judge, clauses: &ChunkedClauses<Sql>) -> Checked<ChunkedStep> {
    let keyed = source::keyed_table(context, clauses)?;
    let filters = source::filters(context, &keyed.table, clauses);
    let chunk_by = check::compile_optional(context, judge, clauses.chunk_by.as_ref(), "chunk by", Clock::Fixed);
    source::create_batch_table(context, &keyed, clauses)?;
    let (filters, chunk_by) =
        analyse::both(filters, chunk_by).map_err(|errors| with_sql_errors(context, clauses, errors))?;
    let source = Source::new(clauses, keyed, filters);

    shards::check_key(&source, &clauses.work)?;
    let mut step = match &clauses.work {
        Work::Each(block) => statements::compile(context, judge, &source, block)?,
        Work::Move { to, children } => moving::compile(context, judge, &source, to, children)?,
        Work::DeleteWithChildren(span) => with_children::compile(context, judge, &source, *span)?,
        Work::Pipe(pipe) => pipe::compile(context, judge, &source, pipe)?,
    };
    step.chunk_by = chunk_by;
    if step.locks_saved_rows() {
        judge.row_locks(&source);
    }
    judge.table_lock(&source, &step);
    generated::validate(context.catalog, &step, source.span)?;
    Ok(step)
}

/// Without its filter the rules would judge another step, so only the errors in the statements' own SQL are added.
fn with_sql_errors(
    context: &mut Context,
    clauses: &ChunkedClauses<Sql>,
    mut errors: Vec<Diagnostic>,
) -> Vec<Diagnostic> {
    if let Work::Each(block) = &clauses.work
        && let Err(more) = analyse::outline_statements(context, block)
    {
        errors.extend(more);
    }
    errors
}
