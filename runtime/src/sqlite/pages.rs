//! Finds evenly spread keys in the interior pages of a b-tree, which are a few thousandths of it.
//!
//! Pages are read from the main file through SQLite's own handle. What is still in the WAL is not seen, and a page
//! may be stale. That can only make chunks uneven: any keys at all, once sorted, cut a table without gap or overlap.
//! The format is that of <https://www.sqlite.org/fileformat2.html>.

#![expect(unsafe_code, reason = "it reads pages through SQLite's own file handle")]

use std::collections::HashSet;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::KeyedSource;
use rusqlite::{Connection, OptionalExtension, ffi};

use crate::base::Fault;
use crate::engine::Spacing;

/// The first byte of an interior page of an index, and of a table with rowids.
const INTERIOR_INDEX_PAGE: u8 = 2;
const INTERIOR_TABLE_PAGE: u8 = 5;
/// Offsets in the header of an interior page.
const CELL_COUNT_AT: usize = 3;
const RIGHTMOST_CHILD_AT: usize = 8;
const CELL_POINTERS_AT: usize = 12;
/// Each interior cell starts with the number of its left child's page.
const CHILD_POINTER_BYTES: usize = 4;
/// Stale pages may form a cycle.
const MOST_DEPTH: usize = 20;

/// `db` has the table's file as its main one, and a read transaction open, which keeps the file handle alive.
pub fn split_points(db: &Connection, keyed: &KeyedSource, spacing: Spacing) -> Result<Option<Vec<Bound>>, Fault> {
    let Some(tree) = BTree::open(db, keyed)? else { return Ok(None) };
    let Some(mut keys) = tree.split_points(spacing) else { return Ok(None) };
    keys.retain(|key| has_no_forbidden_null(keyed, key));
    Ok(Some(keys))
}

/// About how many leaves the key's b-tree has, from one path through it. `db` is as for [`split_points`].
pub fn estimate(db: &Connection, keyed: &KeyedSource) -> Result<u64, Fault> {
    match BTree::open(db, keyed)?.and_then(|tree| tree.estimate_leaves()) {
        Some(leaves) => Ok(leaves),
        // The table may be all in the WAL, and is no bigger than its database.
        None => Ok(db.query_row("PRAGMA page_count", [], |row| row.get::<_, u32>(0))?.into()),
    }
}

/// A stale page may belong to another index by now.
fn has_no_forbidden_null(keyed: &KeyedSource, key: &Bound) -> bool {
    keyed.key.parts.iter().zip(&key.0).all(|(part, value)| !part.column.not_null || *value != Value::Null)
}

/// Its methods give `None` for anything that is not as the format says.
struct BTree {
    file: *mut ffi::sqlite3_file,
    root: u32,
    page_bytes: usize,
    interior_page_type: u8,
    key_columns: usize,
}

