//! The way from a pull request to a report: `compile --check`, `--reviewed`, `try` and `report`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::support::{Database, INCREMENT, Scene, counters, series};

const CHILDREN: &str = "CREATE TABLE c (t_id INTEGER REFERENCES t ON DELETE CASCADE); CREATE INDEX by_t ON c (t_id); INSERT INTO c SELECT id FROM t, (VALUES (1), (2));";

#[test]
fn the_sql_from_a_schema_file_is_that_from_the_database_and_a_stale_file_fails() {
    let scene = Scene::new(
        &(counters(50)
            + CHILDREN
            + "CREATE VIRTUAL TABLE words USING fts5(v); CREATE TABLE log (id INTEGER PRIMARY KEY AUTOINCREMENT); ANALYZE"),
    );
    // As `.schema` prints it, with SQLite's own tables and those behind the full-text index.
    let schema = scene.query("SELECT group_concat(sql, ';') FROM sqlite_master");
    scene.write("schema.sql", schema).step("source t\neach chunk { DELETE FROM t WHERE id > 5 }");
    scene.rowmill("compile job.mill -o job.sql").exits(0);
    assert!(scene.read("job.sql").contains("c (delete through a foreign key)"));
    scene
        .write("job.sql", scene.read("job.sql").replace('\n', "\r\n"))
        .rowmill("compile job.mill --schema schema.sql --check job.sql")
        .exits(0);
    scene
        .step("source t\neach chunk { DELETE FROM t WHERE id > 4 }")
        .rowmill("compile job.mill --schema schema.sql --check job.sql")
        .exits(1)
        .stderr_has("+  AND (id > 4)");
    scene.rowmill("compile job.mill -o app.db").exits(2).stderr_has("would be overwritten");
}

#[test]
fn a_reviewed_run_refuses_other_sql_and_resumes_after_its_own_ddl() {
    assert_only_reviewed_sql_runs(&Scene::new(&counters(20)));
}

pub fn assert_only_reviewed_sql_runs(scene: &Scene) {
    scene.job("param by: int = 1\nstep a { once { ALTER TABLE t ADD COLUMN more int; DELETE FROM t WHERE CURRENT_DATE IS NULL } }\nstep b {\nsource t\neach chunk { UPDATE t SET more = {{ by }} }\nchunk 2 ways\n}");
    scene.rowmill("compile job.mill -o job.sql").exits(0);
    scene.run_is_refused("--reviewed job.sql --set by=2", "not the reviewed SQL");
    scene.run("--reviewed job.sql --max-chunks 1").exits(3);
    scene.run_matches("--reviewed job.sql", "UPDATE t SET more = 1");
}

/// The last number on a table's line in the output of `try`.
fn estimated_deletions(output: &str, table: &str) -> u32 {
    let line = output.lines().find(|line| line.trim_start().trim_start_matches("public.").starts_with(table)).unwrap();
    line.rsplit(' ').next().unwrap().replace(',', "").parse().unwrap()
}

pub fn assert_try_estimates_and_rolls_back(scene: &Scene) {
    let before = scene.db.contents();
    scene.step("source t\nfilter { id % 2 = 0 }\neach chunk { DELETE FROM t }");
    let output = scene.rowmill("try job.mill").exits(0).stdout_has(": deleted (id ");
    let estimate = |table| estimated_deletions(&output.stdout, table);
    assert!((400..600).contains(&estimate("t ")) && (800..1_200).contains(&estimate("c ")), "{}", output.stdout);
    scene
        .step("source t\neach chunk { UPDATE t SET n = nullif(id, 1) }")
        .rowmill("try job.mill")
        .exits(1)
        .stdout_has("would fail in keys up to");
    assert_eq!(scene.db.contents(), before);
    scene.rowmill("status").stdout_has("no job has run");
}

pub fn parent_and_child_tables() -> String {
    counters(1_000) + &CHILDREN.replace("(2))", "(2)) AS two")
}

#[test]
fn try_shows_changes_and_cascades_and_leaves_nothing() {
    let scene = Scene::new(&parent_and_child_tables());
    assert_try_estimates_and_rolls_back(&scene);
    scene.job("step a {\nonce { ALTER TABLE t ADD COLUMN more int; DELETE FROM t WHERE CURRENT_DATE IS NULL }\n}\nstep b {\nsource t\neach chunk { UPDATE t SET more = id * 2 }\nhold 1s\n}");
    scene
        .rowmill("try job.mill")
        .exits(0)
        .stdout_has("row 1: more NULL -> 2")
        .stdout_has("about 1,000 rows would change");
}

