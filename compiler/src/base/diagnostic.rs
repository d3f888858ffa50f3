//! The compiler's errors and warnings about a job, as data with a span. Only the command line prints them.

use super::rule::Rule;
use super::span::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub severity: Severity,
    /// The safety rule that refuses, which `allow` can override.
    pub rule: Option<Rule>,
    pub message: String,
    /// Where in the job file. Absent when the cause is elsewhere, such as on the command line.
    pub span: Option<Span>,
    /// What is printed beside the span. It may be empty.
    pub label: String,
    /// How to put the job right.
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>) -> Self {
        let message = message.into();
        Self { severity: Severity::Error, rule: None, message, span: None, label: String::new(), help: None }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    pub fn at(self, span: Span) -> Self {
        Self { span: Some(span), ..self }
    }

    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Replaces the help with "did you mean" when one of the known names is close to what was typed.
    pub fn suggest<S: AsRef<str>>(self, typed: &str, known: impl IntoIterator<Item = S>) -> Self {
        match closest(typed, known) {
            Some(name) => self.help(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// These are here so that `rule.rs` need not import this file.
impl Rule {
    /// An error of this rule that points at no place yet.
    pub fn error(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { rule: Some(self), ..Diagnostic::error(message) }
    }

    /// An error of this rule at a place in the job file.
    pub(crate) fn refuse(self, span: Span, message: impl Into<String>) -> Diagnostic {
        self.error(message).at(span)
    }
}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(diagnostic: Diagnostic) -> Self {
        vec![diagnostic]
    }
}

/// The known name that a typing mistake is most likely to have meant.
pub fn closest<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    const LONGEST_NAME: usize = 200;
    if typed.len() > LONGEST_NAME {
        return None;
    }
    let typed = typed.to_lowercase();
    let most_edits = typed.chars().count().div_ceil(3);
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&typed, &name.as_ref().to_lowercase()), name))
        .filter(|(distance, _)| *distance <= most_edits)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// Names in backticks, separated by commas.
pub(crate) fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}
