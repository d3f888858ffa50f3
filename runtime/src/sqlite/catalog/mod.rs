//! A copy of the schema in memory, on which the compiler tries statements and replays DDL. Nothing here writes to the
//! user's tables.

mod extension_functions;
mod objects;
mod placeholder;
mod query_plan;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use rowmill_compiler::base::quote::{ident, string};
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Key;
use rowmill_compiler::catalog::stored::StoredTable;
use rowmill_compiler::catalog::{Catalog, MAIN, SqlError, Table, TableScan};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::Attachment;
use rowmill_compiler::job::setting::Setting;
use rowmill_compiler::sql::TableName;
use rowmill_compiler::sql::lexer::{Token, TokenKind};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Row};

use self::extension_functions::ExtensionFunctions;
use self::objects::SchemaObject;
use self::placeholder::Placeholder;
use super::connection::SqliteConnection;
use super::handle::{self, extensions};
use super::{online, schema};
use crate::base::{Error, Fault};
use crate::db::params;

/// The errors that a correct schema file can give: it lists what SQLite makes itself, and may use the application's
/// own modules.
const HARMLESS_ERRORS: [&str; 4] =
    ["already exists", "reserved for internal use", "no such module", "no such tokenizer"];

/// How rowmill's statements on its own temporary tables start. They change none of the user's tables.
const OWN_STATEMENTS: [&str; 3] = ["CREATE TEMP TABLE rowmill_", "ANALYZE temp.", "INSERT INTO temp."];

pub struct SchemaCopy {
    db: Connection,
    /// The database itself, for the few warnings that depend on its rows.
    database: RefCell<Option<SqliteConnection>>,
    is_complete: bool,
    /// The tables as last read. It is emptied whenever DDL may have changed them.
    tables: OnceCell<Tables>,
    extension_functions: ExtensionFunctions,
    /// What could not be made here, such as a table of a module that only the application has, and why.
    missing: HashMap<String, String>,
    placeholders: Vec<Placeholder>,
    settings: Vec<Setting>,
    step_settings: Vec<Setting>,
}

struct Tables {
    /// In the order in which SQLite looks for a bare name.
    all: Vec<Rc<Table>>,
    /// By their names in lower case.
    by_name: HashMap<String, Vec<Rc<Table>>>,
}

impl SchemaCopy {
    fn new(attached: impl Iterator<Item = impl AsRef<str>>, is_complete: bool) -> Result<Self, Fault> {
        let db = handle::open(Path::new("schema"), "memory", Duration::ZERO)?;
        objects::set_page_size(&db, MAIN)?;
        db.execute_batch(&crate::records::format::first_schema(Dialect::Sqlite))?;
        for name in attached {
            // A name that SQLite keeps for itself is for the compiler to refuse.
            if db.execute_batch(&format!("ATTACH ':memory:' AS {}", ident(name.as_ref()))).is_ok() {
                objects::set_page_size(&db, name.as_ref())?;
            }
        }
        let extension_functions = if extensions::names().is_empty() {
            ExtensionFunctions::default()
        } else {
            ExtensionFunctions::read(&db, &Connection::open_in_memory()?)?
        };
        Ok(Self {
            db,
            extension_functions,
            database: RefCell::default(),
            is_complete,
            tables: OnceCell::new(),
            missing: HashMap::new(),
            placeholders: Vec::new(),
            settings: Vec::new(),
            step_settings: Vec::new(),
        })
    }

    /// A catalog with no schema at all, so that only the text of a job can be judged.
    pub fn unknown() -> Result<Self, Error> {
        Ok(Self::new(std::iter::empty::<&str>(), false)?)
    }

