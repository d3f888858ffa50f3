//! Writes SQL as a clause of a job file. The compiler takes a block's indentation off again, so each statement reaches the database
//! as the script has it.

use crate::dialect::Dialect;
use crate::sql::lexer::TokenKind;

pub(super) const CLAUSE_INDENT: &str = "  ";
pub(super) const SQL_INDENT: &str = "    ";
const WIDEST_ON_ONE_LINE: usize = 100;

/// A clause such as `once { … }`, with its end of line. `separator` follows each entry but the last, and `ending` that one.
fn list_clause<S: AsRef<str>>(dialect: Dialect, keyword: &str, entries: &[S], separator: &str, ending: &str) -> String {
    if let [only] = entries
        && !only.as_ref().contains('\n')
        && only.as_ref().len() <= WIDEST_ON_ONE_LINE
    {
        return line(&format!("{keyword} {{ {}{ending} }}", only.as_ref()));
    }
    let indented: Vec<_> = entries.iter().map(|entry| lines(dialect, entry.as_ref()).join(SQL_INDENT)).collect();
    let inside = indented.join(&format!("{separator}\n{SQL_INDENT}"));
    line(&format!("{keyword} {{\n{SQL_INDENT}{inside}{ending}\n{CLAUSE_INDENT}}}"))
}

pub(super) fn statements<S: AsRef<str>>(dialect: Dialect, keyword: &str, statements: &[S]) -> String {
    list_clause(dialect, keyword, statements, ";", ";")
}

pub(super) fn expressions<S: AsRef<str>>(dialect: Dialect, keyword: &str, expressions: &[S]) -> String {
    list_clause(dialect, keyword, expressions, ",", "")
}

pub(super) fn line(clause: &str) -> String {
    format!("{CLAUSE_INDENT}{clause}\n")
}

/// Cuts SQL wherever an indentation goes: after each line break that is not in a string or a comment, but not before an empty line.
pub(super) fn lines(dialect: Dialect, sql: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut start = 0;
    for token in dialect.tokens(sql).filter(|token| token.kind == TokenKind::Space) {
        for (offset, _) in
            token.text.match_indices('\n').filter(|(offset, _)| !token.text[offset + 1..].starts_with('\n'))
        {
            let end = token.span.start + offset + 1;
            lines.push(&sql[start..end]);
            start = end;
        }
    }
    lines.push(&sql[start..]);
    lines
}
