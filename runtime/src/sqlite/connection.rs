//! One connection to the job's database.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rowmill_compiler::base::quote::{ident, string};
use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::TempTable;
use rowmill_compiler::job::Attachment;

use super::database_file::{DatabaseFile, Registration};
use super::deadline::{Deadline, SharedDeadline};
use super::handle::{self, prepare_fault};
use super::settings::{self, busy_timeout};
use super::values::{as_value_ref, copy_into};
use super::write_lock::Others;
use crate::base::{Fault, FaultKind};
use crate::db::{
    Access, CommitHook, Connection, DEFAULT_HOLD, Params, Purpose, ResultColumn, Row, RowHandler, ServerSession, Setup,
    params,
};

/// SQLite's stock busy handler tries at 33 ms and at 53 ms, so a waiting writer mostly gets in at the first.
const HOLD_BESIDE_OTHERS: Duration = Duration::from_millis(28);
/// Each commit to a rollback journal waits for the disk three times.
const HOLD_WITH_JOURNAL: Duration = Duration::from_millis(120);
/// Short enough for `pause` to take effect within a second.
const LONG_HOLD: Duration = Duration::from_millis(500);

pub struct SqliteConnection {
    pub(super) db: rusqlite::Connection,
    /// After `db`, so that it is dropped after it.
    registration: Registration,
    purpose: Purpose,
    is_wal: bool,
    /// SQLite forgets this setting at the end of each transaction.
    defers_foreign_keys: bool,
    /// The value of `:now`.
    now: Value,
    interrupt: Arc<AtomicBool>,
    deadline: SharedDeadline,
    transaction: Option<OpenTransaction>,
    /// The size of the WAL after the last commit, on a connection that runs batches. It is 0 once that has been read.
    log_pages: Arc<AtomicU64>,
    /// Whether a batch has written a page for every few rows.
    has_scattered_writes: bool,
    last_write: Option<LastWrite>,
    hook: Option<CommitHook>,
}

#[derive(Clone, Copy)]
enum OpenTransaction {
    Read,
    Write { locked_at: Instant, changes_before: u64 },
}

/// What this connection's last write to a rollback journal has left, from which the next can tell who wrote since.
struct LastWrite {
    data_version: i64,
    own_transactions: u64,
}

impl SqliteConnection {
    /// With `create`, a missing file is made.
    pub fn open(
        file: &Arc<DatabaseFile>,
        setup: &Setup,
        create: bool,
        hook: Option<CommitHook>,
    ) -> Result<Self, Fault> {
        let registration = file.register_connection();
        let mut db = handle::open(&file.path, if create { "rwc" } else { "rw" }, busy_timeout(setup.purpose))?;
        file.check_same_file()?;
        let journal_mode = if create { "PRAGMA journal_mode = WAL" } else { "PRAGMA journal_mode" };
        let is_wal = db.query_row(journal_mode, [], |row| row.get::<_, String>(0))? == "wal";
        for pragma in settings::pragmas(setup, is_wal) {
            db.execute_batch(&pragma)?;
        }
        let log_pages = Arc::new(AtomicU64::new(0));
        if matches!(setup.purpose, Purpose::Batches { .. }) {
            // This also turns SQLite's own checkpoints off.
            let log_pages = log_pages.clone();
            db.wal_hook(Some(move |_: &mut _, pages: i32| {
                log_pages.store(pages as u64, Relaxed);
                Ok(())
            }))?;
        }
        attach_read_only(&db, setup)?;
        let interrupt = setup.interrupt.clone().unwrap_or_default();
        let deadline = SharedDeadline::install(&mut db, file.clone(), interrupt.clone())?;
        Ok(Self {
            db,
            registration,
            purpose: setup.purpose,
            is_wal,
            defers_foreign_keys: settings::defers_foreign_keys(setup),
            now: setup.now.as_str().into(),
            interrupt,
            deadline,
            transaction: None,
            log_pages,
            has_scattered_writes: false,
            last_write: None,
            hook,
        })
    }

    pub fn as_dyn(&mut self) -> &mut dyn Connection {
        self
    }

    fn file(&self) -> &DatabaseFile {
        &self.registration.0
    }

    /// Short batches that scatter their writes write the same pages again and again, so they may run long while
    /// nobody else is there. One that is under way when somebody comes is given up.
    fn may_hold_long(&self) -> bool {
        self.has_scattered_writes && self.file().write_lock.has_been_alone()
    }

    fn manages_wal(&self) -> bool {
        self.is_wal && matches!(self.purpose, Purpose::Batches { .. })
    }

