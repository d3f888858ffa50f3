//! Each safety rule on both sides: a harmful step that it refuses, and ordinary neighbours that it must let through.

use rowmill_compiler::base::rule::Rule;

use crate::support::{Scene, series, snapshot};

fn scene(more: &str) -> Scene {
    let s = series(20);
    Scene::new(&format!(
        "CREATE TABLE owner (id INTEGER PRIMARY KEY, total INTEGER NOT NULL DEFAULT 0);
        CREATE TABLE t (id INTEGER PRIMARY KEY, owner_id INTEGER REFERENCES owner, n INTEGER, at TEXT, up INTEGER);
        CREATE TABLE child (t_id INTEGER REFERENCES t ON DELETE CASCADE, v);
        CREATE TABLE other (id INTEGER PRIMARY KEY, a INTEGER, b);
        CREATE INDEX by_n ON t (n);
        INSERT INTO owner (id) VALUES (1), (2), (3);
        {s} INSERT INTO t SELECT i, i % 3 + 1, i * 7 % 5, date('2024-01-01', i || ' days'), nullif(i + 1, 21) FROM s;
        INSERT INTO child SELECT id, n FROM t UNION ALL SELECT id, -n FROM t; {more}"
    ))
}

fn each(statements: &str) -> String {
    format!("step s {{\n  source t\n  each chunk {{ {statements} }}\n  chunk 3 rows\n}}")
}

const SELF_KEY: &str =
    "CREATE TABLE node (id INTEGER PRIMARY KEY, up REFERENCES node); INSERT INTO node SELECT id, up FROM t";
const CHILD_LOG: &str = "CREATE TRIGGER log AFTER DELETE ON child BEGIN INSERT INTO other (a) VALUES (old.v); END";
const COPY: &str = "step make { once { CREATE TABLE t2 (id INTEGER PRIMARY KEY, owner_id, n, at, up) } }\nstep copy {\n  source t\n  each chunk { INSERT INTO t2 SELECT * FROM t }\n}\n";

