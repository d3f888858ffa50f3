//! Reads a script's statements as a session would meet them. Those that only set something, or begin or end a transaction, become
//! facts about the others.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::analyse::session;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::job::setting;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::set_statement::SetStatement;
use crate::sql::{Sql, outline, tree};

/// The values of each setting that the script has given any.
pub(super) type Settings = BTreeMap<String, Vec<String>>;

pub(super) const FOREIGN_KEYS: &str = "foreign_keys";
/// The pragmas that only bear on the speed of one connection, or on what it prints.
const TUNING_PRAGMAS: [&str; 12] = [
    "analysis_limit",
    "automatic_index",
    "busy_timeout",
    "cache_size",
    "cache_spill",
    "count_changes",
    "locking_mode",
    "mmap_size",
    "synchronous",
    "temp_store",
    "threads",
    "wal_autocheckpoint",
];

#[derive(Clone)]
pub(super) struct Statement {
    /// As the script has it, with the comments above it.
    pub sql: Sql,
    pub settings: Settings,
    /// Whether the script has turned SQLite's foreign keys on itself, as a shell has them off.
    pub asks_for_foreign_keys: bool,
}

impl Statement {
    /// The place of its first line in the script, without those comments.
    pub fn first_line(&self) -> Span {
        let start = self.sql.tokens()[0].span.start;
        let length = self.sql.text[start..].lines().next().map_or(0, str::len);
        self.sql.locate(Span::new(start, start + length))
    }

    pub fn is_foreign_key_check(&self) -> bool {
        matches!(ddl::classify(&self.sql), StatementKind::Pragma(name) if name == "foreign_key_check")
    }
}

#[derive(Default)]
pub(super) struct Session {
    pub statements: Vec<Statement>,
    /// The positions of the statements of each transaction.
    pub transactions: Vec<Range<usize>>,
    settings: Settings,
    open: Option<OpenTransaction>,
    asks_for_foreign_keys: bool,
}

struct OpenTransaction {
    begin: Span,
    first_statement: usize,
    /// The savepoint that has begun it, if one has.
    savepoint: Option<String>,
    /// The settings that will hold after it.
    lasting: Settings,
    /// A shell only prints what these find, so they need not hold the transaction's locks.
    checks: Vec<Statement>,
}

impl Session {
    /// `text` has nothing but SQL.
    pub fn read(dialect: Dialect, text: &str) -> Result<Self, Diagnostic> {
        let mut session = Self::default();
        for span in dialect.statements(text) {
            let mut sql = Sql::empty(dialect, span);
            sql.push_copied(span.of(text), span.start);
            session.add(sql)?;
        }
        match session.open {
            Some(open) => Err(Diagnostic::error("this transaction is never committed, so a shell would roll it back")
                .at(open.begin)
                .help("end it with COMMIT")),
            None => Ok(session),
        }
    }

    fn add(&mut self, sql: Sql) -> Result<(), Diagnostic> {
        let tokens = sql.tokens();
        if matches!(ddl::classify(&sql), StatementKind::Transaction) && !tokens[0].is("PREPARE") {
            return self.control_transaction(&sql);
        }
        let sets_isolation =
            tokens[0].is("SET") && tokens.iter().take(3).any(|word| word.is_any(&["TRANSACTION", "CHARACTERISTICS"]));
        if sets_isolation || SetStatement::of(&sql).is_some_and(|set| self.take_setting(sql.dialect, set)) {
            return Ok(());
        }
        let statement = Statement {
            sql: without_returning(sql),
            settings: self.settings.clone(),
            asks_for_foreign_keys: self.asks_for_foreign_keys,
        };
        match &mut self.open {
            Some(open) if statement.is_foreign_key_check() => open.checks.push(statement),
            _ => self.statements.push(statement),
        }
        Ok(())
    }

    fn control_transaction(&mut self, sql: &Sql) -> Result<(), Diagnostic> {
        let tokens = sql.tokens();
        let (verb, last) = (tokens[0], tokens[tokens.len() - 1]);
        let savepoint =
            if verb.is_any(&["SAVEPOINT", "RELEASE"]) { Some(sql.dialect.name(last).to_lowercase()) } else { None };
        if verb.is_any(&["ROLLBACK", "ABORT"]) {
            let error = Diagnostic::error("rowmill cannot roll back a part of a script").at(sql.locate(verb.span));
            return Err(error.help("take out what is not to stay; `rowmill try` runs a sample and rolls that back"));
        }
        if verb.is_any(&["COMMIT", "END", "RELEASE"]) {
            let ends_it = |open: &mut OpenTransaction| savepoint.is_none() || savepoint == open.savepoint;
            if let Some(open) = self.open.take_if(ends_it) {
                self.transactions.push(open.first_statement..self.statements.len());
                self.statements.extend(open.checks);
                self.settings = open.lasting;
            }
        }
        let chains = last.is("CHAIN") && !tokens.iter().any(|token| token.is("NO"));
        if self.open.is_none() && (verb.is_any(&["BEGIN", "START", "SAVEPOINT"]) || chains) {
            self.open = Some(OpenTransaction {
                begin: sql.locate(verb.span),
                first_statement: self.statements.len(),
                savepoint,
                lasting: self.settings.clone(),
                checks: Vec::new(),
            });
        }
        Ok(())
    }

