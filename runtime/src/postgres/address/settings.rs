//! libpq's connection settings. One that is not listed here is refused, so that none is ignored by accident.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

/// Each setting, with its variable if it has one.
pub const KEYWORDS: [(&str, Option<&str>); 43] = [
    ("service", Some("PGSERVICE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    // The driver always speaks UTF-8, and no text reaches the user in the connection's encoding.
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    // The driver's own name for `keepalives_count`.
    ("keepalives_retries", None),
    ("tcp_user_timeout", None),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslpassword", None),
    ("sslsni", Some("PGSSLSNI")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("gssencmode", Some("PGGSSENCMODE")),
    // These have nothing to act on: no supported server compresses, and one that asks for GSSAPI is refused.
    ("sslcompression", None),
    ("krbsrvname", None),
    ("gsslib", None),
    ("gssdelegation", None),
];

/// Not `Debug`, so that a password cannot be printed by accident.
#[derive(Default)]
pub struct Settings(BTreeMap<String, String>);

pub fn is_keyword(key: &str) -> bool {
    KEYWORDS.iter().any(|(keyword, _)| *keyword == key)
}

/// An environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    if value.is_empty() { None } else { Some(value.to_string_lossy().into_owned()) }
}

pub fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name))
}

/// Names a setting in both of the ways in which it may have been given.
pub fn setting_name(key: &str) -> String {
    match KEYWORDS.iter().find(|(keyword, _)| *keyword == key) {
        Some((_, Some(variable))) => format!("{key} ({variable})"),
        _ => key.to_owned(),
    }
}

impl Settings {
    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.to_owned(), value.to_owned());
    }

    pub fn set_if_missing(&mut self, key: &str, value: &str) {
        if !self.0.contains_key(key) {
            self.set(key, value);
        }
    }

    /// An empty value counts as none, though it still keeps the later sources from giving one.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A setting that lists one value for each host.
    pub fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).map(|values| values.split(',').collect()).unwrap_or_default()
    }

    pub fn number<N: FromStr>(&self, key: &str) -> Result<Option<N>, String> {
        let Some(text) = self.get(key) else { return Ok(None) };
        text.trim().parse().map(Some).map_err(|_| format!("{} must be a whole number", setting_name(key)))
    }

    /// What the setting's word stands for. The first of the `choices` is the default.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<T, String> {
        let Some(word) = self.0.get(key) else { return Ok(choices[0].1) };
        match choices.iter().find(|(name, _)| name == word) {
            Some((_, meaning)) => Ok(*meaning),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(format!("{} must be one of {}", setting_name(key), names.join(", ")))
            }
        }
    }

    /// The file that a setting names, or else the usual one in the home folder.
    pub fn file(&self, key: &str, usual: &str) -> Option<PathBuf> {
        self.get(key).map(PathBuf::from).or_else(|| in_home(usual))
    }
}
