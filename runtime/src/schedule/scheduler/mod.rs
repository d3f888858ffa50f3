//! Decides what may start. It is a pure state machine: outcomes and the time go in, and tasks come out.
//!
//! It runs the [`Dag`] that `rowmill plan` draws, and adds each step's chunks to that when the step has started. A node
//! is *unblocked* once all that it waits for is complete. A chunk is complete when it has ended, a barrier when its
//! wave's gate has passed, and the last node of a step when the step has finished.

mod step;
#[cfg(test)]
mod tests;

use std::time::Duration;

use rowmill_compiler::job::order::StepOrder;
use rowmill_compiler::program::dag::{Dag, Node, NodeId};

pub use self::step::{ChunkCount, Phase, StepPolicy};
use self::step::{Offer, StepState};
use crate::context::{StepLayout, Task, TaskKind, TaskOutcome};

/// Since the epoch, so that a stagger holds across a resume.
pub type Time = Duration;

/// How long to leave alone what another process is working on.
const RETRY_LOCKED_AFTER: Duration = Duration::from_millis(200);

#[derive(Debug, PartialEq)]
pub enum Next {
    Start(Task),
    /// There will be a task at this time, even if no other ends.
    WaitUntil(Time),
    /// There is none until another has ended, if there is any more at all.
    Nothing,
}

pub struct Scheduler {
    order: StepOrder,
    dag: Dag,
    /// One for each node of the graph.
    nodes: Vec<NodeState>,
    steps: Vec<StepState>,
    free_workers: usize,
    /// How many more chunks may start.
    chunks_allowed: usize,
    is_halted: bool,
}

struct NodeState {
    /// How many of the nodes that it waits for are not complete.
    blockers: usize,
    is_complete: bool,
}

impl Scheduler {
    pub fn new(order: StepOrder, policies: Vec<StepPolicy>, workers: usize, chunks_allowed: usize) -> Self {
        let mut scheduler = Self {
            order,
            dag: Dag::new(policies.len()),
            nodes: Vec::new(),
            steps: policies.into_iter().map(StepState::new).collect(),
            free_workers: workers,
            chunks_allowed,
            is_halted: false,
        };
        scheduler.add_steps();
        scheduler
    }

    pub fn phase(&self, step: usize) -> Phase {
        self.steps[step].phase
    }

    pub fn chunks_allowed(&self) -> usize {
        self.chunks_allowed
    }

    pub fn chunk_count(&self, step: usize) -> ChunkCount {
        self.steps[step].chunk_count()
    }

    pub fn set_degree(&mut self, degree: usize) {
        for step in &mut self.steps {
            step.set_degree(degree);
        }
    }

    /// Nothing more is started.
    pub fn halt(&mut self) {
        self.is_halted = true;
    }

    /// A task that it gives counts as running until it is [reported](Self::report).
    pub fn next(&mut self, now: Time) -> Next {
        if self.is_halted || self.free_workers == 0 {
            return Next::Nothing;
        }
        let mut soonest: Option<Time> = None;
        for &index in self.order.sequence() {
            let Some(Offer { kind, not_before }) = self.offer(index, now) else { continue };
            if not_before <= now {
                self.free_workers -= 1;
                if matches!(kind, TaskKind::Chunk(_)) {
                    self.chunks_allowed -= 1;
                }
                self.steps[index].note_handed_out(kind, now);
                return Next::Start(Task { step: index, kind });
            }
            soonest = Some(soonest.map_or(not_before, |soonest| soonest.min(not_before)));
        }
        soonest.map_or(Next::Nothing, Next::WaitUntil)
    }

    /// The task that a step would run next.
    fn offer(&self, index: usize, now: Time) -> Option<Offer> {
        let step = &self.steps[index];
        match step.phase {
            Phase::Waiting if self.chunks_allowed > 0 && self.is_unblocked(self.dag.start_of(index)?) => {
                step.offer_own_task(TaskKind::Start)
            }
            Phase::Working => {
                let own_task = match step.gate_due() {
                    Some(wave) => step.offer_own_task(TaskKind::Gate(wave)),
                    None if self.is_ready_to_finish(index) => step.offer_own_task(TaskKind::Finish),
                    None => None,
                };
                if own_task.is_some() || self.chunks_allowed == 0 { own_task } else { step.offer_chunk(now) }
            }
            Phase::Waiting | Phase::Done | Phase::HasSkips | Phase::Excluded => None,
        }
    }

    fn is_ready_to_finish(&self, step: usize) -> bool {
        self.dag.end_of(step).is_some_and(|end| self.is_unblocked(end))
    }

