//! Has the engine compile a statement, and turns its error into a diagnostic with a span and a suggestion.

use std::rc::Rc;

use super::{Checked, Context, writing_with};
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::catalog::{MAIN, SqlError};
use crate::dialect::Dialect;
use crate::effects::{OutlinedStatement, Part, Whole};
use crate::job::template::BATCH;
use crate::sql::Sql;
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::outline::{self, Unreadable};
use crate::sql::tree::{Change, Statement};

/// The engines' words before the name of a column that they do not know.
const UNKNOWN_COLUMN: [&str; 3] = ["no such column: ", "has no column named ", "column "];
/// The same for a table.
const UNKNOWN_TABLE: [&str; 2] = ["no such table: ", "relation "];

/// SQLite's words for what an extension may provide.
const NEEDS_EXTENSION: [&str; 5] =
    ["no such function", "unknown function", "no such collation", "no such module", "no such tokenizer"];

pub(crate) fn statement(context: &Context, sql: &Sql) -> Checked<()> {
    context.catalog.validate(&sql.text).map_err(|error| explain(context, sql, &error).into())
}

/// Validates a statement, and outlines it. Only a `MERGE`, or a `WITH` that changes rows, can give more than one outline.
pub(crate) fn outline(context: &Context, sql: Sql) -> Checked<Vec<OutlinedStatement>> {
    statement(context, &sql)?;
    if let Some(merge) = outline::merge(&sql) {
        let merge = Rc::new(merge.map_err(|unreadable| cannot_outline(&sql, &unreadable))?);
        let part = |(index, change): (usize, &Change)| OutlinedStatement {
            sql: sql.clone(),
            outline: Statement::Change(Box::new(change.clone())),
            part: Some(Part { whole: Whole::Merge(merge.clone()), is_first: index == 0 }),
        };
        return Ok(merge.changes.iter().enumerate().map(part).collect());
    }
    let parts = outline::writing_with(&sql, sql.whole()).map_err(|unreadable| cannot_outline(&sql, &unreadable))?;
    if !parts.is_empty() {
        return Ok(writing_with::statements(context, &sql, parts));
    }
    let outline = outline::statement(&sql, sql.whole()).map_err(|unreadable| cannot_outline(&sql, &unreadable))?;
    Ok(vec![OutlinedStatement { sql, outline, part: None }])
}

pub(super) fn cannot_outline(sql: &Sql, unreadable: &Unreadable) -> Diagnostic {
    let error = match unreadable {
        Unreadable::At(span) => {
            Diagnostic::error("rowmill cannot follow the SQL here, so it cannot show that chunks are safe")
                .at(sql.locate(*span))
        }
        Unreadable::TooDeep(span) => {
            Diagnostic::error(format!("this SQL is nested more than {} deep", limits::SQL_DEPTH)).at(sql.locate(*span))
        }
    };
    error.help("write it as a plainer UPDATE, DELETE or INSERT … SELECT, or run it in one go with `once { … }`")
}

pub(crate) fn refuse_returning(sql: &Sql, statement: &Statement) -> Checked<()> {
    let Statement::Change(change) = statement else { return Ok(()) };
    let Some(returning) = &change.returning else { return Ok(()) };
    let error = Diagnostic::error("nothing would read what RETURNING gives").at(sql.locate(returning.span));
    Err(error.help("remove it; to keep the rows, insert them into a table first, or use `move to`").into())
}

/// Refuses a change to a schema that is an attached file, which would not commit together with the checkpoint.
pub(crate) fn refuse_attached(dialect: Dialect, schema: &str, span: Span) -> Checked<()> {
    if !dialect.schemas_are_files() || schema.eq_ignore_ascii_case(MAIN) || schema.eq_ignore_ascii_case("temp") {
        return Ok(());
    }
    let error = Diagnostic::error(format!("this writes to the attached file `{schema}`"))
        .at(span)
        .label("a crash could commit one file and not the other")
        .help("only `move to` writes an attached file");
    Err(error.into())
}

