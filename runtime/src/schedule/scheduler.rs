//! Decides what may start. A pure state machine: reports and the time go in, and orders come out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rowmill_compiler::job::order::StepOrder;
use rowmill_compiler::job::pacing::Waves;

/// Since the epoch, so that a stagger holds across a resume.
pub type Time = Duration;

/// How long to leave alone what another host has in hand.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    pub step: usize,
    pub duty: Duty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Duty {
    /// Plan the step, or load its plan.
    Start,
    /// An index into the step's chunks.
    Chunk(usize),
    /// Ask the gate after this wave.
    Gate(usize),
    Finish,
}

#[derive(Debug)]
pub enum Report {
    Started(Layout),
    Done,
    /// A step has ended with skips, so those after it do not start.
    Held,
    /// Another host has it in hand.
    Taken,
    /// Other hosts have used up the step's degree.
    Crowded,
    /// It has failed or was stopped. Nothing more is started.
    Halted,
    /// The database is not as this scheduler was told. Nothing more is started, and a new one takes over.
    Outdated,
}

/// A step's chunks, as its records have them.
#[derive(Debug, Default)]
pub struct Layout {
    pub chunks: Vec<Slot>,
    /// The last wave whose gate has passed.
    pub gated: usize,
    /// Whether a second worker has nothing to do.
    pub is_serial: bool,
    /// Whether chunks must commit in their order.
    pub is_ordered: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub wave: usize,
    pub is_open: bool,
    pub started: Option<Time>,
}

/// How a step is to be scheduled.
#[derive(Clone, Default)]
pub struct Rules {
    pub phase: Phase,
    pub waves: Waves,
    pub degree: usize,
    pub has_gate: bool,
    /// Its last chunk takes in what is added meanwhile, so it must come after all others.
    pub catches_up: bool,
    /// Whether its chunks count against the budget.
    pub is_chunked: bool,
    /// The one chunk to run, whatever its wave.
    pub only: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Waiting,
    Working,
    Done,
    Held,
    /// Not to be run now.
    Excluded,
}

#[derive(Default)]
struct StepState {
    rules: Rules,
    layout: Layout,
    /// The chunks that are neither ended nor in a worker's hands, each with the time before which to leave it.
    pending: BTreeMap<usize, Time>,
    /// The chunks that have not ended.
    open: BTreeSet<usize>,
    wave_started: BTreeMap<usize, Time>,
    running: usize,
    /// Whether a start, gate or finish is in a worker's hands.
    is_tended: bool,
    not_before: Time,
}

pub struct Scheduler {
    order: StepOrder,
    steps: Vec<StepState>,
    free_workers: usize,
    /// How many more chunks may start.
    budget: usize,
    is_halted: bool,
}

impl Scheduler {
    pub fn new(order: StepOrder, rules: Vec<Rules>, max_workers: usize, max_chunks: usize) -> Self {
        let steps = rules.into_iter().map(|rules| StepState { rules, ..StepState::default() }).collect();
        Self { order, steps, free_workers: max_workers, budget: max_chunks, is_halted: false }
    }

