//! One connection to the job's database.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rowmill_compiler::base::quote::{ident, string};
use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::TempTable;
use rowmill_compiler::generate::online::sqlite::{EDIT_SCHEMA, RELOAD_SCHEMA};
use rowmill_compiler::job::Attachment;
use rusqlite::config::DbConfig;

use super::deadline::{Deadline, ProgressHandler};
use super::handle::{self, prepare_fault};
use super::settings::{self, busy_timeout};
use super::sharing::{DatabaseFile, HOLD_BESIDE_OTHERS, JournalMode, Registration, WriteTurn};
use super::statistics::{self, WriteCounter};
use super::values::{as_value_ref, copy_into};
use crate::base::suspension::LockGuard;
use crate::base::{Fault, FaultKind};
use crate::db::{
    Access, CommitHook, Connection, DEFAULT_HOLD, Params, Purpose, ResultColumn, Row, RowHandler, ServerSession, Setup,
    params,
};

/// Each commit to a rollback journal waits for the disk three times.
const HOLD_WITH_JOURNAL: Duration = Duration::from_millis(120);
/// Short enough for `pause` to take effect within a second.
const LONG_HOLD: Duration = Duration::from_millis(500);
const PAUSE_AFTER_EDIT: Duration = Duration::from_millis(5);

pub struct SqliteConnection {
    pub(super) db: rusqlite::Connection,
    /// After `db`, so that it is dropped after it.
    registration: Registration,
    purpose: Purpose,
    mode: JournalMode,
    has_wal_limit: bool,
    /// SQLite forgets this setting at the end of each transaction.
    defers_foreign_keys: bool,
    /// The value of `:now`.
    now: Value,
    progress_handler: ProgressHandler,
    transaction: Option<OpenTransaction>,
    /// Since the last write transaction began.
    written: WriteCounter,
    /// The size of the WAL after the last commit, on a connection that runs batches. It is 0 once that has been read.
    log_pages: Arc<AtomicU64>,
    /// Whether a batch has written a page for every few rows.
    has_scattered_writes: bool,
    /// Whether readers have kept the last commit from a rollback journal.
    was_held_up_by_readers: bool,
    /// When the open transaction began to edit the schema directly, if it has.
    editing_schema_since: Option<Instant>,
    /// Until then others get to read the schema that it has last edited. One that meets a new schema again and again gives
    /// up.
    pause_ends: Option<Instant>,
    hook: Option<CommitHook>,
}

enum OpenTransaction {
    Read { _guard: LockGuard },
    Write(OpenWrite),
}

struct OpenWrite {
    _turn: WriteTurn,
    changes_before: u64,
    /// Whether a batch is given up when another process begins to read, since that may be about to write.
    gives_way: bool,
}

