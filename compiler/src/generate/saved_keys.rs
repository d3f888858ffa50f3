//! The keys that a step saves before its first change, and the SQL that saves, checks and removes them.
//!
//! The table has the columns `k1…` for a row's position in the step's order, `r1…` for its row key, and a `digest` of
//! its values. Batches are cut from it, in place of the source.

use super::{BatchRows, KEYS, KeyedSource, TempTable};
use crate::catalog::Table;
use crate::catalog::key::{Key, Segment};
use crate::dialect::Dialect;

/// The temporary table that holds one snapshot of the rows, on their way to the table of saved keys.
const SNAPSHOT: &str = "rowmill_snapshot";

/// Why a step saves keys: for `filter once`, or to bring a pipe's groups together. With neither, it is because the
/// application could move a row in the step's order, so that it would be met twice or not at all.
#[derive(Clone, Default)]
pub struct SavedKeys {
    /// In parentheses.
    pub filter_once: Option<String>,
    /// The columns that make a pipe's groups.
    pub groups: Option<Key>,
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
    change_check: ChangeCheck,
    /// The table itself, in the step's order.
    pub keyed: KeyedSource,
}

impl SavedKeys {
    /// Whether the keys only keep each row's place in the step's order, whatever becomes of the row.
    pub fn only_keep_places(&self, source: &KeyedSource) -> bool {
        self.filter_once.is_none() && self.groups.is_none() && !source.row_key.is_by_storage()
    }

    /// The columns that tell whether a row has changed, or another has taken its place in the storage.
    pub fn digested_columns(&self, source: &KeyedSource) -> Vec<String> {
        let is_by_storage = source.row_key.is_by_storage();
        if self.filter_once.is_none() && !is_by_storage {
            return Vec::new();
        }
        let columns = source.table.columns.iter().filter(|column| is_by_storage || !column.hidden);
        columns.filter(|column| column.generated_from.is_none()).map(|column| column.name.clone()).collect()
    }

    pub fn table<'a>(&'a self, source: &'a KeyedSource, name: &str, change_check: ChangeCheck) -> SavedKeysTable<'a> {
        let dialect = source.key.dialect;
        let groups = self.groups.as_ref();
        let key = groups.unwrap_or(&source.key).numbered('k', Some(format!("{name}_order")));
        let schema = dialect.schema_of_step_tables().to_owned();
        let table = Table { dialect, schema, name: name.to_owned(), ..Table::default() };
        SavedKeysTable { source, groups, change_check, keyed: KeyedSource { table, row_key: key.clone(), key } }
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
        let columns: Vec<_> =
            columns.iter().map(|column| format!("{prefix}{}", self.dialect().ident(column))).collect();
        Some(self.dialect().digest(&columns))
    }

    pub fn has_digests(&self) -> bool {
        matches!(&self.change_check, ChangeCheck::Digest(columns) if !columns.is_empty())
    }

    /// The table's columns, for `CREATE TABLE`.
    pub fn definitions(&self) -> String {
        let keys = format!("{}, {}", self.keyed.key.definitions(), self.saved_row_key().definitions());
        match self.change_check {
            ChangeCheck::None => keys,
            ChangeCheck::Digest(_) => format!("{keys}, digest {}", self.dialect().digest_type()),
        }
    }

    pub fn create_index(&self) -> String {
        format!("CREATE INDEX {0}_order ON {0} ({1})", self.name(), self.keyed.key.order_by(""))
    }

    /// The values that are saved of a source row.
    fn results(&self) -> String {
        let order = self.groups.unwrap_or(&self.source.key);
        let keys = format!("{}, {}", order.columns(""), self.source.row_key.columns(""));
        match self.change_check {
            ChangeCheck::None => keys,
            ChangeCheck::Digest(_) => format!("{keys}, {}", self.digest("").unwrap_or("NULL".to_owned())),
        }
    }

    /// Saves all the rows that pass a filter.
    pub fn save_all(&self, filter: &str) -> String {
        self.save_all_into(self.name(), filter)
    }

    fn save_all_into(&self, table: &str, filter: &str) -> String {
        format!("INSERT INTO {table} {}", select_all(&self.source.table, &self.results(), Some(filter)))
    }

    /// As [`save_all`](Self::save_all) in two statements, so that the filter and the digests can have different
    /// settings. The first copies the rows, and the second saves their keys.
    pub fn save_all_through_copy(&self, filter: &str) -> [String; 2] {
        let rows = select_all(&self.source.table, "*", Some(filter));
        [
            format!("CREATE TEMP TABLE {SNAPSHOT} ON COMMIT DROP AS {rows}"),
            format!("INSERT INTO {} SELECT {} FROM {SNAPSHOT}", self.name(), self.results()),
        ]
    }

    /// The source, in the order in which its rows are saved a segment at a time.
    pub fn source_in_saving_order(&self) -> KeyedSource {
        if self.groups.is_some() { self.source.clone() } else { self.source.in_order_of(&self.source.row_key) }
    }

    /// Saves the rows in a segment of that order that pass a filter.
    pub fn save_segment(&self, segment: &Segment, filter: Option<&str>) -> String {
        let source = self.source_in_saving_order();
        let query = source.select(&self.results(), filter);
        format!("INSERT INTO {} {}", self.name(), source.fill(&query, BatchRows::Range(segment)))
    }

    /// A temporary table with the same columns, which can be filled with no write lock.
    pub fn snapshot_table(&self) -> TempTable {
        TempTable::new(self.dialect(), SNAPSHOT, &self.definitions(), "")
    }

    pub fn fill_snapshot(&self, filter: &str) -> String {
        self.save_all_into(SNAPSHOT, filter)
    }

    /// Saves `:2` rows of the snapshot, after its first `:1`.
    pub fn save_from_snapshot(&self) -> String {
        format!("INSERT INTO {} SELECT * FROM {SNAPSHOT} WHERE rowid > :1 ORDER BY rowid LIMIT :2", self.name())
    }

    /// Lists in [`KEYS`] the saved rows of a segment that have not changed, and locks them.
    pub fn list_unchanged(&self, segment: &Segment) -> String {
        let table = self.name();
        if matches!(self.change_check, ChangeCheck::None) {
            let keys = self.saved_row_key().columns("");
            return format!(
                "INSERT INTO {KEYS} SELECT {keys} FROM {table} WHERE {}",
                self.keyed.key.condition("", segment)
            );
        }
        format!(
            "INSERT INTO {KEYS} SELECT DISTINCT {} FROM {table} AS p WHERE {} AND {}",
            self.saved_row_key().columns("p."),
            self.keyed.key.condition("p.", segment),
            self.is_unchanged()
        )
    }

    /// True of a saved row `p` whose source row is still as it was.
    fn is_unchanged(&self) -> String {
        let dialect = self.dialect();
        let mut tests = vec![self.source.row_key.equals("s.", |part| format!("p.r{}", part + 1))];
        if let Some(groups) = self.groups {
            for (index, part) in groups.parts.iter().enumerate() {
                tests.push(dialect.same(&format!("s.{}", part.sql()), &format!("p.k{}", index + 1)));
            }
        }
        if let Some(digest) = self.digest("s.") {
            tests.push(format!("p.digest = {digest}"));
        }
        let source = self.source.table.sql();
        format!("EXISTS (SELECT 1 FROM {source} AS s WHERE {}{})", tests.join(" AND "), self.source.table.row_lock())
    }

    /// Removes the saved keys of a segment.
    pub fn delete(&self, segment: &Segment) -> String {
        format!("DELETE FROM {} WHERE {}", self.name(), self.keyed.key.condition("", segment))
    }
}
