//! Finds the uses of a [`TransactionValue`]: the real clock, and the ids of the transaction and the connection.
//!
//! To stamp a row is to store such a value in it and do nothing else. A trigger or a default that only stamps is
//! ordinary, so those uses are discarded. One that decides something by the value is not.

use super::Visitor;
use super::expression::{COMPARISON_OPERATORS, LOW_PRECEDENCE_WORDS};
use crate::base::span::Span;
use crate::effects::{NewValue, TransactionValue, ValueOrigin, Write};
use crate::sql::clock;
use crate::sql::tree::{ColumnName, Item, ItemKind};

/// The server declares these stable, or they are volatile and yet the same for all rows of a statement.
const PER_TRANSACTION_FUNCTIONS: [&str; 16] = [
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

/// The lengths of the lists of effects at some point, so that what was found since then can be told apart.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    transaction_values: usize,
    writes: usize,
    opaque_code: usize,
}

impl Visitor<'_> {
    pub(super) fn mark(&self) -> Mark {
        let effects = &self.found.effects;
        Mark {
            transaction_values: effects.transaction_values.len(),
            writes: effects.writes.len(),
            opaque_code: effects.opaque_code.len(),
        }
    }

    pub(super) fn transaction_values_since(&self, start: Mark) -> &[TransactionValue] {
        &self.found.effects.transaction_values[start.transaction_values..]
    }

    /// Notes that the values found since a mark pick rows, or go into a computation.
    pub(super) fn make_decisive(&mut self, start: Mark) {
        for value in &mut self.found.effects.transaction_values[start.transaction_values..] {
            value.is_decisive = true;
        }
    }

    /// Discards all the values found since a mark.
    pub(super) fn discard_transaction_values(&mut self, start: Mark) {
        self.found.effects.transaction_values.truncate(start.transaction_values);
    }

    /// Discards those of the values found since a mark that are only stored.
    pub(super) fn discard_stamps(&mut self, start: Mark) {
        let values = &mut self.found.effects.transaction_values;
        let recent = values.split_off(start.transaction_values);
        values.extend(recent.into_iter().filter(|value| value.is_decisive));
    }

    /// Whether every write since a mark is a stamp. What a trigger decides by the clock is then of no account.
    pub(super) fn has_only_stamped(&self, start: Mark) -> bool {
        let effects = &self.found.effects;
        effects.opaque_code.len() == start.opaque_code && effects.writes[start.writes..].iter().all(is_stamp)
    }

    fn add_transaction_value(&mut self, origin: ValueOrigin, span: Span) {
        let value = TransactionValue { origin, via: self.via.clone(), span, is_decisive: false };
        self.found.effects.transaction_values.push(value);
    }

    /// Notes the clock if a part of the text asks for it.
    pub(super) fn find_clock(&mut self, part: Span) {
        if self.clock_spans.iter().any(|span| span.start < part.end && part.start <= span.end) {
            self.add_transaction_value(ValueOrigin::Clock, self.locate(part));
        }
    }

    /// Notes a call of PostgreSQL's if it is about the transaction or the connection.
    pub(super) fn find_session_function(&mut self, function: &str, span: Span) {
        let effects = &mut self.found.effects;
        effects.reads_setting |= function == "current_setting";
        if function == "set_config" {
            effects.changes_setting.get_or_insert(span);
        }
        let is_earlier_sequence_value = matches!(function, "currval" | "lastval") && !effects.uses_sequence;
        if PER_TRANSACTION_FUNCTIONS.contains(&function) || is_earlier_sequence_value {
            self.add_transaction_value(ValueOrigin::Function(function.to_owned()), span);
        }
    }

    /// Looks for the clock in the item at `index`, which was visited since `start`, and at what is done with it there.
    pub(super) fn find_clock_in_item(&mut self, items: &[Item], index: usize, start: Mark) {
        let item = &items[index];
        match &item.kind {
            ItemKind::Column(name) if self.is_clock_variable(name) => {
                self.add_transaction_value(ValueOrigin::Clock, self.site);
            }
            ItemKind::Literal if self.is_time_string(item, operation_around(items, index)) => {
                self.add_transaction_value(ValueOrigin::Clock, self.site);
            }
            ItemKind::Call(_) | ItemKind::Column(_) | ItemKind::Literal => self.find_clock(item.span),
            _ => {}
        }
        if !self.transaction_values_since(start).is_empty() && self.is_compared(items, index) {
            self.make_decisive(start);
        }
    }

    fn is_clock_variable(&self, name: &ColumnName) -> bool {
        let is_known = |variable: &str| self.clock_variables.iter().any(|known| known == variable);
        match &name.table {
            Some(record) => is_known(record) || is_known(&format!("{record}.{}", name.name)),
            None => is_known(&name.name),
        }
    }

    /// In a function no server can be asked whether `'now'` is a time, so this goes by the column beside it, or else
    /// by whether the function deals in times at all.
    fn is_time_string(&self, item: &Item, operation: &[Item]) -> bool {
        if self.is_per_statement || !self.dialect.reads_strings_as_times() {
            return false;
        }
        let tokens = self.dialect.significant(self.text, item.span);
        let [token] = tokens.as_slice() else { return false };
        if clock::relative_time(token, clock::NOW).is_none() {
            return false;
        }
        let column = operation.iter().find_map(|other| {
            let column = self.resolve(other.column()?)?;
            self.binding(&column).table.as_ref()?.column(&column.column)
        });
        column.map_or(self.has_time_type, |column| column.is_time)
    }

    /// Whether the item at `index` is compared with something, or is one end of a length of time.
    fn is_compared(&self, items: &[Item], index: usize) -> bool {
        let operation = operation_around(items, index);
        let is_column = |item: &Item| item.column().is_some_and(|name| self.resolve(name).is_some());
        let has_column = operation.iter().any(|item| item.any(&is_column));
        let measures = |item: &Item| match &item.kind {
            ItemKind::Call(call) => matches!(call.name.as_str(), "age" | "timediff"),
            _ => item.is("-") && has_column,
        };
        let compares = |item: &Item| item.is_any(&COMPARISON_OPERATORS) || item.is_any(&["@>", "<@", "&&", "OVERLAPS"]);
        operation.iter().any(|item| compares(item) || measures(item)) || items.iter().any(|item| item.is("BETWEEN"))
    }
}

/// The items around one, as far as the next `AND`, `THEN` or the like on each side.
fn operation_around(items: &[Item], index: usize) -> &[Item] {
    let is_boundary = |item: &Item| item.is_any(&LOW_PRECEDENCE_WORDS);
    let start = items[..index].iter().rposition(is_boundary).map_or(0, |before| before + 1);
    let end = items[index..].iter().position(is_boundary).map_or(items.len(), |length| index + length);
    &items[start..end]
}

fn is_stamp(write: &Write) -> bool {
    let is_clock = |value: &NewValue| match value {
        NewValue::Constant(sql) => !clock::uses(write.table.dialect, sql).is_empty(),
        _ => false,
    };
    write.is_update() && write.kind.changes().iter().all(|change| is_clock(&change.value))
}
