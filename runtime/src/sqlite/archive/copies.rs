//! The rows that one batch has copied to an archive, listed so that they can be taken back.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, Key};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::MovedTable;
use rusqlite::{OptionalExtension, params_from_iter};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};
use crate::sqlite::handle::{self};
use crate::sqlite::values::{as_value_ref, to_value};

/// What one batch copied to one table. Stored in the ledger as JSON, so it is part of the state format.
#[derive(Serialize, Deserialize)]
pub struct Copies {
    to: String,
    to_key: Vec<String>,
    columns: Vec<String>,
    rows: Vec<CopiedRow>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "StoredRow", into = "StoredRow")]
struct CopiedRow {
    /// Only format 1 has stored this.
    source_key: Vec<Value>,
    key: Vec<Value>,
    digest: i64,
}

/// A [`CopiedRow`] is stored as an array of its fields.
type StoredRow = (Vec<Value>, Vec<Value>, i64);

impl From<StoredRow> for CopiedRow {
    fn from((source_key, key, digest): StoredRow) -> Self {
        Self { source_key, key, digest }
    }
}

impl From<CopiedRow> for StoredRow {
    fn from(row: CopiedRow) -> Self {
        (row.source_key, row.key, row.digest)
    }
}

/// The ledger's JSON for a batch: one item for each table.
pub fn read_batch<T: DeserializeOwned>(json: &str) -> Result<Vec<T>, Fault> {
    serde_json::from_str(json)
        .map_err(|error| FaultKind::Fatal.fault(format!("the archive's ledger is damaged: {error}")))
}

/// `a = :1 AND b = :2` and so on, starting from some number.
pub fn equals_parameters(columns: &[String], first_number: usize) -> String {
    let terms: Vec<_> =
        columns.iter().zip(first_number..).map(|(column, number)| format!("{column} = :{number}")).collect();
    terms.join(" AND ")
}

