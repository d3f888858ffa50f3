//! Finds the tables whose definitions some DDL changes, and the table that it takes away.

use std::rc::Rc;

use crate::analyse::{Checked, Context, validate};
use crate::base::span::Span;
use crate::catalog::{self, MAIN, Table};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::{Sql, TableName, mentions};

/// A table that the job has dropped, or renamed so that another can take its place.
pub(crate) struct RemovedTable {
    /// The table as it was.
    pub table: Rc<Table>,
    /// The position of the step that removed it.
    pub step: usize,
    pub span: Span,
    pub(super) removal: Removal,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Removal {
    Dropped,
    /// It is dropped while other tables refer to it, on an engine that would then delete its rows under their keys.
    DroppedParent,
    RenamedAway,
}

impl RemovedTable {
    pub(super) fn is_dropped_parent(&self) -> bool {
        self.removal == Removal::DroppedParent
    }
}

/// Adds the changed tables to the step's footprint, and returns the one that is removed. This comes before the replay.
pub(super) fn analyse(
    context: &mut Context,
    sql: &Sql,
    kind: &StatementKind,
    removed_earlier: &[RemovedTable],
) -> Checked<Option<RemovedTable>> {
    let mut removed = None;
    let step = context.index;
    let remove = |table, name: &TableName, removal| RemovedTable { table, step, span: sql.locate(name.span), removal };
    match kind {
        StatementKind::CreateTable(name, _) => add_table(context, sql, name, None, "create")?,
        StatementKind::Schema(Some(name)) => {
            add_existing_table(context, sql, name, "change of schema")?;
        }
        StatementKind::DropTable(name) => {
            if let Some(table) = add_existing_table(context, sql, name, "drop")? {
                let removal = removal_by_drop(context, &table);
                removed = Some(remove(table, name, removal));
            }
            for table in ddl::removed_tables(sql).iter().filter_map(|name| context.catalog.table(name)) {
                context.footprint.write(&table, "drop");
            }
        }
        StatementKind::RenameTable(name, new_name) => {
            if let Some(table) = add_existing_table(context, sql, name, &format!("rename to {new_name}"))? {
                context.footprint.write_name(sql.dialect.ident(new_name), "create");
                if is_replaced(context, &table, new_name, removed_earlier) {
                    removed = Some(remove(table, name, Removal::RenamedAway));
                }
            }
        }
        _ => {}
    }
    for table in other_changed_tables(context, sql, kind) {
        context.footprint.write(&table, "change of schema");
    }
    Ok(removed)
}

/// Adds the table that the DDL is about to the footprint, and returns it if the catalog has it.
fn add_existing_table(context: &mut Context, sql: &Sql, name: &TableName, how: &str) -> Checked<Option<Rc<Table>>> {
    let table = context.catalog.table(name);
    add_table(context, sql, name, table.as_deref(), how)?;
    Ok(table)
}

fn add_table(context: &mut Context, sql: &Sql, name: &TableName, table: Option<&Table>, how: &str) -> Checked<()> {
    let schema = table.map(|table| table.schema.as_str()).or(name.schema.as_deref()).unwrap_or(MAIN);
    validate::refuse_attached(sql.dialect, schema, sql.locate(name.span))?;
    match table {
        Some(table) => context.footprint.write(table, how),
        None => context.footprint.write_name(name.to_string(), how),
    }
    Ok(())
}

fn removal_by_drop(context: &Context, table: &Rc<Table>) -> Removal {
    let is_parent = catalog::children(context.catalog, table).iter().any(|found| found.child != *table);
    if is_parent && table.dialect.drop_table_deletes_rows() { Removal::DroppedParent } else { Removal::Dropped }
}

/// Whether the job gives a renamed table's old name to another, or drops it under its new one.
fn is_replaced(context: &Context, table: &Table, new_name: &str, removed_earlier: &[RemovedTable]) -> bool {
    // A `DROP` of the new name may be about another table, which has that name now or had it before.
    let new_name_was_taken = removed_earlier.iter().any(|removed| removed.table.name.eq_ignore_ascii_case(new_name));
    let replaces_it = |sql: &Sql| match ddl::classify(sql) {
        StatementKind::RenameTable(_, to) => to.eq_ignore_ascii_case(&table.name),
        StatementKind::CreateTable(created, _) => created.name.eq_ignore_ascii_case(&table.name),
        StatementKind::DropTable(dropped) => {
            dropped.name.eq_ignore_ascii_case(new_name)
                && context.catalog.table(&dropped).is_none()
                && !new_name_was_taken
        }
        _ => false,
    };
    let mut steps = context.rendered.steps.iter();
    steps.any(|step| step.action.ddl_block().is_some_and(|block| block.statements().iter().any(replaces_it)))
}

/// The tables that some DDL changes beside the one that it is about: those that it names, and those that lose a
/// trigger, an index or their schema.
fn other_changed_tables(context: &Context, sql: &Sql, kind: &StatementKind) -> Vec<Rc<Table>> {
    let names = other_names(sql, kind);
    let schemas = ddl::removed_schemas(sql);
    let is_drop = sql.tokens()[0].is("DROP");
    let is_dropped = |object: &str| is_drop && names.iter().any(|name| name.name.eq_ignore_ascii_case(object));
    let loses_something = |table: &Rc<Table>| {
        schemas.iter().any(|schema| schema.name == table.schema)
            || table.triggers.iter().any(|trigger| is_dropped(&trigger.name))
            || table.indexes.iter().any(|index| is_dropped(&index.name))
    };
    let named = names.iter().filter_map(|name| context.catalog.table(name)).filter(|table| !table.schema.is_empty());
    named.chain(context.catalog.tables().into_iter().filter(loses_something)).collect()
}

/// The parents and partitions that DDL about a table names, or every name in DDL about some other object.
fn other_names(sql: &Sql, kind: &StatementKind) -> Vec<TableName> {
    let tokens = sql.tokens();
    match kind {
        StatementKind::CreateTable(_, None) | StatementKind::Schema(Some(_)) if sql.dialect.has_table_inheritance() => {
            let keywords = (0..tokens.len()).filter(|at| tokens[*at].is_any(&["PARTITION", "INHERIT", "INHERITS"]));
            let lists = keywords.map(|keyword| mentions::skip_words(&tokens, keyword + 1, &["OF"]));
            lists.flat_map(|start| mentions::name_list(sql.dialect, &tokens, start)).collect()
        }
        StatementKind::Schema(None) => {
            let query = tokens.iter().position(|token| token.is("AS")).unwrap_or(tokens.len());
            mentions::mentions(sql.dialect, &tokens[..query]).into_iter().map(|mention| mention.name).collect()
        }
        _ => Vec::new(),
    }
}
