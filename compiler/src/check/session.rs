//! Refuses the statements that set up one connection, since a run has many, and says what to write instead.

use super::Checked;
use super::walk::refuse_at;
use crate::base::span::Span;
use crate::job::setting::Setting;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::Token;
use crate::sql::{Sql, mentions};

/// The pragmas that work inside a transaction, and end with the step (the first two) or roll back with it.
pub const TRANSACTIONAL: [&str; 5] =
    ["defer_foreign_keys", "legacy_alter_table", "user_version", "application_id", "foreign_key_check"];

/// Those that act on the file, and need no transaction. Any other sets up one connection, which ends with its step.
const LASTING: [&str; 6] =
    ["journal_mode", "wal_checkpoint", "optimize", "incremental_vacuum", "integrity_check", "quick_check"];

/// For a statement of a `once` step. `later` are those that follow it there.
pub fn refuse_in_once(sql: &Sql, kind: &StatementKind, later: &[Sql]) -> Checked<()> {
    let tokens = sql.tokens();
    let has = |words: &[&str]| tokens.iter().take(6).any(|token| token.is_any(words));
    let ends_with_step = tokens.get(1).is_some_and(|token| token.is_any(&["LOCAL", "CONSTRAINTS"]));
    let help = match kind {
        StatementKind::Pragma(name) if name == "foreign_keys" => {
            "remove it: a step that drops a table runs with them off and checks them; else say `foreign keys off` at the top of the job".to_owned()
        }
        StatementKind::Pragma(name) if TRANSACTIONAL[..2].contains(&name.as_str()) && later.is_empty() => {
            format!("put it first in the step that needs it, or {}", pragma_help(sql, name))
        }
        StatementKind::Pragma(name) if !TRANSACTIONAL.contains(&name.as_str()) && !LASTING.contains(&name.as_str()) => {
            pragma_help(sql, name)
        }
        StatementKind::Schema(_)
            if has(&["TRIGGER"])
                && has(&["TEMP", "TEMPORARY"])
                && !later.iter().any(|sql| mentions::starts_with(&sql.tokens(), &["DROP", "TRIGGER"])) =>
        {
            "make an ordinary trigger, and drop it in the job's last step".to_owned()
        }
        _ if sql.dialect.is_postgres() && tokens[0].is("SET") && !ends_with_step => match set_clause(sql) {
            Ok(clause) => format!("write SET LOCAL for this step alone, or `{clause}` at the top of the job"),
            Err(help) => help,
        },
        _ => return Ok(()),
    };
    let message = "this would only hold for one connection, and each step has its own".to_owned();
    refuse_at(message, &help, sql.locate(sql.whole()))
}

/// For a statement of `each chunk` or `write`.
pub fn refuse_in_batch(sql: &Sql, clause: &str) -> Checked<()> {
    let help = match ddl::classify(sql) {
        StatementKind::Pragma(name) if name == "foreign_keys" => {
            "say `foreign keys off` at the top of the job".to_owned()
        }
        StatementKind::Pragma(name)
            if LASTING.contains(&name.as_str()) || TRANSACTIONAL[2..].contains(&name.as_str()) =>
        {
            "give it a `once` step of its own".to_owned()
        }
        StatementKind::Pragma(name) => pragma_help(sql, &name),
        StatementKind::Maintenance if sql.dialect.is_postgres() && sql.tokens()[0].is("SET") => match set_clause(sql) {
            Ok(clause) => format!("write `{clause}` at the top of the job"),
            Err(help) => help,
        },
        _ => return Ok(()),
    };
    refuse_at(format!("`{clause}` takes UPDATE, DELETE and INSERT, and no setting"), &help, sql.locate(sql.whole()))
}

/// Whether a `SET LOCAL` or a `RESET` changes which tables a name reaches, or what happens when they are written.
pub fn bears_on_checks(sql: &Sql) -> bool {
    const NAMES: [&str; 6] = ["search_path", "SCHEMA", "ROLE", "SESSION", "session_replication_role", "ALL"];
    let tokens = sql.tokens();
    let name = tokens.get(mentions::past(&tokens, 1, &["LOCAL"]));
    tokens[0].is_any(&["SET", "RESET"]) && name.is_some_and(|name| name.is_any(&NAMES))
}

fn pragma_help(sql: &Sql, name: &str) -> String {
    let tokens = sql.tokens();
    let value = tokens.iter().skip_while(|token| !token.is_any(&["=", "("])).nth(1).map_or("on", |token| token.text);
    if Setting::new(sql.dialect, name, &["on".to_owned()], Span::default()).is_ok() {
        format!("write `setting {name} = {value}` at the top of the job")
    } else {
        "remove it, and write the SQL so that it does not depend on it".to_owned()
    }
}

/// The `setting` clause that a `SET` stands for, or else what to do without one.
fn set_clause(sql: &Sql) -> Result<String, String> {
    let tokens = sql.tokens();
    let text = |tokens: &[Token]| match (tokens.first(), tokens.last()) {
        (Some(first), Some(last)) => first.span.to(last.span).of(&sql.text).to_owned(),
        _ => "VALUE".to_owned(),
    };
    let rest = &tokens[mentions::past(&tokens, 1, &["LOCAL", "SESSION"])..];
    let (name, value) = match (rest, rest.iter().position(|token| token.is_any(&["=", "TO"]))) {
        ([first, ..], _) if first.is("CONSTRAINTS") => {
            return Err("declare the constraint INITIALLY DEFERRED, or run the statement in a `once` step".to_owned());
        }
        ([first, ..], _) if first.is_any(&["TRANSACTION", "CHARACTERISTICS"]) => {
            return Err("remove it: rowmill begins each transaction itself".to_owned());
        }
        (_, Some(at)) => (text(&rest[..at]).to_lowercase(), text(&rest[at + 1..])),
        ([first, value @ ..], _) if first.is_any(&["ROLE", "AUTHORIZATION"]) => ("role".to_owned(), text(value)),
        ([first, value @ ..], _) if first.is("SCHEMA") => ("search_path".to_owned(), text(value)),
        ([first, _, value @ ..], _) if first.is("TIME") => ("timezone".to_owned(), text(value)),
        _ => return Ok("setting NAME = VALUE".to_owned()),
    };
    match Setting::new(sql.dialect, &name, std::slice::from_ref(&value), Span::default()) {
        Ok(_) => Ok(format!("setting {name} = {value}")),
        Err(error) => Err(error.help.unwrap_or_default()),
    }
}
