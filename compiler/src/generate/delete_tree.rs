//! The statements of `delete with children`. From the batch's rows downwards, each table that others refer to has its
//! rows listed and locked. They are then deleted from the leaves up.

use super::rows_table::refers_to;
use super::{Listing, RowsTable, TempTable};
use crate::catalog::{ForeignKey, Table};

/// A table from which rows are deleted.
pub(crate) struct TreeTable {
    pub table: Table,
    /// Absent if no row is deleted on account of one of its rows. The source's is the batch table.
    pub rows: Option<RowsTable>,
    /// Its foreign keys to tables of the tree, each with the position of that table.
    pub keys: Vec<(usize, ForeignKey)>,
}

pub struct DeleteTree {
    /// One line for each foreign key, indented under its parent.
    pub outline: Vec<String>,
    /// The batch table, and then the others that list rows.
    pub(super) rows_tables: Vec<RowsTable>,
    pub listings: Vec<Listing>,
    /// Whether a table refers to itself, directly or not. The listings must then be repeated until they add no row.
    pub has_cycle: bool,
    /// The statement that lets rows which refer to each other go one at a time.
    pub deferral: Option<&'static str>,
    pub deletes: Vec<String>,
    /// Without such a deferral, a query that deletes from tables which refer to each other, and counts their rows.
    pub joint_delete: Option<String>,
}

impl DeleteTree {
    /// `tables` start with the source, and each follows its parents, as far as cycles allow.
    pub(crate) fn new(tables: &[TreeTable], outline: Vec<String>) -> Self {
        // A foreign key between distributed tables always pairs their distribution columns.
        let on_route = |table: &Table, condition: String| {
            if table.is_colocated_with(&tables[0].table) { table.on_route("", condition) } else { condition }
        };
        let mut listings = Vec::new();
        let mut leaf_deletes = Vec::new();
        let mut has_cycle = false;
        let mut has_cycle_of_tables = false;
        for (position, child) in tables.iter().enumerate() {
            let mut own_listings = Vec::new();
            for (parent_position, key) in &child.keys {
                let parent = &tables[*parent_position];
                let Some(parent_rows) = &parent.rows else { continue };
                has_cycle |= *parent_position >= position;
                has_cycle_of_tables |= *parent_position > position;
                let refers =
                    on_route(&child.table, refers_to(&child.table, key, &parent.table, &parent_rows.table.name));
                match &child.rows {
                    None => leaf_deletes.push(delete(&child.table, &refers)),
                    // Citus takes no recursive query on a local table, so there each round lists one more level.
                    Some(rows) if *parent_position == position && !child.table.is_distributed() => {
                        own_listings.push(descendants(rows, key))
                    }
                    Some(rows) => listings.push(rows.listing(&format!("{refers}\n  AND {}", rows.lacks_row()))),
                }
            }
            listings.extend(own_listings);
        }
        let rows_tables: Vec<_> = tables.iter().filter_map(|table| table.rows.clone()).collect();
        let inner_deletes =
            rows_tables.iter().rev().map(|rows| delete(&rows.of, &on_route(&rows.of, rows.contains_row())));
        let deferral = if has_cycle { tables[0].table.dialect.defer_foreign_keys() } else { None };
        let mut deletes = leaf_deletes;
        let mut joint_delete = None;
        if has_cycle_of_tables && deferral.is_none() {
            joint_delete = Some(as_one_statement(inner_deletes));
        } else {
            deletes.extend(inner_deletes);
        }
        Self { outline, rows_tables, listings, has_cycle, deferral, deletes, joint_delete }
    }

    /// The temporary tables that it needs beside the batch table.
    pub fn temp_tables(&self) -> impl Iterator<Item = &TempTable> {
        self.rows_tables[1..].iter().map(|rows| &rows.table)
    }

    /// What a batch runs once its batch table is filled.
    pub fn statements(&self) -> Vec<String> {
        let listings = self.listings.iter().map(|listing| listing.sql.clone());
        let deletes = self.deletes.iter().chain(&self.joint_delete).cloned();
        listings.chain(self.deferral.map(str::to_owned)).chain(deletes).collect()
    }
}

fn delete(table: &Table, condition: &str) -> String {
    format!("DELETE FROM {}\nWHERE {condition}", table.sql())
}

/// Lists the rows that lead to a listed one through a table's key to itself, at any depth.
fn descendants(rows: &RowsTable, key: &ForeignKey) -> Listing {
    let table = &rows.of;
    let dialect = table.dialect;
    let mut equalities = Vec::new();
    for pair in key.pairs(table, table) {
        let equals = table.column(&pair.parent).map_or("=", |column| column.operator("="));
        equalities.push(format!("below.{} {equals} child.{}", dialect.ident(&pair.parent), dialect.ident(&pair.child)));
    }
    let below = format!(
        "(\n  WITH RECURSIVE below ({}) AS (\n    SELECT {} FROM {}\n    UNION SELECT {} FROM below JOIN {} AS child ON {}\n  )\n  \
         SELECT * FROM below\n) AS found",
        rows.columns(""),
        rows.stored_columns(),
        rows.table.name,
        rows.columns("child."),
        table.sql(),
        equalities.join(" AND ")
    );
    rows.listing(&format!("{}\n  AND {}", rows.row_key.is_in("", &below, &rows.row_key), rows.lacks_row()))
}

/// PostgreSQL checks foreign keys when a statement ends.
fn as_one_statement(deletes: impl Iterator<Item = String>) -> String {
    let mut parts = Vec::new();
    let mut counts = Vec::new();
    for (number, delete) in (1..).zip(deletes) {
        parts.push(format!("deleted_{number} AS (\n{delete}\nRETURNING 1\n)"));
        counts.push(format!("(SELECT count(*) FROM deleted_{number})"));
    }
    format!("WITH {}\nSELECT {}", parts.join(", "), counts.join(" + "))
}
