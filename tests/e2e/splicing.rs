//! The SQL that runs is the SQL that was meant, however it is spaced, commented or templated.

use std::process::Command;
use std::sync::LazyLock;

use crate::support::server::{Server, run_to_success};
use crate::support::{Scene, counters};

const PARAMS: &str = "param yes: bool = true\nparam three: int = 3\nparam minus: int = -2\nparam note: text = \"x\"";
/// Would be SQL if it were ever read inside a comment.
const TRICKY: &str = "x\n6 * 7 --\r'";

type NewScene = fn(&str) -> Scene;

fn on_postgres(setup: &str) -> Scene {
    static SERVER: LazyLock<Server> = LazyLock::new(|| Server::start("fsync = off\nshared_buffers = 16MB"));
    Scene::on(&SERVER, setup)
}

fn each_chunk<'a>(scene: &'a Scene, sql: &str) -> &'a Scene {
    scene.job(&format!("{PARAMS}\nstep s {{\nsource t\neach chunk {{\n{sql}\n}}\nchunk 3 rows\n}}"))
}

fn assert_tags_leave_tokens_and_comments_whole(new_scene: NewScene) {
    let delete_three = "DELETE FROM t WHERE id = 3";
    let set_note = format!("UPDATE t SET v = '{}'", TRICKY.replace('\'', "''"));
    for (template, meant) in [
        ("DELETE FROM t -- one, or all\n{%- if yes %} WHERE id = 3{% endif %}", delete_three),
        ("DELETE FROM t -- one\n{#- and why #} WHERE id = 3", delete_three),
        ("DELETE FROM t {% if yes %} -- one\n{%- endif -%}\n WHERE id = 3", delete_three),
        ("DELETE FROM t\n{%- if yes -%}\nWHERE id = 3\n{%- endif -%}", delete_three),
        (
            "DELETE FROM t WHERE id = 0 {% for i in [2, 3] -%} OR id = {{ i }} -- next\n{%- endfor %}",
            "DELETE FROM t WHERE id IN (2, 3)",
        ),
        ("DELETE FROM{{ ('t' ~ '') | ident }}WHERE{{ 'id' | ident }}IN{{ [three] }}", delete_three),
        ("UPDATE t SET v = -- why\n{{- note }}", &set_note),
        ("UPDATE t SET n = 9 -{% if yes %}-{% endif %}1 WHERE id = 3", "UPDATE t SET n = 10 WHERE id = 3"),
        ("UPDATE t SET n = 9 - {#- no -#} -1 WHERE id = 3", "UPDATE t SET n = 10 WHERE id = 3"),
        ("UPDATE t SET n = 9 -{{ minus }} WHERE{{ three }}=id", "UPDATE t SET n = 11 WHERE id = 3"),
    ] {
        let set = shell_words::quote(&format!("note={TRICKY}")).into_owned();
        each_chunk(&new_scene(&counters(8)), template).run_matches(&format!("--set {set}"), meant);
    }
    let scene = new_scene(&(counters(8) + "CREATE TABLE t_old (id INTEGER PRIMARY KEY)"));
    for template in [
        "DELETE FROM t{% if yes %}_old{% endif %}",
        "DELETE FROM {{ 't' | ident }}_old",
        "DELETE FROM t{{ '_old' | ident }}",
        "DELETE FROM t WHERE id > 1{% if yes %}0{% endif %}",
        "UPDATE t SET n = 1 /{% if yes %}* 2 */{% endif %}",
        "UPDATE t SET v = 'a'{% if yes %}'b'{% endif %}",
    ] {
        each_chunk(&scene, template).run_is_refused("", "no space stands between");
    }
    each_chunk(&scene, "UPDATE t SET v = E{{ note }}").run_is_refused("", "error");
    each_chunk(&scene, "UPDATE t SET n = 1.{{ three }}").run_is_refused("", "syntax error");
}

