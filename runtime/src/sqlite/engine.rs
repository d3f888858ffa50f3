//! A SQLite database as an [`Engine`].

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowmill_compiler::Rendered;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::catalog::{Catalog, MAIN, Table};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{KeyedSource, RowSearch};
use rowmill_compiler::job::pacing::Throttle;
use rowmill_compiler::job::{Attachment, Job};

use super::archive::Archive;
use super::catalog::SchemaCopy;
use super::change_counter::TriggerCounter;
use super::connection::SqliteConnection;
use super::destination::{OtherFile, SameFile};
use super::handle::{self, extensions};
use super::heartbeat::{self, StatusFile};
use super::keys::SqliteKeyVerifier;
use super::online;
use super::schema_watcher::SqliteSchemaWatcher;
use super::sharing::DatabaseFile;
use super::{broken_reference, environment, layout, pages, settings};
use crate::base::{Error, Fault, FaultKind};
use crate::db::{Access, CommitHook, Connection, Purpose, Setup, params};
use crate::engine::DiskSpace;
use crate::engine::live::{Control, Heartbeat, LiveRuns, LiveStatus};
use crate::engine::{
    ChangeCounter, Engine, FEW_PAGES, FailedWork, KeyVerifier, MoveDestination, PlannedRun, SchemaScope, SchemaWatcher,
    SessionSettings, SizedPartition, SourceLayout, Spacing, Writers,
};
use crate::records::{self, RecordStore, StepId, runs};
use rowmill_compiler::catalog::stored::StoredTable;
use rowmill_compiler::generate::online::OnlineChange;

#[derive(Clone)]
pub struct Sqlite {
    file: Arc<DatabaseFile>,
    may_create: bool,
    pub(super) hook: Option<CommitHook>,
}

impl Sqlite {
    /// With `may_create`, a missing file is made when there is first something to write.
    pub fn open(path: &Path, may_create: bool) -> Result<Self, Error> {
        let shown = path.display();
        if path.is_dir() {
            return Err(Error::refused(format!("{shown} is a folder"), "name a database file"));
        }
        if !path.exists() && !may_create {
            return Err(Error::refused(
                format!("there is no database at {shown}"),
                "check the path; `rowmill run --create` makes a new one",
            ));
        }
        let full_path = canonical(path)
            .map_err(|error| Error::refused(format!("cannot make {shown}: {error}"), "make its folder first"))?;
        let engine = Self { file: Arc::new(DatabaseFile::new(full_path)), may_create, hook: None };
        // A lock or a full disk is for the command to wait out.
        if engine.exists()
            && let Err(fault) = engine.read_schema()
            && fault.kind != FaultKind::Busy
            && !handle::may_be_full_disk(&fault)
        {
            return Err(Error::refused(
                format!("cannot read {shown}: {fault}"),
                "check the path and its permissions; `PRAGMA integrity_check` in the sqlite3 shell shows any damage",
            ));
        }
        Ok(engine)
    }

    /// For tests of what a failure at a commit leaves behind.
    pub fn around_commits(self, hook: CommitHook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    pub(super) fn path(&self) -> &Path {
        &self.file.path
    }

    fn open_connection(&self, setup: &Setup) -> Result<SqliteConnection, Fault> {
        SqliteConnection::open(&self.file, setup, self.may_create && !self.exists(), self.hook.clone())
    }

    fn read_schema(&self) -> Result<(), Fault> {
        self.connect(&Setup::default())?.execute_all(["SELECT count(*) FROM sqlite_master"])
    }

    /// The file that a step with this setup moves rows to, if it does.
    fn archive(&self, setup: &Setup) -> Option<Archive> {
        let Attachment { name, path } = setup.destination_file()?;
        Some(Archive::new(name, path, self.path(), setup, self.hook.clone()))
    }
}

/// Two names for one file must find the same lock, even before the file is made.
fn canonical(path: &Path) -> io::Result<PathBuf> {
    if let Ok(path) = path.canonicalize() {
        return Ok(path);
    }
    let folder = path.parent().unwrap_or(path).join(".").canonicalize()?;
    Ok(folder.join(path.file_name().unwrap_or_default()))
}

impl RecordStore for Sqlite {
    fn records_location(&self) -> &str {
        MAIN
    }

    fn jobs(&self) -> Result<Vec<String>, Error> {
        runs::jobs(&mut self.open_connection(&Setup::default())?)
    }

