//! The generated jobs, on tables that are distributed once their single statement has been tried.

use rowmill_compiler::dialect::Dialect;
use rowmill_runtime::{Ending, Error};

use super::{cluster, scene};
use crate::property::case::Case;
use crate::property::run_with_interruptions;
use crate::support::{pick, seeds};

/// Citus takes no triggers, and only some foreign keys.
const FIT_FOR_CITUS: &str = "
    DO $$ DECLARE found record; BEGIN
        FOR found IN SELECT oid::regproc AS name FROM pg_proc WHERE pronamespace = 'app'::regnamespace LOOP
            EXECUTE format('DROP FUNCTION %s CASCADE', found.name);
        END LOOP;
        FOR found IN SELECT conrelid::regclass AS child, conname FROM pg_constraint
            WHERE conname IN ('t_up_fkey', 'child_other_fkey') OR (conname = 'child_t_id_fkey' AND confdeltype = 'n') LOOP
            EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %s', found.child, found.conname);
        END LOOP;
    END $$;
    ALTER TABLE dest ADD place int NOT NULL DEFAULT 1;";

const DISTRIBUTE: &str = "
    SET citus.multi_shard_modify_mode = sequential; SET citus.enable_local_reference_table_foreign_keys = off;
    SELECT create_reference_table('parent');
    SELECT create_distributed_table('t', 'id'), create_distributed_table('child', 't_id'), create_distributed_table('log', 't_id');";

const DESTINATIONS: [&str; 3] =
    ["", "SELECT create_reference_table('dest')", "SELECT create_distributed_table('dest', 'place')"];

#[test]
fn a_job_equals_its_single_statement_or_is_refused() {
    let cluster = cluster("");
    let mut accepted = 0;
    let mut beyond_citus = 0;
    for seed in seeds(150) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let case = Case::new(seed, Dialect::Postgres);
        let scene = scene(&cluster, &format!("{}{FIT_FOR_CITUS}", case.setup));
        let before = scene.db.contents();
        let wanted = scene.db.try_contents_after(&case.single_statement);
        scene.sql(&format!("{DISTRIBUTE}{}", pick(random, &DESTINATIONS)));
        let ending = run_with_interruptions(scene.step(&case.plain_step), random);
        let description = format!("seed {seed}: {ending:?}\n{}\n{}", case.setup, case.plain_step);
        match (ending, wanted) {
            (Err(Error::Job(errors)), _) => {
                assert_eq!(scene.db.contents(), before, "{description}");
                if errors[0].rule.is_none() {
                    println!("seed {seed}: {}\n{}", errors[0].message, case.plain_step);
                    beyond_citus += 1;
                }
            }
            (Ok(Ending::Finished | Ending::AlreadyFinished), Ok(wanted)) => {
                assert_eq!(scene.db.contents(), wanted, "{description}");
                accepted += 1;
            }
            (Ok(Ending::Failed(_)), Err(_)) => accepted += 1,
            (_, wanted) => panic!("{description}\nas a single statement: {:?}", wanted.err()),
        }
    }
    let all = seeds(150).count();
    println!("{accepted} of {all} accepted; {beyond_citus} refused by no rule");
    assert!(accepted * 5 >= all * 3);
}
