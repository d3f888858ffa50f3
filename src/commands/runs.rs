//! What `run` and `undo` share: one run on each of their databases, with its progress and its summary.
//!
//! The first database runs alone, so that a mistake in the job is met once. The others then run side by side.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_runtime::engine::Engine;
use rowmill_runtime::{Ending, Error, Event, Options, Outcome, target};

use crate::args::{self, Conduct, TextOrJson};
use crate::databases::Databases;
use crate::exit::Exit;
use crate::output::error::CommandError;
use crate::output::job_text::JobText;
use crate::output::progress::{self, ProgressDisplay};
use crate::output::summary::{self, DatabaseResult, Summary, WaysOn};
use crate::output::terminal;
use crate::signals;

/// Does the run on one database, with a flag that stops it and somewhere to send its events.
pub type Start<'a> =
    &'a (dyn Fn(&dyn Engine, Options, Arc<AtomicBool>, &mut dyn FnMut(Event)) -> Result<Outcome, Error> + Sync);

/// What is the same for all the databases.
pub struct Work {
    pub job: String,
    pub text: JobText,
    pub may_create: bool,
    /// Whether it is an error that there is nothing to do. SQL on the command line is likely to be meant anew each time.
    pub refuses_if_finished: bool,
    pub ways_on: WaysOn,
    /// Those that only one of the two commands has.
    pub options: Options,
}

pub struct Runs<'a> {
    flags: &'a Conduct,
    databases: Databases,
    work: Work,
    began: Instant,
    interrupt: Arc<AtomicBool>,
    /// Set when a database has failed or been refused, after which no other starts without `--keep-going`.
    has_failure: AtomicBool,
    display: Mutex<Box<dyn ProgressDisplay>>,
}

/// Shows an error that has come before any run, in the format of `--log`.
pub fn refuse(flags: &Conduct, error: &CommandError) -> Exit {
    new_display(flags, JobText::default(), 1).error("", error);
    error.exit
}

/// The words of a command about a job, on the same databases as this one.
pub fn command_line(command: &str, job: &[&str], databases: &args::Databases, extensions: &[PathBuf]) -> Vec<String> {
    let mut words: Vec<_> = ["rowmill", command].iter().chain(job).map(ToString::to_string).collect();
    let is_db_from_environment = std::env::var("ROWMILL_DB").is_ok_and(|db| databases.db == [db]);
    if !is_db_from_environment {
        for db in &databases.db {
            words.extend(["--db".to_owned(), target::shown(db)]);
        }
    }
    for path in extensions {
        words.extend(["--load-extension".to_owned(), path.display().to_string()]);
    }
    words
}

impl<'a> Runs<'a> {
    pub fn new(flags: &'a Conduct, databases: Databases, work: Work) -> Self {
        Self {
            flags,
            display: Mutex::new(new_display(flags, work.text.clone(), databases.targets.len())),
            databases,
            work,
            began: Instant::now(),
            interrupt: signals::install_handlers(),
            has_failure: AtomicBool::new(false),
        }
    }

    pub fn run(self, start: Start) -> Exit {
        self.warn_of_archives();
        let results = self.run_on_all(start);
        if self.work.refuses_if_finished && results.iter().all(|result| result.was_finished_already) {
            let message = format!("this SQL has been run to its end already, as job `{}`", self.work.job);
            let error = CommandError::from(Error::refused(message, "to run it once more, or from cron, add --again"));
            self.display().error("", &error);
            return error.exit;
        }
        // This takes the progress bars off the terminal.
        drop(self.display);
        let summary = Summary {
            job: self.work.job,
            not_started: self.databases.targets.len() - results.len(),
            results,
            ways_on: self.work.ways_on,
            elapsed: self.began.elapsed(),
        };
        // The work is done whether or not anyone reads this.
        if !self.flags.quiet || summary.exit() == Exit::Skipped {
            let _ = terminal::print_text(&summary.text());
        }
        summary.exit()
    }

    fn warn_of_archives(&self) {
        let archives = &self.databases.archives;
        if archives.is_empty() {
            return;
        }
        let message = format!("the glob leaves out what rowmill has moved rows to: {}", archives.join(", "));
        let warning = Diagnostic::warning(message).help("to run the job on such a file, name it with --db");
        self.display().event("", Event::warning(warning));
    }

    /// Gives the results of the databases that were started, in the order in which they were named.
    fn run_on_all(&self, start: Start) -> Vec<DatabaseResult> {
        let targets = &self.databases.targets;
        let mut results = vec![self.run_on(&targets[0], self.flags.max_workers, start)];
        results.extend(self.run_side_by_side(&targets[1..], start));
        results
    }

    fn run_side_by_side(&self, targets: &[String], start: Start) -> Vec<DatabaseResult> {
        let threads = self.flags.max_workers.unwrap_or_else(rowmill_runtime::cpus).min(targets.len());
        let next = AtomicUsize::new(0);
        let run_until_none_is_left = || {
            let max_workers = self.flags.max_workers.map(|most| most / threads);
            let mut results = Vec::new();
            while self.may_start_another() {
                let index = next.fetch_add(1, Relaxed);
                let Some(target) = targets.get(index) else { break };
                results.push((index, self.run_on(target, max_workers, start)));
            }
            results
        };
        let mut results = Vec::new();
        std::thread::scope(|scope| {
            let handles: Vec<_> = (0..threads).map(|_| scope.spawn(run_until_none_is_left)).collect();
            for handle in handles {
                results.extend(handle.join().unwrap_or_default());
            }
        });
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    fn until(&self) -> Option<Instant> {
        self.flags.time.map(|time| self.began + time)
    }

    fn may_start_another(&self) -> bool {
        let is_stopping = self.interrupt.load(Relaxed) || self.until().is_some_and(|until| until <= Instant::now());
        (self.flags.keep_going || !self.has_failure.load(Relaxed)) && !is_stopping
    }

    fn run_on(&self, target: &str, max_workers: Option<usize>, start: Start) -> DatabaseResult {
        let db = target::shown(target);
        let mut emit = |event| self.display().event(&db, event);
        let options = Options {
            retry_skipped: self.flags.retry_skipped,
            accept_skipped: self.flags.accept_skipped,
            degree: self.flags.degree,
            max_workers,
            max_chunks: self.flags.max_chunks,
            until: self.until(),
            ..self.work.options.clone()
        };
        let outcome = target::open(target, self.work.may_create)
            .and_then(|engine| start(&*engine, options, self.interrupt.clone(), &mut emit));
        let mut display = self.display();
        let result = match outcome {
            Ok(Outcome { ending, status }) => {
                if let Ending::Failed(failure) = &ending {
                    display.error(&db, &summary::failure_error(failure, status.as_ref(), &self.work.ways_on));
                }
                DatabaseResult::of_run(db, &ending, status)
            }
            Err(error) => {
                let error = CommandError::in_job(error, &self.work.text);
                display.error(&db, &error);
                DatabaseResult::of_error(db, &error)
            }
        };
        display.database_ended(&result.db, result.exit, result.rows());
        if matches!(result.exit, Exit::Failed | Exit::Refused) {
            self.has_failure.store(true, Relaxed);
        }
        result
    }

    fn display(&self) -> MutexGuard<'_, Box<dyn ProgressDisplay>> {
        self.display.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn new_display(flags: &Conduct, job_text: JobText, databases: usize) -> Box<dyn ProgressDisplay> {
    let display = match flags.log {
        TextOrJson::Text => progress::as_text(job_text, databases),
        TextOrJson::Json => progress::as_json(job_text),
    };
    if flags.quiet { progress::quiet(display) } else { display }
}
