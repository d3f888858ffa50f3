//! One connection to the job's database.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{KeyedSource, Move, TempTable};
use rowmill_compiler::job::pacing::Throttle;
use rowmill_compiler::job::setting::Setting;
use rowmill_compiler::sql::lexer::Kind;

use super::lag::History;
use super::schema_watcher::Scope;
use super::session::Session;
use super::session_pool::Borrowed;
use super::{Postgres, heartbeat, keys, privileges, record_sets, settings};
use crate::base::{Fault, FaultKind, ResultSet};
use crate::db::{Access, CommitHook, Connection, Params, Purpose, ResultColumn, Setup, params};
use crate::engine::{Fingerprints, MovingStep, Spacing, Ticket};

const DIALECT: Dialect = Dialect::Postgres;
/// The advisory lock on the records of runs: "rowmill" in ASCII.
const RECORDS_LOCK: i64 = 0x0072_6f77_6d69_6c6c;
/// Statements or rows in one message.
const AT_ONCE: usize = 1_000;
/// By default the server would keep the locks of a host that has vanished for over two hours. These are set for each
/// transaction, since a pooler shares its sessions.
const PROBE_HOST: [&str; 3] = [
    "SET LOCAL tcp_keepalives_idle = 5",
    "SET LOCAL tcp_keepalives_interval = 5",
    "SET LOCAL tcp_user_timeout = '15s'",
];

/// The commit that says that a run has finished must outlast a crash of the server, and so must all before it.
const DURABLE_COMMIT: &str =
    "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";

pub struct PostgresConnection {
    pub(super) session: Borrowed,
    now: Value,
    /// The schema of the job's records.
    pub(super) records: String,
    /// Those of the job's own settings that each transaction is given.
    settings: Vec<Setting>,
    watched_settings: Vec<String>,
    watched_tables: Option<Scope>,
    /// See [`settings::own_output`]. It is asked for when it is first needed.
    own_output: Option<Option<String>>,
    uses_exact_output: bool,
    /// While it is set, statements run as the role that logged in, and not as the job's.
    keeps_records: bool,
    /// The open transaction, and a read that is nested in it.
    open: Vec<Access>,
    /// A statement has failed, after which the server would answer a `COMMIT` by rolling back.
    is_broken: bool,
    headings: HashMap<String, Vec<ResultColumn>>,
    watched: Vec<(String, Vec<Value>)>,
    lag: Arc<History>,
    hook: Option<CommitHook>,
}

impl PostgresConnection {
    pub fn open(engine: &Postgres, setup: &Setup) -> Result<Self, Fault> {
        let mut settings = setup.settings.clone();
        let session = match &setup.interrupt {
            None => engine.idle.borrow(&engine.address)?,
            Some(interrupt) => {
                engine.idle.close();
                let session = if setup.purpose == Purpose::OutsideTransaction && !settings.is_empty() {
                    let options = settings::startup_options(&std::mem::take(&mut settings));
                    Session::open(&engine.address.with_options(&options), interrupt.clone())?
                } else {
                    Session::open(&engine.address, interrupt.clone())?
                };
                Borrowed::for_one_use(session)
            }
        };
        Ok(Self {
            session,
            now: setup.now.as_str().into(),
            records: engine.records.clone(),
            settings,
            watched_settings: setup.watched_settings.clone(),
            watched_tables: None,
            own_output: None,
            uses_exact_output: false,
            keeps_records: false,
            open: Vec::new(),
            is_broken: false,
            headings: HashMap::new(),
            watched: Vec::new(),
            lag: engine.lag.clone(),
            hook: engine.hook.clone(),
        })
    }

    pub fn as_dyn(&mut self) -> &mut dyn Connection {
        self
    }

    /// Gives the job's settings to the next statement's transaction.
    pub fn queue_settings(&mut self) {
        if let Some(statement) = settings::statement(&self.settings) {
            self.session.queue(statement);
        }
    }

