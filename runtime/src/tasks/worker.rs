//! A thread that takes tasks, and keeps a connection for the step that it is on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::time::Instant;

use rowmill_compiler::program::StepBody;

use super::chunk::ChunkRunner;
use super::finish::FinishRunner;
use super::gate::GateRunner;
use super::online::OnlineRunner;
use super::recovery::{Decision, Recovery};
use super::runner::TaskRunner;
use super::start::StartRunner;
use super::unchunked::{UnchunkedRunner, UnchunkedWork};
use crate::base::{Failure, Fault, FaultKind, suspension};
use crate::context::{AttemptOutcome, Message, RunContext, SearchMethod, StepConnection, Task, TaskKind, TaskOutcome};
use crate::db::{Purpose, ReadLoad};
use crate::steps::Preparation;

pub struct Worker<'a> {
    run: &'a RunContext<'a>,
    connection: Option<StepConnection<'a>>,
    /// Whether its next attempt may depend on what other connections have committed on a cluster.
    must_wait_for_commits: bool,
}

impl<'a> Worker<'a> {
    pub fn new(run: &'a RunContext) -> Self {
        Self { run, connection: None, must_wait_for_commits: false }
    }

    /// Carries out tasks until their sender is dropped.
    pub fn serve(mut self, tasks: Receiver<Task>) {
        for task in tasks {
            let result = catch_unwind(AssertUnwindSafe(|| self.carry_out(task))).unwrap_or_else(|_| {
                self.connection = None;
                Err(self.bug(task))
            });
            // Whoever is next in the commit queue must see that the run has halted before it sees its turn.
            if matches!(result, Err(_) | Ok(TaskOutcome::Halted | TaskOutcome::Outdated)) {
                self.run.halt();
            }
            if let (TaskKind::Chunk(index), Some(chunked)) = (task.kind, &self.run.steps[task.step].chunked) {
                chunked.commit_queue.leave(index);
            }
            let step = &self.run.steps[task.step];
            if task.kind == TaskKind::Finish && (step.chunked.is_some() || step.step.is_online()) {
                self.connection = None;
            }
            self.run.waits.end();
            self.run.send(match result {
                Ok(outcome) => Message::Ended(task, outcome),
                Err(failure) => Message::Failed(task, failure),
            });
        }
    }

    fn carry_out(&mut self, task: Task) -> Result<TaskOutcome, Box<Failure>> {
        let mut runner = self.runner_for(task).ok_or_else(|| self.bug(task))?;
        match self.attempt_until_ended(task, &mut *runner) {
            Ok(outcome) => Ok(outcome),
            Err(fault) if fault.kind == FaultKind::Stopped => Ok(TaskOutcome::Halted),
            Err(fault) if fault.kind == FaultKind::Outdated => Ok(TaskOutcome::Outdated),
            Err(mut fault) => {
                self.run.halt();
                // If the database takes no more writes, the checkpoint is right without this.
                let _ = self.connection_for(task).and_then(|connection| runner.record_failure(connection, &fault));
                if let Some(change) = self.run.steps[task.step].step.online().filter(|_| fault.kind == FaultKind::Data)
                {
                    let cause = change.with_table_name(&fault.message);
                    fault.message = format!("a row of `{}` does not fit the change: {cause}", change.table.sql());
                }
                Err(Box::new(Failure { step: self.step_name(task), batch: runner.current_batch(), fault }))
            }
        }
    }

    /// Absent for a task that its step cannot have.
    fn runner_for(&self, task: Task) -> Option<Box<dyn TaskRunner<'a> + 'a>> {
        let step = &self.run.steps[task.step];
        let unchunked = |work| Some(UnchunkedRunner::new(work, step.started.get()?));
        Some(match (task.kind, &step.step.body) {
            (TaskKind::Start, _) => Box::new(StartRunner::default()),
            (TaskKind::Chunk(index), _) => Box::new(ChunkRunner::new(self.run.running_step(task.step)?, index)),
            (TaskKind::Gate(wave), _) => Box::new(GateRunner::new(self.run.running_step(task.step)?, wave)),
            (TaskKind::Finish, StepBody::Once(once)) => Box::new(unchunked(UnchunkedWork::Once(once))?),
            (TaskKind::Finish, StepBody::Check(query)) => Box::new(unchunked(UnchunkedWork::Check(query))?),
            (TaskKind::Finish, StepBody::Online(_) | StepBody::CleaningUp) => {
                Box::new(OnlineRunner::new(step.step.online(), step.started.get()?))
            }
            (TaskKind::Finish, _) => Box::new(FinishRunner::new(self.run.running_step(task.step)?)),
        })
    }

