//! The PostgreSQL engine.
//!
//! It must work through PgBouncer in transaction mode: only the simple query protocol, `SET LOCAL`, and locks and
//! temporary tables that end with their transaction. There are no leases: a dead worker's claims go with its connection.

mod address;
mod catalog;
mod connection;
mod lag;
mod presence;
mod schema;
mod session;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;

use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::sql::Dialect;

use self::address::Address;
pub use self::address::without_password;
use self::connection::Link;
use crate::engine::{Connection, Engine, Setup, params};
use crate::presence::{Control, Live, Presence};
use crate::{Error, Fault};

#[derive(Clone)]
pub struct Postgres {
    address: Arc<Address>,
    lag: Arc<lag::History>,
    name: String,
    settings: String,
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
        let mut engine = Self { address, lag: Arc::default(), name: String::new(), settings: String::new() };
        let sql =
            "SELECT current_database(), array_to_string(current_schemas(false), ', '), current_setting('TimeZone')";
        let row = engine.connect(&Setup::default()).and_then(|mut connection| connection.rows(sql, params![]));
        let row = row.map_err(|fault| cannot(fault.message))?.concat();
        let text = |column: usize| row[column].text().unwrap_or_default();
        (engine.name, engine.settings) = (text(0), format!("search path {}\ntime zone {}\n", text(1), text(2)));
        Ok(engine)
    }

    fn link(&self, setup: &Setup) -> Result<Link, Fault> {
        Link::open(&self.address, setup, self.lag.clone())
    }
}

impl Engine for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn settings(&self) -> &str {
        &self.settings
    }

    fn exists(&self) -> bool {
        true
    }

    fn connect(&self, setup: &Setup) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(self.link(setup)?))
    }

    fn catalog(&self, _attachments: &[(String, PathBuf)]) -> Result<Box<dyn Catalog>, Error> {
        Ok(Box::new(catalog::ServerCatalog::new(self.link(&Setup::default())?)?))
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

    fn enter(&self, job: &str) -> Result<Box<dyn Presence>, Error> {
        self.check_writable()?;
        let sql = "SELECT quote_ident(current_schema()), quote_ident(current_user) WHERE to_regclass('rowmill_format') IS NULL AND NOT has_schema_privilege(current_schema(), 'CREATE')";
        if let Some(row) = self.connect(&Setup::default())?.row(sql, params![])? {
            let [schema, role] = [0, 1].map(|column| row[column].text().unwrap_or_default());
            return Err(Error::refused(
                format!(
                    "rowmill keeps its checkpoints in tables of its own, and {role} may not create any in schema {schema}"
                ),
                format!(
                    "GRANT CREATE ON SCHEMA {schema} TO {role}; or put a schema where it may first in the search_path"
                ),
            ));
        }
        Ok(Box::new(presence::Post::new(self.clone(), job)))
    }

    fn live(&self, job: &str) -> Result<Vec<Live>, Fault> {
        presence::read(&mut self.link(&Setup::default())?, job)
    }

    fn steer(&self, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault> {
        presence::steer(&mut self.link(&Setup::default())?, job, change)
    }
}
