//! Plain SQL in place of a job file. The oracle is the engine's own shell, on a second database. The functions that take a scene are
//! for both engines.

use std::process::Command;

use crate::support::server::program;
use crate::support::{Database, Output, Running, Scene, counters, snapshot};

type NewScene<'a> = &'a dyn Fn(&str) -> Scene;

/// More rows than a table may have before it counts as large.
pub const LARGE: u32 = 12_000;
const ARCHIVE: &str = "CREATE TABLE old (id INTEGER PRIMARY KEY, n INTEGER, v TEXT);";
const CHILD: &str =
    "CREATE TABLE child (id INTEGER PRIMARY KEY, t_id INTEGER REFERENCES t); CREATE INDEX of_t ON child (t_id);
    INSERT INTO child SELECT id, id FROM t;";

pub fn run_script(scene: &Scene, script: &str, flags: &str) -> Output {
    scene.write("change.sql", script).rowmill(&format!("run change.sql {flags}"))
}

pub fn job_of(scene: &Scene, script: &str) -> String {
    scene.write("change.sql", script).rowmill("init change.sql").exits(0).stdout
}

/// SQLite's shell does no more than its library does with foreign keys off.
pub fn run_in_shell(scene: &Scene, script: &str) {
    if let Database::Postgres(url) = &scene.db {
        let path = scene.write("shell.sql", script).path("shell.sql");
        Running::start(Command::new(program("psql")).args(["-X", "-v", "ON_ERROR_STOP=1", url, "-f"]).arg(path))
            .wait()
            .exits(0);
    } else {
        scene.sql(&format!("PRAGMA foreign_keys = OFF; {script}"));
    }
}

/// Asserts that a script leaves the schema and the rows that the shell does, and that its job has some words.
#[track_caller]
pub fn assert_runs_as_in_shell(new_scene: NewScene, setup: &str, script: &str, in_job: &str) -> Scene {
    let (scene, twin) = (new_scene(setup), new_scene(setup));
    let job = job_of(&scene, script);
    assert!(job.contains(in_job), "{job}");
    run_script(&scene, script, "").exits(0);
    run_in_shell(&twin, script);
    assert_eq!(scene.db.schema(), twin.db.schema(), "{job}");
    assert_eq!(scene.db.contents(), twin.db.contents(), "{job}");
    scene
}

#[track_caller]
pub fn assert_is_refused(scene: &Scene, script: &str, words: &str) -> Output {
    let before = (scene.db.schema(), scene.db.contents());
    let output = run_script(scene, script, "").exits(2).stderr_has(words);
    assert!((scene.db.schema(), scene.db.contents()) == before);
    output
}

/// All of these are on a large table, so each must find a form that holds no long lock.
pub fn assert_usual_scripts_run_in_batches(new_scene: NewScene) {
    let setup = counters(LARGE) + ARCHIVE + CHILD;
    for (script, in_job) in [
        (
            "ALTER TABLE t ADD COLUMN twice INTEGER; UPDATE t SET twice = id * 2; CREATE INDEX by_twice ON t (twice)",
            "alter {",
        ),
        ("INSERT INTO old (id) VALUES (1) RETURNING old.id; UPDATE t SET n = 1 RETURNING *", "{ UPDATE t SET n = 1; }"),
        ("BEGIN; UPDATE t SET n = 1; UPDATE t SET v = NULL WHERE id > 9; COMMIT;", "source t"),
        (
            "DELETE FROM child; INSERT INTO old SELECT * FROM t WHERE id > 50; DELETE FROM t WHERE id > 50",
            "filter { id > 50 }",
        ),
        (
            "BEGIN; DELETE FROM child WHERE t_id IN (SELECT id FROM t WHERE id % 2 = 0); DELETE FROM t WHERE id % 2 = 0; COMMIT",
            "{{ chunk }} AS t",
        ),
        (
            "CREATE TABLE even AS SELECT id, v AS label FROM t WHERE id % 2 = 0; UPDATE t SET n = 1 FROM even WHERE even.id = t.id; DROP TABLE even",
            "INSERT INTO even",
        ),
        (
            "BEGIN; ALTER TABLE t ADD COLUMN note TEXT; INSERT INTO t (id, n) VALUES (0, 0); UPDATE t SET n = 5 WHERE id = 7; COMMIT",
            "the script asks for a transaction",
        ),
    ] {
        assert_runs_as_in_shell(new_scene, &setup, script, in_job);
    }
}

