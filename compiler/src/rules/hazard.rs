//! What a rule finds. A rewrite may remove a hazard, and the judge refuses the step for any that is left.

use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::effects::Operator;

/// The way out that is open to any statement, for the end of a help text.
pub(super) const USE_ONCE: &str = "run it in one go with `once { … }`";

/// The way out that a rewrite opens.
pub(super) const SAVE_ALONE: &str = "write it as a plain INSERT, UPDATE or DELETE of whole columns, in a step of its own \
                                     with no `{{ chunk }}` or `catch up`, so that rowmill can save its result first";

/// One place where a step breaks a rule. The texts are only for the user: code goes by `rule` and `cause`.
#[derive(Debug)]
pub(crate) struct Hazard {
    pub rule: Rule,
    pub span: Span,
    /// It is present where a rewrite may act on it.
    pub cause: Option<Cause>,
    message: String,
    label: String,
    help: Option<String>,
}

/// What exactly brings a hazard about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// This operator needs all rows at once.
    WholeResult(Operator),
    /// The step may change a column after `by`.
    ChangesOrderKey,
    /// The order of `by` would show in the result.
    OrderOfBy,
}

impl Hazard {
    pub fn new(rule: Rule, span: Span, message: impl Into<String>) -> Self {
        Self { rule, span, cause: None, message: message.into(), label: String::new(), help: None }
    }

    pub fn caused_by(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// Sets what would go wrong, which is shown at the span.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Sets the way out.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn into_diagnostic(self) -> Diagnostic {
        Diagnostic { label: self.label, help: self.help, ..self.rule.refuse(self.span, self.message) }
    }
}
