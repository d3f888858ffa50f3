//! `move to`: each batch copies its rows, and those of the child tables that go with them, and deletes the originals.
//! rowmill writes these statements itself, and then analyses and judges them as it does the user's.

use std::rc::Rc;

use super::batch::{self, RowLock};
use super::family;
use super::job_indexes;
use super::walk::{self, FoundRows};
use crate::analyse::{Block, Checked, Context, Source, validate};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{MAIN, Table};
use crate::effects::order;
use crate::generate::{ChunkAction, ChunkedStep, Move, MovedTable};
use crate::job::MoveChild;
use crate::job::template::BATCH;
use crate::judge::Judge;
use crate::rewrite::{push_down, saved_filter};
use crate::rules::{RuleInput, WorkKind, lossy_move};
use crate::sql::{Sql, TableName};

/// A table whose rows are moved, and where to.
struct TableMove {
    from: Rc<Table>,
    to: Rc<Table>,
    /// The clause at which messages about this table point.
    span: Span,
}

struct AnalysedMove {
    action: Move,
    /// The span of the clause that names each table of `action`.
    spans: Vec<Span>,
    /// The copies and the deletes.
    block: Block,
}

pub(super) fn compile(
    context: &mut Context,
    judge: &mut Judge,
    source: &Source,
    to: &TableName,
    children: &[MoveChild],
) -> Checked<ChunkedStep> {
    if !context.catalog.is_complete() {
        let error = Diagnostic::error("`move to` copies by column name, so it needs the schema").at(to.span);
        return Err(error.help("add --db or --schema").into());
    }
    // Each destination is judged at once, since what is wrong with it explains why its statements are not valid.
    let mut table_move = |context: &mut Context, from: Rc<Table>, to: &TableName, span: Span| -> Checked<TableMove> {
        let destination = destination(context, &from, to)?;
        judge.report(lossy_move::destination(&from, &destination, to.span));
        Ok(TableMove { from, to: destination, span })
    };
    let mut moves = vec![table_move(context, source.table.clone(), to, to.span)?];
    for MoveChild { child, to } in children {
        moves.push(table_move(context, context.table(child)?, to, child.span)?);
    }
    let written = analyse(context, source, &moves)?;
    let (mut source, mut block) = saved_filter::apply(context, source.clone(), written.block);
    let pushed = push_down::apply(context, &mut source, &mut block);
    let (source, analysed) = (&source, AnalysedMove { block, ..written });
    apply_rules(context, judge, source, &moves, &analysed)?;
    let mut step = generate(context, source, analysed.action, &analysed.block)?;
    job_indexes::add(context, judge, &mut step, &analysed.block.effects, &pushed);
    Ok(step)
}

/// Finds the table that rows go to. One that is missing is made in the catalog, as the run will make it.
fn destination(context: &mut Context, from: &Table, written: &TableName) -> Checked<Rc<Table>> {
    let mut name = written.clone();
    if context.dialect().schemas_are_files() {
        // SQLite would look for a bare name in the attached files too.
        let file = name.schema.get_or_insert_with(|| MAIN.to_owned());
        let is_attached = context.rendered.attachments.iter().any(|attached| attached.name.eq_ignore_ascii_case(file));
        if !is_attached && !file.eq_ignore_ascii_case(MAIN) {
            let error = Diagnostic::error(format!("no file is attached as `{file}`")).at(written.span);
            return Err(error.help(format!("add `attach {file} \"PATH\"` at the top of the job")).into());
        }
    }
    if context.catalog.table(&name).is_none() {
        context.apply_ddl(&MovedTable::create(from, &name), name.span)?;
    }
    context.table(&name)
}

/// `moves` start with that of the source.
fn analyse(context: &mut Context, source: &Source, moves: &[TableMove]) -> Checked<AnalysedMove> {
    let mut tables = Vec::new();
    let mut spans = Vec::new();
    for table_move in parents_first(moves) {
        tables.push(moved_table(source, table_move, moves, &tables)?);
        spans.push(table_move.span);
    }
    let schema = &moves[0].to.schema;
    let file = if context.dialect().schemas_are_files() && schema != MAIN { Some(schema.clone()) } else { None };
    let action = Move { tables, file };

    // The copies come in the order of the tables, and the deletes in the reverse.
    let mut statements = Vec::new();
    for (text, span) in action.statements().iter().zip(spans.iter().chain(spans.iter().rev())) {
        statements.extend(validate::outline(context, Sql::generated(context.dialect(), text, *span))?);
    }
    let block = Block::analyse(context, source, statements)?;
    refuse_filter_on_destination(&action, &block)?;
    context.add_to_footprint(&block.effects);
    Ok(AnalysedMove { action, spans, block })
}

