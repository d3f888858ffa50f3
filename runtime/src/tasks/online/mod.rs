//! The task that takes an online change from its copy, if it has one, to its end.
//!
//! ```text
//! evict what has changed -> build -> catch up -> compare -> catch up -> switch -> clean up
//! ```
//!
//! Only the switch is recorded as done. Each round goes through the other stages again, which is quick where there is
//! nothing left to do. The comparison is always made in full, since anything may have happened between two rounds.

mod batches;
mod builds;
mod catch_up;
mod comparison;
mod index_tree;
pub(super) mod job_indexes;
mod set_up;
mod switch;

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::generate::online::{Build, OnlineChange, TableCopy};

pub(super) use self::batches::PacedBatches;
use self::batches::report_phase;
use self::catch_up::CatchUp;
use self::comparison::Comparison;
use self::index_tree::TreeBuilder;
pub use self::set_up::set_up;
use super::runner::TaskRunner;
use crate::base::{Event, Fault, FaultKind, OnlinePhase};
use crate::context::{AttemptOutcome, StartedStep, StepConnection, TaskOutcome};
use crate::db::Access;
use crate::records::{chunks, steps};
use crate::steps::online::removal;

/// After so many comparisons that have found rows which differ, rowmill gives up.
const MOST_FAILED_COMPARISONS: u32 = 3;

pub struct OnlineRunner<'a> {
    /// Absent if an earlier round has made the switch.
    change: Option<&'a OnlineChange>,
    started: &'a StartedStep,
    stage: Stage<'a>,
    phase: Option<OnlinePhase>,
    catch_up: CatchUp,
    /// Whether this task has evicted the changed rows from the copy, so that a duplicate in it is a real one.
    has_evicted: bool,
    failed_comparisons: u32,
    switch_attempts: usize,
}

enum Stage<'a> {
    Evict,
    /// The position among the change's builds, and how far that has come if it is a b-tree.
    Build(usize, Option<TreeBuilder<'a>>),
    CatchUpForComparison,
    Compare(Comparison),
    CatchUpForSwitch,
    Switch,
    CleanUp(PacedBatches),
}

impl<'a> OnlineRunner<'a> {
    pub fn new(change: Option<&'a OnlineChange>, started: &'a StartedStep) -> Self {
        let phase = started.record.phase;
        let stage = match (change, phase) {
            (None, _) => Stage::CleanUp(PacedBatches::new()),
            (_, Some(OnlinePhase::Copying)) => Stage::Evict,
            _ => Stage::Build(0, None),
        };
        Self {
            change,
            started,
            stage,
            phase,
            catch_up: CatchUp::new(),
            has_evicted: false,
            failed_comparisons: 0,
            switch_attempts: 0,
        }
    }

    fn enter(&mut self, connection: &mut StepConnection, phase: OnlinePhase) -> Result<(), Fault> {
        if self.phase != Some(phase) {
            report_phase(connection, phase)?;
            self.phase = Some(phase);
        }
        Ok(())
    }

    fn advance(
        &mut self,
        connection: &mut StepConnection<'a>,
        change: &'a OnlineChange,
    ) -> Result<AttemptOutcome, Fault> {
        match (&mut self.stage, &change.copy) {
            (Stage::Evict, Some(copy)) => {
                if self.catch_up.evict(connection, &copy.log)? {
                    self.has_evicted = true;
                    self.stage = Stage::Build(0, None);
                }
            }
            (Stage::Build(position, _), _) => {
                let position = *position;
                self.build(connection, change, position)?;
            }
            (Stage::CatchUpForComparison, Some(copy)) => {
                self.enter(connection, OnlinePhase::CatchingUp)?;
                match self.catch_up.advance(connection, &copy.log) {
                    Ok(false) => {}
                    // A clash may be with a row that only the comparison can find.
                    Ok(true) | Err(Fault { kind: FaultKind::Data, .. }) => {
                        self.stage = Stage::Compare(Comparison::new())
                    }
                    Err(fault) => return Err(fault),
                }
            }
            (Stage::Compare(_), Some(copy)) => self.compare(connection, copy)?,
            (Stage::CatchUpForSwitch, Some(copy)) => {
                self.enter(connection, OnlinePhase::CatchingUp)?;
                if self.catch_up.advance(connection, &copy.log)? {
                    self.stage = Stage::Switch;
                }
            }
            (Stage::Switch, Some(_)) if connection.run.request.options.postpone_swap => {
                self.enter(connection, OnlinePhase::ReadyToSwap)?;
                return Ok(AttemptOutcome::End(TaskOutcome::Postponed));
            }
            _ => self.switch(connection, change)?,
        }
        Ok(AttemptOutcome::Continue)
    }

