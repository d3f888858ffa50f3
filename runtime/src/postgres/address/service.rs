//! libpq's connection service file: groups of settings, each under a `[name]`.

use std::path::PathBuf;

use super::settings::{Settings, in_home, is_keyword, variable};

/// Where Debian's libpq looks, unless `PGSYSCONFDIR` says otherwise.
const SYSTEM_FOLDER: &str = "/etc/postgresql-common";

/// Adds the settings of a service, from the user's file or else from the system's.
pub fn read(name: &str, settings: &mut Settings) -> Result<(), String> {
    for path in files() {
        let bytes = std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let is_found = add_group(&String::from_utf8_lossy(&bytes), name, settings)
            .map_err(|line| format!("line {line} of {} is not a setting that rowmill knows", path.display()))?;
        if is_found {
            return Ok(());
        }
    }
    Err(format!("the service `{name}` is not defined: name its file in PGSERVICEFILE, or unset PGSERVICE"))
}

/// The files to look in. One that `PGSERVICEFILE` names must exist, and the others need not.
fn files() -> Vec<PathBuf> {
    let users = match variable("PGSERVICEFILE") {
        Some(path) => Some(PathBuf::from(path)),
        None => in_home(".pg_service.conf").filter(|path| path.exists()),
    };
    let mut files = Vec::from_iter(users);
    let systems = PathBuf::from(variable("PGSYSCONFDIR").unwrap_or(SYSTEM_FOLDER.to_owned())).join("pg_service.conf");
    if systems.exists() {
        files.push(systems);
    }
    files
}

/// Says whether the text has the group. The error is the number of a wrong line, whose text may hold a password.
fn add_group(text: &str, name: &str, settings: &mut Settings) -> Result<bool, usize> {
    let heading = format!("[{name}]");
    let mut is_found = false;
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if line.starts_with('[') {
            if is_found {
                break;
            }
            is_found = line.starts_with(&heading);
        } else if is_found && !line.is_empty() && !line.starts_with('#') {
            match line.split_once('=') {
                Some((key, value)) if is_keyword(key) && key != "service" => settings.set_if_missing(key, value),
                _ => return Err(index + 1),
            }
        }
    }
    Ok(is_found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_fills_in_only_what_is_missing() {
        let text = "[other]\nport=1\n\n[shop]\n# ours\n host=db \nuser=ann\n[later]\ndbname=x\nnonsense\n";
        let mut settings = Settings::default();
        settings.set("user", "bob");
        assert_eq!(add_group(text, "shop", &mut settings), Ok(true));
        let found = ["host", "user", "port", "dbname"].map(|key| settings.get(key));
        assert_eq!(found, [Some("db"), Some("bob"), None, None]);
        assert_eq!(add_group(text, "sho", &mut settings), Ok(false));
        assert_eq!(add_group(text, "later", &mut settings), Err(10));
    }
}
