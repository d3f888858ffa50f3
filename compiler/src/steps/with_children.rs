//! `delete with children`. It is analysed and judged as one `DELETE` under which every foreign key cascades.

use std::rc::Rc;
use std::sync::Arc;

use super::batch::{self, RowLock};
use super::family;
use super::job_indexes;
use super::walk::{self, FoundRows};
use crate::analyse::{Block, Checked, Context, Source, source, validate};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{self, Catalog, ChildKey, ReferentialAction, Table};
use crate::effects::order;
use crate::generate::{ChunkAction, ChunkedStep, DeleteTree, RowsTable, TreeTable};
use crate::judge::Judge;
use crate::rewrite::{push_down, saved_filter};
use crate::rules::{RuleInput, WorkKind};
use crate::sql::Sql;

/// The tables that depend on the source, as a depth-first search meets them.
struct Dependents<'a> {
    catalog: &'a dyn Catalog,
    met: Vec<Rc<Table>>,
    /// Each after its children, as far as cycles allow.
    children_first: Vec<Rc<Table>>,
    outline: Vec<String>,
}

/// `span` is that of the clause.
pub(super) fn compile(context: &mut Context, judge: &mut Judge, source: &Source, span: Span) -> Checked<ChunkedStep> {
    let error = |message: &str, help: &str| Err(Diagnostic::error(message).at(span).help(help).into());
    if !context.catalog.is_complete() {
        return error("`delete with children` follows foreign keys, so it needs the schema", "add --db or --schema");
    }
    if !context.has_foreign_keys() {
        return error("`delete with children` follows foreign keys, and they are off", "remove `foreign keys off`");
    }
    let delete = Sql::generated(context.dialect(), &format!("DELETE FROM {}", source.table.sql()), span);
    let block = Block::analyse(context, source, validate::outline(context, delete)?)?;
    let (mut source, mut block) = saved_filter::apply(context, source.clone(), block);
    let pushed = push_down::apply(context, &mut source, &mut block);
    let (source, block) = (&source, &block);
    context.add_to_footprint(&block.effects);
    judge.row_locks(source);
    judge.batches(context, &RuleInput::new(context, source, &block.effects, WorkKind::DeleteWithChildren))?;

    let mut step = generate(context, source, block, span)?;
    job_indexes::add(context, judge, &mut step, &block.effects, &pushed);
    Ok(step)
}

fn generate(context: &mut Context, source: &Source, block: &Block, span: Span) -> Checked<ChunkedStep> {
    let catalog = &*context.catalog;
    let mut dependents =
        Dependents { catalog, met: Vec::new(), children_first: Vec::new(), outline: vec![source.table.sql()] };
    dependents.visit(&source.table, 1);
    let tables: Vec<_> = dependents.children_first.into_iter().rev().collect();
    let batch = batch::table(source, &catalog::referred_columns(catalog, &source.table), RowLock::Held);

    let mut tree_tables = Vec::new();
    for (position, table) in tables.iter().enumerate() {
        refuse_unclear_keys(catalog, table, span)?;
        let mut rows = None;
        if position == 0 {
            rows = Some(batch.rows.clone());
        } else if deleted_children(catalog, table).next().is_some() {
            let mut table = Table::clone(table);
            let row_key = Key::of_rows_or_storage(&mut table).ok_or_else(|| source::has_no_key(&table, span))?;
            let name = format!("rowmill_rows_{position}");
            rows = Some(RowsTable::new(&name, &table, &row_key, &catalog::referred_columns(catalog, &table)));
        }
        tree_tables.push(TreeTable { table: Table::clone(table), rows, keys: Vec::new() });
    }
    for (parent_position, parent) in tables.iter().enumerate() {
        for ChildKey { child, key } in deleted_children(catalog, parent) {
            let child = tree_tables.iter_mut().find(|known| known.table == *child);
            child.expect("the search has met every child").keys.push((parent_position, key));
        }
    }
    let tree = Arc::new(DeleteTree::new(&tree_tables, dependents.outline));

    if tree.joint_delete.is_some() && tables.iter().any(|table| table.is_distributed()) {
        let error =
            Diagnostic::error("these tables refer to each other, and Citus cannot delete from them in one statement");
        return Err(error
            .at(span)
            .help("set one of those foreign keys to NULL in an earlier step, and drop it")
            .into());
    }
    let mut step = batch::step(source, &block.effects, ChunkAction::DeleteWithChildren(tree));
    step.batch = Some(batch);
    // Where a foreign key sets NULL in a row that another deletes, the row is gone in either order.
    if block.effects.writes.iter().any(|write| write.via.is_trigger_or_function()) || block.effects.uses_sequence {
        step.order_reason = order::reason_to_run_in_order(&block.effects);
    } else {
        step.order_reason = order::reason_of_opaque_code(&block.effects);
    }
    step.family = family::of_step(context, source, &step, block);
    walk::decide(context, source, &mut step, &block.effects, FoundRows::Deleted)?;
    Ok(step)
}

impl Dependents<'_> {
    fn visit(&mut self, table: &Rc<Table>, depth: usize) {
        self.met.push(table.clone());
        for ChildKey { child, key } in catalog::children(self.catalog, table) {
            let is_met = self.met.contains(&child);
            let remark = match key.on_delete {
                ReferentialAction::SetNull => ", is kept and set to NULL",
                ReferentialAction::SetDefault => ", is kept and set to its default",
                _ if is_met && deleted_children(self.catalog, &child).next().is_some() => ", and on as above",
                ReferentialAction::Forbid | ReferentialAction::Cascade => "",
            };
            self.outline.push(format!("{}{}, by {}{remark}", "  ".repeat(depth), child.sql(), key.columns.join(", ")));
            if key.on_delete.removes_or_forbids() && !is_met {
                self.visit(&child, depth + 1);
            }
        }
        self.children_first.push(table.clone());
    }
}

/// The foreign keys whose rows go with their parent.
fn deleted_children(catalog: &dyn Catalog, parent: &Table) -> impl Iterator<Item = ChildKey> {
    catalog::children(catalog, parent).into_iter().filter(|child| child.key.on_delete.removes_or_forbids())
}

/// Refuses a table whose children cannot be told by the values of their foreign keys alone.
fn refuse_unclear_keys(catalog: &dyn Catalog, parent: &Table, span: Span) -> Checked<()> {
    for child in catalog::referrers(catalog, parent) {
        for key in child.foreign_keys.iter().filter(|key| key.refers(parent) || key.applies_to(parent)) {
            let (problem, help) = if !key.is_enforced {
                ("is not enforced", "have the server enforce it, or delete from each table in a step of its own")
            } else if !key.holds_for_all_rows(&child, parent) {
                (
                    "holds for only some of the rows that their names reach",
                    "delete from each table in a step of its own",
                )
            } else {
                continue;
            };
            let message = format!("the foreign key from `{}` to `{}` {problem}", child.sql(), parent.sql());
            return Err(Diagnostic::error(message).at(span).help(help).into());
        }
    }
    Ok(())
}
