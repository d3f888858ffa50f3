//! SQL with a gap for the rows of a batch. The runtime and the reviewer's listing fill the same gap, so what is
//! reviewed is what runs.

use super::TempTable;
use super::pushed_bounds::{JoinedColumn, PushedBounds};
use crate::base::span::Span;
use crate::catalog::Table;
use crate::catalog::key::{Key, Segment, all_of};
use crate::job::template::BATCH;

/// The temporary table that lists a batch's rows when they were found beforehand.
pub const KEYS: &str = "rowmill_keys";

/// The likelihood that makes SQLite prefer the range to any other condition on the same key.
pub(super) const SURELY_NARROW: &str = "0.0001";

#[derive(Clone, Debug, Default)]
pub struct BoundedSql(pub(super) Vec<Piece>);

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Text(String),
    /// The index hint of the source.
    IndexHint,
    /// The condition on the source's key, with the share of rows that the planner is told it keeps.
    Rows {
        prefix: String,
        likelihood: Option<&'static str>,
    },
    /// The same condition on a column that equals the key, or `otherwise` if the batch does not go by that alone.
    Joined {
        column: JoinedColumn,
        otherwise: BoundedSql,
    },
}

/// What goes into the gap.
#[derive(Clone, Copy)]
pub enum BatchRows<'a> {
    /// Any range, as a reviewer reads it.
    Review,
    /// One index seek of a key range.
    Range(&'a Segment),
    /// Those in [`KEYS`].
    Keys,
    /// Those whose row keys are in arrays among the parameters.
    KeyArrays,
}

#[derive(Clone, Copy)]
pub enum RangeEnd {
    First,
    Last,
}

/// A table, and the order in which batches go through it.
#[derive(Clone, Debug)]
pub struct KeyedSource {
    pub table: Table,
    /// The order of the batches.
    pub key: Key,
    /// What identifies a row.
    pub row_key: Key,
}

impl BoundedSql {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    pub(super) fn then(mut self, more: BoundedSql) -> Self {
        self.0.extend(more.0);
        self
    }

    pub(super) fn push(self, text: impl Into<String>) -> Self {
        self.then(Self::text(text))
    }

    /// A part of a text, with those of the edits that fall inside it. They must not overlap.
    pub(super) fn spliced(text: &str, part: Span, edits: &[(Span, BoundedSql)]) -> Self {
        let mut edits: Vec<_> = edits.iter().filter(|(span, _)| part.contains(*span)).collect();
        edits.sort_by_key(|(span, _)| *span);
        let mut spliced = Self::default();
        let mut done = part.start;
        for (span, edit) in edits {
            spliced = spliced.push(&text[done..span.start]).then(edit.clone());
            done = span.end;
        }
        spliced.push(&text[done..part.end])
    }
}

impl KeyedSource {
    /// The statement with its gap filled.
    pub fn fill(&self, sql: &BoundedSql, rows: BatchRows) -> String {
        let piece = |piece: &Piece| match (piece, rows) {
            (Piece::Text(text), _) => text.clone(),
            (Piece::IndexHint, BatchRows::Keys | BatchRows::KeyArrays) => self.row_key.index_hint(),
            (Piece::IndexHint, _) => self.key.index_hint(),
            (Piece::Joined { column, otherwise }, _) => {
                self.condition_on_joined(column, rows).unwrap_or_else(|| self.fill(otherwise, rows))
            }
            (Piece::Rows { prefix, likelihood }, _) => {
                self.table.on_route(prefix, self.condition_on_key(prefix, *likelihood, rows))
            }
        };
        self.key.dialect.joined(sql.0.iter().map(piece))
    }

    fn condition_on_key(&self, prefix: &str, likelihood: Option<&str>, rows: BatchRows) -> String {
        match rows {
            BatchRows::Keys => self.row_key.is_in(prefix, KEYS, &self.row_key.numbered('r', None)),
            BatchRows::KeyArrays => self.row_key.is_in_arrays(prefix),
            BatchRows::Review => likely(self.key.review_terms(prefix), likelihood),
            BatchRows::Range(segment) => likely(self.key.terms(prefix, segment), likelihood),
        }
    }

    /// True of the rows that the batch table lists.
    pub(super) fn is_in_batch_table(&self, prefix: &str) -> String {
        self.table.on_route(prefix, self.row_key.is_in(prefix, BATCH, &self.row_key.as_stored()))
    }

    fn condition_on_joined(&self, column: &JoinedColumn, rows: BatchRows) -> Option<String> {
        let mut key = match rows {
            BatchRows::Range(segment) if segment.is_in_partition_or_shard() => return None,
            BatchRows::Review | BatchRows::Range(_) => self.key.clone(),
            BatchRows::Keys | BatchRows::KeyArrays => self.row_key.clone(),
        };
        let [part] = key.parts.as_mut_slice() else { return None };
        if part.column.name != column.source_column || !part.column.not_null || !part.collate().is_empty() {
            return None;
        }
        part.column.name.clone_from(&column.name);
        let likelihood = if key.dialect.takes_likelihood_hints() { Some(SURELY_NARROW) } else { None };
        let joined = Self { table: Table::default(), row_key: key.clone(), key };
        Some(joined.fill(&BoundedSql(vec![Piece::Rows { prefix: column.prefix.clone(), likelihood }]), rows))
    }

