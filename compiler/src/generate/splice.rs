//! Bounds one statement of the user's, by edits at byte offsets.

use super::bounded::{BoundedSql, KeyedSource, Piece};
use crate::base::span::Span;
use crate::effects::{BatchAccess, TableUse};
use crate::job::template::BATCH;
use crate::sql::Sql;
use crate::sql::tree::{Core, Expr, Item, ItemKind, Query, Relation, Statement, span_of};

/// Makes SQLite prefer the range to any other condition on the same key.
pub(super) const SURELY_NARROW: &str = "0.0001";
/// Makes the source the outer loop of a join, without making a scan of the other table look cheap.
const NARROW: &str = "0.03";

/// How a statement finds the source rows of the batch.
#[derive(Clone, Copy)]
pub(crate) enum RowSelection<'a> {
    /// By their range, and the filter written into it.
    KeyRange(Option<(&'a Sql, &'a Expr)>),
    /// Through the batch table.
    BatchTable,
    /// Through the batch table, but its own condition is the better way in: a pipe's `write`.
    OwnCondition,
}

pub(crate) struct Splicer<'a> {
    pub keyed: &'a KeyedSource,
    pub sql: &'a Sql,
    pub statement: &'a Statement,
    pub shape: &'a BatchAccess,
}

impl Splicer<'_> {
    pub fn query(&self) -> Option<&Query> {
        match self.statement {
            Statement::Select(query) => Some(query),
            Statement::Change(change) => change.rows(),
        }
    }

    /// The outermost `SELECT`, and the source's place in it.
    fn source(&self) -> Option<(&Core, usize)> {
        Some((&self.query()?.cores[0], self.shape.source_item?))
    }

    fn has_ctes(&self) -> bool {
        matches!(self.statement, Statement::Change(change) if !change.ctes.is_empty())
            || self.query().is_some_and(|query| !query.ctes.is_empty())
    }

    /// The source's name in the statement, with a dot.
    pub fn label(&self) -> String {
        let label = self.source().and_then(|(core, item)| core.from[item].label());
        label.map(|label| format!("{}.", self.sql.dialect.ident(label))).unwrap_or_default()
    }

    /// The label, if a bare column could be another table's.
    fn prefix(&self) -> String {
        if self.source().is_some_and(|(core, _)| core.from.len() > 1) { self.label() } else { String::new() }
    }

    /// Whether the statement can go without the batch table.
    pub fn can_be_direct(&self, filter: Option<(&Sql, &Expr)>) -> bool {
        self.shape.source_item.is_some()
            && self.shape.chunks.is_empty()
            && filter.is_none_or(|filter| self.inlined(filter).is_some())
    }

    /// The filter as it reads inside the statement, unless one of its names could bind to something else there.
    fn inlined(&self, (sql, filter): (&Sql, &Expr)) -> Option<String> {
        let (core, item) = self.source()?;
        if core.from.len() == 1 && core.from[item].alias.is_none() && !self.has_ctes() {
            return Some(sql.text.clone());
        }
        let mut edits = Vec::new();
        self.qualify(&filter.items, &mut edits)?;
        Some(sql.edited(edits).text)
    }

    fn qualify(&self, items: &[Item], edits: &mut Vec<(Span, String)>) -> Option<()> {
        items.iter().try_for_each(|item| match &item.kind {
            ItemKind::Subquery(_) => None,
            ItemKind::Column(name) => {
                let column = self.keyed.table.column(&name.name)?;
                edits.push((item.span, self.label() + &self.sql.dialect.ident(&column.name)));
                Some(())
            }
            ItemKind::Group(list) => list.iter().try_for_each(|expr| self.qualify(&expr.items, edits)),
            ItemKind::Call(call) => call.arguments.iter().try_for_each(|expr| self.qualify(&expr.items, edits)),
            _ => Some(()),
        })
    }

    /// `order` is added as an `ORDER BY` if the statement is a query, or inserts one, and has none.
    pub fn bound(&self, reach: RowSelection, order: Option<String>) -> BoundedSql {
        let mut edits = self.edits(reach);
        let gives_rows = !matches!(self.statement, Statement::Change(change) if !change.is_insert());
        if let Some((query, order)) = self
            .query()
            .filter(|query| {
                gives_rows && query.order_by.is_empty() && query.limit.is_empty() && query.compound.is_none()
            })
            .zip(order)
        {
            edits.push((Span::at(query.span.end), BoundedSql::text(format!("\nORDER BY {order}"))));
        }
        BoundedSql::spliced(&self.sql.text, self.sql.whole(), &edits)
    }

    /// The order of the walk, for a statement that names the source.
    pub fn key_order(&self) -> Option<String> {
        self.source()
            .filter(|(core, _)| core.group_by.is_empty() && core.distinct.is_none())
            .map(|_| self.keyed.key.order_by(&self.label()))
    }

    /// A query for the source rows that the statement would act on, if it has anything to narrow them by.
    pub fn match_query(&self, filter: Option<(&Sql, &Expr)>) -> Option<BoundedSql> {
        let (core, _) = self.source().filter(|_| !self.has_ctes())?;
        (filter.is_some() || core.condition.is_some() || core.from.len() > 1).then_some(())?;
        let edits = self.edits(RowSelection::KeyRange(filter));
        let part = |start, end| BoundedSql::spliced(&self.sql.text, Span::new(start, end), &edits);
        let end = core.condition.as_ref().map_or(core.condition_at, |condition| condition.span.end);
        let (first, label) = (&core.from[0], self.label());
        let tables = match self.statement {
            // The `SET` stands between an update's target and the rest.
            Statement::Change(change) if !change.is_insert() => {
                let target = &self.sql.text[first.span.start..first.hint.start];
                let rest = match (core.from.get(1), &core.condition) {
                    (Some(second), _) => BoundedSql::text(", ").then(part(second.span.start, end)),
                    (None, Some(condition)) => BoundedSql::text("\nWHERE ").then(part(condition.span.start, end)),
                    (None, None) => self.bounds(RowSelection::KeyRange(filter), "\nWHERE "),
                };
                (self.shape.source_item == Some(0))
                    .then(|| BoundedSql::text(target).then(BoundedSql(vec![Piece::IndexHint])).then(rest))?
            }
            _ => part(first.span.start, end),
        };
        let head = BoundedSql::text(format!("SELECT {} FROM ", self.keyed.place_and_key(&label)));
        Some(head.then(tables).push(format!("\nORDER BY {}", self.keyed.key.order_by(&label))))
    }

    fn edits(&self, reach: RowSelection) -> Vec<(Span, BoundedSql)> {
        let Some(core) = self.query().map(|query| &query.cores[0]) else { return Vec::new() };
        let mut edits = Vec::new();
        for (index, (item, used)) in core.from.iter().zip(&self.shape.items).enumerate() {
            let pin = match reach {
                RowSelection::OwnCondition => None,
                // A table that is called as a function takes no hint.
                _ if matches!(&item.relation, Relation::Table { arguments, .. } if !arguments.is_empty()) => None,
                RowSelection::KeyRange(_) if self.shape.source_item == Some(index) => {
                    Some(BoundedSql(vec![Piece::IndexHint]))
                }
                RowSelection::BatchTable if self.shape.source_item == Some(index) => {
                    Some(BoundedSql::text(self.keyed.row_key.index_hint()))
                }
                _ => {
                    used.as_ref().filter(|_| item.hint.start == item.hint.end).and_then(join_pin).map(BoundedSql::text)
                }
            };
            edits.extend(pin.map(|pin| (item.hint, pin)));
        }
        let is_pinned = !edits.is_empty();
        match (&core.condition, self.shape.source_item) {
            (None, Some(_)) => edits.push((Span::at(core.condition_at), self.bounds(reach, "\nWHERE "))),
            (Some(condition), Some(_)) => {
                edits.push((Span::at(condition.span.start), self.bounds(reach, "").push("\n  AND (")));
                edits.push((Span::at(condition.span.end), BoundedSql::text(")")));
            }
            (_, None) => {}
        }
        let has_indexes = self.shape.items.iter().flatten().any(|used| !used.table.indexes.is_empty());
        if let Some(condition) = core.condition.as_ref().filter(|_| is_pinned && has_indexes) {
            edits.extend(
                fallible_last(self.sql, condition).into_iter().map(|(span, text)| (span, BoundedSql::text(text))),
            );
        }
        edits
    }

    fn bounds(&self, reach: RowSelection, keyword: &str) -> BoundedSql {
        let (prefix, keyed) = (self.prefix(), self.keyed);
        let RowSelection::KeyRange(filter) = reach else {
            return BoundedSql::text(keyword).push(keyed.row_key.is_in(&prefix, BATCH, &keyed.row_key));
        };
        let used = self.shape.source_item.and_then(|item| self.shape.items[item].as_ref());
        let in_filter = filter.map(|(sql, _)| sql.dialect.names(&sql.text)).unwrap_or_default();
        let is_tested = |key: &str| {
            used.is_some_and(|used| used.tested.contains(key))
                || in_filter.iter().any(|name| keyed.table.spelling(name) == key)
        };
        let likelihood = match () {
            () if self.sql.dialect.is_postgres() => None,
            () if !prefix.is_empty() => Some(NARROW),
            () => keyed.key.names().any(is_tested).then_some(SURELY_NARROW),
        };
        let filter = filter.and_then(|filter| self.inlined(filter)).map(|filter| format!("\n  AND ({filter})"));
        BoundedSql::text(keyword)
            .then(BoundedSql(vec![Piece::Rows { prefix, likelihood }]))
            .push(filter.unwrap_or_default())
    }
}

