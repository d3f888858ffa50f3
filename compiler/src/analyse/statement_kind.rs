//! Questions about what kind of statement some SQL is, which go by its text alone.

use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};

/// Whether a statement is DDL, or code that may run some.
pub(crate) fn may_change_schema(sql: &Sql) -> bool {
    match ddl::classify(sql) {
        StatementKind::CreateTable(..)
        | StatementKind::DropTable(_)
        | StatementKind::RenameTable(..)
        | StatementKind::Schema(_)
        | StatementKind::Code => true,
        _ => sql.dialect.has_select_into() && is_select_into(sql),
    }
}

fn is_select_into(sql: &Sql) -> bool {
    sql.tokens().windows(2).any(|pair| pair[1].is("INTO") && !pair[0].is_any(&["INSERT", "MERGE"]))
}

/// Whether a statement changes the schema, and no rows.
pub(crate) fn only_changes_schema(sql: &Sql) -> bool {
    matches!(
        ddl::classify(sql),
        StatementKind::CreateTable(_, None)
            | StatementKind::DropTable(_)
            | StatementKind::RenameTable(..)
            | StatementKind::Schema(_)
    )
}
