//! `rowmill status`

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use rowmill_runtime::status::{self, JobStatus};
use rowmill_runtime::{Error, target};

use crate::args::{self, TextOrJson};
use crate::databases;
use crate::exit::Exit;
use crate::job_input::job_name;
use crate::output::error::CommandError;
use crate::output::status::Entry;
use crate::output::{self, terminal};

/// How often `--watch` looks at the most, on a terminal and otherwise.
const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const APPEND_INTERVAL: Duration = Duration::from_secs(1);

pub fn status(args: &args::Status) -> Result<Exit, CommandError> {
    let targets = databases::expand(&args.databases.db, None)?.targets;
    let job = args.job.as_ref().map(|job| job_name(job, target::dialect(&targets[0]))).transpose()?;
    let redraws = args.watch && args.format == TextOrJson::Text && std::io::stdout().is_terminal();
    loop {
        let began = Instant::now();
        let entries = read_entries(&targets, job.as_deref())?;
        let text = render(args, &entries, targets.len());
        if redraws {
            terminal::redraw(&text)?;
        } else {
            terminal::print_text(&text)?;
        }
        let is_live = entries.iter().any(|entry| entry.status.as_ref().is_ok_and(|status| status.state.is_live()));
        if !args.watch || !is_live {
            let has_errors = entries.iter().any(|entry| entry.status.is_err());
            return Ok(if has_errors { Exit::Refused } else { Exit::Finished });
        }
        // A big plan takes a while to read, and watching it must not keep a core busy.
        let interval = if redraws { REDRAW_INTERVAL } else { APPEND_INTERVAL };
        std::thread::sleep(interval.max(began.elapsed() * 10));
    }
}

/// Among several databases an error is one more entry. With a single database it is the command's error.
fn read_entries(targets: &[String], job: Option<&str>) -> Result<Vec<Entry>, Error> {
    let mut entries = Vec::new();
    for target in targets {
        let statuses = read_statuses(target, job).unwrap_or_else(|error| vec![Err(error)]);
        entries.extend(statuses.into_iter().map(|status| Entry { db: target::shown(target), status }));
    }
    if targets.len() == 1
        && let Some(Entry { status: Err(error), .. }) = entries.pop_if(|entry| entry.status.is_err())
    {
        return Err(error);
    }
    Ok(entries)
}

/// The status of one job of a database, or of every job. One that cannot be read does not hide the others.
fn read_statuses(target: &str, job: Option<&str>) -> Result<Vec<Result<JobStatus, Error>>, Error> {
    let engine = target::open(target, false)?;
    let jobs = match job {
        Some(job) => vec![job.to_owned()],
        None => status::jobs(&*engine)?,
    };
    Ok(jobs.iter().map(|job| status::of_job(&*engine, job)).collect())
}

fn render(args: &args::Status, entries: &[Entry], databases: usize) -> String {
    match args.format {
        TextOrJson::Json => {
            let is_one_job = databases == 1 && args.job.is_some();
            let json = if is_one_job { entries[0].json() } else { entries.iter().map(Entry::json).collect() };
            // A program that watches reads one value from each line.
            if args.watch { format!("{json}\n") } else { format!("{json:#}\n") }
        }
        TextOrJson::Text if databases > 1 => output::status::overview(entries),
        TextOrJson::Text if entries.is_empty() => "no job has run on this database\n".to_owned(),
        TextOrJson::Text => {
            let mut jobs = Vec::new();
            for status in entries.iter().filter_map(|entry| entry.status.as_ref().ok()) {
                let mut text = output::status::details(status);
                if args.watch {
                    text += &output::status::chunk_maps(status);
                }
                jobs.push(text);
            }
            jobs.join("\n")
        }
    }
}
