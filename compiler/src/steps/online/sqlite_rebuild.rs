//! Plans a rebuild on SQLite, by trying each part of it on the copy of the schema.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::rows::{self, DefaultValue, NewColumn, NewRows, RowClauses};
use super::{cannot_rebuild, definition_statements};
use crate::analyse::{Checked, Context, source, validate};
use crate::base::quote::{ident, string, unquote};
use crate::base::span::Span;
use crate::catalog::key::{Key, Segment};
use crate::catalog::stored::StoredTable;
use crate::catalog::{self, ChildKey, Column, ForeignKey, Table, TableKind, Trigger};
use crate::dialect::Dialect;
use crate::effects::Effects;
use crate::generate::online::sqlite::{self, IndexTree, bare_definition};
use crate::generate::online::{Build, CheckedKey, CopiedColumn, Locator, OnlineChange, OwnNames, RowMapping};
use crate::generate::{BatchRows, KeyedSource};
use crate::job::RebuildClauses;
use crate::judge::Judge;
use crate::rules::sqlite_version;
use crate::sql::Sql;
use crate::sql::ddl::{ClauseKind, TableBody};
use crate::sql::lexer::TokenKind;
use crate::sql::outline::Outliner;

/// The table as it is to be.
pub(super) struct NewTable {
    pub table: Rc<Table>,
    pub stored: StoredTable,
}

impl NewTable {
    pub fn read(context: &Context, old: &Table) -> Option<Self> {
        Some(Self {
            table: context.catalog.table(&old.sibling(&old.name))?,
            stored: context.catalog.stored_table(&old.name)?,
        })
    }
}

/// Takes back whatever `work` does to the copy of the schema.
pub(super) fn tentatively<T>(context: &mut Context, work: impl FnOnce(&mut Context) -> T) -> T {
    context.catalog.begin_attempt();
    let value = work(context);
    context.catalog.end_attempt(false);
    value
}

pub(super) fn stored_table(context: &Context, table: &Table, span: Span) -> Checked<(StoredTable, KeyedSource)> {
    let is_text = |stored: &StoredTable| {
        let indexes = stored.indexes.iter().filter_map(|index| index.definition.as_ref());
        !indexes.chain([&stored.definition]).any(|text| text.contains(char::REPLACEMENT_CHARACTER))
    };
    let Some(stored) = context.catalog.stored_table(&table.name).filter(is_text) else {
        return Err(cannot_rebuild(table, span, "its definition is not in UTF-8")
            .help("change it with `once { … }`")
            .into());
    };
    let keyed = stored.keyed().ok_or_else(|| source::has_no_key(table, span))?;
    Ok((stored, keyed))
}

/// A statement that works out every entry of an index, or of a table's indexes.
pub(super) fn reindex(name: &str, span: Span) -> Sql {
    Sql::generated(Dialect::Sqlite, &format!("REINDEX {}", ident(name)), span)
}

/// Runs SQL that rowmill has made from stored definitions on the copy of the schema.
fn apply(context: &mut Context, statement: &str, span: Span) -> Checked<()> {
    let explain = |context: &Context, error| {
        validate::explain(context, &Sql::generated(Dialect::Sqlite, statement, span), &error)
    };
    context.catalog.restore(statement).map_err(|error| explain(context, error).into())
}

/// Refuses a table whose indexes need a function or a collation that only the application has.
pub(super) fn check_indexes(
    context: &mut Context,
    stored: &StoredTable,
    keyed: &KeyedSource,
    span: Span,
) -> Checked<()> {
    for index in &stored.indexes {
        apply(context, &IndexTree::new(stored, keyed, index, &index.name).sorted_entries(), span)?;
    }
    Ok(())
}

