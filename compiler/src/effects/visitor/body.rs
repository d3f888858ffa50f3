//! Visits the body of a PostgreSQL function or `DO` block. What cannot be read there is listed as [`OpaqueCode`].

use std::rc::Rc;

use super::Visitor;
use super::new_row::NewRowChanges;
use super::scope::Scope;
use crate::base::span::Span;
use crate::catalog::{Function, FunctionBody, Table, Volatility};
use crate::dialect::Dialect;
use crate::effects::{Impact, Lineage, OpaqueCode, Write};
use crate::sql::clock;
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::mentions::words;
use crate::sql::plpgsql::{self, BodyPart, PartPurpose};

impl Visitor<'_> {
    /// `description` names the function or its trigger in messages. `fired_by` is present for a trigger's function.
    pub(super) fn visit_body(
        &mut self,
        function: &Function,
        description: &str,
        fired_by: Option<&Write>,
    ) -> NewRowChanges {
        if !function.search_path.is_empty() {
            self.search_path.clone_from(&function.search_path);
        }
        self.has_time_type = function.has_time_type;
        match &function.body {
            FunctionBody::SelfContained => NewRowChanges::default(),
            FunctionBody::Source(source) => self.visit_source(source, description, function.volatility, fired_by),
            FunctionBody::Unreadable(text) => {
                self.visit_unreadable(text, description, function.volatility);
                NewRowChanges::unknown()
            }
        }
    }

    /// Visits code in SQL or PL/pgSQL.
    pub(super) fn visit_source(
        &mut self,
        source: &str,
        description: &str,
        volatility: Volatility,
        fired_by: Option<&Write>,
    ) -> NewRowChanges {
        let pieces = plpgsql::pieces(source);
        self.has_time_type |= Dialect::Postgres.tokens(source).any(|token| token.is_any(&clock::TIME_TYPES));
        let mut changes = NewRowChanges::default();
        for piece in &pieces {
            self.visit_piece(piece, fired_by, &mut changes);
        }
        if pieces.iter().any(|piece| piece.statement().is_none()) {
            self.visit_unreadable(&strings_for_dynamic_sql(&pieces), description, volatility);
        }
        changes
    }

    fn visit_piece(&mut self, piece: &BodyPart, fired_by: Option<&Write>, changes: &mut NewRowChanges) {
        let start = self.mark();
        self.visit_embedded_sql(&piece.sql, fired_by);
        match piece.role {
            PartPurpose::Condition => self.make_decisive(start),
            PartPurpose::Message => self.discard_transaction_values(start),
            PartPurpose::Return => changes.add_return(piece),
            PartPurpose::Dynamic => {
                if let Some(statement) = piece.constant_statement() {
                    self.visit_embedded_sql(&statement, None);
                }
            }
            PartPurpose::Statement => {}
        }
        let uses_time = !self.transaction_values_since(start).is_empty();
        if uses_time && fired_by.is_some() && changes.only_advances_stamp(piece) {
            self.discard_transaction_values(start);
        }
        let is_stamp = uses_time && self.transaction_values_since(start).iter().all(|value| !value.is_decisive);
        changes.add_assignments(piece, is_stamp);
        if uses_time && gives_bare_value(piece) {
            for target in piece.targets.iter().filter(|target| !changes.is_new_row(&target.name)) {
                self.clock_variables.push(match &target.field {
                    Some(field) => format!("{}.{field}", target.name),
                    None => target.name.clone(),
                });
            }
        }
    }

    fn visit_embedded_sql(&mut self, sql: &str, fired_by: Option<&Write>) {
        let clock_variables = self.clock_variables.clone();
        let site = self.site;
        let mut visitor = self.nested(sql, self.via.clone(), site);
        visitor.clock_variables = clock_variables;
        if let Some(write) = fired_by {
            visitor.scopes.push(Scope::of_trigger(&write.table, &write.lineage, site));
        }
        visitor.visit_text();
    }

    /// Lists code of which only some text is known. It counts as reading all of every table that this names.
    pub(super) fn visit_unreadable(&mut self, text: &str, description: &str, volatility: Volatility) {
        const WRITING_VERBS: [&str; 9] =
            ["insert", "update", "delete", "merge", "truncate", "copy", "drop", "alter", "refresh"];
        let named = self.read_named_tables(text, self.site);
        match volatility {
            Volatility::Immutable => {}
            Volatility::Stable => {
                self.add_opaque(OpaqueCode::new(description.to_owned(), Impact::ReadsAnyTable, self.site));
            }
            Volatility::Volatile => {
                let has_writing_verb = words(text).any(|word| WRITING_VERBS.contains(&word.to_lowercase().as_str()));
                self.add_opaque(OpaqueCode {
                    written_tables: if has_writing_verb { named } else { Vec::new() },
                    assigned_columns: assigned_columns(text),
                    ..OpaqueCode::new(description.to_owned(), Impact::Anything, self.site)
                });
            }
        }
    }

    /// Lists a read of every table whose name is a word of some text, and returns those tables.
    pub(super) fn read_named_tables(&mut self, text: &str, site: Span) -> Vec<Rc<Table>> {
        let tables = self.named_tables(text);
        for table in &tables {
            self.read_whole_table(table, site);
        }
        tables
    }

    pub(super) fn named_tables(&self, text: &str) -> Vec<Rc<Table>> {
        let is_named = |table: &Rc<Table>| {
            let is_one_word = words(&table.name).count() == 1;
            words(text).any(|word| word.eq_ignore_ascii_case(&table.name))
                || (!is_one_word && text.contains(&table.name))
        };
        self.catalog().tables().into_iter().filter(is_named).collect()
    }

    pub(super) fn read_whole_table(&mut self, table: &Rc<Table>, site: Span) {
        self.visit_view(table, &[], site);
        let read = self.whole_read(table, Lineage::default(), site);
        self.found.effects.reads.push(read);
    }
}

/// The names before `=` in the `SET` lists of some pieces of SQL.
fn assigned_columns(text: &str) -> Vec<String> {
    let tokens = Dialect::Postgres.significant(text, Span::new(0, text.len()));
    let mut columns = Vec::new();
    let mut is_in_list = false;
    for window in tokens.windows(3) {
        let [before, name, after] = window else { continue };
        is_in_list = before.is("SET") || (is_in_list && !before.is("WHERE"));
        if is_in_list && before.is_any(&["SET", ","]) && after.is("=") {
            columns.push(Dialect::Postgres.name(*name));
        }
    }
    columns
}

/// Whether a piece is a query whose results are not packed into a row, a document or a text, as for a log.
fn gives_bare_value(piece: &BodyPart) -> bool {
    let packs = |token: &Token| {
        let builds_json = token.kind == TokenKind::Word && token.text.to_lowercase().contains("_build_");
        builds_json || token.is_any(&["ROW", "hstore", "format", "concat", "concat_ws"])
    };
    !piece.tokens().iter().any(|token| packs(token) || token.is("RETURNING"))
}

/// The strings that may end up in a dynamic statement: its own, and those that are given to variables.
fn strings_for_dynamic_sql(pieces: &[BodyPart]) -> String {
    let mut strings = Vec::new();
    for piece in pieces {
        if piece.role == PartPurpose::Dynamic || piece.targets.iter().any(|target| target.field.is_none()) {
            strings.extend(
                piece.tokens().iter().filter(|token| token.kind == TokenKind::String).map(plpgsql::string_value),
            );
        }
    }
    strings.join(" ")
}
