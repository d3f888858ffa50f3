//! Makes a schema, its data and a step from a seed, with the SQL that does the same as a single statement.
//!
//! In a statement, `@` is where the single statement restricts the source to the matching rows, `~` where it keeps
//! SQLite to the source's key, and `^` where it sorts by that key.

use fastrand::Rng;
use rowmill_compiler::dialect::Dialect;

use super::layout;
use super::schema::{self, SourceKey};
use crate::support::pick;

pub struct Case {
    pub setup: String,
    /// The step, with its SQL in a layout of its own.
    pub step: String,
    /// The same step, plainly written.
    pub plain_step: String,
    pub single_statement: String,
}

const SAFE_STATEMENTS: [&str; 13] = [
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
    "UPDATE parent SET total = 7 WHERE id IN (SELECT p FROM {{ chunk }})",
];

const RISKY_STATEMENTS: [&str; 13] = [
    "INSERT INTO dest (x, y) SELECT a, sum(n) FROM t WHERE @ GROUP BY a ORDER BY a",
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

/// Each needs a rewrite, and has a step to itself. None leaves an order to the planner that could show in the result.
const SHAPES: [&str; 32] = [
    "DELETE FROM t~ WHERE @ AND id NOT IN (SELECT id FROM t WHERE n = 3 UNION SELECT t_id FROM child WHERE v > 3)",
    "INSERT INTO dest (x, y) SELECT a, sum(n) FROM t WHERE @ GROUP BY a ORDER BY a",
    "DELETE FROM t~ WHERE @ AND id NOT IN (SELECT min(id) FROM t GROUP BY a)",
    "DELETE FROM t~ WHERE @ AND EXISTS (SELECT 1 FROM t u WHERE u.a = t.a AND u.id > t.id) AND n > 1",
    "DELETE FROM t~ WHERE @ AND id IN (SELECT id FROM t ORDER BY n DESC, id LIMIT 4)",
    "DELETE FROM t~ WHERE @ AND id IN (SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY a ORDER BY n, id) AS r FROM t) x WHERE r > 2)",
    "DELETE FROM t~ WHERE @ AND (up IS NULL OR n > 5)",
    "DELETE FROM t~ WHERE @ AND id NOT IN (SELECT t_id FROM child WHERE v > 1)",
    "DELETE FROM t~ WHERE @ AND id NOT IN (SELECT other FROM child WHERE v = 1)",
    "DELETE FROM t~ WHERE @ AND n IN (SELECT v FROM child GROUP BY v HAVING count(*) > 2)",
    "UPDATE t~ SET n = n - (SELECT min(n) FROM t), stamp = stamp + p WHERE @",
    "UPDATE t~ SET a = NULL WHERE @ AND a IN (SELECT a FROM t GROUP BY a HAVING count(*) > 3)",
    "UPDATE t~ SET n = r.total FROM (SELECT id, sum(n) OVER (ORDER BY id) AS total FROM t) r WHERE @ AND r.id = t.id",
    "UPDATE t~ SET (n, a) = (u.a, u.n) FROM t u WHERE @ AND u.id = t.up",
    "UPDATE t~ SET n = r.place FROM (SELECT id, row_number() OVER (PARTITION BY a ORDER BY id) AS place FROM t) r WHERE @ AND r.id = t.id",
    "UPDATE t~ SET n = c.n FROM (SELECT t_id, count(*) AS n FROM child WHERE v > 0 GROUP BY t_id) c WHERE @ AND c.t_id = t.id",
    "WITH c AS (SELECT v, max(t_id) AS m, count(*) AS k FROM child GROUP BY 1) UPDATE t~ SET stamp = k FROM c WHERE @ AND c.v = t.n",
    "UPDATE t~ SET b = b || 'z' WHERE @",
    "UPDATE t~ SET id = CAST(id AS INTEGER) + 100 WHERE @ AND n > 6",
    "INSERT INTO dest (x, y) SELECT DISTINCT a, p FROM t WHERE @ ORDER BY 1, 2",
    "INSERT INTO dest (x, y) SELECT n, a FROM t WHERE @ ORDER BY n DESC, id LIMIT 5",
    "INSERT INTO dest (x, y) SELECT row_number() OVER (ORDER BY n, id), a FROM t WHERE @ ORDER BY 1",
    "INSERT INTO dest (x, y) SELECT a, count(DISTINCT n) FROM t WHERE @ GROUP BY a ORDER BY a",
    "INSERT INTO dest (x, y) SELECT a, n FROM t WHERE @ AND NOT EXISTS (SELECT 1 FROM dest WHERE x = t.a)^ ON CONFLICT DO NOTHING",
    "INSERT INTO dest (x, y) SELECT t.n, c.k FROM t LEFT JOIN (SELECT t_id, sum(v) AS k FROM child GROUP BY t_id) c ON c.t_id = t.id WHERE @^",
    "INSERT INTO t (id, a, b, n, p) SELECT CAST(id AS INTEGER) + 100, a, b, n, p FROM t WHERE @^",
    "INSERT INTO dest (x, y) SELECT a, sum(n) FROM t WHERE @ GROUP BY a ORDER BY a;\nDELETE FROM t~ WHERE @",
    // These have no place for a filter.
    "INSERT INTO dest (x, y) SELECT a, p FROM t UNION SELECT v, 1 FROM child ORDER BY 1, 2",
    "INSERT INTO dest (x, y) SELECT parent.id, t.n FROM parent LEFT JOIN t ON t.p = parent.id AND t.n > 6 ORDER BY 1, 2",
    "WITH big AS (SELECT a, n FROM t WHERE n > 2) INSERT INTO dest (x, y) SELECT a, n FROM big ORDER BY 1, 2",
    "UPDATE parent SET total = s.n FROM (SELECT p, sum(n) AS n FROM t GROUP BY p) s WHERE s.p = parent.id",
    "DELETE FROM child WHERE v IN (SELECT n FROM t)",
];

const POSTGRES_SHAPES: [&str; 9] = [
    "WITH d AS (DELETE FROM t WHERE @ AND n > 1 AND id NOT IN (SELECT min(id) FROM t GROUP BY a) RETURNING a, n) INSERT INTO dest SELECT * FROM d",
    "WITH top AS (SELECT a, max(n) AS n FROM t GROUP BY a), d AS (DELETE FROM t USING top WHERE @ AND top.a = t.a AND t.n < top.n RETURNING t.a, t.n) INSERT INTO dest SELECT * FROM d",
    "WITH d AS (DELETE FROM t WHERE @ AND n > 3 RETURNING a, n) INSERT INTO dest SELECT * FROM d",
    "WITH d AS (DELETE FROM t WHERE @ AND n > 3 RETURNING *) INSERT INTO dest SELECT a, count(*) FROM d GROUP BY a",
    "WITH u AS (UPDATE t SET n = n + 1 WHERE @ RETURNING id, n) UPDATE child SET v = u.n FROM u WHERE u.id = child.t_id",
    "WITH c AS (INSERT INTO log SELECT id, n FROM t WHERE @ AND a = 1 RETURNING t_id) UPDATE t SET stamp = 9 FROM c WHERE c.t_id = t.id",
    "DELETE FROM t USING t u WHERE @ AND u.a = t.a AND u.n < t.n",
    "UPDATE t SET n = f.v FROM (SELECT DISTINCT ON (t_id) t_id, v FROM child ORDER BY t_id, v DESC) f WHERE @ AND f.t_id = t.id",
    "UPDATE t SET n = coalesce((SELECT max(u.n) FROM t u WHERE u.id = t.up), 0) WHERE @",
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

impl Case {
    pub fn new(seed: u64, dialect: Dialect) -> Self {
        let random = &mut Rng::with_seed(seed);
        let key = pick(random, &schema::KEYS);
        let mut setup = schema::random_schema(random, &key, dialect);
        let step = RandomStep::new(random, dialect);
        if step.has_by {
            setup += pick(random, &["CREATE INDEX by_a ON t (a);", "CREATE INDEX by_a ON t (a DESC, p);"]);
        }
        Self {
            setup,
            step: step.clauses(&mut |sql| layout::varied(sql, dialect, random)),
            plain_step: step.clauses(&mut str::to_owned),
            single_statement: step.single_statement(&key, dialect),
        }
    }
}

struct RandomStep {
    /// Whether its source has `by a`.
    has_by: bool,
    /// These still have their `@`, `~` and `^`.
    statements: String,
    filter: Option<&'static str>,
    is_filter_once: bool,
    pacing: String,
}

impl RandomStep {
    fn new(random: &mut Rng, dialect: Dialect) -> Self {
        let has_by = random.u8(..5) == 0;
        let mut statements = Vec::new();
        if random.bool() {
            let is_own = dialect == Dialect::Postgres && random.u8(..4) == 0;
            statements.push(pick(random, if is_own { &POSTGRES_SHAPES } else { &SHAPES }));
        }
        for _ in 0..if statements.is_empty() { pick(random, &[1, 1, 1, 2, 2, 3]) } else { 0 } {
            let choices: &[&str] = if random.u8(..8) == 0 { &RISKY_STATEMENTS } else { &SAFE_STATEMENTS };
            statements.push(pick(random, choices));
        }
        let takes_filter = statements.iter().all(|sql| sql.contains('@') || sql.contains("{{"));
        let filter = if takes_filter && random.bool() { Some(pick(random, &FILTERS)) } else { None };
        let is_filter_once = filter.is_some() && random.usize(..3) == 2;
        let mut pacing = format!(
            "chunk {} {}\nbatch {} rows\ndegree {}\nretry 20 backoff 1ms",
            random.u8(1..7),
            pick(random, &["rows", "ways", "matches"]),
            random.u8(1..9),
            random.u8(1..5)
        );
        // This rule guards against a misunderstanding. What the step does is clear all the same.
        if statements.len() > 1 {
            pacing += "\nallow own_where \"meant\"";
        }
        Self { has_by, statements: statements.join(";\n"), filter, is_filter_once, pacing }
    }

    /// The step as a user would write it. `lay_out` is given each piece of SQL.
    fn clauses(&self, lay_out: &mut dyn FnMut(&str) -> String) -> String {
        let statements = self
            .statements
            .replace("@ AND ", "")
            .replace(" WHERE @^ ON", " WHERE true ON")
            .replace(" WHERE @", "")
            .replace(['~', '^'], "");
        let by = if self.has_by { " by a" } else { "" };
        let mut clauses = format!("source t{by}\neach chunk {{\n{}\n}}\n", lay_out(&statements));
        if let Some(filter) = self.filter {
            let once = if self.is_filter_once { "once " } else { "" };
            clauses += &format!("filter {once}{{ {} }}\n", lay_out(filter));
        }
        clauses + &self.pacing
    }

    /// The same work with no batches, on the rows that match the filter at the start.
    fn single_statement(&self, key: &SourceKey, dialect: Dialect) -> String {
        let statements = self.statements.replace("{{ chunk }}", "picked");
        let (row_id, statements) = match dialect {
            Dialect::Sqlite => {
                let statements = statements
                    .replace('@', &format!("+t.{} IN (SELECT place FROM picked)", key.row_id))
                    .replace('~', key.index_hint)
                    .replace('^', &format!(" ORDER BY {}", key.order));
                (key.row_id, statements)
            }
            Dialect::Postgres => {
                ("id", statements.replace('@', "t.id IN (SELECT place FROM picked)").replace(['~', '^'], ""))
            }
        };
        let filter = self.filter.unwrap_or("true");
        format!("CREATE TEMP TABLE picked AS SELECT {row_id} AS place, * FROM t WHERE {filter};\n{statements}")
    }
}
