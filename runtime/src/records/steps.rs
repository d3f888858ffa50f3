//! One row for each step of a run, and the tables that a step keeps while it is under way.

use rowmill_compiler::Definition;
use rowmill_compiler::key::Bound;
use rowmill_compiler::program::{Labour, Task};
use serde::{Deserialize, Serialize};

use super::{Fields, now, to_json, word};
use crate::engine::{Connection, params};
use crate::{Fault, FaultKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    #[default]
    Pending,
    /// Its chunks are planned.
    Started,
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// Not checked yet.
    #[default]
    Unknown,
    Once,
    Check,
    Each,
    Move,
    Aggregate,
    Pipe,
}

#[derive(Clone, Debug, Default)]
pub struct StepRecord {
    pub id: i64,
    pub name: String,
    pub waits_for: Vec<String>,
    pub kind: StepKind,
    pub definition: Definition,
    pub state: StepState,
    /// The order that its bounds are in.
    pub walk: Option<String>,
    pub witness: Option<String>,
    /// The columns that the digests of its saved rows cover.
    pub digested: Vec<String>,
    /// How far the saving of a pipe's groups has come.
    pub staged: Option<Bound>,
    /// Names its last batch that moved rows to another file.
    pub ticket: i64,
    pub gated: usize,
    /// The last skip that the step may end without.
    pub accepted: i64,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
}

impl StepKind {
    pub(crate) fn of(task: &Task) -> Option<Self> {
        Some(match task {
            Task::Finished | Task::Deferred(_) => return None,
            Task::Once(_) => Self::Once,
            Task::Check(_) => Self::Check,
            Task::Pass(pass) => match pass.labour {
                Labour::Statements(_) => Self::Each,
                Labour::Move(_) => Self::Move,
                Labour::Aggregate(_) => Self::Aggregate,
                Labour::Pipe(_) => Self::Pipe,
            },
        })
    }

    pub fn is_chunked(self) -> bool {
        !matches!(self, Self::Once | Self::Check)
    }
}

const COLUMNS: &str = "id, name, waits_for, kind, takes, does, state, walk, witness, digested, staged, ticket, gated, accepted, started_at, ended_at";

fn read(mut row: Fields) -> Result<StepRecord, Fault> {
    Ok(StepRecord {
        id: row.int(),
        name: row.text(),
        waits_for: row.json()?.unwrap_or_default(),
        kind: row.word()?,
        definition: Definition { rows: row.text(), work: row.text() },
        state: row.word()?,
        walk: row.maybe(),
        witness: row.maybe(),
        digested: row.json()?.unwrap_or_default(),
        staged: row.json()?,
        ticket: row.int(),
        gated: row.int() as usize,
        accepted: row.int(),
        started_at: row.maybe(),
        ended_at: row.maybe(),
    })
}

pub fn of_run(connection: &mut dyn Connection, job: &str, run: i64) -> Result<Vec<StepRecord>, Fault> {
    let rows = connection.rows(
        &format!("SELECT {COLUMNS} FROM rowmill_step WHERE job = :1 AND run = :2 ORDER BY place"),
        params![job, run],
    )?;
    rows.into_iter().map(Fields::of).map(read).collect()
}

fn gone() -> Fault {
    FaultKind::Fatal.fault("the records of this run have been removed")
}

pub fn load(connection: &mut dyn Connection, id: i64) -> Result<StepRecord, Fault> {
    read(Fields::of(
        connection.row(&format!("SELECT {COLUMNS} FROM rowmill_step WHERE id = :1"), params![id])?.ok_or_else(gone)?,
    ))
}

/// Locks a step for this transaction. Absent if another host has it.
pub fn claim(connection: &mut dyn Connection, id: i64) -> Result<Option<StepRecord>, Fault> {
    let sql = format!("SELECT {COLUMNS} FROM rowmill_step WHERE id = :1{}", connection.dialect().claim_lock());
    match connection.row(&sql, params![id])? {
        Some(row) => read(Fields::of(row)).map(Some),
        None => load(connection, id).map(|_| None),
    }
}

