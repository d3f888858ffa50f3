//! Each example is compiled, planned and run, and its script leaves what its run leaves.

use std::path::Path;
use std::process::Command;

use crate::support::{Database, ROOT, Running, Scene, snapshot};

const SMALL_SHOP: &str = "--set customers=120";

/// For an example that builds a database of its own, the flag that keeps it small. The others run on the shop.
fn size_flag(name: &str) -> Option<&'static str> {
    match name {
        "quickstart" => Some("--set visitors=50"),
        "shop" => Some(SMALL_SHOP),
        _ => None,
    }
}

/// An empty database, with a copy of the examples.
fn empty() -> Scene {
    let scene = Scene::new("");
    for file in std::fs::read_dir(Path::new(ROOT).join("examples"))
        .unwrap()
        .map(Result::unwrap)
        .filter(|file| file.path().is_file())
    {
        std::fs::copy(file.path(), scene.path(file.file_name().to_str().unwrap())).unwrap();
    }
    scene
}

pub fn shop() -> Scene {
    let scene = empty();
    scene.rowmill(&format!("run shop.mill {SMALL_SHOP}")).exits(0);
    scene.rowmill("forget shop").exits(0);
    scene
}

/// What the example must leave, as plain SQL. One that builds its database has only its own checks and its script.
fn single_statement(name: &str) -> &'static str {
    match name {
        "purge_orders" | "archive_orders" => "DELETE FROM orders WHERE placed_at < '2022-01-01'",
        "purge_by_copy" => {
            "DELETE FROM events WHERE customer_id IN (SELECT id FROM customers WHERE closed_at NOTNULL OR region_id IN (2, 4))"
        }
        "erase_customer" => "DELETE FROM orders WHERE customer_id = 7; DELETE FROM customers WHERE id = 7",
        "dedupe" => "DELETE FROM subscribers WHERE id NOT IN (SELECT min(id) FROM subscribers GROUP BY email)",
        "refund_fee" => "UPDATE orders SET cents = cents - 150 WHERE placed_at LIKE '2021%' AND cents >= 150",
        "nightly_purge" => "DELETE FROM events WHERE kind = 'search' AND at < date('now', '-90 days')",
        "add_column" => {
            "ALTER TABLE orders ADD region_id; UPDATE orders SET region_id = (SELECT c.region_id FROM customers c WHERE c.id = customer_id)"
        }
        "monthly_totals" => {
            "CREATE TABLE monthly_totals AS SELECT substr(placed_at, 1, 7), name, count(*), sum(cents), avg(cents) FROM orders JOIN customers c ON c.id = customer_id JOIN regions r ON r.id = region_id GROUP BY 1, 2"
        }
        "enrich" => "UPDATE customers SET phone = printf('+1555%07d', id)",
        "running_balance" => {
            "UPDATE ledger SET balance = (SELECT sum(cents) FROM ledger l WHERE l.account = ledger.account AND (l.at, l.id) <= (ledger.at, ledger.id))"
        }
        _ => panic!("say what {name} must leave"),
    }
}