/// Has SQLite compile all that a change is prepared with, and the application's writes beside its triggers.
pub(super) fn check_preparation(context: &mut Context, change: &OnlineChange, span: Span) -> Checked<()> {
    let mut statements = [change.create.clone(), change.attach.clone()].concat();
    let mut logs = Vec::from_iter(change.copy.iter().map(|copy| &copy.log));
    let all_rows = Segment::default();
    let mut queries = Vec::new();
    if let Some(copy) = &change.copy {
        queries
            .extend([copy.step.statements(BatchRows::Range(&all_rows)), copy.mapping.mismatches(&all_rows)].concat());
    }
    for build in &change.builds {
        if let Build::Tree(tree, log) = build {
            queries.push(tree.sorted_entries());
            logs.extend(log.as_deref());
        }
    }
    queries.extend(logs.iter().flat_map(|log| log.evict.iter().chain(&log.refill).cloned()));
    statements.extend(queries.iter().map(|sql| format!("EXPLAIN {sql}")));
    let before = working_statements(context, &change.table);
    tentatively(context, |context| {
        statements.iter().try_for_each(|sql| apply(context, sql, span))?;
        check_still_working(context, &change.table, &before, span)
    })
}

/// For each view and each table whose triggers may need a table, whether some statement of each kind compiles.
fn working_statements(context: &Context, table: &Table) -> BTreeMap<String, Result<(), String>> {
    let names_it = |sql: &str| Dialect::Sqlite.names(sql).iter().any(|name| name.eq_ignore_ascii_case(&table.name));
    let mut results = BTreeMap::new();
    for other in context.catalog.tables() {
        let name = other.sql();
        let mut statements = Vec::new();
        if matches!(other.kind, TableKind::View(_)) {
            statements.push(("a read of", format!("SELECT * FROM {name}")));
        }
        if *other == *table || other.triggers.iter().any(|trigger| names_it(&trigger.sql)) {
            let columns = other.visible_columns().filter(|column| column.generated_from.is_none());
            let assignments: Vec<_> = columns.map(|column| format!("{0} = {0}", ident(&column.name))).collect();
            statements.push(("an insert into", format!("INSERT INTO {name} DEFAULT VALUES")));
            statements.push(("an update of", format!("UPDATE {name} SET {}", assignments.join(", "))));
            statements.push(("a delete from", format!("DELETE FROM {name}")));
        }
        for (what, sql) in statements {
            results.insert(format!("{what} `{name}`"), context.catalog.validate(&sql).map_err(|error| error.message));
        }
    }
    results
}

fn check_still_working(
    context: &Context,
    table: &Table,
    before: &BTreeMap<String, Result<(), String>>,
    span: Span,
) -> Checked<()> {
    for (what, result) in working_statements(context, table) {
        if let (Some(Ok(())), Err(message)) = (before.get(&what), result) {
            let error = cannot_rebuild(table, span, &format!("{what} would then fail: {message}"));
            return Err(error
                .help("drop the view or trigger in an earlier step, and make it anew in a later one")
                .into());
        }
    }
    Ok(())
}

pub(super) fn of_clauses(
    context: &mut Context,
    judge: &mut Judge,
    table: &Table,
    clauses: &RebuildClauses<Sql>,
) -> Checked<OnlineChange> {
    let span = clauses.table.span;
    let (old, _) = stored_table(context, table, span)?;
    let rows = RowClauses::read(clauses.keep.as_ref(), clauses.values.as_ref())?;
    let statements = match &clauses.definition {
        Some(block) => definition_statements(context, table, block)?,
        None => Vec::new(),
    };
    let new = tentatively(context, |context| redefine(context, table, &old, &statements, span))?;
    let change = plan(context, judge, table, &new, &rows, span)?;
    redefine(context, table, &old, &statements, span)?;
    judge.applied_ddl(context, &reindex(&table.name, span));
    Ok(change)
}

