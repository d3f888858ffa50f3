//! The seam between a run and a database. Everything above it is the same for SQLite and PostgreSQL.

pub mod live;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{KeyedSource, Move, MovedTable, TempTable};
use rowmill_compiler::job::Job;
use rowmill_compiler::job::pacing::Throttle;
use rowmill_compiler::job::setting::Setting;
use rowmill_compiler::{Program, Rendered};

use crate::base::{Error, Fault, FaultKind};
use crate::engine::live::{Control, Heartbeat, LiveStatus};
use crate::records::chunks;
use crate::records::steps::{StepRecord, StepState};

pub trait Engine: Send + Sync {
    fn dialect(&self) -> Dialect;

    /// The value of `{{ db_name }}`.
    fn name(&self) -> String;

    /// This database, with the records in which a job is found or is to be stored. `file` is the job's, if it is at hand.
    fn for_job(&self, job: &str, file: Option<&Job>) -> Result<Box<dyn Engine>, Error>;

    /// Names the records that this engine uses, where a database can have several sets of them.
    fn records_place(&self) -> &str;

    /// The jobs that have records, in order.
    fn jobs(&self) -> Result<Vec<String>, Error>;

    /// The database's own clock.
    fn now(&self) -> Result<String, Fault>;

    /// What gives a job's SQL its meaning, beside the job itself. Refused if one of its own settings cannot be made.
    fn session(&self, rendered: &Rendered) -> Result<SessionSettings, Error>;

    /// Refuses a run that would harm what lies around its tables, or find it changed: archives, replicas and readers.
    fn check_surroundings(&self, run: &Surroundings) -> Result<(), Error>;

    /// Tells the archives of a job that it is being forgotten. Gives the steps whose last batch may stay in both files.
    fn release_archives(&self, job: &str) -> Result<Vec<String>, Error>;

    /// Removes what the database's log still holds of erased rows, if that can be done at once.
    fn empty_log(&self);

    /// False for a file that is yet to be made.
    fn exists(&self) -> bool;

    fn connect(&self, setup: &Setup) -> Result<Box<dyn Connection>, Fault>;

    fn catalog(&self, setup: &Setup) -> Result<Box<dyn Catalog>, Error>;

    /// Whether several processes can work on one job. Then a batch is claimed before it is prepared.
    fn is_shared(&self) -> bool;

    /// How many more connections there is room for, if there is a limit.
    fn capacity(&self) -> Result<Option<usize>, Fault>;

    /// Refused if the database cannot be written.
    fn check_writable(&self) -> Result<(), Error>;

    /// Announces a run, for as long as the result lives. Refused if the job is live and cannot be shared.
    fn enter(&self, job: &str) -> Result<Box<dyn Heartbeat>, Error>;

    /// What each live process of a job last said.
    fn live(&self, job: &str) -> Result<Vec<LiveStatus>, Fault>;

    /// Changes what a live job's processes are asked to do.
    fn steer(&self, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault>;
}

/// The settings that a run keeps from its first moment to its last.
#[derive(Default)]
pub struct SessionSettings {
    /// See [`RunRecord::settings`](crate::records::runs::RunRecord::settings).
    pub path_and_zone: String,
    /// See [`RunRecord::session`](crate::records::runs::RunRecord::session).
    pub others: String,
    /// Whether the job may give another result under another role. If not, any role may carry it on.
    pub depends_on_role: bool,
    /// The names of all these settings.
    pub names: Vec<String>,
}

impl SessionSettings {
    /// Starts the line of `others` that names the role.
    pub const ROLE: &str = "role in force ";

    /// The lines of `others` that name the role and the application's own settings.
    pub fn of_application(others: &str) -> impl Iterator<Item = &str> {
        let is_own = |line: &&str| line.split_once(" = ").is_some_and(|(name, _)| name.contains('.'));
        others.lines().filter(move |line| line.starts_with(Self::ROLE) || is_own(line))
    }

