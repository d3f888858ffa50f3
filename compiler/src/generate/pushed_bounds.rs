//! The condition that keeps a subquery to the rows which a batch can be joined to.

use super::bounded::{BoundedSql, Piece};
use crate::base::span::Span;
use crate::dialect::Dialect;

/// Where such a condition goes, and what it is about.
#[derive(Clone)]
pub(crate) struct PushedBounds {
    /// The subquery's own condition.
    pub condition: Option<Span>,
    /// The offset at which a `WHERE` would go.
    pub condition_at: usize,
    pub joined: JoinedColumn,
    /// Present if whole partitions of a window must stay, and `joined` is not what makes them.
    pub partition: Option<WindowPartition>,
    /// Whether a NULL in the column matters too, as in `NOT IN`.
    pub keeps_nulls: bool,
}

/// A column of the subquery that must equal one of the source's.
#[derive(Clone, Debug)]
pub(crate) struct JoinedColumn {
    /// Its table's name there with a dot, or nothing.
    pub prefix: String,
    pub name: String,
    pub source_column: String,
    /// Whether the ends of a range of the source's column can be compared with it as they are.
    pub takes_bounds: bool,
    /// The test of the batch's route, if both are distribution columns that lie together.
    pub route: Option<String>,
}

#[derive(Clone)]
pub(crate) struct WindowPartition {
    /// The subquery's one table, with any alias.
    pub table: String,
    pub column: String,
    pub may_be_null: bool,
}

impl PushedBounds {
    /// `source_rows` follows the `FROM` of a query for the batch's rows. `is_by_range` says whether that has a gap for them.
    pub(super) fn edits(
        &self,
        dialect: Dialect,
        source_rows: BoundedSql,
        is_by_range: bool,
    ) -> Vec<(Span, BoundedSql)> {
        let joined = &self.joined;
        let column = format!("{}{}", joined.prefix, dialect.ident(&joined.name));
        let values =
            BoundedSql::text(format!("SELECT {} FROM ", dialect.ident(&joined.source_column))).then(source_rows);
        let mut bounds = is_among(dialect, &column, values, self.keeps_nulls);
        if is_by_range && joined.takes_bounds {
            bounds = BoundedSql(vec![Piece::Joined { column: joined.clone(), otherwise: bounds }]);
        }
        if let Some(route) = &joined.route {
            bounds = bounds.push(format!(" AND {route}"));
        }
        if self.keeps_nulls {
            bounds = or_null(bounds, &column);
        }
        if let Some(WindowPartition { table, column, may_be_null }) = &self.partition {
            let values = BoundedSql::text(format!("SELECT {column} FROM {table} WHERE ")).then(bounds);
            bounds = is_among(dialect, column, values, *may_be_null);
            if *may_be_null {
                bounds = or_null(bounds, column);
            }
        }
        match self.condition {
            Some(condition) => {
                vec![
                    (Span::at(condition.start), bounds.push(" AND (")),
                    (Span::at(condition.end), BoundedSql::text(")")),
                ]
            }
            None => vec![(Span::at(self.condition_at), BoundedSql::text("\nWHERE ").then(bounds))],
        }
    }
}

/// Under an `OR`, PostgreSQL only uses an index for an array.
fn is_among(dialect: Dialect, column: &str, values: BoundedSql, is_under_or: bool) -> BoundedSql {
    if is_under_or && dialect.has_arrays() {
        BoundedSql::text(format!("{column} = ANY (ARRAY(")).then(values).push("))")
    } else {
        BoundedSql::text(format!("{column} IN (")).then(values).push(")")
    }
}

fn or_null(condition: BoundedSql, column: &str) -> BoundedSql {
    BoundedSql::text("(").then(condition).push(format!(" OR {column} IS NULL)"))
}
