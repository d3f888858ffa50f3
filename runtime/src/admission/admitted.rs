//! A run that may go ahead.

use rowmill_compiler::{Program, Rendered};

use crate::db::Setup;
use crate::engine::Fingerprints;
use crate::records::runs::RunRecord;

pub struct Admitted<'a> {
    pub rendered: Rendered<'a>,
    pub program: Program,
    /// With a record for each step of the program, in the same order.
    pub run: RunRecord,
    /// For every connection that runs the job's SQL.
    pub setup: Setup,
    /// Present if the program has left the job's own DDL untried. It shows the deferred steps as they were at the start.
    pub foreseen: Option<Program>,
    /// As they were just before the program was compiled. See [`Compilation`](super::compile::Compilation).
    pub schemas: Vec<Fingerprints>,
    pub is_resumed: bool,
    /// Whether it goes on without saved rows that have changed, which a new run of the `repeatable` job is to deal with.
    pub leaves_rows_to_next_run: bool,
}

impl Admitted<'_> {
    /// Whether it is a new run, with which the changes that the last one has saved are removed.
    pub fn replaces_saved_changes(&self) -> bool {
        !self.is_resumed && self.run.undoes.is_none()
    }
}
