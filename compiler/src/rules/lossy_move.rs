//! `move to` must keep every value of every row that it deletes.

use std::rc::Rc;

use super::hazard::USE_ONCE;
use super::{Hazard, RuleInput};
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{self, Affinity, Catalog, Column, MAIN, ReferentialAction, Table, TableKind};
use crate::dialect::Dialect;
use crate::effects::{Effects, Impact, Via, Write};

/// Checks that a destination would neither drop nor alter a value.
pub fn destination(from: &Table, to: &Table, span: Span) -> Option<Hazard> {
    if to.kind != TableKind::Ordinary {
        let hazard = Hazard::new(Rule::LossyMove, span, format!("`{}` is not an ordinary table", to.sql()));
        return Some(hazard.help("name a table, or a new one for rowmill to make"));
    }
    from.visible_columns().find_map(|column| {
        match to.visible_columns().find(|copy| copy.name.eq_ignore_ascii_case(&column.name)) {
            Some(copy) => altered_column(from, column, to, copy, span),
            None if column.generated_from.is_some() => None,
            None => Some(missing_column(column, to, span)),
        }
    })
}

fn missing_column(column: &Column, to: &Table, span: Span) -> Hazard {
    let table = to.sql();
    let definition = column.definition_as(to.dialect, &column.name);
    let help = if to.dialect.schemas_are_files() && to.schema != MAIN {
        let file = &to.schema;
        let table = to.dialect.ident(&to.name);
        format!("first run, on the file that is attached as `{file}`: ALTER TABLE {table} ADD COLUMN {definition};")
    } else {
        format!("first run: ALTER TABLE {table} ADD COLUMN {definition};")
    };
    let message = format!("`{table}` has no column `{}`, so its values would be lost", column.name);
    Hazard::new(Rule::LossyMove, span, message).help(help)
}

/// `column` belongs to `from`, and `copy` is the column of the same name in `to`.
fn altered_column(from: &Table, column: &Column, to: &Table, copy: &Column, span: Span) -> Option<Hazard> {
    let problem = if copy.generated_from.is_some() {
        if column.generated_from.is_some() {
            return None;
        }
        "is generated"
    } else if !keeps_values(from.dialect, column, copy) {
        "would convert its values"
    } else if to.integer_key().is_some_and(|key| key.name == copy.name) && !column.not_null {
        "would turn NULL into a new id"
    } else {
        return None;
    };
    let message = format!("column `{}` of `{}` {problem}", column.name, to.sql());
    let help = format!("declare it as in `{}`: {}", from.sql(), column.definition_as(from.dialect, &column.name));
    Some(Hazard::new(Rule::LossyMove, span, message).help(help))
}

/// Whether `copy` stores every value of `column` as it is.
fn keeps_values(dialect: Dialect, column: &Column, copy: &Column) -> bool {
    use Affinity::{Blob, Integer, Numeric};
    match dialect {
        Dialect::Sqlite => {
            column.affinity == copy.affinity
                || matches!((column.affinity, copy.affinity), (_, Blob) | (Integer, Numeric) | (Numeric, Integer))
        }
        Dialect::Postgres => match (column.declared_type.as_str(), copy.declared_type.as_str()) {
            ("smallint", "integer" | "bigint") | ("integer", "bigint") => true,
            (from, to) => from == to || (from.starts_with("character varying") && to == "text"),
        },
    }
}

/// Checks the child tables and partitions of a moved table. A delete from it takes their rows along.
pub fn tables_below(catalog: &dyn Catalog, from: &Table, span: Span) -> Option<Hazard> {
    extra_column_below(catalog, from, span).or_else(|| cascade_from_below(catalog, from, span))
}

fn extra_column_below(catalog: &dyn Catalog, from: &Table, span: Span) -> Option<Hazard> {
    let is_extra = |column: &&Column| column.generated_from.is_none() && from.column(&column.name).is_none();
    catalog.tables().iter().filter(|table| table.is_below(from)).find_map(|child| {
        let column = &child.columns.iter().find(is_extra)?.name;
        let child = child.sql();
        let message = format!("`{child}` inherits from `{}`, and its column `{column}` would be lost", from.sql());
        let help = format!("move the rows of `{child}` in an earlier step, and say `allow lossy_move \"…\"`");
        Some(Hazard::new(Rule::LossyMove, span, message).help(help))
    })
}