/// The jobs that a rule must refuse, each after the SQL that it needs besides the usual tables.
fn harmful(rule: Rule) -> Vec<(&'static str, String)> {
    match rule {
        Rule::SelfRead => vec![
            ("", each("UPDATE t SET n = (SELECT u.n FROM t u WHERE u.id = t.up)")),
            ("CREATE VIEW best AS SELECT max(n) AS n FROM t", each("UPDATE t SET up = 0; DELETE FROM t WHERE n = (SELECT n FROM best)")),
            ("", each("UPDATE t SET up = 0; DELETE FROM t WHERE n IN (SELECT v FROM child)")),
            (
                "CREATE TRIGGER pass_on AFTER UPDATE OF at ON t BEGIN UPDATE t SET n = 0 WHERE id = new.up; END",
                "step s {\n  source t\n  filter once { n > 2 }\n  each chunk { UPDATE t SET at = NULL }\n}".to_owned(),
            ),
        ],
        Rule::KeyChange => vec![
            ("", each("UPDATE t SET n = 0; UPDATE t SET oid = oid + 100")),
            ("CREATE TRIGGER twin AFTER UPDATE ON t BEGIN INSERT INTO t (n) VALUES (new.n); END", each("UPDATE t SET n = 0")),
        ],
        Rule::WholeResult => vec![
            ("", each("INSERT INTO other (a) SELECT n FROM {{ chunk }} LIMIT 5")),
            ("", each("INSERT INTO other (a) SELECT DISTINCT n FROM t; DELETE FROM t")),
            ("", each("INSERT INTO other (a) SELECT group_concat(n) FROM t; DELETE FROM t")),
        ],
        Rule::OuterJoin => vec![("", each("INSERT INTO other (a, b) SELECT o.id, t.id FROM owner o LEFT JOIN {{ chunk }} t ON t.owner_id = o.id"))],
        Rule::Unbounded => vec![("", each("UPDATE owner SET total = total + 1"))],
        Rule::ChunkUse => vec![
            ("", each("DELETE FROM child WHERE t_id NOT IN (SELECT id FROM {{ chunk }})")),
            ("", each("UPDATE owner SET total = total + 1 WHERE id IN (SELECT owner_id FROM {{ chunk }})")),
        ],
        Rule::OtherRows => vec![("CREATE UNIQUE INDEX by_at ON t (at)", each("UPDATE OR REPLACE t SET at = date(at, '+4 days')"))],
        Rule::OwnWhere => vec![("", each("DELETE FROM child WHERE t_id IN (SELECT id FROM {{ chunk }}); DELETE FROM t WHERE n = 1"))],
        Rule::SharedTarget => vec![("", each("DELETE FROM other WHERE a IN (SELECT n FROM {{ chunk }}); INSERT INTO other SELECT id, n, 0 FROM t"))],
        Rule::ForeignKey => vec![(SELF_KEY, "step s {\n  source node\n  each chunk { DELETE FROM node }\n  catch up\n}".to_owned()), ("", each("DELETE FROM t; DELETE FROM owner WHERE id IN (SELECT owner_id FROM {{ chunk }})"))],
        Rule::RowOrder => vec![
            ("", each("INSERT INTO other (a) SELECT id FROM t").replace("source t", "source t by n").replace("chunk 3 rows", "chunk by { SELECT 2 }")),
            (CHILD_LOG, each("DELETE FROM child WHERE t_id IN (SELECT id FROM {{ chunk }})")),
            ("CREATE TABLE tag (t_id INTEGER, name UNIQUE)", each("UPDATE OR IGNORE tag SET name = 0 WHERE t_id IN (SELECT id FROM {{ chunk }})")),
        ],
        Rule::Volatile => vec![
            ("", each("UPDATE t SET up = 0; UPDATE t SET n = (SELECT random())")),
            ("", "step s { once { UPDATE t SET n = last_insert_rowid() } }".to_owned()),
            ("CREATE TRIGGER log AFTER UPDATE ON t BEGIN INSERT INTO other (a) VALUES (changes()); END", each("UPDATE t SET n = 0")),
            ("CREATE VIEW draw AS SELECT random() AS x", each("UPDATE t SET up = 0; UPDATE t SET n = x FROM draw")),
            (
                "CREATE TRIGGER expire AFTER UPDATE ON t BEGIN DELETE FROM child WHERE t_id = new.id AND v < unixepoch(); END",
                each("UPDATE t SET n = 0"),
            ),
        ],
        // Only PostgreSQL has them, and its tests cover both sides.
        Rule::StatementTrigger | Rule::RowSecurity | Rule::Publication => Vec::new(),
        // These have test files of their own.
        Rule::SqliteVersion | Rule::SharedArchive | Rule::WiderAccess | Rule::LongLock => Vec::new(),
        Rule::LossyMove => vec![
            ("", "step s {\n  source t\n  move to t_old\n}".to_owned()),
            ("CREATE TABLE child_old (t_id INTEGER)", "step s {\n  source child\n  move to child_old\n}".to_owned()),
            (
                "CREATE TRIGGER tidy AFTER DELETE ON child BEGIN DELETE FROM other WHERE a = old.rowid; END",
                "step s {\n  source child\n  move to child_old\n}".to_owned(),
            ),
        ],
        Rule::Irreversible => vec![
            ("", "undoable\nstep s { once { ALTER TABLE t ADD COLUMN note } }".to_owned()),
            ("CREATE VIRTUAL TABLE words USING fts5(at)", format!("undoable\n{}", each("INSERT INTO words SELECT at FROM t"))),
            (CHILD_LOG, "undoable\nstep s { once { DELETE FROM child; REPLACE INTO owner (id) VALUES (4) } }".to_owned()),
        ],
        Rule::DateNumber => vec![("", format!("param day: date = \"2024-01-05\"\n{}", each("DELETE FROM t WHERE n < {{ day }}")))],
        Rule::Swap => vec![("", format!("{COPY}step swap {{ once {{ DROP TABLE t; ALTER TABLE t2 RENAME TO t }} }}")),
            ("CREATE VIEW every AS SELECT * FROM other", "step copy { once { CREATE TABLE kept AS SELECT * FROM every } }\nstep swap { once { DROP TABLE main.OTHER } }".to_owned())],
        Rule::Repoint => vec![("", format!("{COPY}step swap {{\n  once {{ ALTER TABLE t RENAME TO t_old; ALTER TABLE t2 RENAME TO t }}\n  allow swap \"stopped\"\n}}"))],
        Rule::UnorderedSteps => vec![("", each("UPDATE t SET n = 1") + "\nstep r {\n  after nothing\n  check { SELECT id FROM t WHERE n <> 1 }\n}")],
    }
}

