//! `undoable` and `rowmill undo`. The functions that take a scene are for both engines.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowmill_runtime::{Ending, FaultKind, Options};

use crate::support::{Database, INCREMENT, Running, Scene, counters, series, snapshot};

type NewScene<'a> = &'a dyn Fn(&str) -> Scene;

pub fn undoable(clauses: &str) -> String {
    format!("undoable\nstep s {{\n{clauses}\nchunk 3 rows\n}}")
}

pub fn each(statement: &str) -> String {
    undoable(&format!("source t\neach chunk {{ {statement} }}"))
}

/// Runs a job, which must change something, and undoes it.
#[track_caller]
pub fn assert_is_undone(scene: &Scene, job: &str) {
    let before = scene.db.contents();
    scene.job(job).run("").exits(0);
    assert_ne!(scene.db.contents(), before);
    scene.undo("").exits(0);
    assert_eq!(scene.db.contents(), before, "{job}");
}

fn skipped(scene: &Scene) -> String {
    scene.query("SELECT key FROM rowmill_skipped WHERE step = 'undo' ORDER BY 1")
}

const FAMILY: &str =
    "CREATE TABLE child (id INTEGER PRIMARY KEY, t_id INTEGER REFERENCES t ON DELETE CASCADE, name TEXT UNIQUE);
    INSERT INTO child SELECT id, id, 'c' || id FROM t;";

pub fn assert_only_changed_columns_go_back(new_scene: NewScene) {
    let scene = new_scene(&counters(6));
    scene.job(&each("UPDATE t SET n = n + 1, v = CASE WHEN id = 1 THEN 'new' ELSE v END")).run("").exits(0);
    scene.sql("UPDATE t SET v = 'mine' WHERE id = 2; UPDATE t SET n = 7 WHERE id = 3; DELETE FROM t WHERE id = 4");
    scene.undo("").exits(4).stdout_has("rowmill undo j --retry-skipped");
    assert_eq!(scene.query("SELECT n, v FROM t ORDER BY id"), "0 row 1, 0 mine, 7 row 3, 0 row 5, 0 row 6");
    assert_eq!(skipped(&scene), "3, 4");
    scene.sql("UPDATE t SET n = 1 WHERE id = 3").undo("--retry-skipped").exits(4);
    assert_eq!((skipped(&scene), scene.query("SELECT max(n) FROM t")), ("4".to_owned(), "0".to_owned()));
    scene.undo("--accept-skipped").exits(0);
    assert_eq!(scene.query("SELECT count(*) FROM rowmill_object"), "0");
}

pub fn assert_earlier_changes_wait_for_later_ones(new_scene: NewScene) {
    let scene = new_scene(&counters(2));
    scene.job(&format!("undoable\nstep a {{ {INCREMENT} }}\nstep b {{ {INCREMENT} }}")).run("").exits(0);
    // This is the value that the first step left.
    scene.sql("UPDATE t SET n = n - 1 WHERE id = 2").undo("").exits(4);
    assert_eq!(scene.query("SELECT n FROM t ORDER BY id"), "0, 1");
}

pub fn assert_no_reference_is_broken(new_scene: NewScene) {
    let scene = new_scene(&(counters(6) + FAMILY));
    scene.job(&each("DELETE FROM t WHERE id > 1")).run("").exits(0);
    scene.sql("INSERT INTO t VALUES (2, 9, 'taken'); INSERT INTO child VALUES (9, 1, 'c3')").undo("").exits(4);
    assert_eq!(scene.query("SELECT id, n FROM t ORDER BY id"), "1 0, 2 9, 3 0, 4 0, 5 0, 6 0");
    assert_eq!(scene.query("SELECT id FROM child ORDER BY id"), "1, 4, 5, 6, 9");

    let scene = new_scene(&(counters(4) + FAMILY));
    scene.job(&undoable("source child\neach chunk { DELETE FROM child }")).run("").exits(0);
    scene.sql("DELETE FROM t WHERE id = 2").undo("").exits(4);
    assert_eq!(
        (skipped(&scene), scene.query("SELECT id FROM child ORDER BY id")),
        ("2".to_owned(), "1, 3, 4".to_owned())
    );

    let scene = new_scene(&(counters(4) + FAMILY));
    scene.job(&each("INSERT INTO t SELECT id + 10, n, v FROM t")).run("").exits(0);
    scene.sql("INSERT INTO child VALUES (9, 12, 'mine')").undo("").exits(4);
    assert_eq!(scene.query("SELECT t.id FROM t JOIN child ON t_id = t.id WHERE t.id > 4"), "12");
    assert_eq!((skipped(&scene), scene.query("SELECT count(*) FROM t")), ("12".to_owned(), "5".to_owned()));
}

