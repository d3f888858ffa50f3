//! How the rows of a table become those of its new one: the statements that copy them, copy them again after a change,
//! and compare the two.

use super::change_log::{LogTables, stored_key};
use super::{ChangeLog, OwnNames, RowCheck};
use crate::catalog::key::{Key, Segment};
use crate::catalog::{Affinity, Column, ForeignKey, Table};
use crate::dialect::Dialect;
use crate::generate::{BatchRows, BoundedSql, ChunkAction, ChunkedStep, KeyedSource};

pub struct RowMapping {
    /// The old table, in the order of its row key.
    pub keyed: KeyedSource,
    /// Whether `keep` or a value reads another table, so that a row can come to differ with no write to its own.
    pub reads_other_tables: bool,
    pub(crate) names: OwnNames,
    /// In parentheses.
    pub(crate) keep: Option<String>,
    pub(crate) columns: Vec<CopiedColumn>,
    pub(crate) locator: Locator,
    pub(crate) checked_keys: Vec<CheckedKey>,
}

/// A column of the new table that is given a value.
#[derive(Clone)]
pub(crate) struct CopiedColumn {
    pub column: Column,
    /// An expression of the old row.
    pub value: String,
    /// False if that can be another each time.
    pub is_compared: bool,
    /// Whether it is the old column of the same name, at most with a cast.
    pub is_carried: bool,
}

/// How the copy of an old row is found.
pub(crate) enum Locator {
    /// These columns of the new table hold the old row key.
    SameKey(Key),
    /// On SQLite, a table of rowmill's own maps the old row key to this new one.
    Map(Key),
}

/// A foreign key that the old rows are not known to keep. The new table only gets its keys at the switch, since they
/// would fail the application's writes to their parents.
pub(crate) struct CheckedKey {
    /// Ready for SQL.
    pub parent: String,
    /// The names of each column of the new table and of the parent's that it refers to.
    pub pairs: Vec<(String, String)>,
}

impl CheckedKey {
    /// Absent if the parent does not have the columns yet.
    pub fn new(child: &Table, key: &ForeignKey, parent: &Table) -> Option<Self> {
        let pairs: Vec<_> = key.pairs(child, parent).into_iter().map(|pair| (pair.child, pair.parent)).collect();
        let is_whole =
            pairs.len() == key.columns.len() && pairs.iter().all(|(_, theirs)| parent.column(theirs).is_some());
        if is_whole { Some(Self { parent: parent.sql(), pairs }) } else { None }
    }
}

impl RowMapping {
    fn dialect(&self) -> Dialect {
        self.names.dialect
    }