/// The name of the table's own index or trigger that a statement drops, if it is such a statement.
pub(super) fn dropped_object(table: &Table, sql: &Sql) -> Option<String> {
    let mut cursor = Outliner::new(sql.dialect, &sql.text);
    let own: Vec<_> = if cursor.eat("DROP INDEX") {
        table.indexes.iter().map(|index| &index.name).collect()
    } else {
        cursor.expect("DROP TRIGGER").ok()?;
        table.triggers.iter().map(|trigger| &trigger.name).collect()
    };
    cursor.eat("IF EXISTS");
    let name = cursor.table_name().ok()?;
    own.into_iter().find(|own| name.is(own)).cloned()
}

/// Gives the table in the copy of the schema the definition of `as`, if there is one, with its old indexes and triggers.
fn redefine(
    context: &mut Context,
    table: &Table,
    old: &StoredTable,
    statements: &[Sql],
    span: Span,
) -> Checked<NewTable> {
    if !statements.is_empty() {
        let before = working_statements(context, table);
        apply(context, &format!("DROP TABLE {}", table.sql()), span)?;
        let mut replaced = Vec::new();
        for sql in statements {
            match dropped_object(table, sql) {
                Some(name) => replaced.push(name),
                None => context.catalog.apply(&sql.text).map_err(|error| validate::explain(context, sql, &error))?,
            }
        }
        if let Some(written) = NewTable::read(context, table) {
            replaced.extend(written.stored.indexes.into_iter().map(|index| index.name));
            replaced.extend(written.table.triggers.iter().map(|trigger| trigger.name.clone()));
        }
        let stays = |name: &str| !replaced.iter().any(|other| other.eq_ignore_ascii_case(name));
        for index in old.indexes.iter().filter(|index| stays(&index.name)) {
            if let Some(Err(error)) = index.definition.as_ref().map(|definition| context.catalog.restore(definition)) {
                let why = format!("its index `{}` does not fit the new definition: {}", index.name, error.message);
                return Err(cannot_rebuild(table, span, &why)
                    .help("drop the index first, or define it anew in `as`")
                    .into());
            }
        }
        let is_replaced =
            |text: &String| table.triggers.iter().any(|trigger| trigger.sql == *text && !stays(&trigger.name));
        old.triggers.iter().filter(|text| !is_replaced(text)).try_for_each(|trigger| apply(context, trigger, span))?;
        check_still_working(context, table, &before, span)?;
    }
    NewTable::read(context, table)
        .ok_or_else(|| cannot_rebuild(table, span, "the new definition is of another table").into())
}

/// The copy of the schema must show the table as it is before the rebuild.
pub(super) fn plan(
    context: &mut Context,
    judge: &mut Judge,
    table: &Table,
    new: &NewTable,
    clauses: &RowClauses,
    span: Span,
) -> Checked<OnlineChange> {
    let (old, own_order) = stored_table(context, table, span)?;
    check_indexes(context, &old, &own_order, span)?;
    judge.report(sqlite_version::copy_of_rows(context.catalog, table, span));
    let row_key = Key::of_rows(table).ok_or_else(|| source::has_no_key(table, span))?;
    let new_key = Key::of_rows(&new.table).ok_or_else(|| source::has_no_key(&new.table, span))?;
    let mut rows = rows::plan(context, judge, table, clauses, new_columns(new), span)?;
    check_referred_columns(context, table, &new.table, &rows, span)?;
    let names = OwnNames::of(table);
    let copy = copy_of(context, judge, table, &new.stored, &names, span)?;
    let mapping = RowMapping {
        locator: locator(table, &row_key, new_key, clauses, &mut rows),
        checked_keys: checked_keys(context, table, &new.table, &rows),
        keyed: KeyedSource { table: table.clone(), key: row_key.clone(), row_key },
        reads_other_tables: rows.reads_other_tables,
        names,
        keep: rows.keep,
        columns: rows.columns,
    };
    let mut change = sqlite::rebuild(mapping, &old, &new.stored, &copy);
    change.switch.statements = with_new_triggers(change.switch.statements, table, &new.table);
    check_preparation(context, &change, span)?;
    Ok(change)
}

