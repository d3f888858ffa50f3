//! A connection to the server, as text in and text out.

mod connect;

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use postgres::{Client, SimpleQueryMessage};
use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;

use self::connect::Connected;
use super::address::Address;
use crate::base::{Fault, FaultKind, ResultSet};

pub struct Session {
    client: Client,
    /// Statements that go out with the next one, to save a round trip each.
    queued: Vec<String>,
    interrupt: Arc<AtomicBool>,
    has_failed: bool,
    /// Dropping it ends the thread that cancels a statement on an interrupt.
    _watch: Sender<()>,
}

impl Session {
    pub fn open(address: &Address, interrupt: Arc<AtomicBool>) -> Result<Self, Fault> {
        let Connected { client, handshake } =
            connect::connect(address).map_err(|reason| FaultKind::Transient.fault(reason))?;
        let (watch, gone) = mpsc::channel();
        let token = client.cancel_token();
        let flag = interrupt.clone();
        std::thread::spawn(move || {
            while gone.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                if flag.load(Relaxed) {
                    let _ = token.cancel_query(handshake.clone());
                }
            }
        });
        let mut session = Self { client, queued: Vec::new(), interrupt, has_failed: false, _watch: watch };
        for (name, value) in &address.session {
            session.send(&format!("SET {name} = {}", Dialect::Postgres.string(value)))?;
        }
        Ok(session)
    }

    /// Whether any statement has.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn queue(&mut self, statement: impl Into<String>) {
        self.queued.push(statement.into());
    }

    pub fn clear_queue(&mut self) {
        self.queued.clear();
    }

    /// The rows that some statements give, and the number that they change.
    pub fn try_send(&mut self, sql: &str) -> Result<(ResultSet, u64), postgres::Error> {
        let mut unanswered = self.queued.len();
        let text: String = self.queued.drain(..).map(|statement| statement + ";\n").chain([sql.to_owned()]).collect();
        let (mut grid, mut changed, mut is_query) = (ResultSet::default(), 0, false);
        for message in self.client.simple_query(&text).inspect_err(|_| self.has_failed = true)? {
            match message {
                SimpleQueryMessage::CommandComplete(_) if unanswered > 0 => unanswered -= 1,
                _ if unanswered > 0 => {}
                SimpleQueryMessage::RowDescription(columns) => {
                    (grid.columns, is_query) = (columns.iter().map(|column| column.name().to_owned()).collect(), true)
                }
                SimpleQueryMessage::Row(row) => grid
                    .rows
                    .push((0..row.len()).map(|column| row.try_get(column).map(Value::from)).collect::<Result<_, _>>()?),
                SimpleQueryMessage::CommandComplete(rows) if !std::mem::take(&mut is_query) => changed += rows,
                _ => {}
            }
        }
        Ok((grid, changed))
    }

    pub fn send(&mut self, sql: &str) -> Result<(ResultSet, u64), Fault> {
        if sql.contains('\0') {
            return Err(FaultKind::Data.fault("PostgreSQL's text cannot hold a NUL character"));
        }
        self.try_send(sql).map_err(|error| {
            let code = error.code().map_or("08", |code| code.code());
            let kind = match (code, &code[..2]) {
                ("57014", _) if self.interrupt.load(Relaxed) => return Fault::stopped(),
                ("57014", _) => FaultKind::TooLong,
                ("55P03", _) => FaultKind::Busy,
                ("25006" | "25P03", _) | (_, "08" | "40" | "53" | "57" | "58") => FaultKind::Transient,
                (_, "21" | "22" | "23" | "27" | "2F" | "38" | "39" | "44" | "P0") => FaultKind::Data,
                _ => FaultKind::Fatal,
            };
            kind.fault(message(&error))
        })
    }
}

fn message(error: &postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.detail().map_or(error.message().to_owned(), |detail| {
            format!("{} ({})", error.message(), detail.trim_end_matches('.'))
        }),
        (_, Some(cause)) => format!("{error}: {cause}"),
        _ => error.to_string(),
    }
}
