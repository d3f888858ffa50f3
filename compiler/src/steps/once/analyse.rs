//! Analyses one statement of a `once` step, and replays it on the catalog.

use super::schema_change::{self, RemovedTable};
use crate::analyse::{Checked, Context, called_code, clock, session, validate};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::effects::Effects;
use crate::generate::BuiltIndex;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::Token;
use crate::sql::mentions::{self, WriteVerb};
use crate::sql::{self, Edit, Sql, outline};
use crate::steps::tried_ddl;

pub(super) struct AnalysedStatement {
    /// The statement, with the run's clock.
    pub sql: Sql,
    pub kind: StatementKind,
    /// What it does to rows, if it is of a kind that can.
    pub effects: Option<Effects>,
    pub removed: Option<RemovedTable>,
}

/// Whether the catalog shows all that the step has done so far.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CatalogState {
    Current,
    /// The step has DDL that could not be replayed, so what follows is left for the server to validate.
    Stale,
}

/// Where a statement can run.
pub(super) enum Placement {
    InTransaction,
    OutsideTransaction { builds_index: Option<BuiltIndex> },
}

/// Finds where the statement at a position can run, and refuses it if that is nowhere in this step.
pub(super) fn placement(statements: &[Sql], position: usize) -> Checked<Placement> {
    let sql = &statements[position];
    session::refuse_in_once(sql, &statements[position + 1..])?;
    if works_in_transaction(sql) {
        return Ok(Placement::InTransaction);
    }
    if statements.len() > 1 {
        let error = Diagnostic::error("this statement cannot run inside a transaction").at(sql.locate(sql.whole()));
        return Err(error.help("give it a `once` step of its own").into());
    }
    Ok(Placement::OutsideTransaction { builds_index: built_index(sql)? })
}

fn works_in_transaction(sql: &Sql) -> bool {
    match ddl::classify(sql) {
        StatementKind::Pragma(name) => session::pragma_works_in_transaction(&name),
        StatementKind::Vacuum => false,
        _ => {
            let tokens = sql.tokens();
            let is_concurrent = sql.dialect.has_concurrent_ddl() && tokens.iter().any(|token| token.is("CONCURRENTLY"));
            !is_concurrent || tokens[0].is("REFRESH")
        }
    }
}

/// A build that is cut short leaves an invalid index behind, which a resume must find by its name.
fn built_index(sql: &Sql) -> Checked<Option<BuiltIndex>> {
    let tokens = sql.tokens();
    let StatementKind::Schema(Some(table)) = ddl::classify(sql) else { return Ok(None) };
    let Some(on) = tokens.iter().position(|token| token.is("ON")) else { return Ok(None) };
    let name = tokens[on - 1];
    if name.is("CONCURRENTLY") {
        let error = Diagnostic::error("this index has no name").at(sql.locate(tokens[on].span));
        return Err(error.help("name it, so that a build which is cut short can be found and done again").into());
    }
    Ok(Some(BuiltIndex { name: sql.dialect.name(name), table: table.span.of(&sql.text).to_owned() }))
}

/// `removed_earlier` are the tables that the job has dropped or replaced before this statement.
pub(super) fn statement(
    context: &mut Context,
    written: &Sql,
    catalog_state: CatalogState,
    removed_earlier: &[RemovedTable],
) -> Checked<AnalysedStatement> {
    let kind = ddl::classify(written);
    let sql = match kind {
        StatementKind::Rows | StatementKind::CreateTable(_, Some(_)) => clock::with_fixed_clock(context, written)?,
        StatementKind::Bulk | StatementKind::Code => sql::clock::fixed(written),
        _ => written.clone(),
    };
    let mut removed = None;
    let effects = match kind {
        StatementKind::Rows => Some(change_of_rows(context, &sql, catalog_state)?),
        StatementKind::Bulk | StatementKind::Code | StatementKind::Other => command(context, &sql)?,
        _ => {
            removed = schema_change::analyse(context, &sql, &kind, removed_earlier)?;
            filling_query(context, &sql)?
        }
    };
    Ok(AnalysedStatement { sql, kind, effects, removed })
}

fn change_of_rows(context: &mut Context, sql: &Sql, catalog_state: CatalogState) -> Checked<Effects> {
    if catalog_state == CatalogState::Current {
        validate::statement(context, sql)?;
    }
    if let Ok(statement) = outline::statement(sql, sql.whole()) {
        validate::refuse_returning(sql, &statement)?;
    }
    Ok(effects(context, sql))
}

