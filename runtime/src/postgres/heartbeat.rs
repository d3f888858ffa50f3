//! Each live process keeps a row fresh in `rowmill_live`. It is for `status` and `tune` only: no work waits on it.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::base::Fault;
use crate::db::{Access, Connection, Setup, params};
use crate::engine::Engine;
use crate::engine::live::{Control, Heartbeat, LiveStatus};
use crate::records::{self, to_json};

pub const CREATE_TABLE: &str = "CREATE TABLE IF NOT EXISTS rowmill_live \
    (process BIGINT PRIMARY KEY, job TEXT NOT NULL, backend INTEGER, beat TIMESTAMPTZ, live TEXT, control TEXT)";
const INTERVAL: Duration = Duration::from_millis(250);
/// True of the live processes of the job `:1`. One that is killed takes its backend with it, but behind a pooler it
/// only stops its beats.
const IS_LIVE: &str =
    "job = :1 AND beat > clock_timestamp() - interval '3 seconds' AND backend IN (SELECT pid FROM pg_stat_activity)";

pub struct LiveRow {
    engine: Box<dyn Engine>,
    job: String,
    process: i64,
    /// Absent until the row has been added, and after any error.
    connection: Option<Box<dyn Connection>>,
    next_beat: Instant,
}

impl LiveRow {
    pub fn new(engine: Box<dyn Engine>, job: &str) -> Self {
        Self { engine, job: job.to_owned(), process: records::random_id(), connection: None, next_beat: Instant::now() }
    }

    fn connect_and_add_row(&self) -> Result<Box<dyn Connection>, Fault> {
        // A process that joins a paused job is paused too.
        let add_row = format!(
            "INSERT INTO rowmill_live (process, job, control) \
             VALUES (:2, :1, (SELECT control FROM rowmill_live WHERE {IS_LIVE} LIMIT 1)) ON CONFLICT DO NOTHING"
        );
        let mut connection = self.engine.connect(&Setup::default())?;
        connection.in_transaction(Access::Records, |connection| {
            connection
                .execute("DELETE FROM rowmill_live WHERE beat < clock_timestamp() - interval '1 hour'", params![])?;
            connection.execute(&add_row, params![&*self.job, self.process])
        })?;
        Ok(connection)
    }
}

impl Heartbeat for LiveRow {
    fn beat(&mut self, status: &LiveStatus) -> Option<Control> {
        if Instant::now() < self.next_beat {
            return None;
        }
        self.next_beat = Instant::now() + INTERVAL;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect_and_add_row().ok()?,
        };
        let sql = "SET LOCAL synchronous_commit = off; \
                   UPDATE rowmill_live SET backend = pg_backend_pid(), beat = clock_timestamp(), live = :2 \
                   WHERE process = :1 RETURNING control";
        // On an error, or if the row is gone, the next beat starts again.
        let Ok(Some(row)) = connection.row(sql, params![self.process, to_json(Some(status))]) else { return None };
        self.connection = Some(connection);
        serde_json::from_str(&row[0].text()?).ok()
    }
}

impl Drop for LiveRow {
    fn drop(&mut self) {
        if let Some(connection) = &mut self.connection {
            let _ = connection.execute("DELETE FROM rowmill_live WHERE process = :1", params![self.process]);
        }
    }
}

/// A column of JSON, for each live process of a job.
fn read_column<T: DeserializeOwned + Default>(
    connection: &mut dyn Connection,
    job: &str,
    column: &str,
) -> Result<Vec<T>, Fault> {
    if !connection.has_table("rowmill_live")? {
        return Ok(Vec::new());
    }
    let texts: Vec<Option<String>> =
        connection.column(&format!("SELECT {column} FROM rowmill_live WHERE {IS_LIVE}"), params![job])?;
    let parse = |json: Option<String>| json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    Ok(texts.into_iter().map(parse).collect())
}

pub fn read_statuses(connection: &mut dyn Connection, job: &str) -> Result<Vec<LiveStatus>, Fault> {
    read_column(connection, job, "live")
}

pub fn change_control(connection: &mut dyn Connection, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault> {
    connection.in_transaction(Access::Records, |connection| {
        let mut control = read_column(connection, job, "control")?.pop().unwrap_or_default();
        change(&mut control);
        connection
            .execute("UPDATE rowmill_live SET control = :2 WHERE job = :1", params![job, to_json(Some(&control))])?;
        Ok(())
    })
}
