//! The tokens that PostgreSQL reads differently from SQLite.

use super::scan::{Scanned, end_of_next, is_word_char};
use super::token::TokenKind;

/// The first token of `text`, which follows `before`. Absent where SQLite's rules apply.
pub(super) fn first_token(before: &str, text: &str) -> Option<Scanned> {
    let bytes = text.as_bytes();
    let first = *bytes.first()?;
    let second = bytes.get(1).copied().unwrap_or_default();
    Some(match (first, second) {
        (b'-', b'-') => Scanned::new(TokenKind::Comment, text.find(['\n', '\r']).unwrap_or(text.len())),
        (b'/', b'*') => Scanned::delimited(TokenKind::Comment, end_of_nested_comment(bytes), text),
        (b'e' | b'E', b'\'') => Scanned::delimited(TokenKind::String, end_of_escape_string(bytes), text),
        (b'$', b'0'..=b'9') => return None,
        (b'$', _) => {
            let delimiter = dollar_delimiter(text)?;
            Scanned::delimited(TokenKind::String, end_of_next(text, delimiter.len(), delimiter), text)
        }
        (b':', b':') => Scanned::new(TokenKind::Symbol, 2),
        // This is the colon of a slice, as in `a[1:n]`.
        (b':', _) if before.ends_with(|c| is_word_char(c) || ")]".contains(c)) => Scanned::new(TokenKind::Symbol, 1),
        (b'[', _) => Scanned::new(TokenKind::Symbol, 1),
        _ => Scanned::new(TokenKind::Symbol, end_of_operator(bytes)?),
    })
}

/// The `$$` or `$tag$` that a text starts with.
fn dollar_delimiter(text: &str) -> Option<&str> {
    let tag_end = 1 + text[1..].find(|c| c == '$' || !is_word_char(c))?;
    if text[tag_end..].starts_with('$') { Some(&text[..=tag_end]) } else { None }
}

fn end_of_nested_comment(bytes: &[u8]) -> Option<usize> {
    let mut at = 2;
    let mut depth = 1;
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" => {
                depth += 1;
                at += 2;
            }
            b"*/" => {
                depth -= 1;
                at += 2;
            }
            _ => at += 1,
        }
    }
    Some(at)
}

/// The end of an `E'…'` string.
fn end_of_escape_string(bytes: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match (*bytes.get(at)?, bytes.get(at + 1)) {
            (b'\\', _) | (b'\'', Some(b'\'')) => at += 2,
            (b'\'', _) => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// Absent if the text does not start with an operator.
fn end_of_operator(bytes: &[u8]) -> Option<usize> {
    const LONGEST: usize = 63;
    let starts_comment = |at: usize| matches!(bytes.get(at..at + 2), Some(b"--" | b"/*"));
    let is_in_operator = |at: usize| b"+-*/<>=~!@#%^&|`?".contains(&bytes[at]) && !starts_comment(at);
    let mut length = (0..bytes.len().min(LONGEST)).take_while(|at| is_in_operator(*at)).count();
    // An operator can only end in a sign if it has a character that the standard ones lack. So `*-` is two operators.
    if bytes[..length].iter().all(|byte| b"+-*/<>=".contains(byte)) {
        while length > 1 && b"+-".contains(&bytes[length - 1]) {
            length -= 1;
        }
    }
    if length > 0 { Some(length) } else { None }
}