pub fn assert_long_locks_are_refused_on_large_tables(new_scene: NewScene) {
    for (script, cure) in [
        ("BEGIN;\nALTER TABLE t ADD COLUMN m INTEGER;\nUPDATE t SET m = id;\nCOMMIT;", "without BEGIN and COMMIT"),
        (
            "ALTER TABLE t ADD COLUMN m TEXT; UPDATE t SET m = upper(v); ALTER TABLE t DROP COLUMN v",
            "`--allow swap` parts",
        ),
        (
            "CREATE TEMP TABLE odd AS SELECT id FROM t WHERE id % 2 = 1; DELETE FROM t WHERE id IN (SELECT id FROM odd)",
            "ordinary table",
        ),
        (
            "ALTER TABLE t ADD COLUMN m TEXT; UPDATE t SET m = v; ALTER TABLE t RENAME v TO was; ALTER TABLE t RENAME m TO v",
            "`--allow swap` parts",
        ),
        ("BEGIN; ALTER TABLE t RENAME TO u; UPDATE u SET n = 1; COMMIT", "`u` is large"),
        ("INSERT INTO old SELECT * FROM t; CREATE TABLE z (a INTEGER); DELETE FROM t", "what another takes away"),
        ("ALTER TABLE t RENAME TO u; BEGIN; UPDATE u SET n = 1; DELETE FROM old; COMMIT", "`u` is large"),
        (
            "INSERT INTO old SELECT * FROM t; BEGIN; UPDATE old SET n = 1; CREATE TABLE z (a INTEGER); COMMIT",
            "`old` is large",
        ),
    ] {
        assert_runs_as_in_shell(new_scene, &(counters(9) + ARCHIVE), script, "once {");
        let scene = new_scene(&(counters(LARGE) + ARCHIVE));
        assert_is_refused(&scene, script, "error[long_lock]").stderr_has(cure);
        scene.rowmill("compile change.sql").exits(0).stderr_has("`run` refuses this");
        let wanted = scene.db.contents_after(&script.replace("BEGIN;", "").replace("COMMIT", ""));
        scene.rowmill("run change.sql --allow long_lock").exits(0);
        assert_eq!(scene.db.contents(), wanted);
    }
}

pub fn assert_copy_is_not_parted_from_a_removal_that_only_the_schema_shows(new_scene: NewScene) {
    let child = CHILD.replace("REFERENCES t", "REFERENCES t ON DELETE CASCADE");
    let scene = new_scene(&(counters(9) + ARCHIVE + &child + "CREATE VIEW inner_view AS SELECT * FROM t;"));
    let through_views = "CREATE VIEW w AS SELECT * FROM inner_view; INSERT INTO old SELECT * FROM w; DELETE FROM t";
    assert_is_refused(&scene, through_views, "error[swap]: this takes away rows of `t`");
    let by_cascade = "INSERT INTO old (id) SELECT id FROM child; DELETE FROM t";
    assert_is_refused(&scene, by_cascade, "error[swap]: this takes away rows of `child`");
    run_script(&scene, &format!("BEGIN; {by_cascade}; COMMIT"), "").exits(0);
    assert_eq!(scene.query("SELECT count(*) FROM old"), "9");
}

pub fn assert_mistake_in_last_statement_changes_nothing(new_scene: NewScene) {
    let scene = new_scene(&counters(9));
    let start = "-- A new column.\nALTER TABLE t ADD COLUMN m INTEGER;\nUPDATE t SET m = 1;\n";
    for (last, pointer) in [
        ("UPDATE t\n   SET n = mm;", "change.sql:5:12"),
        ("CREATE INDEX by_m ON t (mm);", "change.sql:4:"),
        ("ALTER TABLE t RENAME COLUMN mm TO k;", "change.sql:4:"),
        ("CREATE TABEL z (a INTEGER);", "change.sql:4:8"),
        ("INSERT INTO nowhere VALUES (1);", "change.sql:4:13"),
    ] {
        assert_is_refused(&scene, &format!("{start}{last}"), pointer);
    }
}

