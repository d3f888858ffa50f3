//! Keeps the passwords of the command line and of `ROWMILL_DB` out of messages. A connection string that was given in
//! the wrong place is repeated by errors that know nothing about passwords, such as one for a missing job file.

use std::sync::LazyLock;

use rowmill_compiler::plain_sql::looks_like_sql;
use rowmill_runtime::target;

use super::escape;

struct Replacement {
    given: String,
    shown: String,
}

static REPLACEMENTS: LazyLock<Vec<Replacement>> = LazyLock::new(replacements);

/// The values that this process was given and that may hold a password.
fn given_values() -> Vec<String> {
    let mut values: Vec<_> = std::env::var("ROWMILL_DB").into_iter().collect();
    let mut previous = String::new();
    for argument in arguments() {
        let Argument { flag, value } = Argument::split(&argument);
        if flag == "--set=" || previous == "--set" {
            // A parameter's value has to stay as it is in the command that carries on, unless it is a database's URL.
            let value = value.split_once('=').map_or(value, |(_, value)| value);
            if target::is_postgres_url(value) {
                values.push(value.to_owned());
            }
        } else if !is_sql(value, &previous) {
            values.push(value.to_owned());
        }
        previous = argument;
    }
    values
}

/// SQL may well have `password =` in it. `previous` is the argument before.
fn is_sql(value: &str, previous: &str) -> bool {
    ["-c", "--command"].contains(&previous) || (looks_like_sql(value) && value.contains(char::is_whitespace))
}

/// The longest comes first, since one may be a part of another.
fn replacements() -> Vec<Replacement> {
    let mut replacements = Vec::new();
    for given in given_values() {
        let shown = target::shown(&given);
        if shown != given {
            replacements.push(Replacement { given: escape::for_terminal(&given), shown: escape::for_terminal(&shown) });
            replacements.push(Replacement { given, shown: escape::for_terminal(&shown) });
        }
    }
    replacements.sort_by_key(|replacement| std::cmp::Reverse(replacement.given.len()));
    replacements
}

struct Argument<'a> {
    /// A flag with its equals sign, such as `--db=`, or nothing.
    flag: &'a str,
    value: &'a str,
}

impl<'a> Argument<'a> {
    fn split(argument: &'a str) -> Self {
        let is_flag = |name: &str| name.starts_with('-') && name.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        let length = match argument.split_once('=') {
            Some((name, _)) if is_flag(name) => name.len() + 1,
            _ => 0,
        };
        let (flag, value) = argument.split_at(length);
        Self { flag, value }
    }
}

fn arguments() -> impl Iterator<Item = String> {
    std::env::args_os().map(|argument| argument.to_string_lossy().into_owned())
}

pub fn hide(text: &str) -> String {
    let mut text = text.to_owned();
    for Replacement { given, shown } in REPLACEMENTS.iter() {
        text = text.replace(given, shown);
    }
    text
}

pub fn hide_in_json(event: &mut serde_json::Value) {
    let Some(fields) = event.as_object_mut() else { return };
    for field in fields.values_mut() {
        if let serde_json::Value::String(text) = field {
            *text = hide(text);
        }
    }
}

/// The command line without its passwords. The shell splits a connection string that lacks its quotes, so the words
/// after one are hidden too, up to the next flag.
pub fn arguments_to_show() -> Vec<String> {
    let mut shown = Vec::new();
    let mut is_after_connection = false;
    for argument in arguments() {
        let Argument { flag, value } = Argument::split(&argument);
        if flag == "--set=" || shown.last().is_some_and(|previous| previous == "--set") {
            shown.push(argument);
            continue;
        }
        if argument.starts_with('-') {
            is_after_connection = false;
        }
        let safe = if is_after_connection { "…".to_owned() } else { target::shown(value) };
        if safe != value || value.starts_with("host=") || target::is_postgres_url(value) {
            is_after_connection = true;
        }
        shown.push(format!("{flag}{safe}"));
    }
    shown
}
