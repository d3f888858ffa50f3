//! Makes a schema, its data and a step from a seed, with the SQL that does the same as a single statement.
//!
//! In a statement, `@` is where one go restricts the source to the picked rows, `~` where it keeps SQLite to the
//! source's key, and `^` where it sorts by that key.

use fastrand::Rng;
use rowmill_compiler::dialect::Dialect;

use super::layout;

pub struct Case {
    pub setup: String,
    /// With its SQL in a layout of its own.
    pub step: String,
    /// The same step, plainly written.
    pub plain_step: String,
    pub single_statement: String,
}

const KEYS: [(&str, &str, &str); 6] = [
    ("id INTEGER PRIMARY KEY", "", "rowid"),
    ("id INTEGER PRIMARY KEY", "", "rowid"),
    ("id INTEGER NOT NULL UNIQUE", "", "rowid"),
    ("id TEXT NOT NULL PRIMARY KEY", "", "rowid"),
    ("id INTEGER NOT NULL", ", PRIMARY KEY (id)) WITHOUT ROWID", "id"),
    ("id INTEGER NOT NULL UNIQUE", ", PRIMARY KEY (b DESC, id)) WITHOUT ROWID", "b DESC, id"),
];

const TRIGGERS: [&str; 13] = [
    "AFTER UPDATE OF n ON t BEGIN UPDATE t SET stamp = stamp + 1 WHERE id = new.id; END",
    "AFTER UPDATE OF n, a ON t BEGIN INSERT INTO log (t_id, note) VALUES (new.id, new.n); END",
    "AFTER DELETE ON t BEGIN INSERT INTO log (t_id, note) VALUES (old.id, old.n); END",
    "AFTER DELETE ON t BEGIN UPDATE parent SET total = total - old.n WHERE id = old.p; END",
    "AFTER UPDATE OF n ON t BEGIN UPDATE parent SET total = total + new.n - old.n WHERE id = new.p; END",
    "AFTER UPDATE OF n ON t BEGIN UPDATE parent SET total = (SELECT sum(n) FROM t WHERE p = new.p) WHERE id = new.p; END",
    "AFTER DELETE ON child BEGIN UPDATE t SET stamp = stamp + 1 WHERE id = old.t_id; END",
    "AFTER UPDATE OF n ON t BEGIN UPDATE t SET a = new.n WHERE id = new.up; END",
    "AFTER DELETE ON t BEGIN DELETE FROM t WHERE up = old.id; END",
    "AFTER INSERT ON dest BEGIN UPDATE parent SET total = new.y WHERE id = 1; END",
    "AFTER DELETE ON child BEGIN INSERT INTO log (t_id, note) VALUES (old.t_id, old.v); END",
    "AFTER UPDATE ON child BEGIN UPDATE parent SET total = new.v WHERE id = 2; END",
    "AFTER UPDATE OF other ON child BEGIN UPDATE child SET v = v + 1 WHERE rowid = new.rowid; END",
];

const ORDINARY: [&str; 14] = [
    "UPDATE t~ SET n = n + 1 WHERE @",
    "UPDATE t~ SET n = n * 2, a = n WHERE @",
    "UPDATE t~ SET n = n + 1 WHERE @ AND (a = 1 OR a IS NULL)",
    "UPDATE t~ SET n = (SELECT count(*) FROM child WHERE t_id = t.id) WHERE @",
    "UPDATE t~ SET n = n + parent.id FROM parent WHERE @ AND parent.id = t.p",
    "DELETE FROM t~ WHERE @",
    "DELETE FROM t~ WHERE @ AND n > 4",
    "DELETE FROM child WHERE t_id IN (SELECT id FROM {{ chunk }})",
    "UPDATE child SET v = v + c.n FROM {{ chunk }} c WHERE c.id = child.t_id",
    "INSERT INTO dest (x, y) SELECT a, n FROM t WHERE @^",
    "INSERT INTO dest (x, y) SELECT t.n, parent.id FROM parent JOIN t ON t.p = parent.id WHERE @^",
    "INSERT INTO dest (x, y) SELECT a, n FROM t WHERE @ AND n > 1^ ON CONFLICT DO NOTHING",
    "INSERT INTO dest (x, y) SELECT a, sum(n) FROM t WHERE @ GROUP BY a ORDER BY a",
    "UPDATE parent SET total = 7 WHERE id IN (SELECT p FROM {{ chunk }})",
];

