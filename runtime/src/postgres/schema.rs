//! Reads the descriptions of tables from the server's catalog. The structs here mirror the JSON that `schema.sql`
//! gives, and each turns itself into the compiler's type.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use rowmill_compiler::catalog::key::append_row_key_to_indexes;
use rowmill_compiler::catalog::{
    Affinity, Column, ForeignKey, Function, FunctionBody, Index, KeyColumn, Operators, ReferentialAction, Routine,
    RowSecurity, Table, TableKind, UnvalidatedConstraint,
};
use rowmill_compiler::dialect::Dialect;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::citus::{self, DistributedTable};
use super::json_rows::{json_rows, parse};
use crate::base::Fault;
use crate::db::Connection;

/// A table, and whether its bare name reaches it on the search path.
pub struct SchemaTable {
    pub table: Rc<Table>,
    pub is_visible: bool,
}

/// The functions of the database, by their oids.
pub type FunctionsByOid = HashMap<i64, Arc<Function>>;

/// The application's tables and views.
pub fn relations(connection: &mut dyn Connection) -> Result<Vec<Relation>, Fault> {
    let mut relations = relations_where(connection, "n.nspname !~ '^(pg_|information_schema$)'")?;
    let distributed = citus::tables(connection)?;
    for relation in &mut relations {
        relation.distributed = distributed.iter().find(|table| table.oid == relation.oid).cloned();
    }
    Ok(relations)
}

/// Those that DDL has been tried on.
pub fn temporary_relations(connection: &mut dyn Connection) -> Result<Vec<Relation>, Fault> {
    relations_where(connection, "c.relnamespace = pg_my_temp_schema() AND c.relname !~ '^rowmill_'")
}

fn relations_where(connection: &mut dyn Connection, condition: &str) -> Result<Vec<Relation>, Fault> {
    #[derive(Deserialize)]
    struct Identity {
        oid: i64,
    }

    let query = |condition: &str| format!("{} AND {condition}", include_str!("schema.sql"));
    let mut relations = Vec::new();
    for json in json_rows::<Box<RawValue>>(connection, &query(condition))? {
        if let Ok(relation) = parse(json.get()) {
            relations.push(relation);
            continue;
        }
        // The server's functions give NULL for what has been dropped since the query began.
        let Identity { oid } = parse(json.get())?;
        let again = query(&format!("c.oid = {oid} AND pg_table_is_visible(c.oid) IS NOT NULL"));
        relations.extend(json_rows::<Relation>(connection, &again)?);
    }
    Ok(relations)
}

pub fn tables(mut relations: Vec<Relation>, functions: &FunctionsByOid) -> Vec<SchemaTable> {
    relations.sort_by(|one, other| (&one.schema, &one.name).cmp(&(&other.schema, &other.name)));
    let names = names_with_ancestors(&relations);
    let table = |relation: Relation| SchemaTable {
        is_visible: relation.is_visible,
        table: Rc::new(relation.into_table(&names, functions)),
    };
    relations.into_iter().map(table).collect()
}

/// For each oid, a table that has only its name and its ancestors. That is all that a foreign key needs of its parent.
fn names_with_ancestors(relations: &[Relation]) -> HashMap<i64, Table> {
    let mut names: HashMap<_, _> = relations.iter().map(|relation| (relation.oid, relation.name_only())).collect();
    for relation in relations {
        let ancestors = relation.ancestors.iter().filter_map(|oid| names.get(oid)).map(Table::sql).collect();
        names.insert(relation.oid, Table { ancestors, ..relation.name_only() });
    }
    names
}

/// A table or a view.
#[derive(Clone, Deserialize)]
pub struct Relation {
    pub oid: i64,
    pub schema: String,
    pub name: String,
    pub is_visible: bool,
    #[serde(skip)]
    distributed: Option<DistributedTable>,
    view: Option<String>,
    refreshed_by: Option<String>,
    has_row_security: bool,
    row_security: Option<RowSecurity>,
    partition_keys: Option<String>,
    is_foreign: bool,
    is_unlogged: bool,
    has_child_tables: bool,
    has_faulty_pruning: bool,
    is_delete_only: bool,
    is_beyond_undo: bool,
    has_view_options: bool,
    ancestors: Vec<i64>,
    columns: Vec<ColumnEntry>,
    indexes: Vec<IndexEntry>,
    foreign_keys: Vec<ForeignKeyEntry>,
    routines: Vec<RoutineEntry>,
    idle_triggers: Vec<String>,
    unvalidated_constraints: Vec<UnvalidatedConstraint>,
}

