//! Errors and warnings as people read them, and as `--log json` writes them.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anstyle::{AnsiColor, Style};
use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_runtime::{Error, FaultKind, Refusal};
use serde_json::json;

use crate::Exit;
use crate::output::terminal::{harmless, is_command};

/// The text that diagnostics point into.
#[derive(Clone, Default)]
pub struct Source {
    pub path: String,
    pub text: String,
}

pub struct Problem {
    pub error: Error,
    pub source: Box<Source>,
    pub exit: Exit,
}

impl<E: Into<Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        let error = error.into();
        let exit = match &error {
            Error::Fault(fault) if fault.kind == FaultKind::Stopped => Exit::Stopped,
            Error::Fault(fault) if fault.kind != FaultKind::Fatal => Exit::Failed,
            _ => Exit::Refused,
        };
        Self { error, source: Box::default(), exit }
    }
}

impl Problem {
    pub fn render(&self) -> String {
        match &self.error {
            Error::Job(errors) => errors.iter().map(|error| self.source.render(error)).collect::<Vec<_>>().join("\n"),
            Error::Refused(refusal) => render(refusal),
            Error::Fault(fault) => {
                render(&Refusal { message: fault.message.clone(), detail: String::new(), help: String::new() })
            }
        }
    }

    pub fn events(&self) -> Vec<serde_json::Value> {
        match &self.error {
            Error::Job(errors) => errors.iter().map(|error| self.source.event(error)).collect(),
            Error::Refused(Refusal { message, detail, help }) => {
                vec![json!({"event": "error", "message": message, "detail": detail, "help": help})]
            }
            Error::Fault(fault) => vec![json!({"event": "error", "message": fault.message})],
        }
    }
}

fn render(refusal: &Refusal) -> String {
    let (bold, red) = (Style::new().bold(), AnsiColor::BrightRed.on_default().bold());
    let mut text = format!("{red}error{red:#}{bold}: {}{bold:#}\n", harmless(&refusal.message));
    text.extend(harmless(&refusal.detail).lines().map(|line| format!("  {line}\n")));
    text.extend(harmless(&refusal.help).lines().map(|line| format!("  = {bold}help{bold:#}: {line}\n")));
    text
}

/// Each stand-in takes as many bytes as its control character, so that spans still point at the same text.
fn harmless_in_place(text: &str) -> String {
    let stand_in = |c: char| if c.is_ascii() { '?' } else { '¿' };
    text.chars().map(|c| if is_command(c) { stand_in(c) } else { c }).collect()
}

impl Source {
    pub fn blame(&self, error: impl Into<Error>) -> Problem {
        Problem { source: Box::new(self.clone()), ..Problem::from(error) }
    }

    pub fn render(&self, diagnostic: &Diagnostic) -> String {
        let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(harmless(&diagnostic.message));
        let title = diagnostic.rule.into_iter().fold(title, |title, rule| title.id(rule.name()));
        let span =
            diagnostic.span.map(|span| span.start..span.end).filter(|span| self.text.get(span.clone()).is_some());
        let label = Some(harmless(&diagnostic.label)).filter(|label| !label.is_empty());
        let snippet = span.map(|span| {
            let annotation = AnnotationKind::Primary.span(span).label(label);
            Snippet::source(harmless_in_place(&self.text)).path(harmless(&self.path)).annotation(annotation)
        });
        let group = annotate_snippets::Group::with_title(title)
            .elements(snippet)
            .elements(diagnostic.help.as_deref().map(|help| Level::HELP.message(harmless(help))));
        Renderer::styled().render(&[group]) + "\n"
    }

    pub fn event(&self, diagnostic: &Diagnostic) -> serde_json::Value {
        let line =
            diagnostic.span.and_then(|span| self.text.get(..span.start)).map(|before| before.matches('\n').count() + 1);
        let (event, rule) =
            (if diagnostic.is_error() { "error" } else { "warning" }, diagnostic.rule.map(|rule| rule.name()));
        json!({"event": event, "message": diagnostic.message, "rule": rule, "file": self.path, "line": line, "help": diagnostic.help})
    }
}
