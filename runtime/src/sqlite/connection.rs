//! One connection to the job's database.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowmill_compiler::base::quote::{ident, string};
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::MAIN;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{KeyedSource, Move, TempTable};
use rowmill_compiler::job::pacing::Throttle;

use super::archive::Archive;
use super::handle::{self, lend, refill, unprepared};
use super::settings::{self, patience};
use super::write_lock::{Gate, Visitor};
use super::{keys, pages, schema_watcher};
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::db::{Access, CommitHook, Connection, Params, Purpose, ResultColumn, Setup, params};
use crate::engine::{Fingerprints, MovingStep, Spacing, Ticket};
use crate::pace::pacer::USUAL_HOLD;
use crate::records::steps;

/// SQLite's stock busy handler tries at 33 ms and at 53 ms, so a waiting writer mostly gets in at the first.
const SHARED_HOLD: Duration = Duration::from_millis(28);
/// Each commit to a rollback journal waits for the disk three times.
const JOURNAL_HOLD: Duration = Duration::from_millis(120);
/// Short enough for `pause` to take effect within a second.
const LINGERING_HOLD: Duration = Duration::from_millis(500);

type Deadline = (Instant, Option<Instant>);

pub struct SqliteConnection {
    pub(super) db: rusqlite::Connection,
    /// After `db`, so that it is dropped after it.
    visitor: Visitor,
    destination: Option<Archive>,
    /// The names under which `db` has files open.
    files: Vec<String>,
    fingerprints: schema_watcher::Cache,
    /// SQLite forgets this setting at the end of each transaction.
    defers_foreign_keys: bool,
    purpose: Purpose,
    is_wal: bool,
    now: Value,
    interrupt: Arc<AtomicBool>,
    /// When to give the batch up, and for a long one, when next to look for company.
    deadline: Arc<Mutex<Option<Deadline>>>,
    /// The rows changed before this transaction, and whether a batch has written a page for every few rows.
    changes_before: u64,
    scatters: bool,
    log_pages: Arc<AtomicU64>,
    /// The open transaction, and since when it has had the write lock, if it has.
    transaction: Option<Option<Instant>>,
    /// The file's data version and the number of this process's transactions, after this connection's last one.
    last_seen: Option<(u64, u64)>,
    /// The schema version under which the source's keys were last seen to be sound.
    pub(super) vouched: Option<u64>,
    hook: Option<CommitHook>,
}

impl SqliteConnection {
    pub fn open(gate: &Arc<Gate>, setup: &Setup, create: bool, hook: Option<CommitHook>) -> Result<Self, Fault> {
        let visitor = gate.visit();
        let mut db = handle::open(&gate.path, if create { "rwc" } else { "rw" }, patience(setup.purpose))?;
        gate.check_same_file()?;
        let mode: String =
            db.query_row(if create { "PRAGMA journal_mode = WAL" } else { "PRAGMA journal_mode" }, [], |row| {
                row.get(0)
            })?;
        let is_wal = mode == "wal";
        settings::pragmas(setup, is_wal).iter().try_for_each(|pragma| db.execute_batch(pragma))?;
        let log_pages = Arc::new(AtomicU64::new(0));
        if matches!(setup.purpose, Purpose::Batches { .. }) {
            let pages = log_pages.clone();
            db.wal_hook(Some(move |_: &mut _, count: i32| {
                pages.store(count as u64, Relaxed);
                Ok(())
            }))?;
        }
        let mut destination = None;
        let mut files = vec![MAIN.to_owned()];
        for (name, path) in &setup.attachments {
            if setup.destination.as_ref().is_some_and(|destination| destination.eq_ignore_ascii_case(name)) {
                destination = Some(Archive::new(name, path, &gate.path, setup, hook.clone()));
            } else if path.exists() {
                // Reading it read-only would fail on a journal that a crash has left behind.
                handle::open(path, "rw", patience(setup.purpose))?.execute_batch("PRAGMA schema_version")?;
                db.execute_batch(&format!("ATTACH {} AS {}", string(&handle::uri(path, "ro")), ident(name)))?;
                files.push(name.clone());
            }
        }
        let deadline: Arc<Mutex<Option<Deadline>>> = Arc::default();
        let (interrupt, limit, looker) = (setup.interrupt.clone().unwrap_or_default(), deadline.clone(), gate.clone());
        db.progress_handler(
            4_000,
            Some(move || {
                interrupt.load(Relaxed) || lock(&limit).as_mut().is_some_and(|deadline| is_over(deadline, &looker))
            }),
        )?;
        let (purpose, now, interrupt) =
            (setup.purpose, setup.now.as_str().into(), setup.interrupt.clone().unwrap_or_default());
        Ok(Self {
            db,
            visitor,
            destination,
            files,
            fingerprints: schema_watcher::Cache::default(),
            defers_foreign_keys: setup
                .settings
                .iter()
                .any(|setting| setting.name == "defer_foreign_keys" && setting.value == "on"),
            purpose,
            is_wal,
            now,
            interrupt,
            deadline,
            changes_before: 0,
            scatters: false,
            log_pages,
            transaction: None,
            last_seen: None,
            vouched: None,
            hook,
        })
    }