/// The hint that keeps a table on the index by which it is reached from the batch, where another would tempt SQLite.
fn join_pin(used: &TableUse) -> Option<String> {
    let table = &used.table;
    let others = || used.tested.iter().filter(|column| !used.joined_on.contains(column));
    let is_tempted = others().any(|column| {
        table.rowid.as_ref() == Some(column) || table.indexes.iter().any(|index| index.depends_on.contains(column))
    });
    if !is_tempted || table.dialect.is_postgres() {
        return None;
    }
    if table.rowid.as_ref().is_some_and(|rowid| used.joined_on.contains(rowid)) {
        return (!table.indexes.is_empty()).then(|| " NOT INDEXED".to_owned());
    }
    let serves = |index: &&crate::catalog::Index| used.joined_on.iter().any(|column| index.starts_with(column));
    let tested_prefix = |index: &&crate::catalog::Index| {
        index.columns[..index.declared]
            .iter()
            .take_while(|key| key.as_ref().is_some_and(|key| used.tested.contains(&key.name)))
            .count()
    };
    let index = table
        .indexes
        .iter()
        .filter(serves)
        .max_by_key(|index| (tested_prefix(index), std::cmp::Reverse(&index.name)))?;
    Some(format!(" INDEXED BY {}", table.dialect.ident(&index.name)))
}

/// Moves the terms that parse JSON behind the others. In one go an index may keep them from rows that hold none.
pub(crate) fn fallible_last(sql: &Sql, condition: &Expr) -> Vec<(Span, String)> {
    let parses = |item: &Item| {
        item.is_any(&["->", "->>"])
            || matches!(&item.kind, ItemKind::Call(call) if call.name.starts_with("json") && call.name != "json_valid")
    };
    let terms = condition.conjuncts();
    let mut sorted = terms.clone();
    sorted.sort_by_key(|term| !sql.dialect.is_postgres() && term.iter().any(|item| item.any(&parses)));
    let moved = terms.iter().zip(sorted).filter(|(old, new)| span_of(old) != span_of(new));
    // A term may have stood in parentheses of its own.
    let text = |term: &[Item]| {
        if term.iter().any(|item| item.is("OR")) {
            format!("({})", span_of(term).of(&sql.text))
        } else {
            span_of(term).of(&sql.text).to_owned()
        }
    };
    moved.map(|(old, new)| (span_of(old), text(new))).collect()
}
