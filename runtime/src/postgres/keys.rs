//! Notices when a source's keys may have come to name other rows: the table, or a column of its key, has been made anew,
//! or that column has been rewritten. The server does not keep the `USING` of a rewrite, so none is taken to be harmless.

use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::KeyedSource;

use super::literal::text_array;
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};
use crate::engine::KeyVerifier;

pub struct PostgresKeyVerifier {
    pub records_schema: String,
}

/// Stored with the step as words in this order, so it is part of the state format. Format 1 has only the first two.
struct KeyFingerprint<'a> {
    /// The id of `rowmill_step`. A dump and restore changes it, along with all the others.
    records: Option<&'a str>,
    table: Option<&'a str>,
    /// The numbers of the key's columns.
    columns: Option<&'a str>,
    /// The transactions that last altered those columns.
    altered_by: Option<&'a str>,
    /// See [`file_number`].
    file: Option<&'a str>,
}

impl<'a> KeyFingerprint<'a> {
    fn parse(text: &'a str) -> Self {
        let mut words = text.split(' ');
        Self {
            records: words.next(),
            table: words.next(),
            columns: words.next(),
            altered_by: words.next(),
            file: words.next(),
        }
    }
}

impl PostgresKeyVerifier {
    /// All the words but the last, which is costly for a table with many partitions.
    fn fingerprint_without_file(&self, connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<String, Fault> {
        let sql = format!(
            "SELECT concat_ws(' ', (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relname = 'rowmill_step' AND nspname = :2), to_regclass(:1)::oid, \
             coalesce(string_agg(attnum::text, ',' ORDER BY attnum), '-'), \
             coalesce(string_agg(xmin::text, ',' ORDER BY attnum), '-')) \
             FROM pg_attribute WHERE attrelid = to_regclass(:1) AND attnum > 0 AND attname = ANY ({}::name[])",
            text_array(keyed.key.names().chain(keyed.row_key.names()))
        );
        connection.value(&sql, params![keyed.table.sql(), &*self.records_schema])
    }
}

impl KeyVerifier for PostgresKeyVerifier {
    fn fingerprint(
        &mut self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        _checkpoint: Option<&Bound>,
    ) -> Result<String, Fault> {
        Ok(format!("{} {}", self.fingerprint_without_file(connection, keyed)?, file_number(connection, keyed)?))
    }

    fn verify(&mut self, connection: &mut dyn Connection, keyed: &KeyedSource, fingerprint: &str) -> Result<(), Fault> {
        let then = KeyFingerprint::parse(fingerprint);
        let now = self.fingerprint_without_file(connection, keyed)?;
        let now = KeyFingerprint::parse(&now);
        if then.records != now.records {
            return Ok(());
        }
        let has_columns = then.columns.is_some();
        let cause = if then.table != now.table {
            "has been replaced by another table"
        } else if has_columns && then.columns != now.columns {
            "has a new column in its key"
        } else if has_columns
            && then.altered_by != now.altered_by
            && then.file != Some(&file_number(connection, keyed)?)
        {
            "has had a column of its key rewritten"
        } else {
            return Ok(());
        };
        let table = keyed.table.sql();
        Err(FaultKind::Fatal.fault(format!("`{table}` {cause}, so the checkpoints may not say which rows are done")))
    }

    fn is_needed_in_each_batch(&self) -> bool {
        false
    }
}

/// The number of the table's file, or of its oldest partition's, or else 0. A rewrite makes new files.
fn file_number(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<String, Fault> {
    let sql = "SELECT coalesce(min(pg_relation_filenode(relid)), 0) \
               FROM (SELECT to_regclass(:1) UNION SELECT relid FROM pg_partition_tree(to_regclass(:1))) AS tables (relid)";
    connection.value(sql, params![keyed.table.sql()])
}