    /// Whoever can read the file can read the source too.
    fn create_table(&self, connection: &mut dyn Connection, name: &str, definitions: &str) -> Result<(), Fault> {
        connection.execute_all([format!("CREATE TABLE {name} ({definitions})")])
    }
}

impl LiveRuns for Sqlite {
    fn start_heartbeat(&self, job: &str) -> Result<Box<dyn Heartbeat>, Error> {
        self.check_writable()?;
        Ok(Box::new(StatusFile::lock(self.path(), job)?))
    }

    fn live_statuses(&self, job: &str) -> Result<Vec<LiveStatus>, Fault> {
        Ok(heartbeat::read_status(self.path(), job).into_iter().collect())
    }

    fn change_control(&self, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault> {
        heartbeat::change_control(self.path(), job, change)
            .map_err(|error| FaultKind::Fatal.fault(format!("cannot write beside {}: {error}", self.path().display())))
    }
}

impl Engine for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn name(&self) -> String {
        self.path().file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn exists(&self) -> bool {
        self.path().exists()
    }

    fn now(&self) -> Result<String, Fault> {
        Ok(records::now())
    }

    /// A file has one set of records.
    fn for_job(&self, _job: &str, _file: Option<&Job>) -> Result<Box<dyn Engine>, Error> {
        Ok(Box::new(self.clone()))
    }

    fn connect(&self, setup: &Setup) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(self.open_connection(setup)?))
    }

    fn catalog(&self, setup: &Setup) -> Result<Box<dyn Catalog>, Error> {
        for Attachment { name, path } in &setup.attachments {
            if path.canonicalize().is_ok_and(|path| path == self.path()) {
                return Err(Error::refused(
                    format!("`{name}` attaches the database to itself"),
                    "name its tables without a prefix",
                ));
            }
        }
        let connection = if self.exists() { Some(self.open_connection(&Setup::default())?) } else { None };
        Ok(Box::new(SchemaCopy::of_database(connection, &setup.attachments)?))
    }

