//! The statements that a chunked step runs for each batch.

use super::{Checked, Context, Source, clock, session, statement_kind, validate};
use crate::base::diagnostic::Diagnostic;
use crate::effects::{Effects, OutlinedStatement, StepSql};
use crate::generate::pushed_bounds::PushedBounds;
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::tree::{Change, Statement};

/// Valid statements, with what they and the step's filters do.
pub(crate) struct Block {
    pub statements: Vec<OutlinedStatement>,
    pub effects: Effects,
    /// For each statement, its subqueries that are kept to the batch. It is empty until a rewrite has looked for those.
    pub pushed: Vec<Vec<PushedBounds>>,
}

impl Block {
    pub fn analyse(context: &Context, source: &Source, statements: Vec<OutlinedStatement>) -> Checked<Self> {
        let step = StepSql {
            source: &source.table,
            filter: source.filter(),
            filter_once: source.filters.once.as_ref(),
            statements: &statements,
            foreign_keys: context.has_foreign_keys(),
            deletes_children: source.deletes_children,
        };
        let mut effects = Effects::of_step(context.catalog, &step);
        effects.errors.extend(statements.iter().find_map(|statement| merge_into_source(context, source, statement)));
        if effects.errors.is_empty() {
            Ok(Self { statements, effects, pushed: Vec::new() })
        } else {
            Err(effects.errors)
        }
    }
}

/// Bounds on a `MERGE`'s target would make the rows outside them look missing, and so have them inserted.
fn merge_into_source(context: &Context, source: &Source, statement: &OutlinedStatement) -> Option<Diagnostic> {
    let merge = statement.merge()?;
    let target = context.catalog.table(merge.target.table()?)?;
    if !target.overlaps(&source.table) || !merge.changes.iter().any(Change::is_insert) {
        return None;
    }
    let error =
        Diagnostic::error("this MERGE inserts into the step's source").at(statement.sql.locate(merge.target.span));
    Some(error.help("make the table after USING the `source`, or run it in one go with `once { … }`"))
}

/// Validates and outlines each statement of a block, with the run's clock. It reports the errors of them all.
pub(crate) fn outline_statements(context: &mut Context, block: &Sql) -> Checked<Vec<OutlinedStatement>> {
    let mut statements = Vec::new();
    let mut errors = Vec::new();
    for sql in block.statements() {
        match clock::with_fixed_clock(context, &sql).and_then(|sql| validate::outline(context, sql)) {
            Ok(outlines) => statements.extend(outlines),
            Err(more) => errors.extend(more),
        }
    }
    if errors.is_empty() { Ok(statements) } else { Err(errors) }
}

/// The same for a block whose statements must all change rows. `clause` is its name in messages.
pub(crate) fn outline_changes(context: &mut Context, block: &Sql, clause: &str) -> Checked<Vec<OutlinedStatement>> {
    for sql in block.statements() {
        session::refuse_in_batch(&sql, clause)?;
        let is_command = matches!(ddl::classify(&sql), StatementKind::Bulk | StatementKind::Maintenance);
        if is_command || statement_kind::may_change_schema(&sql) {
            return Err(not_a_change(&sql, clause).into());
        }
    }
    let statements = outline_statements(context, block)?;
    for (position, OutlinedStatement { sql, outline, .. }) in statements.iter().enumerate() {
        if matches!(outline, Statement::Select(_)) {
            return Err(not_a_change(sql, clause).into());
        }
        let is_entry_of_with = statements.get(position + 1).is_some_and(|next| !next.has_own_text());
        if !is_entry_of_with {
            validate::refuse_returning(sql, outline)?;
        }
    }
    Ok(statements)
}

fn not_a_change(sql: &Sql, clause: &str) -> Diagnostic {
    Diagnostic::error(format!("`{clause}` takes UPDATE, DELETE and INSERT"))
        .at(sql.locate(sql.tokens()[0].span))
        .help("put DDL in a `once` step, and a SELECT in a `check` step or `rowmill query`")
}
