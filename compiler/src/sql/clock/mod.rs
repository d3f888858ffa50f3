//! Fixes the clock: wherever a statement asks for the time, it gets the parameter `:now` instead.
//! The text `'now'` anywhere else is data, and stays.

use super::lexer::{Kind, Token};
use super::{Edit, Sql, plpgsql};
use crate::base::span::Span;
use crate::dialect::Dialect;

const DATE_FUNCTIONS: [&str; 7] = ["date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"];

/// An open parenthesis.
struct Group<'a> {
    function: Option<&'a Token<'a>>,
    argument: usize,
    /// Whether the group's value is used as a time.
    is_time: bool,
    /// Whether it lists the columns of a table.
    is_list: bool,
}

impl Group<'_> {
    fn is(&self, names: &[&str]) -> bool {
        self.function.is_some_and(|function| function.is_any(names))
    }

    /// Whether the argument being read is used as a time.
    fn wants_time(&self) -> bool {
        if self.is(&["timediff"]) {
            true
        } else if self.is(&DATE_FUNCTIONS) {
            self.argument == usize::from(self.is(&["strftime"]))
        } else if self.is(&["iif", "if"]) {
            self.is_time && self.argument > 0
        } else {
            self.is_time && (self.function.is_none() || self.is(&["coalesce", "ifnull", "THEN", "ELSE"]))
        }
    }
}

/// The run's clock on PostgreSQL.
pub const NOW: &str = "CAST(:now AS timestamptz)";

/// The words that PostgreSQL reads as a moment relative to its clock.
pub const MOMENTS: [&str; 4] = ["now", "yesterday", "today", "tomorrow"];

pub const TIME_TYPES: [&str; 5] = ["timestamptz", "timestamp", "date", "time", "timetz"];

pub fn fixed(sql: &Sql) -> Sql {
    sql.edited(edits(sql.dialect, &sql.tokens()))
}

/// The places where a text asks for the time.
pub fn places(dialect: Dialect, text: &str) -> Vec<Span> {
    let tokens = dialect.significant(text, Span::new(0, text.len()));
    edits(dialect, &tokens).into_iter().map(|(span, _)| span).collect()
}

fn edits(dialect: Dialect, tokens: &[Token]) -> Vec<Edit> {
    match dialect {
        Dialect::Sqlite => sqlite_edits(tokens),
        Dialect::Postgres => postgres_edits(tokens, NOW),
    }
}

