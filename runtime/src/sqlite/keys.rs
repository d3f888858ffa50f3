//! Notices when a source's keys have come to name other rows: a `VACUUM` or a dump and restore can renumber hidden
//! rowids, and a rebuild can change any key.
//!
//! Each batch saves a few sample rows. They are only consulted once the schema or the file may have changed, and
//! strictly only if the table was rewritten, since the application may change them at any time.

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::KeyedSource;
use serde::{Deserialize, Serialize};

use super::connection::SqliteConnection;
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};
use crate::records;

/// The key of a row, and a digest of each of its columns.
type Sample = (Vec<Value>, Vec<u32>);

/// Stored with the step, so it is part of the state format.
#[derive(Serialize, Deserialize)]
struct Witness {
    version: u64,
    root: u64,
    mark: u64,
    columns: Vec<String>,
    samples: Vec<Sample>,
}

fn version(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<u64, Fault> {
    connection.count(&format!("PRAGMA {}.schema_version", ident(&keyed.table.schema)), params![])
}

fn root(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<u64, Fault> {
    connection.count(
        &format!(
            "SELECT rootpage FROM {}.sqlite_master WHERE type = 'table' AND name = :1",
            ident(&keyed.table.schema)
        ),
        params![&*keyed.table.name],
    )
}

/// The rowid of the one row of a table with no index. Whatever renumbers rows makes it 1.
fn mark(connection: &mut dyn Connection) -> Result<u64, Fault> {
    if connection.has_table("rowmill_probe")? {
        connection.count("SELECT rowid FROM rowmill_probe", params![])
    } else {
        Ok(0)
    }
}

fn sample(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    columns: &[String],
    tail: &str,
    values: &Vec<Value>,
) -> Result<Vec<Sample>, Fault> {
    let digests: String = columns
        .iter()
        .map(|column| {
            format!(", {}", Dialect::Sqlite.digest(&[format!("{}.{}", ident(&keyed.table.name), ident(column))]))
        })
        .collect();
    let rows = connection
        .rows(&format!("SELECT {}{digests} FROM {} {tail}", keyed.row_key.columns(""), keyed.table.sql()), values)?;
    let split = |mut row: Vec<Value>| {
        let digests = row.split_off(keyed.row_key.parts.len());
        (row, digests.iter().map(|digest| digest.int().unwrap_or_default() as u32).collect())
    };
    Ok(rows.into_iter().map(split).collect())
}

pub fn take(link: &mut SqliteConnection, keyed: &KeyedSource, near: Option<&Bound>) -> Result<String, Fault> {
    const MOST_COLUMNS: usize = 32;
    let (connection, key) = (link.as_dyn(), &keyed.row_key);
    let mut mark = mark(connection)?;
    if mark < 2 {
        mark = fastrand::u64(2..1 << 40);
        connection.execute("CREATE TABLE IF NOT EXISTS rowmill_probe (unused)", params![])?;
        connection.execute("DELETE FROM rowmill_probe", params![])?;
        connection.execute("INSERT INTO rowmill_probe (rowid) VALUES (:1)", params![mark])?;
    }
    let stored = keyed.table.visible_columns().filter(|column| column.generated_from.is_none());
    let columns: Vec<_> = stored.take(MOST_COLUMNS).map(|column| column.name.clone()).collect();
    let (up, down) = (key.order_by(""), key.reverse_order_by(""));
    let mut samples = sample(connection, keyed, &columns, &format!("ORDER BY {down} LIMIT 2"), params![])?;
    match near.and_then(|near| near.0.last()).filter(|_| key.index.is_none()) {
        Some(rowid) => {
            samples.extend(sample(
                connection,
                keyed,
                &columns,
                &format!("WHERE {up} <= :1 ORDER BY {down} LIMIT 2"),
                params![rowid.clone()],
            )?);
            samples.extend(sample(
                connection,
                keyed,
                &columns,
                &format!("WHERE {up} > :1 ORDER BY {up} LIMIT 2"),
                params![rowid.clone()],
            )?);
        }
        None => samples.extend(sample(connection, keyed, &columns, &format!("ORDER BY {up} LIMIT 2"), params![])?),
    }
    let witness =
        Witness { version: version(connection, keyed)?, root: root(connection, keyed)?, mark, columns, samples };
    Ok(records::to_json(Some(&witness)).text().unwrap_or_default())
}

pub fn vouch(link: &mut SqliteConnection, keyed: &KeyedSource, witness: &str) -> Result<(), Fault> {
    let version = version(link, keyed)?;
    if link.vouched == Some(version) {
        return Ok(());
    }
    let witness: Witness = serde_json::from_str(witness)
        .map_err(|error| FaultKind::Fatal.fault(format!("the step's records are damaged: {error}")))?;
    let is_rewritten = root(link, keyed)? != witness.root || mark(link)? != witness.mark;
    if is_rewritten || version != witness.version {
        let (total, changed) = (witness.samples.len(), changed_samples(link, keyed, &witness)?);
        let is_hidden = keyed.row_key.index.is_none() && keyed.row_key.parts[0].column.hidden;
        if changed > 0
            && ((is_hidden && (is_rewritten || has_closed_up(link, keyed, &witness)?)) || changed * 2 > total)
        {
            let cause = if is_hidden {
                "has been rebuilt, or a VACUUM or a restore has renumbered its rowids"
            } else {
                "has been rebuilt with other rows under its keys"
            };
            return Err(FaultKind::Fatal.fault(format!(
                "`{}` {cause}, so the checkpoints no longer say which rows are done",
                keyed.table.sql()
            )));
        }
    }
    link.vouched = Some(version);
    Ok(())
}

/// The samples that are gone, or differ in a column that the table still has.
fn changed_samples(connection: &mut dyn Connection, keyed: &KeyedSource, witness: &Witness) -> Result<usize, Fault> {
    let kept: Vec<_> = witness.columns.iter().map(|column| keyed.table.column(column).is_some()).collect();
    let columns: Vec<_> =
        witness.columns.iter().zip(&kept).filter(|(_, kept)| **kept).map(|(column, _)| column.clone()).collect();
    let condition = format!("WHERE {}", keyed.row_key.equals("", |part| format!(":{}", part + 1)));
    let mut changed = 0;
    for (key, digests) in &witness.samples {
        let then = digests.iter().zip(&kept).filter(|(_, kept)| **kept).map(|(digest, _)| digest);
        changed += usize::from(
            sample(connection, keyed, &columns, &condition, key)?.pop().is_none_or(|(_, now)| !then.eq(&now)),
        );
    }
    Ok(changed)
}

/// Whether the rowids now run from 1 without a gap, to below the old top: a copy into a table made anew.
fn has_closed_up(connection: &mut dyn Connection, keyed: &KeyedSource, witness: &Witness) -> Result<bool, Fault> {
    let (table, rowid) = (keyed.table.sql(), keyed.row_key.columns(""));
    let top = connection.count(&format!("SELECT max({rowid}) FROM {table}"), params![])?;
    let has_sunk = witness.samples.first().and_then(|(key, _)| key[0].int()).is_some_and(|old| (top as i64) < old);
    Ok(has_sunk && connection.count(&format!("SELECT count(*) FROM {table}"), params![])? == top)
}
