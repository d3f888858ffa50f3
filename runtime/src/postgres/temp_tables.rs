//! Keeps a session's temporary tables from one batch to the next.
//!
//! Statements on a new table are new to `pg_stat_statements`, where they would push the application's out, and each table
//! leaves dead rows in the catalog. But a pooler gives each transaction another session, so there each makes its own.

use rowmill_compiler::generate::TempTable;

use super::session::Session;
use crate::base::Fault;

/// The driver sends the encoding when it logs in. A pooler logs in by itself, and at most sets it afterwards.
const IS_DIRECT: &str = "SELECT 1 FROM pg_catalog.pg_settings WHERE name = 'client_encoding' AND source = 'client'";

#[derive(Default)]
pub struct TempTables {
    /// It is asked for when it is first needed.
    is_direct: Option<bool>,
    /// Those that the session has. Each commit empties them.
    committed: Vec<String>,
    /// Those that the open transaction has made for the session.
    uncommitted: Vec<String>,
    /// How many of those it had made when a read began inside it.
    before_nested_read: usize,
}

impl TempTables {
    /// Has the table there, and empty, for the session's next statement.
    pub fn provide(&mut self, session: &mut Session, table: &TempTable) -> Result<(), Fault> {
        if self.is_direct.is_none() {
            self.is_direct = Some(!session.send(IS_DIRECT)?.result.rows.is_empty());
        }
        if self.is_direct == Some(false) {
            session.queue(&table.create);
        } else if !self.committed.contains(&table.name) {
            session.queue(table.create_for_session());
            self.uncommitted.push(table.name.clone());
        }
        Ok(())
    }

    pub fn note_commit(&mut self) {
        self.committed.append(&mut self.uncommitted);
    }

    pub fn note_rollback(&mut self) {
        self.uncommitted.clear();
    }

    pub fn note_nested_read(&mut self) {
        self.before_nested_read = self.uncommitted.len();
    }

    pub fn note_end_of_nested_read(&mut self) {
        self.uncommitted.truncate(self.before_nested_read);
    }

    /// The server would drop them some time after the connection has closed. Until then they would keep the next step
    /// from dropping the types of their columns.
    pub fn drop_all(&mut self, session: &mut Session) {
        if !std::mem::take(&mut self.committed).is_empty() {
            let _ = session.send("DISCARD TEMP");
        }
    }
}