    fn log_tables(&self) -> LogTables<'_> {
        LogTables::new(&self.names, &self.keyed.row_key)
    }

    /// Makes the log, the due keys and any map.
    pub(crate) fn create_tables(&self) -> Vec<String> {
        let mut statements = self.log_tables().create(&[]).to_vec();
        if let Locator::Map(new_key) = &self.locator {
            let old_key = stored_key(&self.keyed.row_key);
            let new_columns = match new_key.index {
                None => format!("{} INTEGER PRIMARY KEY", new_key.columns("")),
                Some(_) => {
                    let columns =
                        new_key.parts.iter().map(|part| part.column.definition_as(Dialect::Sqlite, &part.column.name));
                    let columns: Vec<_> = columns.map(|column| column + " NOT NULL").collect();
                    format!("{}, UNIQUE ({})", columns.join(", "), new_key.order_by(""))
                }
            };
            let map = self.names.sql("map");
            statements.push(format!(
                "CREATE TABLE {map} ({}, {new_columns}, UNIQUE ({}))",
                old_key.definitions(),
                old_key.columns("")
            ));
        }
        statements
    }

    /// The step that copies the rows. `order` is that in which it reads them.
    pub(crate) fn step(&self, order: &Key) -> ChunkedStep {
        let keyed = self.keyed.in_order_of(order);
        let keep = self.keep.as_deref();
        let insert = |into: String, results: String, filter: Option<&str>| {
            BoundedSql::text(into).then(keyed.select(&results, filter))
        };
        let statements = match &self.locator {
            Locator::SameKey(_) => vec![insert(self.insert_rows(), self.values(), keep)],
            // A row whose new key is taken may only clash with one that is out of date, so it is put off.
            Locator::Map(new_key) => {
                let is_mapped = format!("EXISTS {}", self.mapped("1"));
                let is_put_off = format!("{} AND NOT {is_mapped}", keep.unwrap_or("1"));
                let insert_due = format!("INSERT OR IGNORE INTO {}\n", self.names.sql("due"));
                vec![
                    insert(format!("INSERT OR IGNORE INTO {}\n", self.names.sql("map")), self.both_keys(new_key), keep),
                    insert(insert_due, keyed.row_key.columns(""), Some(&is_put_off)),
                    insert(self.insert_rows(), self.values(), Some(&is_mapped)),
                ]
            }
        };
        ChunkedStep { filter: self.keep.clone(), ..ChunkedStep::new(keyed, ChunkAction::Copy(statements)) }
    }

    fn insert_rows(&self) -> String {
        let names: Vec<_> = self.columns.iter().map(|copied| self.dialect().ident(&copied.column.name)).collect();
        // The definition's own `ON CONFLICT` would drop a row in silence.
        let verb = match self.dialect() {
            Dialect::Sqlite => "INSERT OR ABORT",
            Dialect::Postgres => "INSERT",
        };
        format!("{verb} INTO {} ({})\n", self.names.sql("new"), names.join(", "))
    }

    /// A mapped key comes from the map, so that it is only worked out once.
    fn values(&self) -> String {
        let value = |copied: &CopiedColumn| match &self.locator {
            Locator::Map(new_key) if new_key.names().any(|name| name == copied.column.name) => {
                self.mapped(&format!("rowmill_map.{}", self.dialect().ident(&copied.column.name)))
            }
            _ => copied.value.clone(),
        };
        self.columns.iter().map(value).collect::<Vec<_>>().join(", ")
    }

    /// A subquery of the map for the old row at hand.
    fn mapped(&self, result: &str) -> String {
        let old_key = &self.keyed.row_key;
        let is_own =
            stored_key(old_key).equals("", |part| format!("{}.{}", self.keyed.table.sql(), old_key.parts[part].sql()));
        format!("(SELECT {result} FROM {} AS rowmill_map WHERE {is_own})", self.names.sql("map"))
    }

    fn both_keys(&self, new_key: &Key) -> String {
        let value = |name: &str| {
            self.columns.iter().find(|copied| copied.column.name == name).map_or("NULL", |copied| &copied.value)
        };
        format!("{}, {}", self.keyed.row_key.columns(""), new_key.names().map(value).collect::<Vec<_>>().join(", "))
    }

    /// True of the new rows whose old keys are in `keys`, which follows a `FROM`.
    fn is_copy_of(&self, keys: &str) -> String {
        let stored = stored_key(&self.keyed.row_key);
        match &self.locator {
            Locator::SameKey(key) => key.is_in("", keys, &stored),
            Locator::Map(new_key) => {
                let mapped = format!("{} WHERE {}", self.names.sql("map"), stored.is_in("", keys, &stored));
                new_key.is_in("", &mapped, new_key)
            }
        }
    }

    pub(crate) fn change_log(&self) -> ChangeLog {
        let tables = self.log_tables();
        let copy = self.names.sql("new");
        let row_key = &self.keyed.row_key;
        let due_rows = |results: String| {
            let is_due = row_key.is_in("", &tables.first_due(), &tables.key);
            let keep = self.keep.as_ref().map(|keep| format!("\n  AND {keep}")).unwrap_or_default();
            format!("SELECT {results} FROM {}{}\nWHERE {is_due}{keep}", self.keyed.table.sql(), row_key.index_hint())
        };
        let mut removals = vec![format!("DELETE FROM {copy} WHERE {}", self.is_copy_of(&tables.taken()))];
        let mut refill = vec![self.insert_rows() + &due_rows(self.values())];
        if let Locator::Map(new_key) = &self.locator {
            let map = self.names.sql("map");
            removals.push(format!("DELETE FROM {map} WHERE {}", tables.key.is_in("", &tables.taken(), &tables.key)));
            refill.insert(0, format!("INSERT INTO {map}\n{}", due_rows(self.both_keys(new_key))));
        }
        let check = |key: &CheckedKey| {
            let columns: Vec<_> = key.pairs.iter().map(|(own, _)| own.as_str()).collect();
            RowCheck {
                query: format!(
                    "SELECT 1 FROM {copy} WHERE {}\n  AND {} LIMIT 1",
                    self.is_copy_of(&tables.first_due()),
                    self.is_orphan(key)
                ),
                complaint: format!("its {} would refer to no row of {}", columns.join(", "), key.parent),
            }
        };
        ChangeLog { checks: self.checked_keys.iter().map(check).collect(), ..tables.change_log(removals, refill) }
    }

    fn is_orphan(&self, key: &CheckedKey) -> String {
        let ident = |name: &str| self.dialect().ident(name);
        let own = |name: &str| format!("{}.{}", self.names.sql("new"), ident(name));
        let is_set: Vec<_> = key.pairs.iter().map(|(name, _)| format!("{} IS NOT NULL", own(name))).collect();
        let refers: Vec<_> = key
            .pairs
            .iter()
            .map(|(name, theirs)| format!("rowmill_parent.{} = {}", ident(theirs), own(name)))
            .collect();
        format!(
            "{} AND NOT EXISTS (SELECT 1 FROM {} AS rowmill_parent WHERE {})",
            is_set.join(" AND "),
            key.parent,
            refers.join(" AND ")
        )
    }
}

