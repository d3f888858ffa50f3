//! Asks the server itself, inside one transaction that is never committed. The only DDL that the compiler applies
//! here makes tables of rowmill's own, so no lock on the application's is ever stronger than a statement's.

mod functions;

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use postgres::error::{ErrorPosition, SqlState};
use rowmill_compiler::catalog::{Cast, Catalog, Function, SqlError, Table, TableScan};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::TableName;

use self::functions::Functions;
use super::connection::PostgresConnection;
use super::schema;
use crate::base::Fault;
use crate::db::{Connection, params};

const UNDO: &str = "ROLLBACK TO asking; RELEASE asking";

pub struct ServerCatalog {
    link: RefCell<PostgresConnection>,
    tables: Vec<(Rc<Table>, bool)>,
    aggregates: HashSet<String>,
    functions: Functions,
    temporary: Vec<String>,
    /// Whether the savepoint `step` is there to take back the `SET LOCAL`s of the step that is being checked.
    has_local_settings: bool,
}

fn sql_error(fault: Fault) -> SqlError {
    SqlError { message: fault.message, offset: None }
}

impl ServerCatalog {
    pub fn new(mut link: PostgresConnection) -> Result<Self, Fault> {
        link.session.send("BEGIN; SET LOCAL lock_timeout = '30s'; SET LOCAL jit = off")?;
        let aggregates = link
            .as_dyn()
            .rows("SELECT DISTINCT proname FROM pg_proc WHERE prokind = 'a'", params![])?
            .iter()
            .filter_map(|row| row[0].text())
            .collect();
        let mut catalog = Self {
            link: RefCell::new(link),
            tables: Vec::new(),
            aggregates,
            functions: Functions::default(),
            temporary: Vec::new(),
            has_local_settings: false,
        };
        catalog.read_all()?;
        Ok(catalog)
    }

    /// What is read depends on the role and the settings.
    fn read_all(&mut self) -> Result<(), Fault> {
        self.functions = Functions::read(self.link.get_mut())?;
        self.read_tables()
    }

    /// A statement that fails leaves the transaction as it was.
    fn attempt(&mut self, sql: &str) -> Result<(), SqlError> {
        let session = &mut self.link.get_mut().session;
        session.send("SAVEPOINT asking").map_err(sql_error)?;
        let applied = session.send(sql);
        session.send(if applied.is_ok() { "RELEASE asking" } else { UNDO }).and(applied).map(drop).map_err(sql_error)
    }

    fn read_tables(&mut self) -> Result<(), Fault> {
        self.tables = schema::tables(self.link.get_mut(), &self.functions.by_oid)?
            .into_iter()
            .map(|(table, is_visible)| (Rc::new(table), is_visible))
            .collect();
        Ok(())
    }

    /// Neither an error nor a lock outlasts the question.
    fn asking<T>(&self, ask: impl FnOnce(&mut PostgresConnection) -> T) -> Result<T, SqlError> {
        let link = &mut *self.link.borrow_mut();
        link.session.send("SAVEPOINT asking").map_err(sql_error)?;
        let answer = ask(link);
        link.session.send(UNDO).map(|_| answer).map_err(sql_error)
    }
}

/// With NULL for each parameter, which takes its type from where it stands.
fn with_nulls(sql: &str) -> String {
    Dialect::Postgres.with_literals(sql, |name| Some(format!("{:1$}", "NULL", name.len())))
}

impl Drop for ServerCatalog {
    fn drop(&mut self) {
        let _ = self.link.get_mut().session.send("ROLLBACK");
    }
}

impl Catalog for ServerCatalog {
    fn table(&self, name: &TableName) -> Option<Rc<Table>> {
        let reaches = |(table, is_visible): &&(Rc<Table>, bool)| {
            table.name == name.name && name.schema.as_ref().map_or(*is_visible, |schema| table.schema == *schema)
        };
        self.tables.iter().find(reaches).map(|(table, _)| table.clone())
    }

    fn tables(&self) -> Vec<Rc<Table>> {
        self.tables.iter().map(|(table, _)| table.clone()).filter(|table| !table.name.starts_with("rowmill_")).collect()
    }

