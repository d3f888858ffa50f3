//! Cuts a script into *parts*: the statements that become one step, or a few. Neither the parts nor their names depend on the schema.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::facts::{Facts, lower};
use super::names;
use super::statements::{FOREIGN_KEYS, Session, Settings, Statement};
use super::ties::{self, Reason, Tie};
use crate::sql::ddl::{self, StatementKind, Subject};
use crate::sql::{Sql, TableName};

/// The most statements that share a step only to save time.
const MOST_BUNDLED: usize = 500;

pub(super) struct Part {
    pub name: String,
    pub statements: Vec<Statement>,
    /// For each of those.
    pub facts: Vec<Facts>,
    /// Why they stay together. There is none if they are a bundle, or one statement.
    pub reasons: Vec<Reason>,
    /// Each table that is copied and then taken away, after the position of the statement that copies it.
    pub copied: Vec<(usize, TableName)>,
    /// Whether it drops a table that the script has made for its own use, and no other.
    pub drops_scratch_table: bool,
    /// Whether it renames a table that the script goes on to drop or to replace.
    pub renames_table_away: bool,
}

/// Quick statements that follow each other share a step, if that keeps nothing that the application uses locked for longer.
#[derive(Clone, Copy, PartialEq)]
enum Bundle {
    Seeds,
    NewObjects,
}

impl Part {
    /// Those that hold from its first statement on.
    pub fn settings(&self) -> Settings {
        let mut settings = self.statements[0].settings.clone();
        // This one cannot change inside a transaction.
        if let Some(value) = self.statements.iter().find_map(|statement| statement.settings.get(FOREIGN_KEYS)) {
            settings.insert(FOREIGN_KEYS.to_owned(), value.clone());
        }
        settings
    }

    /// Whether it would run with SQLite's foreign keys off in a shell.
    pub fn may_have_keys_off(&self) -> bool {
        self.statements
            .iter()
            .all(|statement| statement.sql.dialect.can_disable_foreign_keys() && !statement.asks_for_foreign_keys)
    }

    /// Whether it renames a table and then drops it, so that the keys which have followed it dangle.
    pub fn drops_renamed_table(&self) -> bool {
        let is_dropped_later = |(at, own): (usize, &Facts)| {
            own.renames.as_ref().is_some_and(|(_, new)| self.facts[at..].iter().any(|later| later.drops.contains(new)))
        };
        self.facts.iter().enumerate().any(is_dropped_later)
    }

    pub fn sql(&self) -> Vec<Sql> {
        self.statements.iter().map(|statement| statement.sql.clone()).collect()
    }
}

