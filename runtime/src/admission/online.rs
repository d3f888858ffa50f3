//! What can refuse an online change before anything of it has been made.

use rowmill_compiler::generate::online::OnlineChange;

use super::Admitted;
use crate::base::{Error, Fault, FaultKind, Request};
use crate::db::{Connection, Transaction};
use crate::engine::{DiskSpace, Engine};
use crate::steps::online;

pub fn check(engine: &dyn Engine, request: &Request, admitted: &Admitted) -> Result<(), Error> {
    for (record, step) in admitted.run.steps.iter().zip(&admitted.program.steps) {
        let Some(change) = step.online().filter(|_| record.phase.is_none() && engine.exists()) else { continue };
        let connection = &mut *engine.connect(&admitted.setup.for_checks())?;
        let is_after_online_step = admitted.run.steps.iter().any(|other| other.phase.is_some());
        match online::conflict(connection, change)? {
            // It may be this job's own, which is about to be removed. The step looks again when it starts.
            Some(_) if request.options.abandon || request.options.amend || is_after_online_step => continue,
            Some(conflict) => {
                return Err(Error::refused(conflict, "finish that job, or give it up with `rowmill forget --force`"));
            }
            None => {}
        }
        let space = engine.disk_space(connection, change)?;
        if is_known_to_be_short(change, &space) {
            let message = format!(
                "step `{}` needs about {} of disk space, and {} is free",
                step.name,
                megabytes(space.needed),
                megabytes(space.free.unwrap_or(0))
            );
            return Err(Error::refused(message, "make room on the database's disk"));
        }
        if !engine.writers().is_single()
            && let Err(fault) = rehearse(connection, change)
            && matches!(fault.kind, FaultKind::Fatal | FaultKind::Data)
        {
            return Err(Error::refused(
                format!("step `{}` would fail: {}", step.name, change.with_table_name(&fault.message)),
                "mend what it names; the role must own the table, its views and the tables that refer to it",
            ));
        }
    }
    Ok(())
}

/// The estimate may be a quarter too high, and `keep` may drop any share of the rows.
fn is_known_to_be_short(change: &OnlineChange, space: &DiskSpace) -> bool {
    !drops_rows(change) && space.free.is_some_and(|free| free < space.needed / 4 * 3)
}

fn drops_rows(change: &OnlineChange) -> bool {
    change.copy.as_ref().is_some_and(|copy| copy.step.filter.is_some())
}

/// It is given up if the table's locks are not to be had at once.
fn rehearse(connection: &mut dyn Connection, change: &OnlineChange) -> Result<(), Fault> {
    let statements = change.rehearsal();
    if statements.is_empty() {
        return Ok(());
    }
    // It is dropped without a commit.
    let mut transaction = Transaction::begin(connection)?;
    transaction.connection().execute_all([statements.join(";\n")])
}

/// A sentence about the room that a change needs. Absent if that is not known, or is none.
pub fn space_needed(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    change: &OnlineChange,
) -> Result<Option<String>, Fault> {
    let space = engine.disk_space(connection, change)?;
    if space.needed == 0 {
        return Ok(None);
    }
    let about = if drops_rows(change) { "at most about" } else { "about" };
    let free = space.free.map(|free| format!(", and {} is free", megabytes(free))).unwrap_or_default();
    Ok(Some(format!("It needs {about} {} of disk space{free}.", megabytes(space.needed))))
}

fn megabytes(bytes: u64) -> String {
    format!("{} MB", bytes.div_ceil(1 << 20))
}
