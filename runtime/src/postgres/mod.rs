//! The PostgreSQL engine.
//!
//! It must work through PgBouncer in transaction mode: only the simple query protocol, `SET LOCAL`, and locks and
//! temporary tables that end with their transaction. There are no leases: a dead worker's claims go with its connection.

mod address;
mod catalog;
mod connection;
mod heartbeat;
mod keys;
mod lag;
mod privileges;
mod publication;
mod record_sets;
mod schema;
mod schema_watcher;
mod session;
mod session_pool;
mod settings;
mod tls;

use std::collections::BTreeSet;
use std::sync::Arc;

use rowmill_compiler::Rendered;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::Job;
use rowmill_compiler::program::{Step, Task};

use self::address::Address;
pub use self::address::without_password;
use self::connection::PostgresConnection;
use crate::base::{Error, Fault, FaultKind};
use crate::db::{CommitHook, Connection, Purpose, Setup, params};
use crate::engine::live::{Control, Heartbeat, LiveStatus};
use crate::engine::{Engine, SessionSettings, Surroundings};
use crate::records::runs;

#[derive(Clone)]
pub struct Postgres {
    address: Arc<Address>,
    idle: session_pool::IdleSession,
    lag: Arc<lag::History>,
    name: String,
    /// The schema of a job's records, once [`Engine::for_job`] has found it.
    records: String,
    hook: Option<CommitHook>,
}

/// As a literal of the type `text[]`.
fn text_array<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| Dialect::Postgres.string(item.as_ref())).collect();
    format!("ARRAY[{}]::text[]", items.join(", "))
}

impl Postgres {
    pub fn open(url: &str) -> Result<Self, Error> {
        let cannot = |why: String| {
            Error::refused(
                format!("cannot connect to {}: {why}", without_password(url)),
                "check the URL, the PG* variables and ~/.pgpass",
            )
        };
        let address = Arc::new(Address::parse(url).map_err(cannot)?);
        let mut engine = Self {
            address,
            idle: Default::default(),
            lag: Arc::default(),
            name: String::new(),
            records: String::new(),
            hook: None,
        };
        let sql = "SELECT current_database(), coalesce(current_schema(), 'public')";
        let row = engine.connect(&Setup::default()).and_then(|mut connection| connection.rows(sql, params![]));
        let row = row.map_err(|fault| cannot(fault.message))?.concat();
        engine.name = row[0].text().unwrap_or_default();
        engine.records = row[1].text().unwrap_or_default();
        Ok(engine)
    }

