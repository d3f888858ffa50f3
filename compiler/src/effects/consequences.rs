//! Lists a write, and follows it through foreign keys and triggers.

use std::rc::Rc;

use super::change::with_generated;
use super::scope::Scope;
use super::walker::Visitor;
use super::{Lineage, NewValue, ReadKind, Via, Write, WriteKind};
use crate::base::span::Span;
use crate::catalog::{self, ReferentialAction, Table, Trigger};
use crate::sql::ddl::{self, Event};

impl Visitor<'_> {
    pub fn write(&mut self, table: &Rc<Table>, kind: WriteKind, row: Lineage, via: Via, span: Span) {
        self.gathered.changes += 1;
        let index = self.gathered.effects.writes.len();
        let write = Write {
            table: table.clone(),
            kind: kind.clone(),
            row: row.clone(),
            via: via.clone(),
            statement: self.statement.unwrap_or_default(),
            span,
            fires_trigger: false,
        };
        if !self.list_write(write) {
            return;
        }
        if table.dialect.is_postgres() {
            let columns = match &kind {
                WriteKind::Insert { columns } => columns.clone(),
                WriteKind::Update(columns) => columns.iter().map(|(name, _)| name.clone()).collect(),
                WriteKind::Delete => Vec::new(),
            };
            columns.iter().for_each(|column| self.casts_into(table, column, span));
            self.write_behind(table, &kind, span);
            self.run_routines(table, &kind, &row, span);
        }
        for trigger in &table.triggers {
            // By default a trigger does not fire itself, and `REPLACE` fires none.
            let is_held_back = via == Via::Replace || via == Via::Trigger(trigger.name.clone());
            if self.context.catalog.triggers_recurse() || !is_held_back {
                self.gathered.effects.writes[index].fires_trigger |= self.fire(table, trigger, &kind, &row, span);
            }
        }
    }

    /// Lists a write with what its foreign keys do, and says whether it is new.
    pub fn list_write(&mut self, write: Write) -> bool {
        if !self.record_write(write.clone()) {
            return false;
        }
        let Write { table, kind, row, via, span, .. } = write;
        if table.autoincrement && matches!(kind, WriteKind::Insert { .. }) {
            let counter = WriteKind::Update(vec![("seq".to_owned(), NewValue::Incremented)]);
            let sequences = self.context.catalog.table(&table.sibling("sqlite_sequence"));
            sequences.inspect(|sequences| self.write(sequences, counter, Lineage::default(), via, span));
        }
        if self.context.foreign_keys {
            self.cascade(&table, &kind, &row, span);
        }
        true
    }

    /// Lists a write alone, and says whether it is new.
    pub fn record_write(&mut self, write: Write) -> bool {
        let is_same = |known: &Write| {
            (known.statement, &known.table, &known.kind, &known.row, &known.via)
                == (write.statement, &write.table, &write.kind, &write.row, &write.via)
        };
        let is_new = !self.gathered.effects.writes.iter().any(is_same) && self.may_expand();
        if is_new {
            self.gathered.effects.writes.push(write);
        }
        is_new
    }

    fn cascade(&mut self, parent: &Rc<Table>, kind: &WriteKind, row: &Lineage, span: Span) {
        for (child, key) in catalog::children(self.context.catalog, parent) {
            let pairs = key.pairs(&child, parent);
            let reaction = match kind {
                WriteKind::Delete => key.on_delete,
                WriteKind::Update(columns)
                    if pairs.iter().any(|(_, theirs)| columns.iter().any(|(name, _)| name == theirs)) =>
                {
                    key.on_update
                }
                _ => continue,
            };
            let values = pairs.iter().filter_map(|(own, theirs)| Some((own.clone(), row.symbol(theirs)?)));
            let children = self.context.ties.row(&child, values);
            let set = |value: NewValue| {
                WriteKind::Update(with_generated(
                    &child,
                    pairs.iter().map(|(own, _)| (own.clone(), value.clone())).collect(),
                ))
            };
            let kind = match (reaction, kind) {
                (ReferentialAction::Forbid, _) => continue,
                (ReferentialAction::Cascade, WriteKind::Delete) => WriteKind::Delete,
                (ReferentialAction::SetNull, _) => set(NewValue::Null),
                _ => set(NewValue::Other),
            };
            self.write(&child, kind, children, Via::Cascade, span);
        }
    }

    /// Walks a trigger if this write fires it, and says whether it does.
    fn fire(&mut self, table: &Rc<Table>, trigger: &Trigger, kind: &WriteKind, row: &Lineage, span: Span) -> bool {
        let Ok(outline) = ddl::trigger(&trigger.sql) else {
            self.cannot_follow(&format!("trigger `{}`", trigger.name), span);
            return true;
        };
        let fires = match (&outline.event, kind) {
            (Event::Insert, WriteKind::Insert { .. }) | (Event::Delete, WriteKind::Delete) => true,
            (Event::Update(of), WriteKind::Update(columns)) => {
                of.is_empty() || of.iter().any(|name| columns.iter().any(|(column, _)| *column == table.spelling(name)))
            }
            _ => false,
        };
        if fires {
            let mark = self.mark();
            let mut walker = self.inside(table, &trigger.sql, Via::Trigger(trigger.name.clone()), span);
            walker.reads_as = ReadKind::Running;
            walker.follows_insert |= outline.is_after && outline.event == Event::Insert && table.rowid.is_some();
            walker.scopes.push(Scope::of_trigger(table, row, span));
            outline.when.iter().for_each(|when| walker.items(&when.items));
            outline.body.iter().for_each(|statement| walker.statement(statement));
            let may_skip_row = self.dialect.tokens(&trigger.sql).any(|token| token.is("IGNORE"));
            self.forget_stamps(mark, may_skip_row);
        }
        fires
    }
}
