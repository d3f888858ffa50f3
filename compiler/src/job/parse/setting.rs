//! The clause `setting NAME = VALUE, …`.

use super::atoms::{bare_text, commas, name, quoted, starts_with_quote, symbol};
use super::input::{Input, ParseContext, Parsed, fail, skip_spaces};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Spanned;
use crate::job::SettingClause;
use crate::job::setting::boolean;

pub fn setting<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, SettingClause> {
    let (mut rest, mut full_name) = name(file, "the setting's name")(input)?;
    while let Ok((after_dot, ())) = symbol(".")(rest) {
        let (after_part, part) = name(file, "the rest of the setting's name")(after_dot)?;
        full_name =
            Spanned { value: format!("{}.{}", full_name.value, part.value), span: full_name.span.to(part.span) };
        rest = after_part;
    }
    full_name.value.make_ascii_lowercase();
    let (rest, ()) = symbol("=")(rest)?;
    let (rest, values) = commas(rest, |input| value(file, input))?;
    Ok((rest, SettingClause { name: full_name, values }))
}

/// `setting foreign_keys = off` is another way to write `foreign keys off`. Absent for any other setting.
pub fn foreign_keys(clause: &SettingClause) -> Option<bool> {
    boolean(&clause.values[0].value).filter(|_| clause.name.value == "foreign_keys")
}

/// Text in quotes, or else all up to a comma, a comment or the end of the line.
fn value<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Spanned<String>> {
    let input = skip_spaces(input);
    if starts_with_quote(input) {
        return quoted(file, "a value")(input);
    }
    let bare = bare_text(input, &[',', ';']);
    if bare.is_empty() {
        let error = Diagnostic::error("this setting has no value").help("write one, or \"\" for empty text");
        return Err(fail(input, error));
    }
    let rest = &input[bare.len()..];
    Ok((rest, file.spanned(input, rest, bare.to_owned())))
}
