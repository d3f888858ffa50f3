//! The docs agree with the product.

use std::collections::HashSet;
use std::path::Path;

use rowmill_compiler::base::rule::Rule;

use crate::support::{ROOT, Scene};

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

#[test]
fn every_job_in_the_docs_compiles_on_the_example_shop() {
    let scene = crate::examples::shop();
    let pages = std::fs::read_dir(Path::new(ROOT).join("docs"))
        .unwrap()
        .map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    let pages: Vec<_> =
        pages.filter(|name| name.ends_with(".md")).chain(["README.md".to_owned()]).map(|name| page(&name)).collect();
    let jobs: Vec<_> = pages.iter().flat_map(|page| blocks(page, "mill")).collect();
    for job in &jobs {
        scene.write("job.mill", job).rowmill("compile job.mill").exits(0);
    }
    assert!(jobs.len() >= 5);
}

#[test]
fn the_readme_shows_the_sql_that_its_job_becomes() {
    let readme = page("README.md");
    crate::examples::shop()
        .write("job.mill", blocks(&readme, "mill")[0])
        .rowmill("compile job.mill")
        .exits(0)
        .stdout_has(blocks(&readme, "sql")[0]);
}

#[test]
fn every_rule_and_flag_has_its_entry() {
    let rules = page("docs/rules.md");
    for rule in Rule::ALL {
        assert!(rules.contains(&format!("### {}\n", rule.name())), "{rule:?}");
    }
    // Whole words, since one flag may be the start of another.
    let commands = page("docs/commands.md");
    let words: HashSet<_> = commands.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
    let completions = Scene::new("").rowmill("completions fish").exits(0).stdout;
    let flags = completions.lines().filter_map(|line| line.strip_prefix("complete")?.split_once(" -l "));
    for flag in flags.filter_map(|(_, rest)| rest.split_whitespace().next()) {
        assert!(words.contains(format!("--{flag}").as_str()), "--{flag} is not in docs/commands.md");
    }
}
