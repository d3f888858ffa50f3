//! Live runs of every kind of step, under which the database loses commits, or gains schema, or changes its settings.
//! Each must end with the single statement's result; or else fail, and reach that result once the cause is removed.

use std::sync::{Arc, Mutex};

use rowmill_compiler::dialect::Dialect;
use rowmill_runtime::{Ending, Options};

use crate::support::{Backup, Database, Scene, seeds, series};

const TABLES: &str = "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL, day DATE, v TEXT);
    CREATE TABLE old_t (id INTEGER, n INTEGER, day DATE, v TEXT);
    CREATE TABLE sums (odd INTEGER, total INTEGER, v TEXT);
    CREATE TABLE seen (total INTEGER);";
const STAMP: &str = "UPDATE t SET n = n + 1, v = CAST(day AS TEXT)";
const ROLL_UP: &str = "INSERT INTO sums SELECT id % 2, sum(id), min(CAST(day AS TEXT)) FROM t GROUP BY 1";
const PIPE: &str = "read { SELECT id, n FROM t }\nthrough \"cat\"
    write { UPDATE t SET n = :n + 1, v = CAST(day AS TEXT) WHERE id = :id }";
const MOVE: &str = "INSERT INTO old_t SELECT * FROM t WHERE id % 4 > 0; DELETE FROM t WHERE id % 4 > 0";

/// The clauses of a step on `t`, and what it stands for.
fn kinds_of_step() -> Vec<(String, &'static str)> {
    vec![
        (format!("each chunk {{ {STAMP} }}"), STAMP),
        (format!("each chunk {{ {STAMP} }}\nwaves 2 chunks\ngate {{ SELECT 1 FROM t WHERE n > 11 }}"), STAMP),
        (
            "filter once { id > (SELECT avg(id) FROM t) }\neach chunk { DELETE FROM t }".to_owned(),
            "DELETE FROM t WHERE id > 6",
        ),
        (format!("each chunk {{ {ROLL_UP} }}"), ROLL_UP),
        ("filter { id % 4 > 0 }\nmove to old_t".to_owned(), MOVE),
        (PIPE.to_owned(), STAMP),
        (format!("{PIPE}\npartition by hash (day)"), STAMP),
    ]
}

/// The step stands between `once` and `check` steps that depend on it, and it on them.
fn job(step: &str, degree: usize) -> String {
    let retry = "retry 12 backoff 2ms";
    format!(
        "step before {{\nonce {{ UPDATE t SET n = n + 10 }}\n{retry}\n}}
        step s {{\nsource t\n{step}\nchunk 2 rows\ndegree {degree}\n{retry}\n}}
        step sane {{\ncheck {{ SELECT 1 FROM t WHERE n < 10 }}\n{retry}\n}}
        step after_it {{\nonce {{ INSERT INTO seen SELECT sum(n) + (SELECT count(*) FROM sums) FROM t }}\n{retry}\n}}"
    )
}

