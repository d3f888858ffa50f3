//! Sees what a batch did: source rows before and after, and the rows that it reached in every table.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{ChunkAction, ChunkedStep};

use super::sandbox::{Bench, create_destinations};
use super::{Example, Sample};
use crate::base::Fault;

const EXAMPLES: usize = 5;
/// The rows of each place that are compared before and after.
pub const COMPARED: u64 = 500;

impl Bench<'_> {
    pub fn start_watch(&mut self, chunked: &ChunkedStep, range: &KeyRange) -> Result<Vec<Vec<Value>>, Fault> {
        if let ChunkAction::Move(action) = &chunked.action {
            create_destinations(self.connection, action)?;
        }
        self.connection.watch(&self.step.footprint.writes.keys().cloned().collect::<Vec<_>>())?;
        self.rows(
            chunked,
            range,
            &format!("{}, *", chunked.keyed.row_key.bound("")),
            chunked.filter.as_deref(),
            COMPARED,
        )
    }

    pub fn end_watch(
        &mut self,
        chunked: &ChunkedStep,
        before: Vec<Vec<Value>>,
        sample: &mut Sample,
        scale: f64,
    ) -> Result<(), Fault> {
        for row in self.connection.tally()? {
            let counts = sample.reach.entry(row[0].text().unwrap_or_default()).or_default();
            counts
                .iter_mut()
                .zip(&row[1..])
                .for_each(|(count, more)| *count += more.int().unwrap_or_default() as f64 * scale);
        }
        let (keyed, wanted) = (&chunked.keyed, EXAMPLES.min(sample.examples.len() + EXAMPLES.div_ceil(sample.places)));
        let sql = format!(
            "SELECT * FROM {} WHERE {}",
            keyed.table.sql(),
            keyed.row_key.equals("", |part| format!(":{}", part + 1))
        );
        let names = self.connection.headings(&format!("SELECT * FROM {}", keyed.table.sql()))?;
        for mut key in before.into_iter().take(COMPARED as usize / 5) {
            if sample.examples.len() >= wanted {
                break;
            }
            let (old, new) = (key.split_off(keyed.row_key.parts.len()), self.connection.row(&sql, &key)?);
            let columns = names.iter().zip(old).enumerate().map(|(column, (heading, old))| {
                (heading.name.clone(), old, new.as_ref().map(|new| new[column].clone()))
            });
            let columns: Vec<_> = columns.filter(|(_, old, new)| new.as_ref() != Some(old)).collect();
            sample.examples.extend((!columns.is_empty()).then_some(Example { key: Bound(key), columns }));
        }
        Ok(())
    }
}
