//! Finds the first token of a text by SQLite's rules. PostgreSQL shares all that its own file does not override.

use super::token::TokenKind;

/// SQLite's symbols of more than one character. A longer one comes before any that it starts with.
const LONG_SYMBOLS: [&str; 10] = ["->>", "->", "||", "<=", ">=", "<>", "!=", "==", "<<", ">>"];

/// The token that a text starts with.
pub(super) struct Scanned {
    pub kind: TokenKind,
    pub length: usize,
}

impl Scanned {
    pub fn new(kind: TokenKind, length: usize) -> Self {
        Self { kind, length }
    }

    /// A token with a closing delimiter. If it has no `end`, it takes the rest of the text.
    pub fn delimited(kind: TokenKind, end: Option<usize>, text: &str) -> Self {
        match end {
            Some(end) => Self::new(kind, end),
            None => Self::new(TokenKind::Unclosed, text.len()),
        }
    }
}

/// Absent only if the text is empty.
pub(super) fn first_token(text: &str) -> Option<Scanned> {
    let first = text.chars().next()?;
    let second = text[first.len_utf8()..].chars().next().unwrap_or('\0');
    let delimited = |kind, end| Scanned::delimited(kind, end, text);
    Some(match (first, second) {
        (c, _) if c.is_whitespace() => Scanned::new(TokenKind::Space, end_of_all(text, 0, char::is_whitespace)),
        ('-', '-') => Scanned::new(TokenKind::Comment, end_of_all(text, 0, |c| c != '\n')),
        ('/', '*') => delimited(TokenKind::Comment, end_of_next(text, 2, "*/")),
        ('\'', _) => delimited(TokenKind::String, end_of_quoted(text, 0)),
        ('"' | '`', _) => delimited(TokenKind::Quoted, end_of_quoted(text, 0)),
        ('[', _) => delimited(TokenKind::Quoted, end_of_next(text, 1, "]")),
        ('x' | 'X', '\'') => delimited(TokenKind::Blob, end_of_quoted(text, 1)),
        ('{', '{') => delimited(TokenKind::Tag, end_of_tag(text, b"}}")),
        ('{', '%') => delimited(TokenKind::Tag, end_of_tag(text, b"%}")),
        ('{', '#') => delimited(TokenKind::Tag, end_of_next(text, 2, "#}")),
        ('0'..='9', _) | ('.', '0'..='9') => Scanned::new(TokenKind::Number, end_of_number(text)),
        ('?', _) => Scanned::new(TokenKind::Parameter, end_of_all(text, 1, |c| c.is_ascii_digit())),
        (':' | '@' | '$', c) if is_word_char(c) => {
            Scanned::new(TokenKind::Parameter, end_of_all(text, 1, is_word_char))
        }
        (c, _) if is_word_char(c) => Scanned::new(TokenKind::Word, end_of_all(text, 0, is_word_char)),
        _ => {
            let long = LONG_SYMBOLS.iter().find(|symbol| text.starts_with(**symbol));
            Scanned::new(TokenKind::Symbol, long.map_or(first.len_utf8(), |symbol| symbol.len()))
        }
    })
}

pub(crate) fn is_curly_quote(c: char) -> bool {
    matches!(c, '‘' | '’' | '“' | '”' | '„' | '«' | '»')
}

pub(super) fn is_word_char(c: char) -> bool {
    if c.is_ascii() {
        c.is_ascii_alphanumeric() || matches!(c, '_' | '$')
    } else {
        !c.is_whitespace() && !is_curly_quote(c)
    }
}

/// The end of the characters from `start` on that all pass a test.
fn end_of_all(text: &str, start: usize, test: fn(char) -> bool) -> usize {
    text[start..].find(|c| !test(c)).map_or(text.len(), |length| start + length)
}

/// The end of the first `delimiter` from `start` on.
pub(super) fn end_of_next(text: &str, start: usize, delimiter: &str) -> Option<usize> {
    Some(start + text[start..].find(delimiter)? + delimiter.len())
}

/// The end of the quoted text that opens at `open`, in which a doubled quote stands for itself.
fn end_of_quoted(text: &str, open: usize) -> Option<usize> {
    let quote = char::from(text.as_bytes()[open]);
    let mut end = open;
    while text[end..].starts_with(quote) {
        end += text[end + 1..].find(quote)? + 2;
    }
    Some(end)
}

/// The end of a template tag, which a `close` inside one of its strings does not end.
fn end_of_tag(text: &str, close: &[u8]) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = 2;
    let mut open_quote = None;
    loop {
        match (open_quote, *bytes.get(at)?) {
            (None, _) if bytes[at..].starts_with(close) => return Some(at + close.len()),
            (None, quote @ (b'\'' | b'"')) => open_quote = Some(quote),
            (Some(_), b'\\') => at += 1,
            (Some(quote), byte) if quote == byte => open_quote = None,
            _ => {}
        }
        at += 1;
    }
}

fn end_of_number(text: &str) -> usize {
    let bytes = text.as_bytes();
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let is_in_number = |at: usize| match bytes[at] {
        b'+' | b'-' => !is_hex && matches!(bytes[at - 1], b'e' | b'E'),
        byte => byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_'),
    };
    (1..bytes.len()).find(|at| !is_in_number(*at)).unwrap_or(bytes.len())
}
