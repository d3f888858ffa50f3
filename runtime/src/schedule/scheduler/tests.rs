//! The scheduler on a simulated clock.

use std::collections::BTreeSet;

use rowmill_compiler::job::pacing::Waves;

use super::*;
use crate::context::ChunkLayout;

const MINUTE: Duration = Duration::from_secs(60);

struct TestStep {
    policy: StepPolicy,
    chunks: usize,
    /// The chunks that an earlier run has ended.
    ended: Vec<usize>,
    /// The node of each chunk, on a cluster.
    nodes: Vec<i64>,
}

/// A task, and the minute at which it was started.
type Log = Vec<(u64, Task)>;

fn policy(degree: usize, wave_sizes: &[usize]) -> StepPolicy {
    StepPolicy { degree, waves: Waves { sizes: wave_sizes.to_vec(), ..Waves::default() }, ..StepPolicy::default() }
}

fn step(policy: StepPolicy, chunks: usize) -> TestStep {
    TestStep { policy, chunks, ended: Vec::new(), nodes: Vec::new() }
}

impl TestStep {
    fn started(&self) -> TaskOutcome {
        let layout = |(index, wave)| ChunkLayout {
            wave,
            has_ended: self.ended.contains(&index),
            node: self.nodes.get(index).copied(),
            started_at: None,
        };
        let chunks = self.policy.waves.numbers().take(self.chunks).enumerate().map(layout).collect();
        TaskOutcome::Started(StepLayout { chunks, ..StepLayout::default() })
    }
}

fn scheduler(after: Vec<Vec<usize>>, steps: &[TestStep], workers: usize) -> Scheduler {
    let policies = steps.iter().map(|step| step.policy.clone()).collect();
    Scheduler::new(StepOrder::new(after).unwrap(), policies, workers, usize::MAX)
}

/// Runs steps for as long as they can. Only chunks take time, and `minutes` says how much.
fn simulate(after: Vec<Vec<usize>>, steps: &[TestStep], workers: usize, minutes: impl Fn(Task) -> u32) -> Log {
    let mut scheduler = scheduler(after, steps, workers);
    let mut now = Time::ZERO;
    let mut running = BTreeSet::new();
    let mut log = Log::new();
    loop {
        let wake = match scheduler.next(now) {
            Next::Start(task) => {
                log.push((now.as_secs() / 60, task));
                let time = if matches!(task.kind, TaskKind::Chunk(_)) { MINUTE * minutes(task) } else { Time::ZERO };
                running.insert((now + time, task));
                continue;
            }
            Next::WaitUntil(wake) => wake,
            Next::Nothing if running.is_empty() => return log,
            Next::Nothing => Time::MAX,
        };
        match running.first().copied() {
            Some((end, task)) if end <= wake => {
                running.remove(&(end, task));
                now = end;
                let outcome = if task.kind == TaskKind::Start { steps[task.step].started() } else { TaskOutcome::Done };
                scheduler.report(task, outcome, now);
            }
            _ => now = wake,
        }
    }
}

fn simulate_one(step: TestStep, minutes: impl Fn(Task) -> u32) -> Log {
    simulate(vec![vec![]], &[step], usize::MAX, minutes)
}

/// How many chunks start at each minute.
fn starts(log: &Log) -> Vec<(u64, usize)> {
    let chunks: Vec<_> = log.iter().filter(|(_, task)| matches!(task.kind, TaskKind::Chunk(_))).collect();
    chunks.chunk_by(|one, next| one.0 == next.0).map(|together| (together[0].0, together.len())).collect()
}

fn kinds(log: &Log) -> Vec<TaskKind> {
    log.iter().map(|(_, task)| task.kind).collect()
}

#[test]
fn staggered_waves_overlap_in_pairs() {
    let mut policy = policy(200, &[30]);
    policy.waves.stagger = MINUTE * 10;
    policy.waves.overlap = 2;
    let log = simulate_one(step(policy, 200), |_| 25);
    assert_eq!(starts(&log), [(0, 30), (10, 30), (35, 30), (45, 30), (70, 30), (80, 30), (105, 20)]);
}

#[test]
fn a_stagger_also_holds_after_a_quick_wave() {
    let mut policy = policy(4, &[2]);
    policy.waves.stagger = MINUTE * 10;
    assert_eq!(starts(&simulate_one(step(policy, 6), |_| 1)), [(0, 2), (10, 2), (20, 2)]);
}

#[test]
fn a_wave_waits_for_its_slowest_chunk_and_then_its_gate() {
    use TaskKind::{Chunk, Finish, Gate, Start};
    let policy = StepPolicy { has_gate: true, ..policy(4, &[1, 2]) };
    let log = simulate_one(step(policy, 4), |task| if task.kind == Chunk(1) { 7 } else { 1 });
    let log: Vec<_> = log.iter().map(|(minute, task)| (*minute, task.kind)).collect();
    assert_eq!(
        log,
        [
            (0, Start),
            (0, Chunk(0)),
            (1, Gate(1)),
            (1, Chunk(1)),
            (1, Chunk(2)),
            (8, Gate(2)),
            (8, Chunk(3)),
            (9, Gate(3)),
            (9, Finish)
        ]
    );
}

