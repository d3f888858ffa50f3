//! Decides whether `run` starts a new run, resumes one or is refused, and records that. Nothing is written until
//! every check has passed.

pub(crate) mod abandon;
mod admit;
mod admitted;
mod amendment;
mod checks;
pub mod compile;
pub mod online;
mod reload;
pub(crate) mod step_form;
mod step_name;
mod succession;
mod values;

pub use self::admit::admit;
pub use self::admitted::Admitted;
pub use self::reload::reload;
pub use self::step_name::step_named;
pub use self::succession::Succession;
