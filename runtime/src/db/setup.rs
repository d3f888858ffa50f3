//! What a connection is opened with.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rowmill_compiler::Rendered;
use rowmill_compiler::job::Attachment;
use rowmill_compiler::job::setting::Setting;

use crate::base::{Fault, Request};

/// Called just before and just after every commit that writes. Tests inject failures with it: an error is
/// taken as the commit's own.
pub type CommitHook = Arc<dyn Fn() -> Result<(), Fault> + Send + Sync>;

/// Takes what a server, or the user's program, has to say beside its results.
pub type NoticeSink = Arc<dyn Fn(Notice) + Send + Sync>;

pub struct Notice {
    pub is_warning: bool,
    pub message: String,
}

#[derive(Clone, Default)]
pub struct Setup {
    pub purpose: Purpose,
    pub foreign_keys: bool,
    /// On SQLite, whether only temporary triggers fire.
    pub has_triggers_off: bool,
    /// On SQLite, whether each commit must be on the disk before another file is changed.
    pub is_durable: bool,
    /// On Citus, whether a statement takes only one connection to each node.
    pub is_sequential: bool,
    /// The tables that its step is known to write.
    pub written_tables: Vec<String>,
    /// The job's own settings.
    pub settings: Vec<Setting>,
    /// The names of the other settings that must not change under a run.
    pub watched_settings: Vec<String>,
    /// The value of `:now`.
    pub now: String,
    pub attachments: Vec<Attachment<PathBuf>>,
    /// The attached file that the step moves rows to. It is written through a connection of its own.
    pub destination: Option<String>,
    /// Whether the step has `throttle wal`, which takes the place of the default limit.
    pub has_wal_limit: bool,
    /// Ends the statement that is running when it is set. Absent for a connection that runs none of a job's SQL.
    pub interrupt: Option<Arc<AtomicBool>>,
    /// Present for the connections of a step that is running.
    pub notices: Option<NoticeSink>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    /// Statements of any size, which wait some seconds for a lock.
    #[default]
    General,
    /// A few short statements that are not worth a wait.
    Brief,
    /// Statements that no transaction can hold.
    OutsideTransaction,
    /// A query that reads much.
    Query,
    /// Short batches, on one of so many connections.
    Batches { workers: usize, reads: ReadLoad },
}

/// What a step's batches do besides writing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadLoad {
    Little,
    Scans,
    Sorts,
    /// Sorts of a whole table, which go through temporary files.
    BigSorts,
}

impl Setup {
    /// For a connection that runs none of a job's SQL.
    pub fn of(purpose: Purpose) -> Self {
        Self { purpose, ..Self::default() }
    }

    /// For a connection that runs a job's SQL.
    pub(crate) fn for_job(request: &Request, rendered: &Rendered, now: &str) -> Self {
        Self {
            foreign_keys: request.job.foreign_keys,
            settings: rendered.settings.clone(),
            now: now.to_owned(),
            attachments: request.attachments(rendered),
            interrupt: Some(request.interrupt.clone()),
            ..Self::default()
        }
    }

    /// The same, for a connection that only asks about the schema and the records.
    pub fn for_checks(&self) -> Self {
        Self { interrupt: None, ..self.clone() }
    }

    /// The attached file that is the [`destination`](Self::destination).
    pub fn destination_file(&self) -> Option<&Attachment<PathBuf>> {
        let destination = self.destination.as_ref()?;
        self.attachments.iter().find(|attached| attached.name.eq_ignore_ascii_case(destination))
    }
}
