//! A connection to the coordinator of a Citus cluster. The records are plain tables there, and a batch's rows are on other
//! nodes, so [`commit`] is what keeps the two together.

mod commit;
mod route;
mod settings;
mod shards;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::Table;
use rowmill_compiler::catalog::distribution::Distribution;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::undo::CapturedTable;
use serde::Deserialize;

pub use self::commit::{begin_write, prepare_commit, prepare_writes};
use self::route::Route;
pub use self::settings::check_settings;
use super::connection::PostgresConnection;
use super::json_rows::json_rows;
use super::literal::text_array;
use super::session::Response;
use crate::base::{Error, Fault};
use crate::db::{Cluster, Connection, Params, PlacedShard, params};

/// A table that rowmill makes must stay a plain one, so that it commits with the coordinator.
pub const KEEP_TABLES_LOCAL: &str = "SET LOCAL citus.use_citus_managed_tables = off";

/// What a connection knows of Citus. All is asked for when it is first needed.
#[derive(Default)]
pub struct CitusState {
    is_installed: Option<bool>,
    two_phase_statements: Option<Vec<String>>,
    pub is_commit_in_doubt: bool,
    pub transaction: TransactionState,
}

/// What ends with the open transaction.
#[derive(Default)]
pub struct TransactionState {
    pub route: Route,
    /// Each table that is watched, with its placements as they were.
    placements: Vec<(String, String)>,
    pub saved_tables: Vec<CapturedTable>,
}

/// A row of `tables.sql`.
#[derive(Clone, Deserialize)]
pub struct DistributedTable {
    pub oid: i64,
    pub column: Option<String>,
    #[serde(flatten)]
    pub distribution: Distribution,
}

fn has_extension(connection: &mut dyn Connection) -> Result<bool, Fault> {
    connection.exists("SELECT 1 FROM pg_catalog.pg_extension WHERE extname = 'citus'", params![])
}

pub fn is_installed(connection: &mut PostgresConnection) -> Result<bool, Fault> {
    if connection.citus.is_installed.is_none() {
        connection.citus.is_installed = Some(has_extension(connection)?);
    }
    Ok(connection.citus.is_installed == Some(true))
}

/// Citus passes DDL on to the other nodes as the whole text of the message that had it. So each such statement is sent alone.
pub fn send(connection: &mut PostgresConnection, sql: &str) -> Result<Response, Fault> {
    const NEVER_PASSED_ON: [&str; 9] =
        ["SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE"];
    let is_plain = || {
        Dialect::Postgres.tokens(sql).find(|token| !token.is_blank()).is_none_or(|first| first.is_any(&NEVER_PASSED_ON))
    };
    // With no transaction open, the queued settings only hold for the message that has them.
    if connection.citus.is_installed != Some(true) || !connection.is_in_transaction() || is_plain() {
        return connection.session.send(sql);
    }
    let mut response = connection.session.send("")?;
    for statement in Dialect::Postgres.statements(sql) {
        let more = connection.session.send(statement.of(sql))?;
        response = Response { changed: response.changed + more.changed, ..more };
    }
    Ok(response)
}

/// The tables whose rows Citus keeps.
pub fn tables(connection: &mut dyn Connection) -> Result<Vec<DistributedTable>, Fault> {
    if has_extension(connection)? { json_rows(connection, include_str!("tables.sql")) } else { Ok(Vec::new()) }
}

/// Whether Citus keeps the rows of any of these tables.
fn has_any_of(connection: &mut dyn Connection, tables: &[String]) -> Result<bool, Fault> {
    let sql = format!(
        "SELECT 1 FROM pg_catalog.pg_dist_partition JOIN pg_catalog.pg_class c ON c.oid = logicalrelid \
         JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE format('%I.%I', nspname, relname) = ANY ({})",
        text_array(tables)
    );
    connection.exists(&sql, params![])
}

/// Refuses a place for the records in which another process would not find them, or they would not commit with the coordinator.
pub fn check_records(connection: &mut dyn Connection, schema: &str) -> Result<(), Error> {
    if !has_extension(connection)? {
        return Ok(());
    }
    if connection.exists("SELECT 1 FROM pg_catalog.pg_dist_local_group WHERE groupid <> 0", params![])? {
        return Err(Error::refused(
            "this is a worker of a Citus cluster, and a job that has run on another node would run again here",
            "connect to the coordinator",
        ));
    }
    let is_distributed =
        "SELECT 1 FROM pg_catalog.pg_dist_schema JOIN pg_catalog.pg_namespace n ON n.oid = schemaid WHERE nspname = :1";
    if connection.exists("SELECT 1 WHERE to_regclass('pg_catalog.pg_dist_schema') IS NOT NULL", params![])?
        && connection.exists(is_distributed, params![schema])?
    {
        return Err(Error::refused(
            format!("rowmill's records must stay on the coordinator, and Citus distributes the schema {schema}"),
            "SET citus.enable_schema_based_sharding = off; CREATE SCHEMA rowmill;",
        ));
    }
    Ok(())
}

impl Cluster for PostgresConnection {
    fn shards(&mut self, table: &Table) -> Result<Vec<PlacedShard>, Fault> {
        shards::of_table(self, table)
    }

    fn query_node(
        &mut self,
        shard: &PlacedShard,
        query: &str,
        params: &dyn Params,
        columns: usize,
    ) -> Result<Option<Vec<Vec<Value>>>, Fault> {
        let query = self.expand(query, params);
        shards::query_node(self, shard, &query, columns)
    }

    fn set_route(&mut self, values: &[&Value]) {
        self.citus.transaction.route = Route::of_values(values);
    }

    fn set_route_by_shard(&mut self, table: &Table, values: &[&Value]) -> Result<(), Fault> {
        self.citus.transaction.route = Route::by_shard(self, table, values)?;
        Ok(())
    }

    fn clear_route(&mut self) {
        self.citus.transaction.route = Route::default();
    }

    fn shards_on_route(&self) -> usize {
        self.citus.transaction.route.shard_count()
    }

    fn narrow_route(&mut self, shard: Option<usize>) {
        self.citus.transaction.route.narrow_to(shard);
    }

    fn watch_placements(&mut self, table: &Table) -> Result<(), Fault> {
        let name = table.sql();
        if self.citus.transaction.placements.iter().all(|(watched, _)| *watched != name) {
            let placements = shards::placements(self, &name)?;
            self.citus.transaction.placements.push((name, placements));
        }
        Ok(())
    }

    fn save_changes(&mut self, tables: Vec<CapturedTable>) {
        self.citus.transaction.saved_tables = tables;
    }

    fn is_commit_in_doubt(&self) -> bool {
        self.citus.is_commit_in_doubt
    }

    fn check_commits(&mut self) -> Result<(), Fault> {
        commit::check_all_have_ended(self)?;
        self.citus.is_commit_in_doubt = false;
        Ok(())
    }
}
