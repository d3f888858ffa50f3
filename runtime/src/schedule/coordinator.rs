//! The loop between the scheduler and the workers. Workers start when there is work for them, and leave when idle.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant, SystemTime};

use rowmill_compiler::program::Task;

use crate::admission::{self, Admitted};
use crate::base::mutex::lock;
use crate::base::{Event, Failure, Request};
use crate::engine::Engine;
use crate::engine::live::{Heartbeat, LiveStatus};
use crate::schedule::meter::Meter;
use crate::schedule::scheduler::{Duty, Order, Phase, Report, Rules, Scheduler, Time};
use crate::tasks::{CommandState, Crew, Message, Worker};

const TICK: Duration = Duration::from_millis(100);
const LONGEST_IDLE: Duration = Duration::from_secs(2);
/// A wait is only worth a word when it has lasted this long.
const NOTABLE_WAIT: Duration = Duration::from_millis(400);

pub struct Round {
    pub phases: Vec<Phase>,
    pub failure: Option<Failure>,
    pub is_stopped: bool,
    /// The records must be read again, and the job judged again.
    pub is_outdated: bool,
    pub has_lost_commits: bool,
    pub has_committed: bool,
}

struct Hand {
    orders: Sender<Order>,
    last_step: usize,
    since: Instant,
}

struct Coordinator<'a> {
    crew: &'a Crew<'a>,
    scheduler: Scheduler,
    events: &'a mut dyn FnMut(Event),
    idle: Vec<Hand>,
    busy: Vec<(Order, Hand)>,
    meters: Vec<Option<Meter>>,
    /// The present wait, when it began, and the last one that was told.
    wait: (Option<String>, Instant, Option<String>),
    failure: Option<Failure>,
    is_outdated: bool,
}

fn clock() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Runs every step that can be run. `budget` is the number of chunks that may still start.
pub fn coordinate(
    engine: &dyn Engine,
    request: &Request,
    admitted: &Admitted,
    presence: &mut dyn Heartbeat,
    state: &CommandState,
    budget: &mut usize,
    events: &mut dyn FnMut(Event),
) -> Round {
    let program = &admitted.program;
    let (sender, messages) = mpsc::channel();
    let crew = Crew::new(engine, request, admitted, state, sender);
    let most_workers = request
        .options
        .max_workers
        .into_iter()
        .chain(engine.capacity().ok().flatten())
        .min()
        .unwrap_or(usize::MAX)
        .max(1);
    let mut scheduler = Scheduler::new(program.order.clone(), rules(request, admitted), most_workers, *budget);
    if let Some(degree) = lock(&state.control).degree {
        scheduler.set_degree(degree);
    }
    let meters = program.steps.iter().map(|_| None).collect();
    std::thread::scope(|scope| {
        let mut this = Coordinator {
            crew: &crew,
            scheduler,
            events,
            idle: Vec::new(),
            busy: Vec::new(),
            meters,
            wait: (None, Instant::now(), None),
            failure: None,
            is_outdated: false,
        };
        let (mut next_tick, mut wake, mut is_stopped) = (Instant::now(), None, false);
        loop {
            if request.is_stopping() {
                is_stopped = true;
                crew.halt();
                this.scheduler.halt();
            }
            if next_tick <= Instant::now() {
                this.tick(presence, wake);
                next_tick = Instant::now() + TICK;
            }
            wake = this.dispatch(scope);
            if this.busy.is_empty() && wake.is_none() {
                break;
            }
            let patience = wake.map_or(TICK, |wake| wake.saturating_sub(clock())).min(TICK / 4);
            if let Ok(message) = messages.recv_timeout(patience) {
                this.receive(message);
            }
        }
        *budget = this.scheduler.budget();
        let phases = (0..program.steps.len()).map(|step| this.scheduler.phase(step)).collect();
        Round {
            phases,
            failure: this.failure,
            is_stopped,
            is_outdated: this.is_outdated,
            has_lost_commits: crew.has_lost_commits.load(Relaxed),
            has_committed: crew.has_committed.load(Relaxed),
        }
    })
}

fn rules(request: &Request, admitted: &Admitted) -> Vec<Rules> {
    let only = request
        .options
        .only
        .as_ref()
        .and_then(|(name, chunk)| Some((admission::step_named(request, name).ok()?, *chunk)));
    let rules = |(index, step): (usize, &rowmill_compiler::program::Step)| Rules {
        phase: match step.task {
            Task::Finished => Phase::Done,
            Task::Deferred(_) => Phase::Excluded,
            _ if only.is_some_and(|(only, _)| only != index) => Phase::Excluded,
            _ => Phase::Waiting,
        },
        waves: step.pacing.waves.clone(),
        degree: request.degree(step.pacing.degree),
        has_gate: step.gate.is_some(),
        catches_up: step.pacing.catch_up,
        is_chunked: step.chunked().is_some(),
        only: only.and_then(|(_, chunk)| chunk?.checked_sub(1)),
    };
    admitted.program.steps.iter().enumerate().map(rules).collect()
}

