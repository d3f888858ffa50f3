//! The error that ends a command, as people read it and as `--log json` writes it.

use anstyle::{AnsiColor, Style};
use rowmill_runtime::{Error, FaultKind, Refusal};
use serde_json::json;

use super::escape;
use super::job_text::JobText;
use crate::exit::Exit;

pub struct CommandError {
    error: Error,
    /// The text that the error's diagnostics point into, if it has any.
    job_text: Box<JobText>,
    /// What is said after its diagnostics.
    note: Option<&'static str>,
    pub exit: Exit,
}

impl<E: Into<Error>> From<E> for CommandError {
    fn from(error: E) -> Self {
        let error = error.into();
        let exit = match &error {
            Error::Fault(fault) if fault.kind == FaultKind::Stopped => Exit::Stopped,
            Error::Fault(fault) if fault.kind != FaultKind::Fatal => Exit::Failed,
            _ => Exit::Refused,
        };
        Self { error, job_text: Box::default(), note: None, exit }
    }
}

impl CommandError {
    /// An error that is shown with the lines of the job which it is about.
    pub fn in_job(error: impl Into<Error>, job_text: &JobText) -> Self {
        Self { job_text: Box::new(job_text.clone()), ..Self::from(error) }
    }

    /// An error that counts as a failure, whatever its kind.
    pub fn failed(error: impl Into<Error>) -> Self {
        Self { exit: Exit::Failed, ..Self::from(error) }
    }

    pub fn with_note(self, note: &'static str) -> Self {
        Self { note: Some(note), ..self }
    }

    /// The error as escaped text, with colours.
    pub fn render(&self) -> String {
        match &self.error {
            Error::Job(errors) => {
                let note = self.note.map(|note| format!("note: {note}\n"));
                errors.iter().map(|error| self.job_text.render(error)).chain(note).collect::<Vec<_>>().join("\n")
            }
            Error::Refused(Refusal { message, detail, help }) => render_without_snippet(message, detail, help),
            Error::Fault(fault) => render_without_snippet(&fault.message, "", ""),
        }
    }

    pub fn json_events(&self) -> Vec<serde_json::Value> {
        match &self.error {
            Error::Job(errors) => errors.iter().map(|error| self.job_text.json_event(error)).collect(),
            Error::Refused(Refusal { message, detail, help }) => {
                vec![json!({"event": "error", "message": message, "detail": detail, "help": help})]
            }
            Error::Fault(fault) => vec![json!({"event": "error", "message": fault.message})],
        }
    }
}

fn render_without_snippet(message: &str, detail: &str, help: &str) -> String {
    let bold = Style::new().bold();
    let red = AnsiColor::BrightRed.on_default().bold();
    let mut text = format!("{red}error{red:#}{bold}: {}{bold:#}\n", escape::for_terminal(message));
    for line in escape::for_terminal(detail).lines() {
        text += &format!("  {line}\n");
    }
    for line in escape::for_terminal(help).lines() {
        text += &format!("  = {bold}help{bold:#}: {line}\n");
    }
    text
}
