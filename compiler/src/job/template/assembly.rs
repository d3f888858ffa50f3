//! Makes one text of what a template gave. A tag never changes where a token or a comment begins or ends, and each
//! value is exactly its own tokens. Where that is not possible, or the author may have meant otherwise, it is an error.

use super::literal::BATCH;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::Sql;
use crate::sql::lexer::{Token, TokenKind};

/// Words that are never half of a name.
const RESERVED: [&str; 38] = [
    "ALL", "AND", "AS", "ASC", "BETWEEN", "BY", "CASE", "COLLATE", "DELETE", "DESC", "DISTINCT", "ELSE", "END",
    "EXISTS", "FROM", "GROUP", "HAVING", "IN", "INSERT", "INTO", "IS", "JOIN", "LIKE", "LIMIT", "NOT", "NULL", "ON",
    "OR", "ORDER", "SELECT", "SET", "THEN", "UNION", "UPDATE", "USING", "VALUES", "WHEN", "WHERE",
];

/// A part of the job file between two tags, or the value of a `{{ … }}`. It is never empty.
pub struct Fragment<'a> {
    pub text: &'a str,
    /// Its place in the job file.
    pub origin: Span,
    pub is_value: bool,
}

pub fn assemble(dialect: Dialect, block: Span, fragments: &[Fragment]) -> Result<Sql, Diagnostic> {
    let mut sql = Sql::empty(dialect, block);
    // The offset of each fragment in the SQL.
    let mut starts = Vec::new();
    let mut previous: Option<&Fragment> = None;
    for fragment in fragments {
        if let Some(previous) = previous {
            let separator = dialect.separator(previous.text, fragment.text);
            if separator == " " {
                refuse_split_token(dialect, previous, fragment)?;
            }
            sql.push_generated(separator, fragment.origin);
        }
        starts.push(sql.text.len());
        if fragment.is_value {
            sql.push_generated(fragment.text, fragment.origin);
        } else {
            sql.push_copied(fragment.text, fragment.origin.start);
        }
        previous = Some(fragment);
    }
    refuse_changed_tokens(&sql, fragments, &starts)?;
    if dialect.joins_adjacent_strings() {
        refuse_continued_strings(&sql, &starts)?;
    }
    Ok(sql)
}

/// `orders{% if old %}_old{% endif %}` and `{{ table | ident }}_old` could each be one name, or a table and its
/// alias. Either guess can change the wrong rows.
fn refuse_split_token(dialect: Dialect, before: &Fragment, after: &Fragment) -> Result<(), Diagnostic> {
    let Some(left) = dialect.tokens(before.text).last() else { return Ok(()) };
    let Some(right) = dialect.tokens(after.text).next() else { return Ok(()) };
    let is_name_part =
        |token: Token| matches!(token.kind, TokenKind::Word | TokenKind::Number) && !token.is_any(&RESERVED);
    let is_ambiguous = match (before.is_value, after.is_value) {
        (false, false) => !are_clearly_two_tokens(left, right),
        (true, false) => left.kind == TokenKind::Quoted && is_name_part(right),
        (false, true) => is_name_part(left) && right.kind == TokenKind::Quoted,
        (true, true) => left.kind == TokenKind::Quoted && right.kind == TokenKind::Quoted,
    };
    if !is_ambiguous {
        return Ok(());
    }
    let help_for_one = if before.is_value || after.is_value {
        "build the name inside one tag, as in {{ (table ~ \"_old\") | ident }}"
    } else {
        "write it whole in each branch"
    };
    let message = format!("no space stands between `{}` and `{}`", left.text, right.text);
    let span = if after.is_value { after.origin } else { right.span.shifted(after.origin.start) };
    Err(Diagnostic::error(message)
        .at(span)
        .label("this could be one token with what comes before it, or two")
        .help(format!("for two, put a space between them that no `-` in a tag trims; for one, {help_for_one}")))
}

/// Whether the author cannot have meant two tokens of the job's own text for one.
fn are_clearly_two_tokens(left: Token, right: Token) -> bool {
    if left.is_any(&RESERVED) || right.is_any(&RESERVED) {
        return true;
    }
    match left.kind {
        TokenKind::String | TokenKind::Quoted | TokenKind::Blob => {
            left.text.chars().last() != right.text.chars().next()
        }
        TokenKind::Symbol => left.is(":") || right.is_any(&["-", "+"]) || right.kind == TokenKind::Comment,
        _ => right.kind == TokenKind::Quoted,
    }
}

