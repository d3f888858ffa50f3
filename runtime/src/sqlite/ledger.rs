//! The table in an archive that says whose rows it holds, and up to which batch.
//!
//! Each step that moves rows there has one entry. The source's records name the step's last batch by a ticket, and so
//! does the entry. The archive commits first, so it is either level with its source or one batch ahead. Anything else
//! means that one of the two files has been restored or replaced. Entries outlive their steps, since they are also how
//! the archive knows its source. All of this is part of the state format.

use rusqlite::{Connection, OptionalExtension, Result, Row};

pub const TABLE: &str = "rowmill_archive";
/// Format 1 had the step, its last ticket and that batch's copies here, for as long as the step was under way.
pub const FORMAT_1_TABLE: &str = "rowmill_moves";

const CREATE: &str = "CREATE TABLE IF NOT EXISTS rowmill_archive (
  step INTEGER PRIMARY KEY,
  job TEXT NOT NULL,
  source TEXT NOT NULL,
  ticket INTEGER NOT NULL,
  previous INTEGER,
  copies TEXT,
  is_forgotten INTEGER NOT NULL DEFAULT 0
)";

pub struct Entry {
    pub step: i64,
    pub job: String,
    /// The database that the rows come from, relative to the archive's folder.
    pub source: String,
    /// That of the last batch which the archive has; 0 before the first.
    pub ticket: i64,
    /// The ticket before that, for as long as the last batch can be taken back.
    pub previous: Option<i64>,
    /// Whether `rowmill forget` has removed the step from the source's records.
    pub is_forgotten: bool,
}

impl Entry {
    /// Whether the archive fits a source whose last batch has this ticket.
    pub fn fits(&self, committed: i64) -> bool {
        self.ticket == committed || self.previous == Some(committed)
    }
}

pub fn has_table(db: &Connection, name: &str) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE")?.exists([name])
}

const SELECT: &str = "SELECT step, job, source, ticket, previous, is_forgotten FROM rowmill_archive";

fn read(row: &Row) -> Result<Entry> {
    Ok(Entry {
        step: row.get("step")?,
        job: row.get("job")?,
        source: row.get("source")?,
        ticket: row.get("ticket")?,
        previous: row.get("previous")?,
        is_forgotten: row.get("is_forgotten")?,
    })
}

pub fn entries(db: &Connection) -> Result<Vec<Entry>> {
    if !has_table(db, TABLE)? {
        return Ok(Vec::new());
    }
    db.prepare(SELECT)?.query_map([], read)?.collect()
}

pub fn entry(db: &Connection, step: i64) -> Result<Option<Entry>> {
    if !has_table(db, TABLE)? {
        return Ok(None);
    }
    db.prepare_cached(&format!("{SELECT} WHERE step = ?"))?.query_row([step], read).optional()
}

/// The ticket and the copies that format 1 has for a step.
pub fn format_1_entry(db: &Connection, step: i64) -> Result<Option<(i64, String)>> {
    if !has_table(db, FORMAT_1_TABLE)? {
        return Ok(None);
    }
    let sql = "SELECT ticket, copies FROM rowmill_moves WHERE step = ?";
    db.query_row(sql, [step], |row| Ok((row.get(0)?, row.get(1)?))).optional()
}

/// Gives a step an entry that is level with its source, unless it has one, and takes over what format 1 left.
pub fn enter(db: &Connection, step: i64, job: &str, source: &str, committed: i64) -> Result<()> {
    db.execute_batch(CREATE)?;
    let sql = "INSERT INTO rowmill_archive (step, job, source, ticket) VALUES (?, ?, ?, ?) \
               ON CONFLICT (step) DO UPDATE SET source = excluded.source, is_forgotten = 0";
    db.execute(sql, (step, job, source, committed))?;
    if has_table(db, FORMAT_1_TABLE)? {
        let take_over = "UPDATE rowmill_archive SET ticket = old.ticket, previous = :committed, copies = old.copies \
                         FROM rowmill_moves AS old \
                         WHERE old.step = :step AND rowmill_archive.step = :step AND old.ticket <> :committed";
        db.execute(take_over, rusqlite::named_params! {":step": step, ":committed": committed})?;
        db.execute("DELETE FROM rowmill_moves WHERE step = ?", [step])?;
        if !db.prepare("SELECT 1 FROM rowmill_moves")?.exists([])? {
            db.execute_batch("DROP TABLE rowmill_moves")?;
        }
    }
    Ok(())
}

/// Records a batch. False if the entry is not at the batch before it.
pub fn advance(db: &Connection, step: i64, last: i64, next: i64, copies: &str) -> Result<bool> {
    let sql = "UPDATE rowmill_archive SET previous = ticket, ticket = ?3, copies = ?4 WHERE step = ?1 AND ticket = ?2";
    Ok(db.prepare_cached(sql)?.execute((step, last, next, copies))? == 1)
}

/// What the last batch copied, as JSON.
pub fn copies(db: &Connection, step: i64) -> Result<String> {
    db.query_row("SELECT coalesce(copies, '[]') FROM rowmill_archive WHERE step = ?", [step], |row| row.get(0))
}

/// Makes an entry level with its source, with no batch left to take back.
pub fn level(db: &Connection, step: i64, committed: i64) -> Result<()> {
    let sql = "UPDATE rowmill_archive SET ticket = ?2, previous = NULL, copies = NULL WHERE step = ?1";
    db.execute(sql, (step, committed)).map(drop)
}

pub fn forget(db: &Connection, step: i64) -> Result<()> {
    let sql = "UPDATE rowmill_archive SET is_forgotten = 1, previous = NULL, copies = NULL WHERE step = ?";
    db.execute(sql, [step]).map(drop)
}
