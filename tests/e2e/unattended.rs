//! A job in cron finishes, or says what it needs and offers a way on.

use rowmill_runtime::{FaultKind, Options};

use crate::support::{Database, INCREMENT, Running, Scene, counters, series};

const USERS_AND_ORDERS: &str = "CREATE TABLE users (id INTEGER PRIMARY KEY); INSERT INTO users VALUES (1), (2), (3);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer REFERENCES users); INSERT INTO orders VALUES (70, 1)";
const ARCHIVE: &str = "attach old \"old.db\"\nstep s {\nsource t\nmove to old.t\nchunk 10 rows\n}";

#[test]
fn a_failed_repeatable_run_names_its_values_and_can_be_abandoned() {
    let scene = Scene::new(USERS_AND_ORDERS);
    scene.job("repeatable\nparam user: int\nstep s {\nsource users\nfilter once { id = {{ user }} }\neach chunk { DELETE FROM users }\n}");
    scene.run("--set user=1").exits(1);
    scene.run("--set user=2").exits(1).stderr_has("this is run 1, with user=1").stderr_has("--set 'user=2' --abandon");
    scene.run_matches("--set user=2 --abandon", "DELETE FROM users WHERE id = 2");
    assert_eq!(scene.query("SELECT name FROM sqlite_master WHERE name LIKE 'rowmill_picks%'"), "");
    scene.run_matches("--set user=3 --abandon", "DELETE FROM users WHERE id = 3").stderr_has("starting run 3");
}

#[test]
fn abandon_does_not_start_a_finished_job_again() {
    let scene = Scene::new(&counters(3));
    scene.step(INCREMENT).run("--abandon").exits(0);
    scene.run_matches("--abandon", "").stdout_has("finished already");
}

#[test]
fn a_move_that_is_abandoned_after_any_crash_leaves_each_row_in_one_file() {
    // It follows no run, one that has finished, or one that was abandoned itself.
    for earlier_run in [None, Some(""), Some("--max-chunks 1")] {
        for moment in 0.. {
            let scene = Scene::new(&counters(20));
            scene.job(&format!("repeatable\n{ARCHIVE}"));
            if let Some(flags) = earlier_run {
                scene.run(flags);
            }
            scene.sql("INSERT INTO t VALUES (21, 0, ''), (22, 0, '')");
            let options = Options { abandon: true, ..Options::default() };
            if !scene.run_with_fault(options, FaultKind::Fatal, moment).met_fault {
                break;
            }
            scene.run("--abandon").exits(0);
            let archived = Database::Sqlite(scene.path("old.db")).query("SELECT count(*), count(DISTINCT id) FROM t");
            assert_eq!([scene.query("SELECT count(*) FROM t"), archived], ["0", "22 22"], "{earlier_run:?} {moment}");
        }
    }
}

#[test]
fn only_the_last_runs_are_kept_and_their_archive_still_fits() {
    let scene = Scene::new(&counters(1));
    scene.job(&format!("repeatable\n{ARCHIVE}"));
    for id in 2..15 {
        scene.sql(&format!("INSERT INTO t VALUES ({id}, 0, '')")).run("").exits(0);
    }
    assert_eq!(scene.query("SELECT min(run), max(run) FROM rowmill_chunks"), "4 13");
    assert_eq!(scene.query("SELECT count(*) FROM rowmill_run"), "10");
    assert_eq!(Database::Sqlite(scene.path("old.db")).query("SELECT count(*) FROM t"), "14");
}

#[test]
fn quiet_prints_only_warnings_and_errors() {
    let scene = Scene::new(USERS_AND_ORDERS);
    for log in ["text", "json"] {
        scene.step("source orders\neach chunk { UPDATE orders SET buyer = 1 }");
        let output = scene.run(&format!("--quiet --again --log {log}")).exits(0);
        assert_eq!(output.stdout + &output.stderr, "");
    }
    let delete = "source users\neach chunk { DELETE FROM users }";
    scene.step(delete).run("--quiet --again").exits(1).stderr_has("FOREIGN KEY").never_prints("starting run");
    scene.step(&format!("{delete}\non error skip rows up to 1")).run("--quiet").exits(4).stderr_has("skipped 1");
}

#[test]
fn a_broken_foreign_key_is_named_with_a_row_of_its_child() {
    let left_behind = "the row of `orders` with id = 70 has buyer = 1, and `users` would have no such row";
    for (step, wanted) in [
        ("source users\neach chunk { DELETE FROM users }", left_behind),
        ("once { UPDATE users SET id = id + 10 }", left_behind),
        ("source orders\neach chunk { UPDATE orders SET buyer = buyer + 7 WHERE id = 70 }", "id = 70 has buyer = 8"),
        ("source users\neach chunk { INSERT INTO orders SELECT id, -id FROM users }", "id = 1 has buyer = -1"),
    ] {
        for deferral in ["", " DEFERRABLE INITIALLY DEFERRED"] {
            let scene =
                Scene::new(&USERS_AND_ORDERS.replace("REFERENCES users", &format!("REFERENCES users{deferral}")));
            // An older fault is not this job's.
            scene.sql("PRAGMA foreign_keys = off; INSERT INTO orders VALUES (5, 999)");
            let before = scene.db.contents();
            scene.step(step).rowmill("try job.mill").exits(1).stdout_has(wanted);
            scene.run("").exits(1).stderr_has(wanted);
            assert_eq!(scene.db.contents(), before);
        }
    }
}

