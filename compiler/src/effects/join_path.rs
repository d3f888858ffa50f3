//! Which source row a row of any table belongs to.
//!
//! An order line is joined to its order because `line.order_id` equals a unique key of the order. Two accesses with
//! the same join path, made for different source rows, can never meet, so it does not matter how batches fall.
//! "The source row" is always the one on whose account the access is made.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::catalog::{Affinity, Column, Table};

/// Past this many joins a row counts as joined to nothing, which bounds the work in a densely linked schema.
const LONGEST_PATH: usize = 5;

pub(crate) struct TableColumn {
    pub table: Rc<Table>,
    pub name: String,
}

/// A chain of joins that leads from the source row to rows of `table`. With no joins it is the source row itself.
#[derive(Clone, Debug, PartialEq)]
struct JoinPath {
    table: Rc<Table>,
    joins: Vec<Join>,
}

/// One link of a path, from a unique key of the row before.
#[derive(Clone, Debug, PartialEq)]
struct Join {
    table: String,
    columns: Vec<JoinColumn>,
}

#[derive(Clone, Debug, PartialEq)]
struct JoinColumn {
    /// A column of the unique key of the row before.
    from: String,
    /// The column of the joined table that equals it.
    to: String,
}

/// The value of a column in a row that is joined to the source row.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JoinedValue {
    path: JoinPath,
    column: String,
}

/// What is known of how the rows that one access reaches relate to the source row. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Lineage {
    /// The paths that lead to these rows, shortest first.
    paths: Vec<JoinPath>,
    /// The columns whose values are known.
    values: BTreeMap<String, JoinedValue>,
}

/// Derives join paths from equalities.
#[derive(Default)]
pub(super) struct PathFinder {
    /// The columns that the step changes. No path may go through them.
    changed: Vec<TableColumn>,
}

impl JoinedValue {
    fn definition(&self) -> Option<&Column> {
        self.path.table.column(&self.column)
    }

    /// Whether two values that differ in their own column still differ when they are compared in `other`.
    fn stays_distinct_in(&self, other: &Column) -> bool {
        let Some(own) = self.definition() else { return false };
        let is_rowid = self.path.table.rowid.as_ref() == Some(&own.name);
        let converts_alike =
            own.affinity.is_numeric() || other.affinity == own.affinity || other.affinity == Affinity::Blob;
        let collates_alike = other.collation.is_none() || other.collation == own.collation;
        let is_rounded = self.path.table.dialect.enforces_column_types() && own.may_round_when_compared_with(other);
        is_rowid || (converts_alike && collates_alike && !is_rounded)
    }

    /// Whether a column that is given this value then holds it, and not one that it was rounded or cut to.
    pub fn is_stored_exactly_in(&self, column: &Column) -> bool {
        !self.path.table.dialect.enforces_column_types()
            || self.definition().is_some_and(|own| own.is_stored_exactly_in(column))
    }

    /// The name of the column, if it is one of the source row itself.
    pub fn source_column(&self) -> Option<&str> {
        if self.path.joins.is_empty() { Some(&self.column) } else { None }
    }

    /// The column of the source row that it equals, if every join of its path has passed that value on.
    pub fn equal_source_column(&self) -> Option<&String> {
        let mut column = &self.column;
        for join in self.path.joins.iter().rev() {
            column = &join.columns.iter().find(|joined| joined.to == *column)?.from;
        }
        Some(column)
    }

    /// Whether rows that agree in all these values belong to one source row.
    pub fn identify_source_row(values: &[JoinedValue]) -> bool {
        values.iter().any(|JoinedValue { path, .. }| {
            let is_among_values = |name: &String| {
                let is_never_null = path.table.column(name).is_some_and(|column| column.not_null);
                is_never_null && values.iter().any(|value| value.path == *path && value.column == *name)
            };
            path.table.unique_keys().iter().any(|key| key.iter().all(is_among_values))
        })
    }
}

