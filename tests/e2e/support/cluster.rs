//! A throwaway Citus cluster on loopback, for the tests and the benchmark.

use std::path::PathBuf;

use postgres::{Client, NoTls};

use super::server::Server;

/// A cluster sends no statistics to its makers, and has no certificates.
const SETTINGS: &str = "shared_preload_libraries = citus\ncitus.enable_statistics_collection = off\n\
    citus.node_conninfo = 'sslmode=disable'\ncitus.local_hostname = '127.0.0.1'";

pub struct Cluster {
    pub coordinator: Server,
    pub workers: Vec<Server>,
}

impl Cluster {
    /// With two workers, in the database `postgres`. `settings` are lines for each node's `postgresql.conf`.
    pub fn start(settings: &str) -> Self {
        let programs = std::env::var_os("ROWMILL_TEST_CITUS_BIN")
            .expect("ROWMILL_TEST_CITUS_BIN must name the folder of the programs of a PostgreSQL that has Citus");
        let node = || {
            let server = Server::start_from(&PathBuf::from(&programs), &format!("{SETTINGS}\n{settings}"));
            execute(&server, "CREATE EXTENSION citus");
            server
        };
        let cluster = Self { coordinator: node(), workers: vec![node(), node()] };
        let coordinator = &cluster.coordinator;
        execute(coordinator, &format!("SELECT citus_set_coordinator_host('127.0.0.1', {})", coordinator.port));
        for worker in &cluster.workers {
            execute(coordinator, &format!("SELECT citus_add_node('127.0.0.1', {})", worker.port));
        }
        cluster
    }

    pub fn url(&self) -> String {
        self.coordinator.url("postgres")
    }
}

pub fn execute(node: &Server, sql: &str) {
    Client::connect(&node.url("postgres"), NoTls).unwrap().batch_execute(sql).unwrap();
}
