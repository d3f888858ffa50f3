//! Bounds one statement of the user's to the rows of a batch, by edits at byte offsets.

use std::cmp::Reverse;

use super::bounded::{BoundedSql, KeyedSource, Piece, SURELY_NARROW};
use super::pushed_bounds::PushedBounds;
use super::{BatchRows, RowSearch, merge, search};
use crate::base::span::Span;
use crate::catalog::Index;
use crate::effects::{BatchAccess, Filter, OutlinedStatement, TableUse};
use crate::job::template::BATCH;
use crate::sql::tree::{Expr, FromItem, Item, ItemKind, Merge, Query, Relation, Select, Statement, span_of};
use crate::sql::{Edit, Sql};

/// The likelihood that makes the source the outer loop of a join, without making a scan of the other table look cheap.
const NARROW: &str = "0.03";

/// How a statement finds the source rows of the batch.
#[derive(Clone, Copy)]
pub(crate) enum BatchBounds<'a> {
    /// By their key range, and by the filter, which is written into the statement.
    KeyRange(Option<&'a Filter>),
    /// By the filter alone, in the whole table, and in any way that the engine likes.
    WholeTable(Option<&'a Filter>),
    /// Through the batch table.
    BatchTable,
    /// By its own condition, as a pipe's `write` does. The batch table only keeps it from other rows.
    OwnCondition,
}

pub(crate) struct Splicer<'a> {
    keyed: &'a KeyedSource,
    pub sql: &'a Sql,
    statement: &'a Statement,
    /// Present if the statement is the first change of a `MERGE`, and stands for all of it.
    merge: Option<&'a Merge>,
    access: &'a BatchAccess,
    /// Whether it is a part of a statement whose `WITH` changes rows.
    is_in_writing_with: bool,
    /// If it is the first of those, it stands for all of the text, and these are the others.
    pub later_parts: Vec<Splicer<'a>>,
    /// Its subqueries that are kept to the batch.
    pub pushed: Vec<PushedBounds>,
    /// The same for the filter.
    pub pushed_into_filter: &'a [PushedBounds],
}

impl<'a> Splicer<'a> {
    pub fn new(keyed: &'a KeyedSource, statement: &'a OutlinedStatement, access: &'a BatchAccess) -> Self {
        Self {
            keyed,
            sql: &statement.sql,
            statement: &statement.outline,
            merge: statement.merge(),
            access,
            is_in_writing_with: statement.returned_rows().is_some(),
            later_parts: Vec::new(),
            pushed: Vec::new(),
            pushed_into_filter: &[],
        }
    }

