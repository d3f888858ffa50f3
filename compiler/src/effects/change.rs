//! Walks an `INSERT`, `UPDATE` or `DELETE`, of the job's own or of a trigger's.

use std::rc::Rc;

use super::query::{OutputColumn, QueryContext};
use super::scope::{Binding, ColumnRef, Role, Scope};
use super::walker::Visitor;
use super::{Lineage, NewValue, Read, ReadKind, WriteKind};
use crate::base::span::Span;
use crate::catalog::{Column, Table};
use crate::sql::OnConflict;
use crate::sql::tree::{Assignment, Change, Expr, Item, ItemKind, Output, Query, Upsert, Verb};

impl<'a> Visitor<'a> {
    pub fn change(&mut self, change: &'a Change) {
        let Some(table) = change.target.table().and_then(|name| self.table(name)) else { return };
        let head = self.locate(change.head);
        let driving = self.is_own_sql() && self.context.source.is_some();
        let inherited = self.on_conflict;
        self.on_conflict = inherited.or(change.on_conflict);
        self.shape.head = head;
        self.ctes.push(&change.ctes);
        let changed = match &change.verb {
            Verb::Insert { columns, query, upserts } => {
                let given = query
                    .as_ref()
                    .map(|query| self.query(query, &QueryContext { driving, ..QueryContext::default() }).columns);
                let label = change.target.label().unwrap_or_default();
                self.insert(&table, label, inserted(&table, columns, given.unwrap_or_default()), upserts, head);
                let is_one_row = query.as_ref().is_none_or(|query| {
                    query.cores.iter().all(|core| core.from.is_empty() && core.condition.is_none())
                });
                let may_skip =
                    !upserts.is_empty() || self.on_conflict.or(table.on_conflict) == Some(OnConflict::Ignore);
                self.follows_insert |= is_one_row && !may_skip && table.rowid.is_some();
                Lineage::default()
            }
            Verb::Update { assignments, rows } => {
                let (row, columns) = self.target_rows(rows, driving, |this| this.assignments(&table, assignments));
                self.update(&table, row.clone(), columns, head);
                row
            }
            Verb::Delete { rows } => {
                let (row, _) = self.target_rows(rows, driving, |_| Vec::new());
                self.shape.idempotent = true;
                self.write(&table, WriteKind::Delete, row.clone(), self.via.clone(), head);
                row
            }
        };
        if let Some(returning) = &change.returning {
            // The rows of an insert are its own, and no read of the table.
            let role = if change.is_insert() { Role::Pseudo } else { Role::Table };
            let label = change.target.label().unwrap_or_default();
            self.returning(Binding::of_table(label, &table, role, changed, head), &returning.results);
        }
        self.ctes.pop();
        self.on_conflict = inherited;
    }

    /// What a function reads back from the rows that it has written.
    fn returning(&mut self, rows: Binding, results: &'a [Output]) {
        self.scopes.push(Scope { bindings: vec![rows], ..Scope::default() });
        for output in results {
            match output.expr() {
                Some(expr) => self.items(&expr.items),
                None => self.mention_all(self.depth(), 0),
            }
        }
        self.close();
    }

    fn target_rows(
        &mut self,
        rows: &'a Query,
        driving: bool,
        assign: impl FnOnce(&mut Self) -> Vec<(String, NewValue)>,
    ) -> (Lineage, Vec<(String, NewValue)>) {
        let mut found = Default::default();
        let demand = QueryContext { driving, has_target: true, ..QueryContext::default() };
        self.core(rows, &rows.cores[0], &demand, |this| found = (this.scope().bindings[0].row.clone(), assign(this)));
        found
    }

