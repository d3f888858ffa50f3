//! An index of a table. A primary key or a unique constraint is described by its index.

#[derive(Clone, Debug, Default)]
pub struct Index {
    pub name: String,
    /// The columns that it sorts by: the declared ones, and then the row's own key. An expression is absent.
    pub columns: Vec<Option<KeyColumn>>,
    /// How many of the columns its definition names.
    pub declared: usize,
    pub unique: bool,
    /// Whether it cannot stand for the whole table in order: it has a `WHERE`, or on PostgreSQL it is not a plain
    /// B-tree, or it is unique and the table has child tables.
    pub partial: bool,
    pub primary: bool,
    /// Whether a duplicate is only an error if it is still there when the statement or the transaction ends.
    pub deferrable: bool,
    /// Every column that the entry of a row depends on.
    pub depends_on: Vec<String>,
    /// On SQLite, the `CREATE INDEX` of one that is partial or has an expression.
    pub definition: String,
}

impl Index {
    /// The declared columns, unless one is an expression.
    pub fn plain_columns(&self) -> Option<Vec<&KeyColumn>> {
        self.columns[..self.declared].iter().map(Option::as_ref).collect()
    }

    /// Whether it can find every row that has some value in a column.
    pub fn starts_with(&self, column: &str) -> bool {
        !self.partial && self.columns[0].as_ref().is_some_and(|first| first.name == column)
    }
}

/// A column of an index, and the order that the index gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyColumn {
    pub name: String,
    pub descending: bool,
    /// Absent for the default collation. SQLite's are in upper case.
    pub collation: Option<String>,
}
