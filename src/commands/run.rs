//! `rowmill run`, on one database or many.
//!
//! The first database runs alone, so that a mistake in the job is met once. The others then run side by side.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_runtime::sqlite::tenants;
use rowmill_runtime::{Ending, Error, Event, Options, Outcome, Request, target};

use crate::args::{self, TextOrJson};
use crate::databases::{self, Databases};
use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::output::error::CommandError;
use crate::output::job_text::JobText;
use crate::output::progress::{self, ProgressDisplay};
use crate::output::summary::{self, DatabaseResult, Summary};
use crate::output::terminal;
use crate::{signals, text_file};

pub fn run(args: &args::Run, extensions: &[PathBuf]) -> Exit {
    let began = Instant::now();
    let command = match RunCommand::prepare(args, extensions) {
        Ok(command) => command,
        Err(error) => {
            new_display(args, JobText::default(), 1).error("", &error);
            return error.exit;
        }
    };
    command.warn_of_archives();
    let results = command.run_on_all();
    let summary = Summary {
        job: command.file.job.name.clone(),
        not_started: command.databases.targets.len() - results.len(),
        results,
        resume_command: command.resume_command.clone(),
        elapsed: began.elapsed(),
    };
    // This takes the progress bars off the terminal.
    drop(command);
    // The work is done whether or not anyone reads this.
    if !args.quiet || summary.exit() == Exit::Skipped {
        let _ = terminal::print_text(&summary.text());
    }
    summary.exit()
}

/// What the runs on all the databases of one command share.
struct RunCommand<'a> {
    args: &'a args::Run,
    file: JobFile,
    databases: Databases,
    options: Options,
    resume_command: String,
    interrupt: Arc<AtomicBool>,
    /// Set when a database has failed or been refused, after which no other starts without `--keep-going`.
    has_failure: AtomicBool,
    display: Mutex<Box<dyn ProgressDisplay>>,
}

impl<'a> RunCommand<'a> {
    fn prepare(args: &'a args::Run, extensions: &[PathBuf]) -> Result<Self, CommandError> {
        let interrupt = signals::install_handlers();
        let file = JobFile::load(&args.job.file, target::dialect(&args.databases.db[0]))?;
        let request = file.request(&args.job);
        let databases = databases::expand(&args.databases.db, Some(&request))?;
        tenants::check_archives_are_distinct(&request, &databases.targets).map_err(|error| file.error(error))?;
        let options = options(args)?;
        let display = Mutex::new(new_display(args, file.text.clone(), databases.targets.len()));
        let resume_command = resume_command(args, extensions);
        Ok(Self {
            args,
            file,
            databases,
            options,
            resume_command,
            interrupt,
            has_failure: AtomicBool::new(false),
            display,
        })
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
    fn run_on_all(&self) -> Vec<DatabaseResult> {
        let targets = &self.databases.targets;
        let mut results = vec![self.run_on(&targets[0], self.args.max_workers)];
        results.extend(self.run_side_by_side(&targets[1..]));
        results
    }

    fn run_side_by_side(&self, targets: &[String]) -> Vec<DatabaseResult> {
        let threads = self.args.max_workers.unwrap_or_else(rowmill_runtime::cpus).min(targets.len());
        let next = AtomicUsize::new(0);
        let run_until_none_is_left = || {
            let max_workers = self.args.max_workers.map(|most| most / threads);
            let mut results = Vec::new();
            while self.may_start_another() {
                let index = next.fetch_add(1, Relaxed);
                let Some(target) = targets.get(index) else { break };
                results.push((index, self.run_on(target, max_workers)));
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

    fn may_start_another(&self) -> bool {
        (self.args.keep_going || !self.has_failure.load(Relaxed)) && !self.request(None).is_stopping()
    }

    fn run_on(&self, target: &str, max_workers: Option<usize>) -> DatabaseResult {
        let db = target::shown(target);
        let mut emit = |event| self.display().event(&db, event);
        let outcome = target::open(target, self.args.create)
            .and_then(|engine| rowmill_runtime::run(&*engine, &self.request(max_workers), &mut emit));
        let mut display = self.display();
        let result = match outcome {
            Ok(Outcome { ending, status }) => {
                if let Ending::Failed(failure) = &ending {
                    let is_repeatable = self.file.job.repeatable;
                    display.error(
                        &db,
                        &summary::failure_error(failure, status.as_ref(), is_repeatable, &self.resume_command),
                    );
                }
                DatabaseResult::of_run(db, &ending, status)
            }
            Err(error) => {
                let error = self.file.error(error);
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

    fn request(&self, max_workers: Option<usize>) -> Request<'_> {
        Request {
            options: Options { max_workers, ..self.options.clone() },
            interrupt: self.interrupt.clone(),
            ..self.file.request(&self.args.job)
        }
    }

    fn display(&self) -> MutexGuard<'_, Box<dyn ProgressDisplay>> {
        self.display.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn new_display(args: &args::Run, job_text: JobText, databases: usize) -> Box<dyn ProgressDisplay> {
    let display = match args.log {
        TextOrJson::Text => progress::as_text(job_text, databases),
        TextOrJson::Json => progress::as_json(job_text),
    };
    if args.quiet { progress::quiet(display) } else { display }
}

fn options(args: &args::Run) -> Result<Options, Error> {
    Ok(Options {
        again: args.again,
        abandon: args.abandon,
        amend: args.amend,
        same_keys: args.same_keys,
        postpone_swap: args.postpone_swap,
        redo: args.redo.clone(),
        only: args.only.clone(),
        retry_skipped: args.retry_skipped,
        accept_skipped: args.accept_skipped,
        degree: args.degree,
        max_workers: args.max_workers,
        max_chunks: args.max_chunks,
        until: args.time.map(|time| Instant::now() + time),
        reviewed: args.reviewed.as_ref().map(|path| text_file::read_sql(path)).transpose()?,
    })
}

/// The command that carries on, without the flags that would start over or stop again.
fn resume_command(args: &args::Run, extensions: &[PathBuf]) -> String {
    let mut words = vec!["rowmill".to_owned(), "run".to_owned(), args.job.file.display().to_string()];
    let is_db_from_environment = std::env::var("ROWMILL_DB").is_ok_and(|db| args.databases.db == [db]);
    if !is_db_from_environment {
        for db in &args.databases.db {
            words.extend(["--db".to_owned(), target::shown(db)]);
        }
    }
    for (name, value) in &args.job.settings {
        words.extend(["--set".to_owned(), format!("{name}={value}")]);
    }
    for path in extensions {
        words.extend(["--load-extension".to_owned(), path.display().to_string()]);
    }
    if let Some(path) = &args.reviewed {
        words.extend(["--reviewed".to_owned(), path.display().to_string()]);
    }
    shell_words::join(words)
}
