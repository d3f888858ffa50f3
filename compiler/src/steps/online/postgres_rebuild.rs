//! Plans a rebuild on PostgreSQL, from the server's descriptions of the table and of an empty one with the new definition.

use super::rows::{self, DefaultValue, NewColumn, NewRows, RowClauses};
use super::{cannot_rebuild, definition_statements, postgres_keys};
use crate::analyse::{Checked, Context, source};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::span::Span;
use crate::catalog::description::{ConstraintKind, DescribedColumn, Relation, TableDescription};
use crate::catalog::key::Key;
use crate::catalog::{Column, SqlError, Table};
use crate::dialect::Dialect;
use crate::generate::KeyedSource;
use crate::generate::online::postgres::{EmptyTable, NewForeignKey, Rebuild, Sequences, index_body};
use crate::generate::online::{CopiedColumn, Locator, OnlineChange, OwnNames, RowMapping, stored_key};
use crate::job::RebuildClauses;
use crate::judge::Judge;
use crate::sql::ddl::{self, ClauseKind, CreateIndex, StatementKind, TableBody};
use crate::sql::{Edit, Sql, mentions};

pub(super) struct NewDefinition {
    /// Without foreign keys.
    pub description: TableDescription,
    pub kept_keys: Vec<NewForeignKey>,
    pub written_keys: Vec<NewForeignKey>,
    /// The names of the columns that do not continue an old one.
    pub fresh_columns: Vec<String>,
    pub partitions: Vec<(Relation, String)>,
    pub last_statements: Vec<String>,
}

pub(super) fn server_error(error: &SqlError, span: Span) -> Diagnostic {
    Diagnostic::error(&error.message).at(span)
}

pub(super) fn describe(context: &Context, table: &Table, span: Span) -> Checked<TableDescription> {
    context.catalog.describe(table).map_err(|error| server_error(&error, span).into())
}

/// The user's `CREATE INDEX`, for the empty table.
pub(super) fn index_on(empty: &EmptyTable, sql: &Sql, parts: &CreateIndex) -> String {
    let unique = if parts.is_unique { "UNIQUE " } else { "" };
    let name = parts.name.as_ref().map_or("", |name| name.span.of(&sql.text));
    format!("CREATE {unique}INDEX {name} ON {} {}", empty.name, parts.body.of(&sql.text))
}

pub(super) fn of_clauses(
    context: &mut Context,
    judge: &mut Judge,
    table: &Table,
    clauses: &RebuildClauses<Sql>,
) -> Checked<OnlineChange> {
    let span = clauses.table.span;
    let old = describe(context, table, span)?;
    let rows = RowClauses::read(clauses.keep.as_ref(), clauses.values.as_ref())?;
    if let Some(publication) = old.publication.as_ref().filter(|_| rows.keep.is_some() || !rows.values.is_empty()) {
        let why =
            format!("the subscribers of publication {publication} would not hear of what `keep` and `values` change");
        return Err(cannot_rebuild(table, span, &why).help("change the rows with `each chunk { … }` instead").into());
    }
    let mut new = NewDefinition {
        description: old.clone(),
        kept_keys: postgres_keys::existing(&old),
        written_keys: Vec::new(),
        fresh_columns: Vec::new(),
        partitions: Vec::new(),
        last_statements: Vec::new(),
    };
    new.description.constraints.retain(|constraint| constraint.kind != ConstraintKind::ForeignKey);
    if let Some(block) = &clauses.definition {
        redefine(context, table, &old, &definition_statements(context, table, block)?, &mut new)?;
    }
    plan(context, judge, table, &old, new, &rows, span)
}

