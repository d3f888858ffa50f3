//! What is said when a file is not the archive that a step may move rows to.

use std::io;
use std::path::Path;

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::base::rule::Rule;

use super::ledger;
use crate::base::{Fault, FaultKind};

const PUT_IT_BACK: &str =
    "put it back, or the job file beside it; or run `rowmill forget --force`, and a new run starts a new archive";

/// A refusal is a failure once the run has begun.
pub fn as_fault(refusal: Diagnostic) -> Fault {
    FaultKind::Fatal.fault(format!("{} ({})", refusal.message, refusal.help.unwrap_or_default()))
}

pub fn gone(archive: &Path) -> Diagnostic {
    Diagnostic::error(format!("the archive {} is gone", archive.display())).help(PUT_IT_BACK)
}

pub fn another_file(archive: &Path) -> Diagnostic {
    let message = format!("the archive {} is not the file that this run has moved rows to", archive.display());
    Diagnostic::error(message).help(PUT_IT_BACK)
}

pub fn from_another_moment(archive: &Path) -> Diagnostic {
    let message = format!(
        "the archive {} and the database are from different moments of this run: one has been restored, \
         so rows would be lost or archived twice",
        archive.display()
    );
    Diagnostic::error(message).help(
        "restore both from the same moment; or see that each row is in just one of them, and run `rowmill forget --force`",
    )
}

pub fn lacks_finished_move(archive: &Path, step: &str) -> Diagnostic {
    let archive = archive.display();
    let message =
        format!("{archive} is not from the same moment as the database, whose step `{step}` has moved rows to it");
    Diagnostic::error(message).help(format!(
        "put the newest archive back; or, to go on without the rows that it lacks, run DELETE FROM {} in this one",
        ledger::TABLE
    ))
}

pub fn restored_source(archive: &Path, job: &str) -> Diagnostic {
    let message = format!(
        "{} holds rows that job `{job}` moved out of this database, which has no record of that: \
         it has been restored or replaced, and its rows would be archived twice",
        archive.display()
    );
    Diagnostic::error(message).help(format!(
        "restore the archive from the same moment, or move it away to start a new one; \
         if no row would be archived twice, run DELETE FROM {} in the archive",
        ledger::TABLE
    ))
}

pub fn of_other_database(archive: &Path, other: &Path) -> Diagnostic {
    shared(format!("{} is the archive of another database, {}", archive.display(), other.display()))
}

/// For an archive that several databases would write.
pub fn shared(message: String) -> Diagnostic {
    Rule::SharedArchive.error(message).help(
        "give each its own: put `{{ db_name }}` into the path if their names differ, or else a parameter that each \
         command sets; or say `allow shared_archive \"reason\"` in the step",
    )
}

pub fn more_readable(archive: &Path, error: &io::Error) -> Diagnostic {
    let archive = archive.display();
    let message = format!("{archive} is more readable than the database, and cannot be changed: {error}");
    Rule::WiderAccess
        .error(message)
        .help(format!("have its owner run chmod go-rwx {archive}; or say `allow wider_access \"reason\"`"))
}