const DOUBTFUL: [&str; 12] = [
    "UPDATE t~ SET n = n - (SELECT min(n) FROM t) WHERE @",
    "UPDATE t~ SET n = coalesce((SELECT max(u.n) FROM t u WHERE u.id = t.up), 0) WHERE @",
    "UPDATE t~ SET b = b || 'z' WHERE @",
    "UPDATE t~ SET up = NULL WHERE @",
    "UPDATE t~ SET n = (SELECT total FROM parent WHERE parent.id = t.p) WHERE @",
    "DELETE FROM t~ WHERE @ AND id IN (SELECT up FROM t)",
    "DELETE FROM t~ WHERE @ AND NOT EXISTS (SELECT 1 FROM child WHERE v = t.n)",
    "DELETE FROM child WHERE t_id NOT IN (SELECT id FROM {{ chunk }})",
    "DELETE FROM dest WHERE x IN (SELECT a FROM {{ chunk }})",
    "DELETE FROM parent WHERE id IN (SELECT p FROM {{ chunk }})",
    "UPDATE parent SET total = total + 1 WHERE id IN (SELECT p FROM {{ chunk }})",
    "INSERT INTO dest (x, y) SELECT a, n FROM t WHERE @ AND NOT EXISTS (SELECT 1 FROM dest WHERE x = t.a)^",
];

const FILTERS: [&str; 8] = [
    "n > 3",
    "a IS NULL OR n = 2",
    "n = 7",
    "b <> 'b'",
    "EXISTS (SELECT 1 FROM child WHERE t_id = t.id AND v > 2)",
    "p IN (SELECT id FROM parent WHERE total > 10)",
    "n >= (SELECT avg(n) FROM t)",
    "id NOT IN (SELECT min(id) FROM t GROUP BY a)",
];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

impl Case {
    /// On PostgreSQL no ids count up, since the oracle's rollback would not reset them, and no trigger minds the order of rows.
    pub fn new(seed: u64, is_postgres: bool) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (id, ending, order) = KEYS[random.usize(..KEYS.len())];
        let ending = if ending.is_empty() {
            ")"
        } else if is_postgres {
            &ending.replace(" WITHOUT ROWID", "").replace(" DESC", "")
        } else {
            ending
        };
        let mut setup = schema(random, id, ending, is_postgres);
        let by = random.u8(..5) == 0;
        setup +=
            if by { pick(random, &["CREATE INDEX walk ON t (a);", "CREATE INDEX walk ON t (a DESC, p);"]) } else { "" };

        let count = [1, 1, 1, 2, 2, 3][random.usize(..6)];
        let statement =
            |random: &mut Rng| if random.u8(..8) == 0 { pick(random, &DOUBTFUL) } else { pick(random, &ORDINARY) };
        let statements = (0..count).map(|_| statement(random)).collect::<Vec<_>>().join(";\n");
        let filter = random.bool().then(|| pick(random, &FILTERS));
        let own = statements
            .replace("@ AND ", "")
            .replace(" WHERE @^ ON", " WHERE true ON")
            .replace(" WHERE @", "")
            .replace(['~', '^'], "");
        let filter_once = filter.is_some() && random.usize(..3) == 2;
        let pacing = format!(
            "chunk {} {}\nbatch {} rows\ndegree {}\nretry 20 backoff 1ms",
            random.u8(1..7),
            pick(random, &["rows", "ways", "matches"]),
            random.u8(1..9),
            random.u8(1..5)
        );
        let write_step = |write: &mut dyn FnMut(&str) -> String| {
            let mut step = format!("source t{}\neach chunk {{\n{}\n}}\n", if by { " by a" } else { "" }, write(&own));
            if let Some(filter) = filter {
                step += &format!("filter {}{{ {} }}\n", if filter_once { "once " } else { "" }, write(filter));
            }
            step + &pacing
        };
        let dialect = if is_postgres { Dialect::Postgres } else { Dialect::Sqlite };
        let step = write_step(&mut |sql| layout::varied(sql, dialect, random));
        let plain_step = write_step(&mut str::to_owned);

