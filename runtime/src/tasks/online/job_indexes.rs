//! Builds the indexes that a step needs for itself before it is planned, as an online change would, and removes them after
//! its last batch. They only save time, so the step goes on without one that cannot be built.

use std::sync::Arc;

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::generate::JobIndex;
use rowmill_compiler::generate::online::{Build, OwnObject};

use super::batches::{PacedBatches, begin};
use super::index_tree::TreeBuilder;
use super::{builds, switch};
use crate::base::{Event, Fault, FaultKind};
use crate::context::StepConnection;
use crate::db::params;
use crate::records::objects::{self, Coverage};
use crate::records::steps::{self, StepState};
use crate::steps::online;
use crate::steps::online::removal;

#[derive(Default)]
pub struct JobIndexBuilder<'a> {
    /// How many of the step's indexes have been dealt with.
    done: usize,
    /// Whether the next has been set up.
    is_begun: bool,
    tree: Option<TreeBuilder<'a>>,
}

impl<'a> JobIndexBuilder<'a> {
    /// Does some of the work, and says whether any is left.
    pub fn build_more(
        &mut self,
        connection: &mut StepConnection<'a>,
        indexes: &'a [Arc<JobIndex>],
    ) -> Result<bool, Fault> {
        let Some(index) = indexes.get(self.done) else { return Ok(false) };
        let is_done = if self.is_begun {
            self.build(connection, index)?
        } else {
            self.is_begun = set_up(connection, index)?;
            !self.is_begun
        };
        if is_done {
            *self = Self { done: self.done + 1, ..Self::default() };
        }
        Ok(true)
    }

    fn build(&mut self, connection: &mut StepConnection<'a>, index: &'a JobIndex) -> Result<bool, Fault> {
        match &index.change.builds[0] {
            Build::Tree(tree, log) => {
                let builder = self.tree.get_or_insert_with(|| TreeBuilder::new(tree, log.as_deref(), false));
                if !builder.advance(connection)? {
                    return Ok(false);
                }
                declare(connection, index)?;
            }
            build => match builds::run(connection, build) {
                Err(fault) if matches!(fault.kind, FaultKind::Data | FaultKind::Fatal) => {
                    let id = connection.step.id;
                    let mut transaction = begin(connection)?;
                    objects::drop_object(transaction.connection(), id, &index.object)?;
                    transaction.commit()?;
                    warn(connection, index, &fault.message);
                }
                built => built?,
            },
        }
        Ok(true)
    }
}

/// Makes what an index is built with, unless an earlier round has. False if there is nothing to build.
fn set_up(connection: &mut StepConnection, index: &JobIndex) -> Result<bool, Fault> {
    let (run, id) = (connection.run, connection.step.id);
    let change = &index.change;
    let registered = objects::of_step(connection.sql(), id)?;
    let is_registered = |object: &OwnObject| registered.iter().any(|registered| registered.object == *object);
    if is_registered(&index.object) {
        // A server registers its index before the build, and knows itself whether that has ended.
        return Ok(!run.engine.writers().is_single());
    }
    if change.objects.iter().any(is_registered) {
        if steps::load(connection.sql(), id)?.prepared_for == Some(online::digest(connection.sql(), change)?) {
            return Ok(true);
        }
        removal::discard(run.engine, id)?;
        return Err(FaultKind::Outdated.fault("the table is no longer as it was"));
    }
    if !connection.sql().exists(&index.size_query, params![])? {
        return Ok(false);
    }
    connection.wait_for_throttles()?;
    let mut transaction = begin(connection)?;
    if steps::load(transaction.connection(), id)?.state != StepState::Pending {
        return Ok(false);
    }
    if online::conflict(transaction.connection(), change)?.is_some() {
        drop(transaction);
        warn(connection, index, "another job is at work on that table, or the role may not make an index on it");
        return Ok(false);
    }
    online::prepare(run.engine, transaction.connection(), id, change)?;
    transaction.commit()?;
    let message = format!("building an index on {} for this step", change.table.sql());
    run.emit(Event::Notice { step: connection.step.step.name.clone(), message });
    Ok(true)
}

/// Gives SQLite's finished b-tree the index's name and definition.
fn declare(connection: &mut StepConnection, index: &JobIndex) -> Result<(), Fault> {
    let (run, step) = (connection.run, connection.step);
    let mut transaction = begin(connection)?;
    let sql = transaction.connection();
    if steps::load(sql, step.id)?.prepared_for != Some(online::digest(sql, &index.change)?) {
        return Err(FaultKind::Outdated.fault("the table is no longer as it was"));
    }
    sql.execute_all(&index.change.switch.statements)?;
    for registered in objects::of_step(sql, step.id)? {
        if index.change.objects.iter().any(|object| object.name == registered.object.name) {
            objects::drop_object(sql, step.id, &registered.object)?;
        }
    }
    objects::register(sql, step.id, &index.object, Some(&Coverage::default()))?;
    run.note_own_ddl(step, sql)?;
    transaction.commit()
}

fn warn(connection: &StepConnection, index: &JobIndex, cause: &str) {
    let message =
        format!("every batch reads `{}` again, since no index could be built: {cause}", index.change.table.sql());
    let help = format!("if the step is too slow, have the table's owner make one like this: {}", index.definition);
    connection.run.emit(Event::warning(Diagnostic::warning(message).help(help)));
}

/// Frees some pages of SQLite's, in one transaction, and says whether any may be left. A server's indexes go with the
/// step's last transaction.
pub fn remove_more(connection: &mut StepConnection, batches: &mut PacedBatches) -> Result<bool, Fault> {
    let (engine, id) = (connection.run.engine, connection.step.id);
    if !engine.writers().is_single() || removal::removable(connection.sql(), id)?.is_empty() {
        return Ok(false);
    }
    switch::remove_in_batch(connection, batches).map(|()| true)
}
