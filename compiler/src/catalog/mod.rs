//! What the compiler asks of a database. Each engine implements [`Catalog`] over a copy of its schema, so that
//! nothing the compiler does can change the user's data.

mod function;
pub mod key;
#[cfg(test)]
pub(crate) mod memory;

use std::rc::Rc;
use std::sync::Arc;

pub use self::function::{Body, Cast, Function, Routine, Volatility};
use crate::base::diagnostic::Diagnostic;
use crate::base::quote::ident;
use crate::base::span::Spanned;
use crate::dialect::Dialect;
use crate::job::setting::Setting;
use crate::sql::{OnConflict, TableName};

pub trait Catalog {
    /// A table or view. A name with no schema is looked for in the main file first.
    fn table(&self, name: &TableName) -> Option<Rc<Table>>;

    /// Every table and view of the user's, in all files.
    fn tables(&self) -> Vec<Rc<Table>>;

    /// Has the engine compile a statement, without running it. Text in double quotes must be a name.
    fn validate(&self, sql: &str) -> Result<(), SqlError>;

    /// Changes the copy of the schema.
    fn apply(&mut self, ddl: &str) -> Result<(), SqlError>;

    /// Follows the job's settings, on an engine whose copy of the schema is not on a connection of the run.
    fn configure(&mut self, _settings: &[Setting]) {}

    /// Follows a `SET LOCAL` until the end of the step.
    fn set_local(&mut self, _statement: &str) -> Result<(), SqlError> {
        Ok(())
    }

    /// Whether SQLite's triggers can fire themselves, and `REPLACE` fires those for deletes.
    fn triggers_recurse(&self) -> bool {
        false
    }

    /// Whether SQLite's `legacy_alter_table` is on at this point of the job.
    fn has_legacy_alter_table(&self) -> bool {
        false
    }

    /// Forgets temporary objects and local settings, as the end of a step does.
    fn end_step(&mut self);

    /// The tables that a statement goes through without a key from the batch to go by.
    fn scans(&self, sql: &str) -> Vec<TableScan>;

    /// Whether the table has so many rows that reading them all for each batch would hurt.
    fn is_large(&self, table: &Table) -> bool;

    /// Whether a sample of the column holds numbers; absent if there is nothing to go by.
    fn holds_numbers(&self, _table: &Table, _column: &str) -> Option<bool> {
        None
    }

    /// The types of a query's results, on an engine where they are fixed.
    fn result_types(&self, _query: &str) -> Result<Vec<String>, SqlError> {
        Ok(Vec::new())
    }

    /// Whether a function that SQLite does not have is an aggregate.
    fn is_aggregate(&self, _function: &str) -> bool {
        false
    }

    /// The functions that a call of some name in small letters may run, in any schema. Those that only compute a
    /// value from their arguments may be left out.
    fn functions(&self, _name: &str) -> &[Arc<Function>] {
        &[]
    }

    /// The same for an operator.
    fn operators(&self, _symbol: &str) -> &[Arc<Function>] {
        &[]
    }

    fn casts(&self) -> &[Cast] {
        &[]
    }

    /// The type of date or time that a statement fails to read one of its strings as, if it fails in that way.
    fn misread_time(&self, _sql: &str) -> Option<&'static str> {
        None
    }

    /// False when there is no database and no schema file, so that a missing table is no error.
    fn is_complete(&self) -> bool;
}

pub struct TableScan {
    /// The table's name as the statement spells it.
    pub label: String,
    /// Whether it is to make the list for an `IN (SELECT …)`.
    pub is_listed: bool,
}

#[derive(Clone, Debug)]
pub struct SqlError {
    pub message: String,
    /// The byte of the statement that the engine points at.
    pub offset: Option<usize>,
}

