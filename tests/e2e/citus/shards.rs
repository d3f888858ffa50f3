//! A batch reaches one shard, and shards may move and split under a run.

use std::collections::BTreeSet;

use super::{DISTRIBUTE_SHOP, SHOP, cluster, counters, scene};
use crate::support::{INCREMENT, Scene, eventually};

/// The shards in each statement that the workers' logs have for changing rows, by the transaction.
fn written_shards(log: &str) -> Vec<BTreeSet<String>> {
    let mut transactions = std::collections::BTreeMap::<_, BTreeSet<_>>::new();
    for line in log.lines().filter(|line| line.contains("UPDATE app.") || line.contains("DELETE FROM app.")) {
        let (transaction, statement) = line.split_once("LOG").unwrap();
        let shard = statement.split("app.").nth(1).unwrap().split(' ').next().unwrap();
        transactions.entry(transaction.to_owned()).or_default().insert(shard.to_owned());
    }
    transactions.into_values().collect()
}

#[test]
fn a_batch_reaches_one_shard_of_each_table() {
    let cluster = cluster("log_statement = mod\nlog_line_prefix = '%p %v '");
    let scene = scene(&cluster, SHOP);
    scene.sql(DISTRIBUTE_SHOP).job(
        "step a { each chunk { UPDATE by_id SET n = n + 1 }\nbatch 10 rows }\n\
         step b { each chunk { UPDATE orders o SET n = l.cents FROM lines l WHERE l.tenant = o.tenant AND l.order_id = o.id AND l.id = 1 } }\n\
         step c { source orders\nfilter once { n > 100 }\n\
            each chunk { UPDATE lines SET cents = 0 WHERE (tenant, order_id) IN (SELECT tenant, id FROM {{ chunk }}); UPDATE orders SET n = 0 } }\n\
         step d { source orders\nfilter { id < 100 }\ndelete with children }",
    );
    scene.run("").exits(0);
    for worker in &cluster.workers {
        let transactions = written_shards(&std::fs::read_to_string(worker.folder.join("log")).unwrap());
        assert!(transactions.len() > 10);
        for shards in transactions {
            let tables: BTreeSet<_> = shards.iter().map(|shard| shard.rsplit_once('_').unwrap().0).collect();
            assert_eq!(shards.len(), tables.len(), "{shards:?}");
        }
    }
    scene.rowmill("plan job.mill").exits(0).stdout_has("It goes shard by shard, through 4.").stdout_has("shard 10");
}

/// Moves a shard of `t` to the other worker, or splits it in two.
fn rearrange(scene: &Scene, position: usize, splits: bool) {
    let action = if splits {
        "citus_split_shard_by_split_points(shardid, ARRAY[((shardminvalue::bigint + shardmaxvalue::bigint) / 2)::text], \
         ARRAY[own.nodeid, other.nodeid], 'block_writes')"
    } else {
        "citus_move_shard_placement(shardid, own.nodeid, other.nodeid, 'block_writes')"
    };
    let shard = format!(
        "SELECT * FROM pg_dist_shard WHERE logicalrelid = 't'::regclass ORDER BY shardminvalue::int OFFSET {position} LIMIT 1"
    );
    scene.sql(&format!(
        "SELECT {action} FROM ({shard}) AS shard JOIN pg_dist_placement USING (shardid) JOIN pg_dist_node own USING (groupid), \
         pg_dist_node other WHERE other.groupid NOT IN (0, own.groupid)"
    ));
    scene.sql("CALL citus_cleanup_orphaned_resources()");
}

#[test]
fn shards_that_move_and_split_under_a_run_leave_each_row_changed_once() {
    let cluster = cluster("");
    let steps = [
        INCREMENT.to_owned(),
        format!("{INCREMENT}\nchunk 100 rows"),
        format!("{INCREMENT}\nfilter once {{ n = 0 }}"),
        "source t\neach chunk { UPDATE t SET n = n + 2; UPDATE t SET n = n - 1 }".to_owned(),
    ];
    for clauses in steps {
        let scene = counters(&cluster, 3_000);
        let mut running = scene.step(&format!("{clauses}\nbatch 20 rows\ndegree 2\nthrottle 300 rows/s")).start("");
        eventually(|| scene.query("SELECT max(n) FROM t") == "1");
        for (position, splits) in [(0, false), (0, true), (2, false), (4, true), (2, true), (0, false)] {
            rearrange(&scene, position, splits);
        }
        assert!(!running.has_ended(), "{}", running.stderr_so_far());
        drop(running);
        scene.step(&clauses).run("").exits(0);
        assert_eq!(scene.query("SELECT n, count(*) FROM t GROUP BY n"), "1 3000", "{clauses}");
    }
}

#[test]
fn a_batch_gives_up_on_a_lock_on_a_worker() {
    let cluster = cluster("");
    let scene = counters(&cluster, 100);
    let mut application = scene.db.postgres();
    application.batch_execute("BEGIN; UPDATE t SET n = n + 10 WHERE tenant = 7 AND id = 7").unwrap();
    let mut running = scene.step(INCREMENT).start("");
    running.wait_for("waiting for a lock");
    application.batch_execute("COMMIT").unwrap();
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT id, n FROM t WHERE n <> 1"), "7 11");
}
