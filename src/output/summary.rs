//! What `run` says at its end: how it went, what is committed, and what to do next.

use std::time::Duration;

use rowmill_runtime::status::{JobStatus, State};
use rowmill_runtime::{Ending, Error, Failure, FaultKind, Outcome, Refusal, target};

use crate::output::error::Problem;
use crate::output::format;
use crate::{Exit, args};

/// Of one database.
pub struct Summary {
    pub db: String,
    pub exit: Exit,
    was_finished: bool,
    status: Option<JobStatus>,
}

impl Summary {
    pub fn of(args: &args::Run, db: String, outcome: Result<Outcome, Problem>) -> (Self, Option<Problem>) {
        let Outcome { ending, status } = match outcome {
            Ok(outcome) => outcome,
            Err(problem) => return (Self { db, exit: problem.exit, was_finished: false, status: None }, Some(problem)),
        };
        let (exit, problem) = match &ending {
            Ending::Finished | Ending::AlreadyFinished => (Exit::Finished, None),
            Ending::Stopped => (Exit::Stopped, None),
            Ending::Skipped => (Exit::Skipped, None),
            Ending::Failed(failure) => (Exit::Failed, Some(failed(args, failure, status.as_ref()))),
        };
        (Self { db, exit, was_finished: matches!(ending, Ending::AlreadyFinished), status }, problem)
    }

    /// Those of the whole run, unless that was over before this command.
    pub fn rows(&self) -> u64 {
        self.status.as_ref().filter(|_| !self.was_finished).map_or(0, |status| status.rows)
    }
}

/// The command that carries on, without the flags that would start over or stop again.
fn command(args: &args::Run) -> String {
    let mut words = vec!["rowmill".to_owned(), "run".to_owned(), args.job.file.display().to_string()];
    let is_from_variable = std::env::var("ROWMILL_DB").is_ok_and(|db| args.databases.db == [db]);
    words.extend(
        args.databases.db.iter().filter(|_| !is_from_variable).flat_map(|db| ["--db".to_owned(), target::shown(db)]),
    );
    words.extend(args.job.settings.iter().flat_map(|(name, value)| ["--set".to_owned(), format!("{name}={value}")]));
    words.extend(args.reviewed.iter().flat_map(|path| ["--reviewed".to_owned(), path.display().to_string()]));
    shell_words::join(words)
}

fn committed(status: Option<&JobStatus>) -> String {
    let Some(status) = status else { return "committed: every batch before this one".to_owned() };
    let step = |step: &rowmill_runtime::status::StepStatus| match step.state {
        State::Finished => Some(format!("all of `{}`", step.name)),
        _ if step.rows == 0 && step.chunks_done == 0 => None,
        _ => Some(format!(
            "{} of `{}`, with {} of {} done",
            format::many(step.rows, "row"),
            step.name,
            format::count(step.chunks_done),
            format::many(step.chunks, "chunk")
        )),
    };
    let steps: Vec<_> = status.steps.iter().filter_map(step).collect();
    format!("committed: {}", if steps.is_empty() { "nothing".to_owned() } else { steps.join("; ") })
}

fn failed(args: &args::Run, failure: &Failure, status: Option<&JobStatus>) -> Problem {
    let mut detail = String::new();
    if let Some(grid) = &failure.fault.rows {
        let rows =
            grid.rows.iter().map(|row| row.iter().map(|value| format::shortened(&format::plain(value), 40)).collect());
        detail += &format::table("  ", &grid.columns.iter().map(String::as_str).collect::<Vec<_>>(), rows);
    }
    detail += &committed(status);
    if failure.batch.is_some() {
        detail += "\nnot committed: that batch, and what comes after it";
    }
    let mut help = format!("once the cause is mended, carry on with: {}", command(args));
    if matches!(failure.fault.kind, FaultKind::Data | FaultKind::Program) && failure.batch.is_some() {
        help +=
            "\nadd --amend if you correct the job file; `on error skip rows up to N` in the step sets bad rows aside";
    }
    Problem { exit: Exit::Failed, ..Error::Refused(Refusal { message: failure.to_string(), detail, help }).into() }
}

/// `databases` counts those that were not started too.
pub fn of_all(args: &args::Run, job: &str, summaries: &[Summary], databases: usize, took: Duration) -> (String, Exit) {
    let unstarted = databases - summaries.len();
    let exit = summaries
        .iter()
        .map(|summary| summary.exit)
        .chain((unstarted > 0).then_some(Exit::Stopped))
        .min()
        .unwrap_or(Exit::Finished);
    let totals = format!(
        "{} in all; this command took {}",
        format::many(summaries.iter().map(Summary::rows).sum::<u64>(), "row"),
        format::duration(took.as_secs_f64())
    );
    let command = command(args);
    let next = match exit {
        Exit::Stopped => format!("carry on with: {command}\n"),
        Exit::Skipped => format!(
            "the view rowmill_skipped has each with its error\nmend them and run: {command} --retry-skipped\nor go on without them: {command} --accept-skipped\n"
        ),
        _ => String::new(),
    };
    let text = match summaries {
        [only] if databases == 1 => {
            let status = only.status.as_ref();
            let skipped: usize = status.iter().flat_map(|status| &status.steps).map(|step| step.skipped).sum();
            match exit {
                Exit::Finished if only.was_finished => {
                    format!("job {job} has finished already; --again runs it anew\n")
                }
                Exit::Finished if skipped > 0 => {
                    format!("job {job} finished: {totals}, with {} skipped\n", format::count(skipped))
                }
                Exit::Finished => format!("job {job} finished: {totals}\n"),
                Exit::Stopped if status.is_some() => format!("job {job} stopped; {}\n", committed(status)),
                Exit::Skipped => format!(
                    "job {job} went as far as it can, with {} skipped; {}\n",
                    format::count(skipped),
                    committed(status)
                ),
                _ => String::new(),
            }
        }
        _ => {
            let state = |exit: Exit| format!("{exit:?}").to_lowercase();
            let tally = |exit: Exit| {
                Some(summaries.iter().filter(|summary| summary.exit == exit).count())
                    .filter(|count| *count > 0)
                    .map(|count| format!("{count} {}", state(exit)))
            };
            let mut counts: Vec<_> = [Exit::Finished, Exit::Skipped, Exit::Stopped, Exit::Refused, Exit::Failed]
                .into_iter()
                .filter_map(tally)
                .collect();
            counts.extend((unstarted > 0).then(|| format!("{unstarted} not started")));
            let unfinished: String = summaries
                .iter()
                .filter(|summary| summary.exit != Exit::Finished)
                .map(|summary| format!("  {:<8} {}\n", state(summary.exit), summary.db))
                .collect();
            format!("job {job} on {databases} databases: {}; {totals}\n{unfinished}", counts.join(", "))
        }
    };
    (text + &next, exit)
}
