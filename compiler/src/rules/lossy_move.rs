//! `move to` must keep every value of every row that it deletes.

use std::rc::Rc;

use super::{IN_ONE_GO, RuleInput};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{self, Affinity, Catalog, Column, MAIN, ReferentialAction, Table, TableKind};
use crate::dialect::Dialect;
use crate::effects::{Effects, Impact, Via, Write, WriteKind};

/// A destination that would drop or alter a value.
pub fn columns(from: &Table, to: &Table, span: Span) -> Option<Diagnostic> {
    let refuse = |message: String, help: String| Some(Rule::LossyMove.refuse(span, message).help(help));
    if to.kind != TableKind::Ordinary {
        return refuse(
            format!("`{}` is not an ordinary table", to.sql()),
            "name a table, or a new one for rowmill to make".to_owned(),
        );
    }
    from.visible_columns().find_map(|own| {
        let (name, table) = (&own.name, to.sql());
        let Some(theirs) = to.visible_columns().find(|theirs| theirs.name.eq_ignore_ascii_case(name)) else {
            own.generated_from.is_none().then_some(())?;
            let column = own.definition_as(from.dialect, name);
            let help = if from.dialect.is_postgres() || to.schema == MAIN {
                format!("first run: ALTER TABLE {table} ADD COLUMN {column};")
            } else {
                let (file, bare) = (&to.schema, from.dialect.ident(&to.name));
                format!("first run, on the file that is attached as `{file}`: ALTER TABLE {bare} ADD COLUMN {column};")
            };
            return refuse(format!("`{table}` has no column `{name}`, so its values would be lost"), help);
        };
        let problem = if theirs.generated_from.is_some() {
            own.generated_from.is_none().then_some("is generated")?
        } else if !keeps(from.dialect, own, theirs) {
            "would convert its values"
        } else if to.integer_key().is_some_and(|key| key.name == theirs.name) && !own.not_null {
            "would turn NULL into a new id"
        } else {
            return None;
        };
        refuse(
            format!("column `{name}` of `{table}` {problem}"),
            format!("declare it as in `{}`: {}", from.sql(), own.definition_as(from.dialect, name)),
        )
    })
}

/// Rows that a delete from one of the moved tables takes along, and that its copy cannot hold or find.
pub fn relatives(catalog: &dyn Catalog, from: &Table, span: Span) -> Option<Diagnostic> {
    for heir in catalog.tables().iter().filter(|table| table.is_below(from)) {
        let is_extra = |column: &&Column| column.generated_from.is_none() && from.column(&column.name).is_none();
        let Some(column) = heir.columns.iter().find(is_extra) else { continue };
        let message =
            format!("`{}` inherits from `{}`, and its column `{}` would be lost", heir.sql(), from.sql(), column.name);
        let help = format!("move the rows of `{}` in an earlier step, and say `allow lossy_move \"…\"`", heir.sql());
        return Some(Rule::LossyMove.refuse(span, message).help(help));
    }
    let mut children = catalog::children(catalog, from).into_iter();
    let (child, key) = children.find(|(_, key)| !key.refers(from) && key.on_delete == ReferentialAction::Cascade)?;
    let part = Table { schema: key.parent_schema, name: key.parent, dialect: from.dialect, ..Table::default() }.sql();
    let message = format!("the delete would cascade from `{part}` to rows of `{}` that are not moved", child.sql());
    let help = format!("give `{part}` a step of its own, with `source {part}` and `with {} to TABLE`", child.sql());
    Some(Rule::LossyMove.refuse(span, message).label("that foreign key refers to a part of this table").help(help))
}

/// A cascade is not held back by row security, so it would delete the rows that the role could not copy.
pub fn hidden_children(effects: &Effects) -> Option<Diagnostic> {
    let is_hidden = |write: &&Write| {
        write.via == Via::Cascade && write.kind == WriteKind::Delete && write.table.row_security.is_some()
    };
    let write = effects.writes.iter().find(is_hidden)?;
    let message = format!("the delete would cascade to rows of `{}` that row security may hide", write.table.sql());
    let help = "use a role that bypasses it; or if this role sees every child of a row that it moves, say `allow lossy_move \"…\"`";
    Some(Rule::LossyMove.refuse(write.span, message).label("those would be in neither table").help(help))
}

