//! Finds evenly spread keys in the interior pages of a b-tree, which are a few thousandths of it.
//!
//! Pages are read from the main file through SQLite's own handle. What is still in the WAL is not seen, and a page
//! may be stale. That can only make chunks uneven: any keys at all, once sorted, cut a table without gap or overlap.
//! The format is that of <https://www.sqlite.org/fileformat2.html>.

use std::collections::HashSet;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::KeyedSource;
use rusqlite::{OptionalExtension, ffi};

use crate::base::Fault;
use crate::engine::Spacing;

const INTERIOR_INDEX: u8 = 2;
const INTERIOR_TABLE: u8 = 5;
const DEEPEST: usize = 20;

struct Tree {
    file: *mut ffi::sqlite3_file,
    page_bytes: usize,
    kind: u8,
    /// The values in a key.
    width: usize,
}

/// `db` has the table's file as its main one, and a read transaction open, which keeps the file handle alive.
pub fn split_points(
    db: &rusqlite::Connection,
    keyed: &KeyedSource,
    spacing: Spacing,
) -> Result<Option<Vec<Bound>>, Fault> {
    // The primary key of a WITHOUT ROWID table is the table itself.
    let sql = "SELECT rootpage FROM sqlite_master WHERE name IN (?, ?) AND type <> 'trigger' ORDER BY type";
    let root: Option<u32> = db.query_row(sql, (&keyed.table.name, &keyed.key.index), |row| row.get(0)).optional()?;
    let root = root.unwrap_or_default();
    let page_bytes = db.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0))? as usize;
    let is_utf8 = db.query_row("PRAGMA encoding", [], |row| row.get::<_, String>(0))? == "UTF-8";
    let mut file = std::ptr::null_mut::<ffi::sqlite3_file>();
    // SAFETY: the connection is open, and this request stores one pointer.
    let code = unsafe {
        ffi::sqlite3_file_control(db.handle(), c"main".as_ptr(), ffi::SQLITE_FCNTL_FILE_POINTER, (&raw mut file).cast())
    };
    if code != ffi::SQLITE_OK || root == 0 || (keyed.key.index.is_some() && !is_utf8) {
        return Ok(None);
    }
    let tree = Tree {
        file,
        page_bytes,
        kind: if keyed.key.index.is_some() { INTERIOR_INDEX } else { INTERIOR_TABLE },
        width: keyed.key.parts.len(),
    };
    let is_sound = |bound: &Bound| {
        keyed.key.parts.iter().zip(&bound.0).all(|(part, value)| !part.column.not_null || *value != Value::Null)
    };
    Ok(tree.split_points(root, spacing).map(|places| places.into_iter().filter(is_sound).collect()))
}

impl Tree {
    fn split_points(&self, root: u32, spacing: Spacing) -> Option<Vec<Bound>> {
        let mut depth = 0;
        let mut page = self.read(root)?;
        while page[0] == self.kind && depth < DEEPEST {
            let first = *cells(&page)?.first()?;
            (page, depth) = (self.read(number(&page, first)?)?, depth + 1);
        }
        let mut leaves = 1;
        self.visit(root, depth, &mut HashSet::new(), &mut |_| leaves += 1)?;
        let (every, mut passed, mut places) = (spacing(leaves)?, 0, Vec::new());
        self.visit(root, depth, &mut HashSet::new(), &mut |cell| {
            passed += 1;
            if let Some(place) = (passed >= every).then(|| self.key(cell)).flatten() {
                places.push(place);
                passed = 0;
            }
        })?;
        (depth > 0).then_some(places)
    }

    /// Hands over each interior cell in key order. One leaf lies between each and the next.
    fn visit(&self, page: u32, depth: usize, seen: &mut HashSet<u32>, each: &mut dyn FnMut(&[u8])) -> Option<()> {
        if depth == 0 {
            return Some(());
        }
        let page = self.read(page).filter(|bytes| bytes[0] == self.kind && seen.insert(page))?;
        for cell in cells(&page)? {
            self.visit(number(&page, cell)?, depth - 1, seen, each)?;
            each(&page[cell + 4..]);
        }
        self.visit(number(&page, 8)?, depth - 1, seen, each)
    }

    fn read(&self, page: u32) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.page_bytes];
        let offset = i64::from(page.checked_sub(1)?) * self.page_bytes as i64;
        // SAFETY: the handle is that of an open file, and the buffer has the length that is asked for.
        let code = unsafe {
            self.file.as_ref()?.pMethods.as_ref()?.xRead?(
                self.file,
                bytes.as_mut_ptr().cast(),
                self.page_bytes as i32,
                offset,
            )
        };
        (code == ffi::SQLITE_OK).then_some(bytes)
    }

    fn key(&self, mut cell: &[u8]) -> Option<Bound> {
        let first = varint(&mut cell)?;
        if self.kind == INTERIOR_TABLE {
            return Some(Bound(vec![Value::Int(first as i64)]));
        }
        // A longer record goes on in another page, and this much of it is sure to be here.
        let here = if first as usize <= (self.page_bytes - 267) * 64 / 255 - 23 {
            first as usize
        } else {
            (self.page_bytes - 267) * 32 / 255 - 23
        };
        let record = cell.get(..here)?;
        let mut header = record;
        let mut body = record.get(varint(&mut header)? as usize..)?;
        (0..self.width).map(|_| value(varint(&mut header)?, &mut body)).collect::<Option<_>>().map(Bound)
    }
}

fn number(page: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*page.get(at..)?.first_chunk()?))
}

/// The offset of each cell.
fn cells(page: &[u8]) -> Option<Vec<usize>> {
    let short = |at: usize| Some(usize::from(u16::from_be_bytes(*page.get(at..)?.first_chunk()?)));
    (0..short(3)?).map(|cell| short(12 + 2 * cell)).collect()
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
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

fn value(serial_type: u64, body: &mut &[u8]) -> Option<Value> {
    let length = [0, 1, 2, 3, 4, 6, 8, 8, 0, 0]
        .get(serial_type as usize)
        .copied()
        .or(serial_type.checked_sub(12).map(|length| length / 2))?;
    let bytes = body.split_off(..length as usize)?;
    let signed = || bytes.iter().fold(i64::from(bytes[0] as i8 >> 7), |int, byte| int << 8 | i64::from(*byte));
    Some(match serial_type {
        0 => Value::Null,
        1..=6 => Value::Int(signed()),
        7 => Value::Real(Some(signed() as u64).filter(|bits| !f64::from_bits(*bits).is_nan())?),
        8 | 9 => Value::Int(serial_type as i64 - 8),
        _ if serial_type.is_multiple_of(2) => Value::Blob(bytes.to_vec()),
        _ => Value::Text(bytes.to_vec()),
    })
}
