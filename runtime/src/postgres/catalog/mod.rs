//! Asks the server itself, inside one transaction that is never committed. The only DDL that the compiler applies
//! here makes tables of rowmill's own, so no lock on the application's is ever stronger than a statement's.

mod functions;

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use postgres::error::{DbError, ErrorPosition, SqlState};
use rowmill_compiler::catalog::description::{TableDescription, TriedChange};
use rowmill_compiler::catalog::{Cast, Catalog, Function, SqlError, Table, TableScan};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::TableName;
use rowmill_compiler::sql::lexer::{Token, TokenKind};

use self::functions::Functions;
use super::connection::PostgresConnection;
use super::description;
use super::schema::{self, SchemaTable};
use crate::base::Fault;
use crate::db::{Connection, params};

const EXPLAIN: &str = "EXPLAIN ";
const ROLL_BACK: &str = "ROLLBACK TO question; RELEASE question";

pub struct ServerCatalog {
    connection: RefCell<PostgresConnection>,
    tables: Vec<SchemaTable>,
    /// The names of all aggregates.
    aggregates: HashSet<String>,
    functions: Functions,
    /// The tables that the step being checked has made.
    temporary_tables: Vec<String>,
    /// Whether the savepoint `step` is there to undo the `SET LOCAL`s of the step that is being checked.
    has_local_settings: bool,
}

fn sql_error(fault: Fault) -> SqlError {
    SqlError { message: fault.message, offset: None }
}

impl ServerCatalog {
    pub fn new(mut connection: PostgresConnection) -> Result<Self, Fault> {
        connection.session.send("BEGIN; SET LOCAL lock_timeout = '30s'; SET LOCAL jit = off")?;
        let aggregates = connection
            .as_dyn()
            .rows("SELECT DISTINCT proname FROM pg_proc WHERE prokind = 'a'", params![])?
            .iter()
            .filter_map(|row| row[0].text())
            .collect();
        let mut catalog = Self {
            connection: RefCell::new(connection),
            tables: Vec::new(),
            aggregates,
            functions: Functions::default(),
            temporary_tables: Vec::new(),
            has_local_settings: false,
        };
        catalog.read_all()?;
        Ok(catalog)
    }

    /// Reads the functions and the tables, both of which depend on the role and the settings.
    fn read_all(&mut self) -> Result<(), Fault> {
        self.functions = Functions::read(self.connection.get_mut())?;
        self.read_tables()
    }

    /// A statement that fails leaves the transaction as it was.
    fn execute_or_roll_back(&mut self, sql: &str) -> Result<(), SqlError> {
        let session = &mut self.connection.get_mut().session;
        session.send("SAVEPOINT question").map_err(sql_error)?;
        let result = session.send(sql);
        session.send(if result.is_ok() { "RELEASE question" } else { ROLL_BACK }).map_err(sql_error)?;
        result.map(drop).map_err(sql_error)
    }

    fn read_tables(&mut self) -> Result<(), Fault> {
        self.tables = schema::tables(self.connection.get_mut(), &self.functions.by_oid)?;
        Ok(())
    }

    /// Asks the server something and then rolls back, so that neither an error nor a lock remains.
    fn in_savepoint<T>(&self, ask: impl FnOnce(&mut PostgresConnection) -> T) -> Result<T, SqlError> {
        let connection = &mut *self.connection.borrow_mut();
        connection.session.send("SAVEPOINT question").map_err(sql_error)?;
        let answer = ask(connection);
        connection.session.send(ROLL_BACK).map_err(sql_error)?;
        Ok(answer)
    }

    /// Has the server plan a statement that has no parameters. Gives its error, if there is one.
    fn planning_error(&self, sql: &str) -> Result<Option<postgres::Error>, SqlError> {
        self.in_savepoint(|connection| connection.session.try_send(&format!("{EXPLAIN}{sql}")).err())
    }
}

/// The SQL with NULL for each parameter, which takes its type from where it stands. Spaces fill up a longer name, so
/// that offsets stay the same.
fn with_nulls(sql: &str) -> String {
    Dialect::Postgres.with_literals(sql, |name| Some(format!("{:1$}", "NULL", name.len())))
}

/// Whether an error may only be due to the NULLs that stand for a pipe's fields, which get their types from the
/// program's output.
fn is_due_to_untyped_fields(error: &DbError, sql: &str) -> bool {
    const TYPE_ERRORS: [SqlState; 4] = [
        SqlState::AMBIGUOUS_FUNCTION,
        SqlState::INDETERMINATE_DATATYPE,
        SqlState::DATATYPE_MISMATCH,
        SqlState::UNDEFINED_FUNCTION,
    ];
    let is_field = |token: Token| token.kind == TokenKind::Parameter && token.text != ":now";
    TYPE_ERRORS.contains(error.code()) && Dialect::Postgres.tokens(sql).any(is_field)
}