/// The source's move, and then each child's after those of all the moved tables that it refers to.
fn parents_first(moves: &[TableMove]) -> Vec<&TableMove> {
    let refers =
        |child: &Table, parent: &Table| child != parent && child.foreign_keys.iter().any(|key| key.refers(parent));
    let mut waiting: Vec<_> = moves.iter().collect();
    let mut sorted = vec![waiting.remove(0)];
    while !waiting.is_empty() {
        let is_ready = |child: &&TableMove| !waiting.iter().any(|parent| refers(&child.from, &parent.from));
        // Tables that refer to each other stay in the order in which they are written.
        let next = waiting.iter().position(is_ready).unwrap_or(0);
        sorted.push(waiting.remove(next));
    }
    sorted
}

/// `earlier` are the tables that are copied before this one.
fn moved_table(
    source: &Source,
    table_move: &TableMove,
    moves: &[TableMove],
    earlier: &[MovedTable],
) -> Checked<MovedTable> {
    let TableMove { from, to, span } = table_move;
    let error = |message: String, help: &str| Vec::from(Diagnostic::error(message).at(*span).help(help));
    let used_twice = |table: &Table| {
        error(format!("the move uses `{}` twice", table.sql()), "move each table once, to a table that is not moved")
    };
    if moves.iter().any(|other| other.from == *to) {
        return Err(used_twice(to));
    }
    if earlier.iter().any(|other| other.from == **from) {
        return Err(used_twice(from));
    }
    if from.dialect.schemas_are_files() && to.schema != moves[0].to.schema {
        let message = "these rows would go to another file than their parents".to_owned();
        return Err(error(message, "move them all to one file"));
    }
    MovedTable::new(from, to, BATCH, &source.keyed.row_key, earlier).ok_or_else(|| {
        let message = format!("`{}` has no foreign key to a table that is moved", from.name);
        error(message, "declare one, or move its rows in a step of their own")
    })
}

fn refuse_filter_on_destination(action: &Move, block: &Block) -> Checked<()> {
    let mut filter_reads = block.effects.reads.iter().filter(|read| read.statement.is_none());
    let Some(read) = filter_reads.find(|read| action.file.as_ref() == Some(&read.table.schema)) else { return Ok(()) };
    let error = Diagnostic::error("the filter reads the file that the rows move to")
        .at(read.span)
        .label("a crash could leave copies there that are yet to be undone")
        .help("copy what it needs into the main file in an earlier `once` step");
    Err(error.into())
}

fn apply_rules(
    context: &Context,
    judge: &mut Judge,
    source: &Source,
    moves: &[TableMove],
    analysed: &AnalysedMove,
) -> Checked<()> {
    let effects = &analysed.block.effects;
    let moved: Vec<_> = moves.iter().map(|table_move| table_move.from.clone()).collect();
    let destinations: Vec<_> = moves.iter().map(|table_move| table_move.to.clone()).collect();
    let mut tables = analysed.action.tables.iter().zip(&analysed.spans);
    let loss_below = tables.find_map(|(table, span)| lossy_move::tables_below(context.catalog, &table.from, *span));
    judge.report(loss_below.or_else(|| lossy_move::side_effects(effects, &moved, &destinations)));
    judge.row_locks(source);
    judge.batches(context, &RuleInput { moved: &moved, ..RuleInput::new(context, source, effects, WorkKind::Move) })
}

fn generate(context: &Context, source: &Source, action: Move, block: &Block) -> Checked<ChunkedStep> {
    let mut step = batch::step(source, &block.effects, ChunkAction::Move(action));
    // No name in rowmill's own statements can bind to an outer table, so the columns that they read are enough.
    step.batch = Some(batch::table(source, &block.effects.chunk_columns, RowLock::Held));
    step.order_reason = order::reason_to_run_in_order(&block.effects);
    step.family = family::of_step(context, source, &step, block);
    walk::decide(context, source, &mut step, &block.effects, FoundRows::Deleted)?;
    Ok(step)
}
