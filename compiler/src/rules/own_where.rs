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
