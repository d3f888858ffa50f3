//! Shows an error or a warning with the lines of the job that it points at.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use rowmill_compiler::base::diagnostic::Diagnostic;
use serde_json::json;

use super::escape;

#[derive(Clone, Default)]
pub struct JobText {
    pub path: String,
    pub contents: String,
}

impl JobText {
    /// The diagnostic as escaped text, with colours.
    pub fn render(&self, diagnostic: &Diagnostic) -> String {
        let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
        let mut title = level.primary_title(escape::for_terminal(&diagnostic.message));
        if let Some(rule) = diagnostic.rule {
            title = title.id(rule.name());
        }
        let mut group = Group::with_title(title);
        if let Some(span) = diagnostic.span
            && self.contents.get(span.start..span.end).is_some()
        {
            let label = if diagnostic.label.is_empty() { None } else { Some(escape::for_terminal(&diagnostic.label)) };
            let snippet = Snippet::source(escape::keeping_offsets(&self.contents))
                .path(escape::for_terminal(&self.path))
                .annotation(AnnotationKind::Primary.span(span.start..span.end).label(label));
            group = group.element(snippet);
        }
        if let Some(help) = &diagnostic.help {
            group = group.element(Level::HELP.message(escape::for_terminal(help)));
        }
        Renderer::styled().render(&[group]) + "\n"
    }

    pub fn json_event(&self, diagnostic: &Diagnostic) -> serde_json::Value {
        json!({
            "event": if diagnostic.is_error() { "error" } else { "warning" },
            "message": diagnostic.message,
            "rule": diagnostic.rule.map(|rule| rule.name()),
            "file": self.path,
            "line": diagnostic.span.and_then(|span| self.line_number(span.start)),
            "help": diagnostic.help,
        })
    }

    fn line_number(&self, offset: usize) -> Option<usize> {
        Some(self.contents.get(..offset)?.matches('\n').count() + 1)
    }
}