    /// Walks a `SET`, whose target is the first binding of the current scope.
    fn assignments(&mut self, table: &Table, assignments: &'a [Assignment]) -> Vec<(String, NewValue)> {
        let mentioned = self.scope().mentions.len();
        let mut columns = Vec::new();
        for Assignment { columns: names, value } in assignments {
            let names: Vec<_> = names.iter().map(|name| table.spelling(name)).collect();
            let own = ColumnRef { scope: self.depth(), binding: 0, column: names[0].clone() };
            let new = self.new_value(&own, value);
            // A counter gives the same total in any order, so its old value counts as no read.
            let skipped = usize::from(new == NewValue::Incremented && !self.is_own_sql());
            self.items(&value.items[skipped..]);
            if value.any(&|item| item.column().is_some_and(|name| name.name == "default")) {
                names.iter().filter_map(|name| table.column(name)).for_each(|column| self.default(column, self.site));
            }
            columns.extend(names.into_iter().map(|name| (name, new.clone())));
        }
        let columns = with_generated(table, columns);
        let scope = self.scope();
        let is_steady = |place: &ColumnRef| place.binding == 0 && columns.iter().all(|(name, _)| *name != place.column);
        self.shape.idempotent = scope.random.is_none() && scope.mentions[mentioned..].iter().all(is_steady);
        columns
    }

    fn new_value(&self, own: &ColumnRef, value: &Expr) -> NewValue {
        let varies = |item: &Item| match &item.kind {
            ItemKind::Column(_) | ItemKind::Subquery(_) => true,
            ItemKind::Call(call) => {
                super::RANDOM.contains(&call.name.as_str()) || !self.context.catalog.functions(&call.name).is_empty()
            }
            // An argument of the function that this is in.
            ItemKind::Literal => matches!(item.span.of(self.text).as_bytes(), [b'$', b'0'..=b'9', ..]),
            _ => false,
        };
        let is_arithmetic = |item: &Item| !matches!(item.kind, ItemKind::Word(_)) || item.is_any(&["+", "-", "*", "/"]);
        match value.items.as_slice() {
            [Item { kind: ItemKind::Null, .. }] => NewValue::Null,
            _ if !value.any(&varies) => NewValue::Constant(value.span.of(self.text).to_owned()),
            [old, sign, rest @ ..]
                if sign.is_any(&["+", "-"])
                    && rest.iter().all(is_arithmetic)
                    && old.column().and_then(|name| self.resolve(name)).as_ref() == Some(own) =>
            {
                NewValue::Incremented
            }
            _ => NewValue::Other,
        }
    }

    pub fn update(&mut self, table: &Rc<Table>, row: Lineage, columns: Vec<(String, NewValue)>, span: Span) {
        let changes = |name: &String| columns.iter().any(|(column, value)| column == name && *value != NewValue::Null);
        for key in constraints(table).into_iter().filter(|key| key.columns.iter().any(changes)) {
            let kept = key
                .plain
                .iter()
                .filter(|name| !changes(name))
                .filter_map(|name| Some((name.clone(), row.symbol(name)?)));
            let rival = self.context.ties.row(table, kept);
            self.probe(table, &key, rival, false, span);
        }
        self.write(table, WriteKind::Update(columns), row, self.via.clone(), span);
    }

    fn insert(&mut self, table: &Rc<Table>, label: &str, given: Vec<OutputColumn>, upserts: &'a [Upsert], span: Span) {
        let row_of = |wanted: &dyn Fn(&String) -> bool| {
            let values = given
                .iter()
                .filter(|given| wanted(&given.name))
                .filter_map(|given| Some((given.name.clone(), given.symbol.clone()?)));
            self.context.ties.row(table, values)
        };
        let row = row_of(&|_| true);
        let columns: Vec<_> = given.iter().map(|given| given.name.clone()).collect();
        let is_picked = |key: &Constraint| table.rowid.iter().eq(&key.plain) && !columns.contains(&key.plain[0]);
        let keys = constraints(table).into_iter().filter(|key| key.plain.is_empty() || !is_picked(key));
        let rivals: Vec<_> = keys.map(|key| (row_of(&|name| key.plain.contains(name)), key)).collect();
        for (rival, key) in rivals {
            self.probe(table, &key, rival.clone(), !upserts.is_empty(), span);
            for upsert in upserts.iter().filter(|upsert| !upsert.assignments.is_empty()) {
                let bindings = vec![
                    Binding::of_table(label, table, Role::Pseudo, rival.clone(), span),
                    Binding::of_table("excluded", table, Role::Pseudo, row.clone(), span),
                ];
                self.upsert(table, bindings, upsert, span);
            }
        }
        self.defaults(table, &columns, span);
        self.write(table, WriteKind::Insert { columns }, row, self.via.clone(), span);
    }