pub const MAIN: &str = "main";

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub dialect: Dialect,
    pub schema: String,
    pub name: String,
    pub kind: TableKind,
    /// On SQLite, its `CREATE` statement.
    pub definition: String,
    pub columns: Vec<Column>,
    /// The column that is the rowid: an `INTEGER PRIMARY KEY`, or else a hidden one under a name that is free.
    pub rowid: Option<String>,
    pub autoincrement: bool,
    pub on_conflict: Option<OnConflict>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    pub triggers: Vec<Trigger>,
    pub routines: Vec<Routine>,
    /// The tables that show this one's rows as their own: those that it is a partition or an heir of.
    pub ancestors: Vec<String>,
    /// The columns that decide which partition a row is in.
    pub partitioned_by: Vec<String>,
    /// For a materialized view, the query that fills it.
    pub refreshed_by: Option<String>,
    /// Whether row security is enabled on it, for any role.
    pub has_row_security: bool,
    /// Present if its row security applies to the role.
    pub row_security: Option<RowSecurity>,
    /// What it is, if a write to it does not commit with the checkpoint, such as "an unlogged table".
    pub unsafe_to_write: Option<&'static str>,
    /// Whether other tables inherit from it, so that none of its keys is unique among all its rows.
    pub has_child_tables: bool,
    /// Whether Citus spreads it over several servers, where a query cannot lock its rows.
    pub is_distributed: bool,
}

