//! On Citus, repeats a batch's route for the other tables that a statement joins to the source by their distribution columns.
//!
//! Citus does not carry a list of values across a join. Without this the statement would go to every shard of those tables, and
//! could lock no row. The test only leaves out rows that no source row of the batch could match.

use crate::analyse::{Block, Context, Source};
use crate::base::span::Span;
use crate::effects::{ColocatedTable, ConditionPlace, Filter, OutlinedStatement};
use crate::sql::{Edit, Sql, outline};

/// Leaves both as they are unless all that it has written can be analysed again.
pub(crate) fn apply(context: &Context, source: &mut Source, block: &mut Block) {
    if block.effects.colocated_tables.iter().any(|table| table.route.is_some())
        && let Some((routed_source, routed_block)) = with_routes(context, source, block)
    {
        *source = routed_source;
        *block = routed_block;
    }
}

fn with_routes(context: &Context, source: &Source, block: &Block) -> Option<(Source, Block)> {
    let tables = &block.effects.colocated_tables;
    let mut source = source.clone();
    if let Some(filter) = &mut source.filters.each_batch {
        let sql = routed(&filter.sql, tables, None);
        *filter = Filter { condition: outline::expression(&sql).ok()?, sql };
    }
    let mut statements = block.statements.clone();
    // The parts of a `MERGE`, or of a `WITH` that writes, share one text.
    for (position, statement) in statements.iter_mut().enumerate().filter(|(_, statement)| statement.part.is_none()) {
        let sql = routed(&statement.sql, tables, Some(position));
        *statement = OutlinedStatement { outline: outline::statement(&sql, sql.whole()).ok()?, sql, part: None };
    }
    let block = Block::analyse(context, &source, statements).ok()?;
    Some((source, block))
}

/// The text of the statement at some position, or else of the filter, with the routes of its tables.
fn routed(sql: &Sql, tables: &[ColocatedTable], statement: Option<usize>) -> Sql {
    let own: Vec<_> = tables.iter().filter(|table| table.statement == statement).collect();
    let mut conditions: Vec<(ConditionPlace, Vec<&str>)> = Vec::new();
    for table in &own {
        // An entry of a `WITH` is met once for each of its uses, and all of them must agree.
        let is_agreed = own.iter().all(|other| other.item != table.item || other.route.is_some());
        let Some(route) = table.route.as_deref().filter(|_| is_agreed) else { continue };
        match conditions.iter_mut().find(|(place, _)| *place == table.condition) {
            Some((_, routes)) if routes.contains(&route) => {}
            Some((_, routes)) => routes.push(route),
            None => conditions.push((table.condition, vec![route])),
        }
    }
    let mut edits = Vec::new();
    for (place, routes) in conditions {
        let routes = routes.join(" AND ");
        match place {
            ConditionPlace::Written(span) => {
                edits.push(Edit::new(Span::at(span.start), "(".to_owned()));
                edits.push(Edit::new(Span::at(span.end), format!(")\n  AND {routes}")));
            }
            ConditionPlace::Missing(at) => edits.push(Edit::new(Span::at(at), format!("\nWHERE {routes}"))),
        }
    }
    sql.edited(edits)
}
