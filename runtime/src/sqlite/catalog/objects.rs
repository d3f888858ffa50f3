//! Reads the objects of a file's schema, and adds them to the copy in memory.
//!
//! Each `CREATE` takes time for every table that there is already, which for thousands of tables comes to seconds. So the
//! rows of `sqlite_master` are copied as they are, and each table and index is given an empty page, in the format of
//! <https://www.sqlite.org/fileformat2.html#b_tree_pages>.

use std::collections::HashSet;

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::catalog::MAIN;
use rowmill_compiler::dialect::Dialect;
use rusqlite::{Connection, Result, Row};

const PAGE_SIZE: u16 = 512;
const PAGE_COUNT_IN_HEADER: std::ops::Range<usize> = 28..32;
const TABLE_LEAF: u8 = 0x0d;
const INDEX_LEAF: u8 = 0x0a;

/// A row of a file's `sqlite_master`.
pub struct SchemaObject {
    kind: String,
    pub name: String,
    table: String,
    /// Absent for the index of a key.
    definition: Option<String>,
    /// The first byte of its root page, if it has one.
    page_kind: Option<u8>,
}

impl SchemaObject {
    pub fn all_of(file: &Connection) -> Result<Vec<Self>> {
        let read = |row: &Row| {
            let page_kind = if row.get("is_sorted_by_key")? { INDEX_LEAF } else { TABLE_LEAF };
            Ok(Self {
                kind: row.get("type")?,
                name: lossy_text(row, "name")?.unwrap_or_default(),
                table: lossy_text(row, "tbl_name")?.unwrap_or_default(),
                definition: lossy_text(row, "sql")?,
                page_kind: if row.get("has_pages")? { Some(page_kind) } else { None },
            })
        };
        file.prepare(include_str!("objects.sql"))?.query_map([], read)?.collect()
    }

    /// Its module must make a virtual table, along with its shadow tables. Absent for any other object.
    pub fn create_virtual_table(&self, schema: &str) -> Option<String> {
        let rest = self.definition.as_ref()?.strip_prefix("CREATE VIRTUAL TABLE ")?;
        let prefix = if schema == MAIN { String::new() } else { format!("{}.", Dialect::Sqlite.ident(schema)) };
        Some(format!("CREATE VIRTUAL TABLE {prefix}{rest}"))
    }
}

/// Must be called while a schema of the copy is still empty.
pub fn set_page_size(db: &Connection, schema: &str) -> Result<()> {
    db.execute_batch(&format!("PRAGMA {}.page_size = {PAGE_SIZE}", ident(schema)))
}

/// Adds those of some objects that a schema of the copy does not have yet. None may be a virtual table.
pub fn add(db: &mut Connection, schema: &str, objects: &[SchemaObject]) -> Result<()> {
    let master = format!("{}.sqlite_master", ident(schema));
    let existing: HashSet<(String, String)> = db
        .prepare(&format!("SELECT type, name FROM {master}"))?
        .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<_>>()?;
    let objects: Vec<_> =
        objects.iter().filter(|object| !existing.contains(&(object.kind.clone(), object.name.clone()))).collect();
    // A schema that has never been written has no first page.
    db.execute_batch(&format!("PRAGMA {}.user_version = 0", ident(schema)))?;
    let mut root_pages = append_empty_pages(db, schema, objects.iter().filter_map(|object| object.page_kind))?;
    db.execute_batch("PRAGMA writable_schema = ON; BEGIN")?;
    let mut insert = db.prepare(&format!("INSERT INTO {master} VALUES (?, ?, ?, ?, ?)"))?;
    for object in objects {
        let root_page = object.page_kind.and_then(|_| root_pages.next()).unwrap_or(0);
        insert.execute((&object.kind, &object.name, &object.table, root_page, &object.definition))?;
    }
    db.execute_batch(&format!("COMMIT; PRAGMA writable_schema = RESET; SELECT 1 FROM {master} LIMIT 0"))
}

/// Gives their numbers.
fn append_empty_pages(
    db: &mut Connection,
    schema: &str,
    kinds: impl Iterator<Item = u8>,
) -> Result<std::ops::Range<u32>> {
    let mut image = db.serialize(schema)?.to_vec();
    let page_count = |image: &[u8]| (image.len() / usize::from(PAGE_SIZE)) as u32;
    let first = page_count(&image) + 1;
    for kind in kinds {
        let mut page = [0; PAGE_SIZE as usize];
        page[0] = kind;
        // Where its cells begin, which with none is at its end.
        page[5..7].copy_from_slice(&PAGE_SIZE.to_be_bytes());
        image.extend(page);
    }
    let last = page_count(&image);
    image[PAGE_COUNT_IN_HEADER].copy_from_slice(&last.to_be_bytes());
    db.deserialize_read_exact(schema, image.as_slice(), image.len(), false)?;
    Ok(first..last + 1)
}

/// A schema's text need not be UTF-8.
fn lossy_text(row: &Row, column: &str) -> Result<Option<String>> {
    Ok(row.get_ref(column)?.as_bytes().ok().map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}
