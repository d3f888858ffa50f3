//! PostgreSQL's statement-level triggers and its rules act once for a statement, so they would act for every batch.

use super::{Facts, IN_ONE_GO, Rule};
use crate::diagnostic::Diagnostic;

pub fn check(facts: &Facts) -> Option<Diagnostic> {
    facts.effects.writes.iter().find_map(|write| {
        let routine = write
            .table
            .routines
            .iter()
            .find(|routine| routine.is_per_statement && routine.answers(&write.table, &write.kind))?;
        let refusal = Rule::StatementTrigger.refuse(
            write.span,
            format!("this statement {}, whose {} acts once for each statement", write.describe(), routine.describe()),
        );
        Some(
            refusal
                .label("it would act for every batch")
                .help(format!("if that does no harm, say `allow statement_trigger \"…\"`; else {IN_ONE_GO}")),
        )
    })
}
