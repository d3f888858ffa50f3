//! The objects whose definitions the catalog may show wrongly, since it has not seen all that the job's DDL does to them.

use std::collections::BTreeSet;

use crate::base::quote;
use crate::catalog::Catalog;
use crate::dialect::Dialect;
use crate::effects::{Effects, Impact};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::{Sql, mentions};

#[derive(Clone, Default)]
pub(crate) struct Doubts {
    /// In lower case.
    names: BTreeSet<String>,
    pub is_about_anything: bool,
}

impl Doubts {
    /// Adds all that a statement of DDL may change.
    pub fn add_statement(&mut self, sql: &Sql) {
        const UNUSED_ONCE_DROPPED: [&str; 6] = ["FUNCTION", "PROCEDURE", "AGGREGATE", "TYPE", "DOMAIN", "SEQUENCE"];
        let tokens = sql.tokens();
        let is_about = |objects: &[&str]| tokens.get(1).is_some_and(|second| second.is_any(objects));
        // A view or the like that is dropped no longer keeps its tables from changing.
        let frees_others = tokens[0].is("DROP") && !is_about(&UNUSED_ONCE_DROPPED);
        self.is_about_anything |=
            frees_others || cascades(sql) || is_about(&["EXTENSION", "SCHEMA", "CAST", "OPERATOR"]);
        self.add_names(sql);
    }

    /// Adds all that a text names. A keyword is only taken for a name if a statement is about a table that has it.
    pub fn add_names(&mut self, sql: &Sql) {
        let is_keyword = |word: &str| word.is_ascii() && quote::ident(word) != word;
        let names = mentions::mentions(sql.dialect, &sql.tokens()).into_iter().map(|mention| mention.name);
        let names =
            names.filter(|name| !is_keyword(name.span.of(&sql.text)) || sql.text[name.span.start..].starts_with('"'));
        self.names.extend(names.map(|name| name.name.to_lowercase()));
        match ddl::classify(sql) {
            StatementKind::CreateTable(table, _)
            | StatementKind::DropTable(table)
            | StatementKind::Schema(Some(table)) => {
                self.add_name(&table.name);
            }
            StatementKind::RenameTable(table, new_name) => {
                self.add_name(&table.name);
                self.add_name(&new_name);
            }
            _ => {}
        }
    }

    pub fn add_name(&mut self, name: &str) {
        self.names.insert(name.to_lowercase());
    }

    /// Whether a text may be about one of these objects.
    pub fn cover(&self, dialect: Dialect, text: &str) -> bool {
        let has_name = |text: &str| dialect.names(text).iter().any(|name| self.names.contains(&name.to_lowercase()));
        // A function is given a table or a sequence as a string with its name.
        let is_name_in_call = |pair: &[Token]| {
            pair[0].is("(")
                && pair[1].kind == TokenKind::String
                && !pair[1].text.contains(' ')
                && has_name(pair[1].text.trim_matches('\''))
        };
        self.is_about_anything
            || (!self.names.is_empty()
                && (has_name(text) || dialect.significant_tokens(text).windows(2).any(is_name_in_call)))
    }
}

/// Whether a statement drops whatever depends on something.
pub(crate) fn cascades(sql: &Sql) -> bool {
    sql.tokens().windows(2).any(|pair| pair[1].is("CASCADE") && !pair[0].is_any(&["DELETE", "UPDATE"]))
}

/// Whether a query or a `CALL` reaches a function that may run DDL.
pub(crate) fn calls_ddl(catalog: &dyn Catalog, sql: &Sql) -> bool {
    if !sql.tokens().first().is_some_and(|first| first.is_any(&["SELECT", "CALL"])) {
        return false;
    }
    let effects = Effects::of_text(catalog, sql, true);
    !effects.altered_tables.is_empty() || effects.first_opaque(Impact::ChangesNamedTables).is_some()
}
