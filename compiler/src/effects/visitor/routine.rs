//! Follows a write into PostgreSQL's triggers and rules, which the catalog calls routines.

use super::Visitor;
use super::new_row::NewRowChanges;
use super::scope::Scope;
use crate::catalog::{FunctionBody, Routine};
use crate::effects::{ColumnChange, Impact, OpaqueCode, Via, Write, WriteKind};
use crate::sql::lexer::TokenKind;
use crate::sql::mentions::words;
use crate::sql::plpgsql::{self, BodyPart, PartPurpose};

impl Visitor<'_> {
    pub(super) fn follow_routines(&mut self, write: &Write) {
        for routine in write.table.routines.iter().filter(|routine| write.kind.fires(routine, &write.table)) {
            let changes = self.visit_routine(routine, write);
            if routine.is_before && !routine.is_per_statement && !write.is_delete() {
                self.add_changes_to_new_row(routine, write, changes);
            }
        }
    }

    /// Visits the condition and the function of a routine that `write` fires.
    pub(super) fn visit_routine(&mut self, routine: &Routine, write: &Write) -> NewRowChanges {
        let start = self.mark();
        let opaque_before = self.found.effects.opaque_code.len();
        let condition = routine.condition.as_ref().map(|condition| format!("SELECT {condition}"));
        let via = Via::Trigger(routine.name.clone());
        let mut visitor = self.nested(condition.as_deref().unwrap_or_default(), via, write.span);
        if condition.is_some() {
            visitor.scopes.push(Scope::of_trigger(&write.table, &write.lineage, write.span));
            visitor.visit_text();
            visitor.make_decisive(start);
        }
        let description = describe(routine, write);
        let changes = visitor.visit_body(&routine.function, &description, Some(write));

        let changes_row = routine.is_before && (changes.does_more_than_stamp || changes.is_unknown);
        if !changes_row && self.has_only_stamped(start) {
            self.discard_transaction_values(start);
        } else {
            self.discard_stamps(start);
        }
        self.found.effects.uses_sequence |= routine.function.name == "autoinc";
        // A general trigger function is told by its arguments which table to write.
        if self.found.effects.opaque_code.len() > opaque_before {
            let named = self.named_tables(&routine.arguments.join(" "));
            let found_here = &mut self.found.effects.opaque_code[opaque_before..];
            for code in found_here.iter_mut().filter(|code| code.description == description) {
                code.written_tables.extend(named.iter().cloned());
            }
        }
        changes
    }

    /// Lists what a `BEFORE` trigger does to the row. That is no statement of its own, so it fires no trigger.
    fn add_changes_to_new_row(&mut self, routine: &Routine, write: &Write, changes: NewRowChanges) {
        let table = &write.table;
        let mut names = changes.columns;
        if routine.function.body == FunctionBody::SelfContained {
            names.extend(columns_in_arguments(routine));
        }
        if changes.is_unknown && write.is_insert() {
            names.extend(table.columns.iter().map(|column| column.name.clone()));
        } else if changes.is_unknown {
            names.extend(routine.arguments.iter().cloned());
            names.extend(field_names_in_strings(&routine.function.body));
            self.add_opaque(OpaqueCode::new(describe(routine, write), Impact::ChangesOwnRow, write.span));
        }
        let mut columns = Vec::new();
        for column in names.iter().filter_map(|name| table.column(name)) {
            let change = ColumnChange::unknown(&column.name);
            if !columns.contains(&change) {
                columns.push(change);
            }
        }
        if columns.is_empty() {
            return;
        }
        let mut update = self.new_write(table, WriteKind::update(table, columns), write.lineage.clone(), write.span);
        update.via = Via::Trigger(routine.name.clone());
        if write.is_insert() {
            self.found.effects.changed_inserts.push(update);
        } else if self.add_write(&update) {
            self.follow_foreign_keys(&update);
        }
    }
}

fn describe(routine: &Routine, write: &Write) -> String {
    format!("{} of `{}`", routine.describe(), write.table.sql())
}

/// The columns that one of the server's own trigger functions sets, which its arguments name.
fn columns_in_arguments(routine: &Routine) -> Vec<String> {
    match routine.function.name.as_str() {
        // Its arguments are pairs of a column and a sequence.
        "autoinc" => routine.arguments.iter().step_by(2).cloned().collect(),
        _ => routine.arguments.iter().take(1).cloned().collect(),
    }
}

/// A function that builds a whole row names its fields in strings, as in `hstore('at', …)`.
fn field_names_in_strings(body: &FunctionBody) -> Vec<String> {
    let FunctionBody::Source(source) = body else { return Vec::new() };
    let builds_row = |piece: &BodyPart| {
        piece.role == PartPurpose::Return
            || piece.targets.iter().any(|target| target.name == "new" && target.field.is_none())
    };
    let mut names = Vec::new();
    for piece in plpgsql::pieces(source).into_iter().filter(builds_row) {
        for token in piece.tokens().iter().filter(|token| token.kind == TokenKind::String) {
            names.extend(words(&plpgsql::string_value(token)).map(str::to_owned));
        }
    }
    names
}
