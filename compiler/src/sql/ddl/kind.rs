//! Tells the kinds of statement apart by their first words.

use crate::base::span::Span;
use crate::sql::outline::{Outlined, Outliner};
use crate::sql::parentheses::find_outside_parentheses;
use crate::sql::{Sql, TableName};

/// A statement of a `once` step, as far as the checks tell them apart.
#[derive(Clone, Debug)]
pub(crate) enum StatementKind {
    /// With the span of its query, for `CREATE TABLE … AS`.
    CreateTable(TableName, Option<Span>),
    DropTable(TableName),
    /// With its new name.
    RenameTable(TableName, String),
    /// Any other change of the schema, with the table that it is about.
    Schema(Option<TableName>),
    /// With its name in lower case.
    Pragma(String),
    /// `BEGIN`, `COMMIT`, `SAVEPOINT` and the like.
    Transaction,
    /// `ATTACH` or `DETACH`.
    Attach,
    Vacuum,
    /// `ANALYZE`, `SET`, `NOTIFY` and the like, which change neither rows nor the shape of a table.
    Maintenance,
    /// A query, or a change of rows that the engine can compile without running it.
    Rows,
    /// `TRUNCATE`, `COPY`, `REFRESH` or `EXPLAIN`, which may change rows too.
    Bulk,
    /// `DO` or `CALL`.
    Code,
    /// Something that only the engine can judge.
    Other,
}

pub(crate) fn classify(sql: &Sql) -> StatementKind {
    try_classify(sql).unwrap_or(StatementKind::Other)
}

fn try_classify(sql: &Sql) -> Outlined<StatementKind> {
    let mut cursor = Outliner::new(sql.dialect, &sql.text);
    Ok(match cursor.take()?.text.to_ascii_uppercase().as_str() {
        "CREATE" => classify_create(&mut cursor, sql)?,
        "DROP" => classify_drop(&mut cursor)?,
        "ALTER" => classify_alter(&mut cursor)?,
        "DO" | "CALL" => StatementKind::Code,
        "TRUNCATE" | "COPY" | "REFRESH" | "EXPLAIN" => StatementKind::Bulk,
        "ANALYZE" | "ANALYSE" | "REINDEX" | "CLUSTER" | "CHECKPOINT" | "COMMENT" | "GRANT" | "REVOKE" | "LOCK"
        | "NOTIFY" | "SET" | "RESET" | "SHOW" => StatementKind::Maintenance,
        "PRAGMA" => StatementKind::Pragma(cursor.table_name()?.name.to_ascii_lowercase()),
        "BEGIN" | "COMMIT" | "END" | "ROLLBACK" | "SAVEPOINT" | "RELEASE" | "START" | "ABORT" | "PREPARE" => {
            StatementKind::Transaction
        }
        "ATTACH" | "DETACH" => StatementKind::Attach,
        "VACUUM" => StatementKind::Vacuum,
        "SELECT" | "VALUES" | "TABLE" | "(" | "WITH" | "INSERT" | "REPLACE" | "UPDATE" | "DELETE" | "MERGE" => {
            StatementKind::Rows
        }
        _ => StatementKind::Other,
    })
}

fn classify_create(cursor: &mut Outliner, sql: &Sql) -> Outlined<StatementKind> {
    cursor.eat_any(&["TEMP", "TEMPORARY", "VIRTUAL", "UNLOGGED"]);
    if cursor.eat("TABLE") {
        cursor.eat("IF NOT EXISTS");
        let name = cursor.table_name()?;
        Ok(StatementKind::CreateTable(name, query_after_as(cursor, sql)))
    } else if cursor.next_is(&["INDEX", "UNIQUE", "TRIGGER"]) {
        cursor.skip_past("ON")?;
        cursor.skip_only();
        Ok(StatementKind::Schema(Some(cursor.table_name()?)))
    } else {
        Ok(StatementKind::Schema(None))
    }
}

fn classify_drop(cursor: &mut Outliner) -> Outlined<StatementKind> {
    if !cursor.eat("TABLE") {
        return Ok(StatementKind::Schema(None));
    }
    cursor.eat("IF EXISTS");
    Ok(StatementKind::DropTable(cursor.table_name()?))
}

fn classify_alter(cursor: &mut Outliner) -> Outlined<StatementKind> {
    if !cursor.eat("TABLE") {
        return Ok(StatementKind::Schema(None));
    }
    cursor.eat("IF EXISTS");
    cursor.skip_only();
    let table = cursor.table_name()?;
    Ok(match cursor.clause("RENAME TO", Outliner::name)? {
        Some(new_name) => StatementKind::RenameTable(table, new_name),
        None => StatementKind::Schema(Some(table)),
    })
}

/// The query whose rows a `CREATE TABLE … AS` or a `CREATE MATERIALIZED VIEW` stores.
pub(crate) fn filling_query(sql: &Sql) -> Option<Span> {
    let mut cursor = Outliner::new(sql.dialect, &sql.text);
    if cursor.eat("CREATE MATERIALIZED VIEW") {
        return query_after_as(&cursor, sql);
    }
    match classify(sql) {
        StatementKind::CreateTable(_, query) => query,
        _ => None,
    }
}

/// The rest of the statement after the next `AS` outside parentheses.
fn query_after_as(cursor: &Outliner, sql: &Sql) -> Option<Span> {
    let tokens = cursor.rest();
    let keyword = find_outside_parentheses(tokens, "AS")?;
    let first = tokens.get(keyword + 1).unwrap_or(&tokens[keyword]);
    Some(first.span.to(sql.whole()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    fn kind(dialect: Dialect, text: &str) -> String {
        match classify(&Sql::generated(dialect, text, Span::default())) {
            StatementKind::CreateTable(table, None) => format!("create {table}"),
            StatementKind::CreateTable(table, Some(query)) => format!("create {table} from {}", query.of(text)),
            StatementKind::DropTable(table) => format!("drop {table}"),
            StatementKind::RenameTable(table, name) => format!("rename {table} to {name}"),
            StatementKind::Schema(Some(table)) => format!("alter {table}"),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_statement_is_known_by_its_first_words() {
        for dialect in [Dialect::Sqlite, Dialect::Postgres] {
            for (text, wanted) in [
                ("CREATE TABLE IF NOT EXISTS s.t (a int GENERATED ALWAYS AS (1) STORED)", "create s.t"),
                ("create temp table t as select 1", "create t from select 1"),
                ("CREATE UNIQUE INDEX i ON t (a)", "alter t"),
                ("DROP TABLE IF EXISTS t", "drop t"),
                ("DROP VIEW v", "Schema(None)"),
                ("ALTER TABLE t RENAME TO u", "rename t to u"),
                ("ALTER TABLE t RENAME a TO b", "alter t"),
                ("-- why\nWITH w AS (SELECT 1) DELETE FROM t", "Rows"),
                ("END", "Transaction"),
                ("DROP TABLE", "Other"),
            ] {
                assert_eq!(kind(dialect, text), wanted, "{text}");
            }
        }
        assert_eq!(kind(Dialect::Postgres, "ALTER TABLE ONLY T ADD a int"), "alter t");
        assert_eq!(kind(Dialect::Sqlite, "PRAGMA main.Optimize"), "Pragma(\"optimize\")");
    }
}