#[test]
fn try_goes_on_past_rows_that_the_step_would_skip() {
    let scene = Scene::new(&counters(1_000));
    scene.step("source t\neach chunk { UPDATE t SET n = nullif(id, 1) }\non error skip rows up to 1\nhold 1s");
    scene
        .rowmill("try job.mill")
        .exits(0)
        .stdout_has("about 1,000 rows would change")
        .stdout_has("would skip rows at 1 place");
}

#[test]
fn try_makes_no_archive() {
    let scene = Scene::new(&counters(100));
    scene
        .job("attach old \"old.db\"\nstep s {\nsource t\nmove to old.t\n}")
        .rowmill("try job.mill")
        .exits(0)
        .stdout_has("about 100 rows");
    assert!(!scene.path("old.db").exists());
}

fn files(scene: &Scene) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = std::fs::read_dir(scene.folder.path()).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

#[test]
fn try_leaves_every_file_as_it_was_and_makes_none() {
    for mode in ["WAL", "DELETE"] {
        let scene = Scene::with_journal_mode(mode, &counters(100));
        Database::Sqlite(scene.path("other.db")).sql(&format!("PRAGMA journal_mode = {mode}; CREATE TABLE u (id)"));
        scene.job(
            "attach other \"other.db\"
            step a { once { PRAGMA user_version = 7; PRAGMA application_id = 7; ANALYZE main } }
            step b { once { PRAGMA journal_mode = TRUNCATE } }
            step c { once { VACUUM INTO 'copy.db' } }
            step d {\nsource t\neach chunk { DELETE FROM t WHERE id NOT IN (SELECT id FROM other.u) }\n}",
        );
        let before = files(&scene);
        scene.rowmill("try job.mill").exits(0).stdout_has("step c: not tried").stdout_has("step d: about");
        let after = files(&scene);
        assert!(after == before, "{mode}: {:?}", after.keys());
    }
}

#[test]
fn try_gets_past_one_row_that_takes_longer_than_a_batch_may() {
    let children = format!("{} INSERT INTO c SELECT 7 FROM s", series(500_000));
    let scene = Scene::new(&(counters(20) + CHILDREN + &children));
    scene.step("source t\neach chunk { DELETE FROM t }");
    let shown = scene.rowmill("try job.mill").exits(0).stdout;
    // On a slow machine that row takes over a second, and is left out.
    let leaves_it_out = shown.contains("at least 19 rows would change") && shown.contains("row 7: not tried");
    assert!(shown.contains("about 20 rows would change") || leaves_it_out, "{shown}");
}

#[test]
fn a_report_keeps_data_as_text_and_stays_small() {
    let scene = Scene::new(
        &(counters(3_000)
            + "CREATE TRIGGER no BEFORE UPDATE ON t WHEN old.id = 7 BEGIN SELECT RAISE(ABORT, '<script>alert(1)</script>'); END"),
    );
    scene.step(&format!("{INCREMENT}\nchunk 1 rows\nwaves 30 chunks\non error skip rows up to 1")).run("").exits(4);
    scene.rowmill("report j -o report.html").exits(0);
    let page = scene.read("report.html");
    assert!(
        page.contains("&lt;script&gt;alert(1)")
            && !page.contains("<script")
            && !page.contains("src=")
            && !page.contains("http:")
    );
    assert!(page.contains("3,000 of 3,000") && page.contains("Each bar is 30 chunks") && page.len() < 60_000);
}

#[test]
fn every_command_has_an_example_and_completions() {
    let scene = Scene::new("");
    let help = scene.rowmill("--help").exits(0).stdout;
    let commands = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .map_while(|line| line.split_whitespace().next())
        .filter(|command| *command != "help");
    let completions = scene.rowmill("completions bash").exits(0).stdout;
    for command in commands {
        scene.rowmill(&format!("{command} --help")).exits(0).stdout_has(&format!("\n  rowmill {command} "));
        assert!(completions.contains(command));
    }
}
