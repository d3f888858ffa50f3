//! What the application's SQLite would compute differently from rowmill's must not go into an index, a stored generated
//! column or a `CHECK`. That SQLite computes it again, does not find what it expects, and calls the file malformed.

mod definitions;
mod expression;
mod functions;
mod number;
mod stability;
#[cfg(test)]
mod tests;
mod values;

use self::definitions::{IndexDefinition, TableDefinition};
use self::stability::StabilityCheck;
use self::values::Instability;
use super::Hazard;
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
struct UnstableObject {
    /// Its name for a message, such as "index `by_price`".
    name: String,
    why: Instability,
}

/// Checks the writes of a statement.
pub fn check(catalog: &dyn Catalog, effects: &Effects) -> Option<Hazard> {
    if !APPLIES {
        return None;
    }
    effects.writes.iter().find_map(|write| {
        let unstable = find_in_write(catalog, write)?;
        Some(hazard(write.span, &format!("this statement {}", write.describe()), &unstable))
    })
}

/// Checks DDL that computes something for the rows that are there. The catalog must already show its result.
pub fn schema_change(catalog: &dyn Catalog, sql: &Sql) -> Option<Hazard> {
    if !APPLIES || !sql.dialect.is_embedded() {
        return None;
    }
    let unstable = find_in_schema_change(catalog, &sql.tokens())?;
    Some(hazard(sql.locate(sql.whole()), "this statement goes through every row", &unstable))
}

/// Checks a copy of all the rows of a table, which stores the defaults that older rows only stand for.
pub fn copy_of_rows(catalog: &dyn Catalog, table: &Table, span: Span) -> Option<Hazard> {
    if !APPLIES {
        return None;
    }
    let definition = TableDefinition::of(&table.definition);
    let check = StabilityCheck::new(catalog, table, &definition);
    table.visible_columns().find_map(|column| {
        let why = check.default_of(&column.name).err()?;
        Some(hazard(
            span,
            "this copies every row",
            &UnstableObject { name: format!("the default of `{}`", column.name), why },
        ))
    })
}

fn hazard(span: Span, action: &str, unstable: &UnstableObject) -> Hazard {
    let help = "use a rowmill that is built against the application's SQLite, with --no-default-features\n\
        or, if an index is the cause, drop that in an earlier step, and let the application make it again\n\
        or say `allow sqlite_version \"why\"`, and then run REINDEX and PRAGMA integrity_check in the application's SQLite";
    Hazard::new(Rule::SqliteVersion, span, format!("{action}, and {} {}", unstable.name, unstable.why))
        .label("another version of SQLite could compute it differently, and find the file malformed")
        .help(help)
}

/// The first object that a write makes SQLite compute, and that is not stable.
fn find_in_write(catalog: &dyn Catalog, write: &Write) -> Option<UnstableObject> {
    let table = &write.table;
    if !table.dialect.is_embedded() || table.kind != TableKind::Ordinary {
        return None;
    }
    let definition = TableDefinition::of(&table.definition);
    let mut check = StabilityCheck::new(catalog, table, &definition);
    let is_insert = matches!(write.kind, WriteKind::Insert { .. });
    if !is_insert && let Some(unstable) = table.indexes.iter().find_map(|index| find_in_defaults(&check, index)) {
        return Some(unstable);
    }
    if write.kind == WriteKind::Delete {
        // The bundled SQLite finds an entry by its row if the key is not as it expects. But it does not look for one
        // if it thinks that the row is outside a partial index.
        return table.indexes.iter().find_map(|index| find_in_condition(&mut check, index));
    }
    // Every write of a row computes its stored columns anew, whichever columns it sets.
    for column in definition.generated.iter().filter(|column| column.is_stored) {
        if let Err(why) = check.generated(column) {
            return Some(UnstableObject { name: format!("its stored column `{}`", column.name), why });
        }
    }
    let changes = |name: &str| is_insert || write.updates(&table.spelling(name));
    for constraint in &definition.checks {
        if constraint.iter().any(|token| token.is_name() && changes(&unquote(token.text)))
            && let Err(why) = check.constraint(constraint)
        {
            return Some(UnstableObject { name: "a CHECK of it".to_owned(), why });
        }
    }
    let rewrites_every_index = key_columns(catalog, table).iter().any(|name| changes(name));
    let is_written = |index: &&Index| rewrites_every_index || index.depends_on.iter().any(|name| changes(name));
    table.indexes.iter().filter(is_written).find_map(|index| find_in_index(&mut check, index))
}

