//! The rule `long_lock`: a script's `once` step may not go through a large table. In a job file `once` is the user's own choice, but
//! here it is rowmill's.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::facts::Facts;
use super::parts::Part;
use super::statements::Statement;
use super::ties::Reason;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::catalog::{Catalog, Table, TableKind};
use crate::dialect::Dialect;
use crate::program::Footprint;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::tree::{self, Item, ItemKind};
use crate::sql::{Sql, TableName, outline};

/// Knows which tables are large when the script gets to them.
#[derive(Default)]
pub(super) struct Sizes {
    /// By their names for SQL, those that have been asked about.
    is_large: HashMap<String, bool>,
    /// In lower case, those that the script fills from a large table, or that are one under a new name.
    filled: BTreeSet<String>,
}

impl Sizes {
    /// The name of the first large one among some tables.
    pub fn first_large(&mut self, catalog: &dyn Catalog, tables: &[Rc<Table>]) -> Option<String> {
        let mut stored = tables.iter().filter(|table| !matches!(table.kind, TableKind::View(_)));
        let large = stored.find(|table| {
            self.filled.contains(&table.name.to_lowercase())
                || *self.is_large.entry(table.sql()).or_insert_with(|| catalog.is_large(table))
        });
        large.map(|table| table.name.clone())
    }

    /// Follows the rows that a statement passes on. `tables` are those that there were before its part.
    pub fn note(&mut self, catalog: &dyn Catalog, tables: &[Rc<Table>], facts: &Facts) {
        let targets: Vec<_> =
            facts.inserts_into.iter().chain(facts.renames.as_ref().map(|(_, new)| new)).cloned().collect();
        let is_source =
            |name: &String| facts.reads.contains(name) || facts.renames.as_ref().is_some_and(|(old, _)| old == name);
        let sources: Vec<_> = tables.iter().filter(|table| is_source(&table.name.to_lowercase())).cloned().collect();
        if !targets.is_empty() && (self.filled.iter().any(is_source) || self.first_large(catalog, &sources).is_some()) {
            self.filled.extend(targets);
        }
    }
}

/// Those of some tables that a statement names, by their own names or by an index's. One such as a bare `VACUUM` is about them all.
pub(super) fn named_tables(tables: &[Rc<Table>], sql: &Sql, facts: &Facts) -> Vec<Rc<Table>> {
    let is_named = |name: &str| facts.names.contains(&name.to_lowercase());
    let named: Vec<_> = tables
        .iter()
        .filter(|table| is_named(&table.name) || table.indexes.iter().any(|index| is_named(&index.name)))
        .cloned()
        .collect();
    if named.is_empty() && sql.tokens()[0].is_any(&["VACUUM", "ANALYZE", "REINDEX", "CLUSTER"]) {
        tables.to_vec()
    } else {
        named
    }
}

/// Those of some tables that a statement may go through, though neither its text nor its effects name them.
pub(super) fn unnamed_tables(catalog: &dyn Catalog, tables: &[Rc<Table>], facts: &Facts) -> Vec<Rc<Table>> {
    let index = facts.reindexes.as_ref().and_then(|name| catalog.table(&TableName::bare(name)));
    let is_indexed = |table: &Table| {
        index.as_ref().is_some_and(|index| {
            matches!(&index.kind, TableKind::Virtual(Some(content)) if content.eq_ignore_ascii_case(&table.name))
                || matches!(&table.kind, TableKind::Virtual(Some(owner)) if *owner == index.name)
        })
    };
    tables.iter().filter(|table| facts.has_unknown_tables || is_indexed(table)).cloned().collect()
}

/// Those of some tables whose rows a step may go through.
pub(super) fn touched_tables(tables: &[Rc<Table>], footprint: &Footprint) -> Vec<Rc<Table>> {
    let is_touched = |name: &String| footprint.reads.contains_key(name) || footprint.changes_old_rows(name);
    tables.iter().filter(|table| is_touched(&table.sql())).cloned().collect()
}