/// Whether an error is about one of rowmill's views, which are only made by the first run.
fn is_due_to_missing_records(error: &DbError) -> bool {
    let views = ["rowmill_chunks", "rowmill_skipped"];
    views.iter().any(|view| error.message() == format!("relation \"{view}\" does not exist"))
}

/// The byte of the explained SQL that an error points at. The server counts characters, from 1.
fn error_offset(error: &DbError, explained: &str) -> Option<usize> {
    let ErrorPosition::Original(position) = error.position()? else { return None };
    let character = (*position as usize).checked_sub(EXPLAIN.len() + 1)?;
    explained.char_indices().map(|(offset, _)| offset).nth(character)
}

impl Drop for ServerCatalog {
    fn drop(&mut self) {
        let _ = self.connection.get_mut().session.send("ROLLBACK");
    }
}

impl Catalog for ServerCatalog {
    fn table(&self, name: &TableName) -> Option<Rc<Table>> {
        let is_in_schema = |known: &SchemaTable| match &name.schema {
            Some(schema) => known.table.schema == *schema,
            None => known.is_visible,
        };
        let found = self.tables.iter().find(|known| known.table.name == name.name && is_in_schema(known))?;
        Some(found.table.clone())
    }

    fn tables(&self) -> Vec<Rc<Table>> {
        self.tables
            .iter()
            .map(|known| known.table.clone())
            .filter(|table| !table.name.starts_with("rowmill_"))
            .collect()
    }

    fn validate(&self, sql: &str) -> Result<(), SqlError> {
        let explained = with_nulls(sql);
        let Some(error) = self.planning_error(&explained)? else { return Ok(()) };
        let Some(error) = error.as_db_error() else {
            return Err(SqlError { message: error.to_string(), offset: None });
        };
        if is_due_to_untyped_fields(error, sql) || is_due_to_missing_records(error) {
            return Ok(());
        }
        Err(SqlError { message: error.message().to_owned(), offset: error_offset(error, &explained) })
    }

    fn apply(&mut self, ddl: &str) -> Result<(), SqlError> {
        self.execute_or_roll_back(ddl)?;
        match ddl.strip_prefix("CREATE TEMP TABLE ").and_then(|rest| rest.split(' ').next()) {
            Some(name) => self.temporary_tables.push(name.to_owned()),
            None => self.read_tables().map_err(sql_error)?,
        }
        Ok(())
    }

    fn describe(&self, table: &Table) -> Result<TableDescription, SqlError> {
        self.in_savepoint(|connection| description::read(connection, &table.sql()))?.map_err(sql_error)
    }

    fn try_on_empty_table(&self, name: &str, create: &[String], change: &[String]) -> Result<TriedChange, SqlError> {
        self.in_savepoint(|connection| description::try_change(connection, name, create, change))?.map_err(sql_error)
    }

    fn set_local(&mut self, statement: &str) -> Result<(), SqlError> {
        if !self.has_local_settings {
            self.connection.get_mut().session.send("SAVEPOINT step").map_err(sql_error)?;
            self.has_local_settings = true;
        }
        self.execute_or_roll_back(statement)?;
        self.read_all().map_err(sql_error)
    }

    fn end_step(&mut self) {
        // If the connection is lost, the next step's first question says so.
        if std::mem::take(&mut self.has_local_settings) {
            let _ = self.connection.get_mut().session.send("ROLLBACK TO step; RELEASE step");
            let _ = self.read_all();
        }
        for name in self.temporary_tables.drain(..) {
            let _ = self.connection.get_mut().session.send(&format!("DROP TABLE pg_temp.{name}"));
        }
    }

    fn scans(&self, _sql: &str) -> Vec<TableScan> {
        Vec::new()
    }

    fn is_large(&self, table: &Table) -> bool {
        let sql = format!("SELECT 1 FROM {} LIMIT 1 OFFSET 10000", table.sql());
        matches!(self.in_savepoint(|connection| connection.as_dyn().row(&sql, params![])), Ok(Ok(Some(_))))
    }

    fn result_types(&self, query: &str) -> Result<Vec<String>, SqlError> {
        let columns = self.in_savepoint(|connection| connection.describe(&with_nulls(query)))?.map_err(sql_error)?;
        Ok(columns.into_iter().map(|column| column.type_name).collect())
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
        let error = self.planning_error(&with_nulls(sql)).ok()??;
        let error = error.as_db_error().filter(|error| *error.code() == SqlState::INVALID_DATETIME_FORMAT)?;
        TYPES.iter().find(|(name, _)| error.message().contains(name)).map(|(_, ty)| *ty)
    }

    fn is_complete(&self) -> bool {
        true
    }
}
