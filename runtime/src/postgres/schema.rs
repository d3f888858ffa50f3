//! Reads the descriptions of tables from the server's catalog.

use std::collections::HashMap;
use std::sync::Arc;

use rowmill_compiler::catalog::key::Key;
use rowmill_compiler::catalog::{
    Affinity, Body, Column, ForeignKey, Function, Index, KeyColumn, Operators, ReferentialAction, Routine, RowSecurity,
    Table, TableKind, Volatility,
};
use rowmill_compiler::dialect::Dialect;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};

/// These are as `schema.sql` gives them.
#[derive(Deserialize)]
struct Relation {
    oid: i64,
    schema: String,
    name: String,
    is_visible: bool,
    view: Option<String>,
    refreshed_by: Option<String>,
    has_row_security: bool,
    row_security: Option<RowSecurity>,
    partition_keys: Option<String>,
    is_foreign: bool,
    is_unlogged: bool,
    has_child_tables: bool,
    ancestors: Vec<i64>,
    columns: Vec<Attribute>,
    indexes: Vec<IndexEntry>,
    keys: Vec<Constraint>,
    routines: Vec<RoutineEntry>,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    ty: String,
    category: char,
    collation: Option<String>,
    not_null: bool,
    operators: Option<Box<Operators>>,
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
    /// Whether it is the copy, for one partition, of a key that refers to a partitioned table.
    is_inherited: bool,
    is_enforced: bool,
    on_delete: char,
    on_update: char,
    columns: Vec<String>,
    parent_columns: Vec<String>,
}

#[derive(Deserialize)]
struct RoutineEntry {
    name: String,
    function: Option<i64>,
    /// In hexadecimal, with a zero byte after each.
    arguments: String,
    condition: Option<String>,
    /// For a rule, its `CREATE RULE`.
    rule: Option<String>,
    is_per_statement: bool,
    has_transition_table: bool,
    is_before: bool,
    on_insert: bool,
    on_update: bool,
    on_delete: bool,
    on_truncate: bool,
    update_of: Vec<String>,
}

/// The rows of a query that gives one JSON object in each.
pub fn json_rows<T: DeserializeOwned>(connection: &mut dyn Connection, query: &str) -> Result<Vec<T>, Fault> {
    let read = |json: Option<String>| {
        serde_json::from_str(&json.unwrap_or_default())
            .map_err(|error| FaultKind::Fatal.fault(format!("cannot read the catalog: {error}")))
    };
    connection.rows(query, params![])?.iter().map(|row| read(row[0].text())).collect()
}

/// Each with whether its bare name reaches it. `functions` are by their oids.
pub fn tables(
    connection: &mut dyn Connection,
    functions: &HashMap<i64, Arc<Function>>,
) -> Result<Vec<(Table, bool)>, Fault> {
    let relations: Vec<Relation> = json_rows(connection, include_str!("schema.sql"))?;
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
    let mut names: HashMap<_, _> = relations.iter().map(|relation| (relation.oid, named(relation))).collect();
    for relation in &relations {
        let ancestors = relation.ancestors.iter().filter_map(|oid| names.get(oid)).map(Table::sql).collect();
        names.insert(relation.oid, Table { ancestors, ..named(relation) });
    }
    let table = |relation: Relation| {
        let mut table = Table {
            kind: relation.view.map_or(TableKind::Ordinary, TableKind::View),
            columns: relation.columns.into_iter().map(column).collect(),
            foreign_keys: relation
                .keys
                .into_iter()
                .filter_map(|key| foreign_key(names.get(&key.parent)?, key).into())
                .collect(),
            routines: relation.routines.into_iter().map(|entry| routine(entry, functions)).collect(),
            refreshed_by: relation.refreshed_by,
            has_row_security: relation.has_row_security,
            row_security: relation.row_security,
            partitioned_by: Dialect::Postgres.names(&relation.partition_keys.unwrap_or_default()),
            has_child_tables: relation.has_child_tables,
            unsafe_to_write: relation
                .is_foreign
                .then_some("a foreign table")
                .or(relation.is_unlogged.then_some("an unlogged table")),
            is_distributed: distributed.iter().any(|oid| oid.int() == Some(relation.oid)),
            ..names[&relation.oid].clone()
        };
        table.indexes =
            relation.indexes.into_iter().map(|entry| index(&table, entry, relation.has_child_tables)).collect();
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
        is_time: attribute.category == 'D',
        hidden: false,
        has_default: default.is_some() || attribute.is_identity,
        default_sql: default.filter(|_| !attribute.is_generated).map(str::to_owned),
        is_sequential: attribute.is_identity || default.is_some_and(|default| default.contains("nextval(")),
        generated_from: default.filter(|_| attribute.is_generated).map(|sql| Dialect::Postgres.names(sql)),
        operators: attribute.operators,
        name: attribute.name,
        declared_type: attribute.ty,
        collation: attribute.collation,
    }
}

