//! A database as the tests see it: through a driver, and never through rowmill.

use std::collections::BTreeMap;
use std::path::PathBuf;

use postgres::{Client, NoTls, SimpleQueryMessage};
use rusqlite::types::ValueRef;

/// The rows of each of the user's tables, sorted.
pub type Contents = BTreeMap<String, Vec<String>>;

#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(String),
}

pub fn cell(value: ValueRef) -> String {
    match value {
        ValueRef::Null => "NULL".to_owned(),
        ValueRef::Integer(int) => int.to_string(),
        ValueRef::Real(real) => format!("{real:?}"),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned(),
        ValueRef::Blob(bytes) => format!("{bytes:02x?}"),
    }
}

/// A value with its type, and a float without the last digits, which depend on the order of a sum.
fn typed_cell(value: ValueRef) -> String {
    match value {
        ValueRef::Real(real) => format!("{real:.11e}"),
        ValueRef::Text(text) => format!("'{}'", text.escape_ascii()),
        other => cell(other),
    }
}

fn sqlite_rows(db: &rusqlite::Connection, query: &str, cell: fn(ValueRef) -> String) -> Vec<String> {
    let line = |row: &rusqlite::Row| {
        Ok((0..row.as_ref().column_count())
            .map(|column| cell(row.get_ref_unwrap(column)))
            .collect::<Vec<_>>()
            .join(" "))
    };
    db.prepare(query).unwrap().query_map([], line).unwrap().map(Result::unwrap).collect()
}

fn postgres_rows(client: &mut Client, query: &str) -> Vec<String> {
    let line = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join(" "))
        }
        _ => None,
    };
    client.simple_query(query).unwrap().into_iter().filter_map(line).collect()
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

fn sqlite_contents(db: &rusqlite::Connection) -> Contents {
    let names = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual') AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'rowmill_*'";
    let table = |name: String| {
        (name.clone(), sorted(sqlite_rows(db, &format!("SELECT * FROM \"{}\"", name.replace('"', "\"\"")), typed_cell)))
    };
    sqlite_rows(db, names, cell).into_iter().map(table).collect()
}

fn postgres_contents(client: &mut Client) -> Contents {
    let names = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname !~ '^(pg_|information_)' AND tablename !~ '^rowmill_'";
    postgres_rows(client, names)
        .into_iter()
        .map(|name| (name.clone(), sorted(postgres_rows(client, &format!("SELECT * FROM {name}")))))
        .collect()
}

impl Database {
    pub fn target(&self) -> String {
        match self {
            Self::Sqlite(path) => path.display().to_string(),
            Self::Postgres(url) => url.clone(),
        }
    }

    pub fn sqlite(&self) -> rusqlite::Connection {
        let db = rusqlite::Connection::open(self.target()).unwrap();
        db.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
        db.execute_batch("PRAGMA foreign_keys = ON").unwrap();
        db
    }

    pub fn postgres(&self) -> Client {
        Client::connect(&self.target(), NoTls).unwrap()
    }

    pub fn sql(&self, sql: &str) {
        match self {
            Self::Sqlite(_) => self.sqlite().execute_batch(sql).unwrap(),
            Self::Postgres(_) => self.postgres().batch_execute(sql).unwrap(),
        }
    }

    /// Runs statements on one connection, and passes over those that fail.
    pub fn writer(&self) -> Box<dyn FnMut(&str)> {
        match self {
            Self::Sqlite(_) => {
                let db = self.sqlite();
                db.execute_batch("PRAGMA synchronous = OFF").unwrap();
                Box::new(move |sql| drop(db.execute_batch(sql)))
            }
            Self::Postgres(_) => {
                let mut client = self.postgres();
                client.batch_execute("SET lock_timeout = '20ms'").unwrap();
                Box::new(move |sql| drop(client.batch_execute(sql)))
            }
        }
    }

    /// The rows of a query as text: values with spaces between them, and rows with commas.
    pub fn query(&self, query: &str) -> String {
        match self {
            Self::Sqlite(_) => sqlite_rows(&self.sqlite(), query, cell),
            Self::Postgres(_) => postgres_rows(&mut self.postgres(), query),
        }
        .join(", ")
    }

    /// Absent if the database cannot answer just now.
    pub fn try_query(&self, query: &str) -> Option<String> {
        match self {
            Self::Sqlite(_) => self.sqlite().query_row(query, [], |row| Ok(cell(row.get_ref_unwrap(0)))).ok(),
            Self::Postgres(url) => {
                let row = Client::connect(url, NoTls).ok()?.query_one(&format!("SELECT ({query})::text"), &[]).ok()?;
                row.get(0)
            }
        }
    }

    pub fn contents(&self) -> Contents {
        match self {
            Self::Sqlite(_) => sqlite_contents(&self.sqlite()),
            Self::Postgres(_) => postgres_contents(&mut self.postgres()),
        }
    }

    /// What some SQL would leave, run as a single statement. The database stays as it is, but for PostgreSQL's sequences.
    pub fn try_contents_after(&self, sql: &str) -> Result<Contents, String> {
        match self {
            Self::Sqlite(path) => {
                let copy = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap();
                // With no connection open, everything is in the main file.
                std::fs::copy(path, &copy).unwrap();
                let db = rusqlite::Connection::open(&copy).unwrap();
                db.execute_batch(&format!("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON; {sql}"))
                    .map(|()| sqlite_contents(&db))
                    .map_err(|error| error.to_string())
            }
            Self::Postgres(_) => {
                let mut client = self.postgres();
                let contents = client
                    .batch_execute(&format!("BEGIN; {sql}; SET CONSTRAINTS ALL IMMEDIATE"))
                    .map(|()| postgres_contents(&mut client));
                client.batch_execute("ROLLBACK").unwrap();
                contents.map_err(|error| format!("{error:?}"))
            }
        }
    }

    #[track_caller]
    pub fn contents_after(&self, sql: &str) -> Contents {
        self.try_contents_after(sql).unwrap()
    }
}
