//! Finds the way for one statement of `alter` on SQLite. Most `ALTER TABLE`s only change the schema's text.

use super::rows::RowClauses;
use super::sqlite_rebuild::{self, NewTable, check_indexes, check_preparation, stored_table, tentatively};
use super::{changed_table, has_no_online_way};
use crate::analyse::{Checked, Context};
use crate::base::span::Span;
use crate::catalog::{self, Table, TableKind};
use crate::dialect::Dialect;
use crate::generate::online::{OnlineChange, sqlite};
use crate::judge::Judge;
use crate::rules::sqlite_version;
use crate::sql::ddl::{self, ActionKind, AlterTable, ClauseKind, CreateIndex, Entry, StatementKind, TableBody};
use crate::sql::outline::Outliner;
use crate::sql::{Sql, TableName};

/// Absent if it can run as it is. That goes for one that SQLite refuses too, which is reported when it is replayed.
pub(super) fn plan(context: &mut Context, judge: &mut Judge, sql: &Sql) -> Checked<Option<OnlineChange>> {
    if let Some(index) = CreateIndex::of(Dialect::Sqlite, &sql.text) {
        create_index(context, sql, &index)
    } else if let Some(alter) = AlterTable::of(sql) {
        alter_table(context, judge, sql, &alter)
    } else if let StatementKind::DropTable(name) = ddl::classify(sql) {
        drop_table(context, sql, &name)
    } else {
        drop_index(context, sql)
    }
}

/// The table as a statement leaves it.
fn result_of(context: &mut Context, sql: &Sql, table: &Table) -> Option<NewTable> {
    tentatively(context, |context| {
        context.catalog.apply(&sql.text).ok()?;
        NewTable::read(context, table)
    })
}

pub(super) fn create_index(context: &mut Context, sql: &Sql, parts: &CreateIndex) -> Checked<Option<OnlineChange>> {
    let span = sql.locate(parts.table.span);
    let table = changed_table(context, &parts.table, span)?;
    let (stored, mut keyed) = stored_table(context, &table, span)?;
    let Some(new) = result_of(context, sql, &table) else { return Ok(None) };
    let is_new = |name: &str| stored.indexes.iter().all(|old| old.name != name);
    let Some(index) = new.stored.indexes.iter().find(|index| is_new(&index.name)) else { return Ok(None) };
    keyed.table = Table::clone(&table);
    let change = sqlite::create_index(&keyed, &stored, index);
    check_preparation(context, &change, span)?;
    Ok(Some(change))
}

fn drop_index(context: &mut Context, sql: &Sql) -> Checked<Option<OnlineChange>> {
    let mut cursor = Outliner::new(sql.dialect, &sql.text);
    let is_drop = cursor.eat_any(&["DROP INDEX IF EXISTS", "DROP INDEX"]);
    let Some(name) = cursor.table_name().ok().filter(|_| is_drop) else { return Ok(None) };
    let is_named = |index: &str| index.eq_ignore_ascii_case(&name.name);
    let tables = context.catalog.tables();
    let Some(table) = tables.iter().find(|table| table.indexes.iter().any(|index| is_named(&index.name))) else {
        return Ok(None);
    };
    let span = sql.locate(name.span);
    let table = changed_table(context, &table.sibling(&table.name), span)?;
    let (mut stored, keyed) = stored_table(context, &table, span)?;
    stored.indexes.retain(|index| is_named(&index.name));
    // Dropping such an index is the cure for it, and needs none of its entries worked out.
    if stored.indexes.is_empty() || has_unstable_index(context, &name.name) {
        return Ok(None);
    }
    check_indexes(context, &stored, &keyed, span)?;
    Ok(Some(OnlineChange {
        table: Table::clone(&table),
        ..sqlite::drop_index(&keyed, &stored, &stored.indexes[0], &sql.text)
    }))
}

/// `name` is that of an index or of a table.
fn has_unstable_index(context: &Context, name: &str) -> bool {
    sqlite_version::schema_change(context.catalog, &sqlite_rebuild::reindex(name, Span::default())).is_some()
}

