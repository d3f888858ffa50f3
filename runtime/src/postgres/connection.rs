//! One connection to the job's database.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{TempTable, undo};
use rowmill_compiler::job::setting::Setting;

use super::blockers::BlockerWatch;
use super::citus::{self, CitusState};
use super::session::Response;
use super::session_pool::PooledSession;
use super::temp_tables::TempTables;
use super::transaction_settings::{DURABLE_COMMIT, KEEPALIVES, LOCK_WAIT, QUICK_COMMIT, TIMEOUT_MILLIS};
use super::{record_tables, result_columns, settings};
use crate::base::{Fault, FaultKind};
use crate::db::{
    Access, Cluster, CommitHook, Connection, DEFAULT_HOLD, Params, ResultColumn, Row, RowHandler, ServerSession, Setup,
    params,
};
use crate::records::objects::StepTable;

const DIALECT: Dialect = Dialect::Postgres;
/// The advisory lock on the records of runs: "rowmill" in ASCII.
const RECORDS_LOCK: i64 = 0x0072_6f77_6d69_6c6c;
/// The most statements or rows in one message.
const AT_ONCE: usize = 1_000;

pub struct PostgresConnection {
    pub(super) session: PooledSession,
    /// The schema of the job's records.
    pub(super) records_schema: String,
    /// Its settings are those that each transaction is given.
    pub(super) setup: Setup,
    pub(super) citus: CitusState,
    output: SessionOutput,
    uses_exact_output: bool,
    uses_login_role: bool,
    uses_one_snapshot: bool,
    /// The open transaction, and a read that is nested in it.
    open: Vec<Access>,
    /// A statement has failed, after which the server would answer a `COMMIT` by rolling back.
    is_aborted: bool,
    described: HashMap<String, Vec<ResultColumn>>,
    temp_tables: TempTables,
    /// Present from a transaction that has given up on a lock, until one commits.
    blockers: Option<BlockerWatch>,
    hook: Option<CommitHook>,
}

/// The formats in which the session prints values.
enum SessionOutput {
    /// They are asked for when they are first needed.
    Unknown,
    Exact,
    /// With the statement that goes back to them.
    Other(String),
}

impl PostgresConnection {
    pub fn new(session: PooledSession, records_schema: &str, setup: Setup, hook: Option<CommitHook>) -> Self {
        Self {
            session,
            records_schema: records_schema.to_owned(),
            setup,
            citus: CitusState::default(),
            output: SessionOutput::Unknown,
            uses_exact_output: false,
            uses_login_role: false,
            uses_one_snapshot: false,
            open: Vec::new(),
            is_aborted: false,
            described: HashMap::new(),
            temp_tables: TempTables::default(),
            blockers: None,
            hook,
        }
    }

    pub fn as_dyn(&mut self) -> &mut dyn Connection {
        self
    }

    /// Gives the job's settings to the next statement's transaction.
    pub fn queue_settings(&mut self) {
        if let Some(statement) = settings::statement(&self.setup.settings) {
            self.session.queue(statement);
        }
    }

    fn setting(&self, name: &str) -> Option<&Setting> {
        self.setup.settings.iter().rfind(|setting| setting.name == name)
    }

    /// A statement as the server gets it: with the schema of the records, and with literals for its parameters.
    pub(super) fn expand(&self, sql: &str, params: &dyn Params) -> String {
        DIALECT.with_literals(&record_tables::qualified(sql, &self.records_schema), |name| match name {
            ":now" => Some(DIALECT.string(&self.setup.now)),
            _ => self.citus.transaction.route.literal(name).or_else(|| Some(DIALECT.literal(params.get(name)?))),
        })
    }

    /// Runs a statement, along with those that save its changes where no trigger can.
    fn send_statement(&mut self, sql: &str, params: &dyn Params) -> Result<Response, Fault> {
        let Some(saving) = undo::saving_statements(&self.citus.transaction.saved_tables, sql) else {
            return self.send(&self.expand(sql, params));
        };
        if let Some(before) = &saving.before {
            self.send(&self.expand(before, params))?;
        }
        let response = self.send(&self.expand(&saving.statement, params))?;
        self.send(&self.expand(&saving.after.join(";\n"), params))?;
        Ok(response)
    }

    pub(super) fn make_commit_durable(&mut self) {
        self.session.queue(DURABLE_COMMIT);
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        !self.open.is_empty()
    }

