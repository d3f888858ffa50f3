//! Saves first what a lone statement would do, where it reads what it writes or needs all its rows at once.
//!
//! The statement is cut in two. A query works out its rows and their values from one snapshot, and a plain statement
//! applies a batch of those. That one is judged like any other, for what its triggers and foreign keys do.

mod changed_rows;
mod inserted_rows;
mod links;
mod unsteady;

pub(super) use self::unsteady::UnsteadyParts;
use super::{Rewritten, RewrittenWork};
use crate::analyse::{Block, Checked, Context, Source, validate};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::effects::{Effects, OutlinedStatement, ReadKind, Via};
use crate::generate::KEYS;
use crate::rules::{self, Hazard, RuleInput, WorkKind, self_read};
use crate::sql::Sql;
use crate::sql::tree::{Change, Statement, Verb};

/// The step as it applies what has been saved.
pub(crate) struct SavedStatement {
    /// It has the [`SavedResult`](crate::generate::SavedResult).
    pub source: Source,
    pub block: Block,
    pub kind: WorkKind,
}

/// The statement as it was written.
struct Written<'a> {
    source: &'a Source,
    sql: &'a Sql,
    change: &'a Change,
    effects: &'a Effects,
    unsteady: UnsteadyParts,
    /// Whether rows that refer to each other could fall in different batches.
    has_references: bool,
}

/// The rules whose hazards saving can remove, each with the reason that it gives for that.
const REASONS: [(Rule, &str); 8] = [
    (Rule::SelfRead, "reads what it writes"),
    (Rule::KeyChange, "would move or add rows ahead of its batches"),
    (Rule::WholeResult, "needs all its rows at once"),
    (Rule::OuterJoin, "has its source on the side of a join that may be NULL"),
    (Rule::Volatile, "has a value that is worked out once"),
    (Rule::ForeignKey, "has rows that refer to each other"),
    (Rule::ChunkUse, "could reach one row from several batches"),
    (Rule::Unbounded, "does not take its rows straight from the source"),
];

pub(super) fn rewrite(context: &mut Context, mut step: Rewritten) -> Rewritten {
    let is_split = matches!(step.work, RewrittenWork::Aggregate(Ok(_)));
    // With no schema nothing can be saved, and the reason why an aggregate does not split may be a mistake in it.
    if matches!(step.work, RewrittenWork::Aggregate(_)) && !context.catalog.is_complete() {
        return step;
    }
    if let Some(saved) = saved_statement(context, &step.source, &step.block, is_split) {
        step.work = RewrittenWork::Saved(saved.map(Box::new));
    }
    step
}

/// Absent if the step needs no saving, or if that would not help. It is then judged as it stands.
/// One that `is_split` into partial aggregates needs none for its groups.
pub(crate) fn saved_statement(
    context: &mut Context,
    source: &Source,
    block: &Block,
    is_split: bool,
) -> Option<Checked<SavedStatement>> {
    let [OutlinedStatement { sql, outline: Statement::Change(change), part: None }] = block.statements.as_slice()
    else {
        return None;
    };
    let effects = &block.effects;
    let input = RuleInput::new(context, source, effects, WorkKind::Statements);
    let hazards: Vec<_> = rules::hazards(&input).collect();
    let is_curable = |hazard: &&Hazard| REASONS.iter().any(|(rule, _)| *rule == hazard.rule);
    let is_allowed = |hazard: &Hazard| context.step().allows(hazard.rule);
    // One who allows a hazard to the rows themselves has asked for the statement as it stands.
    if hazards.iter().filter(is_curable).any(|hazard| is_allowed(hazard) && hazard.rule != Rule::ForeignKey) {
        return None;
    }
    let is_left = |rule: Rule| hazards.iter().any(|hazard| hazard.rule == rule && !is_allowed(hazard));
    let (_, reason) = REASONS.iter().find(|(rule, _)| is_left(*rule))?;
    let is_split = is_split && !is_left(Rule::OuterJoin) && !is_left(Rule::Volatile);
    if is_split || context.step().pacing.catch_up || !can_run_ahead(&input) {
        return None;
    }
    let span = sql.locate(change.head);
    if !context.catalog.is_complete() {
        let message = format!("this statement {reason}, and is rewritten from the schema, which is not at hand");
        return Some(Err(Diagnostic::error(message).at(span).help("add `--db` or `--schema`").into()));
    }
    let unsteady = UnsteadyParts::of(&input, Some(0));
    save(
        context,
        &Written { source, sql, change, effects, unsteady, has_references: is_left(Rule::ForeignKey) },
        reason,
    )
}

