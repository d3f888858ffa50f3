//! Notices when a source's keys have come to name other rows: a `VACUUM` or a dump and restore can renumber hidden
//! rowids, and a rebuild can change any key.
//!
//! Each batch saves a few sample rows, and the table's place in the schema. The application may change those rows at any
//! time, so they only count against a table that may have been made anew or renumbered.

use std::collections::HashSet;

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::MAIN;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::KeyedSource;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Params, params};
use crate::engine::KeyVerifier;

const MOST_SAMPLED_COLUMNS: usize = 32;

#[derive(Default)]
pub struct SqliteKeyVerifier {
    /// The schema version under which the source's keys were last seen to be sound.
    verified_at: Option<i64>,
    /// As last read. Finding it takes a pass over the whole schema.
    place: Option<TablePlace>,
}

/// Where the source stands in its file, under one version of the schema.
#[derive(Clone)]
struct TablePlace {
    schema_version: i64,
    /// It is 0 for a virtual table, and for one that is gone.
    root_page: u64,
    /// A digest of the tables from the source up to the probe, in the order in which they were made. A `VACUUM` and a
    /// dump keep that order, and a table that is made anew goes last. Absent if the probe does not follow the source.
    order: Option<u64>,
}

/// Stored with the step as JSON, so it is part of the state format.
#[derive(Serialize, Deserialize)]
struct KeyFingerprint {
    #[serde(rename = "version")]
    schema_version: i64,
    #[serde(rename = "root")]
    root_page: u64,
    /// See [`probe_rowid`].
    #[serde(rename = "mark")]
    probe_rowid: u64,
    /// See [`TablePlace::order`]. Format 1 did not store it.
    #[serde(default)]
    order: Option<u64>,
    columns: Vec<String>,
    /// The first is the table's last row.
    samples: Vec<SampledRow>,
}

/// The key of a row, and a digest of each of its columns. It is stored as a JSON array of the two.
#[derive(Serialize, Deserialize)]
struct SampledRow(Vec<Value>, Vec<u32>);

/// A sample, with the digests of the columns that the table still has.
struct ComparedRow {
    then: Vec<u32>,
    /// Absent if the row is gone.
    now: Option<Vec<u32>>,
}

impl SqliteKeyVerifier {
    fn place(&mut self, connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<TablePlace, Fault> {
        let schema_version = schema_version(connection, keyed)?;
        match &self.place {
            Some(place) if place.schema_version == schema_version => Ok(place.clone()),
            _ => Ok(self.place.insert(TablePlace::read(connection, keyed)?).clone()),
        }
    }
}

impl KeyVerifier for SqliteKeyVerifier {
    fn fingerprint(
        &mut self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        checkpoint: Option<&Bound>,
    ) -> Result<String, Fault> {
        let mut place = self.place(connection, keyed)?;
        let mut probe_rowid = probe_rowid(connection)?;
        if probe_rowid <= 1 || (place.order.is_none() && keyed.table.schema == MAIN) {
            probe_rowid = arm_probe(connection, probe_rowid, place.order.is_none())?;
            // It is not kept, since this transaction may be rolled back.
            place = TablePlace::read(connection, keyed)?;
        }
        let stored = keyed.table.visible_columns().filter(|column| column.generated_from.is_none());
        let columns: Vec<_> = stored.take(MOST_SAMPLED_COLUMNS).map(|column| column.name.clone()).collect();
        let fingerprint = KeyFingerprint {
            samples: take_samples(connection, keyed, &columns, checkpoint)?,
            schema_version: place.schema_version,
            root_page: place.root_page,
            order: place.order,
            probe_rowid,
            columns,
        };
        serde_json::to_string(&fingerprint).map_err(|error| FaultKind::Fatal.fault(error.to_string()))
    }

    fn verify(&mut self, connection: &mut dyn Connection, keyed: &KeyedSource, fingerprint: &str) -> Result<(), Fault> {
        let schema_version = schema_version(connection, keyed)?;
        if self.verified_at == Some(schema_version) {
            return Ok(());
        }
        let stored: KeyFingerprint = serde_json::from_str(fingerprint)
            .map_err(|error| FaultKind::Fatal.fault(format!("the step's records are damaged: {error}")))?;
        let place = self.place(connection, keyed)?;
        if stored.has_other_rows(connection, keyed, &place)? {
            let cause = if keyed.row_key.is_hidden_rowid() {
                "may have had its rowids renumbered by a VACUUM, a restore or a rebuild"
            } else {
                "may have been rebuilt with other rows under its keys"
            };
            let table = keyed.table.sql();
            return Err(FaultKind::Fatal
                .fault(format!("`{table}` {cause}, so the checkpoints may not say which rows are done")));
        }
        self.verified_at = Some(schema_version);
        Ok(())
    }

