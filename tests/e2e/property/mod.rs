//! Seeded tests over generated input. `ROWMILL_SEEDS=FIRST..END` runs other seeds, or more of them.

mod case;
mod fuzz;
mod layout;

use std::ops::Range;

use rowmill_runtime::{Ending, Error, FaultKind, Options};

pub use self::case::Case;
use crate::support::Scene;

pub fn seeds(usual: u64) -> Range<u64> {
    let asked = std::env::var("ROWMILL_SEEDS").ok();
    asked
        .as_ref()
        .and_then(|seeds| seeds.split_once(".."))
        .map_or(0..usual, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

/// Runs a case with stops and crashes on the way, and says whether it was accepted.
pub fn holds(seed: u64, case: &Case, scene: &Scene) -> bool {
    let random = &mut fastrand::Rng::with_seed(seed);
    let (before, wanted) = (scene.db.contents(), scene.db.try_contents_after(&case.single_statement));
    let description = |ending: &dyn std::fmt::Debug| {
        format!("seed {seed}: {ending:?}\n{}\n{}\n{}", case.setup, case.step, case.single_statement)
    };
    scene.step(&case.step);
    let mut stops = random.usize(..3);
    let ending = loop {
        let options = Options { max_chunks: (stops > 0).then(|| random.usize(1..4)), ..Options::default() };
        let crash = (stops > 0 && random.bool()).then(|| (random.usize(..16), FaultKind::Fatal));
        match scene.run_here(options, crash) {
            (Ok(Ending::Stopped), _) | (_, true) => stops -= 1,
            (ending, _) => break ending,
        }
    };
    match (&ending, wanted) {
        (Err(Error::Job(errors)), _) => {
            assert!(
                errors.iter().all(|error| error.rule.is_some()) && scene.db.contents() == before,
                "{}",
                description(errors)
            );
            let (plain, _) = scene.step(&case.plain_step).run_here(Options::default(), None);
            assert!(matches!(plain, Err(Error::Job(_))), "only its layout was refused: {}", description(errors));
            return false;
        }
        (Ok(Ending::Finished | Ending::AlreadyFinished), Ok(wanted)) => {
            assert_eq!(scene.db.contents(), wanted, "{}", description(&ending))
        }
        (Ok(Ending::Failed(_)), Err(_)) => {}
        (_, wanted) => panic!("{}\nin one go: {:?}", description(&ending), wanted.err()),
    }
    true
}

#[test]
fn a_job_equals_its_single_statement_or_is_refused() {
    let seeds = seeds(400);
    let accepted = seeds.clone().filter(|seed| {
        let case = Case::new(*seed, false);
        holds(*seed, &case, &Scene::new(&case.setup))
    });
    let (accepted, all) = (accepted.count(), seeds.count());
    println!("{accepted} of {all} accepted");
    assert!(accepted * 2 > all);
}
