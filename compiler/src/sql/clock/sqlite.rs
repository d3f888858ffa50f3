//! The ways in which SQLite's SQL asks for the time: a keyword such as `CURRENT_DATE`, a date function with no time
//! among its arguments, and `'now'` where a date function takes it for a time.

use crate::base::span::Span;
use crate::sql::Edit;
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::mentions::follows;

const DATE_FUNCTIONS: [&str; 7] = ["date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"];

/// Each keyword, and the function that gives the same text.
const KEYWORDS: [(&str, &str); 3] =
    [("CURRENT_TIMESTAMP", "datetime"), ("CURRENT_DATE", "date"), ("CURRENT_TIME", "time")];

pub(super) fn edits(tokens: &[Token]) -> Vec<Edit> {
    let mut finder = ClockFinder { tokens, open: Vec::new(), is_in_set_clause: false };
    let mut edits = Vec::new();
    for at in 0..tokens.len() {
        edits.extend(finder.read(at));
    }
    edits
}

/// Goes through the tokens in order, and keeps track of what encloses each.
struct ClockFinder<'a> {
    tokens: &'a [Token<'a>],
    /// The innermost comes last.
    open: Vec<OpenParenthesis<'a>>,
    is_in_set_clause: bool,
}

impl ClockFinder<'_> {
    fn read(&mut self, at: usize) -> Option<Edit> {
        let token = self.tokens[at];
        if token.is("SET") {
            self.is_in_set_clause = true;
        } else if token.is(";") || (self.open.is_empty() && token.is_any(&["FROM", "WHERE"])) {
            self.is_in_set_clause = false;
        }
        if token.is("(") {
            self.open_parenthesis(at);
            None
        } else if token.is(",") {
            self.open.last_mut()?.argument += 1;
            None
        } else if token.is(")") {
            self.close_parenthesis(at)
        } else if token.kind == TokenKind::String {
            self.string_edit(at)
        } else {
            self.keyword_edit(at)
        }
    }

    fn open_parenthesis(&mut self, at: usize) {
        // `INSERT INTO date(…)` names a table.
        let follows_table = at > 0 && follows(self.tokens, at - 1, &["INTO", "TABLE"]);
        let word_before = self.tokens[..at].last().filter(|token| token.kind == TokenKind::Word);
        self.open.push(OpenParenthesis {
            function: if follows_table { None } else { word_before },
            argument: 0,
            is_used_as_time: self.is_used_as_time(at),
            lists_columns: follows_table || self.is_assigned_to(at),
        });
    }

    /// Gives a date function the time that it was called without.
    fn close_parenthesis(&mut self, at: usize) -> Option<Edit> {
        let closed = self.open.pop()?;
        let place = Span::at(self.tokens[at].span.start);
        let is_empty = follows(self.tokens, at, &["("]);
        if is_empty && closed.calls(&DATE_FUNCTIONS) {
            Some(Edit::new(place, ":now".to_owned()))
        } else if closed.calls(&["strftime"]) && closed.argument == 0 {
            Some(Edit::new(place, ", :now".to_owned()))
        } else {
            None
        }
    }

    fn string_edit(&self, at: usize) -> Option<Edit> {
        let string = self.tokens[at];
        let starts_value = follows(self.tokens, at, &["(", ",", "THEN", "ELSE"]);
        if !starts_value || !self.is_used_as_time(at) {
            return None;
        }
        let ends_value = self.tokens.get(at + 1).is_some_and(|next| next.is_any(&[")", ",", "WHEN", "ELSE", "END"]));
        let innermost = self.open.last()?;
        let takes_modifiers = innermost.calls(&DATE_FUNCTIONS) && !innermost.calls(&["timediff"]);
        match string.text.to_ascii_lowercase().as_str() {
            "'now'" if ends_value => Some(Edit::new(string.span, ":now".to_owned())),
            // In place of the time, this modifier stands for `'now'` and itself.
            "'subsec'" | "'subsecond'" if takes_modifiers => Some(Edit::new(string.span, ":now, 'subsec'".to_owned())),
            _ => None,
        }
    }

    fn keyword_edit(&self, at: usize) -> Option<Edit> {
        let token = self.tokens[at];
        let (_, function) = KEYWORDS.iter().find(|(keyword, _)| token.is(keyword))?;
        let names_column = follows(self.tokens, at, &[".", "AS"])
            || self.is_assigned_to(at)
            || self.open.last().is_some_and(|innermost| innermost.lists_columns);
        if names_column { None } else { Some(Edit::new(token.span, format!("{function}(:now)"))) }
    }

    fn is_used_as_time(&self, at: usize) -> bool {
        self.open.last().is_some_and(OpenParenthesis::expects_time) && !follows(self.tokens, at, &["IN"])
    }

    /// Whether a token starts the left side of an assignment.
    fn is_assigned_to(&self, at: usize) -> bool {
        self.is_in_set_clause && self.open.is_empty() && follows(self.tokens, at, &["SET", ","])
    }
}

struct OpenParenthesis<'a> {
    /// The word before it, which may also be a keyword such as `THEN`.
    function: Option<&'a Token<'a>>,
    /// Which of its arguments is being read, from 0.
    argument: usize,
    /// Whether its own value is used as a time.
    is_used_as_time: bool,
    /// Whether it lists the columns of a table.
    lists_columns: bool,
}

impl OpenParenthesis<'_> {
    fn calls(&self, names: &[&str]) -> bool {
        self.function.is_some_and(|function| function.is_any(names))
    }

    /// Whether the argument being read is used as a time.
    fn expects_time(&self) -> bool {
        if self.calls(&["timediff"]) {
            true
        } else if self.calls(&["strftime"]) {
            self.argument == 1
        } else if self.calls(&DATE_FUNCTIONS) {
            self.argument == 0
        } else if self.calls(&["iif", "if"]) {
            self.is_used_as_time && self.argument > 0
        } else {
            let passes_value_on = self.function.is_none() || self.calls(&["coalesce", "ifnull", "THEN", "ELSE"]);
            self.is_used_as_time && passes_value_on
        }
    }
}
