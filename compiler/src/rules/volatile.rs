//! A value that one statement computes once would be computed anew by every batch.

use super::{Facts, Rule};
use crate::diagnostic::Diagnostic;

pub fn check(facts: &Facts) -> Option<Diagnostic> {
    let refusal = Rule::Volatile.refuse(*facts.effects.volatile.first()?, "this has one value for a whole statement");
    let help =
        "to pick rows at random use `filter once { … }`; else save the value to a table in an earlier `once` step";
    Some(refusal.label("each batch would get another").help(help))
}