/// What each batch must know: the witness and the ticket.
pub fn guards(connection: &mut dyn Connection, id: i64) -> Result<(Option<String>, i64), Fault> {
    let mut row = Fields::of(
        connection.row("SELECT witness, ticket FROM rowmill_step WHERE id = :1", params![id])?.ok_or_else(gone)?,
    );
    Ok((row.maybe(), row.int()))
}

pub fn set_guards(connection: &mut dyn Connection, id: i64, witness: String, ticket: i64) -> Result<(), Fault> {
    connection
        .execute("UPDATE rowmill_step SET witness = :2, ticket = :3 WHERE id = :1", params![id, witness, ticket])
        .map(drop)
}

/// Stores what the job file says of a step, and leaves its progress as it is.
pub fn define(
    connection: &mut dyn Connection,
    job: &str,
    run: i64,
    place: usize,
    step: &StepRecord,
) -> Result<(), Fault> {
    let Definition { rows, work } = &step.definition;
    let values = params![
        step.id,
        job,
        run,
        &*step.name,
        place,
        to_json(Some(&step.waits_for)),
        word(step.kind),
        &**rows,
        &**work
    ];
    let update =
        "UPDATE rowmill_step SET name = :4, place = :5, waits_for = :6, kind = :7, takes = :8, does = :9 WHERE id = :1";
    let insert = "INSERT INTO rowmill_step (id, job, run, name, place, waits_for, kind, takes, does, state) VALUES (:1, :2, :3, :4, :5, :6, :7, :8, :9, 'pending')";
    if connection.execute(update, values)? == 0 {
        connection.execute(insert, values)?;
    }
    Ok(())
}

pub fn set_staged(
    connection: &mut dyn Connection,
    id: i64,
    staged: Option<&Bound>,
    digested: &Vec<String>,
) -> Result<(), Fault> {
    connection
        .execute(
            "UPDATE rowmill_step SET staged = :2, digested = :3 WHERE id = :1",
            params![id, to_json(staged), to_json(Some(digested))],
        )
        .map(drop)
}

pub fn start(connection: &mut dyn Connection, id: i64, walk: Option<String>, started_at: &str) -> Result<(), Fault> {
    connection
        .execute(
            "UPDATE rowmill_step SET state = 'started', walk = :2, started_at = :3 WHERE id = :1",
            params![id, walk, started_at],
        )
        .map(drop)
}

pub fn pass_gate(connection: &mut dyn Connection, id: i64, wave: usize) -> Result<(), Fault> {
    connection.execute("UPDATE rowmill_step SET gated = :2 WHERE id = :1 AND gated < :2", params![id, wave]).map(drop)
}

pub fn accept_skips(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    connection.execute("UPDATE rowmill_step SET accepted = coalesce((SELECT max(id) FROM rowmill_skip WHERE step = :1), accepted) WHERE id = :1", params![id]).map(drop)
}

pub fn finish(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    drop_tables(connection, id)?;
    connection
        .execute(
            "UPDATE rowmill_step SET state = 'done', witness = NULL, ended_at = :2 WHERE id = :1",
            params![id, now()],
        )
        .map(drop)
}

/// Makes it as if the step had never started. The ticket stays: copies in another file may still depend on it.
pub fn reset(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    drop_tables(connection, id)?;
    let step = "UPDATE rowmill_step SET state = 'pending', walk = NULL, witness = NULL, digested = NULL, staged = NULL, gated = 0, accepted = 0, started_at = NULL, ended_at = NULL WHERE id = :1";
    let statements = ["DELETE FROM rowmill_chunk WHERE step = :1", "DELETE FROM rowmill_skip WHERE step = :1", step];
    statements.iter().try_for_each(|sql| connection.execute(sql, params![id]).map(drop))
}

pub fn remove(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    reset(connection, id)?;
    connection.execute("DELETE FROM rowmill_step WHERE id = :1", params![id]).map(drop)
}

pub fn picks_table(id: i64) -> String {
    format!("rowmill_picks_{id:x}")
}

pub fn partials_table(id: i64) -> String {
    format!("rowmill_partials_{id:x}")
}

fn drop_tables(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    [picks_table(id), partials_table(id)]
        .iter()
        .try_for_each(|table| connection.execute(&format!("DROP TABLE IF EXISTS {table}"), params![]).map(drop))
}
