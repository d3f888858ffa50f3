//! Cuts an `UPDATE` or a `DELETE` into a query for its rows and their new values, and a change of a batch of those.
//!
//! As little as possible is saved. A term of the `WHERE` that the step cannot upset is tested again by each batch, and such
//! a value is worked out there, so that neither is stale.

use std::collections::BTreeSet;

use super::unsteady::lies_in;
use super::{SavedStatement, Written, analyse_batch_statement, links};
use crate::analyse::{Checked, Context, Source};
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{Column, TableKind};
use crate::effects::{Effects, Lineage, Read, ReadKind, Via, order};
use crate::generate::saved_result::value_name;
use crate::generate::{KEYS, SavedResult};
use crate::rules::{Hazard, WorkKind};
use crate::sql::tree::{Assignment, Expr, Item, ItemKind, Select, Verb, span_of};
use crate::sql::{Edit, Sql};

/// The statement, with what is known of its parts.
struct Parts<'a> {
    written: &'a Written<'a>,
    sql: &'a Sql,
    core: &'a Select,
    /// The target's name in the statement, with a dot.
    prefix: String,
    /// The terms of the `WHERE` that each batch tests again.
    steady_terms: Vec<Span>,
    steady_assignments: Vec<&'a Assignment>,
    saved_assignments: Vec<&'a Assignment>,
}

pub(super) fn save(context: &mut Context, written: &Written) -> Option<Checked<SavedStatement>> {
    let mut source = source_of_target(context, written)?;
    let parts = Parts::new(context, written)?;
    if let Some(hazard) = parts.value_that_sees_earlier_rows(context) {
        return Some(Err(hazard.into_diagnostic().into()));
    }
    let deciding_columns = parts.deciding_columns(&source);
    let mut links = None;
    if matches!(written.change.verb, Verb::Delete { .. })
        && context.has_foreign_keys()
        && has_free_order(written.effects)
    {
        links = links::of_deleted_rows(context.catalog, &source.keyed, &deciding_columns, written.has_references);
    }
    // Children are mostly newer than their parents, so few have to be brought forward in this order.
    if links.is_some() && source.by.is_empty() && !source.keyed.key.is_by_storage() && !source.has_chunk_by {
        source.keyed.key = source.keyed.key.clone().reversed();
    }
    let (values, expressions) = parts.values(&source)?.into_iter().unzip::<_, _, Vec<_>, Vec<_>>();
    let query = parts.query(&source, &expressions);
    let may_repeat_rows = parts.core.from.len() > 1;
    source.filters.once = None;
    source.saved_result = Some(SavedResult {
        with: written.with(),
        query,
        prefix: parts.prefix.clone(),
        values,
        numbering: None,
        reads_reference_table: false,
        may_repeat_rows,
        links,
    });

    let mut block = analyse_batch_statement(context, &source, parts.batch_statement(&source))?;
    block.effects.reads.push(saved_row_read(&source, deciding_columns, written.sql.locate(written.change.head)));
    Some(Ok(SavedStatement { source, block, kind: WorkKind::SavedChange }))
}

/// The batches go through the rows that the statement changes, which are not always those of the step's source.
fn source_of_target(context: &Context, written: &Written) -> Option<Source> {
    let source = written.source;
    let target = context.catalog.table(written.change.target.table()?)?;
    let leaves_out_child_tables = target.has_child_tables && written.sql.tokens().iter().any(|token| token.is("ONLY"));
    if leaves_out_child_tables || written.has_cte_that_hides_tables() {
        return None;
    }
    if target == source.table {
        return Some(source.clone());
    }
    let picks_source_rows = source.filter().is_some() || source.filters.once.is_some() || source.has_chunk_by;
    if picks_source_rows || matches!(target.kind, TableKind::View(_)) { None } else { source.with_table(&target) }
}

/// Whether no trigger can tell in which order the rows go.
fn has_free_order(effects: &Effects) -> bool {
    let has_triggers = effects.writes.iter().any(|write| write.via.is_trigger_or_function());
    effects.opaque_code.is_empty() && (!has_triggers || order::reason_to_run_in_order(effects).is_none())
}

/// The check that a saved row is as it was.
fn saved_row_read(source: &Source, columns: BTreeSet<String>, span: Span) -> Read {
    Read {
        table: source.table.clone(),
        columns,
        lineage: Lineage::source_row(&source.table),
        kind: ReadKind::SavedRow,
        via: Via::Direct,
        statement: None,
        span,
        label: source.table.name.clone(),
        joined_on: Vec::new(),
        depends_on_nulls: false,
    }
}

