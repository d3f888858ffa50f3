//! Seeded tests over generated input. `ROWMILL_SEEDS=FIRST..END` runs other seeds, or more of them.

pub mod case;
pub mod families;
pub mod finding;
mod fuzz;
mod layout;
pub mod online;
mod schema;
pub mod scripts;
pub mod undo;

use std::collections::BTreeMap;
use std::fmt::Debug;

use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::dialect::Dialect;
use rowmill_runtime::{Ending, Error, FaultKind, Options};

use self::case::Case;
use crate::support::{Scene, seeds};

enum Verdict {
    Accepted,
    /// By the rule with this name.
    Refused(&'static str),
}

/// Runs the job to its end, with up to two stops or crashes on the way.
pub fn run_with_interruptions(scene: &Scene, random: &mut fastrand::Rng) -> Result<Ending, Error> {
    for _ in 0..random.usize(..3) {
        let options = Options { max_chunks: Some(random.usize(1..4)), ..Options::default() };
        let crash_at = if random.bool() { random.usize(..16) } else { usize::MAX };
        let run = scene.run_with_fault(options, FaultKind::Fatal, crash_at);
        if !run.met_fault && !matches!(run.ending, Ok(Ending::Stopped)) {
            return run.ending;
        }
    }
    scene.run_in_process()
}

/// Asserts that a case leaves what its single statement leaves, or fails as that does, or is refused by a rule.
fn check_case(seed: u64, case: &Case, scene: &Scene) -> Verdict {
    let before = scene.db.contents();
    let wanted = scene.db.try_contents_after(&case.single_statement);
    let describe = |ending: &dyn Debug| {
        format!("seed {seed}: {ending:?}\n{}\n{}\n{}", case.setup, case.step, case.single_statement)
    };
    let ending = run_with_interruptions(scene.step(&case.step), &mut fastrand::Rng::with_seed(seed));
    match (&ending, wanted) {
        (Err(Error::Job(errors)), _) => {
            assert!(errors.iter().all(|error| error.rule.is_some()), "{}", describe(errors));
            assert!(scene.db.contents() == before, "{}", describe(errors));
            let plain = scene.step(&case.plain_step).run_in_process();
            assert!(matches!(plain, Err(Error::Job(_))), "only its layout was refused: {}", describe(errors));
            return Verdict::Refused(errors[0].rule.map_or("", Rule::name));
        }
        (Ok(Ending::Finished | Ending::AlreadyFinished), Ok(wanted)) => {
            assert_eq!(scene.db.contents(), wanted, "{}", describe(&ending))
        }
        (Ok(Ending::Failed(_)), Err(_)) => {}
        (_, wanted) => panic!("{}\nas a single statement: {:?}", describe(&ending), wanted.err()),
    }
    Verdict::Accepted
}

/// Checks so many cases, unless `ROWMILL_SEEDS` says otherwise. Refusing them all would be correct, so most must run.
pub fn assert_cases_are_correct(new_scene: &dyn Fn(&str) -> Scene, dialect: Dialect, usual: u64) {
    let mut accepted = 0;
    let mut refusals = BTreeMap::new();
    for seed in seeds(usual) {
        let case = Case::new(seed, dialect);
        match check_case(seed, &case, &new_scene(&case.setup)) {
            Verdict::Accepted => accepted += 1,
            Verdict::Refused(rule) => *refusals.entry(rule).or_insert(0) += 1,
        }
    }
    let all = seeds(usual).count();
    println!("{accepted} of {all} accepted; refused: {refusals:?}");
    assert!(accepted * 5 >= all * 4);
}

#[test]
fn a_job_equals_its_single_statement_or_is_refused() {
    assert_cases_are_correct(&Scene::new, Dialect::Sqlite, 400);
}
