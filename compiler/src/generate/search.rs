//! The queries that find the source rows on which a step would act, with no lock. They only say where to look: the
//! batch's own statements test each row again.

use super::bounded::Piece;
use super::pushed_bounds::PushedBounds;
use super::{BoundedSql, KeyedSource};
use crate::catalog::distribution;
use crate::catalog::key::Key;
use crate::sql::Sql;
use crate::sql::tree::{Item, ItemKind, span_of};

#[derive(Clone)]
pub struct RowSearch {
    /// The source's name in these queries, with a dot. It may be empty if there is no other table.
    pub(super) prefix: String,
    /// What follows the `FROM` of a query for the rows of a batch.
    pub(super) in_batch: BoundedSql,
    /// The same for the whole table, with no hint, so that the engine goes as it would for the single statement.
    pub(super) in_table: String,
    /// False if it finds every row.
    pub has_condition: bool,
    /// The terms that compare the first column of the step's order with a constant. They have no prefix.
    pub bounds_on_key: Vec<String>,
    /// What it takes from the step's statement, which `--amend` may change, unlike a filter.
    pub statement_terms: Vec<String>,
}

impl RowSearch {
    /// The search by a filter alone, which is in parentheses.
    pub(crate) fn of_filter(
        keyed: &KeyedSource,
        filter: Option<&str>,
        pushed: &[PushedBounds],
        bounds_on_key: Vec<String>,
    ) -> Self {
        Self {
            prefix: String::new(),
            in_batch: keyed.rows_that_pass_within(filter, pushed),
            in_table: format!("{}\nWHERE {}", keyed.table.sql(), filter.unwrap_or("1 = 1")),
            has_condition: filter.is_some(),
            bounds_on_key,
            statement_terms: Vec::new(),
        }
    }

    /// The name by which the engine's plans know the source, if that may not be the table's own.
    pub fn source_label(&self) -> Option<&str> {
        self.prefix.strip_suffix('.')
    }

    /// The position and the row key of each match in a batch's range, in order. It reads all the rows of that range.
    pub fn by_walking(&self, keyed: &KeyedSource) -> BoundedSql {
        let head = BoundedSql::text(format!("SELECT {} FROM ", keyed.position_and_key(&self.prefix)));
        head.then(self.in_batch.clone()).push(format!("\nORDER BY {}", keyed.key.order_by(&self.prefix)))
    }

    /// The same rows. It finds all the matches of the table, by whichever index the engine picks, and reads no others.
    pub fn by_index(&self, keyed: &KeyedSource) -> BoundedSql {
        self.select_by_index(keyed, &keyed.position_and_key(""))
    }

    /// The same, each after the hash of its distribution column. Absent if the source has none.
    pub fn by_index_with_hashes(&self, keyed: &KeyedSource) -> Option<BoundedSql> {
        let hash = distribution::hash(&keyed.key.parts[keyed.key.distribution_part()?].sql());
        Some(self.select_by_index(keyed, &format!("{hash}, {}", keyed.position_and_key(""))))
    }

    fn select_by_index(&self, keyed: &KeyedSource, results: &str) -> BoundedSql {
        let head = format!("SELECT {results} FROM {}\nWHERE ", self.matches_as_table(keyed));
        let order = format!("\nORDER BY {}", keyed.key.order_by(""));
        BoundedSql(vec![Piece::Text(head), Piece::Rows { prefix: String::new(), likelihood: None }, Piece::Text(order)])
    }

    /// The same for the whole table, if it has fewer matches than `:1`. If not, it stops at so many.
    pub fn first_by_index(&self, keyed: &KeyedSource) -> String {
        format!(
            "SELECT {} FROM (SELECT * FROM {} LIMIT :1) AS first_found ORDER BY {}",
            keyed.position_and_key(""),
            self.matches_as_table(keyed),
            keyed.key.order_by("")
        )
    }

    /// A filter that the matches pass, in a query of the source alone.
    pub fn as_filter(&self, keyed: &KeyedSource) -> String {
        keyed.row_key.is_in("", &self.matches_as_table(keyed), &keyed.row_key)
    }

    /// The columns of both keys, for every match in the table. A join may give a row several times.
    pub fn all_matches(&self, keyed: &KeyedSource) -> String {
        let mut results = Vec::new();
        for part in keyed.key.parts.iter().chain(&keyed.row_key.parts) {
            let result = match self.prefix.as_str() {
                "" if !part.column.hidden => part.sql(),
                prefix => format!("{prefix}{0} AS {0}", part.sql()),
            };
            if !results.contains(&result) {
                results.push(result);
            }
        }
        format!("SELECT {} FROM {}", results.join(", "), self.in_table)
    }

    fn matches_as_table(&self, keyed: &KeyedSource) -> String {
        format!("{} AS rowmill_found", keyed.key.dialect.planned_alone(&self.all_matches(keyed)))
    }

    /// Counts the matches, up to `:1`.
    pub fn count(&self, keyed: &KeyedSource) -> String {
        format!("SELECT count(*) FROM (SELECT 1 FROM {} LIMIT :1) AS counted", self.matches_as_table(keyed))
    }

    /// Counts them all. Citus does that in the shards, where it would fetch the rows up to a limit from each.
    pub fn count_all(&self, keyed: &KeyedSource) -> String {
        format!("SELECT count(*) FROM ({}) AS counted", self.all_matches(keyed))
    }

    /// The position of every `:1`th match.
    pub fn spaced_positions(&self, keyed: &KeyedSource) -> String {
        let key = &keyed.key;
        let numbered = format!(
            "SELECT {}, row_number() OVER (ORDER BY {}) AS rowmill_number FROM {}",
            key.columns(""),
            key.order_by(""),
            self.matches_as_table(keyed)
        );
        format!("SELECT {} FROM ({numbered}) AS numbered WHERE rowmill_number % :1 = 0", key.bound(""))
    }
}

/// Those of the terms of a condition that compare the first column of a key with a constant, with that column bare.
/// `label` is the source's name there.
pub(crate) fn bounds_on_key(sql: &Sql, terms: &[&[Item]], key: &Key, label: &str) -> Vec<String> {
    const COMPARISONS: [&str; 7] = ["<", "<=", "=", "==", ">=", ">", "BETWEEN"];
    let first = &key.parts[0];
    let is_key = |item: &Item| {
        matches!(&item.kind, ItemKind::Column(column)
            if sql.dialect.is_same_name(&column.name, &first.column.name)
                && column.table.as_ref().is_none_or(|table| sql.dialect.is_same_name(table, label)))
    };
    let varies = |item: &Item| matches!(item.kind, ItemKind::Column(_) | ItemKind::Subquery(_)) || item.is("OR");
    let mut bounds = Vec::new();
    for term in terms {
        let (column, constant) = match term {
            [column, operator, constant @ ..] if is_key(column) && operator.is_any(&COMPARISONS) => (column, constant),
            [constant @ .., operator, column] if is_key(column) && operator.is_any(&COMPARISONS) => (column, constant),
            _ => continue,
        };
        if !constant.iter().any(|item| item.any(&varies)) {
            let whole = span_of(term);
            let before = &sql.text[whole.start..column.span.start];
            let after = &sql.text[column.span.end..whole.end];
            bounds.push(format!("({})", sql.dialect.joined([before, &first.sql(), after])));
        }
    }
    bounds
}
