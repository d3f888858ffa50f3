//! The SQLite engine.
//!
//! The database file is never opened but through SQLite: closing any descriptor of it would drop this process's locks.

mod archive;
mod catalog;
mod connection;
mod files;
mod functions;
pub(crate) mod handle;
mod heartbeat;
mod keys;
mod ledger;
mod pages;
mod schema;
mod schema_watcher;
mod settings;
pub mod tenants;
mod transfer;
mod wal;
mod write_lock;

use std::path::Path;
use std::sync::Arc;

use rowmill_compiler::Rendered;
use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::ChunkAction;
use rowmill_compiler::job::Job;

use self::archive::Archive;
pub use self::catalog::SchemaCopy;
use self::connection::SqliteConnection;
use self::write_lock::Gate;
use crate::base::{Error, Fault, FaultKind};
use crate::db::{Access, CommitHook, Connection, Setup, params};
use crate::engine::live::{Control, Heartbeat, LiveStatus};
use crate::engine::{Engine, MovingStep, SessionSettings, Surroundings};
use crate::records::steps::{self, StepState};
use crate::records::{self, runs};

#[derive(Clone)]
pub struct Sqlite {
    gate: Arc<Gate>,
    may_create: bool,
    hook: Option<CommitHook>,
}

impl Sqlite {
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
        // Two names for one file must find the same lock.
        let in_folder =
            || Ok(path.parent().unwrap_or(path).join(".").canonicalize()?.join(path.file_name().unwrap_or_default()));
        let full = path.canonicalize().or_else(|_| in_folder()).map_err(|error: std::io::Error| {
            Error::refused(format!("cannot make {shown}: {error}"), "make its folder first")
        })?;
        let engine = Self { gate: Arc::new(Gate::new(full)), may_create, hook: None };
        if engine.exists() {
            let read = engine
                .connect(&Setup::default())
                .and_then(|mut connection| connection.count("SELECT count(*) FROM sqlite_master", params![]));
            // A lock is for the command to wait out.
            if let Some(fault) = read.err().filter(|fault| fault.kind != FaultKind::Busy) {
                let help = "check the path and its permissions; `PRAGMA integrity_check` in the sqlite3 shell shows any damage";
                return Err(Error::refused(format!("cannot read {shown}: {fault}"), help));
            }
        }
        Ok(engine)
    }

    /// For tests of what a failure at a commit leaves behind.
    pub fn around_commits(self, hook: CommitHook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    fn path(&self) -> &Path {
        &self.gate.path
    }

    fn link(&self, setup: &Setup) -> Result<SqliteConnection, Fault> {
        SqliteConnection::open(&self.gate, setup, self.may_create && !self.exists(), self.hook.clone())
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

    fn connect(&self, setup: &Setup) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(self.link(setup)?))
    }

    fn for_job(&self, _job: &str, _file: Option<&Job>) -> Result<Box<dyn Engine>, Error> {
        Ok(Box::new(self.clone()))
    }

    fn records_place(&self) -> &str {
        rowmill_compiler::catalog::MAIN
    }

    fn jobs(&self) -> Result<Vec<String>, Error> {
        runs::jobs(&mut self.link(&Setup::default())?)
    }

    fn now(&self) -> Result<String, Fault> {
        Ok(records::now())
    }

    /// A connection has no settings but the job's.
    fn session(&self, _rendered: &Rendered) -> Result<SessionSettings, Error> {
        Ok(SessionSettings::default())
    }

    fn check_surroundings(&self, run: &Surroundings) -> Result<(), Error> {
        let job = run.rendered.job;
        // A database that is yet to be made has no records, and nothing to hide.
        if !self.exists() || job.attachments.is_empty() {
            return Ok(());
        }
        let mut link = self.link(&Setup::default())?;
        let mut to_restrict = Vec::new();
        for ((written, step), record) in job.steps.iter().zip(&run.program.steps).zip(run.steps) {
            let Some((name, path)) = tenants::destination_file(written, &run.setup.attachments) else { continue };
            let mut archive = Archive::new(name, path, self.path(), run.setup, None);
            let refuse = |refusal: Diagnostic| Err(vec![refusal.at(written.name.span)].into());
            if let Some(ChunkAction::Move(action)) = step.chunked().map(|chunked| &chunked.action) {
                let moving = MovingStep::new(&mut link, &job.name, record, written.allows(Rule::SharedArchive))?;
                if let Some(refusal) = archive.check(&mut link, action, &moving)? {
                    return refuse(refusal);
                }
            }
            if let Some(refusal) = archive.check_finished_moves(&mut link)? {
                return refuse(refusal);
            }
            if !written.allows(Rule::WiderAccess) {
                to_restrict.push((archive, written.name.span));
            }
        }
        for (archive, span) in to_restrict {
            archive.restrict().map_err(|refusal| vec![refusal.at(span)])?;
        }
        Ok(())
    }

    fn release_archives(&self, job: &str) -> Result<Vec<String>, Error> {
        let setup = Setup::default();
        self.connect(&setup)?.within(Access::Write, |connection| {
            let Some(format) = records::format(connection)? else { return Ok(Vec::new()) };
            let was_killed = runs::last(connection, job)?
                .is_some_and(|run| run.state == runs::RunState::Running && run.settings.contains("attach "));
            let mut unsettled = Vec::new();
            for step in steps::moves_of_job(connection, job, format)? {
                match step.archive.as_ref().map(|way| files::resolve(way, self.path())).filter(|path| path.exists()) {
                    Some(path) => {
                        Archive::new("", &path, self.path(), &setup, self.hook.clone()).release(job, &step)?
                    }
                    None if was_killed && step.state == StepState::Started => unsettled.push(step.name),
                    None => {}
                }
            }
            Ok(unsettled)
        })
    }

    /// The last connection to close does this anyway, but the application may keep one open for months.
    fn empty_log(&self) {
        if let Ok(link) = self.link(&Setup::default())
            && !link.readers_block()
            && self.gate.has_company()
        {
            // If a reader is in the way, the application's own checkpoints overwrite the log in time.
            let _ = self.gate.keeper().and_then(|keeper| keeper.start_over("TRUNCATE"));
        }
    }

    fn catalog(&self, setup: &Setup) -> Result<Box<dyn Catalog>, Error> {
        let attachments = &setup.attachments;
        if let Some((name, _)) =
            attachments.iter().find(|(_, path)| path.canonicalize().is_ok_and(|path| path == self.path()))
        {
            return Err(Error::refused(
                format!("`{name}` attaches the database to itself"),
                "name its tables without a prefix",
            ));
        }
        let real = self.exists().then(|| self.link(&Setup::default())).transpose()?;
        Ok(Box::new(SchemaCopy::of_database(real, attachments)?))
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn capacity(&self) -> Result<Option<usize>, Fault> {
        Ok(None)
    }

    fn check_writable(&self) -> Result<(), Error> {
        // The superuser could write all the same, but a file that is marked so is not meant to change.
        let is_marked = self.path().metadata().is_ok_and(|file| file.permissions().readonly());
        if is_marked
            || (self.exists()
                && handle::open(self.path(), "rw", Default::default())?.is_readonly("main").unwrap_or(true))
        {
            return Err(Error::refused(
                format!("{} is read-only", self.path().display()),
                "make it writable, or run as a user who may write it",
            ));
        }
        Ok(())
    }

    fn enter(&self, job: &str) -> Result<Box<dyn Heartbeat>, Error> {
        self.check_writable()?;
        Ok(Box::new(heartbeat::Post::take(self.path(), job)?))
    }

    fn live(&self, job: &str) -> Result<Vec<LiveStatus>, Fault> {
        Ok(heartbeat::read(self.path(), job).into_iter().collect())
    }

    fn steer(&self, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault> {
        heartbeat::steer(self.path(), job, change)
            .map_err(|error| FaultKind::Fatal.fault(format!("cannot write beside {}: {error}", self.path().display())))
    }
}