    /// The samples must stay fresh, and `VACUUM` changes no definition.
    fn is_needed_in_each_batch(&self) -> bool {
        true
    }
}

impl KeyFingerprint {
    /// Whether the source's keys may now name other rows than when this was taken.
    fn has_other_rows(
        &self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        place: &TablePlace,
    ) -> Result<bool, Fault> {
        let is_copied = place.root_page != self.root_page || probe_rowid(connection)? != self.probe_rowid;
        if !is_copied && place.schema_version == self.schema_version {
            return Ok(false);
        }
        let rows = self.compare_samples(connection, keyed)?;
        let changed = rows.iter().filter(|row| row.now.as_ref() != Some(&row.then)).count();
        let gone = rows.iter().filter(|row| row.now.is_none()).count();
        if changed == 0 || (gone == 0 && has_identifying_column(&rows)) {
            return Ok(false);
        }
        if keyed.row_key.is_hidden_rowid() && (is_copied || self.has_compacted_rowids(connection, keyed)?) {
            return Ok(true);
        }
        let is_same_table = self.order.is_some() && place.order == self.order;
        if is_same_table {
            // A migration may have given all the rows new keys, where they stand.
            return Ok(
                gone == rows.len() && connection.exists(&format!("SELECT 1 FROM {}", keyed.table.sql()), params![])?
            );
        }
        Ok(changed * 2 > rows.len())
    }

