//! Follows a write into PostgreSQL's triggers and rules.

use std::rc::Rc;

use super::body::Fired;
use super::change::with_generated;
use super::new_row::RowChanges;
use super::scope::Scope;
use super::walker::Visitor;
use super::{Impact, Lineage, NewValue, Via, Write, WriteKind};
use crate::base::span::Span;
use crate::catalog::{Body, Routine, Table};
use crate::dialect::Dialect;
use crate::sql::lexer::Kind;
use crate::sql::mentions::words;
use crate::sql::plpgsql;

impl Routine {
    pub(crate) fn answers(&self, table: &Table, write: &WriteKind) -> bool {
        let WriteKind::Update(columns) = write else {
            return if *write == WriteKind::Delete { self.on_delete } else { self.on_insert };
        };
        let sets = |names: &[String]| columns.iter().any(|(column, _)| names.contains(column));
        // A row that changes its partition is deleted from one and inserted into the other.
        let moves = !self.is_per_statement && sets(&table.partitioned_by);
        (self.on_update && (self.update_of.is_empty() || sets(&self.update_of)))
            || (moves && (self.on_insert || self.on_delete))
    }

    /// The columns that one of the server's own trigger functions sets, which its arguments name.
    fn columns_in_arguments(&self) -> Vec<String> {
        match self.function.name.as_str() {
            "autoinc" => self.arguments.iter().step_by(2).cloned().collect(),
            _ => self.arguments.iter().take(1).cloned().collect(),
        }
    }
}

impl Visitor<'_> {
    pub fn run_routines(&mut self, table: &Rc<Table>, kind: &WriteKind, row: &Lineage, span: Span) {
        for routine in table.routines.iter().filter(|routine| routine.answers(table, kind)) {
            let changes = self.run_routine(routine, &Fired { table, row }, span);
            if routine.is_before && !routine.is_per_statement && *kind != WriteKind::Delete {
                self.change_new_row(routine, &Fired { table, row }, kind, changes, span);
            }
        }
    }

    pub fn run_routine(&mut self, routine: &Routine, fired: &Fired, span: Span) -> RowChanges {
        let mark = self.mark();
        let opaque = self.gathered.effects.opaque.len();
        let condition = routine.condition.as_ref().map(|condition| format!("SELECT {condition}"));
        let mut walker =
            self.within(condition.as_deref().unwrap_or_default(), Via::Trigger(routine.name.clone()), span);
        if condition.is_some() {
            walker.scopes.push(Scope::of_trigger(fired.table, fired.row, span));
            walker.statement_text();
            walker.decided_by(mark);
        }
        let what = format!("{} of `{}`", routine.describe(), fired.table.sql());
        let changes = walker.body(&routine.function, &what, Some(fired));
        self.forget_stamps(mark, routine.is_before && (changes.does_more_than_stamp || changes.is_unknown));
        self.gathered.effects.uses_sequence |= routine.function.name == "autoinc";
        // A general trigger function is told by its arguments which table to write.
        if self.gathered.effects.opaque.len() > opaque {
            let named = self.named_tables(&routine.arguments.join(" "));
            let own = self.gathered.effects.opaque[opaque..].iter_mut().filter(|code| code.what == what);
            own.for_each(|code| code.written.extend(named.iter().cloned()));
        }
        changes
    }

    /// Lists what a `BEFORE` trigger does to the row. That is no statement of its own, so it fires no trigger.
    fn change_new_row(&mut self, routine: &Routine, fired: &Fired, kind: &WriteKind, changes: RowChanges, span: Span) {
        let table = fired.table;
        let mut names = changes.columns;
        if routine.function.body == Body::SelfContained {
            names.extend(routine.columns_in_arguments());
        }
        if changes.is_unknown && matches!(kind, WriteKind::Insert { .. }) {
            names.extend(table.columns.iter().map(|column| column.name.clone()));
        } else if changes.is_unknown {
            names.extend(routine.arguments.iter().cloned().chain(strings(&routine.function.body)));
            let what = format!("{} of `{}`", routine.describe(), table.sql());
            self.note_opaque(what, Impact::ChangesOwnRow, Vec::new(), span);
        }
        let mut columns = Vec::new();
        for column in names.iter().filter_map(|name| table.column(name)) {
            let assigned = (column.name.clone(), NewValue::Other);
            if !columns.contains(&assigned) {
                columns.push(assigned);
            }
        }
        if columns.is_empty() {
            return;
        }
        let write = Write {
            table: table.clone(),
            kind: WriteKind::Update(with_generated(table, columns)),
            row: fired.row.clone(),
            via: Via::Trigger(routine.name.clone()),
            statement: self.statement.unwrap_or_default(),
            span,
            fires_trigger: false,
        };
        if matches!(kind, WriteKind::Insert { .. }) {
            self.gathered.effects.changed_inserts.push(write);
        } else {
            self.list_write(write);
        }
    }
}

/// A function that builds a whole row names its fields in strings, as in `hstore('at', …)`.
fn strings(body: &Body) -> Vec<String> {
    let Body::Source(source) = body else { return Vec::new() };
    let builders = plpgsql::pieces(source).into_iter().filter(|piece| {
        piece.role == plpgsql::Role::Return
            || piece.targets.iter().any(|target| target.name == "new" && target.field.is_none())
    });
    let mut found = Vec::new();
    for piece in builders {
        for token in Dialect::Postgres.tokens(&piece.sql).filter(|token| token.kind == Kind::String) {
            found.extend(words(&plpgsql::string_value(&token)).map(str::to_owned));
        }
    }
    found
}
