//! The b-tree of an index, as it is built or taken apart in batches.
//!
//! Its entries that have no NULL go in order, while the b-tree is declared as a `WITHOUT ROWID` table. Such a table cannot
//! hold the others. For those it is declared as a partial index, whose condition *covers* their rows within a range of
//! keys, and each batch moves one end of that range.

use super::schema_edit::{Declaration, edit, exchange, redeclare, redefine};
use crate::base::quote::ident;
use crate::catalog::key::{KeyRange, Segment};
use crate::catalog::stored::{EntryField, StoredColumn, StoredIndex, StoredTable};
use crate::catalog::{Column, Table};
use crate::dialect::Dialect;
use crate::generate::online::ChangeLog;
use crate::generate::online::change_log::{LogTables, stored_key};
use crate::generate::{BatchRows, KeyedSource};
use crate::sql::ddl::{CreateIndex, without_qualifiers};
use crate::sql::parentheses::{Parentheses, span_of};

/// The temporary tables of a build: the entries in the table's order and in their own, and the keys of the rows that a
/// checksum leaves out.
const UNSORTED: &str = "temp.rowmill_unsorted";
const SORTED: &str = "temp.rowmill_sorted";
const EXCLUDED: &str = "temp.rowmill_excluded";
/// Within one transaction, a table whose index borrows the b-tree.
const CARRIER: &str = "rowmill_carrier";
const CARRIER_INDEX: &str = "rowmill_carrier_index";

pub struct IndexTree {
    /// That of the b-tree, whichever way it is declared.
    pub name: String,
    /// The table that it is an index of.
    pub keyed: KeyedSource,
    pub is_unique: bool,
    entry: Vec<EntryField>,
    /// An expression of the row for each field of an entry.
    pub(super) values: Vec<String>,
    /// Those of them that can be NULL.
    nullable: Vec<String>,
    /// That of a partial index, in parentheses.
    pub(super) condition: Option<String>,
}

fn field_name(position: usize) -> String {
    format!("c{}", position + 1)
}

impl IndexTree {
    /// `index` need not be one of `table`, but its columns must be.
    pub fn new(table: &StoredTable, keyed: &KeyedSource, index: &StoredIndex, name: &str) -> Self {
        let text = without_qualifiers(index.definition.as_deref().unwrap_or_default());
        let parts = CreateIndex::of(Dialect::Sqlite, &text);
        let mut values = Vec::new();
        let mut nullable = Vec::new();
        for (position, field) in index.entry.iter().enumerate() {
            let term = parts.as_ref().and_then(|parts| parts.terms.get(position));
            let value = match (&field.column, term) {
                (Some(column), _) => ident(column),
                (None, Some(term)) => format!("({})", term.of(&text)),
                (None, None) => keyed.row_key.columns(""),
            };
            if field.is_declared && field.column.as_ref().is_none_or(|column| table.can_be_null(column)) {
                nullable.push(value.clone());
            }
            values.push(value);
        }
        let mut condition = parts.and_then(|parts| parts.condition).map(|condition| condition.of(&text));
        // One that rowmill has declared has its coverage after its own condition.
        if index.name.starts_with("rowmill_") {
            condition = condition
                .map(|both| span_of(Parentheses::first(&Dialect::Sqlite.significant_tokens(both)).inside).of(both));
        }
        Self {
            name: name.to_owned(),
            keyed: keyed.clone(),
            is_unique: index.is_unique,
            entry: index.entry.clone(),
            values,
            nullable,
            condition: condition.map(|condition| format!("({condition})")),
        }
    }

    /// The same with no check for duplicates, as for one that is only to be emptied.
    pub fn without_uniqueness(self) -> Self {
        Self { is_unique: false, ..self }
    }

    /// The names of the table's columns that an entry depends on.
    pub fn columns(&self) -> Vec<String> {
        let text = self.values.iter().chain(&self.condition).cloned().collect::<Vec<_>>().join(" ");
        let names = Dialect::Sqlite.names(&text);
        let is_named = |column: &&Column| names.iter().any(|name| name.eq_ignore_ascii_case(&column.name));
        self.keyed.table.visible_columns().filter(is_named).map(|column| column.name.clone()).collect()
    }

    /// What it sorts by, for a message.
    pub fn terms(&self) -> String {
        self.values[..self.declared()].join(", ")
    }

    pub fn can_hold_nulls(&self) -> bool {
        !self.nullable.is_empty()
    }

    fn declared(&self) -> usize {
        self.entry.iter().filter(|field| field.is_declared).count()
    }