/// The saved form of an `UPDATE` that is safe as it stands, and takes its values from a window, a grouping or a recursion
/// over the source and no other table. Absent for any other statement.
pub(crate) fn saved_summary(context: &mut Context, source: &Source, block: &Block) -> Option<SavedStatement> {
    let [OutlinedStatement { sql, outline: Statement::Change(change), part: None }] = block.statements.as_slice()
    else {
        return None;
    };
    let Verb::Update { rows, .. } = &change.verb else { return None };
    let effects = &block.effects;
    let input = RuleInput::new(context, source, effects, WorkKind::Statements);
    let mut own_reads = effects.reads.iter().filter(|read| matches!(read.via, Via::Direct | Via::View(_)));
    let is_summary = rows.cores[0].from.len() > 1
        && effects.batch_accesses[0].source_item == Some(0)
        && sql.tokens().iter().any(|token| token.is_any(&["OVER", "GROUP", "DISTINCT", "UNION"]))
        && own_reads.all(|read| read.table.overlaps(&source.table));
    if !is_summary || context.step().pacing.catch_up || !context.catalog.is_complete() || !can_run_ahead(&input) {
        return None;
    }
    let unsteady = UnsteadyParts::of(&input, Some(0));
    let written = Written { source, sql, change, effects, unsteady, has_references: false };
    save(context, &written, "would read most of its source for each batch")?.ok()
}

/// `reason` follows "the statement".
fn save(context: &mut Context, written: &Written, reason: &str) -> Option<Checked<SavedStatement>> {
    let saved = if written.change.is_insert() {
        inserted_rows::save(context, written)?
    } else {
        changed_rows::save(context, written)?
    };
    Some(saved.map(|mut saved| {
        let has_values = saved.source.saved_result.as_ref().is_some_and(|result| !result.values.is_empty());
        let what = match written.change.verb {
            Verb::Insert { .. } => "The rows to insert are",
            Verb::Update { .. } if has_values => "The rows to update, with their new values, are",
            Verb::Update { .. } => "The rows to update are",
            Verb::Delete { .. } => "The rows to delete are",
        };
        saved.source.rewrites.push(format!("{what} saved before the first change, since the statement {reason}."));
        saved
    }))
}

/// Whether the statement's own query would give the same if it ran to its end before the first change.
fn can_run_ahead(input: &RuleInput) -> bool {
    let effects = input.effects;
    let uses_source = effects.reads.iter().any(|read| read.table.overlaps(input.source))
        || effects.writes.iter().any(|write| write.is_direct() && write.table.overlaps(input.source));
    let function_sees_changes = effects.reads_in_volatile_function
        && self_read::conflicts(input).any(|found| matches!(found.read.via, Via::Function(_) | Via::View(_)));
    uses_source
        && !effects.batch_accesses[0].uses_chunk()
        && !function_sees_changes
        && effects.writing_conditions.is_empty()
        && effects.writing_calls.is_empty()
        && effects.transaction_values.is_empty()
}

impl Written<'_> {
    /// The statement's `WITH`, with the space after it.
    fn with(&self) -> String {
        self.sql.text[..self.change.head.start].to_owned()
    }

    fn names_cte(&self, part: Span) -> bool {
        let names = self.sql.dialect.names(part.of(&self.sql.text));
        self.change.ctes.iter().any(|cte| names.iter().any(|name| name.eq_ignore_ascii_case(&cte.name)))
    }

    /// True of the source rows that pass the step's filters, where the source has a label. Absent if it has none.
    fn filter_condition(&self, label: &str, is_alone: bool) -> Option<String> {
        let filters = self.source.filters.once.iter().chain(self.source.filter());
        let condition =
            filters.map(|filter| format!("({})", filter.sql.text)).reduce(|all, next| all + " AND " + &next)?;
        if is_alone {
            return Some(condition);
        }
        let key = &self.source.keyed.row_key;
        let own = key.columns(&format!("{}.", self.sql.dialect.ident(label)));
        Some(format!("({own}) IN (SELECT {} FROM {} WHERE {condition})", key.columns(""), self.source.table.sql()))
    }

    /// Whether a `WITH` of the statement hides the source, or a table that a filter reads.
    fn has_cte_that_hides_tables(&self) -> bool {
        let ctes = self.change.ctes.iter().chain(self.change.rows().into_iter().flat_map(|query| &query.ctes));
        let filters = self.source.filters.once.iter().chain(self.source.filter());
        let mut names: Vec<_> = filters.flat_map(|filter| self.sql.dialect.names(&filter.sql.text)).collect();
        names.push(self.source.table.name.clone());
        names.extend(self.change.target.table().map(|table| table.name.clone()));
        ctes.into_iter().any(|cte| names.iter().any(|name| name.eq_ignore_ascii_case(&cte.name)))
    }
}

/// Analyses the statement that applies a batch. Absent if the engine does not take it.
fn analyse_batch_statement(context: &mut Context, source: &Source, sql: Sql) -> Option<Block> {
    let result = source.saved_result.as_ref()?;
    context.create_temp_table(&result.keys_table(&source.keyed), source.span).ok()?;
    let statements = validate::outline(context, sql).ok()?;
    let mut block = Block::analyse(context, source, statements).ok()?;
    block.effects.reads.retain(|read| read.table.name != KEYS && read.kind != ReadKind::SavedRow);
    Some(block)
}
