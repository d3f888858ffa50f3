//! The `setting` clause on SQLite, and the pragmas whose answer matters.

use crate::support::{INCREMENT, Scene, counters};

#[test]
fn a_setting_holds_in_every_step_and_across_a_resume() {
    let scene = Scene::new(&counters(20));
    let like = "UPDATE t SET n = n + 1 WHERE v LIKE 'ROW%'";
    scene.job(&format!(
        "param exact: bool = true\nsetting case_sensitive_like = {{{{ exact }}}}
        step a {{\nsource t\neach chunk {{ {like} }}\nchunk 5 rows\n}}\nstep b {{ once {{ {like} }} }}"
    ));
    scene.rowmill("compile job.mill").exits(0).stdout_has("setting case_sensitive_like = \"on\"");
    scene.rowmill("plan job.mill --format sql").exits(0).stdout_has("PRAGMA case_sensitive_like = on;");
    scene.run("--max-chunks 1").exits(3);
    let job = scene.read("job.mill");
    scene.write("job.mill", job.replace("{{ exact }}", "off")).run_is_refused("", "was started with other settings");
    scene.write("job.mill", job).run_matches("", "");
    scene.run_matches("--again --set exact=false", "UPDATE t SET n = 2");
}

#[test]
fn deferred_foreign_keys_are_deferred_in_every_transaction() {
    let scene = Scene::new(&(counters(1) + "CREATE TABLE child (t_id REFERENCES t)"));
    let step = "step s { once { INSERT INTO child VALUES (2); INSERT INTO t VALUES (2, 0, '') } }";
    scene.job(step).run("").exits(1).stderr_has("FOREIGN KEY");
    scene.job(&format!("setting defer_foreign_keys = on\n{step}")).run("--amend").exits(0);
}

#[test]
fn a_setting_that_would_be_ignored_is_refused() {
    let scene = Scene::new(&counters(1));
    for (setting, words) in [
        ("recursive_trigers = on", "did you mean `recursive_triggers`?"),
        ("secure_delete = maybe", "write on or off"),
        ("secure_delete =", "has no value"),
        ("secure_delete = on\nsetting SECURE_DELETE = off", "a second setting"),
    ] {
        scene.job(&format!("setting {setting}\nstep s {{\n{INCREMENT}\n}}")).run_is_refused("", words);
    }
}

#[test]
fn a_pragma_that_finds_a_fault_fails_its_step() {
    let scene = Scene::new(&(counters(1) + "CREATE TABLE child (t_id REFERENCES t); INSERT INTO child VALUES (1)"));
    scene.job("setting foreign_keys = off\nstep s { once { DELETE FROM t; PRAGMA main.foreign_key_check } }");
    scene.run("").exits(1).stderr_has("found a fault: 'child'");
    assert_eq!(scene.query("SELECT count(*) FROM t"), "1");
    scene.step("once { PRAGMA integrity_check }").run("--amend").exits(0);
    scene.sql("CREATE TABLE u (a CHECK (a > 0)); PRAGMA ignore_check_constraints = on; INSERT INTO u VALUES (0)");
    scene.run("--again").exits(1).stderr_has("CHECK constraint failed");
}
