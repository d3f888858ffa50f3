//! All that it takes to make a table of PostgreSQL's anew, in the server's own words. What rowmill has added to the table
//! is left out.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct TableDescription {
    /// The text that this was read from, which changes whenever any of it does.
    #[serde(skip)]
    pub text: String,
    /// Ready for SQL, as is all that is not called a name.
    pub owner: String,
    pub columns: Vec<DescribedColumn>,
    pub constraints: Vec<Constraint>,
    pub indexes: Vec<DescribedIndex>,
    /// Such as `PARTITION BY RANGE (day)`.
    pub partitioning: Option<String>,
    /// Such as `WITH (fillfactor = 70)`.
    pub storage: String,
    /// The partitions that hold its rows, at any depth.
    pub leaves: Vec<Relation>,
    /// The foreign keys of other tables that refer to it.
    pub referring_keys: Vec<ReferringKey>,
    /// Statements that lock the views of it, and the tables that its foreign keys join it to.
    pub locks: Vec<String>,
    /// Statements that make other objects refer to whichever table has its name.
    pub repointing: Vec<String>,
    /// Statements that give another table under its name its triggers, policies, grants, comments and the like.
    pub attachments: Vec<Attachment>,
    /// The name of a publication that has it.
    pub publication: Option<String>,
    /// Each says what keeps it from being rebuilt.
    pub obstacles: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DescribedColumn {
    pub name: String,
    pub data_type: String,
    pub collation: Option<String>,
    pub default: Option<String>,
    /// That of its domain.
    pub type_default: Option<String>,
    /// Such as `GENERATED ALWAYS AS (a + 1) STORED`.
    pub generated: Option<String>,
    /// `NOT NULL`, with its constraint's name where it has one.
    pub not_null: Option<String>,
    /// What follows `ALTER COLUMN` and its name, such as `SET STORAGE MAIN`.
    pub settings: Vec<String>,
    pub sequence: Option<Sequence>,
    /// A view, trigger or the like, for whose sake the server would not change its type or drop it.
    pub used_by: Option<String>,
}

/// The sequence that a column owns.
#[derive(Clone, Debug, Deserialize)]
pub struct Sequence {
    pub name: String,
    /// `ALWAYS` or `BY DEFAULT`. Absent for that of a `serial`.
    pub identity: Option<String>,
    pub data_type: String,
    pub options: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Constraint {
    pub name: String,
    pub kind: ConstraintKind,
    pub definition: String,
    pub is_valid: bool,
    /// Their names.
    pub columns: Vec<String>,
    /// Such as ` DEFERRABLE`.
    pub deferral: String,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub enum ConstraintKind {
    #[serde(rename = "p")]
    PrimaryKey,
    #[serde(rename = "u")]
    Unique,
    #[serde(rename = "x")]
    Exclusion,
    #[serde(rename = "c")]
    Check,
    #[serde(rename = "f")]
    ForeignKey,
    /// Only one that has not been validated is listed.
    #[serde(rename = "n")]
    NotNull,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DescribedIndex {
    pub name: String,
    pub definition: String,
    /// The names of its own columns, from which the server makes up names for it.
    pub field_names: Vec<String>,
    /// The names of the table's columns by which it finds any row, in order.
    pub leading_columns: Vec<String>,
    pub tablespace_name: Option<String>,
    /// Whether it is a partition's part of an index of its table.
    pub is_attached: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Relation {
    pub schema: String,
    pub name: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ReferringKey {
    pub table: Relation,
    pub name: String,
    pub definition: String,
    pub is_valid: bool,
}

/// A statement that is left out if the new table has no column, index or constraint of the name that it needs.
#[derive(Clone, Debug, Deserialize)]
pub struct Attachment {
    pub sql: String,
    pub column: Option<String>,
    pub object: Option<String>,
}

/// What a change has made of an empty table.
pub struct TriedChange {
    pub description: TableDescription,
    /// Whether the server read the table for it, or may have.
    pub reads_rows: bool,
    pub writes_rows: bool,
}

impl TableDescription {
    pub fn column(&self, name: &str) -> Option<&DescribedColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn index(&self, name: &str) -> Option<&DescribedIndex> {
        self.indexes.iter().find(|index| index.name == name)
    }

    /// An index that a constraint stands on has that constraint's name.
    pub fn constraint_of(&self, index: &DescribedIndex) -> Option<&Constraint> {
        self.constraints.iter().find(|constraint| constraint.name == index.name && constraint.kind.has_index())
    }
}

impl ConstraintKind {
    pub fn has_index(self) -> bool {
        matches!(self, Self::PrimaryKey | Self::Unique | Self::Exclusion)
    }
}
