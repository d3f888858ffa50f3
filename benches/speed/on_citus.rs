//! Citus, on a throwaway coordinator and two workers with their default durability and 32 shards.

use crate::cluster::{Cluster, execute};
use crate::compare::{Measurement, compare, measure};
use crate::on_postgres::{connect, psql, sums};
use crate::workspace::Workspace;

const SETTINGS: &str = "shared_buffers = 512MB\nmax_wal_size = 10GB\nautovacuum = off";
const UPDATE: &str = "UPDATE t SET n = n + 1";
const ROWS: u64 = 1_000_000;

/// The distribution column of a table and its key, with the title of that.
type Shape = (&'static str, &'static str, &'static str);

const BY_TENANT: Shape = ("tenant", "tenant, id", "2,000 distribution values");
const BY_ID: Shape = ("id", "id", "a million distribution values");

pub fn citus(workspace: &Workspace) {
    const BATCHES: u64 = 2_000;
    let bench = ClusterBench { workspace, cluster: Cluster::start(SETTINGS) };

    for shape in [BY_TENANT, BY_ID] {
        let title = format!("Citus: UPDATE of a million rows with {}", shape.2);
        compare(&title, 3, &["single", "rowmill", "hold 250ms"], |variant| bench.run(variant, UPDATE, ROWS, shape));
    }

    let copy = "INSERT INTO t SELECT * FROM imports";
    execute(
        &bench.cluster.coordinator,
        &format!("CREATE TABLE imports AS {}; ALTER TABLE imports ADD PRIMARY KEY (id)", rows(ROWS)),
    );
    compare("Citus: copy of a million rows from a local table", 3, &["single", "rowmill"], |variant| {
        bench.run(variant, copy, 0, BY_TENANT)
    });

    let variants = ["batch 1 rows degree 1", "batch 1 rows degree 8"];
    let seconds =
        compare("Citus: 2,000 batches of one row", 3, &variants, |variant| bench.run(variant, UPDATE, BATCHES, BY_ID));
    println!(
        "  a claim, a row and a checkpoint take {:.2} ms; eight workers make {:.0} a second",
        seconds[0] * 1e3 / BATCHES as f64,
        BATCHES as f64 / seconds[1]
    );
}

fn rows(count: u64) -> String {
    format!(
        "SELECT i % 2000 AS tenant, i::bigint AS id, 0 AS n, repeat('x', 60) || i AS doc FROM generate_series(1, {count}) AS i"
    )
}

struct ClusterBench<'a> {
    workspace: &'a Workspace,
    cluster: Cluster,
}

impl ClusterBench<'_> {
    /// Citus cannot copy a database, so each run makes its table anew. A variant is `single`, `rowmill`, or clauses for the step.
    fn run(&self, variant: &str, sql: &str, count: u64, (column, key, _): Shape) -> Measurement {
        let url = self.cluster.url();
        for sql in [
            "DROP TABLE IF EXISTS t",
            "CREATE TABLE t (tenant int, id bigint, n int, doc text)",
            &format!("SELECT create_distributed_table('t', '{column}')"),
            &format!("INSERT INTO t {}", rows(count)),
            &format!("ALTER TABLE t ADD PRIMARY KEY ({key})"),
            "VACUUM (FREEZE, ANALYZE)",
        ] {
            connect(&url).batch_execute(sql).unwrap();
        }
        for worker in &self.cluster.workers {
            execute(worker, "CHECKPOINT");
        }
        let command = if variant == "single" {
            psql(&url, sql)
        } else {
            let clauses = variant.trim_start_matches("rowmill").replace(" degree", "\ndegree");
            self.workspace.step(&format!("each chunk {{ {sql} }}\n{clauses}"), &url)
        };
        let measurement = measure(command);
        Measurement { result: sums(&url), ..measurement }
    }
}
