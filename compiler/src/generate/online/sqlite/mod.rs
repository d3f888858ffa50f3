//! Online changes on SQLite. They rest on two facts of its file format. The schema is a table that says which b-tree holds
//! what, so b-trees can change places at once. And an index is the same b-tree as a `WITHOUT ROWID` table of its entries,
//! so it can be filled or emptied in order, in batches. The file passes `integrity_check` at every commit.

mod capture;
mod changes;
mod index_tree;
mod schema_edit;

pub(crate) use self::changes::{add_column, bare_definition, create_index, drop_index, drop_table, rebuild};
pub use self::index_tree::IndexTree;
pub use self::schema_edit::{EDIT_SCHEMA, RELOAD_SCHEMA};