    /// `others`, as it is to be compared with those of the run that it continues.
    pub fn beside(&self, stored: Option<&String>) -> String {
        let role = |lines: &str| lines.lines().find(|line| line.starts_with(Self::ROLE)).map(str::to_owned);
        match (role(&self.others), stored.and_then(|stored| role(stored))) {
            (Some(now), Some(first)) if !self.depends_on_role => self.others.replacen(&now, &first, 1),
            _ => self.others.clone(),
        }
    }
}

/// A run that is about to start or to carry on.
pub struct Surroundings<'a> {
    pub rendered: &'a Rendered<'a>,
    pub program: &'a Program,
    /// One for each step of the program.
    pub steps: &'a [StepRecord],
    pub setup: &'a Setup,
}

/// For each part of the schema, a value that changes whenever its definition does. A part is named by a schema and a
/// table, or as its engine sees fit.
pub type Fingerprints = BTreeMap<(String, String), String>;

/// The part of [`Fingerprints`] that stands for [`Setup::watched_settings`].
pub fn settings_part() -> (String, String) {
    (String::new(), "settings".to_owned())
}

/// Called just before and just after every commit that writes. An error is taken as the commit's own.
pub type CommitHook = Arc<dyn Fn() -> Result<(), Fault> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Setup {
    pub purpose: Purpose,
    pub foreign_keys: bool,
    /// The job's own.
    pub settings: Vec<Setting>,
    /// The names of the others that must not change under a run.
    pub watched_settings: Vec<String>,
    /// The value of `:now`.
    pub now: String,
    pub attachments: Vec<(String, PathBuf)>,
    /// The attached file that the step moves rows to.
    pub destination: Option<String>,
    /// Ends the statement that is running when it is set. Absent for a connection that runs none of a job's SQL.
    pub interrupt: Option<Arc<AtomicBool>>,
}

impl Setup {
    pub fn of(purpose: Purpose) -> Self {
        Self { purpose, ..Self::default() }
    }

    /// The same, for a connection that only asks about the schema and the records.
    pub fn for_checks(&self) -> Self {
        Self { interrupt: None, ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    /// Statements of any size, which wait some seconds for a lock.
    #[default]
    Whole,
    /// A few short statements that are not worth a wait.
    Brief,
    /// Statements that no transaction can hold.
    OutsideTransaction,
    /// A query that reads much.
    Query,
    /// Short batches, on one of so many connections.
    Batches { workers: usize, reading: ReadLoad },
}

/// What a step's batches do besides writing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadLoad {
    Little,
    Scans,
    Sorts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// May write temporary tables only. It can be nested in a claim, and leaves no lock behind.
    Read,
    Write,
    /// A write to the records of runs, by one process at a time.
    Records,
}

/// The values of a statement's parameters, by name.
pub trait Params {
    fn get(&self, name: &str) -> Option<&Value>;
}

impl Params for KeyRange {
    fn get(&self, name: &str) -> Option<&Value> {
        self.parameter(name)
    }
}

/// `:1`, `:2` and so on.
impl Params for Vec<Value> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.as_slice().get(name[1..].parse::<usize>().ok()?.checked_sub(1)?)
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &Vec::<rowmill_compiler::base::value::Value>::from([$($value.into()),*]) };
}
pub(crate) use params;

/// A result column. PostgreSQL's values are all text, and the type tells how to read them.
#[derive(Clone)]
pub struct ResultColumn {
    pub name: String,
    pub type_name: String,
}

/// Names the batch of a move between files: the step, its last batch that committed, and this one.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub step: i64,
    pub last: i64,
    pub next: i64,
}

/// Names a moved table's destination among the [`StepRecord::types`].
pub fn destination_of(table: &MovedTable) -> String {
    format!("the destination of `{}`", table.from.sql())
}

/// The step that is about to move rows.
pub struct MovingStep<'a> {
    pub job: &'a str,
    pub step: &'a StepRecord,
    /// Whether it allows other databases to use its archive.
    pub may_share: bool,
    pub has_moved_rows: bool,
}

impl<'a> MovingStep<'a> {
    pub fn new(
        connection: &mut dyn Connection,
        job: &'a str,
        step: &'a StepRecord,
        may_share: bool,
    ) -> Result<Self, Fault> {
        let has_moved_rows = step.state == StepState::Started && chunks::totals(connection, step.id)?.0 > 0;
        Ok(Self { job, step, may_share, has_moved_rows })
    }

