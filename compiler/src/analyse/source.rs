//! What every chunked step has: a source, its keys and its filters.

use std::rc::Rc;

use super::{Checked, Context, both, clock, validate};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{Table, TableKind};
use crate::effects::Filter;
use crate::generate::splice::json_terms_last;
use crate::generate::{BatchTable, KeyedSource};
use crate::job::template::BATCH;
use crate::job::{ChunkedClauses, OrderColumn, Work};
use crate::sql::{Edit, Sql, outline};

/// The rows that a chunked step goes through.
#[derive(Clone)]
pub(crate) struct Source {
    pub table: Rc<Table>,
    /// The place of the table's name in the job file.
    pub span: Span,
    pub keyed: KeyedSource,
    /// The columns after `by`, as the job names them.
    pub by: Vec<OrderColumn>,
    /// Whether a query of the user's gives the bounds of the chunks, as values of those columns.
    pub has_chunk_by: bool,
    pub filters: Filters,
    /// Whether the step is `delete with children`.
    pub deletes_children: bool,
}

#[derive(Clone)]
pub(crate) struct Filters {
    /// That of `filter`, which each batch tests.
    pub each_batch: Option<Filter>,
    /// That of `filter once`.
    pub once: Option<Filter>,
}

impl Source {
    pub fn new(clauses: &ChunkedClauses<Sql>, keyed: KeyedSource, filters: Filters) -> Self {
        Self {
            table: Rc::new(keyed.table.clone()),
            span: clauses.source.table.span,
            keyed,
            by: clauses.source.by.clone(),
            has_chunk_by: clauses.chunk_by.is_some(),
            filters,
            deletes_children: matches!(clauses.work, Work::DeleteWithChildren(_)),
        }
    }

    pub fn filter(&self) -> Option<&Filter> {
        self.filters.each_batch.as_ref()
    }
}

/// Finds the table of `source`, the key that identifies its rows, and the key in whose order they are read.
pub(crate) fn keyed_table(context: &mut Context, clauses: &ChunkedClauses<Sql>) -> Checked<KeyedSource> {
    let mut table = Table::clone(&*context.table(&clauses.source.table)?);
    let span = clauses.source.table.span;
    if matches!(table.kind, TableKind::View(_)) {
        let error = Diagnostic::error(format!("`{}` is a view, which has no key to walk", table.name));
        return Err(error.at(span).help("name the table behind it").into());
    }
    let Some(row_key) = Key::of_rows_or_storage(&mut table) else { return Err(has_no_key(&table, span).into()) };
    let key = if context.catalog.is_complete() {
        Key::of_source(&table, &row_key, &clauses.source.by)?
    } else {
        row_key.clone()
    };
    context.footprint.related.insert(table.sql());
    Ok(KeyedSource { table, key, row_key })
}

pub(crate) fn has_no_key(table: &Table, span: Span) -> Diagnostic {
    let help = if table.has_child_tables {
        "its keys do not hold across the tables that inherit from it; give each of those a step"
    } else {
        "give it a primary key, or a unique index on NOT NULL columns"
    };
    Diagnostic::error(format!("`{}` has no key that names its rows", table.name)).at(span).help(help)
}

/// Makes `{{ chunk }}` in the catalog, with every column of the source, so that the step's SQL can be validated.
pub(crate) fn create_batch_table(
    context: &mut Context,
    keyed: &KeyedSource,
    clauses: &ChunkedClauses<Sql>,
) -> Checked<()> {
    let span = clauses.source.table.span;
    // A role may lack the right to make it, and a step that does not name it may have no need of that.
    let is_move = matches!(clauses.work, Work::Move { .. });
    if !is_move && !context.rendered.definition(context.index).work.contains(BATCH) {
        return Ok(());
    }
    let every_column = keyed.table.visible_columns().map(|column| column.name.clone()).collect();
    let mut create =
        |keyed| context.create_temp_table(&BatchTable::new(keyed, &every_column, None, false).rows.table, span);
    if create(keyed).is_ok() {
        return Ok(());
    }
    // A collation that only the application has must not stand in the way of a step that never uses it.
    let mut without_collations = keyed.clone();
    for column in &mut without_collations.table.columns {
        column.collation = None;
    }
    create(&without_collations)
}

pub(crate) fn filters(context: &mut Context, table: &Table, clauses: &ChunkedClauses<Sql>) -> Checked<Filters> {
    let mut analyse = |block: &Option<Sql>| block.as_ref().map(|block| filter(context, table, block)).transpose();
    let (each_batch, once) = both(analyse(&clauses.filter), analyse(&clauses.filter_once))?;
    Ok(Filters { each_batch, once })
}

fn filter(context: &mut Context, table: &Table, block: &Sql) -> Checked<Filter> {
    let written = block.trimmed();
    if let Some(word) = written.tokens().first().filter(|word| word.is_any(&["WHERE", "SELECT"])) {
        let error = Diagnostic::error("a filter is a condition alone").at(written.locate(word.span));
        return Err(error.help("write only what would follow WHERE").into());
    }
    let outline = |sql: &Sql| outline::expression(sql).map_err(|unreadable| validate::cannot_outline(sql, &unreadable));
    let mut sql = validate_condition(context, table, &written)?;
    if !table.indexes.is_empty() {
        sql = sql.edited(json_terms_last(&sql, &outline(&sql)?));
    }
    Ok(Filter { condition: outline(&sql)?, sql })
}

/// Validates a condition in a query of the table alone, so that none of its names can be another table's. Returns it
/// with the run's clock.
pub(crate) fn validate_condition(context: &mut Context, table: &Table, condition: &Sql) -> Checked<Sql> {
    let head = format!("SELECT 1 FROM {} WHERE (", table.sql());
    let query = condition
        .edited(vec![Edit::new(Span::at(0), head.clone()), Edit::new(Span::at(condition.text.len()), ")".to_owned())]);
    let query = clock::with_fixed_clock(context, &query)?;
    validate::statement(context, &query)?;
    let closing_parenthesis = Span::new(query.text.len() - 1, query.text.len());
    Ok(query.edited(vec![
        Edit::new(Span::new(0, head.len()), String::new()),
        Edit::new(closing_parenthesis, String::new()),
    ]))
}
