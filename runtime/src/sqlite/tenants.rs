//! Keeps apart the databases of one command and their archives.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::base::span::Span;
use rowmill_compiler::job::params::{Values, bind};
use rowmill_compiler::job::{Attachment, Step};
use rowmill_compiler::render;

pub use super::archive::is_archive;
use super::{archive, files};
use crate::base::{self, Error, Request};

/// A file that a step moves rows to.
pub struct Destination {
    pub path: PathBuf,
    step: Span,
    may_be_shared: bool,
}

/// The attached file that a step moves rows to, if it does.
pub(crate) fn destination_file<'a>(
    step: &Step,
    attachments: &'a [Attachment<PathBuf>],
) -> Option<&'a Attachment<PathBuf>> {
    let file = base::destination_file(step)?;
    attachments.iter().find(|attached| attached.name.eq_ignore_ascii_case(file))
}

/// Those of a job on one database. There are none if the job cannot be rendered: a value may be left to an
/// unfinished run, and any mistake is for the run itself to report.
pub fn destinations(request: &Request, database: &Path) -> Vec<Destination> {
    let job = request.job;
    if job.attachments.is_empty() {
        return Vec::new();
    }
    let name = files::absolute(database).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let rendered = bind(&job.params, request.settings, &Values::new()).and_then(|values| render(job, values, &name));
    let attachments = rendered.map(|rendered| request.attachments(&rendered)).unwrap_or_default();
    let mut destinations = Vec::new();
    for step in &job.steps {
        if let Some(Attachment { path, .. }) = destination_file(step, &attachments) {
            let may_be_shared = step.allows(Rule::SharedArchive);
            destinations.push(Destination { path: files::absolute(path), step: step.name.span, may_be_shared });
        }
    }
    destinations
}

/// Refuses a command that would move the rows of two databases to one file, or of one into another.
pub fn check_archives_are_distinct(request: &Request, databases: &[String]) -> Result<(), Error> {
    let named: HashMap<_, _> =
        databases.iter().map(|database| (files::absolute(database.as_ref()), database)).collect();
    let mut first_user = HashMap::new();
    for database in databases {
        for Destination { path, step, may_be_shared } in destinations(request, database.as_ref()) {
            if let Some(archive) = named.get(&path).filter(|archive| **archive != database) {
                return Err(Error::refused(
                    format!("--db names both {database} and its archive {archive}"),
                    "leave the archive out, or give a glob in quotes, which leaves it out by itself",
                ));
            }
            let first = *first_user.entry(path.clone()).or_insert(database);
            if first != database && !may_be_shared {
                let message = format!("{first} and {database} would both move their rows to {}", path.display());
                return Err(vec![archive::shared_archive(message).at(step)].into());
            }
        }
    }
    Ok(())
}
