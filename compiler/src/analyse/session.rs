//! Refuses the statements that set up one connection, since a run has many, and says what to write instead.

use super::Checked;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::job::setting::{self, Setting};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::set_statement::SetStatement;
use crate::sql::{Sql, mentions};

/// What a pragma acts on, and so how long it holds.
#[derive(Clone, Copy, PartialEq)]
enum PragmaScope {
    /// It works inside a transaction, and ends with the step.
    Step,
    /// It works inside a transaction, and commits or rolls back with it.
    Transaction,
    /// It acts on the file, and needs no transaction.
    File,
    /// It sets up one connection, which ends with its step.
    Connection,
}

impl PragmaScope {
    fn of(name: &str) -> Self {
        match name {
            "case_sensitive_like" | "defer_foreign_keys" | "legacy_alter_table" | "recursive_triggers" => Self::Step,
            "user_version" | "application_id" | "foreign_key_check" => Self::Transaction,
            "journal_mode" | "wal_checkpoint" | "optimize" | "incremental_vacuum" | "integrity_check"
            | "quick_check" => Self::File,
            _ => Self::Connection,
        }
    }
}

pub(crate) fn pragma_works_in_transaction(name: &str) -> bool {
    matches!(PragmaScope::of(name), PragmaScope::Step | PragmaScope::Transaction)
}

pub(crate) fn pragma_acts_on_file(name: &str) -> bool {
    PragmaScope::of(name) == PragmaScope::File
}

/// Checks a statement of a `once` step. `later` are those that follow it there.
pub(crate) fn refuse_in_once(sql: &Sql, later: &[Sql]) -> Checked<()> {
    let ends_with_step = sql.tokens().get(1).is_some_and(|token| token.is_any(&["LOCAL", "CONSTRAINTS"]));
    let help = match ddl::classify(sql) {
        StatementKind::Pragma(name) if name == "foreign_keys" => {
            "remove it: a step that drops a table runs with them off and checks them; \
             else say `foreign keys off` at the top of the job"
                .to_owned()
        }
        StatementKind::Pragma(name) => match PragmaScope::of(&name) {
            PragmaScope::Step if later.is_empty() => {
                format!("put it first in the step that needs it, or {}", pragma_help(sql, &name))
            }
            PragmaScope::Connection => pragma_help(sql, &name),
            PragmaScope::Step | PragmaScope::Transaction | PragmaScope::File => return Ok(()),
        },
        StatementKind::Schema(_) if is_temporary_trigger(sql) && !later.iter().any(drops_trigger) => {
            "make an ordinary trigger, and drop it in the job's last step".to_owned()
        }
        _ if is_set(sql) && !ends_with_step => match replacement_of_set(sql) {
            Replacement::Clause(clause) => {
                format!("write SET LOCAL for this step alone, or `{clause}` at the top of the job")
            }
            Replacement::Advice(help) => help,
        },
        _ => return Ok(()),
    };
    let error = Diagnostic::error("this would only hold for one connection, and each step has its own");
    Err(error.at(sql.locate(sql.whole())).help(help).into())
}

/// Checks a statement of `each chunk` or `write`. `clause` is that name.
pub(super) fn refuse_in_batch(sql: &Sql, clause: &str) -> Checked<()> {
    let help = match ddl::classify(sql) {
        StatementKind::Pragma(name) if name == "foreign_keys" => {
            "say `foreign keys off` at the top of the job".to_owned()
        }
        StatementKind::Pragma(name) => match PragmaScope::of(&name) {
            PragmaScope::File | PragmaScope::Transaction => "give it a `once` step of its own".to_owned(),
            PragmaScope::Step | PragmaScope::Connection => pragma_help(sql, &name),
        },
        StatementKind::Maintenance if is_set(sql) => match replacement_of_set(sql) {
            Replacement::Clause(clause) => format!("write `{clause}` at the top of the job"),
            Replacement::Advice(help) => help,
        },
        _ => return Ok(()),
    };
    let error = Diagnostic::error(format!("`{clause}` takes UPDATE, DELETE and INSERT, and no setting"));
    Err(error.at(sql.locate(sql.whole())).help(help).into())
}

/// Whether a `SET LOCAL` or a `RESET` changes which tables a name reaches, or what happens when they are written.
pub(crate) fn affects_analysis(sql: &Sql) -> bool {
    const NAMES: [&str; 6] = ["search_path", "SCHEMA", "ROLE", "SESSION", "session_replication_role", "ALL"];
    let tokens = sql.tokens();
    let name = tokens.get(mentions::skip_words(&tokens, 1, &["LOCAL"]));
    sql.dialect.has_set_statement()
        && tokens[0].is_any(&["SET", "RESET"])
        && name.is_some_and(|name| name.is_any(&NAMES))
}

fn is_set(sql: &Sql) -> bool {
    sql.dialect.has_set_statement() && sql.tokens()[0].is("SET")
}

fn is_temporary_trigger(sql: &Sql) -> bool {
    let tokens = sql.tokens();
    let head_has = |words: &[&str]| tokens.iter().take(6).any(|token| token.is_any(words));
    head_has(&["TRIGGER"]) && head_has(&["TEMP", "TEMPORARY"])
}

fn drops_trigger(sql: &Sql) -> bool {
    mentions::starts_with(&sql.tokens(), &["DROP", "TRIGGER"])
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

/// What to write in place of a `SET`.
enum Replacement {
    /// The `setting` clause that it stands for.
    Clause(String),
    /// No clause does, and this is the help.
    Advice(String),
}

fn replacement_of_set(sql: &Sql) -> Replacement {
    let has = |words: &[&str]| sql.tokens().iter().take(3).any(|token| token.is_any(words));
    match SetStatement::of(sql) {
        Some(SetStatement { name, values, .. }) => match Setting::new(sql.dialect, &name, &values, Span::default()) {
            Ok(_) => Replacement::Clause(setting::clause(&name, &values)),
            Err(error) => Replacement::Advice(error.help.unwrap_or_default()),
        },
        None if has(&["CONSTRAINTS"]) => Replacement::Advice(
            "declare the constraint INITIALLY DEFERRED, or run the statement in a `once` step".to_owned(),
        ),
        None if has(&["TRANSACTION", "CHARACTERISTICS"]) => {
            Replacement::Advice("remove it: rowmill begins each transaction itself".to_owned())
        }
        None => Replacement::Clause("setting NAME = VALUE".to_owned()),
    }
}