    /// Follows the `BEGIN` and the settings of a transaction that writes.
    fn begin_write(&mut self, has_citus: bool) -> Result<(), Fault> {
        self.allow_idle_transaction(false);
        if has_citus {
            citus::begin_write(self, &self.set_lock_timeout())?;
        }
        self.watch_for_blockers()
    }

    fn commit_write(&mut self) -> Result<(), Fault> {
        if citus::is_installed(self)? {
            citus::prepare_commit(self)?;
        }
        self.run_hook()?;
        let warnings = self.session.warning_count();
        self.end_transaction("COMMIT")?;
        self.citus.is_commit_in_doubt = self.session.warning_count() != warnings;
        self.temp_tables.note_commit();
        self.blockers = None;
        self.run_hook()
    }

    /// Runs statements under the settings that they need, and leaves those of the transaction as they were.
    fn send(&mut self, sql: &str) -> Result<Response, Fault> {
        let mut sql = Cow::Borrowed(sql);
        let mut restore = Vec::new();
        let restore_output = if self.uses_exact_output { self.restore_output_statement()? } else { None };
        let is_in_transaction = self.is_in_transaction();
        if !is_in_transaction {
            self.queue_settings();
        }
        if let Some(restore_output) = restore_output {
            // A query may be the user's. The other statements are rowmill's own, and compute digests.
            if DIALECT.tokens(&sql).next().is_some_and(|first| first.is_any(&["INSERT", "UPDATE"])) {
                self.session.queue(settings::exact_output());
            } else {
                sql = settings::sent_exactly(&sql).into();
            }
            restore.push(restore_output);
        }
        if let Some(role) = self.setting("role").cloned()
            && (self.uses_login_role || record_tables::is_about_records(&sql))
        {
            self.session.queue("SET LOCAL role TO DEFAULT");
            restore.extend(settings::statement(&[role]));
        }
        let response = citus::send(self, &sql);
        if response.is_err() {
            self.is_aborted = is_in_transaction;
        } else if is_in_transaction {
            self.session.queue_all(restore);
        }
        response.map_err(|fault| self.with_blocker(self.citus.transaction.route.explain(fault)))
    }

    fn with_blocker(&mut self, fault: Fault) -> Fault {
        if fault.kind != FaultKind::Busy || !self.open.contains(&Access::Write) {
            return fault;
        }
        let blockers = self.blockers.get_or_insert_with(|| BlockerWatch::start(self.session.address.clone()));
        Fault { blocker: blockers.take_blocker(), ..fault }
    }

    /// The statement for the job's own limit on the wait for a lock, or else for rowmill's.
    fn set_lock_timeout(&self) -> String {
        let timeout = self.setting("lock_timeout").map_or(LOCK_WAIT, |own| &own.value);
        format!("SET LOCAL lock_timeout = {}", DIALECT.string(timeout))
    }

    /// Has the transaction that is beginning watched, if the one before has given up on a lock.
    fn watch_for_blockers(&mut self) -> Result<(), Fault> {
        if self.blockers.is_none() {
            return Ok(());
        }
        let backend = self.as_dyn().value("SELECT pg_backend_pid()", params![])?;
        let restore = self.set_lock_timeout();
        if let Some(blockers) = &self.blockers {
            blockers.watch(Some(backend));
            self.session.queue_all(blockers.past_autovacuum(&restore));
        }
        Ok(())
    }

    fn note_end_of_transaction(&mut self) {
        self.session.clear_queue();
        self.citus.transaction = Default::default();
        self.session.set_holds_locks(false);
        if let Some(blockers) = &self.blockers {
            blockers.watch(None);
        }
    }

    /// The statement that goes back from the exact formats to the session's own. Absent if those are the same.
    fn restore_output_statement(&mut self) -> Result<Option<String>, Fault> {
        if matches!(self.output, SessionOutput::Unknown) {
            let was_exact = self.use_exact_output(false);
            let statement = settings::restore_output(self);
            self.use_exact_output(was_exact);
            self.output = statement?.map_or(SessionOutput::Exact, SessionOutput::Other);
        }
        match &self.output {
            SessionOutput::Other(statement) => Ok(Some(statement.clone())),
            SessionOutput::Unknown | SessionOutput::Exact => Ok(None),
        }
    }

    fn run_hook(&self) -> Result<(), Fault> {
        self.hook.as_ref().map_or(Ok(()), |hook| hook())
    }

