//! The tokens of SQL, and template tags. Total: every byte of any text belongs to exactly one token.

use crate::base::diagnostic::Diagnostic;
use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::dialect::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Space,
    Comment,
    /// A keyword or a bare name.
    Word,
    /// A name in quotes, brackets or backticks.
    Quoted,
    String,
    Blob,
    Number,
    Parameter,
    Symbol,
    /// `{{ … }}`, `{% … %}` or `{# … #}`.
    Tag,
    /// A string, name, comment or tag that runs to the end of the text.
    Unclosed,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
}

impl Token<'_> {
    /// Whether this is the keyword or symbol, in any letter case.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.kind, Kind::Space | Kind::Comment)
    }

    /// Whether this can be a name. SQLite takes a string for one where nothing else fits.
    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Quoted | Kind::String)
    }
}

impl Dialect {
    /// The name that a token spells, as the catalog has it.
    pub(crate) fn name(self, token: Token) -> String {
        if self.is_postgres() && token.kind == Kind::Word {
            token.text.to_ascii_lowercase()
        } else {
            unquote(token.text)
        }
    }

    pub fn tokens(self, text: &str) -> impl Iterator<Item = Token<'_>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let special = if self.is_postgres() { next_of_postgres(&text[..start], &text[start..]) } else { None };
            let (kind, length) = special.or_else(|| next(&text[start..]))?;
            let span = Span::new(start, start + length);
            start = span.end;
            Some(Token { kind, text: span.of(text), span })
        })
    }

    /// The tokens of part of a text, without spaces and comments. Their spans point into the whole text.
    pub fn significant(self, text: &str, part: Span) -> Vec<Token<'_>> {
        let shift = |span: Span| Span::new(span.start + part.start, span.end + part.start);
        let tokens = self.tokens(part.of(text)).filter(|token| !token.is_blank());
        tokens.map(|token| Token { span: shift(token.span), ..token }).collect()
    }

    /// The offset of the first `}` that nothing opened; or else of whatever was left open and hides it.
    pub(crate) fn block_end(self, text: &str) -> Result<usize, Option<usize>> {
        let mut depth = 0_usize;
        for token in self.tokens(text) {
            match (token.kind, token.text) {
                (Kind::Unclosed, _) => return Err(Some(token.span.start)),
                (Kind::Symbol, "{") => depth += 1,
                (Kind::Symbol, "}") if depth == 0 => return Ok(token.span.start),
                (Kind::Symbol, "}") => depth -= 1,
                _ => {}
            }
        }
        Err(None)
    }
}

pub(crate) fn is_curly_quote(c: char) -> bool {
    matches!(c, '‘' | '’' | '“' | '”' | '„' | '«' | '»')
}

pub(crate) fn curly_quote() -> Diagnostic {
    Diagnostic::error("this is a curly quote, as word processors type it").help("use the straight ' or \"")
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !(c.is_ascii() || c.is_whitespace() || is_curly_quote(c))
}

fn next(text: &str) -> Option<(Kind, usize)> {
    let first = text.chars().next()?;
    let second = text[first.len_utf8()..].chars().next().unwrap_or('\0');
    let run =
        |from: usize, part: fn(char) -> bool| text[from..].find(|c| !part(c)).map_or(text.len(), |end| from + end);
    let closed = |kind, end: Option<usize>| end.map_or((Kind::Unclosed, text.len()), |end| (kind, end));
    let through = |from: usize, close: &str| text[from..].find(close).map(|at| from + at + close.len());
    Some(match (first, second) {
        (c, _) if c.is_whitespace() => (Kind::Space, run(0, char::is_whitespace)),
        ('-', '-') => (Kind::Comment, run(0, |c| c != '\n')),
        ('/', '*') => closed(Kind::Comment, through(2, "*/")),
        ('\'', _) => closed(Kind::String, quoted(text, 0)),
        ('"' | '`', _) => closed(Kind::Quoted, quoted(text, 0)),
        ('[', _) => closed(Kind::Quoted, through(1, "]")),
        ('x' | 'X', '\'') => closed(Kind::Blob, quoted(text, 1)),
        ('{', '{') => closed(Kind::Tag, tag(text, b"}}")),
        ('{', '%') => closed(Kind::Tag, tag(text, b"%}")),
        ('{', '#') => closed(Kind::Tag, through(2, "#}")),
        ('0'..='9', _) | ('.', '0'..='9') => (Kind::Number, number(text)),
        ('?', _) => (Kind::Parameter, run(1, |c| c.is_ascii_digit())),
        (':' | '@' | '$', c) if is_word(c) => (Kind::Parameter, run(1, is_word)),
        (c, _) if is_word(c) => (Kind::Word, run(0, is_word)),
        _ => {
            let long = ["->>", "->", "||", "<=", ">=", "<>", "!=", "==", "<<", ">>"];
            (Kind::Symbol, long.iter().find(|symbol| text.starts_with(**symbol)).map_or(first.len_utf8(), |s| s.len()))
        }
    })
}

