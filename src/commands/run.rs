//! `rowmill run`, on one database or many.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_runtime::sqlite::tenants;
use rowmill_runtime::{Event, Options, Request, target};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

use crate::databases::Databases;
use crate::job_file::{JobFile, read_text};
use crate::output::error::Problem;
use crate::output::progress::{self, Context, Display};
use crate::output::summary::{self, Summary};
use crate::output::terminal;
use crate::{Exit, args, databases};

struct Runner<'a> {
    args: &'a args::Run,
    file: &'a JobFile,
    options: Options,
    interrupt: Arc<AtomicBool>,
    display: Mutex<Box<dyn Display>>,
}

pub fn run(args: &args::Run) -> Exit {
    let (interrupt, began) = (interrupt(), Instant::now());
    let (Databases { targets, archives }, file, options) = match prepare(args) {
        Ok(prepared) => prepared,
        Err(problem) => {
            progress::display(args.log, Context { source: Default::default(), databases: 1 }).problem("", &problem);
            return problem.exit;
        }
    };
    let display =
        Mutex::new(progress::display(args.log, Context { source: file.source.clone(), databases: targets.len() }));
    let runner = Runner { args, file: &file, options, interrupt, display };
    if !archives.is_empty() {
        let message = format!("the glob leaves out what rowmill has moved rows to: {}", archives.join(", "));
        let diagnostic = Diagnostic::warning(&message).help("to run the job on such a file, name it with --db");
        runner.show(|display| display.event("", Event::Warning { message, diagnostic: Box::new(diagnostic) }));
    }
    let mut summaries = vec![runner.one(&targets[0], args.max_workers)];
    summaries.extend(runner.side_by_side(&targets[1..], runner.bars_others(&summaries[0])));
    drop(runner);
    let (text, exit) = summary::of_all(args, &file.job.name, &summaries, targets.len(), began.elapsed());
    // The work is done whether or not anyone reads this.
    let _ = terminal::show(&text);
    exit
}

fn prepare(args: &args::Run) -> Result<(Databases, JobFile, Options), Problem> {
    let file = JobFile::load(&args.job.file, target::dialect(&args.databases.db[0]))?;
    let request = file.request(&args.job);
    let databases = databases::expand(&args.databases.db, Some(&request))?;
    tenants::check_apart(&request, &databases.targets).map_err(|error| file.source.blame(error))?;
    let options = Options {
        again: args.again,
        amend: args.amend,
        redo: args.redo.clone(),
        only: args.only.clone(),
        retry_skipped: args.retry_skipped,
        accept_skipped: args.accept_skipped,
        degree: args.degree,
        max_workers: args.max_workers,
        max_chunks: args.max_chunks,
        until: args.time.map(|time| Instant::now() + time),
        reviewed: args.reviewed.as_ref().map(|path| read_text(path, super::compile::SQL_FILE_BYTES)).transpose()?,
    };
    Ok((databases, file, options))
}

/// Set by Ctrl-C or SIGTERM. A second one ends the process at once, which is as safe as any kill.
pub fn interrupt() -> Arc<AtomicBool> {
    let flag = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        // Without the handlers a signal still stops the run, only less tidily.
        let _ = signal_hook::flag::register_conditional_shutdown(signal, Exit::Stopped.code().into(), flag.clone());
        let _ = signal_hook::flag::register(signal, flag.clone());
    }
    // A limit on the size of files is then an error to retry, as a full disk is.
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
    flag
}

impl Runner<'_> {
    fn request(&self, max_workers: Option<usize>) -> Request<'_> {
        Request {
            options: Options { max_workers, ..self.options.clone() },
            interrupt: self.interrupt.clone(),
            ..self.file.request(&self.args.job)
        }
    }

    fn show(&self, show: impl FnOnce(&mut dyn Display)) {
        show(&mut **self.display.lock().unwrap_or_else(PoisonError::into_inner));
    }

    fn one(&self, target: &str, max_workers: Option<usize>) -> Summary {
        let db = target::shown(target);
        let mut events = |event| self.show(|display| display.event(&db, event));
        let outcome = target::open(target, self.args.create)
            .and_then(|engine| rowmill_runtime::run(&*engine, &self.request(max_workers), &mut events));
        let (summary, problem) = Summary::of(self.args, db, outcome.map_err(|error| self.file.source.blame(error)));
        self.show(|display| {
            problem.iter().for_each(|problem| display.problem(&summary.db, problem));
            display.ended(&summary.db, summary.exit, summary.rows());
        });
        summary
    }

    fn bars_others(&self, summary: &Summary) -> bool {
        summary.exit <= Exit::Refused && !self.args.keep_going
    }

    /// Those that were started, in the order given.
    fn side_by_side(&self, targets: &[String], is_barred: bool) -> Vec<Summary> {
        let lanes = self.args.max_workers.unwrap_or_else(rowmill_runtime::cpus).min(targets.len());
        let (next, is_barred) = (AtomicUsize::new(0), AtomicBool::new(is_barred));
        let lane = || {
            let (request, mut summaries) = (self.request(None), Vec::new());
            while !is_barred.load(Relaxed) && !request.is_stopping() {
                let index = next.fetch_add(1, Relaxed);
                let Some(target) = targets.get(index) else { break };
                let summary = self.one(target, self.args.max_workers.map(|most| most / lanes));
                is_barred.fetch_or(self.bars_others(&summary), Relaxed);
                summaries.push((index, summary));
            }
            summaries
        };
        let mut summaries: Vec<_> = std::thread::scope(|scope| {
            (0..lanes)
                .map(|_| scope.spawn(lane))
                .collect::<Vec<_>>()
                .into_iter()
                .flat_map(|lane| lane.join().unwrap_or_default())
                .collect()
        });
        summaries.sort_by_key(|(index, _)| *index);
        summaries.into_iter().map(|(_, summary)| summary).collect()
    }
}
