//! The task of asking a step's gate after a wave.

use super::runner::TaskRunner;
use crate::base::mutex::lock;
use crate::base::{Event, Fault};
use crate::context::{AttemptOutcome, RunningStep, StepConnection, TaskOutcome};
use crate::records::steps;
use crate::steps::check;

pub struct GateRunner<'a> {
    pub step: RunningStep<'a>,
    pub wave: usize,
}

impl<'a> TaskRunner<'a> for GateRunner<'a> {
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault> {
        let Self { step, wave } = *self;
        // Another process may have asked already.
        let is_due = steps::load(connection.sql(), step.id())?.last_gated_wave < wave;
        if is_due && let Some(gate) = &step.context.step.gate {
            connection.verify_progress()?;
            check::expect_no_rows(connection.sql(), gate, &format!("after wave {wave}, the gate"))?;
            let mut transaction = connection.begin()?;
            steps::pass_gate(transaction.connection(), step.id(), wave)?;
            transaction.commit()?;
            step.run.emit(Event::GatePassed { step: step.name(), wave });
        }
        lock(&step.started.seen).note_gate_passed(wave);
        Ok(AttemptOutcome::End(TaskOutcome::Done))
    }
}
