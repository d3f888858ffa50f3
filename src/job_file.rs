//! Reads a job file, and the other text files that commands are given.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rowmill_compiler::base::limits;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::Job;
use rowmill_compiler::job::parse::clean;
use rowmill_compiler::{Program, parse};
use rowmill_runtime::{Error, Options, Request};

use crate::args;
use crate::output::error::{Problem, Source};
use crate::output::terminal;

pub struct JobFile {
    pub job: Job,
    pub source: Source,
    folder: PathBuf,
}

/// At most a little more than `limit` bytes, without a byte-order mark and with plain line ends.
pub fn read_text(path: &Path, limit: usize) -> Result<String, Error> {
    let shown = path.display();
    let text = std::fs::File::open(path).and_then(|file| io::read_to_string(file.take(limit as u64 + 1)));
    let not_text = || {
        Error::refused(
            format!("{shown} is not UTF-8 text"),
            "save it as UTF-8; it may be UTF-16 or Latin-1 now, or no text at all",
        )
    };
    match text {
        Ok(text) if text.len() > limit => Err(Error::refused(
            format!("{shown} is larger than {} MB", limit >> 20),
            "load bulk data into a table, and read it from there",
        )),
        Ok(text) if text.contains('\0') => Err(not_text()),
        Ok(text) => Ok(clean(&text)),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(not_text()),
        Err(error) => Err(Error::refused(format!("cannot read {shown}: {error}"), "check the path")),
    }
}

impl JobFile {
    pub fn load(path: &Path, dialect: Dialect) -> Result<Self, Problem> {
        let source = Source { path: path.display().to_string(), text: read_text(path, limits::JOB_BYTES)? };
        let job = parse(&source.text, dialect).map_err(|errors| source.blame(errors))?;
        Ok(Self { job, source, folder: path.parent().unwrap_or(Path::new("")).to_owned() })
    }

    pub fn request<'a>(&'a self, args: &'a args::Job) -> Request<'a> {
        Request {
            job: &self.job,
            folder: &self.folder,
            settings: &args.settings,
            options: Options::default(),
            interrupt: Default::default(),
        }
    }

    pub fn warn(&self, program: &Program) {
        program.warnings.iter().for_each(|warning| terminal::styled(&(self.source.render(warning) + "\n")));
    }
}

/// The name of a job that is given by its name or by its file.
pub fn job_name(given: &str, dialect: Dialect) -> Result<String, Problem> {
    if given.contains(['/', '.']) { Ok(JobFile::load(given.as_ref(), dialect)?.job.name) } else { Ok(given.to_owned()) }
}
