//! Rewrites of the text, before it is analysed, into plainer SQL that means the same.

mod limit;
mod roll_up;
mod view;

use crate::analyse::{Context, Source};
use crate::sql::tree::Statement;
use crate::sql::{Sql, outline};

/// `block` has the statements of `each chunk`. One that cannot be read is left for the analysis to report.
pub(crate) fn rewrite(context: &mut Context, source: &mut Source, block: &Sql) -> Sql {
    if let Some(rewritten) = roll_up::rewrite(context, source, block) {
        return rewritten;
    }
    let mut edits = Vec::new();
    for span in block.dialect.statements(&block.text) {
        let Ok(Statement::Change(change)) = outline::statement(block, span) else { continue };
        if let Some(found) = limit::edits(context, block, &change) {
            edits.extend(found);
        } else if let Some(found) = view::edits(context, block, span, &change) {
            let view = change.target.table().map(ToString::to_string).unwrap_or_default();
            source
                .rewrites
                .push(format!("The change goes to the table behind the view {view}, whose key the batches need."));
            edits.extend(found);
        }
    }
    block.edited(edits)
}
