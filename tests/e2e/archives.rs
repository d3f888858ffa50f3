//! An archive is the one that its run began with, belongs to one database, and is no more readable than that.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rowmill_runtime::{Ending, FaultKind, Options};

use crate::support::{Database, Scene, counters, eventually};

const COUNT_ROWS: &str = "SELECT count(*), count(DISTINCT id) FROM t";

fn job(path: &str, more: &str) -> String {
    format!("attach archive \"{path}\"\nstep s {{\nsource t\nmove to archive.t\nchunk 5 rows\n{more}\n}}")
}

fn scene() -> Scene {
    let scene = Scene::new(&counters(30));
    scene.job(&job("old.db", ""));
    scene
}

fn database(scene: &Scene, name: &str) -> Database {
    Database::Sqlite(scene.path(name))
}

fn mode(scene: &Scene, name: &str) -> u32 {
    scene.path(name).metadata().unwrap().mode() & 0o777
}

fn set_mode(scene: &Scene, name: &str, mode: u32) {
    fs::set_permissions(scene.path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_resume_needs_both_files_from_the_same_moment() {
    let scene = scene();
    let archive = database(&scene, "old.db");
    scene.run("--max-chunks 1").exits(3);
    let early = [&scene.db, &archive].map(|db| db.back_up().unwrap());
    scene.run("--max-chunks 3").exits(3);
    let late = [&scene.db, &archive].map(|db| db.back_up().unwrap());
    assert!(scene.db.restore(&early[0]));
    scene.run_is_refused("", "from different moments");
    assert!(scene.db.restore(&late[0]) && archive.restore(&early[1]));
    scene.run_is_refused("", "from different moments");
    assert!(scene.db.restore(&early[0]));
    scene.run("").exits(0);
    assert_eq!(archive.query(COUNT_ROWS), "30 30");
}

#[test]
fn a_resume_needs_the_archive_that_has_its_rows() {
    let scene = scene();
    scene.run("--max-chunks 2").exits(3);
    fs::rename(scene.path("old.db"), scene.path("away")).unwrap();
    scene.run_is_refused("", "old.db is gone");
    assert!(!scene.path("old.db").exists());
    database(&scene, "old.db").sql(&counters(1));
    scene.run_is_refused("", "is not the file that this run has moved rows to");
    fs::rename(scene.path("away"), scene.path("old.db")).unwrap();
    scene.run("").exits(0);
    assert_eq!(database(&scene, "old.db").query(COUNT_ROWS), "30 30");
}

#[test]
fn a_source_from_before_the_job_is_not_archived_again() {
    let scene = scene();
    let before = scene.db.back_up().unwrap();
    scene.run("").exits(0);
    let after = scene.db.back_up().unwrap();
    assert!(scene.db.restore(&before));
    scene.run_is_refused("", "has been restored or replaced");
    assert!(scene.db.restore(&after));
    scene.rowmill("forget j").exits(0);
    assert!(scene.db.restore(&before));
    scene.run_is_refused("", "has been restored or replaced");
    fs::rename(scene.path("old.db"), scene.path("away")).unwrap();
    scene.run("").exits(0);
    assert_eq!(database(&scene, "old.db").query(COUNT_ROWS), "30 30");
}

#[test]
fn an_archive_that_lacks_a_finished_move_is_refused_but_a_new_one_is_not() {
    let scene = scene();
    let archive = database(&scene, "old.db");
    let next_night = || scene.sql("INSERT INTO t VALUES (random(), 0, '')");
    scene.job(&format!("repeatable\n{}", job("old.db", ""))).run("--max-chunks 2").exits(3);
    let halfway = archive.back_up().unwrap();
    scene.run("").exits(0);
    let first_night = archive.back_up().unwrap();
    assert!(archive.restore(&halfway));
    next_night().run_is_refused("", "is not from the same moment");
    assert!(archive.restore(&first_night));
    scene.run("").exits(0);
    assert!(archive.restore(&first_night));
    next_night().run_is_refused("", "is not from the same moment");
    archive.sql("DELETE FROM rowmill_archive");
    scene.run("").exits(0);
    fs::remove_file(scene.path("old.db")).unwrap();
    next_night().run("").exits(0);
    next_night().run("").exits(0);
    assert_eq!(archive.query(COUNT_ROWS), "2 2");
}

#[test]
fn a_destination_that_is_dropped_halfway_is_not_made_again() {
    for (destination, holder) in [("archive.kept", "old.db"), ("kept", "app.db")] {
        let scene = scene();
        scene.job(&job("old.db", "").replace("archive.t", destination)).write("old.db", "");
        scene.run("--max-chunks 2").exits(3);
        database(&scene, holder).sql("DROP INDEX kept_key; ALTER TABLE kept RENAME TO away");
        scene.run("").exits(1).stderr_has("is gone, with the rows that were moved there");
        database(&scene, holder).sql("ALTER TABLE away RENAME TO kept");
        scene.run("").exits(0);
        assert_eq!(database(&scene, holder).query("SELECT count(*) FROM kept"), "30");
    }
}

#[test]
fn an_archive_serves_later_runs_even_after_forget_or_a_move_of_both_files() {
    let scene = scene();
    let add = |id: u32| scene.db.sql(&format!("INSERT INTO t VALUES ({id}, 0, '')"));
    scene.run("").exits(0);
    add(31);
    scene.run("--again").exits(0);
    scene.rowmill("forget j").exits(0);
    add(32);
    scene.run("").exits(0);
    add(33);
    fs::create_dir(scene.path("new")).unwrap();
    for name in ["app.db", "old.db", "job.mill"] {
        fs::copy(scene.path(name), scene.path("new").join(name)).unwrap();
    }
    scene.rowmill("run new/job.mill --db new/app.db --again").exits(0);
    assert_eq!(database(&scene, "new/old.db").query(COUNT_ROWS), "33 33");
}

#[test]
fn an_archive_that_is_swapped_under_a_live_run_loses_no_row() {
    for is_copy in [true, false] {
        for at in 14..22 {
            let scene = scene();
            scene.job(&job("old.db", "retry 2 backoff 1ms"));
            let path = scene.path("old.db");
            let away = scene.path("away");
            let moments = AtomicUsize::new(0);
            let rotate = move || {
                // Just before its own commit the file has a journal, which a copy would need too.
                let has_journal = path.with_extension("db-journal").exists();
                if moments.fetch_add(1, Relaxed) >= at && !away.exists() && !has_journal {
                    fs::rename(&path, &away).unwrap();
                    if is_copy {
                        fs::copy(&away, &path).unwrap();
                    }
                }
                Ok(())
            };
            let ending = scene.run_with_commit_hook(Options::default(), Arc::new(rotate));
            assert_eq!(matches!(ending, Ok(Ending::Finished)), is_copy, "{at}: {ending:?}");
            if !is_copy {
                fs::rename(scene.path("away"), scene.path("old.db")).unwrap();
                scene.run("").exits(0);
            }
            assert_eq!(database(&scene, "old.db").query(COUNT_ROWS), "30 30");
        }
    }
}

#[test]
fn a_database_that_is_replaced_under_a_live_run_stops_it() {
    let scene = Scene::new(&counters(2_000));
    let running = scene.step("source t\neach chunk { DELETE FROM t }\nthrottle 10 rows/s").start("");
    eventually(|| scene.status()["rows"].as_u64() > Some(0));
    scene.rowmill("pause j").exits(0);
    scene.db.sqlite().execute("VACUUM INTO ?", [scene.path("copy").to_str().unwrap()]).unwrap();
    fs::rename(scene.path("copy"), scene.path("app.db")).unwrap();
    scene.rowmill("unpause j");
    running.wait().exits(1).stderr_has("replaced by another file");
}

#[test]
fn forget_takes_back_a_batch_that_only_the_archive_has() {
    let mut half_committed = 0;
    for moment in 0..20 {
        let scene = scene();
        scene.run_with_fault(Options::default(), FaultKind::Fatal, moment);
        let count = |db: &Database| db.try_query("SELECT count(*) FROM t").map_or(0, |count| count.parse().unwrap());
        let in_both = || count(&scene.db) + count(&database(&scene, "old.db")) - 30;
        if in_both() > 0 {
            half_committed += 1;
            scene.rowmill("forget j --force").exits(0).never_prints("warning");
            assert_eq!(in_both(), 0);
        }
    }
    assert!(half_committed > 1);
}

#[test]
fn the_source_of_a_move_between_files_commits_as_durably_as_the_archive() {
    for journal in ["WAL", "DELETE"] {
        let scene = Scene::with_journal_mode(journal, &counters(3));
        scene.job(&job("old.db", "filter { (SELECT synchronous FROM pragma_synchronous) = 3 }")).run("").exits(0);
        assert_eq!(database(&scene, "old.db").query(COUNT_ROWS), "3 3");
    }
}

fn tenants(names: &[&str]) -> Scene {
    let scene = Scene::new("");
    for name in names {
        fs::create_dir_all(scene.path(name).parent().unwrap()).unwrap();
        database(&scene, name).sql(&counters(10));
    }
    scene
}

#[test]
fn tenants_share_an_archive_only_if_the_job_says_so() {
    let scene = tenants(&["a/app.db", "b/app.db"]);
    scene.job(&job("{{ db_name }}-old.db", ""));
    scene.run("--db '*/app.db'").exits(2).stderr_has("error[shared_archive]").stderr_has("a/app.db and b/app.db");
    assert!(!scene.path("app-old.db").exists());
    scene.run("--db a/app.db").exits(0);
    scene.run("--db b/app.db").exits(2).stderr_has("is the archive of another database");
    scene.job(&job("{{ db_name }}-old.db", "allow shared_archive \"ids are not reused\""));
    scene.run("--db '*/app.db'").exits(0);
    assert_eq!(database(&scene, "app-old.db").query(COUNT_ROWS), "20 10");
}

#[test]
fn a_glob_does_not_take_archives_for_tenants() {
    let scene = tenants(&["in/a.db", "in/b.db"]);
    // An archive that rowmill has not used yet is known by the job's own path.
    database(&scene, "in/b-old.db").sql(&(counters(1) + "UPDATE t SET id = 11"));
    scene.job(&format!("repeatable\n{}", job("in/{{ db_name }}-old.db", "")));
    for _ in 0..2 {
        scene.run("--db 'in/*.db'").exits(0).stdout_has("on 2 databases").never_prints("warning");
    }
    scene.run("--db in/a.db --db in/a-old.db").exits(2).stderr_has("and its archive");
    scene.write("purge.mill", "job purge\nstep s {\nsource t\neach chunk { DELETE FROM t }\n}");
    scene.rowmill("run purge.mill --db 'in/*.db'").exits(0).stdout_has("on 2 databases").stderr_has("leaves out");
    scene.rowmill("status j --db 'in/*.db'").exits(0).never_prints("old");
    assert_eq!(database(&scene, "in/a-old.db").query(COUNT_ROWS), "10 10");
    scene.rowmill("run purge.mill --db 'in/*-old.db'").exits(0).stdout_has("21 rows");
}

#[test]
fn an_archive_is_no_more_readable_than_its_source() {
    for (source, existing, more, wanted) in [
        (0o600, None, "", 0o600),
        (0o640, None, "", 0o640),
        (0o644, None, "", 0o644),
        (0o640, Some(0o644), "", 0o640),
        (0o644, Some(0o600), "", 0o600),
        (0o600, Some(0o644), "allow wider_access \"reports read it\"", 0o644),
    ] {
        let scene = scene();
        set_mode(&scene, "app.db", source);
        if let Some(existing) = existing {
            set_mode(scene.write("old.db", ""), "old.db", existing);
        }
        scene.job(&job("old.db", more)).run("").exits(0);
        assert_eq!(mode(&scene, "old.db"), wanted, "{source:o}");
    }
}

#[test]
fn a_source_that_only_its_folder_hides_gets_a_private_archive() {
    let scene = tenants(&["private/app.db"]);
    for (name, mode) in [(".", 0o755), ("private", 0o700), ("private/app.db", 0o644)] {
        set_mode(&scene, name, mode);
    }
    scene.job(&job("old.db", "")).run("--db private/app.db").exits(0);
    assert_eq!(mode(&scene, "old.db"), 0o600);
}