    fn validate(&self, sql: &str) -> Result<(), SqlError> {
        const ASKING: &str = "EXPLAIN ";
        let written = with_nulls(sql);
        let Err(error) = self.asking(|link| link.session.try_send(&format!("{ASKING}{written}")))? else {
            return Ok(());
        };
        let Some(error) = error.as_db_error() else {
            return Err(SqlError { message: error.to_string(), offset: None });
        };
        // A pipe's fields get their types from the program's output, and rowmill's views come with the first run.
        let is_about_types = ["42725", "42P18", "42804", "42883"].contains(&error.code().code())
            && written != Dialect::Postgres.with_literals(sql, |name| (name == ":now").then(|| "NULL".to_owned()));
        if is_about_types
            || ["chunks", "skipped"]
                .iter()
                .any(|view| error.message() == format!("relation \"rowmill_{view}\" does not exist"))
        {
            return Ok(());
        }
        let position = if let Some(ErrorPosition::Original(position)) = error.position() {
            (*position as usize).checked_sub(ASKING.len() + 1)
        } else {
            None
        };
        Err(SqlError {
            message: error.message().to_owned(),
            offset: position.and_then(|position| Some(written.char_indices().nth(position)?.0)),
        })
    }

    fn apply(&mut self, ddl: &str) -> Result<(), SqlError> {
        self.attempt(ddl)?;
        match ddl.strip_prefix("CREATE TEMP TABLE ").and_then(|rest| rest.split(' ').next()) {
            Some(name) => self.temporary.push(name.to_owned()),
            None => self.read_tables().map_err(sql_error)?,
        }
        Ok(())
    }

    fn set_local(&mut self, statement: &str) -> Result<(), SqlError> {
        if !self.has_local_settings {
            self.link.get_mut().session.send("SAVEPOINT step").map_err(sql_error)?;
            self.has_local_settings = true;
        }
        self.attempt(statement)?;
        self.read_all().map_err(sql_error)
    }

    fn end_step(&mut self) {
        // If the connection is lost, the next step's first question says so.
        if std::mem::take(&mut self.has_local_settings) {
            let _ = self.link.get_mut().session.send("ROLLBACK TO step; RELEASE step");
            let _ = self.read_all();
        }
        for name in self.temporary.drain(..) {
            let _ = self.link.get_mut().session.send(&format!("DROP TABLE pg_temp.{name}"));
        }
    }

    fn scans(&self, _sql: &str) -> Vec<TableScan> {
        Vec::new()
    }

    fn is_large(&self, table: &Table) -> bool {
        let sql = format!("SELECT 1 FROM {} LIMIT 1 OFFSET 10000", table.sql());
        self.asking(|link| link.as_dyn().row(&sql, params![])).is_ok_and(|row| row.is_ok_and(|row| row.is_some()))
    }

    fn result_types(&self, query: &str) -> Result<Vec<String>, SqlError> {
        Ok(self
            .asking(|link| link.describe(&with_nulls(query)))?
            .map_err(sql_error)?
            .into_iter()
            .map(|heading| heading.type_name)
            .collect())
    }

    fn is_aggregate(&self, function: &str) -> bool {
        self.aggregates.contains(function)
    }

    fn functions(&self, name: &str) -> &[Arc<Function>] {
        self.functions.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    fn operators(&self, symbol: &str) -> &[Arc<Function>] {
        self.functions.by_operator.get(symbol).map_or(&[], Vec::as_slice)
    }

    fn casts(&self) -> &[Cast] {
        &self.functions.casts
    }

    fn misread_time(&self, sql: &str) -> Option<&'static str> {
        // The name of the type is the one part of the message that is the same in every language.
        const TYPES: [(&str, &str); 5] = [
            ("timestamp with time zone", "timestamptz"),
            ("time with time zone", "timetz"),
            ("timestamp", "timestamp"),
            ("date", "date"),
            ("time", "time"),
        ];
        let error = self.asking(|link| link.session.try_send(&format!("EXPLAIN {}", with_nulls(sql)))).ok()?.err()?;
        let error = error.as_db_error().filter(|error| *error.code() == SqlState::INVALID_DATETIME_FORMAT)?;
        TYPES.iter().find(|(name, _)| error.message().contains(name)).map(|(_, ty)| *ty)
    }

    fn is_complete(&self) -> bool {
        true
    }
}
