//! What a script has beside SQL: the markers of migration tools, and the commands of `psql` and `sqlite3`.

use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::lexer::{Token, TokenKind};

/// The comments that start the halves of a migration, in lower case. They are those of goose, dbmate, sql-migrate, node-pg-migrate,
/// tern, MyBatis and Play.
const UP: [&str; 5] = ["+goose up", "migrate:up", "+migrate up", "up migration", "!ups"];
const DOWN: [&str; 7] = [
    "+goose down",
    "migrate:down",
    "+migrate down",
    "down migration",
    "create above / drop below",
    "//@undo",
    "!downs",
];
/// The comments that end a statement, for Drizzle, goose and sql-migrate.
const STATEMENT_END: [&str; 3] = ["> statement-breakpoint", "+goose statementend", "+migrate statementend"];
/// The starts of the shells' commands that only bear on what they print, or on whether they go on after an error.
const HARMLESS_COMMANDS: [&str; 12] = [
    "\\echo",
    "\\restrict",
    "\\set ON_ERROR_STOP",
    "\\timing",
    "\\unrestrict",
    ".bail",
    ".echo",
    ".headers",
    ".mode",
    ".print",
    ".timeout",
    ".timer",
];

#[derive(Clone, Copy, PartialEq)]
enum Marker {
    Up,
    Down,
    StatementEnd,
}

/// The script with spaces in place of all that is not to run. Every byte keeps its offset.
pub(super) fn only_sql(dialect: Dialect, script: &str) -> Result<String, Diagnostic> {
    let mut reader = Reader { dialect, script, sql: String::new(), last: None, has_up_marker: false };
    while reader.sql.len() < script.len() {
        reader.read_to_next_directive()?;
    }
    Ok(reader.sql)
}

struct Reader<'a> {
    dialect: Dialect,
    script: &'a str,
    /// As much as has been read.
    sql: String,
    /// The last token of a statement that has not ended.
    last: Option<Token<'a>>,
    /// After one of those, a bare `-- Down` is a marker too.
    has_up_marker: bool,
}

