//! Exactly once, through kills, concurrent runs, signals, a full disk and a failure at every commit.

#![expect(unsafe_code, reason = "the standard library sets no resource limits")]

use std::os::unix::process::CommandExt;
use std::time::Duration;

use rowmill_runtime::{Ending, FaultKind, Options};

use crate::support::{INCREMENT, Running, Scene, counters, eventually};

/// Kills `run --again` at seeded moments until so many kills have hit a live process, and then lets it finish.
pub fn kill_repeatedly(scene: &Scene, kills: usize, longest_ms: u64, mut between: impl FnMut(&mut fastrand::Rng)) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut hits = 0;
    while hits < kills {
        let running = scene.start("--again --degree 4");
        eventually(|| random.u8(..4) == 0 || !running.stderr_so_far().is_empty());
        std::thread::sleep(Duration::from_micros(random.u64(..longest_ms * 1_000)));
        let output = running.signal(libc::SIGKILL);
        assert!(matches!(output.code, None | Some(0)), "{}", output.stderr);
        if output.code.is_none() {
            hits += 1;
        }
        between(&mut random);
    }
    scene.run("").exits(0);
}

#[test]
fn a_hundred_kills_change_every_row_once_in_each_run() {
    for (mode, filter) in [("WAL", "1"), ("DELETE", "1"), ("WAL", "id % 10 = 0")] {
        let scene = Scene::with_journal_mode(mode, &counters(10_000));
        scene.step(&format!("{INCREMENT}\nfilter {{ {filter} }}\nchunk 500 rows\nbatch 20 rows"));
        kill_repeatedly(&scene, 100, 25, |_| ());
        assert_eq!(
            scene.query(&format!(
                "SELECT count(*) FROM t WHERE n <> ({filter}) * (SELECT max(run) FROM rowmill_chunks)"
            )),
            "0"
        );
        assert_eq!(scene.query("PRAGMA integrity_check"), "ok");
    }
}

#[test]
fn three_processes_at_once_change_every_row_once() {
    let scene = Scene::new(&counters(20_000));
    scene.step(&format!("{INCREMENT}\nbatch 50 rows"));
    let codes = [scene.start(""), scene.start(""), scene.start("")].map(|running| running.wait().code);
    assert!(codes.contains(&Some(0)) && codes.iter().all(|code| matches!(code, Some(0 | 2))), "{codes:?}");
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

pub fn assert_every_commit_may_fail(new_scene: &dyn Fn(&str) -> Scene) {
    let job = "step a {\nonce { CREATE TABLE sums (odd INTEGER, total INTEGER); UPDATE t SET n = n + 1 }\nretry 1 backoff 1ms\n}
        step b {\nsource t\nfilter once { id > (SELECT avg(id) FROM t) }\neach chunk { UPDATE t SET n = n + 10 }\nchunk 3 rows\nwaves 1 chunk\ngate { SELECT 1 WHERE 1 = 0 }\nretry 1 backoff 1ms\n}
        step c {\nsource t\neach chunk { INSERT INTO sums SELECT id % 2, sum(n) FROM t GROUP BY 1 }\nchunk 3 rows\nretry 1 backoff 1ms\n}
        step d {\ncheck { SELECT 1 FROM t WHERE n = 0 }\nretry 1 backoff 1ms\n}";
    let single_statement = "UPDATE t SET n = CASE WHEN id > 3 THEN 11 ELSE 1 END;
        CREATE TABLE sums AS SELECT id % 2 AS odd, sum(n) FROM t GROUP BY 1";
    for kind in [FaultKind::Fatal, FaultKind::Transient] {
        for moment in 0.. {
            let scene = new_scene(&counters(6));
            let wanted = scene.job(job).db.contents_after(single_statement);
            let run = scene.run_with_fault(Options::default(), kind, moment);
            if kind != FaultKind::Fatal {
                assert!(
                    matches!(run.ending, Ok(Ending::Finished | Ending::AlreadyFinished)),
                    "{moment}: {:?}",
                    run.ending
                );
            }
            assert!(matches!(scene.run_in_process(), Ok(Ending::Finished | Ending::AlreadyFinished)));
            assert_eq!(scene.db.contents(), wanted, "{kind:?} at {moment}");
            if !run.met_fault {
                assert!(moment > 30);
                break;
            }
        }
    }
}

#[test]
fn a_failure_before_or_after_any_commit_loses_and_repeats_nothing() {
    assert_every_commit_may_fail(&Scene::new);
}

#[test]
fn a_signal_stops_the_run_cleanly() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let scene = Scene::new(&counters(1_000));
        let running = scene.step(&format!("{INCREMENT}\nthrottle 20 rows/s")).start("");
        eventually(|| scene.status()["rows"].as_u64() > Some(0));
        scene.run("").exits(2).stderr_has("already running");
        running.signal(signal).exits(3).stdout_has("carry on with: rowmill run job.mill");
        assert_eq!(scene.status()["state"], "stopped");
        scene.step(INCREMENT).run_matches("", "UPDATE t SET n = 1");
    }
}

