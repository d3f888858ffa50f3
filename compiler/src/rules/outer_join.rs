//! The source must not be on the nullable side of a join: rows without a match belong to no key range.

use super::{Hazard, RuleInput};
use crate::base::rule::Rule;

pub fn check(input: &RuleInput) -> Option<Hazard> {
    let span = input.effects.batch_accesses.iter().find_map(|access| access.nullable_source)?;
    let message = format!("the source `{}` is on the side of an outer join that may be NULL", input.source.sql());
    let hazard = Hazard::new(Rule::OuterJoin, span, message)
        .label("rows without a match belong to no chunk")
        .help("make the table whose rows are all kept the `source`, or use an inner join");
    Some(hazard)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn the_source_must_be_the_side_whose_rows_are_kept() {
        let insert =
            "INSERT INTO totals SELECT c.id, o.cents FROM customers c LEFT JOIN orders o ON o.customer_id = c.id";
        TestJob::new().each("orders", insert).assert_saved_for(Rule::OuterJoin, "may be NULL");
        TestJob::new().each("customers", insert).assert_unsaved();
    }
}
