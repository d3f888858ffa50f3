//! Lists the statements that a block can run.

use std::collections::BTreeSet;

use crate::base::span::Span;
use crate::catalog::{Catalog, FunctionBody};
use crate::dialect::Dialect;
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::mentions::{self, words};
use crate::sql::plpgsql;

/// What a block runs, in itself and in the `DO` blocks and functions that it calls.
#[derive(Default)]
pub struct Script {
    pub statements: Vec<Sql>,
    pub opaque_code: Vec<OpaqueText>,
    /// The names of the functions whose code has been added.
    called: BTreeSet<String>,
}

/// Code that cannot be read, of which only the words are known.
pub struct OpaqueText {
    text: String,
    /// The statement that runs it.
    pub span: Span,
}

impl OpaqueText {
    pub fn has_any(&self, wanted: &[&str]) -> bool {
        words(&self.text).any(|word| wanted.iter().any(|wanted| wanted.eq_ignore_ascii_case(word)))
    }
}

impl Script {
    pub fn of(catalog: &dyn Catalog, block: &Sql) -> Self {
        let mut script = Self { statements: block.statements(), ..Self::default() };
        let mut next = 0;
        while let Some(sql) = script.statements.get(next).cloned() {
            script.add_code_of(catalog, &sql);
            next += 1;
        }
        script
    }

    /// Adds the body of a statement that is a `DO` block, and those of the functions that it calls.
    fn add_code_of(&mut self, catalog: &dyn Catalog, sql: &Sql) {
        if !matches!(ddl::classify(sql), StatementKind::Rows | StatementKind::Code) {
            return;
        }
        let tokens = sql.tokens();
        let span = sql.locate(tokens[0].span);
        if tokens[0].is("DO") {
            match plpgsql::block_body(&tokens) {
                Some(body) => self.add_source(&plpgsql::string_value(&body), span),
                None => self.opaque_code.push(OpaqueText { text: sql.text.clone(), span }),
            }
        }
        for call in mentions::mentions(sql.dialect, &tokens).into_iter().filter(|mention| mention.is_call) {
            let name = call.name.name.to_lowercase();
            if !self.called.insert(name.clone()) {
                continue;
            }
            for function in catalog.functions(&name) {
                match &function.body {
                    FunctionBody::Source(source) => self.add_source(source, span),
                    FunctionBody::Unreadable(text) => {
                        self.opaque_code.push(OpaqueText { text: format!("{text} {}", sql.text), span })
                    }
                    FunctionBody::SelfContained => {}
                }
            }
        }
    }

    fn add_source(&mut self, source: &str, span: Span) {
        for piece in plpgsql::pieces(source) {
            let text = piece.statement();
            match text {
                Some(text) => self.statements.push(Sql::generated(Dialect::Postgres, &text, span)),
                None => self.opaque_code.push(OpaqueText { text: source.to_owned(), span }),
            }
        }
    }
}