    /// `sql` ends the innermost open transaction.
    fn end_transaction(&mut self, sql: &str) -> Result<(), Fault> {
        self.send(sql)?;
        self.open.pop();
        if self.open.is_empty() {
            self.note_end_of_transaction();
        }
        Ok(())
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        if self.open.is_empty() {
            self.temp_tables.drop_all(&mut self.session);
        } else {
            self.session.do_not_keep();
        }
    }
}

impl Connection for PostgresConnection {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn run(&mut self, sql: &str, params: &dyn Params, on_row: RowHandler) -> Result<u64, Fault> {
        let Response { result, changed } = self.send_statement(sql, params)?;
        for values in &result.rows {
            if on_row(Row { columns: &result.columns, values }).is_break() {
                break;
            }
        }
        Ok(changed)
    }

    fn execute_many(
        &mut self,
        statements: &[String],
        values: &mut dyn Iterator<Item = &dyn Params>,
    ) -> Result<u64, Fault> {
        let mut expanded = Vec::new();
        let mut changed = 0;
        for params in values {
            for sql in statements {
                if self.citus.transaction.saved_tables.is_empty() {
                    expanded.push(self.expand(sql, params));
                } else {
                    changed += self.send_statement(sql, params)?.changed;
                }
            }
        }
        for statements in expanded.chunks(AT_ONCE) {
            changed += self.send(&statements.join(";\n"))?.changed;
        }
        Ok(changed)
    }

    fn insert(&mut self, table: &str, rows: &[Vec<Value>]) -> Result<(), Fault> {
        let table = self.expand(table, params![]);
        let row_literal = |values: &Vec<Value>| {
            let values: Vec<_> = values.iter().map(|value| DIALECT.literal(value)).collect();
            format!("({})", values.join(", "))
        };
        for rows in rows.chunks(AT_ONCE) {
            let rows: Vec<_> = rows.iter().map(row_literal).collect();
            self.send(&format!("INSERT INTO {table} VALUES {}", rows.join(", ")))?;
        }
        Ok(())
    }

    fn describe(&mut self, query: &str) -> Result<Vec<ResultColumn>, Fault> {
        if let Some(known) = self.described.get(query) {
            return Ok(known.clone());
        }
        let columns = result_columns::read(&self.expand(query, params![]), |sql| self.send(sql))?;
        self.described.insert(query.to_owned(), columns.clone());
        Ok(columns)
    }

    fn has_table(&mut self, name: &str) -> Result<bool, Fault> {
        // Not `to_regclass`, whose cache can miss a table that was made while this transaction waited for a lock.
        let sql =
            "SELECT 1 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = :1 AND nspname = :2";
        let schema = self.records_schema.clone();
        self.as_dyn().exists(sql, params![name, schema])
    }

    fn reset_temp_table(&mut self, table: &TempTable) -> Result<(), Fault> {
        self.temp_tables.provide(&mut self.session, table)
    }

