//! Keeps a subquery to the rows that a batch can be joined to, where each batch would otherwise work all of it out again.
//!
//! The subquery is still read in the transaction that writes, so nothing in it is stale. It only loses groups, partitions
//! and rows that no source row of the batch could match.

mod subquery;

use std::rc::Rc;

use self::subquery::Pusher;
use super::colocation;
use crate::analyse::{Block, Context, Source};
use crate::base::span::Span;
use crate::catalog::{Column, Table};
use crate::effects::{BatchAccess, OutlinedStatement};
use crate::generate::pushed_bounds::PushedBounds;
use crate::sql::tree::{ColumnName, Cte, Item, ItemKind, Join, Select, Statement};
use crate::sql::{Edit, Sql, outline};

/// A subquery that has been bounded, and the columns by which its table is then searched.
pub(crate) struct Pushed {
    pub bounds: PushedBounds,
    pub table: Rc<Table>,
    pub searched_columns: Vec<String>,
}

/// Bounds the subqueries of a step's filter and statements, and gives them all.
pub(crate) fn apply(context: &Context, source: &mut Source, block: &mut Block) -> Vec<Pushed> {
    if !context.catalog.is_complete() {
        return Vec::new();
    }
    colocation::apply(context, source, block);
    let mut all = in_filter(context, source).unwrap_or_default();
    source.pushed_into_filter = all.iter().map(|pushed| pushed.bounds.clone()).collect();
    for (statement, access) in block.statements.iter().zip(&block.effects.batch_accesses) {
        let found = in_statement(context, source, statement, access).unwrap_or_default();
        block.pushed.push(found.iter().map(|pushed| pushed.bounds.clone()).collect());
        all.extend(found);
    }
    let mut tables: Vec<_> = all.iter().map(|pushed| pushed.table.sql()).collect();
    tables.sort();
    tables.dedup();
    if !tables.is_empty() {
        let tables = tables.join(" and ");
        source.rewrites.push(format!(
            "The batch's bounds are repeated inside the query of {tables}, so that no batch reads all of that."
        ));
    }
    all
}

fn in_filter(context: &Context, source: &Source) -> Option<Vec<Pushed>> {
    let written = &source.filter()?.sql;
    let ends = [(0, "("), (written.text.len(), ")")];
    let sql = written.edited(ends.map(|(at, text)| Edit::new(Span::at(at), text.to_owned())).to_vec());
    let condition = outline::expression(&sql).ok()?;
    let pusher = Pusher { catalog: &*context.catalog, source: &source.table, sql: &sql, ctes: Vec::new() };
    let source_column = |name: &ColumnName| source.table.column(&name.name);
    Some(
        condition.conjuncts().into_iter().filter_map(|term| in_list(&pusher, term, &source_column)).flatten().collect(),
    )
}

fn in_statement(
    context: &Context,
    source: &Source,
    statement: &OutlinedStatement,
    access: &BatchAccess,
) -> Option<Vec<Pushed>> {
    let (query, outer_ctes): (_, &[Cte]) = match &statement.outline {
        Statement::Select(query) => (&**query, &[]),
        Statement::Change(change) => (change.rows()?, &change.ctes),
    };
    let core = &query.cores[0];
    let source_item = access.source_item?;
    if statement.part.is_some() || core.is_nullable(source_item) {
        return None;
    }
    let sql: &Sql = &statement.sql;
    let ctes = outer_ctes.iter().chain(&query.ctes).collect();
    let pusher = Pusher { catalog: &*context.catalog, source: &source.table, sql, ctes };
    let label = core.from[source_item].label()?;
    // A bare name that the source has can only be another table's too if the two are joined by it.
    let has_shared_columns = core.from.iter().any(|item| item.natural || !item.using.is_empty());
    let source_column = |name: &ColumnName| match &name.table {
        Some(table) if !sql.dialect.is_same_name(table, label) => None,
        None if has_shared_columns || (core.from.len() > 1 && Table::ROWID_NAMES.contains(&name.name.as_str())) => None,
        _ => source.table.column(&name.name),
    };
    let mut all: Vec<_> =
        core.conjuncts().into_iter().filter_map(|term| in_list(&pusher, term, &source_column)).flatten().collect();
    all.extend((0..core.from.len()).filter_map(|item| in_from(&pusher, core, item, &source_column)).flatten());
    Some(all)
}

