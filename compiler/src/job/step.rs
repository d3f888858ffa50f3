//! A step as the job file gives it.
//!
//! The types here take a parameter `B` for a block of SQL. It is a span of the job file at first, and SQL once the
//! templates have run.

use std::time::Duration;

use super::SettingClause;
use super::pacing::Pacing;
use super::undo::SavedChanges;
use crate::base::rule::Rule;
use crate::base::span::{Span, Spanned};
use crate::sql::TableName;

#[derive(Clone, Debug)]
pub struct Step<B = Span> {
    pub name: Spanned<String>,
    /// The steps that it waits for. Absent means the step above.
    pub after: Option<Vec<Spanned<String>>>,
    pub action: StepAction<B>,
    pub pacing: Pacing,
    /// The query of its `gate`.
    pub gate: Option<B>,
    pub between_waves: Option<B>,
    /// The queries of its `throttle while` clauses.
    pub throttle_while: Vec<B>,
    pub allows: Vec<Allow>,
    /// They take the place of the job's.
    pub settings: Vec<SettingClause>,
    /// Absent if it is as in the job.
    pub foreign_keys: Option<bool>,
}

impl<B> Step<B> {
    pub fn allows(&self, rule: Rule) -> bool {
        self.allows.iter().any(|allow| allow.rule.value == rule)
    }

    /// The block of a pipe's `write`, which is the only one that has parameters.
    pub(crate) fn pipe_write(&self) -> Option<&B> {
        let StepAction::Chunked(clauses) = &self.action else { return None };
        let Work::Pipe(pipe) = &clauses.work else { return None };
        Some(&pipe.write)
    }

    /// The same step with every block converted.
    pub(crate) fn map_blocks<C>(&self, mut convert: impl FnMut(&B) -> C) -> Step<C> {
        let action = match &self.action {
            StepAction::Once(block) => StepAction::Once(convert(block)),
            StepAction::Check(block) => StepAction::Check(convert(block)),
            StepAction::Chunked(clauses) => StepAction::Chunked(Box::new(clauses.map_blocks(&mut convert))),
            StepAction::Alter(block) => StepAction::Alter(convert(block)),
            StepAction::Undo(saved) => StepAction::Undo(saved.clone()),
            StepAction::Rebuild(clauses) => StepAction::Rebuild(Box::new(RebuildClauses {
                table: clauses.table.clone(),
                keep: clauses.keep.as_ref().map(&mut convert),
                definition: clauses.definition.as_ref().map(&mut convert),
                values: clauses.values.as_ref().map(&mut convert),
            })),
        };
        Step {
            name: self.name.clone(),
            after: self.after.clone(),
            action,
            pacing: self.pacing.clone(),
            gate: self.gate.as_ref().map(&mut convert),
            between_waves: self.between_waves.as_ref().map(&mut convert),
            throttle_while: self.throttle_while.iter().map(convert).collect(),
            allows: self.allows.clone(),
            settings: self.settings.clone(),
            foreign_keys: self.foreign_keys,
        }
    }
}

/// What a step does.
#[derive(Clone, Debug)]
pub enum StepAction<B> {
    /// `once { … }`: statements that run in one transaction.
    Once(B),
    /// `check { … }`: a query that must find no rows.
    Check(B),
    Chunked(Box<ChunkedClauses<B>>),
    /// `alter { … }`. Once the job is rendered, each such step has one statement.
    Alter(B),
    Rebuild(Box<RebuildClauses<B>>),
    /// No job file has this. See [`Job::undoing`](super::Job::undoing).
    Undo(SavedChanges),
}

impl<B> StepAction<B> {
    /// The block of an action whose statements may change the schema.
    pub(crate) fn ddl_block(&self) -> Option<&B> {
        match self {
            Self::Once(block) | Self::Alter(block) => Some(block),
            Self::Check(_) | Self::Chunked(_) | Self::Rebuild(_) | Self::Undo(_) => None,
        }
    }
}

