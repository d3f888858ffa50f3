//! Split aggregates, as steps and as queries, against SQLite's own answers on seeded data.

use std::ops::ControlFlow;

use rowmill_compiler::base::value::Value;
use rowmill_runtime::Ending;
use rowmill_runtime::query::{Query, Strategy};

use crate::support::{Running, Scene, counters, pick, series};

fn random_tables(random: &mut fastrand::Rng) -> String {
    let mut sql = "CREATE TABLE t (id INTEGER PRIMARY KEY, g INTEGER, word TEXT COLLATE NOCASE, x, big INTEGER); CREATE TABLE u (g INTEGER PRIMARY KEY, name TEXT);
        INSERT INTO u VALUES (1, 'one'), (2, 'two');".to_owned();
    let may_overflow = random.u8(..5) == 0;
    let big: &[&str] = if may_overflow { &["0", "0", "0", "0", "0", "4611686018427387904"] } else { &["1", "NULL"] };
    for _ in 0..pick(random, &[0, 1, 9, 40]) {
        let g = pick(random, &["NULL", "1", "2", "3"]);
        let word = pick(random, &["NULL", "'a'", "'A'", "'B'", "'c'"]);
        let x = pick(random, &["NULL", "1", "-7", "2.5", "0.25", "'12'", "'text'", "x'00'"]);
        sql += &format!("INSERT INTO t VALUES (NULL, {g}, {word}, {x}, {});", pick(random, big));
    }
    sql
}

/// Which of two values that are equal under a collation stands for both is open, so such text is put in lower case.
fn random_aggregate(random: &mut fastrand::Rng) -> String {
    let call = match pick(random, &["count", "sum", "total", "avg", "min", "max", "*", "word", "big"]) {
        "*" => "count(*)".to_owned(),
        "word" => format!("{}word)", pick(random, &["min(", "max(", "count(DISTINCT "])),
        "big" => "sum(big)".to_owned(),
        name => {
            format!("{name}({}{})", pick(random, &["", "", "DISTINCT "]), pick(random, &["x", "t.g", "id * 2"]))
        }
    };
    let call = call + pick(random, &["", "", " FILTER (WHERE id % 2)"]);
    if call.contains("word)") { format!("lower({call})") } else { call }
}

fn random_query(random: &mut fastrand::Rng) -> String {
    let (shown, group) = pick(
        random,
        &[
            ("1", ""),
            ("t.g", "t.g"),
            ("lower(word)", "word"),
            ("id / 10 * 10", "id / 10"),
            ("x", "1"),
            ("t.g % 2", "k"),
        ],
    );
    let mut sql =
        format!("SELECT {shown} AS k, {} AS a, {} FROM t", random_aggregate(random), random_aggregate(random));
    sql += pick(random, &["", "", " JOIN u USING (g)", " LEFT JOIN u ON u.g = t.g"]);
    sql += pick(random, &["", " WHERE id > 3", " WHERE x IS NULL OR t.g = 1"]);
    if !group.is_empty() {
        sql +=
            &format!(" GROUP BY {group}{}", pick(random, &["", "", " HAVING count(*) > 2", " HAVING a IS NOT NULL"]));
        sql += pick(random, &[" ORDER BY 1", " ORDER BY count(*) DESC, k LIMIT 2"]);
    }
    sql
}

#[test]
fn split_aggregates_agree_with_sqlite() {
    const CASES: u64 = 400;
    let mut split_queries = 0;
    for seed in 0..CASES {
        let random = &mut fastrand::Rng::with_seed(seed);
        let scene = Scene::new(&(random_tables(random) + "CREATE TABLE answer (k, a, b)"));
        let sql = random_query(random);
        let insert = format!("INSERT INTO answer {sql}");
        let wanted = scene.db.try_contents_after(&insert);

        let engine = rowmill_runtime::target::open(&scene.db.target(), false).unwrap();
        let query = Query::new(&*engine, &sql, Some(3), Some(random.u64(1..8))).unwrap();
        split_queries += u64::from(matches!(query.strategy, Strategy::Parallel { .. }));
        let mut inserts = String::new();
        let read = query.run(&mut |row| {
            inserts += &format!(
                "INSERT INTO answer VALUES ({});",
                row.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
            );
            ControlFlow::Continue(())
        });
        assert_eq!(
            read.map(|()| scene.db.contents_after(&inserts)).ok().as_ref(),
            wanted.as_ref().ok(),
            "seed {seed}: {sql}"
        );

        let ending =
            scene.step(&format!("source t\neach chunk {{ {insert} }}\nchunk 4 rows\ndegree 3")).run_in_process();
        let contents = if matches!(ending, Ok(Ending::Finished)) { Some(scene.db.contents()) } else { None };
        assert_eq!(contents, wanted.ok(), "seed {seed}: {sql}: {ending:?}");
    }
    assert_eq!(split_queries, CASES);
}

