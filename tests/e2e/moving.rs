//! `move to`: rows copied equal rows deleted, in one file or two, whatever fails.

use rowmill_runtime::{Ending, FaultKind, Options};

use crate::support::{Database, Scene, counters};

const LINES: &str = "CREATE TABLE line (id INTEGER PRIMARY KEY, t_id INTEGER REFERENCES t ON DELETE CASCADE); CREATE INDEX by_t ON line (t_id); INSERT INTO line SELECT id, id FROM t;";

fn to_archive(pacing: &str) -> String {
    format!(
        "attach archive \"{{{{ db_name }}}} old.db\"\nstep s {{\nsource t\nfilter {{ id % 4 > 0 }}\nmove to archive.t\nwith line to archive.line\n{pacing}\n}}"
    )
}

/// Runs a query with the archive attached.
fn query_both_files(scene: &Scene, query: &str) -> String {
    let db = scene.db.sqlite();
    db.execute("ATTACH ? AS archive", [scene.path("app old.db").to_str().unwrap()]).unwrap();
    db.query_row(query, [], |row| row.get::<_, Option<String>>(0)).unwrap().unwrap_or_default()
}

/// The application changes a row and deletes another, and keeps in `truth` what each row last was.
fn change_and_delete(scene: &Scene, changed: u32, deleted: u32) {
    let change = format!(
        "UPDATE t SET n = n + 1 WHERE id = {changed}; REPLACE INTO truth SELECT id, n, 0 FROM t WHERE id = {changed}"
    );
    scene.sql(&format!("{change}; UPDATE truth SET is_deleted = 1 WHERE id IN (SELECT id FROM t WHERE id = {deleted}); DELETE FROM t WHERE id = {deleted}"));
}

fn scene(mode: &str, rows: u32) -> Scene {
    Scene::with_journal_mode(
        mode,
        &(counters(rows)
            + LINES
            + "CREATE TABLE truth (id INTEGER PRIMARY KEY, n, is_deleted); INSERT INTO truth SELECT id, n, 0 FROM t"),
    )
}

/// A row that the application deleted is in neither file.
#[track_caller]
fn assert_each_row_is_in_one_file(scene: &Scene) {
    let wrong = "SELECT group_concat(truth.id) FROM truth
        LEFT JOIN (SELECT id, count(*) AS copies, min(n) AS n FROM (SELECT id, n FROM main.t WHERE id % 4 = 0 UNION ALL SELECT id, n FROM archive.t) GROUP BY id) AS t USING (id)
        LEFT JOIN (SELECT id, count(*) AS copies FROM (SELECT id FROM main.line UNION ALL SELECT id FROM archive.line) GROUP BY id) AS line USING (id)
        WHERE t.copies IS NOT line.copies OR t.copies > 1 OR t.n IS NOT iif(is_deleted, NULL, truth.n) OR truth.id IN (SELECT id FROM main.t WHERE id % 4 > 0)";
    assert_eq!(query_both_files(scene, wrong), "");
    assert_eq!(query_both_files(scene, "SELECT group_concat(copies) FROM archive.rowmill_archive"), "");
}

#[test]
fn a_move_between_files_survives_a_failure_at_every_commit() {
    for (mode, kind) in [("WAL", FaultKind::Fatal), ("DELETE", FaultKind::Fatal), ("WAL", FaultKind::Transient)] {
        for moment in 0.. {
            let scene = scene(mode, 8);
            Database::Sqlite(scene.path("app old.db")).sql(&format!("PRAGMA journal_mode = {mode}"));
            scene.job(&to_archive("chunk 4 rows\nbatch 2 rows\nretry 1 backoff 1ms"));
            let run = scene.run_with_fault(Options::default(), kind, moment);
            for id in [1, 3, 5, 7] {
                change_and_delete(&scene, id, 6);
            }
            assert!(matches!(scene.run_in_process(), Ok(Ending::Finished | Ending::AlreadyFinished)));
            assert_each_row_is_in_one_file(&scene);
            if !run.met_fault {
                assert!(moment > 20);
                break;
            }
        }
    }
}

#[test]
fn a_move_between_files_survives_a_hundred_kills() {
    for mode in ["WAL", "DELETE"] {
        let scene = scene(mode, 4_000);
        scene.job(&to_archive("chunk 100 rows\nbatch 5 rows"));
        crate::crashes::kill_repeatedly(&scene, 100, 25, |random| {
            // The rows just past the checkpoint are those that may have copies.
            let next = scene.query("SELECT ifnull(min(id), 1) FROM t WHERE id % 4 > 0").parse::<u32>().unwrap();
            change_and_delete(&scene, next + random.u32(..3), next + random.u32(..6));
        });
        assert_each_row_is_in_one_file(&scene);
    }
}

#[test]
fn a_move_in_one_file_takes_children_and_grandchildren() {
    let scene = Scene::new(
        &(counters(20)
            + LINES
            + "CREATE TABLE note (line_id REFERENCES line, text); INSERT INTO note SELECT id, 'x' FROM line"),
    );
    scene.step("source t\nfilter { id > 5 }\nmove to t_old\nwith note to note_old\nwith line to line_old\nchunk 4 rows").run_matches(
        "",
        "CREATE TABLE t_old AS SELECT * FROM t WHERE id > 5; CREATE TABLE line_old AS SELECT * FROM line WHERE id > 5;
        CREATE TABLE note_old AS SELECT * FROM note WHERE line_id > 5; DELETE FROM note WHERE line_id > 5; DELETE FROM t WHERE id > 5",
    );
}

#[test]
fn a_row_that_the_destination_ignores_or_replaces_is_not_deleted() {
    let table = |key: &str| {
        format!(
            "CREATE TABLE kept (id INTEGER PRIMARY KEY {key}, n INTEGER, v TEXT); INSERT INTO kept VALUES (1, 9, 'older');"
        )
    };
    let trigger = table("") + "CREATE TRIGGER drops BEFORE INSERT ON kept BEGIN SELECT RAISE(IGNORE); END";
    for destination in [table("ON CONFLICT IGNORE"), table("ON CONFLICT REPLACE"), trigger] {
        for prefix in ["", "archive."] {
            let scene = Scene::new(&(counters(3) + &destination));
            Database::Sqlite(scene.path("old.db")).sql(&destination);
            let before = scene.db.contents();
            scene
                .job(&format!("attach archive \"old.db\"\nstep s {{\nsource t\nmove to {prefix}kept\n}}"))
                .run("")
                .exits(1);
            assert_eq!(
                (scene.db.contents(), Database::Sqlite(scene.path("old.db")).query("SELECT v FROM kept")),
                (before, "older".to_owned())
            );
        }
    }
}

#[test]
fn an_attached_file_may_be_read_but_not_written() {
    let scene = Scene::new(&counters(5));
    let job =
        |statement: &str| format!("attach fixes \"fixes.db\"\nstep s {{\nsource t\neach chunk {{ {statement} }}\n}}");
    scene.job(&job("DELETE FROM t WHERE id IN fixes.ids")).run_is_refused("", "cannot attach `fixes`");
    Database::Sqlite(scene.path("fixes.db")).sql("CREATE TABLE ids (id); INSERT INTO ids VALUES (2)");
    scene.job(&job("INSERT INTO ids SELECT id FROM t")).run_is_refused("", "only `move to` writes");
    scene.job(&job("DELETE FROM t WHERE id IN fixes.ids")).run_matches("", "DELETE FROM t WHERE id = 2");
}
