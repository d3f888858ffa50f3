//! What no SQL block may hold, whatever the schema.

use super::Checked;
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::span::Span;
use crate::job::{Action, Step, Work};
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::{self, Kind, Token};

pub fn step(step: &Step<Sql>) -> Checked<()> {
    let write = match &step.action {
        Action::Walk(walk) => {
            if let Work::Pipe(pipe) = &walk.work {
                Some(pipe.write.block)
            } else {
                None
            }
        }
        _ => None,
    };
    let mut errors = Vec::new();
    step.map_blocks(|sql| errors.extend(block(sql, write == Some(sql.block))));
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

fn block(sql: &Sql, has_fields: bool) -> Option<Diagnostic> {
    let tokens = sql.tokens();
    if tokens.iter().all(|token| token.is(";")) {
        let braces = Span::new(sql.block.start - 1, sql.block.end + 1);
        return Some(Diagnostic::error("this block holds no SQL").at(braces).help("write some, or remove the clause"));
    }
    let mut depth = 0_usize;
    for token in sql.dialect.tokens(&sql.text) {
        depth = (depth + usize::from(token.is_any(&["(", "CASE"])))
            .saturating_sub(usize::from(token.is_any(&[")", "END"])));
        let too_deep = || {
            Diagnostic::error(format!("this SQL is nested more than {} deep", limits::SQL_DEPTH))
                .help("put part of it into a table in an earlier step")
        };
        let cast = || {
            (token.kind == Kind::Parameter && !sql.dialect.is_postgres() && sql.text[..token.span.start].ends_with(':'))
                .then(|| {
                    Diagnostic::error("`::` is PostgreSQL's cast, and this job is being read as SQLite's")
                        .help("add `--db postgres://…`, or write CAST(… AS TYPE)")
                })
        };
        if let Some(error) =
            (depth > limits::SQL_DEPTH).then(too_deep).or_else(cast).or_else(|| misfit(token, has_fields))
        {
            return Some(error.at(sql.locate(token.span)));
        }
    }
    sql.statements().iter().find_map(|statement| {
        let error = match ddl::classify(statement) {
            StatementKind::Transaction => Diagnostic::error("a job cannot begin or end transactions")
                .help("remove it: a `once` step, and each batch, is one transaction with its checkpoint"),
            StatementKind::Attach => Diagnostic::error("a step cannot attach files")
                .help("write `attach NAME \"PATH\"` at the top of the job"),
            _ => return None,
        };
        Some(error.at(statement.locate(statement.tokens()[0].span)))
    })
}

fn misfit(token: Token, has_fields: bool) -> Option<Diagnostic> {
    Some(match token.kind {
        Kind::Parameter if has_fields && token.text == ":now" => {
            Diagnostic::error("`:now` stands for the run's clock").help("give the field another name")
        }
        Kind::Parameter if has_fields && token.text.starts_with(':') => return None,
        Kind::Parameter if has_fields => Diagnostic::error("nothing gives this parameter a value")
            .help("name a field of the program's output, as in `:id`"),
        Kind::Parameter => {
            let name = Some(token.text[1..].trim_start_matches(|c: char| c.is_ascii_digit()))
                .filter(|name| !name.is_empty())
                .unwrap_or("name");
            Diagnostic::error("nothing gives this parameter a value")
                .help(format!("declare `param {name}: TYPE`, and write `{{{{ {name} }}}}`"))
        }
        Kind::Symbol if token.text.starts_with(lexer::is_curly_quote) => lexer::curly_quote(),
        Kind::Space if !token.text.is_ascii() => {
            Diagnostic::error("this is a non-breaking or wide space, as web pages have them")
                .help("replace it with a plain space")
        }
        _ if token.text.contains('\0') => Diagnostic::error("this is a NUL character, at which the SQL would end")
            .help("remove it; `char(0)` makes one"),
        _ => return None,
    })
}
