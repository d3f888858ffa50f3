//! The order in which a chunked step goes through its source, and the SQL that compares rows by it.
//!
//! Wherever a method takes a `prefix`, that goes before each column. It is empty, or a table's name and a dot.

mod choice;
mod part;
mod partition;
mod range;
mod segment;
mod storage;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::part::KeyPart;
pub use self::partition::Partition;
pub use self::range::{Bound, KeyRange};
pub use self::segment::Segment;
use crate::catalog::{Column, KeyColumn, Table};
use crate::dialect::Dialect;

/// Columns that put the rows of a table in order. Each row has a place of its own, but for a pipe's groups and in a
/// table with no key, where rows with equal values share one.
#[derive(Clone, Debug)]
pub struct Key {
    pub dialect: Dialect,
    /// There is always at least one.
    pub parts: Vec<KeyPart>,
    /// The index that sorts by them; absent for the order of the table itself.
    pub index: Option<String>,
}

impl Key {
    /// Some columns, each in its own ascending order.
    pub(crate) fn of_columns(table: &Table, columns: &[&Column]) -> Self {
        let parts = columns.iter().map(|column| KeyPart::of_column(table.dialect, column)).collect();
        Self { dialect: table.dialect, parts, index: None }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| part.column.name.as_str())
    }

    /// The position of the part that is the table's distribution column. Citus has that in every unique key.
    pub fn distribution_part(&self) -> Option<usize> {
        self.parts.iter().position(|part| part.column.is_distribution_column)
    }

    /// The same order within each hash of the distribution column, which comes first. A shard is then one range of it.
    pub(crate) fn after_hash(&self) -> Self {
        let hash = Column {
            name: "rowmill_hash".to_owned(),
            declared_type: "integer".to_owned(),
            not_null: true,
            ..Column::default()
        };
        let mut key = self.clone();
        key.parts.insert(0, KeyPart::of_column(self.dialect, &hash));
        key
    }

    /// Whether bounds mean the same under both.
    pub fn has_same_order(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }

    /// Whether it is a rowid of SQLite's that no column stands for, and that a `VACUUM` may renumber.
    pub fn is_hidden_rowid(&self) -> bool {
        self.index.is_none() && self.parts[0].column.hidden && !self.is_by_storage()
    }

    /// Whether all its values are integers.
    pub fn is_integer(&self) -> bool {
        let is_rowid = self.index.is_none() && !self.dialect.enforces_column_types();
        is_rowid || (self.dialect.enforces_column_types() && self.parts.iter().all(|part| part.column.is_integer()))
    }

    /// The same order over a table of rowmill's own, whose columns are a letter and a number, such as `k1`.
    pub fn numbered(&self, letter: impl fmt::Display, index: Option<String>) -> Self {
        let mut key = Self { index, ..self.clone() };
        for (number, part) in (1..).zip(&mut key.parts) {
            part.column.name = format!("{letter}{number}");
            part.column.hidden = false;
            if part.column.collation != part.collation {
                part.column.collation.clone_from(&part.collation);
                part.column.collation_schema = None;
            }
        }
        key
    }

    /// The columns with commas between them.
    pub fn columns(&self, prefix: &str) -> String {
        self.list(|part| format!("{prefix}{}", part.sql()))
    }

    /// The results that give a row's place as a [`Bound`].
    pub fn bound(&self, prefix: &str) -> String {
        self.list(|part| part.bound_value(prefix))
    }

    /// A query for whether `:lo` and `:hi` are equal in each part, as 1 or 0.
    pub fn equal_parts_query(&self) -> String {
        let mut flags = Vec::new();
        for (number, part) in (1..).zip(&self.parts) {
            let are_same = part.are_same(&format!(":lo{number}"), &format!(":hi{number}"));
            flags.push(format!("CAST({are_same} AS INTEGER)"));
        }
        format!("SELECT {}", flags.join(", "))
    }

    /// Definitions of columns that hold this key.
    pub fn definitions(&self) -> String {
        self.list(|part| part.column.definition_as(self.dialect, &part.column.name))
    }

    /// The list for an `ORDER BY` in this key's order.
    pub fn order_by(&self, prefix: &str) -> String {
        self.list(|part| format!("{prefix}{}{}{}", part.sql(), part.collate(), part.direction()))
    }

    pub fn reverse_order_by(&self, prefix: &str) -> String {
        self.list(|part| format!("{prefix}{}{}{}", part.sql(), part.collate(), part.reverse_direction()))
    }

    fn list(&self, write: impl Fn(&KeyPart) -> String) -> String {
        self.parts.iter().map(write).collect::<Vec<_>>().join(", ")
    }

    /// What goes after the table's name to keep the planner on this order.
    pub fn index_hint(&self) -> String {
        match &self.index {
            _ if !self.dialect.accepts_index_hints() => String::new(),
            Some(index) => format!(" INDEXED BY {}", self.dialect.ident(index)),
            None => " NOT INDEXED".to_owned(),
        }
    }

    /// True of the rows whose key is in another table, where its columns are named as in `key_there`.
    pub fn is_in(&self, prefix: &str, table: &str, key_there: &Key) -> String {
        let pairs = self.parts.iter().zip(key_there.names());
        let selected: Vec<_> = pairs.map(|(part, name)| self.dialect.ident(name) + &part.collate()).collect();
        let columns: Vec<_> = self.parts.iter().map(|part| &part.column).collect();
        let own: Vec<_> = self.parts.iter().map(|part| format!("{prefix}{}", part.sql())).collect();
        let is_among = is_among(&own, &columns, &format!("SELECT {} FROM {table}", selected.join(", ")));
        if !self.is_by_storage() {
            return is_among;
        }
        // For a join, the planner would rather read the whole table.
        let has_position = format!("{} = ANY (ARRAY(SELECT {} FROM {table}))", own[0], selected[0]);
        if self.is_simple() { has_position } else { format!("{has_position} AND {is_among}") }
    }

    /// On PostgreSQL, true of the rows whose keys are among those of [`unnested`](Self::unnested).
    pub(crate) fn is_in_arrays(&self, prefix: &str) -> String {
        match self.parts.as_slice() {
            [only] if only.is_plain() => {
                format!("{prefix}{} = ANY (CAST(:keys1 AS {}[]))", only.sql(), only.column.declared_type)
            }
            _ => self.is_in(prefix, &format!("({}) AS rowmill_keys", self.unnested()), self),
        }
    }

    /// On PostgreSQL, a query for the keys that the parameters `:keys1`, `:keys2` and so on list. Each is an array of
    /// text, for one part.
    pub fn unnested(&self) -> String {
        let numbers = 1..=self.parts.len();
        let arrays: Vec<_> = numbers.clone().map(|number| format!("CAST(:keys{number} AS text[])")).collect();
        let texts: Vec<_> = numbers.map(|number| format!("text_{number}")).collect();
        let typed = |(part, text): (&KeyPart, &String)| format!("{} AS {}", part.typed_parameter(text), part.sql());
        let columns: Vec<_> = self.parts.iter().zip(&texts).map(typed).collect();
        format!("SELECT {} FROM unnest({}) AS listed ({})", columns.join(", "), arrays.join(", "), texts.join(", "))
    }

    /// True of the rows whose first column comes before a value.
    pub fn is_before(&self, value: &str) -> String {
        let first = &self.parts[0];
        let operator = first.column.operator(if first.descending { ">" } else { "<" });
        format!("{} {operator} {}", first.sql(), first.operand(value))
    }

    /// True of the row with one key. `value` gives the SQL for the part at each position.
    pub fn equals(&self, prefix: &str, value: impl Fn(usize) -> String) -> String {
        let term = |(at, part): (usize, &KeyPart)| {
            format!("{prefix}{} {} {}", part.sql(), part.column.operator("="), part.operand(&value(at)))
        };
        self.parts.iter().enumerate().map(term).collect::<Vec<_>>().join(" AND ")
    }

    /// The comparisons that a reviewer sees for any range.
    pub(crate) fn review_terms(&self, prefix: &str) -> Vec<String> {
        let columns = self.columns(prefix);
        let term = |operator: &str, end: &str| match self.parts.as_slice() {
            [only] => format!("{columns} {} {}", only.column.operator(operator), only.operand(end)),
            _ => format!("({columns}) {operator} {end}"),
        };
        if self.parts.iter().all(|part| part.descending) {
            vec![term("<", ":lo"), term(">=", ":hi")]
        } else {
            vec![term(">", ":lo"), term("<=", ":hi")]
        }
    }

    /// Whether the comparisons that a reviewer sees are the very ones that run.
    pub fn is_simple(&self) -> bool {
        self.parts.len() == 1
    }
}

