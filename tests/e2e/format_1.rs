//! Runs that rowmill 0.1.0 stopped halfway are resumed to the single statements' result.

use std::path::{Path, PathBuf};

use crate::records::STEP_TABLES_ON_SQLITE;
use crate::support::{Database, ROOT, Running, Scene};

/// The jobs that both engines have, with the flags that take each to its end.
const JOBS: [(&str, &str); 10] = [
    ("statement", ""),
    ("text_key", ""),
    ("filter_once", ""),
    ("aggregate", ""),
    ("move", ""),
    ("pipe", ""),
    ("partitioned_pipe", ""),
    ("steps", ""),
    ("skips", "--accept-skipped"),
    ("finished", ""),
];

fn fixture(name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/fixtures/format-1").join(name)
}

pub fn fixture_text(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap()
}

fn copy_jobs(scene: &Scene) {
    for file in std::fs::read_dir(fixture("jobs")).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), scene.folder.path().join(file.file_name())).unwrap();
    }
}

/// `scene` has the stopped runs, and `untouched` is an empty database of the same engine. `step_tables`
/// counts the tables that steps have made for themselves.
pub fn assert_resumes(scene: &Scene, untouched: &Scene, step_tables: &str) {
    copy_jobs(scene);
    assert_ne!(scene.query(step_tables), "0");
    let before = scene.db.contents();
    scene.rowmill("status statement").exits(0).stdout_has("stopped");
    for (job, flags) in JOBS {
        Running::start(scene.command(&format!("run {job}.mill {flags}")).env("PGTZ", "UTC")).wait().exits(0);
    }
    let mut wanted = untouched.sql(&fixture_text("setup.sql")).db.contents_after(&fixture_text("result.sql"));
    for (name, rows) in wanted.iter_mut().filter(|(name, _)| ["events", "logs"].contains(&name.as_str())) {
        rows.clone_from(&before[name]);
    }
    assert_eq!(scene.db.contents(), wanted);
    assert_eq!(scene.query("SELECT DISTINCT run, state FROM rowmill_chunks WHERE job NOT LIKE 'between%'"), "1 done");
    assert_eq!(scene.query("SELECT job, \"key\" FROM rowmill_skipped"), "skips 3");
    assert_eq!(scene.query(step_tables), "0");
}

/// Nothing that only reads or removes records needs them migrated first.
pub fn assert_opens_unmigrated(scene: &Scene, step_tables: &str) {
    copy_jobs(scene);
    for command in ["status", "plan filter_once.mill", "try aggregate.mill", "report skips -o page.html"] {
        scene.rowmill(command).exits(0);
    }
    for (job, _) in JOBS {
        assert_eq!(scene.query("SELECT * FROM rowmill_format"), "1");
        scene.rowmill(&format!("forget {job} --force")).exits(0);
    }
    assert_eq!(scene.query(step_tables), "0");
}

#[test]
fn its_runs_can_be_shown_and_forgotten_as_they_are() {
    assert_opens_unmigrated(&on_sqlite(), STEP_TABLES_ON_SQLITE);
}

pub fn on_sqlite() -> Scene {
    let scene = Scene::with_journal_mode("DELETE", "");
    std::fs::copy(fixture("app.sqlite"), scene.db.target()).unwrap();
    copy_jobs(&scene);
    scene
}

#[test]
fn every_kind_of_step_is_resumed_on_sqlite() {
    assert_resumes(&on_sqlite(), &Scene::new(""), STEP_TABLES_ON_SQLITE);
}

#[test]
fn a_move_between_files_is_resumed_even_between_its_two_commits() {
    let scene = on_sqlite();
    for (job, table) in [("between_files", "events"), ("between_commits", "logs")] {
        scene.rowmill(&format!("run {job}.mill")).exits(0);
        let archive = Database::Sqlite(scene.path(&format!("{table}.sqlite")));
        assert_eq!(archive.query(&format!("SELECT count(*), count(DISTINCT id) FROM {table}")), "20 20");
        assert_eq!(scene.query(&format!("SELECT count(*) FROM {table}")), "0");
    }
}
