//! PostgreSQL's statement-level triggers and its rules act once for a statement, so they would act for every batch.

use super::hazard::USE_ONCE;
use super::{Hazard, RuleInput};
use crate::base::rule::Rule;
use crate::effects::Write;

pub fn check(input: &RuleInput) -> Option<Hazard> {
    // The statements of a function or a row trigger run for each row in a single statement too.
    input.effects.writes.iter().filter(|write| !write.via.is_trigger_or_function()).find_map(check_write)
}

fn check_write(write: &Write) -> Option<Hazard> {
    let mut fired = write.table.routines.iter().filter(|routine| write.kind.fires(routine, &write.table));
    let routine = fired.find(|routine| routine.is_per_statement || routine.has_transition_table)?;
    let behaviour =
        if routine.is_per_statement { "acts once for each statement" } else { "sees all the rows of a statement" };
    let message = format!("this statement {}, whose {} {behaviour}", write.describe(), routine.describe());
    let hazard = Hazard::new(Rule::StatementTrigger, write.span, message)
        .label("it would act for every batch")
        .help(format!("if that does no harm, say `allow statement_trigger \"…\"`; else {USE_ONCE}"));
    Some(hazard)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::{DIALECTS, TestJob};

    #[test]
    fn only_a_statement_that_fires_the_trigger_is_refused() {
        let job = TestJob::postgres()
            .ddl("CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$")
            .ddl("CREATE TRIGGER note AFTER DELETE ON orders FOR EACH STATEMENT EXECUTE FUNCTION note()");
        job.each("orders", "DELETE FROM orders").assert_refused(Rule::StatementTrigger, "once for each statement");
        job.each("orders", "UPDATE orders SET cents = 0").assert_accepted();
    }

    #[test]
    fn a_row_trigger_is_accepted() {
        for dialect in DIALECTS {
            let job = TestJob::only(dialect).trigger("DELETE ON orders", "INSERT INTO totals VALUES (OLD.id, 0);");
            job.each("orders", "DELETE FROM orders").assert_accepted();
        }
    }
}