#[test]
fn a_written_collation_and_the_mark_of_json_are_not_lost() {
    let scene = Scene::new(&counters(9));
    for sql in [
        "SELECT max(v COLLATE NOCASE) = 'ROW 9' FROM t",
        "SELECT json_array(json_array(n)) || count(*) FROM t GROUP BY json_array(n)",
    ] {
        assert_eq!(
            scene.rowmill(&format!("query --chunks 3 \"{sql}\"")).exits(0).stdout.lines().nth(1).unwrap().trim(),
            scene.query(sql)
        );
    }
}

#[test]
fn a_part_may_overflow_where_the_whole_does_not() {
    let scene = Scene::new(
        &(counters(4) + "UPDATE t SET n = iif(id = 1, -9e18, iif(id > 2, 9e18, 0)); CREATE TABLE answer (total)"),
    );
    scene.rowmill("query --chunks 2 --format csv 'SELECT sum(n) FROM t'").exits(0).stdout_has("9000000000000000000");
    scene
        .step("source t\neach chunk { INSERT INTO answer SELECT sum(n) FROM t }\nchunk 2 rows")
        .run_matches("", "INSERT INTO answer SELECT sum(n) FROM t");
}

#[test]
fn an_aggregate_may_upsert_and_show_columns_that_its_group_fixes() {
    let scene = Scene::new(&format!(
        "{} CREATE TABLE u (id INTEGER PRIMARY KEY, name TEXT); {} INSERT INTO u SELECT i, 'u' || i FROM s; CREATE TABLE sums (name PRIMARY KEY, total); INSERT INTO sums VALUES ('u1', 5)",
        counters(30),
        series(3)
    ));
    let insert = "INSERT INTO sums SELECT u.name, sum(t.id) FROM t JOIN u ON u.id = t.id % 4 GROUP BY u.id ON CONFLICT DO UPDATE SET total = total + excluded.total";
    scene.step(&format!("source t\neach chunk {{ {insert} }}\nchunk 7 rows")).run_matches("", insert);
}

#[test]
fn a_batch_that_is_read_in_pieces_counts_each_row_once_and_skips_only_the_bad_one() {
    let scene =
        Scene::new(&(counters(60_000) + "UPDATE t SET v = id WHERE id <> 41000; CREATE TABLE answer (k, rows, total)"));
    let insert = "INSERT INTO answer SELECT id % 7, count(*), sum(json(v)) FROM t GROUP BY 1";
    let wanted = scene.db.contents_after(&insert.replace("GROUP", "WHERE id <> 41000 GROUP"));
    scene.step(&format!("source t\neach chunk {{ {insert} }}\nchunk 3 ways\ndegree 3\non error skip rows up to 1"));
    scene.run("").exits(4);
    assert_eq!(scene.query("SELECT key FROM rowmill_skipped"), "41000");
    scene.run("--accept-skipped").exits(0);
    assert_eq!(scene.db.contents(), wanted);
}

#[test]
fn an_unfinished_aggregate_is_named_even_with_no_schema() {
    for call in ["avg()", "count(DISTINCT)", "sum(DISTINCT)"] {
        let scene = Scene::new("");
        scene.step(&format!("source t\neach chunk {{ INSERT INTO answer SELECT {call} FROM t }}"));
        let mut command = scene.command("compile job.mill");
        Running::start(command.env_remove("ROWMILL_DB"))
            .wait()
            .exits(2)
            .stderr_has(&format!("`{call}` has no argument"));
    }
}
