//! Outlines SQLite's `CREATE TRIGGER`. A PostgreSQL trigger is described by the catalog, and has no body of its own.

use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::outline::{Outlined, Outliner};
use crate::sql::tree::{Expr, Statement};

/// What fires a trigger.
#[derive(Debug, PartialEq)]
pub(crate) enum TriggerEvent {
    Insert,
    Delete,
    /// With the columns of `UPDATE OF`, if any.
    Update(Vec<String>),
}

#[derive(Debug)]
pub(crate) struct TriggerOutline {
    pub event: TriggerEvent,
    pub is_after: bool,
    pub when: Option<Expr>,
    /// Each statement, with its place.
    pub body: Vec<(Statement, Span)>,
}

pub(crate) fn trigger(create_trigger: &str) -> Outlined<TriggerOutline> {
    let mut cursor = Outliner::new(Dialect::Sqlite, create_trigger);
    let mut is_after = false;
    while !cursor.next_is(&["INSERT", "UPDATE", "DELETE"]) {
        is_after = cursor.take()?.is("AFTER");
    }
    let event = if cursor.eat("INSERT") {
        TriggerEvent::Insert
    } else if cursor.eat("DELETE") {
        TriggerEvent::Delete
    } else {
        cursor.expect("UPDATE")?;
        TriggerEvent::Update(cursor.list_clause("OF", Outliner::name)?)
    };
    cursor.expect("ON")?;
    cursor.table_name()?;
    cursor.eat("FOR EACH ROW");
    let when = cursor.clause("WHEN", Outliner::expr)?;
    cursor.expect("BEGIN")?;
    let mut body = Vec::new();
    while !cursor.eat("END") {
        let next_start =
            |cursor: &Outliner| cursor.rest().first().map_or(create_trigger.len(), |token| token.span.start);
        let start = next_start(&cursor);
        body.push((cursor.statement()?, Span::new(start, next_start(&cursor))));
        cursor.expect(";")?;
    }
    Ok(TriggerOutline { event, is_after, when, body })
}
