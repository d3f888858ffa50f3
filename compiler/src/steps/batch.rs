//! The generating that all chunked steps share: how a batch finds its rows.

use std::collections::BTreeSet;

use crate::analyse::{Block, Context, Source};
use crate::effects::{Effects, Filter};
use crate::generate::splice::{BatchBounds, Splicer};
use crate::generate::{BatchTable, ChunkAction, ChunkedStep, RowSearch, SavedKeys, search};

/// Whether a batch keeps other writers off its rows of the source, from when it fills its table until it commits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowLock {
    Held,
    NotNeeded,
}

/// A step that runs an action on the source's rows. The caller adds the batch table, and may narrow the search.
pub(super) fn step(source: &Source, effects: &Effects, action: ChunkAction) -> ChunkedStep {
    let saved_keys = SavedKeys {
        filter_once: source.filters.once.as_ref().map(parenthesised),
        groups: None,
        by_shard: None,
        result: source.saved_result.clone(),
        deciding_columns: effects.saved_row_columns(),
        is_filter_rewritten: source.filters.is_once_rewritten,
    };
    let saves_keys = saved_keys.filter_once.is_some() || saved_keys.result.is_some();
    ChunkedStep {
        filter: source.filter().map(parenthesised),
        saved_keys: if saves_keys { Some(saved_keys) } else { None },
        search: Some(filter_search(source)),
        rewrites: source.rewrites.clone(),
        ..ChunkedStep::new(source.keyed.clone(), action)
    }
}

/// A splicer for each statement of a block.
pub(super) fn splicers<'a>(source: &'a Source, block: &'a Block) -> Vec<Splicer<'a>> {
    let mut splicers: Vec<Splicer> = Vec::new();
    for (position, (statement, access)) in block.statements.iter().zip(&block.effects.batch_accesses).enumerate() {
        let mut splicer = Splicer::new(&source.keyed, statement, access);
        splicer.pushed = block.pushed.get(position).cloned().unwrap_or_default();
        splicer.pushed_into_filter = &source.pushed_into_filter;
        match splicers.last_mut() {
            Some(first) if !statement.has_own_text() && statement.merge().is_none() => first.later_parts.push(splicer),
            _ if statement.has_own_text() => splicers.push(splicer),
            _ => {}
        }
    }
    splicers
}

/// A lone statement finds its rows by their key range if it can. Several must agree on them, through the batch table.
pub(super) fn row_selection<'a>(source: &'a Source, splicers: &[Splicer]) -> BatchBounds<'a> {
    match splicers {
        [only] if only.can_select_by_range(source.filter()) => BatchBounds::KeyRange(source.filter()),
        _ => BatchBounds::BatchTable,
    }
}

/// The columns of the source that a block may read from `{{ chunk }}`.
pub(super) fn chunk_columns(source: &Source, block: &Block) -> BTreeSet<String> {
    let mut columns = block.effects.chunk_columns.clone();
    for (statement, access) in block.statements.iter().zip(&block.effects.batch_accesses) {
        // Any column that is so much as named goes in: one that was missing could bind to an outer table.
        if access.uses_chunk() {
            let names = statement.sql.dialect.names(&statement.sql.text);
            columns.extend(names.iter().map(|name| source.table.spelling(name)));
        }
    }
    columns
}

/// The table that holds the key and these columns of the batch's rows.
pub(super) fn table(source: &Source, columns: &BTreeSet<String>, lock: RowLock) -> BatchTable {
    BatchTable::new(
        &source.keyed,
        columns,
        source.filter().map(parenthesised).as_deref(),
        &source.pushed_into_filter,
        lock == RowLock::Held,
    )
}

/// The search for exactly the rows that a lone statement acts on, if the engine accepts one that is cut from its text.
pub(super) fn statement_search(context: &Context, source: &Source, statement: &Splicer) -> Option<RowSearch> {
    let search = statement.search(source.filter(), filter_bounds(source))?;
    if search.has_condition {
        context.catalog.validate(&search.all_matches(&source.keyed)).ok()?;
    }
    Some(search)
}

fn filter_search(source: &Source) -> RowSearch {
    RowSearch::of_filter(
        &source.keyed,
        source.filter().map(parenthesised).as_deref(),
        &source.pushed_into_filter,
        filter_bounds(source),
    )
}

fn filter_bounds(source: &Source) -> Vec<String> {
    let Some(filter) = source.filter() else { return Vec::new() };
    search::bounds_on_key(&filter.sql, &filter.condition.conjuncts(), &source.keyed.key, &source.table.name)
}

fn parenthesised(filter: &Filter) -> String {
    format!("({})", filter.sql.text)
}
