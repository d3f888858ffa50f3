//! Finds the rows that go with a source row, so that a family which is too big for one batch can be taken apart from
//! its leaves up. A step has no [`Family`] where that could change its result; each family then goes in one batch.

mod paths;
mod safety;
mod statements;

use std::rc::Rc;

use self::paths::Paths;
use self::statements::Statements;
pub(super) use self::statements::source_delete;
use crate::analyse::{Block, Context, Source};
use crate::catalog::key::Key;
use crate::catalog::{self, Catalog, ChildKey, ForeignKey, ReferentialAction, Table};
use crate::generate::family::{FamilyRows, digest_query, digests_query, has_key};
use crate::generate::rows_table::refers_to;
use crate::generate::{
    BatchRows, BoundedSql, ChildMember, ChunkAction, ChunkedStep, Family, Link, Member, Removal, RemovalWork, RowsTable,
};

/// What becomes of the rows that refer to a deleted one through some foreign key.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// The step removes them.
    Removed,
    /// The key deletes them.
    Cascaded,
    /// The key sets their one column to NULL.
    Unlinked,
    /// They may keep their parent from being deleted.
    Forbidding,
    /// They are left to the transaction that deletes their parent, or to a statement of the user's.
    Left,
}

struct Builder<'a> {
    catalog: &'a dyn Catalog,
    step: &'a ChunkedStep,
    /// Absent unless the step runs the user's statements.
    statements: Option<&'a Statements<'a>>,
    members: Vec<Member>,
    /// Every table that may lose rows ahead of the source row, or have them changed.
    tables: Vec<Rc<Table>>,
}

/// `block` holds the statements of the step, as they were analysed.
pub(super) fn of_step(context: &Context, source: &Source, step: &ChunkedStep, block: &Block) -> Option<Family> {
    let row_key = &source.keyed.row_key;
    let is_supported = context.catalog.is_complete() && context.has_foreign_keys() && !source.table.is_distributed();
    let has_writing_with = block.statements.iter().any(|statement| statement.returned_rows().is_some());
    if !is_supported || row_key.is_by_storage() || has_writing_with {
        return None;
    }
    let statements = match &step.action {
        ChunkAction::Statements(_) => Some(Statements::of(source, block)),
        _ => None,
    };
    let catalog = &*context.catalog;
    let mut builder =
        Builder { catalog, step, statements: statements.as_ref(), members: Vec::new(), tables: Vec::new() };
    let mut paths = Paths::default();
    let mut links = Vec::new();
    for delete in statements.iter().flat_map(|statements| &statements.child_deletes) {
        let (table, row_key) = with_row_key(&delete.table)?;
        builder.tables.push(delete.table.clone());
        let removal = Removal::for_batch(&step.batch.as_ref()?.rows, vec![delete.limited(&table, &row_key)]);
        links.push(builder.link(&delete.table, &delete.rows(), removal, true)?);
        paths.follow(&builder, &delete.table, &delete.rows())?;
    }
    if statements.as_ref().is_none_or(|statements| statements.source_delete.is_some()) {
        links.extend(builder.links(&source.table, row_key)?);
    }
    if block.effects.writes.iter().any(|write| write.is_direct() && write.is_delete() && write.table == source.table) {
        paths.follow(&builder, &source.table, &format!("{}\nWHERE {}", source.table.sql(), has_key(row_key)))?;
    }
    if links.is_empty() || !safety::may_go_in_parts(context, source, step, block, &builder) {
        return None;
    }
    let removal = match (&step.action, &step.batch) {
        (ChunkAction::Statements(_), Some(batch)) => {
            Removal::for_batch(&batch.rows, step.statements(BatchRows::Keys).split_off(1))
        }
        _ => builder.removal(&source.table, FamilyRows::ByKey(row_key))?,
    };
    let family = Family {
        parent: Member {
            table: source.table.sql(),
            digest_query: digest_query(&source.table, row_key),
            removal,
            links,
        },
        members: builder.members,
        match_query: match &step.batch {
            Some(batch) => BoundedSql::text(format!("SELECT 1 FROM {}", batch.rows.table.name)),
            None => step.search.as_ref()?.by_walking(&step.keyed),
        },
        size_queries: if paths.has_cycle { None } else { Some(paths.size_queries) },
        forbidding_queries: paths.forbidding_queries,
    };
    // A foreign key acts with its owner's rights, which the job's role may lack.
    let is_refused = |link: &Link| match &link.removal.work {
        RemovalWork::Statements(own) => link.removal.listing.is_none() && catalog.validate(&own[0]).is_err(),
        RemovalWork::Move(_) | RemovalWork::DeleteWithChildren(_) => false,
    };
    let may_read = |query: &String| step.batch.is_some() || catalog.validate(query).is_ok();
    let members = family.members.iter().chain([&family.parent]);
    let queries: Vec<_> = (members.map(|member| &member.digest_query))
        .chain(family.links().map(|link| &link.digests_query))
        .chain(&family.forbidding_queries)
        .collect();
    if family.links().any(is_refused) || !queries.into_iter().all(may_read) {
        return None;
    }
    Some(family)
}