/// The statements of a switch, after those that drop the triggers which go or change, and before those that make the new ones.
fn with_new_triggers(switch: Vec<String>, old: &Table, new: &Table) -> Vec<String> {
    let lacks = |table: &Table, trigger: &Trigger| table.triggers.iter().all(|own| own.sql != trigger.sql);
    let going = old.triggers.iter().filter(|trigger| lacks(new, trigger));
    let coming = new.triggers.iter().filter(|trigger| lacks(old, trigger));
    let drops = going.map(|trigger| format!("DROP TRIGGER {}", ident(&trigger.name)));
    drops.chain(switch).chain(coming.map(|trigger| trigger.sql.clone())).collect()
}

fn new_columns(new: &NewTable) -> Vec<NewColumn> {
    let text = &new.stored.definition;
    let body = TableBody::of(Dialect::Sqlite, text);
    let default = |column: &Column| {
        let clause = body.column(&column.name)?.clause(ClauseKind::Default)?;
        let tokens = Dialect::Sqlite.significant(text, clause.body);
        let is_value = |word: &str| {
            ["NULL", "TRUE", "FALSE"].iter().any(|value| word.eq_ignore_ascii_case(value))
                || word.to_ascii_uppercase().starts_with("CURRENT_")
        };
        Some(DefaultValue::Expression(match tokens.as_slice() {
            // Here alone, a name is a string.
            [_, name] if name.kind == TokenKind::Quoted || (name.kind == TokenKind::Word && !is_value(name.text)) => {
                string(&unquote(name.text))
            }
            _ => tokens.get(1)?.span.to(clause.body).of(text).to_owned(),
        }))
    };
    let stored = new.table.visible_columns().filter(|column| column.generated_from.is_none());
    stored.map(|column| NewColumn { column: column.clone(), default: default(column), is_fresh: false }).collect()
}

fn check_referred_columns(context: &Context, table: &Table, new: &Table, rows: &NewRows, span: Span) -> Checked<()> {
    let compares_alike = |name: &str| {
        let (Some(old), Some(new)) = (table.column(name), new.column(name)) else { return false };
        old.collation == new.collation && (old.affinity == new.affinity || new.affinity.is_numeric())
    };
    rows::check_referred_columns(context, table, rows, compares_alike, span)?;
    for ChildKey { child, key } in
        catalog::children(context.catalog, table).into_iter().filter(|found| *found.child != *table)
    {
        let referred = |parent: &Table| {
            key.pairs(&child, parent).into_iter().map(|pair| pair.parent.to_lowercase()).collect::<Vec<_>>()
        };
        let is_key_of = |parent: &Table| {
            let is_referred = |key: &Vec<String>| {
                key.len() == referred(parent).len()
                    && key.iter().all(|name| referred(parent).contains(&name.to_lowercase()))
            };
            parent.unique_keys().iter().any(is_referred)
        };
        if is_key_of(table) && (referred(table) != referred(new) || !is_key_of(new)) {
            let why = format!("the new definition lacks the key that `{}` refers to", child.name);
            return Err(cannot_rebuild(table, span, &why).help("keep that PRIMARY KEY or UNIQUE in it").into());
        }
    }
    Ok(())
}