    /// Runs statements only while the transaction that they are meant for is still open, and tells an interrupt from a
    /// time limit.
    fn checked<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        if self.transaction.is_some() && self.db.is_autocommit() {
            return Err(FaultKind::Transient.fault("the transaction has ended by itself"));
        }
        match work() {
            Err(fault) if fault.kind == FaultKind::TooLong && self.interrupt.load(Relaxed) => Err(Fault::stopped()),
            result => result,
        }
    }

    fn parameter<'a>(&'a self, params: &'a dyn Params, name: &str) -> Result<&'a Value, Fault> {
        let value = if name == ":now" { Some(&self.now) } else { params.get(name) };
        value.ok_or_else(|| FaultKind::Fatal.fault(format!("nothing gives the parameter {name} a value")))
    }

    /// The caller has acquired the process's write lock.
    fn begin_write(&mut self) -> Result<(), Fault> {
        if self.manages_wal() {
            self.file().wal_checkpointer()?.make_room()?;
        }
        self.file().write_lock.wait_for_end_of_gap();
        self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        self.transaction =
            Some(OpenTransaction::Write { locked_at: Instant::now(), changes_before: self.db.total_changes() });
        self.file().check_same_file()?;
        if self.defers_foreign_keys {
            self.db.execute_batch("PRAGMA defer_foreign_keys = on")?;
        }
        if !self.is_wal {
            self.look_for_other_writer()?;
        }
        Ok(())
    }

    /// A change of the file that no transaction of this process explains was another's.
    fn look_for_other_writer(&mut self) -> Result<(), Fault> {
        let data_version = self.as_dyn().value("PRAGMA data_version", params![])?;
        let own_transactions = self.file().write_lock.transactions();
        if let Some(last) = &self.last_write
            && last.data_version != data_version
            && last.own_transactions == own_transactions
        {
            self.file().write_lock.note_other_process();
        }
        self.last_write = Some(LastWrite { data_version, own_transactions: own_transactions + 1 });
        Ok(())
    }

    fn end_transaction(&mut self) {
        let Some(OpenTransaction::Write { locked_at, .. }) = self.transaction.take() else { return };
        let held = locked_at.elapsed();
        let others = if !self.is_wal {
            Others::Unknown
        } else if self.file().look_for_other_process() {
            Others::Connected
        } else {
            Others::Absent
        };
        self.file().write_lock.release(held, others);
    }

    /// Tells the checkpointer what a commit has added to the WAL.
    fn note_wal_growth(&mut self, rows_changed: u64) -> Result<(), Fault> {
        let log_pages = self.log_pages.swap(0, Relaxed);
        if log_pages > 0 && self.manages_wal() {
            let pages_written = self.file().wal_checkpointer()?.note_commit(log_pages);
            self.has_scattered_writes |= pages_written > 500 && pages_written * 4 > rows_changed;
        }
        Ok(())
    }

    fn commit_open_transaction(&mut self) -> Result<(), Fault> {
        self.checked(|| Ok(self.db.prepare_cached("COMMIT")?.execute([])?))?;
        self.end_transaction();
        Ok(())
    }

    fn run_hook(&self) -> Result<(), Fault> {
        self.hook.as_ref().map_or(Ok(()), |hook| hook())
    }
}

/// Attaches the job's files that exist, but for the destination of a move.
fn attach_read_only(db: &rusqlite::Connection, setup: &Setup) -> Result<(), Fault> {
    for attachment in &setup.attachments {
        let Attachment { name, path } = attachment;
        if setup.destination_file() == Some(attachment) || !path.exists() {
            continue;
        }
        // Reading it read-only would fail on a journal that a crash has left behind.
        handle::open(path, "rw", busy_timeout(setup.purpose))?.execute_batch("PRAGMA schema_version")?;
        db.execute_batch(&format!("ATTACH {} AS {}", string(&handle::uri(path, "ro")), ident(name)))?;
    }
    Ok(())
}

fn column_names(statement: &rusqlite::Statement) -> Vec<String> {
    statement.column_names().map(str::to_owned).collect()
}

fn parameter_names(statement: &rusqlite::Statement) -> Vec<String> {
    (1..=statement.parameter_count()).map(|index| statement.parameter_name(index).unwrap_or("?").to_owned()).collect()
}

impl Drop for SqliteConnection {
    fn drop(&mut self) {
        self.rollback();
    }
}