    /// A destination that goes missing halfway takes rows with it. One that an amendment adds has had none.
    pub fn check_may_make(&self, table: &MovedTable) -> Result<(), Fault> {
        let was_there = self.step.types.is_empty() || self.step.types.contains_key(&destination_of(table));
        if !(self.has_moved_rows && was_there) {
            return Ok(());
        }
        Err(FaultKind::Fatal.fault(format!(
            "the destination `{}` is gone, with the rows that were moved there (put it back; or make it again yourself, to go on without them)",
            table.to.sql()
        )))
    }
}

/// From a table's size in pages, how many pages apart to cut it, if it is to be cut by pages at all.
pub type Spacing<'a> = &'a dyn Fn(u64) -> Option<u64>;

pub trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// Runs a statement, and hands over its rows for as long as `row` says so. Gives the rows changed directly.
    fn each(&mut self, sql: &str, params: &dyn Params, row: &mut dyn FnMut(&[Value]) -> bool) -> Result<u64, Fault>;

    /// Runs some statements in turn for each set of values.
    fn repeat(&mut self, statements: &[String], values: &mut dyn Iterator<Item = &dyn Params>) -> Result<u64, Fault>;

    fn insert(&mut self, table: &str, rows: &[Vec<Value>]) -> Result<(), Fault>;

    fn headings(&mut self, query: &str) -> Result<Vec<ResultColumn>, Fault>;

    fn has_table(&mut self, name: &str) -> Result<bool, Fault>;

    /// Adds what is particular to the engine to records that have just been made, or are about to be migrated.
    fn complete_records(&mut self) -> Result<(), Fault>;

    /// Tells roles that may not read the records which jobs are in them.
    fn announce_jobs(&mut self, jobs: &[String]) -> Result<(), Fault>;

    /// Makes a table in which a step keeps values of its source. Only those who run the job may read it.
    fn create_step_table(&mut self, name: &str, definitions: &str) -> Result<(), Fault>;

    /// Of all the schema, or at least of all that bears on some `tables`. A table that is missing has an empty one.
    fn fingerprints(&mut self, tables: Option<&[String]>) -> Result<Fingerprints, Fault>;

    /// Whether values come as text in formats that lose nothing, and are the same in every session.
    fn has_exact_output(&mut self) -> Result<bool, Fault>;

    /// Has queries give their rows, and other statements compute, in those formats. Gives the choice that held before.
    fn use_exact_output(&mut self, is_exact: bool) -> bool;

    fn begin(&mut self, access: Access) -> Result<(), Fault>;

    /// Fails, and does not commit, if the transaction has already ended by itself.
    fn commit(&mut self) -> Result<(), Fault>;

    fn rollback(&mut self);

    /// Whether the open transaction may stay idle for long, from its next statement on. If not, a server takes this
    /// process for dead, and frees its locks.
    fn allow_silence(&mut self, is_allowed: bool);

    /// Statements fail as `TooLong` once this much time has passed.
    fn limit(&mut self, time: Option<Duration>) -> Result<(), Fault>;

    /// The `hold` of a step that names none. With `can_give_way`, its batches have a [`limit`](Self::limit) and may
    /// be given up at any moment.
    fn usual_hold(&self, _can_give_way: bool) -> Duration {
        crate::pace::pacer::USUAL_HOLD
    }

    /// Whether a reader keeps writers waiting, so that reads must be as short as batches.
    fn readers_block(&self) -> bool;

    /// Takes one of a step's places for this transaction, so that its degree holds across hosts.
    fn take_slot(&mut self, step: i64, degree: usize) -> Result<bool, Fault>;

    /// Makes a temporary table empty, for this transaction.
    fn scratch(&mut self, table: &TempTable) -> Result<(), Fault>;

    /// Tells the planner that a temporary table has been filled.
    fn filled(&mut self, table: &str) -> Result<(), Fault>;

    /// Keys that lie about so many storage pages apart, found without reading the rows. They need not be
    /// sorted, or be those of rows that exist. Absent if the storage cannot tell.
    fn split_points(&mut self, keyed: &KeyedSource, spacing: Spacing) -> Result<Option<Vec<Bound>>, Fault>;

    /// What it will take to see that a source's keys still name the same rows, with `near` as the checkpoint.
    /// Absent if that is as it was when the step started.
    fn witness(&mut self, keyed: &KeyedSource, near: Option<&Bound>, is_first: bool) -> Result<Option<String>, Fault>;

    /// Fails if the source has been renumbered or rebuilt since it was witnessed.
    fn vouch(&mut self, keyed: &KeyedSource, witness: &str) -> Result<(), Fault>;

    /// What a throttle on the database's own state is waiting for, if anything.
    fn pressure(&mut self, throttle: Throttle) -> Result<Option<String>, Fault>;

    /// Makes the destinations that are missing, no more readable than their sources.
    fn open_move(&mut self, action: &Move, moving: &MovingStep) -> Result<(), Fault>;

    /// Copies and deletes the rows of the batch table, and gives their number.
    fn move_rows(&mut self, action: &Move, ticket: Ticket) -> Result<u64, Fault>;

    /// Takes back the copies of a batch whose deletes never committed. With `is_over`, the step has no more.
    fn settle_move(&mut self, step: i64, last: i64, is_over: bool) -> Result<(), Fault>;

    /// Readies a build of an index outside a transaction, and says whether one that was cut short had in fact ended.
    fn recover_index(&mut self, name: &str, table: &str) -> Result<bool, Fault>;

    /// Starts to count the changes of this transaction to some tables, by whatever way they come.
    fn watch(&mut self, tables: &[String]) -> Result<(), Fault>;

    /// For each table that has changed, its name and the rows inserted, updated and deleted.
    fn tally(&mut self) -> Result<Vec<Vec<Value>>, Fault>;
}

