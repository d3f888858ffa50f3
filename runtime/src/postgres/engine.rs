//! A PostgreSQL database as an [`Engine`].

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rowmill_compiler::Rendered;
use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::online::OnlineChange;
use rowmill_compiler::generate::{KeyedSource, RowSearch};
use rowmill_compiler::job::Job;
use rowmill_compiler::job::pacing::Throttle;
use rowmill_compiler::job::setting::Setting;
use rowmill_compiler::program::Step;

use super::address::{Address, without_password};
use super::catalog::ServerCatalog;
use super::change_counter::StatisticsCounter;
use super::connection::PostgresConnection;
use super::destination::SameDatabase;
use super::heartbeat::{self, LiveRow};
use super::keys::PostgresKeyVerifier;
use super::lag::{LagTracker, WalPositions};
use super::schema_watcher::PostgresSchemaWatcher;
use super::session::Session;
use super::session_pool::{PooledSession, SessionPool};
use super::{
    citus, description, environment, layout, privileges, record_sets, record_tables, settings, shared_database,
    split_points,
};
use crate::base::mutex::lock;
use crate::base::{Error, Fault};
use crate::db::{CommitHook, Connection, Purpose, Setup, params};
use crate::engine::live::{Control, Heartbeat, LiveRuns, LiveStatus};
use crate::engine::{
    ChangeCounter, DiskSpace, Engine, KeyVerifier, MoveDestination, PlannedRun, SchemaScope, SchemaWatcher,
    SessionSettings, SharedDatabase, SizedPartition, SourceLayout, Spacing, Writers,
};
use crate::records::{self, RecordStore, StepId, runs};

#[derive(Clone)]
pub struct Postgres {
    address: Arc<Address>,
    pool: SessionPool,
    lag: Arc<Mutex<LagTracker>>,
    name: String,
    /// The schema of a job's records, once [`Engine::for_job`] has found it.
    records_schema: String,
    hook: Option<CommitHook>,
}

impl Postgres {
    pub fn open(url: &str) -> Result<Self, Error> {
        let cannot_connect = |why: String| {
            Error::refused(
                format!("cannot connect to {}: {why}", without_password(url)),
                "check the URL, the PG* variables and ~/.pgpass",
            )
        };
        let mut engine = Self {
            address: Arc::new(Address::parse(url).map_err(cannot_connect)?),
            pool: SessionPool::default(),
            lag: Arc::default(),
            name: String::new(),
            records_schema: String::new(),
            hook: None,
        };
        engine.read_names().map_err(|fault| cannot_connect(fault.message))?;
        Ok(engine)
    }

    fn read_names(&mut self) -> Result<(), Fault> {
        let sql = "SELECT current_database() AS name, coalesce(current_schema(), 'public') AS schema";
        self.connect(&Setup::default())?.map_rows(sql, params![], |row| {
            self.name = row.get("name")?;
            self.records_schema = row.get("schema")?;
            Ok(())
        })?;
        Ok(())
    }

    /// For tests of what a failure at a commit leaves behind.
    pub fn around_commits(self, hook: CommitHook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    fn open_connection(&self, setup: &Setup) -> Result<PostgresConnection, Fault> {
        let connection = |session, settings| {
            PostgresConnection::new(
                session,
                &self.records_schema,
                Setup { settings, ..setup.clone() },
                self.hook.clone(),
            )
        };
        let Some(interrupt) = setup.interrupt.clone() else {
            return Ok(connection(self.pool.borrow(&self.address)?, setup.settings.clone()));
        };
        self.pool.close();
        let open = |address| Session::open(address, interrupt, setup.notices.clone()).map(PooledSession::for_one_use);
        if setup.purpose == Purpose::OutsideTransaction && !setup.settings.is_empty() {
            let address = self.address.with_options(&settings::startup_options(&setup.settings));
            return Ok(connection(open(&address)?, Vec::new()));
        }
        Ok(connection(open(&self.address)?, setup.settings.clone()))
    }

    /// A connection on which the job's settings have been seen to work.
    fn connect_with_settings(&self, settings: &[Setting]) -> Result<PostgresConnection, Error> {
        let mut connection = self.open_connection(&Setup { settings: settings.to_vec(), ..Setup::default() })?;
        // The server reads a whole message before it runs any of it, so no `setting` can change this in time.
        if connection.session.send("SHOW standard_conforming_strings")?.result.rows.concat() != ["on".into()] {
            return Err(Error::refused(
                "standard_conforming_strings is off, so the server would end a string elsewhere than rowmill does",
                "run with PGOPTIONS='-c standard_conforming_strings=on', and write E'…' where a backslash is an escape",
            ));
        }
        environment::check_settings(&mut connection)?;
        Ok(connection)
    }

    /// Refuses a server or a pooler through which the job's settings would not reach a statement outside a transaction.
    fn check_startup_options(&self, setup: &Setup) -> Result<(), Error> {
        let names: Vec<_> = setup.settings.iter().map(|setting| setting.name.clone()).collect();
        let values = |setup: &Setup| settings::values(&mut self.open_connection(setup)?, &names);
        let wanted = values(&setup.for_checks())?;
        let outside = Setup { purpose: Purpose::OutsideTransaction, interrupt: Some(Arc::default()), ..setup.clone() };
        let cause = match values(&outside) {
            Ok(given) if given == wanted => return Ok(()),
            Ok(_) => "they are ignored".to_owned(),
            Err(fault) => fault.message,
        };
        Err(Error::refused(
            format!("a step that runs outside a transaction gets the job's settings as startup options, and {cause}"),
            "connect to the server directly and not through PgBouncer, or give that step a job with no `setting`",
        ))
    }
}

impl RecordStore for Postgres {
    fn records_location(&self) -> &str {
        &self.records_schema
    }

