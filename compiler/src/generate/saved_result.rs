//! What a statement would do, worked out from one snapshot before anything changes. It is stored beside the
//! [saved keys](super::saved_keys), and each batch gets its share in [`KEYS`].

use super::{KEYS, KeyedSource, TempTable};
use crate::catalog::Column;
use crate::catalog::key::Key;
use crate::dialect::Dialect;

/// The table of saved rows, as the compiled SQL names it. A run gives each step's table a name of its own.
pub const SAVED: &str = "rowmill_picks";

/// The rows that are known to belong to a batch, while more are looked for. Its columns are `l1`, `l2` and so on.
pub(crate) const LINKED: &str = "rowmill_linked";

#[derive(Clone)]
pub struct SavedResult {
    /// The statement's `WITH`, if it has one, with the space after it.
    pub(crate) with: String,
    /// For an `INSERT`, the query for the values. Otherwise what follows a row's own columns in the select list of that.
    pub(crate) query: String,
    /// The name of the changed table in that query, with a dot.
    pub(crate) prefix: String,
    /// The columns that hold the values, each named by [`value_name`].
    pub(crate) values: Vec<Column>,
    /// For an `INSERT`, the number that each row is given as it is saved.
    pub numbering: Option<Key>,
    /// Citus loses all the rows of some queries on a reference table, if the same plan takes numbers from a sequence.
    pub(crate) reads_reference_table: bool,
    /// Whether a join may give a row several times. One of them counts, as in the single statement.
    pub(crate) may_repeat_rows: bool,
    pub(crate) links: Option<Links>,
}

/// How saved rows refer to each other, so that they must share a batch.
#[derive(Clone)]
pub(crate) struct Links {
    /// The columns of [`SAVED`] by which a row is referred to.
    pub identity: Vec<String>,
    /// Select lists over a batch's saved rows, which give the first rows of [`LINKED`].
    pub starts: Vec<String>,
    pub edges: Vec<Edge>,
}

/// The parts of a query that leads from one row of [`LINKED`] to others.
#[derive(Clone)]
pub(crate) struct Edge {
    pub results: String,
    pub tables: Vec<String>,
    pub conditions: Vec<String>,
}

pub(crate) fn value_name(position: usize) -> String {
    format!("rowmill_v{}", position + 1)
}

impl SavedResult {
    /// All that decides which rows and values are saved.
    pub fn text(&self) -> String {
        format!("{}{}", self.with, self.query)
    }

    /// The names of the values, each after a comma.
    pub(super) fn value_list(&self, prefix: &str) -> String {
        self.values.iter().map(|value| format!(", {prefix}{}", value.name)).collect()
    }

    /// The statement that saves it. `own_columns` are a changed row's position, key and digest.
    pub(crate) fn save(&self, insert_into: &str, own_columns: &str) -> String {
        let Self { with, query, .. } = self;
        if self.numbering.is_none() {
            return format!("{with}{insert_into}\nSELECT {own_columns}{query}");
        }
        let insert = format!("{with}{insert_into} ({})", self.value_list("").trim_start_matches(", "));
        if self.reads_reference_table {
            format!("{insert}\nWITH rowmill_result AS MATERIALIZED (\n{query}\n) SELECT * FROM rowmill_result")
        } else {
            format!("{insert}\n{query}")
        }
    }

    /// The key by which [`KEYS`] lists a row.
    pub(super) fn listed_key(&self, source: &KeyedSource) -> Key {
        match &self.numbering {
            Some(numbering) => numbering.numbered('k', None),
            None => source.row_key.numbered('r', source.row_key.index.clone()),
        }
    }

    /// The definition of [`KEYS`].
    pub(crate) fn keys_table(&self, source: &KeyedSource) -> TempTable {
        let key = self.listed_key(source);
        let columns = key.parts.iter().map(|part| &part.column).chain(&self.values);
        if self.numbering.is_none() {
            return TempTable::keyed(KEYS, &key, columns);
        }
        let definitions: Vec<_> = columns.map(|column| column.definition_as(key.dialect, &column.name)).collect();
        TempTable::new(key.dialect, KEYS, &definitions.join(", "), "")
    }
}

impl Links {
    /// Gives the saved rows that are linked to a batch's the position of one of those. `in_batch` is true of its rows.
    pub(super) fn pull_into_batch(&self, order: &Key, in_batch: &str) -> String {
        let numbers = 1..=self.identity.len();
        let columns: Vec<_> = numbers.clone().map(|number| format!("l{number}")).collect();
        let mut arms: Vec<_> =
            self.starts.iter().map(|results| format!("SELECT {results} FROM {SAVED} WHERE {in_batch}")).collect();
        let is_same: Vec<_> = self
            .identity
            .iter()
            .zip(numbers)
            .map(|(column, number)| format!("{column} = {LINKED}.l{number}"))
            .collect();
        let places = |place: &str| {
            format!(
                "SELECT (SELECT {place} FROM {SAVED} WHERE {} AND ({in_batch}) IS NOT TRUE LIMIT 1) FROM {LINKED}",
                is_same.join(" AND ")
            )
        };
        let edge_query = |edge: &Edge, tables: String| {
            format!("SELECT {} FROM {tables}\n    WHERE {}", edge.results, edge.conditions.join(" AND "))
        };
        // Both forms keep the planner to looking up one row at a time.
        let is_linked = match order.dialect {
            Dialect::Sqlite => {
                let tables = |edge: &Edge| format!("{LINKED} CROSS JOIN {}", edge.tables.join(" CROSS JOIN "));
                arms.extend(self.edges.iter().map(|edge| edge_query(edge, tables(edge))));
                format!("rowid IN ({})", places("rowid"))
            }
            Dialect::Postgres => {
                let edges: Vec<_> = self.edges.iter().map(|edge| edge_query(edge, edge.tables.join(", "))).collect();
                let edges = edges.join("\n    UNION ALL ");
                arms.push(format!("SELECT found.* FROM {LINKED}, LATERAL (\n    {edges}\n    OFFSET 0) AS found"));
                format!("ctid = ANY (ARRAY({}))", places("ctid"))
            }
        };
        let position = order.columns("");
        format!(
            "WITH RECURSIVE {LINKED} ({}) AS (\n  {}\n)\n\
             UPDATE {SAVED} SET ({position}) = (SELECT {position} FROM {SAVED} WHERE {in_batch} LIMIT 1)\nWHERE {is_linked}",
            columns.join(", "),
            arms.join("\n  UNION ")
        )
    }
}