#[test]
fn changes_that_keep_the_keys_do_not_stop_a_resume() {
    let hidden_rowid = "CREATE TABLE t (id TEXT PRIMARY KEY, n, v)";
    let declared = "CREATE TABLE t (id INTEGER PRIMARY KEY, n, v)";
    let rebuild = "CREATE TABLE new (id INTEGER PRIMARY KEY, n, v); INSERT INTO new SELECT * FROM t; DROP TABLE t; ALTER TABLE new RENAME TO t";
    for (table, value, maintenance) in [
        (declared, "0", "UPDATE t SET v = 1; ANALYZE"),
        (declared, "0", "UPDATE t SET v = 1; ALTER TABLE t ADD w; VACUUM"),
        (declared, "'name ' || i", &format!("UPDATE t SET n = n + 0.0; {rebuild}")),
        (hidden_rowid, "0", "UPDATE t SET v = 1; CREATE TABLE other (a)"),
        (hidden_rowid, "0", "VACUUM; UPDATE t SET v = 1 WHERE id = '100'"),
    ] {
        // The table is newer than the records.
        let scene = Scene::new(&counters(1));
        scene.step(INCREMENT).run("").exits(0);
        scene.sql(&format!("DROP TABLE t; {table}; {} INSERT INTO t SELECT i, 0, {value} FROM s", series(100)));
        scene.step(&format!("{INCREMENT}\nchunk 10 rows")).run("--again --max-chunks 3").exits(3);
        scene.sql(maintenance).run("").exits(0);
        assert_eq!(scene.query("SELECT count(*) FROM t WHERE n = 1"), "100", "{maintenance}");
    }
}

#[test]
fn the_user_can_vouch_for_the_keys_of_a_rebuilt_table() {
    let scene = Scene::new(&counters(100));
    scene.step(&format!("{INCREMENT}\nchunk 10 rows")).run("--max-chunks 3").exits(3);
    scene.sql(
        "CREATE TABLE copy AS SELECT * FROM t; DROP TABLE t; CREATE TABLE t (id INTEGER PRIMARY KEY, n, v);
        INSERT INTO t SELECT id, n, 'other' FROM copy",
    );
    scene.run_is_refused("--amend", "add --same-keys").stderr_has("--abandon");
    scene.run("--same-keys --max-chunks 1").exits(3);
    scene.run_matches("", "UPDATE t SET n = 1");
}

#[test]
fn a_pragma_holds_for_the_rest_of_its_step() {
    let scene = Scene::new(
        &(counters(9) + "CREATE TRIGGER next AFTER DELETE ON t BEGIN DELETE FROM t WHERE id = old.id + 1; END"),
    );
    let sql = "PRAGMA recursive_triggers = on; DELETE FROM t WHERE id = 4";
    scene.step(&format!("once {{ {sql} }}")).run_matches("", sql);
    assert_eq!(scene.query("SELECT max(id) FROM t"), "3");
}

#[test]
fn a_database_in_utf_16_is_archived_across_a_resume() {
    let scene = Scene::new("");
    std::fs::remove_file(scene.path("app.db")).unwrap();
    scene.sql(&format!("PRAGMA encoding = 'UTF-16be'; {} UPDATE t SET v = 'é😀' || id", counters(30)));
    scene.job(&format!(
        "{ARCHIVE}\nstep all {{ check {{ SELECT 1 WHERE (SELECT count(*) FROM old.t WHERE v = 'é😀' || id) <> 30 }} }}"
    ));
    scene.run("--max-chunks 1").exits(3);
    scene.run_matches("", "DELETE FROM t");
}

#[test]
fn the_copy_of_the_schema_has_every_kind_of_object_and_takes_ddl() {
    let scene = Scene::new(&format!(
        "{} CREATE TABLE pairs (a, b UNIQUE, PRIMARY KEY (a, b)) WITHOUT ROWID; CREATE INDEX by_b ON pairs (b DESC);
        CREATE TABLE log (id INTEGER PRIMARY KEY AUTOINCREMENT, what UNIQUE); CREATE VIRTUAL TABLE words USING fts5 (v);
        CREATE VIEW seen AS SELECT what FROM log;
        CREATE TRIGGER audit AFTER UPDATE ON t BEGIN INSERT INTO log (what) VALUES (new.id); END; ANALYZE",
        counters(5)
    ));
    let ddl = "DROP INDEX by_b; ALTER TABLE pairs RENAME TO old; CREATE INDEX by_a ON old (b, a); DROP TABLE old; DROP TABLE words";
    scene.job(&format!("step a {{ once {{ {ddl} }} }}\nstep s {{\n{INCREMENT}\n}}"));
    scene.rowmill("compile job.mill").exits(0).stdout_has("log (insert");
    scene.run_matches("", &format!("{ddl}; UPDATE t SET n = n + 1"));
}

#[test]
fn a_degree_is_cut_to_the_files_that_may_be_open() {
    let scene = Scene::new(&counters(200));
    scene.step("source t\nread { SELECT id FROM t }\nthrough \"sh -c 'sleep 0.2; cat'\"\nwrite { UPDATE t SET n = n + 1 WHERE id = :id }\nchunk 2 rows\ndegree 100\nretry 0");
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", "ulimit -n 256; exec \"$0\" run job.mill --db app.db", env!("CARGO_BIN_EXE_rowmill")]);
    Running::start(limited.current_dir(scene.folder.path())).wait().exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}
