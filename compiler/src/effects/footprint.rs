//! A step's effects, summed up by table for the listing and for the order of steps.

use std::collections::{BTreeMap, BTreeSet};

use super::{Effects, Impact, ReadKind, Via, WriteKind};
use crate::catalog::{self, Catalog, Table};

const INSERT: &str = "insert";

/// The tables that a step touches, each with the ways in which it does.
#[derive(Default)]
pub struct Footprint {
    pub reads: BTreeMap<String, BTreeSet<String>>,
    pub writes: BTreeMap<String, BTreeSet<String>>,
    /// The other tables that the step's judgement rests on: the partitions, child tables and parents of those above,
    /// the tables whose foreign keys refer to those that it writes, and what its gate and throttles read.
    pub related: BTreeSet<String>,
    /// Names code that cannot be read, and so may read tables that are not listed.
    pub reads_anything: Option<String>,
    /// Names code that cannot be read, and may also write such tables.
    pub writes_anything: Option<String>,
    /// What a reviewer should know besides.
    pub notes: Vec<String>,
    /// For each table that is a partition or a child table, the tables that show its rows.
    ancestors: BTreeMap<String, Vec<String>>,
}

impl Footprint {
    /// Every table whose definition the step's judgement depends on.
    pub fn tables(&self) -> BTreeSet<&str> {
        self.reads.keys().chain(self.writes.keys()).chain(&self.related).map(String::as_str).collect()
    }

    pub(crate) fn add(&mut self, effects: &Effects) {
        for read in &effects.reads {
            if !matches!(read.kind, ReadKind::UniqueCheck { .. }) && !read.table.schema.is_empty() {
                self.read(&read.table, route(&read.via).trim_start());
            }
        }
        for write in effects.writes.iter().filter(|write| write.table.name != "sqlite_sequence") {
            self.write(&write.table, &(verb(&write.kind) + &route(&write.via)));
        }
        for table in &effects.altered_tables {
            self.write(table, "change of schema");
        }
        for code in &effects.opaque_code {
            for table in &code.written_tables {
                self.write(table, "may change");
            }
            match code.impact {
                Impact::ReadsAnyTable => self.reads_anything = Some(code.description.clone()),
                Impact::Anything => self.writes_anything = Some(code.description.clone()),
                Impact::ChangesOwnRow | Impact::ChangesNamedTables => {}
            }
        }
    }

    pub(crate) fn read(&mut self, table: &Table, how: &str) {
        self.reads.entry(table.sql()).or_default().insert(how.to_owned());
        self.ancestors.insert(table.sql(), table.ancestors.clone());
    }

    pub(crate) fn write(&mut self, table: &Table, how: &str) {
        self.write_name(table.sql(), how);
        self.ancestors.insert(table.sql(), table.ancestors.clone());
    }

    /// Adds a write to a table that the catalog does not have yet.
    pub(crate) fn write_name(&mut self, table: String, how: &str) {
        self.writes.entry(table).or_default().insert(how.to_owned());
    }

    pub(crate) fn only_reads(&self) -> bool {
        self.writes.is_empty() && self.writes_anything.is_none()
    }

    /// Whether it does more to a table than to insert rows.
    pub(crate) fn changes_old_rows(&self, table: &str) -> bool {
        self.writes.get(table).is_some_and(|ways| ways.iter().any(|way| !way.starts_with(INSERT)))
    }

    /// Whether one of its tables is a partition or a child table of some other.
    pub(crate) fn is_below(&self, table: &str, other: &str) -> bool {
        self.ancestors.get(table).is_some_and(|ancestors| ancestors.iter().any(|ancestor| ancestor == other))
    }

    /// Fills in [`related`](Self::related), once all reads and writes have been added.
    pub(crate) fn add_related(&mut self, catalog: &dyn Catalog) {
        self.related.extend(self.ancestors.values().flatten().cloned());
        for table in catalog.tables() {
            if table.ancestors.iter().any(|ancestor| self.ancestors.contains_key(ancestor)) {
                self.related.insert(table.sql());
            }
            if self.writes.contains_key(&table.sql()) {
                self.related.extend(catalog::referrers(catalog, &table).iter().map(|child| child.sql()));
            }
        }
    }
}

fn verb(kind: &WriteKind) -> String {
    match kind {
        WriteKind::Insert { .. } => INSERT.to_owned(),
        WriteKind::Update(changes) => {
            let columns: Vec<_> = changes.iter().map(|change| change.column.as_str()).collect();
            format!("update {}", columns.join(", "))
        }
        WriteKind::Delete => "delete".to_owned(),
    }
}

/// A route as the listing shows it, with no backticks.
fn route(via: &Via) -> String {
    via.to_string().replace('`', "")
}
