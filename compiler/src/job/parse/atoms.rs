//! The words, names and blocks that clauses are made of. Each skips the spaces before it, but never a line's end.

use nom::Parser;
use nom::bytes::complete::take_while1;
use nom::character::complete::char;
use nom::combinator::{cut, opt, recognize};
use nom::multi::many0;
use nom::sequence::preceded;

use super::input::{Input, ParseContext, Parsed, expected, fail, skip_spaces};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::span::{Span, Spanned};
use crate::sql::TableName;
use crate::sql::lexer::{UnclosedBlock, is_curly_quote};

pub fn is_comment(input: Input) -> bool {
    input.starts_with('#') || input.starts_with("--")
}

/// Skips spaces, comments and empty lines.
pub fn skip_blank(mut input: Input) -> Input {
    input = input.trim_start();
    while is_comment(input) {
        input = input.trim_start_matches(|c| c != '\n').trim_start();
    }
    input
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub fn word(input: Input<'_>) -> Parsed<'_, &str> {
    take_while1(is_word_char).parse(skip_spaces(input))
}

pub fn keyword<'a>(wanted: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, ()> {
    move |input| match word(input) {
        Ok((rest, word)) if word.eq_ignore_ascii_case(wanted) => Ok((rest, ())),
        _ => Err(expected(input, &format!("`{wanted}`"))),
    }
}

/// One of some words, in any letter case. `what` names them in an error.
pub fn one_of<'a>(input: Input<'a>, what: &str, words: &[&'static str]) -> Parsed<'a, &'static str> {
    choice(input, what, words, |word| word)
}

/// One of some values, each of which is written as its `name`.
pub fn choice<'a, T: Copy>(input: Input<'a>, what: &str, values: &[T], name: fn(T) -> &'static str) -> Parsed<'a, T> {
    let names = || values.iter().copied().map(name);
    let (rest, typed) = word(input).map_err(|_| expected(input, &format!("a {what}: {}", listed(names()))))?;
    if let Some(value) = values.iter().find(|value| is_word_or_singular(typed, name(**value))) {
        return Ok((rest, *value));
    }
    let error = Diagnostic::error(format!("unknown {what} `{typed}`"));
    Err(fail(input, error.help(format!("write one of {}", listed(names()))).suggest(typed, names())))
}

/// `chunk` stands for `chunks` and `match` for `matches`, but `m` does not stand for `ms`.
fn is_word_or_singular(typed: &str, word: &str) -> bool {
    let singular = if word.ends_with("ches") { word.strip_suffix("es") } else { word.strip_suffix('s') };
    typed.eq_ignore_ascii_case(word)
        || singular.is_some_and(|singular| singular.len() > 1 && typed.eq_ignore_ascii_case(singular))
}

pub fn symbol<'a>(wanted: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, ()> {
    move |input| match skip_spaces(input).strip_prefix(wanted) {
        Some(rest) => Ok((rest, ())),
        None => Err(expected(input, &format!("`{wanted}`"))),
    }
}

/// One or more items with commas between them.
pub fn commas<'a, T>(input: Input<'a>, item: impl Fn(Input<'a>) -> Parsed<'a, T>) -> Parsed<'a, Vec<T>> {
    (&item, many0(preceded(symbol(","), cut(&item))))
        .map(|(first, more)| std::iter::once(first).chain(more).collect())
        .parse(input)
}

/// The name of a job, step or parameter.
pub fn name<'a>(file: ParseContext<'a>, what: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, Spanned<String>> {
    move |input| {
        let (rest, name) = recognize((word, many0((char('-'), take_while1(is_word_char)))))
            .parse(skip_spaces(input))
            .map_err(|_| expected(input, what))?;
        Ok((rest, file.spanned(input, rest, name.to_owned())))
    }
}

/// A name as SQL writes it, quoted or not.
pub fn sql_name<'a>(file: ParseContext<'a>) -> impl Fn(Input<'a>) -> Parsed<'a, Spanned<String>> {
    move |input| {
        let start = skip_spaces(input);
        match file.dialect.tokens(start).next() {
            Some(token) if token.is_identifier() => {
                let rest = &start[token.span.end..];
                Ok((rest, file.spanned(input, rest, file.dialect.name(token))))
            }
            _ => Err(expected(input, "a name")),
        }
    }
}

pub fn table<'a>(file: ParseContext<'a>) -> impl Fn(Input<'a>) -> Parsed<'a, TableName> {
    move |input| {
        let (rest, first) = sql_name(file)(input).map_err(|_| expected(input, "the name of a table"))?;
        let (rest, second) = opt(preceded(symbol("."), sql_name(file))).parse(rest)?;
        let table = match second {
            Some(name) => TableName { schema: Some(first.value), name: name.value, span: first.span.to(name.span) },
            None => TableName { schema: None, name: first.value, span: first.span },
        };
        Ok((rest, table))
    }
}

/// Whether a value starts with a quote. A curly one counts, so that it is reported and not taken for bare text.
pub fn starts_with_quote(input: Input) -> bool {
    input.starts_with(|c| matches!(c, '"' | '\'') || is_curly_quote(c))
}

/// A value without quotes, which ends before one of some characters, a comment or the end of the line. It may be empty.
pub fn bare_text<'a>(input: Input<'a>, ends: &[char]) -> &'a str {
    let line = input.split(|c| matches!(c, '\n' | '#') || ends.contains(&c)).next().unwrap_or(input);
    line.split("--").next().unwrap_or(line).trim_end()
}

/// Text in single or double quotes, on one line. A doubled quote, or one after a backslash, stands for itself.
pub fn quoted<'a>(file: ParseContext<'a>, what: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, Spanned<String>> {
    move |input| {
        let mut chars = skip_spaces(input).chars();
        let quote = chars.next().filter(|c| matches!(c, '"' | '\'')).ok_or_else(|| expected(input, what))?;
        let mut value = String::new();
        while let Some(c) = chars.next().filter(|c| *c != '\n') {
            if (c == quote || c == '\\') && chars.as_str().starts_with(quote) {
                value.extend(chars.next());
            } else if c == quote {
                return Ok((chars.as_str(), file.spanned(input, chars.as_str(), value)));
            } else {
                value.push(c);
            }
        }
        Err(fail(input, Diagnostic::error("this quote is never closed").help(format!("end the text with {quote}"))))
    }
}

/// `{ SQL }`, which may open on a later line. Gives the span between the braces.
pub fn block<'a>(file: ParseContext<'a>) -> impl Fn(Input<'a>) -> Parsed<'a, Span> {
    move |input| {
        let open = skip_blank(input);
        let inside = open.strip_prefix('{').ok_or_else(|| expected(input, "SQL in braces: `{ … }`"))?;
        let start = file.offset(inside);
        match file.dialect.block_end(inside) {
            Ok(end) => Ok((&inside[end + 1..], Span::new(start, start + end))),
            Err(UnclosedBlock::OpenToken(unclosed)) => {
                let error = Diagnostic::error("this is never closed, so its block has no end");
                let help = "close it; a quote inside a SQL string is written twice, as in 'it''s'";
                Err(fail(&inside[unclosed..], error.help(help)))
            }
            Err(UnclosedBlock::MissingBrace) => {
                Err(fail(open, Diagnostic::error("this block is never closed").help("end it with `}`")))
            }
        }
    }
}