pub fn assert_moved_row_is_never_lost(new_scene: NewScene) {
    let scene = new_scene(&counters(5));
    scene.job(&undoable("source t\nmove to t_old")).run("").exits(0);
    scene.sql("INSERT INTO t VALUES (2, 9, 'taken')").undo("").exits(4);
    assert_eq!(scene.query("SELECT * FROM t_old"), "2 0 row 2");
    scene.sql("DELETE FROM t WHERE id = 2").undo("--retry-skipped").exits(0);
    assert_eq!(scene.query("SELECT (SELECT count(*) FROM t_old), count(*), max(n) FROM t"), "0 5 0");
}

pub fn assert_unique_values_go_back_in_turn(new_scene: NewScene) {
    let scene = new_scene(&(counters(40) + "UPDATE t SET n = id; CREATE UNIQUE INDEX by_n ON t (n)"));
    assert_is_undone(&scene, "undoable\nstep s { once { UPDATE t SET n = n - 1 } }");
}

pub fn assert_runs_follow_each_other(new_scene: NewScene) {
    let scene = new_scene(&counters(9));
    let schema = scene.db.schema();
    scene.step(INCREMENT).run("").exits(0);
    scene.undo("").exits(2).stderr_has("nothing is saved");
    scene
        .job(&undoable(INCREMENT))
        .run("--again --max-chunks 2 --degree 1")
        .exits(3)
        .stdout_has("take back all that it has done with: rowmill undo j");
    assert_eq!(scene.status()["saved_rows"], 6);
    scene.step(&format!("{INCREMENT}\nchunk 3 rows")).run_is_refused("--amend", "put `undoable` back");
    scene.job(&undoable(INCREMENT)).undo("--max-chunks 1").exits(3).stdout_has("carry on with: rowmill undo j");
    scene.run_is_refused("", "is being undone");
    std::fs::remove_file(scene.path("job.mill")).unwrap();
    scene.undo("").exits(0);
    scene.undo("").exits(0).stdout_has("finished already");
    assert_eq!(scene.query("SELECT min(n), max(n) FROM t"), "1 1");

    scene.job(&undoable(INCREMENT)).run("").exits(0);
    scene.run("--again").exits(0);
    scene.undo("").exits(0);
    assert_eq!(scene.query("SELECT min(n), max(n) FROM t"), "2 2");
    scene.run("--max-chunks 1").exits(3);
    scene.rowmill("forget j --force").exits(0);
    assert_eq!((scene.db.schema(), scene.db.names_like("rowmill%")), (schema, String::new()));
}

pub fn assert_changed_schema_is_refused(new_scene: NewScene) {
    let scene = new_scene(&counters(5));
    scene.job(&each("DELETE FROM t")).run("").exits(0);
    scene.sql("ALTER TABLE t RENAME COLUMN v TO w").undo("").exits(2).stderr_has("its column `v` is gone");
    scene.undo("--dry-run").exits(2);
    assert_eq!(scene.status()["undoes"], serde_json::Value::Null);
    scene.sql("ALTER TABLE t RENAME COLUMN w TO v; ALTER TABLE t ADD COLUMN more INTEGER DEFAULT 3").undo("").exits(0);
    assert_eq!(scene.query("SELECT count(*), sum(more) FROM t"), "5 15");
}

