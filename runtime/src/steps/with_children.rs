//! `delete with children`: each batch lists the rows that depend on its own, and deletes them all from the leaves up.

use rowmill_compiler::generate::{DeleteTree, Listing};

use super::{Applied, BatchExecutor, PreparedBatch, ReadStats, RowSelection};
use crate::base::Fault;
use crate::db::{Connection, Params, params};

pub struct DeleteExecutor<'a> {
    pub tree: &'a DeleteTree,
}

struct DeleteBatch<'a> {
    tree: &'a DeleteTree,
    rows: RowSelection<'a>,
}

impl BatchExecutor for DeleteExecutor<'_> {
    fn prepare<'b>(
        &'b self,
        _connection: &mut dyn Connection,
        rows: RowSelection<'b>,
        _stats: &mut ReadStats,
    ) -> Result<Box<dyn PreparedBatch + 'b>, Fault> {
        Ok(Box::new(DeleteBatch { tree: self.tree, rows }))
    }
}

impl PreparedBatch for DeleteBatch<'_> {
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault> {
        let rows = self.rows.select(connection)?;
        Ok(Applied { changed: delete_listed(connection, self.tree)?, left_alone: rows.left_alone })
    }
}

/// Deletes the rows that are in the tree's temporary tables, and all that depend on them. Gives their number.
pub(super) fn delete_listed(connection: &mut dyn Connection, tree: &DeleteTree) -> Result<u64, Fault> {
    loop {
        let mut listed = 0;
        for listing in &tree.listings {
            listed += list(connection, listing, params![])?;
        }
        if listed == 0 || !tree.has_cycle {
            break;
        }
    }
    connection.execute_all(tree.deferral)?;
    let mut deleted = 0;
    for delete in &tree.deletes {
        deleted += connection.execute(delete, params![])?;
    }
    if let Some(query) = &tree.joint_delete {
        deleted += connection.value::<u64>(query, params![])?;
    }
    Ok(deleted)
}

/// Gives the number of rows that it adds.
pub(super) fn list(connection: &mut dyn Connection, listing: &Listing, params: &dyn Params) -> Result<u64, Fault> {
    let listed = connection.in_each_shard(|connection| connection.execute(&listing.sql, params))?;
    connection.analyze(&listing.table)?;
    Ok(listed)
}