/// The columns of the row's own key, and those that foreign keys refer to or that refer to the table itself. A change
/// to one of these makes SQLite write the row's entry in every index anew.
fn key_columns(catalog: &dyn Catalog, table: &Table) -> Vec<String> {
    let mut columns = table.primary_key();
    columns.extend(table.rowid.clone());
    for catalog::ChildKey { child, key } in catalog::children(catalog, table) {
        for pair in key.pairs(&child, table) {
            columns.push(pair.parent);
            if *child == *table {
                columns.push(pair.child);
            }
        }
    }
    columns
}

/// Looks at all that an index computes for a row.
fn find_in_index(check: &mut StabilityCheck, index: &Index) -> Option<UnstableObject> {
    let unstable = |why| UnstableObject { name: format!("index `{}`", index.name), why };
    for column in index.columns[..index.declared].iter().flatten() {
        if let Err(why) = check.column(&column.name) {
            return Some(unstable(why));
        }
    }
    for key in IndexDefinition::of(&index.definition).keys {
        if let Err(why) = check.tokens(&key) {
            return Some(unstable(why));
        }
    }
    find_in_condition(check, index)
}

/// Looks at the defaults of the columns that an index depends on.
fn find_in_defaults(check: &StabilityCheck, index: &Index) -> Option<UnstableObject> {
    index.depends_on.iter().find_map(|column| {
        let why = check.default_of(column).err()?;
        Some(UnstableObject { name: format!("the default of `{column}`, which is in index `{}`,", index.name), why })
    })
}

/// Looks at the `WHERE` of a partial index.
fn find_in_condition(check: &mut StabilityCheck, index: &Index) -> Option<UnstableObject> {
    let why = check.tokens(&IndexDefinition::of(&index.definition).condition?).err()?;
    Some(UnstableObject { name: format!("the WHERE of index `{}`", index.name), why })
}

/// Looks at `CREATE INDEX`, `REINDEX` and `ALTER TABLE`. `VACUUM` is not among them: it copies the entries of an
/// index as they are.
fn find_in_schema_change(catalog: &dyn Catalog, tokens: &[Token]) -> Option<UnstableObject> {
    if starts_with(tokens, &["CREATE", "INDEX"]) || starts_with(tokens, &["CREATE", "UNIQUE", "INDEX"]) {
        let name = unquote(tokens.iter().take_while(|token| !token.is("ON")).last()?.text);
        return find_in_indexes(catalog, |_, index| index.name.eq_ignore_ascii_case(&name));
    }
    if starts_with(tokens, &["REINDEX"]) {
        let name = tokens[1..].iter().rfind(|token| token.is_name()).map(|token| unquote(token.text));
        return find_in_indexes(catalog, |table, index| {
            name.as_ref().is_none_or(|name| is_reindexed(name, table, index))
        });
    }
    if starts_with(tokens, &["ALTER", "TABLE"]) {
        return find_in_added_checks(catalog, &tokens[2..]);
    }
    None
}

/// `tokens` are those after `ALTER TABLE`.
fn find_in_added_checks(catalog: &dyn Catalog, tokens: &[Token]) -> Option<UnstableObject> {
    let name = match tokens {
        [schema, dot, name, ..] if dot.is(".") => {
            TableName { schema: Some(unquote(schema.text)), ..TableName::bare(&unquote(name.text)) }
        }
        [name, ..] => TableName::bare(&unquote(name.text)),
        [] => return None,
    };
    let table = catalog.table(&name)?;
    let definition = TableDefinition::of(&table.definition);
    let mut check = StabilityCheck::new(catalog, &table, &definition);
    let why = definitions::checks(tokens).iter().find_map(|constraint| check.constraint(constraint).err())?;
    Some(UnstableObject { name: "its CHECK".to_owned(), why })
}

/// Looks at the indexes that a statement builds.
fn find_in_indexes(catalog: &dyn Catalog, is_built: impl Fn(&Table, &Index) -> bool) -> Option<UnstableObject> {
    catalog.tables().iter().find_map(|table| {
        let definition = TableDefinition::of(&table.definition);
        let mut check = StabilityCheck::new(catalog, table, &definition);
        table
            .indexes
            .iter()
            .filter(|index| is_built(table, index))
            .find_map(|index| find_in_defaults(&check, index).or_else(|| find_in_index(&mut check, index)))
    })
}

/// `REINDEX` takes the name of an index, a table or a collation, or the word `EXPRESSIONS`.
fn is_reindexed(name: &str, table: &Table, index: &Index) -> bool {
    let names = [index.name.as_str(), table.name.as_str(), "EXPRESSIONS", "BINARY", "NOCASE", "RTRIM"];
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}