impl BTree {
    /// Absent if the key has no b-tree that can be read here.
    fn open(db: &Connection, keyed: &KeyedSource) -> Result<Option<Self>, Fault> {
        // The primary key of a WITHOUT ROWID table is the table itself.
        let sql = "SELECT rootpage FROM sqlite_master WHERE name IN (?, ?) AND type <> 'trigger' ORDER BY type";
        let root = db.query_row(sql, (&keyed.table.name, &keyed.key.index), |row| row.get(0)).optional()?.unwrap_or(0);
        let page_bytes = db.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0))? as usize;
        let is_utf8 = db.query_row("PRAGMA encoding", [], |row| row.get::<_, String>(0))? == "UTF-8";
        let is_index = keyed.key.index.is_some();
        if root == 0 || (is_index && !is_utf8) {
            return Ok(None);
        }
        let Some(file) = main_file(db) else { return Ok(None) };
        let interior_page_type = if is_index { INTERIOR_INDEX_PAGE } else { INTERIOR_TABLE_PAGE };
        Ok(Some(Self { file, root, page_bytes, interior_page_type, key_columns: keyed.key.parts.len() }))
    }

    fn split_points(&self, spacing: Spacing) -> Option<Vec<Bound>> {
        let depth = self.interior_levels()?;
        if depth == 0 {
            return None;
        }
        let mut leaves = 1;
        self.visit(self.root, depth, &mut HashSet::new(), &mut |_| leaves += 1)?;
        let leaves_per_chunk = spacing(leaves)?;
        let mut keys = Vec::new();
        let mut leaves_since_key = 0;
        self.visit(self.root, depth, &mut HashSet::new(), &mut |cell| {
            leaves_since_key += 1;
            if leaves_since_key >= leaves_per_chunk
                && let Some(key) = self.key(cell)
            {
                keys.push(key);
                leaves_since_key = 0;
            }
        })?;
        Some(keys)
    }

    fn estimate_leaves(&self) -> Option<u64> {
        let mut leaves: u64 = 1;
        let mut page = self.read_page(self.root)?;
        for _ in 0..self.interior_levels()? {
            let cells = cell_offsets(&page)?;
            leaves = leaves.saturating_mul(cells.len() as u64 + 1);
            page = self.read_page(u32_at(&page, *cells.get(cells.len() / 2)?)?)?;
        }
        Some(leaves)
    }

    /// Every leaf is at the same depth, so the path to the first one shows it.
    fn interior_levels(&self) -> Option<usize> {
        let mut levels = 0;
        let mut page = self.read_page(self.root)?;
        while page[0] == self.interior_page_type && levels < MOST_DEPTH {
            let first_cell = *cell_offsets(&page)?.first()?;
            page = self.read_page(u32_at(&page, first_cell)?)?;
            levels += 1;
        }
        Some(levels)
    }

    /// Hands over each interior cell in key order, without its child pointer. One leaf lies between each and the next.
    fn visit(&self, number: u32, depth: usize, seen: &mut HashSet<u32>, each: &mut dyn FnMut(&[u8])) -> Option<()> {
        if depth == 0 {
            return Some(());
        }
        let page = self.read_page(number)?;
        if page[0] != self.interior_page_type || !seen.insert(number) {
            return None;
        }
        for cell in cell_offsets(&page)? {
            self.visit(u32_at(&page, cell)?, depth - 1, seen, each)?;
            each(&page[cell + CHILD_POINTER_BYTES..]);
        }
        self.visit(u32_at(&page, RIGHTMOST_CHILD_AT)?, depth - 1, seen, each)
    }

    /// Pages are numbered from 1.
    fn read_page(&self, number: u32) -> Option<Vec<u8>> {
        let mut page = vec![0; self.page_bytes];
        let offset = i64::from(number.checked_sub(1)?) * self.page_bytes as i64;
        // SAFETY: the handle is null or that of an open file, and so is its table of methods.
        let read = unsafe { self.file.as_ref()?.pMethods.as_ref() }?.xRead?;
        // SAFETY: the file is open, and the buffer has the length that is asked for.
        let code = unsafe { read(self.file, page.as_mut_ptr().cast(), self.page_bytes as i32, offset) };
        if code == ffi::SQLITE_OK { Some(page) } else { None }
    }

    /// A table's cell holds a rowid. An index's holds the length of a record, and then the record.
    fn key(&self, mut cell: &[u8]) -> Option<Bound> {
        if self.interior_page_type == INTERIOR_TABLE_PAGE {
            return Some(Bound(vec![Value::Int(take_varint(&mut cell)? as i64)]));
        }
        let record_bytes = take_varint(&mut cell)? as usize;
        let record = cell.get(..self.bytes_on_page(record_bytes))?;
        let mut header = record;
        let header_bytes = take_varint(&mut header)? as usize;
        let mut body = record.get(header_bytes..)?;
        let mut values = Vec::new();
        for _ in 0..self.key_columns {
            let serial_type = take_varint(&mut header)?;
            values.push(take_value(serial_type, &mut body)?);
        }
        Some(Bound(values))
    }

    /// How much of an index record is sure to be in its cell. A long one goes on in an overflow page.
    fn bytes_on_page(&self, record_bytes: usize) -> usize {
        // The format's formulas, for a page with the most bytes reserved that it can have.
        let usable_bytes = self.page_bytes - 255;
        let most = (usable_bytes - 12) * 64 / 255 - 23;
        let least = (usable_bytes - 12) * 32 / 255 - 23;
        if record_bytes <= most { record_bytes } else { least }
    }
}

fn main_file(db: &Connection) -> Option<*mut ffi::sqlite3_file> {
    let mut file = std::ptr::null_mut::<ffi::sqlite3_file>();
    let destination = (&raw mut file).cast();
    // SAFETY: the connection is open, and this request stores one pointer.
    let code = unsafe {
        ffi::sqlite3_file_control(db.handle(), c"main".as_ptr(), ffi::SQLITE_FCNTL_FILE_POINTER, destination)
    };
    if code == ffi::SQLITE_OK { Some(file) } else { None }
}

fn u16_at(page: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*page.get(offset..)?.first_chunk()?))
}

fn u32_at(page: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*page.get(offset..)?.first_chunk()?))
}

fn cell_offsets(page: &[u8]) -> Option<Vec<usize>> {
    let cells = usize::from(u16_at(page, CELL_COUNT_AT)?);
    (0..cells).map(|cell| u16_at(page, CELL_POINTERS_AT + 2 * cell).map(usize::from)).collect()
}

/// Up to eight bytes give seven bits each, for as long as their high bit is set, and a ninth gives all eight.
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = value << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some(value << 8 | u64::from(*bytes.split_off_first()?))
}

/// Takes the next value from the body of a record. The serial type gives its type and its length.
fn take_value(serial_type: u64, body: &mut &[u8]) -> Option<Value> {
    let value = match serial_type {
        0 => Value::Null,
        1..=4 => Value::Int(take_integer(serial_type as usize, body)?),
        5 => Value::Int(take_integer(6, body)?),
        6 => Value::Int(take_integer(8, body)?),
        7 => {
            let bits = take_integer(8, body)? as u64;
            // SQLite stores no NaN.
            if f64::from_bits(bits).is_nan() {
                return None;
            }
            Value::Real(bits)
        }
        8 => Value::Int(0),
        9 => Value::Int(1),
        10 | 11 => return None,
        12.. => {
            let length = (serial_type - 12) / 2;
            let bytes = body.split_off(..length as usize)?.to_vec();
            if serial_type.is_multiple_of(2) { Value::Blob(bytes) } else { Value::Text(bytes) }
        }
    };
    Some(value)
}

/// A big-endian integer in two's complement.
fn take_integer(length: usize, body: &mut &[u8]) -> Option<i64> {
    let bytes = body.split_off(..length)?;
    let is_negative = *bytes.first()? >= 0x80;
    let mut int = if is_negative { -1 } else { 0 };
    for &byte in bytes {
        int = int << 8 | i64::from(byte);
    }
    Some(int)
}
