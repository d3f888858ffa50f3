//! What the application's SQLite would compute otherwise than rowmill's must not go into an index, a stored generated
//! column or a `CHECK`. That SQLite computes it again, does not find what it expects, and calls the file malformed.

mod definitions;
mod expression;
mod functions;
mod stability;
#[cfg(test)]
mod tests;

use self::definitions::{IndexDefinition, TableDefinition};
use self::stability::{Judge, Unstable};
use crate::base::diagnostic::Diagnostic;
use crate::base::quote::unquote;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{self, Catalog, Index, Table, TableKind};
use crate::effects::{Effects, Write, WriteKind};
use crate::sql::lexer::Token;
use crate::sql::mentions::starts_with;
use crate::sql::{Sql, TableName};

/// A build against the system's SQLite computes what the application does.
const APPLIES: bool = cfg!(feature = "bundled-sqlite");

/// Something in the schema whose value depends on the version.
struct Hazard {
    /// Such as "index `by_price`".
    object: String,
    why: Unstable,
}

pub fn check(catalog: &dyn Catalog, effects: &Effects) -> Option<Diagnostic> {
    if !APPLIES {
        return None;
    }
    effects.writes.iter().find_map(|write| {
        let hazard = of_write(catalog, write)?;
        Some(refuse(write.span, &format!("this statement {}", write.describe()), &hazard))
    })
}

/// For DDL that computes something for the rows that are there. The catalog must already show its result.
pub fn schema_change(catalog: &dyn Catalog, sql: &Sql) -> Option<Diagnostic> {
    if !APPLIES || sql.dialect.is_postgres() {
        return None;
    }
    let hazard = of_schema_change(catalog, &sql.tokens())?;
    Some(refuse(sql.locate(sql.whole()), "this statement goes through every row", &hazard))
}

fn refuse(span: Span, action: &str, hazard: &Hazard) -> Diagnostic {
    let help = "use a rowmill that is built against the application's SQLite, with --no-default-features\n\
        or drop the index in an earlier step, and let the application make it again\n\
        or say `allow sqlite_version \"why\"`, and then run REINDEX and PRAGMA integrity_check in the application's SQLite";
    Rule::SqliteVersion
        .refuse(span, format!("{action}, and {} {}", hazard.object, hazard.why))
        .label("another version of SQLite could compute it differently, and find the file malformed")
        .help(help)
}

fn of_write(catalog: &dyn Catalog, write: &Write) -> Option<Hazard> {
    let table = &write.table;
    if table.dialect.is_postgres() || table.kind != TableKind::Ordinary {
        return None;
    }
    let definition = TableDefinition::of(&table.definition);
    let mut judge = Judge::new(catalog, table, &definition);
    let is_insert = matches!(write.kind, WriteKind::Insert { .. });
    if !is_insert && let Some(hazard) = table.indexes.iter().find_map(|index| in_defaults(&judge, index)) {
        return Some(hazard);
    }
    if write.kind == WriteKind::Delete {
        // The bundled SQLite finds an entry by its row if the key is not as it expects. But it does not look for one
        // if it thinks that the row is outside a partial index.
        return table.indexes.iter().find_map(|index| in_condition(&mut judge, index));
    }
    // Every write of a row computes its stored columns anew, whichever columns it sets.
    for column in definition.generated.iter().filter(|column| column.is_stored) {
        if let Err(why) = judge.generated(column) {
            return Some(Hazard { object: format!("its stored column `{}`", column.name), why });
        }
    }
    let changes = |name: &str| is_insert || write.updates(&table.spelling(name));
    for check in &definition.checks {
        if check.iter().any(|token| token.is_name() && changes(&unquote(token.text)))
            && let Err(why) = judge.check(check)
        {
            return Some(Hazard { object: "a CHECK of it".to_owned(), why });
        }
    }
    let mut indexes = table.indexes.iter();
    if linking_columns(catalog, table).iter().any(|name| changes(name)) {
        return indexes.find_map(|index| in_index(&mut judge, index));
    }
    indexes
        .filter(|index| index.depends_on.iter().any(|name| changes(name)))
        .find_map(|index| in_index(&mut judge, index))
}