    /// False if it is a pragma that must run as a statement.
    fn take_setting(&mut self, dialect: Dialect, set: SetStatement) -> bool {
        match dialect {
            Dialect::Sqlite => return self.take_pragma(set),
            // The script has been read as UTF-8.
            Dialect::Postgres if set.name == "client_encoding" => {}
            Dialect::Postgres => self.set(set),
        }
        true
    }

    fn take_pragma(&mut self, mut set: SetStatement) -> bool {
        let name = set.name.as_str();
        let Some(value) = set.values.first() else {
            return !session::pragma_acts_on_file(name) && name != "foreign_key_check";
        };
        if !setting::is_pragma_of_job(name) {
            return TUNING_PRAGMAS.contains(&name) || name.ends_with("info") || name.ends_with("_list");
        }
        let is_on = setting::boolean(value);
        if name == FOREIGN_KEYS {
            // SQLite ignores this inside a transaction. A shell has them off then, unless the script has turned them on before.
            if self.open.is_some() && (self.asks_for_foreign_keys || is_on == Some(true)) {
                return true;
            }
            self.asks_for_foreign_keys = is_on == Some(true);
        }
        set.is_local = name == "defer_foreign_keys" && self.open.is_some();
        match is_on {
            Some(is_on) if is_on == setting::is_on_by_default(name) => set.values.clear(),
            Some(is_on) => set.values = vec![if is_on { "on" } else { "off" }.to_owned()],
            None => {}
        }
        self.set(set);
        true
    }

    fn set(&mut self, set: SetStatement) {
        let apply = |settings: &mut Settings| {
            if !set.values.is_empty() {
                settings.insert(set.name.clone(), set.values.clone());
            } else if set.name == "all" {
                settings.retain(|name, _| name == "role");
            } else {
                settings.remove(&set.name);
            }
        };
        match &mut self.open {
            None if set.is_local => return,
            Some(open) if !set.is_local => apply(&mut open.lasting),
            _ => {}
        }
        apply(&mut self.settings);
    }
}

/// A shell only prints what `RETURNING` gives, so that goes, unless it calls something.
fn without_returning(sql: Sql) -> Sql {
    let tokens = sql.tokens();
    let Some(keyword) = tokens.iter().rposition(|token| token.is("RETURNING")).filter(|at| *at > 0) else { return sql };
    let is_plain = !tokens[keyword..].iter().any(|token| token.is_any(&["(", ")", "ORDER", "LIMIT"]));
    let has_clause = matches!(outline::statement(&sql, sql.whole()), Ok(tree::Statement::Change(change)) if change.returning.is_some());
    if is_plain && has_clause { sql.part(Span::new(0, tokens[keyword - 1].span.end)) } else { sql.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(dialect: Dialect, script: &str) -> Vec<String> {
        let shown = |settings: &Settings| {
            settings.iter().map(|(name, values)| format!("{name}={}", values[0])).collect::<Vec<_>>().join(" ")
        };
        Session::read(dialect, script).unwrap().statements.iter().map(|statement| shown(&statement.settings)).collect()
    }

    #[test]
    fn a_setting_holds_until_it_is_reset_or_its_transaction_ends() {
        let script = "SELECT 1; BEGIN; SET a.x = 1; SET LOCAL a.y = 2; SELECT 2; COMMIT; SELECT 3; RESET ALL; SET LOCAL a.z = 3; SELECT 4";
        assert_eq!(settings(Dialect::Postgres, script), ["", "a.x=1 a.y=2", "a.x=1", ""]);
    }

    #[test]
    fn foreign_keys_go_off_in_a_transaction_only_if_a_shell_would_have_them_off() {
        let script = "BEGIN; PRAGMA foreign_keys = 0; SELECT 1; COMMIT; PRAGMA foreign_keys = 1; BEGIN; PRAGMA foreign_keys = 0; SELECT 2; END";
        assert_eq!(settings(Dialect::Sqlite, script), ["foreign_keys=off", ""]);
    }

    #[test]
    fn a_savepoint_can_be_the_transaction() {
        let script = "SELECT 1; SAVEPOINT a; SELECT 2; SAVEPOINT b; RELEASE b; SELECT 3; RELEASE SAVEPOINT a; BEGIN; SELECT 4; COMMIT";
        assert_eq!(Session::read(Dialect::Sqlite, script).unwrap().transactions, [1..3, 3..4]);
        assert!(Session::read(Dialect::Sqlite, "BEGIN; SELECT 1").is_err());
    }
}
