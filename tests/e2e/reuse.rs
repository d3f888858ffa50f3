//! Programs that are slow to start, with `reuse` and without; and rows that never stay the same.

use crate::support::{Scene, counters};

const PIPE: &str = "source t\nread { SELECT id, n FROM t }\nthrough \"sh program.sh\"
    write { UPDATE t SET n = n + 1 WHERE id = :id AND n = :n }\nretry 0";

fn scene_with(program: &str, clauses: &str) -> Scene {
    let scene = Scene::new(&counters(500));
    scene.write("program.sh", program).step(&format!("{PIPE}\n{clauses}"));
    scene
}

#[test]
fn each_worker_starts_the_program_once_and_lets_it_end() {
    let scene = scene_with(
        "echo >> starts; cat; echo >> ends",
        "reuse\nbatch 10 rows\nchunk 10 ways\nwaves 2 chunks\ndegree 2",
    );
    scene.run_matches("", "UPDATE t SET n = 1");
    assert!((1..=2).contains(&scene.read("starts").len()));
    assert_eq!(scene.read("ends"), scene.read("starts"));
}

#[test]
fn a_program_that_dies_is_started_again_and_its_batch_is_written_once() {
    let program = r#"while read -r line; do
        case $line in *':250,'*) mkdir died 2>/dev/null && exit 1;; esac
        echo "$line"
    done"#;
    let scene = scene_with(program, "reuse");
    scene.step(&format!("{}\nreuse", PIPE.replace("retry 0", "retry 1 backoff 1ms")));
    scene.run_matches("", "UPDATE t SET n = 1").stderr_has("retry 1");
}

#[test]
fn a_program_that_breaks_the_protocol_fails_its_step() {
    for (program, words) in [
        ("sed -u '/^$/Q'", "exited in the middle of a batch"),
        ("sed -u '/^$/d'", "took longer than its timeout of 2s; with `reuse` it must print one empty line"),
        (r"sed -u 's/^$/\n/'", "printed more after the empty line"),
        (r#"cat; echo '{"id": 1, "n": 0}'"#, "printed lines after its last batch"),
    ] {
        let scene = scene_with(program, "reuse\ntimeout 2s\ndegree 1");
        scene.run("").exits(1).stderr_has(words);
    }
}

#[test]
fn a_stray_empty_line_loses_no_answers() {
    let program = r#"import sys, time
for line in sys.stdin:
    if '"id":20,' in line:
        print(flush=True)
        time.sleep(0.3)
    print(line, end="", flush=True)"#;
    let scene = Scene::new(&counters(30));
    let pipe = PIPE.replace("sh program.sh", "python3 program.py");
    scene.write("program.py", program).step(&format!("{pipe}\nreuse\nchunk 1 ways"));
    scene.run("").exits(1).stderr_has("printed more after the empty line");
    scene.write("program.py", program.replace("print(flush=True)", "pass"));
    scene.run("").exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

#[test]
fn a_program_may_leave_rows_unanswered() {
    let scene = scene_with(r#"echo >> starts; sed -u '/5,"n"/d'"#, "reuse\nbatch 50 rows\ndegree 1");
    scene.run_matches("", "UPDATE t SET n = 1 WHERE id % 10 <> 5");
    assert_eq!(scene.read("starts").len(), 1);
}

#[test]
fn a_slow_start_makes_batches_grow() {
    let scene = scene_with("sleep 5.1; tee batch; wc -l < batch >> sizes", "degree 1\nchunk 1 ways");
    scene.run_matches("", "UPDATE t SET n = 1").stderr_has("with `reuse` it starts once");
    let sizes: Vec<u32> = scene.read("sizes").lines().map(|size| size.parse().unwrap()).collect();
    assert!(sizes[0] < sizes[1] && sizes[1] < sizes[2], "{sizes:?}");
}

#[test]
fn a_row_that_is_always_stale_fails_after_a_few_tries() {
    let program = r#"import sqlite3, sys
lines = sys.stdin.read()
if '"id":2,' in lines:
    db = sqlite3.connect("app.db", timeout=60, isolation_level=None)
    db.execute("UPDATE t SET n = n + 10 WHERE id = 2")
print(lines)"#;
    let scene = Scene::new(&counters(3));
    let pipe = PIPE.replace("sh program.sh", "python3 program.py");
    scene.write("program.py", program).step(&pipe).run("--for 60s").exits(1).stderr_has("5 times in a row");
    scene.step(&format!("{pipe}\non error skip rows up to 1")).run("").exits(4);
    assert_eq!(scene.query("SELECT n % 10 FROM t"), "1, 0, 1");
}

#[test]
fn a_view_with_a_clock_reads_the_same_twice() {
    let scene = Scene::new(&(counters(50) + "CREATE VIEW clock AS SELECT strftime('%f', 'now') AS at"));
    scene.write("program.sh", "sleep 0.01; cat").step(&PIPE.replace("n FROM t", "n, at FROM t, clock"));
    scene.run_matches("", "UPDATE t SET n = 1");
}
