//! The other file of a move: whether it is the right one, and how it is kept level with its source. See `ledger.rs`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::base::quote::ident;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Key;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{Move, MovedTable};
use rowmill_compiler::sql::TableName;
use rusqlite::{Transaction, TransactionBehavior};

use super::files::{self, FileId};
use super::ledger::{self, Entry};
use super::transfer::{self, Copies};
use super::{handle, settings};
use crate::base::{Error, Fault, FaultKind};
use crate::db::{CommitHook, Connection, Setup};
use crate::engine::MovingStep;
use crate::records;
use crate::records::steps::{self, StepRecord, StepState};

pub struct Archive {
    /// As the job attaches it.
    pub name: String,
    path: PathBuf,
    source: PathBuf,
    pragmas: Vec<String>,
    patience: Duration,
    hook: Option<CommitHook>,
    /// The connection, and the file that had the path when it was opened.
    opened: Option<(rusqlite::Connection, FileId)>,
}

/// Whether rowmill has moved rows into a file.
pub fn is_archive(path: &Path) -> bool {
    let has_ledger = |db: rusqlite::Connection| {
        [ledger::TABLE, ledger::FORMAT_1_TABLE].iter().any(|table| ledger::has_table(&db, table).unwrap_or_default())
    };
    handle::open(path, "rw", settings::patience(Default::default())).is_ok_and(has_ledger)
}