    fn setting(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.name == name)
    }

    fn written_out(&self, sql: &str, params: &dyn Params) -> String {
        DIALECT.with_literals(&record_sets::qualified(sql, &self.records), |name| {
            if name == ":now" { Some(&self.now) } else { params.get(name) }.map(|value| DIALECT.literal(value))
        })
    }

    /// Whether a statement is about the records, and not about the job's tables. Steps read and write their own tables
    /// along with the job's, so the job's role is granted those.
    fn is_about_records(sql: &str) -> bool {
        let mut words = DIALECT.tokens(sql).filter(|token| token.kind == Kind::Word).peekable();
        let is_ddl = words.peek().is_some_and(|first| first.is_any(&["CREATE", "DROP", "ANALYZE"]));
        words.any(|word| record_sets::is_shared_table(word.text) || (is_ddl && record_sets::is_step_table(word.text)))
    }

    /// Runs statements under the settings that they need, and leaves those of the transaction as they were.
    fn send(&mut self, sql: &str) -> Result<(ResultSet, u64), Fault> {
        let mut sql = Cow::Borrowed(sql);
        let mut restore = Vec::new();
        let own_output = if self.uses_exact_output { self.own_output()? } else { None };
        if self.open.is_empty() {
            self.queue_settings();
        }
        if let Some(own_output) = own_output {
            // A query may be the user's. The other statements are rowmill's own, and compute digests.
            if DIALECT.tokens(&sql).next().is_some_and(|first| first.is_any(&["INSERT", "UPDATE"])) {
                self.session.queue(settings::exact_output());
            } else {
                sql = settings::sent_exactly(&sql).into();
            }
            restore.push(own_output);
        }
        if let Some(role) = self.setting("role").cloned()
            && (self.keeps_records || Self::is_about_records(&sql))
        {
            self.session.queue("SET LOCAL role TO DEFAULT");
            restore.extend(settings::statement(&[role]));
        }
        let answer = self.session.send(&sql).inspect_err(|_| self.is_broken = !self.open.is_empty())?;
        if !self.open.is_empty() {
            restore.into_iter().for_each(|statement| self.session.queue(statement));
        }
        Ok(answer)
    }

    fn own_output(&mut self) -> Result<Option<String>, Fault> {
        if self.own_output.is_none() {
            let was_exact = self.use_exact_output(false);
            let statement = settings::own_output(self);
            self.use_exact_output(was_exact);
            self.own_output = Some(statement?);
        }
        Ok(self.own_output.clone().flatten())
    }

    fn run_hook(&self, access: &[Access]) -> Result<(), Fault> {
        match (&self.hook, access) {
            (Some(hook), [Access::Write | Access::Records]) => hook(),
            _ => Ok(()),
        }
    }

    /// The rows that this connection has inserted, updated and deleted in a table and its partitions.
    fn counts(&mut self, table: &str) -> Result<Vec<Value>, Fault> {
        let sql = "SELECT sum(n_tup_ins), sum(n_tup_upd), sum(n_tup_del) FROM pg_stat_xact_user_tables \
                   WHERE relid = to_regclass(:1) OR relid IN (SELECT relid FROM pg_partition_tree(to_regclass(:1)))";
        Ok(self.as_dyn().row(sql, params![table])?.unwrap_or_default())
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        if !self.open.is_empty() {
            self.session.do_not_keep();
        }
    }
}

impl Connection for PostgresConnection {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn each(&mut self, sql: &str, params: &dyn Params, each: &mut dyn FnMut(&[Value]) -> bool) -> Result<u64, Fault> {
        let (grid, changed) = self.send(&self.written_out(sql, params))?;
        grid.rows.iter().find(|row| !each(row));
        Ok(changed)
    }

    fn repeat(&mut self, statements: &[String], values: &mut dyn Iterator<Item = &dyn Params>) -> Result<u64, Fault> {
        let written: Vec<_> = values
            .flat_map(|params| statements.iter().map(|sql| self.written_out(sql, params)).collect::<Vec<_>>())
            .collect();
        written.chunks(AT_ONCE).map(|statements| Ok(self.send(&statements.join(";\n"))?.1)).sum()
    }

    fn insert(&mut self, table: &str, rows: &[Vec<Value>]) -> Result<(), Fault> {
        let table = self.written_out(table, params![]);
        let row = |values: &Vec<Value>| {
            format!("({})", values.iter().map(|value| DIALECT.literal(value)).collect::<Vec<_>>().join(", "))
        };
        rows.chunks(AT_ONCE).try_for_each(|rows| {
            self.send(&format!("INSERT INTO {table} VALUES {}", rows.iter().map(row).collect::<Vec<_>>().join(", ")))
                .map(drop)
        })
    }

