//! One row for each run of a job.

use rowmill_compiler::job::params::Values;
use serde::{Deserialize, Serialize};

use super::steps::{self, StepRecord};
use super::{Fields, now, to_json, word};
use crate::base::{Error, Fault};
use crate::db::{Connection, params};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    /// Or killed.
    Running,
    Stopped,
    Failed,
    Skipped,
    Done,
}

#[derive(Clone, Debug)]
pub struct RunRecord {
    pub job: String,
    pub number: i64,
    pub state: RunState,
    pub values: Values,
    /// The job's own clauses that bear on its result, and on PostgreSQL the search path and the time zone.
    pub settings: String,
    /// A line for each other setting of the session that gives SQL its meaning. Format 1 did not store these.
    pub session: Option<String>,
    /// The step of a `--redo` that is under way, so that the same command carries on with it.
    pub redoing: Option<String>,
    /// Also the value of `:now`.
    pub started_at: String,
    pub ended_at: Option<String>,
    pub error: Option<String>,
    pub steps: Vec<StepRecord>,
}

pub fn jobs(connection: &mut dyn Connection) -> Result<Vec<String>, Error> {
    let rows = if super::format(connection)?.is_some() {
        connection.rows("SELECT DISTINCT job FROM rowmill_run ORDER BY job", params![])?
    } else {
        Vec::new()
    };
    Ok(rows.into_iter().map(|row| Fields::of(row).text()).collect())
}

pub fn last(connection: &mut dyn Connection, job: &str) -> Result<Option<RunRecord>, Error> {
    let Some(format) = super::format(connection)? else { return Ok(None) };
    let session = if format == 1 { "NULL" } else { "session" };
    let sql = format!(
        "SELECT run, state, parameters, settings, {session}, redoing, started_at, ended_at, error \
         FROM rowmill_run WHERE job = :1 ORDER BY run DESC LIMIT 1"
    );
    let Some(mut row) = connection.row(&sql, params![job])?.map(Fields::of) else { return Ok(None) };
    let number = row.int();
    Ok(Some(RunRecord {
        job: job.to_owned(),
        number,
        state: row.word()?,
        values: row.json()?.unwrap_or_default(),
        settings: row.text(),
        session: row.maybe(),
        redoing: row.maybe(),
        started_at: row.text(),
        ended_at: row.maybe(),
        error: row.maybe(),
        steps: steps::of_run(connection, job, number, format)?,
    }))
}

/// Records a run as running, without its steps.
pub fn open(connection: &mut dyn Connection, run: &RunRecord) -> Result<(), Fault> {
    let values = params![
        &*run.job,
        run.number,
        to_json(Some(&run.values)),
        &*run.settings,
        run.redoing.clone(),
        &*run.started_at,
        run.session.clone()
    ];
    let update = "UPDATE rowmill_run SET state = 'running', parameters = :3, settings = :4, session = :7, redoing = :5, ended_at = NULL, error = NULL WHERE job = :1 AND run = :2";
    if connection.execute(update, values)? == 0 {
        let insert = "INSERT INTO rowmill_run (job, run, state, parameters, settings, redoing, started_at, session) \
                      VALUES (:1, :2, 'running', :3, :4, :5, :6, :7)";
        connection.execute(insert, values)?;
    }
    Ok(())
}

/// A run that another host has finished stays so.
pub fn close(
    connection: &mut dyn Connection,
    job: &str,
    number: i64,
    state: RunState,
    error: Option<String>,
) -> Result<(), Fault> {
    let sql = "UPDATE rowmill_run SET state = :3, ended_at = :4, error = :5, redoing = CASE WHEN :3 <> 'done' THEN redoing END WHERE job = :1 AND run = :2 AND state <> 'done'";
    connection.execute(sql, params![job, number, word(state), now(), error]).map(drop)
}

/// Removes every run of a job.
pub fn remove(connection: &mut dyn Connection, job: &str) -> Result<(), Fault> {
    for row in connection.rows("SELECT id FROM rowmill_step WHERE job = :1", params![job])? {
        steps::remove(connection, Fields::of(row).int())?;
    }
    connection.execute("DELETE FROM rowmill_run WHERE job = :1", params![job]).map(drop)
}
