//! Where and how to connect, as libpq would: the URL first, then the `PG*` variables, then the password file.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

const VARIABLES: [(&str, &str); 16] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
];

/// With these a server that cannot be reached is noticed in seconds, even in the middle of a statement.
const DEFAULTS: [(&str, &str); 6] = [
    ("application_name", "rowmill"),
    ("port", "5432"),
    ("connect_timeout", "10"),
    ("keepalives_idle", "5"),
    ("keepalives_interval", "5"),
    ("tcp_user_timeout", "15000"),
];

/// libpq would connect elsewhere or check more with these, so they cannot be ignored.
const UNSUPPORTED: [&str; 3] = ["PGSERVICE", "PGSSLCRL", "PGSSLCRLDIR"];
const OF_SESSION: [(&str, &str); 2] = [("TimeZone", "PGTZ"), ("DateStyle", "PGDATESTYLE")];

pub type Settings = BTreeMap<String, String>;

/// Not `Debug`, so that its password cannot be printed by accident.
#[derive(Clone)]
pub struct Address {
    /// To be tried in turn.
    pub configs: Vec<postgres::Config>,
    pub tls: MakeRustlsConnect,
    /// To be set on each connection. PgBouncer carries these from one transaction to the next.
    pub session: Vec<(&'static str, String)>,
}

/// A URL's scheme, its user and password, and the rest. A password may hold anything, escaped or not.
fn split(url: &str) -> (&str, Option<&str>, &str) {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let is_in_query = |at: &usize| {
        rest[..*at].split_once('?').is_some_and(|(before, query)| {
            query.contains('=') && (before.contains(['/', '@']) || !before.contains(':'))
        })
    };
    match rest.rmatch_indices('@').map(|(at, _)| at).find(|at| !is_in_query(at)) {
        Some(at) => (scheme, Some(&rest[..at]), &rest[at + 1..]),
        None => (scheme, None, rest),
    }
}

pub fn without_password(url: &str) -> String {
    let (scheme, login, rest) = split(url);
    let user = login.map(|login| format!("{}@", login.split(':').next().unwrap_or_default()));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let kept: Vec<_> = query.split('&').filter(|pair| !pair.is_empty() && !decode(pair).contains("password")).collect();
    format!(
        "{scheme}{}{}{}{}",
        user.unwrap_or_default(),
        place.split("password=").next().unwrap_or_default(),
        if kept.is_empty() { "" } else { "?" },
        kept.join("&")
    )
}

fn decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn settings_of(url: &str) -> Settings {
    let (_, login, rest) = split(url);
    let (user, password) = login.map_or(("", ""), |login| login.split_once(':').unwrap_or((login, "")));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = place.split_once('/').unwrap_or((place, ""));
    let servers = servers
        .split(',')
        .map(|server| server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((server, "")));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.map(|(host, port)| (host.trim_matches(['[', ']']), port)).unzip();
    let (host, port) =
        (hosts.join(","), if ports.iter().all(|port| port.is_empty()) { String::new() } else { ports.join(",") });
    let parts = [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)];
    let pairs = parts.into_iter().chain(query.split('&').filter_map(|pair| pair.split_once('=')));
    pairs.filter(|(_, value)| !value.is_empty()).map(|(key, value)| (decode(key), decode(value))).collect()
}

pub fn in_home(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(name)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Address {
    /// The startup `options` in force, from the URL or `PGOPTIONS`.
    #[allow(dead_code)]
    pub fn options(&self) -> &str {
        self.configs.first().and_then(postgres::Config::get_options).unwrap_or_default()
    }

    /// The same address, with more startup options after those in force.
    #[allow(dead_code)]
    pub fn with_options(&self, more: &str) -> Address {
        let options = format!("{} {more}", self.options());
        let mut address = self.clone();
        for config in &mut address.configs {
            config.options(options.trim_start());
        }
        address
    }

    pub fn parse(url: &str) -> Result<Self, String> {
        if let Some(name) = UNSUPPORTED.into_iter().find(|name| variable(name).is_some()) {
            return Err(format!("{name} is set, and rowmill does not support it"));
        }
        let mut settings = settings_of(url);
        let given = |(key, name): (&'static str, &str)| Some((key, variable(name)?));
        let from_variables = VARIABLES.into_iter().filter_map(given);
        let defaults = DEFAULTS.map(|(key, value)| (key, value.to_owned()));
        for (key, value) in from_variables.chain(defaults).chain(std::env::var("USER").map(|user| ("user", user))) {
            settings.entry(key.to_owned()).or_insert(value);
        }
        if !settings.contains_key("host") && !settings.contains_key("hostaddr") {
            settings.insert("host".to_owned(), "/var/run/postgresql,/tmp".to_owned());
        }
        let (modes, tls) = super::tls::configure(&mut settings)?;
        let file = settings.remove("passfile").map_or_else(|| in_home(".pgpass"), PathBuf::from);
        let password = settings.remove("password").or_else(|| from_file(&file, &settings));
        let mut config = postgres::Config::new();
        let mut text = String::new();
        for (key, value) in &settings {
            for value in if ["host", "hostaddr", "port"].contains(&key.as_str()) {
                value.split(',').collect()
            } else {
                vec![value.as_str()]
            } {
                text += &format!("{key}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"));
            }
            config = text.parse().map_err(|_| format!("the setting `{key}` is unknown, or its value is wrong"))?;
        }
        if let Some(password) = password {
            config.password(password);
        }
        Ok(Self {
            configs: modes.into_iter().map(|mode: SslMode| config.clone().ssl_mode(mode).clone()).collect(),
            tls,
            session: OF_SESSION.into_iter().filter_map(given).collect(),
        })
    }
}

/// The password on the first line of a `.pgpass` that fits. As with libpq, a file that others can read is ignored.
fn from_file(file: &std::path::Path, settings: &Settings) -> Option<String> {
    (file.metadata().ok()?.permissions().mode() & 0o077 == 0).then_some(())?;
    let first = |key: &str| settings.get(key).and_then(|values| values.split(',').next());
    let host = first("host").or(first("hostaddr"))?;
    let hosts = [host, if host.starts_with('/') { "localhost" } else { host }];
    let wanted =
        [&hosts[..], &[first("port")?], &[first("dbname").or(first("user"))?], &[first("user")?]].map(<[&str]>::to_vec);
    std::fs::read_to_string(file).ok()?.lines().map(fields).find_map(|mut fields| {
        let fits = fields.len() > 4
            && wanted.iter().zip(&fields).all(|(wanted, field)| field == "*" || wanted.contains(&field.as_str()));
        fits.then(|| fields.swap_remove(4))
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(chars.next()),
            _ => field.push(c),
        }
    }
    fields.into_iter().chain([field]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_and_hidden_however_it_is_written() {
        for (url, password, shown) in [
            (
                "postgres://ann:s%40fe@db:6432/shop?sslmode=require",
                "s@fe",
                "postgres://ann@db:6432/shop?sslmode=require",
            ),
            ("postgres://ann:a@b/c?d@db/shop", "a@b/c?d", "postgres://ann@db/shop"),
            ("postgresql://[::1]/shop?password=x@y&user=ann", "x@y", "postgresql://[::1]/shop?user=ann"),
        ] {
            assert_eq!((settings_of(url)["password"].as_str(), without_password(url).as_str()), (password, shown));
        }
    }
}
