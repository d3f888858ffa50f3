//! Asks the server itself, inside one transaction that is never committed. The only DDL that the compiler applies here makes new
//! objects or changes [`stand_ins`], so no lock on the application's tables is ever stronger than a statement's.

mod functions;
mod stand_ins;

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use postgres::error::{DbError, ErrorPosition, SqlState};
use rowmill_compiler::catalog::description::{TableDescription, TriedChange};
use rowmill_compiler::catalog::distribution::ANY_SHARD;
use rowmill_compiler::catalog::stand_ins::StandIns;
use rowmill_compiler::catalog::{Cast, Catalog, Function, SqlError, Table, TableScan};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::setting::Setting;
use rowmill_compiler::sql::TableName;

use self::functions::Functions;
use self::stand_ins::TemporaryRelations;
use super::connection::PostgresConnection;
use super::schema::{self, Relation, SchemaTable};
use super::{description, settings};
use crate::base::Fault;
use crate::db::{Connection, is_field, params};

const EXPLAIN: &str = "EXPLAIN ";
const USUAL_WAIT: &str = "SET LOCAL lock_timeout = '30s'";
/// The settings on which it depends what the catalog shows, in the order in which they can be put back.
const DECIDING_SETTINGS: [&str; 4] = ["session_authorization", "role", "search_path", "session_replication_role"];
const ROLL_BACK: &str = "ROLLBACK TO question; RELEASE question";

pub struct ServerCatalog {
    connection: RefCell<PostgresConnection>,
    real: Vec<Relation>,
    temporary: TemporaryRelations,
    /// Those two together.
    tables: Vec<SchemaTable>,
    /// The names of all aggregates.
    aggregates: HashSet<String>,
    functions: Functions,
    /// The tables that the step being checked has made for its batches.
    batch_tables: Vec<String>,
    /// The values that settings had before the step that is being checked.
    before_step: Vec<Setting>,
    /// Counts the statements that may have changed the schema.
    changes: u64,
    attempts: Vec<Attempt>,
    /// Absent until some DDL is to be tried.
    ddl_has_side_effects: Option<bool>,
}

/// How things were when an attempt began.
struct Attempt {
    temporary: TemporaryRelations,
    changes: u64,
}

fn sql_error(fault: Fault) -> SqlError {
    SqlError { message: fault.message, offset: None }
}

impl ServerCatalog {
    pub fn new(mut connection: PostgresConnection) -> Result<Self, Fault> {
        connection.session.send(&format!("BEGIN; {USUAL_WAIT}; SET LOCAL jit = off"))?;
        let mut catalog = Self {
            connection: RefCell::new(connection),
            real: Vec::new(),
            temporary: TemporaryRelations::default(),
            tables: Vec::new(),
            aggregates: HashSet::new(),
            functions: Functions::default(),
            batch_tables: Vec::new(),
            before_step: Vec::new(),
            changes: 0,
            attempts: Vec::new(),
            ddl_has_side_effects: None,
        };
        catalog.read_all()?;
        Ok(catalog)
    }

    /// Reads the functions and the tables, both of which depend on the role and the settings.
    fn read_all(&mut self) -> Result<(), Fault> {
        self.real = schema::relations(self.connection.get_mut())?;
        self.read_code()
    }

    /// Reads all but the tables themselves.
    fn read_code(&mut self) -> Result<(), Fault> {
        let connection = self.connection.get_mut().as_dyn();
        self.aggregates = connection
            .column("SELECT DISTINCT proname FROM pg_proc WHERE prokind = 'a'", params![])?
            .into_iter()
            .collect();
        self.functions = Functions::read(connection)?;
        self.temporary.read_path(connection)?;
        self.merge_tables();
        Ok(())
    }

    fn merge_tables(&mut self) {
        self.tables = schema::tables(self.temporary.merged_with(&self.real), &self.functions.by_oid);
    }

    /// Runs a statement that changes some settings until the end of the step.
    fn change_settings(&mut self, names: &[String], statement: &str) -> Result<(), SqlError> {
        let before = settings::values(self.connection.get_mut(), names).map_err(sql_error)?;
        self.execute_or_roll_back(statement)?;
        self.before_step.splice(..0, before);
        if names.iter().any(|name| DECIDING_SETTINGS.contains(&name.as_str())) {
            self.read_all().map_err(sql_error)?;
        }
        Ok(())
    }

