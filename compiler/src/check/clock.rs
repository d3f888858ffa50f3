//! Fixes the clock where that needs the schema: in strings that PostgreSQL reads as a time, and in views.

use std::rc::Rc;

use super::{Checked, Checker};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{Catalog, MAIN, Table, TableKind};
use crate::dialect::Dialect;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::Kind;
use crate::sql::mentions::words;
use crate::sql::tables::Tables;
use crate::sql::tree::Statement;
use crate::sql::{Edit, Sql, TableName, clock, outline, plpgsql};

/// The most views that are looked into for one statement. The rule `volatile` refuses a clock in any other.
const MOST_VIEWS: usize = 200;

/// A parameter cannot reach into the body of a `DO`, so a setting of the transaction takes the clock there.
pub const PASS_CLOCK: &str = "SELECT pg_catalog.set_config('rowmill.now', :now, true)";
const PASSED_CLOCK: &str = "CAST(pg_catalog.current_setting('rowmill.now') AS timestamptz)";

impl Checker<'_> {
    /// One statement, with the run's clock wherever it can be given that.
    pub fn with_fixed_clock(&mut self, sql: &Sql) -> Checked<Sql> {
        let sql = clock::fixed(sql);
        let sql = sql.edited(self.string_edits(&sql, clock::NOW)?);
        let query = match ddl::classify(&sql) {
            StatementKind::CreateTable(_, Some(query)) => query,
            _ => sql.whole(),
        };
        let Ok(statement) = outline::statement(&sql, query) else { return Ok(sql) };
        let mut inliner = Inliner { catalog: self.catalog, ctes: Vec::new(), visits: 0, inlined: Vec::new() };
        let edits = inliner.edits(&sql, &statement);
        if edits.is_empty() {
            return Ok(sql);
        }
        // The role may have rights on a view and none on its tables, or the other way round.
        let inlined = sql.edited(edits);
        if self.catalog.validate(&sql.text).is_err() || self.catalog.validate(&inlined.text).is_err() {
            return Ok(sql);
        }
        for view in inliner.inlined {
            self.footprint.read(&view, "written out, with the run's clock");
        }
        Ok(inlined)
    }

    /// Only the server knows whether `at = 'now'` is about a time. It is asked by spoiling the string.
    fn string_edits(&self, sql: &Sql, now: &str) -> Checked<Vec<Edit>> {
        const NO_TIME: &str = "xyzzy";
        if !sql.dialect.is_postgres() {
            return Ok(Vec::new());
        }
        let mut edits = Vec::new();
        for token in sql.tokens().iter().filter(|token| token.kind == Kind::String) {
            let value = plpgsql::string_value(token).to_lowercase();
            let letters = value.replace(|c: char| c.is_ascii_digit(), " ");
            let Some(word) = words(&letters).find(|word| clock::MOMENTS.contains(word)) else { continue };
            let spoiled = sql.edited(vec![(token.span, sql.dialect.string(&value.replace(word, NO_TIME)))]);
            let Some(ty) = self.catalog.misread_time(&spoiled.text) else { continue };
            let Some(moment) = clock::moment(token, now) else {
                let error = Diagnostic::error(format!("the server would read `{word}` here by its own clock"));
                return Err(error
                    .at(sql.locate(token.span))
                    .label("rowmill cannot fix the clock inside a longer string")
                    .help("build the value from `now()` or `current_date`, as in `current_date + time '10:00'`")
                    .into());
            };
            edits.push((token.span, format!("CAST({moment} AS {ty})")));
        }
        Ok(edits)
    }

    /// A `DO` block whose queries and changes of rows have the run's clock, if they ask for one. [`PASS_CLOCK`] must
    /// run before it.
    pub fn block_with_fixed_clock(&self, sql: &Sql) -> Checked<Option<Sql>> {
        let tokens = sql.tokens();
        let Some(string) = plpgsql::block_body(&tokens) else { return Ok(None) };
        let place = sql.locate(string.span);
        let body = Sql::generated(sql.dialect, &plpgsql::string_value(&string), place);
        let mut edits = Vec::new();
        for piece in plpgsql::pieces(&body.text) {
            let kind = ddl::classify(&Sql::generated(sql.dialect, &piece.sql, place));
            if matches!(
                kind,
                StatementKind::Rows
                    | StatementKind::Bulk
                    | StatementKind::Code
                    | StatementKind::CreateTable(_, Some(_))
            ) {
                let part = Sql::generated(sql.dialect, piece.span.of(&body.text), place);
                let part = part.edited(clock::postgres_edits(&part.tokens(), PASSED_CLOCK));
                let strings = if matches!(kind, StatementKind::Rows) {
                    self.string_edits(&part, PASSED_CLOCK)?
                } else {
                    Vec::new()
                };
                edits.push((piece.span, part.edited(strings).text));
            }
        }
        let fixed = body.edited(edits).text;
        if fixed == body.text {
            return Ok(None);
        }
        let quoted = match string.text.strip_prefix('$').and_then(|rest| rest.split_once('$')) {
            Some((tag, _)) => format!("${tag}${fixed}${tag}$"),
            None => sql.dialect.string(&fixed),
        };
        Ok(Some(sql.edited(vec![(string.span, quoted)])))
    }
}

