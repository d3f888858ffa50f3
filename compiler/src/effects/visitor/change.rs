//! Visits an `INSERT`, `UPDATE` or `DELETE`, of the job's own or of a trigger's.

use std::rc::Rc;

use super::query::{OutputColumn, QueryContext};
use super::scope::{Binding, ColumnRef, Role, Scope};
use super::{Visitor, is_random};
use crate::base::span::Span;
use crate::catalog::{Column, Index, KeyColumn, Table};
use crate::effects::{ColumnChange, Lineage, NewValue, Read, ReadKind, Via, WriteKind};
use crate::sql::OnConflict;
use crate::sql::tree::{Assignment, Change, Expr, Item, ItemKind, Output, Query, Upsert, Verb};

/// The table that a statement changes.
struct Target<'a> {
    table: Rc<Table>,
    /// The name by which the statement knows it.
    label: &'a str,
    /// The head of the statement, in the job file.
    span: Span,
}

/// A unique key, as far as conflicts depend on it.
struct UniqueKey {
    depends_on: Vec<String>,
    /// Those of its parts that are columns, and that it compares as `=` does.
    exact_columns: Vec<String>,
}

impl<'a> Visitor<'a> {
    pub(super) fn visit_change(&mut self, change: &'a Change) {
        let Some(table) = change.target.table().and_then(|name| self.table(name)) else { return };
        let target = Target { table, label: change.target.label().unwrap_or_default(), span: self.locate(change.head) };
        let inherited_on_conflict = self.on_conflict;
        self.on_conflict = inherited_on_conflict.or(change.on_conflict);
        self.access.head = target.span;
        self.ctes.push(&change.ctes);
        let changed_rows = match &change.verb {
            Verb::Insert { columns, query, upserts } => {
                self.visit_insert(&target, columns, query.as_ref(), upserts);
                // The rows of an insert are its own, and no read of the table.
                target.binding(Role::PseudoRow, Lineage::default())
            }
            Verb::Update { assignments, rows } => {
                target.binding(Role::Table, self.visit_update(&target, assignments, rows))
            }
            Verb::Delete { rows } => target.binding(Role::Table, self.visit_delete(&target, rows)),
        };
        if let Some(returning) = &change.returning {
            self.visit_returning(changed_rows, &returning.results);
        }
        self.ctes.pop();
        self.on_conflict = inherited_on_conflict;
    }

    /// Visits what a function reads back from the rows that it has written.
    fn visit_returning(&mut self, changed_rows: Binding, results: &'a [Output]) {
        self.scopes.push(Scope::of_bindings(vec![changed_rows]));
        for output in results {
            match output.expr() {
                Some(expr) => self.visit_items(&expr.items),
                None => self.use_all_columns(self.depth(), 0),
            }
        }
        self.leave_scope();
    }

    /// Returns the lineage of the rows that are deleted.
    fn visit_delete(&mut self, target: &Target, rows: &'a Query) -> Lineage {
        let context = QueryContext { has_target: true, ..self.outermost_context() };
        let output = self.enter_select(rows, &rows.cores[0], &context);
        let lineage = self.scope().bindings[0].lineage.clone();
        self.leave_select(rows, &rows.cores[0], &context, &output);
        self.access.is_idempotent = true;
        self.follow_write(self.new_write(&target.table, WriteKind::Delete, lineage.clone(), target.span));
        lineage
    }

    /// Returns the lineage of the rows that are updated.
    fn visit_update(&mut self, target: &Target, assignments: &'a [Assignment], rows: &'a Query) -> Lineage {
        let context = QueryContext { has_target: true, ..self.outermost_context() };
        let output = self.enter_select(rows, &rows.cores[0], &context);
        let lineage = self.scope().bindings[0].lineage.clone();
        let used_before = self.scope().used_columns.len();
        let update = self.visit_assignments(&target.table, assignments);

        // A second run gives the same values if they only come from columns of the row that the update leaves alone.
        let is_left_alone = |used: &ColumnRef| used.binding == 0 && !update.updates(&used.column);
        let scope = self.scope();
        self.access.is_idempotent =
            scope.first_random_call.is_none() && scope.used_columns[used_before..].iter().all(is_left_alone);
        self.leave_select(rows, &rows.cores[0], &context, &output);
        self.add_update(target, update, lineage.clone());
        lineage
    }