fn drop_table(context: &mut Context, sql: &Sql, name: &TableName) -> Checked<Option<OnlineChange>> {
    let span = sql.locate(name.span);
    if context.catalog.table(name).is_none_or(|table| matches!(table.kind, TableKind::View(_))) {
        return Ok(None);
    }
    let table = changed_table(context, name, span)?;
    if let Some(found) = catalog::children(context.catalog, &table).iter().find(|found| found.child != table)
        && context.has_foreign_keys()
    {
        let error = has_no_online_way(span).label(format!("rows of `{}` may refer to its rows", found.child.name));
        return Err(error.help("drop that table first, or rebuild it without its foreign key").into());
    }
    if has_unstable_index(context, &table.name) {
        let error =
            has_no_online_way(span).label("another version of SQLite could compute one of its indexes differently");
        return Err(error.help("drop its indexes first").into());
    }
    let (stored, keyed) = stored_table(context, &table, span)?;
    check_indexes(context, &stored, &keyed, span)?;
    Ok(Some(OnlineChange { table: Table::clone(&table), ..sqlite::drop_table(&keyed, &stored, &sql.text) }))
}

fn alter_table(
    context: &mut Context,
    judge: &mut Judge,
    sql: &Sql,
    alter: &AlterTable,
) -> Checked<Option<OnlineChange>> {
    let [action] = alter.actions.as_slice() else { return Ok(None) };
    if !matches!(action.kind, ActionKind::Add(_) | ActionKind::DropColumn(_) | ActionKind::ConstrainColumn) {
        return Ok(None);
    }
    let span = sql.locate(alter.table.span);
    let table = changed_table(context, &alter.table, span)?;
    let Some(new) = result_of(context, sql, &table) else { return Ok(None) };
    let body = TableBody::of(Dialect::Sqlite, &table.definition);
    let has_word = |span: Span, word: &str| {
        Dialect::Sqlite.significant(&table.definition, span).iter().any(|token| token.is(word))
    };
    match &action.kind {
        ActionKind::DropColumn(name) => {
            let generated = body.column(name).and_then(|column| column.clause(ClauseKind::Generated));
            if generated.is_some_and(|clause| !has_word(clause.span, "STORED")) {
                return Ok(None);
            }
        }
        ActionKind::Add(column) if column.column.is_some() => {
            let is_strict = has_word(body.options, "STRICT");
            let is_generated = column.clause(ClauseKind::Generated).is_some();
            let is_constrained = column.clause(ClauseKind::Check).is_some()
                || (is_generated && column.clause(ClauseKind::NotNull).is_some());
            if !is_strict && !is_constrained {
                return Ok(None);
            }
            if let Some(trial) = trial_of_column(context, sql, &table, column, is_strict) {
                return Ok(Some(sqlite::add_column(&table, trial, &new.stored.definition)));
            }
        }
        _ => {}
    }
    sqlite_rebuild::plan(context, judge, &table, &new, &RowClauses::default(), span).map(Some)
}

/// Statements that add the column to a table of one row. Absent if it needs the real table's other columns.
fn trial_of_column(
    context: &mut Context,
    sql: &Sql,
    table: &Table,
    column: &Entry,
    is_strict: bool,
) -> Option<Vec<String>> {
    let statements = vec![
        format!("CREATE TABLE rowmill_trial (rowmill_row ANY){}", if is_strict { " STRICT" } else { "" }),
        format!("INSERT INTO rowmill_trial SELECT 1 FROM {} LIMIT 1", table.sql()),
        format!("ALTER TABLE rowmill_trial ADD COLUMN {}", column.span.of(&sql.text)),
        "DROP TABLE rowmill_trial".to_owned(),
    ];
    let is_own_name = |name: &String| column.column.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name));
    let clauses =
        column.clauses.iter().filter(|clause| matches!(clause.kind, ClauseKind::Check | ClauseKind::Generated));
    let mut names = clauses.flat_map(|clause| Dialect::Sqlite.names(clause.body.of(&sql.text)));
    let stands_alone = names.all(|name| is_own_name(&name) || table.column(&name).is_none());
    let works =
        stands_alone && tentatively(context, |context| statements.iter().all(|sql| context.catalog.apply(sql).is_ok()));
    if works { Some(statements) } else { None }
}
