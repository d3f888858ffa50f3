//! Visits a statement of any kind from its text. One that cannot be outlined is taken by its tokens: it reads all of
//! every table that it names, and writes any row of those that it writes.

use std::rc::Rc;

use super::Visitor;
use super::function::Invocation;
use crate::base::span::Span;
use crate::catalog::{self, Table, Volatility};
use crate::effects::{ColumnChange, Impact, Lineage, OpaqueCode, Via, Write, WriteKind};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::mentions::{self, WriteVerb, WrittenTable};
use crate::sql::tree::Statement;
use crate::sql::{Sql, outline, plpgsql};

impl Visitor<'_> {
    /// Visits the whole of the visitor's text as one statement.
    pub fn visit_text(&mut self) {
        let sql = Sql::generated(self.dialect, self.text, self.site);
        let tokens = sql.tokens();
        let Some(first) = tokens.first() else { return };
        let site = self.locate(first.span);
        match ddl::classify(&sql) {
            StatementKind::Maintenance => self.visit_maintenance(&tokens, site),
            StatementKind::Vacuum | StatementKind::Pragma(_) | StatementKind::Transaction => {}
            StatementKind::Rows => match outline::statement(&sql, sql.whole()) {
                Ok(statement) if self.knows_target(&statement) => self.reborrow().visit_statement(&statement),
                _ => self.visit_tokens(sql.whole()),
            },
            StatementKind::Code if first.is("DO") => self.visit_do_block(&tokens, site),
            StatementKind::Code | StatementKind::Bulk => self.visit_tokens(sql.whole()),
            StatementKind::CreateTable(_, Some(query)) => {
                self.visit_tokens(query);
                let head_length = tokens.partition_point(|token| token.span.start < query.start);
                self.visit_schema_change(&tokens[..head_length], site);
            }
            StatementKind::CreateTable(..)
            | StatementKind::DropTable(_)
            | StatementKind::RenameTable(..)
            | StatementKind::Schema(_) => self.visit_schema_change(&tokens, site),
            StatementKind::Attach | StatementKind::Other => {
                let code = OpaqueCode::new(format!("`{}`", first.text.to_uppercase()), Impact::Anything, site);
                self.add_opaque(OpaqueCode { written_tables: self.mentioned_tables(&tokens), ..code });
            }
        }
    }

    fn visit_maintenance(&mut self, tokens: &[Token], site: Span) {
        let has = |word| tokens.iter().any(|token| token.is(word));
        if !self.is_job_sql() && has("search_path") {
            let description = format!("SQL under another search path{}", self.via);
            self.add_opaque(OpaqueCode::new(description, Impact::Anything, site));
        } else if tokens[0].is("SET") && has(".") {
            // A name with a dot is a setting of the user's own.
            self.found.effects.changes_setting.get_or_insert(site);
        }
    }

    fn knows_target(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Select(_) => true,
            Statement::Change(change) => change.target.table().is_some_and(|name| self.table(name).is_some()),
        }
    }

    fn visit_do_block(&mut self, tokens: &[Token], site: Span) {
        const DESCRIPTION: &str = "the `DO` block";
        let mut visitor = self.nested("", self.via.clone(), site);
        if let Some(body) = plpgsql::block_body(tokens) {
            visitor.visit_source(&plpgsql::string_value(&body), DESCRIPTION, Volatility::Volatile, None);
        } else {
            let words: Vec<_> = tokens.iter().map(|token| token.text).collect();
            visitor.visit_unreadable(&words.join(" "), DESCRIPTION, Volatility::Volatile);
        }
    }

    fn visit_schema_change(&mut self, tokens: &[Token], site: Span) {
        let tables = self.mentioned_tables(tokens);
        self.found.effects.altered_tables.extend(tables);
        if !self.is_job_sql() {
            let description = format!("a change of the schema{}", self.via);
            self.add_opaque(OpaqueCode::new(description, Impact::ChangesNamedTables, site));
        }
    }

    fn mentioned_tables(&self, tokens: &[Token]) -> Vec<Rc<Table>> {
        mentions::mentions(self.dialect, tokens).iter().filter_map(|mention| self.table(&mention.name)).collect()
    }

    /// Visits a part of the text by its tokens alone.
    pub(super) fn visit_tokens(&mut self, part: Span) {
        let tokens = self.dialect.significant(self.text, part);
        let targets = mentions::targets(self.dialect, &tokens);
        let start = self.mark();
        self.visit_mentions(&tokens, &targets, part);
        if let Some(sample) = tokens.iter().find(|token| token.is("TABLESAMPLE")) {
            self.add_random_call(self.locate(sample.span));
        }
        self.follow_operators(part);
        self.follow_casts_to(part);
        self.find_clock(part);
        if tokens.iter().any(|token| token.is_any(&["<", "<=", ">", ">=", "BETWEEN"])) {
            self.make_decisive(start);
        }
        for target in &targets {
            self.visit_target(target, &tokens);
        }
    }

    /// Takes each name that is not written to for a table that is read, or for a call.
    fn visit_mentions(&mut self, tokens: &[Token], targets: &[WrittenTable], part: Span) {
        // No table is named before one of these words.
        let keyword = tokens.iter().find(|token| token.is_any(&["FROM", "TABLE", "USING", "UPDATE", "COPY", "IN"]));
        for mention in mentions::mentions(self.dialect, tokens) {
            let name = &mention.name;
            if targets.iter().any(|target| target.table.span == name.span) {
                continue;
            }
            if keyword.is_some_and(|keyword| keyword.span < name.span)
                && let Some(table) = self.table(name)
            {
                self.read_whole_table(&table, self.locate(name.span));
            }
            let call = Invocation {
                schema: name.schema.as_deref(),
                name: &name.name,
                argument_count: None,
                has_column: false,
                span: Span::new(name.span.start, part.end),
            };
            if mention.is_call && self.follow_call(&call) {
                self.add_random_call(self.locate(name.span));
            }
        }
    }

    /// Lists the write to a table that the tokens name as a target.
    fn visit_target(&mut self, target: &WrittenTable, tokens: &[Token]) {
        let span = self.locate(target.table.span);
        let table = if target.action == WriteVerb::Create { None } else { self.table(&target.table) };
        let Some(table) = table else {
            // The job is yet to make this table, or it is temporary, or it is on the search path of a caller.
            if !self.is_job_sql() {
                let description = format!("a write to `{}`{}", target.table, self.via);
                self.add_opaque(OpaqueCode::new(description, Impact::ChangesNamedTables, span));
            }
            return;
        };
        if matches!(target.action, WriteVerb::Truncate { .. } | WriteVerb::Refresh) {
            self.found.effects.truncations.push(span);
        }
        let kind = match target.action {
            WriteVerb::Truncate { cascades } => {
                self.visit_truncate(self.new_write(&table, WriteKind::Delete, Lineage::default(), span), cascades);
                return;
            }
            WriteVerb::Refresh | WriteVerb::Create => {
                let query = table.refreshed_by.as_deref().unwrap_or_default();
                self.nested(query, Via::View(table.name.clone()), span).visit_text();
                WriteKind::Delete
            }
            WriteVerb::Insert => {
                self.visit_defaults(&table, &[], span);
                WriteKind::Insert { columns: Vec::new() }
            }
            WriteVerb::Update => {
                self.read_whole_table(&table, span);
                self.update_of_named_columns(&table, tokens)
            }
            WriteVerb::Delete => {
                self.read_whole_table(&table, span);
                WriteKind::Delete
            }
        };
        self.follow_write(self.new_write(&table, kind, Lineage::default(), span));
    }

    fn update_of_named_columns(&self, table: &Table, tokens: &[Token]) -> WriteKind {
        let names = tokens.iter().filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::Quoted));
        let names: Vec<_> = names.map(|token| table.spelling(&self.dialect.name(*token))).collect();
        let named = table.columns.iter().filter(|column| names.contains(&column.name));
        WriteKind::update(table, named.map(|column| ColumnChange::unknown(&column.name)).collect())
    }

    /// `TRUNCATE` fires triggers of its own, and its `CASCADE` empties every table that refers to this one.
    fn visit_truncate(&mut self, delete: Write, cascades: bool) {
        self.found.write_count += 1;
        if !self.add_write(&delete) {
            return;
        }
        for routine in delete.table.routines.iter().filter(|routine| routine.on_truncate) {
            self.visit_routine(routine, &delete);
        }
        if cascades {
            for child in catalog::referrers(self.catalog(), &delete.table) {
                self.visit_truncate(Write { table: child, via: Via::Cascade, ..delete.clone() }, cascades);
            }
        }
    }
}
