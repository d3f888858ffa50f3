//! What it costs to give rowmill plain SQL.

use crate::baseline;
use crate::compare::{ROUNDS, compare, measure};
use crate::statements::SUMS;
use crate::workspace::{ROWS, Workspace, table_sql};

const ONE_LINER: &str = "UPDATE t SET n = n + 1";
pub const BACKFILL: &str =
    "ALTER TABLE t ADD COLUMN twice bigint; UPDATE t SET twice = id * 2, n = 1; CREATE INDEX by_twice ON t (twice)";
const REPLACEMENT: &str = "CREATE TABLE new_t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL, g, x, y, doc TEXT);
    INSERT INTO new_t SELECT id, n + 1, g, x, y, doc FROM t; DROP TABLE t; ALTER TABLE new_t RENAME TO t";

pub fn plain_sql(workspace: &Workspace) {
    workspace.build("WAL", &table_sql(1_000));
    compare("UPDATE of 1,000 rows", ROUNDS * 3, &["single", "job file", "rowmill -c"], |variant| {
        let db = workspace.fresh_copy("copy.db");
        let command = match variant {
            "single" => baseline::command("single", &db, ONE_LINER),
            "job file" => workspace.job(&format!("each chunk {{ {ONE_LINER} }}"), &db),
            _ => workspace.rowmill(&format!("run -c '{ONE_LINER}'"), &db),
        };
        measure(command).with_result_of(&db, SUMS)
    });

    workspace.build("WAL", &table_sql(ROWS));
    for (title, script) in
        [("A new column, its backfill and its index", BACKFILL), ("Create, copy, drop and rename", REPLACEMENT)]
    {
        std::fs::write(workspace.path("change.sql"), script).unwrap();
        compare(title, 3, &["script", "rowmill"], |variant| {
            let db = workspace.fresh_copy("copy.db");
            let command = if variant == "script" {
                baseline::command("script", &db, script)
            } else {
                workspace.rowmill("run change.sql", &db)
            };
            measure(command).with_result_of(&db, SUMS)
        });
    }
}
