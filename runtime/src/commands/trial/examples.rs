//! Finds a few source rows that a batch has changed, with their values before and after.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{ChunkedStep, KeyedSource};

use super::{ChangedColumn, Example};
use crate::base::Fault;
use crate::chunking::seek;
use crate::db::Connection;

/// The most rows of a batch that are compared.
const COMPARED_ROWS: usize = 100;
/// Rows that an index has found are known to match.
const COMPARED_LISTED_ROWS: usize = 5;

/// The first rows of a batch that pass the step's filter, as they were before it.
pub struct RowsBefore<'a> {
    chunked: &'a ChunkedStep,
    /// Each has its row key, and then all its columns.
    rows: Vec<Vec<Value>>,
}

impl<'a> RowsBefore<'a> {
    /// `listed` has the row keys of a batch that does not read its whole range.
    pub fn read(
        connection: &mut dyn Connection,
        chunked: &'a ChunkedStep,
        range: &KeyRange,
        listed: Option<&[Bound]>,
    ) -> Result<Self, Fault> {
        let keyed = &chunked.keyed;
        let results = format!("{}, *", keyed.row_key.bound(""));
        let mut rows = Vec::new();
        if let Some(keys) = listed {
            for key in keys.iter().take(COMPARED_LISTED_ROWS) {
                rows.extend(connection.row(&one_row(keyed, &results), &key.0)?);
            }
        } else {
            for sql in seek::statements(connection, keyed, &keyed.in_order(&results, chunked.filter.as_deref()), range)?
            {
                rows.extend(connection.first_rows(&sql, range, COMPARED_ROWS)?);
            }
        }
        rows.truncate(COMPARED_ROWS);
        Ok(Self { chunked, rows })
    }

    /// At most so many of the rows that now read otherwise.
    pub fn changed(self, connection: &mut dyn Connection, most: usize) -> Result<Vec<Example>, Fault> {
        let keyed = &self.chunked.keyed;
        let all_rows = format!("SELECT * FROM {}", keyed.table.sql());
        let names = connection.describe(&all_rows)?;
        let mut examples = Vec::new();
        for mut key in self.rows {
            if examples.len() >= most {
                break;
            }
            let before = key.split_off(keyed.row_key.parts.len());
            let after = connection.row(&one_row(keyed, "*"), &key)?;
            let mut columns = Vec::new();
            for (index, (column, before)) in names.iter().zip(before).enumerate() {
                let after = after.as_ref().map(|row| row[index].clone());
                if after.as_ref() != Some(&before) {
                    columns.push(ChangedColumn { name: column.name.clone(), before, after });
                }
            }
            if !columns.is_empty() {
                examples.push(Example { key: Bound(key), columns });
            }
        }
        Ok(examples)
    }
}

/// A query for the row whose key is in `:1`, `:2` and so on.
fn one_row(keyed: &KeyedSource, results: &str) -> String {
    format!(
        "SELECT {results} FROM {} WHERE {}",
        keyed.table.sql(),
        keyed.row_key.equals("", |part| format!(":{}", part + 1))
    )
}