impl Relation {
    /// A stand-in, with what it cannot show of its real table.
    pub fn standing_in_for(self, real: &Self) -> Self {
        let Self { name, view, has_row_security, columns, indexes, foreign_keys, routines, idle_triggers, .. } = self;
        let row_security = if has_row_security { real.row_security.clone().or(self.row_security) } else { None };
        // Those of its partitions are only known from the real one.
        let routines =
            if real.partition_keys.is_some() || real.has_child_tables { real.routines.clone() } else { routines };
        let unvalidated_constraints = self.unvalidated_constraints;
        Self {
            name,
            view,
            has_row_security,
            row_security,
            columns,
            indexes,
            foreign_keys,
            routines,
            idle_triggers,
            unvalidated_constraints,
            ..real.clone()
        }
    }

    /// Has its foreign keys refer to other oids.
    pub fn map_parents(&mut self, map: impl Fn(i64) -> i64) {
        for key in &mut self.foreign_keys {
            key.parent = map(key.parent);
        }
    }

    fn name_only(&self) -> Table {
        Table { dialect: Dialect::Postgres, schema: self.schema.clone(), name: self.name.clone(), ..Table::default() }
    }

    fn unsafe_to_write(&self) -> Option<&'static str> {
        if self.is_foreign {
            Some("a foreign table")
        } else if self.is_unlogged {
            Some("an unlogged table")
        } else {
            None
        }
    }

    fn into_table(self, names: &HashMap<i64, Table>, functions: &FunctionsByOid) -> Table {
        let mut table = Table {
            unsafe_to_write: self.unsafe_to_write(),
            kind: self.view.map_or(TableKind::Ordinary, TableKind::View),
            columns: self.columns.into_iter().map(ColumnEntry::into_column).collect(),
            foreign_keys: self.foreign_keys.into_iter().filter_map(|key| key.into_foreign_key(names)).collect(),
            routines: self.routines.into_iter().map(|routine| routine.into_routine(functions)).collect(),
            idle_triggers: self.idle_triggers,
            unvalidated_constraints: self.unvalidated_constraints,
            refreshed_by: self.refreshed_by,
            has_row_security: self.has_row_security,
            row_security: self.row_security,
            partitioned_by: Dialect::Postgres.names(&self.partition_keys.unwrap_or_default()),
            has_child_tables: self.has_child_tables,
            has_faulty_pruning: self.has_faulty_pruning,
            is_delete_only: self.is_delete_only,
            is_beyond_undo: self.is_beyond_undo,
            has_view_options: self.has_view_options,
            ..names[&self.oid].clone()
        };
        if let Some(DistributedTable { column: name, distribution, .. }) = self.distributed {
            table.distribution = Some(distribution);
            for column in &mut table.columns {
                column.is_distribution_column = Some(&column.name) == name.as_ref();
            }
        }
        table.indexes = self.indexes.into_iter().map(|index| index.into_index(&table)).collect();
        append_row_key_to_indexes(&mut table);
        table
    }
}

#[derive(Clone, Deserialize)]
struct ColumnEntry {
    name: String,
    type_name: String,
    /// The `typcategory` of its type: `N` for a number, `S` for a string, `D` for a date or a time, `C` for a row.
    category: char,
    collation: Option<String>,
    collation_schema: Option<String>,
    not_null: bool,
    operators: Option<Box<Operators>>,
    /// Its default, or the expression of a generated column.
    default: Option<String>,
    is_identity: bool,
    is_always_identity: bool,
    is_generated: bool,
}

impl ColumnEntry {
    fn into_column(self) -> Column {
        let mut column = Column {
            name: self.name,
            declared_type: self.type_name,
            affinity: match self.category {
                'N' => Affinity::Numeric,
                'S' => Affinity::Text,
                _ => Affinity::Blob,
            },
            collation: self.collation,
            collation_schema: self.collation_schema,
            not_null: self.not_null,
            is_composite: self.category == 'C',
            is_time: self.category == 'D',
            has_default: self.is_identity || self.default.is_some(),
            is_sequential: self.is_identity || self.default.as_ref().is_some_and(|sql| sql.contains("nextval(")),
            is_always_identity: self.is_always_identity,
            operators: self.operators,
            ..Column::default()
        };
        if self.is_generated {
            column.generated_from = self.default.map(|sql| Dialect::Postgres.names(&sql));
        } else {
            column.default_sql = self.default;
        }
        column
    }
}

