//! Each live process keeps a row fresh in `rowmill_live`. It is for `status` and `tune` only: no work waits on it.

use std::time::{Duration, Instant};

use super::Postgres;
use crate::base::Fault;
use crate::db::{Access, Connection, Setup, params};
use crate::engine::Engine;
use crate::engine::live::{Control, Heartbeat, LiveStatus};
use crate::records::{self, to_json};

const BEAT: Duration = Duration::from_millis(250);
pub const TABLE: &str = "CREATE TABLE IF NOT EXISTS rowmill_live (process BIGINT PRIMARY KEY, job TEXT NOT NULL, backend INTEGER, beat TIMESTAMPTZ, live TEXT, control TEXT)";
/// A process that is killed takes its backend with it, but behind a pooler it only falls silent.
const IS_LIVE: &str =
    "job = :1 AND beat > clock_timestamp() - interval '3 seconds' AND backend IN (SELECT pid FROM pg_stat_activity)";

pub struct Post {
    engine: Postgres,
    job: String,
    process: i64,
    connection: Option<Box<dyn Connection>>,
    next_beat: Instant,
}

impl Post {
    pub fn new(engine: Postgres, job: &str) -> Self {
        Self { engine, job: job.to_owned(), process: records::new_id(), connection: None, next_beat: Instant::now() }
    }

    fn join(&self) -> Result<Box<dyn Connection>, Fault> {
        let mut connection = self.engine.connect(&Setup::default())?;
        connection.within(Access::Records, |connection| {
            let values = params![&*self.job, self.process];
            connection.execute("DELETE FROM rowmill_live WHERE beat < clock_timestamp() - interval '1 hour'", values)?;
            // One that joins a paused job is paused too.
            let control = format!("SELECT control FROM rowmill_live WHERE {IS_LIVE} LIMIT 1");
            connection.execute(&format!("INSERT INTO rowmill_live (process, job, control) VALUES (:2, :1, ({control})) ON CONFLICT DO NOTHING"), values)
        })?;
        Ok(connection)
    }
}

impl Heartbeat for Post {
    fn exchange(&mut self, live: &LiveStatus) -> Option<Control> {
        (Instant::now() >= self.next_beat).then(|| self.next_beat = Instant::now() + BEAT)?;
        let mut connection = self.connection.take().or_else(|| self.join().ok())?;
        let sql = "SET LOCAL synchronous_commit = off; UPDATE rowmill_live SET backend = pg_backend_pid(), beat = clock_timestamp(), live = :2 WHERE process = :1 RETURNING control";
        let row = connection.row(sql, params![self.process, to_json(Some(live))]).ok()??;
        self.connection = Some(connection);
        serde_json::from_str(&row[0].text()?).ok()
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        if let Some(connection) = &mut self.connection {
            let _ = connection.execute("DELETE FROM rowmill_live WHERE process = :1", params![self.process]);
        }
    }
}

fn column<T: serde::de::DeserializeOwned + Default>(
    connection: &mut dyn Connection,
    job: &str,
    name: &str,
) -> Result<Vec<T>, Fault> {
    let rows = if connection.has_table("rowmill_live")? {
        connection.rows(&format!("SELECT {name} FROM rowmill_live WHERE {IS_LIVE}"), params![job])?
    } else {
        Vec::new()
    };
    Ok(rows
        .iter()
        .map(|row| row[0].text().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
        .collect())
}

pub fn read(connection: &mut dyn Connection, job: &str) -> Result<Vec<LiveStatus>, Fault> {
    column(connection, job, "live")
}

pub fn steer(connection: &mut dyn Connection, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault> {
    connection.within(Access::Records, |connection| {
        let mut control = column(connection, job, "control")?.pop().unwrap_or_default();
        change(&mut control);
        connection
            .execute("UPDATE rowmill_live SET control = :2 WHERE job = :1", params![job, to_json(Some(&control))])
            .map(drop)
    })
}