    /// The query that finds the statement's rows.
    pub fn query(&self) -> Option<&'a Query> {
        match self.statement {
            Statement::Select(query) => Some(query),
            Statement::Change(change) => change.rows(),
        }
    }

    /// The outermost `SELECT`, if it has the source in its `FROM`.
    fn select_of_source(&self) -> Option<&'a Select> {
        if self.access.source_item.is_some() { Some(&self.query()?.cores[0]) } else { None }
    }

    /// The source's item in that `FROM`.
    fn source_item(&self) -> Option<&'a FromItem> {
        Some(&self.select_of_source()?.from[self.access.source_item?])
    }

    fn has_ctes(&self) -> bool {
        matches!(self.statement, Statement::Change(change) if !change.ctes.is_empty())
            || self.query().is_some_and(|query| !query.ctes.is_empty())
    }

    fn is_update_or_delete(&self) -> bool {
        matches!(self.statement, Statement::Change(change) if !change.is_insert())
    }

    /// Whether the source is joined to other tables, so that a bare column could be one of theirs.
    fn has_join(&self) -> bool {
        self.merge.is_some() || self.select_of_source().is_some_and(|core| core.from.len() > 1)
    }

    /// The source's name in the statement, with a dot. It is empty if the statement does not name the source.
    pub fn qualifier(&self) -> String {
        let label = self.source_item().and_then(FromItem::label);
        label.map(|label| format!("{}.", self.sql.dialect.ident(label))).unwrap_or_default()
    }

    /// Whether the statement can go without the batch table.
    pub fn can_select_by_range(&self, filter: Option<&Filter>) -> bool {
        self.access.source_item.is_some()
            && !self.access.uses_chunk()
            && !(self.merge.is_some() && self.sql.text.contains(BATCH))
            && filter.is_none_or(|filter| self.inlined(filter).is_some())
            && self.later_parts.iter().all(|part| {
                !part.access.uses_chunk() && (part.access.source_item.is_none() || part.can_select_by_range(filter))
            })
    }

    /// The filter as it reads inside the statement, unless one of its names could bind to something else there.
    fn inlined(&self, filter: &Filter) -> Option<String> {
        if self.source_item()?.alias.is_none() && !self.has_join() && !self.has_ctes() && !self.is_in_writing_with {
            return Some(filter.sql.text.clone());
        }
        Some(filter.sql.edited(self.qualifying_edits(&filter.condition)?).text)
    }

    /// The edits that put the source's name before each column of an expression, unless it has a subquery or a name
    /// that is no column of the source.
    fn qualifying_edits(&self, expr: &Expr) -> Option<Vec<Edit>> {
        let mut edits = Vec::new();
        for item in &expr.items {
            let inner = match &item.kind {
                ItemKind::Subquery(_) => return None,
                ItemKind::Column(name) => {
                    let column = self.keyed.table.column(&name.name)?;
                    edits.push(Edit::new(item.span, self.qualifier() + &self.sql.dialect.ident(&column.name)));
                    continue;
                }
                ItemKind::Group(list) => list,
                ItemKind::Call(call) => &call.arguments,
                _ => continue,
            };
            for expr in inner {
                edits.extend(self.qualifying_edits(expr)?);
            }
        }
        Some(edits)
    }

    /// The statement for one batch. If it `keeps_order`, what it inserts is sorted by the key.
    pub fn bound(&self, selection: BatchBounds, keeps_order: bool) -> BoundedSql {
        let parts = std::iter::once(self).chain(&self.later_parts);
        let edits_of =
            |part: &Splicer| part.edits_with_order(selection, if keeps_order { part.key_order() } else { None });
        BoundedSql::spliced(&self.sql.text, self.sql.whole(), &parts.flat_map(edits_of).collect::<Vec<_>>())
    }

    /// The same for a query, in some other order.
    pub fn bound_and_sorted(&self, selection: BatchBounds, order: Option<String>) -> BoundedSql {
        BoundedSql::spliced(&self.sql.text, self.sql.whole(), &self.edits_with_order(selection, order))
    }

    /// `order` is added as an `ORDER BY` if the statement is a query, or inserts one, and has none.
    fn edits_with_order(&self, selection: BatchBounds, order: Option<String>) -> Vec<(Span, BoundedSql)> {
        let mut edits = self.edits(selection);
        if let Some(order) = order
            && let Some(query) = self.query()
            && !self.is_update_or_delete()
            && self.merge.is_none()
            && query.order_by.is_empty()
            && query.limit.is_empty()
            && query.compound.is_none()
        {
            edits.push((Span::at(query.span.end), BoundedSql::text(format!("\nORDER BY {order}"))));
        }
        edits
    }

    /// The terms that sort by the source's key, for a statement whose rows can be sorted so.
    pub fn key_order(&self) -> Option<String> {
        let core = self.select_of_source()?;
        if !core.group_by.is_empty() || core.distinct.is_some() {
            return None;
        }
        Some(self.keyed.key.order_by(&self.qualifier()))
    }

    /// The search for exactly the source rows that the statement acts on, if one can be cut from its text.
    /// `filter_bounds` are the filter's own bounds on the key.
    pub fn search(&self, filter: Option<&Filter>, filter_bounds: Vec<String>) -> Option<RowSearch> {
        let core = self.select_of_source()?;
        let leaves_out_child_tables =
            self.keyed.table.has_child_tables && self.sql.tokens().iter().any(|token| token.is("ONLY"));
        let is_other_target = self.is_update_or_delete() && self.access.source_item != Some(0);
        let has_other_rows = self.later_parts.iter().any(|part| part.access.source_item.is_some());
        if self.has_ctes() || has_other_rows || self.merge.is_some() || leaves_out_child_tables || is_other_target {
            return None;
        }
        let terms = core.conjuncts();
        let mut bounds_on_key = filter_bounds;
        bounds_on_key.extend(search::bounds_on_key(self.sql, &terms, &self.keyed.key, self.source_item()?.label()?));
        let mut spans: Vec<_> = terms.iter().map(|term| span_of(term)).collect();
        if let [first, .., last] = core.from.as_slice() {
            let start = if self.is_update_or_delete() { core.from[1].span } else { first.span };
            spans.push(start.to(last.on.as_ref().map_or(last.span, |on| on.span)));
        }
        Some(RowSearch {
            prefix: self.qualifier(),
            in_batch: self.bounded_from_and_where(core, BatchBounds::KeyRange(filter)),
            in_table: self.text_of_rows(BatchBounds::WholeTable(filter))?,
            has_condition: filter.is_some() || !spans.is_empty(),
            bounds_on_key,
            statement_terms: spans.into_iter().map(|span| span.of(&self.sql.text).to_owned()).collect(),
        })
    }

    /// What follows the `FROM` of a query for the statement's rows, under bounds that leave no gap.
    pub fn text_of_rows(&self, selection: BatchBounds) -> Option<String> {
        let rows = self.bounded_from_and_where(&self.query()?.cores[0], selection);
        Some(self.keyed.fill(&rows, BatchRows::Keys))
    }

    /// The statement's tables and its condition, as they would follow the `FROM` of a query.
    fn bounded_from_and_where(&self, core: &Select, selection: BatchBounds) -> BoundedSql {
        let edits = self.edits(selection);
        let end = core.condition.as_ref().map_or(core.condition_at, |condition| condition.span.end);
        let rest_from = |start| BoundedSql::spliced(&self.sql.text, Span::new(start, end), &edits);
        let first = &core.from[0];
        if !self.is_update_or_delete() {
            return rest_from(first.span.start);
        }
        // The `SET` stands between an update's target and the rest.
        let hint = self.index_hint(0, first, self.access.tables[0].as_ref(), selection);
        let target = BoundedSql::text(&self.sql.text[first.span.start..first.hint.start])
            .then(hint.unwrap_or_else(|| BoundedSql::text(first.hint.of(&self.sql.text))));
        target.then(match (core.from.get(1), &core.condition) {
            (Some(second), _) => BoundedSql::text(", ").then(rest_from(second.span.start)),
            (None, Some(condition)) => BoundedSql::text("\nWHERE ").then(rest_from(condition.span.start)),
            (None, None) => BoundedSql::text("\nWHERE ").then(self.batch_condition(selection)),
        })
    }

    fn edits(&self, selection: BatchBounds) -> Vec<(Span, BoundedSql)> {
        if let Some(whole) = self.merge {
            let Some(source) = self.source_item() else { return Vec::new() };
            return merge::edits(self.sql, whole, source, self.batch_condition(selection));
        }
        let Some(core) = self.query().map(|query| &query.cores[0]) else { return Vec::new() };
        let mut edits = Vec::new();
        for (position, (item, table)) in core.from.iter().zip(&self.access.tables).enumerate() {
            if let Some(hint) = self.index_hint(position, item, table.as_ref(), selection) {
                edits.push((item.hint, hint));
            }
        }
        let has_hints = !edits.is_empty();
        let needs_no_term = matches!(selection, BatchBounds::WholeTable(None)) && core.condition.is_some();
        if self.access.source_item.is_some() && !needs_no_term {
            let batch = self.batch_condition(selection);
            if let Some(condition) = &core.condition {
                edits.push((Span::at(condition.span.start), batch.push("\n  AND (")));
                edits.push((Span::at(condition.span.end), BoundedSql::text(")")));
            } else {
                edits.push((Span::at(core.condition_at), BoundedSql::text("\nWHERE ").then(batch)));
            }
        }
        edits.extend(self.pushed_edits(selection));
        let has_indexes = self.access.tables.iter().flatten().any(|used| !used.table.indexes.is_empty());
        // The reordering writes the whole condition anew, and so can have no other edit inside it.
        if has_hints
            && has_indexes
            && self.pushed.is_empty()
            && let Some(condition) = &core.condition
        {
            let reordering = json_terms_last(self.sql, condition);
            edits.extend(reordering.into_iter().map(|edit| (edit.span, BoundedSql::text(edit.text))));
        }
        edits
    }

    fn pushed_edits(&self, selection: BatchBounds) -> Vec<(Span, BoundedSql)> {
        let (source_rows, is_by_range) = match selection {
            BatchBounds::KeyRange(_) => (self.keyed.rows_that_pass(None), true),
            BatchBounds::BatchTable => {
                let KeyedSource { table, row_key, .. } = self.keyed;
                let in_batch = self.keyed.is_in_batch_table("");
                (BoundedSql::text(format!("{}{} WHERE {in_batch}", table.sql(), row_key.index_hint())), false)
            }
            BatchBounds::WholeTable(_) | BatchBounds::OwnCondition => return Vec::new(),
        };
        self.pushed.iter().flat_map(|pushed| pushed.edits(self.sql.dialect, source_rows.clone(), is_by_range)).collect()
    }

    /// The index hint for the item at a position of the outermost `FROM`, if it needs one.
    fn index_hint(
        &self,
        position: usize,
        item: &FromItem,
        table: Option<&TableUse>,
        selection: BatchBounds,
    ) -> Option<BoundedSql> {
        // A table that is called as a function takes no hint.
        if matches!(&item.relation, Relation::Table { arguments, .. } if !arguments.is_empty()) {
            return None;
        }
        let is_source = self.access.source_item == Some(position);
        let has_own_hint = item.hint.start != item.hint.end;
        match selection {
            BatchBounds::OwnCondition | BatchBounds::WholeTable(_) => None,
            BatchBounds::KeyRange(_) if is_source => Some(BoundedSql(vec![Piece::IndexHint])),
            BatchBounds::BatchTable if is_source => Some(BoundedSql::text(self.keyed.row_key.index_hint())),
            _ if has_own_hint => None,
            _ => join_hint(table?).map(BoundedSql::text),
        }
    }

    /// The condition that is true of the source's rows in the batch.
    fn batch_condition(&self, selection: BatchBounds) -> BoundedSql {
        let prefix = if self.has_join() { self.qualifier() } else { String::new() };
        let filter = match selection {
            BatchBounds::KeyRange(filter) => filter,
            BatchBounds::WholeTable(filter) => {
                let filter = filter.and_then(|filter| self.inlined(filter));
                return BoundedSql::text(filter.map_or("1 = 1".to_owned(), |filter| format!("({filter})")));
            }
            BatchBounds::BatchTable | BatchBounds::OwnCondition => {
                return BoundedSql::text(self.keyed.is_in_batch_table(&prefix));
            }
        };
        let likelihood = if !self.sql.dialect.takes_likelihood_hints() {
            None
        } else if !prefix.is_empty() {
            Some(NARROW)
        } else if self.tests_key(filter) {
            Some(SURELY_NARROW)
        } else {
            None
        };
        let range = BoundedSql(vec![Piece::Rows { prefix, likelihood }]);
        match filter.and_then(|filter| self.inlined(filter)) {
            // A filter with a subquery is only ever inlined as it is.
            Some(filter) => range
                .push("\n  AND ")
                .then(self.keyed.with_pushed_bounds(&format!("({filter})"), self.pushed_into_filter)),
            None => range,
        }
    }

    /// Whether the statement or the filter has a condition of its own on a column of the source's key.
    fn tests_key(&self, filter: Option<&Filter>) -> bool {
        let source = self.access.source_item.and_then(|item| self.access.tables[item].as_ref());
        let in_filter = filter.map(|filter| self.sql.dialect.names(&filter.sql.text)).unwrap_or_default();
        self.keyed.key.names().any(|column| {
            source.is_some_and(|source| source.tested.contains(column))
                || in_filter.iter().any(|name| self.keyed.table.spelling(name) == column)
        })
    }
}

