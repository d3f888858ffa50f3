//! What a command is given to work on: a job file, a `.sql` file, or the SQL of `-c`.

use std::path::{Path, PathBuf};

use rowmill_compiler::base::diagnostic::{Diagnostic, Severity};
use rowmill_compiler::base::limits;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::Job;
use rowmill_compiler::job::parse::clean;
use rowmill_compiler::plain_sql::{JobOptions, PlainSql, SourceMap, Translation, looks_like_sql, names};
use rowmill_compiler::program::listing;
use rowmill_compiler::{Program, parse};
use rowmill_runtime::engine::Engine;
use rowmill_runtime::{Error, Options, Request, plain_sql};

use crate::output::error::CommandError;
use crate::output::job_text::JobText;
use crate::output::terminal;
use crate::{args, text_file};

pub struct JobInput<'a> {
    args: &'a args::Job,
    /// As the user has written it. Errors point into this.
    pub text: JobText,
    pub contents: Contents,
}

pub enum Contents {
    Job(Job),
    Sql(PlainSql),
}

/// The job that an input stands for on one database.
pub struct ReadyJob<'a> {
    input: &'a JobInput<'a>,
    job: Job,
    /// Present for plain SQL.
    map: Option<SourceMap>,
    /// What `run` refuses, since a table is large.
    pub long_locks: Vec<Diagnostic>,
    /// Those about a script as a whole.
    pub warnings: Vec<Diagnostic>,
}

impl<'a> JobInput<'a> {
    pub fn load(args: &'a args::Job, dialect: Dialect) -> Result<Self, CommandError> {
        let text = match &args.file {
            Some(path) => read_file(path)?,
            None => JobText { path: "-c".to_owned(), contents: clean(args.sql.as_deref().unwrap_or_default()) },
        };
        let contents = if args.file.as_ref().is_none_or(|path| is_script(path, &text)) {
            Contents::Sql(read_script(args, &text, dialect)?)
        } else {
            Contents::Job(parse_job(args, &text, dialect)?)
        };
        Ok(Self { args, text, contents })
    }

    pub fn name(&self) -> &str {
        match &self.contents {
            Contents::Job(job) => &job.name,
            Contents::Sql(script) => &script.options.name,
        }
    }

    /// See [`plain_sql::translate`] for the `options`.
    pub fn for_database(&self, engine: &dyn Engine, options: Option<&Options>) -> Result<ReadyJob<'_>, Error> {
        self.ready(|script| plain_sql::translate(engine, script, options))
    }

    /// The job that `run` would take up next, even if its last run has finished.
    pub fn for_next_run(&self, engine: &dyn Engine) -> Result<ReadyJob<'_>, CommandError> {
        self.for_database(engine, Some(&Options { again: true, ..Options::default() }))
            .map_err(|error| self.error(error))
    }

    pub fn ready(
        &self,
        translate: impl FnOnce(&PlainSql) -> Result<Translation, Error>,
    ) -> Result<ReadyJob<'_>, Error> {
        Ok(match &self.contents {
            Contents::Job(job) => {
                ReadyJob { input: self, job: job.clone(), map: None, long_locks: Vec::new(), warnings: Vec::new() }
            }
            Contents::Sql(script) => {
                let Translation { job, map, long_locks, warnings, .. } = translate(script)?;
                ReadyJob { input: self, job, map: Some(map), long_locks, warnings }
            }
        })
    }

    /// A request for a job of this input with the values of `--set`, and no other options.
    pub fn request<'j>(&'j self, job: &'j Job) -> Request<'j> {
        Request {
            job,
            folder: self.args.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")),
            settings: &self.args.settings,
            options: Options::default(),
            interrupt: Default::default(),
        }
    }

    /// An error whose diagnostics point into the user's text.
    pub fn error(&self, error: Error) -> CommandError {
        CommandError::in_job(error, &self.text)
    }

    /// What `run` would refuse is only a warning for any other command.
    pub fn print_warning(&self, diagnostic: Diagnostic) {
        let warning = if diagnostic.is_error() {
            Diagnostic {
                severity: Severity::Warning,
                message: format!("`run` refuses this: {}", diagnostic.message),
                ..diagnostic
            }
        } else {
            diagnostic
        };
        terminal::styled_message(&(self.text.render(&warning) + "\n"));
    }
}