/// `rebuild TABLE`, with its `keep`, `as` and `values`.
#[derive(Clone, Debug)]
pub struct RebuildClauses<B> {
    pub table: TableName,
    pub keep: Option<B>,
    pub definition: Option<B>,
    pub values: Option<B>,
}

/// An action that goes through a source in chunks.
#[derive(Clone, Debug)]
pub struct ChunkedClauses<B> {
    pub source: SourceClause,
    pub filter: Option<B>,
    pub filter_once: Option<B>,
    /// The query of `chunk by`.
    pub chunk_by: Option<B>,
    pub work: Work<B>,
}

impl<B> ChunkedClauses<B> {
    fn map_blocks<C>(&self, mut convert: impl FnMut(&B) -> C) -> ChunkedClauses<C> {
        ChunkedClauses {
            source: self.source.clone(),
            filter: self.filter.as_ref().map(&mut convert),
            filter_once: self.filter_once.as_ref().map(&mut convert),
            chunk_by: self.chunk_by.as_ref().map(&mut convert),
            work: self.work.map_blocks(convert),
        }
    }
}

/// What a chunked step does with each batch of rows.
#[derive(Clone, Debug)]
pub enum Work<B> {
    /// `each chunk { … }`.
    Each(B),
    /// `move to TABLE`, with its `with` clauses.
    Move {
        to: TableName,
        children: Vec<MoveChild>,
    },
    /// `delete with children`, with the span of its first word.
    DeleteWithChildren(Span),
    Pipe(Pipe<B>),
}

impl<B> Work<B> {
    fn map_blocks<C>(&self, mut convert: impl FnMut(&B) -> C) -> Work<C> {
        match self {
            Self::Each(block) => Work::Each(convert(block)),
            Self::Move { to, children } => Work::Move { to: to.clone(), children: children.clone() },
            Self::DeleteWithChildren(span) => Work::DeleteWithChildren(*span),
            Self::Pipe(pipe) => Work::Pipe(Pipe {
                read: convert(&pipe.read),
                write: convert(&pipe.write),
                through: pipe.through.clone(),
            }),
        }
    }

    /// The program of a pipe.
    pub fn through(&self) -> Option<&PipeCommand> {
        match self {
            Self::Pipe(pipe) => Some(&pipe.through),
            Self::Each(_) | Self::Move { .. } | Self::DeleteWithChildren(_) => None,
        }
    }
}

/// `read`, `through` and `write`: rows go to a program of the user's, and what it prints is written.
#[derive(Clone, Debug)]
pub struct Pipe<B> {
    pub read: B,
    pub write: B,
    pub through: PipeCommand,
}

/// The user's program, and how rows reach it.
#[derive(Clone, Debug, Default)]
pub struct PipeCommand {
    pub command: Spanned<String>,
    /// The columns of `partition by`. There are none for `partition by any`.
    pub partition: Vec<Spanned<String>>,
    pub cluster: Vec<Spanned<String>>,
    pub order: Vec<OrderColumn>,
    pub timeout: Option<Duration>,
    /// Whether the step has `reuse`.
    pub is_reused: bool,
}

/// A column of `order by`, or of the `by` of a source.
#[derive(Clone, Debug)]
pub struct OrderColumn {
    pub name: Spanned<String>,
    pub descending: bool,
}

/// `source TABLE by COLUMN, …`.
#[derive(Clone, Debug)]
pub struct SourceClause {
    pub table: TableName,
    pub by: Vec<OrderColumn>,
    /// Whether the step has no such clause. Its table then has no name until the job is rendered.
    pub is_implied: bool,
}

/// `with CHILD to TABLE`: rows that refer to a moved row, and move with it.
#[derive(Clone, Debug)]
pub struct MoveChild {
    pub child: TableName,
    pub to: TableName,
}

/// `allow RULE "REASON"`.
#[derive(Clone, Debug)]
pub struct Allow {
    pub rule: Spanned<Rule>,
    pub reason: String,
}
