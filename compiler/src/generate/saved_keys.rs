//! The keys that a step saves before its first change, and the SQL that saves, checks and removes them.
//!
//! The table has the columns `k1…` for a row's position in the step's order, `r1…` for its row key, a `digest` of
//! its values, and those of a [`SavedResult`]. Batches are cut from it, in place of the source.

use std::collections::BTreeSet;

use super::{BatchRows, KEYS, KeyedSource, SAVED, SavedResult, TempTable};
use crate::catalog::key::{Key, Segment};
use crate::catalog::{Column, Table, distribution};
use crate::dialect::Dialect;

/// The temporary table that holds one snapshot of the rows, on their way to the table of saved keys.
const SNAPSHOT: &str = "rowmill_snapshot";

/// The temporary table that lists the saved rows of a batch that have changed, and so stay saved.
const CHANGED: &str = "rowmill_changed";
/// On Citus, the temporary table that has a batch's rows of the source as they are now.
const CURRENT: &str = "rowmill_current";

/// Why a step saves keys: for `filter once`, to bring a pipe's groups together, or for a result. With none, it is because the
/// application could move a row in the step's order, so that it would be met twice or not at all.
#[derive(Clone, Default)]
pub struct SavedKeys {
    /// In parentheses.
    pub filter_once: Option<String>,
    /// The columns that make a pipe's groups.
    pub groups: Option<Key>,
    /// Present if the step follows shards. It is the order of the groups, or else of the source, after a hash.
    pub(crate) by_shard: Option<Key>,
    pub result: Option<SavedResult>,
    /// The columns of the source on which it depends that a row is saved, and with which values.
    pub(crate) deciding_columns: BTreeSet<String>,
    /// Whether it is rowmill that has made a `filter once` of the step's `filter`.
    pub(crate) is_filter_rewritten: bool,
}

/// How a batch finds out that a saved row has changed.
pub enum ChangeCheck {
    /// It does not, since there is no other writer, or the step tests the row itself.
    None,
    /// The row must still be in the same group, with the same digest of these columns, if there are any.
    Digest(Vec<String>),
}

/// The SQL for one table of saved keys.
pub struct SavedKeysTable<'a> {
    source: &'a KeyedSource,
    groups: Option<&'a Key>,
    is_by_shard: bool,
    result: Option<&'a SavedResult>,
    change_check: ChangeCheck,
    /// The table itself, in the step's order.
    pub keyed: KeyedSource,
}

impl SavedKeys {
    /// Whether the keys only keep each row's place in the step's order, whatever becomes of the row.
    pub fn only_keep_places(&self, source: &KeyedSource) -> bool {
        !self.needs_snapshot(source) && self.groups.is_none()
    }

    /// Whether all the rows must be read at one moment.
    pub fn needs_snapshot(&self, source: &KeyedSource) -> bool {
        self.filter_once.is_some() || self.result.is_some() || source.row_key.is_by_storage()
    }

    /// Present if the saved rows are to be inserted, and so stand for no rows of the source.
    pub fn numbering(&self) -> Option<&Key> {
        self.result.as_ref()?.numbering.as_ref()
    }

    /// The order of the saved rows, if it is none of the source's.
    pub fn own_order(&self) -> Option<&Key> {
        self.by_shard.as_ref().or(self.groups.as_ref()).or(self.numbering())
    }

    /// What a rewrite has had the step save, if anything. A step that has started cannot carry on with something else.
    pub fn saved_by_rewrite(&self) -> Option<String> {
        match &self.result {
            Some(result) => Some(result.text()),
            None if self.is_filter_rewritten => self.filter_once.clone(),
            None => None,
        }
    }

