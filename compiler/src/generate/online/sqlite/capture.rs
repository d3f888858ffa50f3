//! The triggers that log a table's changed rows. The application's own SQLite runs them, so they use only old syntax.

use super::IndexTree;
use crate::base::quote::{ident, string};
use crate::catalog::stored::{StoredIndex, StoredTable};
use crate::generate::KeyedSource;
use crate::generate::online::change_log::stored_key;
use crate::generate::online::{ObjectKind, OwnNames, OwnObject};

const EVENTS: [(&str, &str); 5] = [
    ("preinsert", "BEFORE INSERT"),
    ("preupdate", "BEFORE UPDATE"),
    ("predelete", "BEFORE DELETE"),
    ("insert", "AFTER INSERT"),
    ("update", "AFTER UPDATE"),
];

pub(super) struct Capture<'a> {
    pub names: &'a OwnNames,
    pub stored: &'a StoredTable,
    pub keyed: &'a KeyedSource,
    /// The names of the columns that are logged beside the key.
    pub logged: &'a [String],
}

impl Capture<'_> {
    pub fn objects(&self) -> Vec<OwnObject> {
        let mut objects = EVENTS.map(|(role, _)| self.names.object(ObjectKind::Trigger, role)).to_vec();
        if self.keyed.row_key.is_hidden_rowid() {
            objects.push(self.names.object(ObjectKind::Table, "mark"));
        }
        objects
    }

    /// A row is logged as it is before a change, and as it is after. `REPLACE` removes rows without firing a trigger, so
    /// any that a new row would clash with is logged too.
    pub fn statements(&self) -> Vec<String> {
        let row = |which: &str| {
            self.keyed.row_key.equals("", |part| format!("{which}.{}", self.keyed.row_key.parts[part].sql()))
        };
        let mut clashes = vec![row("NEW")];
        clashes.extend(self.stored.indexes.iter().filter(|index| index.is_unique).map(|index| self.clashes_in(index)));
        let before_update = [vec![row("OLD")], clashes.clone()].concat();
        let conditions = [clashes, before_update, vec![row("OLD")], vec![row("NEW")], vec![row("NEW")]];
        let mut statements: Vec<_> = EVENTS
            .iter()
            .zip(conditions)
            .map(|((role, event), conditions)| self.trigger(role, event, &conditions))
            .collect();
        if self.keyed.row_key.is_hidden_rowid() {
            // Whatever renumbers rows makes this one's rowid 1.
            let mark = self.names.sql("mark");
            statements
                .extend([format!("CREATE TABLE {mark} (unused)"), format!("INSERT INTO {mark} (rowid) VALUES (2)")]);
        }
        statements
    }

    fn trigger(&self, role: &str, event: &str, conditions: &[String]) -> String {
        let table = ident(&self.stored.name);
        let more: String = self.logged.iter().map(|name| format!(", {}", ident(name))).collect();
        let key = &self.keyed.row_key;
        let log = format!("INSERT INTO {} ({}{more})", self.names.sql("log"), stored_key(key).columns(""));
        let body: String = conditions
            .iter()
            .map(|condition| format!("  {log} SELECT {}{more} FROM {table} WHERE {condition};\n", key.columns("")))
            .collect();
        format!("CREATE TRIGGER {} {event} ON {table} BEGIN\n{body}END", self.names.sql(role))
    }

    /// True of the row that has the same entry in a unique index as the new one.
    fn clashes_in(&self, index: &StoredIndex) -> String {
        let tree = IndexTree::new(self.stored, self.keyed, index, &index.name);
        let new_row: Vec<_> = tree.columns().iter().map(|name| format!("NEW.{0} AS {0}", ident(name))).collect();
        let mut terms: Vec<_> = tree.condition.iter().cloned().collect();
        for (field, value) in index.declared().zip(&tree.values) {
            let new_value = match (&field.column, &tree.condition) {
                (Some(_), _) => format!("NEW.{value}"),
                (None, _) if new_row.is_empty() => value.clone(),
                (None, None) => format!("(SELECT {value} FROM (SELECT {}))", new_row.join(", ")),
                (None, Some(condition)) => {
                    format!("(SELECT {value} FROM (SELECT {}) WHERE {condition})", new_row.join(", "))
                }
            };
            terms.push(format!("{value} = {new_value} COLLATE {}", ident(&field.collation)));
        }
        terms.join(" AND ")
    }

    pub fn version_query(&self) -> String {
        let names: Vec<_> = EVENTS.iter().map(|(role, _)| string(&self.names.name(role))).collect();
        let mark = if self.keyed.row_key.is_hidden_rowid() {
            format!("(SELECT rowid FROM {})", self.names.sql("mark"))
        } else {
            "''".to_owned()
        };
        format!(
            "SELECT count(*) || ' ' || {mark} FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {} AND name IN ({})",
            string(&self.stored.name),
            names.join(", ")
        )
    }
}