    /// The simple protocol gives no types, so they are asked of a row of NULLs.
    fn headings(&mut self, query: &str) -> Result<Vec<ResultColumn>, Fault> {
        if let Some(known) = self.headings.get(query) {
            return Ok(known.clone());
        }
        let none = format!("SELECT * FROM (\n{}\n) AS asked LIMIT 0", self.written_out(query, params![]));
        let names = self.send(&none)?.0.columns;
        let columns: Vec<_> = (0..names.len()).map(|column| format!("c{column}")).collect();
        let types: Vec<_> = columns.iter().map(|column| format!("format_type(pg_typeof({column}), -1)")).collect();
        let types = self
            .send(&format!(
                "SELECT {} FROM (SELECT 1) AS one LEFT JOIN ({none}) AS asked ({}) ON true",
                types.join(", "),
                columns.join(", ")
            ))?
            .0
            .rows
            .concat();
        let headings: Vec<_> = names
            .into_iter()
            .zip(types)
            .map(|(name, type_name)| ResultColumn { name, type_name: type_name.text().unwrap_or_default() })
            .collect();
        self.headings.insert(query.to_owned(), headings.clone());
        Ok(headings)
    }

    fn has_table(&mut self, name: &str) -> Result<bool, Fault> {
        // Not `to_regclass`, whose cache can miss a table that was made while this transaction waited for a lock.
        let sql =
            "SELECT 1 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = :1 AND nspname = :2";
        let schema = self.records.clone();
        Ok(self.as_dyn().row(sql, params![name, schema])?.is_some())
    }

    fn complete_records(&mut self) -> Result<(), Fault> {
        let (schema, connection) = (self.records.clone(), self.as_dyn());
        // A table with no key takes no UPDATE once it is published.
        connection.execute("ALTER TABLE rowmill_format REPLICA IDENTITY FULL", params![]).map_err(|fault| {
            fault
                .kind
                .fault(format!("cannot bring rowmill's records up to date: {fault}; run any job as their owner first"))
        })?;
        connection.execute(heartbeat::TABLE, params![])?;
        privileges::revoke_defaults(connection, &schema, "rowmill\\_%")
    }

    /// Any role can read a comment.
    fn announce_jobs(&mut self, jobs: &[String]) -> Result<(), Fault> {
        let table = self.written_out("rowmill_format", params![]);
        let values = params![table, crate::records::to_json(Some(&jobs))];
        let is_due = "SELECT 1 FROM pg_class WHERE oid = to_regclass(:1) AND pg_has_role(relowner, 'USAGE') \
                      AND obj_description(oid, 'pg_class') IS DISTINCT FROM :2";
        if self.as_dyn().row(is_due, values)?.is_some() {
            self.as_dyn().execute("COMMENT ON TABLE rowmill_format IS :2", values)?;
        }
        Ok(())
    }

    fn create_step_table(&mut self, name: &str, definitions: &str) -> Result<(), Fault> {
        let (schema, role) = (self.records.clone(), self.setting("role").map(|role| role.value.clone()));
        let create = format!("CREATE TABLE {name} ({definitions}); ALTER TABLE {name} REPLICA IDENTITY FULL");
        self.keeps_records = true;
        let made = self.as_dyn().execute(&create, params![]).and_then(|_| {
            privileges::open_to_runners(self, &schema, name, role.as_deref().filter(|role| *role != "none"))
        });
        self.keeps_records = false;
        made
    }

    fn fingerprints(&mut self, tables: Option<&[String]>) -> Result<Fingerprints, Fault> {
        let scope = match self.watched_tables.take() {
            Some(scope) if scope.still_serves(tables) => scope,
            _ => Scope::look_up(self, tables)?,
        };
        let settings = self.watched_settings.clone();
        let fingerprints = scope.read(self, &settings);
        self.watched_tables = Some(scope);
        fingerprints
    }

    fn has_exact_output(&mut self) -> Result<bool, Fault> {
        Ok(self.own_output()?.is_none())
    }

    fn use_exact_output(&mut self, is_exact: bool) -> bool {
        std::mem::replace(&mut self.uses_exact_output, is_exact)
    }