/// Whether the source has any row of a batch that format 1 listed, which shows that it never committed that batch.
pub fn is_still_in_source(source: &mut dyn Connection, batch: &str) -> Result<bool, Fault> {
    #[derive(Deserialize)]
    struct Originals {
        from: String,
        from_key: Vec<String>,
        rows: Vec<CopiedRow>,
    }
    let Some(Originals { from, from_key, rows }) = read_batch(batch)?.into_iter().next() else { return Ok(false) };
    let sql = format!("SELECT 1 FROM {from} WHERE {}", equals_parameters(&from_key, 1));
    for row in &rows {
        if source.exists(&sql, &row.source_key)? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl CopiedRow {
    /// From a row with the digest, and then a key of so many columns.
    fn read(row: &rusqlite::Row, key_columns: usize) -> rusqlite::Result<Self> {
        let key = (1..=key_columns).map(|column| to_value(row.get_ref_unwrap(column))).collect();
        Ok(Self { source_key: Vec::new(), key, digest: row.get(0)? })
    }
}

impl Copies {
    /// Copies a table's rows of the batch to the archive.
    pub fn make(
        source: &mut dyn Connection,
        archive: &rusqlite::Connection,
        table: &MovedTable,
    ) -> Result<Self, Fault> {
        let key = Key::of_rows(&table.to)
            .ok_or_else(|| FaultKind::Fatal.fault(format!("`{}` has no key that names its rows", table.to.name)))?;
        let to_key: Vec<_> = key.parts.iter().map(|part| part.sql()).collect();
        let mut insert = archive.prepare_cached(&table.copy_row_to_own_file(&to_key)).map_err(handle::prepare_fault)?;
        let mut rows = Vec::new();
        let mut error = None;
        source.run(&table.select_rows(), params![], &mut |row| {
            let values = params_from_iter(row.values.iter().map(as_value_ref));
            // A trigger may have the row ignored, which the count shows afterwards.
            match insert.query_row(values, |copy| CopiedRow::read(copy, to_key.len())).optional() {
                Ok(copy) => {
                    rows.extend(copy);
                    ControlFlow::Continue(())
                }
                Err(cause) => {
                    error = Some(cause);
                    ControlFlow::Break(())
                }
            }
        })?;
        match error {
            Some(error) => Err(error.into()),
            None => Ok(Self { to: ident(&table.to.name), to_key, columns: table.columns.clone(), rows }),
        }
    }

    pub fn count(&self) -> u64 {
        self.rows.len() as u64
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// For the tables of one batch.
    pub fn to_json(all: &[Self]) -> Result<String, Fault> {
        serde_json::to_string(all).map_err(|error| FaultKind::Fatal.fault(error.to_string()))
    }

    /// Deletes each copy but those with some digests, and those that have been changed. Only these stay listed, and it gives
    /// the key of each with a message about the `file`.
    pub fn take_back_unless(
        &mut self,
        archive: &rusqlite::Connection,
        needed: &HashSet<i64>,
        file: &str,
    ) -> Result<Vec<(Bound, String)>, Fault> {
        let mut kept: Vec<_> = self.rows.extract_if(.., |copy| needed.contains(&copy.digest)).collect();
        let not_found = self.take_back(archive)?;
        let mut has_row =
            archive.prepare(&format!("SELECT 1 FROM {} WHERE {}", self.to, equals_parameters(&self.to_key, 1)))?;
        for copy in self.rows.iter().filter(|copy| not_found.contains_key(&copy.digest)) {
            if has_row.exists(params_from_iter(copy.key.iter().map(as_value_ref)))? {
                kept.push(copy.clone());
            }
        }
        self.rows = kept;
        let reason = |copy: &CopiedRow| {
            let why = if needed.contains(&copy.digest) {
                "it is the only copy of a row that could not go back"
            } else {
                "the copy has been changed since"
            };
            (Bound(copy.key.clone()), format!("`{}` in {file}: {why}", self.to))
        };
        Ok(self.rows.iter().map(reason).collect())
    }

    /// Deletes each copy, and gives the number with each digest that it has not found. Its row is still in the source, or else the application has deleted it since.
    pub fn take_back(&self, archive: &rusqlite::Connection) -> Result<HashMap<i64, usize>, Fault> {
        let digest = Dialect::Sqlite.digest(&self.columns);
        let is_copy = format!("{} AND {digest} = :digest", equals_parameters(&self.to_key, 1));
        let mut statement = archive.prepare(&format!("DELETE FROM {} WHERE {is_copy}", self.to))?;
        let mut delete = |copy: &CopiedRow| {
            statement.execute(params_from_iter(copy.key.iter().chain([&Value::Int(copy.digest)]).map(as_value_ref)))
        };
        let mut not_found = HashMap::new();
        for copy in &self.rows {
            if delete(copy)? == 0 {
                *not_found.entry(copy.digest).or_default() += 1;
            }
        }
        for copy in self.find_renumbered(archive, &mut not_found)? {
            delete(&copy)?;
        }
        Ok(not_found)
    }

    /// A `VACUUM` of the archive may have renumbered the copies. They are then its last rows with their digests.
    /// `wanted` has the number of copies with each digest, and loses those that are found.
    fn find_renumbered(
        &self,
        archive: &rusqlite::Connection,
        wanted: &mut HashMap<i64, usize>,
    ) -> Result<Vec<CopiedRow>, Fault> {
        let digest = Dialect::Sqlite.digest(&self.columns);
        let sql = format!("SELECT {digest}, {} FROM {} ORDER BY 2 DESC", self.to_key.join(", "), self.to);
        let mut statement = archive.prepare(&sql)?;
        let mut rows = statement.raw_query();
        let mut found = Vec::new();
        while !wanted.is_empty()
            && let Some(row) = rows.next()?
        {
            let copy = CopiedRow::read(row, self.to_key.len())?;
            let Some(count) = wanted.remove(&copy.digest) else { continue };
            if count > 1 {
                wanted.insert(copy.digest, count - 1);
            }
            found.push(copy);
        }
        Ok(found)
    }
}