/// Unless it `minds_lost_writes`, it parts a copy from the statement that takes the original away.
pub(super) fn cut(session: Session, minds_lost_writes: bool) -> Vec<Part> {
    let Session { statements, transactions, .. } = session;
    let facts: Vec<_> = statements.iter().map(|statement| Facts::of(&statement.sql)).collect();
    let mut ties =
        ties::find(&statements.iter().map(|statement| &statement.sql).collect::<Vec<_>>(), &facts, minds_lost_writes);
    ties.extend(transactions.into_iter().map(|statements| Tie { statements, reason: Reason::Transaction, copy: None }));
    ties.retain(|tie| tie.statements.len() > 1);

    let ranges = ranges(&statements, &facts, &ties);
    let mut uses_of_name = HashMap::new();
    let mut parts: Vec<_> = ranges.iter().map(|range| describe(&statements, &facts, &ties, range)).collect();
    let mut facts = facts.into_iter();
    for part in &mut parts {
        part.facts.extend(facts.by_ref().take(part.statements.len()));
        let uses = uses_of_name.entry(part.name.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        if *uses > 1 {
            part.name += &format!("-{uses}");
        }
    }
    parts
}

fn ranges(statements: &[Statement], facts: &[Facts], ties: &[Tie]) -> Vec<Range<usize>> {
    let mut is_tied_to_next = vec![false; statements.len()];
    for tie in ties {
        is_tied_to_next[tie.statements.start..tie.statements.end - 1].fill(true);
    }
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let mut new_tables = BTreeSet::new();
    let mut open_bundle = None;
    for (at, statement) in statements.iter().enumerate() {
        let follows_tie = at > 0 && is_tied_to_next[at - 1];
        let bundle =
            if follows_tie || is_tied_to_next[at] { None } else { bundle(&statement.sql, &facts[at], &new_tables) };
        let joins_bundle = |last: &Range<usize>| {
            bundle.is_some()
                && bundle == open_bundle
                && last.len() < MOST_BUNDLED
                && statements[last.start].settings == statement.settings
        };
        match ranges.last_mut() {
            Some(last) if follows_tie || joins_bundle(last) => last.end = at + 1,
            _ => ranges.push(at..at + 1),
        }
        open_bundle = bundle;
        note_new_tables(&statement.sql, &facts[at], &mut new_tables);
    }
    ranges
}

/// Keeps the list of the tables that are known to be new, and to hold no more than what the script lists.
fn note_new_tables(sql: &Sql, facts: &Facts, new_tables: &mut BTreeSet<String>) {
    let may_exist = sql.tokens().iter().take(5).any(|token| token.is("IF"));
    new_tables.extend(facts.creates.clone().filter(|_| !may_exist));
    if !facts.is_seed {
        new_tables.retain(|table| !facts.inserts_into.contains(table) && !facts.drops.contains(table));
    }
    if let Some((old, _)) = &facts.renames {
        new_tables.remove(old);
    }
    if matches!(ddl::classify(sql), StatementKind::Code) || sql.tokens()[0].is("SELECT") {
        new_tables.clear();
    }
}

fn bundle(sql: &Sql, facts: &Facts, new_tables: &BTreeSet<String>) -> Option<Bundle> {
    if facts.is_seed {
        return Some(Bundle::Seeds);
    }
    let tokens = sql.tokens();
    let is_create = tokens[0].is("CREATE");
    let is_about_new_objects = match ddl::subject(sql) {
        Subject::Relations(names) => {
            let makes_subject =
                is_create && !tokens[1].is("OR") && !matches!(ddl::classify(sql), StatementKind::Schema(Some(_)));
            let is_new = |name: &TableName| {
                new_tables.contains(&lower(name)) || (makes_subject && lower(name) == lower(&names[0]))
            };
            names.iter().all(is_new) && ddl::filling_query(sql).is_none()
        }
        // A new value of an enum cannot be used before it is committed.
        Subject::OtherObject => is_create,
        Subject::Nothing => tokens[0].is_any(&["COMMENT", "GRANT", "REVOKE"]),
        Subject::Unknown => false,
    };
    if is_about_new_objects && !tokens.iter().any(|token| token.is("CONCURRENTLY")) {
        Some(Bundle::NewObjects)
    } else {
        None
    }
}

/// The part of some statements, as yet without their facts and with a name that others may have too.
fn describe(statements: &[Statement], facts: &[Facts], ties: &[Tie], range: &Range<usize>) -> Part {
    let mut reasons = Vec::new();
    let mut copied = Vec::new();
    for tie in ties.iter().filter(|tie| range.contains(&tie.statements.start)) {
        if let (Some(copy), Reason::Copy(table)) = (tie.copy, &tie.reason) {
            let spelt = facts[copy].certain_reads.iter().find(|name| lower(name) == *table);
            copied.extend(spelt.map(|name| (copy - range.start, name.clone())));
        }
        if !reasons.contains(&tie.reason) {
            reasons.push(tie.reason.clone());
        }
    }
    let mut taken_away = facts[range.clone()]
        .iter()
        .flat_map(|own| own.drops.iter().chain(own.renames.as_ref().map(|(old, _)| old)))
        .peekable();
    let drops_scratch_table =
        taken_away.peek().is_some() && taken_away.all(|table| ties::is_scratch_table(&facts[..range.start], table));
    let name = match reasons.iter().find_map(|reason| if let Reason::Copy(table) = reason { Some(table) } else { None })
    {
        Some(table) => names::of_copy(table),
        None => names::of_statement(&statements[range.start].sql),
    };
    Part {
        name,
        renames_table_away: range.clone().any(|at| renames_table_away(&facts[at], &facts[at + 1..])),
        statements: statements[range.clone()].to_vec(),
        facts: Vec::new(),
        reasons,
        copied,
        drops_scratch_table,
    }
}

fn renames_table_away(own: &Facts, later: &[Facts]) -> bool {
    let Some((old, new)) = &own.renames else { return false };
    let takes_name =
        |later: &Facts| later.creates.as_ref() == Some(old) || later.renames.as_ref().is_some_and(|(_, to)| to == old);
    later.iter().any(|later| later.drops.contains(new) || takes_name(later))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    fn sizes(script: &str) -> Vec<usize> {
        cut(Session::read(Dialect::Postgres, script).unwrap(), true).iter().map(|part| part.statements.len()).collect()
    }

    #[test]
    fn ties_that_overlap_make_one_part() {
        assert_eq!(
            sizes("SELECT 1; BEGIN; SELECT 2; INSERT INTO b TABLE a; COMMIT; DROP TABLE a; SELECT 3"),
            [1, 3, 1]
        );
    }

    #[test]
    fn only_what_the_application_does_not_use_yet_is_bundled() {
        let new = "CREATE TABLE n (x int); CREATE INDEX i ON n (x); COMMENT ON TABLE n IS ''";
        assert_eq!(
            sizes(&format!("{new}; INSERT INTO n VALUES (1); INSERT INTO a VALUES (2); DELETE FROM a")),
            [3, 2, 1]
        );
        assert_eq!(sizes(&format!("{new}; ALTER TABLE n ADD y int REFERENCES a; CREATE INDEX j ON a (x)")), [3, 1, 1]);
        assert_eq!(
            sizes(
                "CREATE TABLE n (x int); INSERT INTO n SELECT x FROM a; CREATE INDEX i ON n (x); CREATE INDEX j ON n (x)"
            ),
            [1; 4]
        );
        assert_eq!(sizes("CREATE TABLE IF NOT EXISTS n (x int); CREATE INDEX i ON n (x)"), [1, 1]);
    }
}