pub fn assert_stopped_script_resumes(new_scene: NewScene) {
    let script =
        "ALTER TABLE t ADD COLUMN m INTEGER; UPDATE t SET m = id, n = n + 1; ALTER TABLE t RENAME COLUMN m TO k;
        CREATE INDEX by_k ON t (k); UPDATE t SET n = n + k";
    let scene = new_scene(&counters(9));
    let wanted = scene.db.contents_after(script);
    scene.write("change.sql", script).rowmill("compile change.sql -o reviewed.sql").exits(0);
    let mut commands = 1;
    while scene.rowmill("run change.sql --max-chunks 1 --reviewed reviewed.sql").code == Some(3) {
        scene.rowmill("plan change.sql").exits(0);
        commands += 1;
    }
    assert!(commands > 1);
    assert_eq!(scene.db.contents(), wanted);
    scene.rowmill("run change.sql").exits(0).stdout_has("has finished already");
    run_script(&scene, &script.replace("m INTEGER", "m TEXT"), "").exits(2).stderr_has("has finished, with other SQL");
}

pub fn assert_failed_script_can_be_amended_or_taken_over(new_scene: NewScene) {
    let script =
        |value: &str| format!("ALTER TABLE t ADD COLUMN m INTEGER; UPDATE t SET m = 1; UPDATE t SET n = {value}");
    for finish in ["run change.sql --amend", "run job.mill --amend"] {
        let scene = new_scene(&counters(9));
        run_script(&scene, &script("NULL"), "").exits(1);
        run_script(&scene, &script("m + 1"), "").exits(2).stderr_has("--amend");
        scene.write("job.mill", job_of(&scene, &script("m + 1"))).rowmill(finish).exits(0);
        assert_eq!(scene.query("SELECT sum(n) FROM t"), "18");
    }
}

#[test]
fn usual_scripts_run_in_batches() {
    assert_usual_scripts_run_in_batches(&Scene::new);
}

#[test]
fn what_stays_in_one_transaction_is_refused_on_a_large_table() {
    assert_long_locks_are_refused_on_large_tables(&Scene::new);
    let scene = Scene::new(&counters(LARGE));
    let script = "BEGIN;\nALTER TABLE t ADD COLUMN m INTEGER;\nUPDATE t SET m = id;\nCOMMIT;";
    snapshot("long_lock", &assert_is_refused(&scene, script, "long_lock").stderr);
    assert_is_refused(&scene, "VACUUM", "long_lock");
    let search = "CREATE VIRTUAL TABLE search USING fts5(v, content='t', content_rowid='id');
        INSERT INTO search (search) VALUES ('rebuild')";
    assert_is_refused(&scene, search, "`t` is large");
    assert_is_refused(
        &scene,
        "UPDATE t SET n = (SELECT u.n + 1 FROM t u WHERE u.id = t.id - 1)",
        "it cannot run in batches",
    );
}

#[test]
fn a_copy_is_not_parted_from_a_removal_that_only_the_schema_shows() {
    assert_copy_is_not_parted_from_a_removal_that_only_the_schema_shows(&Scene::new);
}

#[test]
fn a_subquery_that_is_narrowed_to_the_batch_gives_no_warning() {
    let scene = Scene::new(&(counters(LARGE) + ARCHIVE));
    let script = "PRAGMA table_info(t); DELETE FROM t WHERE n IN (SELECT id FROM old WHERE v = 'gone')";
    run_script(&scene, script, "").exits(0).never_prints("every batch reads `t`");
}

