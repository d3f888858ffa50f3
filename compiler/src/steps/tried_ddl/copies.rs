//! Makes the stand-ins for tables and views.

use std::rc::Rc;

use super::{on_stand_ins, stand_ins};
use crate::analyse::Context;
use crate::base::span::Span;
use crate::catalog::description::{ConstraintKind, TableDescription};
use crate::catalog::stand_ins::RealTable;
use crate::catalog::{Table, TableKind};
use crate::generate::online::postgres::EmptyTable;
use crate::sql::ddl::{self, Subject};
use crate::sql::{Sql, TableName};

/// Each takes several of the server's locks, whose number is limited.
const MOST_AT_ONCE: usize = 100;

/// Gives each of some tables a stand-in, and all those that they refer to, since a temporary table can refer to no other.
/// False if one of them cannot have any.
pub(super) fn add(context: &mut Context, wanted: &[Rc<Table>]) -> bool {
    let mut tables: Vec<Rc<Table>> = Vec::new();
    let mut queue = wanted.to_vec();
    while let Some(table) = queue.pop() {
        if tables.contains(&table) || stand_ins(context).contains(&table) {
            continue;
        }
        let parents = table
            .foreign_keys
            .iter()
            .map(|key| TableName { schema: Some(key.parent_schema.clone()), ..TableName::bare(&key.parent) });
        // A key to a partitioned table is listed once more for each partition.
        queue.extend(
            parents.filter_map(|name| context.catalog.table(&name)).filter(|parent| parent.ancestors.is_empty()),
        );
        tables.push(table);
    }
    if tables.len() > MOST_AT_ONCE || tables.iter().any(|table| would_hide_table(context, &table.sibling(&table.name)))
    {
        return false;
    }
    let (mut creations, mut attachments, mut real) = (Vec::new(), Vec::new(), Vec::new());
    for table in tables {
        let Some(TableCopy { create, attach, description }) = TableCopy::of(context, &table) else { return false };
        creations.extend(create);
        attachments.extend(attach);
        real.push(RealTable { table, description });
    }
    real.is_empty() || stand_ins(context).add(&real, &[creations, attachments].concat())
}

/// With these, a change that would break a view fails as it would on the real table.
pub(super) fn add_views_of(context: &mut Context, table: &Table) {
    let reads_it = |view: &Rc<Table>| matches!(&view.kind, TableKind::View(text) if table.dialect.names(text).contains(&table.name));
    for view in context.catalog.tables().into_iter().filter(reads_it) {
        add(context, &[view]);
    }
}

/// Whether a temporary table for this name would come before another table on the search path.
pub(super) fn would_hide_table(context: &Context, name: &TableName) -> bool {
    let visible = context.catalog.table(&TableName::bare(&name.name));
    visible.is_some_and(|visible| name.schema.as_ref().is_some_and(|schema| *schema != visible.schema))
}

/// The statements that make one stand-in.
struct TableCopy {
    create: Vec<String>,
    /// Those that need the other stand-ins.
    attach: Vec<String>,
    description: TableDescription,
}

impl TableCopy {
    fn of(context: &Context, table: &Table) -> Option<Self> {
        let empty = EmptyTable::named(&table.name);
        if let TableKind::View(text) = &table.kind {
            let query = text.split_once(" AS ")?.1.trim_end_matches(';');
            let attach = vec![format!("CREATE VIEW {} AS {query}", empty.name)];
            return if table.routines.is_empty() {
                Some(Self { create: Vec::new(), attach, description: TableDescription::default() })
            } else {
                None
            };
        }
        if table.refreshed_by.is_some() {
            return None;
        }
        let description = context.catalog.describe(table).ok()?;
        let keys = description.constraints.iter().filter(|constraint| constraint.kind == ConstraintKind::ForeignKey);
        let keys = keys.map(|key| {
            format!("ALTER TABLE {} ADD CONSTRAINT {} {}", table.sql(), table.dialect.ident(&key.name), key.definition)
        });
        let others = description.attachments.iter().map(|attachment| attachment.sql.clone());
        let attach = keys.chain(others.filter(|sql| !sql.starts_with("ALTER INDEX"))).filter_map(|text| {
            let sql = Sql::generated(table.dialect, &text, Span::default());
            let Subject::Relations(names) = ddl::subject(&sql) else { return None };
            Some(on_stand_ins(&sql, &names).text)
        });
        Some(Self { create: empty.create_like(&description), attach: attach.collect(), description })
    }
}
