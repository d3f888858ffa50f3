//! What a run leaves on the server: entries of `pg_stat_statements`, temporary tables and dead rows. And what the server
//! has to say meanwhile.

use super::{FAST_SETTINGS, scene};
use crate::support::server::Server;
use crate::support::{INCREMENT, Scene, counters};

#[test]
#[ignore = "needs PostgreSQL"]
fn many_batches_leave_few_statements_in_the_statistics() {
    let server = Server::start(&format!("{FAST_SETTINGS}\nshared_preload_libraries = pg_stat_statements"));
    let scene = Scene::on(&server, &(counters(2_000) + "CREATE EXTENSION pg_stat_statements"));
    let sql = "UPDATE t SET n = n + 1; UPDATE t SET v = 'x'";
    scene
        .step(&format!("source t\neach chunk {{ {sql} }}\nbatch 10 rows\nchunk 50 rows\ndegree 2"))
        .run_matches("", sql);
    let entries: u32 =
        scene.query("SELECT count(*) FROM pg_stat_statements WHERE query LIKE '%rowmill_batch%'").parse().unwrap();
    assert!(entries < 20, "{entries}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_next_step_can_drop_a_type_that_the_batches_have_used() {
    let scene =
        scene(&format!("CREATE TYPE mood AS ENUM ('calm'); {} ALTER TABLE t ADD m mood DEFAULT 'calm'", counters(400)));
    let copy = "UPDATE t SET v = c.m::text FROM {{ chunk }} c WHERE c.id = t.id";
    let drop = "ALTER TABLE t DROP m; DROP TYPE mood";
    scene.job(&format!(
        "step copy {{\nsource t\neach chunk {{ {copy} }}\nchunk 20 rows\ndegree 4\n}}\nstep end {{ once {{ {drop} }} }}"
    ));
    scene.run_matches("", &format!("UPDATE t SET v = m::text; {drop}"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_vacuum_between_waves_lets_an_update_reuse_its_space() {
    // A transaction in any other database of the server would keep the dead rows.
    let server = Server::start(FAST_SETTINGS);
    let scene = Scene::on(&server, &counters(100_000));
    let size = || scene.query("SELECT pg_table_size('t')").parse::<f64>().unwrap();
    let before = size();
    scene.step(&format!("{INCREMENT}\nchunk 10 ways\nwaves 1 chunk\nbetween waves {{ VACUUM t }}")).run("").exits(0);
    assert!(size() < before * 1.25, "{}", size() / before);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
    scene.sql("CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM t'");
    scene
        .step(&format!("{INCREMENT}\nbetween waves {{ SELECT wipe() }}"))
        .run_is_refused("--again", "may not change rows");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn upkeep_that_rewrites_the_source_runs_once_for_each_wave() {
    for upkeep in ["VACUUM FULL t", "CLUSTER t USING t_pkey", "REINDEX TABLE t"] {
        scene(&counters(100))
            .step(&format!("{INCREMENT}\nchunk 4 ways\nwaves 1 chunk\nbetween waves {{ {upkeep} }}"))
            .run_matches("--for 30s", "UPDATE t SET n = 1");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_server_s_notices_are_shown_but_not_without_end() {
    let scene = scene("");
    scene.step(
        "once { DO $$ BEGIN FOR i IN 1..500 LOOP RAISE NOTICE 'row %.', i; END LOOP; RAISE WARNING 'careful'; END $$ }",
    );
    scene
        .run("")
        .exits(0)
        .stderr_has("row 1.")
        .stderr_has("warning: step `s`: the server says: careful")
        .never_prints("row 99.");
    scene.run("--again --quiet").exits(0).stderr_has("careful").never_prints("row 1.");
}
