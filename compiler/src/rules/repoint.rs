//! SQLite makes foreign keys, views and triggers follow a table that is renamed, so after a swap by two renames
//! they are about the old table. A table that is dropped for good leaves its children's keys dangling.

use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{self, Catalog, Table, TableKind};

/// For a table that is about to be renamed, in a job that gives its name to another or drops it.
pub fn renamed_away(catalog: &dyn Catalog, table: &Table, foreign_keys: bool, span: Span) -> Option<Diagnostic> {
    // Under `legacy_alter_table` only foreign keys follow, and only while they are enforced.
    let is_legacy = catalog.has_legacy_alter_table();
    if is_legacy && !foreign_keys {
        return None;
    }
    let mentions =
        |sql: &str| !is_legacy && table.dialect.names(sql).iter().any(|name| name.eq_ignore_ascii_case(&table.name));
    let follower =
        catalog.tables().into_iter().filter(|other| **other != *table && other.schema == table.schema).find_map(
            |other| {
                let trigger = other.triggers.iter().find(|trigger| mentions(&trigger.sql));
                match (&other.kind, trigger) {
                    _ if other.foreign_keys.iter().any(|key| key.refers(table)) => {
                        Some(format!("the foreign key of `{}`", other.name))
                    }
                    (TableKind::View(sql), _) if mentions(sql) => Some(format!("view `{}`", other.name)),
                    (_, trigger) => trigger.map(|trigger| format!("trigger `{}`", trigger.name)),
                }
            },
        )?;
    let refusal = Rule::Repoint.refuse(span, format!("{follower} would follow `{}` to its new name", table.name));
    let help = format!(
        "`DROP TABLE {}` instead, then rename the new table; drop and make again any view or trigger that uses it",
        table.sql()
    );
    Some(refusal.label("it would not be about the table that takes this name").help(help))
}

/// For a table that a step has dropped, once the step's other statements have run.
pub fn dropped(catalog: &dyn Catalog, table: &Table, span: Span) -> Option<Diagnostic> {
    let (child, _) = catalog::children(catalog, table).into_iter().next()?;
    let refusal = Rule::Repoint.refuse(span, format!("`{}` refers to `{}`, which this drops", child.name, table.name));
    let help = format!("in the same step, rename its replacement to `{}`, or drop `{}` too", table.name, child.name);
    catalog
        .table(&table.sibling(&table.name))
        .is_none()
        .then(|| refusal.label("the foreign key would dangle").help(help))
}
