//! Moves rows, within one file or to another.
//!
//! A commit over two files is not atomic, so the other file has a connection of its own and commits first, with a
//! ledger of its copies. The source's commit then stores that batch's ticket. A ledger whose ticket the source does
//! not have is of a batch that never committed, and its copies are taken back.

use std::path::Path;
use std::time::Duration;

use rowmill_compiler::generate::{Move, MovedTable};
use rowmill_compiler::key::Key;
use rowmill_compiler::sql::{Dialect, TableName, ident};
use rowmill_compiler::value::Value;
use rusqlite::{OptionalExtension, Transaction, TransactionBehavior, params_from_iter};
use serde::{Deserialize, Serialize};

use super::CommitHook;
use super::connection::Link;
use super::handle::{self, lend, own};
use crate::engine::{Connection, Ticket, params};
use crate::{Fault, FaultKind};

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS rowmill_moves (step INTEGER PRIMARY KEY, ticket INTEGER NOT NULL, copies TEXT NOT NULL)";

pub struct Destination {
    db: rusqlite::Connection,
    foreign_keys: bool,
    hook: Option<CommitHook>,
}

/// What one batch copied to one table. Stored in the ledger, so it is part of the state format.
#[derive(Serialize, Deserialize)]
struct Copies {
    from: String,
    from_key: Vec<String>,
    to: String,
    to_key: Vec<String>,
    columns: Vec<String>,
    /// The key of each row, that of its copy, and the copy's digest.
    rows: Vec<(Vec<Value>, Vec<Value>, i64)>,
}

pub fn move_rows(
    source: &mut Link,
    destination: Option<&mut Destination>,
    labour: &Move,
    ticket: Ticket,
) -> Result<u64, Fault> {
    let Some(destination) = destination else {
        let copied = labour
            .tables
            .iter()
            .map(|table| source.as_dyn().execute(&table.copy(), params![]))
            .collect::<Result<_, _>>()?;
        return delete(source, labour, copied);
    };
    destination.settle(&source.db, ticket.step, ticket.last, false)?;
    let transaction = Transaction::new_unchecked(&destination.db, TransactionBehavior::Immediate)?;
    let copies = labour.tables.iter().map(|table| copy(source, &transaction, table)).collect::<Result<Vec<_>, _>>()?;
    // Whatever can go wrong with the deletes does so before the copies last.
    let moved = delete(source, labour, copies.iter().map(|copies| copies.rows.len() as u64).collect())?;
    source.limit(None)?;
    if moved > 0 {
        transaction.execute_batch(LEDGER)?;
        let ledger = serde_json::to_string(&copies).map_err(|error| FaultKind::Fatal.fault(error.to_string()))?;
        transaction
            .execute("INSERT OR REPLACE INTO rowmill_moves VALUES (?, ?, ?)", (ticket.step, ticket.next, ledger))?;
        destination.commit(transaction)?;
    }
    Ok(moved)
}

fn delete(source: &mut Link, labour: &Move, copied: Vec<u64>) -> Result<u64, Fault> {
    for (table, copied) in labour.tables.iter().zip(&copied).rev() {
        crate::engine::check_move(table, *copied, source.as_dyn().execute(&table.delete(), params![])?)?;
    }
    Ok(copied.iter().sum())
}

fn key_of(table: &rowmill_compiler::catalog::Table) -> Result<Vec<String>, Fault> {
    let key = Key::of_rows(table)
        .ok_or_else(|| FaultKind::Fatal.fault(format!("`{}` has no key that names its rows", table.name)))?;
    Ok(key.parts.iter().map(|part| part.sql()).collect())
}

fn copy(source: &mut Link, destination: &rusqlite::Connection, table: &MovedTable) -> Result<Copies, Fault> {
    let (from_key, to_key, to) = (key_of(&table.from)?, key_of(&table.to)?, ident(&table.to.name));
    let (values, digest) = (vec!["?"; table.columns.len()].join(", "), Dialect::Sqlite.digest(&table.columns));
    let mut insert = destination
        .prepare_cached(&format!(
            "{} VALUES ({values}) RETURNING {digest}, {}",
            table.insert_into(&to),
            to_key.join(", ")
        ))
        .map_err(handle::unprepared)?;
    let (mut rows, mut inserted) = (Vec::new(), Ok(()));
    source.each(
        &table.select(&format!("{}, {}", from_key.join(", "), table.columns.join(", "))),
        params![],
        &mut |row| {
            let (key, values) = row.split_at(from_key.len());
            let copy = insert.query_row(params_from_iter(values.iter().map(lend)), |copy| {
                Ok((
                    key.to_vec(),
                    (1..=to_key.len()).map(|part| own(copy.get_ref_unwrap(part))).collect(),
                    copy.get(0)?,
                ))
            });
            inserted = copy.optional().map(|copy| rows.extend(copy));
            inserted.is_ok()
        },
    )?;
    inserted?;
    Ok(Copies { from: table.from.sql(), from_key, to, to_key, columns: table.columns.clone(), rows })
}

