//! The entry of each rule shows a job that the rule refuses, the error that it gets, and a cure that runs.

use rowmill_compiler::base::rule::Rule;

use super::page::{Page, blocks};
use super::reader::Reader;
use crate::support::server::Server;

const POSTGRES_PAGE: &str = "docs/rules/postgresql.md";

pub fn is_about_rules(page: &Page) -> bool {
    page.name.starts_with("docs/rules")
}

fn heading(rule: Rule) -> String {
    format!("### {}", rule.name())
}

fn page_of(rule: Rule) -> Page {
    let page = Page::all().into_iter().filter(is_about_rules).find(|page| page.headings().contains(&heading(rule)));
    page.unwrap_or_else(|| panic!("{} has no entry", rule.name()))
}

/// An entry has its set-up, one `console` block that ends in the refusal, and then the cure. Unless the cure is a
/// command, the command that was refused is run again after it.
fn assert_entry_is_true(rule: Rule, reader: &Reader) {
    let blocks = blocks(&page_of(rule).section(&heading(rule)));
    let refusal = blocks.iter().position(|block| block.language == "console").unwrap();
    let cure = &blocks[refusal + 1..];
    assert!(blocks[refusal].text.contains(&format!("error[{}]", rule.name())), "{rule:?}");

    reader.follow(&blocks[..refusal]);
    let before = reader.scene.db.contents();
    let refused = reader.replay(&blocks[refusal].text).pop().unwrap();
    assert_eq!(refused.code, Some(2), "{rule:?}");
    assert!(reader.scene.db.contents() == before, "{rule:?}");

    reader.follow(cure);
    if cure.last().unwrap().language != "sh" {
        reader.shell(&refused.line).exits(0);
    }
}

#[test]
fn the_list_of_rules_links_to_every_entry() {
    let list = Page::read("docs/rules.md").section("## All the rules");
    for rule in Rule::ALL {
        assert!(list.contains(&format!("#{}) |", rule.name())), "{rule:?}");
    }
}

#[test]
fn each_entry_is_true_on_sqlite() {
    // `long_lock` needs a table of more than 10,000 rows.
    let shop = Reader::with_shop(1_100);
    for rule in Rule::ALL.into_iter().filter(|rule| page_of(*rule).name != POSTGRES_PAGE) {
        // With the system's SQLite there is only one version, and that rule refuses nothing.
        if rule != Rule::SqliteVersion || cfg!(feature = "bundled-sqlite") {
            assert_entry_is_true(rule, &shop.copy());
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_entry_is_true_on_postgres() {
    let server = Server::start("fsync = off\nwal_level = logical");
    for rule in Rule::ALL.into_iter().filter(|rule| page_of(*rule).name == POSTGRES_PAGE) {
        assert_entry_is_true(rule, &Reader::on(&server));
    }
}