    /// The first so many fields of an entry with their orders, each under the name that `name` gives its position.
    fn sorted_by(&self, fields: usize, name: impl Fn(usize) -> String) -> String {
        let term = |(position, field): (usize, &EntryField)| {
            format!(
                "{} COLLATE {}{}",
                name(position),
                ident(&field.collation),
                if field.descending { " DESC" } else { "" }
            )
        };
        self.entry[..fields].iter().enumerate().map(term).collect::<Vec<_>>().join(", ")
    }

    fn field_names(&self) -> String {
        (0..self.entry.len()).map(field_name).collect::<Vec<_>>().join(", ")
    }

    /// Columns that store any value as it is, and compare as the index does.
    fn field_definitions(&self) -> String {
        let definition = |(position, field): (usize, &EntryField)| {
            format!("{} COLLATE {}", field_name(position), ident(&field.collation))
        };
        self.entry.iter().enumerate().map(definition).collect::<Vec<_>>().join(", ")
    }

    /// The fields that hold the row's key. A column of that is in an entry once with its own collation.
    fn key_fields(&self) -> String {
        let key = &self.keyed.row_key;
        if key.index.is_none() {
            return field_name(self.entry.len() - 1);
        }
        let position = |name: &str, collation: &str| {
            let holds_it = |field: &EntryField| {
                field.column.as_deref() == Some(name) && field.collation.eq_ignore_ascii_case(collation)
            };
            self.entry.iter().rposition(holds_it).unwrap_or_default()
        };
        let fields =
            key.parts.iter().map(|part| position(&part.column.name, part.collation.as_deref().unwrap_or("BINARY")));
        fields.map(field_name).collect::<Vec<_>>().join(", ")
    }

    fn has_no_null(&self) -> String {
        let terms: Vec<_> = self.nullable.iter().map(|value| format!("{value} IS NOT NULL")).collect();
        if terms.is_empty() { "1".to_owned() } else { terms.join(" AND ") }
    }

    /// True of the rows whose entries go in order.
    fn is_in_table(&self) -> String {
        self.condition.iter().cloned().chain([self.has_no_null()]).collect::<Vec<_>>().join(" AND ")
    }

    fn rows(&self, results: &str, condition: &str, segment: &Segment) -> String {
        self.keyed.fill(&self.keyed.select(results, Some(condition)), BatchRows::Range(segment))
    }

    fn key_length(&self) -> usize {
        if self.is_unique { self.declared() } else { self.entry.len() }
    }
}

/// While it is declared as a table.
impl IndexTree {
    pub fn table_definition(&self) -> String {
        let key = self.sorted_by(self.key_length(), field_name);
        format!("CREATE TABLE {} ({}, PRIMARY KEY ({key})) WITHOUT ROWID", ident(&self.name), self.field_definitions())
    }

    /// That table, in its own order.
    pub fn as_keyed_table(&self) -> KeyedSource {
        let field = |(position, field): (usize, &EntryField)| EntryField {
            column: Some(field_name(position)),
            is_declared: true,
            ..field.clone()
        };
        let entry = self.entry[..self.key_length()].iter().enumerate().map(field).collect();
        let key =
            StoredIndex { name: format!("sqlite_autoindex_{}_1", self.name), definition: None, is_unique: true, entry };
        let table = StoredTable {
            name: self.name.clone(),
            definition: self.table_definition(),
            columns: (0..self.entry.len())
                .map(|position| StoredColumn { name: field_name(position), not_null: true })
                .collect(),
            clustered_key: Some(key),
            indexes: Vec::new(),
            triggers: Vec::new(),
            integer_key: None,
        };
        table.keyed().expect("a table with no rowid goes by its primary key")
    }

    /// Makes the temporary tables anew.
    pub fn reset_temp_tables(&self) -> Vec<String> {
        let key = stored_key(&self.keyed.row_key);
        let mut statements = [UNSORTED, SORTED, EXCLUDED].map(|table| format!("DROP TABLE IF EXISTS {table}")).to_vec();
        statements
            .extend([UNSORTED, SORTED].map(|table| format!("CREATE TABLE {table} ({})", self.field_definitions())));
        statements.push(format!(
            "CREATE TABLE {EXCLUDED} ({}, PRIMARY KEY ({})) WITHOUT ROWID",
            key.definitions(),
            key.columns("")
        ));
        statements
    }

    /// Sorts all the entries in one read of the table.
    pub fn sort(&self) -> String {
        format!("INSERT INTO {SORTED}\n{}", self.sorted_entries())
    }

    pub(crate) fn sorted_entries(&self) -> String {
        let entries = self.rows(&self.values.join(", "), &self.is_in_table(), &Segment::default());
        format!("{entries}\nORDER BY {}", self.sorted_by(self.entry.len(), |position| (position + 1).to_string()))
    }

