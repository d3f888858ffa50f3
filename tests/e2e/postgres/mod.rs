//! The same jobs on PostgreSQL. These start their own servers, and fail if PostgreSQL or PgBouncer is not installed.

mod connecting;
mod hosts;
mod locks;
mod online;
mod ordinary;
mod own_ddl;
mod plain_sql;
mod replication;
mod rewriting;
mod roles;
mod rules;
mod settings;
mod steps;
mod storage;
mod trial;
mod undo;
mod upkeep;

use std::sync::LazyLock;

use rowmill_compiler::dialect::Dialect;

use crate::support::server::Server;
use crate::support::{Scene, counters};
use crate::{crashes, disturbed, families, finding, format_1, property, records};

const FAST_SETTINGS: &str = "fsync = off\nshared_buffers = 32MB";

fn scene(setup: &str) -> Scene {
    static SERVER: LazyLock<Server> =
        LazyLock::new(|| Server::start(&format!("{FAST_SETTINGS}\nmax_connections = 500")));
    Scene::on(&SERVER, setup)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_equals_its_single_statement_or_is_refused() {
    let reused = scene("");
    property::assert_cases_are_correct(&|setup| reused.emptied(setup), Dialect::Postgres, 200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_result_is_the_same_however_the_rows_are_found() {
    let reused = scene("");
    let mut ways = vec![
        "by the index",
        "only the keys for which",
        "saved first",
        "partition by partition",
        "rules out",
        "by ctid",
    ];
    if rules::version(&reused) >= 14 {
        ways.push("page by page");
    }
    property::finding::assert_result_is_the_same_in_each_way(
        &|setup| reused.emptied(setup),
        Dialect::Postgres,
        40,
        &ways,
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_big_family_goes_as_in_one_statement() {
    let reused = scene("");
    property::families::assert_big_families_go_as_in_one_statement(&|setup| reused.emptied(setup), 8);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_the_application_moves_in_the_order_of_by_is_met_once() {
    finding::assert_moved_rows_are_met_once(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn children_go_through_diamonds_composite_keys_and_cycles() {
    families::assert_all_dependents_go(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_parent_goes_once_its_children_have_begun_to_and_not_if_a_key_forbids_it() {
    families::assert_going_parent_goes(&scene);
    families::assert_new_row_with_going_key_stays(&scene);
    families::assert_forbidden_parent_keeps_its_children(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_kind_of_step_that_format_1_stored_is_resumed() {
    format_1::assert_resumes(&scene(&format_1::fixture_text("postgres.sql")), &scene(""), STEP_TABLES);
    format_1::assert_opens_unmigrated(&scene(&format_1::fixture_text("postgres.sql")), STEP_TABLES);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failure_before_or_after_any_commit_loses_and_repeats_nothing() {
    let reused = scene("");
    crashes::assert_every_commit_may_fail(&|setup| reused.emptied(setup));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_disturbed_run_gives_the_right_result_or_fails_with_nothing_lost() {
    // Copying and dropping databases makes the server wait for all its disks, so this has one of its own.
    let server = Server::start(FAST_SETTINGS);
    disturbed::assert_disturbed_runs_are_correct(&|setup| Scene::on(&server, setup), Dialect::Postgres, 1);
}

const STEP_TABLES: &str = "SELECT count(*) FROM pg_tables WHERE tablename ~ '^rowmill_(picks|partials)_'";

#[test]
#[ignore = "needs PostgreSQL"]
fn the_tables_that_a_step_owns_are_registered_and_dropped() {
    records::assert_owned_tables_are_registered_and_dropped(&scene(&counters(20)), STEP_TABLES);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_stores_its_job_file() {
    records::assert_job_text_is_stored(&scene(&counters(20)));
}
