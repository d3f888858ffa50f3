//! A block that must be one query, as in `check`, `gate`, `throttle while`, `chunk by` and `read`.

use super::{Checked, Context, clock, validate};
use crate::base::diagnostic::Diagnostic;
use crate::effects::Effects;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::tree::Statement;
use crate::sql::{Sql, mentions, outline};

/// A valid query that runs as a single statement.
pub(crate) struct Query {
    pub sql: Sql,
    pub effects: Effects,
}

/// The time that a query sees when it asks for the current one.
#[derive(Clone, Copy)]
pub(crate) enum Clock {
    /// The moment at which the run began.
    Fixed,
    Real,
}

/// `clause` is the block's name in messages.
pub(crate) fn analyse(context: &mut Context, block: &Sql, clause: &str, clock: Clock) -> Checked<Query> {
    let written = only_query(block, clause)?;
    let sql = match clock {
        Clock::Fixed => clock::with_fixed_clock(context, &written)?,
        Clock::Real => written,
    };
    validate::statement(context, &sql)?;
    let effects = Effects::of_text(context.catalog, &sql, false);
    context.add_to_footprint(&effects);
    Ok(Query { sql, effects })
}

/// The one statement of a block, unless that is not a query or there are more.
pub(crate) fn only_query(block: &Sql, clause: &str) -> Checked<Sql> {
    match <[Sql; 1]>::try_from(block.statements()) {
        Ok([sql]) if may_be_query(&sql) => Ok(sql),
        _ => {
            let error = Diagnostic::error(format!("`{clause}` takes one SELECT")).at(block.locate(block.whole()));
            Err(error.help("join several with UNION ALL; changes belong in `once` or `each chunk`").into())
        }
    }
}

fn may_be_query(sql: &Sql) -> bool {
    match outline::statement(sql, sql.whole()) {
        Ok(statement) => matches!(statement, Statement::Select(_)),
        // What is no statement at all passes, so that it gets the engine's own error.
        Err(_) => {
            matches!(ddl::classify(sql), StatementKind::Rows | StatementKind::Other)
                && mentions::targets(sql.dialect, &sql.tokens()).is_empty()
        }
    }
}
