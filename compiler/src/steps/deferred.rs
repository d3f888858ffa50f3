//! A step that depends on DDL which has not run yet on PostgreSQL. A run compiles it when that has.
//!
//! It is checked beforehand on [stand-ins](super::tried_ddl), as far as those can show that DDL. In any case, what it does to the
//! tables that exist already is looked at now, so that a conflict with another step, or row security, is refused before the job
//! changes anything.

use std::rc::Rc;

use crate::analyse::doubts::{Doubts, calls_ddl};
use crate::analyse::{Context, statement_kind};
use crate::base::span::Span;
use crate::catalog::{Catalog, Table};
use crate::effects::{Effects, Via};
use crate::job::render::Rendered;
use crate::job::{ChunkedClauses, StepAction, Work};
use crate::judge::Judge;
use crate::rules::row_security;
use crate::sql::ddl::{self, ActionKind, AlterTable, StatementKind};
use crate::sql::{Edit, Sql, TableName};

/// What can be known of a deferred step.
struct Preview {
    /// The existing tables that its clauses name.
    tables: Vec<NamedTable>,
    /// The effects of each of its filters and statements.
    effects: Vec<Effects>,
}

struct NamedTable {
    table: Rc<Table>,
    span: Span,
}

/// For each step, whether it is deferred: it names something that the DDL of an earlier, unfinished step names.
pub(crate) fn which(rendered: &Rendered, catalog: &dyn Catalog, finished: &[bool]) -> Vec<bool> {
    let mut deferred = vec![false; finished.len()];
    let dialect = rendered.job.dialect;
    if dialect.can_replay_ddl() {
        return deferred;
    }
    let mut changed = vec![Doubts::default(); finished.len()];
    for &index in rendered.order.sequence().iter().filter(|index| !finished[**index]) {
        let text = all_text(rendered, index);
        let mut earlier = (0..finished.len()).filter(|earlier| rendered.order.precedes(*earlier, index));
        deferred[index] = earlier.any(|earlier| changed[earlier].cover(dialect, &text));
        let own = &mut changed[index];
        let action = &rendered.steps[index].action;
        for sql in action.ddl_block().iter().flat_map(|block| block.statements()) {
            // The function that a query calls may be yet to be made.
            let is_unknown_query = deferred[index] && sql.tokens()[0].is("SELECT");
            own.is_about_anything |= reaches_unnamed_objects(&sql) || is_unknown_query || calls_ddl(catalog, &sql);
            if statement_kind::may_change_schema(&sql) {
                own.add_names(&sql);
                for parent in freed_parents(catalog, &sql) {
                    own.add_name(&parent);
                }
            }
        }
        match action {
            StepAction::Rebuild(clauses) => own.add_name(&clauses.table.name),
            // A move makes its destination.
            StepAction::Chunked(clauses) if deferred[index] && matches!(clauses.work, Work::Move { .. }) => {
                own.add_names(&Sql::generated(dialect, &text, Span::default()));
            }
            _ => {}
        }
    }
    deferred
}

/// The tables to which a foreign key refers that some DDL may drop.
fn freed_parents(catalog: &dyn Catalog, sql: &Sql) -> Vec<String> {
    let drops_something = |alter: &AlterTable| {
        alter
            .actions
            .iter()
            .any(|action| matches!(action.kind, ActionKind::DropColumn(_) | ActionKind::DropConstraint(_)))
    };
    let mut children = ddl::removed_tables(sql);
    children.extend(AlterTable::of(sql).filter(drops_something).map(|alter| alter.table));
    let children = children.iter().filter_map(|name| catalog.table(name));
    children.flat_map(|child| child.foreign_keys.clone()).map(|key| key.parent).collect()
}

/// All the clauses of a step that can name something.
pub(crate) fn all_text(rendered: &Rendered, index: usize) -> String {
    let step = &rendered.steps[index];
    let definition = rendered.definition(index);
    let blocks = step.gate.iter().chain(&step.between_waves).chain(&step.throttle_while);
    blocks.fold(definition.rows + &definition.work, |text, block| text + "\n" + &block.text)
}

