//! Cuts an `INSERT` into its query, whose rows are numbered as they are saved, and an insert of a batch of those.

use super::{SavedStatement, Written, analyse_batch_statement, links};
use crate::analyse::{Checked, Context, Source, source};
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{Affinity, Column, Table};
use crate::effects::{Via, order};
use crate::generate::saved_result::value_name;
use crate::generate::{KEYS, SAVED, SavedResult, TempTable};
use crate::rules::WorkKind;
use crate::sql::Edit;
use crate::sql::tree::{Query, Verb};

pub(super) fn save(context: &mut Context, written: &Written) -> Option<Checked<SavedStatement>> {
    let Written { sql, change, .. } = written;
    let Verb::Insert { columns, query: Some(query), .. } = &change.verb else { return None };
    let target = context.catalog.table(change.target.table()?)?;
    let has_default = sql.dialect.significant(&sql.text, query.span).iter().any(|token| token.is("DEFAULT"));
    let upserts = Span::new(query.span.end, sql.text.len());
    if has_default || written.source.has_chunk_by || written.names_cte(upserts) || reads_while_inserting(written) {
        return None;
    }
    let mut columns = inserted_columns(&target, columns);
    let mut result = SavedResult {
        with: written.with(),
        query: filtered_query(written, query)?,
        prefix: String::new(),
        values: value_columns(&target, &columns, written.has_references),
        numbering: Some(numbering(&target)),
        reads_reference_table: written.effects.reads.iter().any(|read| read.table.is_reference_table()),
        may_repeat_rows: false,
        links: None,
    };
    fit_values_to_query(context, &mut result, written.source)?;
    columns.truncate(result.values.len());

    let values: Vec<_> = result.values.iter().map(|value| value.name.as_str()).collect();
    // On SQLite, an upsert after a query with no WHERE would be read as a join's ON.
    let batch_query = format!("SELECT {} FROM {KEYS} WHERE 1 = 1 ORDER BY k1", values.join(", "));
    let edits = vec![Edit::new(Span::new(0, change.head.start), String::new()), Edit::new(query.span, batch_query)];
    let mut source =
        Source { filters: source::Filters::default(), saved_result: Some(result), ..written.source.clone() };
    let block = analyse_batch_statement(context, &source, sql.edited(edits))?;
    if written.has_references && order::reason_to_run_in_order(&block.effects).is_none() {
        let result = source.saved_result.as_mut()?;
        result.links = links::of_inserted_rows(&target, &columns, &result.values);
    }
    Some(Ok(SavedStatement { source, block, kind: WorkKind::SavedInsert }))
}

/// SQLite reads all the rows first if the statement itself or a trigger writes them, but not for a foreign key's action.
fn reads_while_inserting(written: &Written) -> bool {
    let effects = written.effects;
    let mut cascades = effects.writes.iter().filter(|write| write.via == Via::Cascade);
    written.sql.dialect.assignments_see_earlier_rows()
        && cascades.any(|write| {
            effects.reads.iter().any(|read| written.unsteady.reads.contains(&read.span) && write.affects(read))
        })
}

/// The columns that are listed, or else all that can be given a value.
fn inserted_columns(target: &Table, listed: &[String]) -> Vec<Column> {
    if listed.is_empty() {
        return target.visible_columns().filter(|column| column.generated_from.is_none()).cloned().collect();
    }
    listed.iter().map(|name| target.column(name).cloned().unwrap_or_default()).collect()
}

/// SQLite's values are saved as they are, unless they are to be compared as the target would.
fn value_columns(target: &Table, columns: &[Column], are_compared: bool) -> Vec<Column> {
    let is_typed = target.dialect.enforces_column_types() || are_compared;
    let value = |(position, column): (usize, &Column)| Column {
        name: value_name(position),
        hidden: false,
        ..if is_typed { column.clone() } else { Column::default() }
    };
    columns.iter().enumerate().map(value).collect()
}

fn numbering(target: &Table) -> Key {
    let number = Column {
        name: "number".to_owned(),
        declared_type: "bigint".to_owned(),
        affinity: Affinity::Integer,
        not_null: true,
        ..Column::default()
    };
    Key::of_columns(target, &[&number])
}

/// The query, for the source rows that pass the step's filters. Absent if those have no one place in it.
fn filtered_query(written: &Written, query: &Query) -> Option<String> {
    let sql = written.sql;
    let mut edits = vec![Edit::new(Span::new(0, query.span.start), String::new())];
    if written.source.filter().is_some() || written.source.filters.once.is_some() {
        let access = &written.effects.batch_accesses[0];
        if query.compound.is_some() || access.nullable_source.is_some() || written.has_cte_that_hides_tables() {
            return None;
        }
        let core = &query.cores[0];
        let item = &core.from[access.source_item?];
        let filter = written.filter_condition(item.label()?, core.from.len() == 1 && item.alias.is_none())?;
        match &core.condition {
            Some(condition) => {
                edits.push(Edit::new(Span::at(condition.span.start), format!("{filter} AND (")));
                edits.push(Edit::new(Span::at(condition.span.end), ")".to_owned()));
            }
            None => edits.push(Edit::new(Span::at(core.condition_at), format!("\nWHERE {filter}"))),
        }
        // The filter may lead the planner to an index, whose order must not show in the result.
        let is_row_by_row = query.order_by.is_empty() && access.operators().next().is_none();
        if is_row_by_row && order::reason_of_step(written.effects).is_some() {
            let prefix = format!("{}.", sql.dialect.ident(item.label()?));
            let order = format!("\nORDER BY {}", written.source.keyed.key.order_by(&prefix));
            edits.push(Edit::new(Span::at(query.span.end), order));
        }
    }
    edits.push(Edit::new(Span::new(query.span.end, sql.text.len()), String::new()));
    Some(sql.edited(edits).text)
}

/// With no list of columns, PostgreSQL takes fewer values than the table has. The engine says how many there are.
fn fit_values_to_query(context: &mut Context, result: &mut SavedResult, source: &Source) -> Option<()> {
    let dialect = context.dialect();
    let definitions: Vec<_> = result.values.iter().map(|value| value.definition_as(dialect, &value.name)).collect();
    context.create_temp_table(&TempTable::new(dialect, SAVED, &definitions.join(", "), ""), source.span).ok()?;
    while context.catalog.validate(&result.save(&format!("INSERT INTO {SAVED}"), "")).is_err() {
        result.values.pop();
        result.values.first()?;
    }
    Some(())
}
