//! The definitions in a database, as its engine prints them.

use std::process::Command;

use super::server::program;
use super::{Database, Running};

impl Database {
    /// Without rowmill's own objects.
    pub fn schema(&self) -> String {
        match self {
            Self::Sqlite(_) => self.query(
                "SELECT type, name, tbl_name, sql || char(10) FROM sqlite_master WHERE tbl_name NOT GLOB 'rowmill_*' ORDER BY 1, 2",
            ),
            Self::Postgres(url) => {
                let mut command = Command::new(program("pg_dump"));
                let dump = Running::start(command.args(["--schema-only", "--exclude-table=rowmill_*", url])).wait().exits(0);
                // A line for `psql` has a random word in it.
                let lines = dump.stdout.lines().filter(|line| !line.is_empty() && !line.starts_with(['\\', '-']));
                lines.collect::<Vec<_>>().join("\n")
            }
        }
    }

    /// The names of what an online change of a table has made for itself.
    pub fn objects_for(&self, table: &str) -> String {
        self.names_like(&format!(r"rowmill\_%\_{table}"))
    }

    /// Those of all the objects that match a pattern of `LIKE`.
    pub fn names_like(&self, pattern: &str) -> String {
        let names = match self {
            Self::Sqlite(_) => "SELECT name FROM sqlite_master",
            Self::Postgres(_) => {
                "SELECT relname AS name FROM pg_class UNION SELECT proname FROM pg_proc \
                 UNION SELECT tgname FROM pg_trigger UNION SELECT conname FROM pg_constraint"
            }
        };
        self.query(&format!(r"SELECT name FROM ({names}) AS names WHERE name LIKE '{pattern}' ESCAPE '\'"))
    }
}
