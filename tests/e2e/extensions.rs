//! `--load-extension`, with sqlite-vec, and with an extension of the test's own for what that has none of.

use std::process::Command;

use crate::support::server::run_to_success;
use crate::support::{Scene, counters};

/// It has a collation, an aggregate and a function that gives another value each time.
const SOURCE: &str = r#"
#include <sqlite3ext.h>
SQLITE_EXTENSION_INIT1
static int by_length(void *unused, int a, const void *one, int b, const void *other) { return a - b; }
static void ticket(sqlite3_context *call, int count, sqlite3_value **values) { static int n; sqlite3_result_int(call, ++n); }
static void add(sqlite3_context *call, int count, sqlite3_value **values) { ++*(int *) sqlite3_aggregate_context(call, 4); }
static void total(sqlite3_context *call) { sqlite3_result_int(call, *(int *) sqlite3_aggregate_context(call, 4)); }
int sqlite3_extension_init(sqlite3 *db, char **error, const sqlite3_api_routines *api) {
  SQLITE_EXTENSION_INIT2(api);
  sqlite3_create_function(db, "ticket", 0, SQLITE_UTF8, 0, ticket, 0, 0);
  sqlite3_create_function(db, "tally", 1, SQLITE_UTF8, 0, 0, add, total);
  return sqlite3_create_collation(db, "by_length", SQLITE_UTF8, 0, by_length);
}"#;

fn sqlite_vec() -> String {
    let mut python = Command::new("python3");
    let output = python.args(["-c", "import sqlite_vec; print(sqlite_vec.loadable_path(), end='')"]).output().unwrap();
    assert!(output.status.success(), "sqlite-vec is not installed; `.ci/run` shows how");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs sqlite-vec"]
fn vectors_are_copied_into_a_virtual_table_across_a_resume() {
    let scene = Scene::new(&counters(300));
    let flag = format!("--load-extension {}", sqlite_vec());
    scene.job(
        "step make { once { CREATE VIRTUAL TABLE vectors USING vec0(embedding float[2]) } }
        step fill {
          source t
          each chunk { INSERT INTO vectors (rowid, embedding) SELECT id, vec_f32(json_array(id, 0)) FROM t }
          chunk 50 rows
        }",
    );
    scene.run_is_refused("", "--load-extension");
    scene.run(&format!("{flag} --max-chunks 2")).exits(3).stdout_has(&flag);
    scene.run("").exits(2).stderr_has("extension vec0");
    scene.run(&flag).exits(0);
    let nearest =
        "SELECT rowid, (SELECT count(*) FROM vectors) FROM vectors WHERE embedding MATCH '[200.2, 0]' AND k = 1";
    scene.rowmill(&format!("query {flag} --format csv \"{nearest}\"")).exits(0).stdout_has("200,300");
}

#[test]
#[ignore = "needs SQLite's headers"]
fn the_rules_know_what_kind_of_function_an_extension_has() {
    let scene = Scene::new(&(counters(100) + "CREATE TABLE totals (n)"));
    scene.write("own.c", SOURCE);
    run_to_success(
        Command::new("cc").args(["-shared", "-fPIC", "own.c", "-o", "own.so"]).current_dir(scene.folder.path()),
    );
    let flag = "--load-extension own";
    scene
        .step("source t\neach chunk { INSERT INTO totals SELECT tally(n) FROM t }\ncatch up")
        .run_is_refused(flag, "tally");
    scene
        .step("source t\neach chunk { UPDATE t SET n = (SELECT ticket()) }\ncatch up")
        .run_is_refused(flag, "volatile");
    scene.step("source t\neach chunk { DELETE FROM t WHERE v = 'abcde' COLLATE by_length }");
    scene.run_is_refused("", "--load-extension");
    scene.run_is_refused("--load-extension missing", "cannot load the extension");
    scene.run_matches(flag, "DELETE FROM t WHERE id < 10");
}
