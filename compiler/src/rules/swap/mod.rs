//! A step must not drop, empty or rename a table that an earlier step copied: what the application has written to it
//! since would vanish.
//!
//! The copy may have been made by an earlier `run`, from another schema. So this goes by the steps' text, and asks the
//! catalog only which table a name means.

mod copies;
mod script;

use self::copies::{copied_tables, created_tables};
use self::script::Script;
use super::Hazard;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{self, Catalog};
use crate::dialect::Dialect;
use crate::job::order::StepOrder;
use crate::job::{Step, StepAction};
use crate::sql::{Sql, TableName, ddl};

/// A table that a step takes away.
struct Removal {
    /// It is absent for code that cannot be read, which may take any table.
    table: Option<TableName>,
    span: Span,
}

/// Checks the step at `index`, against the schema as it is before that step.
pub fn check(catalog: &dyn Catalog, steps: &[Step<Sql>], order: &StepOrder, index: usize) -> Option<Hazard> {
    let block = steps[index].action.ddl_block()?;
    let removals = removals(catalog, &Script::of(catalog, block));
    if removals.is_empty() {
        return None;
    }
    let earlier: Vec<_> =
        (0..steps.len()).filter(|earlier| order.precedes(*earlier, index)).map(|earlier| &steps[earlier]).collect();
    let created: Vec<_> = earlier.iter().flat_map(|step| created_tables(step)).collect();
    for step in &earlier {
        for copied in copied_tables(catalog, step) {
            let is_copied = |name: &TableName| share_rows(catalog, block.dialect, name, &copied);
            let is_source = matches!(&step.action, StepAction::Chunked(clauses) if is_copied(&clauses.source.table));
            // Nobody else writes to a table that the job made to look things up in.
            if !is_source && created.iter().any(is_copied) {
                continue;
            }
            if let Some(removal) = removals.iter().find(|removal| removal.table.as_ref().is_none_or(is_copied)) {
                return Some(hazard(&step.name.value, &copied, removal));
            }
        }
    }
    None
}

fn hazard(copying_step: &str, copied: &TableName, removal: &Removal) -> Hazard {
    let takes = if removal.table.is_some() { "takes" } else { "may take" };
    let message = format!("step `{copying_step}` copied `{}`, and this {takes} the original away", copied.name);
    let help = "use `rebuild TABLE`, which copies and swaps while the application writes\n\
        or stop whatever writes to it for the whole job, and say so in this step: `allow swap \"writers are stopped\"`";
    let label = "what the application wrote since the copy would vanish";
    Hazard::new(Rule::Swap, removal.span, message).label(label).help(help)
}

/// A name that the catalog does not know may be that of a table in any schema.
fn share_rows(catalog: &dyn Catalog, dialect: Dialect, one: &TableName, other: &TableName) -> bool {
    if let (Some(one), Some(other)) = (catalog.table(one), catalog.table(other)) {
        return one.overlaps(&other);
    }
    let may_share_schema = match (&one.schema, &other.schema) {
        (Some(one), Some(other)) => dialect.is_same_name(one, other),
        _ => true,
    };
    may_share_schema && dialect.is_same_name(&one.name, &other.name)
}

fn removals(catalog: &dyn Catalog, script: &Script) -> Vec<Removal> {
    let mut removals = Vec::new();
    for sql in &script.statements {
        for table in removed_tables(catalog, sql) {
            removals.push(Removal { span: sql.locate(table.span), table: Some(table) });
        }
    }
    for code in &script.opaque_code {
        if code.has_any(&["DROP", "TRUNCATE", "RENAME", "SCHEMA"]) {
            removals.push(Removal { table: None, span: code.span });
        }
    }
    removals
}

/// The tables that a statement takes away: by name, through `TRUNCATE … CASCADE`, or along with their schema.
fn removed_tables(catalog: &dyn Catalog, sql: &Sql) -> Vec<TableName> {
    let tokens = sql.tokens();
    let mut tables = ddl::removed_tables(sql);
    if tokens.first().is_some_and(|first| first.is("TRUNCATE")) && tokens.iter().any(|token| token.is("CASCADE")) {
        add_referring_tables(catalog, &mut tables);
    }
    for schema in ddl::removed_schemas(sql) {
        let inside = catalog.tables().into_iter().filter(|table| table.schema == schema.name);
        tables.extend(inside.map(|table| TableName { span: schema.span, ..table.sibling(&table.name) }));
    }
    tables
}

/// Adds every table that refers to one of these, directly or through others.
fn add_referring_tables(catalog: &dyn Catalog, tables: &mut Vec<TableName>) {
    let mut next = 0;
    while let Some(name) = tables.get(next).cloned() {
        next += 1;
        let Some(parent) = catalog.table(&name) else { continue };
        for child in catalog::referrers(catalog, &parent) {
            if !tables.iter().any(|known| catalog.table(known).is_some_and(|known| known == child)) {
                tables.push(TableName { span: name.span, ..child.sibling(&child.name) });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn only_the_table_that_was_copied_must_stay() {
        let job = TestJob::new().each("orders", "INSERT INTO archive SELECT * FROM orders");
        job.once("DROP TABLE orders").assert_refused(Rule::Swap, "step `s1` copied `orders`");
        job.once("DROP TABLE totals").assert_accepted();
    }

    #[test]
    fn a_copy_through_a_view_counts_and_an_update_does_not() {
        let job = TestJob::new().ddl("CREATE VIEW every_order AS SELECT * FROM orders");
        let then_drop = |first| job.once(first).once("DROP VIEW every_order; DROP TABLE orders");
        then_drop("INSERT INTO archive SELECT * FROM every_order").assert_refused(Rule::Swap, "copied `orders`");
        then_drop("UPDATE orders SET cents = 0").assert_accepted();
    }
}