fn single_statement(statement: &str) -> String {
    format!("UPDATE t SET n = n + 10; {statement}; INSERT INTO seen SELECT sum(n) + (SELECT count(*) FROM sums) FROM t")
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Disturbance {
    LostCommits,
    /// With values that a move must take along.
    NewColumn,
    /// With rows that a move must not cascade to.
    NewChild,
    /// It changes the key of another row.
    NewTrigger,
    OtherDateStyle,
}

impl Disturbance {
    fn sql(self, db: &Database) -> String {
        let trigger = "UPDATE t SET id = id + 1000 WHERE id = old.id + 1;";
        match (self, db) {
            (Self::NewColumn, _) => "ALTER TABLE t ADD extra INTEGER; ALTER TABLE old_t ADD extra INTEGER;
                UPDATE t SET extra = id; CREATE TABLE written AS SELECT id FROM t"
                .to_owned(),
            (Self::NewChild, _) => "CREATE TABLE child (t_id INTEGER PRIMARY KEY REFERENCES t ON DELETE CASCADE);
                INSERT INTO child SELECT id FROM t; CREATE TABLE written AS SELECT id FROM t"
                .to_owned(),
            (Self::NewTrigger, Database::Sqlite(_)) => format!(
                "CREATE TRIGGER shift_1 AFTER UPDATE ON t BEGIN {trigger} END;
                CREATE TRIGGER shift_2 AFTER DELETE ON t BEGIN {trigger} END"
            ),
            (Self::NewTrigger, Database::Postgres(_)) => format!(
                "CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {trigger} RETURN NULL; END';
                CREATE TRIGGER shift AFTER UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION shift()"
            ),
            _ => format!("ALTER DATABASE {} SET datestyle = 'SQL, DMY'", database_name(db)),
        }
    }

    /// Asserts that nothing which it added has been lost, and takes it away again.
    fn remove(self, db: &Database, is_move: bool) {
        let assert_none = |lost: &str| assert!(!is_move || db.query(lost).is_empty(), "{lost}: {}", db.query(lost));
        match (self, db) {
            (Self::LostCommits, _) => {}
            (Self::NewColumn, _) => {
                assert_none("SELECT id FROM written EXCEPT SELECT extra FROM t EXCEPT SELECT extra FROM old_t");
                db.sql("ALTER TABLE t DROP extra; ALTER TABLE old_t DROP extra; DROP TABLE written");
            }
            (Self::NewChild, _) => {
                assert_none("SELECT id FROM written EXCEPT SELECT t_id FROM child");
                db.sql("DROP TABLE child; DROP TABLE written");
            }
            (Self::NewTrigger, Database::Sqlite(_)) => db.sql("DROP TRIGGER shift_1; DROP TRIGGER shift_2"),
            (Self::NewTrigger, Database::Postgres(_)) => db.sql("DROP FUNCTION shift CASCADE"),
            (Self::OtherDateStyle, _) => db.sql(&format!("ALTER DATABASE {} RESET datestyle", database_name(db))),
        }
    }
}

fn database_name(db: &Database) -> String {
    db.target().rsplit('/').next().unwrap().to_owned()
}

/// Acts at the moments just before and after commits. What a lock prevents is done at a later one.
struct Disturber {
    db: Database,
    disturbance: Disturbance,
    moment: usize,
    back_up_at: usize,
    act_at: usize,
    backup: Option<Backup>,
    has_acted: bool,
}

impl Disturber {
    fn at_commit(&mut self) {
        self.moment += 1;
        if self.has_acted {
            return;
        }
        let loses_commits = self.disturbance == Disturbance::LostCommits;
        if loses_commits && self.backup.is_none() && self.moment >= self.back_up_at {
            self.backup = self.db.back_up();
        } else if self.moment >= self.act_at {
            self.has_acted = if loses_commits { self.try_to_restore() } else { self.try_to_change(self.disturbance) };
        }
    }

    /// Once the run's last commit is made, nothing is left that could notice a disturbance.
    fn run_has_ended(&self) -> bool {
        let finished_runs = "SELECT count(*) FROM rowmill_run WHERE state = 'done'";
        self.moment >= 2 && self.db.try_query(finished_runs).is_some_and(|runs| runs != "0")
    }

    fn try_to_restore(&self) -> bool {
        self.backup.as_ref().is_some_and(|backup| self.db.restore(backup))
    }

    fn try_to_change(&self, disturbance: Disturbance) -> bool {
        // The `once` step would meet the trigger as any statement does, and rightly give another result.
        if disturbance == Disturbance::NewTrigger && self.db.query("SELECT count(*) FROM t WHERE n < 10") != "0" {
            return false;
        }
        let sql = disturbance.sql(&self.db);
        let is_done = match &self.db {
            Database::Sqlite(_) => {
                let db = self.db.sqlite();
                db.busy_timeout(std::time::Duration::ZERO).unwrap();
                db.execute_batch(&format!("BEGIN IMMEDIATE; {sql}; COMMIT")).is_ok()
            }
            Database::Postgres(_) => self.db.postgres().batch_execute(&format!("SET lock_timeout = 20; {sql}")).is_ok(),
        };
        if disturbance == Disturbance::OtherDateStyle {
            self.db.end_connections();
        }
        is_done
    }
}

#[derive(PartialEq)]
struct Outcome {
    disturbance: Disturbance,
    /// Whether the run finished in spite of it.
    is_finished: bool,
}

/// Asserts that one seed's run ends with the right result. There is no outcome if it ended before it was disturbed.
fn check_seed(seed: u64, new_scene: &dyn Fn(&str) -> Scene, disturbances: &[Disturbance]) -> Option<Outcome> {
    let random = &mut fastrand::Rng::with_seed(seed);
    let kinds = kinds_of_step();
    let (step, statement) = &kinds[seed as usize % kinds.len()];
    let disturbance = disturbances[seed as usize / kinds.len() % disturbances.len()];
    let rows = "INSERT INTO t SELECT i, 0, '2020-01-02', NULL FROM s; UPDATE t SET day = '2021-03-04' WHERE id > 8";
    let scene = new_scene(&format!("{TABLES} {} {rows}", series(12)));
    let wanted = scene.job(&job(step, random.usize(1..3))).db.contents_after(&single_statement(statement));
    let back_up_at = random.usize(1..24);
    let act_at = back_up_at + random.usize(1..16);
    let disturber = Arc::new(Mutex::new(Disturber {
        db: scene.db.clone(),
        disturbance,
        moment: 0,
        back_up_at,
        act_at,
        backup: None,
        has_acted: false,
    }));
    let shared = disturber.clone();
    let hook = move || {
        let mut disturber = shared.lock().unwrap();
        if !disturber.run_has_ended() {
            disturber.at_commit();
        }
        Ok(())
    };
    let ending = scene.run_with_commit_hook(Options::default(), Arc::new(hook));
    let description = format!("seed {seed}, {disturbance:?} at {back_up_at} and {act_at}: {ending:?}\n{step}");
    let has_acted = disturber.lock().unwrap().has_acted;
    if has_acted {
        disturbance.remove(&scene.db, step.contains("move to"));
    }
    let is_finished = matches!(ending, Ok(Ending::Finished));
    if !is_finished {
        assert!(has_acted, "{description}");
        let output = scene.run("");
        assert_eq!(output.code, Some(0), "{description}\n{}", output.stderr);
    }
    assert_eq!(scene.db.contents(), wanted, "{description}");
    if has_acted { Some(Outcome { disturbance, is_finished }) } else { None }
}

/// `rounds` is how often each kind of step meets each disturbance, unless `ROWMILL_SEEDS` says otherwise.
pub fn assert_disturbed_runs_are_correct(new_scene: &dyn Fn(&str) -> Scene, dialect: Dialect, rounds: u64) {
    use Disturbance::{LostCommits, NewChild, NewColumn, NewTrigger, OtherDateStyle};
    let mut disturbances = vec![LostCommits, NewColumn, LostCommits, NewChild, LostCommits, NewTrigger];
    match dialect {
        Dialect::Sqlite => {}
        Dialect::Postgres => disturbances.push(OtherDateStyle),
    }
    let usual = rounds * (kinds_of_step().len() * disturbances.len()) as u64;
    let outcomes: Vec<_> = seeds(usual).filter_map(|seed| check_seed(seed, new_scene, &disturbances)).collect();
    let count = |wanted: Outcome| outcomes.iter().filter(|outcome| **outcome == wanted).count();
    let finished = |disturbance| count(Outcome { disturbance, is_finished: true });
    let failed = |disturbance| count(Outcome { disturbance, is_finished: false });
    for &disturbance in &disturbances {
        println!("{disturbance:?}: {} finished, {} failed", finished(disturbance), failed(disturbance));
    }
    // Stopping at every disturbance would be safe, and of little use.
    assert!(finished(LostCommits) > 4 * failed(LostCommits));
    assert!(finished(NewColumn) > 0 && failed(NewColumn) == 0 && failed(NewTrigger) > 0);
}

#[test]
fn a_disturbed_run_gives_the_right_result_or_fails_with_nothing_lost() {
    assert_disturbed_runs_are_correct(&Scene::new, Dialect::Sqlite, 5);
}