impl<'a> Parts<'a> {
    fn new(context: &Context, written: &'a Written) -> Option<Self> {
        let Written { sql, change, unsteady, .. } = written;
        let rows = change.rows()?;
        if !rows.limit.is_empty() || !rows.order_by.is_empty() {
            return None;
        }
        let core = &rows.cores[0];
        let head = &sql.text[change.head.start..change.target.hint.start];
        // The engine says whether a part needs any other table of the statement.
        let stands_alone = |part: Span, statement: String| {
            !written.names_cte(part) && (core.from.len() == 1 || context.catalog.validate(&statement).is_ok())
        };
        let target = &sql.text[change.target.span.start..change.target.hint.start];
        let is_steady_term = |term: &Span| {
            unsteady.can_test_twice(sql, *term)
                && stands_alone(*term, format!("SELECT 1 FROM {target} WHERE {}", term.of(&sql.text)))
        };
        let is_steady_assignment = |assignment: &&Assignment| {
            !unsteady.is_in(sql, assignment.value.span)
                && stands_alone(assignment.span, format!("{head} SET {}", assignment.span.of(&sql.text)))
        };
        let assignments = match &change.verb {
            Verb::Update { assignments, .. } => assignments.as_slice(),
            _ => &[],
        };
        let (steady_assignments, saved_assignments) = assignments.iter().partition(is_steady_assignment);
        Some(Self {
            written,
            sql,
            core,
            prefix: format!("{}.", sql.dialect.ident(change.target.label()?)),
            steady_terms: core.conjuncts().into_iter().map(span_of).filter(is_steady_term).collect(),
            steady_assignments,
            saved_assignments,
        })
    }