/// Whether a statement that is not DDL is quick, or keeps no writer waiting, however large its tables are.
pub(super) fn is_always_brief(catalog: &dyn Catalog, sql: &Sql, facts: &Facts) -> bool {
    let tokens = sql.tokens();
    let has = |word: &str| tokens.iter().any(|token| token.is(word));
    match (ddl::classify(sql), sql.dialect) {
        (StatementKind::Rows, _) => facts.is_seed || changes_one_row(catalog, sql),
        (StatementKind::Pragma(_), _) => true,
        (_, Dialect::Sqlite) => false,
        (StatementKind::Vacuum, Dialect::Postgres) => !has("FULL"),
        (_, Dialect::Postgres) if tokens[0].is_any(&["REINDEX", "CLUSTER", "REFRESH", "DROP"]) => has("CONCURRENTLY"),
        (kind, Dialect::Postgres) => matches!(kind, StatementKind::Maintenance) || tokens[0].is("TRUNCATE"),
    }
}

/// Whether it is an `UPDATE` of the row that has some values in a unique key, or a `DELETE` of one that has no children.
fn changes_one_row(catalog: &dyn Catalog, sql: &Sql) -> bool {
    let Ok(statement) = outline::statement(sql, sql.whole()) else { return false };
    let tree::Statement::Change(change) = &statement else { return false };
    let (Some(table), Some(rows)) = (change.target.table().and_then(|name| catalog.table(name)), change.rows()) else {
        return false;
    };
    let fixed_column = |term: &[Item]| match term {
        [column, equals, Item { kind: ItemKind::Literal, .. }] if equals.is("=") => {
            Some(table.spelling(&column.column()?.name))
        }
        _ => None,
    };
    let fixed: Vec<_> = rows.cores[0].conjuncts().into_iter().filter_map(fixed_column).collect();
    let may_cascade =
        matches!(change.verb, tree::Verb::Delete { .. }) && !crate::catalog::children(catalog, &table).is_empty();
    !change.is_insert()
        && !may_cascade
        && crate::sql::tables::Tables::of_statement(&statement).items.is_empty()
        && table.unique_keys().iter().any(|key| key.iter().all(|column| fixed.contains(column)))
}

/// The refusal of a part whose `statement` goes through a large `table`. `obstacle` has kept the part from a better form.
pub(super) fn refusal(part: &Part, statement: &Statement, table: &str, obstacle: Option<&Diagnostic>) -> Diagnostic {
    let waiting = if statement.sql.dialect.writer_locks_database() {
        "all other writers"
    } else {
        "the writers of what it locks"
    };
    let mut help = Vec::new();
    if let Some(obstacle) = obstacle {
        help.push(format!("it cannot run in batches: {}", obstacle.message));
        help.extend(obstacle.rule.map(|rule| {
            format!("`--allow {}` would run it in batches all the same, and its result may then differ", rule.name())
        }));
    }
    help.extend(part.reasons.iter().map(way_to_part));
    help.push(format!("`--allow long_lock` runs it as it is, and {waiting} wait until it ends"));
    let label = match part.reasons.first() {
        None => "it has no form that works in batches".to_owned(),
        Some(reason) => format!("it stays with other statements, since {}", why_together(reason)),
    };
    let message = format!("this would run as one transaction, and `{table}` is large");
    Rule::LongLock.refuse(statement.first_line(), message).label(label).help(help.join("\n"))
}

pub(super) fn why_together(reason: &Reason) -> String {
    match reason {
        Reason::Copy(table) => format!("one copies from `{table}` what another takes away"),
        Reason::Transaction => "the script asks for a transaction".to_owned(),
        Reason::Temporary(name) => format!("they share the temporary `{name}`"),
        Reason::Session => "one asks what another has done".to_owned(),
    }
}

fn way_to_part(reason: &Reason) -> String {
    match reason {
        Reason::Copy(table) => {
            format!("`--allow swap` parts the statements; whatever is written to `{table}` between them is then lost, so stop its writers first")
        }
        Reason::Transaction => {
            "without BEGIN and COMMIT each statement runs by itself, in batches; the application then sees the work half done, \
             and a failure leaves what is committed"
                .to_owned()
        }
        Reason::Temporary(name) => format!("if `{name}` is an ordinary table that the script drops at its end, each statement runs by itself, in batches"),
        Reason::Session => "if it looks the row up by its values instead, each statement runs by itself".to_owned(),
    }
}
