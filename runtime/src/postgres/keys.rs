//! Notices when a source's keys may have come to name other rows: the table, or a column of its key, has been made anew,
//! or that column has been rewritten. The server does not keep the `USING` of a rewrite, so none is taken to be harmless.

use rowmill_compiler::generate::KeyedSource;

use super::connection::PostgresConnection;
use super::text_array;
use crate::base::{Fault, FaultKind};
use crate::db::params;

/// Stored with the step as words in this order, so it is part of the state format. Format 1 has only the first two.
struct Witness<'a> {
    /// The id of `rowmill_step`. A dump and restore changes it, along with all the others.
    records: Option<&'a str>,
    table: Option<&'a str>,
    /// The numbers of the key's columns.
    columns: Option<&'a str>,
    /// The transactions that last altered those columns.
    altered_by: Option<&'a str>,
    file: Option<&'a str>,
}

impl<'a> Witness<'a> {
    fn read(text: &'a str) -> Self {
        let mut words = text.split(' ');
        let [records, table, columns, altered_by, file] = std::array::from_fn(|_| words.next());
        Self { records, table, columns, altered_by, file }
    }
}

pub fn take(link: &mut PostgresConnection, keyed: &KeyedSource) -> Result<String, Fault> {
    Ok(format!("{} {}", without_file(link, keyed)?, file(link, keyed)?))
}

pub fn vouch(link: &mut PostgresConnection, keyed: &KeyedSource, witness: &str) -> Result<(), Fault> {
    let now = without_file(link, keyed)?;
    let (then, now) = (Witness::read(witness), Witness::read(&now));
    if then.records != now.records {
        return Ok(());
    }
    let has_columns = then.columns.is_some();
    let cause = if then.table != now.table {
        "has been replaced by another table"
    } else if has_columns && then.columns != now.columns {
        "has a new column in its key"
    } else if has_columns && then.altered_by != now.altered_by && then.file != Some(&file(link, keyed)?) {
        "has had a column of its key rewritten"
    } else {
        return Ok(());
    };
    let table = keyed.table.sql();
    Err(FaultKind::Fatal.fault(format!("`{table}` {cause}, so the checkpoints may not say which rows are done")))
}

fn without_file(link: &mut PostgresConnection, keyed: &KeyedSource) -> Result<String, Fault> {
    let sql = format!(
        "SELECT concat_ws(' ', (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relname = 'rowmill_step' AND nspname = :2), to_regclass(:1)::oid, \
         string_agg(attnum::text, ',' ORDER BY attnum), string_agg(xmin::text, ',' ORDER BY attnum)) \
         FROM pg_attribute WHERE attrelid = to_regclass(:1) AND attname = ANY ({}::name[])",
        text_array(keyed.key.names().chain(keyed.row_key.names()))
    );
    let schema = link.records.clone();
    Ok(link.as_dyn().rows(&sql, params![keyed.table.sql(), schema])?.concat()[0].text().unwrap_or_default())
}

/// The number of the table's file, or of its oldest partition's. A rewrite makes new files.
fn file(link: &mut PostgresConnection, keyed: &KeyedSource) -> Result<String, Fault> {
    let sql = "SELECT min(pg_relation_filenode(relid)) \
               FROM (SELECT to_regclass(:1) UNION SELECT relid FROM pg_partition_tree(to_regclass(:1))) AS tables (relid)";
    Ok(link.as_dyn().count(sql, params![keyed.table.sql()])?.to_string())
}