fn index(table: &Table, entry: IndexEntry, has_child_tables: bool) -> Index {
    let partial =
        entry.is_partial || entry.parts.iter().any(|part| !part.is_usual) || (has_child_tables && entry.unique);
    let part =
        |part: IndexPart| Some(KeyColumn { name: part.name?, descending: part.descending, collation: part.collation });
    let columns: Vec<_> = entry.parts.into_iter().map(part).collect();
    let in_expressions =
        Dialect::Postgres.names(&entry.expressions).into_iter().filter(|name| table.column(name).is_some());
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
        'c' => ReferentialAction::Cascade,
        'n' => ReferentialAction::SetNull,
        'd' => ReferentialAction::SetDefault,
        _ => ReferentialAction::Forbid,
    };
    let (on_delete, on_update) = (reaction(key.on_delete), reaction(key.on_update));
    ForeignKey {
        columns: key.columns,
        parent_schema: parent.schema.clone(),
        parent: parent.name.clone(),
        parent_columns: key.parent_columns,
        on_delete,
        on_update,
        parent_ancestors: if key.is_inherited { Vec::new() } else { parent.ancestors.clone() },
        is_enforced: key.is_enforced,
    }
}

fn routine(entry: RoutineEntry, functions: &HashMap<i64, Arc<Function>>) -> Routine {
    let known = entry.function.and_then(|oid| functions.get(&oid)).cloned();
    let function = known.unwrap_or_else(|| {
        Arc::new(Function {
            schema: String::new(),
            name: entry.name.clone(),
            is_visible: false,
            volatility: Volatility::Volatile,
            body: entry.rule.as_deref().and_then(rule_actions).map_or(Body::Unreadable(String::new()), Body::Source),
            fewest_arguments: 0,
            most_arguments: None,
            defaults: None,
            has_time_type: false,
            search_path: Vec::new(),
        })
    });
    let digits = entry.arguments.as_bytes().chunks(2).filter_map(|pair| str::from_utf8(pair).ok());
    let bytes: Vec<u8> = digits.filter_map(|pair| u8::from_str_radix(pair, 16).ok()).collect();
    Routine {
        name: entry.name,
        is_rule: entry.rule.is_some(),
        function,
        arguments: String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect(),
        condition: entry.condition,
        is_per_statement: entry.is_per_statement,
        has_transition_table: entry.has_transition_table,
        is_before: entry.is_before,
        on_insert: entry.on_insert,
        on_update: entry.on_update,
        update_of: entry.update_of,
        on_delete: entry.on_delete,
        on_truncate: entry.on_truncate,
    }
}

/// The statements after the `DO` of a `CREATE RULE`.
fn rule_actions(definition: &str) -> Option<String> {
    let tokens = Dialect::Postgres.tokens(definition).filter(|token| !token.is_blank());
    let first = tokens.skip_while(|token| !token.is("DO")).find(|token| !token.is_any(&["DO", "INSTEAD"]))?;
    let actions = definition[first.span.start..].trim_end().trim_end_matches(';');
    Some(match actions.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        Some(several) => several.to_owned(),
        None if first.is("NOTHING") => String::new(),
        None => actions.to_owned(),
    })
}
