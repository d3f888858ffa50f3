//! Steps with no order between them may run side by side, so neither may write what the other uses.

use super::Hazard;
use crate::base::rule::Rule;
use crate::base::span::Spanned;
use crate::effects::Footprint;

/// A step, as far as its order matters.
pub struct StepFootprint<'a> {
    pub name: &'a Spanned<String>,
    pub footprint: &'a Footprint,
}

/// Checks two steps of which neither waits for the other. `earlier` stands above `later` in the job file.
pub fn check(earlier: &StepFootprint, later: &StepFootprint) -> Option<Hazard> {
    let steps = format!("steps `{}` and `{}`", earlier.name.value, later.name.value);
    let in_either_order = |find: for<'a> fn(&'a Footprint, &Footprint) -> Option<&'a String>| {
        find(earlier.footprint, later.footprint).or_else(|| find(later.footprint, earlier.footprint))
    };
    let message = if let Some(table) = in_either_order(shared_table) {
        format!("{steps} both use `{table}`, one of them writes it, and neither waits for the other")
    } else {
        let code = in_either_order(opaque_code)?;
        format!("{steps} do not wait for each other, and rowmill cannot see which tables {code} uses")
    };
    let hazard = Hazard::new(Rule::UnorderedSteps, later.name.span, message)
        .label("the result would depend on timing")
        .help(format!("add `{}` to this step's `after`", earlier.name.value));
    Some(hazard)
}

/// A table that one step writes, and whose rows the other uses.
fn shared_table<'a>(writer: &'a Footprint, other: &Footprint) -> Option<&'a String> {
    let overlap = |written: &str, used: &str| {
        written.eq_ignore_ascii_case(used) || writer.is_below(written, used) || other.is_below(used, written)
    };
    let used_tables = || other.reads.keys().chain(other.writes.keys());
    writer.writes.keys().find(|written| used_tables().any(|used| overlap(written, used)))
}

/// Code of one step's that cannot be read, and might meet what the other does.
fn opaque_code<'a>(step: &'a Footprint, other: &Footprint) -> Option<&'a String> {
    let other_writes = !other.writes.is_empty() || other.writes_anything.is_some();
    if other_writes {
        step.writes_anything.as_ref().or(step.reads_anything.as_ref())
    } else if other.reads.is_empty() {
        None
    } else {
        step.writes_anything.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn a_step_must_wait_for_one_that_writes_what_it_reads() {
        let job = TestJob::new().once("DELETE FROM totals").each("orders", "DELETE FROM orders");
        let read = |after, table| job.step(&format!("after {after}\ncheck {{ SELECT id FROM {table} }}"));
        read("s1", "orders").assert_refused(Rule::UnorderedSteps, "steps `s2` and `s3` both use");
        read("s2", "orders").assert_accepted();
        read("s1", "archive").assert_accepted();
    }
}