    fn begin(&mut self, access: Access) -> Result<(), Fault> {
        // With a short wait for locks, the application never queues behind a statement of ours for long.
        let write = ["BEGIN ISOLATION LEVEL READ COMMITTED", "SET LOCAL lock_timeout = '250ms'", "SET LOCAL jit = off"];
        match access {
            Access::Read if self.open.is_empty() => self.session.queue("BEGIN ISOLATION LEVEL REPEATABLE READ"),
            Access::Read => self.session.queue("SAVEPOINT rowmill"),
            Access::Write => write.into_iter().for_each(|sql| self.session.queue(sql)),
            Access::Records => {
                [write[0], "SET LOCAL lock_timeout = '30s'", &format!("SELECT pg_advisory_xact_lock({RECORDS_LOCK})")]
                    .into_iter()
                    .for_each(|sql| self.session.queue(sql))
            }
        }
        if self.open.is_empty() {
            PROBE_HOST.into_iter().for_each(|sql| self.session.queue(sql));
            self.queue_settings();
        }
        if access == Access::Records {
            self.session.queue(DURABLE_COMMIT);
        }
        self.open.push(access);
        if access == Access::Write {
            self.allow_silence(false);
        }
        Ok(())
    }

    /// Probes do not notice a process that is suspended, nor a host behind a pooler.
    fn allow_silence(&mut self, is_allowed: bool) {
        if self.open.contains(&Access::Write) {
            let most = if is_allowed { "0" } else { "'10s'" };
            self.session.queue(format!("SET LOCAL idle_in_transaction_session_timeout = {most}"));
        }
    }

    fn commit(&mut self) -> Result<(), Fault> {
        if self.is_broken {
            return Err(FaultKind::Transient.fault("the transaction has ended by itself"));
        }
        let open = self.open.clone();
        self.run_hook(&open)?;
        self.send(match open.as_slice() {
            [_, _] => "ROLLBACK TO rowmill; RELEASE rowmill",
            [Access::Read] => "ROLLBACK",
            _ => "COMMIT",
        })?;
        self.open.pop();
        if self.open.is_empty() {
            self.session.clear_queue();
        }
        self.run_hook(&open)
    }

    fn rollback(&mut self) {
        if self.open.pop().is_some() && self.open.is_empty() {
            self.session.clear_queue();
            self.is_broken = false;
            // If even this fails, the connection is gone, and the transaction with it.
            let _ = self.session.send("ROLLBACK");
        }
    }

    fn limit(&mut self, time: Option<Duration>) -> Result<(), Fault> {
        let limit = match (time, self.setting("statement_timeout")) {
            (Some(time), _) => time.as_millis().clamp(1, i32::MAX as u128).to_string(),
            (None, Some(own)) => DIALECT.string(&own.value),
            (None, None) => "DEFAULT".to_owned(),
        };
        self.session.queue(format!("SET LOCAL statement_timeout TO {limit}"));
        Ok(())
    }

    fn readers_block(&self) -> bool {
        false
    }

    fn take_slot(&mut self, step: i64, degree: usize) -> Result<bool, Fault> {
        let sql = "SELECT slot FROM generate_series(1, :2) AS slot WHERE pg_try_advisory_xact_lock(:1, slot) LIMIT 1";
        Ok(self.as_dyn().row(sql, params![step % i64::from(i32::MAX), degree])?.is_some())
    }

    fn scratch(&mut self, table: &TempTable) -> Result<(), Fault> {
        self.session.queue(&table.create);
        Ok(())
    }

    fn filled(&mut self, table: &str) -> Result<(), Fault> {
        if record_sets::is_step_table(table) {
            self.as_dyn().execute(&format!("ANALYZE {table}"), params![])?;
        } else {
            self.session.queue(format!("ANALYZE {table}"));
        }
        Ok(())
    }

    /// Rows move between pages here, so this takes evenly spaced keys from a sample.
    fn split_points(&mut self, keyed: &KeyedSource, spacing: Spacing) -> Result<Option<Vec<Bound>>, Fault> {
        const PAGES_FOR_A_CHUNK: f64 = 64.0;
        let table = self.written_out(&keyed.table.sql(), params![]);
        let size = "SELECT sum(pg_relation_size(oid))::bigint / current_setting('block_size')::int FROM pg_class WHERE oid = to_regclass(:1) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass(:1)))";
        let pages = self.as_dyn().count(size, params![&*table])?;
        let Some(spacing) = spacing(pages).filter(|_| !keyed.table.is_distributed) else { return Ok(None) };
        let (chunks, percent) = (pages.div_ceil(spacing), (100.0 * PAGES_FOR_A_CHUNK / spacing as f64).min(10.0));
        let (key, order) = (keyed.key.columns(""), keyed.key.order_by(""));
        let sample = format!(
            "SELECT {key}, ntile({chunks}) OVER (ORDER BY {order}) AS rowmill_tile FROM {table} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)"
        );
        let sql = format!(
            "SELECT DISTINCT ON (rowmill_tile) {} FROM ({sample}) AS sample WHERE rowmill_tile > 1 ORDER BY rowmill_tile, {order}",
            keyed.key.bound("")
        );
        Ok(Some(self.as_dyn().rows(&sql, params![])?.into_iter().map(Bound).collect()))
    }