    /// A catalog from DDL such as `.schema` or `.dump` prints. Other statements are skipped.
    pub fn of_script(script: &str, attached: &[Attachment]) -> Result<Self, Error> {
        if script.contains("-- PostgreSQL database dump") {
            return Err(Error::refused(
                "--schema takes SQLite's DDL, and this is from pg_dump",
                "load it into an empty database with psql, and name that with --db",
            ));
        }
        let mut copy = Self::new(attached.iter().map(|attached| &attached.name), true)?;
        for span in Dialect::Sqlite.statements(script) {
            let first = Dialect::Sqlite.significant(script, span)[0];
            if first.is_any(&["CREATE", "ALTER", "DROP"])
                && let Err(message) = copy.replay(span.of(script))
                && !HARMLESS_ERRORS.iter().any(|phrase| message.contains(phrase))
            {
                let line = script[..first.span.start].matches('\n').count() + 1;
                return Err(Error::refused(
                    format!("the schema file has an error at line {line}: {message}"),
                    "give it SQLite's DDL, as `sqlite3 DB .schema` prints it; load PostgreSQL's into an empty database, and name that with --db",
                ));
            }
        }
        Ok(copy.without_placeholders()?)
    }

    pub(super) fn of_database(
        database: Option<SqliteConnection>,
        attachments: &[Attachment<PathBuf>],
    ) -> Result<Self, Error> {
        let mut copy = Self::new(attachments.iter().map(|attached| &attached.name), true)?;
        if let Some(database) = &database {
            copy.copy_from(&database.db, MAIN)?;
        }
        for Attachment { name, path } in attachments.iter().filter(|attached| attached.path.exists()) {
            // A name that SQLite keeps for itself is for the compiler to refuse.
            if [MAIN, "temp"].iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
                continue;
            }
            // It is opened for writing, so that a journal which a crash left behind is rolled back.
            let read = handle::open(path, "rw", Duration::from_secs(5)).and_then(|file| copy.copy_from(&file, name));
            read.map_err(|fault| {
                Error::refused(format!("cannot attach {}: {fault}", path.display()), "name a SQLite database")
            })?;
            if let Some(database) = &database {
                let _ = database.db.execute_batch(&format!(
                    "ATTACH {} AS {}",
                    string(&handle::uri(path, "ro")),
                    ident(name)
                ));
            }
        }
        copy.database = RefCell::new(database);
        Ok(copy.without_placeholders()?)
    }

    /// Makes the objects of a file again, under the name `schema`.
    fn copy_from(&mut self, file: &Connection, schema: &str) -> Result<(), Fault> {
        if file.prepare("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'")?.exists([])? {
            // This makes the tables of statistics, and leaves them empty.
            self.db.execute_batch(&format!("ANALYZE {}.sqlite_master", ident(schema)))?;
        }
        let mut others = Vec::new();
        for object in SchemaObject::all_of(file)? {
            let Some(create) = object.create_virtual_table(schema) else {
                others.push(object);
                continue;
            };
            if let Err(message) = self.replay(&create) {
                self.missing.insert(object.name, message);
            }
        }
        Ok(objects::add(&mut self.db, schema, &others)?)
    }

    /// Runs DDL, with placeholders for the functions and collations that only the application has.
    fn replay(&mut self, sql: &str) -> Result<(), String> {
        while let Err(error) = self.db.execute_batch(sql) {
            let message = handle::message(&error);
            match Placeholder::for_error(&message) {
                Some(placeholder) if !self.placeholders.contains(&placeholder) => {
                    placeholder.create(&self.db).map_err(|_| message)?;
                    self.placeholders.push(placeholder);
                }
                _ => return Err(message),
            }
        }
        Ok(())
    }

    /// A statement of the job that needs one must fail here, as it would on the database.
    fn without_placeholders(mut self) -> Result<Self, Fault> {
        for placeholder in self.placeholders.drain(..) {
            placeholder.remove(&self.db)?;
        }
        Ok(self)
    }

    /// Gives the copy those of the job's settings that affect what DDL does, or on what compiles.
    fn apply_settings(&self) {
        let _ = self.db.execute_batch("PRAGMA legacy_alter_table = OFF; PRAGMA trusted_schema = ON");
        for setting in self.settings.iter().chain(&self.step_settings) {
            if matches!(setting.name.as_str(), "legacy_alter_table" | "trusted_schema") {
                let _ = self.db.execute_batch(&setting.statement(Dialect::Sqlite));
            }
        }
    }

    /// The pragma would do nothing inside an attempt.
    fn enforce_foreign_keys(&self, is_on: bool) {
        let _ = self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, is_on);
    }

    fn read_tables(&self) -> &Tables {
        self.tables.get_or_init(|| {
            let all: Vec<_> = schema::tables(&self.db).into_iter().map(Rc::new).collect();
            let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
            for table in &all {
                by_name.entry(table.name.to_ascii_lowercase()).or_default().push(table.clone());
            }
            Tables { all, by_name }
        })
    }

    /// What the compiler is told of a statement. With no schema, only an error of syntax counts.
    fn compiler_result(&self, result: rusqlite::Result<()>) -> Result<(), SqlError> {
        let Err(error) = result else { return Ok(()) };
        let message = self.explain_missing_table(handle::message(&error));
        let is_syntax_error = message.contains("syntax error") || message == "incomplete input";
        if !self.is_complete && !is_syntax_error {
            return Ok(());
        }
        let offset = match error {
            rusqlite::Error::SqlInputError { offset, .. } => usize::try_from(offset).ok(),
            _ => None,
        };
        Err(SqlError { message, offset })
    }

    /// Replaces "no such table" with the reason, if the database has the table and this copy could not make it.
    fn explain_missing_table(&self, message: String) -> String {
        let table = message.strip_prefix("no such table: ").map(|name| name.trim_start_matches("main."));
        match table.and_then(|table| self.missing.get_key_value(table)) {
            Some((table, why)) => format!("this needs `{table}`, which rowmill's SQLite cannot open: {why}"),
            None => message,
        }
    }

    /// In a new object, text in double quotes must be a name. Other DDL reads the old objects again, and they may use
    /// double quotes for strings.
    fn run_ddl(&self, ddl: &str) -> rusqlite::Result<()> {
        let first = Dialect::Sqlite.tokens(ddl).find(|token| !token.is_blank());
        let is_create = first.is_some_and(|first| first.is("CREATE"));
        self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, !is_create)?;
        // A run has foreign keys off while it drops a table that any refer to.
        let has_foreign_keys = self.db.db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY)?;
        self.enforce_foreign_keys(has_foreign_keys && !first.is_some_and(|first| first.is("DROP")));
        let result = self.db.prepare(ddl).and_then(|mut statement| statement.raw_query().next().map(drop));
        self.enforce_foreign_keys(has_foreign_keys);
        self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, true)?;
        result
    }

    fn temporary_objects(&self) -> rusqlite::Result<Vec<TemporaryObject>> {
        let read = |row: &Row| Ok(TemporaryObject { kind: row.get("type")?, name: row.get("name")? });
        self.db.prepare("SELECT type, name FROM temp.sqlite_master")?.query_map([], read)?.collect()
    }

    /// The first row of a query on the database itself. Absent if there is none, no database, or an error.
    fn query_database(&self, sql: &str) -> Option<Vec<Value>> {
        self.database.borrow_mut().as_mut()?.as_dyn().row(sql, params![]).ok()?
    }
}

