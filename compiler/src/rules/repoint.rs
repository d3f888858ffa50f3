//! SQLite makes foreign keys, views and triggers follow a table that is renamed, so after a swap by two renames
//! they are about the old table. A table that is dropped for good leaves its children's keys dangling.

use super::Hazard;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{self, Catalog, ForeignKey, Table, TableKind};
use crate::sql::Sql;
use crate::sql::ddl::AlterTable;

/// Checks a table that is about to be renamed, in a job that gives its name to another or drops it. `unreplayed` is the DDL
/// of the step and of those before it, where the catalog does not show what that drops.
pub fn renamed_away(
    catalog: &dyn Catalog,
    table: &Table,
    foreign_keys: bool,
    unreplayed: &[Sql],
    span: Span,
) -> Option<Hazard> {
    let alterations: Vec<_> = unreplayed.iter().filter_map(AlterTable::of).collect();
    let is_dropped = |child: &Table, key: &ForeignKey| {
        let is_about_child =
            |alter: &&AlterTable| catalog.table(&alter.table).is_some_and(|altered| *altered == *child);
        alterations.iter().filter(is_about_child).any(|alter| alter.drops_constraint(&key.name))
    };
    // Under `legacy_alter_table` only foreign keys follow, and only while they are enforced.
    let is_legacy = catalog.has_legacy_alter_table();
    if is_legacy && !foreign_keys {
        return None;
    }
    let mut others = catalog.tables().into_iter().filter(|other| **other != *table && other.schema == table.schema);
    let dependent = others.find_map(|other| {
        if other.foreign_keys.iter().any(|key| key.refers(table) && !is_dropped(&other, key)) {
            Some(format!("the foreign key of `{}`", other.name))
        } else if is_legacy {
            None
        } else {
            view_or_trigger_that_names(table, &other)
        }
    })?;
    let message = format!("{dependent} would follow `{}` to its new name", table.name);
    let help = format!(
        "use `rebuild {0}`, which keeps all that refers to the table\n\
         or `DROP TABLE {0}` instead, then rename the new table; drop and make again any view or trigger that uses it",
        table.sql()
    );
    let label = "it would not be about the table that takes this name";
    Some(Hazard::new(Rule::Repoint, span, message).label(label).help(help))
}

/// Describes `other` if it is a view that names the table, or else a trigger of it that does.
fn view_or_trigger_that_names(table: &Table, other: &Table) -> Option<String> {
    let names_table = |sql: &str| table.dialect.names(sql).iter().any(|name| name.eq_ignore_ascii_case(&table.name));
    if matches!(&other.kind, TableKind::View(sql) if names_table(sql)) {
        return Some(format!("view `{}`", other.name));
    }
    let trigger = other.triggers.iter().find(|trigger| names_table(&trigger.sql))?;
    Some(format!("trigger `{}`", trigger.name))
}

/// Checks a table that a step has dropped, once the step's other statements have run.
pub fn dropped(catalog: &dyn Catalog, table: &Table, span: Span) -> Option<Hazard> {
    let is_replaced = catalog.table(&table.sibling(&table.name)).is_some();
    if is_replaced {
        return None;
    }
    let child = catalog::children(catalog, table).into_iter().next()?.child;
    let message = format!("`{}` refers to `{}`, which this drops", child.name, table.name);
    let help = format!("in the same step, rename its replacement to `{}`, or drop `{}` too", table.name, child.name);
    Some(Hazard::new(Rule::Repoint, span, message).label("the foreign key would dangle").help(help))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    const LINES: &str = "CREATE TABLE lines (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders)";

    #[test]
    fn a_foreign_key_would_follow_the_table_that_is_swapped_out() {
        let swap = "ALTER TABLE orders RENAME TO retired; ALTER TABLE archive RENAME TO orders";
        let job = TestJob::new().ddl(LINES);
        job.once(swap).assert_refused(Rule::Repoint, "the foreign key of `lines`");
        job.once("ALTER TABLE orders RENAME TO purchases").assert_accepted();
        TestJob::new().once(swap).assert_accepted();
    }

    #[test]
    fn a_dropped_parent_must_be_replaced_in_the_same_step() {
        let job = TestJob::sqlite().ddl(LINES);
        job.once("DROP TABLE orders").assert_refused(Rule::Repoint, "which this drops");
        job.once("DROP TABLE orders; ALTER TABLE archive RENAME TO orders").assert_accepted();
    }
}