/// The writer adds to a column that the job leaves alone in any row, and to the job's own in every tenth.
pub fn assert_no_write_is_lost(new_scene: NewScene) {
    let scene = new_scene(
        &(counters(3_000)
            + "ALTER TABLE t ADD COLUMN own INTEGER DEFAULT 0; ALTER TABLE t ADD COLUMN clashes INTEGER DEFAULT 0"),
    );
    scene.job(&format!("undoable\nstep s {{\n{INCREMENT}\nbatch 20 rows\n}}")).run("").exits(0);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut write = scene.db.writer();
            while !is_done.load(Relaxed) {
                let id = fastrand::u32(1..=3_000);
                let clash = if id.is_multiple_of(10) { ", n = n + 100, clashes = clashes + 1" } else { "" };
                write(&format!("BEGIN; UPDATE t SET own = own + 1{clash} WHERE id = {id}; INSERT INTO t (id, n, own) SELECT min(id) - 1, 0, -1 FROM t; COMMIT"));
                write("ROLLBACK");
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        for milliseconds in [60, 150, 240] {
            let undo = Running::start(&mut scene.command("undo j"));
            std::thread::sleep(Duration::from_millis(milliseconds));
            undo.signal(libc::SIGKILL);
        }
        crate::support::eventually(|| {
            scene.query("SELECT count(*) > 0 FROM t WHERE clashes > 0").starts_with(['1', 't'])
        });
        scene.undo("");
        is_done.store(true, Relaxed);
    });
    assert_eq!(scene.query("SELECT sum(own), sum(n / 100 - clashes) FROM t"), "0 0");
    let not_undone = scene.query("SELECT id FROM t WHERE n % 100 <> 0 ORDER BY id");
    assert_eq!(not_undone, scene.query("SELECT CAST(key AS INTEGER) FROM rowmill_skipped ORDER BY 1"));
    assert_eq!(scene.query("SELECT count(*) FROM t WHERE n % 100 <> 0 AND clashes = 0"), "0");
}

#[test]
fn only_the_changed_columns_go_back_and_conflicts_are_listed() {
    assert_only_changed_columns_go_back(&Scene::new);
    assert_earlier_changes_wait_for_later_ones(&Scene::new);
}

#[test]
fn an_undo_breaks_no_reference_and_loses_no_row() {
    assert_no_reference_is_broken(&Scene::new);
    assert_moved_row_is_never_lost(&Scene::new);
}

#[test]
fn unique_values_go_back_in_turn() {
    assert_unique_values_go_back_in_turn(&Scene::new);
}

#[test]
fn runs_and_undos_follow_each_other() {
    assert_runs_follow_each_other(&Scene::new);
    assert_changed_schema_is_refused(&Scene::new);
}

#[test]
fn no_write_of_the_application_is_lost() {
    assert_no_write_is_lost(&Scene::new);
}

#[test]
fn values_and_rowids_come_back_exactly() {
    let scene = Scene::new(
        "CREATE TABLE t (name TEXT PRIMARY KEY, v, w TEXT COLLATE NOCASE, twice AS (v * 2));
        INSERT INTO t (rowid, name, v, w) VALUES (3, 'a', 1, 'a'), (9, NULL, 1.0, 'B'), (10, NULL, -0.0, ' {\"a\": 1 }'),
            (12, 'b', x'00ff', CAST(x'ff00fe' AS TEXT)), (20, 'c', '1', NULL), (21, 'd', 0.1 + 0.2, '1e400'), (22, 'e', 9e999, '')",
    );
    let exactly = "SELECT rowid, name, typeof(v), hex(v), iif(typeof(v) = 'real', v, NULL), typeof(w), hex(w) FROM t ORDER BY rowid";
    let before = scene.query(exactly);
    for statement in [
        "UPDATE t SET v = abs(v) + 0.0, w = upper(w)",
        "DELETE FROM t",
        "UPDATE t SET name = name || 'x', rowid = -rowid",
    ] {
        scene.job(&each(statement)).run("").exits(0);
        scene.undo("").exits(0);
        assert_eq!(scene.query(exactly), before, "{statement}");
    }
}

#[test]
fn a_hidden_rowid_that_has_been_taken_is_no_conflict() {
    let scene = Scene::new("CREATE TABLE t (name TEXT PRIMARY KEY, n); INSERT INTO t VALUES ('a', 0), ('b', 0)");
    scene.job("undoable\nstep a { once { UPDATE t SET n = 1 } }\nstep b { once { DELETE FROM t } }").run("").exits(0);
    scene.sql("INSERT INTO t VALUES ('mine', 1)").undo("").exits(0);
    assert_eq!(scene.query("SELECT rowid, * FROM t ORDER BY name"), "3 a 0, 2 b 0, 1 mine 1");
}

