//! What every stage uses. Nothing here imports from the rest of the crate.

pub mod diagnostic;
pub mod limits;
pub mod quote;
pub mod rule;
pub mod span;
pub mod value;