#[test]
fn a_signal_rolls_a_long_once_step_back() {
    let scene = Scene::new(&counters(3));
    let running = scene.step("once { UPDATE t SET n = 1; WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s) SELECT count(*) FROM s }").start("");
    eventually(|| scene.status()["steps"][0]["state"] == "running");
    running.signal(libc::SIGINT).exits(3);
    assert_eq!(scene.query("SELECT sum(n) FROM t"), "0");
}

#[test]
fn a_statement_that_ends_or_half_does_its_transaction_moves_no_checkpoint() {
    let raise = "CREATE TRIGGER no BEFORE UPDATE ON t WHEN old.v = 'row 30' BEGIN SELECT RAISE(ROLLBACK, 'no'); END";
    for (setup, verb) in [("", "UPDATE OR ROLLBACK"), ("", "UPDATE OR FAIL"), (raise, "UPDATE")] {
        let scene = Scene::new(&(counters(50) + setup));
        scene
            .step(&format!("source t\neach chunk {{ {verb} t SET n = iif(v = 'row 30', NULL, n + 1) }}"))
            .run("")
            .exits(1)
            .never_prints("retry");
        scene.sql("DROP TRIGGER IF EXISTS no; UPDATE t SET v = '' WHERE id = 30").run_matches("", "UPDATE t SET n = 1");
    }
}

/// No file may grow past a size, which SQLite meets as it would a full disk.
#[cfg(target_os = "linux")]
fn on_a_full_disk(scene: &Scene) -> Running {
    let limit = libc::rlimit { rlim_cur: 400_000, rlim_max: libc::RLIM_INFINITY };
    let mut command = scene.command("run job.mill");
    let set_limit = move || {
        // SAFETY: the call only reads the limit that it is given.
        let code = unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        if code == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    // SAFETY: it makes one plain system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(set_limit) };
    Running::start(&mut command)
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_fails_the_run_or_is_waited_out() {
    const GROW: &str = "UPDATE t SET n = n + 1, v = printf('%1000d', id)";
    for mode in ["WAL", "DELETE"] {
        let scene = Scene::with_journal_mode(mode, &counters(2_000));
        let wanted = scene.db.contents_after(GROW);
        on_a_full_disk(scene.step(&format!("source t\neach chunk {{ {GROW} }}\nretry 0")))
            .wait()
            .exits(1)
            .stderr_has("disk");
        let running = on_a_full_disk(scene.step(&format!("source t\neach chunk {{ {GROW} }}\nretry 30 backoff 5ms")));
        eventually(|| running.stderr_so_far().contains("retry 2"));
        let unlimited = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: a plain system call, on a child that has not been waited for.
        unsafe { libc::prlimit(running.id(), libc::RLIMIT_FSIZE, &unlimited, std::ptr::null_mut()) };
        running.wait().exits(0);
        assert_eq!(scene.db.contents(), wanted);
    }
}
