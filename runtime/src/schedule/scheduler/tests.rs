//! The scheduler on a simulated clock.

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Runs steps of so many chunks to the end, and gives each order with the minute at which it was given.
fn simulate(
    after: Vec<Vec<usize>>,
    steps: Vec<(Rules, usize)>,
    max_workers: usize,
    minutes: impl Fn(Order) -> u32,
) -> Vec<(u64, Order)> {
    let rules = steps.iter().map(|(rules, _)| rules.clone()).collect();
    let mut scheduler = Scheduler::new(StepOrder::new(after).unwrap(), rules, max_workers, usize::MAX);
    let (mut now, mut running, mut log) = (Time::ZERO, BTreeSet::new(), Vec::new());
    loop {
        let wake = match scheduler.next(now) {
            Ok(order) => {
                log.push((now.as_secs() / 60, order));
                running.insert((
                    now + MINUTE * if matches!(order.duty, Duty::Chunk(_)) { minutes(order) } else { 0 },
                    order,
                ));
                continue;
            }
            Err(wake) => wake,
        };
        let Some(&(end, order)) = running.first().filter(|(end, _)| wake.is_none_or(|wake| *end <= wake)) else {
            let Some(wake) = wake else { return log };
            now = wake;
            continue;
        };
        running.remove(&(end, order));
        now = end;
        let (rules, chunks) = &steps[order.step];
        scheduler.report(order, if order.duty == Duty::Start { started(rules, *chunks) } else { Report::Done }, now);
    }
}

fn started(rules: &Rules, chunks: usize) -> Report {
    let chunks = rules.waves.numbers().take(chunks).map(|wave| Slot { wave, is_open: true, started: None }).collect();
    Report::Started(Layout { chunks, ..Layout::default() })
}

fn rules(degree: usize, sizes: &[usize]) -> Rules {
    Rules { degree, waves: Waves { sizes: sizes.to_vec(), ..Waves::default() }, is_chunked: true, ..Rules::default() }
}

/// How many chunks start at each minute.
fn starts(log: &[(u64, Order)]) -> Vec<(u64, usize)> {
    let chunks: Vec<_> = log.iter().filter(|(_, order)| matches!(order.duty, Duty::Chunk(_))).collect();
    chunks.chunk_by(|one, next| one.0 == next.0).map(|together| (together[0].0, together.len())).collect()
}

#[test]
fn staggered_waves_overlap_in_pairs() {
    let mut rules = rules(200, &[30]);
    (rules.waves.stagger, rules.waves.overlap) = (MINUTE * 10, 2);
    let log = simulate(vec![vec![]], vec![(rules, 200)], usize::MAX, |_| 25);
    assert_eq!(starts(&log), [(0, 30), (10, 30), (35, 30), (45, 30), (70, 30), (80, 30), (105, 20)]);
}

#[test]
fn a_stagger_also_holds_after_a_quick_wave() {
    let mut rules = rules(4, &[2]);
    rules.waves.stagger = MINUTE * 10;
    assert_eq!(starts(&simulate(vec![vec![]], vec![(rules, 6)], usize::MAX, |_| 1)), [(0, 2), (10, 2), (20, 2)]);
}

#[test]
fn a_wave_waits_for_its_slowest_chunk_and_then_its_gate() {
    let rules = Rules { has_gate: true, ..rules(4, &[1, 2]) };
    let log =
        simulate(vec![vec![]], vec![(rules, 4)], usize::MAX, |order| if order.duty == Duty::Chunk(1) { 7 } else { 1 });
    let duties: Vec<_> = log.iter().map(|(minute, order)| (*minute, order.duty)).collect();
    use Duty::{Chunk, Finish, Gate, Start};
    assert_eq!(
        duties,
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
    let steps = || vec![(rules(2, &[]), 4), (rules(2, &[]), 4), (rules(2, &[]), 1)];
    let after = || vec![vec![], vec![], vec![0, 1]];
    assert_eq!(starts(&simulate(after(), steps(), usize::MAX, |_| 1)), [(0, 4), (1, 4), (2, 1)]);
    assert_eq!(starts(&simulate(after(), steps(), 3, |_| 1)), [(0, 3), (1, 3), (2, 2), (3, 1)]);
}

#[test]
fn the_chunk_that_catches_up_comes_last() {
    let rules = Rules { catches_up: true, ..rules(8, &[]) };
    assert_eq!(starts(&simulate(vec![vec![]], vec![(rules, 4)], usize::MAX, |_| 1)), [(0, 3), (1, 1)]);
}

#[test]
fn a_chunk_of_another_host_is_passed_over_and_asked_for_again() {
    let rules = rules(1, &[]);
    let mut scheduler = Scheduler::new(StepOrder::new(vec![vec![]]).unwrap(), vec![rules.clone()], 1, usize::MAX);
    let mut take = |now, report| {
        let order = scheduler.next(now)?;
        scheduler.report(order, report, now);
        Ok(order.duty)
    };
    assert_eq!(take(Time::ZERO, started(&rules, 2)), Ok(Duty::Start));
    assert_eq!(take(Time::ZERO, Report::Taken), Ok(Duty::Chunk(0)));
    assert_eq!(take(Time::ZERO, Report::Done), Ok(Duty::Chunk(1)));
    assert_eq!(take(Time::ZERO, Report::Done), Err(Some(PATIENCE)));
    assert_eq!(take(PATIENCE, Report::Done), Ok(Duty::Chunk(0)));
}
