//! What single transactions of an online change do. [`tasks::online`](crate::tasks) runs them in turn.

pub mod change_log;
pub mod removal;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::generate::online::{ObjectKind, OnlineChange};
use xxhash_rust::xxh3::xxh3_64;

use crate::base::{Fault, FaultKind, OnlinePhase};
use crate::db::{Connection, Params, params};
use crate::engine::{Engine, Writers};
use crate::records::objects::{self, Coverage};
use crate::records::{StepId, steps};

/// The values of `:done` and `:rows`.
pub struct RowsParams {
    done: Value,
    rows: Value,
}

impl RowsParams {
    pub fn first(rows: u64) -> Self {
        Self::after(0, rows)
    }

    pub fn after(done: u64, rows: u64) -> Self {
        Self { done: done.into(), rows: rows.into() }
    }
}

impl Params for RowsParams {
    fn get(&self, name: &str) -> Option<&Value> {
        match name {
            ":done" => Some(&self.done),
            ":rows" => Some(&self.rows),
            _ => None,
        }
    }
}

/// Says so if another job is changing the table.
pub fn conflict(connection: &mut dyn Connection, change: &OnlineChange) -> Result<Option<String>, Fault> {
    let is_taken = connection.exists(&change.conflict_query, params![])?;
    Ok(if is_taken {
        Some(format!("another job has begun to change `{}`, and has not finished", change.table.sql()))
    } else {
        None
    })
}

/// Makes and registers all that a change is prepared with, and gives its first phase.
pub fn set_up(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    step: StepId,
    change: &OnlineChange,
) -> Result<OnlinePhase, Fault> {
    if let Some(conflict) = conflict(connection, change)? {
        return Err(
            FaultKind::Fatal.fault(format!("{conflict}; finish that job, or give it up with `rowmill forget --force`"))
        );
    }
    prepare(engine, connection, step, change)?;
    let phase = if change.copy.is_some() { OnlinePhase::Copying } else { OnlinePhase::Preparing };
    steps::set_phase(connection, step, phase)?;
    Ok(phase)
}

/// The same for a change that is no step of its own, and so has no phases.
pub fn prepare(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    step: StepId,
    change: &OnlineChange,
) -> Result<(), Fault> {
    connection.execute_all(&change.create)?;
    for object in &change.objects {
        objects::register(connection, step, object, None)?;
    }
    if let Writers::Many(database) = engine.writers() {
        let own = change
            .objects
            .iter()
            .filter(|object| object.kind == ObjectKind::Table)
            .map(|table| (&table.schema, &table.name));
        let partitions = change.copy.iter().flat_map(|copy| &copy.partitions).map(|(schema, name)| (schema, name));
        for (schema, name) in own.chain(partitions) {
            database.revoke_default_grants(connection, schema, name)?;
        }
    }
    // This locks the table, and so comes last.
    connection.execute_all(&change.attach)?;
    let digest = digest(connection, change)?;
    steps::set_prepared_for(connection, step, Some(digest))
}

/// See [`StepRecord::prepared_for`](steps::StepRecord::prepared_for).
pub fn digest(connection: &mut dyn Connection, change: &OnlineChange) -> Result<String, Fault> {
    let version = match change.version_query.as_ref().map(|query| connection.value::<Option<String>>(query, params![]))
    {
        // One of rowmill's tables is gone.
        Some(Err(fault)) if fault.kind == FaultKind::Fatal => None,
        version => version.transpose()?.flatten(),
    };
    Ok(format!("{:x} {}", xxh3_64(change.preparation().concat().as_bytes()), version.unwrap_or_default()))
}

/// Makes the change, and leaves in the register what is still to be cleaned up.
pub fn switch(connection: &mut dyn Connection, step: StepId, change: &OnlineChange) -> Result<(), Fault> {
    connection.execute_all(&change.switch.statements)?;
    let leftovers = &change.switch.leftovers;
    for registered in objects::of_step(connection, step)? {
        if !leftovers.contains(&registered.object) {
            objects::drop_object(connection, step, &registered.object)?;
        }
    }
    for object in leftovers {
        let coverage = if object.kind == ObjectKind::Index { Some(Coverage::default()) } else { None };
        objects::register(connection, step, object, coverage.as_ref())?;
    }
    steps::set_phase(connection, step, OnlinePhase::CleaningUp)
}