/// The table that is filled, in its own order. What it computes for a row is judged here.
fn copy_of(
    context: &mut Context,
    judge: &mut Judge,
    table: &Table,
    new: &StoredTable,
    names: &OwnNames,
    span: Span,
) -> Checked<KeyedSource> {
    let name = names.name("new");
    let copy = tentatively(context, |context| {
        apply(context, &bare_definition(new, &name), span)?;
        let insert = Sql::generated(Dialect::Sqlite, &format!("INSERT INTO {} DEFAULT VALUES", ident(&name)), span);
        judge.any_sql(context, &Effects::of_text(context.catalog, &insert, false));
        Ok::<_, Vec<_>>(context.catalog.stored_table(&name))
    })?;
    let order = |table: &StoredTable| table.clustered_key.as_ref().map(|key| key.entry.clone());
    // SQLite ends the entries of such a constraint with an ascending key, and those of any index that can be made with
    // a descending one.
    let descends = order(new).is_some_and(|entry| entry.iter().any(|field| field.descending));
    let has_odd_index = descends && new.indexes.iter().any(|index| index.definition.is_none());
    match copy.filter(|copy| order(copy) == order(new) && !has_odd_index).and_then(|copy| copy.keyed()) {
        Some(keyed) => Ok(keyed),
        None => {
            let error = cannot_rebuild(
                table,
                span,
                "a UNIQUE constraint and the order of its primary key depend on each other",
            );
            Err(error.help("in `as`, write that constraint as a CREATE UNIQUE INDEX").into())
        }
    }
}

/// Also has a rowid that no value is given for stay as it is.
fn locator(table: &Table, old_key: &Key, new_key: Key, clauses: &RowClauses, rows: &mut NewRows) -> Locator {
    let copied = |rows: &NewRows, name: &str| rows.columns.iter().position(|copied| copied.column.name == name);
    let is_carried = |rows: &NewRows, name: &str| copied(rows, name).is_some_and(|at| rows.columns[at].is_carried);
    if new_key.index.is_some() {
        let is_same = old_key.index.is_some()
            && old_key.has_same_order(&new_key)
            && old_key
                .parts
                .iter()
                .zip(&new_key.parts)
                .all(|(old, new)| old.column.affinity == new.column.affinity && is_carried(rows, &new.column.name));
        return if is_same { Locator::SameKey(new_key) } else { Locator::Map(new_key) };
    }
    let rowid = new_key.parts[0].column.clone();
    let has_value =
        !rowid.hidden && (is_carried(rows, &rowid.name) || clauses.value_of(Dialect::Sqlite, &rowid.name).is_some());
    if has_value {
        let is_old_rowid = table.integer_key().is_some_and(|old| old.name.eq_ignore_ascii_case(&rowid.name));
        if is_old_rowid && is_carried(rows, &rowid.name) {
            return Locator::SameKey(new_key);
        }
        // For a NULL, SQLite would pick a rowid that a later row may need. Text fails the row instead.
        if let Some(at) = copied(rows, &rowid.name) {
            rows.columns[at].value = format!("coalesce({}, 'NULL')", rows.columns[at].value);
        }
        return Locator::Map(new_key);
    }
    let had_rowid = old_key.index.is_none();
    let value = if had_rowid { old_key.columns("") } else { "NULL".to_owned() };
    rows.columns.retain(|copied| copied.column.name != rowid.name);
    rows.columns.insert(0, CopiedColumn { column: rowid, value, is_compared: false, is_carried: false });
    if had_rowid { Locator::SameKey(new_key) } else { Locator::Map(new_key) }
}

/// The foreign keys that are new, or whose columns get other values.
fn checked_keys(context: &Context, old: &Table, new: &Table, rows: &NewRows) -> Vec<CheckedKey> {
    let is_carried = |name: &String| {
        rows.columns.iter().any(|copied| copied.is_carried && copied.column.name.eq_ignore_ascii_case(name))
    };
    let identity =
        |key: &ForeignKey| format!("{:?} {} {:?}", key.columns, key.parent, key.parent_columns).to_lowercase();
    let is_unchanged = |key: &ForeignKey| {
        key.columns.iter().all(is_carried) && old.foreign_keys.iter().any(|was| identity(was) == identity(key))
    };
    let checked = |key: &ForeignKey| CheckedKey::new(new, key, &*context.catalog.table(&old.sibling(&key.parent))?);
    new.foreign_keys.iter().filter(|key| context.has_foreign_keys() && !is_unchanged(key)).filter_map(checked).collect()
}
