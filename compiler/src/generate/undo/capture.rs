//! The triggers that fill a step's logs, and the statements that leave each row with one entry.

use super::log::{LoggedTable, Side};
use crate::catalog::key::all_of;
use crate::dialect::Dialect;
use crate::generate::TempTable;
use crate::sql::TableName;

/// On PostgreSQL, the setting by which a transaction says which step it is of. Only that step's triggers act.
pub const SAVING_STEP: &str = "rowmill.saving_step";
/// The setting in which those triggers count the transaction's entries. The upper 32 bits are the transaction's own.
pub const LAST_ENTRY: &str = "rowmill.last_entry";
/// Lists the entries of rows that have several. `last` is that which has the row's final values, for its first entry alone.
pub const MERGED: &str = "rowmill_merged";

/// What a step saves.
#[derive(Default)]
pub struct Capture {
    pub tables: Vec<CapturedTable>,
    /// They mark the entries at hand whose references would be broken with no other writer, since they were before.
    pub note_broken_references: Vec<String>,
    /// Whether any of a batch's entries can be put back without the others.
    pub is_divisible: bool,
}

#[derive(Clone)]
pub struct CapturedTable {
    pub logged: LoggedTable,
    /// The table and its partitions, ready for SQL.
    pub relations: Vec<String>,
    /// Each name by which a statement can reach one of those.
    pub(crate) names: Vec<TableName>,
    /// Whether a transaction may change one of its rows twice.
    pub may_repeat: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Event {
    Insert,
    Update,
    Delete,
}

impl Event {
    fn keyword(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// The SQL for a new transaction's own upper bits of the ids of entries.
fn before_first_entry(schema: &str, batches: &str) -> String {
    let batches = Dialect::Postgres.string(&format!("{}.{batches}", Dialect::Postgres.ident(schema)));
    format!("nextval(pg_get_serial_sequence({batches}, 'position')) << 32")
}

impl Capture {
    pub fn merged_table(dialect: Dialect) -> TempTable {
        TempTable::new(dialect, MERGED, "id BIGINT, last BIGINT", "")
    }
}

impl CapturedTable {
    pub(super) fn events(&self) -> Vec<Event> {
        let log = &self.logged.log;
        let all =
            [(Event::Insert, log.has_inserts), (Event::Update, log.has_updates), (Event::Delete, log.has_deletes)];
        all.into_iter().filter(|(_, is_logged)| *is_logged).map(|(event, _)| event).collect()
    }

    /// The names of an entry's columns, but for its id.
    pub(super) fn entry_columns(&self) -> String {
        let slots: Vec<_> = self.logged.slots().map(|(at, side)| self.logged.slot(at, side)).collect();
        format!("has_old, has_new, {}", slots.join(", "))
    }

    /// Their values, from the rows `old` and `new`. A row that has one side only fills both, since a domain may forbid NULL.
    pub(super) fn entry_values(&self, event: Event) -> String {
        let value = |(at, side): (usize, Side)| {
            let is_new = event == Event::Insert || (event == Event::Update && side == Side::New);
            format!("{}.{}", if is_new { "new" } else { "old" }, self.logged.ident(at))
        };
        let values: Vec<_> = self.logged.slots().map(value).collect();
        format!("{}, {}, {}", u8::from(event != Event::Insert), u8::from(event != Event::Delete), values.join(", "))
    }

    /// True if an update has changed anything.
    pub(super) fn is_change(&self) -> String {
        let logged = &self.logged;
        let is_same =
            |at| logged.are_identical(at, &format!("old.{}", logged.ident(at)), &format!("new.{}", logged.ident(at)));
        format!("NOT ({})", all_of(logged.updated().map(is_same).collect()))
    }

    /// SQLite's, which only the connection that makes them has.
    pub fn temporary_triggers(&self) -> Vec<String> {
        let (log, table) = (&self.logged.log.name, Dialect::Sqlite.ident(&self.logged.table.name));
        let trigger = |event: Event| {
            let when = if event == Event::Update { format!(" WHEN {}", self.is_change()) } else { String::new() };
            format!(
                "CREATE TEMP TRIGGER IF NOT EXISTS {log}_{0} AFTER {0} ON main.{table}{when}\n\
                 BEGIN INSERT INTO {log} ({1}) VALUES ({2}); END",
                event.keyword(),
                self.entry_columns(),
                self.entry_values(event)
            )
        };
        self.events().into_iter().map(trigger).collect()
    }

    /// Sets [`LAST_ENTRY`] for a transaction that has no such triggers to do that.
    pub fn number_entries(schema: &str, batches: &str) -> String {
        format!(
            "SELECT pg_catalog.set_config('{LAST_ENTRY}', CAST({} AS text), true)",
            before_first_entry(schema, batches)
        )
    }

    /// The function of PostgreSQL's triggers. `schema` is that of the records, and `batches` the table that lists the batches.
    pub fn create_function(&self, name: &str, schema: &str, batches: &str) -> String {
        let dialect = Dialect::Postgres;
        let first_entry = before_first_entry(schema, batches);
        let (logged, schema) = (&self.logged, dialect.ident(schema));
        let columns: Vec<_> = logged.all().map(|at| logged.ident(at)).collect();
        let numbered = |side: &str| {
            format!(
                "(SELECT row_number() OVER () AS rowmill_nth, {} FROM rowmill_{side}) AS {side}",
                columns.join(", ")
            )
        };
        let mut branches = String::new();
        for event in self.events() {
            let (counted, rows) = match event {
                Event::Insert => ("new", numbered("new")),
                Event::Delete => ("old", numbered("old")),
                // The server adds a row's two versions to the two tables together.
                Event::Update => (
                    "new",
                    format!(
                        "{} JOIN {} USING (rowmill_nth) WHERE {}",
                        numbered("old"),
                        numbered("new"),
                        self.is_change()
                    ),
                ),
            };
            branches += &format!(
                "  IF TG_OP = '{}' THEN\n    INSERT INTO {schema}.{} (id, {})\n    SELECT rowmill_last + rowmill_nth, {} FROM {rows};\n    \
                 rowmill_last := rowmill_last + (SELECT count(*) FROM rowmill_{counted});\n  END IF;\n",
                event.keyword(),
                logged.log.name,
                self.entry_columns(),
                self.entry_values(event)
            );
        }
        // `old` and `new` are the function's variables too.
        let body = format!(
            "#variable_conflict use_column\n\
             DECLARE rowmill_last bigint := nullif(current_setting('{LAST_ENTRY}', true), '');\nBEGIN\n  \
             rowmill_last := coalesce(rowmill_last, {first_entry});\n\
             {branches}  PERFORM set_config('{LAST_ENTRY}', rowmill_last::text, true);\n  RETURN NULL;\nEND"
        );
        // Its plans outlast the first batch, which has one row.
        format!(
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER \
             SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET enable_mergejoin = off AS {}",
            dialect.string(&body)
        )
    }

    /// The statements that make those triggers for a step. With `fire_always`, no `session_replication_role` turns them off.
    pub fn create_triggers(&self, function: &str, step: i64, fire_always: bool) -> Vec<String> {
        let mut statements = Vec::new();
        for relation in &self.relations {
            for event in self.events() {
                let rows = match event {
                    Event::Insert => "NEW TABLE AS rowmill_new",
                    Event::Update => "OLD TABLE AS rowmill_old NEW TABLE AS rowmill_new",
                    Event::Delete => "OLD TABLE AS rowmill_old",
                };
                let name = format!("{function}_{}", event.keyword().to_lowercase());
                statements.push(format!(
                    "CREATE TRIGGER {name} AFTER {} ON {relation} REFERENCING {rows} FOR EACH STATEMENT \
                     WHEN (pg_catalog.current_setting('{SAVING_STEP}', true) = '{step}') EXECUTE FUNCTION {function}()",
                    event.keyword()
                ));
                if fire_always {
                    statements.push(format!("ALTER TABLE ONLY {relation} ENABLE ALWAYS TRIGGER {name}"));
                }
            }
        }
        statements
    }

    pub fn trigger_count(&self) -> usize {
        self.relations.len() * self.events().len()
    }

    /// A query that gives a row if some row has several of the entries at hand. Absent if only their values can tell.
    pub fn has_repeats(&self) -> Option<String> {
        let logged = &self.logged;
        let key = logged.identity();
        if logged.key.is_none() || logged.updated().any(|at| key.contains(&at)) {
            return None;
        }
        Some(format!(
            "{} GROUP BY {} HAVING count(*) > 1 LIMIT 1",
            logged.select("1", "1 = 1"),
            logged.values(&key, Side::Old).join(", ")
        ))
    }

    /// A query for the id of each entry at hand, with a digest of its old row and one of its new.
    pub fn digests(&self) -> String {
        let logged = &self.logged;
        let all: Vec<_> = logged.all().collect();
        let digest = |side: Side| {
            format!("CASE WHEN e.{} = 1 THEN {} END", side.flag(), logged.dialect().digest(&logged.values(&all, side)))
        };
        logged.select(&format!("e.id, {}, {}", digest(Side::Old), digest(Side::New)), "1 = 1") + " ORDER BY e.id"
    }

    /// The statements that do what [`MERGED`] says.
    pub fn merge(&self) -> [String; 2] {
        let logged = &self.logged;
        let log = &logged.log.name;
        let mut names = vec![Side::New.flag().to_owned()];
        names.extend(logged.updated().map(|at| logged.slot(at, Side::New)));
        let assignments: Vec<_> = names.iter().map(|name| format!("{name} = later.{name}")).collect();
        let of_this_batch = |name: &str| format!("{name}.id > :lo{0} AND {name}.id <= :hi{0}", logged.number);
        [
            format!(
                "UPDATE {log} AS e SET {} FROM {MERGED} AS m JOIN {log} AS later ON later.id = m.last WHERE e.id = m.id AND {} AND {}",
                assignments.join(", "),
                of_this_batch("e"),
                of_this_batch("later")
            ),
            format!(
                "DELETE FROM {log} AS e WHERE {} AND e.id IN (SELECT id FROM {MERGED} WHERE last IS NULL)",
                of_this_batch("e")
            ),
        ]
    }
}
