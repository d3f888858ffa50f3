//! Finds what a rollback on PostgreSQL would not undo, such as `setval` or a call to another server.
//!
//! It goes by names, from a step's SQL into the functions, triggers, views and defaults behind them. It may see more
//! than would run, but never less: code that it cannot read counts as such a side effect. On SQLite nothing outlasts a rollback
//! but the statements that run outside a transaction, which are never tried.

use std::collections::{HashMap, HashSet};

use rowmill_compiler::base::quote::unquote;
use rowmill_compiler::base::span::Span;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::lexer::{Token, TokenKind};

use crate::base::Fault;
use crate::db::{Connection, Row, params};

const DIALECT: Dialect = Dialect::Postgres;

/// The volatile functions of PostgreSQL and its usual extensions that leave nothing once rolled back, but for the
/// numbers that `nextval` has drawn. A `*` stands for any ending.
const HARMLESS: &str = "nextval currval lastval random random_normal setseed array_sample array_shuffle \
    gen_random_* gen_salt uuid_generate_* uuidv4 uuidv7 pgp_* clock_timestamp timeofday pg_sleep* set_config \
    current_query pg_notify pg_advisory_xact_lock* pg_try_advisory_xact_lock* pg_relation_size pg_table_size \
    pg_indexes_size pg_total_relation_size pg_database_size pg_partition_* pg_current_wal_* pg_is_in_recovery \
    pg_sequence_last_value lo_creat* lo_from_bytea lo_get lo_put lo_unlink lo_manage system bernoulli moddatetime \
    insert_username autoinc tsvector_update_trigger* suppress_redundant_updates_trigger";

/// Code inside strings inside code is read to this depth.
const DEEPEST_NESTING: usize = 8;

/// The code in a database, by the name through which it is reached, in lower case.
#[derive(Default)]
pub struct StoredCode(HashMap<String, Vec<StoredObject>>);

struct StoredObject {
    /// Such as "function" or "view".
    kind: String,
    /// It only runs where this word is met too, as a trigger on `DELETE` does.
    verb: Option<String>,
    /// Absent if it cannot be read.
    code: Option<String>,
}

/// The names that have been met, in lower case and in the order in which they were.
#[derive(Default)]
struct Names {
    in_order: Vec<String>,
    all: HashSet<String>,
    /// Those with a parenthesis after them, each with the code in which it first was.
    called: HashMap<String, String>,
}

impl StoredCode {
    pub fn read(connection: &mut dyn Connection) -> Result<Self, Fault> {
        let mut stored = Self::default();
        let read = |row: Row| {
            let name: String = row.at(0)?;
            Ok((name.to_lowercase(), StoredObject { verb: row.at(1)?, kind: row.at(2)?, code: row.at(3)? }))
        };
        for (name, object) in connection.map_rows(include_str!("side_effects.sql"), params![], read)? {
            stored.0.entry(name).or_default().push(object);
        }
        Ok(stored)
    }

    /// Why some statements cannot be tried, if they cannot.
    pub fn side_effect(&self, statements: &[String]) -> Option<String> {
        self.follow(statements).err()
    }

    fn follow(&self, statements: &[String]) -> Result<(), String> {
        let mut names = Names::default();
        for sql in statements {
            names.read(sql, "it", 0)?;
        }
        let mut followed = HashSet::new();
        // Code that is read later can bring the verb that an earlier name was waiting for.
        loop {
            let followed_before = followed.len();
            for name in names.in_order.clone() {
                for (index, stored) in self.0.get(&name).into_iter().flatten().enumerate() {
                    let is_fired = stored.verb.as_ref().is_none_or(|verb| names.all.contains(verb));
                    match &stored.code {
                        None => refuse_unreadable(&name, stored, &names)?,
                        Some(code) if is_fired && followed.insert((name.clone(), index)) => {
                            names.read(code, &format!("{} `{name}`", stored.kind), 0)?;
                        }
                        Some(_) => {}
                    }
                }
            }
            if followed.len() == followed_before {
                return Ok(());
            }
        }
    }
}

fn refuse_unreadable(name: &str, stored: &StoredObject, names: &Names) -> Result<(), String> {
    if stored.kind != "function" {
        return Err(format!("it reaches the {} `{name}`, and a rollback may not undo what happens there", stored.kind));
    }
    match names.called.get(name) {
        Some(caller) if !is_harmless(name) => Err(format!("{caller} calls `{name}`, which a rollback may not undo")),
        _ => Ok(()),
    }
}

fn is_harmless(function: &str) -> bool {
    HARMLESS.split(' ').any(|known| match known.strip_suffix('*') {
        Some(start) => function.starts_with(start),
        None => function == known,
    })
}

impl Names {
    /// Adds the names in some code. `owner` says whose it is. The error is about a statement with a side effect.
    fn read(&mut self, code: &str, owner: &str, depth: usize) -> Result<(), String> {
        let tokens = DIALECT.significant(code, Span::new(0, code.len()));
        for statement in tokens.split(|token| token.is(";")) {
            if let Some(what) = side_effect_of_statement(statement) {
                return Err(format!("{owner} {what}"));
            }
            for (at, token) in statement.iter().enumerate() {
                if matches!(token.kind, TokenKind::Word | TokenKind::Quoted | TokenKind::Symbol) {
                    let is_called = statement.get(at + 1).is_some_and(|next| next.is("("));
                    self.add(unquote(token.text).to_lowercase(), is_called, owner);
                }
            }
            if has_body(statement) {
                self.read_bodies(statement, owner, depth)?;
            }
        }
        Ok(())
    }

