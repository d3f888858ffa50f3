//! What a mistake in a job looks like.

use crate::support::{Scene, counters, snapshot};

#[test]
fn each_mistake_shows_its_place_and_the_way_out() {
    let scene = Scene::new(&(counters(3) + "CREATE TABLE lines (t_id, note)"));
    let each = |sql: &str| format!("step s {{\n  source t\n  each chunk {{ {sql} }}\n}}");
    for (name, job) in [
        ("clauses", "step s {\n  sorce t\n  chunk 10,000 rows\n  each chunk { DELETE FROM t }\n  hold 5\n  allow self_raed \"why\"\n}".to_owned()),
        ("misfits", "step a {\n  once { SELECT 1 }\n  chunk 2 ways\n}\nstep b {\n  move to lines\n}\nstep c {\n  source t\n  read { SELECT 1 }\n}".to_owned()),
        ("unclosed", each("UPDATE t SET v = 'it's'")),
        ("order", "step first { check { SELECT 1 } }\nstep second {\n  after frist\n  check { SELECT 1 }\n}".to_owned()),
        ("values", "param day: date = \"2023-02-30\"\nparam ids: [int] = [1, two]\nstep s { check { SELECT 1 } }".to_owned()),
        ("parameters", format!("param cutoff: int = 1\n{}\nstep q {{ check {{ SELECT '{{{{ cutoff }}}}' }} }}", each("DELETE FROM t WHERE id < {{ cutof }}"))),
        ("names", "step a {\n  source line\n  each chunk { DELETE FROM lines }\n}\nstep b {\n  source lines\n  filter { ntoe IS NULL }\n  each chunk { UPDATE lines SET tid = 1 }\n}".to_owned()),
        ("chunk_column", each("DELETE FROM lines WHERE t_id IN (SELECT t_id FROM {{ chunk }})")),
        ("returning", each("DELETE FROM t RETURNING id")),
        ("unbound", each("DELETE FROM t WHERE id < :most")),
        ("transaction", "step s { once { BEGIN; DELETE FROM t; COMMIT } }".to_owned()),
        ("syntax", each("DELETE FROM lines DELETE FROM t")),
    ] {
        snapshot(&format!("diagnostic_{name}"), &scene.job(&job).run_is_refused("", "error").stderr);
    }
}

#[test]
fn a_setting_must_fit_its_parameter() {
    let scene = Scene::new("");
    scene.job("param most: int\nstep s { check { SELECT 1 WHERE {{ most }} = 0 } }");
    scene.run_is_refused("", "add --set most=VALUE");
    scene.run_is_refused("--set most=1.5", "does not fit the type `int`");
    scene.run_is_refused("--set mots=1", "did you mean `most`?");
}