    /// The columns that tell whether a row has changed, or another has taken its place in the storage.
    pub fn digested_columns(&self, source: &KeyedSource) -> Vec<String> {
        let is_by_storage = source.row_key.is_by_storage();
        if self.numbering().is_some() {
            return Vec::new();
        }
        let is_digested = |column: &&Column| {
            if is_by_storage {
                return column.generated_from.is_none();
            }
            self.deciding_columns.contains(&column.name) && source.row_key.names().all(|name| name != column.name)
        };
        source.table.columns.iter().filter(is_digested).map(|column| column.name.clone()).collect()
    }

    pub fn table<'a>(&'a self, source: &'a KeyedSource, name: &str, change_check: ChangeCheck) -> SavedKeysTable<'a> {
        let dialect = source.key.dialect;
        let groups = self.groups.as_ref();
        let order = self.own_order().unwrap_or(&source.key);
        let result = self.result.as_ref();
        // Rows that have one rowid each are stored in its order, with no index.
        let is_by_rowid = dialect.has_clustered_tables()
            && order.index.is_none()
            && result.is_some_and(|result| result.links.is_none());
        let key = order.numbered('k', if is_by_rowid { None } else { Some(format!("{name}_order")) });
        let schema = dialect.schema_of_step_tables().to_owned();
        let table = Table { dialect, schema, name: name.to_owned(), ..Table::default() };
        let keyed = KeyedSource { table, row_key: key.clone(), key };
        SavedKeysTable { source, groups, is_by_shard: self.by_shard.is_some(), result, change_check, keyed }
    }
}

/// `SELECT results FROM source`, for all the rows that pass a filter.
pub(crate) fn select_all(source: &Table, results: &str, filter: Option<&str>) -> String {
    match filter {
        Some(filter) => format!("SELECT {results} FROM {}\nWHERE {filter}", source.sql()),
        None => format!("SELECT {results} FROM {}", source.sql()),
    }
}