/// The diagnostic for an error that the engine has found in some SQL of the step.
pub(crate) fn explain(context: &Context, sql: &Sql, error: &SqlError) -> Diagnostic {
    let column = unknown_name(sql.dialect, error, &UNKNOWN_COLUMN);
    let table = unknown_name(sql.dialect, error, &UNKNOWN_TABLE);
    let token = token_at_fault(sql, error, column.or(table));
    let span = token.map_or(sql.whole(), |token| token.span);
    let diagnostic = Diagnostic::error(error.message.replace(BATCH, "{{ chunk }}")).at(sql.locate(span));
    if let Some(column) = column {
        let is_quoted = token.is_some_and(|token| token.kind == TokenKind::Quoted && token.text.starts_with('"'));
        let diagnostic = if is_quoted {
            diagnostic.help(format!("double quotes make a name; for text write '{column}'"))
        } else {
            diagnostic
        };
        return diagnostic.suggest(column, nearby_columns(context, sql).iter().filter(|known| *known != column));
    }
    if NEEDS_EXTENSION.iter().any(|phrase| error.message.contains(phrase)) {
        return diagnostic.help("if your application adds it, give its library with `--load-extension PATH`");
    }
    if error.message.contains("distributed and local tables") && sql.text.contains(BATCH) {
        return diagnostic
            .help("`{{ chunk }}` is a local table; join it, or write `(…) IN (SELECT … FROM {{ chunk }})`");
    }
    match (table, token) {
        (Some(BATCH), _) => diagnostic.help("`{{ chunk }}` is for the statements of `each chunk`, `read` and `write`"),
        (Some(table), _) => {
            diagnostic.suggest(table, context.catalog.tables().iter().map(|known| sql.dialect.ident(&known.name)))
        }
        (None, Some(token)) if token.text.starts_with('#') => diagnostic.help("inside SQL, comments start with `--`"),
        (None, Some(token)) if token.is_any(&["UPDATE", "DELETE", "INSERT", "CREATE", "DROP", "ALTER"]) => {
            diagnostic.help("end the statement before it with `;`")
        }
        (None, _) => diagnostic,
    }
}

/// The name that follows one of these phrases in the engine's message, without its table or schema.
fn unknown_name<'a>(dialect: Dialect, error: &'a SqlError, phrases: &[&str]) -> Option<&'a str> {
    let (_, rest) = phrases.iter().find_map(|phrase| error.message.split_once(phrase))?;
    let qualified = match dialect {
        Dialect::Sqlite => rest.split(" - should this be").next()?.trim_matches('"'),
        Dialect::Postgres => rest.strip_suffix(" does not exist")?.split(" of relation").next()?.trim_matches('"'),
    };
    qualified.rsplit('.').next()
}

/// The first use of the unknown name from where the engine points, or else the token at which it points.
fn token_at_fault<'a>(sql: &'a Sql, error: &SqlError, unknown_name: Option<&str>) -> Option<Token<'a>> {
    let mut tokens = sql.tokens();
    tokens.retain(|token| token.span.end > error.offset.unwrap_or_default());
    if let Some(name) = unknown_name
        && let Some(token) = tokens.iter().find(|token| unquote(token.text).eq_ignore_ascii_case(name))
    {
        return Some(*token);
    }
    if error.offset.is_some() { tokens.first().copied() } else { None }
}

/// The columns of the tables that a statement, or the clauses that pick the step's rows, name.
fn nearby_columns(context: &Context, sql: &Sql) -> Vec<String> {
    let names = sql.dialect.names(&format!("{} {}", sql.text, context.rendered.definition(context.index).rows));
    let tables = context.catalog.tables();
    let named = tables.iter().filter(|table| names.iter().any(|name| name.eq_ignore_ascii_case(&table.name)));
    named.flat_map(|table| table.visible_columns()).map(|column| sql.dialect.ident(&column.name)).collect()
}
