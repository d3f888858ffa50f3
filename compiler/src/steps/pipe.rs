//! A pipe: `read` gives a batch's rows to the user's program, and `write` runs for each line that it prints.

use super::batch::{self, RowLock};
use super::job_indexes;
use super::walk::{self, FoundRows};
use crate::analyse::{self, Block, Checked, Context, Source, query};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::span::Spanned;
use crate::catalog::key::Key;
use crate::effects::order;
use crate::generate::splice::{BatchBounds, Splicer};
use crate::generate::{ChunkAction, ChunkedStep, Pipe};
use crate::job::{self, PipeCommand};
use crate::judge::Judge;
use crate::rewrite::colocation;
use crate::rules::{RuleInput, WorkKind, volatile};
use crate::sql::Sql;

struct AnalysedPipe {
    /// It has one statement.
    read: Block,
    write: Block,
}

/// A column of `cluster by` or `order by`.
struct SortColumn<'a> {
    name: &'a Spanned<String>,
    descending: bool,
}

pub(super) fn compile(
    context: &mut Context,
    judge: &mut Judge,
    source: &Source,
    written: &job::Pipe<Sql>,
) -> Checked<ChunkedStep> {
    let mut pipe = analyse(context, source, written)?;
    apply_rules(context, judge, source, &pipe)?;
    let mut source = source.clone();
    colocation::apply(context, &mut source, &mut pipe.read);
    let mut step = generate(context, &source, &pipe, &written.through)?;
    job_indexes::add(context, judge, &mut step, &pipe.read.effects, &[]);
    Ok(step)
}

fn analyse(context: &mut Context, source: &Source, written: &job::Pipe<Sql>) -> Checked<AnalysedPipe> {
    let read =
        query::only_query(&written.read, "read").and_then(|_| analyse::outline_statements(context, &written.read));
    let write = analyse::outline_changes(context, &written.write, "write");
    let (read, write) = analyse::both(read, write)?;
    let read = Block::analyse(context, source, read)?;
    let write = Block::analyse(context, source, write)?;
    context.add_to_footprint(&read.effects);
    context.add_to_footprint(&write.effects);
    Ok(AnalysedPipe { read, write })
}

fn apply_rules(context: &Context, judge: &mut Judge, source: &Source, pipe: &AnalysedPipe) -> Checked<()> {
    judge.batches(context, &RuleInput::new(context, source, &pipe.read.effects, WorkKind::PipeRead))?;
    judge.batches(context, &RuleInput::new(context, source, &pipe.write.effects, WorkKind::PipeWrite))?;
    judge.report(volatile::random_pipe_read(&pipe.read.effects));
    judge.row_locks(source);
    Ok(())
}

/// This fails if `through` names columns that do not exist or do not fit together.
fn generate(context: &Context, source: &Source, pipe: &AnalysedPipe, through: &PipeCommand) -> Checked<ChunkedStep> {
    let groups = if context.catalog.is_complete() { group_key(source, through)? } else { None };
    let read = &batch::splicers(source, &pipe.read)[0];
    let write = batch::splicers(source, &pipe.write);
    let action = ChunkAction::Pipe(Pipe {
        read: read.bound_and_sorted(BatchBounds::BatchTable, row_order(context, source, through, read)?),
        command: context.rendered.command(context.index).to_vec(),
        write: write.iter().map(|statement| statement.bound(BatchBounds::OwnCondition, false)).collect(),
        timeout: through.timeout,
        is_reused: through.is_reused,
    });
    let mut columns = batch::chunk_columns(source, &pipe.read);
    columns.extend(batch::chunk_columns(source, &pipe.write));

    let mut step = batch::step(source, &pipe.read.effects, action);
    step.batch = Some(batch::table(source, &columns, RowLock::Held));
    step.order_reason =
        order::reason_of_opaque_code(&pipe.write.effects).or_else(|| order::reason_of_opaque_code(&pipe.read.effects));
    if groups.is_some() {
        step.saved_keys.get_or_insert_default().groups = groups;
    }
    walk::decide(context, source, &mut step, &pipe.write.effects, FoundRows::MayStay)?;
    Ok(step)
}

/// The columns whose equal values must reach one process together, if there are any.
fn group_key(source: &Source, through: &PipeCommand) -> Checked<Option<Key>> {
    let partition = source.table.named_columns(&through.partition)?;
    let cluster = source.table.named_columns(&through.cluster)?;
    for (name, column) in through.partition.iter().zip(&partition) {
        if !cluster.is_empty() && !cluster.iter().any(|other| other.name == column.name) {
            let choices = listed(cluster.iter().map(|column| &column.name));
            let error = Diagnostic::error(format!("partitions by `{}` would cut the clusters apart", name.value))
                .at(name.span)
                .help(format!("partition by some of {choices}, or leave `partition by` out"));
            return Err(error.into());
        }
    }
    let columns = if partition.is_empty() { cluster } else { partition };
    Ok(if columns.is_empty() { None } else { Some(Key::of_columns(&source.table, &columns)) })
}

/// The `ORDER BY` of `read`: clusters first, then the step's own order, then the key, so that two reads of the same
/// rows agree.
fn row_order(context: &Context, source: &Source, through: &PipeCommand, read: &Splicer) -> Checked<Option<String>> {
    let columns = sort_columns(through);
    if !columns.is_empty()
        && let Some(ordering) = read.query().and_then(|query| query.order_by.first())
    {
        let error = Diagnostic::error("the step already says how its rows are sorted");
        return Err(error.at(read.sql.locate(ordering.expr.span)).help("remove this ORDER BY").into());
    }
    let mut terms = Vec::new();
    for column in columns {
        let name = sort_name(context, source, read, column.name)?;
        terms.push(if column.descending { format!("{name} DESC") } else { name });
    }
    terms.extend(read.key_order());
    Ok(if terms.is_empty() { None } else { Some(terms.join(", ")) })
}

fn sort_columns(through: &PipeCommand) -> Vec<SortColumn<'_>> {
    let ordered =
        || through.order.iter().map(|column| SortColumn { name: &column.name, descending: column.descending });
    // The clusters come in the direction that `order by` gives their column.
    let clustered = through.cluster.iter().map(|name| {
        let descending = ordered().any(|other| other.descending && other.name.value.eq_ignore_ascii_case(&name.value));
        SortColumn { name, descending }
    });
    clustered.chain(ordered()).collect()
}

/// The SQL for a name to sort by, which is a column of the source or else a result of `read`.
fn sort_name(context: &Context, source: &Source, read: &Splicer, name: &Spanned<String>) -> Checked<String> {
    let dialect = context.dialect();
    let results = read.query().into_iter().flat_map(|query| &query.cores[0].results);
    let is_result = results.filter_map(|output| output.name()).any(|result| result.eq_ignore_ascii_case(&name.value));
    match source.table.named_columns(std::slice::from_ref(name)) {
        Ok(columns) => Ok(read.qualifier() + &dialect.ident(&columns[0].name)),
        Err(_) if is_result || !context.catalog.is_complete() => Ok(dialect.ident(&name.value)),
        Err(error) => Err(error.into()),
    }
}