/// A table with the columns that its row key needs, and that key.
fn with_row_key(table: &Table) -> Option<(Table, Key)> {
    let mut table = table.clone();
    let row_key = Key::of_rows_or_storage(&mut table)?;
    Some((table, row_key))
}

impl Builder<'_> {
    /// Absent if the rows cannot be found by the key's values alone, or the step would lose them.
    fn fate(&self, parent: &Table, child: &Table, key: &ForeignKey) -> Option<Fate> {
        let compares_alike = key.pairs(child, parent).iter().all(|pair| {
            let (Some(own), Some(theirs)) = (child.column(&pair.child), parent.column(&pair.parent)) else {
                return false;
            };
            own.affinity == theirs.affinity || theirs.affinity.is_numeric()
        });
        if !key.holds_for_all_rows(child, parent) || !compares_alike || child.row_security.is_some() {
            return None;
        }
        let takes_null = key.columns.iter().all(|name| child.column(name).is_some_and(|column| !column.not_null));
        Some(match (&self.step.action, key.on_delete) {
            (ChunkAction::DeleteWithChildren(_), action) if action.removes_or_forbids() => Fate::Removed,
            (ChunkAction::Move(action), _) if action.takes_along(parent, child) => Fate::Removed,
            (ChunkAction::Move(_), ReferentialAction::Cascade) => return None,
            (_, ReferentialAction::Cascade) => Fate::Cascaded,
            (_, ReferentialAction::SetNull) if takes_null && key.columns.len() == 1 => Fate::Unlinked,
            (_, ReferentialAction::SetNull) if takes_null => Fate::Left,
            _ if self.statements.is_some_and(|statements| statements.delete_all(parent, child, key)) => Fate::Left,
            (_, ReferentialAction::Forbid | ReferentialAction::SetNull | ReferentialAction::SetDefault) => {
                Fate::Forbidding
            }
        })
    }

    /// The links from a row of a table, which is named by `parent_key`, to its children by foreign keys.
    fn links(&mut self, parent: &Table, parent_key: &Key) -> Option<Vec<Link>> {
        let parent_row = format!("{} WHERE {}", parent.sql(), has_key(parent_key));
        let mut links = Vec::new();
        for ChildKey { child, key } in catalog::children(self.catalog, parent) {
            let fate = self.fate(parent, &child, &key)?;
            let condition = refers_to(&child, &key, parent, &parent_row);
            let rows = FamilyRows::SomeOf(&condition);
            match fate {
                Fate::Removed | Fate::Cascaded => {
                    let removal = self.removal(&child, rows)?;
                    let all_rows = format!("{}\nWHERE {condition}", child.sql());
                    links.push(self.link(&child, &all_rows, removal, fate == Fate::Removed)?);
                }
                Fate::Unlinked => {
                    let (table, row_key) = with_row_key(&child)?;
                    let removal = Removal::set_null(&table, &row_key, &key.columns[0], rows);
                    let digests_query = digests_query(&child, &format!("{}\nWHERE {condition}", child.sql()));
                    links.push(Link { removal, is_counted: false, child: None, digests_query });
                }
                Fate::Forbidding | Fate::Left => continue,
            }
            self.tables.push(child);
        }
        Some(links)
    }

    /// The link to some rows of a table, for which `rows` follows the `FROM` of a query.
    fn link(&mut self, table: &Table, rows: &str, removal: Removal, is_counted: bool) -> Option<Link> {
        let digests_query = digests_query(table, rows);
        if catalog::children(self.catalog, table).is_empty() {
            return Some(Link { removal, is_counted, child: None, digests_query });
        }
        let row_key = Key::of_referred_rows(table)?;
        let member = match self.members.iter().position(|member| member.table == table.sql()) {
            Some(known) => known,
            None => {
                let position = self.members.len();
                let removal = self.removal(table, FamilyRows::ByKey(&row_key))?;
                let digest_query = digest_query(table, &row_key);
                self.members.push(Member { table: table.sql(), digest_query, removal, links: Vec::new() });
                self.members[position].links = self.links(table, &row_key)?;
                position
            }
        };
        let key_query = format!("SELECT {} FROM {rows}\nLIMIT 1", row_key.bound(""));
        Some(Link { removal, is_counted, child: Some(ChildMember { member, key_query }), digests_query })
    }

    /// How the step removes some rows of a table, with their children.
    fn removal(&self, table: &Table, rows: FamilyRows) -> Option<Removal> {
        let (table, row_key) = with_row_key(table)?;
        Some(match &self.step.action {
            ChunkAction::DeleteWithChildren(tree) => Removal::with_children(tree, &table, &row_key, rows),
            ChunkAction::Move(action) => {
                let name = format!("rowmill_rows_{}", action.tables.iter().position(|moved| moved.from == table)?);
                let listed = RowsTable::new(&name, &table, &row_key, &catalog::referred_columns(self.catalog, &table));
                Removal::moving(action, &listed, rows)
            }
            _ => Removal::delete(&table, &row_key, rows),
        })
    }
}
