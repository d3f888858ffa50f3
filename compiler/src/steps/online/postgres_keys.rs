//! The foreign keys of a table that is changed on PostgreSQL. They are read from their text, since the empty table that
//! changes are tried on can have none.

use crate::analyse::{Checked, Context};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::description::{ConstraintKind, TableDescription};
use crate::catalog::{ForeignKey, ReferentialAction, Table};
use crate::dialect::Dialect;
use crate::generate::online::CheckedKey;
use crate::generate::online::postgres::{NewForeignKey, default_name};
use crate::sql::ddl::{ClauseKind, Entry, ForeignKeyClause};
use crate::sql::{Sql, TableName};

/// Those that a table has.
pub(super) fn existing(table: &TableDescription) -> Vec<NewForeignKey> {
    let keys = table.constraints.iter().filter(|constraint| constraint.kind == ConstraintKind::ForeignKey);
    keys.map(|key| NewForeignKey {
        name: key.name.clone(),
        definition: key.definition.clone(),
        is_valid: key.is_valid,
        columns: key.columns.clone(),
    })
    .collect()
}

/// Those that some columns and constraints of a statement define. `taken` are the names of the constraints that stay.
pub(super) fn written<'a>(
    context: &Context,
    table: &Table,
    sql: &Sql,
    entries: impl Iterator<Item = &'a Entry>,
    taken: &[&str],
) -> Checked<Vec<NewForeignKey>> {
    let mut keys: Vec<NewForeignKey> = Vec::new();
    for entry in entries {
        for clause in entry.clauses.iter().filter(|clause| clause.kind == ClauseKind::ForeignKey) {
            let error = |message: &str| Diagnostic::error(message).at(sql.locate(clause.span));
            let parts = ForeignKeyClause::of(sql.dialect, &sql.text, clause.body)
                .map_err(|_| error("rowmill cannot follow this foreign key").help("add it with `once { … }`"))?;
            context.table(&TableName { span: sql.locate(parts.parent.span), ..parts.parent.clone() })?;
            let columns = entry.column.clone().map_or(parts.columns, |column| vec![column]);
            let is_taken = |name: &str| taken.contains(&name) || keys.iter().any(|key| key.name == name);
            if clause.name.as_deref().is_some_and(is_taken) {
                return Err(error("the table has a constraint of this name")
                    .help("drop that first, or use another name")
                    .into());
            }
            let name = clause.name.clone().unwrap_or_else(|| default_name(&table.name, &columns, "fkey", is_taken));
            let list: Vec<_> = columns.iter().map(|column| sql.dialect.ident(column)).collect();
            let definition = format!("FOREIGN KEY ({}) {}", list.join(", "), parts.references.of(&sql.text));
            keys.push(NewForeignKey { name, definition, is_valid: parts.is_checked, columns });
        }
    }
    Ok(keys)
}

/// Absent for one that is not to be validated.
pub(super) fn to_check(context: &Context, table: &Table, key: &NewForeignKey) -> Option<CheckedKey> {
    let parts = ForeignKeyClause::of(Dialect::Postgres, &key.definition, Span::new(0, key.definition.len())).ok()?;
    let parent = context.catalog.table(&parts.parent).filter(|_| key.is_valid)?;
    let key = ForeignKey {
        name: key.name.clone(),
        columns: parts.columns,
        parent_schema: parent.schema.clone(),
        parent: parent.name.clone(),
        parent_columns: parts.parent_columns,
        on_delete: ReferentialAction::Forbid,
        on_update: ReferentialAction::Forbid,
        parent_ancestors: Vec::new(),
        is_enforced: true,
    };
    // The server checks a key past row security, and this role could not.
    CheckedKey::new(table, &key, &parent).filter(|_| parent.row_security.is_none())
}
