//! Tries a job's DDL on PostgreSQL's [stand-ins](crate::catalog::stand_ins), so that later steps can be checked before any has run.
//!
//! No statement here may lock a real table more than a query does. One that could is not tried, and what it is about is *in doubt*
//! from then on: an error about that may be the catalog's, and so refuses nothing.

mod copies;

use std::rc::Rc;

use crate::analyse::doubts::{Doubts, calls_ddl, cascades};
use crate::analyse::{Checked, Context, statement_kind, validate};
use crate::base::span::Span;
use crate::catalog::stand_ins::{StandIns, TEMPORARY};
use crate::catalog::{self, SqlError, Table};
use crate::sql::ddl::{self, StatementKind, Subject};
use crate::sql::plpgsql::{self, PartPurpose};
use crate::sql::{Edit, Sql, TableName};

/// Makes the catalog show what a statement of any kind does to the schema, or else adds to the doubts.
pub(crate) fn replay(context: &mut Context, sql: &Sql) -> Checked<()> {
    let kind = ddl::classify(sql);
    if !matches!(kind, StatementKind::Rows) {
        let syntax = stand_ins(context).check_syntax(&sql.text);
        syntax.map_err(|error| validate::explain(context, sql, &error))?;
    }
    if sql.tokens()[0].is("DO") {
        replay_block(context, sql);
        return Ok(());
    }
    if !statement_kind::may_change_schema(sql) || matches!(kind, StatementKind::Code) {
        doubts(context).is_about_anything |= calls_ddl(context.catalog, sql);
        return Ok(());
    }
    let is_in_doubt = doubts(context).cover(sql.dialect, &sql.text);
    match try_statement(context, sql) {
        // It may have used an object that the real run will find otherwise.
        Ok(true) if is_in_doubt => doubts(context).add_names(sql),
        Ok(true) => {}
        Err(failure) if !is_in_doubt => return Err(validate::explain(context, &failure.sql, &failure.error).into()),
        Ok(false) | Err(_) => doubts(context).add_statement(sql),
    }
    Ok(())
}

fn doubts<'c>(context: &'c mut Context) -> &'c mut Doubts {
    context.doubts.get_or_insert_default()
}

fn stand_ins<'c>(context: &'c mut Context) -> &'c mut dyn StandIns {
    context.catalog.stand_ins().expect("DDL is only tried on a catalog that has stand-ins")
}

/// The block itself is not run, since it may look at rows or at the real catalog. Its DDL is tried as if every branch ran.
fn replay_block(context: &mut Context, block: &Sql) {
    let Some(body) = plpgsql::block_body(&block.tokens()).map(|body| plpgsql::string_value(&body)) else {
        doubts(context).is_about_anything = true;
        return;
    };
    let pieces = plpgsql::pieces(&body);
    // One statement, with at most a handler that does nothing, as in `CREATE TYPE …; EXCEPTION WHEN duplicate_object THEN NULL`.
    let always_runs = pieces.iter().skip(1).all(|piece| piece.role == PartPurpose::Condition);
    for piece in pieces {
        let Some(text) = piece.statement() else {
            doubts(context).is_about_anything = true;
            continue;
        };
        let sql = Sql::generated(block.dialect, &text, block.locate(block.whole()));
        if !sql.tokens().first().is_some_and(|first| first.is_any(&["CREATE", "ALTER", "DROP"])) {
            doubts(context).is_about_anything |= calls_ddl(context.catalog, &sql);
        } else if matches!(try_statement(context, &sql), Ok(true)) {
            if !always_runs || doubts(context).cover(sql.dialect, &sql.text) {
                doubts(context).add_names(&sql);
            }
        } else {
            doubts(context).add_statement(&sql);
        }
    }
}

/// The server's error, with the statement as it was tried.
struct Failure {
    sql: Sql,
    error: SqlError,
}

