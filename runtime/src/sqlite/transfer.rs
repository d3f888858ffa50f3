//! Moves rows, within one file or to another.
//!
//! A commit over two files is not atomic, so the other file has a connection of its own and commits first, with a
//! list of its copies. The source's commit then stores that batch's ticket. If it never does, the copies are taken back.

use std::collections::HashMap;

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Key;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{Move, MovedTable};
use rusqlite::{OptionalExtension, params_from_iter};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::archive::Archive;
use super::connection::SqliteConnection;
use super::handle::{self, lend, own};
use super::ledger;
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};
use crate::engine::Ticket;

/// What one batch copied to one table. Stored in the ledger, so it is part of the state format.
#[derive(Serialize, Deserialize)]
pub struct Copies {
    to: String,
    to_key: Vec<String>,
    columns: Vec<String>,
    /// For each row: what format 1 had of its key in the source, the key of its copy, and the copy's digest.
    rows: Vec<(Vec<Value>, Vec<Value>, i64)>,
}

/// The ledger's JSON for a batch: one item for each table.
pub fn read_batch<T: DeserializeOwned>(json: &str) -> Result<Vec<T>, Fault> {
    serde_json::from_str(json)
        .map_err(|error| FaultKind::Fatal.fault(format!("the archive's ledger is damaged: {error}")))
}

/// Whether the source has any row of a batch that format 1 listed, which shows that it never committed that batch.
pub fn is_still_in_source(source: &mut dyn Connection, batch: &str) -> Result<bool, Fault> {
    #[derive(Deserialize)]
    struct Originals {
        from: String,
        from_key: Vec<String>,
        rows: Vec<(Vec<Value>, Vec<Value>, i64)>,
    }
    let Some(Originals { from, from_key, rows }) = read_batch(batch)?.into_iter().next() else { return Ok(false) };
    let terms: Vec<_> =
        (1..).zip(&from_key).map(|(number, column): (usize, _)| format!("{column} = :{number}")).collect();
    let sql = format!("SELECT 1 FROM {from} WHERE {}", terms.join(" AND "));
    for (key, ..) in &rows {
        if source.row(&sql, key)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn move_rows(
    source: &mut SqliteConnection,
    archive: Option<&mut Archive>,
    action: &Move,
    ticket: Ticket,
) -> Result<u64, Fault> {
    let Some(archive) = archive else {
        let copied = action
            .tables
            .iter()
            .map(|table| source.as_dyn().execute(&table.copy(), params![]))
            .collect::<Result<_, _>>()?;
        return delete(source, action, copied);
    };
    archive.settle(ticket.step, ticket.last, false)?;
    archive.write(|db| {
        let copies = action.tables.iter().map(|table| copy(source, db, table)).collect::<Result<Vec<_>, _>>()?;
        // Whatever can go wrong with the deletes does so before the copies last.
        let moved = delete(source, action, copies.iter().map(|copies| copies.rows.len() as u64).collect())?;
        source.limit(None)?;
        let copies = serde_json::to_string(&copies).map_err(|error| FaultKind::Fatal.fault(error.to_string()))?;
        if moved > 0 && !ledger::advance(db, ticket.step, ticket.last, ticket.next, &copies)? {
            return Err(FaultKind::Transient.fault("the archive has changed under the batch"));
        }
        Ok(moved)
    })
}

fn delete(source: &mut SqliteConnection, action: &Move, copied: Vec<u64>) -> Result<u64, Fault> {
    for (table, copied) in action.tables.iter().zip(&copied).rev() {
        crate::engine::check_move(table, *copied, source.as_dyn().execute(&table.delete(), params![])?)?;
    }
    Ok(copied.iter().sum())
}

fn key_of(table: &rowmill_compiler::catalog::Table) -> Result<Vec<String>, Fault> {
    let key = Key::of_rows(table)
        .ok_or_else(|| FaultKind::Fatal.fault(format!("`{}` has no key that names its rows", table.name)))?;
    Ok(key.parts.iter().map(|part| part.sql()).collect())
}

fn copy(
    source: &mut SqliteConnection,
    destination: &rusqlite::Connection,
    table: &MovedTable,
) -> Result<Copies, Fault> {
    let (to_key, to) = (key_of(&table.to)?, ident(&table.to.name));
    let mut insert = destination.prepare_cached(&table.copy_row_to_own_file(&to_key)).map_err(handle::unprepared)?;
    let (mut rows, mut inserted) = (Vec::new(), Ok(()));
    source.each(&table.select_rows(), params![], &mut |row| {
        let copy = insert.query_row(params_from_iter(row.iter().map(lend)), |copy| {
            let key = (1..=to_key.len()).map(|part| own(copy.get_ref_unwrap(part))).collect();
            Ok((Vec::new(), key, copy.get(0)?))
        });
        inserted = copy.optional().map(|copy| rows.extend(copy));
        inserted.is_ok()
    })?;
    inserted?;
    Ok(Copies { to, to_key, columns: table.columns.clone(), rows })
}

impl Copies {
    /// Deletes each copy. Its row is still in the source, or else the application has deleted it since.
    pub fn take_back(&self, destination: &rusqlite::Connection) -> Result<(), Fault> {
        let is = |key: &[String]| key.iter().map(|column| format!("{column} = ?")).collect::<Vec<_>>().join(" AND ");
        let (digest, key) = (Dialect::Sqlite.digest(&self.columns), self.to_key.join(", "));
        let mut delete =
            destination.prepare(&format!("DELETE FROM {} WHERE {} AND {digest} = ?", self.to, is(&self.to_key)))?;
        let mut delete = |copy: &[Value], digest: i64| {
            delete.execute(params_from_iter(copy.iter().chain([&Value::Int(digest)]).map(lend)))
        };
        let mut astray = HashMap::<i64, usize>::new();
        for (_, copy, digest) in &self.rows {
            if delete(copy, *digest)? == 0 {
                *astray.entry(*digest).or_default() += 1;
            }
        }
        // A VACUUM of the other file may have renumbered the copies. They are then its last rows with their digests.
        let mut found = Vec::new();
        let mut every_row = destination.prepare(&format!("SELECT {digest}, {key} FROM {} ORDER BY 2 DESC", self.to))?;
        let mut rows = every_row.raw_query();
        while !astray.is_empty()
            && let Some(row) = rows.next()?
        {
            if let Some((digest, count)) = astray.remove_entry(&row.get(0)?) {
                found.push((
                    (1..=self.to_key.len()).map(|part| own(row.get_ref_unwrap(part))).collect::<Vec<_>>(),
                    digest,
                ));
                astray.extend((count > 1).then_some((digest, count - 1)));
            }
        }
        drop(rows);
        Ok(found.iter().try_for_each(|(copy, digest)| delete(copy, *digest).map(drop))?)
    }
}