/// Reads the finished text again: each fragment must start and end with a token of it, and a value must have in it the
/// tokens that it has alone.
fn refuse_changed_tokens(sql: &Sql, fragments: &[Fragment], starts: &[usize]) -> Result<(), Diagnostic> {
    let mut tokens = sql.dialect.tokens(&sql.text).filter(|token| token.kind != TokenKind::Space).peekable();
    for (fragment, start) in fragments.iter().zip(starts) {
        let end = start + fragment.text.len();
        let mut found = Vec::new();
        while let Some(token) = tokens.next_if(|token| token.span.start < end) {
            found.push(token);
        }
        let runs_over = found.last().is_some_and(|last| last.span.end > end);
        if runs_over || (fragment.is_value && !is_own_tokens(sql.dialect, fragment.text, &found)) {
            return Err(Diagnostic::error("a template tag here would become part of a string, a name or a comment")
                .at(fragment.origin)
                .help("close the quotes or the comment before the tag, and put a space on each side of it"));
        }
    }
    Ok(())
}

/// Whether the tokens `found` where a value stands are those that it has alone, and are all parts of literals.
fn is_own_tokens(dialect: Dialect, value: &str, found: &[Token]) -> bool {
    let alone = dialect.tokens(value).filter(|token| token.kind != TokenKind::Space);
    let is_literal = |token: &Token| match token.kind {
        TokenKind::String | TokenKind::Quoted | TokenKind::Number => true,
        _ => token.is_any(&["(", ")", ",", "-", "NULL", "true", "false", "DATE", BATCH]),
    };
    found.iter().all(is_literal) && alone.map(|token| token.text).eq(found.iter().map(|token| token.text))
}

/// PostgreSQL reads two strings with only a line break between them as one, with the escapes of the first.
fn refuse_continued_strings(sql: &Sql, starts: &[usize]) -> Result<(), Diagnostic> {
    let fragment_of = |token: &Token| starts.partition_point(|start| *start <= token.span.start);
    let tokens = sql.tokens();
    for strings in tokens.chunk_by(|one, next| one.kind == TokenKind::String && next.kind == TokenKind::String) {
        let has_escapes = strings[0].text.starts_with(['e', 'E']);
        for string in &strings[1..] {
            // rowmill would take `\'` for the end of this string, and the server would not.
            let may_end_elsewhere = has_escapes && string.text.contains("\\'");
            if may_end_elsewhere || fragment_of(string) != fragment_of(&strings[0]) {
                return Err(Diagnostic::error("PostgreSQL would read this as more of the string before it")
                    .at(sql.locate(string.span))
                    .help("put a comma between the two, or join them with ||"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every second text is a value.
    fn assembled(dialect: Dialect, texts: &[&str]) -> Result<String, String> {
        let mut fragments = Vec::new();
        for (place, text) in texts.iter().enumerate() {
            if !text.is_empty() {
                fragments.push(Fragment { text, origin: Span::new(0, text.len()), is_value: place % 2 == 1 });
            }
        }
        assemble(dialect, Span::default(), &fragments).map(|sql| sql.text).map_err(|error| error.message)
    }

    #[test]
    fn a_value_must_be_a_literal_and_stand_outside_strings_and_comments() {
        assert_eq!(assembled(Dialect::Sqlite, &["a = -- why", "'x'", "AND b"]).unwrap(), "a = -- why\n'x' AND b");
        for texts in [["a = '", "'x'", "'"], ["/* ", "1", " */"], ["a = ", "1 OR b", ""], ["a = ", "1 -- b", ""]] {
            assert!(assembled(Dialect::Sqlite, &texts).is_err(), "{texts:?}");
        }
    }

    #[test]
    fn only_the_authors_own_text_may_continue_a_string() {
        assert!(assembled(Dialect::Postgres, &["'a'\n'b' || ", "'c'"]).is_ok());
        assert!(assembled(Dialect::Postgres, &["'a' -- and\n", "'b'"]).is_err());
        assert!(assembled(Dialect::Postgres, &["", "'a'", "\n", "'b'"]).is_err());
        assert!(assembled(Dialect::Postgres, &["E'a'\n'\\' || ", "'b'"]).is_err());
    }

    #[test]
    fn a_slice_may_have_values_for_its_ends() {
        assert_eq!(assembled(Dialect::Postgres, &["a[", "1", ":n]"]).unwrap(), "a[1:n]");
        assert_eq!(assembled(Dialect::Postgres, &["a[:", "2", "]"]).unwrap(), "a[: 2]");
    }
}
