//! One row in `rowmill_run` for each run of a job.

use rowmill_compiler::job::params::Values;
use serde::{Deserialize, Serialize};

use super::encoding::{Record, now, read_all, read_one, to_json, to_name};
use super::format::Format;
use super::steps::{self, StepRecord};
use super::undo;
use crate::base::{Error, Fault};
use crate::db::{Connection, params};

/// For each job, with the one that is under way.
const RUNS_KEPT: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    /// Also that of a run that was killed.
    Running,
    Stopped,
    Failed,
    /// It went as far as it can, with rows or chunks skipped.
    Skipped,
    Done,
}

#[derive(Clone, Debug)]
pub struct RunRecord {
    pub job: String,
    pub number: i64,
    pub state: RunState,
    /// The job file with which the run was last started or resumed. Format 1 did not store it.
    pub job_text: Option<String>,
    /// Those of the job's parameters.
    pub values: Values,
    /// The job's own clauses that bear on its result, and on PostgreSQL the search path and the time zone.
    pub settings: String,
    /// A line for each other setting of the session that gives SQL its meaning. Format 1 did not store these.
    pub session: Option<String>,
    /// The step of a `--redo` that is under way, so that the same command carries on with it.
    pub redoing: Option<String>,
    /// Whether the job's saved changes are this run's, or those that it takes back; and none of them has been erased.
    pub has_saved_changes: bool,
    /// For an undo, the number of the run that it takes back.
    pub undoes: Option<i64>,
    /// Also the value of `:now`.
    pub started_at: String,
    pub ended_at: Option<String>,
    pub error: Option<String>,
    pub steps: Vec<StepRecord>,
}

impl RunRecord {
    /// Whether it is an undo that has nothing left to do, even if it was killed before it could say so.
    pub fn has_undone_all(&self) -> bool {
        self.undoes.is_some() && self.steps.iter().all(StepRecord::is_done)
    }

    /// Without its steps.
    fn read(row: Record) -> Result<Self, Fault> {
        Ok(Self {
            job: row.get("job")?,
            number: row.get("run")?,
            state: row.variant("state")?,
            job_text: row.get("job_text")?,
            values: row.json("parameters")?.unwrap_or_default(),
            settings: row.get("settings")?,
            session: row.get("session")?,
            redoing: row.get("redoing")?,
            has_saved_changes: row.get("has_saved_changes")?,
            undoes: row.get("undoes")?,
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
            error: row.get("error")?,
            steps: Vec::new(),
        })
    }
}

/// The names of the jobs that have runs, in order.
pub fn jobs(connection: &mut dyn Connection) -> Result<Vec<String>, Error> {
    if Format::read(connection)?.is_none() {
        return Ok(Vec::new());
    }
    Ok(read_all(connection, "SELECT DISTINCT job FROM rowmill_run ORDER BY job", params![], |row| row.get("job"))?)
}

/// The last run of a job, from records of any format.
pub fn last(connection: &mut dyn Connection, job: &str) -> Result<Option<RunRecord>, Error> {
    let Some(format) = Format::read(connection)? else { return Ok(None) };
    let added_columns = match format {
        Format::V1 => "NULL AS session, NULL AS job_text, 0 AS has_saved_changes, NULL AS undoes",
        Format::V2 => "session, job_text, has_saved_changes, undoes",
    };
    let sql = format!(
        "SELECT job, run, state, parameters, settings, redoing, started_at, ended_at, error, {added_columns} \
         FROM rowmill_run WHERE job = :1 ORDER BY run DESC LIMIT 1"
    );
    let Some(mut run) = read_one(connection, &sql, params![job], RunRecord::read)? else { return Ok(None) };
    run.steps = steps::of_run(connection, job, run.number, format)?;
    Ok(Some(run))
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
        run.session.clone(),
        run.job_text.clone(),
        u64::from(run.has_saved_changes),
        run.undoes
    ];
    let update = "UPDATE rowmill_run SET state = 'running', parameters = :3, settings = :4, redoing = :5, session = :7, \
                  job_text = :8, ended_at = NULL, error = NULL WHERE job = :1 AND run = :2";
    let insert = "INSERT INTO rowmill_run (job, run, state, parameters, settings, redoing, started_at, session, job_text, \
                  has_saved_changes, undoes) VALUES (:1, :2, 'running', :3, :4, :5, :6, :7, :8, :9, :10)";
    if connection.execute(update, values)? == 0 {
        connection.execute(insert, values)?;
    }
    Ok(())
}

/// Records how a run has ended. One that another process has finished stays so.
pub fn close(
    connection: &mut dyn Connection,
    run: &RunRecord,
    state: RunState,
    error: Option<String>,
) -> Result<(), Fault> {
    let sql = "UPDATE rowmill_run SET state = :3, ended_at = :4, error = :5, \
               redoing = CASE WHEN :3 <> 'done' THEN redoing END WHERE job = :1 AND run = :2 AND state <> 'done'";
    connection.execute(sql, params![&*run.job, run.number, to_name(state), now(), error])?;
    Ok(())
}

/// Removes a job's runs from before the last few. It takes on only so many at once, so that the lock is held briefly.
pub fn remove_old(connection: &mut dyn Connection, newest: &RunRecord) -> Result<(), Fault> {
    let job = &*newest.job;
    let sql = "SELECT run FROM rowmill_run WHERE job = :1 AND run <= :2 ORDER BY run LIMIT 100";
    for run in read_all::<i64>(connection, sql, params![job, newest.number - RUNS_KEPT], |row| row.get("run"))? {
        steps::remove_old(connection, job, run)?;
        connection.execute("DELETE FROM rowmill_run WHERE job = :1 AND run = :2", params![job, run])?;
    }
    Ok(())
}

/// Removes every run of a job with all that it owns, from records of any format.
pub fn remove_all(connection: &mut dyn Connection, job: &str) -> Result<(), Error> {
    let Some(format) = Format::read(connection)? else { return Ok(()) };
    for step in read_all(connection, "SELECT id FROM rowmill_step WHERE job = :1", params![job], |row| row.get("id"))? {
        steps::remove(connection, step, format)?;
    }
    if format != Format::V1 {
        undo::drop_all(connection, job)?;
    }
    connection.execute("DELETE FROM rowmill_run WHERE job = :1", params![job])?;
    Ok(())
}
