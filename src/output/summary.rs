//! What `run` and `undo` say at their end: how it went, what is committed, and what to do next.

use std::time::Duration;

use rowmill_runtime::status::{JobStatus, State, StepStatus};
use rowmill_runtime::{Ending, Error, Failure, FaultKind, OnlinePhase, Refusal};

use super::error::CommandError;
use super::{format, table};
use crate::exit::Exit;

const VALUE_WIDTH: usize = 40;

/// How the job ended on one database.
pub struct DatabaseResult {
    pub db: String,
    pub exit: Exit,
    pub was_finished_already: bool,
    status: Option<JobStatus>,
}

impl DatabaseResult {
    pub fn of_run(db: String, ending: &Ending, status: Option<JobStatus>) -> Self {
        let exit = match ending {
            Ending::Finished | Ending::AlreadyFinished => Exit::Finished,
            Ending::Stopped => Exit::Stopped,
            Ending::Skipped => Exit::Skipped,
            Ending::Failed(_) => Exit::Failed,
        };
        Self { db, exit, was_finished_already: matches!(ending, Ending::AlreadyFinished), status }
    }

    pub fn of_error(db: String, error: &CommandError) -> Self {
        Self { db, exit: error.exit, was_finished_already: false, status: None }
    }

    /// The rows that the whole run has changed, unless it was over before this command.
    pub fn rows(&self) -> u64 {
        match &self.status {
            Some(status) if !self.was_finished_already => status.rows,
            _ => 0,
        }
    }
}

/// What the user can do after a run that has not finished.
pub struct WaysOn {
    /// The command that carries on.
    pub resume: String,
    /// The one that takes the run back, if its job is `undoable`.
    pub undo: Option<String>,
    pub is_repeatable: bool,
    /// Whether the run is itself an undo.
    pub is_undo: bool,
}

impl WaysOn {
    /// With no end of line.
    fn undo_offer(&self) -> Option<String> {
        Some(format!("or take back all that it has done with: {}", self.undo.as_ref()?))
    }
}

/// How the job ended on all the databases of one command.
pub struct Summary {
    pub job: String,
    pub results: Vec<DatabaseResult>,
    /// The number of databases that have no result.
    pub not_started: usize,
    pub ways_on: WaysOn,
    pub elapsed: Duration,
}

impl Summary {
    pub fn exit(&self) -> Exit {
        let best = if self.not_started > 0 { Exit::Stopped } else { Exit::Finished };
        self.results.iter().map(|result| result.exit).fold(best, Exit::min)
    }

    pub fn text(&self) -> String {
        let outcome = match self.results.as_slice() {
            [only] if self.not_started == 0 => self.one_database(only),
            _ => self.many_databases(),
        };
        outcome + &self.what_to_do_next()
    }

    /// A failure or a refusal has been shown already, as an error.
    fn one_database(&self, result: &DatabaseResult) -> String {
        let job = self.subject();
        let status = result.status.as_ref();
        let skipped: usize = status.map_or(0, |status| status.steps.iter().map(|step| step.skipped).sum());
        match result.exit {
            Exit::Finished if result.was_finished_already && self.ways_on.is_undo => {
                format!("{job} has finished already\n")
            }
            Exit::Finished if result.was_finished_already => {
                format!("{job} has finished already; --again runs it anew\n")
            }
            Exit::Finished if skipped > 0 => {
                format!("{job} finished: {}, with {} skipped\n", self.totals(), format::number(skipped))
            }
            Exit::Finished => format!("{job} finished: {}\n", self.totals()),
            Exit::Stopped if status.is_some() => format!("{job} stopped; {}\n", what_is_committed(status)),
            Exit::Skipped => format!(
                "{job} went as far as it can, with {} skipped; {}\n",
                format::number(skipped),
                what_is_committed(status)
            ),
            Exit::Stopped | Exit::Refused | Exit::Failed => String::new(),
        }
    }

    fn many_databases(&self) -> String {
        let mut counts = Vec::new();
        for exit in [Exit::Finished, Exit::Skipped, Exit::Stopped, Exit::Refused, Exit::Failed] {
            let count = self.results.iter().filter(|result| result.exit == exit).count();
            if count > 0 {
                counts.push(format!("{count} {}", exit.name()));
            }
        }
        if self.not_started > 0 {
            counts.push(format!("{} not started", self.not_started));
        }
        let databases = self.results.len() + self.not_started;
        let mut text =
            format!("{} on {databases} databases: {}; {}\n", self.subject(), counts.join(", "), self.totals());
        for result in self.results.iter().filter(|result| result.exit != Exit::Finished) {
            text += &format!("  {:<8} {}\n", result.exit.name(), result.db);
        }
        text
    }