#[derive(Clone, Deserialize)]
struct IndexEntry {
    name: String,
    unique: bool,
    primary: bool,
    is_deferrable: bool,
    is_partial: bool,
    /// The text of its expressions and of its `WHERE`.
    expressions: String,
    columns: Vec<IndexColumnEntry>,
}

impl IndexEntry {
    fn into_index(self, table: &Table) -> Index {
        let has_other_order = self.columns.iter().any(|column| !column.has_default_order);
        let misses_child_tables = self.unique && table.has_child_tables;
        let columns: Vec<_> = self.columns.into_iter().map(IndexColumnEntry::into_key_column).collect();
        let mut depends_on: Vec<_> = columns.iter().flatten().map(|column| column.name.clone()).collect();
        let in_expressions = Dialect::Postgres.names(&self.expressions);
        depends_on.extend(in_expressions.into_iter().filter(|name| table.column(name).is_some()));
        Index {
            name: self.name,
            declared: columns.len(),
            columns,
            unique: self.unique,
            partial: self.is_partial || has_other_order || misses_child_tables,
            primary: self.primary,
            deferrable: self.is_deferrable,
            depends_on,
            definition: String::new(),
        }
    }
}

#[derive(Clone, Deserialize)]
struct IndexColumnEntry {
    /// Absent for an expression.
    name: Option<String>,
    descending: bool,
    /// Whether it sorts as a plain `ORDER BY` does.
    has_default_order: bool,
    collation: Option<String>,
}

impl IndexColumnEntry {
    fn into_key_column(self) -> Option<KeyColumn> {
        Some(KeyColumn { name: self.name?, descending: self.descending, collation: self.collation })
    }
}

#[derive(Clone, Deserialize)]
struct ForeignKeyEntry {
    name: String,
    parent: i64,
    /// Whether it is the copy, for one partition, of a key that refers to a partitioned table.
    is_inherited: bool,
    is_enforced: bool,
    on_delete: char,
    on_update: char,
    columns: Vec<String>,
    parent_columns: Vec<String>,
}

impl ForeignKeyEntry {
    /// Absent if the parent is in one of the system's schemas.
    fn into_foreign_key(self, names: &HashMap<i64, Table>) -> Option<ForeignKey> {
        let parent = names.get(&self.parent)?;
        Some(ForeignKey {
            name: self.name,
            columns: self.columns,
            parent_schema: parent.schema.clone(),
            parent: parent.name.clone(),
            parent_columns: self.parent_columns,
            on_delete: referential_action(self.on_delete),
            on_update: referential_action(self.on_update),
            parent_ancestors: if self.is_inherited { Vec::new() } else { parent.ancestors.clone() },
            is_enforced: self.is_enforced,
        })
    }
}

/// `code` is as in `pg_constraint`.
fn referential_action(code: char) -> ReferentialAction {
    match code {
        'c' => ReferentialAction::Cascade,
        'n' => ReferentialAction::SetNull,
        'd' => ReferentialAction::SetDefault,
        _ => ReferentialAction::Forbid,
    }
}

/// A trigger or a rule.
#[derive(Clone, Deserialize)]
struct RoutineEntry {
    name: String,
    /// The oid of a trigger's function.
    function: Option<i64>,
    /// Its arguments in hexadecimal, with a zero byte after each.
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

impl RoutineEntry {
    fn into_routine(self, functions: &FunctionsByOid) -> Routine {
        Routine {
            function: self.function(functions),
            name: self.name,
            is_rule: self.rule.is_some(),
            arguments: decode_arguments(&self.arguments),
            condition: self.condition,
            is_per_statement: self.is_per_statement,
            has_transition_table: self.has_transition_table,
            is_before: self.is_before,
            on_insert: self.on_insert,
            on_update: self.on_update,
            update_of: self.update_of,
            on_delete: self.on_delete,
            on_truncate: self.on_truncate,
        }
    }

    /// The function of a trigger, or one that is made from the actions of a rule.
    fn function(&self, functions: &FunctionsByOid) -> Arc<Function> {
        if let Some(known) = self.function.and_then(|oid| functions.get(&oid)) {
            return known.clone();
        }
        let mut function = Function::opaque("", &self.name);
        if let Some(actions) = self.rule.as_deref().and_then(rule_actions) {
            function.body = FunctionBody::Source(actions);
        }
        Arc::new(function)
    }
}

fn decode_arguments(hex: &str) -> Vec<String> {
    let pairs = hex.as_bytes().chunks(2).filter_map(|pair| str::from_utf8(pair).ok());
    let bytes: Vec<u8> = pairs.filter_map(|pair| u8::from_str_radix(pair, 16).ok()).collect();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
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