    fn writers(&self) -> Writers<'_> {
        Writers::Single
    }

    fn check_writable(&self) -> Result<(), Error> {
        if !self.exists() {
            return Ok(());
        }
        // The superuser could write all the same, but a file that is marked so is not meant to change.
        let is_marked = self.path().metadata().is_ok_and(|file| file.permissions().readonly());
        if is_marked || handle::open(self.path(), "rw", Duration::ZERO)?.is_readonly(MAIN).unwrap_or(true) {
            return Err(Error::refused(
                format!("{} is read-only", self.path().display()),
                "make it writable, or run as a user who may write it",
            ));
        }
        Ok(())
    }

    /// A connection has no settings but the job's. An extension counts as one, since it may replace a function.
    fn session_settings(&self, _rendered: &Rendered) -> Result<SessionSettings, Error> {
        let others = extensions::names().iter().map(|name| format!("extension {name}\n")).collect();
        Ok(SessionSettings { others, ..SessionSettings::default() })
    }

    fn check_environment(&self, run: &PlannedRun) -> Result<(), Error> {
        // A database that is yet to be made has no records, and nothing to hide.
        if !self.exists() || run.setup.attachments.is_empty() {
            return Ok(());
        }
        environment::check_archives(&mut self.open_connection(&Setup::default())?, self.path(), run)
    }

    fn schema_watcher(&self, setup: &Setup, _scope: SchemaScope) -> Box<dyn SchemaWatcher> {
        Box::new(SqliteSchemaWatcher::new(self.archive(setup).map(Archive::under_source_lock)))
    }

    fn key_verifier(&self) -> Box<dyn KeyVerifier> {
        Box::new(SqliteKeyVerifier::default())
    }

    fn move_destination(&self, setup: &Setup, step: StepId, undoable_job: Option<&str>) -> Box<dyn MoveDestination> {
        let (Some(for_batches), Some(for_start)) = (self.archive(setup), self.archive(setup)) else {
            return Box::new(SameFile);
        };
        let for_batches = Mutex::new(for_batches.under_source_lock());
        Box::new(OtherFile {
            step,
            undoable_job: undoable_job.map(str::to_owned),
            for_batches,
            for_start: Mutex::new(for_start),
        })
    }

    fn count_changes(
        &self,
        connection: &mut dyn Connection,
        tables: &[String],
    ) -> Result<Box<dyn ChangeCounter>, Fault> {
        Ok(Box::new(TriggerCounter::start(connection, tables)?))
    }

    fn stored_table(&self, connection: &mut dyn Connection, name: &str) -> Result<Option<StoredTable>, Fault> {
        let json: Option<String> = connection.value(online::STORED_TABLE, params![name])?;
        json.as_deref().map(online::parse_stored_table).transpose()
    }

    fn disk_space(&self, connection: &mut dyn Connection, change: &OnlineChange) -> Result<DiskSpace, Fault> {
        let keyed = self.stored_table(connection, &change.table.name)?.and_then(|stored| stored.keyed());
        let Some(keyed) = keyed else { return Ok(DiskSpace::default()) };
        let pages = self.source_layout(connection, &keyed, None)?.pages;
        online::disk_space(connection, self.path(), change, &keyed.table, pages)
    }

    fn source_layout(
        &self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        search: Option<&RowSearch>,
    ) -> Result<SourceLayout, Fault> {
        let Some(db) = open_file_of(connection, &keyed.table)? else { return Ok(SourceLayout::default()) };
        let pages = pages::estimate(&db, &keyed.in_order_of(&keyed.row_key))?;
        let index = match search {
            Some(search) if pages >= FEW_PAGES => layout::index_in_use(connection, keyed, search)?,
            _ => None,
        };
        Ok(SourceLayout { pages, index, ..SourceLayout::default() })
    }

    fn split_points(
        &self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        _partition: Option<&SizedPartition>,
        spacing: Spacing,
    ) -> Result<Option<Vec<Bound>>, Fault> {
        let Some(db) = open_file_of(connection, &keyed.table)? else { return Ok(None) };
        pages::split_points(&db, keyed, spacing)
    }

    fn throttle_reason(&self, connection: &mut dyn Connection, throttle: Throttle) -> Result<Option<String>, Fault> {
        let Throttle::WalBytes(most) = throttle else { return Ok(None) };
        if connection.readers_block_writers() { Ok(None) } else { self.file.wal_checkpointer()?.reason_to_wait(most) }
    }

    fn explain_fault(&self, connection: &mut dyn Connection, tables: &[&str], fault: Fault, work: FailedWork) -> Fault {
        if fault.message != handle::FOREIGN_KEY_FAILED {
            return fault;
        }
        let Ok(catalog) = self.catalog(&Setup::default()) else { return fault };
        match broken_reference::find(connection, &*catalog, tables, work) {
            Ok(Some(reference)) => fault.kind.fault(format!("{fault}: {reference}")),
            Ok(None) | Err(_) => fault,
        }
    }

    fn release_archives(&self, job: &str) -> Result<Vec<String>, Error> {
        self.connect(&Setup::default())?.in_transaction(Access::Write, |connection| {
            environment::release_archives(connection, self.path(), job, self.hook.as_ref())
        })
    }

    /// A read-only connection makes the `-wal` and `-shm` files, and cannot remove them. One that may write does so when
    /// it closes, unless somebody else is using the file.
    fn clean_up_attachments(&self, setup: &Setup) {
        for Attachment { path, .. } in &setup.attachments {
            if let Ok(db) = handle::open(path, "rw", Duration::ZERO) {
                let _ = db.query_row("PRAGMA schema_version", [], |_| Ok(()));
            }
        }
    }

    /// The last connection to close does this anyway, but the application may keep one open for months.
    fn truncate_log(&self) {
        if let Ok(connection) = self.open_connection(&Setup::default())
            && !connection.readers_block_writers()
            && self.file.write_lock.look_for_other_process()
        {
            // If a reader is in the way, the application's own checkpoints overwrite the log in time.
            let _ = self.file.wal_checkpointer().and_then(|wal_checkpointer| wal_checkpointer.truncate());
        }
    }
}

/// A connection to the file that holds a table, in a read transaction, for a look at its pages.
fn open_file_of(connection: &mut dyn Connection, table: &Table) -> Result<Option<rusqlite::Connection>, Fault> {
    let sql = "SELECT file FROM pragma_database_list WHERE name = :1 COLLATE NOCASE AND file <> ''";
    let Value::Text(path) = connection.value(sql, params![&*table.schema])? else { return Ok(None) };
    let db = handle::open(OsStr::from_bytes(&path).as_ref(), "rw", settings::busy_timeout(Purpose::General))?;
    db.execute_batch("BEGIN")?;
    Ok(Some(db))
}
