//! Reads from SQLite's `CREATE TABLE` what its pragmas do not report.

use crate::base::quote::unquote;
use crate::dialect::Dialect;
use crate::sql::OnConflict;
use crate::sql::lexer::Token;
use crate::sql::parentheses::Parentheses;

/// The names in the expression of a generated column.
pub fn generated_from(create_table: &str, column: &str) -> Vec<String> {
    let tokens = Dialect::Sqlite.significant_tokens(create_table);
    let defines_column =
        |entry: &&[Token]| entry.first().is_some_and(|name| unquote(name.text).eq_ignore_ascii_case(column));
    let definition = Parentheses::first(&tokens).entries().into_iter().find(defines_column).unwrap_or_default();
    let expression = definition.iter().skip_while(|token| !token.is("AS"));
    expression.filter(|token| token.is_identifier()).map(|token| unquote(token.text)).collect()
}

/// The strongest way in which a table's own `ON CONFLICT` clauses resolve a conflict of keys.
pub fn on_conflict(create_table: &str) -> OnConflict {
    let tokens = Dialect::Sqlite.significant_tokens(create_table);
    // After `NOT NULL`, the clause is not about a key.
    let has_clause = |resolution: &str| {
        tokens
            .windows(4)
            .any(|four| !four[0].is("NULL") && four[1].is("ON") && four[2].is("CONFLICT") && four[3].is(resolution))
    };
    if has_clause("REPLACE") {
        OnConflict::Replace
    } else if has_clause("IGNORE") {
        OnConflict::Ignore
    } else {
        OnConflict::Fail
    }
}

/// The table whose rows a virtual table shows: the `content` of an FTS table, or what a vocabulary table is about.
pub fn virtual_content(create_table: &str) -> Option<String> {
    const VOCABULARY_TYPES: [&str; 3] = ["row", "col", "instance"];
    let tokens = Dialect::Sqlite.significant_tokens(create_table);
    let arguments = Parentheses::first(&tokens).entries();
    if tokens.iter().any(|token| token.is_any(&["fts5vocab", "fts4aux"])) {
        // The arguments are an optional schema, the table and an optional type.
        let mut names = arguments.iter().filter_map(|argument| argument.first()).map(|token| unquote(token.text));
        return names.rfind(|name| !VOCABULARY_TYPES.contains(&name.to_ascii_lowercase().as_str()));
    }
    arguments.iter().find_map(|argument| match argument {
        [option, equals, table] if option.is("content") && equals.is("=") => Some(unquote(table.text)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_pragmas_leave_out_is_read_from_the_definition() {
        let table =
            "CREATE TABLE t (a NOT NULL ON CONFLICT REPLACE, b UNIQUE ON CONFLICT IGNORE, c AS (max(a, [b])), d)";
        assert_eq!(on_conflict(table), OnConflict::Ignore);
        assert_eq!(generated_from(table, "C"), ["AS", "max", "a", "b"]);
        assert_eq!(virtual_content("CREATE VIRTUAL TABLE f USING fts5(a, content='t')").unwrap(), "t");
        assert_eq!(virtual_content("CREATE VIRTUAL TABLE v USING fts5vocab(main, f, 'row')").unwrap(), "f");
    }
}
