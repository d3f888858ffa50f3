//! Whether a step leaves the same result if a family goes in several transactions, from its leaves up.

use std::rc::Rc;

use super::{Builder, Statements};
use crate::analyse::{Block, Context, Source};
use crate::base::rule::Rule;
use crate::catalog::{FunctionBody, Routine, Table};
use crate::effects::{Effects, Read, ReadKind, Write};
use crate::generate::{ChunkAction, ChunkedStep};
use crate::steps::walk::HAZARDS_TO_ROWS;

pub(super) fn may_go_in_parts(
    context: &Context,
    source: &Source,
    step: &ChunkedStep,
    block: &Block,
    builder: &Builder,
) -> bool {
    let effects = &block.effects;
    let mut rules = HAZARDS_TO_ROWS.into_iter().chain([Rule::StatementTrigger, Rule::ForeignKey, Rule::LossyMove]);
    let mut tables = builder.tables.iter().chain([&source.table]);
    if rules.any(|rule| context.step().allows(rule))
        || !effects.opaque_code.is_empty()
        || tables.any(|table| may_refuse_delete(table))
    {
        return false;
    }
    match &step.action {
        // That children go first, in batches, is its meaning.
        ChunkAction::DeleteWithChildren(_) => true,
        // A child would arrive before its parent.
        ChunkAction::Move(action) if action.tables.iter().any(|moved| !moved.to.foreign_keys.is_empty()) => false,
        _ => {
            triggers_ignore_order(source, effects, &builder.tables)
                && builder
                    .statements
                    .is_none_or(|statements| statements_ignore_order(statements, effects, &builder.tables))
        }
    }
}

/// Whether a trigger or a rule may fail a delete or keep its row, which would come too late for those that have gone.
fn may_refuse_delete(table: &Table) -> bool {
    let raises = |sql: &str| table.dialect.tokens(sql).any(|token| token.is_any(&["RAISE", "ASSERT"]));
    let may_refuse = |routine: &Routine| match &routine.function.body {
        FunctionBody::Source(source) => routine.is_before || routine.is_rule || raises(source),
        _ => true,
    };
    table.triggers.iter().any(|trigger| trigger.fires_on_delete() && raises(&trigger.sql))
        || table.routines.iter().any(|routine| routine.on_delete && may_refuse(routine))
}

/// Whether triggers do the same, in whichever order the rows go, and whether or not their parents are still there.
fn triggers_ignore_order(source: &Source, effects: &Effects, children: &[Rc<Table>]) -> bool {
    let writes: Vec<_> = effects.writes.iter().filter(|write| write.via.is_trigger_or_function()).collect();
    let is_in_family = |table: &Table| children.iter().chain([&source.table]).any(|member| member.overlaps(table));
    // A count in the parent, say, which goes with it.
    let is_source_deleted =
        effects.writes.iter().any(|write| write.is_direct() && write.is_delete() && write.table == source.table);
    let has_no_triggers = source.table.triggers.is_empty() && source.table.routines.is_empty();
    let is_erased = |write: &Write| {
        is_source_deleted
            && has_no_triggers
            && write.is_update()
            && write.lineage.is_source_row()
            && effects.batch_accesses.len() == 1
    };
    let is_safe_write = |write: &Write| {
        !is_in_family(&write.table) && !write.generates_ids() && writes.iter().all(|other| write.commutes(other))
    };
    let is_safe_read = |read: &Read| {
        let is_affected = is_in_family(&read.table) || writes.iter().any(|write| write.table.overlaps(&read.table));
        let mut own_writes = writes.iter().filter(|write| write.via == read.via).peekable();
        let only_feeds_erased_rows = own_writes.peek().is_some() && own_writes.all(|write| is_erased(write));
        let is_own_target = matches!(read.kind, ReadKind::Target | ReadKind::UniqueCheck { resolves_conflict: false })
            && !is_in_family(&read.table);
        !is_affected || only_feeds_erased_rows || is_own_target
    };
    // A row that one key sets to NULL and another deletes fires its triggers in the order of the two.
    let is_unlinked_with_triggers = |write: &Write| {
        let is_deleted = effects.writes.iter().any(|other| other.is_delete() && other.table == write.table);
        write.is_update()
            && is_deleted
            && !is_erased(write)
            && !(write.table.triggers.is_empty() && write.table.routines.is_empty())
    };
    !effects.uses_sequence
        && writes.iter().all(|write| is_erased(write) || is_safe_write(write))
        && effects.reads.iter().filter(|read| read.via.is_trigger_or_function()).all(is_safe_read)
        && !effects.writes.iter().any(is_unlinked_with_triggers)
}

/// Whether the statements that delete children can run ahead of all the others.
fn statements_ignore_order(statements: &Statements, effects: &Effects, children: &[Rc<Table>]) -> bool {
    let is_child_delete = |position: usize| statements.child_deletes.iter().any(|delete| delete.position == position);
    let is_child = |table: &Table| children.iter().any(|child| child.overlaps(table));
    let is_safe_read = |read: &Read| match read.statement {
        Some(position) if is_child_delete(position) => !effects.writes.iter().any(|write| {
            let comes_first = write.statement < position && !is_child_delete(write.statement);
            let changes_its_columns = read.columns.iter().any(|column| write.updates(column));
            write.table.overlaps(&read.table) && (comes_first || changes_its_columns)
        }),
        // The filter, and the condition of a lone statement, are tested before any child goes.
        Some(position) => Some(position) == statements.source_delete || !is_child(&read.table),
        None => true,
    };
    let is_safe_write = |write: &Write| {
        is_child_delete(write.statement) || Some(write.statement) == statements.source_delete || !is_child(&write.table)
    };
    effects.reads.iter().all(is_safe_read) && effects.writes.iter().all(is_safe_write)
}