#[test]
fn allowing_swap_parts_a_copy_from_its_drop() {
    let scene = Scene::new(&counters(LARGE));
    let script = "ALTER TABLE t ADD COLUMN m TEXT; UPDATE t SET m = upper(v); ALTER TABLE t DROP COLUMN v";
    let wanted = scene.db.contents_after(script);
    run_script(&scene, script, "--allow swap").exits(0).stderr_has("update_t: ");
    assert_eq!(scene.db.contents(), wanted);
}

#[test]
fn a_mistake_in_the_last_statement_changes_nothing() {
    assert_mistake_in_last_statement_changes_nothing(&Scene::new);
}

#[test]
fn a_script_resumes_on_the_schema_that_it_has_half_changed() {
    assert_stopped_script_resumes(&Scene::new);
    assert_failed_script_can_be_amended_or_taken_over(&Scene::new);
}

#[test]
fn a_command_runs_once_unless_asked_again() {
    let scene = Scene::new(&counters(9));
    let run = |flags: &str| scene.rowmill(&format!("run -c 'UPDATE t SET n = n + 1' {flags}"));
    run("").exits(0);
    run("").exits(2).stderr_has("--again");
    run("--again").exits(0);
    run("--name other --undoable").exits(0);
    scene.rowmill("undo other").exits(0);
    assert_eq!(scene.query("SELECT sum(n) FROM t"), "18");
    scene.rowmill("status 'UPDATE t SET n = n + 1'").exits(0).stdout_has("update_t_");
    scene.rowmill("run -c ' -- nothing'").exits(2);
}

#[test]
fn a_command_on_many_databases_carries_on_past_those_that_have_finished() {
    let scene = Scene::new(&counters(3));
    std::fs::copy(scene.path("app.db"), scene.path("second.db")).unwrap();
    let run = |databases: &str| scene.rowmill(&format!("run -c 'UPDATE t SET n = n + 1' --db {databases}"));
    run("app.db").exits(0);
    run("*.db").exits(0).stdout_has("3 rows in all");
    run("*.db").exits(2);
}

#[test]
fn the_command_that_carries_on_has_the_sql_and_its_flags() {
    let scene = Scene::new(&(counters(3) + "ALTER TABLE t ADD password TEXT"));
    let command = "run -c 'UPDATE t SET password = 1, n = NULL' --name reset --allow long_lock --undoable";
    scene.rowmill(command).exits(1).stderr_has(&format!("carry on with: rowmill {command}\n"));
}

const PRISMA: &str = r#"/*
  Warnings: the column `v` is dropped.
*/
-- RedefineTables
PRAGMA defer_foreign_keys=ON;
PRAGMA foreign_keys=OFF;
CREATE TABLE "new_t" (
    "id" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    "n" INTEGER NOT NULL,

    "label" TEXT NOT NULL DEFAULT 'none'
);
INSERT INTO "new_t" ("id", "label", "n") SELECT "id", coalesce("v", 'none') AS "label", "n" FROM "t";
DROP TABLE "t";
ALTER TABLE "new_t" RENAME TO "t";
CREATE UNIQUE INDEX "t_label_key" ON "t"("label");
PRAGMA foreign_key_check;
PRAGMA foreign_keys=ON;
PRAGMA defer_foreign_keys=OFF;

-- Backfill
UPDATE "t" SET "n" = 1 WHERE "label" LIKE '%7';
"#;

#[test]
fn a_job_file_can_be_made_of_a_script_and_compiles_alike() {
    let scene = Scene::new(&(counters(9) + CHILD + "CREATE INDEX by_v ON t (v)"));
    let job = job_of(&scene, PRISMA);
    snapshot("job_of_script", &job);
    let listing = scene.write("job.mill", job).rowmill("compile job.mill").exits(0).stdout;
    scene.rowmill("compile change.sql").exits(0).stdout_has(&listing);
    scene.rowmill("try change.sql").exits(0);
    assert_is_refused(&scene, &listing, "--reviewed");
}

