//! Why a command was refused, or could not begin.

use rowmill_compiler::base::diagnostic::Diagnostic;

use super::{Fault, FaultKind};

/// Why a command did nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the job has {} errors", .0.len())]
    Job(Vec<Diagnostic>),
    #[error("{}", .0.message)]
    Refused(Refusal),
    #[error(transparent)]
    Fault(#[from] Fault),
}

#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    /// Such as a diff.
    pub detail: String,
    pub help: String,
}

impl Error {
    pub fn refused(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Refused(Refusal { message: message.into(), detail: String::new(), help: help.into() })
    }

    /// What would have been a refusal is a fault once something has been changed.
    pub(crate) fn into_fault(self) -> Fault {
        let explain = |error: &Diagnostic| match &error.help {
            Some(help) => format!("{} ({help})", error.message),
            None => error.message.clone(),
        };
        match self {
            Self::Job(errors) => FaultKind::Fatal.fault(errors.iter().map(explain).collect::<Vec<_>>().join("; ")),
            Self::Refused(refusal) => FaultKind::Fatal.fault(format!("{} ({})", refusal.message, refusal.help)),
            Self::Fault(fault) => fault,
        }
    }

    /// A refusal that shows how one text has become another. Each comes after its name.
    pub fn differs(
        message: impl Into<String>,
        (old_name, old): (&str, &str),
        (new_name, new): (&str, &str),
        help: impl Into<String>,
    ) -> Self {
        let detail = similar::TextDiff::from_lines(old, new).unified_diff().header(old_name, new_name).to_string();
        Self::Refused(Refusal { message: message.into(), detail, help: help.into() })
    }
}

impl From<Vec<Diagnostic>> for Error {
    fn from(errors: Vec<Diagnostic>) -> Self {
        Self::Job(errors)
    }
}