    fn restore_settings(&mut self) -> Result<(), Fault> {
        let before = std::mem::take(&mut self.before_step);
        let sql = "SELECT set_config(:1, :2, true) WHERE current_setting(:1, true) <> :2";
        for Setting { name, value } in &before {
            self.connection.get_mut().as_dyn().execute(sql, params![&**name, &**value])?;
        }
        if before.iter().any(|setting| DECIDING_SETTINGS.contains(&setting.name.as_str())) {
            self.read_all()?;
        }
        Ok(())
    }

    /// A statement that fails leaves the transaction as it was.
    fn execute_or_roll_back(&mut self, sql: &str) -> Result<(), SqlError> {
        let session = &mut self.connection.get_mut().session;
        session.send("SAVEPOINT question").map_err(sql_error)?;
        let result = session.send(sql);
        session.send(if result.is_ok() { "RELEASE question" } else { ROLL_BACK }).map_err(sql_error)?;
        result.map(drop).map_err(sql_error)
    }

    /// Asks the server something and then rolls back, so that neither an error nor a lock remains.
    fn in_savepoint<T>(&self, ask: impl FnOnce(&mut PostgresConnection) -> T) -> Result<T, SqlError> {
        let connection = &mut *self.connection.borrow_mut();
        connection.session.send("SAVEPOINT question").map_err(sql_error)?;
        let answer = ask(connection);
        connection.session.send(ROLL_BACK).map_err(sql_error)?;
        Ok(answer)
    }

    /// Some SQL as the server is asked about it.
    fn as_asked(&self, sql: &str) -> String {
        self.temporary.redirect(&with_nulls(sql))
    }

    /// Has the server plan a statement that has no parameters. Gives its error, if there is one.
    fn planning_error(&self, sql: &str) -> Result<Option<postgres::Error>, SqlError> {
        self.in_savepoint(|connection| connection.session.try_send(&format!("{EXPLAIN}{sql}")).err())
    }
}

/// The SQL with NULL for each parameter, which takes its type from where it stands, and with no route.
fn with_nulls(sql: &str) -> String {
    Dialect::Postgres.with_literals(sql, |name| Some(if name == ANY_SHARD { "true" } else { "NULL" }.to_owned()))
}

/// Whether an error may only be due to the NULLs that stand for a pipe's fields, which get their types from the
/// program's output.
fn is_due_to_untyped_fields(error: &DbError, sql: &str) -> bool {
    const OF_NULLS: [SqlState; 5] = [
        // Citus plans an insert by its distribution value.
        SqlState::NULL_VALUE_NOT_ALLOWED,
        SqlState::AMBIGUOUS_FUNCTION,
        SqlState::INDETERMINATE_DATATYPE,
        SqlState::DATATYPE_MISMATCH,
        SqlState::UNDEFINED_FUNCTION,
    ];
    OF_NULLS.contains(error.code()) && Dialect::Postgres.tokens(sql).any(|token| is_field(&token))
}

/// Whether an error is about one of rowmill's views, which are only made by the first run.
fn is_due_to_missing_records(error: &DbError) -> bool {
    let views = ["rowmill_chunks", "rowmill_skipped"];
    views.iter().any(|view| error.message() == format!("relation \"{view}\" does not exist"))
}

/// Whether an error may only be due to the stand-ins: they have no grants, and the body of a function may name a real table.
fn is_due_to_stand_ins(error: &DbError) -> bool {
    *error.code() == SqlState::INSUFFICIENT_PRIVILEGE || error.where_().is_some()
}

