//! Saves the changes to a table of Citus's, which takes no trigger. Each statement returns the rows that it changes.
//!
//! `RETURNING` has no old values of an update. So the same rows are first updated to what they are, which locks them on any
//! shard and returns those.

use super::capture::{CapturedTable, Event, LAST_ENTRY};
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::generate::TempTable;
use crate::sql::tree::{Change, Statement, Verb};
use crate::sql::{Sql, outline};

/// The setting that a transaction makes if a row has come to match between those two updates, and so has no old values.
pub const HAS_UNSAVED_ROW: &str = "rowmill.has_unsaved_row";

/// What runs in the place of one statement.
pub struct SavingStatements {
    pub before: Option<String>,
    /// It changes as many rows as the statement would.
    pub statement: String,
    pub after: Vec<String>,
}

/// The outline of a statement that is one change, to whose end a `RETURNING` can be added.
pub(crate) fn plain_change(sql: &Sql) -> Option<Change> {
    let Ok(Statement::Change(change)) = outline::statement(sql, sql.whole()) else { return None };
    let is_upsert = matches!(&change.verb, Verb::Insert { upserts, .. } if upserts.iter().any(|upsert| !upsert.assignments.is_empty()));
    let has_writing_with = !outline::writing_with(sql, sql.whole()).ok()?.is_empty();
    if is_upsert || has_writing_with || change.returning.is_some() { None } else { Some(*change) }
}

/// Absent unless the statement changes one of these tables.
pub fn saving_statements(tables: &[CapturedTable], text: &str) -> Option<SavingStatements> {
    if tables.is_empty() {
        return None;
    }
    let sql = Sql::generated(Dialect::Postgres, text, Span::at(0));
    let change = plain_change(&sql)?;
    let target = change.target.table()?;
    let is_target = |table: &&CapturedTable| {
        table.names.iter().any(|name| name.schema == target.schema && name.name == target.name)
    };
    tables.iter().find(is_target)?.saving_statements(text, &change)
}

impl CapturedTable {
    /// Whether its changes are saved in this way.
    pub fn is_saved_by_statements(&self) -> bool {
        self.logged.table.is_distributed()
    }

    /// The tables that take the old rows and the new, on their way to the log.
    pub fn returned_rows_tables(&self) -> [TempTable; 2] {
        let definitions: Vec<_> =
            self.logged.columns.iter().map(|column| column.definition_as(Dialect::Postgres, &column.name)).collect();
        ["old", "new"]
            .map(|side| TempTable::new(Dialect::Postgres, &self.returned_rows(side), &definitions.join(", "), ""))
    }

    fn returned_rows(&self, side: &str) -> String {
        format!("rowmill_{side}_{}", self.logged.number)
    }

    fn saving_statements(&self, text: &str, change: &Change) -> Option<SavingStatements> {
        let logged = &self.logged;
        let label = Dialect::Postgres.ident(change.target.label()?);
        let columns: Vec<_> = logged.all().map(|at| format!("{label}.{}", logged.ident(at))).collect();
        let returning = |text: &str, side: &str| {
            format!(
                "WITH rowmill_returned AS (\n{text}\nRETURNING {})\nINSERT INTO {} SELECT * FROM rowmill_returned",
                columns.join(", "),
                self.returned_rows(side)
            )
        };
        let assignments = match &change.verb {
            Verb::Update { assignments, .. } => assignments.first()?.span.to(assignments.last()?.span),
            Verb::Insert { .. } | Verb::Delete { .. } => {
                let (event, side) = if change.is_insert() { (Event::Insert, "new") } else { (Event::Delete, "old") };
                let after = vec![self.add_entries(event, &[side], side)];
                return Some(SavingStatements { before: None, statement: returning(text, side), after });
            }
        };
        let column = logged.ident(logged.updated().find(|at| logged.columns[*at].generated_from.is_none())?);
        let unchanging =
            format!("{}{column} = {label}.{column}{}", &text[..assignments.start], &text[assignments.end..]);
        let key = logged.key.as_ref()?;
        let is_same_row = key.equals("old.", |part| format!("new.{}", key.parts[part].sql()));
        let note_unsaved_row = format!(
            "SELECT pg_catalog.set_config('{HAS_UNSAVED_ROW}', 'on', true) FROM {} AS new \
             WHERE NOT EXISTS (SELECT FROM {} AS old WHERE {is_same_row})",
            self.returned_rows("new"),
            self.returned_rows("old")
        );
        let rows = format!("old JOIN new ON {is_same_row} WHERE {}", self.is_change());
        Some(SavingStatements {
            before: Some(returning(&unchanging, "old")),
            statement: returning(text, "new"),
            after: vec![note_unsaved_row, self.add_entries(Event::Update, &["old", "new"], &rows)],
        })
    }

    /// Empties the returned rows of some `sides` into the log. `rows` follows the `FROM` of a query over those.
    fn add_entries(&self, event: Event, sides: &[&str], rows: &str) -> String {
        let take = |side: &&str| format!("{side} AS (DELETE FROM {} RETURNING *)", self.returned_rows(side));
        format!(
            "WITH {}, entries AS (\nINSERT INTO {} (id, {})\n\
             SELECT CAST(pg_catalog.current_setting('{LAST_ENTRY}') AS bigint) + row_number() OVER (), {} FROM {rows} RETURNING id)\n\
             SELECT pg_catalog.set_config('{LAST_ENTRY}', CAST(max(id) AS text), true) FROM entries HAVING count(*) > 0",
            sides.iter().map(take).collect::<Vec<_>>().join(", "),
            self.logged.log.name,
            self.entry_columns(),
            self.entry_values(event)
        )
    }
}
