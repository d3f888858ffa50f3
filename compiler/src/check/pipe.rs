//! Checks a pipe, and bounds its `read` and `write`.

use super::walk::Walking;
use super::{Checked, Checker};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::rule::Rule;
use crate::base::span::Spanned;
use crate::catalog::key::Key;
use crate::generate::splice::{RowSelection, Splicer};
use crate::generate::{ChunkAction, ChunkedStep, Pipe, SavedKeys};
use crate::job::{self, Through};
use crate::rules::Kind;
use crate::sql::Sql;

impl Checker<'_> {
    pub fn pipe(&mut self, walking: &Walking, pipe: &job::Pipe<Sql>) -> Checked<ChunkedStep> {
        let read = self.lone_query(&pipe.read, "read").and_then(|_| self.outlines(&pipe.read));
        let (read, write) = match (read, self.changes(&pipe.write, "write")) {
            (Ok(read), Ok(write)) => (read, write),
            (read, write) => return Err([read.err(), write.err()].into_iter().flatten().flatten().collect()),
        };
        let (read_effects, write_effects) = (self.effects(walking, &read)?, self.effects(walking, &write)?);
        self.judge(walking, &read_effects, Kind::Read, &[])?;
        self.judge(walking, &write_effects, Kind::Write, &[])?;
        if let Some(call) = read_effects.random.first() {
            let refusal =
                Rule::Volatile.refuse(*call, "a pipe reads its rows twice, to see that they have not changed");
            self.findings.push(
                refusal
                    .label("this would differ each time")
                    .help("pick rows at random with `filter once { … }`, or draw the value in the program"),
            );
        }
        self.lock_rows(walking);
        let keyed = &walking.keyed;
        let groups = self.groups(walking, &pipe.through)?;
        let splicer = Splicer { keyed, sql: &read[0].0, statement: &read[0].1, shape: &read_effects.batch_accesses[0] };
        let order = self.row_order(walking, &pipe.through, &splicer)?;
        let bounded_read = splicer.bound(RowSelection::BatchTable, order);
        let bound = |((sql, statement), shape)| {
            Splicer { keyed, sql, statement, shape }.bound(RowSelection::OwnCondition, None)
        };
        let bounded_write = write
            .iter()
            .map(|(sql, statement)| (sql, statement))
            .zip(&write_effects.batch_accesses)
            .map(bound)
            .collect();
        let command = self.rendered.commands[self.index].clone();
        let mut chunked = walking.chunked(ChunkAction::Pipe(Pipe {
            read: bounded_read,
            command,
            write: bounded_write,
            timeout: pipe.through.timeout,
        }));
        chunked.order_reason = write_effects.runs_opaque_code().or_else(|| read_effects.runs_opaque_code());
        let both = [read, write].concat();
        chunked.batch = Some(walking.batch(&both, &self.effects(walking, &both)?, true));
        if groups.is_some() {
            chunked.saved_keys.get_or_insert(SavedKeys { filter_once: None, groups: None }).groups = groups;
        }
        self.warn_if_slow(&chunked, &read_effects);
        Ok(chunked)
    }

    /// The columns whose equal values must reach one process together.
    fn groups(&self, walking: &Walking, through: &Through) -> Checked<Option<Key>> {
        if !self.catalog.is_complete() {
            return Ok(None);
        }
        let (partition, cluster) =
            (walking.source.named_columns(&through.partition)?, walking.source.named_columns(&through.cluster)?);
        let stray = through
            .partition
            .iter()
            .zip(&partition)
            .find(|(_, column)| !cluster.is_empty() && !cluster.iter().any(|other| other.name == column.name));
        if let Some((name, _)) = stray {
            let error =
                Diagnostic::error(format!("partitions by `{}` would cut the clusters apart", name.value)).at(name.span);
            return Err(error
                .help(format!(
                    "partition by some of {}, or leave `partition by` out",
                    listed(cluster.iter().map(|column| &column.name))
                ))
                .into());
        }
        let columns = if partition.is_empty() { cluster } else { partition };
        Ok((!columns.is_empty()).then(|| Key::of_columns(&walking.source, &columns)))
    }

    /// Clusters first, then the step's own order, then the key, so that two reads of the same rows agree.
    fn row_order(&self, walking: &Walking, through: &Through, read: &Splicer) -> Checked<Option<String>> {
        let dialect = read.sql.dialect;
        let clusters = through.cluster.iter().map(|name| {
            let descends = through
                .order
                .iter()
                .any(|(sorted, descends)| *descends && sorted.value.eq_ignore_ascii_case(&name.value));
            (name, descends)
        });
        let terms: Vec<(&Spanned<String>, bool)> =
            clusters.chain(through.order.iter().map(|(name, descends)| (name, *descends))).collect();
        if let Some((ordering, _)) = read.query().and_then(|query| query.order_by.first()).zip(terms.first()) {
            let error = Diagnostic::error("the step already says how its rows are sorted")
                .at(read.sql.locate(ordering.expr.span));
            return Err(error.help("remove this ORDER BY").into());
        }
        let mut order = Vec::new();
        for (name, descends) in terms {
            let results = read.query().into_iter().flat_map(|query| &query.cores[0].results);
            let is_result =
                results.filter_map(|output| output.name()).any(|result| result.eq_ignore_ascii_case(&name.value));
            let column = match walking.source.named_columns(std::slice::from_ref(name)) {
                Ok(columns) => read.label() + &dialect.ident(&columns[0].name),
                Err(_) if is_result || !self.catalog.is_complete() => dialect.ident(&name.value),
                Err(error) => return Err(error.into()),
            };
            order.push(column + if descends { " DESC" } else { "" });
        }
        order.extend(read.key_order());
        Ok((!order.is_empty()).then(|| order.join(", ")))
    }
}
