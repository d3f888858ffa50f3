//! Finds out who holds a lock that a transaction cannot get, and gets past autovacuum.
//!
//! The server only tells while the wait lasts. So once a transaction has given up on a lock, a second connection watches
//! the tries that follow.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowmill_compiler::base::value::Value;

use super::address::Address;
use super::session::Session;
use crate::base::mutex::lock;

/// Well below the time for which a statement waits for a lock.
const POLL: Duration = Duration::from_millis(60);
/// The server cancels an autovacuum for whoever has waited for `deadlock_timeout`.
const OUTWAIT_AUTOVACUUM: &str = "SELECT pg_catalog.set_config('lock_timeout', (setting::bigint + 1000)::text, true) \
                                  FROM pg_catalog.pg_settings WHERE name = 'deadlock_timeout'";

pub struct BlockerWatch {
    shared: Arc<Mutex<Observation>>,
    /// The tables on which autovacuum has been in the way.
    vacuumed_tables: Vec<String>,
    /// Whether it has also been in the way on something that this role cannot lock by name, such as a TOAST table.
    is_other_relation_vacuumed: bool,
    /// Dropping it ends the thread.
    _stop: Sender<()>,
}

#[derive(Default)]
struct Observation {
    /// The server process that is watched, while it is in a transaction of ours.
    backend: Option<i64>,
    blocker: Option<Blocker>,
}

/// A row of `blockers.sql`.
struct Blocker {
    name: String,
    is_autovacuum: bool,
    table: Option<String>,
}

impl BlockerWatch {
    pub fn start(address: Address) -> Self {
        let shared = Arc::<Mutex<Observation>>::default();
        let observation = shared.clone();
        let (stop, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            // If there is no room for one more connection, the blocker stays unnamed.
            let Ok(mut session) = Session::open(&address, Arc::default(), None) else { return };
            while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                let backend = lock(&observation).backend;
                if let Some(blocker) = backend.and_then(|backend| Blocker::of(&mut session, backend)) {
                    lock(&observation).blocker = Some(blocker);
                }
            }
        });
        Self { shared, vacuumed_tables: Vec::new(), is_other_relation_vacuumed: false, _stop: stop }
    }

    pub fn watch(&self, backend: Option<i64>) {
        lock(&self.shared).backend = backend;
    }

    /// After a statement has given up on a lock, the name of whoever it was last seen to wait for.
    pub fn take_blocker(&mut self) -> Option<String> {
        let blocker = lock(&self.shared).blocker.take()?;
        match blocker.table {
            _ if !blocker.is_autovacuum => {}
            Some(table) if !self.vacuumed_tables.contains(&table) => self.vacuumed_tables.push(table),
            Some(_) => {}
            None => self.is_other_relation_vacuumed = true,
        }
        Some(blocker.name)
    }

    /// The statements with which a transaction has the server cancel autovacuum. They wait for the lock that it holds, and
    /// no read or write of the application queues behind that. `restore` goes back to the usual wait for locks.
    pub fn past_autovacuum(&self, restore: &str) -> Vec<String> {
        let mut statements = vec![OUTWAIT_AUTOVACUUM.to_owned()];
        for table in &self.vacuumed_tables {
            statements.push(format!("LOCK TABLE ONLY {table} IN SHARE UPDATE EXCLUSIVE MODE"));
        }
        if !self.is_other_relation_vacuumed {
            statements.push(restore.to_owned());
        }
        statements
    }
}

impl Blocker {
    fn of(session: &mut Session, backend: i64) -> Option<Self> {
        let sql = include_str!("blockers.sql").replace(":1", &backend.to_string());
        let row = session.send(&sql).ok()?.result.rows.pop()?;
        Some(Self { name: row[0].text()?, is_autovacuum: row[1] == Value::from("t"), table: row[2].text() })
    }
}