        let (row, pin) =
            if order == "rowid" { ("rowid", " NOT INDEXED") } else { ("id", " INDEXED BY sqlite_autoindex_t_1") };
        let pin = if order.contains(',') { pin.replace("_1", "_2") } else { pin.to_owned() };
        let (row, pin, sort) = if is_postgres {
            ("id", String::new(), String::new())
        } else {
            (row, pin, format!(" ORDER BY t.{}", order.replace(", ", ", t.")))
        };
        let is_picked = format!("{}t.{row} IN (SELECT place FROM picked)", if is_postgres { "" } else { "+" });
        let whole =
            statements.replace("{{ chunk }}", "picked").replace('@', &is_picked).replace('~', &pin).replace('^', &sort);
        let single_statement = format!(
            "CREATE TEMP TABLE picked AS SELECT {row} AS place, * FROM t WHERE {};\n{whole}",
            filter.unwrap_or("true")
        );
        Self { setup, step, plain_step, single_statement }
    }
}

fn schema(random: &mut Rng, id: &str, ending: &str, is_postgres: bool) -> String {
    let ty = id.split(' ').nth(1).unwrap();
    let mut reference = |table: &str, odds: u8| match random.u8(..odds) {
        0 => format!(
            "REFERENCES {table} (id) ON DELETE {}",
            pick(random, &["CASCADE", "CASCADE", "SET NULL", "NO ACTION"])
        ),
        _ => String::new(),
    };
    let (to_parent, to_self, to_source) = (reference("parent", 2), reference("t", 8), reference("t", 2));
    let to_other = reference("t", 6);
    let dest = if is_postgres {
        "x INTEGER, y INTEGER"
    } else {
        pick(
            random,
            &[
                "x INTEGER, y",
                "id INTEGER PRIMARY KEY, x INTEGER, y",
                "x INTEGER UNIQUE ON CONFLICT REPLACE, y",
                "x INTEGER UNIQUE, y",
            ],
        )
    };
    let counter = if is_postgres { "" } else { "id INTEGER PRIMARY KEY, " };
    let mut sql = format!(
        "BEGIN; CREATE TABLE parent (id INTEGER PRIMARY KEY, total INTEGER);
CREATE TABLE t ({id}, a INTEGER, b TEXT NOT NULL, n INTEGER, p INTEGER {to_parent}, up {ty} {to_self}, stamp INTEGER DEFAULT 0{ending};
CREATE TABLE child (t_id {ty} {to_source}, v INTEGER, other {ty} {to_other}); CREATE TABLE dest ({dest}); CREATE TABLE log ({counter}t_id {ty}, note INTEGER);
INSERT INTO parent VALUES (1, 5), (2, 15), (3, 25);\n"
    );
    let mut ids: Vec<_> = (-20..40).collect();
    random.shuffle(&mut ids);
    ids.truncate([0, 1, 8, 16, 24][random.usize(..5)]);
    for (place, id) in ids.iter().enumerate() {
        let up = ids[..place].get(random.usize(..=place * 2)).map_or("NULL".to_owned(), |up| format!("'{up}'"));
        let (a, b) = (pick(random, &["NULL", "1", "2", "3"]), pick(random, &["a", "b", "B"]));
        sql +=
            &format!("INSERT INTO t VALUES ('{id}', {a}, '{b}', {}, {}, {up}, 0); ", random.u8(..9), random.u8(1..4));
        for _ in 0..random.u8(..3) {
            let parent = ids[random.usize(..=place)];
            sql += &format!("INSERT INTO child VALUES ('{parent}', {}, {up}); ", random.u8(..6));
        }
    }
    for index in ["t (n)", "t (p, a)", "child (t_id)", "child (v)"].into_iter().enumerate().filter(|_| random.bool()) {
        sql += &format!("\nCREATE INDEX i{} ON {};", index.0, index.1);
    }
    let triggers = TRIGGERS.iter().enumerate().take(if is_postgres { 7 } else { TRIGGERS.len() });
    for (number, trigger) in triggers.filter(|(number, _)| random.u8(..if *number < 5 { 6 } else { 20 }) == 0) {
        let (event, body) = trigger.split_at(trigger.find("BEGIN").unwrap());
        let function = format!(
            "CREATE FUNCTION f{number}() RETURNS trigger LANGUAGE plpgsql AS $$ {} $$;",
            body.replace("END", "RETURN NULL; END")
        );
        sql += &if is_postgres {
            format!("\n{function} CREATE TRIGGER g{number} {event} FOR EACH ROW EXECUTE FUNCTION f{number}();")
        } else {
            format!("\nCREATE TRIGGER g{number} {trigger};")
        };
    }
    sql + "COMMIT;"
}