fn cascade_from_below(catalog: &dyn Catalog, from: &Table, span: Span) -> Option<Hazard> {
    let mut children = catalog::children(catalog, from).into_iter();
    let catalog::ChildKey { child, key } =
        children.find(|found| !found.key.refers(from) && found.key.on_delete == ReferentialAction::Cascade)?;
    let part = Table { schema: key.parent_schema, name: key.parent, dialect: from.dialect, ..Table::default() }.sql();
    let message = format!("the delete would cascade from `{part}` to rows of `{}` that are not moved", child.sql());
    let hazard = Hazard::new(Rule::LossyMove, span, message)
        .label("that foreign key refers to a part of this table")
        .help(format!("give `{part}` a step of its own, with `source {part}` and `with {} to TABLE`", child.sql()));
    Some(hazard)
}

/// Checks what the statements of a move set off. `moved` starts with the source, and `destinations` has the table to
/// which each of those goes.
pub fn side_effects(effects: &Effects, moved: &[Rc<Table>], destinations: &[Rc<Table>]) -> Option<Hazard> {
    let mut indirect = effects.writes.iter().filter(|write| !write.is_direct() && !write.is_insert());
    indirect
        .find_map(|write| write_to_destination(write, destinations).or_else(|| extra_delete(effects, write, moved)))
        .or_else(|| cascade_to_hidden_rows(effects))
        .or_else(|| changed_copy(effects, moved, destinations))
}

fn write_to_destination(write: &Write, destinations: &[Rc<Table>]) -> Option<Hazard> {
    if !destinations.iter().any(|destination| destination.overlaps(&write.table)) {
        return None;
    }
    let message = format!("the move {}, so a copy could differ from its row", write.describe());
    Some(Hazard::new(Rule::LossyMove, write.span, message).help("move to a table without that trigger"))
}

/// A delete by a foreign key or a trigger, of rows that are not copied.
fn extra_delete(effects: &Effects, write: &Write, moved: &[Rc<Table>]) -> Option<Hazard> {
    if !write.is_delete() {
        return None;
    }
    if write.via == Via::Cascade {
        return extra_cascade(effects, write, moved);
    }
    // The upkeep of a full-text index loses nothing.
    if write.table.kind != TableKind::Ordinary || is_moved_anyway(effects, write, moved) {
        return None;
    }
    let message = format!("the move {}, and those rows are not moved", write.describe());
    let help = "move them in an earlier step if you want them kept, and say `allow lossy_move \"…\"`";
    Some(Hazard::new(Rule::LossyMove, write.span, message).help(help))
}

fn extra_cascade(effects: &Effects, cascade: &Write, moved: &[Rc<Table>]) -> Option<Hazard> {
    let table = &cascade.table;
    let cascades_to_itself =
        table.foreign_keys.iter().any(|key| key.applies_to(table) && key.on_delete == ReferentialAction::Cascade);
    let is_moved_child = moved[1..].contains(table);
    if is_moved_child && !cascades_to_itself && !has_unmoved_deleted_parent(effects, table, moved) {
        return None;
    }
    let name = table.sql();
    let help = if moved.contains(table) {
        "clear those references in an earlier step".to_owned()
    } else {
        format!("move them too: `with {name} to TABLE`")
    };
    let message = format!("the delete would cascade to rows of `{name}` that are not moved");
    Some(Hazard::new(Rule::LossyMove, cascade.span, message).help(help))
}

/// Whether a trigger deletes only rows that the batch moves. Those of the source are for `other_rows` to judge.
fn is_moved_anyway(effects: &Effects, delete: &Write, moved: &[Rc<Table>]) -> bool {
    let moves_them = |own: &Write| {
        own.is_direct() && own.is_delete() && own.table == delete.table && own.lineage.shares_path(&delete.lineage)
    };
    delete.table == moved[0] || effects.writes.iter().any(moves_them)
}

