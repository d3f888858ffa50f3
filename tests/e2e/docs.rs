//! The docs agree with the product. The pages are read when the tests run.

mod links;
mod page;
mod reader;
mod recipes;
mod rules;

use std::collections::HashSet;

use self::page::Page;
use self::reader::Reader;
use crate::support::Scene;

#[test]
fn every_job_in_the_docs_compiles_on_the_example_shop() {
    let scene = crate::examples::shop();
    // The pages of the rules show refused jobs, and the recipes need values. Both have tests of their own.
    let pages = Page::all().into_iter().filter(|page| !rules::is_about_rules(page) && page.name != recipes::PAGE);
    let jobs: Vec<_> = pages.flat_map(|page| page.blocks_in("mill")).collect();
    for job in &jobs {
        scene.write("job.mill", job).rowmill("compile job.mill").exits(0);
    }
    assert!(jobs.len() >= 5);
}

#[test]
fn the_readme_shows_what_its_command_prints_and_what_its_job_becomes() {
    let readme = Page::read("README.md");
    let reader = Reader::new();
    let set_up = &readme.blocks_in("sh")[0];
    let (_install, build_shop) = set_up.split_once('\n').unwrap();
    reader.shell(build_shop).exits(0);
    assert_eq!(reader.replay(&readme.blocks_in("console")[0])[0].code, Some(0));
    reader.scene.write("job.mill", &readme.blocks_in("mill")[0]);
    reader.scene.rowmill("compile job.mill").exits(0).stdout_has(&readme.blocks_in("sql")[0]);
    reader.scene.run("--set cutoff=2021-02-01").exits(0);
}

#[test]
fn the_tutorial_shows_what_its_commands_print() {
    let commands = Reader::new().follow(&page::blocks(&Page::read("docs/tutorial.md").text));
    for command in &commands {
        let exit_code = if command.line.contains("--max-chunks") { 3 } else { 0 };
        assert_eq!(command.code, Some(exit_code), "{}", command.line);
    }
    for verb in ["run", "try", "init", "compile", "status", "undo"] {
        assert!(commands.iter().any(|command| command.line.starts_with(&format!("rowmill {verb} "))), "{verb}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_ci_recipe_for_postgres_passes_until_the_schema_changes() {
    let server = crate::support::server::Server::start("fsync = off");
    let reader = Reader::on(&server);
    let production = reader.scene.db.target();
    let job = "job purge\nstep purge { each chunk { DELETE FROM events WHERE at < '2024-01-01'; } }";
    std::fs::create_dir(reader.scene.path("jobs")).unwrap();
    reader.scene.write("jobs/purge.mill", job).rowmill("compile jobs/purge.mill -o jobs/purge.sql").exits(0);
    // The database that is dumped has rowmill's records in it.
    reader.scene.rowmill("run jobs/purge.mill").exits(0);
    let recipe = Page::read("docs/review.md").section("### On PostgreSQL");
    let script: String = page::blocks(&recipe).into_iter().map(|block| block.text).collect();
    let follow_recipe =
        || reader.shell(&format!("DATABASE_URL={production}\nCI_DATABASE_URL={}\n{script}", server.new_database()));
    follow_recipe().exits(0);
    reader.scene.sql("CREATE TABLE notes (event_id bigint REFERENCES events ON DELETE CASCADE)");
    follow_recipe().exits(1).stdout_has("notes");
}

#[test]
fn every_flag_has_a_row_of_its_own() {
    let commands = Page::read("docs/commands.md").text;
    let mut documented = HashSet::new();
    for first_cell in commands.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next()) {
        let words = first_cell.split(|c: char| !c.is_alphanumeric() && c != '-');
        let flags: Vec<_> = words.filter(|word| word.starts_with("--")).collect();
        assert!(flags.len() <= 1, "{first_cell}");
        documented.extend(flags);
    }
    let completions = Scene::new("").rowmill("completions fish").exits(0).stdout;
    let flags = completions.lines().filter_map(|line| line.strip_prefix("complete")?.split_once(" -l "));
    for flag in flags.filter_map(|(_, rest)| rest.split_whitespace().next()) {
        assert!(documented.contains(format!("--{flag}").as_str()), "--{flag} has no row in docs/commands.md");
    }
}
