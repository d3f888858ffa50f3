//! Puts the query of each view that asks for the time in place of its name, so that the clock can be fixed there too.

use std::rc::Rc;

use crate::base::span::Span;
use crate::catalog::{Catalog, MAIN, Table, TableKind};
use crate::sql::tables::Tables;
use crate::sql::tree::Statement;
use crate::sql::{Edit, Sql, TableName, clock, ddl, outline};

/// The most views that are looked into for one statement. The rule `volatile` refuses a clock in any other.
const MOST_VIEWS: usize = 200;

/// A statement with some views written out.
pub(super) struct Inlined {
    pub sql: Sql,
    pub views: Vec<Rc<Table>>,
}

/// Returns nothing if the statement uses no such view.
pub(super) fn inline_clock_views(catalog: &dyn Catalog, sql: &Sql, statement: &Statement) -> Option<Inlined> {
    let mut inliner = Inliner { catalog, ctes: Vec::new(), views_seen: 0, inlined: Vec::new() };
    let edits = inliner.edits(sql, statement);
    if edits.is_empty() { None } else { Some(Inlined { sql: sql.edited(edits), views: inliner.inlined }) }
}

struct Inliner<'a> {
    catalog: &'a dyn Catalog,
    /// The enclosing common table expressions, which would hide tables of the same names.
    ctes: Vec<String>,
    views_seen: usize,
    inlined: Vec<Rc<Table>>,
}

impl Inliner<'_> {
    fn edits(&mut self, sql: &Sql, statement: &Statement) -> Vec<Edit> {
        let tables = Tables::of_statement(statement);
        let outer_ctes = self.ctes.len();
        self.ctes.extend(tables.ctes.iter().map(|name| name.to_lowercase()));
        let mut edits = Vec::new();
        for item in tables.items {
            let Some(name) = item.table().filter(|name| !self.is_hidden(name)) else { continue };
            let Some(view) = self.catalog.table(name) else { continue };
            let Some(query) = self.fixed_query(&view) else { continue };
            let before = sql.dialect.significant(&sql.text, Span::new(0, item.span.start));
            let needs_name = item.alias.is_none() && !before.last().is_some_and(|token| token.is("IN"));
            let alias = if needs_name { format!(" AS {}", sql.dialect.ident(&name.name)) } else { String::new() };
            edits.push(Edit::new(item.span, format!("({query}){alias}")));
            self.inlined.push(view);
        }
        self.ctes.truncate(outer_ctes);
        edits
    }

    fn is_hidden(&self, name: &TableName) -> bool {
        name.schema.is_none() && self.ctes.contains(&name.name.to_lowercase())
    }

    /// Whether a name in a view would give other rows in the statement itself. A view meets row security as its owner
    /// does, and sees no temporary table.
    fn changes_meaning(&self, name: &TableName) -> bool {
        self.is_hidden(name)
            || self.catalog.table(name).is_some_and(|table| table.has_row_security || table.schema == "temp")
    }

    /// The view's query with a fixed clock, unless it has no clock or would mean something else in its new place.
    fn fixed_query(&mut self, view: &Table) -> Option<String> {
        let TableKind::View(definition) = &view.kind else { return None };
        self.views_seen += 1;
        let is_in_other_file = view.dialect.schemas_are_files() && view.schema != MAIN;
        if self.views_seen > MOST_VIEWS || is_in_other_file {
            return None;
        }
        let span = ddl::view(view.dialect, definition).ok()?.span;
        let original = Sql::generated(view.dialect, span.of(definition), Span::default());
        let sql = clock::fixed(&original);
        let statement = outline::statement(&sql, sql.whole()).ok()?;
        let items = Tables::of_statement(&statement).items;
        if items.iter().filter_map(|item| item.table()).any(|name| self.changes_meaning(name)) {
            return None;
        }
        let query = sql.edited(self.edits(&sql, &statement)).text;
        if query == original.text {
            return None;
        }
        let lists_columns = view.dialect.tokens(&definition[..span.start]).any(|token| token.is("("));
        Some(if lists_columns { with_column_names(view, &query) } else { query })
    }
}

/// A query whose results have the names of the view's columns.
fn with_column_names(view: &Table, query: &str) -> String {
    let name = view.dialect.ident(&view.name);
    let columns: Vec<_> = view.columns.iter().map(|column| view.dialect.ident(&column.name)).collect();
    format!("WITH {name} ({}) AS ({query}) SELECT * FROM {name}", columns.join(", "))
}
