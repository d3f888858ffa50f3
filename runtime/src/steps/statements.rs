//! `each chunk`, and the copy of a rebuild: statements, each bounded to the rows of the batch.

use rowmill_compiler::generate::BoundedSql;

use super::{Applied, BatchExecutor, PreparedBatch, ReadStats, RowSelection};
use crate::base::Fault;
use crate::db::Connection;

pub struct StatementsExecutor<'a> {
    /// They come first, and change only rowmill's own tables.
    pub uncounted: &'a [BoundedSql],
    pub statements: &'a [BoundedSql],
}

struct StatementsBatch<'a> {
    executor: &'a StatementsExecutor<'a>,
    rows: RowSelection<'a>,
}

impl BatchExecutor for StatementsExecutor<'_> {
    fn prepare<'b>(
        &'b self,
        _connection: &mut dyn Connection,
        rows: RowSelection<'b>,
        _stats: &mut ReadStats,
    ) -> Result<Box<dyn PreparedBatch + 'b>, Fault> {
        Ok(Box::new(StatementsBatch { executor: self, rows }))
    }
}

impl PreparedBatch for StatementsBatch<'_> {
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault> {
        let rows = self.rows.select(connection)?;
        for statement in self.executor.uncounted {
            rows.execute(connection, statement)?;
        }
        let mut changed = 0;
        for statement in self.executor.statements {
            changed += rows.execute(connection, statement)?;
        }
        Ok(Applied { changed, left_alone: rows.left_alone })
    }
}