impl Catalog for SchemaCopy {
    fn table(&self, name: &TableName) -> Option<Rc<Table>> {
        let Some(namesakes) = self.read_tables().by_name.get(&name.name.to_ascii_lowercase()) else {
            return schema::table_function(&self.db, &name.name).map(Rc::new);
        };
        let is_in_schema =
            |table: &Table| name.schema.as_ref().is_none_or(|schema| table.schema.eq_ignore_ascii_case(schema));
        namesakes.iter().find(|table| is_in_schema(table)).cloned()
    }

    fn tables(&self) -> Vec<Rc<Table>> {
        self.read_tables().all.iter().filter(|table| !is_internal(&table.name)).cloned().collect()
    }

    fn validate(&self, sql: &str) -> Result<(), SqlError> {
        let strict: String = Dialect::Sqlite.tokens(sql).map(with_backticks).collect();
        self.compiler_result(self.db.prepare(&strict).map(drop))
    }

    fn apply(&mut self, ddl: &str) -> Result<(), SqlError> {
        if !OWN_STATEMENTS.iter().any(|start| ddl.starts_with(start)) {
            self.tables.take();
        }
        self.compiler_result(self.run_ddl(ddl))
    }

    fn begin_attempt(&mut self) {
        // This and the statements that end it cannot fail on a database in memory.
        let _ = self.db.execute_batch("SAVEPOINT attempt");
    }