    pub fn as_dyn(&mut self) -> &mut dyn Connection {
        self
    }

    fn gate(&self) -> &Gate {
        &self.visitor.0
    }

    /// Short batches that scatter their writes write the same pages again and again, so they may run long while
    /// nobody else is there. One that is under way when somebody comes is given up.
    fn may_linger(&self) -> bool {
        self.scatters && self.gate().has_been_alone()
    }

    fn is_batching(&self) -> bool {
        self.is_wal && matches!(self.purpose, Purpose::Batches { .. })
    }

    /// Runs statements only while the transaction that they are meant for is still open.
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        if self.transaction.is_some() && self.db.is_autocommit() {
            return Err(FaultKind::Transient.fault("the transaction has ended by itself"));
        }
        work().map_err(|fault| {
            if fault.kind == FaultKind::TooLong && self.interrupt.load(Relaxed) { Fault::stopped() } else { fault }
        })
    }

    fn value<'a>(&'a self, params: &'a dyn Params, name: &str) -> Result<&'a Value, Fault> {
        let value = if name == ":now" { Some(&self.now) } else { params.get(name) };
        value.ok_or_else(|| FaultKind::Fatal.fault(format!("nothing gives the parameter {name} a value")))
    }

    fn lock_file(&mut self) -> Result<(), Fault> {
        if self.is_batching() {
            self.gate().keeper()?.make_room()?;
        }
        self.gate().wait_out_gap();
        self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        (self.transaction, self.changes_before) = (Some(Some(Instant::now())), self.db.total_changes());
        self.gate().check_same_file()?;
        if self.defers_foreign_keys {
            self.db.execute_batch("PRAGMA defer_foreign_keys = on")?;
        }
        if !self.is_wal {
            let (version, ours) = (self.as_dyn().count("PRAGMA data_version", params![])?, self.gate().transactions());
            if self.last_seen.replace((version, ours + 1)).is_some_and(|(seen, then)| seen != version && then == ours) {
                self.gate().saw_company();
            }
        }
        Ok(())
    }

    fn end(&mut self) {
        if let Some(Some(since)) = self.transaction.take() {
            self.gate().leave(Some(since.elapsed()), self.is_wal);
        }
    }
}

