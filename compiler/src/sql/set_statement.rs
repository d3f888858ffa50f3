//! Reads the statements that give a setting a value: PostgreSQL's `SET` and `RESET`, and SQLite's `PRAGMA`.

use super::lexer::{Token, TokenKind};
use super::mentions::skip_words;
use super::parentheses::split_at_commas;
use super::{Sql, plpgsql};
use crate::dialect::Dialect;

#[derive(Debug, PartialEq)]
pub(crate) struct SetStatement {
    /// In lower case. It is `all` for `RESET ALL`.
    pub name: String,
    /// Those between the commas. There are none for a reset, or for a pragma that only asks.
    pub values: Vec<String>,
    /// Whether it ends with its transaction.
    pub is_local: bool,
}

impl SetStatement {
    /// Absent for any other statement, and for `SET CONSTRAINTS` and `SET TRANSACTION`.
    pub fn of(sql: &Sql) -> Option<Self> {
        let tokens = sql.tokens();
        match sql.dialect {
            Dialect::Sqlite => Self::of_pragma(&tokens),
            Dialect::Postgres => Self::of_set(&tokens).or_else(|| Self::of_call(&tokens)),
        }
    }

    fn of_pragma(tokens: &[Token]) -> Option<Self> {
        let (name, rest) = match tokens {
            [pragma, ..] if !pragma.is("PRAGMA") => return None,
            [_, _, dot, name, rest @ ..] if dot.is(".") => (name, rest),
            [_, name, rest @ ..] => (name, rest),
            _ => return None,
        };
        let written: Vec<_> = rest.iter().filter(|token| !token.is_any(&["=", "(", ")"])).copied().collect();
        let values = if written.is_empty() { Vec::new() } else { vec![value(Dialect::Sqlite, &written)] };
        Some(Self { name: Dialect::Sqlite.name(*name).to_lowercase(), values, is_local: false })
    }

    fn of_set(tokens: &[Token]) -> Option<Self> {
        if !tokens.first()?.is_any(&["SET", "RESET"]) {
            return None;
        }
        let rest = &tokens[skip_words(tokens, 1, &["LOCAL", "SESSION"])..];
        let equals = rest.iter().position(|token| token.is_any(&["=", "TO"]));
        let (name, written) = match (rest, equals) {
            ([first, ..], _) if first.is_any(&["CONSTRAINTS", "TRANSACTION", "CHARACTERISTICS"]) => return None,
            ([first, zone, written @ ..], _) if first.is("TIME") && zone.is("ZONE") => ("timezone".to_owned(), written),
            (_, Some(equals)) => (value(Dialect::Postgres, &rest[..equals]).to_lowercase(), &rest[equals + 1..]),
            ([first, written @ ..], _) if first.is_any(&["ROLE", "AUTHORIZATION"]) => ("role".to_owned(), written),
            ([first, written @ ..], _) if first.is("SCHEMA") => ("search_path".to_owned(), written),
            ([first, written @ ..], _) if first.is("NAMES") => ("client_encoding".to_owned(), written),
            _ if tokens[0].is("RESET") => (value(Dialect::Postgres, rest).to_lowercase(), &[][..]),
            _ => return None,
        };
        let values = match written {
            [word] if word.is("DEFAULT") || (word.is("LOCAL") && name == "timezone") => Vec::new(),
            _ => split_at_commas(written).into_iter().map(|item| value(Dialect::Postgres, item)).collect(),
        };
        Some(Self { name, values, is_local: tokens[1..].first().is_some_and(|word| word.is("LOCAL")) })
    }

    /// `SELECT pg_catalog.set_config('search_path', '', false)`, as `pg_dump` writes it.
    fn of_call(tokens: &[Token]) -> Option<Self> {
        let [select, ..] = tokens else { return None };
        let [function, _, name, _, text, _, is_local, _] = &tokens[skip_words(tokens, 1, &["pg_catalog", "."])..]
        else {
            return None;
        };
        let has_constants =
            name.kind == TokenKind::String && text.kind == TokenKind::String && is_local.is_any(&["true", "false"]);
        if !select.is("SELECT") || !function.is("set_config") || !has_constants {
            return None;
        }
        let (name, text) = (plpgsql::string_value(name), plpgsql::string_value(text));
        Some(Self { name: name.to_lowercase(), values: vec![text], is_local: is_local.is("true") })
    }
}

/// The text that some tokens spell together, as those of `-1` or `app.tenant` do.
fn value(dialect: Dialect, tokens: &[Token]) -> String {
    let spelt = |token: &Token| match token.kind {
        TokenKind::String => plpgsql::string_value(token),
        TokenKind::Word | TokenKind::Quoted => dialect.name(*token),
        _ => token.text.to_owned(),
    };
    tokens.iter().map(spelt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::span::Span;

    fn read(dialect: Dialect, text: &str) -> Option<String> {
        let SetStatement { name, values, is_local } =
            SetStatement::of(&Sql::generated(dialect, text, Span::default()))?;
        Some(format!("{}{name}={}", if is_local { "local " } else { "" }, values.join("|")))
    }

    #[test]
    fn each_way_to_set_something_gives_its_name_and_values() {
        for (text, wanted) in [
            (r#"SET search_path TO Shop, "Old", 'x'"#, Some("search_path=shop|Old|x")),
            ("set local App.Tenant = -1", Some("local app.tenant=-1")),
            ("SET SESSION TIME ZONE 'UTC'", Some("timezone=UTC")),
            ("SET ROLE app", Some("role=app")),
            ("SET lock_timeout TO DEFAULT", Some("lock_timeout=")),
            ("RESET ROLE", Some("role=")),
            ("SELECT pg_catalog.set_config('search_path', '', false)", Some("search_path=")),
            ("SELECT set_config('a.b', name, false)", None),
            ("SET CONSTRAINTS ALL DEFERRED", None),
        ] {
            assert_eq!(read(Dialect::Postgres, text).as_deref(), wanted, "{text}");
        }
        assert_eq!(read(Dialect::Sqlite, "PRAGMA main.Foreign_Keys('off')").as_deref(), Some("foreign_keys=off"));
        assert_eq!(read(Dialect::Sqlite, "PRAGMA foreign_keys").as_deref(), Some("foreign_keys="));
    }
}
