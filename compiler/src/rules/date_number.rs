//! A `date` is text, and SQLite sorts every number before any text: the comparison is the same for all rows.

use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::catalog::{Affinity, Catalog};
use crate::effects::Effects;
use crate::job::Job;
use crate::job::params::Scalar;

pub fn check(job: &Job, catalog: &dyn Catalog, effects: &Effects) -> Option<Diagnostic> {
    // PostgreSQL refuses such a comparison itself.
    effects.comparisons.iter().filter(|_| !job.dialect.is_postgres()).find_map(|comparison| {
        let names = job.dialect.names(job.text.get(comparison.literal.start..comparison.literal.end)?);
        let param =
            job.params.iter().find(|param| param.ty.scalar == Scalar::Date && names.contains(&param.name.value))?;
        let name = &param.name.value;
        if let Some((table, column)) = &comparison.column {
            let declared = matches!(table.column(column)?.affinity, Affinity::Integer | Affinity::Real);
            catalog.holds_numbers(table, column).unwrap_or(declared).then_some(())?;
        }
        let refusal = Rule::DateNumber
            .refuse(comparison.span, format!("this holds numbers, but `{name}` is a date, which is text"));
        let help = format!(
            "convert the date as the column was: `unixepoch({{{{ {name} }}}})` or `julianday({{{{ {name} }}}})`"
        );
        Some(refusal.label("SQLite finds every number less than any text").help(help))
    })
}
