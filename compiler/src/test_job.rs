//! A builder for unit tests: a job over a small schema, compiled against the in-memory catalog.

use crate::analyse::Context;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::catalog::Table;
use crate::catalog::memory::MemoryCatalog;
use crate::dialect::Dialect;
use crate::job::Job;
use crate::job::params::{self, Values};
use crate::{Program, Rendered};

/// The tables that every test has, beside its own.
pub const SHOP: &str = "
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, spent INTEGER);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, cents INTEGER, placed INTEGER NOT NULL);
    CREATE INDEX by_placed ON orders (placed);
    CREATE TABLE archive (id INTEGER PRIMARY KEY, customer_id INTEGER, cents INTEGER, placed INTEGER);
    CREATE TABLE totals (customer_id INTEGER, cents INTEGER);";

pub const DIALECTS: [Dialect; 2] = [Dialect::Sqlite, Dialect::Postgres];

#[derive(Clone)]
pub struct TestJob {
    dialects: Vec<Dialect>,
    ddl: String,
    edits: Vec<TableEdit>,
    clauses: String,
    steps: Vec<String>,
}

#[derive(Clone)]
struct TableEdit {
    table: &'static str,
    apply: fn(&mut Table),
}

impl TestJob {
    /// A job whose assertions must hold in every dialect.
    pub fn new() -> Self {
        let ddl = SHOP.to_owned();
        Self { dialects: DIALECTS.into(), ddl, edits: Vec::new(), clauses: String::new(), steps: Vec::new() }
    }

    pub fn sqlite() -> Self {
        Self::only(Dialect::Sqlite)
    }

    pub fn postgres() -> Self {
        Self::only(Dialect::Postgres)
    }

    pub fn only(dialect: Dialect) -> Self {
        Self { dialects: vec![dialect], ..Self::new() }
    }

    /// Adds to the schema.
    pub fn ddl(mut self, ddl: &str) -> Self {
        self.ddl += &format!("\n{ddl};");
        self
    }

    /// Adds an `AFTER` trigger for each row, in the job's one dialect. `event` is such as `UPDATE OF cents ON orders`.
    pub fn trigger(self, event: &str, body: &str) -> Self {
        let [dialect] = self.dialects[..] else { panic!("a trigger is written in one dialect") };
        self.ddl(&trigger_ddl(dialect, event, body))
    }

    /// Sets what DDL cannot tell the in-memory catalog.
    pub fn edit_table(mut self, table: &'static str, apply: fn(&mut Table)) -> Self {
        self.edits.push(TableEdit { table, apply });
        self
    }

    /// Adds a clause at the top of the job.
    pub fn clause(mut self, clause: &str) -> Self {
        self.clauses += &format!("{clause}\n");
        self
    }

    /// This job with one more step, which is called `s1`, `s2` and so on.
    pub fn step(&self, clauses: &str) -> Self {
        let mut job = self.clone();
        job.steps.push(format!("step s{} {{\n{clauses}\n}}\n", self.steps.len() + 1));
        job
    }

    /// This job with a step that runs statements for each chunk of a source.
    pub fn each(&self, source: &str, statements: &str) -> Self {
        self.step(&format!("source {source}\neach chunk {{ {statements} }}"))
    }

    pub fn once(&self, statements: &str) -> Self {
        self.step(&format!("once {{ {statements} }}"))
    }

    /// Asserts that the job's first error is of this rule, and has these words in its message.
    #[track_caller]
    pub fn assert_refused(&self, rule: Rule, words: &str) {
        for &dialect in &self.dialects {
            let Err(errors) = self.compile(dialect) else { panic!("{dialect:?} accepts the job") };
            assert!(errors[0].rule == Some(rule) && errors[0].message.contains(words), "{dialect:?}: {errors:#?}");
        }
    }

    /// Asserts that the job's last step has such a hazard, which a rewrite removes by saving first. With `catch up`, no
    /// rewrite does that.
    #[track_caller]
    pub fn assert_saved_for(&self, rule: Rule, words: &str) {
        let mut unsaved = self.clone();
        let last = unsaved.steps.last_mut().unwrap();
        last.insert_str(last.len() - "}\n".len(), "catch up\n");
        unsaved.assert_refused(rule, words);
        for program in self.assert_accepted() {
            let saved_keys = program.steps.last().unwrap().chunked().unwrap().saved_keys.as_ref();
            assert!(saved_keys.is_some_and(|saved| saved.saved_by_rewrite().is_some()), "{:?}", program.dialect);
        }
    }

    /// Asserts that the job compiles, and returns its program for each dialect.
    #[track_caller]
    pub fn assert_accepted(&self) -> Vec<Program> {
        let mut programs = Vec::new();
        for &dialect in &self.dialects {
            match self.compile(dialect) {
                Ok(program) => programs.push(program),
                Err(errors) => panic!("{dialect:?}: {errors:#?}"),
            }
        }
        programs
    }

    /// Asserts that the job compiles with no rewrite that saves first.
    #[track_caller]
    pub fn assert_unsaved(&self) {
        for program in self.assert_accepted() {
            let saved_keys = program.steps.last().unwrap().chunked().unwrap().saved_keys.as_ref();
            assert!(saved_keys.is_none_or(|saved| saved.saved_by_rewrite().is_none()), "{:?}", program.dialect);
        }
    }

    /// Calls a test, for each dialect, with the context in which the stages would get the job's first step.
    pub fn with_context(&self, test: impl Fn(&mut Context)) {
        for &dialect in &self.dialects {
            let job = self.parse(dialect);
            test(&mut Context::new(&render(&job), 0, &mut self.catalog(dialect)));
        }
    }

    fn compile(&self, dialect: Dialect) -> Result<Program, Vec<Diagnostic>> {
        crate::compile(&render(&self.parse(dialect)), &mut self.catalog(dialect), &[])
    }

    fn parse(&self, dialect: Dialect) -> Job {
        crate::parse(&format!("job test\n{}{}", self.clauses, self.steps.concat()), dialect).unwrap()
    }

    fn catalog(&self, dialect: Dialect) -> MemoryCatalog {
        let mut catalog = MemoryCatalog::new(dialect, &self.ddl);
        for edit in &self.edits {
            catalog.edit_table(edit.table, edit.apply);
        }
        catalog
    }
}

/// Renders a job with the defaults of its parameters.
fn render(job: &Job) -> Rendered<'_> {
    let values = params::bind(&job.params, &[], &Values::new()).unwrap();
    crate::render(job, values, "db").unwrap()
}

/// The DDL of an `AFTER` trigger for each row, which is called `fire`. `body` is statements with their semicolons.
pub fn trigger_ddl(dialect: Dialect, event: &str, body: &str) -> String {
    match dialect {
        Dialect::Sqlite => format!("CREATE TRIGGER fire AFTER {event} BEGIN {body} END"),
        Dialect::Postgres => format!(
            "CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN NULL; END $$;
             CREATE TRIGGER fire AFTER {event} FOR EACH ROW EXECUTE FUNCTION fire()"
        ),
    }
}
