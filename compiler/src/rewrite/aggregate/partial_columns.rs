//! The columns of the table of partial rows, which are added as the merge turns out to need them.

use super::typing::{FromTables, has_collate};
use crate::base::quote;
use crate::catalog::{Catalog, Column};
use crate::sql::Sql;
use crate::sql::tree::{Item, ItemKind};

pub(super) struct PartialColumns<'a> {
    /// The user's statement, whose own names the columns must avoid.
    sql: &'a Sql,
    columns: Vec<PartialColumn>,
    /// Whether a column may hold what SQLite marks as JSON, a mark that no table keeps.
    pub may_hold_json: bool,
}

struct PartialColumn {
    definition: Column,
    value: PartialValue,
}

/// The SQL that fills a partial column.
#[derive(PartialEq)]
pub(super) enum PartialValue {
    /// An expression by which the partial query groups.
    Grouped(String),
    Aggregated(String),
}

impl PartialValue {
    fn sql(&self) -> &str {
        match self {
            Self::Grouped(sql) | Self::Aggregated(sql) => sql,
        }
    }
}

impl<'a> PartialColumns<'a> {
    pub fn new(sql: &'a Sql) -> Self {
        Self { sql, columns: Vec::new(), may_hold_json: false }
    }

    /// Adds a column for a count or a sum, and returns its name, which starts with `prefix`.
    pub fn add_number(&mut self, prefix: &str, aggregate: String) -> String {
        self.add(prefix, PartialValue::Aggregated(aggregate), Column::default(), &[])
    }

    /// Adds a column that compares as the expression `like` does, and returns the SQL by which the merge reads it.
    pub fn add_like(
        &mut self,
        prefix: &str,
        value: PartialValue,
        like: &[Item],
        tables: &FromTables,
    ) -> Result<String, String> {
        let definition =
            tables.column_like(like).ok_or_else(|| format!("rowmill cannot tell how `{}` compares", value.sql()))?;
        // A collation that is written out reaches further than a column's does, so it is written out again.
        let collate = match &definition.collation {
            Some(collation) if has_collate(like) => format!(" COLLATE {}", quote::ident(collation)),
            _ => String::new(),
        };
        Ok(self.add(prefix, value, definition, like) + &collate)
    }

    /// Returns the name of the column for a value, which is only added if there is none yet.
    fn add(&mut self, prefix: &str, value: PartialValue, definition: Column, like: &[Item]) -> String {
        if let Some(known) = self.columns.iter().find(|known| known.value == value) {
            return known.definition.name.clone();
        }
        self.may_hold_json |= like.iter().any(|item| item.any(&makes_json));
        let mut name = format!("{prefix}_{}", self.columns.len() + 1);
        while self.sql.text.to_lowercase().contains(&name) {
            name.push('_');
        }
        self.columns.push(PartialColumn { definition: Column { name: name.clone(), ..definition }, value });
        name
    }

    /// The query that gives the columns. `from_and_where` is the user's text after `FROM`, through the `WHERE`.
    pub fn query(&self, from_and_where: &str) -> String {
        let mut values = Vec::new();
        let mut grouped = Vec::new();
        for column in &self.columns {
            values.push(column.value.sql());
            if matches!(column.value, PartialValue::Grouped(_)) {
                grouped.push(values.len().to_string());
            }
        }
        let group_by = if grouped.is_empty() { String::new() } else { format!("\nGROUP BY {}", grouped.join(", ")) };
        format!("SELECT {}\nFROM {from_and_where}{group_by}", values.join(", "))
    }

    /// The columns' definitions, with the types of their `query`'s results on an engine where those are fixed.
    pub fn definitions(&self, catalog: &dyn Catalog, query: &str) -> Result<String, String> {
        let mut types = catalog.result_types(query).map_err(|error| error.message)?.into_iter();
        let mut definitions = Vec::new();
        for column in &self.columns {
            let mut definition = column.definition.clone();
            if let Some(result_type) = types.next() {
                definition.declared_type = result_type;
            }
            definitions.push(definition.definition_as(self.sql.dialect, &definition.name));
        }
        Ok(definitions.join(", "))
    }
}

fn makes_json(item: &Item) -> bool {
    item.is("->") || matches!(&item.kind, ItemKind::Call(call) if call.name.starts_with("json"))
}
