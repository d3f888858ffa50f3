//! Rows through the user's program.

use std::os::unix::fs::PermissionsExt;

use rowmill_runtime::Ending;

use crate::support::{Scene, counters, eventually, series};

/// The clauses of a pipe, but for `through`.
const INCREMENT_PIPE: &str =
    "source t\nread { SELECT id, n FROM t }\nwrite { UPDATE t SET n = n + 1 WHERE id = :id AND n = :n }\nretry 0\n";

fn write_pipe_step(scene: &Scene, text: &str, clauses: &str) {
    scene.write("program.sh", text).step(&format!("{clauses}\nthrough \"sh program.sh\""));
}

fn is_alive(scene: &Scene, file: &str) -> bool {
    let state =
        std::process::Command::new("ps").args(["-o", "stat=", "-p", scene.read(file).trim()]).output().unwrap().stdout;
    !state.is_empty() && !state.trim_ascii().starts_with(b"Z")
}

#[test]
fn every_value_makes_the_round_trip() {
    let values = "(9223372036854775807), (-9223372036854775808), (0.1), (1e300), (5e-324), (2.0), (NULL), (x'00ff'), (x''), ('é😀\"\\' || char(10, 0)), ('{\"$hex\":\"00\"}'), ('12')";
    for command in [
        "cat",
        "python3 -c 'import json, sys; [print(json.dumps(json.loads(line))) for line in sys.stdin.readlines()]'",
    ] {
        let scene = Scene::new(&format!("CREATE TABLE t (a, b); INSERT INTO t (a) VALUES {values}"));
        scene.step(&format!("source t\nread {{ SELECT rowid AS id, a FROM t }}\nthrough \"{command}\"\nwrite {{ UPDATE t SET b = :a WHERE rowid = :id }}\nchunk 1 ways")).run("").exits(0);
        assert_eq!(scene.query("SELECT count(*) FROM t WHERE a IS b AND typeof(a) = typeof(b)"), "12");
    }
}