    fn text(&self, span: Span) -> &'a str {
        span.of(&self.sql.text)
    }

    /// On SQLite, a subquery in `SET` runs while the rows are being changed, unless it runs once and for the first row.
    fn value_that_sees_earlier_rows(&self, context: &Context) -> Option<Hazard> {
        if !self.sql.dialect.assignments_see_earlier_rows() || self.core.from.len() > 1 {
            return None;
        }
        let reads = &self.written.unsteady.reads;
        let whole_with = Span::new(0, self.written.change.head.start);
        let reads_changes = |item: &Item| {
            matches!(item.kind, ItemKind::Subquery(_))
                && (lies_in(reads, self.sql, item.span)
                    || (self.written.names_cte(item.span) && lies_in(reads, self.sql, whole_with)))
        };
        let runs_once = |item: &Item| {
            let query = format!("{}SELECT 1 WHERE EXISTS {}", self.written.with(), self.text(item.span));
            context.catalog.validate(&query).is_ok()
        };
        let mut values = self.saved_assignments.iter().map(|assignment| &assignment.value);
        let item = values.find_map(|value| first_late_item(value, &reads_changes, &runs_once))?;
        let message =
            "on SQLite this subquery sees the rows that the statement has changed before, in an order of the planner's";
        let hazard = Hazard::new(Rule::SelfRead, self.sql.locate(item.span), message)
            .label("no saved value can stand for it")
            .help(
                "to use the rows as they were, join them with `UPDATE … FROM`; or run it in one go with `once { … }`",
            );
        Some(hazard)
    }

    /// The columns of a row on which its being saved, or its saved values, depend; and those which the values overwrite.
    fn deciding_columns(&self, source: &Source) -> BTreeSet<String> {
        let table = &source.table;
        let effects = self.written.effects;
        if !effects.opaque_code.is_empty() {
            return table.visible_columns().map(|column| column.name.clone()).collect();
        }
        let steady_parts =
            self.steady_terms.iter().copied().chain(self.steady_assignments.iter().map(|steady| steady.span));
        let steady_parts: Vec<_> = steady_parts.collect();
        let without_steady =
            self.sql.edited(steady_parts.iter().map(|part| Edit::new(*part, " ".to_owned())).collect());
        let names_in = |text: &str| -> BTreeSet<_> {
            self.sql.dialect.names(text).iter().map(|name| table.spelling(name)).collect()
        };
        let in_saved = names_in(&without_steady.text);
        let in_steady: BTreeSet<_> = steady_parts.iter().flat_map(|part| names_in(self.text(*part))).collect();

        let mut columns = BTreeSet::new();
        for read in effects.reads.iter().filter(|read| read.table.overlaps(table)) {
            let is_of_saved_part = match read.kind {
                ReadKind::BeforeStep => true,
                ReadKind::Target | ReadKind::Snapshot => {
                    read.statement.is_some() && !matches!(read.via, Via::Trigger(_))
                }
                ReadKind::SavedRow | ReadKind::Running | ReadKind::UniqueCheck { .. } => false,
            };
            let is_only_steady = |column: &String| {
                read.kind == ReadKind::Target && in_steady.contains(column) && !in_saved.contains(column)
            };
            if is_of_saved_part {
                columns.extend(read.columns.iter().filter(|column| !is_only_steady(column)).cloned());
            }
        }
        let overwritten = self.saved_assignments.iter().flat_map(|assignment| &assignment.columns);
        columns.extend(overwritten.map(|name| table.spelling(name)));
        columns
    }

    /// Each value to save, with the SQL for it. Absent if one cannot be worked out apart from its assignment.
    fn values(&self, source: &Source) -> Option<Vec<(Column, String)>> {
        let mut values = Vec::new();
        for Assignment { columns, value, .. } in &self.saved_assignments {
            let sets_part_of_column = value.items.iter().any(|item| !value.span.contains(item.span));
            if sets_part_of_column || value.any(&|item| item.column().is_some_and(|name| name.name == "default")) {
                return None;
            }
            for (position, name) in columns.iter().enumerate() {
                let sql = self.value_at(value, position, columns.len())?;
                let like = if self.sql.dialect.enforces_column_types() {
                    source.table.column(name)?.clone()
                } else {
                    Column::default()
                };
                values.push((Column { name: value_name(values.len()), ..like }, sql));
            }
        }
        Some(values)
    }

    /// One of the so many values that an assignment gives.
    fn value_at(&self, value: &Expr, position: usize, count: usize) -> Option<String> {
        match value.items.as_slice() {
            _ if count == 1 => Some(self.text(value.span).to_owned()),
            [Item { kind: ItemKind::Group(list), .. }] => Some(self.text(list.get(position)?.span).to_owned()),
            [Item { kind: ItemKind::Subquery(_), span }]
                if !lies_in(&self.written.effects.random_calls, self.sql, *span) =>
            {
                let names: Vec<_> = (0..count).map(value_name).collect();
                let row = format!("rowmill_row ({}) AS {}", names.join(", "), self.text(*span));
                Some(format!("(WITH {row} SELECT {} FROM rowmill_row)", names[position]))
            }
            _ => None,
        }
    }

    /// See [`SavedResult::query`].
    fn query(&self, source: &Source, values: &[String]) -> String {
        let Self { sql, core, prefix, .. } = self;
        let target = &core.from[0];
        let mut tables = sql.text[target.span.start..target.hint.end].to_owned();
        if let Some(others) = self.other_tables() {
            // SQLite joins the other tables to each other first, though its comma binds as a JOIN does.
            let is_nested = core.from.len() > 2 && !sql.dialect.has_lateral();
            tables += &if is_nested { format!(", ({others})") } else { format!(", {others}") };
        }
        let mut query = values.iter().map(|value| format!(", {value}")).collect::<String>() + "\nFROM " + &tables;
        let is_alone = core.from.len() == 1 && target.alias.is_none();
        let filter = self.written.filter_condition(target.label().unwrap_or_default(), is_alone);
        let condition = core.condition.as_ref().map(|condition| format!("({})", self.text(condition.span)));
        if let Some(condition) = filter.into_iter().chain(condition).reduce(|filter, own| filter + " AND " + &own) {
            query += &format!("\nWHERE {condition}");
        }
        // The rows are then stored in their order, each batch's together.
        if sql.dialect.has_clustered_tables() {
            query += &format!("\nORDER BY {}", source.keyed.key.order_by(prefix));
        }
        query
    }

    /// What follows `FROM` or `USING`.
    fn other_tables(&self) -> Option<&'a str> {
        let second = self.core.from.get(1)?;
        let target = &self.core.from[0];
        let assignments = self.steady_assignments.iter().chain(&self.saved_assignments);
        let after = assignments.map(|assignment| assignment.span.end).max().unwrap_or(target.hint.end);
        let keyword = *self.sql.dialect.significant(&self.sql.text, Span::new(after, second.span.start)).first()?;
        Some(self.sql.text[keyword.span.end..self.core.condition_at].trim_start())
    }

    /// The statement for a batch, without its bounds. What it keeps of the user's text keeps its place in the job file.
    fn batch_statement(&self, source: &Source) -> Sql {
        let change = self.written.change;
        let mut edits = vec![Edit::new(Span::new(0, change.head.start), String::new())];
        let mut assignments = self.saved_assignments.clone();
        assignments.sort_by_key(|assignment| assignment.span);
        let mut value_count = 0;
        for assignment in assignments {
            let mut each = Vec::new();
            for column in &assignment.columns {
                each.push(format!("{} = {}", self.sql.dialect.ident(column), value_name(value_count)));
                value_count += 1;
            }
            edits.push(Edit::new(assignment.span, each.join(", ")));
        }
        let all = self.steady_assignments.iter().chain(&self.saved_assignments);
        let mut done = all.map(|assignment| assignment.span.end).max().unwrap_or(change.target.hint.end);
        let mut before_term = "\nWHERE (".to_owned();
        let mut end = String::new();
        if value_count > 0 {
            let is_same_row = source.keyed.row_key.equals(&self.prefix, |part| format!("{KEYS}.r{}", part + 1));
            end = format!("\nFROM {KEYS} WHERE {is_same_row}");
            before_term = format!("{end} AND (");
        }
        for term in &self.steady_terms {
            edits.push(Edit::new(Span::new(done, term.start), before_term));
            before_term = ") AND (".to_owned();
            end = ")".to_owned();
            done = term.end;
        }
        edits.push(Edit::new(Span::new(done, self.sql.text.len()), end));
        self.sql.edited(edits)
    }
}