impl dyn Connection + '_ {
    pub fn execute(&mut self, sql: &str, params: &dyn Params) -> Result<u64, Fault> {
        self.each(sql, params, &mut |_| true)
    }

    pub fn rows(&mut self, sql: &str, params: &dyn Params) -> Result<Vec<Vec<Value>>, Fault> {
        self.first_rows(sql, params, usize::MAX)
    }

    pub fn row(&mut self, sql: &str, params: &dyn Params) -> Result<Option<Vec<Value>>, Fault> {
        Ok(self.first_rows(sql, params, 1)?.pop())
    }

    pub fn first_rows(&mut self, sql: &str, params: &dyn Params, most: usize) -> Result<Vec<Vec<Value>>, Fault> {
        let mut rows = Vec::new();
        self.each(sql, params, &mut |row| {
            rows.push(row.to_vec());
            rows.len() < most
        })?;
        Ok(rows)
    }

    /// The first value of a query as a count; 0 for none.
    pub fn count(&mut self, sql: &str, params: &dyn Params) -> Result<u64, Fault> {
        Ok(self.row(sql, params)?.and_then(|row| row[0].int()).unwrap_or_default() as u64)
    }

    /// For reads whose values rowmill keeps or passes on: bounds, digests and a pipe's rows.
    pub fn exactly<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.use_exact_output(true);
        let result = read(self);
        self.use_exact_output(before);
        result
    }

    /// Reads a place in a key's order.
    pub fn bound(&mut self, sql: &str, params: &dyn Params) -> Result<Option<Bound>, Fault> {
        Ok(self.exactly(|connection| connection.row(sql, params))?.map(Bound))
    }

    /// Commits what `work` did if it succeeds, and else rolls it back.
    pub fn within<T, E: From<Fault>>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.begin(access)?;
        let result = work(self).and_then(|value| Ok(self.commit().map(|()| value)?));
        if result.is_err() {
            self.rollback();
        }
        result
    }
}

/// A row that the destination ignores, or that a trigger keeps in the source, must never be counted as moved.
pub(crate) fn check_move(table: &MovedTable, copied: u64, deleted: u64) -> Result<(), Fault> {
    if copied == deleted {
        return Ok(());
    }
    let (from, to) = (table.from.sql(), table.to.sql());
    Err(FaultKind::Data.fault(format!("`{to}` took {copied} rows and `{from}` gave up {deleted}, so none were moved; look for a trigger that ignores rows")))
}