#[test]
fn rows_that_broke_a_foreign_key_all_along_go_back() {
    let scene = Scene::new(&format!("{}{FAMILY} PRAGMA foreign_keys = OFF; DELETE FROM t WHERE id > 2", counters(5)));
    assert_is_undone(
        &scene,
        &undoable("source child\neach chunk { DELETE FROM child WHERE t_id NOT IN (SELECT id FROM t) }"),
    );
    assert_is_undone(
        &scene,
        "undoable\nstep s { once { INSERT INTO t (id, n) SELECT t_id, 0 FROM child WHERE t_id > 2 } }",
    );
}

#[test]
fn rows_that_replace_removes_go_back() {
    let scene = Scene::new(&(counters(5) + FAMILY));
    assert_is_undone(
        &scene,
        "undoable\nstep s { once { REPLACE INTO t VALUES (2, 5, 'new'); UPDATE OR REPLACE child SET name = 'c1' WHERE id = 3 } }",
    );
}

#[test]
fn a_full_text_index_keeps_what_the_application_has_added() {
    let scene = Scene::new(&format!(
        "{} CREATE VIRTUAL TABLE words USING fts5(v, content = t, content_rowid = id); INSERT INTO words (words) VALUES ('rebuild');
        CREATE TABLE total (n); INSERT INTO total VALUES (9);
        CREATE TRIGGER added AFTER INSERT ON t BEGIN INSERT INTO words (rowid, v) VALUES (new.id, new.v); UPDATE total SET n = n + 1; END;
        CREATE TRIGGER gone AFTER DELETE ON t BEGIN
            UPDATE total SET n = n - 1; INSERT INTO words (words, rowid, v) VALUES ('delete', old.id, old.v);
        END",
        counters(9)
    ));
    scene.job(&each("DELETE FROM t WHERE id > 2")).run("").exits(0);
    scene.sql("INSERT INTO t VALUES (20, 0, 'row'); UPDATE total SET n = n - 1").undo("").exits(0);
    scene.sql("INSERT INTO words (words, rank) VALUES ('integrity-check', 1)");
    assert_eq!(scene.query("SELECT count(*), (SELECT n FROM total) FROM words('row')"), "10 9");
}

#[test]
fn a_new_trigger_or_another_job_s_online_change_is_not_passed_by() {
    let scene = Scene::new(&counters(5));
    scene.job(&each("DELETE FROM t WHERE id > 2")).run("").exits(0);
    scene
        .sql("CREATE TRIGGER late AFTER INSERT ON t BEGIN SELECT 1; END")
        .undo("")
        .exits(2)
        .stderr_has("gained the trigger `late`");
    scene
        .sql("DROP TRIGGER late")
        .write("other.mill", "job other\nstep s { rebuild t }")
        .rowmill("run other.mill --postpone-swap")
        .exits(3);
    scene.undo("").exits(1).stderr_has("another job is changing `t`");
    scene.rowmill("run other.mill").exits(0);
    scene.undo("").exits(0);
    assert_eq!(scene.query("SELECT count(*) FROM t"), "5");
}

const TO_ARCHIVE: &str =
    "undoable\nattach old \"old.db\"\nstep s {\nsource t\nmove to old.t\nwith child to old.child\nchunk 3 rows\n}";

#[test]
fn a_move_between_files_is_taken_back_once_through_any_crash() {
    for (run_crash, undo_crash) in
        (0..14).map(|at| (usize::MAX, 4 + at * 2 + at % 2)).chain((12..20).map(|at| (at, usize::MAX)))
    {
        let scene = Scene::new(&(counters(7) + FAMILY));
        let (before, archive) = (scene.db.contents(), Database::Sqlite(scene.path("old.db")));
        // An earlier copy of one of the rows must stay.
        archive.sql("CREATE TABLE t (id INTEGER, n INTEGER, v TEXT); INSERT INTO t VALUES (7, 0, 'row 7'), (99, 0, ''); CREATE TABLE child (id INTEGER, t_id INTEGER, name TEXT)");
        let archived = archive.contents();
        scene.job(TO_ARCHIVE).run_with_fault(Options::default(), FaultKind::Fatal, run_crash);
        scene.undo_with_fault(Options::default(), FaultKind::Fatal, undo_crash);
        let ending = scene.undo_with_fault(Options::default(), FaultKind::Fatal, usize::MAX).ending;
        assert!(matches!(ending, Ok(Ending::Finished | Ending::AlreadyFinished)), "{ending:?}");
        assert_eq!((scene.db.contents(), archive.contents()), (before, archived), "{run_crash} {undo_crash}");
        scene.run("").exits(0);
    }
}

