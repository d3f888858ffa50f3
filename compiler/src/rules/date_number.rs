//! A `date` is text, and SQLite sorts every number before any text: the comparison is the same for all rows.

use super::Hazard;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{Affinity, Catalog};
use crate::effects::{Effects, Operand};
use crate::job::{Job, Scalar};

pub fn check(job: &Job, catalog: &dyn Catalog, effects: &Effects) -> Option<Hazard> {
    // Such an engine refuses the comparison itself.
    if job.dialect.enforces_column_types() {
        return None;
    }
    effects.comparisons.iter().find_map(|comparison| {
        let name = date_parameter(job, comparison.literal)?;
        if !is_number(catalog, &comparison.operand) {
            return None;
        }
        let message = format!("this holds numbers, but `{name}` is a date, which is text");
        let help = format!(
            "convert the date as the column was: `unixepoch({{{{ {name} }}}})` or `julianday({{{{ {name} }}}})`"
        );
        let label = "SQLite finds every number less than any text";
        Some(Hazard::new(Rule::DateNumber, comparison.operand_span, message).label(label).help(help))
    })
}

/// The name of the parameter of type `date` that a part of the job file uses.
fn date_parameter(job: &Job, part: Span) -> Option<&str> {
    let names = job.dialect.names(job.text.get(part.start..part.end)?);
    let param = job.params.iter().find(|param| param.ty.scalar == Scalar::Date && names.contains(&param.name.value))?;
    Some(&param.name.value)
}

/// A column is judged by a sample of its values, or failing that by its declared type.
fn is_number(catalog: &dyn Catalog, operand: &Operand) -> bool {
    let Operand::Column(column) = operand else { return true };
    let Some(definition) = column.table.column(&column.name) else { return false };
    let is_declared_numeric = matches!(definition.affinity, Affinity::Integer | Affinity::Real);
    catalog.holds_numbers(&column.table, &column.name).unwrap_or(is_declared_numeric)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn a_date_must_be_converted_before_it_meets_a_number() {
        let delete = |job: TestJob, condition| {
            job.clause("param day: date = \"2024-01-01\"")
                .each("orders", &format!("DELETE FROM orders WHERE {condition}"))
        };
        delete(TestJob::sqlite(), "placed < {{ day }}").assert_refused(Rule::DateNumber, "`day` is a date");
        delete(TestJob::sqlite(), "placed < unixepoch({{ day }})").assert_accepted();
        // The server would refuse this one, which the in-memory catalog does not.
        delete(TestJob::postgres(), "placed < {{ day }}").assert_accepted();
    }
}
