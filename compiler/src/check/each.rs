//! Checks and bounds the statements of `each chunk`.

use super::walk::{Outlined, Walking};
use super::{Checked, Checker};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{Effects, Via};
use crate::generate::splice::{RowSelection, Splicer};
use crate::generate::{Aggregate, BatchRows, ChunkAction, ChunkedStep, PARTIALS, TempTable};
use crate::rules::Kind;
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::tree::Statement;

impl Checker<'_> {
    pub fn each(&mut self, walking: &Walking, block: &Sql) -> Checked<ChunkedStep> {
        let statements = self.changes(block, "each chunk")?;
        let effects = self.effects(walking, &statements)?;
        if let Some(span) = aggregates(&statements, &effects).filter(|_| !self.step.allows(Rule::WholeResult)) {
            return self.aggregate(walking, &statements[0], &effects, span);
        }
        self.judge(walking, &effects, Kind::Statements, &[])?;
        let keyed = &walking.keyed;
        let splicers: Vec<_> = statements
            .iter()
            .zip(&effects.batch_accesses)
            .map(|((sql, statement), shape)| Splicer { keyed, sql, statement, shape })
            .collect();
        let is_direct = matches!(splicers.as_slice(), [only] if only.can_be_direct(walking.filter()));
        let reach = if is_direct { RowSelection::KeyRange(walking.filter()) } else { RowSelection::BatchTable };
        let order_reason = effects.needs_order();
        // On SQLite the order is free of cost, and shows in a table's hidden rowids.
        let is_ordered = order_reason.is_some() || !block.dialect.is_postgres();
        let bounded =
            splicers.iter().map(|splicer| splicer.bound(reach, splicer.key_order().filter(|_| is_ordered))).collect();
        let own_match_query = splicers[0].match_query(walking.filter().filter(|_| is_direct)).filter(|_| is_direct);
        let own_match_query = own_match_query
            .filter(|match_query| self.catalog.validate(&keyed.fill(match_query, BatchRows::Review)).is_ok());
        let lock = statements.len() > 1
            || effects.writes.iter().any(|write| write.via == Via::Direct && write.table == walking.source);
        if lock && !is_direct {
            self.lock_rows(walking);
        }
        let chunked = ChunkedStep {
            batch: (!is_direct).then(|| walking.batch(&statements, &effects, lock)),
            match_query: own_match_query.or_else(|| walking.filter_match_query()),
            order_reason,
            ..walking.chunked(ChunkAction::Statements(bounded))
        };
        self.warn_if_slow(&chunked, &effects);
        Ok(chunked)
    }

    /// The statements of a block that must all change rows.
    pub fn changes(&mut self, block: &Sql, clause: &str) -> Checked<Vec<Outlined>> {
        let misfit = |sql: &Sql| {
            let error = Diagnostic::error(format!("`{clause}` takes UPDATE, DELETE and INSERT"))
                .at(sql.locate(sql.tokens()[0].span));
            Err(error.help("put DDL in a `once` step, and a SELECT in a `check` step or `rowmill query`").into())
        };
        for sql in block.statements() {
            super::session::refuse_in_batch(&sql, clause)?;
            if super::deferral::is_ddl(&sql)
                || matches!(ddl::classify(&sql), StatementKind::Bulk | StatementKind::Maintenance)
            {
                return misfit(&sql);
            }
        }
        let statements = self.outlines(block)?;
        for (sql, statement) in &statements {
            if matches!(statement, Statement::Select(_)) {
                return misfit(sql);
            }
            refuse_returning(sql, statement)?;
        }
        Ok(statements)
    }

    fn aggregate(
        &mut self,
        walking: &Walking,
        (sql, statement): &Outlined,
        effects: &Effects,
        span: crate::base::span::Span,
    ) -> Checked<ChunkedStep> {
        let refuse = |reason: String| {
            let refusal = Rule::WholeResult
                .refuse(span, format!("this cannot be split into partial aggregates and a merge: {reason}"));
            Vec::from(refusal.help(
                "count, sum, total, avg, min and max over grouped columns can; else run it in one go with `once { … }`",
            ))
        };
        self.judge(walking, effects, Kind::Aggregate, &[])?;
        let order_reason = effects.runs_opaque_code();
        let split = crate::rewrite::aggregate::split(self.catalog, sql, statement).map_err(refuse)?;
        self.make_scratch(&TempTable::new(sql.dialect, PARTIALS, &split.definitions, ""), span)?;
        self.catalog
            .validate(&split.merge)
            .and_then(|()| self.catalog.validate(&split.partial.text))
            .map_err(|error| refuse(error.message))?;
        let partial = [(split.partial.clone(), self.outline(&split.partial)?)];
        let effects = self.effects(walking, &partial)?;
        let splicer = Splicer {
            keyed: &walking.keyed,
            sql: &partial[0].0,
            statement: &partial[0].1,
            shape: &effects.batch_accesses[0],
        };
        let is_direct = splicer.can_be_direct(walking.filter());
        let bounded = splicer
            .bound(if is_direct { RowSelection::KeyRange(walking.filter()) } else { RowSelection::BatchTable }, None);
        let action =
            ChunkAction::Aggregate(Aggregate { definitions: split.definitions, partial: bounded, merge: split.merge });
        let chunked = ChunkedStep {
            batch: (!is_direct).then(|| walking.batch(&partial, &effects, false)),
            order_reason,
            ..walking.chunked(action)
        };
        self.warn_if_slow(&chunked, &effects);
        Ok(chunked)
    }
}

/// Where a lone `INSERT … SELECT` groups or aggregates the source.
fn aggregates(statements: &[Outlined], effects: &Effects) -> Option<crate::base::span::Span> {
    let ([(_, Statement::Change(change))], [shape]) = (statements, effects.batch_accesses.as_slice()) else {
        return None;
    };
    (change.is_insert() && shape.source_item.is_some() && shape.chunks.is_empty()).then_some(())?;
    let mut operators = shape.query_blocks.iter().flat_map(|level| &level.operators);
    operators.find(|(_, name)| ["`GROUP BY`", "an aggregate"].contains(name)).map(|(span, _)| *span)
}

pub fn refuse_returning(sql: &Sql, statement: &Statement) -> Checked<()> {
    let Statement::Change(change) = statement else { return Ok(()) };
    let Some(returning) = &change.returning else { return Ok(()) };
    let error = Diagnostic::error("nothing would read what RETURNING gives").at(sql.locate(returning.span));
    Err(error.help("remove it; to keep the rows, insert them into a table first, or use `move to`").into())
}
