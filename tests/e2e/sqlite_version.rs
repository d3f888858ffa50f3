//! The application's SQLite may be older than rowmill's. Here it is that of the `sqlite3` shell.

use std::collections::HashMap;
use std::process::Command;

use fastrand::Rng;

use crate::support::{Output, Running, Scene, pick, seeds, series};

const REPRICE: &str = "source t\neach chunk { UPDATE t SET price = price * 1.055 }";

/// Runs SQL in the `sqlite3` shell, which goes on after an error.
fn shell(scene: &Scene, sql: &str) -> Output {
    scene.write("script.sql", sql);
    let arguments = ["-init", "/dev/null", "app.db", ".read script.sql"];
    Running::start(Command::new("sqlite3").args(arguments).current_dir(scene.folder.path())).wait()
}

/// The table `t`, with some more columns or constraints, and the SQL that follows it.
fn products(more: &str, after: &str) -> String {
    format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, price REAL, n INTEGER, email, note TEXT {more});
        {} INSERT INTO t (id, price, n, email) SELECT i, i / 200.0 * 1.1, i, 'A' || i FROM s; {after};",
        series(1_000)
    )
}

#[test]
fn the_version_names_the_sqlite_in_use() {
    let origin = if cfg!(feature = "bundled-sqlite") { "bundled" } else { "the system's" };
    Scene::new("").rowmill("--version").exits(0).stdout_has(&format!("(SQLite {}, {origin}", rusqlite::version()));
}

#[test]
#[cfg(feature = "bundled-sqlite")]
fn a_write_that_computes_something_unstable_is_refused() {
    let by_text = "CREATE INDEX i ON t (price || '')";
    let set_note = "source t\neach chunk { UPDATE t SET note = 'x' }";
    let trigger = "CREATE TABLE u (v); CREATE TRIGGER copies AFTER INSERT ON u BEGIN UPDATE t SET price = new.v; END";
    let parent = "CREATE TABLE p (id INTEGER PRIMARY KEY); ALTER TABLE t ADD p REFERENCES p ON DELETE CASCADE;
        CREATE INDEX i ON t (n) WHERE round(price, 2) > 1";
    let archive = "CREATE TABLE old AS SELECT * FROM t LIMIT 0; CREATE INDEX i ON old (round(price, 2))";
    let pipe = "source t\nread { SELECT id FROM t }\nthrough \"cat\"\nwrite { UPDATE t SET price = 1 WHERE id = :id }";
    for (more, after, step, words) in [
        ("", by_text, REPRICE, "index `i` makes text of what may be a float"),
        ("", by_text, "once { INSERT INTO t (price) VALUES (0.1 + 0.2) }", "inserts into `t`"),
        ("", by_text, "once { UPDATE t SET id = -id }", "index `i`"),
        ("", by_text, pipe, "index `i`"),
        ("", &format!("{by_text}; {trigger}"), "once { INSERT INTO u VALUES (1) }", "through trigger `copies`"),
        ("", parent, "source p\neach chunk { DELETE FROM p }", "through a foreign key"),
        ("", archive, "source t\nmove to old", "inserts into `old`"),
        ("", "CREATE INDEX i ON t (note ->> '$.price')", set_note, "uses `->>`"),
        (", label TEXT AS (price) UNIQUE", "", REPRICE, "makes text"),
        (", label AS (printf('%.2f', price)) STORED", "", set_note, "stored column `label`"),
        (", CHECK (length(price) < 30)", "", REPRICE, "a CHECK"),
        (", CHECK (json_valid(note))", "", "once { UPDATE t SET note = NULL }", "uses `json_valid`"),
    ] {
        let scene = Scene::new(&products(more, after));
        scene.step(step).run_is_refused("", "[sqlite_version]").stderr_has(words);
    }
}

#[test]
#[cfg(not(feature = "bundled-sqlite"))]
fn the_systems_sqlite_may_write_any_index() {
    let scene = Scene::new(&products("", "CREATE INDEX i ON t (price || '', round(price, 2))"));
    scene.step(REPRICE).run_matches("", "UPDATE t SET price = price * 1.055");
    assert_eq!(scene.query("PRAGMA integrity_check"), "ok");
}

#[test]
#[cfg(feature = "bundled-sqlite")]
fn ddl_that_computes_something_unstable_is_refused() {
    let scene = Scene::new(&products("", "CREATE INDEX i ON t (price || '')"));
    for ddl in ["CREATE INDEX j ON t (round(price, 2))", "REINDEX", "ALTER TABLE t ADD x CHECK (length(price) < 30)"] {
        scene.step(&format!("once {{ {ddl} }}")).run_is_refused("", "[sqlite_version]");
    }
    scene.step("once { CREATE INDEX j ON t (lower(email)); REINDEX j; ANALYZE }").run("").exits(0);
}

