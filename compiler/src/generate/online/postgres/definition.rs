//! Writes a described table's definition under another name.

use super::ident;
use crate::catalog::description::{ConstraintKind, DescribedColumn, DescribedIndex, TableDescription};
use crate::dialect::Dialect;
use crate::sql::ddl::CreateIndex;

/// A temporary table on which the server shows what a change would do. It has no foreign keys, since those would lock
/// their parents.
pub(crate) struct EmptyTable {
    /// Ready for SQL.
    pub name: String,
}

impl EmptyTable {
    pub fn named(name: &str) -> Self {
        Self { name: format!("pg_temp.{}", ident(name)) }
    }

    /// Makes it like a table, under the same names.
    pub fn create_like(&self, table: &TableDescription) -> Vec<String> {
        let column = |column: &DescribedColumn| {
            let identity = column.sequence.as_ref().and_then(|sequence| {
                Some(format!(" GENERATED {} AS IDENTITY ({})", sequence.identity.as_ref()?, sequence.options))
            });
            column_definition(column) + &identity.unwrap_or_default()
        };
        let columns: Vec<_> = table.columns.iter().map(column).collect();
        let mut statements = vec![format!("CREATE TABLE {} ({})", self.name, columns.join(", "))];
        statements.extend(column_settings(&self.name, table));
        for constraint in table.constraints.iter().filter(|constraint| constraint.kind != ConstraintKind::ForeignKey) {
            statements.push(format!(
                "ALTER TABLE {} ADD CONSTRAINT {} {}",
                self.name,
                ident(&constraint.name),
                constraint.definition
            ));
        }
        let plain = table.indexes.iter().filter(|index| table.constraint_of(index).is_none());
        statements.extend(plain.map(|index| self.create_index(index)));
        statements
    }

    pub fn create_index(&self, index: &DescribedIndex) -> String {
        create_index(index, "", &ident(&index.name), &self.name)
    }
}

/// Without its identity.
pub(super) fn column_definition(column: &DescribedColumn) -> String {
    let parts = [
        Some(format!("{} {}", ident(&column.name), column.data_type)),
        column.collation.as_ref().map(|collation| format!("COLLATE {collation}")),
        column.default.as_ref().map(|default| format!("DEFAULT ({default})")),
        column.generated.clone(),
        column.not_null.clone(),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub(super) fn column_settings(name: &str, table: &TableDescription) -> Vec<String> {
    let mut statements = Vec::new();
    for column in &table.columns {
        let alter = |setting| format!("ALTER TABLE {name} ALTER COLUMN {} {setting}", ident(&column.name));
        statements.extend(column.settings.iter().map(alter));
    }
    statements
}

/// All that follows the table's name in an index's definition.
pub(crate) fn index_body(index: &DescribedIndex) -> &str {
    CreateIndex::of(Dialect::Postgres, &index.definition).map_or("", |parts| parts.body.of(&index.definition))
}

/// `how` is empty, or `CONCURRENTLY` and a space.
pub(super) fn create_index(index: &DescribedIndex, how: &str, name: &str, table: &str) -> String {
    let unique = if index.definition.starts_with("CREATE UNIQUE") { "UNIQUE " } else { "" };
    format!("CREATE {unique}INDEX {how}{name} ON {table} {}", index_body(index))
}
