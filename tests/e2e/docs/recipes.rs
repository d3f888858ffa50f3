//! Each recipe runs on the example shop, and leaves what plain SQL leaves on a copy.

use super::page::{Page, blocks};
use super::reader::Reader;

pub const PAGE: &str = "docs/recipes.md";

fn plain_sql(heading: &str) -> &'static str {
    match heading.trim_start_matches("## ") {
        "Purge every night" => "DELETE FROM events WHERE kind = 'search' AND at < date('now', '-90 days')",
        "Erase a customer" => {
            "DELETE FROM events WHERE customer_id = 42;
            DELETE FROM orders WHERE customer_id = 42;
            DELETE FROM customers WHERE id = 42"
        }
        "Backfill a new column" => {
            "ALTER TABLE orders ADD region_id;
            UPDATE orders SET region_id = (SELECT c.region_id FROM customers c WHERE c.id = customer_id)"
        }
        "Remove duplicates" => {
            "DELETE FROM subscribers WHERE id NOT IN (SELECT min(id) FROM subscribers GROUP BY email)"
        }
        "Change a column's type" => {
            "ALTER TABLE events ADD seconds INTEGER; UPDATE events SET seconds = unixepoch(at); ALTER TABLE events DROP at"
        }
        "Archive old rows" => "DELETE FROM orders WHERE placed_at < '2022-01-01'",
        "Call a model for each row" => "ALTER TABLE customers ADD segment DEFAULT 'personal'",
        "Undo a mistake" => "",
        _ => panic!("say what {heading} must leave"),
    }
}

#[test]
fn every_recipe_does_what_it_says() {
    let page = Page::read(PAGE);
    let shop = Reader::with_shop(120);
    let recipes: Vec<_> = page.headings().into_iter().filter(|heading| heading.starts_with("## ")).collect();
    for heading in &recipes {
        let reader = shop.copy();
        let wanted = reader.scene.db.contents_after(plain_sql(heading));
        reader.follow(&blocks(&page.section(heading)));
        assert!(reader.scene.db.contents() == wanted, "{heading}");
    }
    assert!(recipes.len() >= 8);
}
