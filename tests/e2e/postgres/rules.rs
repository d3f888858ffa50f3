//! What the rules see in PostgreSQL's catalog.

use super::scene;
use crate::support::{INCREMENT, Scene, counters, snapshot};

const COPY: &str = "step copy {\nsource t\neach chunk { INSERT INTO u SELECT * FROM t }\n}\n";

pub fn version(scene: &Scene) -> u32 {
    scene.query("SELECT current_setting('server_version_num')::int / 10000").parse().unwrap()
}

fn each(statement: &str) -> String {
    format!("source t\neach chunk {{ {statement} }}\nchunk 4 rows")
}

fn trigger(when: &str, body: &str) -> String {
    format!(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $f$ {body} $f$;
        CREATE TRIGGER g {when} ON t FOR EACH ROW EXECUTE FUNCTION f();"
    )
}

/// Makes a role that owns nothing and may do anything, and gives the flag that connects as it.
fn ordinary_role(scene: &Scene) -> String {
    let role = format!("app_{}", scene.query("SELECT current_database()"));
    scene.sql(&format!(
        "CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}"
    ));
    format!("--db {}", scene.db.target().replace("//postgres@", &format!("//{role}@")))
}

fn runs_in_order(scene: &Scene) -> bool {
    let output = scene.run("--only s:2");
    output.code == Some(2) && output.stderr.contains("order")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_statement_of_any_kind_has_a_footprint() {
    let scene = scene(
        &(counters(5)
            + "CREATE TABLE u (LIKE t); CREATE TABLE apart (id int PRIMARY KEY); CREATE VIEW v AS TABLE t;
        CREATE TABLE owner (id int PRIMARY KEY); ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES owner NOT VALID;
        CREATE MATERIALIZED VIEW m AS TABLE u;
        CREATE FUNCTION clear() RETURNS void LANGUAGE sql AS 'DELETE FROM t';
        CREATE PROCEDURE tidy() LANGUAGE plpgsql AS 'BEGIN PERFORM clear(); END'"),
    );
    let beside = |statement: &str| format!("{COPY}step other {{\nafter nothing\nonce {{ {statement} }}\n}}");
    let mut clashing = vec![
        "TRUNCATE apart, t",
        "TRUNCATE owner CASCADE",
        "WITH gone AS (DELETE FROM t RETURNING id) SELECT count(*) FROM gone",
        "DO $$ BEGIN IF true THEN UPDATE t SET n = 1; END IF; END $$",
        "DO $$ BEGIN EXECUTE 'DELETE FROM ' || chr(116); END $$",
        "DO $$ BEGIN SET LOCAL search_path = elsewhere, public; DELETE FROM apart; END $$",
        "CALL tidy()",
        "SELECT clear()",
        "DELETE FROM v",
        "COPY t FROM '/dev/null'",
        "REFRESH MATERIALIZED VIEW m",
        "EXPLAIN ANALYZE DELETE FROM t",
        "CREATE TABLE w AS TABLE u",
        "DROP TABLE apart, u CASCADE",
        "REASSIGN OWNED BY postgres TO postgres",
    ];
    if version(&scene) >= 15 {
        clashing.push("MERGE INTO t USING apart ON true WHEN MATCHED THEN DELETE");
    }
    for statement in clashing {
        scene.job(&beside(statement)).run_is_refused("", "error[unordered_steps]");
    }
    for statement in ["TRUNCATE apart", "DO $$ BEGIN INSERT INTO apart SELECT id FROM t; END $$", "ANALYZE t"] {
        scene.job(&beside(statement)).rowmill("compile job.mill").exits(0).never_prints("warning");
    }
    scene.step("once { COPY t FROM STDIN }").run_is_refused("", "no input or output");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn steps_clash_over_a_partition_and_before_their_ddl_has_run() {
    let scene = scene(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t DEFAULT; CREATE TABLE u (LIKE t)",
    );
    scene.job(&format!("{COPY}step other {{\nafter nothing\nonce {{ DELETE FROM rest }}\n}}"));
    scene.run_is_refused("", "error[unordered_steps]");
    let widen = "step widen { once { ALTER TABLE u ADD note text } }\n";
    scene.job(&format!("{widen}{COPY}step other {{\nafter nothing\nonce {{ DELETE FROM t }}\n}}"));
    scene.run_is_refused("", "error[unordered_steps]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_kind_of_statement_may_write_an_unlogged_table() {
    let scene = scene(&(counters(3) + "CREATE UNLOGGED TABLE u (LIKE t)"));
    for statement in [
        "WITH made AS (INSERT INTO u TABLE t RETURNING id) SELECT count(*) FROM made",
        "DO $$ BEGIN INSERT INTO u TABLE t; END $$",
        "DO $$ BEGIN EXECUTE format('INSERT INTO %I TABLE t', 'u'); END $$",
        "TRUNCATE u",
        "CREATE TABLE other (); INSERT INTO u TABLE t",
        "CREATE UNLOGGED TABLE w AS TABLE t",
        "CREATE UNLOGGED TABLE w (LIKE t); INSERT INTO w TABLE t",
    ] {
        scene.step(&format!("once {{ {statement} }}")).run_is_refused("", "is an unlogged table");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_swap_is_seen_however_the_table_is_named_or_taken_away() {
    let scene = scene(
        &(counters(3)
            + "CREATE TABLE u (LIKE t); CREATE TABLE a (id int PRIMARY KEY); CREATE VIEW v AS TABLE t;
        ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES a NOT VALID; CREATE SCHEMA old; CREATE TABLE old.t ()"),
    );
    for statement in [
        "DROP TABLE public.t CASCADE",
        "DROP TABLE a, t CASCADE",
        "ALTER TABLE t SET SCHEMA old",
        "TRUNCATE t",
        "TRUNCATE a CASCADE",
        "DROP SCHEMA public CASCADE",
        "DO $$ BEGIN ALTER TABLE t RENAME TO was; END $$",
        "DO $$ BEGIN EXECUTE 'TRUNCATE ' || chr(116); END $$",
    ] {
        scene.job(&format!("{COPY}step swap {{ once {{ {statement} }} }}")).run_is_refused("", "error[swap]");
    }
    for copy in [
        "INSERT INTO u SELECT * FROM v",
        "SELECT * INTO w FROM public.t",
        "DO $$ BEGIN INSERT INTO u TABLE t; END $$",
        "WITH made AS (INSERT INTO u TABLE t RETURNING 1) SELECT 1",
    ] {
        scene.job(&format!("step copy {{ once {{ {copy} }} }}\nstep swap {{ once {{ TRUNCATE t }} }}"));
        scene.run_is_refused("", "error[swap]");
    }
    scene.job(&format!("{COPY}step tidy {{ once {{ DROP TABLE old.t }} }}"));
    scene.run_matches("", "INSERT INTO u TABLE t; DROP TABLE old.t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_has_one_clock_in_every_statement_and_spelling() {
    let scene = scene(
        "CREATE TYPE due AS ENUM ('now', 'later'); CREATE TABLE t (id int PRIMARY KEY, at timestamptz, note text, due due);
        INSERT INTO t SELECT generate_series(1, 40);
        CREATE PROCEDURE stamp(moment timestamptz) LANGUAGE sql AS 'UPDATE t SET at = moment WHERE id = 3'",
    );
    let mut steps = vec![
        each("UPDATE t SET at = 'now', note = 'now', due = 'now' WHERE id <= 20"),
        each("UPDATE t SET at = TIMESTAMP WITH TIME ZONE 'now' WHERE id > 20"),
        "once { DO $$ BEGIN UPDATE t SET at = now() WHERE id = 1; END $$ }".to_owned(),
        "once { DO 'BEGIN UPDATE t SET at = current_timestamp, note = ''now'' WHERE id = 2; END' }".to_owned(),
        "once { DO $$ BEGIN UPDATE t SET at = 'now', note = 'now' WHERE id = 6; END $$ }".to_owned(),
        "once { CALL stamp(now()) }".to_owned(),
        "once { WITH done AS (UPDATE t SET at = 'now' WHERE id = 4 RETURNING 1) SELECT 1 }".to_owned(),
    ];
    if version(&scene) >= 15 {
        steps.push(
            "once { MERGE INTO t USING (SELECT) s ON id = 5 WHEN MATCHED THEN UPDATE SET at = now() }".to_owned(),
        );
    }
    let steps = steps.iter().enumerate().map(|(number, step)| format!("step s{number} {{\n{step}\n}}\n"));
    scene.job(&steps.collect::<String>()).run("").exits(0);
    assert_eq!(
        scene.query("SELECT count(DISTINCT at), count(at), min(note), max(note), max(due) FROM t"),
        "1 40 now now now"
    );
    scene.rowmill("forget j").exits(0);
    scene.step(&each("UPDATE t SET at = 'today 10:00'")).run_is_refused("", "current_date + time");
    let data = "UPDATE t SET note = 'today 10:00' WHERE note <> 'tomorrow'";
    scene.step(&each(data)).run_matches("", data);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_clock_in_a_view_is_that_of_the_run() {
    let scene = scene(
        &(counters(12)
            + "CREATE TABLE lease (id int, until timestamptz); INSERT INTO lease SELECT id, '2001-01-01' FROM t;
        CREATE VIEW lapsed AS SELECT id FROM lease WHERE until < now(); CREATE VIEW due AS SELECT l.id FROM lapsed l"),
    );
    scene.step(&each("DELETE FROM t USING due WHERE due.id = t.id")).run("--max-chunks 1 --degree 1").exits(3);
    scene.sql("UPDATE lease SET until = now() WHERE id > 8").run("").exits(0);
    assert_eq!(scene.query("SELECT id FROM t ORDER BY id"), "9, 10, 11, 12");
    scene.rowmill("forget j").exits(0);
    // Written out, the view would meet the policies as another role.
    scene.sql("ALTER TABLE lease ENABLE ROW LEVEL SECURITY").run_is_refused("", "uses the clock through `due`");
    scene
        .step("source t\nfilter once { id IN (TABLE due) }\neach chunk { DELETE FROM t }")
        .run_matches("", "DELETE FROM t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_has_one_value_for_a_statement_is_found_wherever_it_is() {
    let scene = scene(&(counters(9)
        + "CREATE EXTENSION pgcrypto; CREATE VIEW draw AS SELECT gen_random_bytes(4) AS x;
        CREATE VIEW this AS SELECT txid_current() AS x;
        CREATE FUNCTION dice() RETURNS float8 LANGUAGE plpgsql AS 'BEGIN RETURN random(); END';
        CREATE FUNCTION seven() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 7; END';
        CREATE FUNCTION liar() RETURNS float8 IMMUTABLE LANGUAGE sql AS 'SELECT dice()';
        CREATE FUNCTION cutoff() RETURNS date STABLE LANGUAGE sql AS 'SELECT current_date - 30';
        CREATE FUNCTION year_of(day date DEFAULT now()) RETURNS text STABLE LANGUAGE sql AS 'SELECT to_char(day, ''CC'')';
        CREATE FUNCTION jitter(int, int) RETURNS float8 LANGUAGE sql AS 'SELECT $1 + $2 * random()';
        CREATE OPERATOR +~ (LEFTARG = int, RIGHTARG = int, FUNCTION = jitter);
        CREATE FUNCTION urgency(int) RETURNS text LANGUAGE sql AS $$ SELECT CASE WHEN $1 > 4 THEN 'now' END $$;
        CREATE FUNCTION salted(text) RETURNS int STABLE LANGUAGE sql AS $$ SELECT length($1 || gen_salt('bf')) $$;
        CREATE VIEW some_rows AS SELECT id AS x FROM (SELECT 1) AS one, pg_am TABLESAMPLE BERNOULLI (50), generate_series(1, 1) id;
        CREATE TYPE stamped AS (at timestamptz);
        CREATE FUNCTION to_stamped(int) RETURNS stamped STABLE LANGUAGE sql AS 'SELECT now()';
        CREATE CAST (int AS stamped) WITH FUNCTION to_stamped"));
    for value in [
        "(SELECT gen_salt('bf'))",
        "(SELECT dice())",
        "(SELECT 1 +~ 2)",
        "liar()",
        "pg_current_xact_id()",
        "pg_backend_pid()",
        "lastval()",
        "(SELECT x FROM this)",
        "x FROM draw",
        "x FROM some_rows",
        "x FROM gen_random_uuid() AS x",
        "cutoff()",
        "year_of()",
        "CAST(1 AS stamped)",
    ] {
        // With `catch up`, nothing is saved first.
        scene.step(&(each(&format!("UPDATE t SET v = {value}")) + "\ncatch up")).run_is_refused("", "error[volatile]");
    }
    let update = "UPDATE t SET n = (SELECT seven()) + length(gen_salt('bf')) + floor(dice()) + salted(v), v = year_of(current_date) || urgency(id)";
    scene.step(&each(update)).run_matches("", update).never_prints("warning");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_trigger_or_default_may_stamp_the_time_but_not_decide_by_it() {
    let setup = counters(9)
        + "ALTER TABLE t ADD at timestamptz; CREATE TABLE lease (id int, until timestamptz);
        CREATE TABLE log (id int, at timestamptz DEFAULT now(), tx bigint DEFAULT txid_current(), more jsonb);
        CREATE FUNCTION utc() RETURNS timestamp STABLE LANGUAGE sql AS $$ SELECT now() AT TIME ZONE 'utc' $$;";
    for body in [
        "BEGIN NEW.at = now(); RETURN NEW; END",
        "BEGIN IF NEW IS DISTINCT FROM OLD THEN NEW.at := greatest(utc(), OLD.at); END IF; RETURN NEW; END",
        "DECLARE moment timestamptz := now(); BEGIN INSERT INTO log (id, more) VALUES (NEW.id, jsonb_build_object('at', moment)); RETURN NEW; END",
        "DECLARE entry log; BEGIN entry = ROW(NEW.id, now(), txid_current(), NULL); entry.more = to_jsonb(NEW);
            IF entry.more <> to_jsonb(OLD) THEN INSERT INTO log VALUES (entry.*); END IF; RETURN NEW; END",
        "DECLARE copy record; BEGIN copy := NEW; copy.at := now(); RETURN copy; END",
        "BEGIN NEW.v := 'x'; NEW.at := CASE WHEN OLD.at >= now() THEN OLD.at + '1 ms' ELSE now() END; RETURN NEW; END",
        "BEGIN IF NEW.at > now() THEN RAISE 'in the future'; END IF; INSERT INTO log (id) VALUES (NEW.id); RETURN NEW; END",
    ] {
        let scene = scene(&(setup.clone() + &trigger("BEFORE UPDATE", body)));
        scene.step(INCREMENT).run("").exits(0).never_prints("warning");
        assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
    }
    for body in [
        "BEGIN DELETE FROM lease WHERE id = NEW.id AND until < now(); RETURN NEW; END",
        "BEGIN DELETE FROM lease WHERE id = NEW.id AND until < 'today'; RETURN NEW; END",
        "BEGIN IF NEW.at < utc() THEN NEW.v := 'late'; END IF; RETURN NEW; END",
        "DECLARE moment timestamptz; BEGIN SELECT now() INTO moment; NEW.v := moment - NEW.at; RETURN NEW; END",
    ] {
        scene(&(setup.clone() + &trigger("BEFORE UPDATE", body))).step(INCREMENT).run_is_refused("", "error[volatile]");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_trigger_or_function_may_not_depend_on_where_a_batch_ends() {
    let once = "BEGIN IF current_setting('app.seen', true) IS NULL THEN INSERT INTO log VALUES (1); END IF;";
    let bump = "UPDATE t SET n = n + 1";
    let counting = trigger("AFTER UPDATE", "BEGIN INSERT INTO log SELECT count(*) FROM changed; RETURN NULL; END");
    let largest = "CREATE FUNCTION largest(name text) RETURNS int STABLE LANGUAGE plpgsql AS
        $$ DECLARE top int; BEGIN EXECUTE format('SELECT max(n) FROM %I', name) INTO top; RETURN top; END $$";
    let renumber = "BEGIN EXECUTE format('UPDATE %I SET id = id + 5 WHERE n < 0', TG_TABLE_NAME); RETURN NULL; END";
    for (setup, statement, rule) in [
        (counting.replace("ON t", "ON t REFERENCING NEW TABLE AS changed"), bump, "statement_trigger"),
        (
            trigger("AFTER UPDATE", &format!("{once} PERFORM set_config('app.seen', 'y', true); RETURN NULL; END")),
            bump,
            "volatile",
        ),
        (trigger("AFTER UPDATE", &format!("{once} SET LOCAL app.seen = 'y'; RETURN NULL; END")), bump, "volatile"),
        (trigger("AFTER UPDATE", renumber), bump, "key_change"),
        (largest.to_owned(), "UPDATE t SET n = largest('t') + id", "self_read"),
    ] {
        let scene = scene(&format!("{} CREATE TABLE log (n bigint); {setup}", counters(10)));
        scene.step(&(each(statement) + "\ncatch up")).run_is_refused("", &format!("error[{rule}]"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_trigger_cannot_change_the_key_that_a_step_goes_by() {
    let indexed = counters(9) + "ALTER TABLE t ADD at timestamptz; CREATE INDEX ON t (at); CREATE EXTENSION hstore;";
    let by_time = INCREMENT.replace("source t", "source t by at");
    for more in [
        "CREATE EXTENSION moddatetime; CREATE TRIGGER g BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION moddatetime(at)".to_owned(),
        trigger("BEFORE UPDATE", "BEGIN SELECT 'x', now() INTO NEW.v, NEW.at; RETURN NEW; END"),
        trigger("BEFORE UPDATE", "DECLARE fresh ALIAS FOR NEW; BEGIN fresh.at := now(); RETURN NEW; END"),
    ] {
        let scene = scene(&(indexed.clone() + &more));
        scene.step(&format!("{by_time}\nchunk by {{ SELECT now() }}")).run_is_refused("", "error[key_change]");
        scene.step(&format!("{by_time}\nchunk 2 rows\ncatch up")).run("--for 20s").exits(0).never_prints("warning");
        assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
    }
    let by_argument = trigger("BEFORE UPDATE", "BEGIN RETURN NEW #= hstore(TG_ARGV[0], '2999-01-01'); END");
    let scene = scene(&(indexed + &by_argument.replace("FUNCTION f();", "FUNCTION f(at);")));
    scene.step(&format!("{by_time}\nchunk 2 rows\ncatch up")).run_matches("", "UPDATE t SET n = 1");

    let generated = "CREATE TABLE t (a int, b int, k int[] GENERATED ALWAYS AS (ARRAY[a, b]) STORED PRIMARY KEY)";
    super::scene(generated)
        .step(&each("UPDATE t SET b = b + 1"))
        .rowmill("compile job.mill")
        .stdout_has("would move or add rows");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_function_writes_is_part_of_the_step() {
    let setup = counters(40)
        + "CREATE TABLE counter (last int); INSERT INTO counter VALUES (0);
        CREATE FUNCTION next_number() RETURNS int LANGUAGE sql AS 'UPDATE counter SET last = last + 1 RETURNING last';
        CREATE FUNCTION rekey(old int) RETURNS int LANGUAGE sql AS 'UPDATE t SET id = id + 100 WHERE id = old + 1 RETURNING 1';
        CREATE SEQUENCE numbers; CREATE FUNCTION draw() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('numbers'); END $$";
    for function in ["next_number", "draw"] {
        let scene = scene(&setup);
        scene.step(&each(&format!("UPDATE t SET n = {function}()"))).run("--degree 4").exits(0).never_prints("warning");
        assert_eq!(scene.query("SELECT count(*) FROM t WHERE n = id"), "40");
    }
    let scene = scene(&setup);
    scene.step(&each("UPDATE t SET n = rekey(id)")).run_is_refused("", "error[key_change]");
    scene.step(&each("UPDATE t SET n = (SELECT next_number())")).run_is_refused("", "error[volatile]");
    scene.step(&format!("{INCREMENT}\nfilter {{ next_number() > 0 }}")).run_is_refused("", "a function that may write");
    scene
        .step(&each("UPDATE t SET n = next_number() + (SELECT last FROM counter)"))
        .run_is_refused("", "error[self_read]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_after_trigger_may_not_overwrite_the_rows_of_later_batches() {
    let body =
        "BEGIN IF pg_trigger_depth() = 1 THEN UPDATE t SET v = 'next' WHERE id = NEW.id + 1; END IF; RETURN NULL; END";
    let scene = scene(&(counters(9) + &trigger("AFTER UPDATE", body)));
    scene.step(&each("UPDATE t SET v = 'own'")).run_is_refused("", "error[other_rows]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn code_that_cannot_be_read_is_assumed_to_do_anything() {
    let body =
        "BEGIN EXECUTE format('INSERT INTO %I (id) VALUES ($1)', chr(108) || 'og') USING OLD.id; RETURN NULL; END";
    let scene = scene(
        &(counters(40)
            + "CREATE TABLE log (place serial, id int); CREATE TABLE u (LIKE t); UPDATE t SET n = -id; CREATE INDEX ON t (n); CLUSTER t USING t_pkey;"
            + &trigger("AFTER DELETE", body)),
    );
    scene.step("source t\nmove to u").run_is_refused("", "error[lossy_move]");
    scene.step(&each("INSERT INTO u SELECT * FROM t; DELETE FROM t")).run_is_refused("", "error[lossy_move]");
    let by_n = each("DELETE FROM t").replace("source t", "source t by n");
    scene
        .step(&format!("{by_n}\nchunk by {{ SELECT -20 }}").replace("chunk 4 rows", ""))
        .run_is_refused("", "error[key_change]");
    scene.step(&by_n);
    assert!(runs_in_order(&scene));
    scene.run("--degree 4").exits(0).stderr_has("cannot see all that trigger `g` of `public.t` does");
    assert_eq!(scene.query("SELECT count(*) FROM log WHERE place = id"), "40");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_move_loses_nothing_in_partitions_child_tables_or_triggers() {
    let partitioned = "CREATE TABLE t (id int, year int, PRIMARY KEY (id, year)) PARTITION BY LIST (year);
        CREATE TABLE recent PARTITION OF t (UNIQUE (id)) DEFAULT; INSERT INTO t SELECT generate_series(1, 9), 1;";
    let scene = scene(&format!(
        "{partitioned} CREATE TABLE note (t_id int REFERENCES recent (id) ON DELETE CASCADE); INSERT INTO note SELECT id FROM t"
    ));
    scene.step("source t\nmove to old").run_is_refused("", "`source public.recent` and `with public.note to TABLE`");
    scene.step("source public.recent\nmove to old\nwith public.note to old_note");
    scene.run_matches("", "CREATE TABLE old AS TABLE t; CREATE TABLE old_note AS TABLE note; DELETE FROM t");

    let scene = super::scene(&format!(
        "{partitioned} CREATE TABLE note (id int, year int) PARTITION BY LIST (year);
        CREATE TABLE new_note PARTITION OF note (FOREIGN KEY (id, year) REFERENCES t ON DELETE CASCADE) DEFAULT"
    ));
    scene.step("source recent\nmove to old").run_is_refused("", "cascade to rows of `public.new_note`");

    let tidy = trigger("AFTER DELETE", "BEGIN DELETE FROM note WHERE t_id = OLD.id; RETURN NULL; END");
    let scene = super::scene(&format!("{partitioned} CREATE TABLE note (t_id int); {tidy}"));
    scene.step("source recent\nmove to old").run_is_refused("", "error[lossy_move]");

    let scene = super::scene(
        &(counters(3)
            + "CREATE TABLE pay (t_id int REFERENCES t); CREATE TABLE card (digits text) INHERITS (pay); CREATE TABLE old (LIKE t);"
            + &trigger("BEFORE INSERT", "BEGIN NEW.v := 'new'; RETURN NEW; END").replace("ON t", "ON old")),
    );
    scene.step("source t\nmove to older\nwith pay to old_pay").run_is_refused("", "its column `digits` would be lost");
    scene.step("source t\nmove to old").run_is_refused("", "may change `v` of `public.old` through trigger `g`");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_is_compared_by_its_own_operators() {
    let setup = "CREATE SCHEMA apart; CREATE EXTENSION citext SCHEMA apart; CREATE DOMAIN mail AS apart.citext;
        CREATE TABLE t (k mail, j int, n int, PRIMARY KEY (@)); CREATE TABLE note (k mail, j int, FOREIGN KEY (@) REFERENCES t ON DELETE CASCADE);
        INSERT INTO t SELECT chr(65 + i + i % 2 * 32), i, 0 FROM generate_series(0, 25) i; INSERT INTO note SELECT upper(k), j FROM t";
    for key in ["k", "k, j"] {
        let scene = scene(&setup.replace('@', key));
        scene.step(&each("UPDATE t SET n = n + 1")).run_matches("", "UPDATE t SET n = 1");
        scene.rowmill("forget j").exits(0);
        scene.step("source t\nfilter once { j > 3 }\nmove to old\nwith note to old_note\nchunk 5 rows").run_matches(
            "",
            "CREATE TABLE old AS SELECT * FROM t WHERE j > 3; CREATE TABLE old_note AS SELECT * FROM note WHERE j > 3; DELETE FROM t WHERE j > 3",
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_a_valid_constraint_says_that_a_column_has_no_nulls() {
    let scene = scene(&(counters(20) + "UPDATE t SET v = NULL WHERE id % 3 = 0; CREATE INDEX ON t (v DESC, id DESC)"));
    let constraint = if version(&scene) >= 18 { "NOT NULL v" } else { "CHECK (v IS NOT NULL)" };
    scene.sql(&format!("ALTER TABLE t ADD CONSTRAINT filled {constraint} NOT VALID"));
    let delete = "DELETE FROM t WHERE v IS NULL";
    scene.step(&each(delete).replace("source t", "source t by v")).run_matches("", delete);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn row_security_that_applies_to_the_role_is_refused() {
    let scene = scene(&(counters(9)
        + "CREATE TABLE secret (t_id int REFERENCES t ON DELETE CASCADE, is_open bool); INSERT INTO secret SELECT id, id > 4 FROM t;
        ALTER TABLE secret ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON secret USING (is_open);
        CREATE VIEW shown AS TABLE secret; CREATE FUNCTION secrets() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM secret'"));
    let app = ordinary_role(&scene);
    let counted = each("UPDATE t SET n = secrets()");
    let mut refusals = Vec::new();
    for step in [
        &counted,
        &each("UPDATE t SET n = (SELECT count(*) FROM shown)"),
        "source t\nmove to old\nwith secret to old_secret",
        "once { DO $$ BEGIN DELETE FROM secret; END $$ }",
        "once { CREATE TABLE copied AS TABLE secret }",
        "check { SELECT 1 FROM secret WHERE NOT is_open }",
    ] {
        refusals.push(scene.step(step).run_is_refused(&app, "error[row_security]").stderr);
    }
    snapshot("rule_row_security", &refusals.join("\n"));
    scene.job("step a { once { CREATE TABLE w (id int) } }\nstep b { once { INSERT INTO w SELECT t_id FROM secret } }");
    scene.run_is_refused(&app, "error[row_security]");
    scene.step("source t\nmove to old\nwith secret to old_secret\nallow row_security \"meant\"");
    scene.run_is_refused(&app, "error[lossy_move]");
    scene.step(&format!("{counted}\nallow row_security \"meant\"")).run_matches(&app, "UPDATE t SET n = 5");
    scene.rowmill("forget j").exits(0);
    scene.step(&counted).run_matches("", "UPDATE t SET n = 9");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn allowed_row_security_loses_no_row_to_a_lock_or_to_an_earlier_batch() {
    let scene = scene(
        &(counters(9)
            + "CREATE TABLE u (LIKE t); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY reads ON t FOR SELECT USING (id > 2); CREATE POLICY deletes ON t FOR DELETE USING (true)"),
    );
    let app = ordinary_role(&scene);
    let allowed = |statements: &str| format!("{}\nallow row_security \"meant\"", each(statements));
    scene
        .step(&allowed("INSERT INTO u SELECT * FROM t; DELETE FROM t"))
        .run_is_refused(&app, "`FOR UPDATE` would leave");
    scene.sql("CREATE POLICY updates ON t FOR UPDATE USING (id > 2)");
    scene.run_matches(&app, "INSERT INTO u SELECT * FROM t WHERE id > 2; DELETE FROM t WHERE id > 2");
    scene.rowmill("forget j").exits(0);
    scene.sql(
        "CREATE FUNCTION first_id() RETURNS int STABLE SECURITY DEFINER LANGUAGE sql AS 'SELECT min(id) FROM t';
        ALTER POLICY deletes ON t USING (first_id() = 1)",
    );
    scene.step(&allowed("DELETE FROM t")).run_is_refused(&app, "error[self_read]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_rules_follow_the_replication_role_and_local_settings() {
    let rekey = trigger("BEFORE UPDATE", "BEGIN NEW.id := NEW.id + 100; RETURN NEW; END");
    let scene = scene(
        &(counters(9)
            + &rekey
            + "CREATE TABLE note (t_id int REFERENCES t ON DELETE CASCADE); INSERT INTO note SELECT id FROM t;
        CREATE SCHEMA apart; CREATE UNLOGGED TABLE apart.t ()"),
    );
    scene
        .step("once { SET LOCAL search_path = apart; DELETE FROM t }")
        .run_is_refused("", "`apart.t` is an unlogged table");
    scene.step(&each("SET LOCAL session_replication_role = replica; UPDATE t SET n = 1"));
    scene.run_is_refused("", "write `setting session_replication_role = replica` at the top of the job");
    scene.step("once { SET ROLE postgres }").run_is_refused("", "`setting role = postgres`");
    scene.step(INCREMENT).run_is_refused("", "error[key_change]");
    scene.sql(&format!(
        "ALTER DATABASE {} SET session_replication_role = replica",
        scene.query("SELECT current_database()")
    ));
    scene.run_matches("", "UPDATE t SET n = 1");
    scene.rowmill("forget j").exits(0);
    scene.sql("ALTER TABLE t ENABLE REPLICA TRIGGER g").run_is_refused("", "error[key_change]");
    scene.step("source t\nmove to old").run_matches("", "CREATE TABLE old AS TABLE t; DELETE FROM t");
}
