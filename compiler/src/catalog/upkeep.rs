//! The triggers that keep one of SQLite's virtual tables, such as a full-text index, in step with an ordinary table.

use std::collections::BTreeSet;

use super::{Catalog, Table, TableKind, Trigger};
use crate::dialect::Dialect;
use crate::sql::ddl::{self, TriggerEvent};
use crate::sql::lexer::Token;
use crate::sql::tree::{Expr, Item, ItemKind, OnConflict, Statement, Verb};

/// As much of a trigger as writes to virtual tables.
pub(crate) struct Upkeep {
    pub trigger: String,
    event: TriggerEvent,
    virtual_tables: BTreeSet<String>,
    /// Whether it goes by its own row alone, and for a delete takes that out.
    is_plain: bool,
    adds_entry: bool,
    removes_entry: bool,
    /// Its `WHEN`, in lower case and with one name for the old row and the new. It is empty if it has none, or one that only
    /// asks whether columns have changed.
    condition: Vec<String>,
    /// The trigger's text from its `BEFORE` or `AFTER` on, with only those statements.
    pub definition: String,
}

/// The upkeep of a table that each change which is put back would undo exactly. An update's is its own reverse, and an
/// insert's and a delete's are each other's.
pub(crate) fn reversible(catalog: &dyn Catalog, table: &Table) -> Vec<Upkeep> {
    let mut all: Vec<_> = table.triggers.iter().filter_map(|trigger| Upkeep::of(catalog, table, trigger)).collect();
    if !all.iter().all(|upkeep| upkeep.is_plain) {
        return Vec::new();
    }
    let written_on = |event: TriggerEvent| -> BTreeSet<_> {
        let own = all.iter().filter(|upkeep| upkeep.event == event);
        own.flat_map(|upkeep| upkeep.virtual_tables.iter().map(|table| (table, &upkeep.condition))).collect()
    };
    let can_reverse_others = written_on(TriggerEvent::Insert) == written_on(TriggerEvent::Delete);
    let updates = || all.iter().filter(|upkeep| upkeep.is_for_update());
    let replaces_entry = updates().any(|upkeep| upkeep.adds_entry);
    let can_reverse_updates = replaces_entry == updates().any(|upkeep| upkeep.removes_entry)
        && all.iter().all(|upkeep| upkeep.condition.is_empty() || !(upkeep.is_for_update() || replaces_entry));
    all.retain(|upkeep| if upkeep.is_for_update() { can_reverse_updates } else { can_reverse_others });
    all
}

/// Whether a condition is such as `old.a <> new.a OR old.b IS NOT new.b`, which is as true of an update as of its reverse.
fn only_tests_for_change(condition: &Expr) -> bool {
    condition.items.split(|item| item.is("OR")).all(|term| match term {
        [Item { kind: ItemKind::Group(inner), .. }] => inner.iter().all(only_tests_for_change),
        [first, operator @ .., last] => {
            let is_operator = |item: &Item| item.is_any(&["<>", "!=", "IS", "NOT", "DISTINCT", "FROM"]);
            let columns = first.column().zip(last.column());
            operator.iter().all(is_operator)
                && columns.is_some_and(|(one, other)| one.name.eq_ignore_ascii_case(&other.name))
        }
        _ => false,
    })
}

impl Upkeep {
    fn is_for_update(&self) -> bool {
        matches!(self.event, TriggerEvent::Update(_))
    }

    /// Absent if the trigger writes to no virtual table.
    fn of(catalog: &dyn Catalog, table: &Table, trigger: &Trigger) -> Option<Self> {
        let (dialect, sql) = (Dialect::Sqlite, &trigger.sql);
        let outline = ddl::trigger(sql).ok()?;
        let mut virtual_tables = BTreeSet::new();
        let mut kept = String::new();
        let (mut adds_entry, mut removes_entry) = (false, false);
        for (statement, span) in &outline.body {
            let Statement::Change(change) = statement else { continue };
            let Some(target) = catalog.table(&table.sibling(&change.target.table()?.name)) else { continue };
            if matches!(target.kind, TableKind::Virtual(_)) {
                let text = span.of(sql);
                virtual_tables.insert(target.name.to_lowercase());
                let is_removal = matches!(change.verb, Verb::Delete { .. }) || text.to_lowercase().contains("'delete'");
                adds_entry |= change.is_insert() && !is_removal;
                removes_entry |= is_removal || change.on_conflict == Some(OnConflict::Replace);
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
        let tested =
            outline.when.as_ref().filter(|when| !only_tests_for_change(when)).map_or("", |when| when.span.of(sql));
        let word = |token: &Token| if token.is("new") { "old".to_owned() } else { token.text.to_lowercase() };
        let condition = dialect.significant_tokens(tested).iter().map(word).collect();
        let timing = if outline.is_after { "AFTER" } else { "BEFORE" };
        Some(Self {
            trigger: trigger.name.clone(),
            is_plain: reads_only_its_own && (!adds_entry || outline.event != TriggerEvent::Delete),
            adds_entry,
            removes_entry,
            condition,
            event: outline.event,
            virtual_tables,
            definition: format!("{timing} {event} ON main.{}{when} BEGIN\n{kept}END", dialect.ident(&table.name)),
        })
    }
}