/// A `BEFORE` trigger of a destination that sets a column which is copied.
pub fn changed_copy(effects: &Effects, moved: &[Rc<Table>], destinations: &[Rc<Table>]) -> Option<Diagnostic> {
    effects.changed_inserts.iter().find_map(|write| {
        let from = &moved[destinations.iter().position(|destination| *destination == write.table)?];
        let column = from.columns.iter().find(|column| write.updates(&column.name))?;
        let message = format!("the move may change `{}` of `{}`{}", column.name, write.table.sql(), write.via);
        let help = "move to a table without that trigger, or if the copies may differ say `allow lossy_move \"…\"`";
        Some(Rule::LossyMove.refuse(write.span, message).label("a copy could differ from its row").help(help))
    })
}

/// Code that cannot be read might delete rows that are never copied, in a move or in a copy and a delete.
pub fn by_opaque_code(facts: &RuleInput) -> Option<Diagnostic> {
    let own = || facts.effects.writes.iter().filter(|write| write.via == Via::Direct);
    let copies = own().any(|write| matches!(write.kind, WriteKind::Insert { .. }));
    if !copies || !own().any(|write| write.kind == WriteKind::Delete) {
        return None;
    }
    let code = facts.effects.opaque(Impact::ChangesNamedTables)?;
    let message = format!("this step copies and deletes rows, and rowmill cannot see what {} changes", code.what);
    let allow = "if it deletes no rows and changes none that are copied, say `allow lossy_move \"…\"`";
    let help = if facts.is_move() { allow.to_owned() } else { format!("{allow}; else {IN_ONE_GO}") };
    Some(Rule::LossyMove.refuse(code.span, message).label("it could delete rows that are not copied").help(help))
}

fn keeps(dialect: Dialect, own: &Column, theirs: &Column) -> bool {
    use Affinity::{Blob, Integer, Numeric};
    if dialect.is_postgres() {
        let (own, theirs) = (own.declared_type.as_str(), theirs.declared_type.as_str());
        let widens = matches!((own, theirs), ("smallint", "integer" | "bigint") | ("integer", "bigint"))
            || (own.starts_with("character varying") && theirs == "text");
        return own == theirs || widens;
    }
    own.affinity == theirs.affinity
        || matches!((own.affinity, theirs.affinity), (_, Blob) | (Integer, Numeric) | (Numeric, Integer))
}

/// A delete that reaches rows which are not copied, or a trigger that changes the copies.
pub fn reach(effects: &Effects, moved: &[Rc<Table>], destinations: &[Rc<Table>]) -> Option<Diagnostic> {
    effects.writes.iter().filter(|write| write.via != Via::Direct).find_map(|write| {
        let name = write.table.sql();
        let loops = write
            .table
            .foreign_keys
            .iter()
            .any(|key| key.applies_to(&write.table) && key.on_delete == ReferentialAction::Cascade);
        let is_copied =
            moved[1..].contains(&write.table) && !loops && follows_moved_rows_only(effects, &write.table, moved);
        let (message, help) = match write.kind {
            WriteKind::Insert { .. } => return None,
            _ if destinations.iter().any(|destination| destination.overlaps(&write.table)) => (
                format!("the move {}, so a copy could differ from its row", write.describe()),
                "move to a table without that trigger".to_owned(),
            ),
            WriteKind::Delete if write.via == Via::Cascade && !is_copied => {
                let help = if moved.contains(&write.table) {
                    "clear those references in an earlier step".to_owned()
                } else {
                    format!("move them too: `with {name} to TABLE`")
                };
                (format!("the delete would cascade to rows of `{name}` that are not moved"), help)
            }
            // The upkeep of a full-text index loses nothing.
            WriteKind::Delete
                if write.via != Via::Cascade
                    && write.table.kind == TableKind::Ordinary
                    && !is_moved_already(effects, write, moved) =>
            {
                (
                    format!("the move {}, and those rows are not moved", write.describe()),
                    "move them in an earlier step if you want them kept, and say `allow lossy_move \"…\"`".to_owned(),
                )
            }
            _ => return None,
        };
        Some(Rule::LossyMove.refuse(write.span, message).help(help))
    })
}

/// Whether a trigger deletes only rows that the batch moves anyway. Those of the source are for `other_rows` to judge.
fn is_moved_already(effects: &Effects, delete: &Write, moved: &[Rc<Table>]) -> bool {
    let moves_them = |own: &Write| {
        own.via == Via::Direct
            && own.kind == WriteKind::Delete
            && own.table == delete.table
            && own.row.shares_path(&delete.row)
    };
    delete.table == moved[0] || effects.writes.iter().any(moves_them)
}

fn follows_moved_rows_only(effects: &Effects, child: &Table, moved: &[Rc<Table>]) -> bool {
    let mut deleted =
        effects.writes.iter().filter(|write| write.kind == WriteKind::Delete && !moved.contains(&write.table));
    !deleted.any(|parent| child.foreign_keys.iter().any(|key| key.applies_to(&parent.table)))
}