    pub fn phase(&self, step: usize) -> Phase {
        self.steps[step].rules.phase
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// The chunks of a step that have ended, and all of them.
    pub fn progress(&self, step: usize) -> (usize, usize) {
        let StepState { layout, open, .. } = &self.steps[step];
        (layout.chunks.len() - open.len(), layout.chunks.len())
    }

    pub fn set_degree(&mut self, degree: usize) {
        self.steps.iter_mut().for_each(|step| step.rules.degree = degree);
    }

    pub fn halt(&mut self) {
        self.is_halted = true;
    }

    /// The next thing to start; or else the time at which there will be one without any report.
    pub fn next(&mut self, now: Time) -> Result<Order, Option<Time>> {
        let mut wake = None;
        for &index in self.order.sequence().iter().filter(|_| !self.is_halted && self.free_workers > 0) {
            let is_ready = || {
                (0..self.steps.len())
                    .all(|earlier| !self.order.precedes(earlier, index) || self.phase(earlier) == Phase::Done)
            };
            let step = &self.steps[index];
            let offer = match step.rules.phase {
                Phase::Waiting
                    if !step.is_tended
                        && self.budget > 0
                        && self.order.after(index).iter().all(|earlier| self.phase(*earlier) == Phase::Done)
                        && is_ready() =>
                {
                    Some((Duty::Start, step.not_before))
                }
                Phase::Working => step
                    .tending()
                    .map(|duty| (duty, step.not_before))
                    .or_else(|| step.chunk(now).filter(|_| self.budget > 0 || !step.rules.is_chunked)),
                _ => None,
            };
            match offer {
                Some((duty, at)) if at <= now => {
                    self.free_workers -= 1;
                    self.budget -= usize::from(matches!(duty, Duty::Chunk(_)) && step.rules.is_chunked);
                    self.steps[index].hand_out(duty, now);
                    return Ok(Order { step: index, duty });
                }
                Some((_, at)) => wake = Some(wake.map_or(at, |wake: Time| wake.min(at))),
                None => {}
            }
        }
        Err(wake)
    }

    pub fn report(&mut self, order: Order, report: Report, now: Time) {
        self.free_workers += 1;
        let step = &mut self.steps[order.step];
        match order.duty {
            Duty::Chunk(_) => step.running -= 1,
            _ => step.is_tended = false,
        }
        match (order.duty, report) {
            (duty, Report::Halted | Report::Outdated) => {
                self.is_halted = true;
                let was_counted = matches!(duty, Duty::Chunk(_)) && step.rules.is_chunked;
                self.budget = self.budget.saturating_add(usize::from(was_counted));
            }
            (_, Report::Started(layout)) => step.load(layout),
            (_, Report::Held) => step.rules.phase = Phase::Held,
            (Duty::Chunk(chunk), Report::Done) => drop(step.open.remove(&chunk)),
            (Duty::Gate(wave), Report::Done) => step.layout.gated = wave,
            (_, Report::Done) => step.rules.phase = Phase::Done,
            (duty, report) => {
                if let Duty::Chunk(chunk) = duty {
                    step.pending.insert(chunk, now + PATIENCE);
                    self.budget = self.budget.saturating_add(usize::from(step.rules.is_chunked));
                }
                if matches!(report, Report::Crowded) || !matches!(duty, Duty::Chunk(_)) {
                    step.not_before = now + PATIENCE;
                }
            }
        }
    }
}

impl StepState {
    fn load(&mut self, layout: Layout) {
        for (index, slot) in layout.chunks.iter().enumerate() {
            self.open.extend(slot.is_open.then_some(index));
            if let Some(started) = slot.started {
                self.wave_started.entry(slot.wave).and_modify(|first| *first = started.min(*first)).or_insert(started);
            }
        }
        let wanted = self.open.iter().filter(|chunk| self.rules.only.is_none_or(|only| only == **chunk));
        self.pending = wanted.map(|chunk| (*chunk, Time::ZERO)).collect();
        (self.layout, self.rules.phase) = (layout, Phase::Working);
    }

    fn wave(&self, chunk: usize) -> usize {
        self.layout.chunks[chunk].wave
    }

    /// The last wave that has ended, along with all before it.
    fn ended(&self) -> usize {
        self.open.first().map_or(self.layout.chunks.last().map_or(0, |last| last.wave), |first| self.wave(*first) - 1)
    }

    fn tending(&self) -> Option<Duty> {
        match () {
            () if self.is_tended => None,
            () if self.rules.has_gate && self.layout.gated < self.ended() => Some(Duty::Gate(self.layout.gated + 1)),
            () => self.open.is_empty().then_some(Duty::Finish),
        }
    }

    /// The chunk that is next, and when it may start.
    fn chunk(&self, now: Time) -> Option<(Duty, Time)> {
        (self.running < if self.layout.is_serial { 1 } else { self.rules.degree }).then_some(())?;
        let passed = if self.rules.has_gate { self.layout.gated.min(self.ended()) } else { self.ended() };
        let waves = &self.rules.waves;
        let mut soonest: Option<(Duty, Time)> = None;
        for (&chunk, &not_before) in &self.pending {
            let wave = self.wave(chunk);
            let is_held = waves.barrier_before(wave) > passed
                || (self.rules.catches_up && chunk + 1 == self.layout.chunks.len() && self.open.len() > 1);
            let staggered = self
                .wave_started
                .get(&(wave - 1))
                .filter(|_| !self.wave_started.contains_key(&wave) && !waves.stagger.is_zero())
                .map(|before| *before + waves.stagger);
            let at = match self.rules.only {
                Some(_) => not_before,
                None if is_held => break,
                None => not_before.max(staggered.unwrap_or_default()).max(self.not_before),
            };
            soonest = soonest.filter(|(_, earlier)| *earlier <= at).or(Some((Duty::Chunk(chunk), at)));
            if not_before <= now || self.layout.is_ordered {
                break;
            }
        }
        soonest
    }

    fn hand_out(&mut self, duty: Duty, now: Time) {
        let Duty::Chunk(chunk) = duty else { return self.is_tended = true };
        self.pending.remove(&chunk);
        self.running += 1;
        self.wave_started.entry(self.wave(chunk)).or_insert(now);
    }
}

#[cfg(test)]
mod tests;
