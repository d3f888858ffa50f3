//! The order in which a source is walked, and ranges in that order.
//!
//! There is no arithmetic on keys and there are no sentinels: an open end is an absent comparison.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::catalog::{Column, Index, KeyColumn, Table};
use crate::diagnostic::{Diagnostic, listed};
use crate::job::Source;
use crate::sql::Dialect;
use crate::value::Value;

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

/// A place in a key's order: one value for each part. Only the engine compares them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound(pub Vec<Value>);

/// The keys after `lo`, up to and including `hi`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub lo: Option<Bound>,
    pub hi: Option<Bound>,
}

/// A part of a range that one index seek covers: some columns fixed, and the next between two values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Segment(Vec<Term>);

#[derive(Clone, Debug, PartialEq)]
struct Term {
    part: usize,
    operator: &'static str,
    /// `lo` or `hi`; absent for a test of NULL.
    end: Option<&'static str>,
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
    pub fn agreement(&self) -> String {
        let same = |(number, part): (usize, &Part)| {
            self.dialect.same(&part.typed(&format!(":lo{number}")), &part.typed(&format!(":hi{number}")))
        };
        let flags: Vec<_> = (1..).zip(&self.parts).map(|part| format!("CAST({} AS INTEGER)", same(part))).collect();
        format!("SELECT {}", flags.join(", "))
    }

    /// Definitions of columns that hold this key.
    pub fn definitions(&self) -> String {
        self.each(|part| part.column.mirror(self.dialect, &part.column.name))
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
    pub fn pin(&self) -> String {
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
        format!("{} IN (SELECT {} FROM {table})", self.row(self.columns(prefix)), listed.join(", "))
    }

    /// True of the row whose key is `value` of each part's place.
    pub fn equals(&self, prefix: &str, value: impl Fn(usize) -> String) -> String {
        let term = |(at, part): (usize, &Part)| format!("{prefix}{} = {}{}", part.sql(), value(at), part.collate());
        self.parts.iter().enumerate().map(term).collect::<Vec<_>>().join(" AND ")
    }

    fn row(&self, list: String) -> String {
        if self.parts.len() == 1 { list } else { format!("({list})") }
    }

    /// Cuts a range into segments, in order. `shared` counts the leading values in which its two ends are equal.
    ///
    /// One comparison of row values would not do: it drops NULLs, cannot mix directions, and makes SQLite seek
    /// by the first column alone, which is quadratic in a long run of duplicates.
    pub fn segments(&self, range: &KeyRange, shared: usize) -> Vec<Segment> {
        let length = self.parts.len();
        if shared == length {
            return Vec::new();
        }
        let (lo, hi) = (range.lo.as_ref(), range.hi.as_ref());
        let mut segments = Vec::new();
        for part in (shared + 1..length).rev().filter(|_| lo.is_some()) {
            segments.extend(self.between(("lo", lo), part, lo, None));
        }
        segments.extend(self.between(("lo", lo), shared, lo, hi));
        for part in (shared + 1..length).filter(|_| hi.is_some()) {
            segments.extend(self.between(("hi", hi), part, None, hi));
        }
        segments
    }

    /// The rows that equal the end `fixed` before `part`, and lie between two bounds in it.
    fn between(
        &self,
        fixed: (&'static str, Option<&Bound>),
        part: usize,
        after: Option<&Bound>,
        before: Option<&Bound>,
    ) -> Vec<Segment> {
        let Part { column, descending, .. } = &self.parts[part];
        let term = |operator, end| Term { part, operator, end };
        let is_last = part + 1 == self.parts.len();
        let [after, before] = [after, before].map(|bound| bound.map(|bound| bound.0[part] == Value::Null));
        // SQLite sorts NULL below every value, and PostgreSQL above.
        let nulls_first = *descending == self.dialect.is_postgres();
        let (has_nulls, has_values) = match nulls_first {
            true => (after.is_none() && (before != Some(true) || is_last), before != Some(true)),
            false => (after != Some(true) && before.is_none_or(|is_null| is_null && is_last), after != Some(true)),
        };
        let up_to = [["<", "<="], [">", ">="]][usize::from(*descending)][usize::from(is_last)];
        let mut values = Vec::new();
        values.extend((after == Some(false)).then(|| term(if *descending { "<" } else { ">" }, Some("lo"))));
        values.extend((before == Some(false)).then(|| term(up_to, Some("hi"))));
        let nulls = vec![term("IS NULL", None)];
        let lists = match (has_nulls && !column.not_null, has_values) {
            (false, false) => Vec::new(),
            (true, false) => vec![nulls],
            (false, true) if values.is_empty() && !column.not_null => vec![vec![term("IS NOT NULL", None)]],
            (true, true) if !values.is_empty() => {
                if nulls_first {
                    vec![nulls, values]
                } else {
                    vec![values, nulls]
                }
            }
            (_, true) => vec![values],
        };
        let equal = |part: usize| match fixed {
            (end, Some(bound)) if bound.0[part] != Value::Null => Term { part, operator: "=", end: Some(end) },
            _ => Term { part, operator: "IS NULL", end: None },
        };
        lists.into_iter().map(|terms| Segment((0..part).map(equal).chain(terms).collect())).collect()
    }

    /// The comparisons of a segment, with the parameters that [`KeyRange::parameter`] gives values for.
    pub fn terms(&self, prefix: &str, segment: &Segment) -> Vec<String> {
        let write = |term: &Term| {
            let part = &self.parts[term.part];
            let number = if self.parts.len() == 1 { String::new() } else { (term.part + 1).to_string() };
            let value = term.end.map(|end| format!(" :{end}{number}{}", part.collate()));
            format!("{prefix}{} {}{}", part.sql(), term.operator, value.unwrap_or_default())
        };
        segment.0.iter().map(write).collect()
    }

    pub fn condition(&self, prefix: &str, segment: &Segment) -> String {
        all_of(self.terms(prefix, segment))
    }

    /// The comparisons that a reviewer sees for any range.
    pub(crate) fn review_terms(&self, prefix: &str) -> Vec<String> {
        let (after, up_to) = if self.parts.iter().all(|part| part.descending) { ("<", ">=") } else { (">", "<=") };
        let collate = if let [only] = self.parts.as_slice() { only.collate() } else { String::new() };
        let key = self.row(self.columns(prefix));
        vec![format!("{key} {after} :lo{collate}"), format!("{key} {up_to} :hi{collate}")]
    }

    /// Whether the comparisons that a reviewer sees are the very ones that run.
    pub(crate) fn is_simple(&self) -> bool {
        self.parts.len() == 1
    }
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

impl KeyRange {
    /// The value of `:lo`, `:hi`, or for a key of several parts `:lo1`, `:hi2` and so on.
    pub fn parameter(&self, name: &str) -> Option<&Value> {
        let (bound, number) = match name.strip_prefix(":lo") {
            Some(number) => (&self.lo, number),
            None => (&self.hi, name.strip_prefix(":hi")?),
        };
        bound.as_ref()?.0.get(number.parse::<usize>().unwrap_or(1).checked_sub(1)?)
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.as_slice() {
            [only] => only.fmt(f),
            values => write!(f, "({})", values.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")),
        }
    }
}

impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.lo, &self.hi) {
            (None, None) => f.write_str("all keys"),
            (None, Some(hi)) => write!(f, "keys up to {hi}"),
            (Some(lo), None) => write!(f, "keys after {lo}"),
            (Some(lo), Some(hi)) => write!(f, "keys after {lo} up to {hi}"),
        }
    }
}
