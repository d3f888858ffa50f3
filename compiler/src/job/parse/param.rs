//! `param` lines, and the values of parameters in the file and after `--set`.

use super::atoms::{bare_text, choice, name, quoted, skip_blank, starts_with_quote, symbol};
use super::input::{Input, ParseContext, Parsed, fail, skip_spaces};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Spanned;
use crate::dialect::Dialect;
use crate::job::{Param, ParamType, ParamValue, Scalar};

const RESERVED_NAMES: [&str; 2] = ["chunk", "db_name"];

/// What follows the word `param`.
pub fn param<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Param> {
    let (rest, name) = name(file, "the parameter's name")(input)?;
    let (rest, ()) = symbol(":")(rest)?;
    check_name(&name).map_err(|error| fail(input, error))?;
    let (rest, ty) = param_type(rest)?;
    let Ok((rest, ())) = symbol("=")(rest) else { return Ok((rest, Param { name, ty, default: None })) };
    let (rest, default) = if ty.is_list { bracketed_list(file, ty, rest)? } else { item(file, ty, rest)? };
    Ok((rest, Param { name, ty, default: Some(default) }))
}

fn check_name(name: &Spanned<String>) -> Result<(), Diagnostic> {
    if RESERVED_NAMES.contains(&name.value.as_str()) {
        let error = Diagnostic::error(format!("`{{{{ {} }}}}` already has a meaning", name.value));
        return Err(error.help("give the parameter another name"));
    }
    if name.value.contains('-') || name.value.starts_with(|c: char| c.is_ascii_digit()) {
        let error = Diagnostic::error("a template cannot use this name").at(name.span);
        return Err(error.help("start with a letter, and join words with `_`"));
    }
    Ok(())
}

fn param_type(input: Input) -> Parsed<ParamType> {
    let scalar = |input| choice(input, "type", &Scalar::ALL, Scalar::name);
    let Ok((rest, ())) = symbol("[")(input) else {
        let (rest, scalar) = scalar(input)?;
        return Ok((rest, ParamType { scalar, is_list: false }));
    };
    let (rest, scalar) = scalar(rest)?;
    let (rest, ()) = symbol("]")(rest)?;
    Ok((rest, ParamType { scalar, is_list: true }))
}

/// The value after `--set NAME=`. The shell has taken the quotes off, so one text is taken as it stands. A list needs
/// no brackets.
pub fn override_value(ty: ParamType, text: &str) -> Option<ParamValue> {
    if !ty.is_list {
        return ty.scalar.read(text);
    }
    let text = text.trim();
    let file = ParseContext { text, dialect: Dialect::default() };
    let list =
        if text.starts_with('[') { bracketed_list(file, ty, text) } else { items(file, ty, text, str::trim_start) };
    match list {
        Ok(("", list)) => Some(list),
        _ => None,
    }
}

/// Only a list in brackets can have comments between its items.
fn bracketed_list<'a>(file: ParseContext<'a>, ty: ParamType, input: Input<'a>) -> Parsed<'a, ParamValue> {
    let (rest, ()) = symbol("[")(input)?;
    let (rest, list) = items(file, ty, rest, skip_blank)?;
    let (rest, ()) = symbol("]")(rest)?;
    Ok((rest, list))
}

/// Items with commas between them, up to a `]` or the end. `skip` takes what may stand around each.
fn items<'a>(
    file: ParseContext<'a>,
    ty: ParamType,
    input: Input<'a>,
    skip: fn(Input) -> Input,
) -> Parsed<'a, ParamValue> {
    let mut list = Vec::new();
    let mut rest = skip(input);
    while !rest.is_empty() && !rest.starts_with(']') {
        let (after_item, item) = item(file, ty, rest)?;
        list.push(item);
        rest = skip(after_item);
        let Ok((after_comma, ())) = symbol(",")(rest) else { break };
        rest = skip(after_comma);
    }
    Ok((rest, ParamValue::List(list)))
}

/// One value, in quotes or not.
fn item<'a>(file: ParseContext<'a>, ty: ParamType, input: Input<'a>) -> Parsed<'a, ParamValue> {
    let (rest, text) = item_text(file, ty, skip_spaces(input))?;
    match ty.scalar.read(&text.value) {
        Some(value) => Ok((rest, value)),
        None => Err(fail(input, ty.mismatch(&text.value).at(text.span))),
    }
}

fn item_text<'a>(file: ParseContext<'a>, ty: ParamType, input: Input<'a>) -> Parsed<'a, Spanned<String>> {
    if starts_with_quote(input) {
        return quoted(file, "a value")(input);
    }
    let ends: &[char] = if ty.is_list { &[',', ']'] } else { &[] };
    if input.is_empty() || input.starts_with(['\n', '#']) || input.starts_with(ends) {
        return Err(fail(input, ty.mismatch("")));
    }
    let bare = bare_text(input, ends);
    let rest = &input[bare.len()..];
    Ok((rest, file.spanned(input, rest, bare.to_owned())))
}
