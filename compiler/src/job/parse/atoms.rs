//! The words, numbers and blocks that clauses are made of. Each skips the spaces before it, but never a line's end.

use std::time::Duration;

use nom::bytes::complete::{take_while, take_while1};
use nom::character::complete::{char, digit1};
use nom::combinator::{opt, recognize};
use nom::error::{ErrorKind, ParseError};
use nom::multi::many0;
use nom::sequence::preceded;
use nom::{IResult, Offset, Parser};

use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::span::{Span, Spanned};
use crate::dialect::Dialect;
use crate::sql::TableName;
use crate::sql::lexer::{self, UnclosedBlock};

/// The whole job file, which spans point into.
#[derive(Clone, Copy)]
pub struct File<'a> {
    pub text: &'a str,
    pub dialect: Dialect,
}

impl File<'_> {
    pub fn offset(self, input: Input) -> usize {
        self.text.offset(input)
    }
}

pub type Input<'a> = &'a str;
pub type Parsed<'a, T> = IResult<Input<'a>, T, Failure<'a>>;

/// A diagnostic about the word at the start of `at`.
#[derive(Debug)]
pub struct Failure<'a> {
    at: Input<'a>,
    diagnostic: Box<Diagnostic>,
}

impl<'a> ParseError<Input<'a>> for Failure<'a> {
    fn from_error_kind(at: Input<'a>, _: ErrorKind) -> Self {
        Self { at, diagnostic: Box::new(Diagnostic::error("this is not understood")) }
    }

    fn append(_: Input<'a>, _: ErrorKind, other: Self) -> Self {
        other
    }
}

/// An error that no other reading of the clause can mend.
pub fn fail(at: Input, diagnostic: Diagnostic) -> nom::Err<Failure> {
    nom::Err::Failure(Failure { at: skip_spaces(at), diagnostic: Box::new(diagnostic) })
}

fn expected<'a>(at: Input<'a>, what: &str) -> nom::Err<Failure<'a>> {
    let diagnostic = Box::new(Diagnostic::error(format!("expected {what}")));
    nom::Err::Error(Failure { at: skip_spaces(at), diagnostic })
}

pub fn diagnose(file: File, error: nom::Err<Failure>) -> Diagnostic {
    let (nom::Err::Error(failure) | nom::Err::Failure(failure)) = error else {
        return Diagnostic::error("the file ends too early");
    };
    let start = file.offset(failure.at);
    let first = failure.at.chars().next().filter(|c| *c != '\n');
    if let Some(curly) = first.filter(|c| lexer::is_curly_quote(*c)) {
        return lexer::curly_quote().at(Span::new(start, start + curly.len_utf8()));
    }
    let length = word(failure.at).map_or(first.map_or(0, char::len_utf8), |(_, word)| word.len());
    let span = failure.diagnostic.span.unwrap_or(Span::new(start, start + length));
    failure.diagnostic.at(span)
}

pub fn skip_spaces(input: Input) -> Input {
    input.trim_start_matches(|c: char| c.is_whitespace() && c != '\n')
}

fn is_comment(input: Input) -> bool {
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

pub fn line_end(input: Input) -> Parsed<()> {
    let rest = skip_spaces(input);
    if rest.is_empty() || rest.starts_with(['\n', '}']) || is_comment(rest) {
        return Ok((rest, ()));
    }
    Err(fail(rest, Diagnostic::error("expected the end of the line").help("write one clause to a line")))
}

/// Skips a clause that could not be read, with any block that belongs to it. Always moves on.
pub fn skip_clause(dialect: Dialect, input: Input) -> Input {
    let mut rest = &input[input.chars().next().map_or(0, char::len_utf8)..];
    loop {
        rest = rest.trim_start_matches(|c| !matches!(c, '\n' | '{' | '}' | '#'));
        let Some(inside) = skip_blank(rest).strip_prefix('{') else { return rest };
        rest = &inside[dialect.block_end(inside).map_or(inside.len(), |end| end + 1)..];
    }
}

fn word(input: Input<'_>) -> Parsed<'_, &str> {
    take_while1(|c: char| c.is_alphanumeric() || c == '_').parse(skip_spaces(input))
}

pub fn keyword<'a>(wanted: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, ()> {
    move |input| match word(input) {
        Ok((rest, word)) if word.eq_ignore_ascii_case(wanted) => Ok((rest, ())),
        _ => Err(expected(input, &format!("`{wanted}`"))),
    }
}

/// One of some words, in any letter case. `chunk` stands for `chunks`, and so on.
pub fn one_of<'a>(input: Input<'a>, what: &str, words: &[&'static str]) -> Parsed<'a, &'static str> {
    let choices = || listed(words);
    let (rest, typed) = word(input).map_err(|_| expected(input, &format!("a {what}: {}", choices())))?;
    let is = |word: &str| {
        let one = word.strip_suffix("es").filter(|one| one.ends_with("ch")).or(word.strip_suffix('s'));
        typed.eq_ignore_ascii_case(word) || one.is_some_and(|one| one.len() > 1 && typed.eq_ignore_ascii_case(one))
    };
    words.iter().find(|word| is(word)).map(|word| (rest, *word)).ok_or_else(|| {
        let error = Diagnostic::error(format!("unknown {what} `{typed}`"));
        fail(input, error.help(format!("write one of {}", choices())).suggest(typed, words))
    })
}

pub fn symbol<'a>(wanted: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, ()> {
    move |input| match skip_spaces(input).strip_prefix(wanted) {
        Some(rest) => Ok((rest, ())),
        None => Err(expected(input, &format!("`{wanted}`"))),
    }
}