impl ReadyJob<'_> {
    pub fn request(&self) -> Request<'_> {
        self.input.request(&self.job)
    }

    /// A diagnostic about the job, as one about the user's text.
    pub fn locate(&self, diagnostic: Diagnostic) -> Diagnostic {
        match &self.map {
            Some(map) => map.locate(diagnostic),
            None => diagnostic,
        }
    }

    pub fn locate_error(&self, error: Error) -> Error {
        match error {
            Error::Job(errors) => Error::Job(errors.into_iter().map(|error| self.locate(error)).collect()),
            other => other,
        }
    }

    pub fn error(&self, error: Error) -> CommandError {
        self.input.error(self.locate_error(error))
    }

    pub fn print_warnings(&self, program: &Program) {
        let of_job = program.warnings.iter().map(|warning| self.locate(warning.clone()));
        for warning in of_job.chain(self.warnings.clone()).chain(self.long_locks.clone()) {
            self.input.print_warning(warning);
        }
    }
}

fn read_file(path: &Path) -> Result<JobText, Error> {
    let given = path.to_string_lossy();
    if looks_like_sql(&given) && given.contains(char::is_whitespace) && !path.exists() {
        return Err(Error::refused(
            "this is SQL, where a file was expected",
            format!("write: {}", command_with_sql(&given)),
        ));
    }
    Ok(JobText { path: given.into_owned(), contents: text_file::read(path, limits::JOB_BYTES)? })
}

/// This process's command line, with `-c` before one of its arguments.
fn command_with_sql(sql: &str) -> String {
    let mut words = vec!["rowmill".to_owned()];
    for argument in std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()) {
        if argument == sql {
            words.push("-c".to_owned());
        }
        words.push(argument);
    }
    shell_words::join(words)
}

/// A job file may have any name, even one that ends in `.sql`.
fn is_script(path: &Path, text: &JobText) -> bool {
    let is_job = text.contents.lines().any(|line| line.trim_start().to_lowercase().starts_with("job "))
        && [Dialect::Sqlite, Dialect::Postgres].into_iter().any(|dialect| parse(&text.contents, dialect).is_ok());
    has_sql_extension(path) && !is_job
}

fn has_sql_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"))
}

fn read_script(args: &args::Job, text: &JobText, dialect: Dialect) -> Result<PlainSql, CommandError> {
    if listing::is_listing(&text.contents) {
        let message = format!("{} is the compiled SQL of a job, which is only for people to read", text.path);
        return Err(Error::refused(message, "run the job itself, and name this file with --reviewed").into());
    }
    let name = match (&args.name, &args.file) {
        (Some(name), _) => name.clone(),
        (None, Some(path)) => names::of_file(path),
        (None, None) => names::of_command(dialect, &text.contents),
    };
    // An empty migration is usual, but this is more likely a variable of the shell that was never set.
    if args.file.is_none() && dialect.statements(&text.contents).is_empty() {
        return Err(Error::refused("-c has no SQL", "write a statement after it, in quotes").into());
    }
    let options = JobOptions { name, is_undoable: args.undoable, allowed: args.allow.clone() };
    PlainSql::read(&text.contents, dialect, options).map_err(|errors| CommandError::in_job(errors, text))
}

fn parse_job(args: &args::Job, text: &JobText, dialect: Dialect) -> Result<Job, CommandError> {
    if looks_like_sql(&text.contents) {
        let help = format!(
            "give it a name that ends in .sql, or write -c \"$(cat {})\" in its place",
            shell_words::quote(&text.path)
        );
        return Err(Error::refused(format!("{} has plain SQL, and is not a job file", text.path), help).into());
    }
    if args.name.is_some() || args.undoable || !args.allow.is_empty() {
        return Err(Error::refused(
            "--name, --allow and --undoable are for plain SQL",
            "in a job file, write `job NAME` and `undoable` at the top, and `allow RULE \"REASON\"` in a step",
        )
        .into());
    }
    parse(&text.contents, dialect).map_err(|errors| CommandError::in_job(errors, text))
}

/// The name of a job that is given by its name or by its file.
pub fn job_name(given: &str, dialect: Dialect) -> Result<String, CommandError> {
    if looks_like_sql(given) && given.contains(char::is_whitespace) && !Path::new(given).exists() {
        return Ok(names::of_command(dialect, &clean(given)));
    }
    if !given.contains(['/', '.']) {
        return Ok(given.to_owned());
    }
    let args = args::Job { file: Some(PathBuf::from(given)), ..args::Job::default() };
    Ok(JobInput::load(&args, dialect)?.name().to_owned())
}