/// The first item of an expression that `reads_changes`, unless it `runs_once` and no row can pass it over.
fn first_late_item<'e>(
    expr: &'e Expr,
    reads_changes: &impl Fn(&Item) -> bool,
    runs_once: &impl Fn(&Item) -> bool,
) -> Option<&'e Item> {
    let first_reader = |expr: &'e Expr| expr.items.iter().find(|item| item.any(reads_changes));
    if expr.items.iter().any(|item| item.is_any(&["CASE", "AND", "OR", "IN"])) {
        return first_reader(expr);
    }
    expr.items.iter().find_map(|item| match &item.kind {
        ItemKind::Subquery(_) if reads_changes(item) && !runs_once(item) => Some(item),
        ItemKind::Group(list) => list.iter().find_map(|inner| first_late_item(inner, reads_changes, runs_once)),
        ItemKind::Call(call) => call.arguments.iter().enumerate().find_map(|(position, argument)| {
            let may_be_passed_over = position > 0 && ["coalesce", "ifnull", "iif", "if"].contains(&call.name.as_str());
            if may_be_passed_over {
                first_reader(argument)
            } else {
                first_late_item(argument, reads_changes, runs_once)
            }
        }),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::BatchRows;
    use crate::test_job::TestJob;

    #[test]
    fn what_the_step_cannot_upset_is_read_by_each_batch() {
        let update = "UPDATE orders SET cents = cents - (SELECT min(cents) FROM orders), placed = placed + 1 \
                      WHERE cents > (SELECT avg(cents) FROM orders) AND customer_id IN (SELECT id FROM customers)";
        for program in TestJob::new().each("orders", update).assert_accepted() {
            let chunked = program.steps[0].chunked().unwrap();
            let batch = chunked.statements(BatchRows::Keys).concat();
            assert!(batch.contains("placed + 1") && batch.contains("FROM customers"), "{batch}");
            assert!(!batch.contains("min(") && !batch.contains("avg("), "{batch}");
            assert_eq!(chunked.saved_keys.as_ref().unwrap().digested_columns(&chunked.keyed), ["cents"]);
        }
    }

    #[test]
    fn on_sqlite_a_value_must_be_worked_out_before_the_first_row() {
        for (value, is_saved) in [
            ("1 + (SELECT max(cents) FROM orders)", true),
            ("coalesce((SELECT max(cents) FROM orders), 0)", true),
            ("coalesce(cents, (SELECT max(cents) FROM orders))", false),
            ("CASE WHEN id > 5 THEN (SELECT max(cents) FROM orders) END", false),
        ] {
            let update = format!("UPDATE orders SET cents = {value}");
            TestJob::postgres().each("orders", &update).assert_saved_for(Rule::SelfRead, "reads");
            if is_saved {
                TestJob::sqlite().each("orders", &update).assert_saved_for(Rule::SelfRead, "reads");
            } else {
                TestJob::sqlite().each("orders", &update).assert_refused(Rule::SelfRead, "has changed before");
            }
        }
    }
}
