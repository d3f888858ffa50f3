//! Throttles, windows, and pausing or tuning a run from another process.

use crate::support::{INCREMENT, Running, Scene, counters, eventually};

fn rows_done(scene: &Scene) -> u64 {
    scene.query("SELECT sum(n) FROM t").parse().unwrap()
}

pub fn assert_can_be_paused_and_tuned(scene: &Scene) {
    let running = scene.step(&format!("{INCREMENT}\nchunk 10 ways\nwaves 5 chunks\nthrottle 50 rows/s")).start("");
    eventually(|| scene.status()["state"] == "throttled");
    scene.rowmill("pause j").exits(0).stdout_has("job j: paused");
    eventually(|| scene.status()["state"] == "paused");
    let watch = Running::start(&mut scene.command("status j --watch"));
    // A batch that was already under way may still commit.
    std::thread::sleep(std::time::Duration::from_millis(500));
    let before = rows_done(scene);
    scene.rowmill("tune j --rate 0 --hold 10ms --degree 3").exits(0).stdout_has("degree 3, hold 10ms, no limit");
    assert_eq!(rows_done(scene), before);
    scene.rowmill("forget j --force").exits(2).stderr_has("is running");
    scene.rowmill("unpause job.mill").exits(0).stdout_has("job j: unpaused");
    running.wait().exits(0);
    watch.wait().exits(0).stdout_has("wave 2             #####");
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
    scene.rowmill("pause j").exits(2).stderr_has("is not running");
}

#[test]
fn a_run_can_be_paused_tuned_and_watched() {
    assert_can_be_paused_and_tuned(&Scene::new(&counters(50_000)));
}

#[test]
fn a_killed_run_shows_as_interrupted() {
    let scene = Scene::new(&counters(1_000));
    let running = scene.step(&format!("{INCREMENT}\nthrottle 10 rows/s")).start("");
    eventually(|| scene.status()["rows"].as_u64() > Some(0));
    running.signal(libc::SIGKILL);
    scene.rowmill("status").exits(0).stdout_has("run 1: interrupted");
}

#[test]
fn each_throttle_holds_the_step_and_says_so() {
    let hour = jiff::Timestamp::now().strftime("%H").to_string().parse::<u8>().unwrap();
    let closed = format!("window {:02}:00..{:02}:00 \"UTC\"", (hour + 3) % 24, (hour + 4) % 24);
    for (throttle, reason) in [(closed.as_str(), "the window"), ("throttle while { SELECT 1 }", "`throttle while`")] {
        let scene = Scene::new(&counters(10));
        let running = scene.step(&format!("{INCREMENT}\n{throttle}")).start("");
        eventually(|| running.stderr_so_far().contains(&format!("waiting for {reason}")));
        assert_eq!((scene.status()["state"].as_str(), rows_done(&scene)), (Some("throttled"), 0));
        running.signal(libc::SIGTERM).exits(3);
        scene.run("--for 50ms").exits(3);
    }
    Scene::new(&counters(10))
        .step(&format!("{INCREMENT}\nthrottle load 100000\nthrottle wal 1GB"))
        .run_matches("", "UPDATE t SET n = 1");
}

#[test]
fn a_stagger_holds_across_a_resume() {
    let scene = Scene::new(&counters(10));
    scene.step(&format!("{INCREMENT}\nchunk 2 ways\nwaves 1 chunk stagger 1h")).run("--max-chunks 1").exits(3);
    let running = scene.start("");
    eventually(|| running.stderr_so_far().contains("waiting for the next wave"));
    assert_eq!(rows_done(&scene), 5);
}

#[test]
fn a_degree_with_a_minimum_is_refused_if_it_cannot_be_had() {
    let scene = Scene::new(&counters(10));
    scene.step(&format!("{INCREMENT}\ndegree 8 min 50%")).run_is_refused("--max-workers 3", "needs 50% of 8 workers");
    scene.run("--max-workers 4").exits(0);
}

/// The names of the events in a JSON log, other than those that depend on time.
fn events(log: String) -> String {
    let lines = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let names = lines.map(|line| line["event"].as_str().unwrap().to_owned());
    names.filter(|name| name != "progress").collect::<Vec<_>>().join(" ")
}

#[test]
fn the_json_log_has_one_event_a_line() {
    let scene = Scene::new(&counters(10));
    assert_eq!(
        events(scene.step("source u\neach chunk { DELETE FROM u }").run("--log json").exits(2).stderr),
        "error run_ended"
    );
    assert_eq!(
        events(scene.step(&format!("{INCREMENT}\nchunk 2 ways")).run("--log json").exits(0).stderr),
        "run_started step_started chunk_done chunk_done step_done run_ended"
    );
}
