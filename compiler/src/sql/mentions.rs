//! What the tokens of a statement show where it cannot be outlined: the names in it, and the tables that it writes.
//! It may find more than the statement does, but never less.

use super::TableName;
use super::lexer::{Token, TokenKind};
use crate::dialect::Dialect;

/// A name that may be that of a table or a function.
pub struct Mention {
    pub name: TableName,
    /// Whether a parenthesis follows it.
    pub is_call: bool,
}

/// A table that a statement writes.
pub struct WrittenTable {
    pub table: TableName,
    pub action: WriteVerb,
}

/// How a statement writes a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteVerb {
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

/// Every name among some tokens, with its schema if it has one.
pub fn mentions(dialect: Dialect, tokens: &[Token]) -> Vec<Mention> {
    let mut found = Vec::new();
    let mut at = 0;
    while at < tokens.len() {
        match name_at(dialect, tokens, at) {
            Some(DottedName { name, end }) => {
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

/// Every table that a statement writes, once for each way in which it does.
pub fn targets(dialect: Dialect, tokens: &[Token]) -> Vec<WrittenTable> {
    let mut finder = TargetFinder { dialect, tokens, current: None, found: Vec::new() };
    for (at, token) in tokens.iter().enumerate() {
        if token.kind == TokenKind::Word && !follows(tokens, at, &["."]) {
            finder.read_keyword(at);
        }
    }
    finder.found
}

struct TargetFinder<'a> {
    dialect: Dialect,
    tokens: &'a [Token<'a>],
    /// The table that an `ON CONFLICT DO UPDATE`, or a `THEN DELETE` in a `MERGE`, would be about.
    current: Option<TableName>,
    found: Vec<WrittenTable>,
}

impl TargetFinder<'_> {
    fn read_keyword(&mut self, at: usize) {
        let tokens = self.tokens;
        let follows = |words: &[&str]| follows(tokens, at, words);
        match tokens[at].text.to_ascii_uppercase().as_str() {
            "INSERT" if follows(&["THEN"]) => self.add_current(WriteVerb::Insert),
            "UPDATE" if follows(&["THEN", "DO"]) => self.add_current(WriteVerb::Update),
            "DELETE" if follows(&["THEN"]) => self.add_current(WriteVerb::Delete),
            "INTO" if follows(&["MERGE"]) => self.current = self.table_after(at, &["ONLY"]),
            "INTO" if follows(&["INSERT"]) || !self.dialect.has_select_into() => {
                self.current = self.table_after(at, &[]);
                self.add_current(WriteVerb::Insert);
            }
            "INTO" => self.add_next(at, &["TEMP", "TEMPORARY", "UNLOGGED", "TABLE"], WriteVerb::Create),
            "UPDATE" if !follows(&["FOR", "KEY", "ON"]) => {
                self.add_next(at, &["ONLY", "OR", "ABORT", "FAIL", "IGNORE", "REPLACE", "ROLLBACK"], WriteVerb::Update);
            }
            "FROM" if follows(&["DELETE"]) => self.add_next(at, &["ONLY"], WriteVerb::Delete),
            "COPY" if at == 0 && is_copy_from(tokens) => self.add_next(at, &["BINARY"], WriteVerb::Insert),
            "REFRESH" if at == 0 => self.add_next(at, &["MATERIALIZED", "VIEW", "CONCURRENTLY"], WriteVerb::Refresh),
            "TRUNCATE" if at == 0 => {
                let cascades = tokens.iter().any(|token| token.is("CASCADE"));
                for table in name_list(self.dialect, tokens, skip_words(tokens, 1, &["TABLE"])) {
                    self.found.push(WrittenTable { table, action: WriteVerb::Truncate { cascades } });
                }
            }
            _ => {}
        }
    }

    /// The table that is named after the keyword at `at`, and after any of the `optional` words.
    fn table_after(&self, at: usize, optional: &[&str]) -> Option<TableName> {
        Some(name_at(self.dialect, self.tokens, skip_words(self.tokens, at + 1, optional))?.name)
    }

    fn add_next(&mut self, at: usize, optional: &[&str], action: WriteVerb) {
        if let Some(table) = self.table_after(at, optional) {
            self.found.push(WrittenTable { table, action });
        }
    }

    fn add_current(&mut self, action: WriteVerb) {
        if let Some(table) = self.current.clone() {
            self.found.push(WrittenTable { table, action });
        }
    }
}

/// Whether the token before the one at `at` is one of some words.
pub fn follows(tokens: &[Token], at: usize, words: &[&str]) -> bool {
    at > 0 && tokens[at - 1].is_any(words)
}

/// The names with commas between them that start at some token, as in `DROP TABLE a, ONLY b *, c`.
pub fn name_list(dialect: Dialect, tokens: &[Token], mut at: usize) -> Vec<TableName> {
    let mut names = Vec::new();
    while let Some(DottedName { name, end }) = name_at(dialect, tokens, skip_words(tokens, at, &["ONLY", "("])) {
        names.push(name);
        let next = skip_words(tokens, end, &["*", ")"]);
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

/// The position of the first token from `at` on that is none of some words.
pub fn skip_words(tokens: &[Token], at: usize, words: &[&str]) -> usize {
    at + tokens.iter().skip(at).take_while(|token| token.is_any(words)).count()
}

/// Whether a `COPY` fills a table, and does not read one.
fn is_copy_from(tokens: &[Token]) -> bool {
    let is_query = tokens.get(1).is_some_and(|token| token.is("("));
    let direction = tokens.iter().find(|token| token.is_any(&["FROM", "TO"]));
    !is_query && direction.is_some_and(|token| token.is("FROM"))
}

/// A name that may have several parts.
struct DottedName {
    name: TableName,
    /// The position of the token after it.
    end: usize,
}

/// The name that starts at a token. Of `database.schema.table` it keeps the last two parts.
fn name_at(dialect: Dialect, tokens: &[Token], start: usize) -> Option<DottedName> {
    let part = |at: usize| tokens.get(at).filter(|token| token.is_identifier());
    let first = part(start)?;
    let mut name = TableName { schema: None, name: dialect.name(*first), span: first.span };
    let mut end = start + 1;
    while let Some(next) = part(end + 1)
        && tokens[end].is(".")
    {
        name = TableName { schema: Some(name.name), name: dialect.name(*next), span: first.span.to(next.span) };
        end += 2;
    }
    Some(DottedName { name, end })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(text: &str) -> String {
        let tokens = Dialect::Postgres.significant_tokens(text);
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
