//! Bounds a `MERGE` to the rows of a batch.

use super::BoundedSql;
use crate::base::span::Span;
use crate::sql::Sql;
use crate::sql::tree::{FromItem, Merge};

/// `source` is the item of the statement that is the step's source, and `condition` is true of the batch's rows.
pub(super) fn edits(sql: &Sql, merge: &Merge, source: &FromItem, condition: BoundedSql) -> Vec<(Span, BoundedSql)> {
    if source.span == merge.target.span {
        return vec![
            (Span::at(merge.on.start), condition.push("\n  AND (")),
            (Span::at(merge.on.end), BoundedSql::text(")")),
        ];
    }
    // After `USING`, the rows that fail the `ON` are those that get inserted. So the bounds go into a subquery.
    let with_alias = Span::new(source.span.start, source.hint.start);
    let label = sql.dialect.ident(source.label().unwrap_or_default());
    let subquery = BoundedSql::text(format!("(SELECT * FROM {}\nWHERE ", with_alias.of(&sql.text)));
    vec![(with_alias, subquery.then(condition).push(format!(") AS {label}")))]
}