/// One or more items with commas between them.
pub fn commas<'a, T>(input: Input<'a>, item: impl Fn(Input<'a>) -> Parsed<'a, T>) -> Parsed<'a, Vec<T>> {
    (&item, many0(preceded(symbol(","), nom::combinator::cut(&item))))
        .map(|(first, more)| std::iter::once(first).chain(more).collect())
        .parse(input)
}

fn spanned<T>(file: File, from: Input, rest: Input, value: T) -> Spanned<T> {
    Spanned { value, span: Span::new(file.offset(skip_spaces(from)), file.offset(rest)) }
}

/// The name of a job, step or parameter.
pub fn name<'a>(file: File<'a>, what: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, Spanned<String>> {
    move |input| {
        let (rest, name) =
            recognize((word, many0((char('-'), take_while1(|c: char| c.is_alphanumeric() || c == '_')))))
                .parse(skip_spaces(input))
                .map_err(|_| expected(input, what))?;
        Ok((rest, spanned(file, input, rest, name.to_owned())))
    }
}

/// A name as SQL writes it, quoted or not.
pub fn sql_name<'a>(file: File<'a>) -> impl Fn(Input<'a>) -> Parsed<'a, Spanned<String>> {
    move |input| {
        let start = skip_spaces(input);
        match file.dialect.tokens(start).next() {
            Some(token) if token.is_identifier() => {
                let rest = &start[token.span.end..];
                Ok((rest, spanned(file, input, rest, file.dialect.name(token))))
            }
            _ => Err(expected(input, "a name")),
        }
    }
}

pub fn table<'a>(file: File<'a>) -> impl Fn(Input<'a>) -> Parsed<'a, TableName> {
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

/// Text in single or double quotes, on one line. A doubled quote, or one after a backslash, stands for itself.
pub fn quoted<'a>(file: File<'a>, what: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, Spanned<String>> {
    move |input| {
        let mut chars = skip_spaces(input).chars();
        let quote = chars.next().filter(|c| matches!(c, '"' | '\'')).ok_or_else(|| expected(input, what))?;
        let mut value = String::new();
        while let Some(c) = chars.next().filter(|c| *c != '\n') {
            if (c == quote || c == '\\') && chars.as_str().starts_with(quote) {
                value.extend(chars.next());
            } else if c == quote {
                return Ok((chars.as_str(), spanned(file, input, chars.as_str(), value)));
            } else {
                value.push(c);
            }
        }
        Err(fail(input, Diagnostic::error("this quote is never closed").help(format!("end the text with {quote}"))))
    }
}

/// `{ SQL }`, which may open on a later line. Gives the span between the braces.
pub fn block<'a>(file: File<'a>) -> impl Fn(Input<'a>) -> Parsed<'a, Span> {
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

fn digits(input: Input<'_>) -> Parsed<'_, &str> {
    recognize((digit1, take_while(|c: char| c.is_ascii_digit() || c == '_'))).parse(input)
}

/// A whole number in a range.
pub fn count<'a>(least: u64, most: u64) -> impl Fn(Input<'a>) -> Parsed<'a, u64> {
    move |input| {
        let (rest, digits) = digits(skip_spaces(input)).map_err(|_| expected(input, "a whole number"))?;
        if rest.starts_with([',', '.']) && rest[1..].starts_with(|c: char| c.is_ascii_digit()) {
            let help = "group digits with `_`, as in 10_000";
            return Err(fail(input, Diagnostic::error("expected a whole number").help(help)));
        }
        let number = digits.replace('_', "").parse().ok().filter(|number| (least..=most).contains(number));
        let error = || Diagnostic::error("this number is out of range").help(format!("write {least} to {most}"));
        Ok((rest, number.ok_or_else(|| fail(input, error()))?))
    }
}

pub fn decimal(input: Input) -> Parsed<f64> {
    let error = || expected(input, "a number");
    let (rest, number) =
        recognize((digits, opt((char('.'), digits)))).parse(skip_spaces(input)).map_err(|_| error())?;
    Ok((rest, number.replace('_', "").parse().map_err(|_| error())?))
}

pub fn duration(input: Input) -> Parsed<Duration> {
    const LONGEST_SECONDS: f64 = 366.0 * 86_400.0;
    let (rest, number) = decimal(input).map_err(|_| expected(input, "a duration, such as 50ms or 10m"))?;
    let (rest, unit) = one_of(rest, "unit of time", &["ms", "s", "m", "h"])?;
    let seconds = match unit {
        "ms" => number / 1_000.0,
        "s" => number,
        "m" => number * 60.0,
        _ => number * 3_600.0,
    };
    if seconds > LONGEST_SECONDS {
        return Err(fail(input, Diagnostic::error("this duration is longer than a year")));
    }
    Ok((rest, Duration::from_micros((seconds * 1e6).round() as u64)))
}

pub fn size(input: Input) -> Parsed<u64> {
    let (rest, number) = decimal(input).map_err(|_| expected(input, "a size, such as 64MB"))?;
    let (rest, unit) = one_of(rest, "unit of size", &["KB", "MB", "GB"])?;
    let shift = match unit {
        "KB" => 10,
        "MB" => 20,
        _ => 30,
    };
    Ok((rest, (number * f64::from(1 << shift)) as u64))
}