#[test]
fn a_program_may_print_none_or_many_lines_and_reaches_only_its_batch() {
    let scene = Scene::new(&(counters(6) + "CREATE TABLE tags (tag)"));
    let clauses = "source t\nfilter { id < 3 }\nread { SELECT id FROM t }\nwrite { INSERT INTO tags VALUES (:tag); UPDATE t SET n = n + 1 }\nchunk 1 rows";
    write_pipe_step(
        &scene,
        r#"if grep -q 2; then echo '{"tag": [1, {"a": true}]}'; echo; echo '{"tag": true}'; fi"#,
        clauses,
    );
    scene.run_matches("", r#"INSERT INTO tags VALUES ('[1, {"a": true}]'), (1); UPDATE t SET n = 2 WHERE id = 2"#);
}

#[test]
fn a_batch_larger_than_any_buffer_is_fed_and_drained_at_once() {
    let scene = Scene::new(&(counters(40) + "UPDATE t SET v = hex(zeroblob(100000))"));
    write_pipe_step(&scene, "tee /dev/stderr", &INCREMENT_PIPE.replace("id, n FROM", "* FROM"));
    scene.run_matches("", "UPDATE t SET n = 1");
}

#[test]
fn a_parameter_stays_inside_its_word_and_only_run_starts_the_program() {
    let scene = Scene::new(&counters(1));
    scene.write("program.sh", r#"printf %s "$#:$1" > started; cat"#).job(&format!(
        "param word: text\nstep s {{\n{INCREMENT_PIPE}through \"sh program.sh --to={{{{ word }}}}\"\n}}"
    ));
    let set = r#"--set 'word=a "b; $(c)'"#;
    scene.rowmill(&format!("compile job.mill {set}")).exits(0).stdout_has(r#"$ sh program.sh '--to=a "b; $(c)'"#);
    scene.rowmill(&format!("plan job.mill {set}")).exits(0);
    scene.rowmill(&format!("try job.mill {set}")).exits(0).stdout_has("--run-programs");
    assert!(!scene.path("started").exists());
    scene.run(set).exits(0);
    assert_eq!(scene.read("started"), r#"1:--to=a "b; $(c)"#);
}

#[test]
fn a_program_that_goes_wrong_fails_its_batch_and_writes_nothing() {
    let scene = Scene::new(&counters(5));
    scene.step(&format!("{INCREMENT_PIPE}through \"no-such-program\"")).run_is_refused("", "cannot run the program");
    for (text, words) in [
        ("cat; echo 'out of luck' >&2; exit 3", "exit status: 3; its standard error ended with:\nout of luck"),
        ("cat; kill -9 $$", "signal: 9"),
        ("cat; echo rubbish", "not a JSON object: rubbish"),
        ("cat; printf '{\"id\": 1, \"n\": 1'", "a line that was cut short"),
        ("cat; sleep 600 &", "kept its output open for longer than its timeout"),
        ("yes", "not a JSON object: y"),
        ("cat >/dev/null; echo '{\"id\": 1}'", "no field \"n\""),
        ("true", "exited before it had read all its rows"),
        ("cat; sleep 600", "longer than its timeout"),
    ] {
        write_pipe_step(
            &scene,
            text,
            &format!("{INCREMENT_PIPE}timeout {}", if text.contains("sleep") { "2s" } else { "1m" }),
        );
        scene.run("").exits(1).stderr_has(words);
        assert_eq!(scene.query("SELECT sum(n) FROM t"), "0");
    }
}

#[test]
fn a_row_that_the_program_fails_on_can_be_set_aside() {
    let scene = Scene::new(&counters(40));
    write_pipe_step(
        &scene,
        r#"awk '/"id":17,/ { exit 1 } { print }'"#,
        &format!("{INCREMENT_PIPE}on error skip rows up to 1"),
    );
    scene.run("").exits(4);
    assert_eq!(scene.query("SELECT sum(n), (SELECT key FROM rowmill_skipped) FROM t"), "39 17");
    scene.write("program.sh", "cat").run_matches("--retry-skipped", "UPDATE t SET n = 1");
}

/// Leaves a process in a session of its own, with no parent, and with its id in the file `pid`.
const DAEMON: &str = "(setsid sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600' >/dev/null &)
    while [ ! -e pid ]; do sleep 0.01; done";

#[test]
fn no_child_or_grandchild_outlives_the_run() {
    let in_own_group = "timeout 600 sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600'";
    for text in ["sleep 600 & echo $! > pid.new; mv pid.new pid; wait", in_own_group, &format!("{DAEMON}; sleep 600")] {
        for signal in [libc::SIGINT, libc::SIGKILL] {
            let scene = Scene::new(&counters(1));
            write_pipe_step(&scene, text, INCREMENT_PIPE);
            let running = scene.start("");
            eventually(|| scene.path("pid").exists());
            assert!(is_alive(&scene, "pid"));
            running.signal(signal);
            eventually(|| !is_alive(&scene, "pid"));
        }
    }
}

#[test]
fn a_daemon_ends_with_its_batch_even_when_the_runtime_is_a_library() {
    let scene = Scene::new(&counters(1));
    write_pipe_step(&scene, &format!("{DAEMON}; cat"), INCREMENT_PIPE);
    let ending = scene.run_in_process();
    assert!(matches!(ending, Ok(Ending::Finished)), "{ending:?}");
    assert_eq!(scene.query("SELECT n FROM t"), "1");
    assert!(!is_alive(&scene, "pid"));
}

#[test]
fn output_that_comes_after_the_program_has_exited_is_waited_for() {
    let scene = Scene::new(&counters(3));
    let late = r#"cat > rows; (head -n 1 rows; sleep 2; printf %s "$(tail -n +2 rows)") &"#;
    write_pipe_step(&scene, late, &format!("{INCREMENT_PIPE}chunk 1 ways"));
    scene.run_matches("", "UPDATE t SET n = 1");
}

#[test]
fn a_daemon_that_keeps_the_output_open_fails_the_batch_with_no_timeout_set() {
    let scene = Scene::new(&counters(1));
    write_pipe_step(&scene, &format!("{}; cat", DAEMON.replace(" >/dev/null", "")), INCREMENT_PIPE);
    scene.run("").exits(1).stderr_has("kept its output open").stderr_has(">/dev/null");
    assert_eq!(scene.query("SELECT n FROM t"), "0");
    assert!(!is_alive(&scene, "pid"));
}

#[test]
fn a_program_whose_interpreter_is_missing_is_named() {
    let scene = Scene::new(&counters(1));
    scene.write("program", "#!/no/such/interpreter\n").step(&format!("{INCREMENT_PIPE}through \"./program\""));
    std::fs::set_permissions(scene.path("program"), std::fs::Permissions::from_mode(0o755)).unwrap();
    scene.run("").exits(1).stderr_has("cannot start `./program`: No such file");
}

pub fn assert_no_stale_result_is_written(scene: &Scene) {
    let clauses = "source t\nfilter { n = 0 }\nread { SELECT id, v FROM t }\nwrite { UPDATE t SET n = 1, v = upper(:v) WHERE id = :id }\nchunk 1 ways";
    write_pipe_step(scene, "cat; touch holding; while [ ! -e go ]; do sleep 0.01; done", clauses);
    let running = scene.start("");
    eventually(|| scene.path("holding").exists());
    scene.sql("UPDATE t SET v = 'edited' WHERE id = 2; UPDATE t SET n = 5 WHERE id = 3").write("go", "");
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT n, v FROM t ORDER BY id"), "1 ROW 1, 1 EDITED, 5 row 3");
}

#[test]
fn a_row_that_changes_while_the_program_holds_it_is_read_again() {
    assert_no_stale_result_is_written(&Scene::new(&counters(3)));
}

/// The program numbers its lines, so `seen` shows which process got each row, and when.
const NUMBER_LINES: &str = r#"awk -v process=$$ '{ sub(/}$/, ",\"line\":" NR ",\"process\":" process "}"); print }'"#;

fn grouped(rows: u32) -> Scene {
    let key = "CASE i % 7 WHEN 0 THEN NULL WHEN 1 THEN 'k' || (i % 50) WHEN 2 THEN 'K' || (i % 50) WHEN 3 THEN i % 20 ELSE i % 20 * 1.0 END";
    Scene::new(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, k COLLATE NOCASE, n); {} INSERT INTO t SELECT i, {key}, 0 FROM s; CREATE TABLE seen (id, run, process, line)",
        series(rows)
    ))
}

