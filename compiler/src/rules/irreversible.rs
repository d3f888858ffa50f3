//! A step of an `undoable` job may only do what can be saved and put back.

use super::Hazard;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{self, Catalog, MAIN, ReferentialAction, TableKind, upkeep};
use crate::dialect::Dialect;
use crate::effects::{Changes, TableChanges, Via, Write};
use crate::generate::undo::plain_change;
use crate::job::{Step, StepAction, Work};
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};

const ALLOW: &str = "say `allow irreversible \"…\"`, and an undo leaves that as it is";

pub fn check(catalog: &dyn Catalog, step: &Step<Sql>, changes: &Changes) -> Option<Hazard> {
    if let Some(span) = change_of_schema(step) {
        let help = format!(
            "make the change in a job of its own, or {ALLOW}; no row that this step changes is put back either"
        );
        return Some(Hazard::new(Rule::Irreversible, span, "a change of the schema cannot be undone").help(help));
    }
    if let Some(span) = changes.truncations.first() {
        return Some(hazard(*span, "the rows that this removes cannot be saved".to_owned(), "write `DELETE`"));
    }
    if let Some(span) = changes.large_object_changes.first() {
        let message = "this changes a large object, which cannot be saved".to_owned();
        return Some(hazard(*span, message, "leave the large objects to a later job"));
    }
    if let Some((description, span)) = &changes.opaque_writer {
        let message = format!("rowmill cannot see all that {description} changes, and so cannot save it");
        return Some(hazard(*span, message, "write its statements out"));
    }
    let tables = changes.by_table(catalog);
    let of_write = changes.writes.iter().find_map(|write| {
        virtual_table(catalog, &tables, write)
            .or_else(|| other_file(step, write))
            .or_else(|| unseen_change(catalog, changes, write))
    });
    of_write.or_else(|| {
        tables.iter().find_map(|table| cannot_be_written(step, table).or_else(|| has_no_way_back(catalog, table)))
    })
}

fn hazard(span: Span, message: String, cure: &str) -> Hazard {
    Hazard::new(Rule::Irreversible, span, message).label("the job is `undoable`").help(format!("{cure}; or {ALLOW}"))
}

/// The place of the step's first statement that changes the schema.
pub fn change_of_schema(step: &Step<Sql>) -> Option<Span> {
    let changes_schema = |sql: &&Sql| {
        let tokens = sql.tokens();
        match ddl::classify(sql) {
            StatementKind::CreateTable(..) => !tokens[1].is_any(&["TEMP", "TEMPORARY"]),
            StatementKind::DropTable(_) | StatementKind::RenameTable(..) | StatementKind::Schema(_) => true,
            StatementKind::Pragma(name) => ["user_version", "application_id"].contains(&name.as_str()),
            StatementKind::Maintenance => tokens[0].is_any(&["COMMENT", "GRANT", "REVOKE"]),
            StatementKind::Rows => tokens.windows(2).any(|pair| {
                sql.dialect.has_select_into() && pair[1].is("INTO") && !pair[0].is_any(&["INSERT", "MERGE"])
            }),
            _ => false,
        }
    };
    match &step.action {
        StepAction::Once(block) => {
            block.statements().iter().find(changes_schema).map(|sql| sql.locate(sql.tokens()[0].span))
        }
        StepAction::Alter(block) => Some(block.locate(block.tokens().first()?.span)),
        StepAction::Rebuild(clauses) => Some(clauses.table.span),
        StepAction::Check(_) | StepAction::Chunked(_) | StepAction::Undo(_) => None,
    }
}

/// No trigger can see a change to a virtual table. It only follows the rows that are put back if its own triggers make it.
fn virtual_table(catalog: &dyn Catalog, tables: &[TableChanges], write: &Write) -> Option<Hazard> {
    let is_by = |trigger: &str| matches!(&write.via, Via::Trigger(name) if name == trigger);
    let is_upkeep = |changes: &TableChanges| {
        upkeep::reversible(catalog, &changes.table).iter().any(|upkeep| is_by(&upkeep.trigger))
    };
    if !matches!(write.table.kind, TableKind::Virtual(_)) || tables.iter().any(is_upkeep) {
        return None;
    }
    let message = format!("this step {}, and changes to a virtual table cannot be saved", write.describe());
    Some(hazard(write.span, message, "have triggers for insert, update and delete keep it in step with one table"))
}

