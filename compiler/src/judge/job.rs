//! The judgements that span steps, and so are made once every step has been compiled.

use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::limits;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{Catalog, Index, Table};
use crate::job::render::Rendered;
use crate::program::Step;
use crate::rules::Hazard;
use crate::rules::unordered_steps::{self, StepFootprint};

/// For each step, the first step above it with which it conflicts and has no order. `compiled` has no entry for a step
/// that was refused.
pub(crate) fn unordered_steps(rendered: &Rendered, compiled: &[Option<Step>]) -> Vec<Diagnostic> {
    let footprint = |index: usize| {
        let written = &rendered.steps[index];
        if written.allows(Rule::UnorderedSteps) {
            return None;
        }
        Some(StepFootprint { name: &written.name, footprint: &compiled[index].as_ref()?.footprint })
    };
    let first_conflict = |later: usize| {
        let step = footprint(later)?;
        let is_unordered =
            |earlier: &usize| !rendered.order.precedes(*earlier, later) && !rendered.order.precedes(later, *earlier);
        (0..later).filter(is_unordered).find_map(|earlier| unordered_steps::check(&footprint(earlier)?, &step))
    };
    (0..compiled.len()).filter_map(first_conflict).take(limits::ERRORS).map(Hazard::into_diagnostic).collect()
}

/// Warns of the indexes and triggers that a table had, and that the table which has its name when the job ends lacks.
pub(crate) fn lost_objects(catalog: &dyn Catalog, old: &Table, span: Span) -> Option<Diagnostic> {
    let new = catalog.table(&old.sibling(&old.name))?;
    let mut lost = Vec::new();
    for index in old.indexes.iter().filter(|index| !has_equivalent(&new, index)) {
        lost.push(format!("index `{}` ({})", index.name, listed(&index.depends_on)));
    }
    for trigger in &old.triggers {
        if !new.triggers.iter().any(|kept| kept.name.eq_ignore_ascii_case(&trigger.name)) {
            lost.push(format!("trigger `{}`", trigger.name));
        }
    }
    if lost.is_empty() {
        return None;
    }
    lost.sort();
    let message = format!("the new `{}` lacks what the old one had: {}", old.name, lost.join(", "));
    Some(Diagnostic::warning(message).at(span).help("make them again in this step, after the rename"))
}

/// Whether a table has an index of the same name, or an index or a rowid that does the same work.
fn has_equivalent(table: &Table, old: &Index) -> bool {
    let does_same_work =
        |new: &Index| (new.unique || !old.unique) && old.columns[..old.declared] == new.columns[..new.declared];
    let is_now_rowid = old.declared == 1 && table.integer_key().is_some_and(|key| old.starts_with(&key.name));
    is_now_rowid || table.indexes.iter().any(|new| new.name == old.name || does_same_work(new))
}