    /// For tests of what a failure at a commit leaves behind.
    pub fn around_commits(self, hook: CommitHook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    fn link(&self, setup: &Setup) -> Result<PostgresConnection, Fault> {
        PostgresConnection::open(self, setup)
    }

    /// A connection on which the job's settings have been seen to work.
    fn link_with_settings(&self, setup: &Setup) -> Result<PostgresConnection, Error> {
        let mut link = self.link(setup)?;
        // The server reads a whole message before it runs any of it, so no `setting` can change this in time.
        if link.session.send("SHOW standard_conforming_strings")?.0.rows.concat() != ["on".into()] {
            return Err(Error::refused(
                "standard_conforming_strings is off, so the server would end a string elsewhere than rowmill does",
                "run with PGOPTIONS='-c standard_conforming_strings=on', and write E'…' where a backslash is an escape",
            ));
        }
        match link.as_dyn().row("SELECT 1", params![]) {
            Err(fault) if matches!(fault.kind, FaultKind::Data | FaultKind::Fatal) => Err(Error::refused(
                format!("a `setting` of the job cannot be made: {fault}"),
                "correct it, or connect as a role that may make it",
            )),
            other => Ok(other.map(|_| link)?),
        }
    }

    /// Refuses a server or a pooler through which the job's settings would not reach a statement outside a transaction.
    fn check_startup_options(&self, setup: &Setup) -> Result<(), Error> {
        let names: Vec<_> = setup.settings.iter().map(|setting| setting.name.clone()).collect();
        let values = |setup: &Setup| settings::values(&mut self.link(setup)?, &names);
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

    /// Refuses a role that can neither use the job's records nor make them.
    fn check_records(&self) -> Result<(), Error> {
        let mut link = self.link(&Setup::default())?;
        let schema = Dialect::Postgres.ident(&self.records);
        match record_sets::all(&mut link)?.iter().find(|set| set.schema == self.records) {
            Some(set) if set.is_readable => return Ok(()),
            Some(set) => {
                let owner = Dialect::Postgres.ident(&set.owner);
                return Err(Error::refused(
                    format!("rowmill's records in schema {schema} belong to {owner}, and this role may not read them"),
                    format!("GRANT {owner} TO this role; or put a schema of its own first in its search_path"),
                ));
            }
            None => {}
        }
        let sql = "SELECT quote_ident(current_user) \
                   WHERE NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = :1 AND has_schema_privilege(oid, 'CREATE'))";
        let Some(role) = link.as_dyn().row(sql, params![&*self.records])?.and_then(|row| row[0].text()) else {
            return Ok(());
        };
        Err(Error::refused(
            format!(
                "rowmill keeps its checkpoints in tables of its own, and {role} may not create any in schema {schema}"
            ),
            format!("GRANT CREATE ON SCHEMA {schema} TO {role}; or put a schema where it may first in the search_path"),
        ))
    }
}

impl Engine for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn for_job(&self, job: &str, file: Option<&Job>) -> Result<Box<dyn Engine>, Error> {
        let records = record_sets::of_job(&mut self.link(&Setup::default())?, job, file)?;
        Ok(Box::new(Self { records, ..self.clone() }))
    }

    fn records_place(&self) -> &str {
        &self.records
    }

    fn jobs(&self) -> Result<Vec<String>, Error> {
        let mut link = self.link(&Setup::default())?;
        let sets = record_sets::all(&mut link)?;
        let mut names = BTreeSet::new();
        for set in sets.iter().filter(|set| set.is_readable) {
            link.records = set.schema.clone();
            names.extend(runs::jobs(&mut link)?);
        }
        // Those of another tenant are not this one's.
        let is_ours = |job: &String| !matches!(record_sets::holding(&mut link, &sets, job, None), Ok(None));
        Ok(names.into_iter().filter(is_ours).collect())
    }

    fn now(&self) -> Result<String, Fault> {
        let sql = r#"SELECT to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"#;
        Ok(self.connect(&Setup::default())?.rows(sql, params![])?.concat()[0].text().unwrap_or_default())
    }

    fn session(&self, rendered: &Rendered) -> Result<SessionSettings, Error> {
        let mut link = self.link_with_settings(&Setup { settings: rendered.settings.clone(), ..Setup::default() })?;
        Ok(settings::of_session(&mut link, rendered, self.address.options())?)
    }

    fn check_surroundings(&self, run: &Surroundings) -> Result<(), Error> {
        let is_outside_transaction = |step: &Step| matches!(&step.task, Task::Once(once) if once.outside_transaction);
        if !run.setup.settings.is_empty() && run.program.steps.iter().any(is_outside_transaction) {
            self.check_startup_options(run.setup)?;
        }
        let mut link = self.link(&run.setup.for_checks())?;
        let steps = &run.rendered.job.steps;
        if !steps.iter().any(|step| step.allows(Rule::Publication))
            && let Some(refusal) = publication::check(&mut link, run.program, &self.records)?
        {
            return Err(vec![refusal].into());
        }
        let records = record_sets::all(&mut link)?.into_iter().find(|set| set.schema == self.records);
        for (written, step) in steps.iter().zip(&run.program.steps) {
            if let Some(chunked) = step.chunked()
                && !written.allows(Rule::WiderAccess)
                && let Some(refusal) = privileges::wider_access(&mut link, chunked, records.as_ref())?
            {
                return Err(vec![refusal.at(written.name.span)].into());
            }
        }
        Ok(())
    }

    fn release_archives(&self, _job: &str) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// The server's log is its own to keep.
    fn empty_log(&self) {}

    fn exists(&self) -> bool {
        true
    }

    fn connect(&self, setup: &Setup) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(self.link(setup)?))
    }

    fn catalog(&self, setup: &Setup) -> Result<Box<dyn Catalog>, Error> {
        let mut link = self.link_with_settings(&Setup { settings: setup.settings.clone(), ..Setup::default() })?;
        link.queue_settings();
        Ok(Box::new(catalog::ServerCatalog::new(link)?))
    }

    fn is_shared(&self) -> bool {
        true
    }

    /// Less what this process needs beside its workers.
    fn capacity(&self) -> Result<Option<usize>, Fault> {
        let free = self.connect(&Setup::default())?.row(include_str!("capacity.sql"), params![])?;
        Ok(free.and_then(|row| row[0].int()).map(|free| (free - 1).max(1) as usize))
    }

    fn check_writable(&self) -> Result<(), Error> {
        if self
            .connect(&Setup::default())?
            .row("SHOW transaction_read_only", params![])?
            .is_some_and(|row| row[0] == "on".into())
        {
            return Err(Error::refused(
                format!("database {} is read-only", self.name),
                "connect to the primary, as a role that may write",
            ));
        }
        Ok(())
    }

    fn enter(&self, job: &str) -> Result<Box<dyn Heartbeat>, Error> {
        self.check_writable()?;
        self.check_records()?;
        Ok(Box::new(heartbeat::Post::new(self.clone(), job)))
    }

    fn live(&self, job: &str) -> Result<Vec<LiveStatus>, Fault> {
        heartbeat::read(&mut self.link(&Setup::default())?, job)
    }

    fn steer(&self, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault> {
        heartbeat::steer(&mut self.link(&Setup::default())?, job, change)
    }
}