impl Lineage {
    /// The lineage of the source row itself.
    pub fn source_row(source: &Rc<Table>) -> Self {
        Self { paths: vec![JoinPath { table: source.clone(), joins: Vec::new() }], values: BTreeMap::new() }
    }

    pub fn is_source_row(&self) -> bool {
        self.paths.iter().any(|path| path.joins.is_empty())
    }

    /// Whether each of the rows belongs to one source row.
    pub fn is_joined(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Whether the two can only meet in a row when they are for the same source row.
    pub fn shares_path(&self, other: &Lineage) -> bool {
        self.paths.iter().any(|path| other.paths.contains(path))
    }

    /// The value of a column of these rows, if anything is known of it.
    pub fn value_of(&self, column: &str) -> Option<JoinedValue> {
        if let Some(value) = self.values.get(column) {
            return Some(value.clone());
        }
        Some(JoinedValue { path: self.paths.first()?.clone(), column: column.to_owned() })
    }

    /// Whether a column of these rows is known to equal a column of the other's.
    pub fn has_equal_value(&self, column: &str, other: &Lineage, other_column: &str) -> bool {
        let value = self.value_of(column);
        value.is_some() && value == other.value_of(other_column)
    }

    /// Whether both are one and the same row of a table.
    pub fn is_same_row(&self, other: &Lineage, table: &Table) -> bool {
        table.unique_keys().iter().any(|key| key.iter().all(|column| self.has_equal_value(column, other, column)))
    }

    pub fn may_be_null(&self, column: &str) -> bool {
        !self.values.get(column).and_then(JoinedValue::definition).is_some_and(|column| column.not_null)
    }
}

impl PathFinder {
    pub fn avoiding(changed: Vec<TableColumn>) -> Self {
        Self { changed }
    }

    fn is_stable(&self, table: &Table, column: &str) -> bool {
        !self.changed.iter().any(|changed| changed.table.overlaps(table) && changed.name == column)
    }

    /// The lineage of the rows of a table whose columns have these values.
    pub fn lineage(&self, table: &Rc<Table>, values: impl IntoIterator<Item = (String, JoinedValue)>) -> Lineage {
        let mut lineage = Lineage::default();
        for (column, value) in values {
            self.add_equality(&mut lineage, table, &column, value);
        }
        lineage
    }

    /// Adds that a column of `table` equals a value, and says whether that changed the lineage.
    pub fn add_equality(&self, lineage: &mut Lineage, table: &Rc<Table>, column: &str, value: JoinedValue) -> bool {
        let is_sound = table.column(column).is_some_and(|column| value.stays_distinct_in(column))
            && self.is_stable(&value.path.table, &value.column);
        if !is_sound || lineage.is_source_row() || lineage.values.contains_key(column) {
            return false;
        }
        let before = value.path.clone();
        lineage.values.insert(column.to_owned(), value);
        for key in before.table.unique_keys() {
            if let Some(path) = self.extend(&before, key, lineage, table)
                && path.joins.len() <= LONGEST_PATH
                && !lineage.paths.contains(&path)
            {
                lineage.paths.push(path);
            }
        }
        lineage.paths.sort_by_key(|path| path.joins.len());
        true
    }

    /// The path that goes on from `before` to rows of `table`, if their lineage has the whole of a unique key of it.
    fn extend(&self, before: &JoinPath, key: Vec<String>, lineage: &Lineage, table: &Rc<Table>) -> Option<JoinPath> {
        let mut columns = Vec::new();
        for from in key {
            let (to, _) = lineage.values.iter().find(|(_, value)| value.path == *before && value.column == from)?;
            if !self.is_stable(table, to) {
                return None;
            }
            columns.push(JoinColumn { from, to: to.clone() });
        }
        let mut path = JoinPath { table: table.clone(), joins: before.joins.clone() };
        let is_same_row = before.table == *table && columns.iter().all(|column| column.from == column.to);
        if !is_same_row {
            path.joins.push(Join { table: table.sql().to_lowercase(), columns });
        }
        Some(path)
    }
}
