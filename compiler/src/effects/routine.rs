//! Looks inside PostgreSQL's functions, as far as their text shows: the tables that they name, the statements that
//! can be outlined, and what they assign to `NEW`. Dynamic SQL and other languages stay unseen, with a warning.

use std::rc::Rc;

use super::change::with_generated;
use super::scope::Scope;
use super::walker::Walker;
use super::{NewValue, Row, Via, WriteKind};
use crate::catalog::{Routine, Table};
use crate::diagnostic::Span;
use crate::sql::lexer::{Kind, Token};
use crate::sql::{Dialect, Sql, outline};

impl Routine {
    pub(crate) fn answers(&self, write: &WriteKind) -> bool {
        match write {
            WriteKind::Insert { .. } => self.on_insert,
            WriteKind::Update(_) => self.on_update,
            WriteKind::Delete => self.on_delete,
        }
    }
}

impl Walker<'_> {
    /// A function counts as reading all of every table that it names.
    pub fn read_by_function(&mut self, function: &str, span: Span) {
        let Some(text) = self.context.catalog.function_text(function) else { return };
        self.read_named(
            &Dialect::Postgres.significant(&text, Span::new(0, text.len())),
            &Via::View(format!("{function}()")),
            span,
        );
        self.gathered.effects.unseen.push((format!("function `{function}`"), span));
    }

    fn read_named(&mut self, tokens: &[Token], via: &Via, span: Span) {
        // A table may also be named inside the text of a dynamic statement: `EXECUTE`, or another language's like.
        let is_dynamic =
            tokens.iter().any(|token| token.kind == Kind::Word && token.text.to_lowercase().contains("exec"));
        let words = tokens.iter().flat_map(|token| match token.kind {
            Kind::String if !is_dynamic => Vec::new(),
            Kind::String => token.text.split(|c: char| !c.is_alphanumeric() && c != '_').map(str::to_owned).collect(),
            _ => vec![Dialect::Postgres.name(*token)],
        });
        let words: Vec<_> = words.collect();
        for table in self.context.catalog.tables().into_iter().filter(|table| words.contains(&table.name)) {
            self.read_view(&table, &[], span);
            self.gathered
                .effects
                .reads
                .push(super::Read { via: via.clone(), ..self.read_of(&table, Row::default(), span) });
        }
    }

    /// The reads of these triggers count as the statement's own, since an `AFTER` trigger sees all that it has done.
    pub fn run_routines(&mut self, table: &Rc<Table>, kind: &WriteKind, row: &Row, via: &Via, span: Span) {
        for routine in table.routines.iter().filter(|routine| routine.answers(kind)) {
            self.gathered.effects.unseen.push((format!("{} of `{}`", routine.name, table.sql()), span));
            let own = Via::Trigger(routine.name.trim_start_matches("trigger ").trim_matches('`').to_owned());
            let text = routine
                .function
                .as_ref()
                .filter(|_| own != *via)
                .and_then(|function| self.context.catalog.function_text(function));
            let Some(sql) = text.map(|text| Sql::generated(Dialect::Postgres, &text, span)) else { continue };
            let tokens = sql.tokens();
            let assigns = |words: &[Token]| {
                words[0].is_any(&[";", "BEGIN", "THEN", "ELSE", "LOOP", "INTO"])
                    && words[1].is("new")
                    && words[2].is(".")
                    && (words[0].is("INTO") || words[4].is_any(&[":", "="]))
            };
            let assigned: Vec<_> = tokens
                .windows(5)
                .filter(|words| assigns(words))
                .map(|words| (table.spelling(&sql.dialect.name(words[3])), NewValue::Other))
                .collect();
            if matches!(kind, WriteKind::Update(_)) && !assigned.is_empty() {
                self.write(table, WriteKind::Update(with_generated(table, assigned)), row.clone(), own.clone(), span);
            }
            for part in tokens.split(|token| token.is(";")) {
                let Some(start) = part.iter().position(|token| {
                    token.is_any(&["INSERT", "UPDATE", "DELETE", "SELECT", "PERFORM", "WITH", "EXECUTE"])
                }) else {
                    continue;
                };
                match outline::statement(&sql, part[start].span.to(part[part.len() - 1].span)) {
                    Ok(statement) => {
                        let mut walker = self.inside(table, &sql.text, own.clone(), span);
                        walker.scopes.push(Scope::of_trigger(table, row, span));
                        walker.statement(&statement);
                    }
                    Err(_) => self.read_named(&part[start..], &own, span),
                }
            }
        }
    }
}
