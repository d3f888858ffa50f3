//! Cuts a read-only query up by the key of the table that it scans.

use std::rc::Rc;

use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{Catalog, Table, TableKind};
use crate::dialect::Dialect;
use crate::effects::{Effects, StepSql};
use crate::generate::splice::{RowSelection, Splicer};
use crate::generate::{BoundedSql, KeyedSource, PARTIALS, TempTable};
use crate::sql::tree::Statement;
use crate::sql::{Sql, clock, outline};

pub struct ParallelQuery {
    pub keyed: KeyedSource,
    /// What each chunk runs.
    pub scan: BoundedSql,
    /// The table for the chunks' rows and the query over it, unless those rows are the answer as they stand.
    pub merge: Option<(TempTable, String)>,
}

/// `scanned` is the name by which the query knows the table that its plan starts with. The error says why the query
/// must run as one statement.
pub fn parallel_query(catalog: &mut dyn Catalog, text: &str, scanned: &str) -> Result<ParallelQuery, String> {
    let sql = clock::fixed(&Sql::generated(Dialect::Sqlite, text, Span::default()).trimmed());
    let statement = outline::statement(&sql, sql.whole()).map_err(|_| "rowmill cannot follow it")?;
    let Statement::Select(query) = &statement else { return Err("it is not a SELECT".to_owned()) };
    let item =
        query.cores[0].from.iter().find(|item| item.label().is_some_and(|label| label.eq_ignore_ascii_case(scanned)));
    let table = item.and_then(|item| catalog.table(item.table()?)).filter(|table| table.kind == TableKind::Ordinary);
    let table = table.ok_or("its outermost FROM does not name the table that it scans")?;
    let key = Key::of_rows(&table).ok_or("the table has no key")?;
    let keyed = KeyedSource { table: Table::clone(&table), key: key.clone(), row_key: key };
    let effects = effects_of(catalog, &table, &sql, &statement);
    let shape = &effects.batch_accesses[0];
    let operators: Vec<_> =
        shape.query_blocks.iter().flat_map(|level| &level.operators).map(|(_, name)| *name).collect();
    let is_scanned =
        shape.source_item.is_some_and(|source| item.is_some_and(|item| item.span == query.cores[0].from[source].span));
    match () {
        () if !effects.errors.is_empty() || !is_scanned => return Err("rowmill cannot follow it".to_owned()),
        () if !effects.volatile.is_empty() => {
            return Err("it has a value that each chunk would compute anew".to_owned());
        }
        () if shape.query_blocks.iter().any(|level| level.nullable.is_some()) => {
            return Err("an outer join can fill its table with NULLs".to_owned());
        }
        () => {}
    }
    let bound = |sql: &Sql, statement: &Statement, effects: &Effects| {
        let splicer = Splicer { keyed: &keyed, sql, statement, shape: &effects.batch_accesses[0] };
        splicer.bound(RowSelection::KeyRange(None), None)
    };
    if !operators.iter().any(|name| ["`GROUP BY`", "an aggregate"].contains(name)) {
        if let Some(operator) = operators.first().or((!query.order_by.is_empty()).then_some(&"`ORDER BY`")) {
            return Err(format!("{operator} needs all rows at once"));
        }
        return Ok(ParallelQuery { scan: bound(&sql, &statement, &effects), merge: None, keyed });
    }
    let split = crate::rewrite::aggregate::split(catalog, &sql, &statement)?;
    let partials = TempTable::new(Dialect::Sqlite, PARTIALS, &split.definitions, "");
    let valid = catalog
        .apply(&partials.create)
        .and_then(|()| catalog.validate(&split.partial.text))
        .and_then(|()| catalog.validate(&split.merge));
    valid.map_err(|error| format!("its two layers do not fit together ({})", error.message))?;
    let partial = outline::statement(&split.partial, split.partial.whole()).map_err(|_| "rowmill cannot follow it")?;
    let scan = bound(&split.partial, &partial, &effects_of(catalog, &table, &split.partial, &partial));
    Ok(ParallelQuery { scan, merge: Some((partials, split.merge)), keyed })
}

fn effects_of(catalog: &dyn Catalog, source: &Rc<Table>, sql: &Sql, statement: &Statement) -> Effects {
    Effects::of_step(
        catalog,
        &StepSql { source, filter: None, filter_once: None, statements: vec![(sql, statement)], foreign_keys: false },
    )
}
