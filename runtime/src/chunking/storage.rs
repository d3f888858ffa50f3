//! Finds positions in the order of PostgreSQL's storage. No index has that order, so these go by pages.

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::KeyedSource;

use super::seek;
use crate::base::Fault;
use crate::db::{Connection, params};

/// What a page of 8 KB can hold.
const MOST_ROWS_IN_A_PAGE: u64 = 291;
/// For fewer rows than this, a batch is cut by counting.
const FEWEST_ROWS_CUT_BY_PAGES: u64 = 8 * MOST_ROWS_IN_A_PAGE;
const MOST_PAGES_IN_A_READ: u64 = 4_096;

/// The position after the last page of the source, or of its longest partition or child table. Absent if it has none.
pub fn end(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<Option<Bound>, Fault> {
    let sql = "WITH RECURSIVE tree (id) AS (SELECT to_regclass(:1)::oid \
               UNION SELECT inhrelid FROM tree JOIN pg_catalog.pg_inherits ON inhparent = id) \
               SELECT max(pg_relation_size(id)) / current_setting('block_size')::int FROM tree";
    let pages: Option<u64> = connection.value(sql, params![keyed.table.sql()])?;
    Ok(pages.filter(|pages| *pages > 0).map(Bound::before_page))
}

/// The page of one end of a range, or 0 if that is open.
pub fn page_of(position: Option<&Bound>) -> u64 {
    position.and_then(Bound::page).unwrap_or(0)
}

/// See [`seek::nth`]. It sorts the rows of a few pages at a time.
pub fn nth(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    filter: Option<&str>,
    range: &KeyRange,
    mut n: u64,
) -> Result<Option<Bound>, Fault> {
    let Some(hi) = range.hi.clone().map_or_else(|| end(connection, keyed), |hi| Ok(Some(hi)))? else { return Ok(None) };
    let mut rest = range.up_to(Some(hi));
    let mut pages = n / 64 + 2;
    loop {
        let window = first_pages(&rest, pages.min(MOST_PAGES_IN_A_READ));
        let found = seek::nth_by_sorting(connection, keyed, filter, &window, n)?;
        if found.is_some() || window.hi == rest.hi {
            return Ok(found);
        }
        n = n.saturating_sub(seek::count(connection, keyed, filter, &window)?).max(1);
        rest.lo = window.hi;
        pages = pages.saturating_mul(2);
    }
}

/// The first pages of a range that can hold no more than so many rows. Absent if the rows are too few to go by pages, or
/// the range has no end.
pub fn at_most(range: &KeyRange, rows: u64) -> Option<KeyRange> {
    if rows < FEWEST_ROWS_CUT_BY_PAGES || range.hi.is_none() {
        return None;
    }
    Some(first_pages(range, rows / MOST_ROWS_IN_A_PAGE))
}

fn first_pages(range: &KeyRange, pages: u64) -> KeyRange {
    let end = page_of(range.lo.as_ref()).saturating_add(pages);
    if end >= page_of(range.hi.as_ref()) { range.clone() } else { range.up_to(Some(Bound::before_page(end))) }
}
