//! Finds the tables of a query that can only match in the source row's own shard.

use super::Visitor;
use super::scope::Role;
use crate::effects::{ColocatedTable, ConditionPlace};
use crate::sql::tree::{Join, Select};

impl Visitor<'_> {
    /// For the current query, once its equalities are known.
    pub(super) fn record_colocated_tables(&mut self, core: &Select) {
        let Some(source) = self.environment.source.filter(|_| self.is_job_sql()) else { return };
        let Some(source_column) = source.distribution_column() else { return };
        let mut found = Vec::new();
        for (position, (item, binding)) in core.from.iter().zip(&self.scope().bindings).enumerate() {
            let has_bounds = self.depth() == 0 && self.statement.is_some() && self.access.source_item == Some(position);
            let Some(table) = binding.table.as_ref().filter(|table| table.is_colocated_with(source)) else { continue };
            let Some(condition) = condition_of_item(core, position) else { continue };
            if has_bounds || binding.role == Role::Chunk {
                continue;
            }
            let value = table.distribution_column().and_then(|column| binding.lineage.value_of(&column.name));
            let is_joined = value.is_some_and(|value| value.equal_source_column() == Some(&source_column.name));
            let route =
                if is_joined { table.is_on_route(&format!("{}.", self.dialect.ident(&binding.label))) } else { None };
            found.push(ColocatedTable { statement: self.statement, item: item.span, condition, route });
        }
        self.found.effects.colocated_tables.extend(found);
    }
}

/// The condition that picks the rows of one item of a `FROM`, and keeps those of the others if it has none.
fn condition_of_item(core: &Select, position: usize) -> Option<ConditionPlace> {
    let item = &core.from[position];
    if core.from.iter().any(|other| matches!(other.join, Join::Right | Join::Full)) {
        None
    } else if item.join == Join::Left {
        Some(ConditionPlace::Written(item.on.as_ref()?.span))
    } else if let Some(condition) = &core.condition {
        Some(ConditionPlace::Written(condition.span))
    } else if core.condition_at >= item.hint.start {
        Some(ConditionPlace::Missing(core.condition_at))
    } else {
        // A join in parentheses takes no `WHERE`.
        None
    }
}
