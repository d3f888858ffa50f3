//! A job file that has been read and parsed.

use std::path::{Path, PathBuf};

use rowmill_compiler::base::limits;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::Job;
use rowmill_compiler::{Program, parse};
use rowmill_runtime::{Error, Options, Request};

use crate::output::error::CommandError;
use crate::output::job_text::JobText;
use crate::output::terminal;
use crate::{args, text_file};

pub struct JobFile {
    pub job: Job,
    pub text: JobText,
    /// The paths in a job are relative to this folder.
    folder: PathBuf,
}

impl JobFile {
    pub fn load(path: &Path, dialect: Dialect) -> Result<Self, CommandError> {
        let text = JobText { path: path.display().to_string(), contents: text_file::read(path, limits::JOB_BYTES)? };
        let job = parse(&text.contents, dialect).map_err(|errors| CommandError::in_job(errors, &text))?;
        Ok(Self { job, text, folder: path.parent().unwrap_or(Path::new("")).to_owned() })
    }

    /// A request for this job with the values of `--set`, and no other options.
    pub fn request<'a>(&'a self, args: &'a args::Job) -> Request<'a> {
        Request {
            job: &self.job,
            folder: &self.folder,
            settings: &args.settings,
            options: Options::default(),
            interrupt: Default::default(),
        }
    }

    /// An error whose diagnostics point into this file.
    pub fn error(&self, error: Error) -> CommandError {
        CommandError::in_job(error, &self.text)
    }

    pub fn print_warnings(&self, program: &Program) {
        for warning in &program.warnings {
            terminal::styled_message(&(self.text.render(warning) + "\n"));
        }
    }
}

/// The name of a job that is given by its name or by its file.
pub fn job_name(given: &str, dialect: Dialect) -> Result<String, CommandError> {
    let is_path = given.contains(['/', '.']);
    if is_path { Ok(JobFile::load(given.as_ref(), dialect)?.job.name) } else { Ok(given.to_owned()) }
}
