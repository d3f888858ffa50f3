//! What rowmill needs to know from `CREATE`, `DROP` and `ALTER` statements, which the engine's own listings omit.

use super::lexer::{Kind, Token};
use super::outline::{Outlined, Outliner};
use super::tree::{Expr, OnConflict, Query, Statement, TableName};
use super::{Sql, mentions};
use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::dialect::Dialect;

fn outliner(dialect: Dialect, sql: &str) -> Outliner<'_> {
    Outliner::new(dialect, sql, Span::new(0, sql.len()))
}

fn words(sql: &str) -> Vec<Token<'_>> {
    Dialect::Sqlite.significant(sql, Span::new(0, sql.len()))
}

/// A statement of a `once` step, as far as the checks tell them apart.
#[derive(Clone, Debug)]
pub(crate) enum StatementKind {
    /// With the span of its query, for `CREATE TABLE … AS`.
    CreateTable(TableName, Option<Span>),
    DropTable(TableName),
    RenameTable(TableName, String),
    /// Any other change of the schema, with the table that it is about.
    Schema(Option<TableName>),
    Pragma(String),
    /// `BEGIN`, `COMMIT`, `SAVEPOINT` and the like.
    Transaction,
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
    try_classify(&mut outliner(sql.dialect, &sql.text), sql.whole()).unwrap_or(StatementKind::Other)
}