    fn attempt_until_ended(&mut self, task: Task, runner: &mut dyn TaskRunner<'a>) -> Result<TaskOutcome, Fault> {
        let step = &self.run.steps[task.step];
        let mut recovery = Recovery::new(self.run, step);
        // Chunks that may run side by side read nothing of each other's.
        let is_ordered = step.step.chunked().is_some_and(|chunked| chunked.order_reason.is_some());
        self.must_wait_for_commits |= is_ordered || !matches!(task.kind, TaskKind::Chunk(_));
        loop {
            suspension::wait_until_resumed();
            self.run.check_not_stopped()?;
            let began = Instant::now();
            let fault = match self.attempt(task, runner) {
                Ok(AttemptOutcome::End(outcome)) => return Ok(outcome),
                Ok(AttemptOutcome::Continue) => {
                    recovery = Recovery::new(self.run, step);
                    continue;
                }
                Err(fault) => fault,
            };
            // A commit that was cut short may have left its rows locked on some node.
            self.must_wait_for_commits |= matches!(fault.kind, FaultKind::Busy | FaultKind::Transient);
            match recovery.decide(runner, fault, began) {
                // A pragma of the first attempt would still be in force for the statements before it.
                Decision::TryAgain
                    if matches!(step.step.body, StepBody::Once(_)) && self.run.engine.writers().is_single() =>
                {
                    self.connection = None
                }
                Decision::TryAgain => {}
                Decision::BackOff(delay) => {
                    self.connection = None;
                    self.run.sleep(delay)?;
                    self.run.waits.end();
                }
                Decision::GiveUp(fault) => return Err(fault),
            }
        }
    }

    fn attempt(&mut self, task: Task, runner: &mut dyn TaskRunner<'a>) -> Result<AttemptOutcome, Fault> {
        if self.must_wait_for_commits {
            self.connection_for(task)?.wait_for_commits()?;
            self.must_wait_for_commits = false;
        }
        let connection = self.connection_for(task)?;
        match runner.attempt(connection) {
            Err(fault) if matches!(fault.kind, FaultKind::Fatal | FaultKind::Data) => Err(connection.root_cause(fault)),
            attempt => attempt,
        }
    }

    /// The connection of the last task, if that fits, and else a new one.
    fn connection_for(&mut self, task: Task) -> Result<&mut StepConnection<'a>, Fault> {
        let step = &self.run.steps[task.step];
        let purpose = self.purpose_of(task);
        // A gate is asked on whatever connection is at hand, so that a wave does not end with a cold cache. A server's
        // connections are the same for all of a chunked step's tasks.
        let takes_any = matches!(task.kind, TaskKind::Gate(_))
            || (step.chunked.is_some() && !self.run.engine.writers().is_single());
        let fits =
            |connection: &StepConnection| connection.step.id == step.id && (connection.purpose == purpose || takes_any);
        let connection = match self.connection.take().filter(fits) {
            Some(connection) => connection,
            None => StepConnection::open(self.run, step, purpose)?,
        };
        Ok(self.connection.insert(connection))
    }

    fn purpose_of(&self, task: Task) -> Purpose {
        let body = &self.run.steps[task.step].step.body;
        if task.kind == TaskKind::Finish && matches!(body, StepBody::Once(once) if once.incremental_vacuum().is_some())
        {
            return Purpose::Batches { workers: 1, reads: ReadLoad::Little };
        }
        let step = self.run.steps[task.step].step;
        let sorts_first =
            step.chunked().is_some_and(|chunked| chunked.saved_result().is_some() || !chunked.job_indexes.is_empty());
        if (task.kind == TaskKind::Finish && step.is_online()) || (task.kind == TaskKind::Start && sorts_first) {
            return Purpose::Batches { workers: self.run.degree(step), reads: ReadLoad::BigSorts };
        }
        let (TaskKind::Chunk(_), Some(step)) = (task.kind, self.run.running_step(task.step)) else {
            return Purpose::General;
        };
        let reads = if step.executor().preparation() == Preparation::Reads {
            ReadLoad::Sorts
        } else if step.started.search_method == Some(SearchMethod::Walking) {
            ReadLoad::Scans
        } else {
            ReadLoad::Little
        };
        Purpose::Batches { workers: step.workers(), reads }
    }

    fn step_name(&self, task: Task) -> String {
        self.run.steps[task.step].step.name.clone()
    }

    fn bug(&self, task: Task) -> Box<Failure> {
        let fault = FaultKind::Fatal.fault("a bug in rowmill stopped this worker");
        Box::new(Failure { step: self.step_name(task), batch: None, fault })
    }
}