#[derive(Clone, Debug, serde::Deserialize)]
pub struct RowSecurity {
    /// The `USING` conditions of the role's policies.
    pub conditions: Vec<String>,
    /// Whether `FOR UPDATE` may leave out rows that the role can read.
    pub locks_hide_rows: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum TableKind {
    #[default]
    Ordinary,
    /// With its `CREATE VIEW`.
    View(String),
    /// A virtual table, with the table whose rows it shows, or one of its shadow tables, with its owner.
    Virtual(Option<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub declared_type: String,
    pub affinity: Affinity,
    /// In capitals; absent for the default, `BINARY`.
    pub collation: Option<String>,
    pub not_null: bool,
    /// Whether its type is one of PostgreSQL's for dates and times, or a domain over one.
    pub is_time: bool,
    /// Left out of `SELECT *`.
    pub hidden: bool,
    pub has_default: bool,
    /// Its default, on an engine where that may call a function of the user's.
    pub default_sql: Option<String>,
    /// Whether its default is the next number of a sequence.
    pub is_sequential: bool,
    /// For a generated column, the names in its expression.
    pub generated_from: Option<Vec<String>>,
    /// The operators by which its type sorts, if a bare `<` or `=` would not reach them.
    pub operators: Option<Box<Operators>>,
}

/// Each as SQL, such as `OPERATOR(extensions.<)`.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Operators {
    pub less: String,
    pub less_or_equal: String,
    pub equal: String,
    pub greater_or_equal: String,
    pub greater: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Affinity {
    Integer,
    Real,
    Numeric,
    Text,
    #[default]
    Blob,
}

#[derive(Clone, Debug, Default)]
pub struct Index {
    pub name: String,
    /// In the order in which the index sorts. The row's own key follows the `declared` ones. An expression is absent.
    pub columns: Vec<Option<KeyColumn>>,
    pub declared: usize,
    pub unique: bool,
    pub partial: bool,
    pub primary: bool,
    /// Whether a clash is only an error if it is still there when the statement or the transaction ends.
    pub deferrable: bool,
    /// Every column that the entry of a row depends on.
    pub depends_on: Vec<String>,
    /// On SQLite, the `CREATE INDEX` of one that is partial or has an expression.
    pub definition: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyColumn {
    pub name: String,
    pub descending: bool,
    /// In capitals; absent for `BINARY`.
    pub collation: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent_schema: String,
    pub parent: String,
    /// Empty means the parent's primary key.
    pub parent_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
    /// The tables whose changes also reach the parent's rows: those that it is a partition or an heir of. It is empty
    /// where one of those has this same key.
    pub parent_ancestors: Vec<String>,
    /// False if the server neither checks it nor acts on it, as under `session_replication_role = replica`.
    pub is_enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferentialAction {
    /// `NO ACTION` or `RESTRICT`.
    Forbid,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Debug)]
pub struct Trigger {
    pub name: String,
    pub sql: String,
}

impl Affinity {
    pub fn of(declared_type: &str) -> Self {
        let declared = declared_type.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        match () {
            () if has(&["INT"]) => Self::Integer,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if has(&["BLOB"]) || declared.is_empty() => Self::Blob,
            () if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () => Self::Numeric,
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Integer | Self::Real | Self::Numeric)
    }
}

impl Column {
    /// The SQL for one of `<`, `<=`, `=`, `>=` and `>`, as an index on the column compares.
    pub(crate) fn operator<'a>(&'a self, symbol: &'a str) -> &'a str {
        match (&self.operators, symbol) {
            (Some(operators), "<") => &operators.less,
            (Some(operators), "<=") => &operators.less_or_equal,
            (Some(operators), "=") => &operators.equal,
            (Some(operators), ">=") => &operators.greater_or_equal,
            (Some(operators), ">") => &operators.greater,
            _ => symbol,
        }
    }

    /// The definition of a column, with no constraints, that stores and compares as this one does.
    pub fn definition_as(&self, dialect: Dialect, name: &str) -> String {
        if dialect.is_postgres() {
            let collation = self.collation.as_ref().map(|collation| format!(" COLLATE {}", dialect.ident(collation)));
            return format!("{} {}{}", dialect.ident(name), self.declared_type, collation.unwrap_or_default());
        }
        let plain = self.declared_type.chars().all(|c| c.is_ascii_alphanumeric() || " (),".contains(c));
        let declared = match self.affinity {
            affinity if plain && affinity == Affinity::of(&self.declared_type) => self.declared_type.clone(),
            affinity => format!("{affinity:?}").to_uppercase(),
        };
        let collation = self.collation.as_ref().map(|collation| format!(" COLLATE {}", ident(collation)));
        format!("{} {declared}", ident(name)).trim_end().to_owned() + &collation.unwrap_or_default()
    }
}

impl Index {
    /// The declared columns, unless one is an expression.
    pub fn plain_columns(&self) -> Option<Vec<&KeyColumn>> {
        self.columns[..self.declared].iter().map(Option::as_ref).collect()
    }

    pub fn starts_with(&self, column: &str) -> bool {
        !self.partial && self.columns[0].as_ref().is_some_and(|first| first.name == column)
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        let same =
            |one: &str, other: &str| one == other || (!self.dialect.is_postgres() && one.eq_ignore_ascii_case(other));
        same(&self.name, &other.name) && same(&self.schema, &other.schema)
    }
}

impl Table {
    pub const ROWID_NAMES: [&str; 3] = ["rowid", "_rowid_", "oid"];

    /// A stand-in for a table that there is no schema for.
    pub(crate) fn assumed(name: &TableName) -> Self {
        let rowid = Column { name: "rowid".to_owned(), hidden: true, not_null: true, ..Column::default() };
        Self {
            schema: name.schema.clone().unwrap_or(MAIN.to_owned()),
            name: name.name.clone(),
            rowid: Some(rowid.name.clone()),
            columns: vec![rowid],
            ..Self::default()
        }
    }

    /// Adds SQLite's rowid as a hidden column, under the first of its names that no column has taken.
    pub fn add_hidden_rowid(&mut self) {
        let Some(name) = Self::ROWID_NAMES.into_iter().find(|name| self.column(name).is_none()) else { return };
        self.columns.push(Column {
            name: name.to_owned(),
            declared_type: "INTEGER".to_owned(),
            affinity: Affinity::Integer,
            hidden: true,
            not_null: true,
            ..Column::default()
        });
        self.rowid = Some(name.to_owned());
    }

    /// The column that a name reaches, in any letter case and through any alias of the rowid.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let exact = |name: &str| self.columns.iter().find(|column| column.name == name);
        let named = |name: &str| {
            exact(name).or_else(|| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)))
        };
        let is_alias = Self::ROWID_NAMES.iter().any(|alias| alias.eq_ignore_ascii_case(name));
        named(name).or_else(|| named(self.rowid.as_ref().filter(|_| is_alias)?))
    }

    /// The columns that a clause of the job names.
    pub(crate) fn named_columns(&self, names: &[Spanned<String>]) -> Result<Vec<&Column>, Diagnostic> {
        let unknown = |name: &Spanned<String>| {
            let error = Diagnostic::error(format!("`{}` has no column `{}`", self.name, name.value)).at(name.span);
            error.suggest(&name.value, self.visible_columns().map(|column| &column.name))
        };
        names.iter().map(|name| self.column(&name.value).ok_or_else(|| unknown(name))).collect()
    }

    /// The column's name as the schema spells it.
    pub(crate) fn spelling(&self, name: &str) -> String {
        self.column(name).map_or(name, |column| &column.name).to_owned()
    }

