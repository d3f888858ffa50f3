//! Every role finds the same records, and none reads in them, or in a destination, what it may not read in the source.

use super::scene;
use crate::support::{Database, INCREMENT, Output, Scene, counters};

/// A role that may log in, with a name that no other test has.
struct Role {
    name: String,
    db: Database,
}

impl Role {
    fn new(scene: &Scene, name: &str) -> Self {
        let name = format!("{name}_{}", scene.query("SELECT current_database()"));
        scene.sql(&format!("CREATE ROLE {name} LOGIN"));
        Self { db: Database::Postgres(scene.db.target().replace("postgres@", &format!("{name}@"))), name }
    }

    /// With a schema of its own, which the default search path puts first, and every right on `t`.
    fn with_schema(scene: &Scene, name: &str) -> Self {
        let role = Self::new(scene, name);
        scene.sql(&format!("CREATE SCHEMA AUTHORIZATION {0}; GRANT ALL ON t TO {0}", role.name));
        role
    }

    fn rowmill(&self, scene: &Scene, command: &str) -> Output {
        scene.rowmill(&format!("{command} --db {}", self.db.target()))
    }

    fn count(&self, table: &str) -> Option<String> {
        self.db.try_query(&format!("SELECT count(*) FROM {table}"))
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_role_carries_on_or_is_refused_and_never_starts_over() {
    let scene = scene(&counters(20));
    let [first, second] = ["first", "second"].map(|name| Role::with_schema(&scene, name));
    scene.job(&format!(
        "setting search_path = public\nstep s {{\n{INCREMENT}\nfilter once {{ n = 0 }}\nchunk 5 rows\n}}"
    ));
    first.rowmill(&scene, "run job.mill --max-chunks 1").exits(3);
    scene.rowmill("status").exits(0).stdout_has("job j, run 1: stopped");
    second.rowmill(&scene, "run job.mill").exits(2).stderr_has(&format!("GRANT {} TO", first.name));
    scene.write("other.mill", "job other\nstep s { once { UPDATE t SET v = '' WHERE id = 1 } }");
    second.rowmill(&scene, "run other.mill").exits(0);
    scene.sql(&format!("GRANT {} TO {}", first.name, second.name));
    second.rowmill(&scene, "run job.mill --max-chunks 1").exits(3).stderr_has("resuming run 1");
    scene.run("").exits(0).stderr_has("resuming run 1");
    first.rowmill(&scene, "run job.mill").exits(0).stdout_has("finished already");
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_that_asks_for_its_role_keeps_to_one() {
    let stamp =
        "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v := current_user; RETURN NEW; END';
        CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp()";
    for (setup, value) in [("", "current_user"), (stamp, "''"), ("ALTER TABLE t ALTER v SET DEFAULT user", "DEFAULT")] {
        let scene = scene(&(counters(20) + setup));
        let other = Role::new(&scene, "other");
        scene.sql(&format!("ALTER ROLE {} SUPERUSER", other.name));
        scene.step(&format!("source t\neach chunk {{ UPDATE t SET v = {value} }}\nchunk 5 rows"));
        scene.run("--max-chunks 1").exits(3);
        other.rowmill(&scene, "run job.mill").exits(2).stderr_has("-role in force postgres");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_runs_once_for_each_tenants_schema() {
    let scene = scene("");
    scene.step(INCREMENT);
    let in_schema = |schema: &str| format!("--db '{}?options=-c%20search_path%3D{schema}'", scene.db.target());
    for schema in ["a", "b"] {
        scene.sql(&format!("CREATE SCHEMA {schema}; SET search_path = {schema}; {}", counters(3)));
    }
    scene.run(&in_schema("a")).exits(0);
    scene.rowmill(&format!("forget j {}", in_schema("b"))).exits(2).stderr_has("no record of job");
    scene.run(&in_schema("b")).exits(0).stderr_has("starting run 1");
    scene.run(&in_schema("a")).exits(0).stdout_has("finished already");
    assert_eq!(scene.query("SELECT n FROM a.t UNION SELECT n FROM b.t"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_with_a_role_acts_as_that_role_and_gives_it_no_records() {
    let scene = scene(&(counters(20) + "CREATE TABLE sums (who text, total int); CREATE TABLE secret (a int)"));
    let app = Role::new(&scene, "app");
    scene.sql(&format!("REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT ALL ON t, sums TO {}", app.name));
    let role = format!("setting role = {}", app.name);
    scene.job(&format!(
        "{role}\nstep a {{\nsource t\nfilter once {{ n = 0 }}\neach chunk {{ UPDATE t SET v = current_user }}\n}}
        step b {{\nsource t\neach chunk {{ INSERT INTO sums SELECT v, count(*) FROM t GROUP BY v }}\n}}
        step c {{ once {{ INSERT INTO sums VALUES (current_user, 0) }} }}"
    ));
    scene.run("").exits(0);
    assert_eq!(scene.query("SELECT who, sum(total), count(*) FROM sums GROUP BY who"), format!("{} 20 2", app.name));
    assert_eq!(app.count("rowmill_chunks"), None);
    scene
        .job(&format!("{role}\nstep s {{ once {{ DELETE FROM secret }} }}"))
        .run_is_refused("--again", "permission denied");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn default_privileges_open_neither_the_records_nor_a_destination() {
    let scene = scene(&(counters(20) + "CREATE TABLE guarded (LIKE t INCLUDING ALL); INSERT INTO guarded TABLE t"));
    let [visitor, reader] = ["visitor", "reader"].map(|name| Role::new(&scene, name));
    scene.sql(&format!(
        "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO {0}; GRANT SELECT ON t TO {1};
        GRANT SELECT ON guarded TO {0}; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY",
        visitor.name, reader.name
    ));
    scene.job(
        "step a {\nsource guarded\nmove to old_guarded\nchunk 1 ways\n}
        step b {\nsource t\nfilter once { id > 0 }\nmove to old_t\nchunk 10 rows\n}",
    );
    scene.run("--max-chunks 2").exits(3);
    let readable = format!(
        "SELECT count(*), count(*) FILTER (WHERE has_table_privilege('{}', oid, 'SELECT')) FROM pg_class
        WHERE relname LIKE 'rowmill%' AND relkind IN ('r', 'v')",
        visitor.name
    );
    assert_eq!(scene.query(&readable), "10 0");
    assert_eq!([visitor.count("old_guarded"), visitor.count("old_t")], [Some("0".to_owned()), None]);
    assert_eq!(reader.count("old_t"), Some("10".to_owned()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_destination_that_more_roles_can_read_is_refused() {
    let scene = scene(&(counters(5) + "CREATE TABLE old_t (LIKE t)"));
    let visitor = Role::new(&scene, "visitor");
    scene.sql(&format!("GRANT SELECT ON old_t TO {}", visitor.name));
    let way_out = format!("REVOKE SELECT ON public.old_t FROM PUBLIC, {}", visitor.name);
    scene.step("source t\nmove to old_t").run_is_refused("", "error[wider_access]").stderr_has(&way_out);
    scene.sql(&way_out).run("").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_destinations_partitions_and_policies_show_no_more_than_the_source() {
    let scene = scene(&format!(
        "{} CREATE TABLE old_t (LIKE t) PARTITION BY RANGE (id); CREATE TABLE old_rest PARTITION OF old_t DEFAULT;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id < 3);
        ALTER TABLE old_t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON old_t USING (true)",
        counters(5)
    ));
    let visitor = Role::new(&scene, "visitor");
    scene.sql(&format!("GRANT SELECT ON t, old_t, old_rest TO {}", visitor.name));
    scene.step("source t\nmove to old_t").run_is_refused("", "`public.old_rest` can be read by");
    scene
        .sql(&format!("REVOKE SELECT ON old_rest FROM {}", visitor.name))
        .run_is_refused("", "`public.old_t` can be read by");
    scene.sql("ALTER POLICY few ON old_t USING (id < 3); CREATE POLICY fewer ON t AS RESTRICTIVE USING (id > 1)");
    scene.run_is_refused("", "`public.old_t` can be read by");
    scene.sql("CREATE POLICY fewer ON old_t AS RESTRICTIVE USING (id > 1)").run("").exits(0);
    assert_eq!(visitor.count("old_t"), Some("1".to_owned()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn records_whose_owner_may_not_read_the_source_are_not_used() {
    let scene = scene(&(counters(5) + "CREATE TABLE own (id int)"));
    let app = Role::new(&scene, "app");
    scene.sql(&format!("GRANT CREATE ON SCHEMA public TO {0}; GRANT ALL ON own TO {0}", app.name));
    scene.write("own.mill", "job own\nstep s { once { DELETE FROM own } }");
    app.rowmill(&scene, "run own.mill").exits(0);
    scene.step(INCREMENT).run_is_refused("", "error[wider_access]").stderr_has("CREATE SCHEMA rowmill");
    scene.sql("CREATE SCHEMA rowmill").run_matches("", "UPDATE t SET n = 1");
    scene.rowmill("status").exits(0).stdout_has("job j,").stdout_has("job own,");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_migration_closes_records_that_default_privileges_had_opened() {
    let scene = scene("");
    let visitor = Role::new(&scene, "visitor");
    scene.sql(&format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {}", visitor.name));
    scene.sql(&crate::format_1::fixture_text("postgres.sql"));
    assert!(visitor.count("rowmill_skipped").is_some());
    scene.step("once { SELECT 1 }").run("").exits(0);
    assert_eq!(visitor.count("rowmill_skipped"), None);
    assert_eq!(scene.query("SELECT count(*), count(hi) FROM rowmill_chunks WHERE job = 'finished'"), "5 0");
}
