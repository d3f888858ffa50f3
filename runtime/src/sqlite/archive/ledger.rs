//! The table in an archive that says whose rows it holds, and up to which batch.
//!
//! Each step that moves rows there has one entry. The source's records name the step's last batch by its id, and so
//! does the entry. The archive commits first, so it is either level with its source or one batch ahead. Anything else
//! means that one of the two files has been restored or replaced. Entries outlive their steps, since they are also how
//! the archive knows its source. All of this is part of the state format.

use rusqlite::{Connection, OptionalExtension, Result, Row};

use crate::records::{MoveBatchId, StepId};

pub const TABLE: &str = "rowmill_archive";
/// Format 1 had the step, its last batch and that batch's copies here, for as long as the step was under way.
pub const FORMAT_1_TABLE: &str = "rowmill_moves";

const CREATE: &str = "CREATE TABLE IF NOT EXISTS rowmill_archive (
  step INTEGER PRIMARY KEY,
  job TEXT NOT NULL,
  source TEXT NOT NULL,
  ticket INTEGER NOT NULL,
  previous INTEGER,
  copies TEXT,
  is_forgotten INTEGER NOT NULL DEFAULT 0,
  undone INTEGER,
  kept TEXT
)";
const SELECT: &str = "SELECT step, job, source, ticket, previous, is_forgotten FROM rowmill_archive";

pub struct Entry {
    pub step: StepId,
    pub job: String,
    /// The database that the rows come from, relative to the archive's folder.
    pub source: String,
    /// The last batch that the archive has.
    pub last_batch: MoveBatchId,
    /// The batch before that, for as long as the last one can be taken back.
    pub previous_batch: Option<MoveBatchId>,
    /// Whether `rowmill forget` has removed the step from the source's records.
    pub is_forgotten: bool,
}

pub struct Format1Entry {
    pub last_batch: MoveBatchId,
    /// What that batch copied, as JSON.
    pub copies: String,
}

impl Entry {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            step: StepId(row.get("step")?),
            job: row.get("job")?,
            source: row.get("source")?,
            last_batch: MoveBatchId(row.get("ticket")?),
            previous_batch: row.get::<_, Option<i64>>("previous")?.map(MoveBatchId),
            is_forgotten: row.get("is_forgotten")?,
        })
    }

    /// Whether the archive fits a source whose last batch is this one.
    pub fn fits(&self, committed: MoveBatchId) -> bool {
        self.last_batch == committed || self.previous_batch == Some(committed)
    }
}

pub fn has_table(db: &Connection, name: &str) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE")?.exists([name])
}

pub fn entries(db: &Connection) -> Result<Vec<Entry>> {
    if !has_table(db, TABLE)? {
        return Ok(Vec::new());
    }
    db.prepare(SELECT)?.query_map([], Entry::read)?.collect()
}

pub fn entry(db: &Connection, step: StepId) -> Result<Option<Entry>> {
    if !has_table(db, TABLE)? {
        return Ok(None);
    }
    db.prepare_cached(&format!("{SELECT} WHERE step = ?"))?.query_row([step.0], Entry::read).optional()
}

pub fn format_1_entry(db: &Connection, step: StepId) -> Result<Option<Format1Entry>> {
    if !has_table(db, FORMAT_1_TABLE)? {
        return Ok(None);
    }
    let read = |row: &Row| Ok(Format1Entry { last_batch: MoveBatchId(row.get("ticket")?), copies: row.get("copies")? });
    db.query_row("SELECT ticket, copies FROM rowmill_moves WHERE step = ?", [step.0], read).optional()
}

/// Gives a step an entry that is level with its source, unless it has one, and takes over what format 1 left.
pub fn add(db: &Connection, step: StepId, job: &str, source: &str, committed: MoveBatchId) -> Result<()> {
    db.execute_batch(CREATE)?;
    let sql = "INSERT INTO rowmill_archive (step, job, source, ticket) VALUES (?, ?, ?, ?) \
               ON CONFLICT (step) DO UPDATE SET source = excluded.source, is_forgotten = 0";
    db.execute(sql, (step.0, job, source, committed.0))?;
    if has_table(db, FORMAT_1_TABLE)? {
        let take_over = "UPDATE rowmill_archive SET ticket = old.ticket, previous = :committed, copies = old.copies \
                         FROM rowmill_moves AS old \
                         WHERE old.step = :step AND rowmill_archive.step = :step AND old.ticket <> :committed";
        db.execute(take_over, rusqlite::named_params! {":step": step.0, ":committed": committed.0})?;
        db.execute("DELETE FROM rowmill_moves WHERE step = ?", [step.0])?;
        if !db.prepare("SELECT 1 FROM rowmill_moves")?.exists([])? {
            db.execute_batch("DROP TABLE rowmill_moves")?;
        }
    }
    Ok(())
}

/// Records the batch `next`. False if the entry is not at the batch `last` before it.
pub fn advance(db: &Connection, step: StepId, last: MoveBatchId, next: MoveBatchId, copies: &str) -> Result<bool> {
    let sql = "UPDATE rowmill_archive SET previous = ticket, ticket = ?3, copies = ?4 WHERE step = ?1 AND ticket = ?2";
    Ok(db.prepare_cached(sql)?.execute((step.0, last.0, next.0, copies))? == 1)
}

/// What the last batch copied, as JSON.
pub fn copies(db: &Connection, step: StepId) -> Result<String> {
    db.query_row("SELECT coalesce(copies, '[]') FROM rowmill_archive WHERE step = ?", [step.0], |row| row.get(0))
}

/// Makes an entry level with its source, with no batch left to take back.
pub fn make_level(db: &Connection, step: StepId, committed: MoveBatchId) -> Result<()> {
    let sql = "UPDATE rowmill_archive SET ticket = ?2, previous = NULL, copies = NULL WHERE step = ?1";
    db.execute(sql, (step.0, committed.0))?;
    Ok(())
}

pub fn mark_forgotten(db: &Connection, step: StepId) -> Result<()> {
    db.execute("UPDATE rowmill_archive SET is_forgotten = 1, previous = NULL, copies = NULL WHERE step = ?", [step.0])?;
    Ok(())
}

/// The copies that are left of the batch at a position, as JSON, if that is the last which an undo has worked on.
pub fn kept_by_undo(db: &Connection, step: StepId, position: i64) -> Result<Option<String>> {
    db.query_row("SELECT kept FROM rowmill_archive WHERE step = ? AND undone = ?", [step.0, position], |row| row.get(0))
        .optional()
}

pub fn set_kept_by_undo(db: &Connection, step: StepId, position: i64, kept: &str) -> Result<()> {
    db.execute("UPDATE rowmill_archive SET undone = ?2, kept = ?3 WHERE step = ?1", (step.0, position, kept))?;
    Ok(())
}
