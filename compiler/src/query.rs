//! Cuts a read-only query up by the key of the table that it scans.

use std::rc::Rc;

use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{Catalog, Table, TableKind};
use crate::dialect::Dialect;
use crate::effects::{Effects, OutlinedStatement, StepSql};
use crate::generate::splice::{BatchBounds, Splicer};
use crate::generate::{BoundedSql, KeyedSource, PARTIALS, TempTable};
use crate::rewrite::aggregate;
use crate::sql::tree::{FromItem, Query, Statement};
use crate::sql::{Sql, clock, outline};

const CANNOT_FOLLOW: &str = "rowmill cannot follow it";

pub struct ParallelQuery {
    pub keyed: KeyedSource,
    /// What each chunk runs.
    pub scan: BoundedSql,
    /// The table for the chunks' rows and the query over it, unless those rows are the answer as they stand.
    pub merge: Option<Merge>,
}

/// How the partial rows of an aggregate become its result.
pub struct Merge {
    pub partials: TempTable,
    pub query: String,
}

/// `scanned` is the name by which the query knows the table that its plan starts with. The error says why the query
/// must run as one statement.
pub fn parallel_query(catalog: &mut dyn Catalog, text: &str, scanned: &str) -> Result<ParallelQuery, String> {
    let statement = outlined(clock::fixed(&Sql::generated(Dialect::Sqlite, text, Span::default()).trimmed()))?;
    let Statement::Select(query) = &statement.outline else { return Err("it is not a SELECT".to_owned()) };
    let source =
        scanned_table(catalog, query, scanned).ok_or("its outermost FROM does not name the table that it scans")?;
    let key = Key::of_rows(&source.table).ok_or("the table has no key")?;
    let keyed = KeyedSource { table: Table::clone(&source.table), key: key.clone(), row_key: key };
    let effects = effects_of(catalog, &source.table, &statement);
    refuse_hazards(&effects, source.item)?;

    let access = &effects.batch_accesses[0];
    if access.operators().any(|used| used.operator.is_aggregation()) {
        return in_two_layers(catalog, &source.table, keyed, &statement);
    }
    if let Some(used) = access.operators().next() {
        return Err(format!("{} needs all rows at once", used.operator));
    }
    if !query.order_by.is_empty() {
        return Err("`ORDER BY` needs all rows at once".to_owned());
    }
    Ok(ParallelQuery { scan: bounded(&keyed, &statement, &effects), merge: None, keyed })
}

/// The table that a query's plan starts with.
struct ScannedTable {
    table: Rc<Table>,
    /// Its position in the outermost `FROM`.
    item: usize,
}

fn scanned_table(catalog: &dyn Catalog, query: &Query, label: &str) -> Option<ScannedTable> {
    let from = &query.cores[0].from;
    let item =
        from.iter().position(|item: &FromItem| item.label().is_some_and(|own| own.eq_ignore_ascii_case(label)))?;
    let table = catalog.table(from[item].table()?).filter(|table| table.kind == TableKind::Ordinary)?;
    Some(ScannedTable { table, item })
}

/// Refuses what would give another answer in chunks, whether or not their rows are merged.
fn refuse_hazards(effects: &Effects, scanned_item: usize) -> Result<(), &'static str> {
    let access = &effects.batch_accesses[0];
    if !effects.errors.is_empty() || access.source_item != Some(scanned_item) {
        return Err(CANNOT_FOLLOW);
    }
    if !effects.per_statement_calls.is_empty() {
        return Err("it has a value that each chunk would compute anew");
    }
    if access.nullable_source.is_some() {
        return Err("an outer join can fill its table with NULLs");
    }
    Ok(())
}

/// Splits a query that aggregates into partial aggregates for each chunk, and a merge.
fn in_two_layers(
    catalog: &mut dyn Catalog,
    source: &Rc<Table>,
    keyed: KeyedSource,
    statement: &OutlinedStatement,
) -> Result<ParallelQuery, String> {
    let layers = aggregate::split(catalog, statement)?;
    let partials = TempTable::new(Dialect::Sqlite, PARTIALS, &layers.definitions, "");
    catalog
        .apply(&partials.create)
        .and_then(|()| catalog.validate(&layers.partial.text))
        .and_then(|()| catalog.validate(&layers.merge))
        .map_err(|error| format!("its two layers do not fit together ({})", error.message))?;
    let partial = outlined(layers.partial)?;
    let scan = bounded(&keyed, &partial, &effects_of(catalog, source, &partial));
    Ok(ParallelQuery { scan, merge: Some(Merge { partials, query: layers.merge }), keyed })
}

fn outlined(sql: Sql) -> Result<OutlinedStatement, &'static str> {
    let outline = outline::statement(&sql, sql.whole()).map_err(|_| CANNOT_FOLLOW)?;
    Ok(OutlinedStatement { sql, outline, part: None })
}

fn effects_of(catalog: &dyn Catalog, source: &Rc<Table>, statement: &OutlinedStatement) -> Effects {
    let statements = std::slice::from_ref(statement);
    let step =
        StepSql { source, filter: None, filter_once: None, statements, foreign_keys: false, deletes_children: false };
    Effects::of_step(catalog, &step)
}

fn bounded(keyed: &KeyedSource, statement: &OutlinedStatement, effects: &Effects) -> BoundedSql {
    Splicer::new(keyed, statement, &effects.batch_accesses[0]).bound(BatchBounds::KeyRange(None), false)
}
