//! Refuses what no SQL block may hold, whatever the schema.

use super::Checked;
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::span::Span;
use crate::catalog::distribution::is_route_parameter;
use crate::job::Step;
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::{self, Token, TokenKind};

/// The parameters that have values in a block.
#[derive(Clone, Copy, PartialEq)]
enum Parameters {
    None,
    /// The fields of the output of a pipe's program, as in `:id`.
    Fields,
}

/// Reports the first such mistake in each block of a step.
pub(crate) fn check(step: &Step<Sql>) -> Checked<()> {
    let mut errors = Vec::new();
    step.map_blocks(|sql| errors.extend(check_block(sql, parameters_of(step, sql))));
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

fn parameters_of(step: &Step<Sql>, sql: &Sql) -> Parameters {
    if step.pipe_write().is_some_and(|write| write.block == sql.block) { Parameters::Fields } else { Parameters::None }
}

fn check_block(sql: &Sql, parameters: Parameters) -> Option<Diagnostic> {
    if sql.tokens().iter().all(|token| token.is(";")) {
        let braces = Span::new(sql.block.start - 1, sql.block.end + 1);
        return Some(Diagnostic::error("this block holds no SQL").at(braces).help("write some, or remove the clause"));
    }
    let mut depth = 0_usize;
    for token in sql.dialect.tokens(&sql.text) {
        if token.is_any(&["(", "CASE"]) {
            depth += 1;
        } else if token.is_any(&[")", "END"]) {
            depth = depth.saturating_sub(1);
        }
        if depth > limits::SQL_DEPTH {
            let error = Diagnostic::error(format!("this SQL is nested more than {} deep", limits::SQL_DEPTH));
            return Some(error.at(sql.locate(token.span)).help("put part of it into a table in an earlier step"));
        }
        if let Some(error) = check_token(sql, token, parameters) {
            return Some(error.at(sql.locate(token.span)));
        }
    }
    sql.statements().iter().find_map(check_statement)
}

fn check_statement(sql: &Sql) -> Option<Diagnostic> {
    let error = match ddl::classify(sql) {
        StatementKind::Transaction => Diagnostic::error("a job cannot begin or end transactions")
            .help("remove it: a `once` step, and each batch, is one transaction with its checkpoint"),
        StatementKind::Attach => {
            Diagnostic::error("a step cannot attach files").help("write `attach NAME \"PATH\"` at the top of the job")
        }
        _ => return None,
    };
    Some(error.at(sql.locate(sql.tokens()[0].span)))
}

fn check_token(sql: &Sql, token: Token, parameters: Parameters) -> Option<Diagnostic> {
    let error = match token.kind {
        TokenKind::Parameter
            if !sql.dialect.casts_with_double_colon() && sql.text[..token.span.start].ends_with(':') =>
        {
            Diagnostic::error("`::` is PostgreSQL's cast, and this job is being read as SQLite's")
                .help("add `--db postgres://…`, or write CAST(… AS TYPE)")
        }
        TokenKind::Parameter => return check_parameter(token.text, parameters),
        TokenKind::Symbol if token.text.starts_with(lexer::is_curly_quote) => lexer::curly_quote(),
        TokenKind::Space if !token.text.is_ascii() => {
            Diagnostic::error("this is a non-breaking or wide space, as web pages have them")
                .help("replace it with a plain space")
        }
        _ if token.text.contains('\0') => Diagnostic::error("this is a NUL character, at which the SQL would end")
            .help("remove it; `char(0)` makes one"),
        _ => return None,
    };
    Some(error)
}

fn check_parameter(parameter: &str, parameters: Parameters) -> Option<Diagnostic> {
    let unbound = Diagnostic::error("nothing gives this parameter a value");
    match parameters {
        Parameters::Fields if parameter == ":now" => {
            Some(Diagnostic::error("`:now` stands for the run's clock").help("give the field another name"))
        }
        Parameters::Fields if is_route_parameter(parameter) => {
            Some(Diagnostic::error("rowmill uses this parameter itself").help("give the field another name"))
        }
        Parameters::Fields if parameter.starts_with(':') => None,
        Parameters::Fields => Some(unbound.help("name a field of the program's output, as in `:id`")),
        Parameters::None => {
            let written = parameter[1..].trim_start_matches(|c: char| c.is_ascii_digit());
            let name = if written.is_empty() { "name" } else { written };
            Some(unbound.help(format!("declare `param {name}: TYPE`, and write `{{{{ {name} }}}}`")))
        }
    }
}