#[test]
fn each_rule_refuses_what_is_harmful() {
    for rule in Rule::ALL.into_iter().filter(|rule| !harmful(*rule).is_empty()) {
        let refusals = harmful(rule)
            .into_iter()
            .map(|(more, job)| scene(more).job(&job).run_is_refused("", &format!("error[{}]", rule.name())).stderr);
        snapshot(&format!("rule_{}", rule.name()), &refusals.collect::<Vec<_>>().join("\n"));
    }
}

#[test]
fn ordinary_statements_pass() {
    const STAMP: &str =
        "CREATE TRIGGER stamp AFTER UPDATE OF n ON t BEGIN UPDATE t SET at = 'touched' WHERE id = new.id; END";
    const AUDIT: &str = "CREATE TRIGGER audit AFTER DELETE ON t BEGIN INSERT INTO other (a) VALUES (old.id); END";
    const COUNTER: &str = "CREATE TRIGGER counter AFTER DELETE ON t BEGIN UPDATE owner SET total = total - old.n WHERE id = old.owner_id; END";
    const SEARCH: &str = "CREATE VIRTUAL TABLE words USING fts5(at, content = t, content_rowid = id); INSERT INTO words (words) VALUES ('rebuild');
        CREATE TRIGGER upkeep AFTER DELETE ON t BEGIN INSERT INTO words (words, rowid, at) VALUES ('delete', old.id, old.at); END";
    for (more, statement) in [
        (STAMP, "UPDATE t SET n = n + 1"),
        (AUDIT, "DELETE FROM t WHERE id % 2"),
        (COUNTER, "DELETE FROM t WHERE n > 1"),
        (SEARCH, "DELETE FROM t WHERE n = 2"),
        (SELF_KEY, "UPDATE t SET n = (SELECT count(*) FROM node WHERE node.up = t.id)"),
        ("", "UPDATE t SET n = (SELECT max(id) FROM t)"),
        ("", "DELETE FROM t WHERE EXISTS (SELECT 1 FROM child WHERE t_id = t.id AND v > 2)"),
        ("", "UPDATE t SET up = random() * 0"),
        ("", "WITH old AS (SELECT id FROM t WHERE n > 2) DELETE FROM t WHERE id IN (SELECT id FROM old)"),
        ("CREATE VIEW old (i) AS SELECT id FROM t WHERE n > 2", "DELETE FROM t WHERE id IN old"),
        ("", "INSERT INTO other (a, b) SELECT t.id, o.id FROM t LEFT JOIN owner o ON o.id = t.n ORDER BY t.id"),
        ("", "INSERT INTO other SELECT t.id, count(*), sum(v) FROM t JOIN child ON t_id = t.id GROUP BY t.id"),
        ("", "INSERT INTO other (id, a) SELECT n, 1 FROM t WHERE true ON CONFLICT DO UPDATE SET a = a + 1"),
        ("", "INSERT INTO other (a, b) SELECT date(t.at, 'weekday 0'), count(*) FROM t GROUP BY date(at, 'weekday 0')"),
        ("", "INSERT OR REPLACE INTO other (id, a) SELECT n, id FROM t ORDER BY id"),
    ] {
        scene(more).job(&each(statement)).run_matches("--degree 4", statement);
    }
}

#[test]
fn a_full_text_source_may_be_called_as_a_function() {
    let insert = "INSERT INTO other (a) SELECT at FROM words('2024')";
    let scene = scene("CREATE VIRTUAL TABLE words USING fts5(at); INSERT INTO words SELECT at FROM t");
    scene.job(&each(insert).replace("source t", "source words")).run_matches("", insert);
}

#[test]
fn ordinary_steps_of_several_statements_pass() {
    for (statements, single_statement) in [
        ("DELETE FROM child WHERE t_id IN (SELECT id FROM {{ chunk }}); DELETE FROM t", "DELETE FROM t"),
        (
            "DELETE FROM other WHERE id IN (SELECT id FROM {{ chunk }}); INSERT INTO other SELECT id, n, 0 FROM t",
            "INSERT INTO other SELECT id, n, 0 FROM t",
        ),
        ("UPDATE owner SET total = 1 WHERE id IN (SELECT owner_id FROM {{ chunk }})", "UPDATE owner SET total = 1"),
    ] {
        scene("").job(&each(statements)).run_matches("", single_statement);
    }
}