#[test]
fn the_ways_out_work() {
    let scene = Scene::new(&products("", "CREATE INDEX i ON t (price || '')"));
    scene.step(&format!("{REPRICE}\nallow sqlite_version \"the same version\"")).run("").exits(0);
    scene.job(&format!("step drop {{ once {{ DROP INDEX i }} }}\nstep s {{\n{REPRICE}\n}}"));
    scene.run_matches("--again", "UPDATE t SET price = price * 1.055");
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn what_is_accepted_leaves_a_file_that_the_shell_finds_whole() {
    let unstable = "CREATE INDEX i ON t (json_array(price) DESC, quote(price)); CREATE INDEX j ON t (label)";
    let stable = "CREATE INDEX i ON t (lower(email), n * 2, price * 1.1) WHERE price > 0.01; \
        CREATE INDEX j ON t (date(n, 'unixepoch'), id || '-' || note)";
    for (indexes, sql) in [
        (unstable, "UPDATE t SET n = n + 1, note = 'x'"),
        (unstable, "DELETE FROM t WHERE id % 3 > 0"),
        (unstable, "VACUUM"),
        (stable, "UPDATE t SET price = price * 1.055, n = n * 1000.5, email = upper(email), note = price"),
        (stable, "INSERT INTO t (price, n, email) SELECT price / 3, n, email FROM t"),
    ] {
        let scene = Scene::new("");
        shell(&scene, &products(", label AS (json_quote(price)), CHECK (price >= 0)", indexes)).exits(0);
        scene.step(&format!("once {{ {sql} }}")).run("").exits(0);
        assert_eq!(
            shell(&scene, "PRAGMA integrity_check; DELETE FROM t WHERE id > 0;").exits(0).stdout,
            "ok\n",
            "{sql}"
        );
    }
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn floats_are_rounded_and_printed_as_by_the_shell() {
    let scene = Scene::new(&products("", "UPDATE t SET price = id / 200.0"));
    let value = "'EUR ' || (price * 1.1) || printf(' %.2f %s ', price, price * 3) || round(price, 2)";
    scene.step(&format!("source t\neach chunk {{ UPDATE t SET note = {value} }}")).run("").exits(0);
    assert_eq!(shell(&scene, &format!("SELECT count(*) FROM t WHERE note = {value};")).exits(0).stdout, "1000\n");
}

#[test]
fn float_keys_that_print_alike_stay_apart() {
    let scene = Scene::new(&format!(
        "CREATE TABLE t (k REAL PRIMARY KEY, n) WITHOUT ROWID; {} INSERT INTO t SELECT 1 + i * 2.3e-16, 0 FROM s",
        series(40)
    ));
    scene.step("source t\nfilter once { n = 0 }\neach chunk { UPDATE t SET n = n + 1 }\nchunk 3 rows\nbatch 2 rows");
    scene.run("--max-chunks 4").exits(3);
    scene.run("").exits(0);
    assert_eq!(scene.query("SELECT count(*), min(n), max(n) FROM t"), "40 1 1");
}

fn random_pattern(random: &mut Rng, depth: u32) -> String {
    let atoms =
        ["a", "a", "b", "1", ".", "é", "😀", "-", "]", "}", r"\w", r"\W", r"\d", r"\S", r"\s", r"\b", r"\.", "^", "$"];
    let members = ["a", "b", "a-c", "-", "]", "[", "^", "&&", "~~", "é", r"\n", r"\x41", r"\ufffd", "+--", r"\]"];
    let repetitions = ["*", "+", "?", "{2}", "{,2}", "{1,}", "{1,2}", "{0,1}", "{2,0}", "+?", "*?", "{"];
    let mut pattern = String::new();
    for _ in 0..random.u32(0..4) {
        pattern += &match random.u32(..10) {
            0 | 1 if depth < 3 => format!("({})", random_pattern(random, depth + 1)),
            2 => format!("[{}{}]", pick(random, &members), pick(random, &members)),
            3 => format!("{}|", pick(random, &atoms)),
            _ => pick(random, &atoms).to_owned(),
        };
        if random.u32(..3) == 0 {
            pattern += pick(random, &repetitions);
        }
    }
    pattern
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn regexp_gives_the_shells_answer_or_an_error() {
    let mut random = Rng::with_seed(0);
    let pieces =
        ["61", "61", "62", "31", "2d", "20", "0a", "5d", "26", "2e", "c3a9", "f09f9880", "e9", "e282", "c080", "00"];
    let mut texts = vec!["(1e20)".to_owned(), "(0.1 + 0.2)".to_owned(), "(-11)".to_owned(), "(x'6162')".to_owned()];
    for _ in 0..150 {
        let hex: String = (0..random.u32(0..5)).map(|_| pick(&mut random, &pieces)).collect();
        texts.push(format!("(CAST(x'{hex}' AS TEXT))"));
    }
    let scene = Scene::new(&format!("CREATE TABLE t (v); INSERT INTO t VALUES {}", texts.join(", ")));
    let query = |seed: u64| {
        let mut random = Rng::with_seed(seed);
        let pattern = format!(
            "{}{}{}",
            pick(&mut random, &["", "^"]),
            random_pattern(&mut random, 0),
            pick(&mut random, &["", "$"])
        );
        format!("SELECT {seed}, group_concat(v REGEXP '{pattern}', '') FROM t")
    };
    let answers = shell(&scene, &seeds(400).map(|seed| query(seed) + ";\n").collect::<String>()).stdout;
    let answers: HashMap<_, _> = answers.lines().filter_map(|line| line.split_once('|')).collect();
    let mut answered = 0;
    for seed in seeds(400) {
        let output = Running::start(scene.command("query --format csv").arg(query(seed))).wait();
        if output.code == Some(0) {
            let answer = output.stdout.trim_end().rsplit(',').next();
            assert_eq!(answer, answers.get(seed.to_string().as_str()).copied(), "{}", query(seed));
            answered += 1;
        } else {
            output.exits(1).stderr_has("the REGEXP pattern");
        }
    }
    assert!(answered * 3 > answers.len() * 2, "only {answered} of {} were answered", answers.len());
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn the_math_functions_give_the_shells_answers() {
    let odd =
        ["NULL", "0", "-1", "1000", "8", "0.5", "9e999", "' 2 '", "'1.0'", "'1e3'", "'2x'", "char(160) || 1", "x'31'"];
    let value = |random: &mut Rng| match random.u32(..3) {
        0 => pick(random, &odd).to_owned(),
        1 => format!("{} / 200.0", random.i32(-400..4_000)),
        _ => random.i64(..).to_string(),
    };
    let row = |seed| {
        let mut random = Rng::with_seed(seed);
        format!("INSERT INTO t VALUES ({}, {});", value(&mut random), value(&mut random))
    };
    let scene =
        Scene::new(&format!("CREATE TABLE t (x, y); BEGIN; {} COMMIT", seeds(500).map(row).collect::<String>()));
    let unary = "ceil ceiling floor trunc ln log log10 log2 exp sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh \
        atanh radians degrees round";
    let mut calls: Vec<_> = unary.split_whitespace().map(|name| format!("{name}(x)")).collect();
    calls.extend(
        ["pow(x, y)", "power(x, y)", "atan2(x, y)", "mod(x, y)", "log(x, y)", "round(x, 2)", "pi()"].map(String::from),
    );
    let columns: Vec<_> = calls.iter().map(|call| format!("{call} AS \"{call}\"")).collect();
    scene
        .step(&format!("once {{ CREATE TABLE answers AS SELECT x, y, {} FROM t }}", columns.join(", ")))
        .run("")
        .exits(0);
    for call in calls {
        let differs = format!("{call} IS NOT \"{call}\" OR typeof({call}) <> typeof(\"{call}\")");
        let differences = shell(&scene, &format!("SELECT x, y FROM answers WHERE {differs};")).exits(0).stdout;
        assert_eq!(differences, "", "{call}");
    }
}

#[test]
#[cfg(feature = "bundled-sqlite")]
fn what_an_index_gets_from_a_default_or_a_conversion_is_judged_too() {
    let scene = |more: &str| Scene::new(&format!("{} {more}", crate::support::counters(3)));
    let each = |statement: &str| format!("source t\neach chunk {{ {statement} }}");
    let default = "ALTER TABLE t ADD rate REAL DEFAULT 0.002877;";
    let index = "CREATE INDEX by_rate ON t (rate)";
    for statement in ["UPDATE t SET n = 1", "DELETE FROM t WHERE id = 2"] {
        scene(&format!("{default} {index}")).step(&each(statement)).run_is_refused("", "the default of `rate`");
        scene(&format!("ALTER TABLE t ADD rate REAL DEFAULT 0.25; {index}"))
            .step(&each(statement))
            .run_matches("", statement);
    }
    scene(default).step(&format!("once {{ {index} }}")).run_is_refused("", "the default of `rate`");
    let generated = scene(&format!("ALTER TABLE t ADD rate INTEGER AS (v); {index}"));
    generated.step(&each("UPDATE t SET v = '0.002877'")).run_is_refused("", "reads text as a number");
}

#[test]
fn a_check_on_integers_or_text_passes() {
    let table = "CREATE TABLE u (n INTEGER CHECK (length(n) < 9), at TEXT CHECK (at IS datetime(at)))";
    let copy = "INSERT INTO u SELECT n, '2024-01-02 03:04:05' FROM t";
    Scene::new(&(crate::support::counters(3) + table))
        .step(&format!("source t\neach chunk {{ {copy} }}"))
        .run_matches("", copy);
}
