//! The source on the nullable side of a join: rows without a match belong to no key range.

use super::Facts;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;

pub fn check(facts: &Facts) -> Option<Diagnostic> {
    let span = facts.effects.shapes.iter().flat_map(|shape| &shape.levels).find_map(|level| level.nullable)?;
    let message = format!("the source `{}` is on the side of an outer join that may be NULL", facts.source.sql());
    let help = "make the table whose rows are all kept the `source`, or use an inner join";
    Some(Rule::OuterJoin.refuse(span, message).label("rows without a match belong to no chunk").help(help))
}