    /// The same in short reads, each of which gathers some entries, and then [`sort_gathered`](Self::sort_gathered).
    pub fn gather(&self, segment: &Segment) -> String {
        format!("INSERT INTO {UNSORTED}\n{}", self.rows(&self.values.join(", "), &self.is_in_table(), segment))
    }

    pub fn sort_gathered(&self) -> String {
        format!(
            "INSERT INTO {SORTED} SELECT * FROM {UNSORTED} ORDER BY {}",
            self.sorted_by(self.entry.len(), field_name)
        )
    }

    pub fn last_entry_query(&self) -> String {
        format!(
            "SELECT * FROM {} ORDER BY {} LIMIT 1",
            ident(&self.name),
            self.as_keyed_table().key.reverse_order_by("")
        )
    }

    /// The number of sorted entries up to the one whose fields are `:1`, `:2` and so on.
    pub fn position_query(&self) -> String {
        let is_same: Vec<_> =
            (0..self.entry.len()).map(|position| format!("{} = :{}", field_name(position), position + 1)).collect();
        format!("SELECT rowid FROM {SORTED} WHERE {}", is_same.join(" AND "))
    }

    /// Adds the `:rows` sorted entries that follow the first `:done`, but for any that the b-tree has, or clashes with.
    pub fn fill(&self) -> String {
        format!(
            "INSERT OR IGNORE INTO {}\nSELECT * FROM {SORTED} WHERE rowid > :done AND rowid <= :done + :rows",
            ident(&self.name)
        )
    }

    /// Gives the keys of the rows whose entries a [`fill`](Self::fill) has left out for a clash.
    pub fn left_out_query(&self) -> String {
        let is_same: Vec<_> =
            (0..self.entry.len()).map(field_name).map(|field| format!("tree.{field} = sorted.{field}")).collect();
        format!(
            "SELECT {} FROM {SORTED} AS sorted WHERE rowid > :done AND rowid <= :done + :rows \
             AND NOT EXISTS (SELECT 1 FROM {} AS tree WHERE {})",
            self.key_fields(),
            ident(&self.name),
            is_same.join(" AND ")
        )
    }

    /// `tables` log the [`columns`](Self::columns) of each row, from which its old entry is worked out.
    pub(super) fn change_log(&self, tables: &LogTables) -> ChangeLog {
        let tree = ident(&self.name);
        let table = &self.keyed.table;
        let is_rowid = |name: &&str| {
            table.rowid.is_some() && table.visible_columns().all(|column| !column.name.eq_ignore_ascii_case(name))
        };
        let rowids: String = Table::ROWID_NAMES
            .into_iter()
            .filter(is_rowid)
            .map(|name| format!(", {} AS {name}", tables.key.columns("")))
            .collect();
        let old_value =
            |(value, field): (&String, &EntryField)| format!("+{value} COLLATE {}", ident(&field.collation));
        let old_values: Vec<_> = self.values.iter().zip(&self.entry).map(old_value).collect();
        let removal = format!(
            "DELETE FROM {tree} WHERE ({}) IN (\nSELECT {} FROM (SELECT *{rowids} FROM {}) WHERE {}\n)",
            self.field_names(),
            old_values.join(", "),
            tables.taken(),
            self.is_in_table()
        );
        let key = &self.keyed.row_key;
        let refill = format!(
            "INSERT INTO {tree}\nSELECT {} FROM {}{}\nWHERE {} AND {}",
            self.values.join(", "),
            table.sql(),
            key.index_hint(),
            key.is_in("", &tables.first_due(), &tables.key),
            self.is_in_table()
        );
        ChangeLog { fallible: Some(1), ..tables.change_log(vec![removal], vec![refill]) }
    }

    /// Has the checksums leave out the rows in a segment that have changed since the b-tree got their entries.
    pub fn exclude(&self, log: &ChangeLog, segment: &Segment) -> String {
        let key = stored_key(&self.keyed.row_key);
        let keys =
            |table: &str| format!("SELECT {} FROM {table} WHERE {}", key.columns(""), key.condition("", segment));
        format!("INSERT OR IGNORE INTO {EXCLUDED} {} UNION ALL {}", keys(&log.log), keys(&log.due))
    }

    /// The number of the entries that a segment of the table should have, and a sum of their digests.
    pub fn checksum_of_rows(&self, segment: &Segment, has_exclusions: bool) -> String {
        let condition = self.is_in_table() + &Self::unless_excluded(&self.keyed.row_key.columns(""), has_exclusions);
        self.rows(&Self::checksum(&self.values), &condition, segment)
    }