#[test]
fn a_purge_may_meet_a_child_by_two_paths() {
    let scene = scene(
        "CREATE TABLE pay (id INTEGER PRIMARY KEY, owner_id INTEGER REFERENCES owner, t_id INTEGER REFERENCES t ON DELETE SET NULL, at);
        INSERT INTO pay SELECT id, id / 7 + 1, id, 0 FROM t;
        CREATE TRIGGER stamp AFTER UPDATE ON pay BEGIN UPDATE pay SET at = 1 WHERE rowid = new.rowid; END",
    );
    let purge = "DELETE FROM pay WHERE owner_id IN (@); DELETE FROM t WHERE owner_id IN (@); DELETE FROM owner";
    let step = format!(
        "source owner\nfilter {{ id < 3 }}\neach chunk {{ {} }}\nchunk 1 rows",
        purge.replace('@', "SELECT id FROM {{ chunk }}")
    );
    scene.sql("CREATE TRIGGER log AFTER UPDATE ON pay BEGIN INSERT INTO other (a) VALUES (old.id); END");
    scene.step(&step).run_is_refused("", "error[shared_target]");
    scene.sql("DROP TRIGGER log").run_matches("", &(purge.replace('@', "1, 2") + " WHERE id < 3"));
}

#[test]
fn a_date_is_not_compared_with_a_number_however_that_is_made() {
    let scene = scene("");
    let job = |condition: &str| {
        format!("param day: date = 2024-01-05\n{}", each(&format!("UPDATE t SET up = 0 WHERE {condition}")))
    };
    for condition in [
        "coalesce(at, n) < {{ day }}",
        "{{ day }} > n / 1000",
        "CAST(at AS INTEGER) NOT BETWEEN 0 AND date({{ day }}, '+1 day')",
        "(SELECT max(v) FROM child WHERE t_id = t.id) < {{ day }}",
        "id IN (SELECT t_id FROM child GROUP BY t_id HAVING max(v) < {{ day }})",
    ] {
        scene.job(&job(condition)).run_is_refused("", "error[date_number]");
    }
    for condition in [
        "coalesce(at, '') < {{ day }}",
        "n + 1 > 0 AND date(n / 1000, 'unixepoch') < {{ day }}",
        "n || '-01' < {{ day }}",
    ] {
        scene.job(&job(condition)).rowmill("compile job.mill").exits(0);
    }
}

#[test]
fn the_way_out_of_each_refusal_works() {
    let by_n = each("UPDATE t SET up = 0").replace("source t", "source t by n");
    scene("").job(&by_n).run_matches("", "UPDATE t SET up = 0");
    let children = "DELETE FROM child WHERE t_id IN (SELECT id FROM t WHERE n = 1)";
    scene(CHILD_LOG).job(&each(children).replace("source t", "source child")).run_matches("", children);
    let dated = format!(
        "param day: date = \"2024-01-05\"\n{}",
        each("DELETE FROM t WHERE at < {{ day }} OR n > unixepoch({{ day }})")
    );
    scene("").job(&dated).run_matches("", "DELETE FROM t WHERE at < '2024-01-05'");
    let side_by_side =
        each("UPDATE t SET n = 1") + "\nstep r {\n  after nothing\n  once { INSERT INTO other (a) VALUES (1) }\n}";
    scene("").job(&side_by_side).run_matches("", "UPDATE t SET n = 1; INSERT INTO other (a) VALUES (1)");
    let duplicates = "DELETE FROM t WHERE id NOT IN (SELECT min(id) FROM t GROUP BY n)";
    scene("").step("source t\nfilter once { id NOT IN (SELECT min(id) FROM t GROUP BY n) }\neach chunk { DELETE FROM t }\nchunk 3 rows").run_matches("", duplicates);
}

#[test]
fn allow_lifts_one_rule_and_shows_its_reason() {
    let scene = scene("");
    let step = "source t\neach chunk { UPDATE owner SET total = 1 }\n";
    scene.step(&format!("{step}allow self_read \"another rule\"")).run_is_refused("", "error[unbounded]");
    scene.step(&format!("{step}allow unbounded \"it is idempotent\"")).run_matches("", "UPDATE owner SET total = 1");
    scene.rowmill("compile job.mill").exits(0).stdout_has("unbounded: \"it is idempotent\"");
}

#[test]
fn every_step_is_checked_before_the_first_runs() {
    let job = "step a { once { CREATE TABLE made AS SELECT * FROM t } }\nstep b {\nsource made\neach chunk { UPDATE made SET n = (SELECT sum(n) FROM made m WHERE m.id < made.id) }\n}";
    scene("").job(job).run_is_refused("", "error[self_read]");
}