    fn end_attempt(&mut self, is_kept: bool) {
        if !is_kept {
            self.tables.take();
            let _ = self.db.execute_batch("ROLLBACK TO attempt");
        }
        let _ = self.db.execute_batch("RELEASE attempt");
    }

    fn restore(&mut self, ddl: &str) -> Result<(), SqlError> {
        self.tables.take();
        self.compiler_result(self.db.prepare(ddl).and_then(|mut statement| statement.raw_query().next().map(drop)))
    }

    fn stored_table(&self, name: &str) -> Option<StoredTable> {
        let json: String = self.db.query_row(online::STORED_TABLE, [name], |row| row.get(0)).ok()?;
        online::parse_stored_table(&json).ok()
    }

    fn configure(&mut self, settings: &[Setting]) {
        self.settings = settings.to_vec();
        self.apply_settings();
    }

    fn begin_step(&mut self, settings: &[Setting], foreign_keys: bool) -> Result<(), SqlError> {
        self.enforce_foreign_keys(foreign_keys);
        self.step_settings = settings.to_vec();
        self.apply_settings();
        Ok(())
    }

    fn triggers_recurse(&self) -> bool {
        let mut settings = self.settings.iter().chain(&self.step_settings);
        settings.rfind(|setting| setting.name == "recursive_triggers").is_some_and(|setting| setting.value == "on")
    }

    fn has_legacy_alter_table(&self) -> bool {
        self.db.query_row("PRAGMA legacy_alter_table", [], |row| row.get(0)).unwrap_or(false)
    }

    fn end_step(&mut self) {
        for TemporaryObject { kind, name } in self.temporary_objects().unwrap_or_default() {
            let _ = self.db.execute_batch(&format!("DROP {kind} IF EXISTS temp.{}", ident(&name)));
            if !is_internal(&name) {
                self.tables.take();
            }
        }
        self.step_settings.clear();
        self.enforce_foreign_keys(true);
        self.apply_settings();
    }

    fn scans(&self, sql: &str) -> Vec<TableScan> {
        query_plan::scans(&self.db, sql)
    }

    fn is_large(&self, table: &Table) -> bool {
        self.query_database(&format!("SELECT 1 FROM {} LIMIT 1 OFFSET 10000", table.sql())).is_some()
    }

    /// The sample is the first and the last thousand rows.
    fn holds_numbers(&self, table: &Table, column: &str) -> Option<bool> {
        let values = format!("SELECT {}.{} AS value FROM {}", ident(&table.name), ident(column), table.sql());
        let backwards = Key::of_rows(table).map(|key| format!("ORDER BY {}", key.reverse_order_by("")));
        let first = format!("SELECT * FROM ({values} LIMIT 1000)");
        let last = format!("SELECT * FROM ({values} {} LIMIT 1000)", backwards.unwrap_or_default());
        let sql = format!(
            "SELECT max(typeof(value) IN ('integer', 'real')) FROM ({first} UNION ALL {last}) WHERE value IS NOT NULL"
        );
        Some(self.query_database(&sql)?[0].int()? == 1)
    }

    fn is_aggregate(&self, function: &str) -> bool {
        self.extension_functions.aggregates.contains(function)
    }

    fn is_volatile_extension(&self, function: &str) -> bool {
        self.extension_functions.volatile.contains(function)
    }

    fn is_complete(&self) -> bool {
        self.is_complete
    }
}

/// A row of `temp.sqlite_master`.
struct TemporaryObject {
    /// `table`, `index`, `view` or `trigger`.
    kind: String,
    name: String,
}

/// Whether an object is SQLite's or rowmill's own.
fn is_internal(name: &str) -> bool {
    name.starts_with("sqlite_") || name.starts_with("rowmill_")
}

/// A token, with backticks in place of double quotes. In backticks a name can never be taken for a string, while old
/// triggers and views keep their double quotes.
fn with_backticks(token: Token) -> String {
    match token.text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(name) if token.kind == TokenKind::Quoted && !name.contains(['"', '`']) => format!("`{name}`"),
        _ => token.text.to_owned(),
    }
}