/// For a term `column [NOT] IN (subquery)`.
fn in_list<'t>(
    pusher: &Pusher,
    term: &[Item],
    source_column: &impl Fn(&ColumnName) -> Option<&'t Column>,
) -> Option<Vec<Pushed>> {
    let (operand, is_negated, subquery) = match term {
        [operand, word, subquery] if word.is("IN") => (operand, false, subquery),
        [operand, not, word, subquery] | [not, operand, word, subquery] if not.is("NOT") && word.is("IN") => {
            (operand, true, subquery)
        }
        _ => return None,
    };
    let ItemKind::Subquery(query) = &subquery.kind else { return None };
    // A NULL is `NOT IN` an empty list, and in no other.
    let column = source_column(operand.column()?).filter(|column| column.not_null || !is_negated)?;
    pusher.push(query, 0, column, is_negated)
}

/// For an item of the outermost `FROM`, if it is a subquery that an equality joins to the source.
fn in_from<'t>(
    pusher: &Pusher,
    core: &Select,
    position: usize,
    source_column: &impl Fn(&ColumnName) -> Option<&'t Column>,
) -> Option<Vec<Pushed>> {
    let item = &core.from[position];
    let derived = pusher.derived_table(item)?;
    let mut terms = core.conjuncts();
    if core.from.iter().all(|item| matches!(item.join, Join::Inner | Join::Left)) {
        let inner_joins =
            core.from.iter().enumerate().filter(|(at, other)| *at == position || other.join == Join::Inner);
        terms.extend(inner_joins.filter_map(|(_, other)| other.on.as_ref()).flat_map(|on| on.conjuncts()));
    }
    terms.into_iter().find_map(|term| {
        let [left, equals, right] = term else { return None };
        let (left, right) = (left.column()?, right.column()?);
        let sides = if equals.is_any(&["=", "=="]) { [(left, right), (right, left)] } else { return None };
        sides.into_iter().find_map(|(own, theirs)| {
            pusher.push(derived.query, derived.position_of(theirs)?, source_column(own)?, false)
        })
    })
}

#[cfg(test)]
mod tests {
    use crate::generate::BatchRows;
    use crate::test_job::TestJob;

    /// Whether the step's statement names the batch's upper end more than once, in each dialect.
    fn is_pushed(source: &str, statement: &str) -> bool {
        let programs = TestJob::new().each(source, statement).assert_accepted();
        let sql = |program: &crate::Program| program.steps[0].chunked().unwrap().statements(BatchRows::Review).concat();
        let answers: Vec<_> = programs.iter().map(|program| sql(program).matches(":hi").count() > 1).collect();
        assert_eq!(answers[0], answers[1], "{statement}");
        answers[0]
    }

    #[test]
    fn only_whole_groups_and_partitions_are_left_out() {
        for (subquery, expected) in [
            ("SELECT customer_id AS c, sum(cents) AS n FROM orders GROUP BY customer_id", true),
            ("SELECT customer_id AS c, sum(cents) AS n FROM orders GROUP BY 1, placed", true),
            ("SELECT id AS c, rank() OVER (PARTITION BY placed ORDER BY cents) AS n FROM orders", true),
            ("SELECT customer_id AS c, cents AS n FROM orders UNION SELECT id, cents FROM archive", true),
            ("SELECT customer_id AS c, cents AS n FROM orders UNION SELECT id + 1, cents FROM archive", false),
            ("SELECT max(customer_id) AS c, sum(cents) AS n FROM orders GROUP BY placed", false),
            ("SELECT customer_id AS c, sum(cents) AS n FROM orders GROUP BY customer_id LIMIT 3", false),
            ("SELECT customer_id AS c, rank() OVER (ORDER BY sum(cents)) AS n FROM orders GROUP BY customer_id", false),
            ("SELECT id AS c, rank() OVER (ORDER BY cents) AS n FROM orders", false),
        ] {
            let statement = format!("UPDATE customers SET spent = s.n FROM ({subquery}) s WHERE s.c = customers.id");
            assert_eq!(is_pushed("customers", &statement), expected, "{subquery}");
        }
    }

    #[test]
    fn a_list_stays_whole_for_a_value_that_may_be_null() {
        assert!(is_pushed("orders", "DELETE FROM orders WHERE placed NOT IN (SELECT cents FROM totals)"));
        assert!(!is_pushed("orders", "DELETE FROM orders WHERE cents NOT IN (SELECT cents FROM totals)"));
    }
}
