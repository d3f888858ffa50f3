//! The task that follows a wave: it runs the step's `between waves`, and then asks its gate.

use rowmill_compiler::generate::IncrementalVacuum;

use super::page_freer::PageFreer;
use super::runner::TaskRunner;
use crate::base::mutex::lock;
use crate::base::{Event, Fault};
use crate::context::{AttemptOutcome, RunningStep, StepConnection, TaskOutcome};
use crate::db::{Purpose, Setup};
use crate::records::steps;
use crate::steps::{check, once};

pub struct GateRunner<'a> {
    step: RunningStep<'a>,
    wave: usize,
    /// Present while the next statement of `between waves` is an incremental vacuum.
    page_freer: Option<PageFreer>,
}

impl<'a> TaskRunner<'a> for GateRunner<'a> {
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault> {
        let Self { step, wave, .. } = *self;
        // Another process may have done it all already.
        if steps::load(connection.sql(), step.id())?.last_gated_wave < wave {
            connection.verify_progress()?;
            let counts = &step.run.command.run_between_waves;
            let done = lock(counts).get(&(step.id(), wave)).copied().unwrap_or(0);
            if let Some(sql) = step.context.step.between_waves.get(done) {
                if self.run_between_waves(connection, sql)? {
                    lock(counts).insert((step.id(), wave), done + 1);
                }
                return Ok(AttemptOutcome::Continue);
            }
            self.ask_gate(connection)?;
        }
        lock(&step.started.seen).note_gate_passed(wave);
        Ok(AttemptOutcome::End(TaskOutcome::Done))
    }
}

impl<'a> GateRunner<'a> {
    pub fn new(step: RunningStep<'a>, wave: usize) -> Self {
        Self { step, wave, page_freer: None }
    }

    /// Says whether the statement is done.
    fn run_between_waves(&mut self, connection: &mut StepConnection, sql: &str) -> Result<bool, Fault> {
        let engine = self.step.run.engine;
        if let Some(vacuum) = IncrementalVacuum::of(sql) {
            if self.page_freer.get_or_insert_with(|| PageFreer::new(vacuum)).free_more(connection)? {
                return Ok(false);
            }
            self.page_freer = None;
        } else {
            connection.wait_for_throttles()?;
            let setup = Setup { purpose: Purpose::OutsideTransaction, ..self.step.context.setup.clone() };
            once::run_statement(&mut *engine.connect(&setup)?, sql)
                .map_err(|fault| Fault { message: format!("between waves: {}", fault.message), ..fault })?;
        }
        engine.truncate_log();
        Ok(true)
    }

    fn ask_gate(&self, connection: &mut StepConnection) -> Result<(), Fault> {
        let Self { step, wave, .. } = *self;
        let gate = step.context.step.gate.as_ref();
        if let Some(gate) = gate {
            check::expect_no_rows(connection.sql(), gate, &format!("after wave {wave}, the gate"))?;
        }
        let mut transaction = connection.begin()?;
        steps::pass_gate(transaction.connection(), step.id(), wave)?;
        transaction.commit()?;
        if gate.is_some() {
            step.run.emit(Event::GatePassed { step: step.name(), wave });
        }
        Ok(())
    }
}
