//! Fixes the clock: wherever a statement asks for the time, it gets the parameter `:now` instead.
//! The text `'now'` anywhere else is data, and stays.

use super::lexer::{Kind, Token};
use super::{Edit, Sql};
use crate::diagnostic::Span;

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

pub fn fixed(sql: &Sql) -> Sql {
    sql.edited(if sql.dialect.is_postgres() { postgres_edits(&sql.tokens()) } else { sqlite_edits(&sql.tokens()) })
}

/// `clock_timestamp()` is left alone: it moves on within one statement too.
fn postgres_edits(tokens: &[Token]) -> Vec<Edit> {
    const NOW: &str = "CAST(:now AS timestamptz)";
    const FUNCTIONS: [&str; 3] = ["now", "transaction_timestamp", "statement_timestamp"];
    let keywords = [
        ("CURRENT_TIMESTAMP", "timestamptz"),
        ("LOCALTIMESTAMP", "timestamp"),
        ("CURRENT_DATE", "date"),
        ("CURRENT_TIME", "timetz"),
        ("LOCALTIME", "time"),
    ];
    let is_type = |token: &Token| token.is_any(&["timestamptz", "timestamp", "date", "time", "timetz"]);
    let edit = |at: usize| {
        let (token, before) = (tokens[at], at.checked_sub(1).map(|before| tokens[before]));
        let keyword = keywords.iter().find(|(keyword, _)| token.is(keyword)).map(|(_, ty)| ty);
        let days = ["'yesterday'", "'today'", "'tomorrow'"].iter().position(|day| token.text.eq_ignore_ascii_case(day));
        let moment = days.map(|days| format!("(CAST({NOW} AS date) + {})", days as i32 - 1));
        let moment = moment.or_else(|| token.text.eq_ignore_ascii_case("'now'").then(|| NOW.to_owned()));
        match (keyword, moment, &tokens[at + 1..]) {
            (_, _, [dot, name, open, close, ..])
                if token.is("pg_catalog") && dot.is(".") && name.is_any(&FUNCTIONS) && open.is("(") =>
            {
                Some((token.span.to(close.span), NOW.to_owned()))
            }
            _ if before.is_some_and(|before| before.is_any(&[".", "AS"])) => None,
            (Some(ty), _, [open, digits, close, ..]) if open.is("(") => {
                Some((token.span.to(close.span), format!("CAST({NOW} AS {ty}({}))", digits.text)))
            }
            (Some(&"timestamptz"), ..) => Some((token.span, NOW.to_owned())),
            (Some(ty), ..) => Some((token.span, format!("CAST({NOW} AS {ty})"))),
            (_, Some(moment), [cast, ty, ..]) if cast.is_any(&["::", "AS"]) && is_type(ty) => {
                Some((token.span, moment))
            }
            (_, Some(moment), _) => {
                before.filter(is_type).map(|ty| (ty.span.to(token.span), format!("CAST({moment} AS {})", ty.text)))
            }
            (_, _, [open, close, ..]) if open.is("(") && close.is(")") && token.is_any(&FUNCTIONS) => {
                Some((token.span.to(close.span), NOW.to_owned()))
            }
            _ => None,
        }
    };
    let mut edits: Vec<Edit> = (0..tokens.len()).filter_map(edit).collect();
    edits.dedup_by(|next, before| next.0.start < before.0.end);
    edits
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
    use crate::diagnostic::Span;
    use crate::sql::{Dialect, Sql};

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