/// The comparison. Each of these queries gives old row keys in one segment of a range, and leaves out those whose rows
/// have changed since they were copied.
impl RowMapping {
    /// The rows that are missing from the new table, differ there, or should not be there.
    pub fn mismatches(&self, segment: &Segment) -> Vec<String> {
        let key = stored_key(&self.keyed.row_key);
        let first = key.parts[0].sql();
        let wanted = self.wanted_rows(segment);
        let copied = self.copied_rows(segment, None);
        let is_same_key = key.equals("copied.", |part| format!("wanted.{}", key.parts[part].sql()));
        let differs = format!("copied.{first} IS NULL OR NOT ({})", self.has_same_values());
        let queries = match self.dialect() {
            Dialect::Postgres => {
                let either = key.names().map(|name| format!("coalesce(wanted.{name}, copied.{name}) AS {name}"));
                vec![format!(
                    "SELECT {} FROM (\n{wanted}\n) AS wanted FULL JOIN (\n{copied}\n) AS copied ON {is_same_key}\nWHERE wanted.{first} IS NULL OR {differs}",
                    either.collect::<Vec<_>>().join(", ")
                )]
            }
            Dialect::Sqlite => {
                let row_key = &self.keyed.row_key;
                let is_original = row_key.equals("", |part| format!("copied.{}", key.parts[part].sql()));
                vec![
                    format!(
                        "SELECT {} FROM (\n{wanted}\n) AS wanted LEFT JOIN (\n{copied}\n) AS copied ON {is_same_key}\nWHERE {differs}",
                        key.columns("wanted.")
                    ),
                    format!(
                        "SELECT {} FROM (\n{copied}\n) AS copied\nWHERE NOT EXISTS (SELECT 1 FROM {}{} WHERE {is_original} AND {})",
                        key.columns(""),
                        self.keyed.table.sql(),
                        row_key.index_hint(),
                        self.keep.as_deref().unwrap_or("1")
                    ),
                ]
            }
        };
        queries.iter().map(|query| self.unless_pending(query)).collect()
    }

    /// The rows that break a foreign key, or seem to.
    pub fn orphans(&self, segment: &Segment) -> Vec<String> {
        let orphans = |key| self.unless_pending(&self.copied_rows(segment, Some(&self.is_orphan(key))));
        self.checked_keys.iter().map(orphans).collect()
    }

    /// Gives a row if the new table has rows that no old key leads to, where the other queries would not see them.
    pub fn strays_query(&self) -> Option<String> {
        let Locator::Map(_) = self.locator else { return None };
        let [copy, map] = ["new", "map"].map(|role| self.names.sql(role));
        Some(format!("SELECT 1 WHERE (SELECT count(*) FROM {copy}) > (SELECT count(*) FROM {map})"))
    }

