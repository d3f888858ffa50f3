//! The second stage: turns the statements of `each chunk`, as they were written, into work that can run in batches.
//!
//! Each rewrite has a file or a folder of its own. It asks a rule for its hazards, and acts on those whose
//! [`Cause`](crate::rules::Cause) it can remove, unless the step allows that rule. What comes out is
//! judged next. A rewrite that applies and then fails hands its errors on with the step, for after that judgement.
//! [`plain_text`] comes before the analysis, and [`colocation`] and [`push_down`], which only save work, after the judgement.

pub(crate) mod aggregate;
pub(crate) mod colocation;
pub(crate) mod plain_text;
pub(crate) mod push_down;
mod row_key_order;
mod saved;
mod saved_condition;
pub(crate) mod saved_filter;

use self::aggregate::SplitAggregate;
pub(crate) use self::saved::{SavedStatement, saved_statement, saved_summary};
use crate::analyse::{Block, Checked, Context, Source};

/// A step that is ready to be judged.
pub(crate) struct Rewritten {
    pub source: Source,
    /// The statements as they were written.
    pub block: Block,
    pub work: RewrittenWork,
}

/// What the batches are to do.
pub(crate) enum RewrittenWork {
    /// They run the statements as they are.
    Statements,
    /// They compute partial aggregates, unless the statement turned out not to split.
    Aggregate(Checked<Box<SplitAggregate>>),
    /// They apply what has been saved first, unless that turned out not to give the statement's result.
    Saved(Checked<Box<SavedStatement>>),
}

/// The rewrites, in the order in which they are tried. Each gets what the one before has made.
const REWRITES: &[fn(&mut Context, Rewritten) -> Rewritten] =
    &[row_key_order::rewrite, saved_condition::rewrite, saved_filter::rewrite, aggregate::rewrite, saved::rewrite];

pub(crate) fn rewrite(context: &mut Context, source: Source, block: Block) -> Rewritten {
    let mut step = Rewritten { source, block, work: RewrittenWork::Statements };
    for rewrite in REWRITES {
        step = rewrite(context, step);
    }
    step
}