/// A copy in another file is taken back only as the move has made it.
fn other_file(step: &Step<Sql>, write: &Write) -> Option<Hazard> {
    let table = &write.table;
    if !table.dialect.schemas_are_files()
        || table.schema == MAIN
        || (write.is_direct() && !step.allows(Rule::LossyMove))
    {
        return None;
    }
    let message = format!("this step {}, and only exact copies can be taken back from another file", write.describe());
    Some(hazard(write.span, message, "move the rows to a table with the same columns and no trigger"))
}

/// What SQLite's triggers are not told of, or are told wrongly.
fn unseen_change(catalog: &dyn Catalog, changes: &Changes, write: &Write) -> Option<Hazard> {
    if write.via == Via::Replace
        && !catalog.triggers_recurse()
        && changes.writes.iter().any(|write| !write.table.triggers.is_empty())
    {
        let message = format!("this step {}, which no trigger can see to save the rows", write.describe());
        return Some(hazard(
            write.span,
            message,
            "write `ON CONFLICT … DO UPDATE`, or add `setting recursive_triggers = on`",
        ));
    }
    let trigger = write.table.triggers.iter().find(|trigger| write.via == Via::Trigger(trigger.name.clone()))?;
    let outline = ddl::trigger(&trigger.sql).ok()?;
    if outline.is_after
        || !write.is_update()
        || !matches!(outline.event, ddl::TriggerEvent::Update(_) | ddl::TriggerEvent::Delete)
    {
        return None;
    }
    let message = format!(
        "trigger `{}` updates its own table before the row is changed, so that row's old values are lost",
        trigger.name
    );
    Some(hazard(write.span, message, "make it an AFTER trigger"))
}

/// Says so if no change to a table can be saved, or none put back.
pub fn cannot_be_written(step: &Step<Sql>, changes: &TableChanges) -> Option<Hazard> {
    let (table, span) = (&changes.table, changes.writes[0].span);
    let name = table.sql();
    if table.is_beyond_undo {
        let message =
            format!("this role may not save the changes to `{name}`, or put them back with its triggers held off");
        return Some(hazard(span, message, "connect as a member of the table's owner"));
    }
    let why = if table.has_child_tables {
        "other tables inherit from it"
    } else if table.routines.iter().any(|routine| routine.is_rule) {
        "it has a rule"
    } else if table.refreshed_by.is_some() {
        "it takes no trigger"
    } else if table.is_distributed() {
        return is_not_returned(step, changes);
    } else {
        return None;
    };
    Some(hazard(span, format!("rows cannot be put back into `{name}`, since {why}"), "leave `undoable` out"))
}

/// A table of Citus's takes no trigger, so only the rows that a statement returns can be saved.
fn is_not_returned(step: &Step<Sql>, changes: &TableChanges) -> Option<Hazard> {
    let table = &changes.table;
    let on_citus = |span: Span, what: String, cure: &str| {
        Some(hazard(span, format!("{what}, which cannot be saved on Citus"), cure))
    };
    let (block, writes_out_deletes) = match &step.action {
        StepAction::Once(block) => (Some(block), false),
        StepAction::Chunked(clauses) => match &clauses.work {
            Work::Each(block) => (Some(block), false),
            Work::Pipe(pipe) => (Some(&pipe.write), false),
            Work::Move { .. } => (None, !step.allows(Rule::LossyMove)),
            Work::DeleteWithChildren(_) => (None, true),
        },
        _ => (None, false),
    };
    let is_written_out = |write: &Write| writes_out_deletes && write.is_delete() && !write.via.is_trigger_or_function();
    if let Some(write) = changes.writes.iter().find(|write| !write.is_direct() && !is_written_out(write)) {
        let cure = "make that change in a statement of its own, or use `delete with children`";
        return on_citus(write.span, format!("this step {}", write.describe()), cure);
    }
    if let Some(routine) = table.routines.first() {
        return on_citus(
            changes.writes[0].span,
            format!("`{}` has the trigger `{}`", table.sql(), routine.name),
            "drop it",
        );
    }
    // Citus cannot change its rows by a join with the log.
    if let Some(write) = changes.writes.iter().find(|write| !write.is_delete() && table.is_reference_table()) {
        let message = format!(
            "this step {}, and Citus cannot take that back in a table with no distribution column",
            write.describe()
        );
        return Some(hazard(write.span, message, "change it in a job of its own"));
    }
    let key = Key::of_saved_changes(table);
    let keeps_key = |write: &Write| key.as_ref().is_some_and(|key| !key.names().any(|name| write.updates(name)));
    if let Some(write) = changes.writes.iter().find(|write| write.is_update() && !keeps_key(write)) {
        let what = format!("this step updates rows of `{}` with no key that stays the same", table.sql());
        return on_citus(write.span, what, "give it a key, and leave that alone");
    }
    let may_hide_change = |sql: &Sql| {
        let has_verb = sql.tokens().iter().any(|token| token.is_any(&["INSERT", "UPDATE", "DELETE", "MERGE", "COPY"]));
        (has_verb || matches!(ddl::classify(sql), StatementKind::Code)) && plain_change(sql).is_none()
    };
    let sql = block?.statements().into_iter().find(may_hide_change)?;
    let cure = "write it as plain INSERTs, UPDATEs and DELETEs, with no RETURNING and no DO UPDATE";
    on_citus(sql.locate(sql.tokens()[0].span), "this statement does more than make one kind of change".to_owned(), cure)
}

