//! `delete with children`, and families that are too big for one batch.

use rowmill_runtime::{FaultKind, Options};

use crate::support::{Database, Scene, series};

const ERASE: &str = "source users\nfilter { id = 1 }\ndelete with children";

/// `RULE` is the `ON DELETE` of the keys that lead to the rows which go.
const SCHEMAS: [&str; 4] = [
    // A diamond, with a composite key and a key that sets NULL.
    "CREATE TABLE users (id INTEGER PRIMARY KEY);
    CREATE TABLE orders (buyer INTEGER REFERENCES users ON DELETE RULE, number INTEGER, PRIMARY KEY (buyer, number));
    CREATE TABLE cards (id TEXT PRIMARY KEY, owner INTEGER REFERENCES users ON DELETE RULE);
    CREATE TABLE payments (buyer INTEGER, number INTEGER, card TEXT REFERENCES cards ON DELETE RULE,
        FOREIGN KEY (buyer, number) REFERENCES orders ON DELETE RULE);
    CREATE TABLE reviews (author INTEGER REFERENCES users ON DELETE SET NULL);
    INSERT INTO users VALUES (1), (2); INSERT INTO orders VALUES (1, 1), (1, 2), (2, 1); INSERT INTO cards VALUES ('a', 1), ('b', 2);
    INSERT INTO payments VALUES (1, 1, 'b'), (2, 1, 'a'), (2, 1, 'b'), (1, NULL, NULL); INSERT INTO reviews VALUES (1), (2)",
    // The source refers to itself, and so does its child, through two keys.
    "CREATE TABLE users (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES users ON DELETE RULE);
    CREATE TABLE posts (id INTEGER PRIMARY KEY, author INTEGER REFERENCES users ON DELETE RULE,
        answers INTEGER REFERENCES posts ON DELETE RULE, quotes INTEGER REFERENCES posts ON DELETE RULE);
    INSERT INTO users VALUES (1, NULL), (2, 1), (3, 2), (4, NULL);
    INSERT INTO posts VALUES (1, 3, NULL, NULL), (2, 4, NULL, 1), (3, 4, 2, NULL), (4, 4, NULL, 3), (5, 4, NULL, NULL)",
    // Two tables refer to each other.
    "CREATE TABLE users (id INTEGER PRIMARY KEY);
    CREATE TABLE teams (id INTEGER PRIMARY KEY, lead INTEGER REFERENCES users ON DELETE RULE);
    ALTER TABLE users ADD team INTEGER REFERENCES teams ON DELETE RULE;
    INSERT INTO users VALUES (1, NULL), (2, NULL), (3, NULL), (4, NULL); INSERT INTO teams VALUES (1, 1), (2, 2), (3, 4);
    UPDATE users SET team = CASE id WHEN 3 THEN 2 WHEN 4 THEN 3 ELSE 1 END",
    // A deferred key, to a column that is not the primary key.
    "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT UNIQUE);
    CREATE TABLE logins (name TEXT REFERENCES users (name) ON DELETE RULE DEFERRABLE INITIALLY DEFERRED);
    INSERT INTO users VALUES (1, 'ann'), (2, 'bo'); INSERT INTO logins VALUES ('ann'), ('bo'), (NULL)",
];

pub fn assert_all_dependents_go(new_scene: &dyn Fn(&str) -> Scene) {
    for schema in SCHEMAS {
        let wanted = new_scene(&schema.replace("RULE", "CASCADE")).db.contents_after("DELETE FROM users WHERE id = 1");
        for rule in ["NO ACTION", "RESTRICT", "CASCADE"] {
            let scene = new_scene(&schema.replace("RULE", rule));
            scene.step(ERASE).rowmill("try job.mill").exits(0);
            scene.run("").exits(0);
            assert_eq!(scene.db.contents(), wanted, "{rule}: {schema}");
        }
    }
}

#[test]
fn children_go_through_diamonds_composite_keys_and_cycles() {
    assert_all_dependents_go(&Scene::new);
}

#[test]
fn the_compiled_sql_shows_the_tree() {
    let scene = Scene::new(&SCHEMAS[0].replace("RULE", "NO ACTION"));
    let tree = "--   users\n--     cards, by owner\n--       payments, by card\n--     orders, by buyer\n\
                --       payments, by buyer, number\n--     reviews, by author, is kept and set to NULL\n";
    scene.step(ERASE).rowmill("compile job.mill").exits(0).stdout_has(tree);
    scene.job(&format!("foreign keys off\nstep s {{\n{ERASE}\n}}")).run_is_refused("", "they are off");
}

