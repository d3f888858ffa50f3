//! Walks the body of a PostgreSQL function. What cannot be read there is listed as [`OpaqueCode`].

use std::rc::Rc;

use super::new_row::RowChanges;
use super::scope::Scope;
use super::walker::Visitor;
use super::{Impact, Lineage, OpaqueCode};
use crate::base::span::Span;
use crate::catalog::{Body, Function, Table, Volatility};
use crate::dialect::Dialect;
use crate::sql::clock;
use crate::sql::lexer::{Kind, Token};
use crate::sql::mentions::words;
use crate::sql::plpgsql::{self, Piece, Role};

/// The row that fired a trigger.
pub struct Fired<'a> {
    pub table: &'a Rc<Table>,
    pub row: &'a Lineage,
}

impl Visitor<'_> {
    /// `what` names the function or its trigger in a message.
    pub fn body(&mut self, function: &Function, what: &str, fired: Option<&Fired>) -> RowChanges {
        if !function.search_path.is_empty() {
            self.search_path.clone_from(&function.search_path);
        }
        self.has_time_type = function.has_time_type;
        let (changes, unread) = match &function.body {
            Body::SelfContained => return RowChanges::default(),
            Body::Source(source) => self.source(source, fired),
            Body::Unreadable(text) => (RowChanges::unknown(), Some(text.clone())),
        };
        if let Some(text) = unread {
            self.unread(&text, what, function.volatility);
        }
        changes
    }

    /// Also gives the strings from which it builds SQL, if it does.
    pub fn source(&mut self, source: &str, fired: Option<&Fired>) -> (RowChanges, Option<String>) {
        let pieces = plpgsql::pieces(source);
        self.has_time_type |= Dialect::Postgres.tokens(source).any(|token| token.is_any(&clock::TIME_TYPES));
        let mut changes = RowChanges::default();
        let mut is_dynamic = false;
        for piece in &pieces {
            let mark = self.mark();
            self.piece(&piece.sql, fired);
            match piece.role {
                Role::Condition => self.decided_by(mark),
                Role::Message => self.forget_moments(mark),
                Role::Return => changes.note_return(piece),
                Role::Dynamic => match piece.constant_statement() {
                    Some(statement) => self.piece(&statement, None),
                    None => is_dynamic = true,
                },
                Role::Statement => {}
            }
            let is_time = !self.moments_since(mark).is_empty();
            if is_time && fired.is_some() && changes.only_advances(piece) {
                self.forget_moments(mark);
            }
            changes.note_assignments(piece, is_time && self.moments_since(mark).iter().all(|moment| !moment.decides));
            if is_time && gives_bare_value(piece) {
                for target in piece.targets.iter().filter(|target| !changes.is_new_row(&target.name)) {
                    self.clock_variables.push(match &target.field {
                        Some(field) => format!("{}.{field}", target.name),
                        None => target.name.clone(),
                    });
                }
            }
        }
        (changes, is_dynamic.then(|| strings_for_sql(&pieces)))
    }

    fn piece(&mut self, sql: &str, fired: Option<&Fired>) {
        let clock_variables = self.clock_variables.clone();
        let site = self.site;
        let mut walker = self.within(sql, self.via.clone(), site);
        walker.clock_variables = clock_variables;
        walker.scopes.extend(fired.map(|fired| Scope::of_trigger(fired.table, fired.row, site)));
        walker.statement_text();
    }

    /// For code of which only some text is known. It counts as reading all of every table that this names.
    pub fn unread(&mut self, text: &str, what: &str, volatility: Volatility) {
        const CHANGES: [&str; 9] =
            ["insert", "update", "delete", "merge", "truncate", "copy", "drop", "alter", "refresh"];
        let named = self.read_named(text, self.site);
        let changes_rows = words(text).any(|word| CHANGES.contains(&word.to_lowercase().as_str()));
        match volatility {
            Volatility::Immutable => {}
            Volatility::Stable => self.note_opaque(what.to_owned(), Impact::ReadsAnyTable, Vec::new(), self.site),
            Volatility::Volatile => {
                let written = if changes_rows { named } else { Vec::new() };
                self.note_opaque(what.to_owned(), Impact::Anything, written, self.site);
                if let Some(code) = self.gathered.effects.opaque.last_mut() {
                    code.assigned = assigned_columns(text);
                }
            }
        }
    }

    /// Lists a read of every table whose name is a word of some text, and gives those tables.
    pub fn read_named(&mut self, text: &str, site: Span) -> Vec<Rc<Table>> {
        let tables = self.named_tables(text);
        for table in &tables {
            self.read_whole(table, site);
        }
        tables
    }

    pub fn named_tables(&self, text: &str) -> Vec<Rc<Table>> {
        let is_named = |table: &Rc<Table>| {
            let is_one_word = words(&table.name).count() == 1;
            words(text).any(|word| word.eq_ignore_ascii_case(&table.name))
                || (!is_one_word && text.contains(&table.name))
        };
        self.context.catalog.tables().into_iter().filter(is_named).collect()
    }

    pub fn read_whole(&mut self, table: &Rc<Table>, site: Span) {
        self.read_view(table, &[], site);
        let read = self.read_of(table, Lineage::default(), site);
        self.gathered.effects.reads.push(read);
    }

    pub fn note_opaque(&mut self, what: String, reach: Impact, written: Vec<Rc<Table>>, span: Span) {
        self.gathered.random_calls += usize::from(reach >= Impact::ChangesNamedTables);
        self.gathered.effects.opaque.push(OpaqueCode { what, reach, written, assigned: Vec::new(), span });
    }
}

/// The names before `=` in the `SET` lists of some pieces of SQL.
fn assigned_columns(text: &str) -> Vec<String> {
    let dialect = Dialect::Postgres;
    let tokens = dialect.significant(text, Span::new(0, text.len()));
    let mut columns = Vec::new();
    let mut is_in_list = false;
    for three in tokens.windows(3) {
        is_in_list = three[0].is("SET") || (is_in_list && !three[0].is("WHERE"));
        if is_in_list && three[0].is_any(&["SET", ","]) && three[2].is("=") {
            columns.push(dialect.name(three[1]));
        }
    }
    columns
}

/// Whether a piece is a query whose results are not packed into a row, a document or a text, as for a log.
fn gives_bare_value(piece: &Piece) -> bool {
    let tokens = piece.tokens();
    let packs = |token: &Token| {
        let builds_json = token.kind == Kind::Word && token.text.to_lowercase().contains("_build_");
        builds_json || token.is_any(&["ROW", "hstore", "format", "concat", "concat_ws"])
    };
    !tokens.iter().any(|token| packs(token) || token.is("RETURNING"))
}

/// The strings that may end up in a dynamic statement: its own, and those that are given to variables.
fn strings_for_sql(pieces: &[Piece]) -> String {
    let mut strings = Vec::new();
    for piece in pieces {
        if piece.role == Role::Dynamic || piece.targets.iter().any(|target| target.field.is_none()) {
            let tokens = Dialect::Postgres.tokens(&piece.sql).filter(|token| token.kind == Kind::String);
            strings.extend(tokens.map(|token| plpgsql::string_value(&token)));
        }
    }
    strings.join(" ")
}
