//! What the scheduler knows of one step, and which of its unblocked chunks is next.

use std::collections::{BTreeMap, BTreeSet};

use rowmill_compiler::job::pacing::Waves;
use rowmill_compiler::program::dag::NodeId;

use super::Time;
use crate::context::{StepLayout, TaskKind};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Waiting,
    Working,
    Done,
    /// See [`TaskOutcome::HasSkips`](crate::context::TaskOutcome::HasSkips).
    HasSkips,
    /// It is not to be run in this round.
    Excluded,
}

/// How a step is to be scheduled.
#[derive(Clone, Default)]
pub struct StepPolicy {
    pub first_phase: Phase,
    pub waves: Waves,
    pub degree: usize,
    pub has_gate: bool,
    /// Its last chunk takes in what is added meanwhile, so it must come after all others.
    pub catches_up: bool,
    /// The index of the one chunk to run, whatever its wave.
    pub only_chunk: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct ChunkCount {
    pub ended: usize,
    pub all: usize,
}

/// A task that may start at some time.
pub(super) struct Offer {
    pub kind: TaskKind,
    pub not_before: Time,
}

#[derive(Default)]
pub(super) struct StepState {
    pub phase: Phase,
    policy: StepPolicy,
    layout: StepLayout,
    chunk_nodes: Vec<NodeId>,
    /// The chunks that have not ended.
    open: BTreeSet<usize>,
    /// The chunks that are unblocked and that no worker has, each with the time before which to leave it.
    ready: BTreeMap<usize, Time>,
    /// The last barrier that has been unblocked.
    reached_barrier: Option<NodeId>,
    wave_started_at: BTreeMap<usize, Time>,
    /// The number of chunks that workers have, for each node.
    running_on_node: BTreeMap<Option<i64>, usize>,
    /// Whether a worker has a task of the step as a whole: its start, a gate or its finish.
    is_own_task_running: bool,
    not_before: Time,
}

impl StepState {
    pub fn new(policy: StepPolicy) -> Self {
        Self { phase: policy.first_phase, policy, ..Self::default() }
    }

    pub fn waves(&self) -> &Waves {
        &self.policy.waves
    }

    pub fn set_degree(&mut self, degree: usize) {
        self.policy.degree = degree;
    }

    pub fn chunk_count(&self) -> ChunkCount {
        let all = self.layout.chunks.len();
        ChunkCount { ended: all - self.open.len(), all }
    }

    pub fn has_ended(&self, chunk: usize) -> bool {
        !self.open.contains(&chunk)
    }

    pub fn has_passed_gate(&self, wave: usize) -> bool {
        !self.policy.has_gate || self.layout.last_gated_wave >= wave
    }

    fn wave_of(&self, chunk: usize) -> usize {
        self.layout.chunks[chunk].wave
    }

    /// The next wave whose gate is to be asked: one that has ended, along with all before it.
    pub fn gate_due(&self) -> Option<usize> {
        let last_ended_wave = match self.open.first() {
            Some(first_open) => self.wave_of(*first_open) - 1,
            None => self.layout.chunks.last()?.wave,
        };
        if self.has_passed_gate(last_ended_wave) { None } else { Some(self.layout.last_gated_wave + 1) }
    }

    /// Only one task of the step as a whole runs at a time.
    pub fn offer_own_task(&self, kind: TaskKind) -> Option<Offer> {
        if self.is_own_task_running { None } else { Some(Offer { kind, not_before: self.not_before }) }
    }

    /// The first ready chunk. One that another process has is passed over, if the order allows.
    pub fn offer_chunk(&self, now: Time) -> Option<Offer> {
        let degree = if self.layout.is_serial { 1 } else { self.policy.degree };
        if self.running_on_node.values().sum::<usize>() >= degree {
            return None;
        }
        let mut soonest: Option<Offer> = None;
        for (&chunk, &postponed_until) in self.on_least_busy_node(now).into_iter().chain(&self.ready) {
            let not_before = match self.policy.only_chunk {
                Some(_) => postponed_until,
                None if self.must_come_last(chunk) => break,
                None => postponed_until.max(self.not_before).max(self.staggered_start(self.wave_of(chunk))),
            };
            if soonest.as_ref().is_none_or(|soonest| not_before < soonest.not_before) {
                soonest = Some(Offer { kind: TaskKind::Chunk(chunk), not_before });
            }
            if postponed_until <= now || self.layout.is_ordered {
                break;
            }
        }
        soonest
    }