/// Analyses a statement such as `TRUNCATE` or `DO`, which PostgreSQL cannot compile without running it.
fn command(context: &mut Context, sql: &Sql) -> Checked<Option<Effects>> {
    if sql.dialect.compiles_every_statement() {
        validate::statement(context, sql)?;
        return Ok(None);
    }
    let tokens = sql.tokens();
    let is_client = |pair: &&[Token]| pair[0].is_any(&["FROM", "TO"]) && pair[1].is_any(&["STDIN", "STDOUT"]);
    if tokens[0].is("COPY")
        && let Some(pair) = tokens.windows(2).find(is_client)
    {
        let error = Diagnostic::error("a step has no input or output to copy").at(sql.locate(pair[1].span));
        return Err(error.help("name a file on the server, or run it with psql before or after the job").into());
    }
    if called_code::bodies(context.catalog, sql).iter().any(|body| called_code::ends_transaction(body)) {
        let error = Diagnostic::error("this runs a COMMIT or a ROLLBACK of its own").at(sql.locate(tokens[0].span));
        return Err(error
            .label("a step commits together with its checkpoint")
            .help("take that out; in place of a loop that commits, write the one statement, which rowmill cuts into batches")
            .into());
    }
    Ok(Some(effects(context, sql)))
}

/// Analyses the query with which DDL fills a new table, if it has one.
fn filling_query(context: &mut Context, sql: &Sql) -> Checked<Option<Effects>> {
    let Some(query) = ddl::filling_query(sql) else { return Ok(None) };
    if sql.dialect.compiles_every_statement() {
        validate::statement(context, sql)?;
    }
    Ok(Some(effects(context, &sql.edited(vec![Edit::new(Span::new(0, query.start), String::new())]))))
}

/// Finds what a statement does, and adds that to the step's footprint.
fn effects(context: &mut Context, sql: &Sql) -> Effects {
    let effects = Effects::of_text(context.catalog, sql, context.has_foreign_keys());
    context.add_to_footprint(&effects);
    for target in mentions::targets(sql.dialect, &sql.tokens()) {
        if target.action == WriteVerb::Create {
            context.footprint.write_name(target.table.to_string(), "create");
        }
    }
    effects
}

/// Makes the catalog show what a statement does to the schema, or to the meaning of names, as far as it can.
pub(super) fn replay(context: &mut Context, statement: &AnalysedStatement, catalog_state: CatalogState) -> Checked<()> {
    let sql = &statement.sql;
    match &statement.kind {
        StatementKind::Maintenance if session::affects_analysis(sql) => replay_setting(context, sql, catalog_state),
        _ if context.doubts.is_some() => tried_ddl::replay(context, sql),
        _ if !statement.is_about_schema() || !sql.dialect.can_replay_ddl() => Ok(()),
        StatementKind::Pragma(name) if name != "legacy_alter_table" => Ok(()),
        StatementKind::Vacuum | StatementKind::Maintenance => validate::statement(context, sql),
        _ => {
            let ddl = without_rows(sql);
            context.catalog.apply(&ddl.text).map_err(|error| validate::explain(context, &ddl, &error).into())
        }
    }
}

/// The rest of the step is analysed under a setting that changes what its names mean.
fn replay_setting(context: &mut Context, sql: &Sql, catalog_state: CatalogState) -> Checked<()> {
    if let Err(error) = context.catalog.set_local(&sql.text)
        && catalog_state == CatalogState::Current
    {
        return Err(validate::explain(context, sql, &error).into());
    }
    Ok(())
}

/// The same DDL, but a table that it fills from a query stays empty.
fn without_rows(sql: &Sql) -> Sql {
    let Some(query) = ddl::filling_query(sql) else { return sql.clone() };
    sql.edited(vec![
        Edit::new(Span::at(query.start), "SELECT * FROM (".to_owned()),
        Edit::new(Span::at(query.end), ") LIMIT 0".to_owned()),
    ])
}

impl AnalysedStatement {
    /// Whether it is DDL, a pragma or maintenance, and not a statement about rows.
    pub fn is_about_schema(&self) -> bool {
        !matches!(self.kind, StatementKind::Rows | StatementKind::Bulk | StatementKind::Code | StatementKind::Other)
    }
}