    /// The same for a segment of [the b-tree](Self::as_keyed_table).
    pub fn checksum_of_entries(&self, tree: &KeyedSource, segment: &Segment, has_exclusions: bool) -> String {
        let fields: Vec<_> = (0..self.entry.len()).map(field_name).collect();
        let condition = "1".to_owned() + &Self::unless_excluded(&self.key_fields(), has_exclusions);
        tree.fill(&tree.select(&Self::checksum(&fields), Some(&condition)), BatchRows::Range(segment))
    }

    fn checksum(values: &[String]) -> String {
        format!("count(*), coalesce(sum({} >> 32), 0)", Dialect::Sqlite.digest(values))
    }

    fn unless_excluded(key: &str, has_exclusions: bool) -> String {
        if has_exclusions { format!(" AND (({key}) IN (SELECT * FROM {EXCLUDED})) IS NOT 1") } else { String::new() }
    }
}

/// While it is declared as an index. A coverage is a condition on the row's key, or is absent for no row.
impl IndexTree {
    pub fn definition(&self, coverage: Option<&str>) -> String {
        format!(
            "CREATE {}INDEX {} ON {} ({})\nWHERE {} AND ({} OR {})",
            if self.is_unique { "UNIQUE " } else { "" },
            ident(&self.name),
            self.keyed.table.sql(),
            self.sorted_by(self.declared(), |position| self.values[position].clone()),
            self.condition.as_deref().unwrap_or("(1)"),
            coverage.unwrap_or("0"),
            self.has_no_null()
        )
    }

    /// The coverage of a range, which has these segments.
    pub fn coverage(&self, range: &KeyRange, segments: &[Segment]) -> String {
        let conditions: Vec<_> = segments.iter().map(|segment| self.keyed.key.condition("", segment)).collect();
        let literal = |name: &str| range.parameter(name).map(|value| Dialect::Sqlite.literal(value));
        Dialect::Sqlite.with_literals(&conditions.join(" OR "), literal)
    }

    pub fn declare_as_index(&self, coverage: Option<&str>) -> Vec<String> {
        let definition = self.definition(coverage);
        let index = Declaration {
            kind: "index",
            name: &self.name,
            table: &self.keyed.table.name,
            definition: Some(&definition),
        };
        edit(redeclare(&self.name, &index))
    }

    /// It must cover no row.
    pub fn declare_as_table(&self) -> Vec<String> {
        let definition = self.table_definition();
        edit(redeclare(
            &self.name,
            &Declaration { kind: "table", name: &self.name, table: &self.name, definition: Some(&definition) },
        ))
    }

    fn null_entries(&self, segment: &Segment) -> String {
        let condition = format!("{} AND NOT ({})", self.condition.as_deref().unwrap_or("1"), self.has_no_null());
        self.rows(&self.values.join(", "), &condition, segment)
    }

    /// Adds the entries with NULLs of the rows in some segments, after which it has this coverage.
    pub fn cover(&self, segments: &[Segment], coverage: &str) -> Vec<String> {
        [self.create_carrier(), self.lend(), self.fill_carrier(segments), self.take_back(Some(coverage))].concat()
    }

    /// Removes them.
    pub fn uncover(&self, segments: &[Segment], coverage: Option<&str>) -> Vec<String> {
        // With no condition SQLite would clear the whole b-tree, and with no hint it might read that.
        let delete = format!("DELETE FROM {CARRIER} INDEXED BY sqlite_autoindex_{CARRIER}_1 WHERE c1 IS c1");
        [self.create_carrier(), self.fill_carrier(segments), self.lend(), vec![delete], self.take_back(coverage)]
            .concat()
    }

    fn create_carrier(&self) -> Vec<String> {
        vec![
            format!(
                "CREATE TABLE {CARRIER} ({}, PRIMARY KEY ({})) WITHOUT ROWID",
                self.field_definitions(),
                self.key_fields()
            ),
            format!("CREATE INDEX {CARRIER_INDEX} ON {CARRIER} ({})", self.sorted_by(self.entry.len(), field_name)),
        ]
    }

    fn fill_carrier(&self, segments: &[Segment]) -> Vec<String> {
        segments.iter().map(|segment| format!("INSERT INTO {CARRIER}\n{}", self.null_entries(segment))).collect()
    }

    fn lend(&self) -> Vec<String> {
        edit([exchange(&self.name, CARRIER_INDEX)])
    }

    fn take_back(&self, coverage: Option<&str>) -> Vec<String> {
        let mut statements =
            edit([exchange(&self.name, CARRIER_INDEX), redefine(&self.name, Some(&self.definition(coverage)))]);
        statements.push(format!("DROP TABLE {CARRIER}"));
        statements
    }
}