#[test]
fn a_swap_cascades_nowhere_and_names_what_is_lost() {
    let swap = "step swap {\nonce { DROP TABLE t; ALTER TABLE t2 RENAME TO t }\nallow swap \"stopped\"\n}";
    let whole = scene("");
    let partial = scene("");
    whole.job(&format!("{COPY}{swap}")).run("").exits(0).stderr_has("lacks what the old one had: index `by_n`");
    assert_eq!(
        whole.query("SELECT count(*), (SELECT \"table\" FROM pragma_foreign_key_list('child')) FROM child"),
        "40 t"
    );
    partial
        .job(&format!("{}{swap}", COPY.replace("* FROM t", "* FROM t WHERE id > 1")))
        .run("")
        .exits(1)
        .stderr_has("2 rows that refer to a row which is gone");
    assert_eq!(partial.query("SELECT count(*), (SELECT count(*) FROM child) FROM t"), "20 40");
}

#[test]
fn work_that_every_batch_repeats_gets_a_warning_only_if_no_rewrite_spares_it() {
    let scene = scene(&format!("{} INSERT INTO other SELECT i, i, 0 FROM s", series(11_000)));
    for spared in [
        "DELETE FROM other WHERE a IN (SELECT id FROM {{ chunk }})",
        "UPDATE t SET n = 0 WHERE up IN (SELECT a FROM other WHERE b = 0)",
        "UPDATE t SET n = c.n FROM (SELECT a, count(*) AS n FROM other GROUP BY a) c WHERE c.a = t.id",
    ] {
        scene
            .job(&each(spared))
            .rowmill("compile job.mill")
            .exits(0)
            .stdout_has("ON other (a)")
            .never_prints("warning");
    }
    scene
        .job(&each("UPDATE t SET n = (SELECT sum(a) FROM other)"))
        .rowmill("compile job.mill")
        .exits(0)
        .stderr_has("every batch reads `other` again");
}

#[test]
fn a_batch_reads_its_own_range_whatever_other_indexes_exist() {
    let scene = scene("CREATE INDEX by_v ON child (v); CREATE INDEX by_t ON child (t_id)");
    for statement in [
        "DELETE FROM t WHERE n = 1",
        "INSERT INTO other SELECT t.id, v, 0 FROM child JOIN t ON t.id = t_id WHERE v = 3",
    ] {
        let listing = scene.job(&each(statement)).rowmill("compile job.mill").exits(0).stdout;
        let (_, statements) = listing.split_once("no :lo.\n").unwrap();
        let (first, _) = statements.split_once(';').unwrap();
        let sql = first.replace(":lo", "3").replace(":hi", "6");
        let plan = scene.query(&format!("EXPLAIN QUERY PLAN {sql}"));
        assert!(plan.split(", ").next().unwrap().ends_with("id<?)") && !plan.contains("by_v"), "{plan}");
    }
}

#[test]
fn the_clock_in_a_view_is_that_of_the_run() {
    let views = "INSERT INTO other SELECT id, 0, '2001-01-01' FROM t;
        CREATE VIEW lapsed (k) AS SELECT id FROM other WHERE julianday(b) < julianday('now');
        CREATE VIEW due AS SELECT k FROM lapsed -- the last word";
    for step in [
        each("DELETE FROM t WHERE id IN due"),
        each("DELETE FROM t").replace("source t", "source t\nfilter { EXISTS (SELECT 1 FROM due WHERE due.k = t.id) }"),
    ] {
        let scene = scene(views);
        scene.job(&step).run("--max-chunks 1 --degree 1").exits(3);
        scene.sql("UPDATE other SET b = datetime('now', 'subsec') WHERE id > 17").run("").exits(0);
        assert_eq!(scene.query("SELECT id FROM t ORDER BY id"), "18, 19, 20");
    }
    // Written out here, the view would read the statement's `other` in place of the table.
    let hiding = each("WITH other AS (SELECT 1 AS id, 0 AS b) DELETE FROM t WHERE id IN due");
    scene(views).job(&hiding).run_is_refused("", "uses the clock through `due`");
}

