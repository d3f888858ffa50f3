//! What every parser here takes and returns. Its input is the rest of the job file, so an offset is found from that.

use nom::error::{ErrorKind, ParseError};
use nom::{IResult, Offset};

use crate::base::diagnostic::Diagnostic;
use crate::base::span::{Span, Spanned};
use crate::dialect::Dialect;

/// The whole job file, which spans point into.
#[derive(Clone, Copy)]
pub struct ParseContext<'a> {
    pub text: &'a str,
    pub dialect: Dialect,
}

impl ParseContext<'_> {
    pub fn offset(self, input: Input) -> usize {
        self.text.offset(input)
    }

    /// A value that was read from `input`, and left `rest`. Its span leaves out the spaces before it.
    pub fn spanned<T>(self, input: Input, rest: Input, value: T) -> Spanned<T> {
        Spanned { value, span: Span::new(self.offset(skip_spaces(input)), self.offset(rest)) }
    }
}

pub type Input<'a> = &'a str;

/// The rest of the input, and what was read before it.
pub type Parsed<'a, T> = IResult<Input<'a>, T, SyntaxError<'a>>;

/// A diagnostic about the word at the start of `at`.
#[derive(Debug)]
pub struct SyntaxError<'a> {
    pub at: Input<'a>,
    pub diagnostic: Box<Diagnostic>,
}

impl<'a> ParseError<Input<'a>> for SyntaxError<'a> {
    fn from_error_kind(at: Input<'a>, _: ErrorKind) -> Self {
        Self { at, diagnostic: Box::new(Diagnostic::error("this is not understood")) }
    }

    fn append(_: Input<'a>, _: ErrorKind, other: Self) -> Self {
        other
    }
}

/// An error that no other reading of the clause can put right.
pub fn fail(at: Input, diagnostic: Diagnostic) -> nom::Err<SyntaxError> {
    nom::Err::Failure(SyntaxError { at: skip_spaces(at), diagnostic: Box::new(diagnostic) })
}

/// An error after which another reading of the clause may be tried.
pub fn expected<'a>(at: Input<'a>, what: &str) -> nom::Err<SyntaxError<'a>> {
    let diagnostic = Box::new(Diagnostic::error(format!("expected {what}")));
    nom::Err::Error(SyntaxError { at: skip_spaces(at), diagnostic })
}

/// Skips white space, but not the end of a line.
pub fn skip_spaces(input: Input) -> Input {
    input.trim_start_matches(|c: char| c.is_whitespace() && c != '\n')
}
