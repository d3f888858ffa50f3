//! A copy of the schema in memory, on which the compiler tries statements and replays DDL.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use rowmill_compiler::base::quote::{ident, string};
use rowmill_compiler::catalog::{Catalog, MAIN, SqlError, Table, TableScan};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::setting::Setting;
use rowmill_compiler::sql::TableName;
use rowmill_compiler::sql::lexer::Kind;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;

use super::connection::SqliteConnection;
use super::handle;
use super::schema::{self, Listed};
use crate::base::{Error, Fault};
use crate::db::params;

pub struct SchemaCopy {
    db: Connection,
    /// The database itself, for the few warnings that go by its data.
    real: RefCell<Option<SqliteConnection>>,
    is_complete: bool,
    tables: OnceCell<Vec<Rc<Table>>>,
    /// What could not be made here, such as a table of a module that only the application has, and why.
    missing: HashMap<String, String>,
    stand_ins: Vec<(String, bool)>,
    settings: Vec<Setting>,
}

fn sql_error(error: rusqlite::Error) -> SqlError {
    let offset =
        if let rusqlite::Error::SqlInputError { offset, .. } = &error { usize::try_from(*offset).ok() } else { None };
    SqlError { message: handle::message(&error), offset }
}

impl SchemaCopy {
    fn new(attached: impl Iterator<Item = impl AsRef<str>>, is_complete: bool) -> Result<Self, Fault> {
        let db = handle::open(Path::new("schema"), "memory", Duration::ZERO)?;
        db.execute_batch(&crate::records::format::first_schema(Dialect::Sqlite))?;
        for name in attached {
            // A name that SQLite keeps for itself is for the compiler to refuse.
            let _ = db.execute_batch(&format!("ATTACH ':memory:' AS {}", ident(name.as_ref())));
        }
        Ok(Self {
            db,
            real: RefCell::default(),
            is_complete,
            tables: OnceCell::new(),
            missing: HashMap::new(),
            stand_ins: Vec::new(),
            settings: Vec::new(),
        })
    }

    /// With no schema at all, so that only the text of a job can be judged.
    pub fn unknown() -> Result<Self, Error> {
        Ok(Self::new(std::iter::empty::<&str>(), false)?)
    }

    /// From DDL such as `.schema` or `.dump` prints. Other statements are passed over.
    pub fn of_script(script: &str, attached: &[(String, String)]) -> Result<Self, Error> {
        let mut copy = Self::new(attached.iter().map(|(name, _)| name), true)?;
        for span in Dialect::Sqlite.statements(script) {
            let first = Dialect::Sqlite.significant(script, span)[0];
            let replayed =
                if first.is_any(&["CREATE", "ALTER", "DROP"]) { copy.replay(span.of(script)) } else { Ok(()) };
            let is_harmless = |message: &String| {
                ["already exists", "reserved for internal use", "no such module", "no such tokenizer"]
                    .iter()
                    .any(|phrase| message.contains(phrase))
            };
            if let Some(message) = replayed.err().filter(|message| !is_harmless(message)) {
                let line = script[..first.span.start].matches('\n').count() + 1;
                return Err(Error::refused(
                    format!("the schema file has an error at line {line}: {message}"),
                    "give it SQLite's DDL, as `sqlite3 DB .schema` prints it",
                ));
            }
        }
        Ok(copy.without_stand_ins()?)
    }

    pub(super) fn of_database(
        real: Option<SqliteConnection>,
        attachments: &[(String, PathBuf)],
    ) -> Result<Self, Error> {
        let mut copy = Self::new(attachments.iter().map(|(name, _)| name), true)?;
        real.iter().try_for_each(|real| copy.copy_from(&real.db, MAIN))?;
        for (name, path) in attachments.iter().filter(|(_, path)| path.exists()) {
            // Opened for writing, so that a journal which a crash left behind is played back.
            let read = handle::open(path, "rw", Duration::from_secs(5)).and_then(|file| copy.copy_from(&file, name));
            read.map_err(|fault| {
                Error::refused(format!("cannot attach {}: {fault}", path.display()), "name a SQLite database")
            })?;
            if let Some(real) = &real {
                let _ =
                    real.db.execute_batch(&format!("ATTACH {} AS {}", string(&handle::uri(path, "ro")), ident(name)));
            }
        }
        copy.real = RefCell::new(real);
        Ok(copy.without_stand_ins()?)
    }

