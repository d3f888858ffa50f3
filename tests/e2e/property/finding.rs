//! Steps on tables that are big enough for each way of finding rows, with stops, crashes, kills and a second writer.
//!
//! That writer only changes the column `place`. It moves rows in the order of `by place` and in PostgreSQL's storage, and
//! no step's result depends on it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use rowmill_compiler::dialect::Dialect;
use rowmill_runtime::Ending;

use super::run_with_interruptions;
use crate::support::{Scene, pick, seeds, series};

/// Each fills a page.
const ROWS: u32 = 1_300;
const CLEAR_PLACES: &str = "UPDATE t SET place = 0; UPDATE old SET place = 0";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    IntegerKey,
    ScatteredKey,
    CompositeKey,
    /// The rest are PostgreSQL's.
    Partitioned,
    NoKey,
    NoKeyOrIndex,
    NoKeyPartitioned,
    Inherited,
}

const SHAPES: [Shape; 8] = [
    Shape::IntegerKey,
    Shape::ScatteredKey,
    Shape::CompositeKey,
    Shape::Partitioned,
    Shape::NoKey,
    Shape::NoKeyOrIndex,
    Shape::NoKeyPartitioned,
    Shape::Inherited,
];

const CONDITIONS: [&str; 10] = [
    "tenant = 3",
    "day < 20",
    "day < 0",
    "day < 700",
    "day >= 900 AND n < 5",
    "id < 200 AND n <> 1",
    "id IN (5, 77, 1200, 9999)",
    "flag = 1",
    "id IN (SELECT id FROM wanted)",
    "n % 2 = 0",
];

/// Each with the statements that do the same in one go. `@` stands for the condition. The last four delete.
const ACTIONS: [(&str, &str); 8] = [
    ("each chunk { UPDATE t SET n = n + 10 WHERE @ }", "UPDATE t SET n = n + 10 WHERE @"),
    ("filter { @ }\neach chunk { UPDATE t SET n = n + 10 }", "UPDATE t SET n = n + 10 WHERE @"),
    ("each chunk { INSERT INTO copy SELECT id, n FROM t WHERE @ }", "INSERT INTO copy SELECT id, n FROM t WHERE @"),
    (
        "each chunk { INSERT INTO copy SELECT n, count(*) FROM t WHERE @ GROUP BY n }",
        "INSERT INTO copy SELECT n, count(*) FROM t WHERE @ GROUP BY n",
    ),
    ("each chunk { DELETE FROM t WHERE @ }", "DELETE FROM t WHERE @"),
    ("filter { @ }\ndelete with children", "DELETE FROM t WHERE @"),
    (
        "filter { @ }\neach chunk { INSERT INTO copy SELECT id, n FROM t; DELETE FROM t }",
        "INSERT INTO copy SELECT id, n FROM t WHERE @; DELETE FROM t WHERE @",
    ),
    ("filter { @ }\nmove to old", "INSERT INTO old SELECT * FROM t WHERE @; DELETE FROM t WHERE @"),
];

struct Case {
    setup: String,
    step: String,
    single_statement: String,
    has_writer: bool,
}

impl Case {
    fn new(seed: u64, dialect: Dialect) -> Self {
        let random = &mut Rng::with_seed(seed);
        let shapes = match dialect {
            Dialect::Sqlite => &SHAPES[..3],
            Dialect::Postgres => &SHAPES[..],
        };
        let shape = shapes[seed as usize % shapes.len()];
        let has_key = SHAPES[..4].contains(&shape);
        // Only such a step goes page by page.
        let is_wide_purge = shape == Shape::ScatteredKey && random.bool();
        let (action, single_statement) = pick(random, if is_wide_purge { &ACTIONS[4..] } else { &ACTIONS });
        let deletes = single_statement.contains("DELETE");
        let condition = if is_wide_purge { "n % 2 = 0" } else { pick(random, &CONDITIONS) };
        let by = if !is_wide_purge && (has_key || deletes) {
            pick(random, &["", "", "", " by place", " by place desc", " by day"])
        } else {
            ""
        };
        let mut setup = tables(shape, dialect);
        if shape != Shape::NoKeyOrIndex {
            for index in ["t (day, id)", "t (tenant)", "t (id) WHERE flag = 1", "t (id)"] {
                setup += &format!("CREATE INDEX i{} ON {index};", setup.len());
            }
        }
        if let Some(column) = by.split(' ').nth(2) {
            setup += &format!("CREATE INDEX for_by ON t ({column});");
        }
        let batch = pick(random, &["", "batch 3 rows", "batch 40 rows"]);
        let pacing = format!("{batch}\ndegree {}\nretry 20 backoff 1ms", random.u8(1..4));
        Self {
            setup: setup + "ANALYZE",
            step: format!("source t{by}\n{}\n{pacing}", action.replace('@', condition)),
            single_statement: single_statement.replace('@', condition),
            // A step that saves where its rows are stored fails if one moves.
            has_writer: deletes || !matches!(shape, Shape::NoKeyOrIndex | Shape::Inherited),
        }
    }
}

