//! Takes a database back to an earlier state under the processes that have it open, as a restore or a failover does.

use std::path::{Path, PathBuf};

use rusqlite::backup::StepResult;

use super::Database;

pub enum Backup {
    Sqlite(PathBuf),
    /// The name of a copy on the same server.
    Postgres(String),
}

/// Copies with SQLite's online backup, as the shell's `.backup` and `.restore` do. False if either file is locked.
fn copy_file(from: &Path, to: &Path) -> bool {
    let from = open_without_waiting(from);
    let mut to = open_without_waiting(to);
    rusqlite::backup::Backup::new(&from, &mut to).and_then(|backup| backup.step(-1)) == Ok(StepResult::Done)
}

fn open_without_waiting(path: &Path) -> rusqlite::Connection {
    let db = rusqlite::Connection::open(path).unwrap();
    db.busy_timeout(std::time::Duration::ZERO).unwrap();
    db
}

/// The server's own database, and the name of the one in a URL.
fn server_and_name(url: &str) -> (Database, &str) {
    let (server, name) = url.rsplit_once('/').unwrap();
    (Database::Postgres(format!("{server}/postgres")), name)
}

impl Database {
    /// Absent if a lock is in the way. On PostgreSQL it ends every connection.
    pub fn back_up(&self) -> Option<Backup> {
        match self {
            Self::Sqlite(path) => {
                let copy = path.with_extension(format!("backup{}", fastrand::u32(..)));
                if copy_file(path, &copy) { Some(Backup::Sqlite(copy)) } else { None }
            }
            Self::Postgres(url) => {
                let (server, name) = server_and_name(url);
                let copy = format!("{name}_{}", fastrand::u32(..));
                server.sql(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
                self.end_connections();
                server.sql(&format!("CREATE DATABASE {copy} TEMPLATE {name}"));
                server.sql(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"));
                Some(Backup::Postgres(copy))
            }
        }
    }

    /// False if a lock is in the way.
    pub fn restore(&self, backup: &Backup) -> bool {
        match (self, backup) {
            (Self::Sqlite(path), Backup::Sqlite(copy)) => copy_file(copy, path),
            (Self::Postgres(url), Backup::Postgres(copy)) => {
                let (server, name) = server_and_name(url);
                server.sql(&format!("DROP DATABASE {name} WITH (FORCE)"));
                server.sql(&format!("CREATE DATABASE {name} TEMPLATE {copy}"));
                true
            }
            _ => panic!("the backup is of another engine"),
        }
    }

    /// Ends every connection on PostgreSQL, so that the next ones have the database's present settings.
    pub fn end_connections(&self) {
        let Self::Postgres(url) = self else { return };
        let (server, name) = server_and_name(url);
        let sql = format!("SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = '{name}'");
        server.query(&sql);
    }
}
