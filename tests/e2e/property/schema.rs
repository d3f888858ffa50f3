//! Makes tables, rows, indexes and triggers at random.
//!
//! On PostgreSQL no ids count up, since the oracle's rollback would not reset them, and no trigger depends on the order
//! of rows.

use fastrand::Rng;
use rowmill_compiler::dialect::Dialect;

use crate::support::pick;

/// One way to key the source table `t`.
#[derive(Clone, Copy)]
pub struct SourceKey {
    id_type: &'static str,
    id_constraint: &'static str,
    /// The columns of the primary key of a table without rowids.
    primary_key: Option<&'static str>,
    /// The column that identifies a row on SQLite.
    pub row_id: &'static str,
    /// What makes SQLite read the table in the order of its key.
    pub index_hint: &'static str,
    pub order: &'static str,
}

const ROWID: SourceKey = SourceKey {
    id_type: "INTEGER",
    id_constraint: "PRIMARY KEY",
    primary_key: None,
    row_id: "rowid",
    index_hint: " NOT INDEXED",
    order: "t.rowid",
};

pub const KEYS: [SourceKey; 6] = [
    ROWID,
    ROWID,
    SourceKey { id_constraint: "NOT NULL UNIQUE", ..ROWID },
    SourceKey { id_type: "TEXT", id_constraint: "NOT NULL PRIMARY KEY", ..ROWID },
    SourceKey {
        id_type: "INTEGER",
        id_constraint: "NOT NULL",
        primary_key: Some("id"),
        row_id: "id",
        index_hint: " INDEXED BY sqlite_autoindex_t_1",
        order: "t.id",
    },
    SourceKey {
        id_type: "INTEGER",
        id_constraint: "NOT NULL UNIQUE",
        primary_key: Some("b DESC, id"),
        row_id: "id",
        index_hint: " INDEXED BY sqlite_autoindex_t_2",
        order: "t.b DESC, t.id",
    },
];

/// The first so many triggers are seldom a reason to refuse a step, so they are chosen more often.
const COMMON_TRIGGERS: usize = 5;
/// The first so many do not depend on the order of rows.
const TRIGGERS_FOR_POSTGRES: usize = 7;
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

pub fn random_schema(random: &mut Rng, key: &SourceKey, dialect: Dialect) -> String {
    let tables = tables(random, key, dialect);
    let rows = rows(random);
    let indexes = indexes(random);
    let triggers = triggers(random, dialect);
    format!("BEGIN; {tables}{rows}{indexes}{triggers}COMMIT;")
}

fn tables(random: &mut Rng, key: &SourceKey, dialect: Dialect) -> String {
    let SourceKey { id_type, id_constraint, .. } = key;
    let to_parent = maybe_foreign_key(random, "parent", 2);
    let to_self = maybe_foreign_key(random, "t", 8);
    let to_source = maybe_foreign_key(random, "t", 2);
    let to_other = maybe_foreign_key(random, "t", 6);
    let ending = match (key.primary_key, dialect) {
        (None, _) => ")".to_owned(),
        (Some(columns), Dialect::Sqlite) => format!(", PRIMARY KEY ({columns})) WITHOUT ROWID"),
        (Some(columns), Dialect::Postgres) => format!(", PRIMARY KEY ({}))", columns.replace(" DESC", "")),
    };
    let sqlite_destinations = [
        "x INTEGER, y",
        "id INTEGER PRIMARY KEY, x INTEGER, y",
        "x INTEGER UNIQUE ON CONFLICT REPLACE, y",
        "x INTEGER UNIQUE, y",
    ];
    let (destination, log_id) = match dialect {
        Dialect::Sqlite => (pick(random, &sqlite_destinations), "id INTEGER PRIMARY KEY, "),
        Dialect::Postgres => ("x INTEGER, y INTEGER", ""),
    };
    format!(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY, total INTEGER);
        CREATE TABLE t (id {id_type} {id_constraint}, a INTEGER, b TEXT NOT NULL, n INTEGER, p INTEGER {to_parent},
            up {id_type} {to_self}, stamp INTEGER DEFAULT 0{ending};
        CREATE TABLE child (t_id {id_type} {to_source}, v INTEGER, other {id_type} {to_other});
        CREATE TABLE dest ({destination});
        CREATE TABLE log ({log_id}t_id {id_type}, note INTEGER);\n"
    )
}

fn maybe_foreign_key(random: &mut Rng, table: &str, one_in: u8) -> String {
    if random.u8(..one_in) > 0 {
        return String::new();
    }
    let action = pick(random, &["CASCADE", "CASCADE", "SET NULL", "NO ACTION"]);
    format!("REFERENCES {table} (id) ON DELETE {action}")
}

fn rows(random: &mut Rng) -> String {
    let mut sql = "INSERT INTO parent VALUES (1, 5), (2, 15), (3, 25);\n".to_owned();
    let mut ids: Vec<_> = (-20..40).collect();
    random.shuffle(&mut ids);
    ids.truncate(pick(random, &[0, 1, 8, 16, 24]));
    for (position, id) in ids.iter().enumerate() {
        // About half of the rows refer to an earlier one.
        let up = ids[..position].get(random.usize(..=position * 2)).map_or("NULL".to_owned(), |up| format!("'{up}'"));
        let a = pick(random, &["NULL", "1", "2", "3"]);
        let b = pick(random, &["a", "b", "B"]);
        sql +=
            &format!("INSERT INTO t VALUES ('{id}', {a}, '{b}', {}, {}, {up}, 0); ", random.u8(..9), random.u8(1..4));
        for _ in 0..random.u8(..3) {
            let parent = ids[random.usize(..=position)];
            sql += &format!("INSERT INTO child VALUES ('{parent}', {}, {up}); ", random.u8(..6));
        }
    }
    sql
}

fn indexes(random: &mut Rng) -> String {
    let mut sql = String::new();
    for (number, index) in ["t (n)", "t (p, a)", "child (t_id)", "child (v)"].into_iter().enumerate() {
        if random.bool() {
            sql += &format!("\nCREATE INDEX i{number} ON {index};");
        }
    }
    sql
}

fn triggers(random: &mut Rng, dialect: Dialect) -> String {
    let candidates = match dialect {
        Dialect::Sqlite => &TRIGGERS[..],
        Dialect::Postgres => &TRIGGERS[..TRIGGERS_FOR_POSTGRES],
    };
    let mut sql = String::new();
    for (number, trigger) in candidates.iter().enumerate() {
        let one_in = if number < COMMON_TRIGGERS { 6 } else { 20 };
        if random.u8(..one_in) == 0 {
            sql += &create_trigger(number, trigger, dialect);
        }
    }
    sql
}

fn create_trigger(number: usize, trigger: &str, dialect: Dialect) -> String {
    match dialect {
        Dialect::Sqlite => format!("\nCREATE TRIGGER g{number} {trigger};"),
        Dialect::Postgres => {
            let (event, body) = trigger.split_at(trigger.find("BEGIN").unwrap());
            let body = body.replace("END", "RETURN NULL; END");
            format!(
                "\nCREATE FUNCTION f{number}() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$;
                CREATE TRIGGER g{number} {event} FOR EACH ROW EXECUTE FUNCTION f{number}();"
            )
        }
    }
}