    fn copy_from(&mut self, file: &Connection, schema: &str) -> Result<(), Fault> {
        // Virtual tables come first, and make their own shadow tables.
        let sql = "SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' AND name NOT LIKE 'rowmill\\_%' ESCAPE '\\' \
                   ORDER BY sql NOT LIKE 'CREATE VIRTUAL%', type <> 'table', type = 'trigger', rowid";
        let text = |row: &rusqlite::Row, column| {
            String::from_utf8_lossy(row.get_ref_unwrap(column).as_bytes().unwrap_or_default()).into_owned()
        };
        let objects: Vec<_> =
            file.prepare(sql)?.query_map([], |row| Ok((text(row, 0), text(row, 1))))?.collect::<Result<_, _>>()?;
        if file.prepare("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'")?.exists([])? {
            // This makes the tables of statistics, and leaves them empty.
            self.db.execute_batch(&format!("ANALYZE {}.sqlite_master", ident(schema)))?;
        }
        for (name, mut sql) in objects {
            let kind = Dialect::Sqlite.tokens(&sql).find(|token| token.is_any(&["TABLE", "INDEX", "VIEW", "TRIGGER"]));
            if let Some(end) = kind.filter(|_| schema != MAIN).map(|kind| kind.span.end) {
                sql.insert_str(end, &format!(" {}.", ident(schema)));
            }
            if let Err(message) = self.replay(&sql) {
                self.missing.insert(name, message);
            }
        }
        Ok(())
    }

    /// Runs DDL, with stand-ins for the functions and collations that only the application has.
    fn replay(&mut self, sql: &str) -> Result<(), String> {
        loop {
            let Err(error) = self.db.execute_batch(sql) else { return Ok(()) };
            let message = handle::message(&error);
            let lacking = [("no such function: ", true), ("no such collation sequence: ", false)]
                .into_iter()
                .find_map(|(phrase, is_function)| Some((message.split_once(phrase)?.1.to_owned(), is_function)));
            let Some((name, is_function)) = lacking.filter(|lacking| !self.stand_ins.contains(lacking)) else {
                return Err(message);
            };
            let flags = FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
            let made = if is_function {
                self.db.create_scalar_function(&*name, -1, flags, |_| Ok(0))
            } else {
                self.db.create_collation(&*name, |one, other| one.cmp(other))
            };
            made.map_err(|_| message)?;
            self.stand_ins.push((name, is_function));
        }
    }

    /// A statement that needs one must fail here, as it would on the database.
    fn without_stand_ins(mut self) -> Result<Self, Fault> {
        for (name, is_function) in std::mem::take(&mut self.stand_ins) {
            if is_function { self.db.remove_function(&*name, -1)? } else { self.db.remove_collation(&*name)? }
        }
        Ok(self)
    }

    /// Gives the copy those of the job's settings that bear on what DDL does, or on what compiles.
    fn follow_settings(&self) {
        let _ = self.db.execute_batch("PRAGMA legacy_alter_table = OFF");
        for setting in &self.settings {
            if matches!(setting.name.as_str(), "legacy_alter_table" | "trusted_schema") {
                let _ = self.db.execute_batch(&setting.statement(Dialect::Sqlite));
            }
        }
    }

    fn all(&self) -> &[Rc<Table>] {
        self.tables.get_or_init(|| {
            schema::list(&self.db)
                .unwrap_or_default()
                .iter()
                .filter_map(|listed| schema::table(&self.db, listed).ok())
                .map(Rc::new)
                .collect()
        })
    }

    fn judged(&self, result: rusqlite::Result<()>) -> Result<(), SqlError> {
        let Err(mut error) = result.map_err(sql_error) else { return Ok(()) };
        let table = error.message.strip_prefix("no such table: ").map(|name| name.trim_start_matches("main."));
        if let Some((table, why)) = table.and_then(|table| self.missing.get_key_value(table)) {
            error.message = format!("this needs `{table}`, which rowmill's SQLite cannot open: {why}");
        }
        if !self.is_complete && !error.message.contains("syntax error") && error.message != "incomplete input" {
            Ok(())
        } else {
            Err(error)
        }
    }

    fn ask(&self, sql: &str) -> Option<Vec<rowmill_compiler::base::value::Value>> {
        self.real.borrow_mut().as_mut()?.as_dyn().row(sql, params![]).ok()?
    }
}

impl Catalog for SchemaCopy {
    fn table(&self, name: &TableName) -> Option<Rc<Table>> {
        let is_named = |table: &&Rc<Table>| {
            table.name.eq_ignore_ascii_case(&name.name)
                && name.schema.as_ref().is_none_or(|schema| table.schema.eq_ignore_ascii_case(schema))
        };
        self.all().iter().find(is_named).cloned().or_else(|| {
            // Such as `json_each`, which belongs to no schema.
            let function = Listed {
                schema: String::new(),
                name: name.name.to_lowercase(),
                kind: "virtual".to_owned(),
                without_rowid: false,
                is_strict: false,
            };
            let is_elsewhere = self.all().iter().any(|table| table.name.eq_ignore_ascii_case(&name.name));
            schema::table(&self.db, &function)
                .ok()
                .filter(|table| !is_elsewhere && table.visible_columns().next().is_some())
                .map(Rc::new)
        })
    }