/// Applies the statements of `as`. The old indexes, foreign keys and sequences stay, unless it has others in their place.
fn redefine(
    context: &mut Context,
    table: &Table,
    old: &TableDescription,
    statements: &[Sql],
    new: &mut NewDefinition,
) -> Checked<()> {
    let empty = EmptyTable::named(&table.name);
    let definition = &statements[0];
    let span = definition.locate(definition.whole());
    let body = TableBody::of(Dialect::Postgres, &definition.text);
    if body.options.of(&definition.text).to_ascii_uppercase().contains("INHERITS") {
        return Err(cannot_rebuild(table, span, "the new table inherits from another")
            .help("add that in a later `alter` step")
            .into());
    }
    let text = body.text_with(&definition.text, |clause| clause.kind != ClauseKind::ForeignKey);
    let mut create = vec![format!("CREATE TABLE {} {text}", empty.name)];
    for sql in &statements[1..] {
        match CreateIndex::of(sql.dialect, &sql.text) {
            Some(index) => create.push(index_on(&empty, sql, &index)),
            None => new.partitions.extend(partition(context, table, sql)),
        }
    }
    let written = context
        .catalog
        .try_on_empty_table(&table.name, &create, &[])
        .map_err(|error| server_error(&error, span))?
        .description;
    let kept =
        old.indexes.iter().filter(|index| old.constraint_of(index).is_none() && written.index(&index.name).is_none());
    let kept: Vec<_> = kept.collect();
    let change: Vec<_> = kept.iter().map(|index| empty.create_index(index)).collect();
    let tried = context.catalog.try_on_empty_table(&table.name, &create, &change).map_err(|error| {
        let why = format!("one of its indexes does not fit the new definition: {}", error.message);
        cannot_rebuild(table, span, &why).help("drop that index first, or define it anew in `as`")
    })?;
    new.description = tried.description;
    // `LIKE` makes the old indexes again under other names.
    let is_repeated =
        |index| written.constraint_of(index).is_none() && kept.iter().any(|old| index_body(old) == index_body(index));
    let repeated: Vec<_> = written
        .indexes
        .iter()
        .filter(|index| text.to_ascii_uppercase().contains("LIKE") && is_repeated(index))
        .collect();
    new.description.indexes.retain(|index| !repeated.iter().any(|repeated| repeated.name == index.name));
    for column in &mut new.description.columns {
        carry_sequence_over(old, column);
    }

    new.written_keys = postgres_keys::written(context, table, definition, body.entries.iter(), &[])?;
    let has_column = |name: &String| new.description.column(name).is_some();
    let is_replaced =
        |old: &NewForeignKey| new.written_keys.iter().any(|key| key.columns == old.columns || key.name == old.name);
    new.kept_keys.retain(|key| key.columns.iter().all(has_column) && !is_replaced(key));
    let is_lost = |name: &&String| !new.description.constraints.iter().any(|constraint| constraint.name == **name);
    let own = old.constraints.iter().filter(|constraint| constraint.kind != ConstraintKind::ForeignKey);
    let lost: Vec<_> = own.map(|constraint| &constraint.name).filter(is_lost).collect();
    if !lost.is_empty() {
        context
            .footprint
            .notes
            .push(format!("the new definition has no constraint named {}", listed(lost).replace('`', "")));
    }
    Ok(())
}

/// A column that was numbered by a sequence still is, unless the new definition says how it gets its values.
fn carry_sequence_over(old: &TableDescription, column: &mut DescribedColumn) {
    let Some(was) = old.column(&column.name) else { return };
    let Some(sequence) = was.sequence.as_ref().filter(|_| column.sequence.is_none() && column.default.is_none()) else {
        return;
    };
    if !["smallint", "integer", "bigint"].contains(&column.data_type.as_str()) || column.generated.is_some() {
        return;
    }
    match sequence.identity {
        Some(_) => column.sequence = Some(sequence.clone()),
        None => column.default.clone_from(&was.default),
    }
}

/// A `CREATE TABLE … PARTITION OF`, for the table that is being filled. Absent for any other statement.
fn partition(context: &Context, table: &Table, sql: &Sql) -> Option<(Relation, String)> {
    let StatementKind::CreateTable(name, _) = ddl::classify(sql) else { return None };
    let tokens = sql.tokens();
    let at = tokens.windows(2).position(|pair| pair[0].is("PARTITION") && pair[1].is("OF"))?;
    let parent = mentions::name_list(sql.dialect, &tokens, at + 2).into_iter().next()?;
    let partition = Relation { schema: name.schema.unwrap_or(table.schema.clone()), name: name.name };
    let qualified = format!("{}.{}", sql.dialect.ident(&partition.schema), sql.dialect.ident(&partition.name));
    let mut edits = vec![Edit::new(name.span, qualified)];
    if context.catalog.table(&parent).is_some_and(|parent| *parent == *table) {
        edits.push(Edit::new(parent.span, OwnNames::of(table).sql("new")));
    }
    Some((partition, sql.edited(edits).text))
}