    /// What follows `INSERT INTO` for keys that are to be copied again.
    pub fn log_columns(&self) -> String {
        format!("{} ({})", self.names.sql("log"), stored_key(&self.keyed.row_key).columns(""))
    }

    fn unless_pending(&self, query: &str) -> String {
        let tables = self.log_tables();
        format!(
            "SELECT {} FROM (\n{query}\n) AS found\nWHERE NOT ({})",
            tables.key.columns(""),
            tables.is_pending("found.")
        )
    }

    fn compared(&self) -> impl Iterator<Item = (String, &CopiedColumn)> {
        let compared = self.columns.iter().filter(|copied| copied.is_compared);
        compared.enumerate().map(|(index, copied)| (format!("rowmill_v{}", index + 1), copied))
    }

    fn wanted_rows(&self, segment: &Segment) -> String {
        let mut results = aliased_key(&self.keyed.row_key);
        for (alias, copied) in self.compared() {
            results.push(match self.dialect() {
                // With no affinity of its own, it is compared as the new column would store it.
                Dialect::Sqlite => format!("+{} AS {alias}", copied.value),
                Dialect::Postgres => format!("CAST({} AS {}) AS {alias}", copied.value, copied.column.declared_type),
            });
        }
        self.keyed.fill(&self.keyed.select(&results.join(", "), self.keep.as_deref()), BatchRows::Range(segment))
    }

    fn copied_rows(&self, segment: &Segment, condition: Option<&str>) -> String {
        let copy = self.names.sql("new");
        let stored = stored_key(&self.keyed.row_key);
        let (key, from) = match &self.locator {
            Locator::SameKey(key) => (key, copy.clone()),
            Locator::Map(new_key) => {
                let is_mapped =
                    new_key.equals(&format!("{copy}."), |part| format!("rowmill_map.{}", new_key.parts[part].sql()));
                (&stored, format!("{} AS rowmill_map CROSS JOIN {copy} ON {is_mapped}", self.names.sql("map")))
            }
        };
        let mut results = aliased_key(key);
        let column = |(alias, copied): (String, &CopiedColumn)| {
            format!("{copy}.{} AS {alias}", self.dialect().ident(&copied.column.name))
        };
        results.extend(self.compared().map(column));
        let condition = condition.map(|condition| format!("\n  AND {condition}")).unwrap_or_default();
        format!("SELECT {} FROM {from}\nWHERE {}{condition}", results.join(", "), key.condition("", segment))
    }

    fn has_same_values(&self) -> String {
        if self.dialect() == Dialect::Postgres {
            // This compares the stored bytes, and so takes types that have no `=`.
            let row =
                |side: &str| self.compared().map(|(alias, _)| format!("{side}.{alias}")).collect::<Vec<_>>().join(", ");
            return format!("pg_catalog.record_image_eq(ROW({}), ROW({}))", row("copied"), row("wanted"));
        }
        let is_same = |(alias, copied): (String, &CopiedColumn)| {
            let is_same = format!("copied.{alias} IS wanted.{alias} COLLATE BINARY");
            if copied.column.affinity == Affinity::Real {
                // Such a column rounds a big integer.
                format!("({is_same} OR copied.{alias} = CAST(wanted.{alias} AS REAL))")
            } else {
                is_same
            }
        };
        let terms: Vec<_> = self.compared().map(is_same).collect();
        // A flat list of many terms would pass SQLite's limit on the depth of an expression.
        let groups: Vec<_> = terms.chunks(100).map(|group| format!("({})", group.join(" AND "))).collect();
        if groups.is_empty() { "1".to_owned() } else { groups.join(" AND ") }
    }
}

/// The results that give a key under its stored names.
fn aliased_key(key: &Key) -> Vec<String> {
    let stored = stored_key(key);
    key.parts
        .iter()
        .zip(stored.names())
        .map(|(part, name)| format!("{}{} AS {name}", part.sql(), part.collate()))
        .collect()
}
