//! Giving space back on SQLite: `VACUUM`, `PRAGMA incremental_vacuum` and `between waves`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rowmill_runtime::Options;

use crate::support::{INCREMENT, Scene, counters};

/// Each row has a page of its own.
fn with_free_pages() -> Scene {
    Scene::new(&format!(
        "PRAGMA auto_vacuum = incremental; VACUUM; {} UPDATE t SET v = zeroblob(3000); DELETE FROM t WHERE id <= 2000",
        counters(3_000)
    ))
}

fn free_pages(scene: &Scene) -> u64 {
    scene.query("PRAGMA freelist_count").parse().unwrap()
}

fn commits_of_run(scene: &Scene) -> usize {
    let moments = Arc::new(AtomicUsize::new(0));
    let counter = moments.clone();
    let hook = move || {
        counter.fetch_add(1, Relaxed);
        Ok(())
    };
    scene.run_with_commit_hook(Options { again: true, ..Options::default() }, Arc::new(hook)).unwrap();
    moments.load(Relaxed) / 2
}

#[test]
fn an_incremental_vacuum_frees_its_pages_in_several_transactions() {
    let scene = with_free_pages();
    let rows = scene.db.contents();
    scene.step("check { SELECT 1 WHERE 0 }");
    let usual_commits = commits_of_run(&scene);
    let before = free_pages(&scene);
    scene.step("once { PRAGMA incremental_vacuum(100) }").run("--again").exits(0);
    assert_eq!(free_pages(&scene), before - 100);
    scene.step("once { PRAGMA incremental_vacuum }");
    assert!(commits_of_run(&scene) >= usual_commits + 3);
    assert_eq!(free_pages(&scene), 0);
    assert_eq!(scene.db.contents(), rows);
}

#[test]
fn the_log_is_given_back_after_a_vacuum() {
    let scene = with_free_pages();
    let application = scene.db.sqlite();
    application.query_row("SELECT count(*) FROM t", [], |_| Ok(())).unwrap();
    scene.job(
        "step shrink { once { VACUUM } }\nstep wait {\ncheck { SELECT 1 WHERE 0 }\nthrottle while { SELECT 1 }\n}",
    );
    let mut running = scene.start("");
    running.wait_for("`throttle while`");
    assert!(scene.path("app.db-wal").metadata().unwrap().len() < 200_000);
}

#[test]
fn between_waves_runs_after_each_wave_and_before_its_gate() {
    let scene = with_free_pages();
    scene.step(
        "source t\neach chunk { DELETE FROM t }\nchunk 4 ways\nwaves 1 chunk
        between waves { PRAGMA incremental_vacuum; ANALYZE t }
        gate { SELECT 1 FROM pragma_freelist_count WHERE freelist_count > 5 }",
    );
    scene.rowmill("compile job.mill").exits(0).stdout_has("ANALYZE t;");
    scene.run("--max-chunks 2").exits(3);
    scene.run_matches("", "DELETE FROM t");
    assert!(scene.path("app.db").metadata().unwrap().len() < 200_000);
}

#[test]
fn between_waves_may_change_nothing() {
    let scene = Scene::new(&(counters(5) + "CREATE TABLE hidden (a)"));
    for sql in
        ["DELETE FROM t", "WITH w AS (SELECT 1) UPDATE t SET n = 9", "DROP TABLE hidden", "PRAGMA user_version = 3"]
    {
        scene
            .step(&format!("{INCREMENT}\nbetween waves {{ ANALYZE; {sql} }}"))
            .run_is_refused("", "may not change rows");
    }
    scene
        .step("source hidden\neach chunk { DELETE FROM hidden }\nbetween waves { VACUUM }")
        .run_is_refused("", "may renumber");
    scene.step(&format!("{INCREMENT}\nchunk 1 rows\nwaves 2 chunks\nbetween waves {{ VACUUM }}"));
    scene.run_matches("", "UPDATE t SET n = 1");
}
