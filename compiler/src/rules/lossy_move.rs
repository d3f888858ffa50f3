//! `move to` must keep every value of every row that it deletes.

use std::rc::Rc;

use super::Rule;
use crate::catalog::{Affinity, Column, Table, TableKind};
use crate::diagnostic::{Diagnostic, Span};
use crate::effects::{Effects, Via, WriteKind};
use crate::sql::Dialect;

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
            let help = format!("first run: ALTER TABLE {table} ADD COLUMN {};", own.mirror(from.dialect, name));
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
            format!("declare it as in `{}`: {}", from.sql(), own.mirror(from.dialect, name)),
        )
    })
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
            .any(|key| key.refers(&write.table) && key.on_delete == crate::catalog::Reaction::Cascade);
        let is_copied =
            moved[1..].contains(&write.table) && !loops && follows_moved_rows_only(effects, &write.table, moved);
        let (message, help) = match write.kind {
            WriteKind::Insert { .. } => return None,
            _ if destinations.contains(&write.table) => (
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
                    && !moved.contains(&write.table) =>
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

fn follows_moved_rows_only(effects: &Effects, child: &Table, moved: &[Rc<Table>]) -> bool {
    let mut deleted =
        effects.writes.iter().filter(|write| write.kind == WriteKind::Delete && !moved.contains(&write.table));
    !deleted.any(|parent| child.foreign_keys.iter().any(|key| key.refers(&parent.table)))
}
