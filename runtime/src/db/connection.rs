//! What an engine's connection must do, and the shorthands that are built on that.

use std::ops::ControlFlow;
use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::TempTable;

use super::row::convert;
use super::{Access, Cluster, FromValue, Params, Row};
use crate::base::Fault;

/// How long a transaction holds its locks where nothing else is known: long enough for the commit's cost not to count.
pub const DEFAULT_HOLD: Duration = Duration::from_millis(45);

/// About the most that a batch should write or keep in memory, unless it has only one row.
pub const BATCH_BYTES: u64 = 32 << 20;

/// Takes each row of a statement, until it breaks.
pub type RowHandler<'a> = &'a mut dyn FnMut(Row) -> ControlFlow<()>;

#[derive(Clone)]
pub struct ResultColumn {
    pub name: String,
    /// PostgreSQL's values are all text, and the type tells how to read them. It is empty on SQLite.
    pub type_name: String,
}

pub trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// Runs a statement, and gives the number of rows that it changed directly.
    fn run(&mut self, sql: &str, params: &dyn Params, on_row: RowHandler) -> Result<u64, Fault>;

    /// Runs some statements in turn for each set of values, and gives the number of rows changed.
    fn execute_many(
        &mut self,
        statements: &[String],
        values: &mut dyn Iterator<Item = &dyn Params>,
    ) -> Result<u64, Fault>;

    /// `table` may be followed by its columns in parentheses.
    fn insert(&mut self, table: &str, rows: &[Vec<Value>]) -> Result<(), Fault>;

    fn describe(&mut self, query: &str) -> Result<Vec<ResultColumn>, Fault>;

    /// Whether there is such a table in the schema that holds the records.
    fn has_table(&mut self, name: &str) -> Result<bool, Fault>;

    /// Makes sure that a temporary table exists and is empty, for this transaction.
    fn reset_temp_table(&mut self, table: &TempTable) -> Result<(), Fault>;

    /// Only [`Transaction`](super::Transaction) calls this and the next two.
    fn begin(&mut self, access: Access) -> Result<(), Fault>;

    /// Fails, and does not commit, if the transaction has already ended by itself.
    fn commit(&mut self) -> Result<(), Fault>;

    fn rollback(&mut self);

    /// Goes back to a savepoint of the open transaction, even after a statement has failed.
    fn roll_back_to(&mut self, savepoint: &str) -> Result<(), Fault>;

    /// Fails if the open transaction has broken a constraint that is only checked at its commit.
    fn check_deferred_constraints(&mut self) -> Result<(), Fault>;

    /// The statements of this transaction fail as `TooLong` once this much time has passed, or sooner if it has grown
    /// too big or is in another's way.
    fn set_time_limit(&mut self, limit: Option<Duration>);

    /// How long a transaction should hold its locks, unless the job says. With `has_time_limit`, it has a time limit,
    /// and little is lost if it is rolled back early for another writer.
    fn default_hold(&self, has_time_limit: bool) -> Duration;

    /// What its last write transaction wrote, or 0 if only a server knows.
    fn bytes_written(&self) -> u64;

    /// If so, reads must be as short as batches.
    fn readers_block_writers(&self) -> bool;

    /// Absent for a database that runs inside this process.
    fn server_session(&mut self) -> Option<&mut dyn ServerSession>;
}

/// What only a connection to a server has: roles, output formats, and a server that watches its clients.
pub trait ServerSession {
    /// Whether the session's own formats for values lose nothing, and are the same in every session.
    fn has_exact_output(&mut self) -> Result<bool, Fault>;

    /// Has queries give their rows, and other statements compute, in such formats. Gives the choice that held before.
    fn use_exact_output(&mut self, is_exact: bool) -> bool;

    /// The role that the job has asked for with `setting role`.
    fn job_role(&self) -> Option<String>;

    /// Has statements run as the role that logged in, and not as the job's.
    fn use_login_role(&mut self, is_login_role: bool);

    /// Whether the open transaction may stay idle for long, from its next statement on. If not, the server takes this
    /// process for dead, and frees its locks.
    fn allow_idle_transaction(&mut self, is_allowed: bool);

    /// Lets the open transaction's commit return before it is on the disk. A crash of the server may then undo it, along
    /// with all that came after it.
    fn commit_without_waiting(&mut self);

    /// Has all the statements of the next transaction that writes see the database as its first does.
    fn use_one_snapshot(&mut self);

    /// Lets the open transaction's statements take any time. It is for those that cannot be cut up, and keep no writer out.
    fn lift_time_limit(&mut self);

    /// Gathers statistics on a table of rowmill's own that has just been filled.
    fn analyze(&mut self, table: &str) -> Result<(), Fault>;

    /// Absent unless the server is a node of a cluster.
    fn cluster(&mut self) -> Result<Option<&mut dyn Cluster>, Fault>;
}

