//! Reads the source in the order of its row key, in spite of `by`, where the step may change the columns after `by` or
//! their order would show in the result, and nothing in the step asks for that order.

use super::Rewritten;
use crate::analyse::Context;
use crate::base::rule::Rule;
use crate::catalog::key::Key;
use crate::rules::{Cause, RuleInput, WorkKind, key_change, row_order};

pub(super) fn rewrite(context: &mut Context, mut step: Rewritten) -> Rewritten {
    if let Some(reason) = reason_to_set_by_aside(context, &step) {
        step.source.keyed.key = Key::of_table_order(&step.source.table, &step.source.keyed.row_key);
        step.source.rewrites.push(format!("`by` is set aside, since {reason}."));
    }
    step
}

fn reason_to_set_by_aside(context: &Context, step: &Rewritten) -> Option<&'static str> {
    let effects = &step.block.effects;
    let input = RuleInput::new(context, &step.source, effects, WorkKind::Statements);
    let needs_order_of_by = step.source.has_chunk_by
        || context.step().allows(Rule::RowOrder)
        || context.step().allows(Rule::KeyChange)
        || effects.query_blocks().any(|block| !block.order_by.is_empty());
    if input.by.is_none() || needs_order_of_by {
        return None;
    }
    key_change::hazards(&input).chain(row_order::check(&input)).find_map(|hazard| match hazard.cause? {
        Cause::ChangesOrderKey => Some("the step may change its columns"),
        Cause::OrderOfBy => Some("its order would show in the result"),
        _ => None,
    })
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
    fn by_does_not_decide_new_ids_unless_the_statement_asks_for_it() {
        let first_key_column = |order| {
            let copy = format!("INSERT INTO archive (cents) SELECT cents FROM orders {order}");
            let programs = TestJob::sqlite().each("orders by placed", &copy).assert_accepted();
            programs[0].steps[0].chunked().unwrap().keyed.key.parts[0].column.name.clone()
        };
        assert_eq!(first_key_column(""), "id");
        assert_eq!(first_key_column("ORDER BY placed"), "placed");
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
