//! A connection to the server, as text in and text out.

mod connect;

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use postgres::error::{DbError, Severity, SqlState};
use postgres::{Client, SimpleQueryMessage};
use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;

use self::connect::Connected;
use super::address::Address;
use crate::base::suspension::{self, LockGuard};
use crate::base::{Fault, FaultKind, ResultSet};
use crate::db::{Notice, NoticeSink};

pub struct Session {
    client: Client,
    /// Statements that go out with the next one, to save a round trip each.
    queued: Vec<String>,
    interrupt: Arc<AtomicBool>,
    /// Present while it may hold locks that the application needs.
    lock_guard: Option<LockGuard>,
    has_lock_guard: Arc<AtomicBool>,
    has_failed: bool,
    warning_count: Arc<AtomicUsize>,
    pub address: Address,
    /// Dropping it ends the thread that cancels a statement on an interrupt, or for a suspension.
    _canceller: Sender<()>,
}

/// What the server has answered to some statements.
#[derive(Default)]
pub struct Response {
    pub result: ResultSet,
    /// The number of rows that they changed.
    pub changed: u64,
}

impl Session {
    pub fn open(address: &Address, interrupt: Arc<AtomicBool>, notices: Option<NoticeSink>) -> Result<Self, Fault> {
        let mut address = address.clone();
        let warning_count = Arc::<AtomicUsize>::default();
        let counted = warning_count.clone();
        address.config.notice_callback(move |notice| {
            counted.fetch_add(usize::from(notice.parsed_severity() == Some(Severity::Warning)), Relaxed);
            if let Some(sink) = &notices {
                pass_on(&notice, sink);
            }
        });
        let Connected { client, handshake } =
            connect::connect(&address).map_err(|reason| FaultKind::Transient.fault(reason))?;
        let (canceller, closed) = mpsc::channel();
        let token = client.cancel_token();
        let has_lock_guard = Arc::<AtomicBool>::default();
        let is_interrupted = interrupt.clone();
        let holds_locks = has_lock_guard.clone();
        std::thread::spawn(move || {
            while closed.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                if is_interrupted.load(Relaxed) || (suspension::is_requested() && holds_locks.load(Relaxed)) {
                    let _ = token.cancel_query(handshake.clone());
                }
            }
        });
        let settings = address.session.clone();
        let mut session = Self {
            client,
            queued: Vec::new(),
            interrupt,
            lock_guard: None,
            has_lock_guard,
            has_failed: false,
            warning_count,
            address,
            _canceller: canceller,
        };
        for (name, value) in &settings {
            session.send(&format!("SET {name} = {}", Dialect::Postgres.string(value)))?;
        }
        Ok(session)
    }

    /// Whether any statement has failed.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// How many warnings the server has sent so far.
    pub fn warning_count(&self) -> usize {
        self.warning_count.load(Relaxed)
    }

    /// While it does, its statements are cancelled for a suspension, which then waits until it no longer does.
    pub fn set_holds_locks(&mut self, holds_locks: bool) {
        self.has_lock_guard.store(holds_locks, Relaxed);
        self.lock_guard = if holds_locks { Some(self.lock_guard.take().unwrap_or_else(LockGuard::new)) } else { None };
    }

    /// Has a statement go out with the next one.
    pub fn queue(&mut self, statement: impl Into<String>) {
        self.queued.push(statement.into());
    }

    pub fn queue_all<S: Into<String>>(&mut self, statements: impl IntoIterator<Item = S>) {
        self.queued.extend(statements.into_iter().map(S::into));
    }

    pub fn clear_queue(&mut self) {
        self.queued.clear();
    }

    /// As [`send`](Self::send), with the driver's own error.
    pub fn try_send(&mut self, sql: &str) -> Result<Response, postgres::Error> {
        let mut queued_left = self.queued.len();
        let mut text: String = self.queued.drain(..).map(|statement| statement + ";\n").collect();
        text += sql;
        let messages = self.client.simple_query(&text);
        self.has_failed |= messages.is_err();
        let mut response = Response::default();
        let mut is_query = false;
        for message in messages? {
            match message {
                // What the queued statements answer is dropped.
                SimpleQueryMessage::CommandComplete(_) if queued_left > 0 => queued_left -= 1,
                _ if queued_left > 0 => {}
                SimpleQueryMessage::RowDescription(columns) => {
                    response.result.columns = columns.iter().map(|column| column.name().to_owned()).collect();
                    is_query = true;
                }
                SimpleQueryMessage::Row(row) => {
                    let values = (0..row.len()).map(|column| row.try_get(column).map(Value::from));
                    response.result.rows.push(values.collect::<Result<_, _>>()?);
                }
                SimpleQueryMessage::CommandComplete(_) if is_query => is_query = false,
                SimpleQueryMessage::CommandComplete(rows) => response.changed += rows,
                _ => {}
            }
        }
        Ok(response)
    }

    /// Has the server parse a statement, which it does not run.
    pub fn try_parse(&mut self, sql: &str) -> Result<(), postgres::Error> {
        let parsed = self.client.prepare(sql);
        self.has_failed |= parsed.is_err();
        parsed.map(drop)
    }

    /// Runs the queued statements, and then `sql`.
    pub fn send(&mut self, sql: &str) -> Result<Response, Fault> {
        if sql.contains('\0') {
            return Err(FaultKind::Data.fault("PostgreSQL's text cannot hold a NUL character"));
        }
        self.try_send(sql).map_err(|error| match fault_kind(&error) {
            FaultKind::TooLong if self.interrupt.load(Relaxed) => Fault::stopped(),
            FaultKind::TooLong if suspension::is_requested() => suspension::fault(),
            kind => kind.fault(message(&error)),
        })
    }
}

fn pass_on(notice: &DbError, sink: &NoticeSink) {
    // Those about rowmill's own statements would tell the user nothing.
    if notice.message().contains("rowmill_") || *notice.code() == SqlState::NO_ACTIVE_SQL_TRANSACTION {
        return;
    }
    let is_warning = notice.parsed_severity() == Some(Severity::Warning);
    sink(Notice { is_warning, message: format!("the server says: {}", with_detail(notice)) });
}

fn with_detail(error: &DbError) -> String {
    match error.detail() {
        Some(detail) => format!("{} ({})", error.message(), detail.trim_end_matches('.')),
        None => error.message().to_owned(),
    }
}

fn fault_kind(error: &postgres::Error) -> FaultKind {
    // An error with no code is one of the connection.
    let Some(code) = error.code() else { return FaultKind::Transient };
    match *code {
        SqlState::QUERY_CANCELED => FaultKind::TooLong,
        SqlState::LOCK_NOT_AVAILABLE => FaultKind::Busy,
        SqlState::READ_ONLY_SQL_TRANSACTION | SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT => FaultKind::Transient,
        _ => match &code.code()[..2] {
            // The connection, a rollback by the server, resources, an operator, and the system.
            "08" | "40" | "53" | "57" | "58" => FaultKind::Transient,
            // Cardinality, data, constraints, triggers, routines, check options, and PL/pgSQL's `RAISE`.
            "21" | "22" | "23" | "27" | "2F" | "38" | "39" | "44" | "P0" => FaultKind::Data,
            _ => FaultKind::Fatal,
        },
    }
}

fn message(error: &postgres::Error) -> String {
    if let Some(error) = error.as_db_error() {
        return with_detail(error);
    }
    match error.source() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}
