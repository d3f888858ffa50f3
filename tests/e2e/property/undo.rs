//! Runs a generated job up to some point, takes it back through crashes, and compares the database with what it was.

use std::collections::BTreeMap;

use fastrand::Rng;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::dialect::Dialect;
use rowmill_runtime::{Ending, Error, FaultKind, Options};

use super::case::Case;
use crate::support::{Database, Scene, pick, seeds};

/// The kinds of step that [`Case`] does not make.
const OTHER_STEPS: [&str; 10] = [
    "source t\nfilter { n > 2 }\nmove to t_old\nwith child to child_old\nchunk 4 rows",
    "source child\nmove to child_old\nchunk 4 rows",
    "source t\nfilter { a = 1 }\ndelete with children\nchunk 3 rows",
    "source parent\nfilter { id < 3 }\ndelete with children\nbatch 2 rows",
    "once { UPDATE t SET n = n + 1, b = b || 'x'; DELETE FROM t WHERE n > 6; UPDATE child SET v = v + 1 }",
    "once { INSERT INTO parent VALUES (4, 0); UPDATE t SET p = 4 WHERE p = 1; DELETE FROM parent WHERE id = 1 }",
    "once { INSERT INTO dest (x, y) SELECT a, n FROM t WHERE a > 0; UPDATE dest SET y = y + 1; DELETE FROM dest WHERE y = 3 }",
    "once { UPDATE t SET n = n + 1; UPDATE t SET n = n - 1, a = 2 WHERE n > 4 }",
    "source t\nread { SELECT id, n + 1 AS n FROM t }\nthrough \"cat\"\nwrite { UPDATE t SET n = :n WHERE id = :id }\nchunk 9 rows",
    "source child\neach chunk { UPDATE child SET v = v / 2, other = NULL }\nchunk 5 rows",
];

const FULL_TEXT: &str = "
    CREATE VIRTUAL TABLE words USING fts5(b, n, content = t); INSERT INTO words (words) VALUES ('rebuild');
    CREATE TRIGGER words_in AFTER INSERT ON t BEGIN INSERT INTO words (rowid, b, n) VALUES (new.rowid, new.b, new.n); END;
    CREATE TRIGGER words_out AFTER DELETE ON t BEGIN
        INSERT INTO words (words, rowid, b, n) VALUES ('delete', old.rowid, old.b, old.n);
        UPDATE parent SET total = total + 1 WHERE id = 3;
    END;
    CREATE TRIGGER words_over AFTER UPDATE OF id, b, n ON t BEGIN
        INSERT INTO words (words, rowid, b, n) VALUES ('delete', old.rowid, old.b, old.n);
        INSERT INTO words (rowid, b, n) VALUES (new.rowid, new.b, new.n);
    END;";

/// All that a user could see. A table that a move has made stays, empty.
fn state(scene: &Scene) -> BTreeMap<String, Vec<String>> {
    let mut state = scene.db.contents();
    state.retain(|_, rows| !rows.is_empty());
    if matches!(scene.db, Database::Sqlite(_)) {
        let rowids = ["t", "child", "dest", "log"]
            .map(|table| format!("SELECT group_concat(rowid) FROM (SELECT rowid FROM {table} ORDER BY 1)"));
        let searches = ["a", "b", "3", "7"].map(|word| format!("SELECT group_concat(rowid) FROM words('{word}')"));
        let answers = rowids.iter().chain(&searches).filter_map(|query| scene.db.try_query(query));
        state.insert(String::new(), answers.collect());
    }
    state
}

/// The job and its database. With the other rules allowed its result may be anything, and must still be undone.
fn generate(seed: u64, dialect: Dialect, random: &mut Rng) -> (String, String) {
    let Case { mut setup, plain_step, .. } = Case::new(seed, dialect);
    if dialect == Dialect::Sqlite && !setup.contains("WITHOUT ROWID") && random.u8(..3) == 0 {
        setup += FULL_TEXT;
    }
    let mut steps = vec![plain_step];
    for _ in 0..random.usize(..3) {
        steps.insert(random.usize(..=steps.len()), pick(random, &OTHER_STEPS).to_owned());
    }
    let rules = [Rule::OtherRows, Rule::RowOrder, Rule::SharedTarget, Rule::LossyMove, Rule::ChunkUse];
    let allowed = rules.map(|rule| format!("allow {} \"for the test\"\n", rule.name())).concat();
    let steps = steps.iter().enumerate().map(|(number, step)| format!("step s{number} {{\n{step}\n{allowed}}}\n"));
    (setup, format!("undoable\n{}", steps.collect::<String>()))
}

/// Says whether the job ran, or else gives the rule that refused it.
fn check_case(seed: u64, dialect: Dialect, new_scene: &dyn Fn(&str) -> Scene) -> Result<(), Option<Rule>> {
    let random = &mut Rng::with_seed(seed);
    let (setup, job) = generate(seed, dialect, random);
    let scene = new_scene(&setup);
    let before = state(&scene);
    let moment = |random: &mut Rng| if random.bool() { 2 + random.usize(..40) } else { usize::MAX };
    if let Err(Error::Job(errors)) =
        scene.job(&job).run_with_fault(Options::default(), FaultKind::Fatal, moment(random)).ending
    {
        return Err(errors[0].rule);
    }
    if scene.status().is_null() {
        return Ok(());
    }
    for _ in 0..random.usize(..3) {
        scene.undo_with_fault(Options::default(), FaultKind::Fatal, moment(random));
    }
    let ending = scene.undo_with_fault(Options::default(), FaultKind::Fatal, usize::MAX).ending;
    let description =
        format!("seed {seed}: {ending:?}\n{setup}\n{job}\n{}", scene.query("SELECT key, error FROM rowmill_skipped"));
    assert!(matches!(ending, Ok(Ending::Finished | Ending::AlreadyFinished)), "{description}");
    assert_eq!(state(&scene), before, "{description}");
    assert_eq!(scene.query("SELECT count(*) FROM rowmill_object"), "0", "{description}");
    Ok(())
}

pub fn assert_jobs_are_undone(new_scene: &dyn Fn(&str) -> Scene, dialect: Dialect, usual: u64) {
    let outcomes: Vec<_> = seeds(usual).map(|seed| check_case(seed, dialect, new_scene)).collect();
    let undone = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
    let irreversible = outcomes.iter().filter(|outcome| **outcome == Err(Some(Rule::Irreversible))).count();
    println!("of {} jobs {undone} were undone, and {irreversible} refused as irreversible", outcomes.len());
    assert!(undone * 2 > outcomes.len() && irreversible * 5 < undone);
}

#[test]
fn an_undone_job_leaves_every_table_as_it_was() {
    assert_jobs_are_undone(&Scene::new, Dialect::Sqlite, 200);
}
