//! `{{ chunk }}` is only safe where each row that a statement changes belongs to one source row.

use super::hazard::USE_ONCE;
use super::{Hazard, RuleInput};
use crate::base::rule::Rule;
use crate::effects::{BatchAccess, ColumnChange, NewValue, Write};

pub fn check(input: &RuleInput) -> Option<Hazard> {
    let mut statements = input.effects.batch_accesses.iter().enumerate();
    statements.find_map(|(statement, access)| {
        whole_chunk(input, access).or_else(|| row_of_several_batches(input, statement, access))
    })
}

/// A `{{ chunk }}` that stands for all the rows of the batch, and not for the current one.
fn whole_chunk(input: &RuleInput, access: &BatchAccess) -> Option<Hazard> {
    let chunk = access.chunk_uses.iter().find(|chunk| !chunk.is_source_row)?;
    if chunk.is_returned_rows {
        let hazard = Hazard::new(Rule::ChunkUse, chunk.span, "here the rows that this returns are needed all at once")
            .label("each batch would see only its own")
            .help(format!(
                "use it in the outermost FROM, joined to the source by its key if that is there too; or {USE_ONCE}"
            ));
        return Some(hazard);
    }
    let help = if access.source_item.is_some() {
        "a statement on the source reaches only the batch's own rows; give it a step of its own, without `{{ chunk }}`"
            .to_owned()
    } else {
        format!(
            "use it in the outermost FROM, or as a term of its own: \
             `WHERE … IN (SELECT {} FROM {{{{ chunk }}}}) AND …`",
            input.row_key.columns("")
        )
    };
    let message = "here `{{ chunk }}` does not confine the statement to the batch";
    let label = "the result would depend on which rows share a batch";
    Some(Hazard::new(Rule::ChunkUse, chunk.span, message).label(label).help(help))
}

fn row_of_several_batches(input: &RuleInput, statement: usize, access: &BatchAccess) -> Option<Hazard> {
    if !access.reaches_batch()
        || access.is_joined
        || (access.is_idempotent && has_harmless_side_effects(input, statement))
    {
        return None;
    }
    let message = format!("the rows of this statement are not tied to a unique key of `{}`", input.source.sql());
    let help = format!(
        "match them on `{}`, or give the statement a step of its own, with its table as the `source`",
        input.row_key.columns("")
    );
    Some(Hazard::new(Rule::ChunkUse, access.head, message).label("several batches could reach the same row").help(help))
}

/// Whether what a statement sets off does no harm if it meets a row twice. A delete never does meet one twice.
fn has_harmless_side_effects(input: &RuleInput, statement: usize) -> bool {
    let is_constant = |change: &ColumnChange| matches!(change.value, NewValue::Constant(_) | NewValue::Null);
    let sets_constants = |write: &Write| write.is_update() && write.kind.changes().iter().all(is_constant);
    input.writes_of(statement).any(|write| write.is_direct() && write.is_delete())
        || input.writes_of(statement).all(|write| write.is_direct() || sets_constants(write))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn the_chunk_must_confine_the_statement() {
        let delete = |operator| {
            TestJob::new()
                .each("orders", &format!("DELETE FROM archive WHERE id {operator} (SELECT id FROM {{{{ chunk }}}})"))
        };
        delete("NOT IN").assert_refused(Rule::ChunkUse, "does not confine");
        delete("IN").assert_accepted();
    }

    #[test]
    fn a_row_that_several_batches_reach_must_come_out_the_same() {
        let set = |value| {
            let update =
                format!("UPDATE customers SET spent = {value} WHERE id IN (SELECT customer_id FROM {{{{ chunk }}}})");
            TestJob::new().each("orders", &update)
        };
        set("spent + 1").assert_refused(Rule::ChunkUse, "not tied to a unique key");
        set("0").assert_accepted();
    }
}
