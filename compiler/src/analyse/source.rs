//! What every chunked step has: a source, its keys and its filters.

use std::rc::Rc;

use super::{Checked, Context, both, clock, validate};
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{Table, TableKind};
use crate::effects::Filter;
use crate::generate::pushed_bounds::PushedBounds;
use crate::generate::splice::json_terms_last;
use crate::generate::{BatchTable, KeyedSource, SavedResult};
use crate::job::template::BATCH;
use crate::job::{ChunkedClauses, OrderColumn, Work};
use crate::sql::{Edit, Sql, ddl, outline};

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
    /// Present if a rewrite has the step save what its statement would do.
    pub saved_result: Option<SavedResult>,
    /// See [`ChunkedStep::rewrites`](crate::generate::ChunkedStep::rewrites).
    pub rewrites: Vec<String>,
    /// The subqueries of the filter that are kept to the batch. Their spans are in the filter in parentheses.
    pub pushed_into_filter: Vec<PushedBounds>,
}

#[derive(Clone, Default)]
pub(crate) struct Filters {
    /// That of `filter`, which each batch tests.
    pub each_batch: Option<Filter>,
    /// That of `filter once`.
    pub once: Option<Filter>,
    /// Whether it is a rewrite that has made the second from the first.
    pub is_once_rewritten: bool,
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
            saved_result: None,
            rewrites: Vec::new(),
            pushed_into_filter: Vec::new(),
        }
    }

    /// The same step on all the rows of another table. Absent if that has no key.
    pub fn with_table(&self, table: &Table) -> Option<Self> {
        let mut table = table.clone();
        let row_key = Key::of_rows_or_storage(&mut table)?;
        let keyed = KeyedSource { key: Key::of_table_order(&table, &row_key), table, row_key };
        Some(Self {
            table: Rc::new(keyed.table.clone()),
            keyed,
            by: Vec::new(),
            filters: Filters::default(),
            ..self.clone()
        })
    }

    /// Whether saved rows that refer to each other are brought into one batch.
    pub fn has_linked_rows(&self) -> bool {
        self.saved_result.as_ref().is_some_and(|result| result.links.is_some())
    }

    pub fn filter(&self) -> Option<&Filter> {
        self.filters.each_batch.as_ref()
    }
}

/// Finds the table of `source`, the key that identifies its rows, and the key in whose order they are read.
pub(crate) fn keyed_table(context: &mut Context, clauses: &ChunkedClauses<Sql>) -> Checked<KeyedSource> {
    let named = context.table(&clauses.source.table)?;
    let span = clauses.source.table.span;
    // Where only the statements say which rows they are about, any table that they read can set their pace.
    let picks_no_rows = matches!(clauses.work, Work::Each(_))
        && clauses.filter.is_none()
        && clauses.filter_once.is_none()
        && !context.rendered.definition(context.index).work.contains(BATCH);
    let Some(table) = first_table_behind(context, &named).filter(|table| picks_no_rows || *table == named) else {
        let error = Diagnostic::error(format!("`{}` is a view, which has no key to walk", named.name));
        return Err(error.at(span).help("name the table behind it").into());
    };
    let mut table = Table::clone(&table);
    let Some(row_key) = Key::of_rows_or_storage(&mut table) else { return Err(has_no_key(&table, span).into()) };
    let key = if context.catalog.is_complete() {
        Key::of_source(&table, &row_key, &clauses.source.by)?
    } else {
        row_key.clone()
    };
    context.footprint.related.insert(table.sql());
    Ok(KeyedSource { table, key, row_key })
}

/// The first table in the `FROM` of a view, at any depth. A table is its own.
fn first_table_behind(context: &Context, table: &Rc<Table>) -> Option<Rc<Table>> {
    let mut table = table.clone();
    for _ in 0..limits::SQL_DEPTH {
        let TableKind::View(text) = &table.kind else { return Some(table) };
        let query = ddl::view(table.dialect, text).ok()?;
        table = context.catalog.table(query.cores[0].from.first()?.table()?)?;
    }
    None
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
        |keyed| context.create_temp_table(&BatchTable::new(keyed, &every_column, None, &[], false).rows.table, span);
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
    Ok(Filters { each_batch, once, is_once_rewritten: false })
}

pub(crate) fn filter(context: &mut Context, table: &Table, block: &Sql) -> Checked<Filter> {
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