pub(super) fn plan(
    context: &mut Context,
    judge: &mut Judge,
    table: &Table,
    old: &TableDescription,
    mut new: NewDefinition,
    clauses: &RowClauses,
    span: Span,
) -> Checked<OnlineChange> {
    refuse_obstacles(table, old, span)?;
    let names = OwnNames::of(table);
    let is_fresh = |name: &str| new.fresh_columns.iter().any(|fresh| fresh == name);
    let is_filled = |name: &str| {
        clauses.value_of(Dialect::Postgres, name).is_some() || (old.column(name).is_some() && !is_fresh(name))
    };
    let sequences = Sequences::plan(&Relation::of(table), &names, old, &mut new.description, is_filled);
    let new_column = |column: &DescribedColumn| {
        let number = sequences
            .values
            .iter()
            .find(|(name, _)| *name == column.name)
            .map(|(_, next)| DefaultValue::Number(next.clone()));
        let default = column.default.clone().or(column.type_default.clone()).map(DefaultValue::Expression);
        NewColumn { column: plain_column(column), default: number.or(default), is_fresh: is_fresh(&column.name) }
    };
    let columns = new.description.columns.iter().filter(|column| column.generated.is_none()).map(new_column).collect();
    let mut rows = rows::plan(context, judge, table, clauses, columns, span)?;
    let compares_alike = |name: &str| {
        old.column(name).zip(new.description.column(name)).is_some_and(|(old, new)| compares_alike(old, new))
    };
    rows::check_referred_columns(context, table, &rows, compares_alike, span)?;

    let is_carried =
        |rows: &NewRows, name: &str| rows.columns.iter().any(|copied| copied.is_carried && copied.column.name == name);
    let changed_keys = new
        .kept_keys
        .iter()
        .filter(|key| !key.columns.iter().all(|name| is_carried(&rows, name) && compares_alike(name)));
    let checked_keys =
        changed_keys.chain(&new.written_keys).filter_map(|key| postgres_keys::to_check(context, table, key)).collect();

    let mut keyed_table = table.clone();
    let row_key = Key::of_rows_or_storage(&mut keyed_table).ok_or_else(|| source::has_no_key(table, span))?;
    let has_key_columns = !row_key.parts.iter().all(|part| {
        is_carried(&rows, &part.column.name) && compares_alike(&part.column.name) && part.collate().is_empty()
    });
    let locator = if has_key_columns { stored_key(&row_key) } else { row_key.clone() };
    for (old_part, part) in row_key.parts.iter().zip(&locator.parts).filter(|_| has_key_columns) {
        rows.columns.push(CopiedColumn {
            column: part.column.clone(),
            value: old_part.sql(),
            is_compared: false,
            is_carried: false,
        });
    }
    let mapping = RowMapping {
        keyed: KeyedSource { table: keyed_table, key: row_key.clone(), row_key: row_key.clone() },
        reads_other_tables: rows.reads_other_tables,
        names,
        keep: rows.keep,
        columns: rows.columns,
        locator: Locator::SameKey(locator),
        checked_keys,
    };
    // The plain statement numbers rows in the order in which they are stored.
    let storage = Key::of_storage(table);
    let mut step = mapping.step(if rows.are_numbered { &storage } else { &row_key });
    if rows.are_numbered {
        step.order_reason = Some("numbers its rows".to_owned());
    } else if !row_key.is_by_storage() {
        step.storage_order = Some(storage);
    }
    let rebuild = Rebuild {
        old,
        new: new.description,
        foreign_keys: [new.kept_keys, new.written_keys].concat(),
        sequences,
        partitions: new.partitions,
        last_statements: new.last_statements,
        has_key_columns,
    };
    Ok(rebuild.generate(mapping, step))
}

fn refuse_obstacles(table: &Table, old: &TableDescription, span: Span) -> Checked<()> {
    if table.is_distributed() {
        let why = "Citus keeps its rows, and lets no trigger follow the application's writes to them";
        return Err(cannot_rebuild(table, span, why)
            .help("add a new column and fill it with `each chunk`; or, if a long lock is acceptable, use `once { … }`")
            .into());
    }
    if let Some(obstacle) = old.obstacles.first() {
        return Err(cannot_rebuild(table, span, obstacle)
            .help("change that first, or change the table with `once { … }`")
            .into());
    }
    Ok(())
}

fn plain_column(column: &DescribedColumn) -> Column {
    Column { name: column.name.clone(), declared_type: column.data_type.clone(), ..Column::default() }
}

/// Whether every value that fits both is the same in the two, and sorts the same.
fn compares_alike(old: &DescribedColumn, new: &DescribedColumn) -> bool {
    let is_number = |column: &DescribedColumn| plain_column(column).is_integer() || column.data_type == "numeric";
    let is_text =
        |column: &DescribedColumn| column.data_type == "text" || column.data_type.starts_with("character varying");
    let is_exact = plain_column(old).is_stored_exactly_in(&plain_column(new));
    let is_same_kind =
        old.data_type == new.data_type || (is_number(old) && is_number(new)) || (is_text(old) && is_text(new));
    is_exact && is_same_kind && old.collation == new.collation
}
