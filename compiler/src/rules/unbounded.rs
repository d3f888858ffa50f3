//! A statement with nothing to bound would run whole in every batch.

use super::{Hazard, RuleInput};
use crate::base::rule::Rule;

pub fn check(input: &RuleInput) -> Option<Hazard> {
    let access = input.effects.batch_accesses.iter().find(|access| !access.reaches_batch() && !access.uses_chunk())?;
    let message =
        format!("this statement has `{}` neither as its target nor in its outermost FROM", input.source.sql());
    let help = format!(
        "pick the source's rows with `filter {{ … }}` and tie it to them, \
         as in `WHERE … IN (SELECT {} FROM {{{{ chunk }}}})`; or move it to a `once` step",
        input.row_key.columns("")
    );
    Some(Hazard::new(Rule::Unbounded, access.head, message).label("it would run whole in every batch").help(help))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn a_statement_must_name_the_source_or_the_chunk() {
        let job = TestJob::new();
        job.each("orders", "DELETE FROM archive WHERE id IN (SELECT id FROM orders)")
            .assert_saved_for(Rule::Unbounded, "neither as its target");
        job.each("orders", "DELETE FROM archive WHERE id IN (SELECT id FROM {{ chunk }})").assert_unsaved();
    }
}
