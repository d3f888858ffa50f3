//! `param` lines, and the values of parameters in the file and after `--set`.

use nom::Parser;
use nom::bytes::complete::take_till1;
use nom::combinator::opt;

use super::atoms::{File, Input, Parsed, fail, name, one_of, quoted, skip_blank, skip_spaces, symbol};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::job::params::{Param, ParamValue, Scalar, Type};
use crate::sql::lexer::is_curly_quote;

const BUILT_IN: [&str; 2] = ["chunk", "db_name"];

pub fn param<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, Param> {
    let (rest, (name, ())) = (name(file, "the parameter's name"), symbol(":")).parse(input)?;
    if BUILT_IN.contains(&name.value.as_str()) {
        let error = Diagnostic::error(format!("`{{{{ {} }}}}` already has a meaning", name.value));
        return Err(fail(input, error.help("give the parameter another name")));
    }
    if name.value.contains('-') || name.value.starts_with(|c: char| c.is_ascii_digit()) {
        let error = Diagnostic::error("a template cannot use this name").at(name.span);
        return Err(fail(input, error.help("start with a letter, and join words with `_`")));
    }
    let (rest, list) = opt(symbol("[")).map(|open| open.is_some()).parse(rest)?;
    let (rest, word) = one_of(rest, "type", &Scalar::NAMES.map(|(name, _)| name))?;
    let rest = if list { symbol("]")(rest)?.0 } else { rest };
    let scalar = Scalar::NAMES.iter().find(|(name, _)| *name == word).map_or(Scalar::Text, |(_, scalar)| *scalar);
    let ty = Type { scalar, list };
    let Ok((rest, ())) = symbol("=")(rest) else { return Ok((rest, Param { name, ty, default: None })) };
    let (rest, default) = if list { items(file, ty, symbol("[")(rest)?.0, "]")? } else { item(file, ty, rest)? };
    Ok((rest, Param { name, ty, default: Some(default) }))
}

/// The value after `--set NAME=`. The shell has taken the quotes off, so one text is taken as it stands.
pub fn setting(ty: Type, text: &str) -> Option<ParamValue> {
    if !ty.list {
        return ty.scalar.read(text);
    }
    let text = text.trim();
    let (inside, close) = text.strip_prefix('[').map_or((text, ""), |inside| (inside, "]"));
    items(File { text, dialect: Dialect::default() }, ty, inside, close)
        .ok()
        .filter(|(rest, _)| rest.is_empty())
        .map(|(_, list)| list)
}

/// The items of a list, through `close`, or to the end if that is empty.
fn items<'a>(file: File<'a>, ty: Type, mut input: Input<'a>, close: &'static str) -> Parsed<'a, ParamValue> {
    // Only a list in brackets can go over several lines, with comments between them.
    let skip = if close.is_empty() { str::trim_start } else { skip_blank };
    let mut list = Vec::new();
    loop {
        input = skip(input);
        if input.is_empty() || input.starts_with(']') {
            break;
        }
        let (rest, item) = item(file, ty, input)?;
        list.push(item);
        input = skip(rest);
        let Ok((rest, ())) = symbol(",")(input) else { break };
        input = rest;
    }
    Ok((symbol(close)(input)?.0, ParamValue::List(list)))
}

fn item<'a>(file: File<'a>, ty: Type, input: Input<'a>) -> Parsed<'a, ParamValue> {
    let input = skip_spaces(input);
    let (rest, written) = if input.starts_with(|c| matches!(c, '"' | '\'') || is_curly_quote(c)) {
        quoted(file, "a value").map(|quoted| quoted.value).parse(input)?
    } else {
        let ends = |c| matches!(c, '\n' | '#') || (ty.list && matches!(c, ',' | ']'));
        let (_, bare) = take_till1(ends)(input).map_err(|_: nom::Err<()>| fail(input, ty.misfit("")))?;
        let bare = bare.split("--").next().unwrap_or(bare).trim_end();
        (&input[bare.len()..], bare.to_owned())
    };
    let span = Span::new(file.offset(input), file.offset(rest));
    Ok((rest, ty.scalar.read(&written).ok_or_else(|| fail(input, ty.misfit(&written).at(span)))?))
}
