//! The source on the nullable side of a join: rows without a match belong to no key range.

use super::RuleInput;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    let span =
        facts.effects.batch_accesses.iter().flat_map(|shape| &shape.query_blocks).find_map(|level| level.nullable)?;
    let message = format!("the source `{}` is on the side of an outer join that may be NULL", facts.source.sql());
    let help = "make the table whose rows are all kept the `source`, or use an inner join";
    Some(Rule::OuterJoin.refuse(span, message).label("rows without a match belong to no chunk").help(help))
}