    /// How a statement finds rows whose keys rowmill has in hand.
    pub fn listed_rows(&self) -> BatchRows<'static> {
        if self.key.dialect.has_arrays() { BatchRows::KeyArrays } else { BatchRows::Keys }
    }

    /// The same table in another order.
    pub fn in_order_of(&self, key: &Key) -> Self {
        Self { key: key.clone(), ..self.clone() }
    }

    /// One of its shards as a table of its own, for a query on that shard's node. Absent if the key has a type whose operators
    /// that node might not find.
    pub fn as_shard(&self, name: &str) -> Option<Self> {
        if !self.key.parts.iter().all(|part| part.column.example_of_hashed_value().is_some()) {
            return None;
        }
        let Table { dialect, schema, .. } = &self.table;
        let table = Table { dialect: *dialect, schema: schema.clone(), name: name.to_owned(), ..Table::default() };
        Some(Self { table, key: self.key.clone(), row_key: self.row_key.clone() })
    }

    /// The definition of [`KEYS`].
    pub fn keys_table(&self) -> TempTable {
        let key = self.row_key.numbered('r', self.row_key.index.clone());
        TempTable::keyed(KEYS, &key, key.parts.iter().map(|part| &part.column))
    }

    /// `SELECT results FROM source`, for the rows of the batch that pass a filter.
    pub fn select(&self, results: &str, filter: Option<&str>) -> BoundedSql {
        BoundedSql::text(format!("SELECT {results} FROM ")).then(self.rows_that_pass(filter))
    }

    /// What follows the `FROM` of such a query.
    pub(super) fn rows_that_pass(&self, filter: Option<&str>) -> BoundedSql {
        self.rows_that_pass_within(filter, &[])
    }

    /// The same, with the batch's bounds in some subqueries of the filter.
    pub(super) fn rows_that_pass_within(&self, filter: Option<&str>, pushed: &[PushedBounds]) -> BoundedSql {
        // Without the hint, a filter on the key could be taken for the range to read.
        let needs_hint = self.key.dialect.takes_likelihood_hints() && filter.is_some_and(|sql| self.names_key(sql));
        let query = BoundedSql(vec![
            Piece::Text(self.table.sql()),
            Piece::IndexHint,
            Piece::Text("\nWHERE ".to_owned()),
            Piece::Rows { prefix: String::new(), likelihood: needs_hint.then_some(SURELY_NARROW) },
        ]);
        match filter {
            Some(filter) => query.push("\n  AND ").then(self.with_pushed_bounds(filter, pushed)),
            None => query,
        }
    }

    /// `filter` is in parentheses, and the spans of `pushed` count from the first of those.
    pub(super) fn with_pushed_bounds(&self, filter: &str, pushed: &[PushedBounds]) -> BoundedSql {
        let edits = pushed.iter().flat_map(|pushed| pushed.edits(self.key.dialect, self.rows_that_pass(None), true));
        BoundedSql::spliced(filter, Span::new(0, filter.len()), &edits.collect::<Vec<_>>())
    }

    /// The position of the first or the last of all the rows of which a condition on the key is true.
    pub fn outermost_row(&self, condition: &str, end: RangeEnd) -> String {
        let key = &self.key;
        let order = match end {
            RangeEnd::First => key.order_by(""),
            RangeEnd::Last => key.reverse_order_by(""),
        };
        format!(
            "SELECT {} FROM {}{} WHERE {condition} ORDER BY {order} LIMIT 1",
            key.bound(""),
            self.table.sql(),
            key.index_hint()
        )
    }

    /// Deletes the rows of the batch.
    pub fn delete_rows(&self) -> BoundedSql {
        BoundedSql::text("DELETE FROM ").then(self.rows_that_pass(None))
    }

    /// Locks the rows of the batch, and gives their row keys.
    pub fn lock_rows(&self) -> BoundedSql {
        self.select(&self.row_key.bound(""), None).push(self.table.row_lock())
    }

    /// Whether some SQL mentions a column of the key.
    fn names_key(&self, sql: &str) -> bool {
        let names = self.key.dialect.names(sql);
        names.iter().any(|name| self.key.names().any(|column| self.table.spelling(name) == column))
    }

    /// The same, in key order.
    pub fn in_order(&self, results: &str, filter: Option<&str>) -> BoundedSql {
        self.select(results, filter).push(format!("\nORDER BY {}", self.key.order_by("")))
    }

    /// The results that give a row's position in the key order and, where that is another thing, its row key.
    pub fn position_and_key(&self, prefix: &str) -> String {
        if self.key.has_same_order(&self.row_key) {
            self.key.bound(prefix)
        } else {
            format!("{}, {}", self.key.bound(prefix), self.row_key.bound(prefix))
        }
    }
}

fn likely(terms: Vec<String>, likelihood: Option<&str>) -> String {
    match likelihood {
        Some(likelihood) => all_of(terms.iter().map(|term| format!("likelihood({term}, {likelihood})")).collect()),
        None => all_of(terms),
    }
}
