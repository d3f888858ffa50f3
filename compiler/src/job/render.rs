//! A job with its parameters filled in. This is as far as the compiler gets without a schema, and is what a resume
//! compares with the run that it would continue.

use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::base::{limits, quote};
pub use crate::job::definition::Definition;
use crate::job::order::StepOrder;
use crate::job::params::Values;
use crate::job::setting::Setting;
use crate::job::template::Templates;
use crate::job::{Attachment, Job, SettingClause, Step, StepAction};
use crate::sql::lexer::TokenKind;
use crate::sql::{Edit, Sql};

/// A job whose templates have run.
pub struct Rendered<'a> {
    pub job: &'a Job,
    pub values: Values,
    pub order: StepOrder,
    /// The name and path of each attached file.
    pub attachments: Vec<Attachment>,
    pub settings: Vec<Setting>,
    pub(crate) steps: Vec<Step<Sql>>,
    /// For each step, the words of its pipe's command.
    pub(crate) commands: Vec<Vec<String>>,
}

/// Runs the templates of a job, and puts its steps in order.
///
/// `db_name` is the database file's name without its extension.
pub fn render<'a>(job: &'a Job, values: Values, db_name: &str) -> Result<Rendered<'a>, Vec<Diagnostic>> {
    let templates = Templates::new(job, &values);
    let mut errors = Vec::new();
    let mut steps = Vec::new();
    let mut commands = Vec::new();
    for step in &job.steps {
        steps.push(render_step(&templates, step, &mut errors));
        match render_command(&templates, step) {
            Ok(command) => commands.push(command),
            Err(error) => errors.push(error),
        }
        if errors.len() >= limits::ERRORS {
            break;
        }
    }
    let mut attachments = Vec::new();
    for attach in &job.attachments {
        match templates.plain(&attach.path, db_name) {
            Ok(path) => attachments.push(Attachment { name: attach.name.value.clone(), path }),
            Err(error) => errors.push(error),
        }
    }
    let mut settings = Vec::new();
    for clause in &job.settings {
        match render_setting(&templates, job, clause, db_name) {
            Ok(setting) => settings.push(setting),
            Err(error) => errors.push(error),
        }
    }
    match StepOrder::of(&job.steps) {
        Ok(order) if errors.is_empty() => Ok(Rendered { job, values, order, attachments, settings, steps, commands }),
        Ok(_) => Err(errors),
        Err(order_errors) => Err([errors, order_errors].concat()),
    }
}

/// A block that has an error is left empty, so that the others can report theirs.
fn render_step(templates: &Templates, step: &Step, errors: &mut Vec<Diagnostic>) -> Step<Sql> {
    step.map_blocks(|block| match templates.render(*block) {
        Ok(sql) if step.pipe_write() == Some(block) => sql,
        Ok(sql) => with_slices_spaced(&sql),
        Err(block_errors) => {
            errors.extend(block_errors);
            Sql::default()
        }
    })
}

/// Puts a space after the colon of an array's slice, as in `a[:n]`, which would otherwise read as a parameter.
fn with_slices_spaced(sql: &Sql) -> Sql {
    let mut edits = Vec::new();
    let mut open_brackets = 0_usize;
    for token in sql.tokens() {
        if token.is("[") {
            open_brackets += 1;
        } else if token.is("]") {
            open_brackets = open_brackets.saturating_sub(1);
        } else if open_brackets > 0 && token.kind == TokenKind::Parameter && token.text.starts_with(':') {
            edits.push(Edit::new(Span::at(token.span.start + 1), " ".to_owned()));
        }
    }
    if edits.is_empty() { sql.clone() } else { sql.edited(edits) }
}

/// A step that is not a pipe has no words.
fn render_command(templates: &Templates, step: &Step) -> Result<Vec<String>, Diagnostic> {
    if let StepAction::Chunked(clauses) = &step.action
        && let Some(through) = clauses.work.through()
    {
        return templates.command(&through.command);
    }
    Ok(Vec::new())
}

fn render_setting(
    templates: &Templates,
    job: &Job,
    clause: &SettingClause,
    db_name: &str,
) -> Result<Setting, Diagnostic> {
    let values: Result<Vec<_>, _> = clause.values.iter().map(|value| templates.plain(value, db_name)).collect();
    Setting::new(job.dialect, &clause.name.value, &values?, clause.name.span)
}

impl Rendered<'_> {
    /// The job's own clauses that affect its result.
    pub fn clauses(&self) -> String {
        let mut text = String::new();
        for Attachment { name, path } in &self.attachments {
            text += &format!("attach {} {}\n", quote::ident(name), quote::string(path));
        }
        if !self.job.foreign_keys {
            text += "foreign keys off\n";
        }
        let mut settings: Vec<_> = self.settings.iter().map(|setting| format!("setting {setting}\n")).collect();
        settings.sort();
        text + &settings.concat()
    }

    /// The value that a `setting` clause gives. On SQLite a boolean is `on` or `off`.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().find(|setting| setting.name == name).map(|setting| setting.value.as_str())
    }

    pub fn definition(&self, step: usize) -> Definition {
        Definition::of(self.job.dialect, &self.steps[step].action, &self.commands[step])
    }
}