    fn tables(&self) -> Vec<Rc<Table>> {
        self.all()
            .iter()
            .filter(|table| !table.name.starts_with("sqlite_") && !table.name.starts_with("rowmill_"))
            .cloned()
            .collect()
    }

    fn validate(&self, sql: &str) -> Result<(), SqlError> {
        // In backticks a name can never be taken for text, while old triggers and views keep their double quotes.
        let strict = |token: rowmill_compiler::sql::lexer::Token| match token
            .text
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
        {
            Some(name) if token.kind == Kind::Quoted && !name.contains(['"', '`']) => format!("`{name}`"),
            _ => token.text.to_owned(),
        };
        self.judged(self.db.prepare(&Dialect::Sqlite.tokens(sql).map(strict).collect::<String>()).map(drop))
    }

    fn apply(&mut self, ddl: &str) -> Result<(), SqlError> {
        let creates =
            Dialect::Sqlite.tokens(ddl).find(|token| !token.is_blank()).is_some_and(|first| first.is("CREATE"));
        if !["CREATE TEMP TABLE rowmill_", "ANALYZE temp.", "INSERT INTO temp."]
            .iter()
            .any(|ours| ddl.starts_with(ours))
        {
            self.tables.take();
        }
        let allow_strings = |on| self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, on).map(drop);
        let applied = allow_strings(!creates).and_then(|()| self.db.prepare(ddl)?.raw_query().next().map(drop));
        self.judged(allow_strings(true).and(applied))
    }

    fn configure(&mut self, settings: &[Setting]) {
        self.settings = settings.to_vec();
        self.follow_settings();
    }

    fn triggers_recurse(&self) -> bool {
        self.settings.iter().any(|setting| setting.name == "recursive_triggers" && setting.value == "on")
    }

    fn has_legacy_alter_table(&self) -> bool {
        self.db.query_row("PRAGMA legacy_alter_table", [], |row| row.get(0)).unwrap_or(false)
    }

    fn end_step(&mut self) {
        let read = |row: &rusqlite::Row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?));
        let objects = self
            .db
            .prepare("SELECT type, name FROM temp.sqlite_master")
            .and_then(|mut list| list.query_map([], read)?.collect::<Result<Vec<_>, _>>());
        for (kind, name) in objects.unwrap_or_default() {
            let _ = self.db.execute_batch(&format!("DROP {kind} IF EXISTS temp.{}", ident(&name)));
            if !name.starts_with("rowmill_") && !name.starts_with("sqlite_") {
                self.tables.take();
            }
        }
        self.follow_settings();
    }

    fn scans(&self, sql: &str) -> Vec<TableScan> {
        let plan = || {
            let (mut statement, mut lines) = (self.db.prepare(&format!("EXPLAIN QUERY PLAN {sql}"))?, Vec::new());
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                lines.push((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?, row.get::<_, String>(3)?));
            }
            Ok::<_, rusqlite::Error>(lines)
        };
        let lines = plan().unwrap_or_default();
        let scan = |(_, parent, line): &(i64, i64, String)| {
            let (verb, rest) = line.split_once(' ').filter(|(verb, _)| ["SCAN", "SEARCH"].contains(verb))?;
            let label = rest.split(" USING ").next()?.trim_end_matches(" LEFT-JOIN").trim_end_matches(" EXISTS");
            let is_listed = lines.iter().any(|(id, _, line)| id == parent && line.starts_with("LIST SUBQUERY"));
            let is_range = rest.contains('<') || rest.contains('>');
            (verb == "SCAN" || rest.contains("AUTOMATIC") || (is_listed && is_range))
                .then(|| TableScan { label: label.rsplit('.').next().unwrap_or(label).to_owned(), is_listed })
        };
        lines.iter().filter_map(scan).collect()
    }

    fn is_large(&self, table: &Table) -> bool {
        self.ask(&format!("SELECT 1 FROM {} LIMIT 1 OFFSET 10000", table.sql())).is_some()
    }

    fn holds_numbers(&self, table: &Table, column: &str) -> Option<bool> {
        let end = |order: String| {
            format!(
                "SELECT * FROM (SELECT {}.{} AS value FROM {} {order} LIMIT 1000)",
                ident(&table.name),
                ident(column),
                table.sql()
            )
        };
        let last = rowmill_compiler::catalog::key::Key::of_rows(table)
            .map(|key| format!("ORDER BY {}", key.reverse_order_by("")));
        let sql = format!(
            "SELECT max(typeof(value) IN ('integer', 'real')) FROM ({} UNION ALL {}) WHERE value IS NOT NULL",
            end(String::new()),
            end(last.unwrap_or_default())
        );
        Some(self.ask(&sql)?[0].int()? == 1)
    }

    fn is_complete(&self) -> bool {
        self.is_complete
    }
}
