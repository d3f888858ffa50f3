//! Finds the way for one statement of `alter` on PostgreSQL, from what it does to an empty table.

use super::postgres_rebuild::{self, NewDefinition, describe, server_error};
use super::rows::{GivenValue, RowClauses};
use super::{changed_table, has_no_online_way, postgres_keys};
use crate::analyse::{Checked, Context};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::{Span, Spanned};
use crate::catalog::Table;
use crate::catalog::description::{
    Constraint, ConstraintKind, DescribedIndex, Relation, TableDescription, TriedChange,
};
use crate::generate::online::OnlineChange;
use crate::generate::online::postgres::{EmptyTable, InPlace, NewForeignKey, index_body};
use crate::judge::Judge;
use crate::sql::ddl::{ActionKind, AlterTable, Clause, ClauseKind, CreateIndex, Entry};
use crate::sql::{Sql, TableName};

/// Absent if it can run as it is.
pub(super) fn plan(context: &mut Context, judge: &mut Judge, sql: &Sql) -> Checked<Option<OnlineChange>> {
    if let Some(index) = CreateIndex::of(sql.dialect, &sql.text) {
        return create_index(context, sql, &index);
    }
    let Some(alter) = AlterTable::of(sql) else { return Ok(None) };
    if let Some(action) = alter.actions.iter().find(|action| matches!(action.kind, ActionKind::MoveStorage)) {
        return Err(has_no_online_way(sql.locate(action.span)).into());
    }
    if let Some(action) = alter.actions.iter().find(|action| matches!(action.kind, ActionKind::Validate))
        && alter.actions.len() > 1
    {
        return Err(has_no_online_way(sql.locate(action.span)).help("give this a statement of its own").into());
    }
    let may_read_rows = |kind: &ActionKind| {
        matches!(kind, ActionKind::Add(_) | ActionKind::SetType { .. } | ActionKind::ConstrainColumn)
    };
    let is_optional = sql.tokens().get(2).is_some_and(|token| token.is("IF"));
    if !alter.actions.iter().any(|action| may_read_rows(&action.kind))
        || (is_optional && context.catalog.table(&alter.table).is_none())
    {
        return Ok(None);
    }
    let span = sql.locate(alter.table.span);
    let table = changed_table(context, &alter.table, span)?;
    let old = describe(context, &table, span)?;
    Statement { sql, alter: &alter, table: &table, old: &old, span }.plan(context, judge)
}

/// Whether a table or an index in a schema has a name.
fn is_taken(context: &Context, schema: &str, name: &str) -> bool {
    let has_it = |table: &Table| table.name == name || table.indexes.iter().any(|index| index.name == name);
    context.catalog.tables().iter().any(|table| table.schema == schema && has_it(table))
}

fn create_index(context: &mut Context, sql: &Sql, parts: &CreateIndex) -> Checked<Option<OnlineChange>> {
    let span = sql.locate(parts.table.span);
    let table = context.table(&TableName { span, ..parts.table.clone() })?;
    let old = describe(context, &table, span)?;
    if let Some(name) = parts.name.as_ref().filter(|name| is_taken(context, &table.schema, &name.name)) {
        let error = Diagnostic::error(format!("`{name}` exists already")).at(sql.locate(name.span));
        return if parts.is_optional { Ok(None) } else { Err(error.help("give the index another name").into()) };
    }
    if parts.is_only && old.partitioning.is_some() {
        return Ok(None);
    }
    let empty = EmptyTable::named(&table.name);
    let body = parts.body.of(&sql.text);
    let tried = context.catalog.try_on_empty_table(
        &table.name,
        &empty.create_like(&old),
        &[postgres_rebuild::index_on(&empty, sql, parts)],
    );
    let new = tried.map_err(|error| server_error(&error, sql.locate(parts.body)))?.description;
    let Some(index) = new.indexes.iter().find(|index| old.index(&index.name).is_none()) else { return Ok(None) };
    let mut change = InPlace::new(&table, &old, Vec::new());
    let indexed = partitions_with_index(context, &table, index);
    change.add_index(index, body, &indexed, &|schema, name| is_taken(context, schema, name));
    Ok(Some(change.finish()))
}