#[test]
fn a_trigger_or_default_may_stamp_the_time() {
    let scene = scene(
        "CREATE TABLE log (id, at DEFAULT CURRENT_TIMESTAMP, more);
        CREATE TRIGGER audit AFTER UPDATE OF n ON t BEGIN INSERT INTO log (id, more) VALUES (new.id, strftime('%s', 'now')); END;
        CREATE TRIGGER stamp AFTER UPDATE OF n ON t WHEN new.at < datetime('now') BEGIN UPDATE t SET at = datetime('now') WHERE id = new.id; END",
    );
    scene.job(&each("UPDATE t SET n = 9")).run("").exits(0).never_prints("warning");
    assert_eq!(scene.query("SELECT count(*), (SELECT count(*) FROM log) FROM t WHERE at > '2025'"), "20 20");
}

#[test]
fn the_rules_follow_recursive_triggers() {
    for (statement, body) in [
        ("INSERT OR REPLACE INTO other SELECT n, id + 1, 0 FROM t", "DELETE FROM t WHERE id = old.a"),
        (
            "DELETE FROM other WHERE id IN (SELECT id FROM {{ chunk }})",
            "DELETE FROM t WHERE id = old.id; DELETE FROM other WHERE id = old.a",
        ),
    ] {
        let scene = scene(&format!("CREATE TRIGGER tidy AFTER DELETE ON other BEGIN {body}; END"));
        scene.job(&each(statement)).rowmill("compile job.mill").never_prints("other_rows");
        scene
            .job(&format!("setting recursive_triggers = on\n{}", each(statement)))
            .run_is_refused("", "error[other_rows]");
    }
}

#[test]
fn ddl_is_replayed_under_the_settings_of_the_job() {
    let scene = scene("CREATE VIEW every AS SELECT * FROM other");
    let steps = "step a { check { SELECT 1 WHERE 0 } }
        step b { once { DROP TABLE other; CREATE TABLE next (id); ALTER TABLE next RENAME TO other } }";
    scene.job(steps).run_is_refused("", "error in view every");
    scene.job(&format!("setting legacy_alter_table = on\n{steps}")).rowmill("compile job.mill").exits(0);
    let renames = "step s { once { ALTER TABLE other RENAME TO was; CREATE TABLE other (id) } }";
    scene.job(renames).run_is_refused("", "error[repoint]");
    scene.job(&format!("setting legacy_alter_table = on\n{renames}")).rowmill("compile job.mill").exits(0);
}

#[test]
fn a_pragma_in_a_step_is_pointed_to_its_setting() {
    let scene = scene("");
    scene.step("once { PRAGMA recursive_triggers = 1 }").run_is_refused("", "`setting recursive_triggers = 1`");
    scene
        .job(&each("PRAGMA case_sensitive_like(on); DELETE FROM t"))
        .run_is_refused("", "`setting case_sensitive_like = on`");
    scene.step("once { PRAGMA cache_size = 9 }").run_is_refused("", "remove it").never_prints("setting");
}

#[test]
fn by_is_set_aside_where_a_trigger_changes_its_columns() {
    let scene =
        scene("CREATE TRIGGER bump AFTER UPDATE OF up ON t BEGIN UPDATE t SET n = n + 1 WHERE id = new.id; END");
    let update = "UPDATE t SET up = up + 1";
    scene.job(&each(update).replace("source t", "source t by n"));
    scene.rowmill("compile job.mill").exits(0).stdout_has("`by` is set aside");
    scene.run_matches("", update);
}

#[test]
fn a_trigger_may_ask_only_for_the_id_of_its_own_insert() {
    let delete = "DELETE FROM t WHERE n > 1";
    let logged = |first: &str| {
        scene(&format!(
            "CREATE TRIGGER log AFTER DELETE ON t BEGIN {first} INSERT INTO owner (total) VALUES (last_insert_rowid()); END"
        ))
    };
    logged("").job(&each(delete)).run_is_refused("", "error[volatile]");
    logged("INSERT INTO other (a) SELECT 1 WHERE old.n = 2;").job(&each(delete)).run_is_refused("", "error[volatile]");
    logged("INSERT INTO other (a) VALUES (old.id);").job(&each(delete)).run_matches("", delete);
}

#[test]
fn a_trigger_may_delete_only_the_children_that_are_moved() {
    let tidy = |rows: &str| {
        let scene = scene(&format!("CREATE TRIGGER tidy AFTER DELETE ON t BEGIN DELETE FROM child WHERE {rows}; END"));
        scene.step("source t\nfilter { id < 5 }\nmove to t_old\nwith child to child_old");
        scene
    };
    tidy("v = old.n").run_is_refused("", "error[lossy_move]");
    tidy("t_id = old.id").run("").exits(0);
}
