//! What a run needs from a database beyond SQL and transactions. Everything above these traits is the same for SQLite
//! and PostgreSQL, which implement them in `sqlite/` and `postgres/`.

mod change_counter;
mod destination;
mod keys;
mod layout;
pub mod live;
mod schema;
mod settings;
mod side_effects;
mod undo;
mod writers;

use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::catalog::stored::StoredTable;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::online::OnlineChange;
use rowmill_compiler::generate::{KeyedSource, RowSearch};
use rowmill_compiler::job::Job;
use rowmill_compiler::job::pacing::Throttle;
use rowmill_compiler::{Program, Rendered};

pub(crate) use self::change_counter::{ChangeCounter, TableChanges};
pub(crate) use self::destination::{MoveDestination, MovingStep, check_moved_rows, destination_label};
pub(crate) use self::keys::KeyVerifier;
pub(crate) use self::layout::{DiskSpace, FEW_PAGES, SizedPartition, SourceLayout};
use self::live::LiveRuns;
pub(crate) use self::schema::{Fingerprints, SchemaPart, SchemaScope, SchemaWatcher};
pub(crate) use self::settings::SessionSettings;
pub(crate) use self::side_effects::StoredCode;
pub(crate) use self::undo::{HeldTriggers, KeptCopies, NeededCopies, UndoSupport};
pub(crate) use self::writers::{SharedDatabase, Writers};
use crate::base::{Error, Fault};
use crate::db::{Connection, Setup};
use crate::records::steps::StepRecord;
use crate::records::{RecordStore, StepId};

pub trait Engine: RecordStore + LiveRuns + UndoSupport + Send + Sync {
    fn dialect(&self) -> Dialect;

    /// The value of `{{ db_name }}`.
    fn name(&self) -> String;

    /// False for a file that is yet to be made.
    fn exists(&self) -> bool;

    /// The database's own clock.
    fn now(&self) -> Result<String, Fault>;

    /// This database, with the records in which a job is found or is to be stored. `file` is the job's, if it is at hand.
    fn for_job(&self, job: &str, file: Option<&Job>) -> Result<Box<dyn Engine>, Error>;

    fn connect(&self, setup: &Setup) -> Result<Box<dyn Connection>, Fault>;

    fn catalog(&self, setup: &Setup) -> Result<Box<dyn Catalog>, Error>;

    /// How many transactions can write at once, which decides how batches are committed.
    fn writers(&self) -> Writers<'_>;

    /// Refused if the database cannot be written.
    fn check_writable(&self) -> Result<(), Error>;

    /// What gives a job's SQL its meaning, beside the job itself. Refused if one of its own settings cannot be made.
    fn session_settings(&self, rendered: &Rendered) -> Result<SessionSettings, Error>;

    /// Refuses a run that would harm what lies around its tables, or find it changed: archives, replicas and readers.
    fn check_environment(&self, run: &PlannedRun) -> Result<(), Error>;

    /// For a connection that was opened with `setup`.
    fn schema_watcher(&self, setup: &Setup, scope: SchemaScope) -> Box<dyn SchemaWatcher>;

    /// For one connection.
    fn key_verifier(&self) -> Box<dyn KeyVerifier>;

    /// For a step whose connections are opened with `setup`. `undoable_job` is its job, if its copies are to be taken back by an undo.
    fn move_destination(&self, setup: &Setup, step: StepId, undoable_job: Option<&str>) -> Box<dyn MoveDestination>;

    /// Starts to count what the connection's open transaction changes in some tables.
    fn count_changes(
        &self,
        connection: &mut dyn Connection,
        tables: &[String],
    ) -> Result<Box<dyn ChangeCounter>, Fault>;

    /// `search` is the one that finds the step's rows, if it leaves any out.
    fn source_layout(
        &self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        search: Option<&RowSearch>,
    ) -> Result<SourceLayout, Fault>;

    /// How a table is stored, on an engine whose b-trees rowmill builds and empties itself. `name` may be that of an index.
    fn stored_table(&self, _connection: &mut dyn Connection, _name: &str) -> Result<Option<StoredTable>, Fault> {
        Ok(None)
    }

    fn disk_space(&self, connection: &mut dyn Connection, change: &OnlineChange) -> Result<DiskSpace, Fault>;

    /// Keys that lie about so many storage pages apart, found without reading the rows. They need not be sorted, or be
    /// those of rows that exist. Absent if the storage cannot tell.
    fn split_points(
        &self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        partition: Option<&SizedPartition>,
        spacing: Spacing,
    ) -> Result<Option<Vec<Bound>>, Fault>;

    /// What a throttle on the database's own state is waiting for, if anything.
    fn throttle_reason(&self, connection: &mut dyn Connection, throttle: Throttle) -> Result<Option<String>, Fault>;

    /// Adds to a fault what the database's own message leaves out. For that it may do the `work` that has failed again,
    /// and roll it back. `tables` are those that it writes, and `connection` has no open transaction.
    fn explain_fault(
        &self,
        _connection: &mut dyn Connection,
        _tables: &[&str],
        fault: Fault,
        _work: FailedWork,
    ) -> Fault {
        fault
    }

    /// Tells the archive files of a job that it is being forgotten, on an engine that has such files. Gives the steps
    /// whose last batch may stay in both files.
    fn release_archives(&self, _job: &str) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// Removes the files that connections with this setup have left beside the attached ones, if any do.
    fn clean_up_attachments(&self, _setup: &Setup) {}

    /// Gives back the space of the write-ahead log, with what it holds of erased rows, if a client can do that at once.
    fn truncate_log(&self) {}
}

/// A run that is about to start or to carry on.
pub struct PlannedRun<'a> {
    pub rendered: &'a Rendered<'a>,
    pub program: &'a Program,
    /// One for each step of the program.
    pub steps: &'a [StepRecord],
    pub setup: &'a Setup,
}

/// The statements of a transaction that has failed.
pub type FailedWork<'a> = &'a mut dyn FnMut(&mut dyn Connection) -> Result<(), Fault>;

/// From a table's size in pages, how many pages apart to cut it, if it is to be cut by pages at all.
pub type Spacing<'a> = &'a dyn Fn(u64) -> Option<u64>;