    /// Each sampled row once. The columns of the key are left out, since a row that is found by them has the same.
    fn compare_samples(&self, connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<Vec<ComparedRow>, Fault> {
        let is_compared =
            |column: &String| keyed.table.column(column).is_some() && !keyed.row_key.names().any(|name| name == column);
        let columns: Vec<_> = self.columns.iter().filter(|column| is_compared(column)).cloned().collect();
        let condition = format!("WHERE {}", keyed.row_key.equals("", |part| format!(":{}", part + 1)));
        let mut rows = Vec::new();
        for (index, SampledRow(key, digests)) in self.samples.iter().enumerate() {
            if self.samples[..index].iter().any(|SampledRow(earlier, _)| earlier == key) {
                continue;
            }
            let then = self.columns.iter().zip(digests).filter(|(column, _)| is_compared(column));
            let now = read_samples(connection, keyed, &columns, &condition, key)?.pop();
            rows.push(ComparedRow {
                then: then.map(|(_, digest)| *digest).collect(),
                now: now.map(|SampledRow(_, now)| now),
            });
        }
        Ok(rows)
    }

    /// Whether the rowids now run from 1 without a gap, to below the old top: a copy into a table made anew.
    fn has_compacted_rowids(&self, connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<bool, Fault> {
        let table = keyed.table.sql();
        let rowid = keyed.row_key.columns("");
        let top: i64 = connection.value(&format!("SELECT coalesce(max({rowid}), 0) FROM {table}"), params![])?;
        let old_top = self.samples.first().and_then(|SampledRow(key, _)| key[0].int());
        if old_top.is_none_or(|old_top| top >= old_top) {
            return Ok(false);
        }
        Ok(connection.value::<i64>(&format!("SELECT count(*) FROM {table}"), params![])? == top)
    }
}

fn schema_version(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<i64, Fault> {
    connection.value(&format!("PRAGMA {}.schema_version", ident(&keyed.table.schema)), params![])
}

/// Whether some column has another value in each of several rows, and still has the same ones.
fn has_identifying_column(rows: &[ComparedRow]) -> bool {
    const FEWEST_ROWS: usize = 4;
    let identifies = |column: usize| {
        let is_unchanged = |row: &ComparedRow| row.now.as_ref().is_some_and(|now| now[column] == row.then[column]);
        let values: HashSet<_> = rows.iter().map(|row| row.then[column]).collect();
        values.len() == rows.len() && rows.iter().all(is_unchanged)
    };
    rows.len() >= FEWEST_ROWS && (0..rows[0].then.len()).any(identifies)
}

impl TablePlace {
    fn read(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<Self, Fault> {
        let master = format!("{}.sqlite_master", ident(&keyed.table.schema));
        let own_row = format!("FROM {master} WHERE type = 'table' AND name = :1");
        // Tables that steps make come and go. The probe's definition is another each time that it is made.
        let names_up_to_probe = format!(
            "SELECT CASE name WHEN 'rowmill_probe' THEN sql ELSE name END FROM {master} \
             WHERE type = 'table' AND (name NOT GLOB 'rowmill_*' OR name = 'rowmill_probe') AND name NOT GLOB 'sqlite_*' \
             AND rowid BETWEEN (SELECT rowid {own_row}) AND (SELECT rowid FROM {master} WHERE name = 'rowmill_probe') \
             ORDER BY rowid"
        );
        let name = params![&*keyed.table.name];
        let names: Vec<Value> = connection.column(&names_up_to_probe, name)?;
        let names: Vec<_> = names.iter().map(Value::to_string).collect();
        Ok(Self {
            schema_version: schema_version(connection, keyed)?,
            root_page: connection.value::<Option<u64>>(&format!("SELECT rootpage {own_row}"), name)?.unwrap_or(0),
            order: if names.is_empty() { None } else { Some(xxh3_64(names.concat().as_bytes())) },
        })
    }
}

/// The rowid of the one row of a table with no index, or 0 if there is none. Whatever renumbers rows makes it 1.
fn probe_rowid(connection: &mut dyn Connection) -> Result<u64, Fault> {
    if !connection.has_table("rowmill_probe")? {
        return Ok(0);
    }
    Ok(connection.value::<Option<u64>>("SELECT rowid FROM rowmill_probe", params![])?.unwrap_or(0))
}

/// Gives the probe a rowid which a renumbering would change, unless its `old_rowid` is one, and returns that. With
/// `is_made_anew`, it becomes the newest table.
fn arm_probe(connection: &mut dyn Connection, old_rowid: u64, is_made_anew: bool) -> Result<u64, Fault> {
    let rowid = if old_rowid > 1 { old_rowid } else { fastrand::u64(2..1 << 40) };
    if is_made_anew {
        let create = format!("CREATE TABLE rowmill_probe (unused_{:x})", fastrand::u32(..));
        connection.execute_all(["DROP TABLE IF EXISTS rowmill_probe", &create])?;
    }
    connection.execute_all(["DELETE FROM rowmill_probe"])?;
    connection.execute("INSERT INTO rowmill_probe (rowid) VALUES (:1)", params![rowid])?;
    Ok(rowid)
}

/// The table's last rows, and then those on either side of the checkpoint, or else its first rows.
fn take_samples(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    columns: &[String],
    checkpoint: Option<&Bound>,
) -> Result<Vec<SampledRow>, Fault> {
    let up = keyed.row_key.order_by("");
    let down = keyed.row_key.reverse_order_by("");
    let mut read = |clauses: String, params: &dyn Params| read_samples(connection, keyed, columns, &clauses, params);
    let mut samples = read(format!("ORDER BY {down} LIMIT 2"), params![])?;
    // Every key order ends with the row key.
    match checkpoint.and_then(|checkpoint| checkpoint.0.last()) {
        Some(rowid) if keyed.row_key.index.is_none() => {
            samples.extend(read(format!("WHERE {up} <= :1 ORDER BY {down} LIMIT 2"), params![rowid.clone()])?);
            samples.extend(read(format!("WHERE {up} > :1 ORDER BY {up} LIMIT 2"), params![rowid.clone()])?);
        }
        _ => samples.extend(read(format!("ORDER BY {up} LIMIT 2"), params![])?),
    }
    Ok(samples)
}

/// `clauses` follow the `FROM`.
fn read_samples(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    columns: &[String],
    clauses: &str,
    params: &dyn Params,
) -> Result<Vec<SampledRow>, Fault> {
    let mut results = vec![keyed.row_key.columns("")];
    for column in columns {
        results.push(Dialect::Sqlite.digest(&[format!("{}.{}", ident(&keyed.table.name), ident(column))]));
    }
    let sql = format!("SELECT {} FROM {} {clauses}", results.join(", "), keyed.table.sql());
    connection.map_rows(&sql, params, |row| {
        let (key, digests) = row.values.split_at(keyed.row_key.parts.len());
        let digests = digests.iter().filter_map(Value::int).map(|digest| digest as u32);
        Ok(SampledRow(key.to_vec(), digests.collect()))
    })
}
