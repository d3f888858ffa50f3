//! PostgreSQL's statement-level triggers and its rules act once for a statement, so they would act for every batch.

use super::{IN_ONE_GO, RuleInput};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::Via;

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    // The statements of a function or a row trigger run for each row in one go too.
    let mut writes =
        facts.effects.writes.iter().filter(|write| !matches!(write.via, Via::Function(_) | Via::Trigger(_)));
    writes.find_map(|write| {
        let mut routines = write.table.routines.iter().filter(|routine| routine.answers(&write.table, &write.kind));
        let routine = routines.find(|routine| routine.is_per_statement || routine.has_transition_table)?;
        let does =
            if routine.is_per_statement { "acts once for each statement" } else { "sees all the rows of a statement" };
        let refusal = Rule::StatementTrigger
            .refuse(write.span, format!("this statement {}, whose {} {does}", write.describe(), routine.describe()));
        Some(
            refusal
                .label("it would act for every batch")
                .help(format!("if that does no harm, say `allow statement_trigger \"…\"`; else {IN_ONE_GO}")),
        )
    })
}
