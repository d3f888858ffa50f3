//! Writes the two layers of a query that groups or aggregates. `rowmill query` uses this too.

use super::merge::MergeWriter;
use crate::base::span::Span;
use crate::catalog::Catalog;
use crate::effects::OutlinedStatement;
use crate::generate::PARTIALS;
use crate::sql::tree::{Expr, ItemKind, Query, Statement, Verb};
use crate::sql::{Edit, Sql};

pub(crate) struct Layers {
    /// The columns of [`PARTIALS`].
    pub definitions: String,
    /// The query for the partial rows, which is not yet bounded.
    pub partial: Sql,
    /// The statement with [`PARTIALS`] in place of its `FROM` and `WHERE`.
    pub merge: String,
}

/// The error is a clause that says why the statement cannot be split.
pub(crate) fn split(catalog: &dyn Catalog, statement: &OutlinedStatement) -> Result<Layers, String> {
    let sql = &statement.sql;
    let query = splittable_query(&statement.outline)?;
    let core = &query.cores[0];
    let start = core.from.first().ok_or("it has no FROM")?.span.start;
    let end = core.condition.as_ref().map_or(core.condition_at, |condition| condition.span.end);
    let from_and_where = Span::new(start, end);

    let mut writer = MergeWriter::new(catalog, sql, core, from_and_where.of(&sql.text));
    writer.rewrite_query(query)?;
    let partial = writer.partial_query();
    let definitions = writer.columns.definitions(catalog, &partial)?;
    // Without a clause between them, SQLite would take `ON CONFLICT` for the start of a join's condition.
    let partials = if has_upsert(&statement.outline) { format!("{PARTIALS} WHERE true") } else { PARTIALS.to_owned() };
    writer.edits.push(Edit::new(from_and_where, partials));
    let merge = sql.edited(writer.edits);
    if writer.columns.may_hold_json && sql.dialect.marks_json_text() && calls_json_function(&merge) {
        return Err("JSON would pass from one layer to the other as plain text".to_owned());
    }
    Ok(Layers {
        definitions,
        partial: Sql::generated(sql.dialect, &partial, sql.locate(query.span)),
        merge: merge.text,
    })
}

/// The statement's query, if it is one plain `SELECT`.
fn splittable_query(statement: &Statement) -> Result<&Query, &'static str> {
    let query = match statement {
        Statement::Select(query) => query,
        Statement::Change(change) => change.rows().ok_or("it has no query")?,
    };
    let core = &query.cores[0];
    if query.compound.is_some() {
        return Err("it has a set operator");
    }
    if !query.ctes.is_empty() || matches!(statement, Statement::Change(change) if !change.ctes.is_empty()) {
        return Err("it has a WITH clause");
    }
    if !core.windows.is_empty() || !core.distinct_on.is_empty() {
        return Err("it has a WINDOW or DISTINCT ON clause");
    }
    if core.group_by.iter().any(is_grouping_set) {
        return Err("it has ROLLUP or CUBE");
    }
    Ok(query)
}

fn is_grouping_set(term: &Expr) -> bool {
    matches!(&term.items[0].kind, ItemKind::Call(call) if matches!(call.name.as_str(), "rollup" | "cube"))
}

fn has_upsert(statement: &Statement) -> bool {
    let Statement::Change(change) = statement else { return false };
    matches!(&change.verb, Verb::Insert { upserts, .. } if !upserts.is_empty())
}

fn calls_json_function(sql: &Sql) -> bool {
    sql.tokens().windows(2).any(|call| call[0].text.to_lowercase().starts_with("json") && call[1].is("("))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::memory::MemoryCatalog;
    use crate::dialect::Dialect;
    use crate::sql::outline;
    use crate::test_job::{DIALECTS, SHOP};

    fn layers(dialect: Dialect, query: &str) -> Result<Layers, String> {
        let sql = Sql::generated(dialect, query, Span::default());
        let outline = outline::statement(&sql, sql.whole()).unwrap();
        split(&MemoryCatalog::new(dialect, SHOP), &OutlinedStatement { sql, outline, part: None })
    }

    #[test]
    fn the_condition_goes_to_the_partial_query_and_having_to_the_merge() {
        let query = "SELECT placed, max(cents) FROM orders WHERE id > 5 GROUP BY placed HAVING count(*) > 1";
        for dialect in DIALECTS {
            let Layers { partial, merge, .. } = layers(dialect, query).unwrap();
            assert_eq!(partial.text, "SELECT placed, max(cents), count(*)\nFROM orders WHERE id > 5\nGROUP BY 1");
            assert_eq!(
                merge,
                "SELECT group_1, max(max_2) FROM rowmill_partials GROUP BY group_1 HAVING coalesce(sum(count_3), 0) > 1"
            );
        }
    }

    #[test]
    fn an_average_is_merged_from_a_sum_and_a_count() {
        for (dialect, sum) in DIALECTS.into_iter().zip(["total", "sum"]) {
            let Layers { partial, merge, .. } = layers(dialect, "SELECT avg(cents) FROM orders").unwrap();
            assert_eq!(partial.text, format!("SELECT {sum}(cents), count(cents)\nFROM orders"));
            assert_eq!(merge, "SELECT (sum(sum_1) / nullif(sum(count_2), 0)) FROM rowmill_partials");
        }
    }

    #[test]
    fn distinct_values_are_kept_until_the_merge() {
        for dialect in DIALECTS {
            let Layers { partial, merge, .. } = layers(dialect, "SELECT count(DISTINCT cents) FROM orders").unwrap();
            assert_eq!(partial.text, "SELECT cents\nFROM orders\nGROUP BY 1");
            assert_eq!(merge, "SELECT count(DISTINCT distinct_1) FROM rowmill_partials");
        }
    }

    #[test]
    fn an_ungrouped_column_needs_the_key_of_its_table_among_the_groups() {
        let query = |group| format!("SELECT c.name, count(*) FROM orders, customers c GROUP BY {group}");
        for dialect in DIALECTS {
            assert!(layers(dialect, &query("c.id")).is_ok());
            assert_eq!(layers(dialect, &query("c.spent")).err().unwrap(), "`name` is neither grouped nor aggregated");
        }
    }
}