/// The hint that keeps a table on the index by which it is reached from the batch, where SQLite might pick another.
fn join_hint(used: &TableUse) -> Option<String> {
    let table = &used.table;
    let is_indexed = |column: &String| {
        table.rowid.as_ref() == Some(column) || table.indexes.iter().any(|index| index.depends_on.contains(column))
    };
    let has_other_way_in = used.tested.iter().any(|column| !used.joined_on.contains(column) && is_indexed(column));
    if !has_other_way_in || !table.dialect.accepts_index_hints() {
        return None;
    }
    if table.rowid.as_ref().is_some_and(|rowid| used.joined_on.contains(rowid)) {
        return if table.indexes.is_empty() { None } else { Some(" NOT INDEXED".to_owned()) };
    }
    let serves_join = |index: &&Index| used.joined_on.iter().any(|column| index.starts_with(column));
    let tested_columns = |index: &Index| {
        let columns = index.columns[..index.declared].iter();
        columns.take_while(|column| column.as_ref().is_some_and(|column| used.tested.contains(&column.name))).count()
    };
    let best =
        table.indexes.iter().filter(serves_join).max_by_key(|index| (tested_columns(index), Reverse(&index.name)))?;
    Some(format!(" INDEXED BY {}", table.dialect.ident(&best.name)))
}

/// The edits that move the terms which parse JSON behind the others. In the single statement an index may keep them
/// from rows that hold no JSON, on which they would fail.
pub(crate) fn json_terms_last(sql: &Sql, condition: &Expr) -> Vec<Edit> {
    if !sql.dialect.plan_follows_text() {
        return Vec::new();
    }
    let parses_json = |item: &Item| {
        item.is_any(&["->", "->>"])
            || matches!(&item.kind, ItemKind::Call(call) if call.name.starts_with("json") && call.name != "json_valid")
    };
    let terms = condition.conjuncts();
    let mut sorted = terms.clone();
    sorted.sort_by_key(|term| term.iter().any(|item| item.any(&parses_json)));
    let mut edits = Vec::new();
    for (old, new) in terms.into_iter().zip(sorted).filter(|(old, new)| span_of(old) != span_of(new)) {
        let text = span_of(new).of(&sql.text);
        // The term may have stood in parentheses of its own.
        let needs_parentheses = new.iter().any(|item| item.is("OR"));
        edits.push(Edit::new(span_of(old), if needs_parentheses { format!("({text})") } else { text.to_owned() }));
    }
    edits
}
