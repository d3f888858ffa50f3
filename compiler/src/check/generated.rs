//! Has the engine compile the statements that rowmill has made, so that none fails only once the run is under way.

use super::{Checked, Checker};
use crate::diagnostic::Span;
use crate::generate::Rows;
use crate::program::Pass;
use crate::sql::Sql;

impl Checker<'_> {
    /// `span` is where a complaint points.
    pub fn validate_generated(&mut self, pass: &Pass, span: Span) -> Checked<()> {
        let route = &pass.route;
        let scout = pass.scout.iter().map(|scout| route.fill(scout, Rows::Range(&Default::default())));
        scout.into_iter().try_for_each(|text| self.validate(&Sql::generated(route.key.dialect, &text, span)))
    }
}