impl Archive {
    pub fn new(name: &str, path: &Path, source: &Path, setup: &Setup, hook: Option<CommitHook>) -> Self {
        let mut pragmas = settings::of_job(setup);
        pragmas.push(settings::DURABLE.to_owned());
        Self {
            name: name.to_owned(),
            path: path.to_owned(),
            source: source.to_owned(),
            pragmas,
            patience: settings::patience(setup.purpose),
            hook,
            opened: None,
        }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// A connection to the file that has the path now.
    pub fn db(&mut self) -> Result<&rusqlite::Connection, Fault> {
        let Some(file) = FileId::of(&self.path) else {
            self.opened = None;
            return Err(as_fault(self.not_the_same("is gone")));
        };
        let opened = match self.opened.take() {
            Some(opened) if opened.1 == file => opened,
            replaced => {
                drop(replaced);
                let db = handle::open(&self.path, "rw", self.patience)?;
                self.pragmas.iter().try_for_each(|pragma| db.execute_batch(pragma))?;
                (db, file)
            }
        };
        Ok(&self.opened.insert(opened).0)
    }

    /// Commits what `work` did if it succeeds. It fails too if the file has lost its name meanwhile, since the rows
    /// may then be in a file that nobody can open.
    pub fn write<T>(&mut self, work: impl FnOnce(&rusqlite::Connection) -> Result<T, Fault>) -> Result<T, Fault> {
        let hook = self.hook.clone();
        let transaction = Transaction::new_unchecked(self.db()?, TransactionBehavior::Immediate)?;
        let value = work(&transaction)?;
        hook.iter().try_for_each(|hook| hook())?;
        transaction.commit()?;
        hook.iter().try_for_each(|hook| hook())?;
        if self.opened.as_ref().map(|(_, file)| *file) != FileId::of(&self.path) {
            return Err(FaultKind::Transient.fault(format!("{} has been moved or replaced", self.path.display())));
        }
        Ok(value)
    }

    /// Says why a step may not move rows here, if there is a reason. It changes nothing.
    pub fn check(
        &mut self,
        source: &mut dyn Connection,
        action: &Move,
        moving: &MovingStep,
    ) -> Result<Option<Diagnostic>, Fault> {
        let step = moving.step;
        let has_moved_rows = moving.has_moved_rows;
        if !self.exists() {
            return Ok(has_moved_rows.then(|| self.not_the_same("is gone")));
        }
        // Read before the source's records, which another job writes before it has an entry.
        let entries = ledger::entries(self.db()?)?;
        for entry in entries.iter().filter(|entry| entry.step != step.id) {
            if let Some(refusal) = self.check_other(source, entry, moving.may_share)? {
                return Ok(Some(refusal));
            }
        }
        let has_forgotten_runs = entries.iter().any(|entry| entry.is_forgotten && !self.is_of_other_file(entry));
        let is_new = entries.iter().all(|entry| entry.step != step.id);
        if has_forgotten_runs && is_new && self.shares_last_row(source, &action.tables[0])? {
            return Ok(Some(self.restored_source(moving.job)));
        }
        Ok(match entries.iter().find(|entry| entry.step == step.id) {
            Some(entry) if self.is_of_other_file(entry) && !(moving.may_share && entry.ticket == step.ticket) => {
                Some(self.shared(entry))
            }
            Some(entry) if !entry.fits(step.ticket) => Some(self.out_of_step()),
            None if has_moved_rows && !self.fits_format_1(source, action, step)? => {
                Some(self.not_the_same("is not the file that this run has moved rows to"))
            }
            _ => None,
        })
    }

    fn check_other(
        &self,
        source: &mut dyn Connection,
        entry: &Entry,
        may_share: bool,
    ) -> Result<Option<Diagnostic>, Fault> {
        if self.is_of_other_file(entry) {
            return Ok((!may_share).then(|| self.shared(entry)));
        }
        if entry.is_forgotten || entry.ticket == 0 || steps::exists(source, entry.step)? {
            return Ok(None);
        }
        if files::resolve(&entry.source, &self.path) != self.source {
            return Ok((!may_share).then(|| self.shared(entry)));
        }
        Ok(Some(self.restored_source(&entry.job)))
    }

    /// Says so if the archive has gone back to before a move that its source has finished. One with no entry of this
    /// source is a new file, and earlier moves are in the one that it has replaced.
    pub fn check_finished_moves(&mut self, source: &mut dyn Connection) -> Result<Option<Diagnostic>, Error> {
        let Some(format) = records::format(source)?.filter(|_| self.exists()) else { return Ok(None) };
        // Read before the ledger, which commits first.
        let mut moves = steps::moves_to_files(source, format)?;
        let path = files::absolute(&self.path);
        moves.retain(|step| step.archive.as_ref().is_some_and(|way| files::resolve(way, &self.source) == path));
        let entries = ledger::entries(self.db()?).map_err(Fault::from)?;
        let entry_of = |step: &StepRecord| entries.iter().find(|entry| entry.step == step.id);
        let Some(newest) = moves.iter().rposition(|step| entry_of(step).is_some()) else { return Ok(None) };
        let is_lost = |step: &&StepRecord| {
            step.state == StepState::Done && entry_of(step).is_none_or(|entry| entry.ticket != step.ticket)
        };
        Ok(moves[newest..].iter().find(is_lost).map(|step| {
            let (archive, name) = (self.path.display(), &step.name);
            let message = format!("{archive} is not from the same moment as the database, whose step `{name}` has moved rows to it");
            let help = format!(
                "put the newest archive back; or, to go on without the rows that it lacks, run DELETE FROM {} in this one",
                ledger::TABLE
            );
            Diagnostic::error(message).help(help)
        }))
    }

    /// Whether the source has the very row that was archived last. Once a job is forgotten, only that shows a restore.
    fn shares_last_row(&mut self, source: &mut dyn Connection, table: &MovedTable) -> Result<bool, Fault> {
        let (db, key) = (self.db()?, table.from.primary_key());
        let Some(order) = Key::of_rows(&table.to).filter(|_| !key.is_empty()) else { return Ok(false) };
        let key: Vec<_> = key.iter().map(|column| ident(column)).collect();
        let digest = Dialect::Sqlite.digest(&table.columns);
        let last = format!(
            "SELECT {digest}, {} FROM {} ORDER BY {} LIMIT 1",
            key.join(", "),
            ident(&table.to.name),
            order.reverse_order_by("")
        );
        // Either table may be yet to be made.
        let read =
            |row: &rusqlite::Row| Ok((0..=key.len()).map(|place| handle::own(row.get_ref_unwrap(place))).collect());
        let Ok::<Vec<Value>, _>(values) = db.query_row(&last, [], read) else { return Ok(false) };
        let terms: String =
            (2..).zip(&key).map(|(number, column): (usize, _)| format!(" AND {column} = :{number}")).collect();
        let same = format!("SELECT 1 FROM {} WHERE {digest} = :1{terms}", table.from.sql());
        Ok(source.row(&same, &values).is_ok_and(|row| row.is_some()))
    }

    fn restored_source(&self, job: &str) -> Diagnostic {
        let message = format!(
            "{} holds rows that job `{job}` moved out of this database, which has no record of that: \
             it has been restored or replaced, and its rows would be archived twice",
            self.path.display()
        );
        let help = format!(
            "restore the archive from the same moment, or move it away to start a new one; \
             if no row would be archived twice, run DELETE FROM {} in the archive",
            ledger::TABLE
        );
        Diagnostic::error(message).help(help)
    }

    /// A source that is no longer there has been moved or renamed, and may be this one.
    fn is_of_other_file(&self, entry: &Entry) -> bool {
        let named = files::resolve(&entry.source, &self.path);
        named != self.source && named.exists()
    }

    /// Format 1 did not say which batch came before the archive's last, and kept nothing once that was taken back.
    fn fits_format_1(&mut self, source: &mut dyn Connection, action: &Move, step: &StepRecord) -> Result<bool, Fault> {
        let (db, table) = (self.db()?, &action.tables[0].to.name);
        if step.archive.is_some() || !ledger::has_table(db, table)? {
            return Ok(false);
        }
        match ledger::format_1_entry(db, step.id)? {
            Some((ticket, _)) if ticket == step.ticket => Ok(true),
            Some((_, copies)) => transfer::is_still_in_source(source, &copies),
            None => Ok(db.prepare(&format!("SELECT 1 FROM {}", ident(table)))?.exists([])?),
        }
    }

    fn shared(&self, entry: &Entry) -> Diagnostic {
        let other = files::resolve(&entry.source, &self.path);
        shared(format!("{} is the archive of another database, {}", self.path.display(), other.display()))
    }

    fn not_the_same(&self, what: &str) -> Diagnostic {
        Diagnostic::error(format!("the archive {} {what}", self.path.display())).help(
            "put it back, or the job file beside it; or run `rowmill forget --force`, and a new run starts a new archive",
        )
    }

    fn out_of_step(&self) -> Diagnostic {
        let message = format!(
            "the archive {} and the database are from different moments of this run: one has been restored, \
             so rows would be lost or archived twice",
            self.path.display()
        );
        Diagnostic::error(message).help(
            "restore both from the same moment; or see that each row is in just one of them, and run `rowmill forget --force`",
        )
    }

    /// Takes from the file the permissions that its source does not give.
    pub fn restrict(&self) -> Result<(), Diagnostic> {
        if !self.exists() {
            return Ok(());
        }
        files::restrict_like(&self.path, &self.source).map_err(|error| {
            let archive = self.path.display();
            let message = format!("{archive} is more readable than the database, and cannot be changed: {error}");
            let help = format!("have its owner run chmod go-rwx {archive}; or say `allow wider_access \"reason\"`");
            Rule::WiderAccess.error(message).help(help)
        })
    }

    /// Makes the file and the tables that are missing, and enters the step in the ledger. Gives the way to the file
    /// from its source.
    pub fn open(&mut self, source: &mut dyn Connection, action: &Move, moving: &MovingStep) -> Result<String, Fault> {
        if let Some(refusal) = self.check(source, action, moving)? {
            return Err(as_fault(refusal));
        }
        if !self.exists() {
            files::open_like(&self.path, &self.source)
                .map_err(|error| FaultKind::Transient.fault(format!("cannot make {}: {error}", self.path.display())))?;
        }
        let way_back = files::relative(&self.source, &self.path);
        self.write(|db| {
            for table in &action.tables {
                if !ledger::has_table(db, &table.to.name)? {
                    moving.check_may_make(table)?;
                    let statements = MovedTable::create(&table.from, &TableName::bare(&table.to.name));
                    statements.iter().try_for_each(|sql| db.execute_batch(sql))?;
                }
            }
            Ok(ledger::enter(db, moving.step.id, moving.job, &way_back, moving.step.ticket)?)
        })?;
        // Another database may have entered itself since the first look.
        match self.check(source, action, moving)? {
            Some(refusal) => Err(as_fault(refusal)),
            None => Ok(files::relative(&self.path, &self.source)),
        }
    }

    /// Takes back a batch that the source never committed, and fails if the two files differ by more. With `is_over`,
    /// the keys of the last batch are dropped too. The caller holds the source's write lock.
    pub fn settle(&mut self, step: i64, committed: i64, is_over: bool) -> Result<(), Fault> {
        let entry = match ledger::entry(self.db()?, step)? {
            Some(entry) if entry.fits(committed) => entry,
            Some(_) => return Err(as_fault(self.out_of_step())),
            None => return Err(as_fault(self.not_the_same("is not the file that this run has moved rows to"))),
        };
        if entry.ticket == committed {
            return if is_over { self.write(|db| Ok(ledger::level(db, step, committed)?)) } else { Ok(()) };
        }
        // Taking a copy back must not cascade to one that stays.
        self.db()?.execute_batch("PRAGMA foreign_keys = OFF")?;
        let settled = self.write(|db| {
            let batch: Vec<Copies> = transfer::read_batch(&ledger::copies(db, step)?)?;
            batch.iter().rev().try_for_each(|copies| copies.take_back(db))?;
            Ok(ledger::level(db, step, committed)?)
        });
        // The next connection has the job's own setting again.
        self.opened = None;
        settled
    }

    /// Notes that a job's steps are leaving the source's records. The caller holds the source's write lock.
    pub fn release(&mut self, job: &str, step: &StepRecord) -> Result<(), Fault> {
        let mut entries = ledger::entries(self.db()?)?;
        entries.retain(|entry| entry.job == job && !entry.is_forgotten && !self.is_of_other_file(entry));
        if entries.iter().any(|entry| entry.step == step.id && entry.fits(step.ticket)) {
            self.settle(step.id, step.ticket, false)?;
        }
        // Those of a run that a restore has taken from the records go too.
        entries.retain(|entry| entry.step == step.id || files::resolve(&entry.source, &self.path) == self.source);
        if entries.is_empty() {
            return Ok(());
        }
        self.write(|db| Ok(entries.iter().try_for_each(|entry| ledger::forget(db, entry.step))?))
    }
}

/// The refusal of an archive that several databases would write.
pub fn shared(message: String) -> Diagnostic {
    let help = "give each its own: put `{{ db_name }}` into the path if their names differ, or else a parameter that each command sets; or say `allow shared_archive \"reason\"` in the step";
    Rule::SharedArchive.error(message).help(help)
}

fn as_fault(refusal: Diagnostic) -> Fault {
    FaultKind::Fatal.fault(format!("{} ({})", refusal.message, refusal.help.unwrap_or_default()))
}