fn try_classify(words: &mut Outliner, part: Span) -> Outlined<StatementKind> {
    let first = words.take()?.text.to_ascii_uppercase();
    Ok(match first.as_str() {
        "CREATE" => {
            let _ = words.eat("TEMP") || words.eat("TEMPORARY") || words.eat("VIRTUAL") || words.eat("UNLOGGED");
            if words.eat("TABLE") {
                words.eat("IF NOT EXISTS");
                let name = words.table_name()?;
                return Ok(StatementKind::CreateTable(name, defining_query(words, part)));
            }
            if !words.sees(&["INDEX", "UNIQUE", "TRIGGER"]) {
                return Ok(StatementKind::Schema(None));
            }
            while !words.take()?.is("ON") {}
            words.eat_in_postgres("ONLY");
            StatementKind::Schema(Some(words.table_name()?))
        }
        "DROP" if words.eat("TABLE") => {
            words.eat("IF EXISTS");
            StatementKind::DropTable(words.table_name()?)
        }
        "DROP" => StatementKind::Schema(None),
        "ALTER" if !words.sees(&["TABLE"]) => StatementKind::Schema(None),
        "ALTER" => {
            words.expect("TABLE")?;
            words.eat("IF EXISTS");
            words.eat_in_postgres("ONLY");
            let name = words.table_name()?;
            if words.eat("RENAME TO") {
                StatementKind::RenameTable(name, words.name()?)
            } else {
                StatementKind::Schema(Some(name))
            }
        }
        "DO" | "CALL" => StatementKind::Code,
        "TRUNCATE" | "COPY" | "REFRESH" | "EXPLAIN" => StatementKind::Bulk,
        "ANALYZE" | "ANALYSE" | "REINDEX" | "CLUSTER" | "CHECKPOINT" | "COMMENT" | "GRANT" | "REVOKE" | "LOCK"
        | "NOTIFY" | "SET" | "RESET" | "SHOW" => StatementKind::Maintenance,
        "PRAGMA" => StatementKind::Pragma(words.table_name()?.name.to_ascii_lowercase()),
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

/// What follows the first `AS` outside parentheses.
fn defining_query(words: &mut Outliner, part: Span) -> Option<Span> {
    let mut depth = 0;
    loop {
        let token = words.take().ok()?;
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        if depth == 0 && token.is("AS") {
            return Some(words.here().to(part));
        }
    }
}

/// The query whose rows a `CREATE TABLE … AS` or a `CREATE MATERIALIZED VIEW` stores.
pub(crate) fn filling_query(sql: &Sql) -> Option<Span> {
    let mut words = outliner(sql.dialect, &sql.text);
    match classify(sql) {
        StatementKind::CreateTable(_, query) => query,
        StatementKind::Schema(None) if words.eat("CREATE MATERIALIZED VIEW") => defining_query(&mut words, sql.whole()),
        _ => None,
    }
}

/// The tables that a statement drops, empties, or takes away from under their names.
pub(crate) fn removed_tables(sql: &Sql) -> Vec<TableName> {
    let tokens = sql.tokens();
    let after = |words: [&str; 2]| {
        tokens.windows(2).position(|pair| pair[0].is(words[0]) && pair[1].is(words[1])).map(|at| at + 2)
    };
    let list =
        |at: usize| mentions::name_list(sql.dialect, &tokens, mentions::past(&tokens, at, &["TABLE", "IF", "EXISTS"]));
    match classify(sql) {
        StatementKind::DropTable(_) if sql.dialect.is_postgres() => list(1),
        StatementKind::DropTable(table) | StatementKind::RenameTable(table, _) => vec![table],
        StatementKind::Bulk if tokens[0].is("TRUNCATE") => list(1),
        StatementKind::Schema(Some(table)) if after(["SET", "SCHEMA"]).is_some() => vec![table],
        StatementKind::Schema(Some(_)) => after(["DETACH", "PARTITION"]).map(list).unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// The schemas that a statement drops with all that is in them, or renames.
pub(crate) fn removed_schemas(sql: &Sql) -> Vec<TableName> {
    let tokens = sql.tokens();
    match tokens.as_slice() {
        [verb, object, rest @ ..]
            if verb.is_any(&["DROP", "ALTER"])
                && object.is("SCHEMA")
                && rest.iter().any(|token| token.is_any(&["CASCADE", "RENAME"])) =>
        {
            mentions::name_list(sql.dialect, rest, mentions::past(rest, 0, &["IF", "EXISTS"]))
        }
        _ => Vec::new(),
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    Insert,
    Delete,
    /// With the columns of `UPDATE OF`, if any.
    Update(Vec<String>),
}

#[derive(Debug)]
pub(crate) struct TriggerOutline {
    pub event: Event,
    pub is_after: bool,
    pub when: Option<Expr>,
    pub body: Vec<Statement>,
}

pub(crate) fn trigger(sql: &str) -> Outlined<TriggerOutline> {
    let mut words = outliner(Dialect::Sqlite, sql);
    let mut is_after = false;
    while !words.sees(&["INSERT", "UPDATE", "DELETE"]) {
        is_after = words.take()?.is("AFTER");
    }
    let event = match words.take()? {
        word if word.is("INSERT") => Event::Insert,
        word if word.is("DELETE") => Event::Delete,
        _ => Event::Update(if words.eat("OF") { words.commas(Outliner::name)? } else { Vec::new() }),
    };
    words.expect("ON")?;
    words.table_name()?;
    words.eat("FOR EACH ROW");
    let when = words.eat("WHEN").then(|| words.expr()).transpose()?;
    words.expect("BEGIN")?;
    let mut body = Vec::new();
    while !words.eat("END") {
        body.push(words.statement()?);
        words.expect(";")?;
    }
    Ok(TriggerOutline { event, is_after, when, body })
}

pub(crate) fn view(dialect: Dialect, sql: &str) -> Outlined<Query> {
    let mut words = outliner(dialect, sql);
    while !words.take()?.is("AS") {}
    let query = words.query()?;
    words.eat(";");
    if words.peek().is_some() { Err(words.stuck()) } else { Ok(query) }
}

fn names_among(tokens: &[Token]) -> Vec<String> {
    tokens
        .iter()
        .filter(|token| matches!(token.kind, Kind::Word | Kind::Quoted))
        .map(|token| unquote(token.text))
        .collect()
}

/// The comma-separated parts inside the first parentheses.
fn definitions(sql: &str) -> Vec<Vec<Token<'_>>> {
    let mut parts = vec![Vec::new()];
    let mut depth = 0;
    for token in words(sql).into_iter().skip_while(|token| !token.is("(")).skip(1) {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        match parts.last_mut() {
            _ if depth < 0 => break,
            Some(part) if depth > 0 || !token.is(",") => part.push(token),
            _ => parts.push(Vec::new()),
        }
    }
    parts
}

/// The names in the expression of a generated column.
pub fn generated_from(create_table: &str, column: &str) -> Vec<String> {
    let defines = |part: &Vec<Token>| part.first().is_some_and(|name| unquote(name.text).eq_ignore_ascii_case(column));
    let part = definitions(create_table).into_iter().find(defines).unwrap_or_default();
    names_among(&part.into_iter().skip_while(|token| !token.is("AS")).collect::<Vec<_>>())
}

/// The strongest way in which a table's own `ON CONFLICT` clauses settle a clash of keys.
pub fn on_conflict(create_table: &str) -> OnConflict {
    let words = words(create_table);
    let says = |how| words.windows(4).any(|w| !w[0].is("NULL") && w[1].is("ON") && w[2].is("CONFLICT") && w[3].is(how));
    match (says("REPLACE"), says("IGNORE")) {
        (true, _) => OnConflict::Replace,
        (_, true) => OnConflict::Ignore,
        _ => OnConflict::Fail,
    }
}

/// The table whose rows a virtual table shows: the `content` of an FTS table, or what a vocabulary table is about.
pub fn virtual_content(create_table: &str) -> Option<String> {
    let parts = definitions(create_table);
    if words(create_table).iter().any(|word| word.is_any(&["fts5vocab", "fts4aux"])) {
        let named = parts.iter().rev().filter_map(|part| part.first()).map(|token| unquote(token.text));
        return named
            .into_iter()
            .find(|name| !["row", "col", "instance"].contains(&name.to_ascii_lowercase().as_str()));
    }
    parts.iter().find_map(|part| match part.as_slice() {
        [option, equals, table] if option.is("content") && equals.is("=") => Some(unquote(table.text)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn removed(text: &str) -> Vec<String> {
        let sql = Sql::generated(Dialect::Postgres, text, Span::default());
        removed_tables(&sql).iter().chain(&removed_schemas(&sql)).map(TableName::to_string).collect()
    }

    #[test]
    fn every_way_to_take_a_table_away_is_seen() {
        assert_eq!(removed("DROP TABLE IF EXISTS a, public.T CASCADE"), ["a", "public.t"]);
        assert_eq!(removed("TRUNCATE ONLY a, b RESTART IDENTITY"), ["a", "b"]);
        assert_eq!(removed("ALTER TABLE a SET SCHEMA old"), ["a"]);
        assert_eq!(removed("ALTER TABLE a DETACH PARTITION a_1"), ["a_1"]);
        assert_eq!(removed("DROP SCHEMA IF EXISTS s CASCADE"), ["s"]);
        assert!(removed("ALTER TABLE a RENAME COLUMN b TO c").is_empty());
    }
}