    fn jobs(&self) -> Result<Vec<String>, Error> {
        let mut connection = self.open_connection(&Setup::default())?;
        let sets = record_sets::all(&mut connection)?;
        let mut names = BTreeSet::new();
        for set in sets.iter().filter(|set| set.is_readable) {
            connection.records_schema.clone_from(&set.schema);
            names.extend(runs::jobs(&mut connection)?);
        }
        // Those of another tenant are not this one's.
        names.retain(|job| !matches!(record_sets::find_job(&mut connection, &sets, job, None), Ok(None)));
        Ok(names.into_iter().collect())
    }

    fn create_table(&self, connection: &mut dyn Connection, name: &str, definitions: &str) -> Result<(), Fault> {
        let job_role = connection.server_session().and_then(|session| session.job_role());
        if connection.cluster()?.is_some() {
            connection.execute_all([citus::KEEP_TABLES_LOCAL])?;
        }
        connection.with_login_role(|connection| {
            // A table with no key takes no UPDATE or DELETE once it is published.
            connection.execute_all([format!(
                "CREATE TABLE {name} ({definitions}); ALTER TABLE {name} REPLICA IDENTITY FULL"
            )])?;
            privileges::grant_to_job_runners(connection, &self.records_schema, name, job_role.as_deref())
        })
    }

    fn complete_records(&self, connection: &mut dyn Connection) -> Result<(), Fault> {
        if let Err(fault) = connection.execute("ALTER TABLE rowmill_format REPLICA IDENTITY FULL", params![]) {
            let message =
                format!("cannot bring rowmill's records up to date: {fault}; run any job as their owner first");
            return Err(fault.kind.fault(message));
        }
        connection.execute(heartbeat::CREATE_TABLE, params![])?;
        privileges::revoke_defaults(connection, &self.records_schema, "rowmill\\_%")
    }

    /// Any role can read a comment.
    fn announce_jobs(&self, connection: &mut dyn Connection, jobs: &[String]) -> Result<(), Fault> {
        let table = record_tables::qualified("rowmill_format", &self.records_schema);
        let values = params![&*table, records::to_json(Some(&jobs))];
        let is_due = "SELECT 1 FROM pg_class WHERE oid = to_regclass(:1) AND pg_has_role(relowner, 'USAGE') \
                      AND obj_description(oid, 'pg_class') IS DISTINCT FROM :2";
        if connection.exists(is_due, values)? {
            connection.execute("COMMENT ON TABLE rowmill_format IS :2", values)?;
        }
        Ok(())
    }
}

impl LiveRuns for Postgres {
    fn start_heartbeat(&self, job: &str) -> Result<Box<dyn Heartbeat>, Error> {
        self.check_writable()?;
        environment::check_records(&mut self.open_connection(&Setup::default())?, &self.records_schema)?;
        Ok(Box::new(LiveRow::new(Box::new(self.clone()), job)))
    }

    fn live_statuses(&self, job: &str) -> Result<Vec<LiveStatus>, Fault> {
        heartbeat::read_statuses(&mut self.open_connection(&Setup::default())?, job)
    }

    fn change_control(&self, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault> {
        heartbeat::change_control(&mut self.open_connection(&Setup::default())?, job, change)
    }
}

impl SharedDatabase for Postgres {
    fn free_connections(&self) -> Result<Option<usize>, Fault> {
        shared_database::free_connections(&mut self.open_connection(&Setup::default())?)
    }

    fn try_take_slot(&self, connection: &mut dyn Connection, step: StepId, degree: usize) -> Result<bool, Fault> {
        shared_database::try_take_slot(connection, step, degree)
    }

    fn recover_index(&self, connection: &mut dyn Connection, index: &str, table: &str) -> Result<bool, Fault> {
        shared_database::recover_index(connection, index, table)
    }

    fn description(&self, connection: &mut dyn Connection, table: &str) -> Result<String, Fault> {
        Ok(description::read(connection, table)?.text)
    }