/// User 1 has 40,000 visits, which could have children in turn.
fn big_family() -> String {
    format!(
        "CREATE TABLE users (id INTEGER PRIMARY KEY, closed INTEGER); INSERT INTO users VALUES (1, 1), (2, 0), (3, 1);
        CREATE TABLE visits (id INTEGER PRIMARY KEY, visitor INTEGER REFERENCES users ON DELETE CASCADE);
        CREATE TABLE holds (visit INTEGER REFERENCES visits); CREATE INDEX of_visit ON holds (visit);
        CREATE INDEX of_visitor ON visits (visitor); {} INSERT INTO visits SELECT i, CASE WHEN i > 40000 THEN 2 ELSE 1 END FROM s;",
        series(40_010)
    )
}

const PURGE: &str = "source users\neach chunk { DELETE FROM users WHERE closed = 1 }\nhold 1ms";

/// Crashes the job at later and later commits, until it has left some of user 1's visits.
fn crash_halfway(scene: &Scene, visits: &str) {
    for moment in (4..).step_by(2) {
        assert!(scene.run_with_fault(Options::default(), FaultKind::Fatal, moment).met_fault, "it went in one batch");
        if scene.query(visits) != "40000" {
            return assert_ne!(scene.query(visits), "0");
        }
    }
}

pub fn assert_going_parent_goes(new_scene: &dyn Fn(&str) -> Scene) {
    let scene = new_scene(&big_family());
    let wanted = scene.db.contents_after("DELETE FROM users WHERE closed = 1");
    crash_halfway(scene.step(PURGE), "SELECT count(*) FROM visits WHERE visitor = 1");
    scene.sql("UPDATE users SET closed = 0 WHERE id = 1").run("").exits(0).stdout_has("2 rows in all");
    assert_eq!(scene.db.contents(), wanted);
}

pub fn assert_new_row_with_going_key_stays(new_scene: &dyn Fn(&str) -> Scene) {
    let scene = new_scene(&big_family());
    crash_halfway(scene.step(PURGE), "SELECT count(*) FROM visits WHERE visitor = 1");
    assert_eq!(scene.status()["steps"][0]["partly_removed"], 1);
    scene.sql("DELETE FROM users WHERE id = 1; INSERT INTO users VALUES (1, 0); INSERT INTO visits VALUES (50000, 1)");
    scene.run_matches("", "DELETE FROM users WHERE closed = 1");
}

#[test]
fn a_new_row_that_takes_the_key_of_a_going_one_stays() {
    assert_new_row_with_going_key_stays(&Scene::new);
}

#[test]
fn a_failure_within_a_family_says_that_children_have_gone() {
    let unlinked = "CREATE TABLE notes (author INTEGER REFERENCES users ON DELETE SET NULL CHECK (author IS NOT NULL));
        INSERT INTO notes VALUES (1)";
    let scene = Scene::new(&big_family());
    crash_halfway(scene.step(PURGE), "SELECT count(*) FROM visits WHERE visitor = 1");
    scene.sql(unlinked).run("").exits(1).stderr_has("the removal of some children of 1 row more");
}

pub fn assert_forbidden_parent_keeps_its_children(new_scene: &dyn Fn(&str) -> Scene) {
    let scene = new_scene(&(big_family() + "INSERT INTO holds VALUES (39999)"));
    let before = scene.db.contents();
    scene.step(PURGE).run("").exits(1).stderr_has("holds");
    assert!(scene.db.contents() == before);
}

#[test]
fn a_parent_goes_once_its_children_have_begun_to_and_not_if_a_key_forbids_it() {
    assert_going_parent_goes(&Scene::new);
    assert_forbidden_parent_keeps_its_children(&Scene::new);
}

#[test]
fn a_family_stays_whole_where_a_trigger_would_see_it_go_in_parts() {
    for trigger in [
        "BEFORE DELETE ON users BEGIN INSERT INTO log SELECT count(*) FROM visits WHERE visitor = old.id; END",
        "AFTER DELETE ON visits BEGIN INSERT INTO log SELECT id FROM users WHERE id = old.visitor; END",
        "BEFORE DELETE ON users WHEN old.id = 1 BEGIN SELECT RAISE(IGNORE); END",
    ] {
        let scene = Scene::new(&format!("{} CREATE TABLE log (n); CREATE TRIGGER g {trigger}", big_family()));
        scene.step(PURGE).run_matches("", "DELETE FROM users WHERE closed = 1");
    }
}

#[test]
fn a_big_family_moves_to_another_file_through_a_crash() {
    let scene = Scene::new(&big_family());
    scene.job(
        "attach old \"old.db\"\nstep s {\nsource users\nfilter { closed = 1 }\nmove to old.users\nwith visits to old.visits\nhold 1ms\n}",
    );
    crash_halfway(&scene, "SELECT count(*) FROM visits WHERE visitor = 1");
    scene.run_matches("", "DELETE FROM users WHERE closed = 1");
    let archived = "SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM users) FROM visits";
    assert_eq!(Database::Sqlite(scene.path("old.db")).query(archived), "40000 40000 2");
}