    fn build(
        &mut self,
        connection: &mut StepConnection<'a>,
        change: &'a OnlineChange,
        position: usize,
    ) -> Result<(), Fault> {
        let Some(build) = change.builds.get(position) else {
            self.stage = if change.copy.is_some() { Stage::CatchUpForComparison } else { Stage::Switch };
            return Ok(());
        };
        let validates = matches!(build, Build::Scan(_)) && change.copy.is_none();
        self.enter(connection, if validates { OnlinePhase::Validating } else { OnlinePhase::Indexing })?;
        let is_done = match (build, &mut self.stage) {
            (Build::Tree(tree, log), Stage::Build(_, builder)) => {
                // What it has of a copy that has since lost rows is of no use.
                builder
                    .get_or_insert_with(|| TreeBuilder::new(tree, log.as_deref(), self.has_evicted))
                    .advance(connection)
            }
            _ => builds::run(connection, build).map(|()| true),
        };
        match is_done {
            Ok(false) => {}
            Ok(true) => self.stage = Stage::Build(position + 1, None),
            // The application may have mended the row since.
            Err(fault) if fault.kind == FaultKind::Data && change.copy.is_some() && !self.has_evicted => {
                self.stage = Stage::Evict
            }
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    fn compare(&mut self, connection: &mut StepConnection<'a>, copy: &TableCopy) -> Result<(), Fault> {
        self.enter(connection, OnlinePhase::Comparing)?;
        let Stage::Compare(comparison) = &self.stage else { return Ok(()) };
        let mismatches = comparison.run(connection, &copy.mapping)?;
        if mismatches == 0 || copy.mapping.reads_other_tables {
            self.stage = Stage::CatchUpForSwitch;
            return Ok(());
        }
        let table = copy.mapping.keyed.table.sql();
        let message = format!("the comparison found that {mismatches} rows of `{table}` differ from their copies");
        self.failed_comparisons += 1;
        if self.failed_comparisons == MOST_FAILED_COMPARISONS {
            return Err(FaultKind::Fatal.fault(format!(
                "{message}, {MOST_FAILED_COMPARISONS} times in a row; something writes to one of the two without firing \
                 triggers, as SQLite's incremental blob I/O does, and must be stopped until the swap"
            )));
        }
        connection.run.emit(Event::warning(Diagnostic::warning(message).help("they are copied and compared again")));
        self.stage = Stage::CatchUpForComparison;
        Ok(())
    }

    fn switch(&mut self, connection: &mut StepConnection<'a>, change: &OnlineChange) -> Result<(), Fault> {
        // Whatever keeps this attempt from getting through, the log grows meanwhile.
        self.stage = if change.copy.is_some() { Stage::CatchUpForSwitch } else { Stage::Switch };
        self.switch_attempts += 1;
        if switch::attempt(connection, change, self.catch_up.size(), self.switch_attempts)? {
            self.stage = Stage::CleanUp(PacedBatches::new());
            self.phase = Some(OnlinePhase::CleaningUp);
        }
        Ok(())
    }
}

impl<'a> TaskRunner<'a> for OnlineRunner<'a> {
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault> {
        let batches = match (&mut self.stage, self.change) {
            (Stage::CleanUp(batches), _) => batches,
            (_, Some(change)) => {
                return self.advance(connection, change).map_err(|fault| set_up::root_cause(connection, change, fault));
            }
            (_, None) => unreachable!("with no change, it starts by cleaning up"),
        };
        if !switch::clean_up(connection, batches)? {
            return Ok(AttemptOutcome::Continue);
        }
        let id = connection.step.id;
        let rows = if self.started.record.kind.is_chunked() {
            Some(chunks::totals(connection.sql(), id)?.changed)
        } else {
            None
        };
        let seconds = self.started.since.elapsed().as_secs_f64();
        connection.run.emit(Event::StepDone { step: connection.step.step.name.clone(), rows, left_alone: 0, seconds });
        Ok(AttemptOutcome::End(TaskOutcome::Done))
    }

    /// The connection goes with its temporary tables, and the server may have lost commits.
    fn note_retry(&mut self, _fault: &Fault) {
        if !matches!(self.stage, Stage::Evict | Stage::CleanUp(_)) {
            self.stage = Stage::Build(0, None);
            self.has_evicted = false;
        }
    }

    /// An index or a constraint that the rows do not fit must not go on binding the application. A rebuild binds nobody, and
    /// keeps its copy for the next run.
    fn record_failure(&mut self, connection: &mut StepConnection<'a>, fault: &Fault) -> Result<(), Fault> {
        let is_preparing =
            self.change.is_some_and(|change| change.copy.is_none()) && !matches!(self.stage, Stage::CleanUp(_));
        let id = connection.step.id;
        if is_preparing && fault.kind == FaultKind::Data {
            removal::discard(connection.run.engine, id)?;
            connection.sql().in_transaction(Access::Write, |connection| steps::reset(connection, id))?;
        }
        Ok(())
    }
}
