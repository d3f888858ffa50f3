//! The first stage: has the engine validate a step's SQL, outlines it, and finds its [effects](crate::effects).
//!
//! An error here says that the SQL is wrong, or is of a kind that its clause cannot hold. Whether it is safe to run in
//! batches is for the [judge](crate::judge) to say, so nothing here knows the rules.

mod block;
pub(crate) mod called_code;
pub(crate) mod clock;
mod context;
pub(crate) mod doubts;
pub(crate) mod lexical;
pub(crate) mod query;
pub(crate) mod repeated_scans;
pub(crate) mod session;
pub(crate) mod source;
pub(crate) mod statement_kind;
pub(crate) mod unsupported;
pub(crate) mod validate;
mod views;
mod writing_with;

pub(crate) use self::block::{Block, outline_changes, outline_statements};
pub(crate) use self::context::Context;
pub(crate) use self::source::Source;
use crate::base::diagnostic::Diagnostic;

/// The result of a stage, or the errors that leave the rest of the step without meaning.
pub(crate) type Checked<T> = Result<T, Vec<Diagnostic>>;

/// Joins two results that do not depend on each other, so that the user hears of the errors in both.
pub(crate) fn both<A, B>(first: Checked<A>, second: Checked<B>) -> Checked<(A, B)> {
    match (first, second) {
        (Ok(first), Ok(second)) => Ok((first, second)),
        (Err(first), Err(second)) => Err([first, second].concat()),
        (Err(errors), Ok(_)) | (Ok(_), Err(errors)) => Err(errors),
    }
}
