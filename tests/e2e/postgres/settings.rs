//! A run keeps its meaning, whatever the session's settings, formats and clock.

use std::process::Command;

use super::scene;
use crate::support::server::run_to_success;
use crate::support::{INCREMENT, Output, Running, Scene, counters, eventually};

const CLEARING_TRIGGER: &str =
    "CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v := NULL; RETURN NEW; END';
    CREATE TRIGGER mark BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION mark();";

fn run_with(scene: &Scene, options: &str, flags: &str) -> Output {
    Running::start(scene.command(&format!("run job.mill {flags}")).env("PGOPTIONS", options)).wait()
}

fn set_for_database(scene: &Scene, setting: &str) {
    scene.sql(&format!("ALTER DATABASE {} {setting}", scene.query("SELECT current_database()")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_settings_of_a_job_hold_in_every_kind_of_step() {
    let scene = scene(&format!(
        "CREATE SCHEMA \"Shop\"; SET search_path = \"Shop\"; {} {CLEARING_TRIGGER} CREATE TABLE seen (tenant text)",
        counters(20)
    ));
    let tenant = "current_setting('app.tenant')";
    scene.job(&format!(
        "param tenant: text\nsetting app.tenant = {{{{ tenant }}}}\nsetting search_path = Shop, public
        setting session_replication_role = replica -- no triggers
        step a {{\nsource t\nfilter once {{ {tenant} <> '' }}\neach chunk {{ UPDATE t SET n = n + 1 }}\nchunk 5 rows
            waves 1 chunk\ngate {{ SELECT 1 WHERE {tenant} = '' }}\n}}
        step b {{ once {{ INSERT INTO seen VALUES ({tenant}) }} }}
        step c {{ once {{ CREATE INDEX CONCURRENTLY by_n ON t (n) }} }}
        step d {{ check {{ SELECT 1 FROM seen WHERE tenant <> {tenant} }} }}"
    ));
    let set = "--set \"tenant=it's a \\\\ b\"";
    scene
        .rowmill(&format!("compile job.mill {set}"))
        .exits(0)
        .stdout_has("setting session_replication_role = \"replica\"");
    scene.run(&format!("{set} --max-chunks 2")).exits(3);
    run_with(&scene, "-c app.tenant=other", "").exits(0);
    let result =
        "SELECT sum(n), count(v), (SELECT tenant FROM \"Shop\".seen), to_regclass('\"Shop\".by_n') FROM \"Shop\".t";
    assert_eq!(scene.query(result), "20 20 it's a \\ b \"Shop\".by_n");
    scene.rowmill("status j").exits(0).stdout_has("finished");
    scene
        .job(&format!("setting no_such = 1\nstep s {{\n{INCREMENT}\n}}"))
        .run_is_refused("--again", "a `setting` of the job");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_resume_under_other_settings_is_refused_wherever_they_come_from() {
    let scene = scene(&counters(20));
    scene.step(&format!("{INCREMENT}\nchunk 5 rows"));
    let first = "-c app.key=hunter2 -c session_replication_role=replica";
    run_with(&scene, first, "--max-chunks 1").exits(3);
    let refusal = "was started with other settings";
    scene
        .run_is_refused("", refusal)
        .stderr_has("-session_replication_role = replica")
        .stderr_has("-app.key")
        .never_prints("hunter2");
    run_with(&scene, &first.replace("hunter2", "x"), "").exits(2).stderr_has(refusal);
    let in_url = format!("--db '{}?options=-c%20app.key%3Dhunter2'", scene.db.target());
    scene.run_is_refused(&in_url, refusal).never_prints("-app.key");
    set_for_database(&scene, "SET app.tenant = 'b'");
    run_with(&scene, first, "").exits(2).stderr_has("+app.tenant");
    set_for_database(&scene, "RESET app.tenant");
    run_with(&scene, &format!("{first} -c work_mem=8MB -c statement_timeout=1min"), "").exits(0);
    run_with(&scene, "-c app.key=hunter2", "").exits(0).stdout_has("finished already");
    run_with(&scene, "-c app.key=other", "").exits(2).stderr_has("has finished, with other settings");
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
    assert_eq!(scene.query("SELECT count(*) FROM rowmill_run r WHERE r::text LIKE '%hunter2%'"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn bounds_digests_and_a_pipes_values_do_not_depend_on_output_formats() {
    let scene = scene(
        "CREATE TABLE t (id int PRIMARY KEY, x float8 NOT NULL, day date, span interval, bytes bytea, n int DEFAULT 0);
        INSERT INTO t SELECT i, i / 3::float8, date '2020-01-02', '-1 day 2 hours', '\\x00ff' FROM generate_series(1, 60) i;
        CREATE INDEX ON t (x, id); CREATE TABLE copies (LIKE t)",
    );
    let odd = "-c extra_float_digits=-3 -c datestyle=SQL,DMY -c intervalstyle=sql_standard -c bytea_output=escape";
    scene.job(
        "step bounds {\nsource t by x\neach chunk { UPDATE t SET n = n + 1 }\nchunk 7 rows\n}
        step piped {\nsource t\nread { SELECT * FROM t }\nthrough \"tee -a sent\"
            write { INSERT INTO copies VALUES (:id, :x, :day, :span, :bytes, :n) }\nchunk 1 ways\n}
        step digests {\nsource t\nfilter once { day::text = '02/01/2020' AND x > 0 }\neach chunk { DELETE FROM t }\nchunk 30 rows\n}",
    );
    run_with(&scene, odd, "--max-chunks 11").exits(3);
    assert!(scene.read("sent").contains(r#""day":"2020-01-02""#));
    assert_eq!(scene.query("SELECT count(*), sum(n) FROM (TABLE t INTERSECT TABLE copies) AS same"), "30 30");
    scene.sql("UPDATE t SET x = x + 1e-13 WHERE id = 50");
    run_with(&scene, odd, "").exits(4);
    assert_eq!(scene.query("SELECT id FROM t"), "50");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pipes_read_is_computed_in_the_sessions_formats() {
    let scene = scene(
        "CREATE TABLE t (id int PRIMARY KEY, day date, shown text, copy date);
        INSERT INTO t SELECT i, date '2020-01-01' + i FROM generate_series(1, 70) i",
    );
    set_for_database(&scene, "SET datestyle = 'SQL, DMY'");
    scene.step(
        "source t\nread { SELECT id, day, day::text AS shown FROM t WHERE day::text NOT LIKE '01/%' -- the rest\n}
        through \"tee -a sent\"\nwrite { UPDATE t SET shown = :shown, copy = :day WHERE id = :id }\nchunk 20 rows",
    );
    scene.run("").exits(0);
    assert!(scene.read("sent").contains(r#""day":"2020-01-02","shown":"02/01/2020""#));
    assert_eq!(scene.query("SELECT count(shown), count(*) FILTER (WHERE copy = day) FROM t"), "68 68");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_stops_when_its_key_may_have_other_values() {
    for (change, refusal) in [
        ("ALTER id TYPE text", "column `id` was integer, and is now text"),
        ("ALTER id TYPE bigint USING id - 10", "a column of its key rewritten"),
        ("DROP id, ADD id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "a new column in its key"),
    ] {
        let scene = scene(&counters(30));
        scene.step(&format!("{INCREMENT}\nchunk 5 rows")).run("--max-chunks 1").exits(3);
        scene.sql("ALTER TABLE t ALTER n TYPE bigint").run("--max-chunks 1").exits(3);
        scene.sql(&format!("ALTER TABLE t {change}")).run_is_refused("", refusal);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_live_run_stops_when_its_table_or_key_is_rebuilt() {
    for (change, cause) in [
        ("ALTER TABLE t ALTER id TYPE bigint USING id + 1000", "a column of its key rewritten"),
        (
            "CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t; DROP TABLE t; ALTER TABLE u RENAME TO t",
            "replaced by another table",
        ),
    ] {
        let scene = scene(&counters(2_000));
        let running = scene.step(&format!("{INCREMENT}\nthrottle 20 rows/s")).start("");
        eventually(|| scene.status()["rows"].as_u64() > Some(0));
        scene.sql(&format!("BEGIN; LOCK t; {change}; COMMIT"));
        running.wait().exits(1).stderr_has(cause);
        assert_eq!(scene.query("SELECT max(n) FROM t"), "1");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_trigger_may_change_the_schema_as_it_goes() {
    let scene = scene(&format!(
        "{} CREATE TABLE log (id int); CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('CREATE TABLE log_%s () INHERITS (log)', NEW.id); RETURN NEW; END $$;
        CREATE TRIGGER route BEFORE INSERT ON log FOR EACH ROW EXECUTE FUNCTION route()",
        counters(4)
    ));
    let allow = "allow self_read \"it makes tables\"\nallow other_rows \"it makes tables\"";
    scene.step(&format!("source t\neach chunk {{ INSERT INTO log SELECT id FROM t }}\n{allow}"));
    scene.run_matches("", "INSERT INTO log SELECT id FROM t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pause_outlasts_a_ddl_step() {
    let scene = scene(&counters(10));
    scene.job(
        "step a { once { ALTER TABLE t ADD m int; SELECT pg_advisory_xact_lock(7) } }
        step b {\nsource t\neach chunk { UPDATE t SET m = 1 }\n}",
    );
    scene.write("job.mill", scene.read("job.mill").replace("job j", "job j\nsetting lock_timeout = 0"));
    let mut holder = scene.db.postgres();
    holder.batch_execute("SELECT pg_advisory_lock(7)").unwrap();
    let running = scene.start("");
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    eventually(|| scene.query(waiting) == "1" && scene.status()["processes"] == 1);
    scene.rowmill("pause j").exits(0);
    drop(holder);
    eventually(|| scene.status()["steps"][1]["kind"] == "each");
    // Time for a run that had lost its pause to get on.
    std::thread::sleep(std::time::Duration::from_millis(600));
    assert_eq!(scene.status()["steps"][1]["state"], "pending");
    scene.rowmill("unpause j").exits(0);
    running.wait().exits(0).stderr_has("unpaused");
}

#[test]
#[ignore = "needs PostgreSQL"]
#[cfg(target_os = "linux")]
fn the_fixed_clock_is_the_servers() {
    const A_DAY_AHEAD: &str = "#include <sys/syscall.h>\n#include <time.h>\n#include <unistd.h>
        int clock_gettime(clockid_t clock, struct timespec *time) {
            int failed = syscall(SYS_clock_gettime, clock, time);
            time->tv_sec += clock == CLOCK_REALTIME ? 86400 : 0;
            return failed;
        }";
    let scene = scene(&(counters(3) + "ALTER TABLE t ADD at timestamptz"));
    scene.write("clock.c", A_DAY_AHEAD).step("source t\neach chunk { UPDATE t SET at = now() }");
    run_to_success(
        Command::new("cc").args(["-shared", "-fPIC", "-o", "clock.so", "clock.c"]).current_dir(scene.folder.path()),
    );
    Running::start(scene.command("run job.mill").env("LD_PRELOAD", scene.path("clock.so"))).wait().exits(0);
    let ahead = "SELECT bool_and(started_at::timestamptz > now()) FROM rowmill_chunks";
    assert_eq!(
        (scene.query(ahead).as_str(), scene.query("SELECT count(*) FROM t WHERE at <= now()").as_str()),
        ("t", "3")
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_session_that_reads_backslashes_as_escapes_is_refused() {
    let scene = scene(&counters(3));
    set_for_database(&scene, "SET standard_conforming_strings = off");
    scene.step(INCREMENT).run_is_refused("", "standard_conforming_strings is off");
    run_with(&scene, "-c standard_conforming_strings=on", "").exits(0);
}