/// A batch is put back by one change for each row, which some constraints would not let through.
fn has_no_way_back(catalog: &dyn Catalog, changes: &TableChanges) -> Option<Hazard> {
    let name = changes.table.sql();
    let mut of_unique = changes.writes.iter().filter(|write| changes.changes_unique_value(write));
    if let Some(first) = of_unique.next()
        && let Some(second) = of_unique.find(|write| write.statement != first.statement)
    {
        let message = format!("two statements change a unique key of `{name}`, and so may have rows swap their values");
        return Some(hazard(second.span, message, "give each statement a step of its own"));
    }
    // SQLite's foreign keys are off while rows are put back.
    if changes.table.dialect == Dialect::Sqlite {
        return None;
    }
    if let Some(hazard) = refuses_old_values(changes) {
        return Some(hazard);
    }
    let acts_on_undo = |child: &catalog::ChildKey| {
        let changes_key =
            child.key.pairs(&child.child, &changes.table).iter().any(|pair| changes.updates(&pair.parent));
        (changes_key && child.key.on_update != ReferentialAction::Forbid)
            || (changes.inserts()
                && (changes.deletes() || changes_key)
                && child.key.on_delete != ReferentialAction::Forbid)
    };
    let child = catalog::children(catalog, &changes.table).into_iter().find(acts_on_undo)?;
    let message = format!(
        "a key of `{name}` may pass from one row to another, and putting it back would set off the foreign key of `{}`",
        child.child.sql()
    );
    Some(hazard(
        changes.writes[0].span,
        message,
        "insert and delete in steps of their own, and leave the keys as they are",
    ))
}

/// Says so if PostgreSQL may not take values that the table has now.
fn refuses_old_values(changes: &TableChanges) -> Option<Hazard> {
    let (table, span) = (&changes.table, changes.writes[0].span);
    if let Some(column) = table.columns.iter().find(|column| column.is_always_identity && changes.updates(&column.name))
    {
        let message = format!("`{}` is GENERATED ALWAYS, so no update can give it its old value", column.name);
        return Some(hazard(span, message, "make it GENERATED BY DEFAULT first"));
    }
    let constraint = table
        .unvalidated_constraints
        .iter()
        .find(|constraint| changes.deletes() || constraint.columns.iter().any(|column| changes.updates(column)))?;
    let message = format!(
        "constraint `{}` of `{}` is NOT VALID, and would keep out the old rows that break it",
        constraint.name,
        table.sql()
    );
    Some(hazard(span, message, "validate it first, or drop it and add it again afterwards"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn only_rows_can_be_put_back() {
        let job = TestJob::new().clause("undoable");
        job.once("CREATE INDEX by_cents ON orders (cents)").assert_refused(Rule::Irreversible, "change of the schema");
        job.once("DELETE FROM orders; ANALYZE orders").assert_accepted();
        TestJob::postgres()
            .clause("undoable")
            .once("TRUNCATE totals")
            .assert_refused(Rule::Irreversible, "cannot be saved");
    }

    #[test]
    fn a_unique_key_may_change_once_in_a_batch() {
        let job = TestJob::new().clause("undoable");
        job.once("UPDATE orders SET id = -id; UPDATE orders SET id = 1 - id")
            .assert_refused(Rule::Irreversible, "swap");
        job.once("UPDATE orders SET id = -id; UPDATE orders SET cents = 0").assert_accepted();
    }

    #[test]
    fn on_sqlite_a_row_must_not_change_under_its_own_update() {
        let trigger = |timing| {
            format!(
                "CREATE TRIGGER stamp {timing} UPDATE OF cents ON orders BEGIN UPDATE orders SET placed = 0 WHERE id = NEW.id; END"
            )
        };
        let job =
            |timing| TestJob::sqlite().clause("undoable").ddl(&trigger(timing)).once("UPDATE orders SET cents = 0");
        job("BEFORE").assert_refused(Rule::Irreversible, "old values are lost");
        job("AFTER").assert_accepted();
    }
}
