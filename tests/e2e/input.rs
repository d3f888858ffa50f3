//! Files as people save them, and files that are not what they should be.

use std::os::unix::fs::PermissionsExt;

use crate::support::{INCREMENT, Scene, counters};

const JOB: &str = "job café\nparam note: text = \"é\"\n\nstep first {\n  source \"the table\"\n  each chunk {\n    UPDATE \"the table\" SET prénom = {{ note }} || '\nx';\n  }\n  chunk 2 rows # small\n  hold 10ms\n}\n";

#[test]
fn a_job_means_the_same_however_it_was_saved() {
    let mixed_case = JOB
        .replace("job", "JOB")
        .replace("each chunk", "Each CHUNK")
        .replace("rows", "Row")
        .replace("ms", " MS")
        .replace("text", "Text");
    let variants = [
        JOB.replace('\n', "\r\n"),
        JOB.replace('\n', "\r"),
        format!("\u{feff}{JOB}"),
        JOB.replace("  ", "\t"),
        JOB.replace(" {\n", "\n{\n"),
        JOB.replace("}\n", "}  \n").trim_end().to_owned(),
        mixed_case,
    ];
    for text in variants {
        let scene = Scene::new("CREATE TABLE \"the table\" (prénom); INSERT INTO \"the table\" VALUES (1), (2), (3)");
        std::fs::rename(scene.path("app.db"), scene.path("ma base #1?.db")).unwrap();
        scene
            .write("été 1.mill", &text)
            .rowmill("run 'été 1.mill' --db 'ma base #1?.db'")
            .exits(0)
            .stdout_has("job café finished: 3 rows");
        assert_eq!(
            crate::support::Database::Sqlite(scene.path("ma base #1?.db"))
                .query("SELECT DISTINCT prénom FROM \"the table\""),
            "é\nx",
            "{text}"
        );
    }
}

#[test]
fn another_encoding_or_a_word_processors_marks_are_named() {
    let scene = Scene::new(&counters(1));
    let latin_1: Vec<_> = JOB.chars().map(|c| c as u8).collect();
    let utf_16 = "job j".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [latin_1, utf_16] {
        scene.write("job.mill", bytes).run_is_refused("", "save it as UTF-8");
    }
    scene.step("check { SELECT 1 WHERE 0 = ‘a’ }").run_is_refused("", "curly quote");
    scene.job("param a: text = “b”").run_is_refused("", "curly quote");
    scene.step("check { SELECT\u{a0}1 }").run_is_refused("", "non-breaking");
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let scene = Scene::new(&counters(1));
    for (sql, words) in [
        (format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "nested more than 100 deep"),
        (
            "SELECT 1 {% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".to_owned(),
            "runs too long",
        ),
        (format!("SELECT 1 {{% for a in range(9999) %}}{}{{% endfor %}}", " + 1".repeat(5_000)), "writes too much"),
        (format!("SELECT {{{{ {}1{} }}}}", "(".repeat(9_999), ")".repeat(9_999)), "tag is longer than"),
        (format!("SELECT {{{{ {}1 }}}} +", "-".repeat(1_990)), "error"),
        (format!("SELECT 1 {}", " ".repeat(5 << 20)), "larger than 4 MB"),
    ] {
        scene.step(&format!("check {{ {sql} }}")).run_is_refused("", words);
    }
}

#[test]
fn a_database_that_cannot_be_used_is_named_and_left_alone() {
    let scene = Scene::new(&counters(5_000));
    scene.step(INCREMENT).run("--db missing.db").exits(2).stderr_has("there is no database at missing.db");
    scene.step("source u\neach chunk { DELETE FROM u }").run("--db missing.db --create").exits(2);
    assert!(!scene.path("missing.db").exists());
    scene
        .step(INCREMENT)
        .write("notes.txt", "These are somebody's notes.")
        .run("--db notes.txt")
        .exits(2)
        .stderr_has("not a database");
    let mut bytes = std::fs::read(scene.path("app.db")).unwrap();
    bytes[100..4_096].fill(0xff);
    scene.write("torn.db", bytes).run("--db torn.db").exits(2).stderr_has("malformed");
    scene
        .run("--db mysql://ann:secret@127.0.0.1/shop")
        .exits(2)
        .stderr_has("neither a file nor")
        .never_prints("secret");
    scene.run("postgres://ann:secret@127.0.0.1/shop").exits(2).stderr_has("unexpected argument").never_prints("secret");
    std::fs::set_permissions(scene.path("app.db"), std::fs::Permissions::from_mode(0o444)).unwrap();
    scene.run("").exits(2).stderr_has("is read-only");
    scene.rowmill("try job.mill").exits(2).stderr_has("is read-only");
    scene.rowmill("plan job.mill").exits(0);
}

#[test]
fn closed_output_is_no_panic() {
    let scene = Scene::new(&counters(10));
    for command in ["compile job.mill", "plan job.mill", "run job.mill", "status", "completions zsh"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = scene.step(INCREMENT).command(command).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert_eq!(status.unwrap().code(), Some(0), "{command}");
    }
}
