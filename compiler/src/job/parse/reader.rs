//! Reads a job file clause by clause. A bad clause is reported and skipped, so that one pass shows every independent
//! mistake.

use super::atoms::{is_comment, skip_blank, word};
use super::input::{Input, ParseContext, Parsed, SyntaxError, fail, skip_spaces};
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::lexer;

pub struct ClauseReader<'a> {
    pub file: ParseContext<'a>,
    pub errors: Vec<Diagnostic>,
}

impl<'a> ClauseReader<'a> {
    /// Reads one clause and the end of its line, or records why not. Returns the start of the next clause.
    pub fn line(&mut self, input: Input<'a>, clause: impl FnOnce(&mut Self, Input<'a>) -> Parsed<'a, ()>) -> Input<'a> {
        let rest = match clause(self, input).and_then(|(rest, ())| line_end(rest)) {
            Ok((rest, ())) => rest,
            Err(error) => {
                self.errors.push(diagnose(self.file, error));
                skip_clause(self.file.dialect, input)
            }
        };
        skip_blank(rest)
    }

    pub fn has_too_many_errors(&self) -> bool {
        self.errors.len() >= limits::ERRORS
    }
}

fn line_end(input: Input) -> Parsed<()> {
    let rest = skip_spaces(input);
    if rest.is_empty() || rest.starts_with(['\n', '}']) || is_comment(rest) {
        return Ok((rest, ()));
    }
    Err(fail(rest, Diagnostic::error("expected the end of the line").help("write one clause to a line")))
}

/// Skips a clause that could not be read, with any block that belongs to it. It always skips something.
fn skip_clause(dialect: Dialect, input: Input) -> Input {
    let mut rest = &input[input.chars().next().map_or(0, char::len_utf8)..];
    loop {
        rest = rest.trim_start_matches(|c| !matches!(c, '\n' | '{' | '}' | '#'));
        let Some(inside) = skip_blank(rest).strip_prefix('{') else { return rest };
        rest = &inside[dialect.block_end(inside).map_or(inside.len(), |end| end + 1)..];
    }
}

/// Gives an error the span of the word or character that it is about, unless it has a span already.
fn diagnose(file: ParseContext, error: nom::Err<SyntaxError>) -> Diagnostic {
    let (nom::Err::Error(error) | nom::Err::Failure(error)) = error else {
        return Diagnostic::error("the file ends too early");
    };
    let start = file.offset(error.at);
    let first = error.at.chars().next().filter(|c| *c != '\n');
    if let Some(curly) = first.filter(|c| lexer::is_curly_quote(*c)) {
        return lexer::curly_quote().at(Span::new(start, start + curly.len_utf8()));
    }
    let length = word(error.at).map_or(first.map_or(0, char::len_utf8), |(_, word)| word.len());
    let span = error.diagnostic.span.unwrap_or(Span::new(start, start + length));
    error.diagnostic.at(span)
}