#[test]
fn a_copy_that_takes_the_place_of_its_table_becomes_a_rebuild() {
    let trigger =
        |name: &str, n: u32| format!("CREATE TRIGGER {name} AFTER DELETE ON t BEGIN UPDATE old SET n = {n}; END;");
    let setup =
        counters(LARGE) + ARCHIVE + "CREATE INDEX by_v ON t (v);" + &trigger("goes", 1) + &trigger("changes", 2);
    let scene = assert_runs_as_in_shell(&Scene::new, &(setup.clone() + CHILD), PRISMA, "rebuild t");
    assert_eq!(scene.query("SELECT * FROM sqlite_sequence"), format!("t {LARGE}"));
    let as_django = format!(
        "BEGIN; CREATE TABLE new__t (id integer NOT NULL PRIMARY KEY, n text, v text); INSERT INTO new__t (id, n) SELECT x.id, x.n + 1 FROM t x;
        DROP TABLE t; ALTER TABLE new__t RENAME TO t; CREATE INDEX by_v ON t (v, n); {} COMMIT;",
        trigger("changes", 3)
    );
    assert_runs_as_in_shell(&Scene::new, &setup, &as_django, "rebuild t");
    let again = "CREATE TABLE new (id INTEGER PRIMARY KEY, n, v); INSERT INTO new SELECT * FROM t; DROP TABLE t;
        ALTER TABLE new RENAME TO t;";
    assert_runs_as_in_shell(&Scene::new, &counters(LARGE), &again.repeat(2), "copy_t-2");
    let by_renaming = "ALTER TABLE t RENAME TO t_old; CREATE TABLE t (id INTEGER PRIMARY KEY, count, v);
        INSERT INTO t SELECT * FROM t_old WHERE t_old.id > 5; DROP TABLE t_old";
    assert_runs_as_in_shell(&Scene::new, &counters(LARGE), by_renaming, "keep { t.id > 5 }");
}

#[test]
fn a_copy_that_a_rebuild_would_make_otherwise_stays_as_it_is() {
    let setup = counters(9) + "DELETE FROM t WHERE id = 2;";
    for (columns, copy) in [
        ("id INTEGER PRIMARY KEY, v", "INTO new (v) SELECT v FROM t"),
        ("id INTEGER PRIMARY KEY, n DEFAULT 7", "INTO new (id) SELECT id FROM t"),
        ("n UNIQUE", "OR IGNORE INTO new SELECT n FROM t"),
        ("n UNIQUE ON CONFLICT REPLACE", "INTO new SELECT n FROM t"),
        ("n", "INTO new SELECT DISTINCT n FROM t"),
        ("n", "INTO new SELECT count(*) FROM t"),
        ("n", "INTO new SELECT (SELECT max(id) FROM t) FROM t"),
    ] {
        let script = format!("CREATE TABLE new ({columns}); INSERT {copy}; DROP TABLE t; ALTER TABLE new RENAME TO t");
        assert_runs_as_in_shell(&Scene::new, &setup, &script, "once {");
    }
}

#[test]
fn a_script_may_drop_a_table_before_its_children_but_not_leave_them() {
    let setup = counters(9) + CHILD;
    assert_runs_as_in_shell(&Scene::new, &setup, "DROP TABLE t; DROP TABLE child", "allow repoint");
    assert_is_refused(&Scene::new(&setup), "DROP TABLE t", "error[repoint]");
    let script =
        "ALTER TABLE t RENAME TO was; CREATE TABLE t (id, n, v); INSERT INTO t SELECT * FROM was; DROP TABLE was";
    assert_runs_as_in_shell(&Scene::new, &setup, script, "once {");
    run_script(&Scene::new(&setup), script, "").exits(0).stderr_has("leaves `child` with a foreign key to `was`");
}

#[test]
fn a_pragma_holds_from_where_it_stands() {
    let setup = counters(4) + &CHILD.replace("REFERENCES t", "REFERENCES t ON DELETE CASCADE");
    let script =
        "PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; DELETE FROM t WHERE id = 1; PRAGMA foreign_keys = ON;
        DELETE FROM t WHERE id = 2; PRAGMA case_sensitive_like = 1; UPDATE t SET n = 1 WHERE v LIKE 'ROW 3';
        PRAGMA case_sensitive_like = 0; UPDATE t SET n = 2 WHERE v LIKE 'ROW 4'; PRAGMA user_version = 7";
    let scene = assert_runs_as_in_shell(&Scene::new, &setup, script, "setting foreign_keys = off");
    assert_eq!(scene.query("PRAGMA user_version"), "7");
}

