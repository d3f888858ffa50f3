//! PostgreSQL's `ctid`, which gives a row's page and its place on that page. It orders and names the rows of any table,
//! but only until a row is updated or the table is rewritten.

use super::{Bound, Key};
use crate::catalog::{Column, Table};
use crate::dialect::Dialect;

const POSITION: &str = "ctid";
/// It tells apart the partitions or child tables, each of which has its own pages.
const TABLE_ID: &str = "tableoid";
/// The transaction that wrote the row.
const VERSION: &str = "xmin";

fn system_column(name: &str) -> Column {
    let declared_type = match name {
        POSITION => "tid",
        TABLE_ID => "oid",
        _ => "xid",
    };
    Column {
        name: name.to_owned(),
        declared_type: declared_type.to_owned(),
        hidden: true,
        not_null: true,
        ..Column::default()
    }
}

impl Key {
    /// The order in which a table is stored. Rows of different partitions may share a place in it.
    pub(crate) fn of_storage(table: &Table) -> Self {
        Self::of_columns(table, &[&system_column(POSITION)])
    }

    /// What names the rows of a table that has no key. It adds the columns that this needs to the table.
    pub(crate) fn of_stored_rows(table: &mut Table) -> Self {
        let [position, table_id, version] = [POSITION, TABLE_ID, VERSION].map(system_column);
        let key = if table.has_child_tables || !table.partitioned_by.is_empty() {
            Self::of_columns(table, &[&position, &table_id])
        } else {
            Self::of_columns(table, &[&position])
        };
        table.columns.extend([position, table_id, version]);
        key
    }

    /// Whether it goes by where rows are stored, so that an update gives a row another key.
    pub fn is_by_storage(&self) -> bool {
        let first = &self.parts[0].column;
        self.dialect == Dialect::Postgres && first.hidden && first.name == POSITION
    }

    /// The same key in a table of rowmill's own, where no column can have the name of a system column.
    pub(crate) fn as_stored(&self) -> Self {
        let mut key = self.clone();
        for part in &mut key.parts {
            part.column.name = part.column.stored_name(self.dialect);
        }
        key
    }
}

impl Bound {
    /// The position that comes before all the rows of a page, which is counted from 0.
    pub fn before_page(page: u64) -> Self {
        Self(vec![format!("({page},0)").into()])
    }

    /// The page of a position in the order of storage.
    pub fn page(&self) -> Option<u64> {
        self.0[0].text()?.strip_prefix('(')?.split(',').next()?.parse().ok()
    }
}