    pub fn report(&mut self, task: Task, outcome: TaskOutcome, now: Time) {
        self.free_workers += 1;
        let step = &mut self.steps[task.step];
        step.note_returned(task.kind);
        if matches!(task.kind, TaskKind::Chunk(_)) && !matches!(outcome, TaskOutcome::Done) {
            self.chunks_allowed = self.chunks_allowed.saturating_add(1);
        }
        match outcome {
            TaskOutcome::Started(layout) => self.add_chunks(task.step, layout),
            TaskOutcome::Done => self.note_done(task),
            TaskOutcome::HasSkips => step.phase = Phase::HasSkips,
            TaskOutcome::Postponed => step.phase = Phase::Excluded,
            TaskOutcome::LockedElsewhere => step.postpone(task.kind, now + RETRY_LOCKED_AFTER),
            TaskOutcome::DegreeUsedUp => {
                step.postpone(task.kind, now + RETRY_LOCKED_AFTER);
                step.postpone_all(now + RETRY_LOCKED_AFTER);
            }
            TaskOutcome::Halted | TaskOutcome::Outdated => self.is_halted = true,
        }
    }

    fn note_done(&mut self, task: Task) {
        let step = &mut self.steps[task.step];
        let node = match task.kind {
            TaskKind::Start => None,
            TaskKind::Chunk(chunk) => Some(step.note_chunk_ended(chunk)),
            TaskKind::Gate(wave) => step.note_gate_passed(wave),
            TaskKind::Finish => {
                step.phase = Phase::Done;
                self.dag.end_of(task.step)
            }
        };
        if let Some(node) = node {
            self.complete_if_done(node);
        }
    }

    /// Adds to the graph each step whose earlier steps have their chunks in it.
    fn add_steps(&mut self) {
        for index in self.order.sequence().to_vec() {
            let Some(start) = self.dag.add_step(index, self.order.after(index)) else { continue };
            // A step that has finished in an earlier run is never started.
            if self.steps[index].phase == Phase::Done {
                self.dag.add_chunks(index, start, &[], self.steps[index].waves());
            }
            self.track_new_nodes();
            self.complete_if_done(start);
        }
    }

    fn add_chunks(&mut self, index: usize, layout: StepLayout) {
        let Some(start) = self.dag.start_of(index) else { return };
        let chunk_waves: Vec<_> = layout.chunks.iter().map(|chunk| chunk.wave).collect();
        let chunk_nodes = self.dag.add_chunks(index, start, &chunk_waves, self.steps[index].waves());
        self.steps[index].note_started(layout, chunk_nodes);
        self.track_new_nodes();
        self.complete_if_done(start);
        self.add_steps();
    }

    fn track_new_nodes(&mut self) {
        for index in self.nodes.len()..self.dag.node_count() {
            let is_complete = |earlier: &NodeId| self.nodes.get(earlier.index()).is_some_and(|node| node.is_complete);
            let blockers = self.dag.predecessors(NodeId::new(index)).filter(|earlier| !is_complete(earlier)).count();
            self.nodes.push(NodeState { blockers, is_complete: false });
        }
    }

    fn is_unblocked(&self, node: NodeId) -> bool {
        self.nodes[node.index()].blockers == 0
    }

    /// Marks a node as complete if it is unblocked and its own work is done, and then those that this unblocks. A chunk
    /// can have ended while it is still blocked, since `--only` runs one out of turn.
    fn complete_if_done(&mut self, node: NodeId) {
        if !self.is_unblocked(node) || self.nodes[node.index()].is_complete {
            return;
        }
        let mut unblocked = vec![node];
        while let Some(node) = unblocked.pop() {
            if !self.is_work_done(node) {
                self.note_unblocked(node);
                continue;
            }
            self.nodes[node.index()].is_complete = true;
            for next in self.dag.successors(node) {
                self.nodes[next.index()].blockers -= 1;
                if self.nodes[next.index()].blockers == 0 {
                    unblocked.push(next);
                }
            }
        }
    }

    fn is_work_done(&self, id: NodeId) -> bool {
        let node = self.dag.node(id);
        let step = &self.steps[node.step()];
        if self.dag.end_of(node.step()) == Some(id) {
            return step.phase == Phase::Done;
        }
        match node {
            Node::Step(_) => step.phase == Phase::Working,
            Node::Chunk { chunk, .. } => step.has_ended(chunk),
            Node::Barrier { wave, .. } => step.has_passed_gate(wave),
        }
    }

    fn note_unblocked(&mut self, id: NodeId) {
        match self.dag.node(id) {
            Node::Step(_) => {}
            Node::Chunk { step, chunk } => self.steps[step].note_chunk_unblocked(chunk),
            Node::Barrier { step, .. } => self.steps[step].note_barrier_reached(id),
        }
    }
}