/// Whether the move deletes from a table that it does not move, and to which `child` refers.
fn has_unmoved_deleted_parent(effects: &Effects, child: &Table, moved: &[Rc<Table>]) -> bool {
    let mut deletes = effects.writes.iter().filter(|write| write.is_delete() && !moved.contains(&write.table));
    deletes.any(|parent| child.foreign_keys.iter().any(|key| key.applies_to(&parent.table)))
}

/// A cascade is not held back by row security, so it would delete the rows that the role could not copy.
fn cascade_to_hidden_rows(effects: &Effects) -> Option<Hazard> {
    let is_hidden =
        |write: &&Write| write.via == Via::Cascade && write.is_delete() && write.table.row_security.is_some();
    let write = effects.writes.iter().find(is_hidden)?;
    let message = format!("the delete would cascade to rows of `{}` that row security may hide", write.table.sql());
    let help = "use a role that bypasses it; \
        or if this role sees every child of a row that it moves, say `allow lossy_move \"…\"`";
    Some(Hazard::new(Rule::LossyMove, write.span, message).label("those would be in neither table").help(help))
}

/// A `BEFORE` trigger of a destination that sets a column which is copied.
fn changed_copy(effects: &Effects, moved: &[Rc<Table>], destinations: &[Rc<Table>]) -> Option<Hazard> {
    effects.changed_inserts.iter().find_map(|write| {
        let from = &moved[destinations.iter().position(|destination| *destination == write.table)?];
        let column = from.columns.iter().find(|column| write.updates(&column.name))?;
        let message = format!("the move may change `{}` of `{}`{}", column.name, write.table.sql(), write.via);
        let help = "move to a table without that trigger, or if the copies may differ say `allow lossy_move \"…\"`";
        Some(Hazard::new(Rule::LossyMove, write.span, message).label("a copy could differ from its row").help(help))
    })
}

/// Code that cannot be read might delete rows that are never copied, in a move or in a copy and a delete.
pub fn opaque_code(input: &RuleInput) -> Option<Hazard> {
    let direct = || input.effects.writes.iter().filter(|write| write.is_direct());
    if !direct().any(Write::is_insert) || !direct().any(Write::is_delete) {
        return None;
    }
    let code = input.effects.first_opaque(Impact::ChangesNamedTables)?;
    let message =
        format!("this step copies and deletes rows, and rowmill cannot see what {} changes", code.description);
    let allow = "if it deletes no rows and changes none that are copied, say `allow lossy_move \"…\"`";
    let help = if input.is_move() { allow.to_owned() } else { format!("{allow}; else {USE_ONCE}") };
    Some(Hazard::new(Rule::LossyMove, code.span, message).label("it could delete rows that are not copied").help(help))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::{DIALECTS, TestJob};

    #[test]
    fn the_destination_must_keep_every_column_as_it_is() {
        let move_to = |columns| {
            let destination = format!("CREATE TABLE former (id INTEGER, {columns})");
            TestJob::new().ddl(&destination).step("source customers\nmove to former")
        };
        move_to("name TEXT").assert_refused(Rule::LossyMove, "has no column `spent`");
        move_to("name INTEGER, spent INTEGER").assert_refused(Rule::LossyMove, "would convert its values");
        move_to("name TEXT, spent BIGINT").assert_accepted();
    }

    #[test]
    fn rows_that_a_cascade_deletes_must_be_moved_too() {
        let job = TestJob::new()
            .ddl("CREATE TABLE lines (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders ON DELETE CASCADE)");
        job.step("source orders\nmove to archive").assert_refused(Rule::LossyMove, "lines` that are not moved");
        job.step("source orders\nmove to archive\nwith lines to old_lines").assert_accepted();
    }

    #[test]
    fn a_trigger_may_add_rows_but_not_delete_any() {
        for dialect in DIALECTS {
            let job =
                |body| TestJob::only(dialect).trigger("DELETE ON orders", body).step("source orders\nmove to archive");
            job("DELETE FROM totals WHERE customer_id = OLD.id;").assert_refused(Rule::LossyMove, "are not moved");
            job("INSERT INTO totals VALUES (OLD.id, 0);").assert_accepted();
        }
    }
}
