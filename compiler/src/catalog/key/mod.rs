//! The order in which a source is walked.

mod range;

use std::fmt;

pub use self::range::{Bound, KeyRange, Segment};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::catalog::{Column, Index, KeyColumn, Table};
use crate::dialect::Dialect;
use crate::job::Source;

/// Columns that put the rows of a table in order: each row in a place of its own, or for a pipe each group of rows.
#[derive(Clone, Debug)]
pub struct Key {
    pub dialect: Dialect,
    /// Never empty.
    pub parts: Vec<Part>,
    /// The index that sorts by them; absent for the rowid.
    pub index: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Part {
    dialect: Dialect,
    pub column: Column,
    pub descending: bool,
    pub collation: Option<String>,
}

impl Part {
    fn new(table: &Table, key: &KeyColumn) -> Option<Self> {
        Some(Self {
            dialect: table.dialect,
            column: table.column(&key.name)?.clone(),
            descending: key.descending,
            collation: key.collation.clone(),
        })
    }

    /// ` COLLATE …` where the key sorts otherwise than its column compares.
    pub fn collate(&self) -> String {
        if self.collation == self.column.collation {
            String::new()
        } else {
            format!(" COLLATE {}", self.collation_name())
        }
    }

    fn collation_name(&self) -> String {
        self.dialect.ident(self.collation.as_deref().unwrap_or(if self.dialect.is_postgres() {
            "default"
        } else {
            "BINARY"
        }))
    }

    /// The column's name for SQL.
    pub fn sql(&self) -> String {
        self.dialect.ident(&self.column.name)
    }

    /// The column as it is read into a bound. PostgreSQL's text for a time depends on the session; its JSON does not.
    fn read(&self, prefix: &str) -> String {
        let is_time = self.dialect.is_postgres()
            && ["timestamp", "date"].iter().any(|ty| self.column.declared_type.starts_with(ty));
        if is_time { format!("to_jsonb({prefix}{}) #>> '{{}}'", self.sql()) } else { format!("{prefix}{}", self.sql()) }
    }

    /// A parameter that compares as this part does, with no column beside it.
    fn typed(&self, parameter: &str) -> String {
        let value = if self.dialect.is_postgres() {
            format!("CAST({parameter} AS {})", self.column.declared_type)
        } else {
            parameter.to_owned()
        };
        if self.collation.is_some() { format!("{value} COLLATE {}", self.collation_name()) } else { value }
    }
}

impl Key {
    /// What names a row: the rowid, else the primary key, else some unique key without NULLs.
    pub fn of_rows(table: &Table) -> Option<Self> {
        if let Some(column) = table.rowid.as_ref().and_then(|rowid| table.column(rowid)) {
            return Some(Self::of_columns(table, &[column]));
        }
        let mut indexes: Vec<_> = table.indexes.iter().filter(|index| index.unique && !index.partial).collect();
        indexes.sort_by_key(|index| !index.primary);
        let keys = indexes.into_iter().filter_map(|index| Self::of_index(table, index, index.declared));
        keys.into_iter().find(|key| key.parts.iter().all(|part| part.column.not_null))
    }

    /// The order in which columns compare.
    pub(crate) fn of_columns(table: &Table, columns: &[&Column]) -> Self {
        let dialect = table.dialect;
        let part = |column: &&Column| Part {
            dialect,
            column: (*column).clone(),
            descending: false,
            collation: column.collation.clone(),
        };
        Self { dialect, parts: columns.iter().map(part).collect(), index: None }
    }

    fn of_index(table: &Table, index: &Index, length: usize) -> Option<Self> {
        let parts = index.columns[..length].iter().map(|column| Part::new(table, column.as_ref()?));
        Some(Self { dialect: table.dialect, parts: parts.collect::<Option<_>>()?, index: Some(index.name.clone()) })
    }