    fn witness(&mut self, keyed: &KeyedSource, _near: Option<&Bound>, is_first: bool) -> Result<Option<String>, Fault> {
        if is_first { keys::take(self, keyed).map(Some) } else { Ok(None) }
    }

    fn vouch(&mut self, keyed: &KeyedSource, witness: &str) -> Result<(), Fault> {
        keys::vouch(self, keyed, witness)
    }

    fn pressure(&mut self, throttle: Throttle) -> Result<Option<String>, Fault> {
        let Throttle::Lag(most) = throttle else { return Ok(None) };
        self.lag.clone().reason(self, most)
    }

    fn open_move(&mut self, action: &Move, moving: &MovingStep) -> Result<(), Fault> {
        self.as_dyn().within(Access::Records, |connection| {
            for table in &action.tables {
                let is_there = connection
                    .row(
                        "SELECT 1 FROM pg_tables WHERE schemaname = :1 AND tablename = :2",
                        params![&*table.to.schema, &*table.to.name],
                    )?
                    .is_some();
                if !is_there {
                    moving.check_may_make(table)?;
                    for sql in table.create_destination() {
                        connection.execute(&sql, params![])?;
                    }
                    privileges::copy_from_source(connection, table)?;
                }
            }
            Ok(())
        })
    }

    fn move_rows(&mut self, action: &Move, _ticket: Ticket) -> Result<u64, Fault> {
        let mut counts = Vec::new();
        for sql in action.batch_statements() {
            counts = self
                .as_dyn()
                .row(&sql, params![])?
                .unwrap_or_default()
                .iter()
                .map(|count| count.int().unwrap_or_default() as u64)
                .collect();
        }
        action
            .tables
            .iter()
            .zip(counts.chunks(2))
            .map(|(table, counts)| crate::engine::check_move(table, counts[1], counts[0]).map(|()| counts[0]))
            .sum()
    }

    fn settle_move(&mut self, _step: i64, _last: i64, _is_over: bool) -> Result<(), Fault> {
        Ok(())
    }

    fn recover_index(&mut self, name: &str, table: &str) -> Result<bool, Fault> {
        // The server goes on with a build whose client has died.
        if self
            .as_dyn()
            .row("SELECT 1 FROM pg_stat_progress_create_index WHERE relid = to_regclass(:1)", params![table])?
            .is_some()
        {
            std::thread::sleep(Duration::from_millis(250));
            return Err(FaultKind::Waiting.fault(format!("an earlier build of an index on {table} to end")));
        }
        let sql = "SELECT indisvalid, indexrelid::regclass FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = to_regclass(:2) AND relname = :1";
        match self.as_dyn().row(sql, params![name, table])?.as_deref() {
            Some([is_valid, _]) if *is_valid == "t".into() => Ok(true),
            Some([_, index]) => {
                self.send(&format!("DROP INDEX CONCURRENTLY {}", index.text().unwrap_or_default())).map(|_| false)
            }
            _ => Ok(false),
        }
    }

    fn watch(&mut self, tables: &[String]) -> Result<(), Fault> {
        self.watched =
            tables.iter().map(|table| Ok((table.clone(), self.counts(table)?))).collect::<Result<_, Fault>>()?;
        Ok(())
    }

    fn tally(&mut self) -> Result<Vec<Vec<Value>>, Fault> {
        let watched = std::mem::take(&mut self.watched);
        let since = |(table, before): (String, Vec<Value>)| {
            let counts = self
                .counts(&table)?
                .into_iter()
                .zip(before)
                .map(|(now, then)| Value::Int(now.int().unwrap_or_default() - then.int().unwrap_or_default()));
            Ok(std::iter::once(table.into()).chain(counts).collect())
        };
        watched.into_iter().map(since).collect()
    }
}
