//! Reads the descriptions of tables from the server's catalog.

use std::collections::HashMap;

use rowmill_compiler::catalog::{Affinity, Column, ForeignKey, Index, KeyColumn, Reaction, Routine, Table, TableKind};
use rowmill_compiler::key::Key;
use rowmill_compiler::sql::{Dialect, ddl};
use serde::Deserialize;

use crate::engine::{Connection, params};
use crate::{Fault, FaultKind};

/// These are as `schema.sql` gives them.
#[derive(Deserialize)]
struct Relation {
    oid: i64,
    schema: String,
    name: String,
    is_visible: bool,
    view: Option<String>,
    is_foreign: bool,
    is_unlogged: bool,
    has_heirs: bool,
    ancestors: Vec<i64>,
    columns: Vec<Attribute>,
    indexes: Vec<IndexEntry>,
    keys: Vec<Constraint>,
    routines: Vec<Routine>,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    ty: String,
    category: char,
    collation: Option<String>,
    not_null: bool,
    default: Option<String>,
    is_identity: bool,
    is_generated: bool,
}

#[derive(Deserialize)]
struct IndexEntry {
    name: String,
    unique: bool,
    primary: bool,
    is_deferrable: bool,
    is_partial: bool,
    expressions: String,
    parts: Vec<IndexPart>,
}

#[derive(Deserialize)]
struct IndexPart {
    name: Option<String>,
    descending: bool,
    /// Whether it sorts as a plain `ORDER BY` does.
    is_usual: bool,
    collation: Option<String>,
}

#[derive(Deserialize)]
struct Constraint {
    parent: i64,
    on_delete: char,
    on_update: char,
    columns: Vec<String>,
    parent_columns: Vec<String>,
}

/// Each with whether its bare name reaches it.
pub fn tables(connection: &mut dyn Connection) -> Result<Vec<(Table, bool)>, Fault> {
    let read = |json: Option<String>| {
        serde_json::from_str(&json.unwrap_or_default())
            .map_err(|error| FaultKind::Fatal.fault(format!("cannot read the catalog: {error}")))
    };
    let relations: Vec<Relation> = connection
        .rows(include_str!("schema.sql"), params![])?
        .iter()
        .map(|row| read(row[0].text()))
        .collect::<Result<_, _>>()?;
    let has_citus = connection.row("SELECT 1 WHERE to_regclass('pg_dist_partition') IS NOT NULL", params![])?.is_some();
    let distributed = if has_citus {
        connection.rows("SELECT logicalrelid::oid FROM pg_dist_partition WHERE partmethod <> 'n'", params![])?.concat()
    } else {
        Vec::new()
    };
    let named = |relation: &Relation| Table {
        dialect: Dialect::Postgres,
        schema: relation.schema.clone(),
        name: relation.name.clone(),
        ..Table::default()
    };
    let names: HashMap<_, _> = relations.iter().map(|relation| (relation.oid, named(relation))).collect();
    let table = |relation: Relation| {
        let mut table = Table {
            kind: relation.view.map_or(TableKind::Ordinary, TableKind::View),
            columns: relation.columns.into_iter().map(column).collect(),
            foreign_keys: relation
                .keys
                .into_iter()
                .filter_map(|key| foreign_key(names.get(&key.parent)?, key).into())
                .collect(),
            routines: relation.routines,
            has_heirs: relation.has_heirs,
            ancestors: relation.ancestors.iter().filter_map(|oid| names.get(oid)).map(Table::sql).collect(),
            unsafe_to_write: relation
                .is_foreign
                .then_some("a foreign table")
                .or(relation.is_unlogged.then_some("an unlogged table")),
            is_distributed: distributed.iter().any(|oid| oid.int() == Some(relation.oid)),
            ..names[&relation.oid].clone()
        };
        table.indexes = relation.indexes.into_iter().map(|entry| index(&table, entry, relation.has_heirs)).collect();
        break_ties(&mut table);
        (table, relation.is_visible)
    };
    Ok(relations.into_iter().map(table).collect())
}

fn column(attribute: Attribute) -> Column {
    let affinity = match attribute.category {
        'N' => Affinity::Numeric,
        'S' => Affinity::Text,
        _ => Affinity::Blob,
    };
    let default = attribute.default.as_deref();
    Column {
        affinity,
        not_null: attribute.not_null,
        hidden: false,
        has_default: default.is_some() || attribute.is_identity,
        default_names: default.map(ddl::names).unwrap_or_default(),
        counts: attribute.is_identity || default.is_some_and(|default| default.contains("nextval(")),
        generated_from: default.filter(|_| attribute.is_generated).map(ddl::names),
        name: attribute.name,
        declared_type: attribute.ty,
        collation: attribute.collation,
    }
}

fn index(table: &Table, entry: IndexEntry, has_heirs: bool) -> Index {
    let partial = entry.is_partial || entry.parts.iter().any(|part| !part.is_usual) || (has_heirs && entry.unique);
    let part =
        |part: IndexPart| Some(KeyColumn { name: part.name?, descending: part.descending, collation: part.collation });
    let columns: Vec<_> = entry.parts.into_iter().map(part).collect();
    let in_expressions = ddl::names(&entry.expressions).into_iter().filter(|name| table.column(name).is_some());
    let depends_on = columns.iter().flatten().map(|column| column.name.clone()).chain(in_expressions).collect();
    Index {
        name: entry.name,
        declared: columns.len(),
        columns,
        unique: entry.unique,
        partial,
        primary: entry.primary,
        deferrable: entry.is_deferrable,
        depends_on,
        definition: String::new(),
    }
}

/// Ends each index with the row's key, as SQLite's do, so that a walk by it gives each row a place of its own.
fn break_ties(table: &mut Table) {
    let Some(key) = Key::of_rows(table) else { return };
    for index in &mut table.indexes {
        let lacking: Vec<_> = key
            .parts
            .iter()
            .filter(|part| !index.columns.iter().flatten().any(|column| column.name == part.column.name))
            .collect();
        index.columns.extend(lacking.into_iter().map(|part| {
            Some(KeyColumn {
                name: part.column.name.clone(),
                descending: part.descending,
                collation: part.collation.clone(),
            })
        }));
    }
}

fn foreign_key(parent: &Table, key: Constraint) -> ForeignKey {
    let reaction = |code| match code {
        'c' => Reaction::Cascade,
        'n' => Reaction::SetNull,
        'd' => Reaction::SetDefault,
        _ => Reaction::Forbid,
    };
    let (on_delete, on_update) = (reaction(key.on_delete), reaction(key.on_update));
    ForeignKey {
        columns: key.columns,
        parent_schema: parent.schema.clone(),
        parent: parent.name.clone(),
        parent_columns: key.parent_columns,
        on_delete,
        on_update,
    }
}