    /// The order for `source TABLE by …`: that of the narrowest index that starts with those columns.
    pub(crate) fn of_source(table: &Table, rows: &Key, source: &Source) -> Result<Self, Diagnostic> {
        let by: Vec<_> = table.named_columns(&source.by)?.into_iter().map(|column| column.name.as_str()).collect();
        let ident = |name: &str| table.dialect.ident(name);
        let starts = |key: &Key| key.names().take(by.len()).eq(by.iter().copied());
        if starts(rows) {
            return Ok(rows.clone());
        }
        let whole = table.indexes.iter().filter(|index| !index.partial);
        let keys = whole.filter_map(|index| Self::of_index(table, index, index.columns.len()));
        keys.filter(starts).min_by_key(|key| (key.parts.len(), key.index.clone())).ok_or_else(|| {
            let index = ident(&format!("{}_{}", table.name, by.join("_")));
            let columns = by.iter().map(|name| ident(name)).collect::<Vec<_>>().join(", ");
            Diagnostic::error(format!("no index of `{}` starts with {}", table.name, listed(&by)))
                .at(source.by[0].span.to(source.by[by.len() - 1].span))
                .label("every batch would have to read the whole table")
                .help(format!("leave `by` out, or first run: CREATE INDEX {index} ON {}({columns});", table.sql()))
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| part.column.name.as_str())
    }

    /// The same order over a table of rowmill's own, whose columns are a letter and a number, such as `k1`.
    pub fn numbered(&self, letter: char, index: Option<String>) -> Self {
        let mut key = Self { index, ..self.clone() };
        for (number, part) in (1..).zip(&mut key.parts) {
            part.column.name = format!("{letter}{number}");
            part.column.collation.clone_from(&part.collation);
        }
        key
    }

    /// The columns with commas between them, each after `prefix`, which is empty or ends in a dot.
    pub fn columns(&self, prefix: &str) -> String {
        self.each(|part| format!("{prefix}{}", part.sql()))
    }

    /// The results that give a row's place as a [`Bound`].
    pub fn bound(&self, prefix: &str) -> String {
        self.each(|part| part.read(prefix))
    }

    /// A query for whether `:lo` and `:hi` are equal in each part, as 1 or 0.
    pub fn equal_parts_query(&self) -> String {
        let same = |(number, part): (usize, &Part)| {
            let lo = part.typed(&format!(":lo{number}"));
            let hi = part.typed(&format!(":hi{number}"));
            match &part.column.operators {
                Some(operators) => format!("coalesce({lo} {} {hi}, {lo} IS NULL AND {hi} IS NULL)", operators.equal),
                None => self.dialect.same(&lo, &hi),
            }
        };
        let flags: Vec<_> = (1..).zip(&self.parts).map(|part| format!("CAST({} AS INTEGER)", same(part))).collect();
        format!("SELECT {}", flags.join(", "))
    }

    /// Definitions of columns that hold this key.
    pub fn definitions(&self) -> String {
        self.each(|part| part.column.definition_as(self.dialect, &part.column.name))
    }

    pub fn order_by(&self, prefix: &str) -> String {
        self.each(|part| sorted(prefix, part, part.descending))
    }

    pub fn reverse_order_by(&self, prefix: &str) -> String {
        self.each(|part| sorted(prefix, part, !part.descending))
    }

    fn each(&self, write: impl Fn(&Part) -> String) -> String {
        self.parts.iter().map(write).collect::<Vec<_>>().join(", ")
    }

    /// What goes after the table's name to keep the planner on this order.
    pub fn index_hint(&self) -> String {
        match &self.index {
            _ if self.dialect.is_postgres() => String::new(),
            Some(index) => format!(" INDEXED BY {}", self.dialect.ident(index)),
            None => " NOT INDEXED".to_owned(),
        }
    }

    /// True of the rows whose key is in another table, where its columns are named as in `there`.
    pub fn is_in(&self, prefix: &str, table: &str, there: &Key) -> String {
        let pairs = self.parts.iter().zip(there.names());
        let listed: Vec<_> = pairs.map(|(part, name)| self.dialect.ident(name) + &part.collate()).collect();
        let columns: Vec<_> = self.parts.iter().map(|part| &part.column).collect();
        let own: Vec<_> = self.parts.iter().map(|part| format!("{prefix}{}", part.sql())).collect();
        is_among(&own, &columns, &format!("SELECT {} FROM {table}", listed.join(", ")))
    }

    /// True of the row whose key is `value` of each part's place.
    pub fn equals(&self, prefix: &str, value: impl Fn(usize) -> String) -> String {
        let term = |(at, part): (usize, &Part)| {
            format!("{prefix}{} {} {}{}", part.sql(), part.column.operator("="), value(at), part.collate())
        };
        self.parts.iter().enumerate().map(term).collect::<Vec<_>>().join(" AND ")
    }

    fn row(&self, list: String) -> String {
        if self.parts.len() == 1 { list } else { format!("({list})") }
    }

    /// The comparisons that a reviewer sees for any range.
    pub(crate) fn review_terms(&self, prefix: &str) -> Vec<String> {
        let (after, up_to) = if self.parts.iter().all(|part| part.descending) { ("<", ">=") } else { (">", "<=") };
        let key = self.row(self.columns(prefix));
        let term = |operator: &str, end: &str| match self.parts.as_slice() {
            [only] => format!("{key} {} {end}{}", only.column.operator(operator), only.collate()),
            _ => format!("{key} {operator} {end}"),
        };
        vec![term(after, ":lo"), term(up_to, ":hi")]
    }

    /// Whether the comparisons that a reviewer sees are the very ones that run.
    pub(crate) fn is_simple(&self) -> bool {
        self.parts.len() == 1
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

pub(crate) fn all_of(terms: Vec<String>) -> String {
    if terms.is_empty() { "1 = 1".to_owned() } else { terms.join(" AND ") }
}

fn sorted(prefix: &str, part: &Part, descending: bool) -> String {
    format!("{prefix}{}{}{}", part.sql(), part.collate(), if descending { " DESC" } else { "" })
}

/// The columns with their collations and directions. Bounds mean the same under two keys that print the same.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.each(|part| {
            let column = Column { collation: None, ..part.column.clone() };
            sorted("", &Part { column, ..part.clone() }, part.descending)
        }))
    }
}