fn tables(shape: Shape, dialect: Dialect) -> String {
    let columns = "id INTEGER NOT NULL, code TEXT NOT NULL, tenant INTEGER NOT NULL, day INTEGER NOT NULL, flag INTEGER, \
                   n INTEGER, place INTEGER, filler TEXT";
    let (sparse, filler) = match dialect {
        Dialect::Sqlite => ("", "printf('%.2100c', 'x')"),
        Dialect::Postgres => ("WITH (fillfactor = 10)", "repeat('x', 700)"),
    };
    let clustered = if sparse.is_empty() { "WITHOUT ROWID" } else { sparse };
    let partitions = format!(
        "PARTITION BY RANGE (day); CREATE TABLE early PARTITION OF t FOR VALUES FROM (0) TO (100) {sparse};
        CREATE TABLE late PARTITION OF t FOR VALUES FROM (800) TO (2000) PARTITION BY LIST (tenant);
        CREATE TABLE late_3 PARTITION OF late FOR VALUES IN (3, 4) {sparse};
        CREATE TABLE late_others PARTITION OF late DEFAULT {sparse}; CREATE TABLE others PARTITION OF t DEFAULT {sparse}"
    );
    let table = match shape {
        Shape::IntegerKey => format!("({columns}, PRIMARY KEY (id)) {sparse}"),
        Shape::ScatteredKey => format!("({columns}, PRIMARY KEY (code)) {sparse}"),
        Shape::CompositeKey => format!("({columns}, PRIMARY KEY (tenant, code)) {clustered}"),
        Shape::Partitioned => format!("({columns}, PRIMARY KEY (id, day, tenant)) {partitions}"),
        Shape::NoKey | Shape::NoKeyOrIndex => format!("({columns}) {sparse}"),
        Shape::NoKeyPartitioned => format!("({columns}) {partitions}"),
        Shape::Inherited => format!("({columns}) {sparse}; CREATE TABLE heir () INHERITS (t) {sparse}"),
    };
    // The first and the last place are never changed, and no row moves past them.
    let rows = format!(
        "SELECT i, 'c\"' || (i * 7919 % 1301), i % 97, i, CAST(i % 150 = 0 AS INTEGER), i % 7, i, {filler} FROM s"
    );
    let heirs = if shape == Shape::Inherited { "INSERT INTO heir SELECT * FROM t WHERE id % 3 = 0;" } else { "" };
    format!(
        "CREATE TABLE t {table}; {} INSERT INTO t {rows}; {heirs} CREATE TABLE old ({columns}); CREATE TABLE copy (a BIGINT, b BIGINT);
        CREATE TABLE wanted (id INTEGER PRIMARY KEY); INSERT INTO wanted VALUES (2), (640), (641), (1299);",
        series(ROWS)
    )
}

/// Does some work beside a writer that runs statements until that has ended. One that loses a deadlock is left out.
pub(super) fn beside_writer<T>(
    scene: &Scene,
    mut next_statement: impl FnMut() -> String + Send,
    work: impl FnOnce() -> T,
) -> T {
    let has_ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut run = scene.db.writer();
            while !has_ended.load(Relaxed) {
                run(&next_statement());
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        has_ended.store(true, Relaxed);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn run_disturbed(scene: &Scene, random: &mut Rng) -> Ending {
    if random.u8(..3) == 0 {
        let running = scene.start("");
        std::thread::sleep(Duration::from_millis(random.u64(20..400)));
        running.signal(libc::SIGKILL);
    }
    run_with_interruptions(scene, random).unwrap()
}

/// `ways` are words that `plan` must have printed for some case.
pub fn assert_result_is_the_same_in_each_way(
    new_scene: &dyn Fn(&str) -> Scene,
    dialect: Dialect,
    usual: u64,
    ways: &[&str],
) {
    let mut seen = BTreeSet::<&str>::new();
    for seed in seeds(usual) {
        let case = Case::new(seed, dialect);
        let scene = new_scene(&case.setup);
        let wanted = scene.db.contents_after(&format!("{}; {CLEAR_PLACES}", case.single_statement));
        let plan = scene.step(&case.step).rowmill("plan job.mill").exits(0).stdout;
        seen.extend(ways.iter().filter(|way| plan.contains(**way)));

        let random = &mut Rng::with_seed(seed);
        let mut writer_random = random.fork();
        let move_rows = move || {
            let (place, rest) = (writer_random.u32(2..ROWS), writer_random.u8(..40));
            format!("UPDATE t SET place = {place} WHERE id % 40 = {rest} AND id NOT IN (1, {ROWS})")
        };
        let ending = if case.has_writer {
            beside_writer(&scene, move_rows, || run_disturbed(&scene, random))
        } else {
            run_disturbed(&scene, random)
        };
        let about = format!("seed {seed}: {ending:?}\n{}\n{plan}", case.step);
        assert!(matches!(ending, Ending::Finished | Ending::AlreadyFinished), "{about}");
        assert!(scene.sql(CLEAR_PLACES).db.contents() == wanted, "{about}");
    }
    assert!(seeds(usual) != (0..usual) || seen.len() == ways.len(), "only these ways were taken: {seen:?}");
}

#[test]
fn the_result_is_the_same_however_the_rows_are_found() {
    let ways = ["by the index", "only the keys for which", "no index serves", "saved first"];
    assert_result_is_the_same_in_each_way(&Scene::new, Dialect::Sqlite, 45, &ways);
}
