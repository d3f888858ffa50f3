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
    /// As it was just before the program was compiled.
    pub schema: Fingerprints,
    pub is_resumed: bool,
}
