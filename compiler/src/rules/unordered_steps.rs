//! Steps with no order between them may run side by side, so neither may write what the other uses.

use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Spanned;
use crate::effects::Footprint;

pub fn check(earlier: (&str, &Footprint), later: (&Spanned<String>, &Footprint)) -> Option<Diagnostic> {
    let steps = format!("steps `{}` and `{}`", earlier.0, later.0.value);
    let message = match shared(earlier.1, later.1).or_else(|| shared(later.1, earlier.1)) {
        Some(table) => format!("{steps} both use `{table}`, one of them writes it, and neither waits for the other"),
        None => {
            let code = unknown(earlier.1, later.1).or_else(|| unknown(later.1, earlier.1))?;
            format!("{steps} do not wait for each other, and rowmill cannot see which tables {code} uses")
        }
    };
    let refusal = Rule::UnorderedSteps.refuse(later.0.span, message).label("the result would depend on timing");
    Some(refusal.help(format!("add `{}` to this step's `after`", earlier.0)))
}

/// A table that one step writes, and whose rows the other uses.
fn shared<'a>(writer: &'a Footprint, other: &Footprint) -> Option<&'a String> {
    let overlap = |written: &str, used: &str| {
        written.eq_ignore_ascii_case(used) || writer.is_below(written, used) || other.is_below(used, written)
    };
    writer
        .writes
        .keys()
        .find(|written| other.reads.keys().chain(other.writes.keys()).any(|used| overlap(written, used)))
}

/// Code of one step's that cannot be read, and might meet what the other does.
fn unknown<'a>(step: &'a Footprint, other: &Footprint) -> Option<&'a String> {
    let other_writes = !other.writes.is_empty() || other.writes_anything.is_some();
    if other_writes {
        step.writes_anything.as_ref().or(step.reads_anything.as_ref())
    } else if other.reads.is_empty() {
        None
    } else {
        step.writes_anything.as_ref()
    }
}
