//! What the user has asked for.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use rowmill_compiler::job::{Attachment, Job, Step, StepAction, Work};
use rowmill_compiler::{Rendered, program};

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
    pub abandon: bool,
    pub amend: bool,
    pub same_keys: bool,
    pub postpone_swap: bool,
    pub redo: Option<String>,
    pub only: Option<Only>,
    pub retry_skipped: bool,
    pub accept_skipped: bool,
    pub degree: Option<usize>,
    pub max_workers: Option<usize>,
    pub max_chunks: Option<usize>,
    pub until: Option<Instant>,
    /// The listing that was reviewed.
    pub reviewed: Option<String>,
    /// Whether the job has just been made of plain SQL, which has tried all its DDL.
    pub has_tried_ddl: bool,
}

/// What `--only` names.
#[derive(Clone)]
pub struct Only {
    pub step: String,
    /// The chunk's number.
    pub chunk: Option<usize>,
}

/// It is asked for by every batch, and finding it out reads several files.
pub fn cpus() -> usize {
    static CPUS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CPUS
}

impl Request<'_> {
    pub fn is_stopping(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed) || self.options.until.is_some_and(|until| until <= Instant::now())
    }

    /// How many workers a step may have, unless it is tuned.
    pub(crate) fn degree(&self, step: &program::Step) -> usize {
        let by_shard = step.chunked().filter(|chunked| chunked.follows_shards);
        let nodes = by_shard.and_then(|chunked| Some(chunked.keyed.table.distribution.as_ref()?.nodes)).unwrap_or(0);
        self.options.degree.or(step.pacing.degree.workers).unwrap_or_else(|| cpus().max(nodes))
    }

    pub fn attachments(&self, rendered: &Rendered) -> Vec<Attachment<PathBuf>> {
        rendered
            .attachments
            .iter()
            .map(|attached| Attachment { name: attached.name.clone(), path: self.folder.join(&attached.path) })
            .collect()
    }
}

/// The attached file that a step moves rows to, as the job names it.
pub fn destination_file(step: &Step) -> Option<&str> {
    let StepAction::Chunked(clauses) = &step.action else { return None };
    let Work::Move { to, .. } = &clauses.work else { return None };
    to.schema.as_deref()
}