impl SavedKeysTable<'_> {
    pub fn name(&self) -> &str {
        &self.keyed.table.name
    }

    fn dialect(&self) -> Dialect {
        self.source.key.dialect
    }

    fn saved_row_key(&self) -> Key {
        self.source.row_key.numbered('r', None)
    }

    /// The digest of the source row that `prefix` names. Absent if no column is digested.
    fn digest(&self, prefix: &str) -> Option<String> {
        let ChangeCheck::Digest(columns) = &self.change_check else { return None };
        if columns.is_empty() {
            return None;
        }
        let value = |column: &String| {
            self.source.table.printed_alike(column, format!("{prefix}{}", self.dialect().ident(column)))
        };
        Some(self.dialect().digest(&columns.iter().map(value).collect::<Vec<_>>()))
    }

    pub fn has_digests(&self) -> bool {
        matches!(&self.change_check, ChangeCheck::Digest(columns) if !columns.is_empty())
    }

    fn is_numbered(&self) -> bool {
        self.result.is_some_and(|result| result.numbering.is_some())
    }

    /// The table's columns, for `CREATE TABLE`.
    pub fn definitions(&self) -> String {
        self.definitions_with(self.keyed.key.index.is_none())
    }

    fn definitions_with(&self, is_position_rowid: bool) -> String {
        let dialect = self.dialect();
        let mut definitions = vec![if is_position_rowid {
            "k1 INTEGER PRIMARY KEY".to_owned()
        } else if self.is_numbered() && !dialect.has_clustered_tables() {
            "k1 bigint GENERATED BY DEFAULT AS IDENTITY (CACHE 1000)".to_owned()
        } else {
            self.keyed.key.definitions()
        }];
        if !self.is_numbered() {
            definitions.push(self.saved_row_key().definitions());
        }
        if matches!(self.change_check, ChangeCheck::Digest(_)) {
            definitions.push(format!("digest {}", dialect.digest_type()));
        }
        let values = self.result.iter().flat_map(|result| &result.values);
        definitions.extend(values.map(|value| value.definition_as(dialect, &value.name)));
        definitions.join(", ")
    }

    /// The statements that make its indexes.
    pub fn create_indexes(&self) -> Vec<String> {
        let name = self.name();
        let Some(order) = &self.keyed.key.index else { return Vec::new() };
        let mut statements = vec![format!("CREATE INDEX {order} ON {name} ({})", self.keyed.key.order_by(""))];
        match self.result {
            Some(result) if result.may_repeat_rows => {
                let row_key = self.saved_row_key().columns("");
                statements.push(format!("CREATE UNIQUE INDEX {name}_rows ON {name} ({row_key})"));
            }
            Some(SavedResult { links: Some(links), .. }) => {
                statements.push(format!("CREATE INDEX {name}_rows ON {name} ({})", links.identity.join(", ")));
            }
            _ => {}
        }
        statements
    }

    /// The values that are saved of a source row.
    fn results(&self, prefix: &str) -> String {
        let order = self.groups.unwrap_or(&self.source.key);
        let mut keys = format!("{}, {}", order.columns(prefix), self.source.row_key.columns(prefix));
        if let Some(part) = order.distribution_part().filter(|_| self.is_by_shard) {
            keys = format!("{}, {keys}", distribution::hash(&format!("{prefix}{}", order.parts[part].sql())));
        }
        match self.change_check {
            ChangeCheck::None => keys,
            ChangeCheck::Digest(_) => format!("{keys}, {}", self.digest(prefix).unwrap_or("NULL".to_owned())),
        }
    }

    /// Saves the result, or else all the rows that pass a filter.
    pub fn save_all(&self, filter: &str) -> String {
        let insert_into = format!("INSERT INTO {}", self.name());
        if !self.result.is_some_and(|result| result.may_repeat_rows) {
            self.save_all_with(&insert_into, filter)
        } else if self.dialect().updates_by_first_match() {
            self.save_all_with(&insert_into, filter) + "\nON CONFLICT DO NOTHING"
        } else {
            self.save_all_with(&format!("INSERT OR REPLACE INTO {}", self.name()), filter)
        }
    }

    fn save_all_with(&self, insert_into: &str, filter: &str) -> String {
        match self.result {
            Some(result) => result.save(insert_into, &self.results(&result.prefix)),
            None => format!("{insert_into} {}", select_all(&self.source.table, &self.results(""), Some(filter))),
        }
    }

    /// As [`save_all`](Self::save_all) in two statements, so that the filter and the digests can have different
    /// settings. The first copies the rows, and the second saves their keys.
    pub fn save_all_through_copy(&self, filter: &str) -> [String; 2] {
        let rows = select_all(&self.source.table, "*", Some(filter));
        [
            format!("CREATE TEMP TABLE {SNAPSHOT} ON COMMIT DROP AS {rows}"),
            format!("INSERT INTO {} SELECT {} FROM {SNAPSHOT}", self.name(), self.results("")),
        ]
    }

    /// The source, in the order in which its rows are saved a segment at a time.
    pub fn source_in_saving_order(&self) -> KeyedSource {
        if self.groups.is_some() { self.source.clone() } else { self.source.in_order_of(&self.source.row_key) }
    }

    /// Saves the rows in a segment of that order that pass a filter.
    pub fn save_segment(&self, segment: &Segment, filter: Option<&str>) -> String {
        let source = self.source_in_saving_order();
        let query = source.select(&self.results(""), filter);
        format!("INSERT INTO {} {}", self.name(), source.fill(&query, BatchRows::Range(segment)))
    }

    /// A temporary table with the same columns, which can be filled with no write lock.
    pub fn snapshot_table(&self) -> TempTable {
        let is_position_rowid = self.is_numbered() && self.dialect().has_clustered_tables();
        TempTable::new(self.dialect(), SNAPSHOT, &self.definitions_with(is_position_rowid), "")
    }

    pub fn fill_snapshot(&self, filter: &str) -> String {
        self.save_all_with(&format!("INSERT INTO {SNAPSHOT}"), filter)
    }

    /// Saves `:2` rows of the snapshot, after its first `:1`. Of a row that comes again, the last counts.
    pub fn save_from_snapshot(&self) -> String {
        format!(
            "INSERT OR REPLACE INTO {} SELECT * FROM {SNAPSHOT} WHERE rowid > :1 ORDER BY rowid LIMIT :2",
            self.name()
        )
    }

    /// A query for the rows of the snapshot as [`KEYS`] would list them.
    pub fn read_snapshot(&self) -> String {
        format!("SELECT {} FROM {SNAPSHOT} ORDER BY {}", self.listed_columns(""), self.keyed.key.order_by(""))
    }

    pub fn count_snapshot(&self) -> String {
        format!("SELECT count(*) FROM {SNAPSHOT}")
    }

    /// Brings into a segment the saved rows that must share a batch with its own. Absent if there can be none.
    pub fn pull_linked(&self, segment: &Segment) -> Option<String> {
        self.pull_linked_where(&self.keyed.key.condition("", segment))
    }

    /// The same for any batch, as a reviewer reads it.
    pub(crate) fn pull_linked_for_review(&self) -> Option<String> {
        self.pull_linked_where(&self.keyed.key.review_terms("").join(" AND "))
    }

    fn pull_linked_where(&self, in_batch: &str) -> Option<String> {
        let sql = self.result?.links.as_ref()?.pull_into_batch(&self.keyed.key, in_batch);
        Some(self.dialect().renamed(&sql, SAVED, self.name()))
    }

    /// The results that fill [`KEYS`].
    fn listed_columns(&self, prefix: &str) -> String {
        match self.result {
            Some(result) => result.listed_key(self.source).columns(prefix) + &result.value_list(prefix),
            None => self.saved_row_key().columns(prefix),
        }
    }

    /// Whether a batch may find that a saved row has changed or gone.
    pub fn checks_rows(&self) -> bool {
        matches!(self.change_check, ChangeCheck::Digest(_))
    }

    /// Lists in [`KEYS`] the saved rows of a segment that have not changed, and locks them.
    pub fn list_unchanged(&self, segment: &Segment) -> String {
        let mut condition = self.keyed.key.condition("p.", segment);
        if self.checks_rows() {
            condition += &format!(" AND {}", self.is_unchanged());
        }
        let distinct = if self.checks_rows() && self.result.is_none() { "DISTINCT " } else { "" };
        format!(
            "INSERT INTO {KEYS} SELECT {distinct}{} FROM {} AS p WHERE {condition}",
            self.listed_columns("p."),
            self.name()
        )
    }

    /// The position and the row key of each saved row of a segment that the source may still have, and [`KEYS`] does not.
    pub fn find_changed(&self, segment: &Segment) -> String {
        let (order, row_key) = (&self.keyed.key, self.saved_row_key());
        let source_key = &self.source.row_key;
        // A row with no key that has been updated cannot be told from one that is gone.
        let is_still_there = if source_key.is_by_storage() {
            String::new()
        } else {
            format!(
                " AND EXISTS (SELECT 1 FROM {} AS s WHERE {})",
                self.checked_table(),
                source_key.equals("s.", saved_key_part)
            )
        };
        format!(
            "SELECT {}, {} FROM {} AS p WHERE {} AND NOT EXISTS (SELECT 1 FROM {KEYS} AS listed WHERE {}){is_still_there} \
             ORDER BY {}",
            order.bound("p."),
            row_key.bound("p."),
            self.name(),
            order.condition("p.", segment),
            row_key.equals("listed.", saved_key_part),
            order.order_by("p.")
        )
    }

    /// True of a saved row `p` whose source row is still as it was.
    fn is_unchanged(&self) -> String {
        let dialect = self.dialect();
        let mut tests = vec![self.source.row_key.equals("s.", saved_key_part)];
        if let Some(groups) = self.groups {
            let first = if self.is_by_shard { 2 } else { 1 };
            for (number, part) in (first..).zip(&groups.parts) {
                tests.push(dialect.same(&format!("s.{}", part.sql()), &format!("p.k{number}")));
            }
        }
        let is_copied = self.source.table.is_distributed();
        if let Some(digest) = self.digest("s.") {
            tests.push(format!("p.digest = {}", if is_copied { "s.rowmill_digest" } else { &digest }));
        }
        let lock = if is_copied { "" } else { self.source.table.row_lock() };
        format!("EXISTS (SELECT 1 FROM {} AS s WHERE {}{lock})", self.checked_table(), tests.join(" AND "))
    }

    /// The table with which saved rows are compared.
    fn checked_table(&self) -> String {
        if self.source.table.is_distributed() { CURRENT.to_owned() } else { self.source.table.sql() }
    }

    /// The columns of the source that such a comparison needs beside the digest.
    fn checked_columns(&self) -> Vec<&Column> {
        let is_checked = |column: &&Column| {
            self.source
                .row_key
                .names()
                .chain(self.groups.iter().flat_map(|groups| groups.names()))
                .any(|name| name == column.name)
        };
        self.source.table.columns.iter().filter(is_checked).collect()
    }

    /// Present if a batch must first [copy](Self::copy_current_rows) its rows of the source to compare them. Citus cannot look a
    /// row up for each one of a local table.
    pub fn current_rows_table(&self) -> Option<TempTable> {
        if !self.checks_rows() || !self.source.table.is_distributed() {
            return None;
        }
        let dialect = self.dialect();
        let definitions: Vec<_> =
            self.checked_columns().iter().map(|column| column.definition_as(dialect, &column.name)).collect();
        let definitions = format!("{}, rowmill_digest {}", definitions.join(", "), dialect.digest_type());
        Some(TempTable::new(dialect, CURRENT, &definitions, ""))
    }

    /// Locks the source rows that a segment has saved, and adds them to that table.
    pub fn copy_current_rows(&self, segment: &Segment) -> String {
        let KeyedSource { table, row_key, .. } = self.source;
        let columns: Vec<_> = self.checked_columns().iter().map(|column| self.dialect().ident(&column.name)).collect();
        let saved = format!("{} WHERE {}", self.name(), self.keyed.key.condition("", segment));
        format!(
            "INSERT INTO {CURRENT} SELECT {}, {} FROM {} WHERE {}{}",
            columns.join(", "),
            self.digest("").unwrap_or("NULL".to_owned()),
            table.sql(),
            table.on_route("", row_key.is_in("", &saved, &self.saved_row_key())),
            table.row_lock()
        )
    }

    /// A query for the distribution values of the rows that a segment has saved. Absent if the source has none.
    pub fn distribution_values(&self, segment: &Segment) -> Option<String> {
        let part = self.source.row_key.distribution_part().filter(|_| !self.is_numbered())?;
        let value = self.saved_row_key().parts[part].bound_value("");
        Some(format!("SELECT DISTINCT {value} FROM {} WHERE {}", self.name(), self.keyed.key.condition("", segment)))
    }

    /// Removes the saved keys of a segment.
    pub fn delete(&self, segment: &Segment) -> String {
        format!("DELETE FROM {} WHERE {}", self.name(), self.keyed.key.condition("", segment))
    }

    /// A temporary table for the row keys that are to stay saved.
    pub fn changed_table(&self) -> TempTable {
        TempTable::new(self.dialect(), CHANGED, &self.saved_row_key().definitions(), "")
    }

    /// Removes the saved keys of a segment that are not in that table.
    pub fn delete_unchanged(&self, segment: &Segment) -> String {
        let row_key = self.saved_row_key();
        format!("{} AND NOT ({})", self.delete(segment), row_key.is_in("", CHANGED, &row_key))
    }
}

/// A part of the row key of a saved row `p`.
fn saved_key_part(position: usize) -> String {
    format!("p.r{}", position + 1)
}