    /// The entry of `ready` to put first, so that the workers spread over the nodes. It is among the next few of the first wave.
    fn on_least_busy_node(&self, now: Time) -> Option<(&usize, &Time)> {
        const MOST_CANDIDATES: usize = 4_096;
        let first = self.layout.chunks[*self.ready.keys().next()?];
        first.node?;
        let candidates = self.ready.iter().take(MOST_CANDIDATES);
        let due = candidates.filter(|(chunk, time)| self.wave_of(**chunk) == first.wave && **time <= now);
        due.min_by_key(|(chunk, _)| self.running_on_node.get(&self.layout.chunks[**chunk].node).copied().unwrap_or(0))
    }

    fn must_come_last(&self, chunk: usize) -> bool {
        self.policy.catches_up && chunk + 1 == self.layout.chunks.len() && self.open.len() > 1
    }

    /// When a wave may start, going by the start of the one before.
    fn staggered_start(&self, wave: usize) -> Time {
        let stagger = self.policy.waves.stagger;
        match self.wave_started_at.get(&(wave - 1)) {
            Some(before) if !stagger.is_zero() && !self.wave_started_at.contains_key(&wave) => *before + stagger,
            _ => Time::ZERO,
        }
    }

    pub fn note_started(&mut self, layout: StepLayout, chunk_nodes: Vec<NodeId>) {
        for (index, chunk) in layout.chunks.iter().enumerate() {
            if !chunk.has_ended {
                self.open.insert(index);
            }
            if let Some(started_at) = chunk.started_at {
                let first = self.wave_started_at.entry(chunk.wave).or_insert(started_at);
                *first = started_at.min(*first);
            }
        }
        if let Some(only) = self.policy.only_chunk
            && self.open.contains(&only)
        {
            self.ready.insert(only, Time::ZERO);
        }
        self.layout = layout;
        self.chunk_nodes = chunk_nodes;
        self.phase = Phase::Working;
    }

    pub fn note_chunk_unblocked(&mut self, chunk: usize) {
        if self.policy.only_chunk.is_none() {
            self.ready.insert(chunk, Time::ZERO);
        }
    }

    pub fn note_barrier_reached(&mut self, barrier: NodeId) {
        self.reached_barrier = Some(barrier);
    }

    /// Gives the chunk's node.
    pub fn note_chunk_ended(&mut self, chunk: usize) -> NodeId {
        self.open.remove(&chunk);
        self.chunk_nodes[chunk]
    }

    /// Gives the barrier that may have been waiting for it.
    pub fn note_gate_passed(&mut self, wave: usize) -> Option<NodeId> {
        self.layout.last_gated_wave = wave;
        self.reached_barrier
    }

    pub fn note_handed_out(&mut self, kind: TaskKind, now: Time) {
        match kind {
            TaskKind::Chunk(chunk) => {
                self.ready.remove(&chunk);
                *self.running_on_node.entry(self.layout.chunks[chunk].node).or_default() += 1;
                self.wave_started_at.entry(self.wave_of(chunk)).or_insert(now);
            }
            TaskKind::Start | TaskKind::Gate(_) | TaskKind::Finish => self.is_own_task_running = true,
        }
    }

    pub fn note_returned(&mut self, kind: TaskKind) {
        match kind {
            TaskKind::Chunk(chunk) => *self.running_on_node.entry(self.layout.chunks[chunk].node).or_default() -= 1,
            TaskKind::Start | TaskKind::Gate(_) | TaskKind::Finish => self.is_own_task_running = false,
        }
    }

    /// Offers a task again, but not before some time.
    pub fn postpone(&mut self, kind: TaskKind, until: Time) {
        match kind {
            TaskKind::Chunk(chunk) => {
                self.ready.insert(chunk, until);
            }
            TaskKind::Start | TaskKind::Gate(_) | TaskKind::Finish => self.postpone_all(until),
        }
    }

    pub fn postpone_all(&mut self, until: Time) {
        self.not_before = until;
    }
}
