//! Operators that need all rows at once would see one batch at a time.

use super::{IN_ONE_GO, RuleInput};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::QueryBlock;

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    facts.effects.batch_accesses.iter().flat_map(|shape| &shape.query_blocks).find_map(|level| {
        let Some((span, operator)) = level.operators.first() else { return misordered(facts, level) };
        let help = match *operator {
            "`LIMIT` or `OFFSET`" => "pick the rows with `filter once { KEY IN (SELECT … LIMIT …) }`".to_owned(),
            "`DISTINCT`" => "write it as `GROUP BY`, which rowmill can split and merge".to_owned(),
            "a set operator" => format!("give each side of a `UNION ALL` a step of its own, or {IN_ONE_GO}"),
            "`GROUP BY`" | "an aggregate" => format!(
                "make an `INSERT … SELECT` that groups the source the only statement of its step, or {IN_ONE_GO}"
            ),
            _ => IN_ONE_GO.to_owned(),
        };
        let refusal = Rule::WholeResult.refuse(*span, format!("{operator} needs all rows at once"));
        Some(refusal.label("it would see one batch at a time").help(help))
    })
}

/// An `ORDER BY` may restate the walk's order, and go on as it likes once that has named a row.
fn misordered(facts: &RuleInput, level: &QueryBlock) -> Option<Diagnostic> {
    let mut terms = level.order_by.iter().zip(&facts.key.parts);
    let ((span, _), _) = terms.find(|((_, term), part)| {
        term.as_ref() != Some(&(part.column.name.clone(), part.descending)) || !part.collate().is_empty()
    })?;
    let refusal = Rule::WholeResult
        .refuse(*span, format!("this `ORDER BY` is not the order of the walk, which is {}", facts.key));
    Some(
        refusal
            .label("it would sort one batch at a time")
            .help("leave it out, or walk in that order with `source TABLE by COLUMN`"),
    )
}