/// The server's error for the text that was `sent` after a `prefix`. It points at the same token of the SQL that was `written`.
fn error_at(error: &DbError, prefix: &str, sent: &str, written: &str) -> SqlError {
    let offset = || {
        let ErrorPosition::Original(position) = error.position()? else { return None };
        // The server counts characters, from 1.
        let (offset, _) = sent.char_indices().nth((*position as usize).checked_sub(prefix.len() + 1)?)?;
        let earlier =
            Dialect::Postgres.significant_tokens(sent).iter().filter(|token| token.span.end <= offset).count();
        Some(Dialect::Postgres.significant_tokens(written).get(earlier)?.span.start)
    };
    SqlError { message: error.message().to_owned(), offset: offset() }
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
        let explained = self.as_asked(sql);
        let Some(error) = self.planning_error(&explained)? else { return Ok(()) };
        let Some(error) = error.as_db_error() else {
            return Err(SqlError { message: error.to_string(), offset: None });
        };
        // A value that tried DDL has added to an enum cannot be used before it is committed.
        let is_not_at_fault = *error.code() == SqlState::UNSAFE_NEW_ENUM_VALUE_USAGE
            || is_due_to_untyped_fields(error, sql)
            || is_due_to_missing_records(error)
            || (!self.temporary.is_empty() && is_due_to_stand_ins(error));
        if is_not_at_fault { Ok(()) } else { Err(error_at(error, EXPLAIN, &explained, sql)) }
    }

    fn apply(&mut self, ddl: &str) -> Result<(), SqlError> {
        self.execute_or_roll_back(&self.temporary.redirect(ddl))?;
        if let Some(name) = ddl.strip_prefix("CREATE TEMP TABLE ").and_then(|rest| rest.split(' ').next()) {
            self.batch_tables.push(name.to_owned());
            return Ok(());
        }
        self.changes += 1;
        self.real = schema::relations(self.connection.get_mut()).map_err(sql_error)?;
        self.merge_tables();
        Ok(())
    }

    fn begin_attempt(&mut self) {
        // Here and below: if the connection is lost, the next question says so.
        let _ = self.connection.get_mut().session.send("SAVEPOINT attempt");
        self.attempts.push(Attempt { temporary: self.temporary.clone(), changes: self.changes });
    }

    fn end_attempt(&mut self, is_kept: bool) {
        let ending = if is_kept { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" };
        let _ = self.connection.get_mut().session.send(ending);
        if let Some(attempt) = self.attempts.pop().filter(|attempt| !is_kept && attempt.changes != self.changes) {
            self.temporary = attempt.temporary;
            let _ = self.read_all();
        }
    }

    fn stand_ins(&mut self) -> Option<&mut dyn StandIns> {
        Some(self)
    }

    fn describe(&self, table: &Table) -> Result<TableDescription, SqlError> {
        let name = self.temporary.redirect(&table.sql());
        let mut described = self.in_savepoint(|connection| description::read(connection, &name))?.map_err(sql_error)?;
        if let Some(real) = self.temporary.real_description(table) {
            described = TableDescription {
                obstacles: real.obstacles.clone(),
                publication: real.publication.clone(),
                ..described
            };
        }
        Ok(described)
    }

    fn try_on_empty_table(&self, name: &str, create: &[String], change: &[String]) -> Result<TriedChange, SqlError> {
        let redirected =
            |statements: &[String]| statements.iter().map(|sql| self.temporary.redirect(sql)).collect::<Vec<_>>();
        let tried = self.in_savepoint(|connection| {
            if !self.temporary.is_empty() {
                description::drop_stand_in(connection, name)?;
            }
            description::try_change(connection, name, &redirected(create), &redirected(change))
        });
        tried?.map_err(sql_error)
    }

    fn begin_step(&mut self, step_settings: &[Setting], _foreign_keys: bool) -> Result<(), SqlError> {
        let Some(statement) = settings::statement(step_settings) else { return Ok(()) };
        let mut names: Vec<_> = step_settings.iter().map(|setting| setting.name.clone()).collect();
        names.sort_by_key(|name| name != "role");
        self.change_settings(&names, &statement)
    }

    fn set_local(&mut self, statement: &str) -> Result<(), SqlError> {
        self.change_settings(&DECIDING_SETTINGS.map(str::to_owned), statement)
    }

    fn end_step(&mut self) {
        let _ = self.restore_settings();
        for name in self.batch_tables.drain(..) {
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
        let columns = self.in_savepoint(|connection| connection.describe(&self.as_asked(query)))?.map_err(sql_error)?;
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
        let error = self.planning_error(&self.as_asked(sql)).ok()??;
        let error = error.as_db_error().filter(|error| *error.code() == SqlState::INVALID_DATETIME_FORMAT)?;
        TYPES.iter().find(|(name, _)| error.message().contains(name)).map(|(_, ty)| *ty)
    }

    fn is_complete(&self) -> bool {
        true
    }
}