#[test]
fn no_tag_moves_the_end_of_a_token_or_a_comment() {
    assert_tags_leave_tokens_and_comments_whole(Scene::new);
    each_chunk(&Scene::new(&counters(8)), "DELETE FROM t -- one\rWHERE id = 3").run_is_refused("", "carriage return");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_tag_moves_the_end_of_a_token_or_a_comment_on_postgres() {
    assert_tags_leave_tokens_and_comments_whole(on_postgres);
    let scene = on_postgres(&counters(8));
    for template in ["UPDATE t SET v = E'a'\n{{ note }}", "UPDATE t SET v = {{ note }} -- and\n{{ note }}"] {
        each_chunk(&scene, template).run_is_refused("", "more of the string before it");
    }
    each_chunk(&scene, "UPDATE t SET n = n + 1 -- some\rWHERE id > {{ three }}")
        .run_matches("", "UPDATE t SET n = 1 WHERE id > 3");
}

fn assert_splices_fit_any_spacing(new_scene: NewScene) {
    let setup = counters(8) + "CREATE TABLE sums (k INTEGER, total INTEGER); CREATE INDEX by_n ON t (n)";
    for sql in [
        "DELETE FROM t WHERE(id>3)",
        "DELETE FROM\"t\"WHERE'row 2'=v",
        "UPDATE t SET n=1 WHERE\"id\"<3 -- the first two",
        "UPDATE t/* all */SET n=(1)",
        "UPDATE t SET n=1 WHERE(CURRENT_DATE)>'2000-01-01'AND(id)=2",
        "INSERT INTO sums SELECT(id%2),sum(id)FROM\"t\"WHERE(id>1)GROUP BY(id%2)HAVING(count(*)>1)",
        "INSERT INTO sums SELECT\"n\"AS k,count(*)-- each\nFROM t-- all\nGROUP BY\"n\"ORDER BY\"n\"",
        "INSERT INTO sums SELECT\"id\",(n)FROM\"t\"-- all",
    ] {
        each_chunk(&new_scene(&setup), sql).run_matches("", sql);
    }
    let scene = new_scene(&setup);
    scene.job(
        "step a {\nsource t\nfilter { (id)>2 -- later ones\n}\nfilter once { id<7 -- not the last\n}\n\
         each chunk { UPDATE t SET n = 1 -- mark\n}\nchunk by { SELECT 4 -- half\n}\n\
         gate { SELECT 1 FROM t WHERE n > 1 -- never\n}\nthrottle while { SELECT 1 FROM sums -- empty\n}\n}\n\
         step b { check { SELECT 1 FROM t WHERE n > 1; -- never\n} }",
    );
    scene.run_matches("", "UPDATE t SET n = 1 WHERE id > 2 AND id < 7");
}

#[test]
fn bounds_are_spliced_in_whatever_the_spacing() {
    assert_splices_fit_any_spacing(Scene::new);
    for sql in [
        "UPDATE t SET v = date(CASE WHEN id > 2 THEN'now'END) IS NULL",
        "DELETE FROM t WHERE'[1]'->>0 = 1 AND(id) = 2 AND[n] = 0",
        "INSERT INTO found SELECT -1, max(CAST(id AS /* no int */ TEXT)) FROM t HAVING max(CAST(id AS /* no int */ TEXT)) > 10",
    ] {
        let setup = counters(12) + "CREATE INDEX by_n ON t (n); CREATE TABLE found (n, v)";
        each_chunk(&Scene::new(&setup), sql).run_matches("", sql);
    }
    let scene = Scene::new(&counters(8));
    let query = "SELECT(id%2),count(*)FROM\"t\"WHERE(id>2)GROUP BY(id%2)-- halves";
    let chunked = scene.rowmill(&format!("query --chunks 3 --format csv '{query}'")).exits(0);
    chunked.stdout_has("0,3\n1,3");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn bounds_are_spliced_in_whatever_the_spacing_on_postgres() {
    assert_splices_fit_any_spacing(on_postgres);
    let sql = "UPDATE t SET n = 1 WHERE'now'::date > '2000-01-01' AND now()IS NOT NULL AND id=-(-2)";
    each_chunk(&on_postgres(&counters(8)), sql).run_matches("", sql);
}

#[test]
fn a_statement_that_only_rowmill_makes_is_compiled_before_the_first_step() {
    let scene = Scene::new(&counters(4));
    let first = "step first { once { DELETE FROM t WHERE id = 1 } }";
    scene.job(&format!("{first}\nstep s {{\nsource t\neach chunk {{ UPDATE t SET n = 1 }}\ngate {{ SELECT 1 FROM {{{{ chunk }}}} }}\n}}"));
    scene.run_is_refused("", "no such table: {{ chunk }}");

    let application = scene.db.sqlite();
    application.create_collation("own", |one, other| one.cmp(other)).unwrap();
    application.execute_batch("ALTER TABLE t ADD COLUMN tag TEXT COLLATE own; CREATE TABLE tags (tag)").unwrap();
    let copy = |column: &str| {
        format!(
            "{first}\nstep s {{\nsource t\neach chunk {{ INSERT INTO tags SELECT {column} FROM {{{{ chunk }}}} }}\n}}"
        )
    };
    scene.job(&copy("tag")).run("").exits(2).stderr_has("a statement that this step needs: no such collation");
    scene.job(&copy("id")).run("").exits(0);
    assert_eq!(scene.query("SELECT tag FROM tags"), "2, 3, 4");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_statement_that_only_rowmill_makes_is_compiled_before_the_first_step_on_postgres() {
    let scene = on_postgres(&(counters(4) + "ALTER TABLE t ADD COLUMN doc json"));
    let first = "step first { once { DELETE FROM t WHERE id = 1 } }";
    let pipe = "source t\nread { SELECT id FROM t }\nthrough \"cat\"\nwrite { UPDATE t SET n = 1 WHERE id = :id }";
    for clause in ["order by (doc)", "partition by hash (doc)"] {
        scene.job(&format!("{first}\nstep s {{\n{pipe}\n{clause}\n}}"));
        scene.run_is_refused("", "a statement that this step needs: could not identify an ordering operator");
    }
    scene.step(pipe).run_matches("", "UPDATE t SET n = 1");
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn the_shell_reads_a_script_as_sqlite_reads_the_job() {
    let scene = Scene::new(&(counters(8) + "ALTER TABLE t ADD COLUMN go DEFAULT 4"));
    let note = "a\r\n.quit\n-- b";
    let sql = "UPDATE t SET v = {{ note }}, n = 12\n/\ngo\nWHERE id > 6 -- the last two";
    let wanted = scene.db.contents_after(&sql.replace("{{ note }}", &format!("'{note}'")));
    let set = shell_words::quote(&format!("note={note}")).into_owned();
    let script = each_chunk(&scene, sql).rowmill(&format!("plan job.mill --format sql --set {set}")).exits(0).stdout;
    scene.write("script.sql", script);
    run_to_success(
        Command::new("sqlite3").arg(scene.db.target()).stdin(std::fs::File::open(scene.path("script.sql")).unwrap()),
    );
    assert_eq!(scene.db.contents(), wanted);
}

#[test]
fn a_value_stays_inside_the_comments_of_a_listing() {
    let scene = Scene::new(&counters(1));
    scene.job("param note: text\nstep s {\nsource t\nread { SELECT id FROM t }\nthrough \"echo {{ note }}\"\nwrite { DELETE FROM t }\n}");
    let listing = scene.rowmill("compile job.mill --set 'note=a\nDROP TABLE t;\rDROP TABLE t;'").exits(0).stdout;
    let lines: Vec<_> = listing.split(['\n', '\r']).filter(|line| line.contains("DROP")).collect();
    assert!(!lines.is_empty() && lines.iter().all(|line| line.starts_with("--")), "{listing}");
}
