//! The ways to cut a source into chunks.

use crate::support::{INCREMENT, Scene, counters, series};

fn chunk_ends(scene: &Scene) -> String {
    let plan: serde_json::Value =
        serde_json::from_str(&scene.rowmill("plan job.mill --format json").exits(0).stdout).unwrap();
    let chunks = plan["steps"][0]["chunks"].as_array().unwrap();
    assert!(chunks.windows(2).all(|pair| pair[0]["hi"] == pair[1]["lo"]));
    chunks.iter().map(|chunk| chunk["hi"].to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_kind_of_chunk_has_the_ends_that_it_promises() {
    let scene = Scene::new(&counters(20));
    for (clauses, wanted) in [
        ("chunk 8 rows", "8 16 20"),
        ("chunk 10 rows", "10 20"),
        ("chunk 3 ways", "7 14 20"),
        ("filter { id < 4 OR id > 17 }\nchunk 2 matches", "2 18 20"),
        ("chunk by { VALUES (15), (5), (NULL), (5), (-1), (99) }", "4 14 20"),
    ] {
        assert_eq!(chunk_ends(scene.step(&format!("{INCREMENT}\n{clauses}"))), wanted, "{clauses}");
    }
    assert_eq!(scene.query("SELECT name FROM sqlite_master"), "t");
}

#[test]
fn blocks_are_even_on_any_key_and_cover_what_is_still_in_the_wal() {
    for (key, table, by) in [
        ("id INTEGER PRIMARY KEY", "", ""),
        ("id TEXT PRIMARY KEY", "WITHOUT ROWID", ""),
        ("id REAL UNIQUE", "", " by id"),
    ] {
        let scene = Scene::new(&format!(
            "CREATE TABLE t ({key}, n) {table}; {} INSERT INTO t SELECT i * 1000003 % 60013, 0 FROM s",
            series(60_000)
        ));
        let app = scene.db.sqlite();
        app.execute_batch("PRAGMA wal_autocheckpoint = 0; INSERT INTO t VALUES (-1, 0), (70000, 0)").unwrap();
        scene
            .step(&format!("{}\nchunk 20 blocks", INCREMENT.replace("source t", &format!("source t{by}"))))
            .run("")
            .exits(0);
        assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
        assert_eq!(
            scene.query("SELECT count(*) BETWEEN 6 AND 20, max(rows) < 2 * avg(rows) FROM rowmill_chunks"),
            "1 1",
            "{key}"
        );
    }
}

#[test]
fn an_empty_source_has_no_chunks_and_finishes() {
    let scene = Scene::new(&(counters(1) + "DELETE FROM t"));
    assert_eq!(chunk_ends(scene.step(INCREMENT)), "");
    scene.run("").exits(0);
}

#[test]
fn a_plan_too_big_for_one_transaction_is_stored_whole() {
    let scene = Scene::new(&counters(25_000));
    scene.step(&format!("{INCREMENT}\nchunk 1 rows\nwaves 100 chunks")).run("--max-chunks 3").exits(3);
    assert_eq!(scene.query("SELECT count(*), max(wave), sum(rows) FROM rowmill_chunks"), "25000 250 3");
    let edges = scene.rowmill("plan job.mill --format dot").exits(0).stdout.matches("->").count();
    assert_eq!(edges, 2 * (25_000 - 3));
}
