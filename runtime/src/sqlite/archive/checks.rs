//! Whether a file is the archive that a step may move rows to. Each check gives the refusal, if there is one.

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::base::quote::ident;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Key;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{Move, MovedTable};

use super::ledger::{self, Entry};
use super::{Archive, copies, refusals};
use crate::base::{Error, Fault};
use crate::db::Connection;
use crate::engine::MovingStep;
use crate::records::MoveBatchId;
use crate::records::format::Format;
use crate::records::steps::{self, StepRecord};
use crate::sqlite::files;
use crate::sqlite::values::to_value;

/// Says why a step may not move rows here. It changes nothing.
pub fn of_step(
    archive: &mut Archive,
    source: &mut dyn Connection,
    action: &Move,
    step: &MovingStep,
) -> Result<Option<Diagnostic>, Fault> {
    if !archive.exists() {
        return Ok(if step.has_moved_rows { Some(refusals::gone(&archive.path)) } else { None });
    }
    // Read before the source's records, which another job writes before it has an entry.
    let entries = ledger::entries(archive.db()?)?;
    for entry in entries.iter().filter(|entry| entry.step != step.record.id) {
        if let Some(refusal) = of_other_entry(archive, source, entry, step.may_share)? {
            return Ok(Some(refusal));
        }
    }
    if let Some(entry) = entries.iter().find(|entry| entry.step == step.record.id) {
        return Ok(of_own_entry(archive, entry, step));
    }
    let has_forgotten_runs = entries.iter().any(|entry| entry.is_forgotten && !archive.is_of_other_database(entry));
    // The last batch of a step that was killed is rightly in both files, until it is taken back.
    let has_open_batch = entries.iter().any(|entry| entry.previous_batch.is_some());
    if has_forgotten_runs && !has_open_batch && source_has_last_archived_row(archive, source, &action.tables[0])? {
        return Ok(Some(refusals::restored_source(&archive.path, step.job)));
    }
    if step.has_moved_rows && !fits_format_1(archive, source, action, step.record)? {
        return Ok(Some(refusals::another_file(&archive.path)));
    }
    Ok(None)
}

fn of_own_entry(archive: &Archive, entry: &Entry, step: &MovingStep) -> Option<Diagnostic> {
    let committed = step.record.last_move_batch;
    if archive.is_of_other_database(entry) && !(step.may_share && entry.last_batch == committed) {
        Some(refusals::of_other_database(&archive.path, &archive.source_of(entry)))
    } else if !entry.fits(committed) {
        Some(refusals::from_another_moment(&archive.path))
    } else {
        None
    }
}

fn of_other_entry(
    archive: &Archive,
    source: &mut dyn Connection,
    entry: &Entry,
    may_share: bool,
) -> Result<Option<Diagnostic>, Fault> {
    if !archive.is_of_other_database(entry) {
        let has_no_rows = entry.last_batch == MoveBatchId::NONE;
        if entry.is_forgotten || has_no_rows || steps::exists(source, entry.step)? {
            return Ok(None);
        }
        if archive.source_of(entry) == archive.source {
            return Ok(Some(refusals::restored_source(&archive.path, &entry.job)));
        }
    }
    Ok(if may_share { None } else { Some(refusals::of_other_database(&archive.path, &archive.source_of(entry))) })
}

/// Says so if the archive has gone back to before a move that its source has finished. One with no entry of this
/// source is a new file, and earlier moves are in the one that it has replaced.
pub fn of_finished_moves(archive: &mut Archive, source: &mut dyn Connection) -> Result<Option<Diagnostic>, Error> {
    let Some(format) = Format::read(source)? else { return Ok(None) };
    if !archive.exists() {
        return Ok(None);
    }
    // Read before the ledger, which commits first.
    let mut moves = steps::moves_to_files(source, format)?;
    let path = files::absolute(&archive.path);
    moves.retain(|step| step.archive.as_ref().is_some_and(|stored| files::resolve(stored, &archive.source) == path));
    let entries = ledger::entries(archive.db()?).map_err(Fault::from)?;
    let entry_of = |step: &StepRecord| entries.iter().find(|entry| entry.step == step.id);
    let Some(newest_known) = moves.iter().rposition(|step| entry_of(step).is_some()) else { return Ok(None) };
    let is_lost = |step: &&StepRecord| {
        step.is_done() && entry_of(step).is_none_or(|entry| entry.last_batch != step.last_move_batch)
    };
    let lost = moves[newest_known..].iter().find(is_lost);
    Ok(lost.map(|step| refusals::lacks_finished_move(&archive.path, &step.name)))
}

/// Takes from the file the permissions that its source does not give, and says so if that cannot be done.
pub fn restrict_permissions(archive: &Archive) -> Option<Diagnostic> {
    if !archive.exists() {
        return None;
    }
    let error = files::restrict_like(&archive.path, &archive.source).err()?;
    Some(refusals::more_readable(&archive.path, &error))
}

/// Once a job is forgotten, only this shows that its source has been restored.
fn source_has_last_archived_row(
    archive: &mut Archive,
    source: &mut dyn Connection,
    table: &MovedTable,
) -> Result<bool, Fault> {
    let key: Vec<_> = table.from.primary_key().iter().map(|column| ident(column)).collect();
    let Some(order) = Key::of_rows(&table.to) else { return Ok(false) };
    if key.is_empty() {
        return Ok(false);
    }
    let digest = Dialect::Sqlite.digest(&table.columns);
    let last_row = format!(
        "SELECT {digest}, {} FROM {} ORDER BY {} LIMIT 1",
        key.join(", "),
        ident(&table.to.name),
        order.reverse_order_by("")
    );
    let read = |row: &rusqlite::Row| Ok((0..=key.len()).map(|column| to_value(row.get_ref_unwrap(column))).collect());
    // Either table may be yet to be made.
    let Ok::<Vec<Value>, _>(values) = archive.db()?.query_row(&last_row, [], read) else { return Ok(false) };
    let same_row =
        format!("SELECT 1 FROM {} WHERE {digest} = :1 AND {}", table.from.sql(), copies::equals_parameters(&key, 2));
    Ok(source.exists(&same_row, &values).unwrap_or(false))
}

/// Format 1 did not say which batch came before the archive's last, and kept nothing once that was taken back.
fn fits_format_1(
    archive: &mut Archive,
    source: &mut dyn Connection,
    action: &Move,
    step: &StepRecord,
) -> Result<bool, Fault> {
    let db = archive.db()?;
    let table = &action.tables[0].to.name;
    if step.archive.is_some() || !ledger::has_table(db, table)? {
        return Ok(false);
    }
    match ledger::format_1_entry(db, step.id)? {
        Some(entry) if entry.last_batch == step.last_move_batch => Ok(true),
        Some(entry) => copies::is_still_in_source(source, &entry.copies),
        None => Ok(db.prepare(&format!("SELECT 1 FROM {}", ident(table)))?.exists([])?),
    }
}