/// Says whether the catalog now shows all that some DDL does.
fn try_statement(context: &mut Context, sql: &Sql) -> Result<bool, Failure> {
    let names = match ddl::subject(sql) {
        Subject::Relations(names) => names,
        Subject::OtherObject => return Ok(stand_ins(context).change_other_object(&sql.text)),
        Subject::Nothing => return Ok(true),
        Subject::Unknown => return Ok(false),
    };
    let tokens = sql.tokens();
    let is_temporary = tokens.iter().take(3).any(|token| token.is_any(&["TEMP", "TEMPORARY"]));
    let mut tables = Vec::new();
    for name in &names {
        match table_of(context, name) {
            Some(table) => tables.push(table),
            None if stand_ins(context).reaches_real_relation(name) || copies::would_hide_table(context, name) => {
                return Ok(false);
            }
            None => {}
        }
    }
    let subject = table_of(context, &names[0]);
    if is_temporary && subject.is_some() {
        return Ok(false);
    }
    // The new table would come before another of its name on the search path.
    if let (StatementKind::CreateTable(name, _), Some(found)) = (ddl::classify(sql), &subject)
        && name.schema.is_none()
        && stand_ins(context).first_schema() != Some(&found.schema)
    {
        return Ok(false);
    }
    if subject.as_ref().is_some_and(|table| has_partitions(context, table)) {
        doubts(context).is_about_anything = true;
    }
    for removed in ddl::removed_tables(sql).iter().filter_map(|name| context.catalog.table(name)) {
        tables.extend(catalog::referrers(context.catalog, &removed));
    }
    if !copies::add(context, &tables) {
        return Ok(false);
    }
    if let Some(subject) = subject.as_ref().filter(|_| !tokens[0].is("CREATE")) {
        copies::add_views_of(context, subject);
    }
    let schema = match &subject {
        _ if is_temporary => Some(TEMPORARY),
        Some(table) => Some(table.schema.as_str()),
        None => names[0].schema.as_deref(),
    };
    let tried = on_stand_ins(sql, &names);
    match stand_ins(context).change_relations(&tried.text, schema) {
        Ok(has_run) => Ok(has_run && !cascades(sql)),
        Err(error) => Err(Failure { sql: tried, error }),
    }
}

/// The table or view that has a name, or has an index of that name.
fn table_of(context: &Context, name: &TableName) -> Option<Rc<Table>> {
    let has_index = |table: &Rc<Table>| {
        let sibling = TableName { name: table.name.clone(), ..name.clone() };
        table.indexes.iter().any(|index| index.name == name.name)
            && context.catalog.table(&sibling).as_ref() == Some(table)
    };
    context.catalog.table(name).or_else(|| context.catalog.tables().into_iter().find(has_index))
}

/// A stand-in has none, so they would not change with it.
fn has_partitions(context: &Context, table: &Table) -> bool {
    context.catalog.tables().iter().any(|other| other.is_below(table))
}

/// The statement with some names in the temporary schema, so that it cannot reach a real table. It reads no rows.
fn on_stand_ins(sql: &Sql, names: &[TableName]) -> Sql {
    let renamed = |name: &TableName| Edit::new(name.span, format!("{TEMPORARY}.{}", sql.dialect.ident(&name.name)));
    let mut edits: Vec<_> = names.iter().map(renamed).collect();
    let tokens = sql.tokens();
    let words = tokens.iter().take_while(|token| token.span.start < names[0].span.start);
    edits.extend(
        words.filter(|word| word.is_any(&["CONCURRENTLY", "UNLOGGED"])).map(|word| Edit::new(word.span, String::new())),
    );
    if ddl::filling_query(sql).is_some() {
        let start = match tokens.as_slice() {
            [.., with, no, data] if with.is("WITH") && no.is("NO") && data.is("DATA") => with.span.start,
            [.., with, data] if with.is("WITH") && data.is("DATA") => with.span.start,
            _ => sql.text.len(),
        };
        edits.push(Edit::new(Span::new(start, sql.text.len()), " WITH NO DATA".to_owned()));
    }
    sql.edited(edits)
}
