//! Finds the parts of a statement or a filter that would have another value in each batch.

use crate::base::span::Span;
use crate::effects::{ReadKind, Via};
use crate::rules::RuleInput;
use crate::rules::self_read::{self, Conflict};
use crate::sql::Sql;

pub(in crate::rewrite) struct UnsteadyParts {
    /// The reads of what the step writes, in the job file.
    pub reads: Vec<Span>,
    /// The calls that have one value for a whole statement.
    calls: Vec<Span>,
    /// The calls that give another value each time.
    random_calls: Vec<Span>,
    /// The columns that one source row's change can set in others.
    columns: Vec<String>,
}

impl UnsteadyParts {
    /// `statement` is absent for the filter.
    pub fn of(input: &RuleInput, statement: Option<usize>) -> Self {
        let mut reads = Vec::new();
        let mut columns = Vec::new();
        for Conflict { read, .. } in self_read::conflicts(input).filter(|found| found.read.statement == statement) {
            if read.kind == ReadKind::SavedRow || matches!(read.via, Via::Trigger(_) | Via::Policy(_)) {
                continue;
            }
            // The read of the row at hand has no place of its own in the text.
            if read.via == Via::Direct && (read.kind == ReadKind::Target || read.lineage.is_source_row()) {
                let of_others = input.effects.writes.iter().filter(|write| !write.is_direct() && write.affects(read));
                columns.extend(of_others.flat_map(|write| write.kind.changes()).map(|change| change.column.clone()));
                if read.kind == ReadKind::Target {
                    continue;
                }
            }
            reads.push(read.span);
        }
        let effects = input.effects;
        Self { reads, calls: effects.per_statement_calls.clone(), random_calls: effects.random_calls.clone(), columns }
    }

    /// Whether there is any in a part of some SQL.
    pub fn is_in(&self, sql: &Sql, part: Span) -> bool {
        let is_unsteady_column = |name: &String| self.columns.iter().any(|column| column.eq_ignore_ascii_case(name));
        lies_in(&self.reads, sql, part)
            || lies_in(&self.calls, sql, part)
            || sql.dialect.names(part.of(&sql.text)).iter().any(is_unsteady_column)
    }

    /// Whether a condition that was true when its row was saved still is in its batch, if nobody else writes.
    pub fn can_test_twice(&self, sql: &Sql, term: Span) -> bool {
        !self.is_in(sql, term) && !lies_in(&self.random_calls, sql, term)
    }
}

/// Whether any of some spans of the job file comes from a part of some SQL.
pub(super) fn lies_in(spans: &[Span], sql: &Sql, part: Span) -> bool {
    let part = sql.locate(part);
    spans.iter().any(|span| part.contains(*span))
}
