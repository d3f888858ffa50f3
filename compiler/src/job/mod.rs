//! A job file as it was written. Nothing here has been checked against a database.

pub mod order;
pub mod pacing;
pub mod params;
pub mod parse;
pub(crate) mod render;
pub mod setting;
pub(crate) mod template;

use std::time::Duration;

use crate::base::rule::Rule;
use crate::base::span::{Span, Spanned};
use crate::dialect::Dialect;
use crate::job::pacing::Pacing;
use crate::job::params::Param;
use crate::sql::TableName;

#[derive(Clone, Debug)]
pub struct Job {
    /// The text that every span points into.
    pub text: String,
    pub dialect: Dialect,
    pub name: String,
    pub params: Vec<Param>,
    pub repeatable: bool,
    pub attachments: Vec<Attach>,
    pub foreign_keys: bool,
    pub settings: Vec<SettingClause>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub struct Attach {
    pub name: Spanned<String>,
    pub path: Spanned<String>,
}

#[derive(Clone, Debug)]
pub struct SettingClause {
    /// In lower case.
    pub name: Spanned<String>,
    /// Those between the commas. They may hold parameters.
    pub values: Vec<Spanned<String>>,
}

/// A step. `B` is a SQL block: a span of the job file at first, and rendered SQL later.
#[derive(Clone, Debug)]
pub struct Step<B = Span> {
    pub name: Spanned<String>,
    /// Absent means the step above.
    pub after: Option<Vec<Spanned<String>>>,
    pub action: Action<B>,
    pub pacing: Pacing,
    pub gate: Option<B>,
    pub throttle_while: Vec<B>,
    pub allows: Vec<Allow>,
}

#[derive(Clone, Debug)]
pub enum Action<B> {
    Once(B),
    Check(B),
    Walk(Box<Walk<B>>),
}

/// An action that goes through a source in chunks.
#[derive(Clone, Debug)]
pub struct Walk<B> {
    pub source: Source,
    pub filter: Option<B>,
    pub filter_once: Option<B>,
    /// The query of `chunk by`.
    pub chunk_by: Option<B>,
    pub work: Work<B>,
}

#[derive(Clone, Debug)]
pub enum Work<B> {
    Each(B),
    Move { to: TableName, children: Vec<MoveChild> },
    Pipe(Pipe<B>),
}

#[derive(Clone, Debug)]
pub struct Pipe<B> {
    pub read: B,
    pub write: B,
    pub through: Through,
}

/// The user's program, and how rows reach it.
#[derive(Clone, Debug, Default)]
pub struct Through {
    pub command: Spanned<String>,
    /// Empty for `partition by any`.
    pub partition: Vec<Spanned<String>>,
    pub cluster: Vec<Spanned<String>>,
    /// Each column, and whether it descends.
    pub order: Vec<(Spanned<String>, bool)>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub table: TableName,
    pub by: Vec<Spanned<String>>,
}

#[derive(Clone, Debug)]
pub struct MoveChild {
    pub child: TableName,
    pub to: TableName,
}

#[derive(Clone, Debug)]
pub struct Allow {
    pub rule: Spanned<Rule>,
    pub reason: String,
}

impl<B> Step<B> {
    pub fn allows(&self, rule: Rule) -> bool {
        self.allows.iter().any(|allow| allow.rule.value == rule)
    }

    /// The same step with every block converted.
    pub(crate) fn map_blocks<C>(&self, mut convert: impl FnMut(&B) -> C) -> Step<C> {
        let action = match &self.action {
            Action::Once(block) => Action::Once(convert(block)),
            Action::Check(block) => Action::Check(convert(block)),
            Action::Walk(walk) => Action::Walk(Box::new(Walk {
                source: walk.source.clone(),
                filter: walk.filter.as_ref().map(&mut convert),
                filter_once: walk.filter_once.as_ref().map(&mut convert),
                chunk_by: walk.chunk_by.as_ref().map(&mut convert),
                work: match &walk.work {
                    Work::Each(block) => Work::Each(convert(block)),
                    Work::Move { to, children } => Work::Move { to: to.clone(), children: children.clone() },
                    Work::Pipe(pipe) => Work::Pipe(Pipe {
                        read: convert(&pipe.read),
                        write: convert(&pipe.write),
                        through: pipe.through.clone(),
                    }),
                },
            })),
        };
        Step {
            name: self.name.clone(),
            after: self.after.clone(),
            action,
            pacing: self.pacing.clone(),
            gate: self.gate.as_ref().map(&mut convert),
            throttle_while: self.throttle_while.iter().map(convert).collect(),
            allows: self.allows.clone(),
        }
    }
}

impl<B> Work<B> {
    pub fn through(&self) -> Option<&Through> {
        match self {
            Self::Pipe(pipe) => Some(&pipe.through),
            _ => None,
        }
    }
}