    fn revoke_default_grants(&self, connection: &mut dyn Connection, schema: &str, table: &str) -> Result<(), Fault> {
        privileges::revoke_defaults_on(connection, schema, table)
    }
}

impl Engine for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn exists(&self) -> bool {
        true
    }

    fn now(&self) -> Result<String, Fault> {
        let sql = r#"SELECT to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"#;
        self.connect(&Setup::default())?.value(sql, params![])
    }

    fn for_job(&self, job: &str, file: Option<&Job>) -> Result<Box<dyn Engine>, Error> {
        let records_schema = record_sets::schema_for_job(&mut self.open_connection(&Setup::default())?, job, file)?;
        Ok(Box::new(Self { records_schema, ..self.clone() }))
    }

    fn connect(&self, setup: &Setup) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(self.open_connection(setup)?))
    }

    fn catalog(&self, setup: &Setup) -> Result<Box<dyn Catalog>, Error> {
        let mut connection = self.connect_with_settings(&setup.settings)?;
        connection.queue_settings();
        Ok(Box::new(ServerCatalog::new(connection)?))
    }

    fn writers(&self) -> Writers<'_> {
        Writers::Many(self)
    }

    fn check_writable(&self) -> Result<(), Error> {
        if self.connect(&Setup::default())?.value::<String>("SHOW transaction_read_only", params![])? == "on" {
            return Err(Error::refused(
                format!("database {} is read-only", self.name),
                "connect to the primary, as a role that may write",
            ));
        }
        Ok(())
    }

    fn session_settings(&self, rendered: &Rendered) -> Result<SessionSettings, Error> {
        let mut connection = self.connect_with_settings(&rendered.settings)?;
        Ok(settings::of_session(&mut connection, rendered, self.address.options())?)
    }

    fn check_environment(&self, run: &PlannedRun) -> Result<(), Error> {
        let setup_of =
            |step: &Step| Setup { settings: [&run.setup.settings[..], &step.settings].concat(), ..run.setup.clone() };
        let mut setups = run.program.steps.iter().filter(|step| step.runs_outside_transaction()).map(setup_of);
        if let Some(setup) = setups.find(|setup| !setup.settings.is_empty()) {
            self.check_startup_options(&setup)?;
        }
        let mut connection = self.open_connection(&run.setup.for_checks())?;
        if citus::is_installed(&mut connection)? {
            for step in run.program.steps.iter().filter(|step| step.chunked().is_some() || step.capture.is_some()) {
                let tables: Vec<_> = step.footprint.tables().into_iter().map(String::from).collect();
                citus::check_settings(&mut self.open_connection(&setup_of(step))?, &step.name, &tables)?;
            }
        }
        environment::check_exposure(&mut connection, &self.records_schema, run)
    }

    fn schema_watcher(&self, setup: &Setup, scope: SchemaScope) -> Box<dyn SchemaWatcher> {
        Box::new(PostgresSchemaWatcher::new(scope, setup.watched_settings.clone()))
    }

    fn key_verifier(&self) -> Box<dyn KeyVerifier> {
        Box::new(PostgresKeyVerifier { records_schema: self.records_schema.clone() })
    }

    fn move_destination(&self, _setup: &Setup, _step: StepId, _undoable_job: Option<&str>) -> Box<dyn MoveDestination> {
        Box::new(SameDatabase)
    }

    fn count_changes(
        &self,
        connection: &mut dyn Connection,
        tables: &[String],
    ) -> Result<Box<dyn ChangeCounter>, Fault> {
        Ok(Box::new(StatisticsCounter::start(connection, tables)?))
    }

    fn disk_space(&self, connection: &mut dyn Connection, change: &OnlineChange) -> Result<DiskSpace, Fault> {
        let sql = "SELECT coalesce(pg_total_relation_size(to_regclass(:1)), 0)";
        let needed = if change.copy.is_some() { connection.value(sql, params![change.table.sql()])? } else { 0 };
        Ok(DiskSpace { needed, free: None })
    }

    fn source_layout(
        &self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        search: Option<&RowSearch>,
    ) -> Result<SourceLayout, Fault> {
        layout::read(connection, keyed, search)
    }

    fn split_points(
        &self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        partition: Option<&SizedPartition>,
        spacing: Spacing,
    ) -> Result<Option<Vec<Bound>>, Fault> {
        let name = keyed.table.sql();
        split_points::from_sample(
            connection,
            &record_tables::qualified(&name, &self.records_schema),
            keyed,
            partition,
            spacing,
        )
    }

    fn throttle_reason(&self, connection: &mut dyn Connection, throttle: Throttle) -> Result<Option<String>, Fault> {
        let Throttle::Lag(most) = throttle else { return Ok(None) };
        let positions = WalPositions::read(connection)?;
        Ok(lock(&self.lag).reason_to_wait(&positions, most))
    }
}