impl Destination {
    pub fn open(path: &Path, foreign_keys: bool, patience: Duration, hook: Option<CommitHook>) -> Result<Self, Fault> {
        let db = handle::open(path, "rwc", patience)?;
        // In a rollback journal, EXTRA is what makes a commit outlast a power cut.
        db.execute_batch(&format!("PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = {foreign_keys}"))?;
        Ok(Self { db, foreign_keys, hook })
    }

    fn commit(&self, transaction: Transaction) -> Result<(), Fault> {
        self.hook.iter().try_for_each(|hook| hook())?;
        transaction.commit()?;
        self.hook.iter().try_for_each(|hook| hook())
    }

    fn has_table(&self, name: &str) -> Result<bool, Fault> {
        Ok(self.db.prepare_cached("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE")?.exists([name])?)
    }

    pub fn create(&mut self, labour: &Move) -> Result<(), Fault> {
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        for table in &labour.tables {
            let statements = if self.has_table(&table.to.name)? {
                Vec::new()
            } else {
                MovedTable::create(&table.from, &TableName::bare(&table.to.name))
            };
            statements.iter().try_for_each(|sql| transaction.execute_batch(sql))?;
        }
        self.commit(transaction)
    }

    /// The caller holds the source's write lock.
    pub fn settle(
        &mut self,
        source: &rusqlite::Connection,
        step: i64,
        committed: i64,
        is_over: bool,
    ) -> Result<(), Fault> {
        let ticket = || {
            self.db
                .prepare_cached("SELECT ticket FROM rowmill_moves WHERE step = ?")?
                .query_row([step], |row| row.get::<_, i64>(0))
                .optional()
        };
        let Some(ticket) = (if self.has_table("rowmill_moves")? { ticket()? } else { None })
            .filter(|ticket| is_over || *ticket != committed)
        else {
            return Ok(());
        };
        // Taking a copy back must not cascade to one that stays.
        self.db.execute_batch("PRAGMA foreign_keys = OFF")?;
        let settled = self.close_ledger(source, step, ticket != committed);
        self.db.execute_batch(&format!("PRAGMA foreign_keys = {}", self.foreign_keys))?;
        settled
    }

    fn close_ledger(&self, source: &rusqlite::Connection, step: i64, undoes: bool) -> Result<(), Fault> {
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let ledger: String =
            transaction
                .query_row("DELETE FROM rowmill_moves WHERE step = ? RETURNING copies", [step], |row| row.get(0))?;
        if undoes {
            let unreadable = |error| {
                FaultKind::Fatal.fault(format!(
                    "cannot read rowmill_moves in the attached file, which a newer rowmill may have written: {error}"
                ))
            };
            serde_json::from_str::<Vec<Copies>>(&ledger)
                .map_err(unreadable)?
                .iter()
                .rev()
                .try_for_each(|copies| copies.take_back(source, &transaction))?;
        }
        if !transaction.prepare("SELECT 1 FROM rowmill_moves")?.exists([])? {
            transaction.execute_batch("DROP TABLE rowmill_moves")?;
        }
        self.commit(transaction)
    }
}

impl Copies {
    /// Deletes each copy whose row is still in the source. One whose row has gone since is the only one left, and stays.
    fn take_back(&self, source: &rusqlite::Connection, destination: &rusqlite::Connection) -> Result<(), Fault> {
        let is = |key: &[String]| key.iter().map(|column| format!("{column} = ?")).collect::<Vec<_>>().join(" AND ");
        let (digest, key) = (Dialect::Sqlite.digest(&self.columns), self.to_key.join(", "));
        let mut original = source.prepare(&format!("SELECT 1 FROM {} WHERE {}", self.from, is(&self.from_key)))?;
        let mut delete =
            destination.prepare(&format!("DELETE FROM {} WHERE {} AND {digest} = ?", self.to, is(&self.to_key)))?;
        let mut delete = |copy: &[Value], digest: i64| {
            delete.execute(params_from_iter(copy.iter().chain([&Value::Int(digest)]).map(lend)))
        };
        let mut astray = std::collections::HashMap::<i64, usize>::new();
        for (row, copy, digest) in &self.rows {
            if original.exists(params_from_iter(row.iter().map(lend)))? && delete(copy, *digest)? == 0 {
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
