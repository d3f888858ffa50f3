//! Scripts of a few changes in any order, some of them in a transaction, which are stopped and killed on their way.

use std::time::Duration;

use rowmill_compiler::dialect::Dialect;

use crate::plain_sql::run_in_shell;
use crate::support::{Running, Scene, counters, pick, seeds};

/// Each leaves `t` with the columns that the others need. `#` stands for a number of its own.
const CHANGES: [&str; 11] = [
    "UPDATE t SET n = n + id % #",
    "DELETE FROM child WHERE id % 7 = #",
    "INSERT INTO t (id, n) VALUES (-#, #); INSERT INTO child VALUES (-#, -#)",
    "ALTER TABLE t ADD COLUMN c# INTEGER; UPDATE t SET c# = n + #; CREATE INDEX i# ON t (c#)",
    "ALTER TABLE child ADD COLUMN c# INTEGER; UPDATE child SET c# = id; UPDATE child SET t_id = c# WHERE c# = t_id; ALTER TABLE child DROP COLUMN c#",
    "ALTER TABLE t RENAME COLUMN n TO m#; UPDATE t SET m# = m# * 2; ALTER TABLE t RENAME COLUMN m# TO n",
    "CREATE TABLE s# AS SELECT t_id, count(*) AS children FROM child GROUP BY t_id; UPDATE t SET n = n + children FROM s# WHERE t_id = t.id; DROP TABLE s#",
    "CREATE TEMP TABLE w# AS SELECT id FROM t WHERE n % 2 = 0; UPDATE t SET n = n + 1 WHERE id IN (SELECT id FROM w#)",
    "CREATE TABLE a# (id INTEGER, t_id INTEGER); INSERT INTO a# SELECT id, t_id FROM child WHERE id % 5 = 1; DELETE FROM child WHERE id % 5 = 1",
    "DELETE FROM child WHERE t_id IN (SELECT id FROM t WHERE n % 9 = #); DELETE FROM t WHERE n % 9 = #",
    "CREATE TABLE new# (id INTEGER PRIMARY KEY, t_id INTEGER); INSERT INTO new# SELECT id, t_id FROM child WHERE id <> #; DROP TABLE child; ALTER TABLE new# RENAME TO child",
];

fn script(random: &mut fastrand::Rng) -> String {
    let change = |number: u32| {
        let statements = pick(random, &CHANGES).replace('#', &number.to_string());
        if random.u8(..4) == 0 { format!("BEGIN; {statements}; COMMIT;\n") } else { format!("{statements};\n") }
    };
    (1..=4).map(change).collect()
}

pub fn assert_scripts_leave_what_a_shell_does(new_scene: &dyn Fn(&str) -> Scene, dialect: Dialect, usual: u64) {
    let setup = counters(60)
        + "CREATE TABLE child (id INTEGER PRIMARY KEY, t_id INTEGER REFERENCES t); INSERT INTO child SELECT id, id FROM t";
    let longest_life = if dialect == Dialect::Sqlite { 150 } else { 1_500 };
    for seed in seeds(usual) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let script = script(random);
        let (scene, twin) = (new_scene(&setup), new_scene(&setup));
        scene.write("change.sql", &script);
        for _ in 0..2 {
            let stopped = scene.rowmill(&format!("run change.sql --max-chunks {}", random.u8(1..4)));
            assert!(matches!(stopped.code, Some(0 | 3)), "seed {seed}: {script}\n{stopped}");
            let killed = Running::start(&mut scene.command("run change.sql"));
            std::thread::sleep(Duration::from_millis(random.u64(..longest_life)));
            killed.signal(libc::SIGKILL);
        }
        let last = scene.rowmill("run change.sql");
        assert_eq!(last.code, Some(0), "seed {seed}: {script}\n{last}");
        run_in_shell(&twin, &script);
        assert_eq!(
            (scene.db.schema(), scene.db.contents()),
            (twin.db.schema(), twin.db.contents()),
            "seed {seed}: {script}"
        );
    }
}

#[test]
fn a_script_leaves_what_a_shell_does_through_stops_and_kills() {
    assert_scripts_leave_what_a_shell_does(&Scene::new, Dialect::Sqlite, 20);
}