    /// Visits a `SET`, whose target is the first binding of the current scope.
    fn visit_assignments(&mut self, table: &Table, assignments: &'a [Assignment]) -> WriteKind {
        let mut changes = Vec::new();
        for Assignment { columns, value: expr, .. } in assignments {
            let names: Vec<_> = columns.iter().map(|name| table.spelling(name)).collect();
            let value = self.new_value(&ColumnRef { scope: self.depth(), binding: 0, column: names[0].clone() }, expr);
            // A counter gives the same total in any order, so its old value counts as no read.
            let is_counter = value == NewValue::Incremented && !self.is_job_sql();
            self.visit_items(if is_counter { &expr.items[1..] } else { &expr.items });
            if expr.any(&|item| item.column().is_some_and(|name| name.name == "default")) {
                for column in names.iter().filter_map(|name| table.column(name)) {
                    self.visit_default(column, self.site);
                }
            }
            changes.extend(names.into_iter().map(|column| ColumnChange { column, value: value.clone() }));
        }
        WriteKind::update(table, changes)
    }

    fn new_value(&self, assigned: &ColumnRef, expr: &Expr) -> NewValue {
        let is_arithmetic = |item: &Item| !matches!(item.kind, ItemKind::Word(_)) || item.is_any(&["+", "-", "*", "/"]);
        match expr.items.as_slice() {
            [Item { kind: ItemKind::Null, .. }] => NewValue::Null,
            _ if !expr.any(&|item| self.may_vary_by_row(item)) => {
                NewValue::Constant(expr.span.of(self.text).to_owned())
            }
            [old, sign, rest @ ..]
                if sign.is_any(&["+", "-"])
                    && rest.iter().all(is_arithmetic)
                    && old.column().and_then(|name| self.resolve(name)).as_ref() == Some(assigned) =>
            {
                NewValue::Incremented
            }
            _ => NewValue::Unknown,
        }
    }

    fn may_vary_by_row(&self, item: &Item) -> bool {
        match &item.kind {
            ItemKind::Column(_) | ItemKind::Subquery(_) => true,
            ItemKind::Call(call) => {
                is_random(self.catalog(), &call.name) || !self.catalog().functions(&call.name).is_empty()
            }
            // `$1` is an argument of the function that this is in.
            ItemKind::Literal => matches!(item.span.of(self.text).as_bytes(), [b'$', b'0'..=b'9', ..]),
            _ => false,
        }
    }

    /// Lists an update, with the checks of the unique keys that it changes.
    fn add_update(&mut self, target: &Target, update: WriteKind, lineage: Lineage) {
        let gets_value = |name: &String| {
            update.changes().iter().any(|change| change.column == *name && change.value != NewValue::Null)
        };
        for key in unique_keys(&target.table).iter().filter(|key| key.depends_on.iter().any(gets_value)) {
            let kept = key.exact_columns.iter().filter(|name| !gets_value(name));
            let values = kept.filter_map(|name| Some((name.clone(), lineage.value_of(name)?)));
            let conflicting = self.environment.paths.lineage(&target.table, values);
            self.add_unique_check(target, key, conflicting, &[]);
        }
        self.follow_write(self.new_write(&target.table, update, lineage, target.span));
    }

    fn visit_insert(&mut self, target: &Target, names: &[String], query: Option<&'a Query>, upserts: &'a [Upsert]) {
        let table = &target.table;
        let results = match query {
            Some(query) => self.visit_query(query, &self.outermost_context()).columns,
            None => Vec::new(),
        };
        let inserted = inserted_columns(table, names, results);
        let columns: Vec<_> = inserted.iter().map(|column| column.name.clone()).collect();
        let lineage = self.inserted_lineage(table, inserted.iter());
        for key in unique_keys(table).iter().filter(|key| !key.is_generated_rowid(table, &columns)) {
            let in_key = inserted.iter().filter(|column| key.exact_columns.contains(&column.name));
            let conflicting = self.inserted_lineage(table, in_key);
            self.add_unique_check(target, key, conflicting.clone(), upserts);
            for upsert in upserts.iter().filter(|upsert| !upsert.assignments.is_empty()) {
                self.visit_upsert(target, upsert, &conflicting, &lineage);
            }
        }
        self.visit_defaults(table, &columns, target.span);
        self.follow_write(self.new_write(table, WriteKind::Insert { columns }, lineage, target.span));

        let is_one_row =
            query.is_none_or(|query| query.cores.iter().all(|core| core.from.is_empty() && core.condition.is_none()));
        let may_skip = !upserts.is_empty() || self.on_conflict.or(table.on_conflict) == Some(OnConflict::Ignore);
        self.follows_insert |= is_one_row && !may_skip && table.rowid.is_some();
    }

