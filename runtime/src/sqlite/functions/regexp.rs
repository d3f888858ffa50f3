//! `REGEXP`, with the answer of the `sqlite3` shell or an error.
//!
//! The shell's dialect is small, and reads much of what it shares with others in its own way. So a pattern is parsed
//! as the shell parses it, and written anew for the `regex` crate. Where the shell does what no one could have meant,
//! as with `a*?` or `a$b?`, the pattern is an error.

#![expect(unsafe_code, reason = "rusqlite's way to a function's connection is unsafe")]

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Chars;

use regex::Regex;
use rusqlite::functions::Context;
use rusqlite::types::ValueRef;
use rusqlite::{Error, Result};

const DEEPEST_GROUP: usize = 50;

/// The error says what is wrong with the pattern, in words that follow it in a message.
type Translated<T> = std::result::Result<T, &'static str>;

pub fn evaluate(call: &Context) -> Result<Option<bool>> {
    let Some(pattern) = text_argument(call, 0)? else { return Ok(None) };
    let regex = call.get_or_create_aux(0, |_| compile(&pattern))?;
    Ok(text_argument(call, 1)?.map(|text| regex.is_match(&text)))
}

/// An argument as the shell reads it: as text, and only up to a NUL.
fn text_argument<'a>(call: &'a Context, index: usize) -> Result<Option<Cow<'a, str>>> {
    Ok(Some(match call.get_raw(index) {
        ValueRef::Null => return Ok(None),
        ValueRef::Integer(int) => Cow::Owned(int.to_string()),
        ValueRef::Text(bytes) => decode(bytes),
        other => {
            // SAFETY: the connection is only used within this call, on its own thread.
            let db = unsafe { call.get_connection() }?;
            let read = |row: &rusqlite::Row| match row.get_ref(0)? {
                ValueRef::Text(bytes) => Ok(decode(bytes).into_owned()),
                _ => Ok::<_, Error>(String::new()),
            };
            Cow::Owned(db.query_row("SELECT CAST(? AS TEXT)", [other], read)?)
        }
    }))
}

/// To the shell, a sequence that is shaped like UTF-8 but stands for no character is one U+FFFD, and so is any
/// other stray byte.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let mut rest = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    if let Ok(text) = str::from_utf8(rest) {
        return Cow::Borrowed(text);
    }
    let mut text = String::new();
    while let Some(first) = rest.first() {
        let length = first.leading_ones() as usize;
        let is_whole = (2..=4).contains(&length)
            && rest.get(1..length).is_some_and(|tail| tail.iter().all(|byte| byte.leading_ones() == 1));
        let (sequence, after) = rest.split_at(if is_whole { length } else { 1 });
        text += str::from_utf8(sequence).unwrap_or("\u{fffd}");
        rest = after;
    }
    Cow::Owned(text)
}

fn compile(pattern: &str) -> std::result::Result<Regex, String> {
    let translated = translate(pattern).map_err(|reason| format!("the REGEXP pattern `{pattern}` {reason}"))?;
    Regex::new(&translated).map_err(|_| format!("the REGEXP pattern `{pattern}` is too large"))
}

fn translate(pattern: &str) -> Translated<String> {
    let mut translator = Translator { chars: pattern.chars().peekable(), depth: 0 };
    // The first `^` anchors every alternative.
    let anchor = if translator.consume('^') { "^" } else { "" };
    let body = translator.alternatives()?;
    if translator.chars.next().is_some() {
        return Err("has a `)` that nothing opened");
    }
    Ok(format!("(?s){anchor}(?:{})", body.regex))
}

/// A translated part of a pattern.
#[derive(Default)]
struct Fragment {
    regex: String,
    /// Whether it has a `$`. That uses up the end of the text, after which the shell matches nothing more.
    has_end_anchor: bool,
}

struct Translator<'a> {
    chars: Peekable<Chars<'a>>,
    depth: usize,
}

