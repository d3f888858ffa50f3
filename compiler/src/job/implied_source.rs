//! Finds the source of a step that names none. It goes by the text alone, since a resume compares the source before it looks at
//! the schema.

use super::template::BATCH;
use super::{ChunkedClauses, Job, Work};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::sql::tree::{Change, Cte, Query, Relation, Statement};
use crate::sql::{Sql, TableName, mentions, outline};

pub(super) fn find(clauses: &ChunkedClauses<Sql>) -> Result<TableName, Diagnostic> {
    let block = telling_block(&clauses.work).expect("the parser asks any other step for its source");
    of_statements(&block.statements()).ok_or_else(|| {
        let error = Diagnostic::error("this SQL does not show which table to walk").at(block.block);
        error.help("add `source TABLE` to the step; or, if it reads no table, use `once { … }`")
    })
}

impl Job {
    /// The name of a step's source. If that is implied, and only the templates would show it, this is all its SQL.
    pub fn source_as_written(&self, clauses: &ChunkedClauses<Span>) -> String {
        let Some(block) = telling_block(&clauses.work).filter(|_| clauses.source.is_implied) else {
            return clauses.source.table.to_string();
        };
        let text = block.of(&self.text);
        let source =
            of_statements(&Sql::generated(self.dialect, text, *block).statements()).filter(|_| !text.contains('{'));
        source.map_or_else(|| self.dialect.names(text).join(" "), |table| table.to_string())
    }
}

/// The block that shows the source. A step whose work has none must name it.
fn telling_block<B>(work: &Work<B>) -> Option<&B> {
    match work {
        Work::Each(block) => Some(block),
        Work::Pipe(pipe) => Some(&pipe.read),
        Work::Move { .. } | Work::DeleteWithChildren(_) => None,
    }
}

/// The first table that every statement could be bounded by. Those that use `{{ chunk }}` are about other tables. Its span is in
/// the job file.
pub(crate) fn of_statements(statements: &[Sql]) -> Option<TableName> {
    let uses_chunk = |sql: &&Sql| sql.tokens().iter().any(|token| token.text == BATCH);
    let mut lists = statements.iter().filter(|sql| !uses_chunk(sql)).map(|sql| (sql.dialect, walkable_tables(sql)));
    let (_, mut common) = lists.next()?;
    for (dialect, list) in lists {
        common.retain(|table| list.iter().any(|other| dialect.is_same_name(&table.name, &other.name)));
    }
    common.into_iter().next()
}

/// In the order of preference.
fn walkable_tables(sql: &Sql) -> Vec<TableName> {
    let mut tables = Vec::new();
    if let Some(Ok(merge)) = outline::merge(sql) {
        let mut inserts_first = merge.changes.clone();
        inserts_first.sort_by_key(|change| !change.is_insert());
        for change in &inserts_first {
            add_of_change(change, &mut tables);
        }
        // Rows that match nothing in the target belong to none of its chunks.
        tables.sort_by_key(|table| merge.target.table().is_some_and(|target| target.span == table.span));
    } else if let Some(first) = outline::writing_with(sql, sql.whole()).unwrap_or_default().first() {
        add_of_change(&first.change, &mut tables);
    } else {
        match outline::statement(sql, sql.whole()) {
            Ok(Statement::Change(change)) => add_of_change(&change, &mut tables),
            Ok(Statement::Select(query)) => add_of_query(&query, &[], &mut tables),
            // The engine then says what is wrong with it.
            Err(_) => {
                tables.extend(mentions::targets(sql.dialect, &sql.tokens()).into_iter().map(|target| target.table))
            }
        }
    }
    tables.into_iter().map(|table| TableName { span: sql.locate(table.span), ..table }).collect()
}

fn add_of_change(change: &Change, tables: &mut Vec<TableName>) {
    if let Some(rows) = change.rows() {
        add_of_query(rows, &change.ctes, tables);
    }
}

/// Adds the tables of a query's `FROM`, and then those behind its subqueries. `outer` are the entries of the `WITH`s around it.
fn add_of_query(query: &Query, outer: &[Cte], tables: &mut Vec<TableName>) {
    let ctes = [outer, &query.ctes].concat();
    for core in &query.cores {
        let mut positions: Vec<_> = (0..core.from.len()).collect();
        positions.sort_by_key(|position| core.is_nullable(*position));
        let mut behind = Vec::new();
        for position in positions {
            match &core.from[position].relation {
                Relation::Query(inner) => add_of_query(inner, &ctes, &mut behind),
                Relation::Table { name, arguments } if arguments.is_empty() => {
                    let is_named = |cte: &Cte| name.schema.is_none() && cte.name.eq_ignore_ascii_case(&name.name);
                    match ctes.iter().rposition(is_named) {
                        Some(cte) => add_behind_cte(&ctes[..=cte], &mut behind),
                        None => tables.push(name.clone()),
                    }
                }
                Relation::Table { .. } => {}
            }
        }
        tables.extend(behind);
    }
}

/// For the last of some entries, which may name itself.
fn add_behind_cte(ctes: &[Cte], tables: &mut Vec<TableName>) {
    let Some((cte, earlier)) = ctes.split_last() else { return };
    // One that is used many times would otherwise be followed each time.
    if tables.is_empty() {
        add_of_query(&cte.query, earlier, tables);
        tables.retain(|table| !table.name.eq_ignore_ascii_case(&cte.name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    #[test]
    fn the_source_is_the_table_that_every_statement_can_be_bounded_by() {
        for (text, wanted) in [
            ("UPDATE a SET x = b.x FROM b WHERE a.id = b.id", Some("a")),
            ("INSERT INTO b SELECT * FROM c RIGHT JOIN s.a ON true", Some("s.a")),
            ("WITH w AS (SELECT * FROM a) INSERT INTO b SELECT * FROM w, generate_series(1, 2)", Some("a")),
            ("INSERT INTO b SELECT a.* FROM c JOIN a ON true; DELETE FROM a", Some("a")),
            ("DELETE FROM b WHERE a_id IN (SELECT id FROM rowmill_batch); DELETE FROM a", Some("a")),
            ("MERGE INTO b USING a ON a.id = b.id WHEN MATCHED THEN DELETE", Some("a")),
            ("WITH d AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM d", Some("a")),
            ("WITH RECURSIVE s (i) AS (SELECT 1 UNION SELECT i FROM s) INSERT INTO b SELECT i FROM s", None),
            ("DELETE FROM a; DELETE FROM b", None),
        ] {
            let block = Sql::generated(Dialect::Postgres, &text.replace("rowmill_batch", BATCH), Span::default());
            assert_eq!(of_statements(&block.statements()).map(|table| table.to_string()).as_deref(), wanted, "{text}");
        }
    }
}
