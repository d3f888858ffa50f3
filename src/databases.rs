//! Turns the `--db` arguments into a list of databases.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rowmill_runtime::Error;
use rowmill_runtime::target::dialect;

/// In the order given, each glob sorted, and each database once.
pub fn expand(given: &[String]) -> Result<Vec<String>, Error> {
    let mut targets = Vec::new();
    for target in given {
        if target.contains("://") || !target.contains(['*', '?', '[']) || Path::new(target).exists() {
            targets.push(target.clone());
            continue;
        }
        let paths = glob::glob(target).map_err(|error| {
            Error::refused(format!("`{target}` is not a glob: {}", error.msg), "write one such as 'tenants/*.db'")
        })?;
        let found: Vec<_> = paths
            .flatten()
            .filter(|path| path.is_file())
            .map(|path| path.display().to_string())
            .filter(|path| !is_companion(path))
            .collect();
        if found.is_empty() {
            return Err(Error::refused(
                format!("no file matches `{target}`"),
                "check the pattern; it is relative to the current folder",
            ));
        }
        targets.extend(found);
    }
    if targets.iter().any(|target| dialect(target) != dialect(&targets[0])) {
        return Err(Error::refused("--db names both SQLite and PostgreSQL databases", "run each kind apart"));
    }
    let mut seen = HashSet::new();
    targets.retain(|target| seen.insert(Path::new(target).canonicalize().unwrap_or(PathBuf::from(target))));
    Ok(targets)
}

/// A file that SQLite or rowmill keeps beside a database.
fn is_companion(path: &str) -> bool {
    let ends = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
    ends(&["-wal", "-shm", "-journal"]) || (path.contains("-rowmill-") && ends(&[".live", ".control"]))
}
