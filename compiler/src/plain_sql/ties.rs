//! Finds the statements that must stay together, in one transaction or in the same batches. It goes by their text alone.

use std::ops::Range;

use super::facts::Facts;
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};

/// Why some statements stay together.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reason {
    /// One copies from this table, and another takes the original away. What the application wrote between them would be lost.
    Copy(String),
    Transaction,
    /// They use the temporary object with this name.
    Temporary(String),
    /// One asks what another has just done, as `last_insert_rowid()` does.
    Session,
}

pub(super) struct Tie {
    pub statements: Range<usize>,
    pub reason: Reason,
    /// For a copy, its position.
    pub copy: Option<usize>,
}

/// All but those of the script's own transactions. `facts` has those of each statement.
pub(super) fn find(statements: &[&Sql], facts: &[Facts], minds_lost_writes: bool) -> Vec<Tie> {
    let mut ties = Vec::new();
    for at in 0..facts.len() {
        if minds_lost_writes {
            ties.extend(copy_tie(statements, facts, at));
        }
        ties.extend(temporary_tie(facts, at));
        ties.extend(session_tie(facts, at));
    }
    ties
}

fn temporary_tie(facts: &[Facts], at: usize) -> Option<Tie> {
    let name = facts[at].temporary.as_ref()?;
    let last_use = facts.iter().rposition(|later| later.names.contains(name))?;
    Some(Tie { statements: at..last_use + 1, reason: Reason::Temporary(name.clone()), copy: None })
}

fn session_tie(facts: &[Facts], at: usize) -> Option<Tie> {
    let has = |facts: &Facts, names: &[&str]| names.iter().any(|name| facts.names.contains(*name));
    let own = &facts[at];
    if !has(own, &["last_insert_rowid", "changes", "total_changes", "currval", "lastval"])
        || has(own, &["create", "alter"])
    {
        return None;
    }
    let counts_changes = has(own, &["changes", "total_changes"]);
    let is_asked_about = |earlier: &Facts| {
        !earlier.inserts_into.is_empty()
            || has(earlier, &["nextval", "setval"])
            || (counts_changes && has(earlier, &["update", "delete"]))
    };
    // `currval` is about one sequence, which any earlier statement may have moved.
    let mut earlier = facts[..at].iter();
    let first =
        if has(own, &["currval"]) { earlier.position(is_asked_about) } else { earlier.rposition(is_asked_about) }?;
    Some(Tie { statements: first..at + 1, reason: Reason::Session, copy: None })
}

/// The ties from the statement at `copy` to the later ones that take away what it has read.
fn copy_tie(statements: &[&Sql], facts: &[Facts], copy: usize) -> Vec<Tie> {
    let own = &facts[copy];
    if !own.writes_rows() || own.is_seed {
        return Vec::new();
    }
    let mut ties = Vec::new();
    for table in own.reads.union(&own.updates).filter(|table| !is_scratch_table(&facts[..copy], table)) {
        let renaming =
            facts[..copy].iter().rposition(|earlier| earlier.renames.as_ref().is_some_and(|(_, new)| new == table));
        let refills_old_name =
            |at: &usize| facts[*at].renames.as_ref().is_some_and(|(old, _)| own.inserts_into.contains(old));
        // Then the earlier rename has ended another swap of the same table.
        let copy_takes_name = facts[copy..].iter().any(|later| {
            later.renames.as_ref().is_some_and(|(old, new)| own.inserts_into.contains(old) && new == table)
        });
        let renaming = renaming.filter(|at| refills_old_name(at) && !copy_takes_name);
        let removal = last_removal(facts, copy, table);
        if renaming.is_some() || removal.is_some() {
            let range = renaming.unwrap_or(copy)..removal.unwrap_or(copy) + 1;
            let statements = with_whole_swap(statements, facts, range, own, table);
            ties.push(Tie { statements, reason: Reason::Copy(table.clone()), copy: Some(copy) });
        }
    }
    ties
}

/// Whether the script has made a table for its own use, so that the application does not write to it.
pub(super) fn is_scratch_table(earlier: &[Facts], table: &str) -> bool {
    let is_made = earlier.iter().any(|facts| facts.creates.as_deref() == Some(table));
    let has_had_name = |facts: &Facts| facts.renames.as_ref().is_some_and(|(old, new)| old == table || new == table);
    is_made && !earlier.iter().any(has_had_name)
}

/// The position of the last statement that takes away some of what the one at `position` has read in a table. It follows the table
/// and its columns to their new names.
fn last_removal(facts: &[Facts], position: usize, table: &str) -> Option<usize> {
    let copy = &facts[position];
    let copies_rows = copy.reads.contains(table) && !copy.inserts_into.is_empty();
    let copies_values = copy.reads.contains(table) && copy.updates.iter().any(|target| target != table);
    let (mut table, mut columns) = (table, copy.names.clone());
    let mut removal = None;
    for (at, later) in facts.iter().enumerate().skip(position + 1) {
        let new_name = later.renames.as_ref().filter(|(old, _)| old == table).map(|(_, new)| new);
        let is_dropped = later.drops.contains(table);
        if (copies_rows && (is_dropped || new_name.is_some())) || (copies_values && is_dropped) {
            return Some(at);
        }
        let mut loses_column =
            later.dropped_columns.iter().any(|(altered, column)| altered == table && columns.contains(column));
        for renamed in later.renamed_columns.iter().filter(|renamed| renamed.table == table) {
            // Another column takes the place of one that was read.
            loses_column |= columns.contains(&renamed.new);
            if columns.contains(&renamed.old) {
                columns.insert(renamed.new.clone());
            }
        }
        if loses_column || (copies_rows && later.deletes_from.contains(table)) {
            removal = Some(at);
        }
        table = new_name.map_or(table, String::as_str);
    }
    removal
}