fn is_over((end, next_look): &mut Deadline, gate: &Gate) -> bool {
    let now = Instant::now();
    let look = next_look.as_mut().filter(|look| **look < now).map(|look| *look = now + Duration::from_millis(5));
    *end < now || (look.is_some() && gate.has_company())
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

    fn each(&mut self, sql: &str, params: &dyn Params, each: &mut dyn FnMut(&[Value]) -> bool) -> Result<u64, Fault> {
        self.guarded(|| {
            let mut statement = self.db.prepare_cached(sql).map_err(unprepared)?;
            for index in 1..=statement.parameter_count() {
                let value = self.value(params, statement.parameter_name(index).unwrap_or("?"))?;
                statement.raw_bind_parameter(index, lend(value))?;
            }
            let (before, mut values) = (self.db.total_changes(), Vec::new());
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                values.resize(row.as_ref().column_count(), Value::Null);
                values.iter_mut().enumerate().for_each(|(column, value)| refill(value, row.get_ref_unwrap(column)));
                if !each(&values) {
                    break;
                }
            }
            Ok(if self.db.total_changes() == before { 0 } else { self.db.changes() })
        })
    }

    fn repeat(&mut self, statements: &[String], values: &mut dyn Iterator<Item = &dyn Params>) -> Result<u64, Fault> {
        self.guarded(|| {
            let mut prepared = Vec::new();
            for sql in statements {
                let statement = self.db.prepare_cached(sql).map_err(unprepared)?;
                let names: Vec<_> = (1..=statement.parameter_count())
                    .map(|index| statement.parameter_name(index).unwrap_or("?").to_owned())
                    .collect();
                prepared.push((statement, names));
            }
            let mut changed = 0;
            for params in values {
                for (statement, names) in &mut prepared {
                    (1..).zip(names).try_for_each(|(index, name): (usize, _)| {
                        Ok::<_, Fault>(statement.raw_bind_parameter(index, lend(self.value(params, name)?))?)
                    })?;
                    changed += statement.raw_execute()? as u64;
                }
            }
            Ok(changed)
        })
    }

    fn insert(&mut self, table: &str, rows: &[Vec<Value>]) -> Result<(), Fault> {
        let Some(first) = rows.first() else { return Ok(()) };
        self.guarded(|| {
            let mut statement = self
                .db
                .prepare_cached(&format!("INSERT INTO {table} VALUES ({})", vec!["?"; first.len()].join(", ")))?;
            rows.iter()
                .try_for_each(|row| statement.execute(rusqlite::params_from_iter(row.iter().map(lend))).map(drop))
                .map_err(Fault::from)
        })
    }

    fn headings(&mut self, query: &str) -> Result<Vec<ResultColumn>, Fault> {
        let statement = self.db.prepare_cached(query).map_err(unprepared)?;
        Ok(statement
            .column_names()
            .map(|name| ResultColumn { name: name.to_owned(), type_name: String::new() })
            .collect())
    }

    fn has_table(&mut self, name: &str) -> Result<bool, Fault> {
        Ok(self
            .as_dyn()
            .row("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = :1 COLLATE NOCASE", params![name])?
            .is_some())
    }

    fn complete_records(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// Whoever can read the file can read the records.
    fn announce_jobs(&mut self, _jobs: &[String]) -> Result<(), Fault> {
        Ok(())
    }

    fn create_step_table(&mut self, name: &str, definitions: &str) -> Result<(), Fault> {
        self.as_dyn().execute(&format!("CREATE TABLE {name} ({definitions})"), params![]).map(drop)
    }

    /// One for each file, whatever the tables.
    fn fingerprints(&mut self, _tables: Option<&[String]>) -> Result<Fingerprints, Fault> {
        let mut all = Fingerprints::new();
        for name in &self.files {
            all.insert((name.clone(), String::new()), self.fingerprints.read(&self.db, name)?);
        }
        if let Some(archive) = self.destination.as_mut().filter(|archive| archive.exists()) {
            let fingerprint = schema_watcher::read(archive.db()?, MAIN)?;
            all.insert((archive.name.clone(), String::new()), fingerprint);
        }
        Ok(all)
    }

    fn has_exact_output(&mut self) -> Result<bool, Fault> {
        Ok(true)
    }

    fn use_exact_output(&mut self, _is_exact: bool) -> bool {
        true
    }

    fn begin(&mut self, access: Access) -> Result<(), Fault> {
        if access == Access::Read {
            self.db.prepare_cached("BEGIN")?.execute([])?;
            self.transaction = Some(None);
            return Ok(());
        }
        self.gate().enter(patience(self.purpose).min(Duration::from_secs(1)))?;
        self.lock_file().inspect_err(|fault| {
            if fault.kind == FaultKind::Busy {
                self.gate().saw_company();
            }
            if self.transaction.is_some() { self.rollback() } else { self.gate().leave(None, self.is_wal) }
        })
    }

    fn commit(&mut self) -> Result<(), Fault> {
        let hook = self.hook.clone().filter(|_| self.transaction != Some(None));
        hook.iter().try_for_each(|hook| hook())?;
        self.guarded(|| Ok(self.db.prepare_cached("COMMIT")?.execute([])?))?;
        self.end();
        if let pages @ 1.. = self.log_pages.swap(0, Relaxed)
            && self.is_batching()
        {
            let (written, rows) =
                (self.gate().keeper()?.committed(pages), self.db.total_changes() - self.changes_before);
            self.scatters |= written > 500 && written * 4 > rows;
        }
        hook.iter().try_for_each(|hook| hook())
    }

    fn rollback(&mut self) {
        *lock(&self.deadline) = None;
        self.fingerprints.clear();
        if !self.db.is_autocommit() {
            // If even this fails, closing the connection does it.
            let _ = self.db.execute_batch("ROLLBACK");
        }
        self.end();
    }

    fn allow_silence(&mut self, _is_allowed: bool) {}

    fn limit(&mut self, time: Option<Duration>) -> Result<(), Fault> {
        *lock(&self.deadline) =
            time.map(|time| (Instant::now() + time, self.may_linger().then(|| Instant::now() + SHARED_HOLD)));
        Ok(())
    }

    fn usual_hold(&self, can_give_way: bool) -> Duration {
        match can_give_way {
            true if self.may_linger() => LINGERING_HOLD,
            true if self.is_wal && !self.gate().has_been_alone() => SHARED_HOLD,
            true if !self.is_wal && self.gate().has_been_alone() => JOURNAL_HOLD,
            _ => USUAL_HOLD,
        }
    }

    fn readers_block(&self) -> bool {
        !self.is_wal
    }

    fn take_slot(&mut self, _step: i64, _degree: usize) -> Result<bool, Fault> {
        Ok(true)
    }

    fn scratch(&mut self, table: &TempTable) -> Result<(), Fault> {
        let exists =
            self.as_dyn().row("SELECT 1 FROM temp.sqlite_master WHERE name = :1", params![table.name])?.is_some();
        let statements =
            if exists { vec![format!("DELETE FROM temp.{}", table.name)] } else { table.sqlite_setup().into() };
        statements.iter().try_for_each(|sql| self.as_dyn().execute(sql, params![]).map(drop))
    }

    fn filled(&mut self, _table: &str) -> Result<(), Fault> {
        Ok(())
    }

    fn split_points(&mut self, keyed: &KeyedSource, spacing: Spacing) -> Result<Option<Vec<Bound>>, Fault> {
        let sql = "SELECT file FROM pragma_database_list WHERE name = :1 COLLATE NOCASE";
        let Some([Value::Text(path)]) =
            self.as_dyn().row(sql, params![&*keyed.table.schema])?.and_then(|row| <[Value; 1]>::try_from(row).ok())
        else {
            return Ok(None);
        };
        let db = handle::open(
            <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&path).as_ref(),
            "rw",
            patience(Purpose::Whole),
        )?;
        db.execute_batch("BEGIN")?;
        pages::split_points(&db, keyed, spacing)
    }

    fn witness(&mut self, keyed: &KeyedSource, near: Option<&Bound>, _is_first: bool) -> Result<Option<String>, Fault> {
        keys::take(self, keyed, near).map(Some)
    }

    fn vouch(&mut self, keyed: &KeyedSource, witness: &str) -> Result<(), Fault> {
        keys::vouch(self, keyed, witness)
    }

    fn pressure(&mut self, throttle: Throttle) -> Result<Option<String>, Fault> {
        let Throttle::WalBytes(most) = throttle else { return Ok(None) };
        let is_over = self.is_wal && self.gate().beside("-wal").metadata().is_ok_and(|log| log.len() > most);
        Ok((is_over && !self.gate().keeper()?.start_over("TRUNCATE")?)
            .then(|| format!("the WAL to shrink below {} KB, which a reader prevents", most >> 10)))
    }

    fn open_move(&mut self, action: &Move, moving: &MovingStep) -> Result<(), Fault> {
        if let Some(mut archive) = self.destination.take() {
            let opened = archive.open(self, action, moving);
            self.destination = Some(archive);
            let way_there = opened?;
            if moving.step.archive.as_ref() == Some(&way_there) {
                return Ok(());
            }
            let step = moving.step.id;
            return self.as_dyn().within(Access::Write, |connection| steps::set_archive(connection, step, &way_there));
        }
        self.as_dyn().within(Access::Write, |connection| {
            for table in &action.tables {
                if !connection.has_table(&table.to.name)? {
                    moving.check_may_make(table)?;
                    for sql in table.create_destination() {
                        connection.execute(&sql, params![])?;
                    }
                }
            }
            Ok(())
        })
    }

    fn move_rows(&mut self, action: &Move, ticket: Ticket) -> Result<u64, Fault> {
        let mut destination = self.destination.take();
        let moved = super::transfer::move_rows(self, destination.as_mut(), action, ticket);
        self.destination = destination;
        moved
    }

    fn settle_move(&mut self, step: i64, last: i64, is_over: bool) -> Result<(), Fault> {
        self.destination.as_mut().map_or(Ok(()), |destination| destination.settle(step, last, is_over))
    }

    fn recover_index(&mut self, _name: &str, _table: &str) -> Result<bool, Fault> {
        Ok(false)
    }

    fn watch(&mut self, tables: &[String]) -> Result<(), Fault> {
        self.db.execute_batch("CREATE TEMP TABLE rowmill_tally (name, verb)")?;
        for (number, table) in tables.iter().enumerate() {
            for verb in ["INSERT", "UPDATE", "DELETE"] {
                // Views and virtual tables take no such trigger, and go uncounted.
                let _ = self.db.execute_batch(&format!("CREATE TEMP TRIGGER rowmill_{verb}_{number} AFTER {verb} ON {table} BEGIN INSERT INTO rowmill_tally VALUES ({}, '{verb}'); END", string(table)));
            }
        }
        Ok(())
    }

    fn tally(&mut self) -> Result<Vec<Vec<Value>>, Fault> {
        self.as_dyn().rows("SELECT name, sum(verb = 'INSERT'), sum(verb = 'UPDATE'), sum(verb = 'DELETE') FROM rowmill_tally GROUP BY name", params![])
    }
}