    /// Nothing is sent until the transaction's first statement.
    fn begin(&mut self, access: Access) -> Result<(), Fault> {
        const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
        const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ";
        let is_nested = !self.open.is_empty();
        let has_citus = access != Access::Read && citus::is_installed(self)?;
        if has_citus && access == Access::Write {
            citus::prepare_writes(self)?;
        }
        match access {
            Access::Read if is_nested => {
                self.temp_tables.note_nested_read();
                self.session.queue("SAVEPOINT rowmill");
            }
            Access::Read => self.session.queue(BEGIN_SNAPSHOT),
            Access::Write => {
                let begin = if std::mem::take(&mut self.uses_one_snapshot) { BEGIN_SNAPSHOT } else { BEGIN_WRITE };
                let set_lock_timeout = self.set_lock_timeout();
                self.session.queue_all([begin, &set_lock_timeout, "SET LOCAL jit = off"]);
            }
            Access::Records => {
                self.session.queue_all([BEGIN_WRITE, "SET LOCAL lock_timeout = '30s'"]);
                self.session.queue(format!("SELECT pg_advisory_xact_lock({RECORDS_LOCK})"));
            }
        }
        if !is_nested {
            self.session.queue_all(KEEPALIVES);
            self.queue_settings();
        }
        self.open.push(access);
        match access {
            Access::Read => {}
            Access::Write => self.begin_write(has_citus).inspect_err(|_| self.rollback())?,
            Access::Records => {
                self.make_commit_durable();
                if has_citus {
                    self.session.queue(citus::KEEP_TABLES_LOCAL);
                }
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Fault> {
        if self.is_aborted {
            return Err(FaultKind::Transient.fault("the transaction has ended by itself"));
        }
        // A read leaves neither temporary tables nor locks behind.
        match self.open.as_slice() {
            [_, _] => {
                self.temp_tables.note_end_of_nested_read();
                self.end_transaction("ROLLBACK TO rowmill; RELEASE rowmill")
            }
            [Access::Read] => {
                self.temp_tables.note_rollback();
                self.end_transaction("ROLLBACK")
            }
            _ => self.commit_write(),
        }
    }

    /// A nested read is only rolled back on the way to the rollback of its transaction, which undoes both.
    fn rollback(&mut self) {
        if self.open.pop().is_some() && self.open.is_empty() {
            self.session.clear_queue();
            self.is_aborted = false;
            // If even this fails, the connection is gone, and the transaction with it.
            let _ = self.session.send("ROLLBACK");
            self.temp_tables.note_rollback();
            self.note_end_of_transaction();
        }
    }

    fn roll_back_to(&mut self, savepoint: &str) -> Result<(), Fault> {
        self.session.clear_queue();
        self.session.send(&format!("ROLLBACK TO {savepoint}"))?;
        self.is_aborted = false;
        Ok(())
    }

    fn check_deferred_constraints(&mut self) -> Result<(), Fault> {
        self.send("SET CONSTRAINTS ALL IMMEDIATE").map(drop)
    }

    fn set_time_limit(&mut self, limit: Option<Duration>) {
        // `pg_stat_statements` would keep each `SET` with its own value apart.
        let set = |timeout: &str| format!("SELECT pg_catalog.set_config('statement_timeout', {timeout}, true)");
        let statement = match (limit, self.setting("statement_timeout")) {
            (Some(limit), _) => {
                set(&format!("CAST(least({}, {TIMEOUT_MILLIS}) AS text)", limit.as_millis().clamp(1, i32::MAX as u128)))
            }
            (None, Some(own)) => set(&DIALECT.string(&own.value)),
            (None, None) => "SET LOCAL statement_timeout TO DEFAULT".to_owned(),
        };
        self.session.queue(statement);
    }

    fn default_hold(&self, _can_be_given_up: bool) -> Duration {
        DEFAULT_HOLD
    }

    fn bytes_written(&self) -> u64 {
        0
    }

    fn readers_block_writers(&self) -> bool {
        false
    }

    fn server_session(&mut self) -> Option<&mut dyn ServerSession> {
        Some(self)
    }
}

impl ServerSession for PostgresConnection {
    fn has_exact_output(&mut self) -> Result<bool, Fault> {
        Ok(self.restore_output_statement()?.is_none())
    }

    fn use_exact_output(&mut self, is_exact: bool) -> bool {
        std::mem::replace(&mut self.uses_exact_output, is_exact)
    }

    fn job_role(&self) -> Option<String> {
        self.setting("role").map(|role| role.value.clone()).filter(|role| role != "none")
    }

    fn use_login_role(&mut self, is_login_role: bool) {
        self.uses_login_role = is_login_role;
    }

    /// Keepalives do not notice a process that is suspended, nor a host behind a pooler.
    fn allow_idle_transaction(&mut self, is_allowed: bool) {
        if self.open.contains(&Access::Write) {
            let timeout = if is_allowed { "0" } else { "'10s'" };
            self.session.set_holds_locks(!is_allowed);
            self.session.queue(format!("SET LOCAL idle_in_transaction_session_timeout = {timeout}"));
        }
    }

    fn commit_without_waiting(&mut self) {
        if self.setting("synchronous_commit").is_none() {
            self.session.queue(QUICK_COMMIT);
        }
    }

    fn use_one_snapshot(&mut self) {
        self.uses_one_snapshot = true;
    }

    fn lift_time_limit(&mut self) {
        self.session.queue("SET LOCAL statement_timeout = 0");
    }

    fn analyze(&mut self, table: &str) -> Result<(), Fault> {
        let sql = format!("ANALYZE {table}");
        // A step's table needs its schema and its owner. A temporary one can go with the next statement.
        if StepTable::is_name(table) {
            return self.as_dyn().execute_all([sql]);
        }
        self.session.queue(sql);
        Ok(())
    }

    fn cluster(&mut self) -> Result<Option<&mut dyn Cluster>, Fault> {
        Ok(if citus::is_installed(self)? { Some(self) } else { None })
    }
}