    fn read_bodies(&mut self, statement: &[Token], owner: &str, depth: usize) -> Result<(), String> {
        let unreadable = || format!("{owner} has code that rowmill cannot read, and that a rollback may not undo");
        let is_readable = |name: &Token| ["sql", "plpgsql"].contains(&unquote(name.text).to_lowercase().as_str());
        if depth > DEEPEST_NESTING || statement.windows(2).any(|pair| pair[0].is("LANGUAGE") && !is_readable(&pair[1]))
        {
            return Err(unreadable());
        }
        for string in statement.iter().filter(|token| token.kind == TokenKind::String) {
            self.read(&content(string.text).ok_or_else(unreadable)?, owner, depth + 1)?;
        }
        Ok(())
    }

    fn add(&mut self, name: String, is_called: bool, owner: &str) {
        if is_called {
            self.called.entry(name.clone()).or_insert_with(|| owner.to_owned());
        }
        if self.all.insert(name.clone()) {
            self.in_order.push(name);
        }
    }
}

/// What a statement does that a rollback does not undo, whatever it calls. In a function it may follow words such as `BEGIN`.
fn side_effect_of_statement(statement: &[Token]) -> Option<&'static str> {
    let mut is_copy = false;
    for (at, token) in statement.iter().enumerate() {
        let next = statement.get(at + 1);
        let starts = at == 0 || statement[at - 1].is_any(&["BEGIN", "THEN", "ELSE", "LOOP"]);
        is_copy |= starts && token.is("COPY");
        let names_file = token.is_any(&["TO", "PROGRAM"]) && next.is_some_and(|next| next.kind == TokenKind::String);
        if is_copy && names_file {
            return Some("copies to a file or through a program, which a rollback does not undo");
        }
        if starts && token.is_any(&["ANALYZE", "ANALYSE"]) {
            return Some("runs ANALYZE, whose count of rows a rollback does not undo");
        }
        let is_other_execute = at > 0 && statement[at - 1].is_any(&["GRANT", "REVOKE", "."])
            || next.is_none_or(|next| next.is_any(&["FUNCTION", "PROCEDURE", "ON", ",", "="]));
        if token.is("EXECUTE") && !is_other_execute {
            return Some("builds SQL as it runs, which may do what a rollback does not undo");
        }
    }
    None
}

/// Whether a statement is a `DO` block or makes a function, so that its strings are code.
fn has_body(statement: &[Token]) -> bool {
    statement.windows(2).any(|pair| {
        let is_block = pair[0].is("DO") && (pair[1].kind == TokenKind::String || pair[1].is("LANGUAGE"));
        is_block || (pair[0].is_any(&["CREATE", "REPLACE"]) && pair[1].is_any(&["FUNCTION", "PROCEDURE"]))
    })
}

/// The text of a string, unless it has backslash escapes.
fn content(string: &str) -> Option<String> {
    if let Some(rest) = string.strip_prefix('$') {
        let delimiter = rest.find('$')? + 2;
        return string.get(delimiter..string.len() - delimiter).map(str::to_owned);
    }
    match string.strip_prefix(['e', 'E']) {
        Some(escaped) if escaped.contains('\\') => None,
        Some(escaped) => Some(unquote(escaped)),
        None => Some(unquote(string)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effect(sql: &str) -> Option<String> {
        let mut stored = StoredCode::default();
        for (name, verb, kind, code) in [
            ("setval", None, "function", None),
            ("nextval", None, "function", None),
            ("rewind", None, "function", Some("BEGIN PERFORM \"setval\"('s', 1); END")),
            ("purge", None, "function", Some("DELETE FROM log")),
            ("log", Some("delete"), "table", Some("rewind()")),
        ] {
            let entry =
                StoredObject { kind: kind.to_owned(), verb: verb.map(str::to_owned), code: code.map(str::to_owned) };
            stored.0.entry(name.to_owned()).or_default().push(entry);
        }
        stored.side_effect(&[sql.to_owned()])
    }

    #[test]
    fn a_trigger_counts_only_with_its_verb_wherever_that_is_met() {
        assert_eq!(effect("INSERT INTO log SELECT nextval('s')"), None);
        let reason = effect("INSERT INTO log SELECT purge()").unwrap();
        assert!(reason.starts_with("function `rewind` calls `setval`"), "{reason}");
    }

    #[test]
    fn comments_and_data_are_not_code_but_bodies_are() {
        assert_eq!(effect("UPDATE t SET setval = 'setval(1)', copy = 'to' -- setval(2)"), None);
        assert_eq!(effect("CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION f()"), None);
        for sql in [
            "DO $a$ BEGIN DO 'BEGIN PERFORM setval(''s'', 1); END'; END $a$",
            "DO $$ BEGIN EXECUTE 'SELECT set' || 'val(1)'; END $$",
            "DO LANGUAGE plperl $$ 1 $$",
            "DO $$ BEGIN COPY (SELECT 1) TO 'rows.csv'; END $$",
            "CREATE FUNCTION f() RETURNS bigint LANGUAGE sql AS $$ SELECT -- why\r setval('s', 1) $$",
        ] {
            assert!(effect(sql).is_some(), "{sql}");
        }
    }
}
