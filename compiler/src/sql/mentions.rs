//! What the tokens of a statement show where it cannot be outlined: the names in it, and the tables that it writes.
//! It may find more than the statement does, but never less.

use super::lexer::{Kind, Token};
use super::tree::TableName;
use crate::dialect::Dialect;

/// A name that may be that of a table or a function.
pub struct Mention {
    pub name: TableName,
    /// Whether a parenthesis follows it.
    pub is_call: bool,
}

pub struct Target {
    pub table: TableName,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Insert,
    Update,
    Delete,
    Truncate {
        cascades: bool,
    },
    Refresh,
    /// `SELECT … INTO`.
    Create,
}

pub fn mentions(dialect: Dialect, tokens: &[Token]) -> Vec<Mention> {
    let mut found = Vec::new();
    let mut at = 0;
    while at < tokens.len() {
        match name_at(dialect, tokens, at) {
            Some((name, end)) => {
                found.push(Mention { name, is_call: tokens.get(end).is_some_and(|token| token.is("(")) });
                at = end;
            }
            None => at += 1,
        }
    }
    found
}

/// The words of a text that may not be SQL at all, such as a string or code in another language.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

pub fn targets(dialect: Dialect, tokens: &[Token]) -> Vec<Target> {
    let mut found = Vec::new();
    // What `ON CONFLICT DO UPDATE`, or `THEN DELETE` in a `MERGE`, is about.
    let mut current: Option<TableName> = None;
    for (at, token) in tokens.iter().enumerate() {
        let follows = |words: &[&str]| at > 0 && tokens[at - 1].is_any(words);
        let table_after = |words: &[&str]| Some(name_at(dialect, tokens, past(tokens, at + 1, words))?.0);
        let mut add = |table: Option<TableName>, action| found.extend(table.map(|table| Target { table, action }));
        if token.kind != Kind::Word || follows(&["."]) {
            continue;
        }
        match token.text.to_ascii_uppercase().as_str() {
            "INSERT" if follows(&["THEN"]) => add(current.clone(), Action::Insert),
            "UPDATE" if follows(&["THEN", "DO"]) => add(current.clone(), Action::Update),
            "DELETE" if follows(&["THEN"]) => add(current.clone(), Action::Delete),
            "INTO" if follows(&["MERGE"]) => current = table_after(&["ONLY"]),
            "INTO" if follows(&["INSERT"]) || !dialect.is_postgres() => {
                current = table_after(&[]);
                add(current.clone(), Action::Insert);
            }
            "INTO" => add(table_after(&["TEMP", "TEMPORARY", "UNLOGGED", "TABLE"]), Action::Create),
            "UPDATE" if !follows(&["FOR", "KEY", "ON"]) => {
                add(table_after(&["ONLY", "OR", "ABORT", "FAIL", "IGNORE", "REPLACE", "ROLLBACK"]), Action::Update);
            }
            "FROM" if follows(&["DELETE"]) => add(table_after(&["ONLY"]), Action::Delete),
            "COPY" if at == 0 && copies_in(tokens) => add(table_after(&["BINARY"]), Action::Insert),
            "REFRESH" if at == 0 => add(table_after(&["MATERIALIZED", "VIEW", "CONCURRENTLY"]), Action::Refresh),
            "TRUNCATE" if at == 0 => {
                let cascades = tokens.iter().any(|token| token.is("CASCADE"));
                for table in name_list(dialect, tokens, past(tokens, 1, &["TABLE"])) {
                    add(Some(table), Action::Truncate { cascades });
                }
            }
            _ => {}
        }
    }
    found
}

/// The names with commas between them that start at some token, as in `DROP TABLE a, ONLY b *, c`.
pub fn name_list(dialect: Dialect, tokens: &[Token], mut at: usize) -> Vec<TableName> {
    let mut names = Vec::new();
    while let Some((name, end)) = name_at(dialect, tokens, past(tokens, at, &["ONLY", "("])) {
        names.push(name);
        let next = past(tokens, end, &["*", ")"]);
        if !tokens.get(next).is_some_and(|token| token.is(",")) {
            break;
        }
        at = next + 1;
    }
    names
}

/// Whether the first tokens are some words, in order.
pub fn starts_with(tokens: &[Token], words: &[&str]) -> bool {
    tokens.len() >= words.len() && tokens.iter().zip(words).all(|(token, word)| token.is(word))
}

/// The first place from `at` on that holds none of some words.
pub fn past(tokens: &[Token], at: usize, words: &[&str]) -> usize {
    at + tokens.iter().skip(at).take_while(|token| token.is_any(words)).count()
}

fn copies_in(tokens: &[Token]) -> bool {
    let is_query = tokens.get(1).is_some_and(|token| token.is("("));
    let direction = tokens.iter().find(|token| token.is_any(&["FROM", "TO"]));
    !is_query && direction.is_some_and(|token| token.is("FROM"))
}

/// The name that starts at a token, and the place after it. Of `database.schema.table` it keeps the last two parts.
fn name_at(dialect: Dialect, tokens: &[Token], start: usize) -> Option<(TableName, usize)> {
    let part = |at: usize| tokens.get(at).filter(|token| matches!(token.kind, Kind::Word | Kind::Quoted));
    let first = part(start)?;
    let mut name = TableName { schema: None, name: dialect.name(*first), span: first.span };
    let mut end = start + 1;
    while let Some(next) = part(end + 1)
        && tokens[end].is(".")
    {
        name = TableName { schema: Some(name.name), name: dialect.name(*next), span: first.span.to(next.span) };
        end += 2;
    }
    Some((name, end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::span::Span;

    fn written(text: &str) -> String {
        let tokens = Dialect::Postgres.significant(text, Span::new(0, text.len()));
        let found = targets(Dialect::Postgres, &tokens);
        found.iter().map(|target| format!("{:?} {}", target.action, target.table)).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn the_targets_of_any_statement_are_found() {
        let merge = "MERGE INTO s.T USING u ON a WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (1)";
        assert_eq!(written(merge), "Delete s.t, Insert s.t");
        let chain =
            "WITH d AS (DELETE FROM ONLY a RETURNING *) INSERT INTO b TABLE d ON CONFLICT (k) DO UPDATE SET n = 1";
        assert_eq!(written(chain), "Delete a, Insert b, Update b");
        assert_eq!(
            written("TRUNCATE TABLE a *, ONLY db.s.b CASCADE"),
            "Truncate { cascades: true } a, Truncate { cascades: true } s.b"
        );
        assert_eq!(written("COPY t (a) FROM '/f'"), "Insert t");
        assert_eq!(written("REFRESH MATERIALIZED VIEW CONCURRENTLY m"), "Refresh m");
    }

    #[test]
    fn a_read_has_no_target() {
        for text in ["SELECT * FROM t FOR NO KEY UPDATE OF t", "COPY t TO '/f'", "COPY (SELECT 1 FROM t) TO '/f'"] {
            assert_eq!(written(text), "");
        }
    }
}
