//! SQLite's way to change a table: make a new one, copy the rows, drop the old one and rename. Those statements become a `rebuild`.
//!
//! They are run on the copy of the schema, and the rebuild is given the very definition, indexes and triggers that they leave.

use std::rc::Rc;

use super::Form;
use crate::base::quote::{ident, string};
use crate::base::span::Span;
use crate::catalog::stored::StoredTable;
use crate::catalog::{Catalog, Column, Table};
use crate::dialect::Dialect;
use crate::plain_sql::facts::{Facts, lower};
use crate::plain_sql::layout;
use crate::plain_sql::parts::Part;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::tree::{Change, Output, Query, Select, Statement, Verb};
use crate::sql::{Edit, OnConflict, Sql, TableName, outline};

const DIALECT: Dialect = Dialect::Sqlite;

/// The statement that copies the rows.
struct RowCopy<'a> {
    sql: &'a Sql,
    /// Those that it lists.
    columns: &'a [String],
    query: &'a Query,
    core: &'a Select,
    /// The names that it knows the two tables by.
    from: String,
    into: String,
}

/// A table at one moment.
struct Definition {
    table: Rc<Table>,
    stored: StoredTable,
}

impl Definition {
    fn read(catalog: &dyn Catalog, name: &str) -> Option<Self> {
        let table = catalog.table(&TableName::bare(name))?;
        Some(Self { stored: catalog.stored_table(&table.name)?, table })
    }
}

pub(super) fn form(catalog: &mut dyn Catalog, part: &Part) -> Option<Form> {
    let statements = part.sql();
    let mut changes_of_rows = (0..statements.len()).filter(|at| !super::is_ddl(&statements[*at]));
    let (Some(position), None) = (changes_of_rows.next(), changes_of_rows.next()) else { return None };
    let sql = &statements[position];
    let Statement::Change(change) = outline::statement(sql, sql.whole()).ok().filter(|_| sql.dialect == DIALECT)?
    else {
        return None;
    };
    let copy = RowCopy::read(sql, &change)?;
    let name = swapped_table(&statements, &part.facts, position, &copy)?;
    let old = Definition::read(catalog, &name)?;
    let new = definition_after(catalog, part, position, &old.table)?;

    let mut action = layout::line(&format!("rebuild {}", ident(&old.table.name)));
    if let Some(condition) = &copy.core.condition {
        action += &layout::expressions(DIALECT, "keep", &[copy.on_old_table(condition.span, &old.table)?]);
    }
    action += &layout::statements(DIALECT, "as", &definition_statements(&old, &new));
    let values = copy.values(&old.table, &new.table)?;
    if !values.is_empty() {
        action += &layout::expressions(DIALECT, "values", &values);
    }
    Some([action].into_iter().chain(restart_of_sequence(&new.table)).collect())
}

/// The name that the table which is copied has at the start, if the copy has it at the end, and nothing else is done to either.
fn swapped_table(statements: &[Sql], facts: &[Facts], position: usize, copy: &RowCopy) -> Option<String> {
    let (before, after) = facts.split_at(position);
    let old_name = before.iter().find_map(|earlier| earlier.renames.clone().filter(|(_, new)| *new == copy.from));
    let new_name = after.iter().find_map(|later| later.renames.clone().filter(|(old, _)| *old == copy.into));
    let expected_alters = usize::from(old_name.is_some()) + usize::from(new_name.is_some());
    let name = old_name.map_or(copy.from.clone(), |(old, _)| old);
    let is_about_others = |facts: &Facts| {
        facts.creates.iter().chain(&facts.drops).any(|table| *table != copy.from && *table != copy.into)
    };
    let makes_trigger =
        |sql: &Sql| sql.tokens()[0].is("CREATE") && sql.tokens().iter().take(3).any(|token| token.is("TRIGGER"));
    let is_swap = new_name.map_or(copy.into.clone(), |(_, new)| new) == name
        && statements.iter().filter(|sql| sql.tokens()[0].is("ALTER")).count() == expected_alters
        && before.iter().any(|earlier| earlier.creates.as_ref() == Some(&copy.into))
        && after.iter().any(|later| later.drops.contains(&copy.from))
        && !facts.iter().any(is_about_others)
        && !statements.iter().any(|sql| matches!(ddl::classify(sql), StatementKind::CreateTable(_, Some(_))))
        && !statements[..position].iter().any(makes_trigger);
    if is_swap { Some(name) } else { None }
}

/// The table as the DDL leaves it. Absent if that fails, or changes anything else.
fn definition_after(catalog: &mut dyn Catalog, part: &Part, position: usize, table: &Table) -> Option<Definition> {
    let before = other_objects(catalog, table);
    catalog.begin_attempt();
    let mut has_run = true;
    for (at, statement) in part.statements.iter().enumerate() {
        let is_legacy = statement.settings.contains_key("legacy_alter_table");
        let text = &statement.sql.text;
        has_run = has_run
            && catalog.apply(&format!("PRAGMA legacy_alter_table = {is_legacy}")).is_ok()
            && if at == position { catalog.validate(text).is_ok() } else { catalog.apply(text).is_ok() };
    }
    let new = Definition::read(catalog, &table.name).filter(|_| has_run && other_objects(catalog, table) == before);
    catalog.end_attempt(false);
    catalog.end_step();
    new.filter(|new| new.table.name == table.name && new.table.on_conflict.is_none_or(|how| how == OnConflict::Fail))
}

