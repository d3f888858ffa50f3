//! Compares the job file with the run that it would continue.

use rowmill_compiler::dialect::Dialect;

use crate::base::{Error, Request};
use crate::db::Connection;
use crate::engine::SessionSettings;
use crate::records::chunks;
use crate::records::runs::{RunRecord, RunState};
use crate::records::steps::{StepKind, StepRecord, StepState};

/// Says whether anything has changed, and refuses a change that may not be made. Adds the steps that an amendment
/// starts over, or takes away.
pub fn review(
    connection: &mut dyn Connection,
    request: &Request,
    old: &RunRecord,
    new: &RunRecord,
    resets: &mut Vec<i64>,
    removals: &mut Vec<i64>,
) -> Result<bool, Error> {
    let dialect = request.job.dialect;
    let refuse = |message: String, help: &str| {
        Err(Error::differs(
            message,
            (&format!("run {}", old.number), &describe(dialect, old, None)),
            ("now", &describe(dialect, new, Some(old))),
            help,
        ))
    };
    let now = |step: &StepRecord| new.steps.iter().find(|other| other.id == step.id);
    let is_same = |step: &StepRecord| now(step).is_some_and(|now| same(dialect, step, now));
    let has_other_settings = old.settings != new.settings || has_other_session(old, new, request);
    if old.values == new.values
        && !has_other_settings
        && old.steps.len() == new.steps.len()
        && old.steps.iter().all(is_same)
    {
        return Ok(false);
    }
    let job = &old.job;
    if !request.options.amend {
        let what = match () {
            () if old.values != new.values => "values",
            () if has_other_settings => "settings",
            () => "SQL",
        };
        return match old.state {
            _ if request.options.redo.is_some() => refuse(
                format!("job `{job}` was run with other {what}"),
                "add --amend to redo the steps as they are now",
            ),
            RunState::Done => refuse(
                format!("job `{job}` has finished, with other {what}"),
                "run it anew with --again, or add steps to it with --amend",
            ),
            _ if what == "settings" => refuse(
                format!("job `{job}` was started with other settings"),
                "go back to those, which come from `setting` clauses, PGOPTIONS and other PG* variables, the URL and the role; \
                 or carry on under the new ones with --amend",
            ),
            _ => refuse(
                format!("job `{job}` was started with other {what}"),
                "go back to those, or carry on from the checkpoints with --amend",
            ),
        };
    }
    for step in old.steps.iter().filter(|step| !is_same(step) || has_other_settings) {
        let (name, is_redone) = (&step.name, resets.contains(&step.id));
        // Until its merge, an aggregate has changed nothing.
        let has_changed_rows = step.state == StepState::Started
            && step.kind != StepKind::Aggregate
            && chunks::has_progress(connection, step.id)?;
        let is_moving = step.state == StepState::Started && step.kind == StepKind::Move;
        // The digest of a time depends on the time zone.
        let has_digests = step.state != StepState::Done && !step.digested.is_empty() && dialect.is_postgres();
        match now(step) {
            Some(_) if has_digests && has_other_settings && has_changed_rows && !is_redone => {
                return refuse(
                    format!("step `{name}` has picked its rows under other settings"),
                    "go back to those, or give the run up with `rowmill forget --force`",
                );
            }
            Some(_) if has_digests && has_other_settings => resets.push(step.id),
            // Its partial aggregates were made under the old settings, and have changed nothing.
            Some(_) if step.state == StepState::Started && step.kind == StepKind::Aggregate => resets.push(step.id),
            _ if is_same(step) && !is_moving => {}
            _ if step.state == StepState::Done && !is_redone => {
                return refuse(
                    format!("step `{name}` has finished, so it cannot be amended"),
                    &format!("put it back, and correct its result in a new step; or add --redo {name}"),
                );
            }
            None if has_changed_rows || is_moving => {
                return refuse(
                    format!("step `{name}` has started, so it cannot be taken away"),
                    "put it back, or give the run up with `rowmill forget --force`",
                );
            }
            None => removals.push(step.id),
            Some(now) if (has_changed_rows || is_moving) && !is_redone => {
                if !dialect.same_tokens(&step.definition.rows, &now.definition.rows)
                    || (is_moving && places(old) != places(new))
                {
                    return refuse(
                        format!("step `{name}` has started, so its source, filter and destination cannot change"),
                        "put them back, or give the run up with `rowmill forget --force`",
                    );
                }
            }
            Some(_) => resets.push(step.id),
        }
    }
    Ok(true)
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

/// Whether a step of a run that is being resumed has other SQL than is stored.
pub fn is_amended(dialect: Dialect, old: &RunRecord, step: &StepRecord) -> bool {
    old.steps.iter().any(|stored| stored.id == step.id && !same(dialect, stored, step))
}

/// The settings that say where a move's destination is.
fn places(run: &RunRecord) -> Vec<&str> {
    run.settings.lines().filter(|line| line.starts_with("attach ") || line.starts_with("search path ")).collect()
}

fn same(dialect: Dialect, one: &StepRecord, other: &StepRecord) -> bool {
    dialect.same_tokens(&one.definition.rows, &other.definition.rows)
        && dialect.same_tokens(&one.definition.work, &other.definition.work)
}

/// A run as text to compare. A step that differs from its like in `model` only in layout is written as there.
fn describe(dialect: Dialect, run: &RunRecord, model: Option<&RunRecord>) -> String {
    let mut text: String = run.values.iter().map(|(name, value)| format!("param {name} = {value}\n")).collect();
    text += &run.settings;
    if model.is_none_or(|model| model.session.is_some()) {
        text.extend(run.session.clone());
    }
    for step in &run.steps {
        let like =
            model.and_then(|model| model.steps.iter().find(|other| other.id == step.id && same(dialect, step, other)));
        let definition = &like.unwrap_or(step).definition;
        text += &format!("step {}\n", step.name);
        text.extend(definition.rows.lines().chain(definition.work.lines()).map(|line| format!("  {line}\n")));
    }
    text
}
