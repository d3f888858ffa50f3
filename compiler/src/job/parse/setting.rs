//! `setting NAME = VALUE, …`

use nom::Parser;

use super::atoms::{File, Input, Parsed, commas, fail, name, quoted, skip_spaces, symbol};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::{Span, Spanned};
use crate::job::SettingClause;
use crate::sql::lexer::is_curly_quote;

pub fn clause<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, SettingClause> {
    let (mut rest, mut full_name) = name(file, "the setting's name")(input)?;
    while let Ok((after_dot, ())) = symbol(".")(rest) {
        let (after_part, part) = name(file, "the rest of the setting's name")(after_dot)?;
        full_name =
            Spanned { value: format!("{}.{}", full_name.value, part.value), span: full_name.span.to(part.span) };
        rest = after_part;
    }
    full_name.value.make_ascii_lowercase();
    let (rest, ()) = symbol("=").parse(rest)?;
    let (rest, values) = commas(rest, |input| value(file, input))?;
    Ok((rest, SettingClause { name: full_name, values }))
}

/// Text in quotes, or else all up to a comma, a comment or the end of the line.
fn value<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, Spanned<String>> {
    let input = skip_spaces(input);
    if input.starts_with(|c| matches!(c, '"' | '\'') || is_curly_quote(c)) {
        return quoted(file, "a value")(input);
    }
    let line = input.split(['\n', '#', ',', ';']).next().unwrap_or(input);
    let bare = line.split("--").next().unwrap_or(line).trim_end();
    if bare.is_empty() {
        return Err(fail(
            input,
            Diagnostic::error("this setting has no value").help("write one, or \"\" for empty text"),
        ));
    }
    let rest = &input[bare.len()..];
    Ok((rest, Spanned { value: bare.to_owned(), span: Span::new(file.offset(input), file.offset(rest)) }))
}
