//! Reads the source in the order of its row key, in spite of `by`, where a trigger or a function may change the
//! columns after `by` and nothing in the step needs their order.

use super::Rewritten;
use crate::analyse::Context;
use crate::base::rule::Rule;
use crate::catalog::key::Key;
use crate::rules::{Cause, RuleInput, WorkKind, key_change};

pub(super) fn rewrite(context: &mut Context, mut step: Rewritten) -> Rewritten {
    if applies(context, &step) {
        step.source.keyed.key = Key::of_table_order(&step.source.table, &step.source.keyed.row_key);
        let note = "`by` is set aside, since a trigger or a function may change its columns";
        context.footprint.notes.push(note.to_owned());
    }
    step
}

fn applies(context: &Context, step: &Rewritten) -> bool {
    let effects = &step.block.effects;
    let input = RuleInput::new(context, &step.source, effects, WorkKind::Statements);
    let needs_order_of_by = step.source.has_chunk_by
        || context.step().allows(Rule::RowOrder)
        || context.step().allows(Rule::KeyChange)
        || effects.query_blocks().any(|block| !block.order_by.is_empty());
    input.by.is_some()
        && !needs_order_of_by
        && key_change::hazards(&input).any(|hazard| hazard.cause == Some(Cause::CodeChangesOrderKey))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::{DIALECTS, TestJob};

    #[test]
    fn by_is_set_aside_only_if_a_trigger_changes_its_columns() {
        for dialect in DIALECTS {
            let first_key_column = |column| {
                let body = format!("UPDATE orders SET {column} = 0 WHERE id = NEW.id;");
                let job = TestJob::only(dialect).trigger("UPDATE OF cents ON orders", &body);
                let programs = job.each("orders by placed", "UPDATE orders SET cents = 0").assert_accepted();
                programs[0].steps[0].chunked().unwrap().keyed.key.parts[0].column.name.clone()
            };
            assert_eq!(first_key_column("placed"), "id");
            assert_eq!(first_key_column("customer_id"), "placed");
        }
    }

    #[test]
    fn a_statement_that_asks_for_the_order_keeps_it() {
        for dialect in DIALECTS {
            TestJob::only(dialect)
                .trigger("INSERT ON archive", "UPDATE orders SET placed = 0 WHERE id = NEW.id;")
                .each("orders by placed", "INSERT INTO archive SELECT * FROM orders ORDER BY placed")
                .assert_saved_for(Rule::KeyChange, "changes `placed`");
        }
    }
}