/// Writes the columns with their collations and directions. Bounds mean the same under two keys that print the same.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // This is stored with a step, so a collation has no schema, which would depend on the search path.
        let collate =
            |part: &KeyPart| part.collation.as_ref().map(|name| format!(" COLLATE {}", self.dialect.ident(name)));
        f.write_str(
            &self.list(|part| format!("{}{}{}", part.sql(), collate(part).unwrap_or_default(), part.direction())),
        )
    }
}

/// Ends each index with the row's key, as SQLite's indexes end, so that its order gives each row a place of its own.
pub fn append_row_key_to_indexes(table: &mut Table) {
    let Some(row_key) = Key::of_rows(table) else { return };
    for index in &mut table.indexes {
        for part in &row_key.parts {
            let name = part.column.name.clone();
            if !index.columns.iter().flatten().any(|column| column.name == name) {
                index.columns.push(Some(KeyColumn {
                    name,
                    descending: part.descending,
                    collation: part.collation.clone(),
                }));
            }
        }
    }
}

/// True where some values are a row of a query, as an index on `columns` compares them.
pub(crate) fn is_among(values: &[String], columns: &[&Column], query: &str) -> String {
    if columns.iter().all(|column| column.operators.is_none()) {
        return match values {
            [only] => format!("{only} IN ({query})"),
            _ => format!("({}) IN ({query})", values.join(", ")),
        };
    }
    // `IN` would compare by whichever `=` is on the search path.
    let mut names = Vec::new();
    let mut terms = Vec::new();
    for (number, (value, column)) in (1..).zip(values.iter().zip(columns)) {
        names.push(format!("rowmill_{number}"));
        terms.push(format!("{value} {} rowmill_{number}", column.operator("=")));
    }
    format!("EXISTS (SELECT FROM ({query}) AS rowmill_listed ({}) WHERE {})", names.join(", "), all_of(terms))
}

/// True where all of some conditions are.
pub(crate) fn all_of(terms: Vec<String>) -> String {
    if terms.is_empty() { "1 = 1".to_owned() } else { terms.join(" AND ") }
}