#[test]
fn a_copy_stays_in_its_archive_if_it_is_the_only_one_or_has_changed() {
    let scene = Scene::new(&(counters(5) + FAMILY));
    let archive = Database::Sqlite(scene.path("old.db"));
    scene.job(TO_ARCHIVE).run("").exits(0);
    archive.sql("UPDATE t SET n = 1 WHERE id = 5");
    scene.sql("INSERT INTO t VALUES (2, 9, 'taken')").undo("").exits(4);
    assert_eq!(archive.query("SELECT id FROM t UNION ALL SELECT -id FROM child"), "2, 5, -2");
    assert_eq!(scene.query("SELECT count(*) FROM rowmill_skipped WHERE error LIKE '%old.db%'"), "3");
}

#[test]
fn saved_rows_are_erased_when_they_are_removed() {
    let scene = Scene::new(&format!(
        "PRAGMA secure_delete = on; CREATE TABLE t (id INTEGER PRIMARY KEY, v); {} INSERT INTO t SELECT i, 'secret' FROM s",
        series(2_000)
    ));
    let has_secret = || std::fs::read(scene.path("app.db")).unwrap().windows(6).any(|bytes| bytes == b"secret");
    scene.job("undoable\nrepeatable\nstep s {\nsource t\neach chunk { DELETE FROM t }\n}").run("").exits(0);
    assert!(has_secret());
    scene.run("").exits(0);
    assert!(!has_secret());
}

#[test]
fn the_listing_the_status_and_a_dry_run_say_what_is_saved() {
    let scene = Scene::new(&(counters(9) + FAMILY + "CREATE TABLE log (t_id)"));
    let job = "undoable\nstep a {\nsource t\neach chunk { UPDATE t SET n = id; INSERT INTO log SELECT id FROM t }\n}\n\
               step b { once { DELETE FROM t WHERE id > 7 } }\nstep c { check { SELECT 1 } }";
    let listing = scene.job(job).rowmill("compile job.mill").exits(0).stdout;
    scene.run("").exits(1).stderr_has("take back all that it has done with: rowmill undo j");
    scene.rowmill("status j").stdout_has("saved for `rowmill undo`: 22 rows");
    let after = scene.db.contents();
    let said: Vec<_> = listing.lines().filter(|line| line.contains("saves")).collect();
    snapshot("undo_dry_run", &(said.join("\n") + "\n" + &scene.undo("--dry-run").exits(0).stdout));
    assert_eq!(scene.db.contents(), after);
}

#[test]
fn a_full_text_trigger_must_act_on_an_update_as_on_its_reverse() {
    let with_trigger = |when: &str, body: &str| {
        let index = "CREATE VIRTUAL TABLE words USING fts5 (v); INSERT INTO words (rowid, v) SELECT id, v FROM t;";
        Scene::new(&format!("{}{index} CREATE TRIGGER u AFTER UPDATE ON t {when} BEGIN {body}; END", counters(3)))
    };
    let (job, follow) = (each("UPDATE t SET v = 'other'"), "UPDATE words SET v = new.v WHERE rowid = old.id");
    with_trigger("WHEN new.v = 'other'", follow).job(&job).run_is_refused("", "error[irreversible]");
    with_trigger("", "DELETE FROM words WHERE rowid = old.id").job(&job).run_is_refused("", "error[irreversible]");

    let scene = with_trigger("WHEN old.v IS NOT new.v OR (new.n <> old.n)", follow);
    scene.job(&job).run("").exits(0);
    scene.undo("").exits(0);
    assert_eq!(scene.query("SELECT count(*) FROM words ('row')"), "3");
}
