//! `between waves`: upkeep that runs outside any transaction. It may run twice after a crash, so it may change no rows.

use crate::analyse::query::{self, Clock};
use crate::analyse::{Checked, Context, session, validate};
use crate::base::diagnostic::Diagnostic;
use crate::catalog::key::Key;
use crate::effects::Impact;
use crate::job::StepAction;
use crate::judge::Judge;
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};

/// The statements beside `VACUUM` that only reorganise or describe what is stored.
const UPKEEP: [&str; 6] = ["ANALYZE", "ANALYSE", "REINDEX", "CLUSTER", "CHECKPOINT", "NOTIFY"];

fn statements(context: &Context) -> Vec<Sql> {
    context.step().between_waves.iter().flat_map(Sql::statements).collect()
}

/// The part of the checks that needs no schema.
pub(crate) fn check_kinds(context: &Context) -> Checked<()> {
    let is_allowed = |sql: &Sql| match ddl::classify(sql) {
        // `VACUUM INTO` makes a file, and fails the second time.
        StatementKind::Vacuum => !sql.tokens().iter().any(|token| token.is("INTO")),
        StatementKind::Maintenance => sql.tokens()[0].is_any(&UPKEEP),
        StatementKind::Pragma(name) => session::pragma_acts_on_file(&name) && name != "journal_mode",
        StatementKind::Rows => query::only_query(sql, "between waves").is_ok(),
        _ => false,
    };
    match statements(context).iter().find(|sql| !is_allowed(sql)) {
        Some(sql) => Err(changes_too_much(sql).into()),
        None => Ok(()),
    }
}

pub(super) fn compile(context: &mut Context, judge: &mut Judge) -> Checked<Vec<String>> {
    check_kinds(context)?;
    let statements = statements(context);
    for sql in &statements {
        match ddl::classify(sql) {
            StatementKind::Rows => check_query(context, judge, sql)?,
            StatementKind::Vacuum if has_hidden_rowid(context) => return Err(renumbers_source(sql).into()),
            _ if sql.dialect.compiles_every_statement() => validate::statement(context, sql)?,
            _ => {}
        }
    }
    Ok(statements.into_iter().map(|sql| sql.text).collect())
}

fn check_query(context: &mut Context, judge: &mut Judge, sql: &Sql) -> Checked<()> {
    let effects = query::analyse(context, sql, "between waves", Clock::Real)?.effects;
    let may_write = effects.opaque_code.iter().any(|code| code.impact != Impact::ReadsAnyTable);
    if may_write || !effects.writes.is_empty() {
        return Err(changes_too_much(sql).into());
    }
    judge.any_sql(context, &effects);
    Ok(())
}

/// Whether the step's source goes by rowids that a `VACUUM` may renumber.
fn has_hidden_rowid(context: &Context) -> bool {
    let StepAction::Chunked(clauses) = &context.step().action else { return false };
    let key = context.catalog.table(&clauses.source.table).and_then(|table| Key::of_rows(&table));
    key.is_some_and(|key| key.is_hidden_rowid())
}

fn changes_too_much(sql: &Sql) -> Diagnostic {
    Diagnostic::error("`between waves` may run again after a crash, so it may not change rows, the schema or settings")
        .at(sql.locate(sql.whole()))
        .help("it takes VACUUM, ANALYZE, REINDEX, a checkpoint or a query that only reads; give anything else a `once` step")
}

fn renumbers_source(sql: &Sql) -> Diagnostic {
    Diagnostic::error("a VACUUM may renumber the rowids that this step goes by")
        .at(sql.locate(sql.whole()))
        .help("give it a `once` step after this one")
}
