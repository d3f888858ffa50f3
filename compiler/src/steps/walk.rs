//! Decides how a step can go through its source so that it meets each row once, while the application moves rows in the
//! step's order. It cannot move them in the order of their key, but it can in that of `by`, or of a table with no key.
//!
//! - A step that deletes its rows meets none twice. It ends with a sweep for those that have moved behind it.
//! - Any other saves the rows' keys first, with their places in its order.
//! - With no key to save, it goes by an index that it leaves alone. With no index either, it saves where each row is
//!   stored, and fails if one is no longer there.

use super::shards;
use crate::analyse::{Checked, Context, Source, source};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::catalog::key::Key;
use crate::catalog::{Table, Volatility};
use crate::effects::{self, Effects, Impact};
use crate::generate::{ChunkedStep, RowSearch, SavedKeys};

/// Where one of these is allowed, what becomes of a row may depend on earlier batches, or on chance.
pub(super) const HAZARDS_TO_ROWS: [Rule; 9] = [
    Rule::SelfRead,
    Rule::KeyChange,
    Rule::WholeResult,
    Rule::OuterJoin,
    Rule::Unbounded,
    Rule::ChunkUse,
    Rule::OtherRows,
    Rule::SharedTarget,
    Rule::Volatile,
];

/// What becomes of the source rows that a step's search finds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FoundRows {
    Deleted,
    MayStay,
}

/// `effects` are those of the statements that change rows.
pub(super) fn decide(
    context: &Context,
    source: &Source,
    step: &mut ChunkedStep,
    effects: &Effects,
    found_rows: FoundRows,
) -> Checked<()> {
    step.search.take_if(|search| !gives_same_answer_twice(context, source, search, effects));
    let table = &source.table;
    let is_changed =
        |column: &str| effects.writes.iter().any(|write| write.table.overlaps(table) && write.updates(column));
    let has_no_key = source.keyed.row_key.is_by_storage();
    if has_no_key {
        refuse_without_key(source, step, effects)?;
    }
    if has_no_key && table.is_distributed() {
        step.keyed.key = shards::order_without_key(source, step, is_changed)?;
        step.search = None;
    }
    let is_in_row_key = |name: &str| source.keyed.row_key.names().any(|own| own == name);
    let can_rows_move = has_no_key || !source.keyed.key.names().all(is_in_row_key);
    let can_sweep =
        found_rows == FoundRows::Deleted && step.search.is_some() && step.saved_keys.is_none() && !may_keep_row(table);
    let has_free_order = source.by.is_empty() && !source.has_chunk_by && step.order_reason.is_none();
    let catches_up = context.step().pacing.catch_up;

    if can_sweep {
        step.ends_with_sweep = can_rows_move;
        let has_pages = table.dialect.has_row_positions() && !table.is_distributed();
        if has_free_order && !has_no_key && has_pages && step.family.is_none() {
            step.storage_order = Some(Key::of_storage(table));
        }
    } else if step.keyed.key.is_by_storage() {
        let can_see_changes = effects.first_opaque(Impact::ChangesOwnRow).is_none();
        match index_left_alone(context, table, is_changed) {
            Some(key) if has_free_order && can_see_changes && step.saved_keys.is_none() => step.keyed.key = key,
            _ if catches_up => return Err(cannot_catch_up(source).into()),
            _ => step.saved_keys = Some(step.saved_keys.take().unwrap_or_default()),
        }
    } else if can_rows_move && !has_no_key && !catches_up && step.saved_keys.is_none() {
        step.saved_keys = Some(SavedKeys::default());
    }
    if table.is_distributed() {
        if has_free_order {
            shards::follow(context, source, step);
        }
        return Ok(());
    }
    // The application leaves the columns of the key alone. By any other it can move a row to another partition.
    let rows_stay_in_partition =
        table.partitioned_by.iter().all(|column| step.keyed.key.names().any(|name| name == column));
    step.may_go_by_partition = has_free_order
        && (can_sweep || !has_no_key || rows_stay_in_partition)
        && !table.has_faulty_pruning
        && !catches_up
        && step.saved_keys.is_none()
        && !table.partitioned_by.is_empty()
        && !table.partitioned_by.iter().any(|column| is_changed(column));
    Ok(())
}

/// Whether a row that a search has passed over would be passed over by the step, and the search changes nothing.
fn gives_same_answer_twice(context: &Context, source: &Source, search: &RowSearch, effects: &Effects) -> bool {
    let varies = |name: &String| {
        let name = name.to_lowercase();
        let mut functions = context.catalog.functions(&name).iter();
        effects::is_random(context.catalog, &name)
            || functions.any(|function| function.volatility == Volatility::Volatile)
    };
    let is_allowed = HAZARDS_TO_ROWS.iter().any(|rule| context.step().allows(*rule));
    let names = context.dialect().names(&search.all_matches(&source.keyed));
    !search.has_condition || (!is_allowed && effects.writing_conditions.is_empty() && !names.iter().any(varies))
}

/// Whether a trigger, a rule or a policy may keep a row that a statement deletes.
fn may_keep_row(table: &Table) -> bool {
    let ignores = |sql: &str| table.dialect.tokens(sql).any(|token| token.is("IGNORE"));
    table.row_security.is_some()
        || table.triggers.iter().any(|trigger| ignores(&trigger.sql))
        || table.routines.iter().any(|routine| routine.on_delete && (routine.is_before || routine.is_rule))
}

fn index_left_alone(context: &Context, table: &Table, is_changed: impl Fn(&str) -> bool) -> Option<Key> {
    let all = context.catalog.tables();
    let stored_in: Vec<&Table> = if table.has_child_tables {
        all.iter().map(|other| &**other).filter(|other| other.is_below(table) && !other.has_child_tables).collect()
    } else {
        vec![table]
    };
    Key::of_unchanged_columns(table, &stored_in, is_changed)
}

/// Refuses what needs to find a row of the batch again after it may have moved.
fn refuse_without_key(source: &Source, step: &ChunkedStep, effects: &Effects) -> Checked<()> {
    let last_statement = effects.batch_accesses.len().saturating_sub(1);
    let mut writes = effects.writes.iter().filter(|write| write.table.overlaps(&source.table));
    let label = if step.pipe().is_some() {
        "a pipe needs one"
    } else if writes.any(|write| write.is_update() && write.statement < last_statement) {
        "once a statement has updated a row, the next could not find it"
    } else {
        return Ok(());
    };
    Err(source::has_no_key(&source.table, source.span).label(label).into())
}

fn cannot_catch_up(source: &Source) -> Diagnostic {
    Diagnostic::error(format!(
        "`catch up` cannot tell the new rows of `{}` from those that are done",
        source.table.name
    ))
    .at(source.span)
    .help("give it a key, or an index on columns that the step leaves alone; or remove `catch up`")
}