impl Connection for SqliteConnection {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run(&mut self, sql: &str, params: &dyn Params, on_row: RowHandler) -> Result<u64, Fault> {
        self.checked(|| {
            let mut statement = self.db.prepare_cached(sql).map_err(prepare_fault)?;
            for index in 1..=statement.parameter_count() {
                let value = self.parameter(params, statement.parameter_name(index).unwrap_or("?"))?;
                statement.raw_bind_parameter(index, as_value_ref(value))?;
            }
            let changes_before = self.db.total_changes();
            let mut columns = Vec::new();
            let mut values = Vec::new();
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                // The columns are only certain after the first step, which may compile the statement again.
                if columns.is_empty() {
                    columns = column_names(row.as_ref());
                    values.resize(columns.len(), Value::Null);
                }
                for (index, value) in values.iter_mut().enumerate() {
                    copy_into(value, row.get_ref_unwrap(index));
                }
                if on_row(Row { columns: &columns, values: &values }).is_break() {
                    break;
                }
            }
            // After a statement that changes no rows, `changes` is still that of an earlier one.
            Ok(if self.db.total_changes() == changes_before { 0 } else { self.db.changes() })
        })
    }

    fn execute_many(
        &mut self,
        statements: &[String],
        values: &mut dyn Iterator<Item = &dyn Params>,
    ) -> Result<u64, Fault> {
        self.checked(|| {
            let mut prepared = Vec::new();
            for sql in statements {
                let statement = self.db.prepare_cached(sql).map_err(prepare_fault)?;
                let names = parameter_names(&statement);
                prepared.push((statement, names));
            }
            let mut changed = 0;
            for params in values {
                for (statement, names) in &mut prepared {
                    for (index, name) in names.iter().enumerate() {
                        statement.raw_bind_parameter(index + 1, as_value_ref(self.parameter(params, name)?))?;
                    }
                    changed += statement.raw_execute()? as u64;
                }
            }
            Ok(changed)
        })
    }

    fn insert(&mut self, table: &str, rows: &[Vec<Value>]) -> Result<(), Fault> {
        let Some(first) = rows.first() else { return Ok(()) };
        let sql = format!("INSERT INTO {table} VALUES ({})", vec!["?"; first.len()].join(", "));
        self.checked(|| {
            let mut statement = self.db.prepare_cached(&sql)?;
            for row in rows {
                statement.execute(rusqlite::params_from_iter(row.iter().map(as_value_ref)))?;
            }
            Ok(())
        })
    }

    fn describe(&mut self, query: &str) -> Result<Vec<ResultColumn>, Fault> {
        let statement = self.db.prepare_cached(query).map_err(prepare_fault)?;
        Ok(column_names(&statement).into_iter().map(|name| ResultColumn { name, type_name: String::new() }).collect())
    }

    fn has_table(&mut self, name: &str) -> Result<bool, Fault> {
        self.as_dyn()
            .exists("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = :1 COLLATE NOCASE", params![name])
    }

    fn reset_temp_table(&mut self, table: &TempTable) -> Result<(), Fault> {
        let connection = self.as_dyn();
        if connection.exists("SELECT 1 FROM temp.sqlite_master WHERE name = :1", params![table.name])? {
            connection.execute_all([format!("DELETE FROM temp.{}", table.name)])
        } else {
            connection.execute_all(table.setup())
        }
    }

    fn begin(&mut self, access: Access) -> Result<(), Fault> {
        if access == Access::Read {
            self.db.prepare_cached("BEGIN")?.execute([])?;
            self.transaction = Some(OpenTransaction::Read);
            return Ok(());
        }
        self.file().write_lock.acquire(busy_timeout(self.purpose).min(Duration::from_secs(1)))?;
        let Err(fault) = self.begin_write() else { return Ok(()) };
        if fault.kind == FaultKind::Busy {
            self.file().write_lock.note_other_process();
        }
        if self.transaction.is_some() {
            self.rollback();
        } else {
            self.file().write_lock.release_unused();
        }
        Err(fault)
    }

    fn commit(&mut self) -> Result<(), Fault> {
        let Some(OpenTransaction::Write { changes_before, .. }) = self.transaction else {
            return self.commit_open_transaction();
        };
        self.run_hook()?;
        self.commit_open_transaction()?;
        self.note_wal_growth(self.db.total_changes() - changes_before)?;
        self.run_hook()
    }

    fn rollback(&mut self) {
        self.deadline.set(None);
        if !self.db.is_autocommit() {
            // If even this fails, closing the connection does it.
            let _ = self.db.execute_batch("ROLLBACK");
        }
        self.end_transaction();
    }

    fn set_time_limit(&mut self, limit: Option<Duration>) {
        let now = Instant::now();
        let next_look = if self.may_hold_long() { Some(now + HOLD_BESIDE_OTHERS) } else { None };
        self.deadline.set(limit.map(|limit| Deadline { ends_at: now + limit, next_look }));
    }

    fn default_hold(&self, has_time_limit: bool) -> Duration {
        let is_alone = self.file().write_lock.has_been_alone();
        if !has_time_limit {
            DEFAULT_HOLD
        } else if self.may_hold_long() {
            LONG_HOLD
        } else if self.is_wal && !is_alone {
            HOLD_BESIDE_OTHERS
        } else if !self.is_wal && is_alone {
            HOLD_WITH_JOURNAL
        } else {
            DEFAULT_HOLD
        }
    }

    fn readers_block_writers(&self) -> bool {
        !self.is_wal
    }

    fn server_session(&mut self) -> Option<&mut dyn ServerSession> {
        None
    }
}
