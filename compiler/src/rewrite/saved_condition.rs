//! Makes a `filter once` of the condition of a `DELETE` that starts a `WITH`, where that reads what the statement writes.
//! That is how duplicates are usually moved to an archive.

use super::Rewritten;
use super::saved::UnsteadyParts;
use crate::analyse::{self, Block, Context, Source, source};
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::effects::OutlinedStatement;
use crate::rules::{RuleInput, WorkKind};
use crate::sql::tree::{Cte, Statement, Verb, span_of};
use crate::sql::{Edit, Sql};

pub(super) fn rewrite(context: &mut Context, step: Rewritten) -> Rewritten {
    match with_saved_condition(context, &step.source, &step.block) {
        Some((source, block)) => Rewritten { source, block, ..step },
        None => step,
    }
}

fn with_saved_condition(context: &mut Context, source: &Source, block: &Block) -> Option<(Source, Block)> {
    let [first @ OutlinedStatement { sql, outline: Statement::Change(change), .. }, later @ ..] = &block.statements[..]
    else {
        return None;
    };
    let Verb::Delete { rows } = &change.verb else { return None };
    let core = &rows.cores[0];
    let effects = &block.effects;
    let is_one_writing_with = first.returned_rows().is_some() && !later.iter().any(OutlinedStatement::has_own_text);
    let is_of_source = effects.batch_accesses[0].source_item == Some(0) && !effects.batch_accesses[0].uses_chunk();
    let is_asked_for = context.step().allows(Rule::SelfRead) || context.step().pacing.catch_up;
    if !is_one_writing_with || !is_of_source || is_asked_for || source.filters.once.is_some() {
        return None;
    }
    let unsteady = UnsteadyParts::of(&RuleInput::new(context, source, effects, WorkKind::Statements), Some(0));
    if unsteady.reads.is_empty() || !effects.writing_conditions.is_empty() {
        return None;
    }
    let target = Span::new(change.target.span.start, change.target.hint.end);
    let condition = core.condition.as_ref()?.span;
    let key = &source.keyed.row_key;
    let own_key = key.columns(&format!("{}.", sql.dialect.ident(change.target.label()?)));
    let head = format!("({}) IN ({}SELECT {own_key} FROM ", key.columns(""), with(sql, &change.ctes));
    let mut to_filter = vec![
        Edit::new(Span::new(0, target.start), head),
        Edit::new(Span::new(condition.end, sql.text.len()), ")".to_owned()),
    ];
    if core.from.len() > 1 {
        let using = *sql.dialect.significant(&sql.text, Span::new(target.end, condition.start)).first()?;
        to_filter.push(Edit::new(using.span, ",".to_owned()));
    }
    let mut source = source.clone();
    source.filters.once = Some(source::filter(context, &source.table, &sql.edited(to_filter)).ok()?);
    source.filters.is_once_rewritten = true;
    source.rewrites.push(
        "The rows to delete are saved before the first change, since the statement reads what it writes.".to_owned(),
    );

    // A term that the statement cannot upset is still tested by each batch.
    let is_steady = |term: &Span| {
        let alone = format!("SELECT 1 FROM {} WHERE {}", target.of(&sql.text), term.of(&sql.text));
        unsteady.can_test_twice(sql, *term) && change.ctes.is_empty() && context.catalog.validate(&alone).is_ok()
    };
    let steady = core.conjuncts().into_iter().map(span_of).filter(is_steady);
    let steady: Vec<_> = steady.map(|term| format!("({})", term.of(&sql.text))).collect();
    let rest = if steady.is_empty() { String::new() } else { format!(" WHERE {}", steady.join(" AND ")) };
    let statement = sql.edited(vec![Edit::new(Span::new(target.end, condition.end), rest)]);
    let statements = analyse::outline_changes(context, &statement, "each chunk").ok()?;
    let block = Block::analyse(context, &source, statements).ok()?;
    Some((source, block))
}

/// A `WITH` that has some entries, and the space after it.
fn with(sql: &Sql, ctes: &[Cte]) -> String {
    let entry = |cte: &Cte| {
        let columns: Vec<_> = cte.columns.iter().map(|column| sql.dialect.ident(column)).collect();
        let columns = if columns.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };
        format!("{}{columns} AS ({})", sql.dialect.ident(&cte.name), cte.query.span.of(&sql.text))
    };
    if ctes.is_empty() {
        String::new()
    } else {
        format!("WITH {} ", ctes.iter().map(entry).collect::<Vec<_>>().join(", "))
    }
}
