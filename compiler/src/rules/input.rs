//! A chunked step as the rules see it.

use std::rc::Rc;

use crate::analyse::{Context, Source};
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{Catalog, Table};
use crate::effects::{Effects, Write};

pub(crate) struct RuleInput<'a> {
    pub catalog: &'a dyn Catalog,
    pub source: &'a Rc<Table>,
    /// The key in whose order the source is read.
    pub key: &'a Key,
    /// The key that identifies a row.
    pub row_key: &'a Key,
    /// The columns after `by`, unless they only restate the table's own order.
    pub by: Option<OrderColumns>,
    pub effects: &'a Effects,
    /// Whether foreign keys are enforced.
    pub foreign_keys: bool,
    /// The tables that `move to` takes rows from.
    pub moved: &'a [Rc<Table>],
    pub kind: WorkKind,
    /// Whether rows that refer to each other through foreign keys are kept in one batch.
    pub has_linked_rows: bool,
}

/// The list of columns in `source TABLE by …`.
#[derive(Clone, Copy)]
pub(crate) struct OrderColumns {
    pub span: Span,
    pub count: usize,
}

/// What the statements are for, which decides the rules that apply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WorkKind {
    Statements,
    Move,
    DeleteWithChildren,
    /// The batches only read, and one merge writes.
    Aggregate,
    /// The same, with deletes after the aggregate.
    RollUp,
    /// An `UPDATE` or a `DELETE` of rows that have been saved first.
    SavedChange,
    /// An `INSERT` of rows that have been saved first.
    SavedInsert,
    PipeRead,
    /// The `write` of a pipe, which has no single statement to be compared with.
    PipeWrite,
}

impl<'a> RuleInput<'a> {
    /// The input for work that moves no table.
    pub fn new(context: &'a Context, source: &'a Source, effects: &'a Effects, kind: WorkKind) -> Self {
        let keyed = &source.keyed;
        let by = match (source.by.first(), source.by.last()) {
            (Some(first), Some(last)) if !keyed.key.has_same_order(&keyed.row_key) => {
                Some(OrderColumns { span: first.name.span.to(last.name.span), count: source.by.len() })
            }
            _ => None,
        };
        Self {
            catalog: context.catalog,
            source: &source.table,
            key: &keyed.key,
            row_key: &keyed.row_key,
            by,
            effects,
            foreign_keys: context.has_foreign_keys(),
            moved: &[],
            kind,
            has_linked_rows: source.has_linked_rows(),
        }
    }

    pub fn writes_to_source(&self) -> impl Iterator<Item = &Write> {
        self.effects.writes.iter().filter(|write| write.table.overlaps(self.source))
    }

    pub fn writes_of(&self, statement: usize) -> impl Iterator<Item = &Write> {
        self.effects.writes.iter().filter(move |write| write.statement == statement)
    }

    pub fn is_move(&self) -> bool {
        self.kind == WorkKind::Move
    }
}
