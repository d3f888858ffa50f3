//! Lists a write, and follows it through foreign keys, views and triggers.

use std::rc::Rc;

use super::Visitor;
use super::scope::Scope;
use crate::base::span::Span;
use crate::catalog::{self, ForeignKey, ReferentialAction, Table, TableKind, Trigger};
use crate::effects::{ColumnChange, Lineage, NewValue, ReadKind, Via, Write, WriteKind};
use crate::sql::ddl::{self, TriggerEvent};

impl Visitor<'_> {
    /// A write by the current text, which has yet to be listed.
    pub(super) fn new_write(&self, table: &Rc<Table>, kind: WriteKind, lineage: Lineage, span: Span) -> Write {
        Write {
            table: table.clone(),
            kind,
            lineage,
            via: self.via.clone(),
            statement: self.statement.unwrap_or_default(),
            span,
            fires_trigger: false,
        }
    }

    /// Lists a write with all that it sets off.
    pub(super) fn follow_write(&mut self, write: Write) {
        self.found.write_count += 1;
        let position = self.found.effects.writes.len();
        if !self.add_write(&write) {
            return;
        }
        self.count_autoincrement(&write);
        self.follow_foreign_keys(&write);
        if write.table.dialect.has_stored_functions() {
            self.follow_assignment_casts(&write);
        }
        if write.table.dialect.writes_through_views() {
            self.follow_write_to_view(&write);
        }
        self.follow_routines(&write);
        for trigger in &write.table.triggers {
            // By default a trigger does not fire itself, and `REPLACE` fires none.
            let is_suppressed = write.via == Via::Replace || write.via == Via::Trigger(trigger.name.clone());
            if self.catalog().triggers_recurse() || !is_suppressed {
                let fires = self.follow_trigger(trigger, &write);
                self.found.effects.writes[position].fires_trigger |= fires;
            }
        }
    }

    /// Lists a write alone, and says whether it is new.
    pub(super) fn add_write(&mut self, write: &Write) -> bool {
        let is_same = |known: &Write| {
            known.statement == write.statement
                && known.table == write.table
                && known.kind == write.kind
                && known.lineage == write.lineage
                && known.via == write.via
        };
        let is_new = !self.found.effects.writes.iter().any(is_same) && self.may_expand();
        if is_new {
            self.found.effects.writes.push(write.clone());
        }
        is_new
    }

    /// An insert into a table with `AUTOINCREMENT` updates that table's row of `sqlite_sequence`.
    fn count_autoincrement(&mut self, write: &Write) {
        if write.table.autoincrement
            && write.is_insert()
            && let Some(sequences) = self.catalog().table(&write.table.sibling("sqlite_sequence"))
        {
            let kind = WriteKind::Update(vec![ColumnChange { column: "seq".to_owned(), value: NewValue::Incremented }]);
            let update = self.new_write(&sequences, kind, Lineage::default(), write.span);
            self.follow_write(Write { via: write.via.clone(), ..update });
        }
    }

    pub(super) fn follow_foreign_keys(&mut self, write: &Write) {
        if !self.environment.foreign_keys {
            return;
        }
        for catalog::ChildKey { child, key } in catalog::children(self.catalog(), &write.table) {
            if let Some(action) = self.referential_action(write, &child, &key) {
                self.follow_write(action);
            }
        }
    }

    /// What a foreign key of `child` does to that table after a write to its parent.
    fn referential_action(&self, parent: &Write, child: &Rc<Table>, key: &ForeignKey) -> Option<Write> {
        let pairs = key.pairs(child, &parent.table);
        let action = if parent.is_delete() {
            key.on_delete
        } else if pairs.iter().any(|pair| parent.updates(&pair.parent)) {
            key.on_update
        } else {
            return None;
        };
        let set_key_to = |value: NewValue| {
            let changes = pairs.iter().map(|pair| ColumnChange { column: pair.child.clone(), value: value.clone() });
            WriteKind::update(child, changes.collect())
        };
        let takes_children = self.environment.deletes_children && parent.is_delete() && self.is_job_sql();
        let kind = match action {
            ReferentialAction::Forbid if takes_children => WriteKind::Delete,
            ReferentialAction::Forbid => return None,
            ReferentialAction::Cascade if parent.is_delete() => WriteKind::Delete,
            ReferentialAction::SetNull => set_key_to(NewValue::Null),
            ReferentialAction::Cascade | ReferentialAction::SetDefault => set_key_to(NewValue::Unknown),
        };
        let values = pairs.iter().filter_map(|catalog::ColumnPair { child: own, parent: referred }| {
            Some((own.clone(), parent.lineage.value_of(referred)?))
        });
        let lineage = self.environment.paths.lineage(child, values);
        Some(Write { via: Via::Cascade, ..self.new_write(child, kind, lineage, parent.span) })
    }

    fn follow_assignment_casts(&mut self, write: &Write) {
        let columns: Vec<&String> = match &write.kind {
            WriteKind::Insert { columns } => columns.iter().collect(),
            WriteKind::Update(changes) => changes.iter().map(|change| &change.column).collect(),
            WriteKind::Delete => Vec::new(),
        };
        for column in columns {
            self.follow_casts_into(&write.table, column, write.span);
        }
    }

    /// Passes a write to a plain view on to the table behind it, where it may reach any column of any row.
    fn follow_write_to_view(&mut self, write: &Write) {
        let view = &write.table;
        let TableKind::View(text) = &view.kind else { return };
        let Ok(query) = ddl::view(view.dialect, text) else { return };
        let [item] = query.cores[0].from.as_slice() else { return };
        let Some(table) = item.table().and_then(|name| self.table(name)) else { return };
        let kind = match write.kind {
            WriteKind::Insert { .. } => WriteKind::Insert { columns: Vec::new() },
            WriteKind::Update(_) => {
                WriteKind::Update(table.columns.iter().map(|column| ColumnChange::unknown(&column.name)).collect())
            }
            WriteKind::Delete => WriteKind::Delete,
        };
        let passed_on = self.new_write(&table, kind, Lineage::default(), write.span);
        self.follow_write(Write { via: Via::View(view.name.clone()), ..passed_on });
    }

    /// Visits one of SQLite's triggers if this write fires it, and says whether it does.
    fn follow_trigger(&mut self, trigger: &Trigger, write: &Write) -> bool {
        let table = &write.table;
        let Ok(outline) = ddl::trigger(&trigger.sql) else {
            self.cannot_follow(&format!("trigger `{}`", trigger.name), write.span);
            return true;
        };
        let fires = match &outline.event {
            TriggerEvent::Insert => write.is_insert(),
            TriggerEvent::Delete => write.is_delete(),
            TriggerEvent::Update(of) if of.is_empty() => write.is_update(),
            TriggerEvent::Update(of) => of.iter().any(|name| write.updates(&table.spelling(name))),
        };
        if !fires {
            return false;
        }
        let start = self.mark();
        let mut visitor = self.nested_in(table, &trigger.sql, Via::Trigger(trigger.name.clone()), write.span);
        visitor.read_kind = ReadKind::Running;
        visitor.follows_insert |= outline.is_after && outline.event == TriggerEvent::Insert && table.rowid.is_some();
        visitor.scopes.push(Scope::of_trigger(table, &write.lineage, write.span));
        if let Some(when) = &outline.when {
            visitor.visit_items(&when.items);
        }
        for (statement, _) in &outline.body {
            visitor.visit_statement(statement);
        }
        let may_skip_row = self.dialect.tokens(&trigger.sql).any(|token| token.is("IGNORE"));
        if !may_skip_row && self.has_only_stamped(start) {
            self.discard_transaction_values(start);
        } else {
            self.discard_stamps(start);
        }
        true
    }
}
