//! A thread that takes orders, and keeps a connection for the step that it is on.

use std::sync::mpsc::Receiver;

use rowmill_compiler::generate::ChunkAction;
use rowmill_compiler::program::Task;

use super::{Crew, Message, Shift};
use crate::base::mutex::lock;
use crate::base::{Failure, Fault};
use crate::db::{Connection, Purpose, ReadLoad, Setup};
use crate::schedule::scheduler::{Duty, Order, Report};

pub struct Worker<'a> {
    pub(super) crew: &'a Crew<'a>,
    /// With the step and the purpose that it was made for.
    pub(super) connection: Option<(usize, Purpose, Box<dyn Connection>)>,
}

impl<'a> Worker<'a> {
    pub fn new(crew: &'a Crew) -> Self {
        Self { crew, connection: None }
    }

    pub fn serve(mut self, orders: Receiver<Order>) {
        for order in orders {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.carry_out(order)))
                .unwrap_or_else(|_| {
                    self.connection = None;
                    let fault = crate::base::FaultKind::Fatal.fault("a bug in rowmill stopped this worker");
                    Err(Box::new(Failure {
                        step: self.crew.program.steps[order.step].name.clone(),
                        batch: None,
                        fault,
                    }))
                });
            // Whoever is next in line must see that the run has halted before it sees its turn.
            if matches!(result, Err(_) | Ok(Report::Halted | Report::Outdated)) {
                self.crew.halt();
            }
            if matches!(result, Ok(Report::Done)) {
                lock(&self.crew.sites[order.step].seen).done(order.duty);
            }
            if let Duty::Chunk(chunk) = order.duty {
                self.crew.sites[order.step].line.leave(chunk);
            }
            self.crew.set_wait(None);
            let _ = self.crew.messages.send(Message::Ended(order, result));
        }
    }

    pub(super) fn shift(&mut self, order: Order) -> Result<Shift<'_>, Fault> {
        let crew = self.crew;
        let (step, site) = (&crew.program.steps[order.step], &crew.sites[order.step]);
        let purpose = match (order.duty, step.chunked(), site.plan.get()) {
            (Duty::Chunk(_), Some(chunked), Some(plan)) => {
                let workers = if plan.is_serial { 1 } else { crew.degree(step) };
                let reading = match chunked.action {
                    ChunkAction::Aggregate(_) => ReadLoad::Sorts,
                    _ if plan.scouts => ReadLoad::Scans,
                    _ => ReadLoad::Little,
                };
                Purpose::Batches { workers, reading }
            }
            _ => Purpose::Whole,
        };
        // A gate is asked on whatever connection is at hand, so that a wave does not end with a cold cache.
        let fits = |(old_step, old, _): &(usize, Purpose, _)| {
            *old_step == order.step && (*old == purpose || matches!(order.duty, Duty::Gate(_)))
        };
        let (_, _, connection) = match self.connection.take().filter(fits) {
            Some(kept) => self.connection.insert(kept),
            None => {
                let suspends_keys = matches!(&step.task, Task::Once(once) if once.checked_keys.is_some());
                let destination = step.chunked().and_then(|chunked| {
                    if let ChunkAction::Move(action) = &chunked.action { action.file.clone() } else { None }
                });
                let setup = Setup {
                    purpose,
                    foreign_keys: crew.setup.foreign_keys && !suspends_keys,
                    destination,
                    ..crew.setup.clone()
                };
                self.connection.insert((order.step, purpose, crew.engine.connect(&setup)?))
            }
        };
        Ok(Shift { crew, step, site, connection: &mut **connection })
    }
}
