//! Follows every chain of foreign keys down from a row, for the queries that look at its family before any of that goes.

use super::{Builder, Fate};
use crate::catalog::{self, ChildKey, Table};
use crate::generate::rows_table::refers_to;

/// Tables that refer to several others multiply the paths.
const MOST_PATHS: usize = 500;

#[derive(Default)]
pub(super) struct Paths {
    pub size_queries: Vec<String>,
    pub forbidding_queries: Vec<String>,
    pub has_cycle: bool,
    /// The tables on the path that is being followed.
    above: Vec<String>,
    /// Those of them to which a path has come back.
    revisited: Vec<String>,
}

impl Paths {
    /// From some rows of a table, for which `rows` follows the `FROM` of a query. Absent if the paths are too many, or
    /// if a key that forbids a delete lies below a cycle, and so at the end of paths of any length.
    pub fn follow(&mut self, builder: &Builder, table: &Table, rows: &str) -> Option<()> {
        if self.above.contains(&table.sql()) {
            self.has_cycle = true;
            self.revisited.push(table.sql());
            return Some(());
        }
        self.count(rows)?;
        let forbidding_before = self.forbidding_queries.len();
        self.above.push(table.sql());
        for ChildKey { child, key } in catalog::children(builder.catalog, table) {
            let children = format!("{}\nWHERE {}", child.sql(), refers_to(&child, &key, table, rows));
            match builder.fate(table, &child, &key)? {
                Fate::Removed | Fate::Cascaded => self.follow(builder, &child, &children)?,
                Fate::Unlinked => self.count(&children)?,
                Fate::Forbidding => self.forbidding_queries.push(format!("SELECT 1 FROM {children}\nLIMIT 1")),
                Fate::Left => {}
            }
        }
        self.above.pop();
        let has_forbidding_key = self.forbidding_queries.len() > forbidding_before;
        if has_forbidding_key && self.revisited.contains(&table.sql()) { None } else { Some(()) }
    }

    fn count(&mut self, rows: &str) -> Option<()> {
        self.size_queries.push(format!("SELECT count(*) FROM (SELECT 1 FROM {rows}\nLIMIT :rows) AS counted"));
        if self.size_queries.len() > MOST_PATHS { None } else { Some(()) }
    }
}