#[test]
fn every_example_does_what_it_says() {
    assert_examples_work(|scene| {
        scene
            .db
            .sqlite()
            .execute_batch(&scene.read("script.sql").replace(".bail on", ""))
            .map_err(|error| error.to_string())
    });
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn the_sqlite3_shell_runs_their_scripts_too() {
    assert_examples_work(|scene| {
        let shell = Running::start(
            Command::new("sqlite3").args(["app.db", ".read script.sql"]).current_dir(scene.folder.path()),
        )
        .wait();
        if shell.code == Some(0) { Ok(()) } else { Err(shell.stderr) }
    });
}

/// Runs the file `script.sql` on a scene's database.
type ScriptRunner = fn(&Scene) -> Result<(), String>;

fn assert_examples_work(run_script: ScriptRunner) {
    for file in std::fs::read_dir(Path::new(ROOT).join("examples")).unwrap() {
        let file_name = file.unwrap().file_name().into_string().unwrap();
        let Some(name) = file_name.strip_suffix(".mill") else { continue };
        let scene = scene_for(name);
        assert_compiles_and_plans(&scene, name);
        assert_runs(&scene, name);
        assert_script_agrees(&scene, name, run_script);
    }
}

fn scene_for(name: &str) -> Scene {
    if size_flag(name).is_some() { empty() } else { shop() }
}

fn assert_compiles_and_plans(scene: &Scene, name: &str) {
    let schema = if size_flag(name).is_some() { "" } else { "--schema schema.sql" };
    scene.rowmill(&format!("compile {name}.mill {schema} --check {name}.sql")).exits(0).never_prints("warning");
    // The database's own schema gives the same SQL as the schema file.
    assert_eq!(scene.rowmill(&format!("compile {name}.mill")).exits(0).stdout, scene.read(&format!("{name}.sql")));
    let plan = scene.rowmill(&format!("plan {name}.mill")).exits(0).stdout;
    // The free space on the disk differs from run to run.
    let steady_lines = plan.split_inclusive('\n').filter(|line| !line.ends_with(" is free.\n"));
    snapshot(&format!("example_{name}_plan"), &steady_lines.collect::<String>());
}

fn assert_runs(scene: &Scene, name: &str) {
    let wanted = match size_flag(name) {
        Some(_) => None,
        None => Some(scene.db.contents_after(single_statement(name))),
    };
    // A zone in which it is now about one in the morning, for the example that only works at night.
    let night = format!("AAA{}", jiff::Timestamp::now().strftime("%H").to_string().parse::<i8>().unwrap() - 1);
    let mut command = scene.command(&format!("run {name}.mill {}", size_flag(name).unwrap_or_default()));
    let exit_code = if name == "refund_fee" { 4 } else { 0 };
    Running::start(command.env("TZ", night)).wait().exits(exit_code);
    let mut left = scene.db.contents();
    left.remove("refunds");
    assert!(wanted.is_none_or(|wanted| wanted == left), "{name}");
}

/// `finished` has run the example.
fn assert_script_agrees(finished: &Scene, name: &str, run_script: ScriptRunner) {
    let scripted = scene_for(name);
    let script = scripted.rowmill(&format!("plan {name}.mill {} --format sql", size_flag(name).unwrap_or_default()));
    if scripted.read(&format!("{name}.mill")).contains("through \"") {
        script.exits(2).stderr_has("runs a program");
        return;
    }
    if scripted.read(&format!("{name}.mill")).contains("  rebuild ") {
        script.exits(2).stderr_has("changes a table online");
        return;
    }
    scripted.write("script.sql", script.exits(0).stdout);
    if let Err(error) = run_script(&scripted) {
        assert!(name == "refund_fee" && error.contains("CHECK constraint failed"), "{name}: {error}");
        return;
    }
    let archive = |scene: &Scene| Database::Sqlite(scene.path("app-archive.db")).contents();
    assert!(finished.db.contents() == scripted.db.contents() && archive(finished) == archive(&scripted), "{name}");
}

#[test]
fn a_wrong_refund_stops_at_its_canary_and_is_undone() {
    let scene = shop();
    let before = scene.db.contents();
    scene
        .rowmill("run refund_fee.mill --set fee=-150")
        .exits(1)
        .stderr_has("with 1 of 10 chunks done")
        .stderr_has("rowmill undo refund_fee");
    scene.rowmill("undo refund_fee").exits(0);
    let mut after = scene.db.contents();
    assert_eq!(after.remove("refunds"), Some(Vec::new()));
    assert!(after == before);
    scene.rowmill("run refund_fee.mill").exits(4);
}

#[test]
fn a_plan_comes_in_five_formats() {
    let scene = shop();
    let small = scene.read("purge_orders.mill").replace("8 ways", "3 ways").replace("4 chunks", "2 chunks");
    scene.write("small.mill", small);
    for format in ["sql", "json", "dot", "mermaid"] {
        let plan = scene.rowmill(&format!("plan small.mill --format {format}")).exits(0);
        snapshot(&format!("plan_{format}"), &plan.stdout);
    }
}