impl Translator<'_> {
    fn consume(&mut self, wanted: char) -> bool {
        self.chars.next_if_eq(&wanted).is_some()
    }

    fn alternatives(&mut self) -> Translated<Fragment> {
        let mut all = self.sequence()?;
        while self.consume('|') {
            let next = self.sequence()?;
            all.regex += &format!("|{}", next.regex);
            all.has_end_anchor |= next.has_end_anchor;
        }
        Ok(all)
    }

    fn sequence(&mut self) -> Translated<Fragment> {
        let mut sequence = Fragment::default();
        while let Some(first) = self.chars.next_if(|c| !matches!(c, '|' | ')')) {
            if sequence.has_end_anchor {
                return Err("goes on after a `$`");
            }
            let atom = self.atom(first)?;
            let mut repetition = if atom.has_end_anchor { String::new() } else { self.repetition()? };
            // The shell has no lazy repetition: its `?` undoes the `+`.
            if repetition == "+" && first != '(' && self.consume('?') {
                repetition.clear();
            }
            sequence.regex += &format!("(?:{}){repetition}", atom.regex);
            sequence.has_end_anchor = atom.has_end_anchor;
        }
        Ok(sequence)
    }

    fn atom(&mut self, first: char) -> Translated<Fragment> {
        let regex = match first {
            '(' => return self.group(),
            '$' => return Ok(Fragment { regex: "$".to_owned(), has_end_anchor: true }),
            '*' | '+' | '?' | '{' => return Err("repeats nothing, or repeats twice; put the first in parentheses"),
            '^' => "^".to_owned(),
            '.' if self.consume('*') => ".*".to_owned(),
            '.' => ".".to_owned(),
            '[' => self.class()?,
            '\\' => match self.named_class() {
                Some(class) => class.to_owned(),
                None => literal(self.escaped()?)?,
            },
            c => literal(c)?,
        };
        Ok(Fragment { regex, has_end_anchor: false })
    }

    fn group(&mut self) -> Translated<Fragment> {
        if self.depth == DEEPEST_GROUP {
            return Err("is nested too deeply");
        }
        self.depth += 1;
        let inside = self.alternatives()?;
        self.depth -= 1;
        if self.consume(')') { Ok(inside) } else { Err("has a `(` that is not closed") }
    }

    fn repetition(&mut self) -> Translated<String> {
        if let Some(sign) = self.chars.next_if(|c| matches!(c, '*' | '+' | '?')) {
            return Ok(sign.to_string());
        }
        if !self.consume('{') {
            return Ok(String::new());
        }
        let least = self.count()?;
        let most = if self.consume(',') { self.count()? } else { least };
        if !self.consume('}') {
            return Err("has a `{` that is not closed");
        }
        match (least, most) {
            (0, 0) => Err("has a count of zero"),
            (_, 0) => Ok(format!("{{{least},}}")),
            _ if most < least => Err("has its counts the wrong way round"),
            _ => Ok(format!("{{{least},{most}}}")),
        }
    }

    /// Reads a count of repetitions, which is zero if there are no digits.
    fn count(&mut self) -> Translated<u16> {
        let digits: String = std::iter::from_fn(|| self.chars.next_if(char::is_ascii_digit)).collect();
        if digits.is_empty() { Ok(0) } else { digits.parse().map_err(|_| "is too large") }
    }

    /// The first member may be a `]`, and a `-` after a member always makes a range, even with the last `]`.
    fn class(&mut self) -> Translated<String> {
        let is_negated = self.consume('^');
        let mut members = String::new();
        loop {
            if self.chars.clone().take(2).eq("[:".chars()) {
                return Err("has a POSIX class, which the sqlite3 shell lacks");
            }
            let low = self.member()?;
            let high = if self.consume('-') { self.member()? } else { low };
            if low <= high {
                members += &format!("{}-{}", code_point(low), code_point(high));
            }
            if self.consume(']') {
                break;
            }
        }
        if members.is_empty() {
            // The `regex` crate has no empty class, so these match any character and none.
            return Ok(if is_negated { "." } else { r"[^\s\S]" }.to_owned());
        }
        Ok(if is_negated { format!("[^{members}]") } else { format!("[{members}]") })
    }

    fn member(&mut self) -> Translated<char> {
        match self.chars.next() {
            Some('\\') => self.escaped(),
            Some(c) => Ok(c),
            None => Err("has a `[` that is not closed; a `-` in one must come first"),
        }
    }

    /// Reads a class such as `\d`, after its backslash. These match only ASCII.
    fn named_class(&mut self) -> Option<&'static str> {
        let class = match self.chars.peek()? {
            'b' => r"(?-u:\b)",
            'd' => "[[:digit:]]",
            'D' => "[[:^digit:]]",
            's' => "[[:space:]]",
            'S' => "[[:^space:]]",
            'w' => "[[:word:]]",
            'W' => "[[:^word:]]",
            _ => return None,
        };
        self.chars.next();
        Some(class)
    }

    /// Reads an escaped character, after its backslash.
    fn escaped(&mut self) -> Translated<char> {
        const UNKNOWN: &str = "has a `\\` escape that the sqlite3 shell lacks";
        Ok(match self.chars.next().ok_or(UNKNOWN)? {
            'a' => '\x07',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'x' => self.hexadecimal(2).ok_or(UNKNOWN)?,
            'u' => self.hexadecimal(4).ok_or(UNKNOWN)?,
            c if r"\()*.+?[$^{|}]".contains(c) => c,
            _ => return Err(UNKNOWN),
        })
    }

    /// The shell takes a NUL for the end of the text.
    fn hexadecimal(&mut self, digits: usize) -> Option<char> {
        let mut number = 0;
        for _ in 0..digits {
            number = number * 16 + self.chars.next()?.to_digit(16)?;
        }
        char::from_u32(number).filter(|c| *c != '\0')
    }
}

/// Whether the shell matches a U+FFFD with a stray byte depends on where in the pattern it stands.
fn literal(c: char) -> Translated<String> {
    if c == '\u{fffd}' { Err("has U+FFFD or is not UTF-8; write [\\ufffd]") } else { Ok(code_point(c)) }
}

fn code_point(c: char) -> String {
    format!("\\x{{{:x}}}", u32::from(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_means_what_it_does_in_the_shell() {
        for (text, pattern, is_match) in [
            ("&", "[a&&b]", true),
            ("[", "[][]", true),
            ("aa", "^a{,2}$", true),
            ("aaa", "^a{2,0}$", true),
            ("xb", "^a|b", false),
            ("aa", "^a+?$", false),
            ("a,b", "(^|,)b(,|$)", true),
            ("é", r"\w", false),
            ("a\nb", "a.*?b", true),
            ("b", "[c-a]", false),
        ] {
            assert_eq!(compile(pattern).unwrap().is_match(text), is_match, "{pattern}");
        }
    }

    #[test]
    fn what_the_shell_lacks_or_misreads_is_an_error() {
        let deep = "(".repeat(100_000);
        for pattern in ["(?i)a", r"[\d]", "[[:alpha:]]", "[a-]", "a*?", "a$b?", "a{0}", "a{3,2}", r"\x00", "a)", &deep]
        {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn text_ends_at_a_nul_and_stray_bytes_count_as_characters() {
        assert_eq!(decode(b"a\xe9b\xe2\x82\xc0\x80\0c"), "a\u{fffd}b\u{fffd}\u{fffd}\u{fffd}");
    }
}
