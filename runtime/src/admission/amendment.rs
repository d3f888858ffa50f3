//! Compares the job file with the run that it would continue, and decides what `--amend` may change.

use rowmill_compiler::Program;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::program::StepProgress;

use crate::base::{Error, Request};
use crate::db::Connection;
use crate::engine::SessionSettings;
use crate::records::runs::{RunRecord, RunState};
use crate::records::steps::{StepKind, StepRecord, StepState};
use crate::records::{self, StepId, chunks};
use crate::steps;

const PUT_BACK_OR_FORGET: &str = "back, or give the run up with `rowmill forget --force`";

/// What a `--redo` or an amendment does to the stored steps.
pub struct StepChanges {
    /// Those to start over.
    pub resets: Vec<StepId>,
    /// Those that the job no longer has.
    pub removals: Vec<StepId>,
}

/// What an amendment does to one stored step.
enum Effect {
    Keep,
    Reset,
    Remove,
}

/// A stored run, and the run that would continue it.
struct Comparison<'a> {
    dialect: Dialect,
    old: &'a RunRecord,
    new: &'a RunRecord,
    has_other_settings: bool,
}

/// Says whether anything has changed, and refuses a change that may not be made. Adds to `changes` the steps that an
/// amendment starts over or takes away.
pub fn review(
    connection: &mut dyn Connection,
    request: &Request,
    old: &RunRecord,
    new: &RunRecord,
    changes: &mut StepChanges,
) -> Result<bool, Error> {
    let has_other_settings = old.settings != new.settings || has_other_session(old, new, request);
    let comparison = Comparison { dialect: request.job.dialect, old, new, has_other_settings };
    let has_same_steps =
        old.steps.len() == new.steps.len() && old.steps.iter().all(|step| comparison.is_unchanged(step));
    if has_same_steps && old.values == new.values && !has_other_settings {
        return Ok(false);
    }
    if !request.options.amend {
        return Err(comparison.refuse_without_amend(request));
    }
    for step in old.steps.iter().filter(|step| has_other_settings || !comparison.is_unchanged(step)) {
        let has_changed_rows = step.state == StepState::Started
            && !step.kind.changes_rows_at_end()
            && chunks::has_progress(connection, step.id)?;
        match comparison.effect_on(step, has_changed_rows, changes.resets.contains(&step.id))? {
            Effect::Keep => {}
            Effect::Reset => changes.resets.push(step.id),
            Effect::Remove => changes.removals.push(step.id),
        }
    }
    Ok(true)
}

impl Comparison<'_> {
    /// The step of the new run that continues a stored one.
    fn continuation(&self, stored: &StepRecord) -> Option<&StepRecord> {
        self.new.steps.iter().find(|step| step.id == stored.id)
    }

    fn is_unchanged(&self, stored: &StepRecord) -> bool {
        self.continuation(stored).is_some_and(|now| has_same_sql(self.dialect, stored, now))
    }

    /// A refusal that shows what has changed.
    fn refusal(&self, message: String, help: &str) -> Error {
        let old = describe(self.dialect, self.old, None);
        let new = describe(self.dialect, self.new, Some(self.old));
        Error::differs(message, (&format!("run {}", self.old.number), &old), ("now", &new), help)
    }

    fn refuse_without_amend(&self, request: &Request) -> Error {
        let job = &self.old.job;
        let has_other_values = self.old.values != self.new.values;
        let what = match (has_other_values, self.has_other_settings) {
            (true, _) => "values",
            (false, true) => "settings",
            (false, false) => "SQL",
        };
        if request.options.redo.is_some() {
            let help = "add --amend to redo the steps as they are now";
            return self.refusal(format!("job `{job}` was run with other {what}"), help);
        }
        if self.old.state == RunState::Done {
            let help = "run it anew with --again, or add steps to it with --amend";
            return self.refusal(format!("job `{job}` has finished, with other {what}"), help);
        }
        let help = if self.has_other_settings && !has_other_values {
            "go back to those, which come from `setting` clauses, PGOPTIONS and other PG* variables, the URL and the role; \
             or carry on under the new ones with --amend"
        } else {
            "go back to those, or carry on from the checkpoints with --amend"
        };
        self.refusal(format!("job `{job}` was started with other {what}"), help)
    }

    /// For a stored step whose SQL or settings have changed.
    fn effect_on(&self, step: &StepRecord, has_changed_rows: bool, is_redone: bool) -> Result<Effect, Error> {
        let name = &step.name;
        let now = self.continuation(step);
        let is_started = step.state == StepState::Started;
        let has_digests = !step.is_done() && !step.digested_columns.is_empty();
        if now.is_some() && has_digests && self.has_other_settings && self.dialect.digests_depend_on_settings() {
            if has_changed_rows && !is_redone {
                let help = "go back to those, or give the run up with `rowmill forget --force`";
                return Err(self.refusal(format!("step `{name}` has picked its rows under other settings"), help));
            }
            return Ok(Effect::Reset);
        }
        if step.progress() == StepProgress::Switched {
            if self.is_unchanged(step) {
                return Ok(Effect::Keep);
            }
            let help = "put it back, and correct its result in a new step";
            return Err(self.refusal(format!("step `{name}` has made its change, so it cannot be amended"), help));
        }
        // What its batches have prepared was made the old way, and has changed nothing.
        if now.is_some() && is_started && step.kind.changes_rows_at_end() {
            return Ok(Effect::Reset);
        }
        let has_destination = is_started && step.kind.has_destination();
        if self.is_unchanged(step) && !has_destination {
            return Ok(Effect::Keep);
        }
        if step.is_done() && !is_redone {
            let help = format!("put it back, and correct its result in a new step; or add --redo {name}");
            return Err(self.refusal(format!("step `{name}` has finished, so it cannot be amended"), &help));
        }
        let must_carry_on = has_changed_rows || has_destination;
        match now {
            None if must_carry_on => {
                let help = format!("put it {PUT_BACK_OR_FORGET}");
                Err(self.refusal(format!("step `{name}` has started, so it cannot be taken away"), &help))
            }
            None => Ok(Effect::Remove),
            Some(now) if must_carry_on && !is_redone => {
                let has_same_rows = self.dialect.same_tokens(&step.definition.rows, &now.definition.rows);
                if !has_same_rows || (has_destination && location_settings(self.old) != location_settings(self.new)) {
                    let message =
                        format!("step `{name}` has started, so its source, filter and destination cannot change");
                    return Err(self.refusal(message, &format!("put them {PUT_BACK_OR_FORGET}")));
                }
                Ok(Effect::Keep)
            }
            Some(_) => Ok(Effect::Reset),
        }
    }
}

