//! Turns the `--db` arguments into a list of databases.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rowmill_runtime::sqlite::tenants;
use rowmill_runtime::target::dialect;
use rowmill_runtime::{Error, Request};

pub struct Databases {
    /// The databases in the order given, with each glob sorted, and each database once.
    pub targets: Vec<String>,
    /// The files that a glob has left out because some other job has moved rows to them.
    pub archives: Vec<String>,
}

/// `request` is the job that is about to run on them, if there is one.
pub fn expand(given: &[String], request: Option<&Request>) -> Result<Databases, Error> {
    let mut targets = Vec::new();
    let mut archives = Vec::new();
    for target in given {
        if !is_glob(target) {
            targets.push(target.clone());
            continue;
        }
        let mut found = matching_files(target)?;
        if let Some(request) = request {
            leave_out_destinations(&mut found, request);
        }
        let (found_archives, others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|path| tenants::is_archive(path.as_ref()));
        // A glob that matches nothing but archives is meant for them.
        if others.is_empty() {
            targets.extend(found_archives);
        } else {
            targets.extend(others);
            archives.extend(found_archives);
        }
    }
    if targets.iter().any(|target| dialect(target) != dialect(&targets[0])) {
        return Err(Error::refused("--db names both SQLite and PostgreSQL databases", "run each kind apart"));
    }
    let mut seen = HashSet::new();
    targets.retain(|target| seen.insert(Path::new(target).canonicalize().unwrap_or(PathBuf::from(target))));
    archives.retain(|archive| !targets.contains(archive));
    Ok(Databases { targets, archives })
}

fn is_glob(target: &str) -> bool {
    !target.contains("://") && target.contains(['*', '?', '[']) && !Path::new(target).exists()
}

fn matching_files(pattern: &str) -> Result<Vec<String>, Error> {
    let paths = glob::glob(pattern).map_err(|error| {
        Error::refused(format!("`{pattern}` is not a glob: {}", error.msg), "write one such as 'tenants/*.db'")
    })?;
    let files = paths.flatten().filter(|path| path.is_file()).map(|path| path.display().to_string());
    let found: Vec<_> = files.filter(|path| !is_auxiliary_file(path)).collect();
    if found.is_empty() {
        return Err(Error::refused(
            format!("no file matches `{pattern}`"),
            "check the pattern; it is relative to the current folder",
        ));
    }
    Ok(found)
}

/// Removes the files that the job itself would move another match's rows to.
fn leave_out_destinations(found: &mut Vec<String>, request: &Request) {
    let canonical = |path: &String| Path::new(path).canonicalize().unwrap_or_default();
    let mut destinations = HashSet::new();
    for database in found.iter() {
        let paths = tenants::destinations(request, database.as_ref()).into_iter().map(|destination| destination.path);
        destinations.extend(paths.filter(|path| *path != canonical(database)));
    }
    found.retain(|path| !destinations.contains(&canonical(path)));
}

/// Whether it is a file that SQLite or rowmill keeps beside a database.
fn is_auxiliary_file(path: &str) -> bool {
    let ends = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
    ends(&["-wal", "-shm", "-journal"]) || (path.contains("-rowmill-") && ends(&[".live", ".control"]))
}
