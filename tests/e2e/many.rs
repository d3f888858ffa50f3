//! One job over many databases.

use crate::support::{Database, INCREMENT, Scene, counters};

fn tenants(broken: &[usize]) -> Scene {
    let scene = Scene::new("");
    for number in 1..=5 {
        let setup = if broken.contains(&number) { "CREATE TABLE other (a)".to_owned() } else { counters(10) };
        Database::Sqlite(scene.path(&format!("tenant{number}.db"))).sql(&setup);
    }
    scene.step(INCREMENT);
    scene
}

/// A `#` for each database that the job has changed, and a `.` for each other.
fn changed_databases(scene: &Scene) -> String {
    let is_changed = |number| {
        Database::Sqlite(scene.path(&format!("tenant{number}.db")))
            .contents()
            .get("t")
            .is_some_and(|rows| rows[0].starts_with("1 1"))
    };
    (1..=5).map(|number| if is_changed(number) { '#' } else { '.' }).collect()
}

#[test]
fn a_glob_runs_each_database_once() {
    let scene = tenants(&[]);
    scene
        .write("tenant1.db-wal", "")
        .run("--db 'tenant*' --db ./tenant2.db --max-workers 2")
        .exits(0)
        .stdout_has("on 5 databases: 5 finished; 50 rows");
    assert_eq!(changed_databases(&scene), "#####");
    assert_eq!(scene.rowmill("status j --db 'tenant*.db'").exits(0).stdout.matches("finished").count(), 5);
    scene.run("--db 'nobody*.db'").exits(2).stderr_has("no file matches");
}

#[test]
fn none_starts_after_a_failure_unless_asked() {
    let scene = tenants(&[1, 3]);
    scene.run("--db 'tenant*.db'").exits(2).stdout_has("1 refused, 4 not started");
    assert_eq!(changed_databases(&scene), ".....");
    scene.run("--db 'tenant*.db' --keep-going").exits(2).stdout_has("refused  tenant3.db");
    assert_eq!(changed_databases(&scene), ".#.##");
}

#[test]
fn a_failure_outweighs_a_refusal() {
    let scene = tenants(&[2]);
    Database::Sqlite(scene.path("tenant4.db"))
        .sql("CREATE TRIGGER no BEFORE UPDATE ON t BEGIN SELECT RAISE(ABORT, 'no'); END");
    scene.run("--db 'tenant*.db' --keep-going").exits(1).stdout_has("3 finished, 1 refused, 1 failed");
}