impl SqliteConnection {
    /// With `create`, a missing file is made.
    pub fn open(
        file: &Arc<DatabaseFile>,
        setup: &Setup,
        create: bool,
        hook: Option<CommitHook>,
    ) -> Result<Self, Fault> {
        let _guard = LockGuard::new();
        let registration = file.register_connection();
        let mut db = handle::open(&file.path, if create { "rwc" } else { "rw" }, busy_timeout(setup.purpose))?;
        file.check_same_file()?;
        let journal_mode = if create { "PRAGMA journal_mode = WAL" } else { "PRAGMA journal_mode" };
        let is_wal = db.query_row(journal_mode, [], |row| row.get::<_, String>(0))? == "wal";
        for pragma in settings::pragmas(setup, is_wal) {
            db.execute_batch(&pragma)?;
        }
        if setup.has_triggers_off {
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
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
        Ok(Self {
            progress_handler: ProgressHandler::install(&mut db, setup.interrupt.clone())?,
            written: WriteCounter::of(&db)?,
            db,
            registration,
            purpose: setup.purpose,
            mode: if is_wal { JournalMode::Wal } else { JournalMode::Rollback },
            has_wal_limit: setup.has_wal_limit,
            defers_foreign_keys: settings::defers_foreign_keys(setup),
            now: setup.now.as_str().into(),
            transaction: None,
            log_pages,
            has_scattered_writes: false,
            was_held_up_by_readers: false,
            editing_schema_since: None,
            pause_ends: None,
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

    fn runs_batches(&self) -> bool {
        matches!(self.purpose, Purpose::Batches { .. })
    }

    fn manages_wal(&self) -> bool {
        self.mode == JournalMode::Wal && self.runs_batches()
    }

    /// Runs statements only while the transaction that they are meant for is still open, and explains their faults.
    fn checked<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        if self.transaction.is_some() && self.db.is_autocommit() {
            return Err(FaultKind::Transient.fault("the transaction has ended by itself"));
        }
        let _guard = LockGuard::new();
        work().map_err(|fault| match fault.kind {
            FaultKind::TooLong => self.progress_handler.explain(fault),
            FaultKind::Busy => self.with_blocker(fault),
            _ => fault,
        })
    }

    fn with_blocker(&self, fault: Fault) -> Fault {
        let locks = &self.file().locks;
        let holder = match self.mode {
            JournalMode::Wal => locks.writer(self.mode),
            JournalMode::Rollback => locks.writer(self.mode).or_else(|| locks.reader(self.mode)),
        };
        self.file().write_lock.note_other_process();
        Fault { blocker: holder.map(|holder| holder.to_string()), ..fault }
    }

    fn parameter<'a>(&'a self, params: &'a dyn Params, name: &str) -> Result<&'a Value, Fault> {
        let value = if name == ":now" { Some(&self.now) } else { params.get(name) };
        value.ok_or_else(|| FaultKind::Fatal.fault(format!("nothing gives the parameter {name} a value")))
    }

    fn begin_write(&mut self) -> Result<(), Fault> {
        let file = self.registration.0.clone();
        if let Some(end) = self.pause_ends.take() {
            std::thread::sleep(end.saturating_duration_since(Instant::now()));
        }
        if self.manages_wal() {
            file.wal_checkpointer()?.make_room(self.has_wal_limit)?;
        }
        if std::mem::take(&mut self.was_held_up_by_readers) {
            self.wait_for_readers();
        }
        let mut turn = file.write_lock.take_turn(self.mode, busy_timeout(self.purpose).min(Duration::from_secs(1)))?;
        let gives_way = file.deferred_writers.wait_for_gap(&file.locks, self.mode, turn.gap_ends);
        self.checked(|| Ok(self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?))?;
        turn.note_locked();
        let changes_before = self.db.total_changes();
        self.transaction = Some(OpenTransaction::Write(OpenWrite { _turn: turn, changes_before, gives_way }));
        self.written.reset();
        file.check_same_file()?;
        if self.defers_foreign_keys {
            self.db.execute_batch("PRAGMA defer_foreign_keys = on")?;
        }
        Ok(())
    }

    /// A commit that waits for one reader keeps all others out. So a long read is first waited for with no lock.
    fn wait_for_readers(&self) {
        let give_up_at = Instant::now() + Duration::from_secs(1);
        while self.file().locks.reader(self.mode).is_some() && Instant::now() < give_up_at {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Tells the checkpointer what a commit has added to the WAL.
    fn note_wal_growth(&mut self, rows_changed: u64) -> Result<(), Fault> {
        const TYPICAL_PAGE: u64 = 4_096;
        let log_pages = self.log_pages.swap(0, Relaxed);
        if log_pages > 0 && self.manages_wal() {
            self.file().wal_checkpointer()?.note_commit(log_pages);
            let pages_written = self.written.bytes() / TYPICAL_PAGE;
            self.has_scattered_writes |= pages_written > 500 && pages_written * 4 > rows_changed;
        }
        Ok(())
    }

    fn commit_open_transaction(&mut self) -> Result<(), Fault> {
        self.checked(|| Ok(self.db.prepare_cached("COMMIT")?.execute([])?))?;
        self.transaction = None;
        self.pause_ends =
            self.editing_schema_since.take().map(|since| Instant::now() + since.elapsed() + PAUSE_AFTER_EDIT);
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
        db.execute_batch(&format!("ATTACH {} AS {}", string(&handle::uri(path, "ro")), ident(name))).map_err(
            |error| {
                let fault = handle::prepare_fault(error);
                fault.kind.fault(format!("cannot attach {}: {fault}", path.display()))
            },
        )?;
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
        if sql == EDIT_SCHEMA && self.editing_schema_since.is_none() {
            self.editing_schema_since = Some(Instant::now());
        }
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
        if connection.exists("SELECT 1 FROM temp.sqlite_master WHERE name = :1", params![&*table.name])? {
            connection.execute_all([format!("DELETE FROM temp.{}", table.name)])
        } else {
            connection.execute_all(table.setup())
        }
    }

    fn begin(&mut self, access: Access) -> Result<(), Fault> {
        if access == Access::Read {
            self.db.prepare_cached("BEGIN")?.execute([])?;
            self.transaction = Some(OpenTransaction::Read { _guard: LockGuard::new() });
            return Ok(());
        }
        let result = self.begin_write();
        if result.is_err() {
            self.rollback();
        }
        result
    }

    fn commit(&mut self) -> Result<(), Fault> {
        let Some(OpenTransaction::Write(OpenWrite { changes_before, .. })) = self.transaction else {
            return self.commit_open_transaction();
        };
        self.run_hook()?;
        self.commit_open_transaction()
            .inspect_err(|fault| self.was_held_up_by_readers = fault.kind == FaultKind::Busy)?;
        self.note_wal_growth(self.db.total_changes() - changes_before)?;
        self.run_hook()
    }

    fn rollback(&mut self) {
        self.set_time_limit(None);
        if !self.db.is_autocommit() {
            // If even this fails, closing the connection does it.
            let _ = self.db.execute_batch("ROLLBACK");
        }
        if self.editing_schema_since.take().is_some() {
            let _ = self.db.execute_batch(RELOAD_SCHEMA);
        }
        self.transaction = None;
    }

    fn roll_back_to(&mut self, savepoint: &str) -> Result<(), Fault> {
        self.as_dyn().execute_all([format!("ROLLBACK TO {savepoint}")])
    }

    fn check_deferred_constraints(&mut self) -> Result<(), Fault> {
        if statistics::has_broken_references(&self.db) {
            return Err(FaultKind::Data.fault(handle::FOREIGN_KEY_FAILED));
        }
        Ok(())
    }

    fn set_time_limit(&mut self, limit: Option<Duration>) {
        let now = Instant::now();
        let gives_way = matches!(&self.transaction, Some(OpenTransaction::Write(write)) if write.gives_way);
        let deadline = limit.map(|limit| Deadline {
            ends_at: now + limit,
            ends_for_others_at: if self.may_hold_long() { Some(now + HOLD_BESIDE_OTHERS) } else { None },
            ends_for_readers: if gives_way { Some(self.mode) } else { None },
            file: self.registration.0.clone(),
            written: self.written,
        });
        // It only fails on a connection that rusqlite has borrowed.
        let _ = self.progress_handler.set_deadline(&mut self.db, deadline);
    }

    fn default_hold(&self, has_time_limit: bool) -> Duration {
        if !self.file().write_lock.has_been_alone() {
            HOLD_BESIDE_OTHERS
        } else if has_time_limit && self.may_hold_long() {
            LONG_HOLD
        } else if self.mode == JournalMode::Rollback {
            HOLD_WITH_JOURNAL
        } else {
            DEFAULT_HOLD
        }
    }

    fn bytes_written(&self) -> u64 {
        self.written.bytes()
    }

    fn readers_block_writers(&self) -> bool {
        self.mode == JournalMode::Rollback
    }

    fn server_session(&mut self) -> Option<&mut dyn ServerSession> {
        None
    }
}
