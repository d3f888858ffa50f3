//! Has the engine compile a statement, and turns its complaint into a diagnostic with a span and a suggestion.

use super::{Checked, Checker};
use crate::base::diagnostic::Diagnostic;
use crate::base::quote::unquote;
use crate::catalog::SqlError;
use crate::job::template::BATCH;
use crate::sql::Sql;
use crate::sql::lexer::{Kind, Token};
use crate::sql::outline::{self, Unreadable};
use crate::sql::tree::Statement;

const UNKNOWN_COLUMN: [&str; 3] = ["no such column: ", "has no column named ", "column "];
const UNKNOWN_TABLE: [&str; 2] = ["no such table: ", "relation "];

impl Checker<'_> {
    pub fn validate(&self, sql: &Sql) -> Checked<()> {
        self.catalog.validate(&sql.text).map_err(|error| self.explain(sql, &error).into())
    }

    /// A valid statement's outline.
    pub fn outline(&self, sql: &Sql) -> Checked<Statement> {
        self.validate(sql)?;
        outline::statement(sql, sql.whole()).map_err(|unreadable| cannot_read(sql, &unreadable).into())
    }

    pub fn explain(&self, sql: &Sql, error: &SqlError) -> Diagnostic {
        let message = error.message.replace(BATCH, "{{ chunk }}");
        let unknown = |phrases: &[&str]| {
            let rest = phrases.iter().find_map(|phrase| Some(error.message.split_once(phrase)?.1))?;
            let name = match sql.dialect.is_postgres() {
                true => rest.strip_suffix(" does not exist")?.split(" of relation").next()?.trim_matches('"'),
                false => rest,
            };
            name.rsplit('.').next()
        };
        let (column, table) = (unknown(&UNKNOWN_COLUMN), unknown(&UNKNOWN_TABLE));
        let tokens = sql.tokens();
        let from_offset = tokens.iter().skip_while(|token| token.span.end <= error.offset.unwrap_or_default());
        let is_named =
            |token: &&Token| column.or(table).is_some_and(|name| unquote(token.text).eq_ignore_ascii_case(name));
        let token =
            from_offset.clone().find(is_named).or(from_offset.into_iter().next().filter(|_| error.offset.is_some()));
        let diagnostic = Diagnostic::error(message).at(sql.locate(token.map_or(sql.whole(), |token| token.span)));
        let tables = self.catalog.tables();
        match (column, table) {
            (Some(column), _) => {
                let mentioned =
                    sql.dialect.names(&format!("{} {}", sql.text, self.rendered.definition(self.index).rows));
                let near =
                    tables.iter().filter(|table| mentioned.iter().any(|name| name.eq_ignore_ascii_case(&table.name)));
                let is_quoted = token.is_some_and(|token| token.kind == Kind::Quoted && token.text.starts_with('"'));
                let diagnostic = if is_quoted {
                    diagnostic.help(format!("double quotes make a name; for text write '{column}'"))
                } else {
                    diagnostic
                };
                let others = near
                    .flat_map(|table| table.visible_columns())
                    .map(|known| sql.dialect.ident(&known.name))
                    .filter(|known| known != column);
                diagnostic.suggest(column, others)
            }
            (_, Some(BATCH)) => {
                diagnostic.help("`{{ chunk }}` is for the statements of `each chunk`, `read` and `write`")
            }
            (_, Some(table)) => diagnostic.suggest(table, tables.iter().map(|known| sql.dialect.ident(&known.name))),
            _ if token.is_some_and(|token| token.text.starts_with('#')) => {
                diagnostic.help("inside SQL, comments start with `--`")
            }
            _ if token
                .is_some_and(|token| token.is_any(&["UPDATE", "DELETE", "INSERT", "CREATE", "DROP", "ALTER"])) =>
            {
                diagnostic.help("end the statement before it with `;`")
            }
            _ => diagnostic,
        }
    }
}

pub fn cannot_read(sql: &Sql, unreadable: &Unreadable) -> Diagnostic {
    let (span, message) = match unreadable {
        Unreadable::At(span) => {
            (span, "rowmill cannot follow the SQL here, so it cannot show that chunks are safe".to_owned())
        }
        Unreadable::TooDeep(span) => {
            (span, format!("this SQL is nested more than {} deep", crate::base::limits::SQL_DEPTH))
        }
    };
    Diagnostic::error(message)
        .at(sql.locate(*span))
        .help("write it as a plainer UPDATE, DELETE or INSERT … SELECT, or run it in one go with `once { … }`")
}