impl dyn Connection + '_ {
    /// Runs a statement, and gives the number of rows that it changed directly.
    pub fn execute(&mut self, sql: &str, params: &dyn Params) -> Result<u64, Fault> {
        self.run(sql, params, &mut |_| ControlFlow::Continue(()))
    }

    /// Runs statements that have no parameters, in turn.
    pub fn execute_all<S: AsRef<str>>(&mut self, statements: impl IntoIterator<Item = S>) -> Result<(), Fault> {
        for sql in statements {
            self.execute(sql.as_ref(), &Vec::new())?;
        }
        Ok(())
    }

    pub fn for_each_row(
        &mut self,
        sql: &str,
        params: &dyn Params,
        mut on_row: impl FnMut(&[Value]),
    ) -> Result<(), Fault> {
        self.run(sql, params, &mut |row| {
            on_row(row.values);
            ControlFlow::Continue(())
        })?;
        Ok(())
    }

    /// Turns each row into a value, and stops at the first error.
    pub fn map_rows<T>(
        &mut self,
        sql: &str,
        params: &dyn Params,
        mut read: impl FnMut(Row) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let mut items = Vec::new();
        let mut error = None;
        self.run(sql, params, &mut |row| match read(row) {
            Ok(item) => {
                items.push(item);
                ControlFlow::Continue(())
            }
            Err(fault) => {
                error = Some(fault);
                ControlFlow::Break(())
            }
        })?;
        error.map_or(Ok(items), Err)
    }

    pub fn rows(&mut self, sql: &str, params: &dyn Params) -> Result<Vec<Vec<Value>>, Fault> {
        self.first_rows(sql, params, usize::MAX)
    }

    pub fn row(&mut self, sql: &str, params: &dyn Params) -> Result<Option<Vec<Value>>, Fault> {
        Ok(self.first_rows(sql, params, 1)?.pop())
    }

    pub fn first_rows(&mut self, sql: &str, params: &dyn Params, most: usize) -> Result<Vec<Vec<Value>>, Fault> {
        let mut rows = Vec::new();
        self.run(sql, params, &mut |row| {
            rows.push(row.values.to_vec());
            if rows.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(rows)
    }

    /// Whether a query gives a row.
    pub fn exists(&mut self, sql: &str, params: &dyn Params) -> Result<bool, Fault> {
        Ok(self.row(sql, params)?.is_some())
    }

    /// The first value of a query. With no row, that is NULL.
    pub fn value<T: FromValue>(&mut self, sql: &str, params: &dyn Params) -> Result<T, Fault> {
        let value = self.row(sql, params)?.and_then(|row| row.into_iter().next());
        convert(&value.unwrap_or(Value::Null), sql)
    }

    /// The first value of each row of a query.
    pub fn column<T: FromValue>(&mut self, sql: &str, params: &dyn Params) -> Result<Vec<T>, Fault> {
        self.map_rows(sql, params, |row| row.at(0))
    }

    /// Reads a position in a key's order.
    pub fn bound(&mut self, sql: &str, params: &dyn Params) -> Result<Option<Bound>, Fault> {
        Ok(self.with_exact_output(|connection| connection.row(sql, params))?.map(Bound))
    }

    /// Does some work of the open transaction under [`Connection::set_time_limit`]. If it fails, the limit ends with the
    /// transaction.
    pub fn with_time_limit<T>(
        &mut self,
        limit: Option<Duration>,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if limit.is_none() {
            return work(self);
        }
        self.set_time_limit(limit);
        let value = work(self)?;
        self.set_time_limit(None);
        Ok(value)
    }

    /// See [`ServerSession::has_exact_output`].
    pub fn has_exact_output(&mut self) -> Result<bool, Fault> {
        self.server_session().map_or(Ok(true), |session| session.has_exact_output())
    }

    /// For reads whose values rowmill keeps or passes on: bounds, digests and a pipe's rows.
    pub fn with_exact_output<T>(&mut self, read: impl FnOnce(&mut dyn Connection) -> T) -> T {
        let was_exact = self.server_session().is_some_and(|session| session.use_exact_output(true));
        let result = read(self);
        if let Some(session) = self.server_session() {
            session.use_exact_output(was_exact);
        }
        result
    }

    /// For work on the records that does not show as such in its SQL.
    pub fn with_login_role<T>(&mut self, work: impl FnOnce(&mut dyn Connection) -> T) -> T {
        if let Some(session) = self.server_session() {
            session.use_login_role(true);
        }
        let result = work(self);
        if let Some(session) = self.server_session() {
            session.use_login_role(false);
        }
        result
    }

    /// See [`ServerSession::allow_idle_transaction`].
    pub fn allow_idle_transaction(&mut self, is_allowed: bool) {
        if let Some(session) = self.server_session() {
            session.allow_idle_transaction(is_allowed);
        }
    }

    /// See [`ServerSession::use_one_snapshot`].
    pub fn use_one_snapshot(&mut self) {
        if let Some(session) = self.server_session() {
            session.use_one_snapshot();
        }
    }

    /// See [`ServerSession::analyze`].
    pub fn analyze(&mut self, table: &str) -> Result<(), Fault> {
        self.server_session().map_or(Ok(()), |session| session.analyze(table))
    }
}