/// A change to one of these makes SQLite write the row's entry in every index anew.
fn linking_columns(catalog: &dyn Catalog, table: &Table) -> Vec<String> {
    let mut columns = table.primary_key();
    columns.extend(table.rowid.clone());
    for (child, key) in catalog::children(catalog, table) {
        for (own, referred) in key.pairs(&child, table) {
            columns.push(referred);
            if *child == *table {
                columns.push(own);
            }
        }
    }
    columns
}

fn in_index(judge: &mut Judge, index: &Index) -> Option<Hazard> {
    let hazard = |why| Hazard { object: format!("index `{}`", index.name), why };
    for column in index.columns[..index.declared].iter().flatten() {
        if let Err(why) = judge.column(&column.name) {
            return Some(hazard(why));
        }
    }
    for key in IndexDefinition::of(&index.definition).keys {
        if let Err(why) = judge.tokens(&key) {
            return Some(hazard(why));
        }
    }
    in_condition(judge, index)
}

fn in_defaults(judge: &Judge, index: &Index) -> Option<Hazard> {
    index.depends_on.iter().find_map(|column| {
        let why = judge.default_of(column).err()?;
        Some(Hazard { object: format!("the default of `{column}`, which is in index `{}`,", index.name), why })
    })
}

fn in_condition(judge: &mut Judge, index: &Index) -> Option<Hazard> {
    let why = judge.tokens(&IndexDefinition::of(&index.definition).condition?).err()?;
    Some(Hazard { object: format!("the WHERE of index `{}`", index.name), why })
}

/// `VACUUM` is not among these: it copies the entries of an index as they are.
fn of_schema_change(catalog: &dyn Catalog, tokens: &[Token]) -> Option<Hazard> {
    if starts_with(tokens, &["CREATE", "INDEX"]) || starts_with(tokens, &["CREATE", "UNIQUE", "INDEX"]) {
        let name = unquote(tokens.iter().take_while(|token| !token.is("ON")).last()?.text);
        return in_indexes(catalog, |_, index| index.name.eq_ignore_ascii_case(&name));
    }
    if starts_with(tokens, &["REINDEX"]) {
        let name = tokens[1..].iter().rfind(|token| token.is_name()).map(|token| unquote(token.text));
        return in_indexes(catalog, |table, index| name.as_ref().is_none_or(|name| is_reindexed(name, table, index)));
    }
    if starts_with(tokens, &["ALTER", "TABLE"]) {
        let (name, added) = match &tokens[2..] {
            [schema, dot, name, rest @ ..] if dot.is(".") => {
                (TableName { schema: Some(unquote(schema.text)), ..TableName::bare(&unquote(name.text)) }, rest)
            }
            [name, rest @ ..] => (TableName::bare(&unquote(name.text)), rest),
            [] => return None,
        };
        let table = catalog.table(&name)?;
        let definition = TableDefinition::of(&table.definition);
        let mut judge = Judge::new(catalog, &table, &definition);
        let why = definitions::checks(added).iter().find_map(|check| judge.check(check).err())?;
        return Some(Hazard { object: "its CHECK".to_owned(), why });
    }
    None
}

fn in_indexes(catalog: &dyn Catalog, is_built: impl Fn(&Table, &Index) -> bool) -> Option<Hazard> {
    catalog.tables().iter().find_map(|table| {
        let definition = TableDefinition::of(&table.definition);
        let mut judge = Judge::new(catalog, table, &definition);
        table
            .indexes
            .iter()
            .filter(|index| is_built(table, index))
            .find_map(|index| in_defaults(&judge, index).or_else(|| in_index(&mut judge, index)))
    })
}

/// `REINDEX` takes the name of an index, a table or a collation, or the word `EXPRESSIONS`.
fn is_reindexed(name: &str, table: &Table, index: &Index) -> bool {
    let names = [index.name.as_str(), table.name.as_str(), "EXPRESSIONS", "BINARY", "NOCASE", "RTRIM"];
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}