/// The definitions of all that does not belong to a table.
fn other_objects(catalog: &dyn Catalog, table: &Table) -> Vec<String> {
    let mut definitions = Vec::new();
    for other in catalog.tables().iter().filter(|other| ***other != *table) {
        definitions.push(other.definition.clone());
        definitions.extend(other.indexes.iter().map(|index| index.definition.clone()));
        definitions.extend(other.triggers.iter().map(|trigger| trigger.sql.clone()));
    }
    definitions.sort();
    definitions
}

fn definition_statements(old: &Definition, new: &Definition) -> Vec<String> {
    let mut statements = vec![new.stored.definition.clone()];
    for index in old.stored.indexes.iter().filter(|index| index.definition.is_some()) {
        if !new.stored.indexes.iter().any(|kept| kept.name.eq_ignore_ascii_case(&index.name)) {
            statements.push(format!("DROP INDEX {}", ident(&index.name)));
        }
    }
    for trigger in &old.table.triggers {
        if !new.table.triggers.iter().any(|kept| kept.name.eq_ignore_ascii_case(&trigger.name)) {
            statements.push(format!("DROP TRIGGER {}", ident(&trigger.name)));
        }
    }
    statements.extend(new.stored.indexes.iter().filter_map(|index| index.definition.clone()));
    statements.extend(new.stored.triggers.clone());
    statements
}

/// A rebuild keeps the sequence of `AUTOINCREMENT`. The script's new table starts it again from the rows that it has.
fn restart_of_sequence(table: &Table) -> Option<String> {
    let key = table.integer_key().filter(|_| table.autoincrement)?;
    let name = string(&table.name);
    let statements = [
        format!("DELETE FROM sqlite_sequence WHERE name = {name}"),
        format!(
            "INSERT INTO sqlite_sequence SELECT {name}, max(coalesce(max({}), 0), 0) FROM {}",
            ident(&key.name),
            table.sql()
        ),
    ];
    Some(layout::statements(DIALECT, "once", &statements))
}

impl<'a> RowCopy<'a> {
    /// Absent unless it makes at most one row of each row of one table.
    fn read(sql: &'a Sql, change: &'a Change) -> Option<Self> {
        let Verb::Insert { columns, query: Some(query), upserts } = &change.verb else { return None };
        let [core] = query.cores.as_slice() else { return None };
        let [item] = core.from.as_slice() else { return None };
        let is_row_by_row =
            core.distinct.is_none() && core.group_by.is_empty() && core.having.is_none() && query.limit.is_empty();
        let has_other_clauses =
            !change.ctes.is_empty() || !query.ctes.is_empty() || !upserts.is_empty() || change.on_conflict.is_some();
        if !is_row_by_row || has_other_clauses {
            return None;
        }
        Some(Self { sql, columns, query, core, from: lower(item.table()?), into: lower(change.target.table()?) })
    }

    /// An expression of the query, with the old table's own name for its label. Absent if it uses either table in another way.
    fn on_old_table(&self, expression: Span, old: &Table) -> Option<String> {
        let label = self.core.from[0].label()?.to_lowercase();
        let sql = self.sql.part(expression);
        let tokens = sql.tokens();
        let mut edits = Vec::new();
        for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_identifier()) {
            let name = DIALECT.name(*token).to_lowercase();
            let is_qualifier = tokens.get(at + 1).is_some_and(|next| next.is("."));
            let is_table = [&self.from, &self.into, &label].contains(&&name) || old.name.eq_ignore_ascii_case(&name);
            if name == label && is_qualifier {
                edits.push(Edit::new(token.span, ident(&old.name)));
            } else if is_table && (is_qualifier || at > 0 && tokens[at - 1].is_any(&["FROM", "JOIN", "AS", "IN"])) {
                return None;
            }
        }
        Some(sql.edited(edits).text)
    }

    /// The entries of `values`. Absent if the rebuild would give some column other values than the copy does.
    fn values(&self, old: &Table, new: &Table) -> Option<Vec<String>> {
        let mut results = Vec::new();
        for output in &self.core.results {
            match output {
                Output::All { .. } => {
                    results.extend(old.visible_columns().map(|column| (ident(&column.name), Some(column))))
                }
                Output::Value { expr, .. } => {
                    results.push((
                        self.on_old_table(expr.span, old)?,
                        expr.column().and_then(|name| old.column(&name.name)),
                    ));
                }
            }
        }
        let stored = || new.visible_columns().filter(|column| column.generated_from.is_none());
        let filled: Vec<&Column> = match self.columns {
            [] => stored().collect(),
            listed => listed.iter().map(|name| new.column(name)).collect::<Option<_>>()?,
        };
        let is_rowid = |table: &Table, column: &Column| table.rowid.as_ref() == Some(&column.name);
        let mut values = Vec::new();
        for (column, (text, source)) in filled.iter().zip(results) {
            // The copy would number the rows that have no key.
            let may_be_null = source.is_none_or(|source| !source.not_null && !is_rowid(old, source));
            if is_rowid(new, column) && may_be_null {
                return None;
            }
            if source
                .is_none_or(|source| source.hidden != column.hidden || !source.name.eq_ignore_ascii_case(&column.name))
            {
                values.push(format!("{} = {text}", ident(&column.name)));
            }
        }
        for column in stored().filter(|column| filled.iter().all(|given| given.name != column.name)) {
            let is_old = old.visible_columns().any(|own| own.name.eq_ignore_ascii_case(&column.name));
            if is_rowid(new, column) || (is_old && column.has_default) {
                return None;
            } else if is_old {
                values.push(format!("{} = NULL", ident(&column.name)));
            }
        }
        // The order would show in the hidden rowids.
        if self.query.order_by.is_empty() || new.integer_key().is_some() { Some(values) } else { None }
    }
}