/// Starts over the steps that are reset, and gives those and the amended ones a new revision.
pub fn revise_steps(dialect: Dialect, old: &RunRecord, new: &mut RunRecord, changes: &StepChanges) {
    for step in &mut new.steps {
        let is_reset = changes.resets.contains(&step.id);
        if is_reset {
            step.start_over();
        }
        if is_reset || old.steps.iter().any(|stored| stored.id == step.id && !has_same_sql(dialect, stored, step)) {
            step.revision = records::random_id();
        }
    }
}

/// Gives each step of a run the kind that it has been compiled to.
pub fn set_step_kinds(run: &mut RunRecord, program: &Program) -> Result<(), Error> {
    for (record, step) in run.steps.iter_mut().zip(&program.steps) {
        let Some(kind) = steps::kind(step) else { continue };
        if record.state == StepState::Started && kind == StepKind::Aggregate && record.kind != kind {
            return Err(Error::refused(
                format!("step `{}` has changed rows already, and cannot become an aggregate", step.name),
                "give the new statement a step of its own",
            ));
        }
        if record.state == StepState::Started && (kind == StepKind::RollUp) != (record.kind == StepKind::RollUp) {
            return Err(Error::refused(
                format!(
                    "step `{}` has started, so it cannot begin or cease to roll up the rows that it deletes",
                    step.name
                ),
                "put it back, and give the new statements a step of their own",
            ));
        }
        record.kind = kind;
    }
    Ok(())
}

/// Format 1 did not store these settings, so they are taken to have been today's. A job that has finished is another
/// one under another role or `app.tenant`, but not under another format for dates.
fn has_other_session(old: &RunRecord, new: &RunRecord, request: &Request) -> bool {
    let (Some(stored), Some(now)) = (&old.session, &new.session) else { return false };
    if old.state == RunState::Done && request.options.redo.is_none() {
        return SessionSettings::of_application(stored).ne(SessionSettings::of_application(now));
    }
    stored != now
}

/// The settings that say where a move's destination is.
fn location_settings(run: &RunRecord) -> Vec<&str> {
    run.settings.lines().filter(|line| line.starts_with("attach ") || line.starts_with("search path ")).collect()
}

fn has_same_sql(dialect: Dialect, one: &StepRecord, other: &StepRecord) -> bool {
    dialect.same_tokens(&one.definition.rows, &other.definition.rows)
        && dialect.same_tokens(&one.definition.work, &other.definition.work)
}

/// A run as text, for a diff from the `old` one. A step that differs from the old one only in layout is written as that.
fn describe(dialect: Dialect, run: &RunRecord, old: Option<&RunRecord>) -> String {
    let mut text: String = run.values.iter().map(|(name, value)| format!("param {name} = {value}\n")).collect();
    text += &run.settings;
    if let Some(session) = &run.session
        && old.is_none_or(|old| old.session.is_some())
    {
        text += session;
    }
    for step in &run.steps {
        let is_same = |other: &&StepRecord| other.id == step.id && has_same_sql(dialect, step, other);
        let definition = &old.and_then(|old| old.steps.iter().find(is_same)).unwrap_or(step).definition;
        text += &format!("step {}\n", step.name);
        for line in definition.rows.lines().chain(definition.work.lines()) {
            text += &format!("  {line}\n");
        }
    }
    text
}