impl<'a> Coordinator<'a> {
    /// Hands out all that may start, and gives the time at which there will be more.
    fn dispatch<'scope>(&mut self, scope: &'scope Scope<'scope, '_>) -> Option<Time>
    where
        'a: 'scope,
    {
        loop {
            let order = match self.scheduler.next(clock()) {
                Ok(order) => order,
                Err(wake) => return wake,
            };
            // One that was on the same step keeps its connection and its cache.
            let known =
                self.idle.iter().rposition(|hand| hand.last_step == order.step).or(self.idle.len().checked_sub(1));
            let hand = known.map(|hand| self.idle.remove(hand)).unwrap_or_else(|| {
                let (orders, inbox) = mpsc::channel();
                let crew = self.crew;
                scope.spawn(move || Worker::new(crew).serve(inbox));
                Hand { orders, last_step: order.step, since: Instant::now() }
            });
            if let Duty::Chunk(chunk) = order.duty {
                self.crew.sites[order.step].line.join(chunk);
            }
            // A worker only leaves when its sender is dropped.
            let _ = hand.orders.send(order);
            self.busy.push((order, hand));
        }
    }

    fn receive(&mut self, message: Message) {
        let (order, result) = match message {
            Message::Event(event) => return (self.events)(event),
            Message::Ended(order, result) => (order, result),
        };
        if let Some(place) = self.busy.iter().position(|(given, _)| *given == order) {
            let (_, hand) = self.busy.swap_remove(place);
            self.idle.push(Hand { last_step: order.step, since: Instant::now(), ..hand });
        }
        let report = result.unwrap_or_else(|failure| {
            self.failure.get_or_insert(*failure);
            Report::Halted
        });
        self.is_outdated |= matches!(report, Report::Outdated);
        let has_started = matches!(report, Report::Started(_));
        self.scheduler.report(order, report, clock());
        if has_started && self.crew.program.steps[order.step].chunked().is_some() {
            self.meters[order.step] =
                Some(Meter::new(self.scheduler.progress(order.step).0, self.crew.sites[order.step].rows.load(Relaxed)));
        }
    }

    fn tick(&mut self, presence: &mut dyn Heartbeat, wake: Option<Time>) {
        let crew = self.crew;
        self.idle.retain(|hand| hand.since.elapsed() < LONGEST_IDLE);
        let mut live = LiveStatus { control: lock(crew.control).clone(), ..LiveStatus::default() };
        for (index, meter) in
            self.meters.iter_mut().enumerate().filter(|(index, _)| self.scheduler.phase(*index) == Phase::Working)
        {
            let (name, rows) = (&crew.program.steps[index].name, crew.sites[index].rows.load(Relaxed));
            live.progress.extend(meter.as_mut().map(|meter| meter.read(name, self.scheduler.progress(index), rows)));
        }
        let running = self.busy.iter().filter_map(|(order, _)| {
            if let Duty::Chunk(chunk) = order.duty { Some((order.step, chunk + 1)) } else { None }
        });
        live.running = running
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|(step, chunk)| (crew.program.steps[step].name.clone(), chunk))
            .collect();
        let next_wave = wake
            .filter(|wake| self.busy.is_empty() && *wake > clock() + NOTABLE_WAIT)
            .and_then(|wake| jiff::Timestamp::from_second(wake.as_secs() as i64).ok());
        let wait = lock(&crew.waits).values().max_by_key(|(_, is_throttled)| *is_throttled).cloned();
        let wait = wait.or(next_wave.map(|time| {
            (format!("the next wave, at {}", jiff::tz::TimeZone::system().to_datetime(time).strftime("%H:%M:%S")), true)
        }));
        (live.waiting, live.is_throttled) =
            wait.map_or((None, false), |(reason, is_throttled)| (Some(reason), is_throttled));
        self.tell_wait(&live.waiting);
        live.progress.iter().for_each(|progress| (self.events)(Event::Progress(progress.clone())));
        if let Some(control) = presence.exchange(&live) {
            control.changes(&live.control).into_iter().for_each(|change| (self.events)(Event::Tuned { change }));
            control.degree.into_iter().for_each(|degree| self.scheduler.set_degree(degree));
            *lock(crew.control) = control;
        }
    }

    fn tell_wait(&mut self, reason: &Option<String>) {
        let (present, since, told) = &mut self.wait;
        if present != reason {
            (*present, *since) = (reason.clone(), Instant::now());
        }
        if told != present && since.elapsed() >= NOTABLE_WAIT {
            told.clone_from(present);
            (self.events)(Event::Waiting { reason: reason.clone() });
        }
    }
}
