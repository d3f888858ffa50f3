//! What the user has asked for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rowmill_compiler::job::pacing::Degree;
use rowmill_compiler::job::{Action, Job, Work};
use rowmill_compiler::{Program, Rendered};

use crate::base::Error;
use crate::db::Setup;
use crate::engine::Engine;

pub struct Request<'a> {
    pub job: &'a Job,
    /// That of the job file: where attached files are looked for, and where a pipe's program runs.
    pub folder: &'a Path,
    /// From `--set`.
    pub settings: &'a [(String, String)],
    pub options: Options,
    /// Set to stop at once. What is not committed is rolled back.
    pub interrupt: Arc<AtomicBool>,
}

/// The flags of `run`.
#[derive(Clone, Default)]
pub struct Options {
    pub again: bool,
    pub amend: bool,
    pub redo: Option<String>,
    /// A step, and perhaps a chunk's number.
    pub only: Option<(String, Option<usize>)>,
    pub retry_skipped: bool,
    pub accept_skipped: bool,
    pub degree: Option<usize>,
    pub max_workers: Option<usize>,
    pub max_chunks: Option<usize>,
    pub until: Option<Instant>,
    /// The listing that was reviewed.
    pub reviewed: Option<String>,
}

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Request<'_> {
    pub fn is_stopping(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed) || self.options.until.is_some_and(|until| until <= Instant::now())
    }

    pub(crate) fn degree(&self, degree: Degree) -> usize {
        self.options.degree.or(degree.workers).unwrap_or_else(cpus)
    }

    pub fn attachments(&self, rendered: &Rendered) -> Vec<(String, PathBuf)> {
        rendered.attachments.iter().map(|(name, path)| (name.clone(), self.folder.join(path))).collect()
    }

    pub(crate) fn setup(&self, rendered: &Rendered, now: &str) -> Setup {
        let (attachments, interrupt) = (self.attachments(rendered), Some(self.interrupt.clone()));
        Setup {
            foreign_keys: self.job.foreign_keys,
            settings: rendered.settings.clone(),
            now: now.to_owned(),
            attachments,
            interrupt,
            ..Setup::default()
        }
    }

    /// Checks the steps that are not `finished` against the database.
    pub(crate) fn check(
        &self,
        engine: &dyn Engine,
        rendered: &Rendered,
        setup: &Setup,
        finished: &[bool],
    ) -> Result<Program, Error> {
        self.check_attachments(rendered)?;
        Ok(rowmill_compiler::check(rendered, &mut *engine.catalog(setup)?, finished)?)
    }

    fn check_attachments(&self, rendered: &Rendered) -> Result<(), Error> {
        let attachments = self.attachments(rendered);
        for (name, path) in attachments.iter().filter(|(_, path)| !path.exists() && !self.job.dialect.is_postgres()) {
            let moves_there = |action: &Action<_>| matches!(action, Action::Walk(walk) if matches!(&walk.work, Work::Move { to, .. } if to.schema.as_ref().is_some_and(|schema| schema.eq_ignore_ascii_case(name))));
            let missing = path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists());
            if missing.is_some() || !self.job.steps.iter().any(|step| moves_there(&step.action)) {
                let message = format!("cannot attach `{name}`: there is no {}", missing.unwrap_or(path).display());
                return Err(Error::refused(
                    message,
                    "the path is relative to the job file; only `move to` makes a missing file, in a folder that exists",
                ));
            }
        }
        Ok(())
    }
}