/// The SQL for a string such as `'today'`, given that for the time `now`.
pub fn moment(token: &Token, now: &str) -> Option<String> {
    if token.kind != Kind::String {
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

/// `now` is the SQL for the fixed time. `clock_timestamp()` is left alone: it moves on within one statement too.
pub fn postgres_edits(tokens: &[Token], now: &str) -> Vec<Edit> {
    let mut edits: Vec<Edit> = Vec::new();
    for at in 0..tokens.len() {
        let edit = clock_call(tokens, at, now).or_else(|| clock_string(tokens, at, now));
        edits.extend(edit.filter(|(span, _)| edits.last().is_none_or(|(last, _)| last.end <= span.start)));
    }
    edits
}

/// `now()`, `CURRENT_DATE` and the like.
fn clock_call(tokens: &[Token], at: usize, now: &str) -> Option<Edit> {
    const FUNCTIONS: [&str; 3] = ["now", "transaction_timestamp", "statement_timestamp"];
    const KEYWORDS: [(&str, &str); 5] = [
        ("CURRENT_TIMESTAMP", "timestamptz"),
        ("LOCALTIMESTAMP", "timestamp"),
        ("CURRENT_DATE", "date"),
        ("CURRENT_TIME", "timetz"),
        ("LOCALTIME", "time"),
    ];
    if at > 0 && tokens[at - 1].is_any(&[".", "AS"]) {
        return None;
    }
    let start = tokens[at].span;
    let call = match &tokens[at..] {
        [schema, dot, call @ ..] if schema.is("pg_catalog") && dot.is(".") => call,
        call => call,
    };
    let (name, rest) = call.split_first()?;
    let keyword = KEYWORDS.iter().find(|(keyword, _)| name.is(keyword)).map(|(_, ty)| *ty);
    let function = if name.kind == Kind::String { String::new() } else { Dialect::Postgres.name(*name) };
    let names_table = at > 0 && tokens[at - 1].is_any(&["INTO", "TABLE", "EXISTS", "COPY", "WITH", "RECURSIVE"]);
    match (keyword, rest) {
        (Some(ty), [open, digits, close, ..]) if open.is("(") => {
            Some((start.to(close.span), format!("CAST({now} AS {ty}({}))", digits.text)))
        }
        (Some("timestamptz"), _) => Some((start, now.to_owned())),
        (Some(ty), _) => Some((start, format!("CAST({now} AS {ty})"))),
        (None, [open, close, ..]) if open.is("(") && close.is(")") && FUNCTIONS.contains(&function.as_str()) => {
            Some((start.to(close.span), now.to_owned()))
        }
        (None, [open, arguments @ ..])
            if open.is("(") && function == "age" && !names_table && is_one_time(arguments) =>
        {
            Some((open.span, format!("(CAST({now} AS date), ")))
        }
        _ => None,
    }
}

/// Whether `age` has one argument, so that it counts from today. That of a transaction id counts transactions.
fn is_one_time(arguments: &[Token]) -> bool {
    let mut depth = 0;
    for token in arguments {
        let name = token.text.to_ascii_lowercase();
        if (depth == 0 && token.is(",")) || ["xid", "xmin", "xmax"].iter().any(|id| name.ends_with(id)) {
            return false;
        }
        depth += i32::from(token.is_any(&["(", "["])) - i32::from(token.is_any(&[")", "]"]));
        if depth < 0 {
            return true;
        }
    }
    false
}

/// `'now'` or `'today'`, where the text itself makes a time of it.
fn clock_string(tokens: &[Token], at: usize, now: &str) -> Option<Edit> {
    let token = tokens[at];
    let moment = moment(&token, now)?;
    if is_cast_to_time(&tokens[at + 1..]) {
        return Some((token.span, moment));
    }
    let ty = type_before(&tokens[..at])?;
    let words: Vec<_> = ty.iter().map(|word| word.text).collect();
    Some((ty[0].span.to(token.span), format!("CAST({moment} AS {})", words.join(" "))))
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
        if rest.first().is_some_and(|token| token.is("AS")) && after.len() == rest.len() {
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
        && digits.kind == Kind::Number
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
    name.is_any(&TIME_TYPES).then(|| &tokens[rest.len()..])
}

fn sqlite_edits(tokens: &[Token]) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut groups: Vec<Group> = Vec::new();
    let mut is_assigning = false;
    for (index, token) in tokens.iter().enumerate() {
        is_assigning = token.is("SET")
            || (is_assigning && !token.is(";") && !(groups.is_empty() && token.is_any(&["FROM", "WHERE"])));
        let before = index.checked_sub(1).map(|index| &tokens[index]);
        let follows = |words: &[&str]| before.is_some_and(|before| before.is_any(words));
        let precedes = |words: &[&str]| tokens.get(index + 1).is_some_and(|next| next.is_any(words));
        let is_time = groups.last().is_some_and(Group::wants_time) && !follows(&["IN"]);
        if token.is("(") {
            // `INSERT INTO date(…)` names a table.
            let names_table = index >= 2 && tokens[index - 2].is_any(&["INTO", "TABLE"]);
            let function = before.filter(|before| before.kind == Kind::Word && !names_table);
            groups.push(Group {
                function,
                argument: 0,
                is_time,
                is_list: names_table || (follows(&["SET", ","]) && is_assigning && groups.is_empty()),
            });
        } else if token.is(",") {
            groups.last_mut().into_iter().for_each(|group| group.argument += 1);
        } else if token.is(")") {
            match groups.pop() {
                Some(group) if group.is(&["strftime"]) && group.argument == 0 && !follows(&["("]) => {
                    edits.push((Span::at(token.span.start), ", :now".to_owned()));
                }
                Some(group) if group.is(&DATE_FUNCTIONS) && follows(&["("]) => {
                    edits.push((Span::at(token.span.start), ":now".to_owned()));
                }
                _ => {}
            }
        } else if token.kind == Kind::String && is_time && follows(&["(", ",", "THEN", "ELSE"]) {
            let direct = groups.last().is_some_and(|group| group.is(&DATE_FUNCTIONS) && !group.is(&["timediff"]));
            match token.text.to_ascii_lowercase().as_str() {
                "'now'" if precedes(&[")", ",", "WHEN", "ELSE", "END"]) => edits.push((token.span, ":now".to_owned())),
                "'subsec'" | "'subsecond'" if direct => edits.push((token.span, ":now, 'subsec'".to_owned())),
                _ => {}
            }
        } else if !(follows(&[".", "AS"])
            || groups.last().map_or(is_assigning && follows(&["SET", ","]), |group| group.is_list))
        {
            let keywords = [("CURRENT_TIMESTAMP", "datetime"), ("CURRENT_DATE", "date"), ("CURRENT_TIME", "time")];
            let function = keywords.iter().find(|(keyword, _)| token.is(keyword));
            edits.extend(function.map(|(_, function)| (token.span, format!("{function}(:now)"))));
        }
    }
    edits
}

#[cfg(test)]
mod tests {
    use crate::base::span::Span;
    use crate::dialect::Dialect;
    use crate::sql::Sql;

    fn fixed(text: &str) -> String {
        super::fixed(&Sql::generated(Dialect::Sqlite, text, Span::default())).text
    }

    #[test]
    fn every_way_to_ask_the_time_is_fixed() {
        assert_eq!(
            fixed("current_date, date(), DATETIME('NOW', '-1 day')"),
            "date(:now), date(:now), DATETIME(:now, '-1 day')"
        );
        assert_eq!(fixed("strftime('%s'), strftime('%s','now')"), "strftime('%s', :now), strftime('%s',:now)");
        assert_eq!(fixed("unixepoch('subsec'), timediff(a, 'now')"), "unixepoch(:now, 'subsec'), timediff(a, :now)");
        assert_eq!(fixed("julianday(coalesce(ended, 'now'))"), "julianday(coalesce(ended, :now))");
    }

    #[test]
    fn postgres_has_more_ways_to_ask() {
        let fixed = |text: &str| {
            super::fixed(&Sql::generated(Dialect::Postgres, text, Span::default())).text.replace(super::NOW, "N")
        };
        assert_eq!(fixed("pg_catalog.now(), \"now\"(), LOCALTIME(2)"), "N, N, CAST(N AS time(2))");
        assert_eq!(fixed("TIMESTAMP WITH TIME ZONE 'now'"), "CAST(N AS TIMESTAMP WITH TIME ZONE)");
        assert_eq!(fixed("($$ Today $$::text)::date"), "((CAST(N AS date) + 0)::text)::date");
        assert_eq!(fixed("age(born), age(a, b), age(xmin)"), "age(CAST(N AS date), born), age(a, b), age(xmin)");
        let data = "'now'::text AS date, t.now(), a AT TIME ZONE 'now', note = 'today'; INSERT INTO age (a)";
        assert_eq!(fixed(data), data);
    }

    #[test]
    fn now_as_data_or_as_a_name_stays() {
        for text in [
            "UPDATE t SET current_date = 1, (a, current_time) = (1, 2)",
            "INSERT INTO time (current_time) SELECT t.current_date FROM t",
        ] {
            assert_eq!(fixed(text), text);
        }
        let text = "note = 'now', strftime('now', a), date(replace(a, 'now', b)), date(CASE a WHEN 'now' THEN b END)";
        assert_eq!(fixed(text), text);
    }
}
