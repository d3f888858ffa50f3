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

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Params, params};
use crate::engine::KeyVerifier;

const MOST_SAMPLED_COLUMNS: usize = 32;

#[derive(Default)]
pub struct SqliteKeyVerifier {
    /// The schema version under which the source's keys were last seen to be sound.
    verified_at: Option<i64>,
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
    columns: Vec<String>,
    /// The first is the table's last row.
    samples: Vec<SampledRow>,
}

/// The key of a row, and a digest of each of its columns. It is stored as a JSON array of the two.
#[derive(Serialize, Deserialize)]
struct SampledRow(Vec<Value>, Vec<u32>);

impl KeyVerifier for SqliteKeyVerifier {
    fn fingerprint(
        &mut self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        checkpoint: Option<&Bound>,
    ) -> Result<String, Fault> {
        let probe_rowid = arm_probe(connection)?;
        let stored = keyed.table.visible_columns().filter(|column| column.generated_from.is_none());
        let columns: Vec<_> = stored.take(MOST_SAMPLED_COLUMNS).map(|column| column.name.clone()).collect();
        let fingerprint = KeyFingerprint {
            samples: take_samples(connection, keyed, &columns, checkpoint)?,
            schema_version: schema_version(connection, keyed)?,
            root_page: root_page(connection, keyed)?,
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
        if stored.has_other_rows(connection, keyed, schema_version)? {
            let cause = if has_hidden_rowid(keyed) {
                "has been rebuilt, or a VACUUM or a restore has renumbered its rowids"
            } else {
                "has been rebuilt with other rows under its keys"
            };
            let table = keyed.table.sql();
            return Err(FaultKind::Fatal
                .fault(format!("`{table}` {cause}, so the checkpoints no longer say which rows are done")));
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
    /// Whether the source's keys now name other rows than when this was taken.
    fn has_other_rows(
        &self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        schema_version: i64,
    ) -> Result<bool, Fault> {
        let is_rewritten =
            root_page(connection, keyed)? != self.root_page || probe_rowid(connection)? != self.probe_rowid;
        if !is_rewritten && schema_version == self.schema_version {
            return Ok(false);
        }
        let changed = self.count_changed_samples(connection, keyed)?;
        if changed == 0 {
            return Ok(false);
        }
        let is_renumbered =
            has_hidden_rowid(keyed) && (is_rewritten || self.has_compacted_rowids(connection, keyed)?);
        Ok(is_renumbered || changed * 2 > self.samples.len())
    }

    /// The samples that are gone, or differ in a column that the table still has.
    fn count_changed_samples(&self, connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<usize, Fault> {
        let is_kept = |column: &String| keyed.table.column(column).is_some();
        let kept_columns: Vec<_> = self.columns.iter().filter(|column| is_kept(column)).cloned().collect();
        let condition = format!("WHERE {}", keyed.row_key.equals("", |part| format!(":{}", part + 1)));
        let mut changed = 0;
        for SampledRow(key, digests) in &self.samples {
            let then = self.columns.iter().zip(digests).filter(|(column, _)| is_kept(column)).map(|(_, digest)| digest);
            let now = read_samples(connection, keyed, &kept_columns, &condition, key)?.pop();
            if now.is_none_or(|SampledRow(_, now)| !then.eq(&now)) {
                changed += 1;
            }
        }
        Ok(changed)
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

fn has_hidden_rowid(keyed: &KeyedSource) -> bool {
    keyed.row_key.index.is_none() && keyed.row_key.parts[0].column.hidden
}

fn schema_version(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<i64, Fault> {
    connection.value(&format!("PRAGMA {}.schema_version", ident(&keyed.table.schema)), params![])
}

/// It is 0 for a virtual table, and for one that is gone.
fn root_page(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<u64, Fault> {
    let sql =
        format!("SELECT rootpage FROM {}.sqlite_master WHERE type = 'table' AND name = :1", ident(&keyed.table.schema));
    Ok(connection.value::<Option<u64>>(&sql, params![&*keyed.table.name])?.unwrap_or(0))
}

/// The rowid of the one row of a table with no index, or 0 if there is none. Whatever renumbers rows makes it 1.
fn probe_rowid(connection: &mut dyn Connection) -> Result<u64, Fault> {
    if !connection.has_table("rowmill_probe")? {
        return Ok(0);
    }
    Ok(connection.value::<Option<u64>>("SELECT rowid FROM rowmill_probe", params![])?.unwrap_or(0))
}

/// Makes sure that the probe has a rowid which a renumbering would change, and gives it.
fn arm_probe(connection: &mut dyn Connection) -> Result<u64, Fault> {
    let rowid = probe_rowid(connection)?;
    if rowid > 1 {
        return Ok(rowid);
    }
    let rowid = fastrand::u64(2..1 << 40);
    connection.execute_all(["CREATE TABLE IF NOT EXISTS rowmill_probe (unused)", "DELETE FROM rowmill_probe"])?;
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