    fn subject(&self) -> String {
        format!("{}job {}", if self.ways_on.is_undo { "the undo of " } else { "" }, self.job)
    }

    fn totals(&self) -> String {
        let rows: u64 = self.results.iter().map(DatabaseResult::rows).sum();
        let took = format::duration(self.elapsed.as_secs_f64());
        format!("{} in all; this command took {took}", format::counted(rows, "row"))
    }

    fn what_to_do_next(&self) -> String {
        let command = &self.ways_on.resume;
        let undo = self.ways_on.undo_offer().map(|offer| offer + "\n").unwrap_or_default();
        match self.exit() {
            Exit::Stopped => format!("carry on with: {command}\n{undo}"),
            Exit::Skipped => format!(
                "the view rowmill_skipped has each with its error\n\
                mend them and run: {command} --retry-skipped\n\
                or go on without them: {command} --accept-skipped\n{undo}"
            ),
            Exit::Finished | Exit::Refused | Exit::Failed => String::new(),
        }
    }
}

/// The error for a run that has failed: where and why, what is committed, and how to carry on.
pub fn failure_error(failure: &Failure, status: Option<&JobStatus>, ways_on: &WaysOn) -> CommandError {
    let resume_command = &ways_on.resume;
    let mut detail = String::new();
    if let Some(found) = &failure.fault.rows {
        let heading: Vec<_> = found.columns.iter().map(String::as_str).collect();
        let cell = |value| format::shortened(&format::value(value), VALUE_WIDTH);
        detail += &table::render("  ", &heading, found.rows.iter().map(|row| row.iter().map(cell).collect()));
    }
    detail += &what_is_committed(status);
    let mut help = format!("once the cause is mended, carry on with: {resume_command}");
    let step = status.and_then(|status| status.steps.iter().find(|step| step.name == failure.step));
    if let Some(status) =
        status.filter(|_| step.is_some_and(|step| step.phase.is_some_and(|phase| phase != OnlinePhase::CleaningUp)))
    {
        help += &format!(
            "\nuntil then its triggers or constraints act on each write to the table; or take it all back with: rowmill forget {} --force",
            status.job
        );
    } else if failure.batch.is_some() {
        detail += "\nnot committed: that batch, and what comes after it";
        if matches!(failure.fault.kind, FaultKind::Data | FaultKind::Pipe) && !ways_on.is_undo {
            help += "\nadd --amend if you correct the job; \
                `on error skip rows up to N` in the step sets bad rows aside";
        }
    }
    if let Some(status) = status.filter(|_| ways_on.is_repeatable) {
        let values: Vec<_> = status.parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let with_values = if values.is_empty() { String::new() } else { format!(", with {}", values.join(", ")) };
        detail += &format!("\nthis is run {}{with_values}; no later run starts until it has finished", status.run);
        help += &format!("\nor end it where it stands, and start a new run, with: {resume_command} --abandon");
    }
    if let Some(offer) = ways_on.undo_offer() {
        help += &format!("\n{offer}");
    }
    CommandError::failed(Error::Refused(Refusal { message: failure.to_string(), detail, help }))
}

fn what_is_committed(status: Option<&JobStatus>) -> String {
    let Some(status) = status else { return "committed: every batch before this one".to_owned() };
    let parts: Vec<_> = status.steps.iter().filter_map(committed_part).collect();
    if parts.is_empty() { "committed: nothing".to_owned() } else { format!("committed: {}", parts.join("; ")) }
}

fn committed_part(step: &StepStatus) -> Option<String> {
    if step.state == State::Finished {
        return Some(format!("all of `{}`", step.name));
    }
    match step.phase {
        Some(OnlinePhase::CleaningUp) => {
            return Some(format!("the change of `{}`, which has yet to clean up", step.name));
        }
        Some(phase) => return Some(format!("the work of `{}` so far, which does not show yet ({phase})", step.name)),
        None => {}
    }
    if step.rows == 0 && step.chunks_done == 0 && step.partly_removed == 0 {
        return None;
    }
    let mut part = format!(
        "{} of `{}`, with {} of {} done",
        format::counted(step.rows, "row"),
        step.name,
        format::number(step.chunks_done),
        format::counted(step.chunks, "chunk")
    );
    if step.partly_removed > 0 {
        part += &format!(", and the removal of some children of {} more", format::counted(step.partly_removed, "row"));
    }
    Some(part)
}