/// The partitions that have an index like a new one of their table, which the server then takes over.
fn partitions_with_index(context: &Context, table: &Table, new: &DescribedIndex) -> Vec<Relation> {
    let is_alike = |own: &DescribedIndex| {
        let is_unique = |index: &DescribedIndex| index.definition.starts_with("CREATE UNIQUE");
        !own.is_attached && is_unique(own) == is_unique(new) && index_body(own) == index_body(new)
    };
    let mut partitions = context.catalog.tables();
    partitions.retain(|partition| {
        partition.is_below(table)
            && partition.indexes.len() > table.indexes.len()
            && context.catalog.describe(partition).is_ok_and(|described| described.indexes.iter().any(is_alike))
    });
    partitions.iter().map(|partition| Relation::of(partition)).collect()
}

/// An `ALTER TABLE`.
struct Statement<'a> {
    sql: &'a Sql,
    alter: &'a AlterTable,
    table: &'a Table,
    old: &'a TableDescription,
    /// That of the table's name.
    span: Span,
}

impl Statement<'_> {
    fn plan(&self, context: &mut Context, judge: &mut Judge) -> Checked<Option<OnlineChange>> {
        let staying: Vec<_> = self
            .old
            .constraints
            .iter()
            .filter(|old| self.keeps(&old.name, &old.columns))
            .map(|old| old.name.as_str())
            .collect();
        let keys = postgres_keys::written(context, self.table, self.sql, self.additions(), &staying)?;
        let tried = self.try_on_empty_table(context, |_| true)?;
        let is_added = |new: &&Constraint| !staying.contains(&new.name.as_str()) && new.kind != ConstraintKind::NotNull;
        let added: Vec<_> = tried.description.constraints.iter().filter(is_added).collect();
        let changes_type = self.alter.actions.iter().any(|action| matches!(action.kind, ActionKind::SetType { .. }));
        let needs_rebuild = |constraint: &&Constraint| {
            constraint.kind == ConstraintKind::Exclusion
                || (constraint.kind.has_index() && self.is_about_new_column(&tried.description, constraint))
        };
        if tried.writes_rows || (changes_type && tried.reads_rows) || added.iter().any(needs_rebuild) {
            return self.rebuild(context, judge, tried.description, keys).map(Some);
        }
        // The server knows that a new column with no default refers to nothing.
        let is_trivial = |entry: &Entry| {
            entry.clause(ClauseKind::ForeignKey).is_none()
                || (entry.column.is_some() && entry.clause(ClauseKind::Default).is_none())
        };
        let checks_keys = keys.iter().any(|key| key.is_valid) && !self.additions().all(is_trivial);
        if (!tried.reads_rows && !checks_keys) || (self.alter.is_only && self.old.partitioning.is_some()) {
            return Ok(None);
        }
        self.in_place(context, &tried.description, &added, &keys).map(Some)
    }

    /// Without a column that is there already, which only `IF NOT EXISTS` gets past.
    fn additions(&self) -> impl Iterator<Item = &Entry> {
        self.alter.additions().filter(|entry| entry.column.as_ref().is_none_or(|name| self.is_new_column(name)))
    }

    fn is_new_column(&self, name: &str) -> bool {
        self.old.column(name).is_none() || self.alter.drops_column(name)
    }

    fn is_about_new_column(&self, new: &TableDescription, constraint: &Constraint) -> bool {
        let included = new.index(&constraint.name).into_iter().flat_map(|index| &index.field_names);
        constraint.columns.iter().chain(included).any(|name| self.is_new_column(name))
    }

    /// Whether an old constraint stays.
    fn keeps(&self, name: &str, columns: &[String]) -> bool {
        !self.alter.drops_constraint(name) && !columns.iter().any(|column| self.alter.drops_column(column))
    }

    /// Each action that `is_wanted`, without the clauses that are not `is_kept`.
    fn actions(&self, is_wanted: impl Fn(&ActionKind) -> bool, is_kept: impl Fn(&Clause) -> bool) -> Vec<String> {
        let text = &self.sql.text;
        let wanted = self.alter.actions.iter().filter(|action| is_wanted(&action.kind));
        let texts = wanted.filter_map(|action| {
            let ActionKind::Add(entry) = &action.kind else { return Some(action.span.of(text).to_owned()) };
            let rest = entry.text_with(text, &is_kept);
            if rest.is_empty() { None } else { Some(format!("{}{rest}", &text[action.span.start..entry.span.start])) }
        });
        texts.collect()
    }

    /// Nothing if there are no actions.
    fn statement(&self, table: &str, actions: &[String]) -> Vec<String> {
        let only = if self.alter.is_only { "ONLY " } else { "" };
        if actions.is_empty() {
            Vec::new()
        } else {
            vec![format!("ALTER TABLE {only}{table} {}", actions.join(",\n  "))]
        }
    }

    fn try_on_empty_table(&self, context: &Context, is_wanted: impl Fn(&ActionKind) -> bool) -> Checked<TriedChange> {
        let old_keys = postgres_keys::existing(self.old);
        let is_tried = |kind: &ActionKind| match kind {
            ActionKind::DropConstraint(name) => old_keys.iter().all(|key| key.name != *name),
            ActionKind::Other => false,
            _ => is_wanted(kind),
        };
        let empty = EmptyTable::named(&self.table.name);
        let change =
            self.statement(&empty.name, &self.actions(is_tried, |clause| clause.kind != ClauseKind::ForeignKey));
        let tried = context.catalog.try_on_empty_table(&self.table.name, &empty.create_like(self.old), &change);
        tried.map_err(|error| server_error(&error, self.sql.locate(self.sql.whole())).into())
    }

    fn has_words(&self, first: &str, second: &str) -> bool {
        self.sql.tokens().windows(2).any(|pair| pair[0].is(first) && pair[1].is(second))
    }

    fn in_place(
        &self,
        context: &Context,
        new: &TableDescription,
        added: &[&Constraint],
        keys: &[NewForeignKey],
    ) -> Checked<OnlineChange> {
        if self.has_words("INDEX", "TABLESPACE") {
            let help = "build the index with CREATE UNIQUE INDEX, and then add the constraint USING INDEX";
            return Err(has_no_online_way(self.span).help(help).into());
        }
        let takes_index = self.has_words("USING", "INDEX");
        let is_kept = |clause: &Clause| match clause.kind {
            ClauseKind::Check | ClauseKind::ForeignKey => false,
            ClauseKind::PrimaryKey | ClauseKind::Unique => takes_index,
            _ => true,
        };
        let mut change =
            InPlace::new(self.table, self.old, self.statement(&self.table.sql(), &self.actions(|_| true, is_kept)));
        for column in new.columns.iter().filter(|column| column.not_null.is_some() && !self.is_new_column(&column.name))
        {
            if self.old.column(&column.name).is_some_and(|old| old.not_null.is_none()) {
                change.prove_not_null(&column.name, !self.alter.is_only);
            }
        }
        for constraint in added {
            match new.index(&constraint.name).filter(|_| constraint.kind.has_index()) {
                Some(_) if takes_index => {}
                Some(index) => change.add_key(constraint, index, &|schema, name| is_taken(context, schema, name)),
                None if constraint.is_valid && !self.is_about_new_column(new, constraint) => {
                    change.add_check(constraint)
                }
                None => change.add_at_switch(&constraint.name, &constraint.definition, constraint.is_valid),
            }
        }
        let changes_keys = added.iter().any(|constraint| constraint.kind.has_index());
        for key in keys {
            if self.table.is_distributed() && self.old.partitioning.is_some() {
                let label = "Citus takes no foreign key on a partition, and PostgreSQL no unchecked one on their table";
                return Err(has_no_online_way(self.span).label(label).into());
            }
            if key.is_valid && !changes_keys && !key.columns.iter().any(|name| self.is_new_column(name)) {
                change.add_foreign_key(key);
            } else if self.old.partitioning.is_some() {
                return Err(has_no_online_way(self.span).help("add the foreign key in a statement of its own").into());
            } else {
                change.add_at_switch(&key.name, &key.definition, key.is_valid);
            }
        }
        Ok(change.finish())
    }

    /// The rows that are there get the default that a column is added with, whatever the same statement then makes of it.
    fn first_defaults(&self, context: &Context, last: &TableDescription) -> Checked<Vec<GivenValue>> {
        let alters_new_column =
            |kind: &ActionKind| matches!(kind, ActionKind::AlterColumn(name) if self.is_new_column(name));
        if !self.alter.actions.iter().any(|action| alters_new_column(&action.kind)) {
            return Ok(Vec::new());
        }
        let first = self.try_on_empty_table(context, |kind| !alters_new_column(kind))?.description;
        let mut values = Vec::new();
        for added in first.columns.iter().filter(|column| self.is_new_column(&column.name)) {
            let Some(altered) = last.column(&added.name) else { continue };
            let has_sequence = added.sequence.is_some() || altered.sequence.is_some();
            if has_sequence || added.generated != altered.generated {
                return Err(has_no_online_way(self.span).help("alter the new column in a statement of its own").into());
            }
            if added.default != altered.default {
                let default = added.default.as_deref().or(added.type_default.as_deref()).unwrap_or("NULL");
                let column = Spanned { value: added.name.clone(), span: self.span };
                values.push(GivenValue { column, sql: Sql::generated(self.sql.dialect, default, self.span) });
            }
        }
        Ok(values)
    }

    fn rebuild(
        &self,
        context: &mut Context,
        judge: &mut Judge,
        description: TableDescription,
        written_keys: Vec<NewForeignKey>,
    ) -> Checked<OnlineChange> {
        let mut rows = RowClauses { values: self.first_defaults(context, &description)?, ..RowClauses::default() };
        for action in &self.alter.actions {
            let span = self.sql.locate(action.span);
            let cascades =
                self.sql.dialect.significant(&self.sql.text, action.span).last().is_some_and(|last| last.is("CASCADE"));
            let column = match &action.kind {
                ActionKind::DropColumn(_) | ActionKind::DropConstraint(_) if cascades => {
                    return Err(has_no_online_way(span).help("give this a statement of its own").into());
                }
                ActionKind::DropColumn(column) | ActionKind::SetType { column, .. } => column,
                _ => continue,
            };
            if let Some(user) = self.old.column(column).and_then(|old| old.used_by.as_ref()) {
                let error =
                    Diagnostic::error(format!("PostgreSQL does not change `{column}` while {user} uses it")).at(span);
                return Err(error.help("drop that before this statement, and make it anew after it").into());
            }
            if let ActionKind::SetType { using: Some(using), .. } = action.kind {
                rows.values
                    .push(GivenValue { column: Spanned { value: column.clone(), span }, sql: self.sql.part(using) });
            }
        }
        let mut kept_keys = postgres_keys::existing(self.old);
        kept_keys.retain(|key| self.keeps(&key.name, &key.columns));
        let others = self.actions(|kind| matches!(kind, ActionKind::Other), |_| true);
        let new = NewDefinition {
            fresh_columns: description
                .columns
                .iter()
                .map(|column| column.name.clone())
                .filter(|name| self.is_new_column(name))
                .collect(),
            description: TableDescription { storage: self.old.storage.clone(), ..description },
            kept_keys,
            written_keys,
            partitions: Vec::new(),
            last_statements: self.statement(&self.table.sql(), &others),
        };
        postgres_rebuild::plan(context, judge, self.table, self.old, new, &rows, self.span)
    }
}
