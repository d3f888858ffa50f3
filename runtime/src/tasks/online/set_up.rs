//! Begins an online change, before its chunks are planned. If what an earlier round has prepared is no longer for the table
//! as it is, that is taken back first. Nothing of it has shown, so starting over is always safe.

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::generate::online::OnlineChange;
use rowmill_compiler::program::StepProgress;

use super::batches::begin;
use crate::base::mutex::lock;
use crate::base::{Event, Fault, FaultKind};
use crate::context::StepConnection;
use crate::db::Access;
use crate::records::steps;
use crate::steps::online::{self, removal};

/// A change that must start over more often than this in one command is taken to have no end.
const MOST_RESTARTS: u32 = 10;

pub fn set_up(connection: &mut StepConnection, change: &OnlineChange) -> Result<(), Fault> {
    let (run, step) = (connection.run, connection.step);
    connection.verify_progress()?;
    connection.verify_schema()?;
    if steps::load(connection.sql(), step.id)?.phase.is_some() {
        if is_still_prepared(connection, change)? {
            return Ok(());
        }
        count_restart(connection, change)?;
        let message =
            format!("step `{}` starts over, since `{}` is no longer as it was", step.step.name, change.table.sql());
        let help =
            "its definition has changed, it has been emptied or rewritten, or rowmill's triggers have been touched";
        run.emit(Event::warning(Diagnostic::warning(message).help(help)));
        removal::discard(run.engine, step.id)?;
        connection.sql().in_transaction(Access::Write, |connection| steps::reset(connection, step.id))?;
    }
    connection.wait_for_throttles()?;
    let mut transaction = begin(connection)?;
    if steps::load(transaction.connection(), step.id)?.phase.is_some() {
        return Ok(());
    }
    let phase = online::set_up(run.engine, transaction.connection(), step.id, change)?;
    transaction.commit()?;
    if change.copy.is_some() {
        run.emit(Event::Phase { step: step.step.name.clone(), phase });
    }
    Ok(())
}

fn count_restart(connection: &StepConnection, change: &OnlineChange) -> Result<(), Fault> {
    let mut restarts = lock(&connection.run.command.restarts);
    let restarts = restarts.entry(connection.step.id).or_default();
    *restarts += 1;
    if *restarts > MOST_RESTARTS {
        return Err(FaultKind::Fatal.fault(format!(
            "the step has started over {MOST_RESTARTS} times, since something keeps altering, emptying or rewriting `{}`; \
             stop that until the swap",
            change.table.sql()
        )));
    }
    Ok(())
}

fn is_still_prepared(connection: &mut StepConnection, change: &OnlineChange) -> Result<bool, Fault> {
    let id = connection.step.id;
    let record = steps::load(connection.sql(), id)?;
    if record.progress() != StepProgress::Open {
        return Err(FaultKind::Outdated.fault("another process has made the switch"));
    }
    Ok(record.prepared_for == Some(online::digest(connection.sql(), change)?))
}

/// An error may only show that the preparation is void, and then the next round starts over.
pub(super) fn root_cause(connection: &mut StepConnection, change: &OnlineChange, fault: Fault) -> Fault {
    if !matches!(fault.kind, FaultKind::Data | FaultKind::Fatal) {
        return fault;
    }
    match is_still_prepared(connection, change) {
        Ok(false) => FaultKind::Outdated.fault("the table is no longer as it was"),
        Err(cause) if cause.kind == FaultKind::Outdated => cause,
        _ => fault,
    }
}
