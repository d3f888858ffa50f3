//! A job file as it was written. Nothing here has been checked against a database.

mod definition;
pub(crate) mod implied_source;
pub mod order;
pub mod pacing;
mod param_value;
pub mod params;
pub mod parse;
pub(crate) mod render;
pub mod setting;
mod step;
pub(crate) mod template;
pub mod undo;

pub use self::param_value::{ParamType, ParamValue, Scalar};
pub use self::step::{
    Allow, ChunkedClauses, MoveChild, OrderColumn, Pipe, PipeCommand, RebuildClauses, SourceClause, Step, StepAction,
    Work,
};
use crate::base::span::Spanned;
use crate::dialect::Dialect;

#[derive(Clone, Debug)]
pub struct Job {
    /// The text that every span points into.
    pub text: String,
    pub dialect: Dialect,
    pub name: String,
    pub params: Vec<Param>,
    /// Whether a finished job starts a new run when it is run again.
    pub repeatable: bool,
    /// Whether each batch saves what it changes.
    pub undoable: bool,
    pub attachments: Vec<AttachClause>,
    /// False if the job says `foreign keys off`.
    pub foreign_keys: bool,
    pub settings: Vec<SettingClause>,
    pub steps: Vec<Step>,
}

/// `param NAME: TYPE = DEFAULT`.
#[derive(Clone, Debug)]
pub struct Param {
    pub name: Spanned<String>,
    pub ty: ParamType,
    pub default: Option<ParamValue>,
}

/// `attach NAME "PATH"`, which opens another SQLite file.
#[derive(Clone, Debug)]
pub struct AttachClause {
    pub name: Spanned<String>,
    pub path: Spanned<String>,
}

/// `setting NAME = VALUE, …`.
#[derive(Clone, Debug)]
pub struct SettingClause {
    /// The name, in lower case.
    pub name: Spanned<String>,
    /// The values between the commas. They may hold parameters.
    pub values: Vec<Spanned<String>>,
}

/// A file that the job attaches. Its path is text at first, and a place on disk once the job's folder is known.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment<P = String> {
    pub name: String,
    pub path: P,
}
