//! One column of a key, and the SQL that sorts and compares by it.

use crate::catalog::{Column, KeyColumn, Table};
use crate::dialect::Dialect;

/// A column, with the direction and the collation by which a key sorts it.
#[derive(Clone, Debug)]
pub struct KeyPart {
    dialect: Dialect,
    pub column: Column,
    pub descending: bool,
    pub collation: Option<String>,
}

impl KeyPart {
    /// A column in its own ascending order.
    pub(super) fn of_column(dialect: Dialect, column: &Column) -> Self {
        Self { dialect, column: column.clone(), descending: false, collation: column.collation.clone() }
    }

    pub(super) fn of_index(table: &Table, indexed: &KeyColumn) -> Option<Self> {
        Some(Self {
            dialect: table.dialect,
            column: table.column(&indexed.name)?.clone(),
            descending: indexed.descending,
            collation: indexed.collation.clone(),
        })
    }

    /// The column's name for SQL.
    pub fn sql(&self) -> String {
        self.dialect.ident(&self.column.name)
    }

    /// ` COLLATE …` if the key has another collation than its column, or else nothing.
    pub fn collate(&self) -> String {
        if self.collation == self.column.collation {
            return String::new();
        }
        format!(
            " COLLATE {}",
            self.dialect.ident(self.collation.as_deref().unwrap_or(self.dialect.default_collation()))
        )
    }

    /// ` COLLATE …` unless the key has the default collation, for where there is no column to supply it.
    fn explicit_collate(&self) -> String {
        match &self.collation {
            Some(collation) => self.column.collate(self.dialect, collation),
            None => String::new(),
        }
    }

    /// Whether its values can be the items of an array, and a bare `=` compares them as its index does.
    pub(super) fn is_plain(&self) -> bool {
        const TYPES: [&str; 7] = ["smallint", "integer", "bigint", "uuid", "text", "character varying", "tid"];
        TYPES.contains(&self.column.base_type()) && self.collate().is_empty()
    }

    pub(super) fn direction(&self) -> &'static str {
        if self.descending { " DESC" } else { "" }
    }

    pub(super) fn reverse_direction(&self) -> &'static str {
        if self.descending { "" } else { " DESC" }
    }

    /// Whether NULL comes before every value in this part's order.
    pub(super) fn has_nulls_first(&self) -> bool {
        if self.dialect.sorts_nulls_last() { self.descending } else { !self.descending }
    }

    /// A value that is compared with the column. The server cannot read a row from text unless it is told its type.
    pub(super) fn operand(&self, value: &str) -> String {
        if self.column.is_composite {
            return format!("CAST({value} AS {})", self.column.declared_type);
        }
        format!("{value}{}", self.collate())
    }

    /// What follows the column to test for NULL, or for a value. Of a row, `IS NULL` would test each field.
    pub(super) fn null_test(&self, is_null: bool) -> &'static str {
        match (self.column.is_composite, is_null) {
            (false, true) => "IS NULL",
            (false, false) => "IS NOT NULL",
            (true, true) => "IS NOT DISTINCT FROM NULL",
            (true, false) => "IS DISTINCT FROM NULL",
        }
    }

    /// The column as it is read into a bound. A time is read as JSON, whose text does not depend on the session.
    pub fn bound_value(&self, prefix: &str) -> String {
        let column = format!("{prefix}{}", self.sql());
        let is_time = ["timestamp", "date"].iter().any(|ty| self.column.declared_type.starts_with(ty));
        let is_array = self.column.declared_type.ends_with("[]");
        if is_time && !is_array && self.dialect.time_text_depends_on_session() {
            format!("to_jsonb({column}) #>> '{{}}'")
        } else {
            column
        }
    }

    /// True when two parameters are equal as this part compares them, or are both NULL.
    pub(super) fn are_same(&self, one: &str, other: &str) -> String {
        let one = self.typed_parameter(one);
        let other = self.typed_parameter(other);
        match &self.column.operators {
            Some(operators) => {
                format!("coalesce({one} {} {other}, {one} IS NULL AND {other} IS NULL)", operators.equal)
            }
            None => self.dialect.same(&one, &other),
        }
    }

    /// A parameter that compares as this part does, with no column beside it.
    pub(super) fn typed_parameter(&self, parameter: &str) -> String {
        if self.dialect.enforces_column_types() {
            format!("CAST({parameter} AS {}){}", self.column.declared_type, self.explicit_collate())
        } else {
            format!("{parameter}{}", self.explicit_collate())
        }
    }
}
