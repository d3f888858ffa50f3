//! The triggers that keep one of SQLite's virtual tables, such as a full-text index, in step with an ordinary table.

use std::collections::BTreeSet;

use super::{Catalog, Table, TableKind, Trigger};
use crate::dialect::Dialect;
use crate::sql::ddl::{self, TriggerEvent};
use crate::sql::tree::Statement;

/// As much of a trigger as writes to virtual tables.
pub(crate) struct Upkeep {
    pub trigger: String,
    event: TriggerEvent,
    virtual_tables: BTreeSet<String>,
    /// Whether it goes by its own row alone, and for a delete takes that out.
    is_plain: bool,
    /// The trigger's text from its `BEFORE` or `AFTER` on, with only those statements.
    pub definition: String,
}

/// The upkeep of a table that each change which is put back would undo exactly. An update's is its own reverse, and an
/// insert's and a delete's are each other's.
pub(crate) fn reversible(catalog: &dyn Catalog, table: &Table) -> Vec<Upkeep> {
    let mut all: Vec<_> = table.triggers.iter().filter_map(|trigger| Upkeep::of(catalog, table, trigger)).collect();
    let written_on = |event: TriggerEvent| -> BTreeSet<_> {
        all.iter().filter(|upkeep| upkeep.event == event).flat_map(|upkeep| upkeep.virtual_tables.clone()).collect()
    };
    let is_symmetric = written_on(TriggerEvent::Insert) == written_on(TriggerEvent::Delete);
    if !all.iter().all(|upkeep| upkeep.is_plain) {
        return Vec::new();
    }
    all.retain(|upkeep| is_symmetric || matches!(upkeep.event, TriggerEvent::Update(_)));
    all
}

impl Upkeep {
    /// Absent if the trigger writes to no virtual table.
    fn of(catalog: &dyn Catalog, table: &Table, trigger: &Trigger) -> Option<Self> {
        let (dialect, sql) = (Dialect::Sqlite, &trigger.sql);
        let outline = ddl::trigger(sql).ok()?;
        let mut virtual_tables = BTreeSet::new();
        let mut kept = String::new();
        let mut takes_row_out = true;
        for (statement, span) in &outline.body {
            let Statement::Change(change) = statement else { continue };
            let Some(target) = catalog.table(&table.sibling(&change.target.table()?.name)) else { continue };
            if matches!(target.kind, TableKind::Virtual(_)) {
                let text = span.of(sql);
                virtual_tables.insert(target.name.to_lowercase());
                takes_row_out &= !change.is_insert() || text.to_lowercase().contains("'delete'");
                kept += &format!("  {text};\n");
            }
        }
        virtual_tables.first()?;
        let when = outline.when.as_ref().map(|when| format!(" WHEN {}", when.span.of(sql))).unwrap_or_default();
        let tokens: Vec<_> =
            dialect.tokens(&kept).chain(dialect.tokens(&when)).filter(|token| !token.is_blank()).collect();
        let mut tables_read = tokens
            .windows(2)
            .filter(|pair| pair[0].is_any(&["FROM", "JOIN"]))
            .map(|pair| dialect.name(pair[1]).to_lowercase());
        let reads_only_its_own =
            tables_read.all(|name| name == table.name.to_lowercase() || virtual_tables.contains(&name));
        let event = match &outline.event {
            TriggerEvent::Insert => "INSERT".to_owned(),
            TriggerEvent::Delete => "DELETE".to_owned(),
            TriggerEvent::Update(of) if of.is_empty() => "UPDATE".to_owned(),
            TriggerEvent::Update(of) => {
                format!("UPDATE OF {}", of.iter().map(|name| dialect.ident(name)).collect::<Vec<_>>().join(", "))
            }
        };
        let timing = if outline.is_after { "AFTER" } else { "BEFORE" };
        Some(Self {
            trigger: trigger.name.clone(),
            is_plain: reads_only_its_own && (takes_row_out || outline.event != TriggerEvent::Delete),
            event: outline.event,
            virtual_tables,
            definition: format!("{timing} {event} ON main.{}{when} BEGIN\n{kept}END", dialect.ident(&table.name)),
        })
    }
}
