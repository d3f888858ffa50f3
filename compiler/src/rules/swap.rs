//! Dropping or renaming a table that an earlier step copied: what the application wrote since the copy vanishes.

use super::Rule;
use crate::diagnostic::Diagnostic;
use crate::job::{Action, Pipe, Step, Work};
use crate::order::StepOrder;
use crate::sql::ddl::{self, Kinded};
use crate::sql::tree::{FromItem, Query, Relation, Statement};
use crate::sql::{Sql, TableName, outline};

/// This goes by the text alone, since the copy may have been made by an earlier `run`, from another schema.
pub fn check(steps: &[Step<Sql>], order: &StepOrder, index: usize) -> Option<Diagnostic> {
    let Action::Once(block) = &steps[index].action else { return None };
    let earlier: Vec<_> =
        (0..steps.len()).filter(|earlier| order.precedes(*earlier, index)).map(|earlier| &steps[earlier]).collect();
    block.statements().iter().find_map(|statement| {
        let (Kinded::DropTable(table) | Kinded::RenameTable(table, _)) = ddl::classify(statement) else { return None };
        // Nobody else writes to a table that the job made to look things up in.
        let is_scratch = earlier.iter().any(|step| creates(step, &table));
        let copier = earlier.iter().find(|step| {
            let walks = matches!(&step.action, Action::Walk(walk) if walk.source.table.is(&table.name));
            (walks || !is_scratch) && copied(step).iter().any(|copied| copied.is(&table.name))
        })?;
        let message = format!("step `{}` copied `{}`, and this takes the original away", copier.name.value, table.name);
        let refusal = Rule::Swap.refuse(statement.locate(table.span), message);
        let help = "stop whatever writes to it for the whole job, and say so in this step: `allow swap \"writers are stopped\"`";
        Some(refusal.label("what the application wrote since the copy would vanish").help(help))
    })
}

fn creates(step: &Step<Sql>, table: &TableName) -> bool {
    let Action::Once(block) = &step.action else { return false };
    let mut kinds = block.statements().into_iter().map(|statement| ddl::classify(&statement));
    kinds.any(|kind| matches!(kind, Kinded::CreateTable(made, _) if made.is(&table.name)))
}

/// The tables whose rows a step puts into another table.
fn copied(step: &Step<Sql>) -> Vec<TableName> {
    let (block, source) = match &step.action {
        Action::Check(_) => return Vec::new(),
        Action::Once(block) => (block, None),
        Action::Walk(walk) => match &walk.work {
            Work::Each(block) | Work::Pipe(Pipe { write: block, .. }) => (block, Some(&walk.source.table)),
            Work::Move { children, .. } => {
                return children.iter().map(|child| &child.child).chain([&walk.source.table]).cloned().collect();
            }
        },
    };
    let mut tables = Vec::new();
    for statement in block.statements() {
        let made_from = if let Kinded::CreateTable(_, query) = ddl::classify(&statement) { query } else { None };
        match outline::statement(&statement, made_from.unwrap_or(statement.whole())) {
            Ok(Statement::Select(query)) if made_from.is_some() => add_tables(&query, &mut tables),
            Ok(Statement::Change(change)) if change.is_insert() => {
                let ctes = change.ctes.iter().map(|cte| &cte.query);
                ctes.chain(change.rows()).for_each(|query| add_tables(query, &mut tables));
                tables.extend(source.cloned());
            }
            _ => {}
        }
    }
    tables
}

fn add_tables(query: &Query, tables: &mut Vec<TableName>) {
    query.ctes.iter().for_each(|cte| add_tables(&cte.query, tables));
    for FromItem { relation, .. } in query.cores.iter().flat_map(|core| &core.from) {
        match relation {
            Relation::Table { name, .. } => tables.push(name.clone()),
            Relation::Query(inner) => add_tables(inner, tables),
        }
    }
}
