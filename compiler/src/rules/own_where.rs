//! `{{ chunk }}` holds every row that the filter picked, not those that some statement's own `WHERE` goes on to pick.

use super::{Hazard, RuleInput};
use crate::base::rule::Rule;

pub fn check(input: &RuleInput) -> Option<Hazard> {
    let accesses = &input.effects.batch_accesses;
    let some_statement_goes_by_chunk =
        accesses.iter().any(|access| access.source_item.is_none() && access.uses_chunk());
    if !some_statement_goes_by_chunk {
        return None;
    }
    let mut changes = input.writes_to_source().filter(|write| write.is_direct() && !write.is_insert());
    let condition = changes.find_map(|write| accesses[write.statement].own_condition)?;
    let hazard = Hazard::new(Rule::OwnWhere, condition, "this condition narrows one statement, but not `{{ chunk }}`")
        .label("the other statements would act on rows that this leaves out")
        .help("move the condition into `filter { … }`");
    Some(hazard)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn the_condition_belongs_in_the_filter() {
        let job = TestJob::new();
        let archive = "INSERT INTO archive SELECT * FROM {{ chunk }}; DELETE FROM orders";
        job.each("orders", &format!("{archive} WHERE cents = 0")).assert_refused(Rule::OwnWhere, "narrows one");
        job.each("orders\nfilter { cents = 0 }", archive).assert_accepted();
    }
}