#[test]
fn independent_steps_share_the_workers() {
    let steps = [step(policy(2, &[]), 4), step(policy(2, &[]), 4), step(policy(2, &[]), 1)];
    let after = || vec![vec![], vec![], vec![0, 1]];
    assert_eq!(starts(&simulate(after(), &steps, usize::MAX, |_| 1)), [(0, 4), (1, 4), (2, 1)]);
    assert_eq!(starts(&simulate(after(), &steps, 3, |_| 1)), [(0, 3), (1, 3), (2, 2), (3, 1)]);
}

#[test]
fn the_chunk_that_catches_up_comes_last() {
    let policy = StepPolicy { catches_up: true, ..policy(8, &[]) };
    assert_eq!(starts(&simulate_one(step(policy, 4), |_| 1)), [(0, 3), (1, 1)]);
}

#[test]
fn a_chunk_of_another_host_is_passed_over_and_asked_for_again() {
    let steps = [step(policy(1, &[]), 2)];
    let mut scheduler = scheduler(vec![vec![]], &steps, 1);
    let mut take = |now, outcome| match scheduler.next(now) {
        Next::Start(task) => {
            scheduler.report(task, outcome, now);
            Ok(task.kind)
        }
        other => Err(other),
    };
    assert_eq!(take(Time::ZERO, steps[0].started()), Ok(TaskKind::Start));
    assert_eq!(take(Time::ZERO, TaskOutcome::LockedElsewhere), Ok(TaskKind::Chunk(0)));
    assert_eq!(take(Time::ZERO, TaskOutcome::Done), Ok(TaskKind::Chunk(1)));
    assert_eq!(take(Time::ZERO, TaskOutcome::Done), Err(Next::WaitUntil(RETRY_LOCKED_AFTER)));
    assert_eq!(take(RETRY_LOCKED_AFTER, TaskOutcome::Done), Ok(TaskKind::Chunk(0)));
}

#[test]
fn a_wave_that_ended_out_of_turn_does_not_let_later_ones_start() {
    let log = simulate_one(TestStep { ended: vec![1], ..step(policy(4, &[1]), 3) }, |_| 1);
    assert_eq!(starts(&log), [(0, 1), (1, 1)]);
    assert_eq!(kinds(&log), [TaskKind::Start, TaskKind::Chunk(0), TaskKind::Chunk(2), TaskKind::Finish]);
}

#[test]
fn a_single_chunk_runs_whatever_its_wave_and_may_finish_the_step() {
    let only_last = || step(StepPolicy { only_chunk: Some(2), ..policy(4, &[1]) }, 3);
    assert_eq!(kinds(&simulate_one(only_last(), |_| 1)), [TaskKind::Start, TaskKind::Chunk(2)]);
    let log = simulate_one(TestStep { ended: vec![0, 1], ..only_last() }, |_| 1);
    assert_eq!(kinds(&log), [TaskKind::Start, TaskKind::Chunk(2), TaskKind::Finish]);
}

#[test]
fn a_step_waits_for_what_comes_before_a_finished_one() {
    let finished = step(StepPolicy { first_phase: Phase::Done, ..policy(1, &[]) }, 0);
    let steps = [step(policy(1, &[]), 1), finished, step(policy(1, &[]), 1)];
    let log = simulate(vec![vec![], vec![0], vec![1]], &steps, usize::MAX, |_| 1);
    assert_eq!(starts(&log), [(0, 1), (1, 1)]);
    assert!(log.iter().all(|(_, task)| task.step != 1));
}

#[test]
fn a_step_with_no_chunks_only_starts_and_finishes() {
    let steps = [step(policy(1, &[]), 0), step(policy(1, &[]), 0)];
    let log = simulate(vec![vec![], vec![0]], &steps, usize::MAX, |_| 1);
    assert_eq!(kinds(&log), [TaskKind::Start, TaskKind::Finish, TaskKind::Start, TaskKind::Finish]);
}

#[test]
fn workers_spread_over_the_nodes() {
    let log = simulate_one(TestStep { nodes: vec![1, 1, 1, 2, 2, 2], ..step(policy(2, &[]), 6) }, |_| 1);
    let started = log.iter().filter_map(|(minute, task)| match task.kind {
        TaskKind::Chunk(chunk) => Some((*minute, chunk)),
        _ => None,
    });
    assert_eq!(started.collect::<Vec<_>>(), [(0, 0), (0, 3), (1, 1), (1, 4), (2, 2), (2, 5)]);
}
