//! Finds the values that are one for a statement and another in each batch: a clock that rowmill has not fixed, and
//! the ids of the transaction and the connection.
//!
//! A trigger or a default that only stamps such a value into a row is ordinary. One that decides by it is not.

use super::comparison::COMPARISONS;
use super::expression::LOOSE;
use super::walker::Visitor;
use super::{NewValue, TransactionValue, Write, WriteKind};
use crate::base::span::Span;
use crate::sql::clock;
use crate::sql::tree::{ColumnName, Item, ItemKind};

/// The server declares these stable, or they are volatile and yet the same for all rows of a statement.
const PER_TRANSACTION: [&str; 16] = [
    "current_query",
    "inet_client_addr",
    "inet_client_port",
    "inet_server_addr",
    "inet_server_port",
    "pg_backend_pid",
    "pg_conf_load_time",
    "pg_current_snapshot",
    "pg_current_xact_id",
    "pg_current_xact_id_if_assigned",
    "pg_export_snapshot",
    "pg_my_temp_schema",
    "pg_postmaster_start_time",
    "txid_current",
    "txid_current_if_assigned",
    "txid_current_snapshot",
];

const CLOCK: &str = "the clock";

impl TransactionValue {
    pub fn is_clock(&self) -> bool {
        self.name == CLOCK
    }
}

/// How much had been gathered at some point.
#[derive(Clone, Copy)]
pub struct Mark {
    moments: usize,
    writes: usize,
    opaque: usize,
}

impl Visitor<'_> {
    pub fn mark(&self) -> Mark {
        let effects = &self.gathered.effects;
        Mark { moments: effects.moments.len(), writes: effects.writes.len(), opaque: effects.opaque.len() }
    }

    pub fn moments_since(&self, mark: Mark) -> &[TransactionValue] {
        &self.gathered.effects.moments[mark.moments..]
    }

    /// Notes that what was found since a mark picks rows, or goes into a computation.
    pub fn decided_by(&mut self, mark: Mark) {
        self.gathered.effects.moments[mark.moments..].iter_mut().for_each(|moment| moment.decides = true);
    }

    pub fn forget_moments(&mut self, mark: Mark) {
        self.gathered.effects.moments.truncate(mark.moments);
    }

    /// Ends a trigger that began at a mark. What it decides is of no account if all that it can do is to stamp.
    pub fn forget_stamps(&mut self, mark: Mark, changes_row: bool) {
        let effects = &mut self.gathered.effects;
        let does_more =
            changes_row || effects.opaque.len() > mark.opaque || !effects.writes[mark.writes..].iter().all(is_stamp);
        let found = effects.moments.split_off(mark.moments);
        if does_more {
            effects.moments.extend(found.into_iter().filter(|moment| moment.decides));
        }
    }

    pub fn note_moment(&mut self, name: &str, span: Span) {
        let moment = TransactionValue { name: name.to_owned(), via: self.via.clone(), span, decides: false };
        self.gathered.effects.moments.push(moment);
    }

    /// Notes the clock if a part of the text asks for it.
    pub fn note_clock(&mut self, part: Span) {
        if self.clock_places.iter().any(|place| place.start < part.end && part.start <= place.end) {
            self.note_moment(CLOCK, self.locate(part));
        }
    }

    /// Notes a call of PostgreSQL's that is about the transaction or the connection.
    pub fn note_transaction(&mut self, function: &str, span: Span) {
        self.gathered.effects.reads_setting |= function == "current_setting";
        if function == "set_config" {
            self.gathered.effects.changes_setting.get_or_insert(span);
        }
        let is_last_number = matches!(function, "currval" | "lastval") && !self.gathered.effects.uses_sequence;
        if PER_TRANSACTION.contains(&function) || is_last_number {
            self.note_moment(&format!("`{function}()`"), span);
        }
    }

    /// Looks for the clock in the item at `at`, which was walked since `mark`, and at what is done with it there.
    pub fn note_time_in(&mut self, items: &[Item], at: usize, mark: Mark) {
        let item = &items[at];
        match &item.kind {
            ItemKind::Column(name) if self.holds_time(name) => {
                self.note_moment(CLOCK, self.site);
            }
            ItemKind::Literal if self.is_moment_string(item, operation(items, at)) => {
                self.note_moment(CLOCK, self.site);
            }
            ItemKind::Call(_) | ItemKind::Column(_) | ItemKind::Literal => self.note_clock(item.span),
            _ => {}
        }
        if !self.moments_since(mark).is_empty() && self.is_compared(items, at) {
            self.decided_by(mark);
        }
    }

    fn holds_time(&self, name: &ColumnName) -> bool {
        let is_known = |variable: &str| self.clock_variables.iter().any(|known| known == variable);
        match &name.table {
            Some(record) => is_known(record) || is_known(&format!("{record}.{}", name.name)),
            None => is_known(&name.name),
        }
    }

    /// In a function no server can be asked whether `'now'` is a time, so this goes by the column beside it, or else
    /// by whether the function deals in times at all.
    fn is_moment_string(&self, item: &Item, operation: &[Item]) -> bool {
        if self.is_per_statement || !self.dialect.is_postgres() {
            return false;
        }
        let tokens = self.dialect.significant(self.text, item.span);
        let [token] = tokens.as_slice() else { return false };
        if clock::moment(token, clock::NOW).is_none() {
            return false;
        }
        let column = operation.iter().find_map(|other| {
            let place = self.resolve(other.column()?)?;
            self.binding(&place).table.as_ref()?.column(&place.column)
        });
        column.map_or(self.has_time_type, |column| column.is_time)
    }

    /// Whether the item at `at` is compared with something, or is one end of a length of time.
    fn is_compared(&self, items: &[Item], at: usize) -> bool {
        let operation = operation(items, at);
        let is_column = |item: &Item| item.column().is_some_and(|name| self.resolve(name).is_some());
        let has_column = operation.iter().any(|item| item.any(&is_column));
        let measures = |item: &Item| match &item.kind {
            ItemKind::Call(call) => matches!(call.name.as_str(), "age" | "timediff"),
            _ => item.is("-") && has_column,
        };
        let compares = |item: &Item| item.is_any(&COMPARISONS) || item.is_any(&["@>", "<@", "&&", "OVERLAPS"]);
        operation.iter().any(|item| compares(item) || measures(item)) || items.iter().any(|item| item.is("BETWEEN"))
    }
}

/// The items around one, as far as the next `AND`, `THEN` or the like on each side.
fn operation(items: &[Item], at: usize) -> &[Item] {
    let start = items[..at].iter().rposition(|item| item.is_any(&LOOSE)).map_or(0, |before| before + 1);
    let end = items[at..].iter().position(|item| item.is_any(&LOOSE)).map_or(items.len(), |length| at + length);
    &items[start..end]
}

fn is_stamp(write: &Write) -> bool {
    let dialect = write.table.dialect;
    let is_clock =
        |value: &NewValue| matches!(value, NewValue::Constant(sql) if !clock::places(dialect, sql).is_empty());
    matches!(&write.kind, WriteKind::Update(columns) if columns.iter().all(|(_, value)| is_clock(value)))
}