/// The next token, where PostgreSQL reads it otherwise than SQLite.
fn next_of_postgres(before: &str, text: &str) -> Option<(Kind, usize)> {
    let bytes = text.as_bytes();
    let closed = |kind, end: Option<usize>| end.map_or((Kind::Unclosed, text.len()), |end| (kind, end));
    Some(match (*bytes.first()?, bytes.get(1).copied().unwrap_or_default()) {
        (b'-', b'-') => (Kind::Comment, text.find(['\n', '\r']).unwrap_or(text.len())),
        (b'/', b'*') => closed(Kind::Comment, nested_comment(bytes)),
        (b'e' | b'E', b'\'') => closed(Kind::String, escaped(bytes)),
        (b'$', b'0'..=b'9') => return None,
        (b'$', _) => {
            let tag = &text[..text[1..].find(|c| c == '$' || !is_word(c))? + 1];
            let delimiter = text.get(..=tag.len()).filter(|delimiter| delimiter.ends_with('$'))?;
            closed(Kind::String, text[delimiter.len()..].find(delimiter).map(|at| at + 2 * delimiter.len()))
        }
        (b':', b':') => (Kind::Symbol, 2),
        // The colon of a slice, as in `a[1:n]`.
        (b':', _) if before.ends_with(|c| is_word(c) || c == ')') => (Kind::Symbol, 1),
        (b'[', _) => (Kind::Symbol, 1),
        _ => (Kind::Symbol, operator(bytes)?),
    })
}

fn nested_comment(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

/// The end of an `E'…'` string.
fn escaped(bytes: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match (*bytes.get(at)?, bytes.get(at + 1)) {
            (b'\\', _) | (b'\'', Some(b'\'')) => at += 2,
            (b'\'', _) => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// The length of a PostgreSQL operator, which only ends in a sign if it has a character that SQL's own lack.
fn operator(bytes: &[u8]) -> Option<usize> {
    const LONGEST: usize = 63;
    let goes_on = |at: &usize| {
        b"+-*/<>=~!@#%^&|`?".contains(&bytes[*at]) && !matches!(bytes.get(*at..at + 2), Some(b"--" | b"/*"))
    };
    let mut length = (0..bytes.len().min(LONGEST)).take_while(goes_on).count();
    while length > 1
        && b"+-".contains(&bytes[length - 1])
        && bytes[..length].iter().all(|byte| b"+-*/<>=".contains(byte))
    {
        length -= 1;
    }
    (length > 0).then_some(length)
}

/// The end of the quoted text that opens at `open`, in which a doubled quote stands for itself.
fn quoted(text: &str, open: usize) -> Option<usize> {
    let quote = char::from(text.as_bytes()[open]);
    let mut end = open;
    while text[end..].starts_with(quote) {
        end += text[end + 1..].find(quote)? + 2;
    }
    Some(end)
}

fn tag(text: &str, close: &[u8]) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut quote) = (2, None);
    loop {
        match (quote, *bytes.get(at)?) {
            (None, _) if bytes[at..].starts_with(close) => return Some(at + close.len()),
            (None, byte @ (b'\'' | b'"')) => quote = Some(byte),
            (Some(_), b'\\') => at += 1,
            (Some(open), byte) if open == byte => quote = None,
            _ => {}
        }
        at += 1;
    }
}

fn number(text: &str) -> usize {
    let bytes = text.as_bytes();
    let hex = text.starts_with("0x") || text.starts_with("0X");
    let signs_exponent = |at: usize| !hex && matches!(bytes[at], b'+' | b'-') && matches!(bytes[at - 1], b'e' | b'E');
    (1..bytes.len())
        .find(|at| !(bytes[*at].is_ascii_alphanumeric() || matches!(bytes[*at], b'.' | b'_') || signs_exponent(*at)))
        .unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_and_comments_are_single_tokens() {
        let text = "0xFE+1e-3 x'0a' 'it''s -- }' \"a\"\"b\" [c d] /* ; */ a->>'b' -- z";
        let found: Vec<_> =
            Dialect::Sqlite.tokens(text).filter(|token| token.kind != Kind::Space).map(|token| token.text).collect();
        let wanted =
            ["0xFE", "+", "1e-3", "x'0a'", "'it''s -- }'", "\"a\"\"b\"", "[c d]", "/* ; */", "a", "->>", "'b'", "-- z"];
        assert_eq!(found, wanted);
    }

    #[test]
    fn postgres_has_tokens_of_its_own() {
        let text = r"$a$ ' $$ } $a$ E'\'}' /* /* } */ */ x::int[] y[1:n] j?|k 1*-2 :id";
        let found: Vec<_> =
            Dialect::Postgres.tokens(text).filter(|token| token.kind != Kind::Space).map(|token| token.text).collect();
        let wanted = r"$a$ ' $$ } $a$,E'\'}',/* /* } */ */,x,::,int,[,],y,[,1,:,n,],j,?|,k,1,*,-,2,:id";
        assert_eq!(found.join(","), wanted);
    }

    #[test]
    fn a_block_ends_at_the_first_unmatched_brace() {
        assert_eq!(Dialect::Sqlite.block_end("a = '}' AND b = {{ x }}} c }"), Ok(23));
        assert_eq!(Dialect::Sqlite.block_end("-- }\n{# it's #}}"), Ok(15));
        assert_eq!(Dialect::Sqlite.block_end("a = 'b }"), Err(Some(4)));
    }
}
