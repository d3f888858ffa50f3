//! What differs in the SQL that rowmill itself runs around the user's.

use super::Dialect;
use crate::base::quote::string;

impl Dialect {
    /// True when two values are equal or both NULL.
    pub fn same(self, one: &str, other: &str) -> String {
        match self {
            Self::Sqlite => format!("{one} IS {other}"),
            Self::Postgres => format!("{one} IS NOT DISTINCT FROM {other}"),
        }
    }

    /// A value that changes whenever one of some columns does.
    pub fn digest(self, columns: &[String]) -> String {
        const MOST_ARGUMENTS: usize = 100;
        match self {
            Self::Postgres => format!("md5(ROW({})::text)", columns.join(", ")),
            Self::Sqlite if columns.len() <= MOST_ARGUMENTS => format!("rowmill_digest({})", columns.join(", ")),
            Self::Sqlite => {
                let parts: Vec<_> = columns.chunks(MOST_ARGUMENTS).map(|part| self.digest(part)).collect();
                self.digest(&parts)
            }
        }
    }

    /// Whether an `UPDATE` whose join gives a row several times takes the first of them. If not, it takes the last.
    pub(crate) fn updates_by_first_match(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether the `SET` of an `UPDATE` with no `FROM` sees the rows that the statement has changed already.
    pub(crate) fn assignments_see_earlier_rows(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// The type of a column that holds a [`digest`](Self::digest).
    pub(crate) fn digest_type(self) -> &'static str {
        match self {
            Self::Sqlite => "INTEGER",
            Self::Postgres => "TEXT",
        }
    }

    /// Whether a [`digest`](Self::digest) is made from the values' text, which depends on settings such as the time zone.
    pub fn digests_depend_on_settings(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether the compiler replays a step's DDL on its copy of the schema, and so has judged the later steps on the
    /// schema that they will meet. If not, those steps are compiled once the DDL has run.
    pub fn replays_ddl_when_compiling(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether `attach` can open other database files.
    pub fn attaches_files(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether the engine spreads a query over several cores by itself.
    pub fn runs_queries_in_parallel(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a function can do what a rollback does not undo, as `setval` does.
    pub fn functions_can_outlast_rollback(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// The type of a column that keeps any key as it is.
    pub fn any_value_type(self) -> &'static str {
        match self {
            Self::Sqlite => "BLOB",
            Self::Postgres => "TEXT",
        }
    }

    /// What ends a query whose rows must stay as they are until the transaction ends. SQLite has one writer anyway.
    pub fn row_lock(self) -> &'static str {
        match self {
            Self::Sqlite => "",
            Self::Postgres => " FOR UPDATE",
        }
    }

    /// As [`row_lock`](Self::row_lock), but it leaves out the rows that another process has locked.
    pub fn claim_lock(self) -> &'static str {
        match self {
            Self::Sqlite => "",
            Self::Postgres => " FOR UPDATE SKIP LOCKED",
        }
    }

    /// A query that can be left after its first rows at little cost. PostgreSQL would send them all.
    pub fn first_rows(self, query: &str, rows: usize) -> String {
        match self {
            Self::Sqlite => query.to_owned(),
            Self::Postgres => format!("SELECT * FROM (\n{query}\n) AS found LIMIT {rows}"),
        }
    }

    /// A subquery that is planned as if it stood alone, whatever the query around it asks of its rows.
    pub(crate) fn planned_alone(self, query: &str) -> String {
        match self {
            Self::Sqlite => format!("(\n{query}\nLIMIT -1\n)"),
            Self::Postgres => format!("(WITH rowmill_all AS MATERIALIZED (\n{query}\n) TABLE rowmill_all)"),
        }
    }

    /// The statement that puts off all checks of foreign keys until the transaction ends, if there is one.
    pub(crate) fn defer_foreign_keys(self) -> Option<&'static str> {
        match self {
            Self::Sqlite => Some("PRAGMA defer_foreign_keys = on"),
            Self::Postgres => None,
        }
    }

    /// Whether a temporary table must end with its transaction. One that outlived it would be lost behind a
    /// connection pooler.
    pub(crate) fn temp_tables_end_at_commit(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a table can be stored in the order of its primary key, as `WITHOUT ROWID` does.
    pub(crate) fn has_clustered_tables(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// The statements that tell the planner that a new temporary table is the small side of any join. PostgreSQL's is
    /// analysed once it is filled.
    pub(crate) fn assume_small(self, table: &str) -> Vec<String> {
        match self {
            Self::Sqlite => {
                let name = string(table);
                vec![
                    format!("ANALYZE temp.{table}"),
                    format!("INSERT INTO temp.sqlite_stat1 VALUES ({name}, NULL, '100'), ({name}, {name}, '100')"),
                    "ANALYZE temp.sqlite_master".to_owned(),
                ]
            }
            Self::Postgres => Vec::new(),
        }
    }

    /// Whether `likelihood()` tells the planner what share of the rows a condition keeps.
    pub(crate) fn takes_likelihood_hints(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// The schema under which SQL names a table that a step keeps among the records. On PostgreSQL that is only known
    /// to the connection, which adds it.
    pub(crate) fn schema_of_step_tables(self) -> &'static str {
        match self {
            Self::Sqlite => "main",
            Self::Postgres => "",
        }
    }

    /// Whether a foreign key compares by its parent's collation, where `IN` would go by the child's.
    pub(crate) fn foreign_keys_use_parent_collation(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// `index ON table`, as `CREATE INDEX` names them. `schema` is empty or ends in a dot.
    pub(crate) fn index_on_table(self, schema: &str, index: &str, table: &str) -> String {
        match self {
            Self::Sqlite => format!("{schema}{index} ON {table}"),
            Self::Postgres => format!("{index} ON {schema}{table}"),
        }
    }

    /// What follows the columns of an `INSERT` that must be able to fill an identity column.
    pub(crate) fn override_identity(self) -> &'static str {
        match self {
            Self::Sqlite => "",
            Self::Postgres => " OVERRIDING SYSTEM VALUE",
        }
    }

    /// Whether each statement of a transaction sees others' newer commits, so that a copy and a delete could meet
    /// different rows.
    pub(crate) fn statements_see_new_commits(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }
}