impl Reader<'_> {
    fn read_to_next_directive(&mut self) -> Result<(), Diagnostic> {
        let start = self.sql.len();
        for token in self.dialect.tokens(&self.script[start..]) {
            let token = Token { span: token.span.shifted(start), ..token };
            if let Some(marker) = self.marker(token.text).filter(|_| token.kind == TokenKind::Comment) {
                self.pass_marker(marker, token.span);
                return Ok(());
            }
            let is_dot_command = token.text.starts_with('.') && self.last.is_none() && self.dialect == Dialect::Sqlite;
            if token.is("\\") || is_dot_command {
                return self.pass_command(token.span.start);
            }
            self.check(token)?;
            self.sql += token.text;
            if !token.is_blank() {
                self.last = if token.is(";") { None } else { Some(token) };
            }
        }
        Ok(())
    }

    fn marker(&self, line: &str) -> Option<Marker> {
        let words = line.trim_start().strip_prefix("--")?.trim_matches(['-', ' ', '\t']).to_lowercase();
        let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
        // The markers with a sign may have options after them.
        let is_marker = |marker: &&str| {
            words
                .strip_prefix(*marker)
                .is_some_and(|rest| rest.is_empty() || (rest.starts_with(' ') && marker.contains(['+', ':'])))
        };
        if UP.iter().any(is_marker) || words == "up" {
            Some(Marker::Up)
        } else if DOWN.iter().any(is_marker) || (words == "down" && self.has_up_marker) {
            Some(Marker::Down)
        } else if STATEMENT_END.iter().any(is_marker) {
            Some(Marker::StatementEnd)
        } else {
            None
        }
    }

    fn pass_marker(&mut self, marker: Marker, comment: Span) {
        if self.last.take().is_some() {
            self.sql.push(';');
        }
        self.has_up_marker |= marker == Marker::Up;
        let mut end = comment.end;
        if marker == Marker::Down {
            let lines = self.script[end..].split_inclusive('\n');
            end += lines.take_while(|line| self.marker(line) != Some(Marker::Up)).map(str::len).sum::<usize>();
        }
        self.blank_up_to(end);
    }

    fn pass_command(&mut self, start: usize) -> Result<(), Diagnostic> {
        let line = self.script[start..].lines().next().unwrap_or_default();
        if HARMLESS_COMMANDS.iter().any(|command| line.starts_with(command)) {
            self.blank_up_to(start + line.len());
            return Ok(());
        }
        let name = line.split_whitespace().next().unwrap_or(line);
        let shell = if name.starts_with('.') { "the sqlite3 shell" } else { "psql" };
        let error = Diagnostic::error(format!("`{name}` is a command of {shell}, and not SQL"));
        Err(error
            .at(Span::new(start, start + name.len()))
            .help(format!("take it out, and run it with {shell} before or after rowmill")))
    }

    fn blank_up_to(&mut self, end: usize) {
        let passed = self.script[self.sql.len()..end].bytes();
        self.sql.extend(passed.map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
    }

    /// Refuses what would mean something else in a job file, and the data that follows a `COPY`.
    fn check(&self, token: Token) -> Result<(), Diagnostic> {
        let start = Span::new(token.span.start, token.span.start + token.text.chars().next().map_or(0, char::len_utf8));
        if token.text.starts_with(['{', '}']) {
            let error = Diagnostic::error("plain SQL has no braces and no templates").at(start);
            return Err(error.help("write the value out, or use a job file, which can have parameters"));
        }
        if token.kind == TokenKind::Unclosed {
            let error = Diagnostic::error("this is never closed").at(start);
            return Err(error.help("close it; a quote inside a SQL string is written twice, as in 'it''s'"));
        }
        if token.is("STDIN") && self.last.is_some_and(|last| last.is("FROM")) {
            let error = Diagnostic::error("`COPY … FROM STDIN` takes its rows from psql").at(token.span);
            return Err(error.help("load them with psql before or after rowmill, or write them as INSERTs"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(dialect: Dialect, script: &str) -> Result<String, String> {
        let sql = only_sql(dialect, script).map_err(|error| error.message)?;
        assert_eq!(sql.len(), script.len());
        Ok(sql.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_down_half_is_left_out_wherever_it_stands() {
        for script in [
            "-- +goose Up\nSELECT 1\n-- +goose Down\nDROP TABLE é; it's",
            "-- migrate:down transaction:false\nDROP TABLE t;\n--migrate:up\nSELECT 1 ;",
            "-- Up\nSELECT 1\n-- Down\nDROP TABLE t",
            "SELECT 1\n---- create above / drop below ----\nDROP TABLE t",
        ] {
            assert_eq!(words(Dialect::Postgres, script).as_deref(), Ok("SELECT 1 ;"), "{script}");
        }
    }

    #[test]
    fn a_marker_in_a_string_or_a_sentence_is_none() {
        for script in ["SELECT '\n-- +goose Down\n', 2", "-- down\nSELECT 1", "-- Down migration is by hand\nSELECT 1"]
        {
            assert_eq!(only_sql(Dialect::Sqlite, script).unwrap(), script);
        }
    }

    #[test]
    fn a_command_of_a_shell_is_named_unless_it_changes_nothing() {
        assert_eq!(words(Dialect::Postgres, "\\echo it's\nSELECT '\\'").as_deref(), Ok("SELECT '\\'"));
        assert_eq!(words(Dialect::Sqlite, ".bail on\nSELECT t\n.a").as_deref(), Ok("SELECT t .a"));
        assert!(words(Dialect::Postgres, "SELECT 1 \\gset").unwrap_err().starts_with("`\\gset` is a command of psql"));
        assert!(words(Dialect::Sqlite, "SELECT 1;\n.import a.csv t").unwrap_err().starts_with("`.import`"));
    }
}
