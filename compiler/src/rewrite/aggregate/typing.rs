//! Works out how an expression of the query compares, so that a partial column which stores it compares alike.

use std::rc::Rc;

use crate::base::quote::unquote;
use crate::catalog::{Affinity, Catalog, Column, Table, TableKind};
use crate::dialect::Dialect;
use crate::sql::Sql;
use crate::sql::tree::{Call, ColumnName, FromItem, Item, ItemKind, Relation, Select, span_of};

/// The tables of the query's `FROM`.
pub(super) struct FromTables<'a> {
    sql: &'a Sql,
    items: &'a [FromItem],
    /// For each item, its table, unless it is a view, a subquery or a function.
    tables: Vec<Option<Rc<Table>>>,
}

/// A column of one of those tables.
pub(super) struct FromColumn<'a> {
    /// The position of the table in the `FROM`.
    pub item: usize,
    pub table: &'a Table,
    pub column: &'a Column,
}

impl PartialEq for FromColumn<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.item == other.item && self.column.name == other.column.name
    }
}

impl<'a> FromTables<'a> {
    pub fn new(catalog: &dyn Catalog, sql: &'a Sql, core: &'a Select) -> Self {
        let table =
            |item: &FromItem| catalog.table(item.table()?).filter(|table| !matches!(table.kind, TableKind::View(_)));
        Self { sql, items: &core.from, tables: core.from.iter().map(table).collect() }
    }

    /// Whether every item is a table, so that a name which does not resolve is no column at all.
    pub fn are_all_known(&self) -> bool {
        self.tables.iter().all(Option::is_some)
    }

    pub fn resolve(&self, name: &ColumnName) -> Option<FromColumn<'_>> {
        let may_have_it = |item: &usize| match &name.table {
            Some(label) => self.items[*item].label().is_some_and(|own| own.eq_ignore_ascii_case(label)),
            None => true,
        };
        (0..self.items.len()).filter(may_have_it).find_map(|item| {
            let table = self.tables[item].as_ref()?;
            Some(FromColumn { item, table, column: table.column(&name.name)? })
        })
    }

    /// A column with the affinity and the collation that the engine gives an expression, if those can be told.
    pub fn column_like(&self, items: &[Item]) -> Option<Column> {
        match items {
            [Item { kind: ItemKind::Column(name), .. }] => match self.resolve(name) {
                Some(found) => Some(found.column.clone()),
                None if self.unknown_columns_have_no_collation() => Some(Column::default()),
                None => None,
            },
            [Item { kind: ItemKind::Group(list), .. }] if list.len() == 1 => self.column_like(&list[0].items),
            [Item { kind: ItemKind::Subquery(_) | ItemKind::Group(_), .. }] => None,
            _ => match self.sql.dialect {
                Dialect::Sqlite => self.sqlite_column_like(items),
                Dialect::Postgres => self.postgres_column_like(items),
            },
        }
    }

    /// SQLite carries a collation only through `COLLATE`, a unary plus and `CAST`.
    fn sqlite_column_like(&self, items: &[Item]) -> Option<Column> {
        match items {
            [operand, collate, name] if collate.is("COLLATE") => {
                let collation = Some(unquote(name.span.of(&self.sql.text)).to_uppercase());
                Some(Column { collation, ..self.column_like(std::slice::from_ref(operand))? })
            }
            _ if has_collate(items) => None,
            [plus, operand] if plus.is("+") => self.collated_like(std::slice::from_ref(operand)),
            [Item { kind: ItemKind::Call(call), .. }] if call.name == "cast" => self.sqlite_column_like_cast(call),
            _ => Some(Column::default()),
        }
    }

    fn sqlite_column_like_cast(&self, cast: &Call) -> Option<Column> {
        let inside = &cast.arguments.first()?.items;
        let keyword = inside.iter().position(|item| item.is("AS"))?;
        // This leaves out the `AS`, since a comment after it could hold the name of a type.
        let type_name = &inside[keyword + 1..];
        if type_name.is_empty() {
            return None;
        }
        let affinity = Affinity::of(span_of(type_name).of(&self.sql.text));
        // A numeric column would turn the 1.0 that `CAST(… AS NUMERIC)` can give into 1.
        if affinity == Affinity::Numeric {
            return None;
        }
        Some(Column { affinity, ..self.collated_like(&inside[..keyword])? })
    }

    /// PostgreSQL carries a column's collation through functions and operators, in ways that are not followed here.
    fn postgres_column_like(&self, items: &[Item]) -> Option<Column> {
        let is_collated_column = |item: &Item| {
            item.column().and_then(|name| self.resolve(name)).is_some_and(|found| found.column.collation.is_some())
        };
        match items {
            _ if has_collate(items) => None,
            [plus, operand] if plus.is("+") => self.collated_like(std::slice::from_ref(operand)),
            _ if items.iter().any(|item| item.any(&is_collated_column)) => None,
            _ => Some(Column::default()),
        }
    }

    /// A column with the collation of an expression, and no affinity.
    fn collated_like(&self, items: &[Item]) -> Option<Column> {
        Some(Column { collation: self.column_like(items)?.collation, ..Column::default() })
    }

    /// Whether a column that is no table's must be a function's, such as `unnest`, with no collation to pass on.
    fn unknown_columns_have_no_collation(&self) -> bool {
        let is_plain = |(item, table): (&FromItem, &Option<Rc<Table>>)| match table {
            Some(table) => table.columns.iter().all(|column| column.collation.is_none()),
            None => matches!(&item.relation, Relation::Table { arguments, .. } if !arguments.is_empty()),
        };
        self.sql.dialect.propagates_collations() && self.items.iter().zip(&self.tables).all(is_plain)
    }
}

/// Whether a collation is written out anywhere in an expression.
pub(super) fn has_collate(items: &[Item]) -> bool {
    items.iter().any(|item| item.any(&|item| item.is("COLLATE")))
}
