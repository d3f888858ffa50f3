//! Steps with no order between them may run side by side, so neither may write what the other uses.

use super::Rule;
use crate::diagnostic::{Diagnostic, Spanned};
use crate::program::Footprint;

pub fn check(earlier: (&str, &Footprint), later: (&Spanned<String>, &Footprint)) -> Option<Diagnostic> {
    let shared = |writer: &Footprint, other: &Footprint| {
        writer
            .writes
            .keys()
            .find(|table| other.reads.keys().chain(other.writes.keys()).any(|used| used.eq_ignore_ascii_case(table)))
            .cloned()
    };
    let table = shared(earlier.1, later.1).or_else(|| shared(later.1, earlier.1))?;
    let message = format!(
        "steps `{}` and `{}` both use `{table}`, one of them writes it, and neither waits for the other",
        earlier.0, later.0.value
    );
    let refusal = Rule::UnorderedSteps.refuse(later.0.span, message).label("the result would depend on timing");
    Some(refusal.help(format!("add `{}` to this step's `after`", earlier.0)))
}
