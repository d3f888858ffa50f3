//! How each engine gets a step's changes into its logs, and keeps triggers from firing while they are put back.

use std::collections::HashSet;

use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::undo::{Capture, Undo};

use crate::base::Fault;
use crate::db::Connection;
use crate::records::StepId;
use crate::records::undo::{Entries, SavedBatch};

pub trait UndoSupport {
    /// Makes what all the connections of a step need beside its logs, unless that is there. Says whether it has changed the
    /// schema.
    fn install_capture(
        &self,
        _connection: &mut dyn Connection,
        _job: &str,
        _step: StepId,
        _capture: &Capture,
    ) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Makes what one connection needs. It has no open transaction.
    fn attach_capture(&self, _connection: &mut dyn Connection, _capture: &Capture) -> Result<(), Fault> {
        Ok(())
    }

    /// At the start of a transaction. What it gives goes to [`end_capture`](Self::end_capture).
    fn begin_capture(
        &self,
        connection: &mut dyn Connection,
        job: &str,
        step: StepId,
        capture: &Capture,
    ) -> Result<Vec<i64>, Fault>;

    /// After the transaction's last change. Gives the range of its entries in each log.
    fn end_capture(
        &self,
        connection: &mut dyn Connection,
        capture: &Capture,
        begun: &[i64],
    ) -> Result<Vec<Entries>, Fault>;

    /// For the rest of the open transaction.
    fn hold_triggers_off(&self, connection: &mut dyn Connection, undo: &Undo) -> Result<HeldTriggers, Fault>;

    /// Removes a batch's copies from another file, in a commit of that file's own, which may be repeated.
    fn remove_copies(
        &self,
        _connection: &mut dyn Connection,
        _batch: &SavedBatch,
        _needed: NeededCopies,
    ) -> Result<KeptCopies, Fault> {
        Ok(KeptCopies::default())
    }
}

#[derive(Default)]
pub struct HeldTriggers {
    /// Whether foreign keys no longer lock the rows that they refer to.
    pub has_keys_off: bool,
    /// They must run before the commit.
    pub turn_on: Vec<String>,
}

/// Gives the digests, over some columns, of the rows that have not gone back, and so still need their copies.
pub type NeededCopies<'a> = &'a dyn Fn(&mut dyn Connection, &[String]) -> Result<HashSet<i64>, Fault>;

#[derive(Default)]
pub struct KeptCopies {
    /// See [`SavedBatch::copies`].
    pub copies: Option<String>,
    /// The key of each in its file, with a message.
    pub reasons: Vec<(Bound, String)>,
}