    /// The lineage of the rows that have the same values as an inserted row in these columns.
    fn inserted_lineage<'c>(&self, table: &Rc<Table>, columns: impl Iterator<Item = &'c OutputColumn>) -> Lineage {
        let mut values = Vec::new();
        for column in columns {
            if let (Some(value), Some(definition)) = (&column.value, table.column(&column.name))
                && value.is_stored_exactly_in(definition)
            {
                values.push((column.name.clone(), value.clone()));
            }
        }
        self.environment.paths.lineage(table, values)
    }

    /// Visits the defaults of the columns that an insert gives no value.
    pub(super) fn visit_defaults(&mut self, table: &Table, given: &[String], span: Span) {
        for column in table.columns.iter().filter(|column| !given.contains(&column.name)) {
            self.visit_default(column, span);
        }
    }

    fn visit_default(&mut self, column: &Column, span: Span) {
        self.found.effects.uses_sequence |= column.is_sequential;
        if let Some(default) = &column.default_sql {
            let start = self.mark();
            self.visit_stored_expression(default, self.via.clone(), span);
            self.discard_stamps(start);
        }
    }

    /// Visits `DO UPDATE`, which changes the `conflicting` row and knows the `proposed` one as `excluded`.
    fn visit_upsert(&mut self, target: &Target, upsert: &'a Upsert, conflicting: &Lineage, proposed: &Lineage) {
        let excluded = Binding::of_table("excluded", &target.table, Role::PseudoRow, proposed.clone(), target.span);
        self.scopes.push(Scope::of_bindings(vec![target.binding(Role::Table, conflicting.clone()), excluded]));
        let update = self.visit_assignments(&target.table, &upsert.assignments);
        if let Some(condition) = &upsert.condition {
            self.visit_condition(condition, None);
        }
        // The conflicting row is read as it is at that moment, in a single statement too.
        let read_kind = std::mem::replace(&mut self.read_kind, ReadKind::Running);
        self.leave_scope();
        self.read_kind = read_kind;
        self.add_update(target, update, conflicting.clone());
    }

    /// Lists the look-up of a unique key, and the delete with which `REPLACE` resolves a conflict.
    fn add_unique_check(&mut self, target: &Target, key: &UniqueKey, conflicting: Lineage, upserts: &[Upsert]) {
        let on_conflict = self.on_conflict.or(target.table.on_conflict).unwrap_or(OnConflict::Fail);
        let read = Read {
            kind: ReadKind::UniqueCheck { resolves_conflict: !upserts.is_empty() || on_conflict != OnConflict::Fail },
            columns: key.depends_on.iter().cloned().collect(),
            ..self.whole_read(&target.table, conflicting.clone(), target.span)
        };
        self.found.effects.reads.push(read);
        if on_conflict == OnConflict::Replace {
            let mut delete = self.new_write(&target.table, WriteKind::Delete, conflicting, target.span);
            delete.via = Via::Replace;
            self.follow_write(delete);
        }
    }
}

impl Target<'_> {
    fn binding(&self, role: Role, lineage: Lineage) -> Binding {
        Binding::of_table(self.label, &self.table, role, lineage, self.span)
    }
}

impl UniqueKey {
    fn of_index(table: &Table, index: &Index) -> Self {
        // A column that the index compares more loosely than `=` does can conflict with rows of other values.
        let is_exact = |key: &&KeyColumn| {
            key.collation.is_none() || table.column(&key.name).is_some_and(|column| column.collation == key.collation)
        };
        let exact = index.columns[..index.declared].iter().flatten().filter(is_exact);
        Self { depends_on: index.depends_on.clone(), exact_columns: exact.map(|key| key.name.clone()).collect() }
    }

    /// Whether this is the rowid, and an insert of the `given` columns leaves it to the database to pick a free one.
    fn is_generated_rowid(&self, table: &Table, given: &[String]) -> bool {
        matches!(self.exact_columns.as_slice(), [only] if table.rowid.as_ref() == Some(only) && !given.contains(only))
    }
}

fn unique_keys(table: &Table) -> Vec<UniqueKey> {
    let mut keys = Vec::new();
    if let Some(rowid) = &table.rowid {
        keys.push(UniqueKey { depends_on: vec![rowid.clone()], exact_columns: vec![rowid.clone()] });
    }
    keys.extend(table.indexes.iter().filter(|index| index.unique).map(|index| UniqueKey::of_index(table, index)));
    keys
}

/// The results of an `INSERT`'s query under the names of the columns that they go to. A NULL is as good as no value.
fn inserted_columns(table: &Table, listed: &[String], results: Vec<OutputColumn>) -> Vec<OutputColumn> {
    let names: Vec<_> = if listed.is_empty() {
        let stored = table.visible_columns().filter(|column| column.generated_from.is_none());
        stored.map(|column| column.name.clone()).collect()
    } else {
        listed.iter().map(|name| table.spelling(name)).collect()
    };
    let renamed = names.into_iter().zip(results).map(|(name, result)| OutputColumn { name, ..result });
    renamed.filter(|column| !column.is_null).collect()
}
