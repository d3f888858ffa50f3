//! Row security hides rows from the role in silence, so a step could end well having dealt with only some of them.

use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{Catalog, Table};
use crate::effects::{Effects, Impact, Via};

const BYPASS: &str = "connect as a role that bypasses it, or name one with `setting role = NAME`";

pub fn check(catalog: &dyn Catalog, effects: &Effects) -> Option<Diagnostic> {
    let writes = effects.writes.iter().map(|write| (&write.table, &write.via, write.span));
    let reads = effects.reads.iter().map(|read| (&read.table, &read.via, read.span));
    if let Some((table, via, span)) = writes.chain(reads).find(|(table, ..)| table.row_security.is_some()) {
        return Some(refuse(table, via, span));
    }
    let code = effects.opaque.iter().find(|code| matches!(code.reach, Impact::ReadsAnyTable | Impact::Anything))?;
    let table = catalog.tables().into_iter().find(|table| table.row_security.is_some())?;
    let message = format!(
        "row security applies to this role on `{}`, and rowmill cannot see what {} uses",
        table.sql(),
        code.what
    );
    let help = format!("{BYPASS}; or if that code uses no such table, say `allow row_security \"…\"`");
    Some(Rule::RowSecurity.refuse(code.span, message).help(help))
}

pub fn refuse(table: &Table, via: &Via, span: Span) -> Diagnostic {
    let message = format!("row security applies to this role on `{}`, which the step uses{via}", table.sql());
    let help =
        format!("{BYPASS}; or if the rows that this role sees are the ones meant, say `allow row_security \"…\"`");
    Rule::RowSecurity.refuse(span, message).label("the step would pass over the rows that a policy hides").help(help)
}

/// For a step that locks the rows of each batch. No `allow` lifts this, as the rows would be lost to rowmill's own SQL.
pub fn locks(source: &Table, span: Span) -> Option<Diagnostic> {
    if !source.row_security.as_ref()?.locks_hide_rows {
        return None;
    }
    let message =
        format!("this step locks rows of `{}`, and the role may not update all that it can read", source.sql());
    let help = format!(
        "row security is the cause: {BYPASS}; or give the role an UPDATE policy like its SELECT policy; or give each statement a step of its own, with no `filter once`"
    );
    Some(Diagnostic::error(message).at(span).label("`FOR UPDATE` would leave the other rows out").help(help))
}
