//! The ways in which PostgreSQL's SQL asks for the time: functions, keywords, and strings that are cast to a time.

use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::mentions::follows;
use crate::sql::{Edit, plpgsql};

const CLOCK_FUNCTIONS: [&str; 3] = ["now", "transaction_timestamp", "statement_timestamp"];

/// The run's clock on PostgreSQL.
pub const NOW: &str = "CAST(:now AS timestamptz)";

/// The words that PostgreSQL reads as a moment relative to its clock.
pub const RELATIVE_TIMES: [&str; 4] = ["now", "yesterday", "today", "tomorrow"];

/// The types that read those words as times.
pub const TIME_TYPES: [&str; 5] = ["timestamptz", "timestamp", "date", "time", "timetz"];

/// The SQL for a string such as `'today'`, given the SQL for the fixed time.
pub fn relative_time(token: &Token, now: &str) -> Option<String> {
    if token.kind != TokenKind::String {
        return None;
    }
    let days = match plpgsql::string_value(token).trim().to_ascii_lowercase().as_str() {
        "now" => return Some(now.to_owned()),
        "yesterday" => -1,
        "today" => 0,
        "tomorrow" => 1,
        _ => return None,
    };
    Some(format!("(CAST({now} AS date) + {days})"))
}

/// The edits that put `now`, the SQL for the fixed time, in place of the clock. `clock_timestamp()` is left alone,
/// since it moves on within one statement too.
pub fn postgres_edits(tokens: &[Token], now: &str) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut edited_up_to = 0;
    for at in 0..tokens.len() {
        if let Some(edit) = clock_call(tokens, at, now).or_else(|| clock_string(tokens, at, now))
            && edit.span.start >= edited_up_to
        {
            edited_up_to = edit.span.end;
            edits.push(edit);
        }
    }
    edits
}

/// The edit for `now()`, `CURRENT_DATE` and the like, if one starts at a token.
fn clock_call(tokens: &[Token], at: usize, now: &str) -> Option<Edit> {
    if follows(tokens, at, &[".", "AS"]) {
        return None;
    }
    let start = tokens[at].span;
    let call = match &tokens[at..] {
        [schema, dot, call @ ..] if schema.is("pg_catalog") && dot.is(".") => call,
        call => call,
    };
    let (name, rest) = call.split_first()?;
    if let Some(ty) = type_of_keyword(name) {
        return Some(keyword_edit(start, ty, rest, now));
    }
    let (open, arguments) = rest.split_first()?;
    if !name.is_identifier() || !open.is("(") {
        return None;
    }
    let function = Dialect::Postgres.name(*name);
    let names_table = follows(tokens, at, &["INTO", "TABLE", "EXISTS", "COPY", "WITH", "RECURSIVE"]);
    if CLOCK_FUNCTIONS.contains(&function.as_str()) && arguments.first()?.is(")") {
        Some(Edit::new(start.to(arguments[0].span), now.to_owned()))
    } else if function == "age" && !names_table && counts_from_today(arguments) {
        Some(Edit::new(open.span, format!("(CAST({now} AS date), ")))
    } else {
        None
    }
}

/// The type of the time that a keyword such as `CURRENT_DATE` gives.
fn type_of_keyword(token: &Token) -> Option<&'static str> {
    const KEYWORDS: [(&str, &str); 5] = [
        ("CURRENT_TIMESTAMP", "timestamptz"),
        ("LOCALTIMESTAMP", "timestamp"),
        ("CURRENT_DATE", "date"),
        ("CURRENT_TIME", "timetz"),
        ("LOCALTIME", "time"),
    ];
    KEYWORDS.iter().find(|(keyword, _)| token.is(keyword)).map(|(_, ty)| *ty)
}

/// The edit for such a keyword. The tokens `after` it may start with a precision, as in `LOCALTIME(2)`.
fn keyword_edit(keyword: Span, ty: &str, after: &[Token], now: &str) -> Edit {
    match after {
        [open, digits, close, ..] if open.is("(") => {
            Edit::new(keyword.to(close.span), format!("CAST({now} AS {ty}({}))", digits.text))
        }
        _ if ty == "timestamptz" => Edit::new(keyword, now.to_owned()),
        _ => Edit::new(keyword, format!("CAST({now} AS {ty})")),
    }
}

/// Whether the tokens after `age(` are one argument that is a time. The `age` of a transaction id counts transactions.
fn counts_from_today(arguments: &[Token]) -> bool {
    let mut depth = 0;
    for token in arguments {
        let name = token.text.to_ascii_lowercase();
        let is_transaction_id = ["xid", "xmin", "xmax"].iter().any(|id| name.ends_with(id));
        if is_transaction_id || (depth == 0 && token.is(",")) {
            return false;
        }
        if token.is_any(&["(", "["]) {
            depth += 1;
        } else if token.is_any(&[")", "]"]) {
            if depth == 0 {
                return true;
            }
            depth -= 1;
        }
    }
    false
}

/// The edit for `'now'` or `'today'` at a token, if the SQL around it makes a time of it.
fn clock_string(tokens: &[Token], at: usize, now: &str) -> Option<Edit> {
    let token = tokens[at];
    let moment = relative_time(&token, now)?;
    if is_cast_to_time(&tokens[at + 1..]) {
        return Some(Edit::new(token.span, moment));
    }
    let ty = type_before(&tokens[..at])?;
    let words: Vec<_> = ty.iter().map(|word| word.text).collect();
    Some(Edit::new(ty[0].span.to(token.span), format!("CAST({moment} AS {})", words.join(" "))))
}

/// Whether casts follow that end in a time, such as `::date` or `::text)::date`.
fn is_cast_to_time(mut rest: &[Token]) -> bool {
    while let [cast, ty, after @ ..] = rest
        && cast.is_any(&["::", "AS"])
    {
        if !ty.is_any(&["text", "varchar"]) {
            return ty.is_any(&TIME_TYPES);
        }
        rest = &after[after.iter().take_while(|token| token.is(")")).count()..];
        // In `'now'::text AS date`, the last word is an alias.
        if after.first().is_some_and(|token| token.is("AS")) {
            return false;
        }
    }
    false
}

/// The type of time that some tokens end with, such as `timestamp(3) with time zone`.
fn type_before<'a>(tokens: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    let mut rest = tokens;
    if let [before @ .., with, time, zone] = rest
        && with.is_any(&["WITH", "WITHOUT"])
        && time.is("TIME")
        && zone.is("ZONE")
    {
        rest = before;
    }
    if let [before @ .., open, digits, close] = rest
        && open.is("(")
        && digits.kind == TokenKind::Number
        && close.is(")")
    {
        rest = before;
    }
    let (name, mut rest) = rest.split_last()?;
    if let [before @ .., schema, dot] = rest
        && schema.is("pg_catalog")
        && dot.is(".")
    {
        rest = before;
    }
    if name.is_any(&TIME_TYPES) { Some(&tokens[rest.len()..]) } else { None }
}
