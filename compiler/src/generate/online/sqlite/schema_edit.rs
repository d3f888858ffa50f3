//! Statements that edit SQLite's schema table directly.

use crate::base::quote::string;

pub const EDIT_SCHEMA: &str = "PRAGMA writable_schema = ON";
/// Has a connection forget its edits of the schema, and read the stored one again.
pub const RELOAD_SCHEMA: &str = "PRAGMA writable_schema = RESET";

/// Wraps some edits. The view changes the schema's version, so that every connection reads it again. Dropping it has this
/// one do so at once, and so fails the transaction if the schema is no longer valid.
pub(super) fn edit(statements: impl IntoIterator<Item = String>) -> Vec<String> {
    let before = ["CREATE VIEW rowmill_edit AS SELECT 1", EDIT_SCHEMA].map(str::to_owned);
    let after = [RELOAD_SCHEMA, "DROP VIEW rowmill_edit"].map(str::to_owned);
    before.into_iter().chain(statements).chain(after).collect()
}

/// A trigger may have the name of a table or an index, and has no b-tree.
fn is_named(names: &[&str]) -> String {
    let names: Vec<_> = names.iter().map(|name| string(name)).collect();
    format!("name IN ({}) AND rootpage > 0", names.join(", "))
}

/// Gives each of two objects the other's b-tree.
pub(super) fn exchange(one: &str, other: &str) -> String {
    let both = is_named(&[one, other]);
    format!(
        "UPDATE sqlite_master SET rootpage = (SELECT sum(rootpage) FROM sqlite_master WHERE {both}) - rootpage\nWHERE {both}"
    )
}

pub(super) fn redefine(name: &str, definition: Option<&str>) -> String {
    format!("UPDATE sqlite_master SET sql = {} WHERE {}", text_or_null(definition), is_named(&[name]))
}

/// What a b-tree is to be.
pub(super) struct Declaration<'a> {
    /// `table` or `index`.
    pub kind: &'a str,
    pub name: &'a str,
    pub table: &'a str,
    pub definition: Option<&'a str>,
}

/// Makes the b-tree of one object that of another, which is last in the schema and so follows its table.
pub(super) fn redeclare(old_name: &str, new: &Declaration) -> [String; 2] {
    let old = is_named(&[old_name]);
    let [kind, name, table] = [new.kind, new.name, new.table].map(string);
    [
        format!(
            "INSERT INTO sqlite_master SELECT {kind}, {name}, {table}, rootpage, {}\nFROM sqlite_master WHERE {old}",
            text_or_null(new.definition)
        ),
        format!("DELETE FROM sqlite_master WHERE rowid = (SELECT min(rowid) FROM sqlite_master WHERE {old})"),
    ]
}

fn text_or_null(text: Option<&str>) -> String {
    text.map_or("NULL".to_owned(), string)
}
