//! The *forms* that a part of a script may take in a job, each as the actions of its steps. The first that compiles is taken.

mod batches;
mod rebuild;

use std::collections::BTreeSet;

use super::layout;
use super::parts::Part;
use super::statements::{FOREIGN_KEYS, Settings, Statement};
use super::ties::Reason;
use crate::base::span::Span;
use crate::catalog::Catalog;
use crate::dialect::Dialect;
use crate::job::{implied_source, setting};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::set_statement::SetStatement;
use crate::sql::{Edit, Sql};

/// The clauses of each step that say what it does.
pub(super) type Form = Vec<String>;

/// Those that hold no long lock, from the best to the worst. With no catalog, only those that the text alone shows.
pub(super) fn online(part: &Part, catalog: Option<&mut dyn Catalog>) -> Vec<Form> {
    let settings = &part.statements[0].settings;
    match part.statements.as_slice() {
        [only] => of_statement(only).into_iter().collect(),
        _ if part.reasons.is_empty() => Vec::new(),
        all => {
            let has_same_settings = all.iter().all(|statement| statement.settings == *settings);
            let statements = part.sql();
            let mut forms = Vec::new();
            if let Some(catalog) = catalog.filter(|catalog| catalog.is_complete()) {
                forms.extend(rebuild::form(catalog, part));
                forms.extend(batches::with_filter(catalog, &statements).filter(|_| has_same_settings));
            }
            forms.extend(each_chunk(&statements).filter(|_| has_same_settings).map(|action| vec![action]));
            forms
        }
    }
}

pub(super) fn of_statement(statement: &Statement) -> Option<Form> {
    let sql = &statement.sql;
    if statement.is_foreign_key_check() {
        let table = SetStatement::of(sql)?.values.first().map(|table| format!("({})", sql.dialect.string(table)));
        let query = format!("SELECT * FROM pragma_foreign_key_check{}", table.unwrap_or_default());
        return Some(vec![layout::expressions(sql.dialect, "check", &[query])]);
    }
    match ddl::classify(sql) {
        StatementKind::CreateTable(table, Some(query)) => create_and_fill(sql, table.span, query),
        _ if is_ddl(sql) => Some(vec![layout::statements(sql.dialect, "alter", &[&sql.text])]),
        _ => Some(vec![each_chunk(std::slice::from_ref(sql))?]),
    }
}

pub(super) fn is_ddl(sql: &Sql) -> bool {
    sql.tokens()[0].is_any(&["CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE"])
}

/// Absent unless the statements all change rows, and have a table to walk.
fn each_chunk(statements: &[Sql]) -> Option<String> {
    let changes_rows =
        |sql: &Sql| matches!(ddl::classify(sql), StatementKind::Rows) && !sql.tokens()[0].is_any(&["SELECT", "VALUES"]);
    let source = implied_source::of_statements(statements).filter(|_| statements.iter().all(changes_rows))?;
    let dialect = statements[0].dialect;
    let name: Vec<_> = source.schema.iter().chain([&source.name]).map(|part| dialect.ident(part)).collect();
    let texts: Vec<_> = statements.iter().map(|sql| &sql.text).collect();
    Some(layout::line(&format!("source {}", name.join("."))) + &layout::statements(dialect, "each chunk", &texts))
}

/// `CREATE TABLE … AS` makes its table empty, and an `INSERT` fills it.
fn create_and_fill(sql: &Sql, table: Span, query: Span) -> Option<Form> {
    let tokens = sql.tokens();
    let is_plain = tokens[1].is("TABLE") && !tokens[2].is("IF") && !tokens[tokens.len() - 1].is("DATA");
    let (before, after) = match sql.dialect {
        Dialect::Sqlite => ("SELECT * FROM (", ") LIMIT 0"),
        Dialect::Postgres => ("", " WITH NO DATA"),
    };
    let create = sql.edited(vec![
        Edit::new(Span::at(query.start), before.to_owned()),
        Edit::new(Span::at(query.end), after.to_owned()),
    ]);
    let insert =
        sql.edited(vec![Edit::new(Span::new(0, query.start), format!("INSERT INTO {} ", table.of(&sql.text)))]);
    let fill = each_chunk(&[insert]).filter(|_| is_plain)?;
    Some(vec![layout::statements(sql.dialect, "once", &[create.text]), fill])
}

/// The form that any part can take.
pub(super) fn once(part: &Part) -> Form {
    let dialect = part.statements[0].sql.dialect;
    let mut texts = Vec::new();
    let locks_tables = !dialect.writer_locks_database();
    if locks_tables && !part.reasons.is_empty() && !part.reasons.contains(&Reason::Transaction) {
        // The script would have committed each by itself, and a table with checks still to make cannot be altered.
        texts.push("SET CONSTRAINTS ALL IMMEDIATE".to_owned());
    }
    let mut settings = &part.statements[0].settings;
    for (position, statement) in part.statements.iter().enumerate() {
        texts.extend(changes_of_settings(dialect, settings, &statement.settings));
        settings = &statement.settings;
        // One transaction alone would not keep the application from writing between the copy and what follows.
        for (_, table) in part.copied.iter().filter(|(copy, _)| *copy == position && locks_tables) {
            texts.push(format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", table.span.of(&statement.sql.text)));
        }
        texts.push(statement.sql.text.clone());
    }
    vec![layout::statements(dialect, "once", &texts)]
}

/// The statements that go from some settings to others inside a transaction.
fn changes_of_settings(dialect: Dialect, old: &Settings, new: &Settings) -> Vec<String> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let statement = |name: &String| match (dialect, new.get(name)) {
        (Dialect::Sqlite, Some(values)) => format!("PRAGMA {name} = {}", dialect.string(&values.concat())),
        (Dialect::Sqlite, None) => format!("PRAGMA {name} = {}", setting::is_on_by_default(name)),
        (Dialect::Postgres, Some(values)) => {
            format!(
                "SET LOCAL {name} = {}",
                values.iter().map(|value| dialect.string(value)).collect::<Vec<_>>().join(", ")
            )
        }
        (Dialect::Postgres, None) => format!("SET LOCAL {name} TO DEFAULT"),
    };
    names.into_iter().filter(|name| *name != FOREIGN_KEYS).map(statement).collect()
}