    pub fn visible_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.hidden)
    }

    /// The `INTEGER PRIMARY KEY` column.
    pub fn integer_key(&self) -> Option<&Column> {
        self.column(self.rowid.as_ref()?).filter(|column| !column.hidden)
    }

    pub fn primary_key(&self) -> Vec<String> {
        let index = self.indexes.iter().find(|index| index.primary).and_then(Index::plain_columns);
        let declared = index.into_iter().flatten().map(|column| column.name.clone());
        self.integer_key().map(|column| column.name.clone()).into_iter().chain(declared).collect()
    }

    /// The sets of columns in which no two rows are equal, as `=` compares them. They may hold NULLs.
    pub(crate) fn unique_keys(&self) -> Vec<Vec<String>> {
        let as_strict = |key: &KeyColumn| {
            self.column(&key.name).is_some_and(|column| column.collation.is_none() || column.collation == key.collation)
        };
        let indexes =
            self.indexes.iter().filter(|index| index.unique && !index.partial).filter_map(Index::plain_columns);
        let keys = indexes
            .filter(|key| key.iter().all(|column| as_strict(column)))
            .map(|key| key.iter().map(|column| column.name.clone()).collect());
        self.rowid.iter().map(|rowid| vec![rowid.clone()]).chain(keys).collect()
    }

    /// The name for SQL and for messages: with its schema unless it is in SQLite's main file.
    pub fn sql(&self) -> String {
        let name = self.dialect.ident(&self.name);
        if self.schema.is_empty() || (self.schema == MAIN && !self.dialect.is_postgres()) {
            name
        } else {
            format!("{}.{name}", self.dialect.ident(&self.schema))
        }
    }

    /// Whether a row of one can be a row of the other.
    pub(crate) fn overlaps(&self, other: &Table) -> bool {
        self == other || self.is_below(other) || other.is_below(self)
    }

    /// Whether it is a partition or an heir of the other, at any depth.
    pub(crate) fn is_below(&self, other: &Table) -> bool {
        !self.ancestors.is_empty() && self.ancestors.contains(&other.sql())
    }

    /// The name of another table of the same file.
    pub(crate) fn sibling(&self, name: &str) -> TableName {
        TableName { schema: Some(self.schema.clone()), ..TableName::bare(name) }
    }
}

impl ForeignKey {
    /// Each column of the child with the column of the parent that it refers to.
    pub(crate) fn pairs(&self, child: &Table, parent: &Table) -> Vec<(String, String)> {
        let referred = if self.parent_columns.is_empty() { parent.primary_key() } else { self.parent_columns.clone() };
        self.columns.iter().zip(referred).map(|(own, theirs)| (child.spelling(own), parent.spelling(&theirs))).collect()
    }

    pub(crate) fn refers(&self, parent: &Table) -> bool {
        let is_named = match parent.dialect {
            Dialect::Sqlite => self.parent.eq_ignore_ascii_case(&parent.name),
            Dialect::Postgres => self.parent == parent.name,
        };
        is_named && self.parent_schema == parent.schema
    }

    /// Whether a change to a table can meet this key: it refers to the table, or to a partition or an heir of it.
    pub(crate) fn applies_to(&self, table: &Table) -> bool {
        let is_below = !self.parent_ancestors.is_empty() && self.parent_ancestors.contains(&table.sql());
        self.is_enforced && (self.refers(table) || is_below)
    }
}

/// Every foreign key that guards a table, with the table that it belongs to.
pub(crate) fn children(catalog: &dyn Catalog, parent: &Table) -> Vec<(Rc<Table>, ForeignKey)> {
    let keys = |child: Rc<Table>| {
        let keys = child.foreign_keys.iter().filter(|key| key.applies_to(parent));
        keys.map(|key| (child.clone(), key.clone())).collect::<Vec<_>>()
    };
    catalog.tables().into_iter().flat_map(keys).collect()
}

/// The tables that have a foreign key to some of a table's rows, whether or not it is enforced.
pub(crate) fn referrers(catalog: &dyn Catalog, parent: &Table) -> Vec<Rc<Table>> {
    let name = parent.sql();
    let refers = |key: &ForeignKey| key.refers(parent) || key.parent_ancestors.contains(&name);
    catalog.tables().into_iter().filter(|child| child.foreign_keys.iter().any(refers)).collect()
}
