//! What only a connection to the coordinator of a cluster has: shards, routes, and commits that end on other nodes.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::Table;
use rowmill_compiler::catalog::distribution::Shard;
use rowmill_compiler::generate::undo::CapturedTable;

use super::{Connection, Params};
use crate::base::Fault;

/// A shard, and where it lies now.
#[derive(Clone, PartialEq)]
pub struct PlacedShard {
    pub shard: Shard,
    /// The name of its table there.
    pub name: String,
    pub node: i64,
    pub placement: i64,
}

/// A transaction's route, its watched tables and its saved tables all end with it.
pub trait Cluster {
    /// Those of a table that has a distribution column, in the order of their hashes.
    fn shards(&mut self, table: &Table) -> Result<Vec<PlacedShard>, Fault>;

    /// Runs a query that gives so many `columns` on the node of one shard, outside any transaction. Absent if it fails there, or
    /// if the shard has been moved meanwhile.
    fn query_node(
        &mut self,
        shard: &PlacedShard,
        query: &str,
        params: &dyn Params,
        columns: usize,
    ) -> Result<Option<Vec<Vec<Value>>>, Fault>;

    /// Keeps the statements that follow to the rows with these distribution values, which cannot lock any.
    fn set_route(&mut self, values: &[&Value]);

    /// The same for statements that may lock rows. If the values lie in several shards, the route only holds inside
    /// [`in_each_shard`](Connection#method.in_each_shard).
    fn set_route_by_shard(&mut self, table: &Table, values: &[&Value]) -> Result<(), Fault>;

    fn clear_route(&mut self);

    /// The number of shards on the route. It is 1 if there is no route, and 0 if that has no values.
    fn shards_on_route(&self) -> usize;

    /// Narrows the route to one of those, or widens it again.
    fn narrow_route(&mut self, shard: Option<usize>);

    /// Has the commit fail if a shard of the table has been moved from now on. The locks on its rows do not move with it.
    fn watch_placements(&mut self, table: &Table) -> Result<(), Fault>;

    /// Has each statement that changes one of these tables add its rows to that table's log.
    fn save_changes(&mut self, tables: Vec<CapturedTable>);

    /// Whether the last commit may not have reached every node.
    fn is_commit_in_doubt(&self) -> bool;

    /// Fails as `Waiting` unless all that has been committed here so far is committed on every node. It needs no transaction.
    fn check_commits(&mut self) -> Result<(), Fault>;
}

impl dyn Connection + '_ {
    /// Absent unless the database is a cluster.
    pub fn cluster(&mut self) -> Result<Option<&mut dyn Cluster>, Fault> {
        match self.server_session() {
            Some(session) => session.cluster(),
            None => Ok(None),
        }
    }

    /// Runs statements that lock rows, which a cluster only does in one shard at a time, and adds up what they give.
    pub fn in_each_shard(
        &mut self,
        mut lock: impl FnMut(&mut dyn Connection) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        let shards = self.cluster()?.map_or(1, |cluster| cluster.shards_on_route());
        match shards {
            0 => return Ok(0),
            1 => return lock(self),
            _ => {}
        }
        let mut sum = 0;
        for shard in 0..shards {
            self.narrow_route(Some(shard))?;
            sum += lock(self)?;
        }
        self.narrow_route(None)?;
        Ok(sum)
    }

    fn narrow_route(&mut self, shard: Option<usize>) -> Result<(), Fault> {
        if let Some(cluster) = self.cluster()? {
            cluster.narrow_route(shard);
        }
        Ok(())
    }

    /// See [`Cluster::shards`].
    pub fn shards(&mut self, table: &Table) -> Result<Vec<PlacedShard>, Fault> {
        self.cluster()?.map_or(Ok(Vec::new()), |cluster| cluster.shards(table))
    }

    /// See [`Cluster::check_commits`].
    pub fn check_commits(&mut self) -> Result<(), Fault> {
        self.cluster()?.map_or(Ok(()), |cluster| cluster.check_commits())
    }
}
