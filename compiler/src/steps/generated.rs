//! Has the engine compile the statements that rowmill has made, so that none fails only once the run is under way.

use std::collections::HashSet;

use crate::analyse::Checked;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::base::value::Value;
use crate::catalog::distribution::{ANY_SHARD, SHARD_VALUES};
use crate::catalog::key::{Bound, Key, KeyRange, Segment};
use crate::catalog::{Catalog, Column};
use crate::generate::{BatchRows, ChunkAction, ChunkedStep, KeyedSource, PARTIALS, SAVED, TempTable};

/// An error points at `span`.
pub(super) fn validate(catalog: &mut dyn Catalog, chunked: &ChunkedStep, span: Span) -> Checked<()> {
    // The step's own SQL was checked against a batch table with every column. The run's has fewer.
    catalog.end_step();
    for table in temporary_tables(chunked) {
        catalog.apply(&table.create).map_err(|error| refusal(&error.message, &table.create, span))?;
    }
    for sql in statements(chunked) {
        catalog.validate(&with_some_route(chunked, &sql)).map_err(|error| refusal(&error.message, &sql, span))?;
    }
    // A gate or a throttle runs outside any batch, and must not find these tables.
    catalog.end_step();
    Ok(())
}

/// Citus plans a statement for one shard in another way than for all, and only then lets it lock rows. It also refuses some
/// statements whose condition is never true, as it would be with NULL for the bounds.
fn with_some_route(chunked: &ChunkedStep, sql: &str) -> String {
    let KeyedSource { table, key, .. } = &chunked.keyed;
    let value = table.distribution_column().and_then(Column::example_of_hashed_value);
    let bound = Bound(key.parts.iter().map(|part| part.column.example_of_hashed_value().into()).collect());
    let range = KeyRange::new(Some(bound.clone()), Some(bound));
    let has_bounds = table.is_distributed() && chunked.saved_keys.is_none();
    table.dialect.with_literals(sql, |name| match name {
        ANY_SHARD => Some("false".to_owned()),
        SHARD_VALUES => value.map(|value| format!("'{{{value}}}'")),
        _ if has_bounds => range.parameter(name).map(|value| table.dialect.literal(value)),
        _ => None,
    })
}

fn refusal(engine_message: &str, sql: &str, span: Span) -> Diagnostic {
    const MOST_BYTES_SHOWN: usize = 400;
    let mut shown = sql.split_whitespace().collect::<Vec<_>>().join(" ");
    if shown.len() > MOST_BYTES_SHOWN {
        shown.truncate(shown.floor_char_boundary(MOST_BYTES_SHOWN));
        shown.push('…');
    }
    Diagnostic::error(format!("the database refuses a statement that this step needs: {engine_message}"))
        .at(span)
        .help(format!("mend what it names, or do the work in one go with `once {{ … }}`; the statement is: {shown}"))
}

/// How a batch finds its rows when their keys were found beforehand, if they may be.
fn listed_rows(chunked: &ChunkedStep) -> Option<BatchRows<'static>> {
    if chunked.saved_keys.is_some() {
        Some(BatchRows::Keys)
    } else if chunked.narrowing_search().is_some() || chunked.ends_with_sweep || chunked.family.is_some() {
        Some(chunked.keyed.listed_rows())
    } else {
        None
    }
}

fn temporary_tables(chunked: &ChunkedStep) -> Vec<TempTable> {
    let mut tables: Vec<_> = chunked.batch_tables().into_iter().cloned().collect();
    if matches!(listed_rows(chunked), Some(BatchRows::Keys)) {
        tables.push(chunked.keys_table());
    }
    if let Some(saved) = chunked.new_saved_table().filter(|_| chunked.saved_result().is_some()) {
        tables.push(TempTable::new(chunked.keyed.key.dialect, SAVED, &saved.definitions(), ""));
    }
    if let ChunkAction::Aggregate(aggregate) = &chunked.action {
        tables.push(TempTable::new(chunked.keyed.key.dialect, PARTIALS, &aggregate.definitions, ""));
    }
    tables
}

/// Every statement of a step, in each form in which it can run, and each once.
fn statements(chunked: &ChunkedStep) -> Vec<String> {
    let keyed = &chunked.keyed;
    let mut statements = Vec::new();
    if let Some(saved) = chunked.new_saved_table().filter(|_| chunked.saved_result().is_some()) {
        statements.push(saved.save_all(""));
        statements.extend(saved.pull_linked(&Segment::default()));
    } else if let Some(saved_keys) = &chunked.saved_keys {
        let order = chunked.groups().unwrap_or(&keyed.key);
        let select = keyed.select(&keyed.row_key.bound(""), saved_keys.filter_once.as_deref());
        let select = keyed.fill(&select, BatchRows::Range(&Segment::default()));
        statements.push(format!("{select}\nORDER BY {}", order.order_by(&format!("{}.", keyed.table.sql()))));
    } else {
        for segment in segments(&keyed.key) {
            statements.extend(chunked.statements(BatchRows::Range(&segment)));
            if let Some(search) = chunked.search_ahead() {
                statements.push(keyed.fill(&search.by_walking(keyed), BatchRows::Range(&segment)));
            }
        }
    }
    if let Some(rows) = listed_rows(chunked) {
        statements.extend(chunked.statements(rows));
    }
    match &chunked.action {
        ChunkAction::Aggregate(aggregate) => statements.push(aggregate.merge.clone()),
        ChunkAction::Pipe(pipe) => statements.extend(pipe.write_statements(keyed)),
        // Compiling a pragma would apply it.
        ChunkAction::DeleteWithChildren(tree) => statements.retain(|sql| Some(sql.as_str()) != tree.deferral),
        ChunkAction::Statements(_) | ChunkAction::Move(_) | ChunkAction::Copy(_) | ChunkAction::Undo(_) => {}
    }
    let mut seen = HashSet::new();
    statements.retain(|sql| seen.insert(sql.clone()));
    statements
}

/// The range of all keys, and one that compares every column of the key. The others differ only in their operators.
fn segments(key: &Key) -> Vec<Segment> {
    let bound = Bound(vec![Value::Int(0); key.parts.len()]);
    let range = KeyRange::new(Some(bound.clone()), Some(bound));
    let mut segments = vec![Segment::default()];
    segments.extend(key.segments(&range, 0).into_iter().next());
    segments
}
