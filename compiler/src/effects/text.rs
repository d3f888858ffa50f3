//! Walks a statement of any kind from its text. One that cannot be outlined is judged by its tokens: it reads all of
//! every table that it names, and writes any row of those that it writes.

use std::rc::Rc;

use super::body::Fired;
use super::change::with_generated;
use super::function::Invocation;
use super::walker::Visitor;
use super::{Impact, Lineage, NewValue, Via, Write, WriteKind};
use crate::base::span::Span;
use crate::catalog::{self, Table, TableKind, Volatility};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::{Kind, Token};
use crate::sql::mentions::{self, Action, Target};
use crate::sql::tree::Statement;
use crate::sql::{Sql, outline, plpgsql};

impl Visitor<'_> {
    /// Walks the whole of the walker's text as one statement.
    pub fn statement_text(&mut self) {
        let sql = Sql::generated(self.dialect, self.text, self.site);
        let tokens = sql.tokens();
        let Some(first) = tokens.first() else { return };
        let site = self.locate(first.span);
        match ddl::classify(&sql) {
            StatementKind::Maintenance if !self.is_own_sql() && tokens.iter().any(|token| token.is("search_path")) => {
                self.note_opaque(
                    format!("SQL under another search path{}", self.via),
                    Impact::Anything,
                    Vec::new(),
                    site,
                );
            }
            StatementKind::Maintenance if first.is("SET") && tokens.iter().any(|token| token.is(".")) => {
                self.gathered.effects.changes_setting.get_or_insert(site);
            }
            StatementKind::Maintenance
            | StatementKind::Vacuum
            | StatementKind::Pragma(_)
            | StatementKind::Transaction => {}
            StatementKind::Rows => match outline::statement(&sql, sql.whole()) {
                Ok(statement) if self.knows_target(&statement) => self.reborrow().statement(&statement),
                _ => self.scan(sql.whole()),
            },
            StatementKind::Code if first.is("DO") => self.block(&tokens, site),
            StatementKind::Code | StatementKind::Bulk => self.scan(sql.whole()),
            StatementKind::CreateTable(_, Some(query)) => {
                self.scan(query);
                self.note_schema_change(
                    &tokens[..tokens.partition_point(|token| token.span.start < query.start)],
                    site,
                );
            }
            StatementKind::CreateTable(..)
            | StatementKind::DropTable(_)
            | StatementKind::RenameTable(..)
            | StatementKind::Schema(_) => {
                self.note_schema_change(&tokens, site);
            }
            StatementKind::Attach | StatementKind::Other => {
                let what = format!("`{}`", first.text.to_uppercase());
                self.note_opaque(what, Impact::Anything, self.mentioned_tables(&tokens), site);
            }
        }
    }

    fn knows_target(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Select(_) => true,
            Statement::Change(change) => change.target.table().is_some_and(|name| self.table(name).is_some()),
        }
    }

    fn block(&mut self, tokens: &[Token], site: Span) {
        let mut walker = self.within("", self.via.clone(), site);
        let unread = match plpgsql::block_body(tokens) {
            Some(body) => walker.source(&plpgsql::string_value(&body), None).1,
            None => Some(tokens.iter().map(|token| token.text).collect::<Vec<_>>().join(" ")),
        };
        if let Some(text) = unread {
            walker.unread(&text, "the `DO` block", Volatility::Volatile);
        }
    }

    fn note_schema_change(&mut self, tokens: &[Token], site: Span) {
        let tables = self.mentioned_tables(tokens);
        self.gathered.effects.altered.extend(tables);
        if !self.is_own_sql() {
            self.note_opaque(
                format!("a change of the schema{}", self.via),
                Impact::ChangesNamedTables,
                Vec::new(),
                site,
            );
        }
    }

    fn mentioned_tables(&self, tokens: &[Token]) -> Vec<Rc<Table>> {
        mentions::mentions(self.dialect, tokens).iter().filter_map(|mention| self.table(&mention.name)).collect()
    }

    /// Walks a part of the text by its tokens alone.
    pub fn scan(&mut self, part: Span) {
        let tokens = self.dialect.significant(self.text, part);
        let targets = mentions::targets(self.dialect, &tokens);
        let mark = self.mark();
        let first_table = tokens.iter().find(|token| token.is_any(&["FROM", "TABLE", "USING", "UPDATE", "COPY", "IN"]));
        for mention in mentions::mentions(self.dialect, &tokens) {
            let name = &mention.name;
            let is_target = targets.iter().any(|target| target.table.span == name.span);
            let may_be_table = !is_target && first_table.is_some_and(|first| first.span < name.span);
            if may_be_table && let Some(table) = self.table(name) {
                self.read_whole(&table, self.locate(name.span));
            }
            let call = Invocation {
                schema: name.schema.as_deref(),
                name: &name.name,
                arguments: None,
                has_column: false,
                span: Span::new(name.span.start, part.end),
            };
            if mention.is_call && !is_target && self.invoke(&call) {
                self.note_random(self.locate(name.span));
            }
        }
        if let Some(sample) = tokens.iter().find(|token| token.is("TABLESAMPLE")) {
            self.note_random(self.locate(sample.span));
        }
        self.operators(part);
        self.casts_to(part);
        self.note_clock(part);
        if tokens.iter().any(|token| token.is_any(&["<", "<=", ">", ">=", "BETWEEN"])) {
            self.decided_by(mark);
        }
        for target in &targets {
            self.write_target(target, &tokens);
        }
    }

    fn write_target(&mut self, target: &Target, tokens: &[Token]) {
        let span = self.locate(target.table.span);
        let Some(table) = self.table(&target.table).filter(|_| target.action != Action::Create) else {
            // A table that the job is yet to make, a temporary one, or one on the search path of a caller.
            if !self.is_own_sql() {
                self.note_opaque(
                    format!("a write to `{}`{}", target.table, self.via),
                    Impact::ChangesNamedTables,
                    Vec::new(),
                    span,
                );
            }
            return;
        };
        let kind = match target.action {
            Action::Truncate { cascades } => return self.truncate(&table, cascades, self.via.clone(), span),
            Action::Refresh | Action::Create => {
                let query = table.refreshed_by.as_deref().unwrap_or_default();
                self.within(query, Via::View(table.name.clone()), span).statement_text();
                WriteKind::Delete
            }
            Action::Insert => {
                self.defaults(&table, &[], span);
                WriteKind::Insert { columns: Vec::new() }
            }
            Action::Update => {
                let names = tokens.iter().filter(|token| matches!(token.kind, Kind::Word | Kind::Quoted));
                let names: Vec<_> = names.map(|token| table.spelling(&self.dialect.name(*token))).collect();
                let named = table.columns.iter().filter(|column| names.contains(&column.name));
                WriteKind::Update(with_generated(
                    &table,
                    named.map(|column| (column.name.clone(), NewValue::Other)).collect(),
                ))
            }
            Action::Delete => WriteKind::Delete,
        };
        if matches!(target.action, Action::Update | Action::Delete) {
            self.read_whole(&table, span);
        }
        self.write(&table, kind, Lineage::default(), self.via.clone(), span);
    }

    /// `TRUNCATE` fires triggers of its own, and its `CASCADE` empties every table that refers to this one.
    fn truncate(&mut self, table: &Rc<Table>, cascades: bool, via: Via, span: Span) {
        let row = Lineage::default();
        let statement = self.statement.unwrap_or_default();
        let write = Write {
            table: table.clone(),
            kind: WriteKind::Delete,
            row: row.clone(),
            via,
            statement,
            span,
            fires_trigger: false,
        };
        self.gathered.changes += 1;
        if !self.record_write(write) {
            return;
        }
        for routine in table.routines.iter().filter(|routine| routine.on_truncate) {
            self.run_routine(routine, &Fired { table, row: &row }, span);
        }
        if cascades {
            for child in catalog::referrers(self.context.catalog, table) {
                self.truncate(&child, cascades, Via::Cascade, span);
            }
        }
    }

    /// PostgreSQL passes a write to a plain view on to the table behind it.
    pub fn write_behind(&mut self, view: &Table, kind: &WriteKind, span: Span) {
        let TableKind::View(text) = &view.kind else { return };
        let Ok(query) = ddl::view(view.dialect, text) else { return };
        let [item] = query.cores[0].from.as_slice() else { return };
        let Some(table) = item.table().and_then(|name| self.table(name)) else { return };
        let kind = match kind {
            WriteKind::Insert { .. } => WriteKind::Insert { columns: Vec::new() },
            WriteKind::Update(_) => {
                WriteKind::Update(table.columns.iter().map(|column| (column.name.clone(), NewValue::Other)).collect())
            }
            WriteKind::Delete => WriteKind::Delete,
        };
        self.write(&table, kind, Lineage::default(), Via::View(view.name.clone()), span);
    }
}
