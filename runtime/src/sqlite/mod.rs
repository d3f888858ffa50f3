//! The SQLite engine.
//!
//! The database file is never opened but through SQLite: closing any descriptor of it would drop this process's locks.

mod catalog;
mod connection;
mod functions;
mod gate;
pub(crate) mod handle;
mod pages;
mod presence;
mod schema;
mod settings;
mod transfer;
mod wal;
mod witness;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::sql::Dialect;

pub use self::catalog::SchemaCopy;
use self::connection::Link;
use self::gate::Gate;
use crate::engine::{Connection, Engine, Setup, params};
use crate::presence::{Control, Live, Presence};
use crate::{Error, Fault, FaultKind};

/// Called just before and just after every commit, of any file. An error is taken as the commit's own.
pub type CommitHook = Arc<dyn Fn() -> Result<(), Fault> + Send + Sync>;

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

    fn link(&self, setup: &Setup) -> Result<Link, Fault> {
        Link::open(&self.gate, setup, self.may_create && !self.exists(), self.hook.clone())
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

    fn catalog(&self, attachments: &[(String, PathBuf)]) -> Result<Box<dyn Catalog>, Error> {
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

    fn enter(&self, job: &str) -> Result<Box<dyn Presence>, Error> {
        self.check_writable()?;
        Ok(Box::new(presence::Post::take(self.path(), job)?))
    }

    fn live(&self, job: &str) -> Result<Vec<Live>, Fault> {
        Ok(presence::read(self.path(), job).into_iter().collect())
    }

    fn steer(&self, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault> {
        presence::steer(self.path(), job, change)
            .map_err(|error| FaultKind::Fatal.fault(format!("cannot write beside {}: {error}", self.path().display())))
    }
}
