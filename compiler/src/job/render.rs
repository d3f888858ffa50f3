//! A job with its parameters filled in. This is as far as the compiler gets without a schema, and is what a resume
//! compares with the run that it would continue.

use std::collections::HashMap;

use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::base::{limits, quote};
pub use crate::job::definition::Definition;
use crate::job::order::StepOrder;
use crate::job::params::Values;
use crate::job::setting::Setting;
use crate::job::template::Templates;
use crate::job::{Attachment, Job, SettingClause, Step, StepAction, implied_source};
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
    /// Those of the job, but with one for each statement of an `alter`.
    pub(crate) steps: Vec<Step<Sql>>,
    /// For each of those, its position in the job.
    origins: Vec<usize>,
    /// For each step of the job, the words of its pipe's command.
    commands: Vec<Vec<String>>,
    /// For each step of the job, its own settings.
    step_settings: Vec<Vec<Setting>>,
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
    let mut render_settings = |clauses: &[SettingClause]| {
        let rendered = clauses.iter().map(|clause| render_setting(&templates, job, clause, db_name));
        rendered.filter_map(|setting| setting.map_err(|error| errors.push(error)).ok()).collect::<Vec<_>>()
    };
    let settings = render_settings(&job.settings);
    let step_settings = job.steps.iter().map(|step| render_settings(&step.settings)).collect();
    errors.extend(StepOrder::of(&job.steps).err().into_iter().flatten());
    if !errors.is_empty() {
        return Err(errors);
    }
    let (origins, steps): (Vec<_>, Vec<_>) = one_alter_to_a_step(steps).into_iter().unzip();
    if let Some(extra) = steps.get(limits::STEPS) {
        let error =
            Diagnostic::error(format!("with one for each statement of `alter`, this is over {} steps", limits::STEPS));
        return Err(error.at(extra.name.span).help("make it several jobs").into());
    }
    Ok(Rendered {
        job,
        values,
        order: StepOrder::of(&steps)?,
        attachments,
        settings,
        steps,
        origins,
        commands,
        step_settings,
    })
}

/// Splits an `alter` step `s` with several statements into `s.1`, `s.2` and so on, since each goes its own way. Each step
/// comes with the position of the one that it is from.
fn one_alter_to_a_step(steps: Vec<Step<Sql>>) -> Vec<(usize, Step<Sql>)> {
    let mut split = Vec::new();
    let mut last_parts = HashMap::new();
    for (origin, step) in steps.into_iter().enumerate() {
        let statements = if let StepAction::Alter(block) = &step.action { block.statements() } else { Vec::new() };
        if statements.len() < 2 {
            split.push((origin, step));
            continue;
        }
        for (number, statement) in (1..).zip(statements) {
            let mut part = Step { action: StepAction::Alter(statement), ..step.clone() };
            part.name.value = format!("{}.{number}", step.name.value);
            if number > 1 {
                part.after = None;
            }
            last_parts.insert(step.name.value.to_lowercase(), part.name.value.clone());
            split.push((origin, part));
        }
    }
    for earlier in split.iter_mut().flat_map(|(_, step)| step.after.iter_mut().flatten()) {
        if let Some(last_part) = last_parts.get(&earlier.value.to_lowercase()) {
            earlier.value.clone_from(last_part);
        }
    }
    split
}

/// A block that has an error is left empty, so that the others can report theirs.
fn render_step(templates: &Templates, step: &Step, errors: &mut Vec<Diagnostic>) -> Step<Sql> {
    let errors_before = errors.len();
    let mut rendered = step.map_blocks(|block| match templates.render(*block) {
        Ok(sql) if step.pipe_write() == Some(block) => sql,
        Ok(sql) => with_slices_spaced(&sql),
        Err(block_errors) => {
            errors.extend(block_errors);
            Sql::default()
        }
    });
    if let StepAction::Chunked(clauses) = &mut rendered.action
        && clauses.source.is_implied
        && errors.len() == errors_before
    {
        match implied_source::find(clauses) {
            Ok(table) => clauses.source.table = table,
            Err(error) => errors.push(error),
        }
    }
    rendered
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
        let mut definition = Definition::of(self.job.dialect, &self.steps[step].action, self.command(step));
        let mut settings: Vec<_> =
            self.step_settings(step).iter().map(|setting| format!("setting {setting}\n")).collect();
        settings.extend(self.steps[step].foreign_keys.map(|is_on| format!("setting foreign_keys = {is_on}\n")));
        settings.sort();
        definition.work += &settings.concat();
        definition
    }

    /// Those of a step's own `setting` clauses.
    pub fn step_settings(&self, step: usize) -> &[Setting] {
        &self.step_settings[self.origins[step]]
    }

    /// The names of the steps, in the order of the file.
    pub fn step_names(&self) -> Vec<&str> {
        self.steps.iter().map(|step| step.name.value.as_str()).collect()
    }

    /// The step of the job file that one of these is from.
    pub fn written_step(&self, step: usize) -> &Step {
        &self.job.steps[self.origins[step]]
    }

    /// The words of a pipe's command.
    pub(crate) fn command(&self, step: usize) -> &[String] {
        &self.commands[self.origins[step]]
    }
}
