//! Finds the PL/pgSQL and SQL that a statement of PostgreSQL's runs beside its own text.

use std::collections::BTreeSet;

use crate::catalog::{Catalog, FunctionBody};
use crate::dialect::Dialect;
use crate::sql::{Sql, plpgsql};

/// The body of a `DO` block, and those of the functions and procedures that the statement calls, however indirectly.
pub(crate) fn bodies(catalog: &dyn Catalog, sql: &Sql) -> Vec<String> {
    let mut bodies: Vec<_> = plpgsql::block_body(&sql.tokens()).iter().map(plpgsql::string_value).collect();
    let mut pending = called_names(bodies.first().unwrap_or(&sql.text));
    let mut seen = BTreeSet::new();
    while let Some(name) = pending.pop() {
        for function in catalog.functions(&name).iter().filter(|_| !seen.contains(&name)) {
            if let FunctionBody::Source(body) = &function.body {
                pending.extend(called_names(body));
                bodies.push(body.clone());
            }
        }
        seen.insert(name);
    }
    bodies
}

/// The names before a parenthesis, but not those that DDL or an `INSERT` is about.
fn called_names(text: &str) -> Vec<String> {
    let tokens = Dialect::Postgres.significant_tokens(text);
    let calls = tokens.windows(3).filter(|three| {
        three[1].is_identifier() && three[2].is("(") && !three[0].is_any(&["FUNCTION", "PROCEDURE", "EXISTS", "INTO"])
    });
    calls.map(|three| Dialect::Postgres.name(three[1])).collect()
}

/// Whether a body has a `COMMIT` or a `ROLLBACK` of its own.
pub(crate) fn ends_transaction(body: &str) -> bool {
    Dialect::Postgres.significant_tokens(body).windows(3).any(|three| {
        three[0].is_any(&[";", "BEGIN", "LOOP", "THEN", "ELSE"])
            && three[1].is_any(&["COMMIT", "ROLLBACK"])
            && three[2].is_any(&[";", "AND"])
    })
}