/// Whether a later step may depend on a statement without using any of its names. An extension brings functions and
/// types, a type is used through the columns that have it, a function through triggers, and an index through its table.
fn reaches_unnamed_objects(sql: &Sql) -> bool {
    match sql.tokens().as_slice() {
        [first, ..] if first.is_any(&["DO", "CALL"]) => true,
        [_, second, ..] if second.is_any(&["EXTENSION", "CAST", "OPERATOR"]) => true,
        [first, second, ..] if first.is_any(&["ALTER", "DROP"]) && second.is_any(&["INDEX", "SCHEMA"]) => true,
        [first, .., last] if first.is("DROP") && last.is("CASCADE") => true,
        [first, second, ..] => first.is("ALTER") && second.is_any(&["TYPE", "DOMAIN"]),
        _ => false,
    }
}

pub(crate) fn compile(context: &mut Context, judge: &mut Judge) {
    let preview = analyse(context);
    apply_rules(context, judge, &preview);
}

fn analyse(context: &mut Context) -> Preview {
    let mut preview = Preview { tables: Vec::new(), effects: Vec::new() };
    let statements = match &context.step().action {
        StepAction::Once(block) | StepAction::Check(block) | StepAction::Alter(block) => block.statements(),
        StepAction::Undo(_) => Vec::new(),
        StepAction::Rebuild(clauses) => {
            if let Some(table) = context.catalog.table(&clauses.table) {
                context.footprint.write(&table, "rebuild");
            }
            Vec::new()
        }
        StepAction::Chunked(clauses) => {
            preview.tables = analyse_named_tables(context, clauses);
            statements_of(clauses)
        }
    };
    for sql in statements.iter().filter(|sql| !statement_kind::only_changes_schema(sql)) {
        let effects = Effects::of_text(context.catalog, sql, true);
        context.footprint.add(&effects);
        context.changes.add(&effects);
        preview.effects.push(effects);
    }
    preview
}

fn analyse_named_tables(context: &mut Context, clauses: &ChunkedClauses<Sql>) -> Vec<NamedTable> {
    let mut names: Vec<&TableName> = Vec::new();
    if let Work::Move { to, children } = &clauses.work {
        names.push(to);
        names.extend(children.iter().flat_map(|child| [&child.child, &child.to]));
    }
    names.push(&clauses.source.table);
    let mut tables = Vec::new();
    for name in names {
        let Some(table) = context.catalog.table(name) else { continue };
        match clauses.work {
            Work::Move { .. } => context.footprint.write(&table, "move"),
            Work::DeleteWithChildren(_) => context.footprint.write(&table, "delete"),
            Work::Each(_) | Work::Pipe(_) => context.footprint.read(&table, ""),
        }
        tables.push(NamedTable { table, span: name.span });
    }
    tables
}

/// The filters, each as a query, and the statements of a chunked step.
fn statements_of(clauses: &ChunkedClauses<Sql>) -> Vec<Sql> {
    let filters = clauses.filter.iter().chain(&clauses.filter_once);
    let mut statements: Vec<_> =
        filters.map(|filter| filter.edited(vec![Edit::new(Span::at(0), "SELECT ".to_owned())])).collect();
    match &clauses.work {
        Work::Each(block) => statements.extend(block.statements()),
        Work::Pipe(pipe) => statements.extend([pipe.read.statements(), pipe.write.statements()].concat()),
        Work::Move { .. } | Work::DeleteWithChildren(_) => {}
    }
    statements
}

fn apply_rules(context: &Context, judge: &mut Judge, preview: &Preview) {
    if follows_change_of_security(context) {
        return;
    }
    // The source is the last of the tables, and the first that a message should be about.
    let mut tables = preview.tables.iter().rev();
    let in_clauses = tables.find_map(|named| row_security::check_table(&named.table, &Via::Direct, named.span));
    let in_sql = || preview.effects.iter().find_map(|effects| row_security::check(context.catalog, effects));
    judge.report(in_clauses.or_else(in_sql));
}

/// Whether an earlier step may turn row security off, or put another table in the place of one that has it.
fn follows_change_of_security(context: &Context) -> bool {
    let may_change_security = |sql: &Sql| {
        sql.tokens().iter().any(|token| token.is_any(&["SECURITY", "OWNER", "ROLE"]))
            || !ddl::removed_tables(sql).is_empty()
            || matches!(ddl::classify(sql), StatementKind::Code)
    };
    context.rendered.steps.iter().enumerate().any(|(index, step)| {
        context.rendered.order.precedes(index, context.index)
            && step.action.ddl_block().is_some_and(|block| block.statements().iter().any(may_change_security))
    })
}