/// Where the copy takes the place of its table, this adds the statements that make it, and those that give it its name, its indexes
/// and its triggers. The application must not find it without them.
fn with_whole_swap(
    statements: &[&Sql],
    facts: &[Facts],
    range: Range<usize>,
    copy: &Facts,
    table: &str,
) -> Range<usize> {
    let is_copy = |name: &String| copy.inserts_into.contains(name);
    let Range { mut start, mut end } = range;
    let old_name = facts[start].renames.as_ref().map_or(table, |(old, _)| old);
    let is_named_again = |later: &Facts| {
        later.creates.as_deref() == Some(old_name) || later.renames.as_ref().is_some_and(|(_, new)| new == old_name)
    };
    let Some(renamed) = (start..facts.len()).find(|at| is_named_again(&facts[*at])) else { return start..end };
    let ends_copy = |later: &Facts| {
        later.drops.iter().any(is_copy) || (later.reads.iter().any(is_copy) && later.inserts_into.contains(old_name))
    };
    end = end.max(renamed + 1);
    if !copy.inserts_into.contains(old_name) && facts[renamed].creates.is_some() {
        end = (end..facts.len()).rfind(|at| ends_copy(&facts[*at])).map_or(end, |last| last + 1);
    }
    start = facts[..start].iter().rposition(|earlier| earlier.creates.as_ref().is_some_and(is_copy)).unwrap_or(start);
    let is_attached = |sql: &Sql| {
        sql.tokens()[0].is("CREATE")
            && matches!(ddl::classify(sql), StatementKind::Schema(Some(on)) if on.name.eq_ignore_ascii_case(old_name))
    };
    start..end + statements[end..].iter().take_while(|sql| is_attached(sql)).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::span::Span;
    use crate::dialect::Dialect;

    fn tied(script: &str) -> Vec<(usize, usize)> {
        let statements = Sql::generated(Dialect::Postgres, script, Span::default()).statements();
        let facts: Vec<_> = statements.iter().map(Facts::of).collect();
        let ties = find(&statements.iter().collect::<Vec<_>>(), &facts, true);
        ties.iter().map(|tie| (tie.statements.start, tie.statements.end - 1)).collect()
    }

    #[test]
    fn a_copy_stays_with_what_takes_its_original_away() {
        assert_eq!(tied("INSERT INTO b SELECT * FROM a; SELECT 1; DELETE FROM a; SELECT 2"), [(0, 2)]);
        assert_eq!(tied("ALTER TABLE a ADD y int; UPDATE a SET y = x; ALTER TABLE a DROP x"), [(1, 2)]);
        assert_eq!(tied("UPDATE b SET y = (SELECT x FROM a); DROP TABLE a"), [(0, 1)]);
        assert_eq!(tied("DO $$ BEGIN INSERT INTO b SELECT * FROM a; END $$; TRUNCATE a"), [(0, 1)]);
    }

    #[test]
    fn a_copy_is_followed_through_renames() {
        let swap = "UPDATE a SET y = x; ALTER TABLE a RENAME x TO was; ALTER TABLE a RENAME COLUMN y TO x";
        assert_eq!(tied(swap), [(0, 2)]);
        assert_eq!(tied(&format!("{swap}; ALTER TABLE a RENAME TO b; ALTER TABLE b DROP was")), [(0, 4)]);
        assert_eq!(tied("UPDATE a SET y = x; ALTER TABLE a RENAME y TO z"), []);
    }

    #[test]
    fn two_swaps_of_one_table_are_two_ties() {
        let swap = "CREATE TABLE n (x int); INSERT INTO n SELECT * FROM a; DROP TABLE a; ALTER TABLE n RENAME TO a;";
        assert_eq!(tied(&swap.repeat(2)), [(0, 3), (4, 7)]);
    }

    #[test]
    fn what_loses_no_write_is_not_tied() {
        assert_eq!(tied("UPDATE a SET y = 1; ALTER TABLE a DROP x; DELETE FROM a; DROP TABLE a"), []);
        assert_eq!(tied("CREATE TABLE s (x int); INSERT INTO b SELECT * FROM s; DROP TABLE s"), []);
        assert_eq!(tied("INSERT INTO b SELECT * FROM a; DELETE FROM b"), []);
    }

    #[test]
    fn a_swap_stays_whole_in_each_of_its_forms() {
        let (index, other) = ("CREATE INDEX i ON a (x)", "CREATE INDEX j ON b (x)");
        let fill = |to: &str, from: &str| format!("CREATE TABLE {to} (x int); INSERT INTO {to} SELECT * FROM {from}");
        assert_eq!(
            tied(&format!("{}; DROP TABLE a; ALTER TABLE n RENAME TO a; {index}; {other}", fill("n", "a"))),
            [(0, 4)]
        );
        assert_eq!(tied(&format!("ALTER TABLE a RENAME TO o; {}; {index}; {other}", fill("a", "o"))), [(0, 3)]);
        assert_eq!(
            tied(&format!("{}; DROP TABLE a; {}; DROP TABLE s; {other}", fill("s", "a"), fill("a", "s"))),
            [(0, 5)]
        );
    }

    #[test]
    fn what_only_one_session_has_ties_its_users() {
        assert_eq!(tied("CREATE TEMP TABLE w (x int); SELECT 1; DELETE FROM a USING w; SELECT 2"), [(0, 2)]);
        assert_eq!(tied("CREATE TABLE temp (x int); DELETE FROM temp"), []);
        assert_eq!(
            tied("INSERT INTO a VALUES (1); INSERT INTO a VALUES (2); INSERT INTO b VALUES (lastval())"),
            [(1, 2)]
        );
    }
}
