//! An online change, beside a writer and through kills, leaves what the same writes and the plain DDL leave on a copy.

mod application;
mod case;

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowmill_compiler::dialect::Dialect;
use rowmill_runtime::{FaultKind, Options};

use self::application::Controls;
use self::case::Case;
use crate::support::{Running, Scene, seeds};

/// As `status` names them, and as a run prints them.
const PHASES: [(&str, &str); 5] = [
    ("copying", "s: copying"),
    ("indexing", "s: building"),
    ("catching_up", "s: catching up"),
    ("comparing", "s: comparing"),
    ("cleaning_up", "s: cleaning up"),
];

/// Kills a run soon after it has printed some words, unless it ends first.
fn kill_after(scene: &Scene, words: &str, delay: Duration) {
    let mut run = scene.start("");
    while !run.has_ended() && !run.stderr_so_far().contains(words) {
        std::thread::sleep(Duration::from_micros(200));
    }
    std::thread::sleep(delay);
    let output = if run.has_ended() { run.wait() } else { run.signal(libc::SIGKILL) };
    assert!(matches!(output.code, None | Some(0)), "{output}");
}

/// Gives the phases in which the job was left.
fn run_with_kills(
    scene: &Scene,
    controls: &Controls,
    random: &mut fastrand::Rng,
    check: &dyn Fn(&Scene),
) -> BTreeSet<String> {
    let mut phases = BTreeSet::new();
    let mut note_phase = || {
        check(scene);
        phases.extend(scene.status()["steps"][0]["phase"].as_str().map(str::to_owned));
    };
    for (_, words) in PHASES {
        if random.bool() {
            kill_after(scene, words, Duration::from_micros(random.u64(..3_000)));
        } else {
            // A run in this process would end by dropping the locks of the application's SQLite connection.
            let _turn = controls.turn.lock().unwrap();
            drop(scene.run_with_fault(Options::default(), FaultKind::Fatal, random.usize(..30)));
        }
        note_phase();
    }
    scene.run("").exits(0).never_prints("differ");
    check(scene);
    phases
}

/// Ends the application however the run ends.
struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// `check` looks at the database after each kill.
pub fn assert_changes_match(new_scene: &dyn Fn(&str) -> Scene, dialect: Dialect, usual: u64, check: &dyn Fn(&Scene)) {
    let mut phases = BTreeSet::new();
    for seed in seeds(usual) {
        let mut random = fastrand::Rng::with_seed(seed);
        let case = Case::new(&mut random, dialect);
        println!("seed {seed}:\n{}\n{}", case.setup, case.step);
        let scene = new_scene(&case.setup);
        scene.step(&format!("{}\nbatch 150 rows", case.step));
        let controls = Controls::default();
        let writes = std::thread::scope(|scope| {
            let application = scope.spawn(|| application::write(&controls, &scene.db, &case, seed));
            let end = EndOnDrop(&controls.has_ended);
            phases.extend(run_with_kills(&scene, &controls, &mut random, check));
            drop(end);
            application.join().unwrap()
        });

        let copy = new_scene(&case.setup);
        let replay = |writes: &str| copy.sql(&format!("BEGIN; {writes} COMMIT"));
        replay(&writes.before_swap).sql(&case.plain_ddl);
        replay(&writes.after_swap);
        assert_eq!(scene.db.schema(), copy.db.schema());
        assert_eq!(scene.db.contents(), copy.db.contents());
        assert_eq!(scene.db.objects_for("t"), "");
    }
    assert!(PHASES.iter().all(|(phase, _)| phases.contains(*phase)), "it was only killed in {phases:?}");
}

fn in_either_journal_mode(setup: &str) -> Scene {
    Scene::with_journal_mode(if setup.len().is_multiple_of(3) { "DELETE" } else { "WAL" }, setup)
}

#[test]
fn an_online_change_equals_the_plain_ddl_and_the_file_is_always_sound() {
    assert_changes_match(&in_either_journal_mode, Dialect::Sqlite, 30, &|scene| {
        assert_eq!(scene.query("PRAGMA integrity_check"), "ok");
    });
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn an_older_sqlite_finds_the_file_sound_too() {
    assert_changes_match(&in_either_journal_mode, Dialect::Sqlite, 20, &|scene| {
        let arguments = ["-cmd", ".timeout 60000", &scene.db.target(), "PRAGMA integrity_check"];
        assert_eq!(Running::start(Command::new("sqlite3").args(arguments)).wait().exits(0).stdout, "ok\n");
    });
}