/// Puts the query of each view that asks for the time in place of its name, so that the clock can be fixed there too.
struct Inliner<'a> {
    catalog: &'a dyn Catalog,
    /// The common table expressions around the place in hand, which would hide tables of the same names.
    ctes: Vec<String>,
    visits: usize,
    inlined: Vec<Rc<Table>>,
}

impl Inliner<'_> {
    fn edits(&mut self, sql: &Sql, statement: &Statement) -> Vec<Edit> {
        let tables = Tables::of_statement(statement);
        let outer = self.ctes.len();
        self.ctes.extend(tables.ctes.iter().map(|name| name.to_lowercase()));
        let mut edits = Vec::new();
        for item in tables.items {
            let Some(name) = item.table().filter(|name| !self.is_hidden(name)) else { continue };
            let Some(view) = self.catalog.table(name) else { continue };
            let Some(query) = self.query(&view) else { continue };
            let before = sql.dialect.significant(&sql.text, Span::new(0, item.span.start));
            let needs_name = item.alias.is_none() && !before.last().is_some_and(|token| token.is("IN"));
            let alias = if needs_name { format!(" AS {}", sql.dialect.ident(&name.name)) } else { String::new() };
            edits.push((item.span, format!("({query}){alias}")));
            self.inlined.push(view);
        }
        self.ctes.truncate(outer);
        edits
    }

    fn is_hidden(&self, name: &TableName) -> bool {
        name.schema.is_none() && self.ctes.contains(&name.name.to_lowercase())
    }

    /// The view's query with a fixed clock, unless it has no clock or would mean something else in its new place.
    fn query(&mut self, view: &Table) -> Option<String> {
        let TableKind::View(definition) = &view.kind else { return None };
        self.visits += 1;
        if self.visits > MOST_VIEWS || (view.dialect == Dialect::Sqlite && view.schema != MAIN) {
            return None;
        }
        let span = ddl::view(view.dialect, definition).ok()?.span;
        let original = Sql::generated(view.dialect, span.of(definition), Span::default());
        let sql = clock::fixed(&original);
        let statement = outline::statement(&sql, sql.whole()).ok()?;
        let means_another = |name: &TableName| {
            // A view meets row security as its owner does, and sees no temporary table.
            let table = self.catalog.table(name);
            self.is_hidden(name) || table.is_some_and(|table| table.has_row_security || table.schema == "temp")
        };
        if Tables::of_statement(&statement).items.iter().filter_map(|item| item.table()).any(means_another) {
            return None;
        }
        let query = sql.edited(self.edits(&sql, &statement)).text;
        if query == original.text {
            return None;
        }
        let lists_columns = view.dialect.tokens(&definition[..span.start]).any(|token| token.is("("));
        if !lists_columns {
            return Some(query);
        }
        let name = view.dialect.ident(&view.name);
        let columns: Vec<_> = view.columns.iter().map(|column| view.dialect.ident(&column.name)).collect();
        Some(format!("WITH {name} ({}) AS ({query}) SELECT * FROM {name}", columns.join(", ")))
    }
}
