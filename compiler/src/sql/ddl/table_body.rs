//! The columns and constraints of a `CREATE TABLE`, each with its place in the text, so that some can be left out.

use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::lexer::Token;
use crate::sql::parentheses::{Parentheses, span_of};

pub(crate) struct TableBody {
    pub entries: Vec<Entry>,
    /// What follows the parentheses, such as `WITHOUT ROWID`.
    pub options: Span,
}

/// A column with its clauses, or else one or more constraints of the table.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub column: Option<String>,
    pub span: Span,
    pub clauses: Vec<Clause>,
}

#[derive(Clone, Debug)]
pub(crate) struct Clause {
    pub kind: ClauseKind,
    /// That after `CONSTRAINT`.
    pub name: Option<String>,
    pub span: Span,
    /// The same without the name.
    pub body: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ClauseKind {
    PrimaryKey,
    Unique,
    Check,
    ForeignKey,
    Exclusion,
    Default,
    Generated,
    NotNull,
    Other,
}

impl TableBody {
    pub fn of(dialect: Dialect, create_table: &str) -> Self {
        let tokens = dialect.significant_tokens(create_table);
        let list = Parentheses::first(&tokens);
        let entries = list.entries().into_iter().filter(|entry| !entry.is_empty());
        Self { entries: entries.map(|entry| Entry::of(dialect, entry)).collect(), options: span_of(list.after) }
    }

    /// The definition from its first parenthesis on, with only some of the clauses.
    pub fn text_with(&self, text: &str, is_kept: impl Fn(&Clause) -> bool) -> String {
        let entries = self.entries.iter().map(|entry| entry.text_with(text, &is_kept));
        let entries: Vec<_> = entries.filter(|entry| !entry.is_empty()).collect();
        format!("({}) {}", entries.join(", "), self.options.of(text)).trim_end().to_owned()
    }

    pub fn column(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.column.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    }
}

impl Entry {
    /// There must be at least one token.
    pub fn of(dialect: Dialect, tokens: &[Token]) -> Self {
        let is_exclusion = tokens[0].is("EXCLUDE") && tokens.get(1).is_some_and(|next| next.is_any(&["(", "USING"]));
        let is_column =
            !is_exclusion && !tokens[0].is_any(&["CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN", "NOT"]);
        let mut starts = if is_column { Vec::new() } else { vec![0] };
        let mut depth = 0;
        for (at, token) in tokens.iter().enumerate() {
            let follows_name = at >= 2 && tokens[at - 2].is("CONSTRAINT");
            if depth == 0 && at > 0 && !follows_name && starts_clause(tokens, at, is_column) {
                starts.push(at);
            }
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        }
        let ends = starts.iter().skip(1).copied().chain([tokens.len()]);
        Self {
            column: if is_column { Some(dialect.name(tokens[0])) } else { None },
            span: span_of(tokens),
            clauses: starts.iter().zip(ends).map(|(start, end)| Clause::of(dialect, &tokens[*start..end])).collect(),
        }
    }

    pub fn clause(&self, kind: ClauseKind) -> Option<&Clause> {
        self.clauses.iter().find(|clause| clause.kind == kind)
    }

    /// It is empty if nothing is left.
    pub fn text_with(&self, text: &str, is_kept: impl Fn(&Clause) -> bool) -> String {
        let mut kept = String::new();
        let mut copied_up_to = self.span.start;
        for clause in self.clauses.iter().filter(|clause| !is_kept(clause)) {
            kept += &text[copied_up_to..clause.span.start];
            copied_up_to = clause.span.end;
        }
        kept += &text[copied_up_to..self.span.end];
        if self.column.is_none() && !self.clauses.iter().any(is_kept) {
            return String::new();
        }
        // A line break may end a comment.
        kept.trim_end_matches(' ').to_owned()
    }
}

fn starts_clause(tokens: &[Token], at: usize, is_column: bool) -> bool {
    let token = tokens[at];
    if token.is_any(&["CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN"]) {
        return true;
    }
    let is_part_of_phrase =
        tokens[at - 1].is_any(&["SET", "BY", "NOT", "ALWAYS", "DEFAULT", "REFERENCES", "CONSTRAINT"]);
    let is_not_null = token.is("NOT") && tokens.get(at + 1).is_some_and(|next| next.is("NULL"));
    let is_keyword = token.is_any(&["REFERENCES", "DEFAULT", "COLLATE", "GENERATED", "AS", "NULL"]);
    is_column && (is_not_null || (is_keyword && !is_part_of_phrase))
}

impl Clause {
    fn of(dialect: Dialect, tokens: &[Token]) -> Self {
        let (name, body) = match tokens {
            [keyword, name, body @ ..] if keyword.is("CONSTRAINT") => (Some(dialect.name(*name)), body),
            _ => (None, tokens),
        };
        let kind = match body.first().map(|first| first.text.to_ascii_uppercase()).as_deref() {
            Some("PRIMARY") => ClauseKind::PrimaryKey,
            Some("UNIQUE") => ClauseKind::Unique,
            Some("CHECK") => ClauseKind::Check,
            Some("FOREIGN" | "REFERENCES") => ClauseKind::ForeignKey,
            Some("EXCLUDE") => ClauseKind::Exclusion,
            Some("DEFAULT") => ClauseKind::Default,
            Some("GENERATED" | "AS") => ClauseKind::Generated,
            Some("NOT") => ClauseKind::NotNull,
            _ => ClauseKind::Other,
        };
        Self { kind, name, span: span_of(tokens), body: span_of(body) }
    }
}

/// Some of SQLite's SQL about one table, with nothing before its columns, so that it holds under another name.
pub(crate) fn without_qualifiers(sql: &str) -> String {
    let tokens = Dialect::Sqlite.significant_tokens(sql);
    let mut text = String::new();
    let mut copied_up_to = 0;
    for pair in tokens.windows(2).filter(|pair| pair[0].is_name() && pair[1].is(".")) {
        text += &sql[copied_up_to..pair[0].span.start];
        copied_up_to = pair[1].span.end;
    }
    text + &sql[copied_up_to..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without(kind: ClauseKind, definition: &str) -> String {
        let text = TableBody::of(Dialect::Sqlite, definition).text_with(definition, |clause| clause.kind != kind);
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_foreign_key_ends_where_the_next_clause_begins() {
        let definition = "CREATE TABLE t (a INT CONSTRAINT k REFERENCES p (x, y) ON DELETE SET NULL ON UPDATE SET DEFAULT \
                          NOT DEFERRABLE NOT NULL DEFAULT NULL, FOREIGN KEY (a) REFERENCES generated) STRICT";
        assert_eq!(without(ClauseKind::ForeignKey, definition), "(a INT NOT NULL DEFAULT NULL) STRICT");
    }

    #[test]
    fn constraints_of_the_table_need_no_commas_between_them() {
        let definition = "CREATE TABLE t (a UNIQUE ON CONFLICT IGNORE, b, UNIQUE (a, b) CHECK (a < b) UNIQUE (b))";
        assert_eq!(without(ClauseKind::Unique, definition), "(a, b, CHECK (a < b))");
    }

    #[test]
    fn a_comment_before_a_clause_that_is_left_out_still_ends() {
        let definition = "CREATE TABLE t (a -- why\n UNIQUE, b)";
        let body = TableBody::of(Dialect::Sqlite, definition);
        assert_eq!(body.text_with(definition, |_| false), "(a -- why\n, b)");
    }

    #[test]
    fn only_names_are_qualifiers() {
        assert_eq!(without_qualifiers("main.t.a > 1.5 AND \"t\" . b"), "a > 1.5 AND  b");
    }
}
