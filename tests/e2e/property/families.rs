//! Steps that remove parents whose families do not fit into a batch, with stops, crashes and a second writer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use rowmill_runtime::{Ending, FaultKind, Options};

use super::finding::beside_writer;
use crate::support::{Scene, pick, seeds, series};

/// Parent 2 has most children, and child 4 most grandchildren. Parent 9 stays, and is the writer's.
const CHILDREN: u32 = 20_000;
const FILTER: &str = "id IN (1, 2, 5)";

struct Case {
    /// `RULE` stands for the `ON DELETE` of the keys whose rows go.
    setup: String,
    rule: &'static str,
    action: &'static str,
    /// It runs where those keys cascade.
    single_statement: String,
}

const THROUGH_CHUNK: &str = "each chunk {
    DELETE FROM grandchild WHERE child IN (SELECT id FROM child WHERE parent IN (SELECT id FROM {{ chunk }}));
    DELETE FROM child WHERE parent IN (SELECT id FROM {{ chunk }});
    DELETE FROM parent;
}";
const MOVE: &str = "move to old_parent\nwith child to old_child\nwith grandchild to old_grandchild";
const COPIES: &str = "CREATE TABLE old_parent AS SELECT * FROM parent WHERE id IN (1, 2, 5);
    CREATE TABLE old_child AS SELECT * FROM child WHERE parent IN (SELECT id FROM old_parent);
    CREATE TABLE old_grandchild AS SELECT * FROM grandchild WHERE child IN (SELECT id FROM old_child);";

impl Case {
    fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (action, rule) = [
            ("each chunk { DELETE FROM parent }", "CASCADE"),
            ("delete with children", pick(random, &["NO ACTION", "RESTRICT"])),
            (THROUGH_CHUNK, "NO ACTION"),
            (MOVE, pick(random, &["NO ACTION", "CASCADE"])),
        ][seed as usize % 4];
        let follows_all_keys = seed % 4 < 2;
        let child_key = pick(random, &["INTEGER PRIMARY KEY", "INTEGER NOT NULL UNIQUE"]);
        let mut setup = format!(
            "CREATE TABLE parent (id INTEGER PRIMARY KEY, place INTEGER);
            CREATE TABLE child (id {child_key}, parent INTEGER REFERENCES parent ON DELETE RULE, place INTEGER);
            CREATE TABLE grandchild (child INTEGER REFERENCES child (id) ON DELETE RULE, n INTEGER);
            CREATE TABLE mention (parent INTEGER REFERENCES parent ON DELETE SET NULL, n INTEGER);
            CREATE INDEX of_parent ON child (parent); CREATE INDEX of_child ON grandchild (child);
            {} INSERT INTO parent SELECT i, 0 FROM s;
            {1} INSERT INTO child SELECT i, CASE WHEN i % 50 = 0 THEN 1 + i / 50 % 9 ELSE 2 END, 0 FROM s;
            {1} INSERT INTO grandchild SELECT CASE WHEN i % 5 = 0 THEN i ELSE 4 END, i FROM s;
            {2} INSERT INTO mention SELECT 1 + i % 3, i FROM s;",
            series(9),
            series(CHILDREN),
            series(300)
        );
        if follows_all_keys && random.bool() {
            setup += "CREATE TABLE diamond (parent INTEGER REFERENCES parent ON DELETE RULE, child INTEGER REFERENCES child (id) ON DELETE RULE);
                CREATE INDEX diamond_child ON diamond (child); INSERT INTO diamond SELECT 1 + id % 9, id FROM child WHERE id % 20 = 0;";
        }
        if follows_all_keys && random.bool() {
            setup += "ALTER TABLE child ADD up INTEGER REFERENCES child (id) ON DELETE RULE; CREATE INDEX of_up ON child (up);
                UPDATE child SET up = id / 3 WHERE id % 100 IN (0, 7) AND parent <> 9;";
        }
        let copies = if action == MOVE { COPIES } else { "" };
        Self {
            setup: setup + "ANALYZE",
            rule,
            action,
            single_statement: format!("{copies} DELETE FROM parent WHERE {FILTER}"),
        }
    }
}

/// Runs the job with up to two crashes. Says whether any commit has left a parent recorded as going.
fn run_with_crashes(scene: &Scene, random: &mut Rng) -> bool {
    let was_going = Arc::new(AtomicBool::new(false));
    for crash_at in [random.usize(..60), random.usize(..60), usize::MAX] {
        let (db, was_going, moments) = (scene.db.clone(), was_going.clone(), AtomicUsize::new(0));
        let hook = move || {
            let is_going = || db.try_query("SELECT count(going) FROM rowmill_chunk").is_some_and(|count| count != "0");
            let moment = moments.fetch_add(1, Relaxed);
            if moment % 2 == 1 && !was_going.load(Relaxed) && is_going() {
                was_going.store(true, Relaxed);
            }
            if moment >= crash_at { Err(FaultKind::Fatal.fault("injected")) } else { Ok(()) }
        };
        let ending = scene.run_with_commit_hook(Options::default(), Arc::new(hook));
        let has_finished = matches!(ending, Ok(Ending::Finished | Ending::AlreadyFinished));
        assert!(has_finished || crash_at != usize::MAX, "{ending:?}\n{}", scene.read("job.mill"));
    }
    was_going.load(Relaxed)
}

pub fn assert_big_families_go_as_in_one_statement(new_scene: &dyn Fn(&str) -> Scene, usual: u64) {
    let mut taken_apart = 0;
    for seed in seeds(usual) {
        let case = Case::new(seed);
        let wanted = new_scene(&case.setup.replace("RULE", "CASCADE")).db.contents_after(&case.single_statement);
        let scene = new_scene(&case.setup.replace("RULE", case.rule));
        scene.step(&format!("source parent\nfilter {{ {FILTER} }}\n{}\nhold 1ms\nretry 20 backoff 1ms", case.action));
        let write = || "UPDATE child SET place = 0 WHERE parent = 9".to_owned();
        if beside_writer(&scene, write, || run_with_crashes(&scene, &mut Rng::with_seed(seed))) {
            taken_apart += 1;
        }
        assert!(scene.db.contents() == wanted, "seed {seed}\n{}", scene.read("job.mill"));
    }
    assert!(taken_apart * 2 > seeds(usual).count(), "only {taken_apart} families were taken apart");
}

#[test]
fn a_big_family_goes_as_in_one_statement() {
    assert_big_families_go_as_in_one_statement(&Scene::new, 8);
}