#[test]
fn triggers_seed_rows_and_the_last_rowid_are_kept() {
    let seeds: String =
        (100..1_300).map(|id| format!("INSERT INTO t VALUES ({id}, 0, 'a;b {{{{ c }}}}');\n")).collect();
    let script = format!(
        "CREATE TABLE log (id INTEGER PRIMARY KEY, note TEXT);--> statement-breakpoint
        CREATE TRIGGER noted AFTER INSERT ON t BEGIN\n\tINSERT INTO log (note) VALUES (CASE WHEN new.n THEN 'x' END);\nEND;
        {seeds} INSERT INTO log (note) VALUES ('last'); UPDATE t SET n = last_insert_rowid() WHERE id = 1"
    );
    assert_runs_as_in_shell(&Scene::new, &counters(3), &script, "one asks what another has done");
}

#[test]
fn a_file_as_people_save_it_runs_only_its_up_half() {
    let script = "\u{feff}-- +goose Up\r\n-- +goose StatementBegin\r\nUPDATE t SET v = 'a\r\nb';\r\n-- +goose StatementEnd\r\n\r\n-- +goose Down\r\nDROP TABLE t;\r\n";
    let scene = Scene::new(&counters(1));
    run_script(&scene, script, "").exits(0);
    assert_eq!(scene.query("SELECT v FROM t"), "a\nb");
    for folder in ["2024_first", "2024_second"] {
        std::fs::create_dir(scene.path(folder)).unwrap();
        let path = format!("{folder}/migration.sql");
        scene.write(&path, "UPDATE t SET n = n + 1").rowmill(&format!("run {path}")).exits(0);
    }
    assert_eq!(scene.query("SELECT n FROM t"), "2");
    scene.write("empty.sql", "-- This is an empty migration.").rowmill("run empty.sql").exits(0);
    assert_is_refused(&scene, "DELETE FROM t;\n.import rows.csv t", "`.import` is a command of the sqlite3 shell");
    assert_is_refused(&Scene::new(""), r#"CREATE TABLE z (a CHECK (a = "x"))"#, "for text write 'x'");
    assert_is_refused(&scene, "BEGIN; DELETE FROM t; ROLLBACK", "cannot roll back");
    assert_is_refused(&scene, "DELETE FROM t }\nstep x { once { DROP TABLE t }", "no braces");
}

#[test]
fn what_is_given_in_the_wrong_place_gets_the_command_that_was_meant() {
    let scene = Scene::new(&counters(1));
    scene
        .rowmill("run 'DELETE FROM t WHERE id > 1' -q")
        .exits(2)
        .stderr_has("rowmill run -c 'DELETE FROM t WHERE id > 1' -q");
    scene
        .write("purge.txt", "-- Old rows.\nDELETE FROM t")
        .rowmill("run purge.txt")
        .exits(2)
        .stderr_has(r#"-c "$(cat purge.txt)""#);
    scene
        .rowmill("run -c 'DELETE FROM t' --db 'host=db.example.com port=5433 user=app password=hunter2 dbname=shop'")
        .exits(2)
        .stderr_has("--db postgres://app@db.example.com:5433/shop")
        .never_prints("hunter2");
    scene.step("each chunk { UPDATE t SET n = 4 }").run("--undoable").exits(2).stderr_has("are for plain SQL");
    scene.write("old.sql", scene.read("job.mill")).rowmill("run old.sql").exits(0);
    assert_eq!(scene.query("SELECT n FROM t"), "4");

    let mut without_database = scene.command("compile -c \"DELETE FROM t WHERE at < now() - interval '9 days'\"");
    Running::start(without_database.env_remove("ROWMILL_DB")).wait().exits(2).stderr_has("read as SQLite's");
}