const RECORD_LINES: &str = "source t\nread { SELECT id FROM t }\nwrite { INSERT INTO seen SELECT id, n, :process, :line FROM t WHERE id = :id; UPDATE t SET n = n + 1 WHERE id = :id }\nbatch 5 rows\nretry 50 backoff 1ms\n";

#[test]
fn kills_of_rowmill_and_of_the_program_leave_each_group_whole_in_order_and_written_once() {
    let scene = grouped(700);
    write_pipe_step(
        &scene,
        &format!("{NUMBER_LINES}; [ $(($$ % 9)) != 0 ] || kill -9 $$"),
        &format!("{RECORD_LINES}cluster by (k)\norder by (id desc)"),
    );
    crate::crashes::kill_repeatedly(&scene, 40, 60, |_| ());
    assert_eq!(scene.query("SELECT count(*) FROM t WHERE n <> (SELECT max(run) FROM rowmill_chunks) OR n <> (SELECT count(*) FROM seen WHERE seen.id = t.id)"), "0");
    let neighbours = "SELECT process - lag(process) OVER w AS apart, line - lag(line) OVER w AS step FROM seen JOIN t USING (id) WINDOW w AS (PARTITION BY run, k ORDER BY id DESC)";
    assert_eq!(scene.query(&format!("SELECT DISTINCT apart, step FROM ({neighbours}) WHERE step IS NOT NULL")), "0 1");
}

#[test]
fn a_range_partition_gives_each_process_neighbouring_values() {
    let scene = grouped(300);
    write_pipe_step(&scene, NUMBER_LINES, &format!("{RECORD_LINES}partition by range (k)"));
    scene.run("").exits(0);
    let changes = "SELECT process IS NOT lag(process) OVER (ORDER BY k, id) AS is_new FROM seen JOIN t USING (id)";
    assert_eq!(scene.query(&format!("SELECT count(*), sum(is_new) = (SELECT count(DISTINCT process) FROM seen), sum(is_new) > 5 FROM ({changes})")), "300 1 1");
}