    /// Walks the defaults of the columns that an insert gives no value.
    pub fn defaults(&mut self, table: &Table, given: &[String], span: Span) {
        table
            .columns
            .iter()
            .filter(|column| !given.contains(&column.name))
            .for_each(|column| self.default(column, span));
    }

    fn default(&mut self, column: &Column, span: Span) {
        self.gathered.effects.uses_sequence |= column.is_sequential;
        if let Some(default) = &column.default_sql {
            let mark = self.mark();
            self.stored_expression(default, self.via.clone(), span);
            self.forget_stamps(mark, true);
        }
    }

    fn upsert(&mut self, table: &Rc<Table>, mut bindings: Vec<Binding>, upsert: &'a Upsert, span: Span) {
        let rival = bindings[0].row.clone();
        bindings[0].role = Role::Table;
        self.scopes.push(Scope { bindings, ..Scope::default() });
        let idempotent = self.shape.idempotent;
        let columns = self.assignments(table, &upsert.assignments);
        self.shape.idempotent = idempotent;
        upsert.condition.iter().for_each(|condition| self.condition(condition, &[]));
        // The row that is met is read as it is at that moment, in one go too.
        let reads_as = std::mem::replace(&mut self.reads_as, ReadKind::Running);
        self.close();
        self.reads_as = reads_as;
        self.update(table, rival, columns, span);
    }

    /// Lists the look-up of a unique key, and the delete with which `REPLACE` settles a clash.
    fn probe(&mut self, table: &Rc<Table>, key: &Constraint, rival: Lineage, upserts: bool, span: Span) {
        let on_conflict = self.on_conflict.or(table.on_conflict).unwrap_or(OnConflict::Fail);
        let kind = ReadKind::UniqueCheck { resolves_conflict: upserts || on_conflict != OnConflict::Fail };
        let read =
            Read { kind, columns: key.columns.iter().cloned().collect(), ..self.read_of(table, rival.clone(), span) };
        self.gathered.effects.reads.push(read);
        if on_conflict == OnConflict::Replace {
            self.write(table, WriteKind::Delete, rival, super::Via::Replace, span);
        }
    }
}

/// A unique key: all that it depends on, and those of its parts that are plain columns.
struct Constraint {
    columns: Vec<String>,
    plain: Vec<String>,
}

fn constraints(table: &Table) -> Vec<Constraint> {
    let rowid = table.rowid.iter().map(|rowid| Constraint { columns: vec![rowid.clone()], plain: vec![rowid.clone()] });
    let indexes = table.indexes.iter().filter(|index| index.unique).map(|index| {
        // A column that the index compares more loosely than `=` does can clash with rows of other values.
        let exact = |key: &&crate::catalog::KeyColumn| {
            key.collation.is_none() || table.column(&key.name).is_some_and(|column| column.collation == key.collation)
        };
        let plain = index.columns[..index.declared].iter().flatten().filter(exact).map(|key| key.name.clone());
        Constraint { columns: index.depends_on.clone(), plain: plain.collect() }
    });
    rowid.chain(indexes).collect()
}

/// The values of an `INSERT` under the names of the columns that they go to. A NULL is as good as none.
fn inserted(table: &Table, columns: &[String], given: Vec<OutputColumn>) -> Vec<OutputColumn> {
    let all = || {
        table
            .visible_columns()
            .filter(|column| column.generated_from.is_none())
            .map(|column| column.name.clone())
            .collect()
    };
    let names: Vec<_> =
        if columns.is_empty() { all() } else { columns.iter().map(|name| table.spelling(name)).collect() };
    names
        .into_iter()
        .zip(given)
        .filter(|(_, given)| !given.is_null)
        .map(|(name, given)| OutputColumn { name, ..given })
        .collect()
}

/// Adds the generated columns that change along with these.
pub fn with_generated(table: &Table, mut columns: Vec<(String, NewValue)>) -> Vec<(String, NewValue)> {
    loop {
        let is_changed = |name: &String| columns.iter().any(|(changed, _)| changed.eq_ignore_ascii_case(name));
        let follows = table
            .columns
            .iter()
            .find(|column| !is_changed(&column.name) && column.generated_from.iter().flatten().any(is_changed));
        let Some(column) = follows else { return columns };
        columns.push((column.name.clone(), NewValue::Other));
    }
}
