//! Finds the tables and schemas whose rows a statement makes unreachable under their present names.

use super::kind::{StatementKind, classify};
use crate::sql::lexer::Token;
use crate::sql::mentions::{name_list, skip_words};
use crate::sql::{Sql, TableName};

/// The tables that a statement drops, empties, renames, moves to another schema or detaches.
pub(crate) fn removed_tables(sql: &Sql) -> Vec<TableName> {
    let tokens = sql.tokens();
    let tables_at = |at: usize| name_list(sql.dialect, &tokens, skip_words(&tokens, at, &["TABLE", "IF", "EXISTS"]));
    match classify(sql) {
        StatementKind::DropTable(_) if sql.dialect.drops_several_tables_at_once() => tables_at(1),
        StatementKind::DropTable(table) | StatementKind::RenameTable(table, _) => vec![table],
        StatementKind::Bulk if tokens[0].is("TRUNCATE") => tables_at(1),
        StatementKind::Schema(Some(table)) if end_of_pair(&tokens, "SET", "SCHEMA").is_some() => vec![table],
        StatementKind::Schema(Some(_)) => {
            end_of_pair(&tokens, "DETACH", "PARTITION").map(tables_at).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// The schemas that a statement drops with all that is in them, or renames.
pub(crate) fn removed_schemas(sql: &Sql) -> Vec<TableName> {
    let tokens = sql.tokens();
    let [verb, object, rest @ ..] = tokens.as_slice() else { return Vec::new() };
    let changes_schema = verb.is_any(&["DROP", "ALTER"]) && object.is("SCHEMA");
    if changes_schema && rest.iter().any(|token| token.is_any(&["CASCADE", "RENAME"])) {
        name_list(sql.dialect, rest, skip_words(rest, 0, &["IF", "EXISTS"]))
    } else {
        Vec::new()
    }
}

/// The position after the first place where two words stand together.
fn end_of_pair(tokens: &[Token], first: &str, second: &str) -> Option<usize> {
    Some(tokens.windows(2).position(|pair| pair[0].is(first) && pair[1].is(second))? + 2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::span::Span;
    use crate::dialect::Dialect;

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
