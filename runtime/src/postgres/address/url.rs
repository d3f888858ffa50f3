//! Reads a `postgres://` URL, and writes it without its secrets.
//!
//! People leave `@`, `/`, `?` and `&` unescaped in passwords, so any part of a URL that does not parse may be part of
//! a password. Such a URL is never shown, and no error quotes it.

use super::settings::{Settings, is_keyword};

const SECRETS: [&str; 2] = ["password", "sslpassword"];

/// The parts of a URL, still escaped.
struct Url<'a> {
    scheme: &'a str,
    user: Option<&'a str>,
    password: Option<&'a str>,
    /// The hosts, their ports and the database.
    location: &'a str,
    /// Each `NAME=VALUE` of the query.
    pairs: Vec<&'a str>,
}

struct Server<'a> {
    host: &'a str,
    port: &'a str,
}

pub fn settings(url: &str) -> Result<Settings, String> {
    Url::split(url).settings()
}

/// A URL as it may be shown. Of one that does not parse, only the scheme is left.
pub fn without_password(text: &str) -> String {
    let url = Url::split(text);
    if url.settings().is_err() {
        return format!("{}…", url.scheme);
    }
    let user = url.user.map(|user| format!("{user}@")).unwrap_or_default();
    let kept: Vec<_> = url.pairs.iter().copied().filter(|pair| !assigns_password(&decode(pair))).collect();
    let query = if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&")) };
    format!("{}{user}{}{query}", url.scheme, url.location)
}

impl<'a> Url<'a> {
    fn split(url: &'a str) -> Self {
        let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + "://".len()));
        let login_end = rest.rmatch_indices('@').map(|(at, _)| at).find(|at| !ends_in_query(&rest[..*at]));
        let (login, rest) = match login_end {
            Some(at) => (Some(&rest[..at]), &rest[at + 1..]),
            None => (None, rest),
        };
        let (user, password) = match login.and_then(|login| login.split_once(':')) {
            Some((user, password)) => (Some(user), Some(password)),
            None => (login, None),
        };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        Self { scheme, user, password, location, pairs: query.split('&').filter(|pair| !pair.is_empty()).collect() }
    }

    fn settings(&self) -> Result<Settings, String> {
        let mut settings = self.settings_before_query()?;
        self.add_query(&mut settings)?;
        Ok(settings)
    }

    fn settings_before_query(&self) -> Result<Settings, String> {
        let (servers, database) = self.location.split_once('/').unwrap_or((self.location, ""));
        let Some(servers) = parse_servers(servers) else {
            return Err("a port in the URL is not a number: write postgres://USER:PASSWORD@HOST:PORT/DATABASE".into());
        };
        let hosts = servers.iter().map(|server| server.host).collect::<Vec<_>>().join(",");
        let mut ports = servers.iter().map(|server| server.port).collect::<Vec<_>>().join(",");
        if servers.iter().all(|server| server.port.is_empty()) {
            ports.clear();
        }
        let mut settings = Settings::default();
        for (key, value) in [
            ("user", self.user.unwrap_or_default()),
            ("password", self.password.unwrap_or_default()),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ] {
            if !value.is_empty() {
                set(&mut settings, key, &decode(value))?;
            }
        }
        Ok(settings)
    }

    fn add_query(&self, settings: &mut Settings) -> Result<(), String> {
        let mut may_be_in_password = self.pairs.iter().any(|pair| pair.contains('@'));
        for pair in &self.pairs {
            let Some((key, value)) = pair.split_once('=') else {
                return Err("a setting in the URL has no `=`: write NAME=VALUE, and `&` in a value as %26".into());
            };
            let key = decode(key);
            let value = decode(value);
            match key.as_str() {
                "ssl" if value == "true" => settings.set("sslmode", "require"),
                "requiressl" => settings.set("sslmode", if value.starts_with('1') { "require" } else { "prefer" }),
                _ if is_keyword(&key) => set(settings, &key, &value)?,
                _ if may_be_in_password => {
                    return Err("the URL has a setting that rowmill does not know: remove it, \
                        or write `&` and `?` in a password as %26 and %3F"
                        .into());
                }
                _ => return Err(format!("rowmill does not know the setting `{key}`: remove it from the URL")),
            }
            if SECRETS.contains(&key.as_str()) {
                may_be_in_password = true;
            }
        }
        Ok(())
    }
}

/// Refuses a password that has slipped into another setting, since it would come back in the server's error.
fn set(settings: &mut Settings, key: &str, value: &str) -> Result<(), String> {
    if value.contains('\0') {
        return Err("the URL holds %00, which no setting can".to_owned());
    }
    if assigns_password(value) && !SECRETS.contains(&key) && key != "options" {
        return Err(format!("the URL's {key} holds a password: write the settings as ?NAME=VALUE&NAME=VALUE"));
    }
    settings.set(key, value);
    Ok(())
}

/// Whether the start of a URL, from after its scheme, has reached the value of a setting.
fn ends_in_query(start: &str) -> bool {
    let Some((location, query)) = start.split_once('?') else { return false };
    let location = location.rsplit('@').next().unwrap_or(location);
    let servers = location.split('/').next().unwrap_or(location);
    query.contains('=') && parse_servers(servers).is_some()
}

/// Absent if a port is not a number.
fn parse_servers(list: &str) -> Option<Vec<Server<'_>>> {
    let mut servers = Vec::new();
    for server in list.split(',') {
        let (host, port) = match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
            None => server.split_once(':').unwrap_or((server, "")),
        };
        if !port.is_empty() && port.parse::<u16>().is_err() {
            return None;
        }
        servers.push(Server { host, port });
    }
    Some(servers)
}

/// Whether some text has `password=`, in any case and with any blanks before the `=`.
fn assigns_password(text: &str) -> bool {
    text.to_ascii_lowercase().split("password").skip(1).any(|after| after.trim_start().starts_with('='))
}

fn decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_and_hidden_however_it_is_written() {
        for (url, password, shown) in [
            ("postgres://ann:s%40fe@db:6432/shop?sslmode=allow", "s@fe", "postgres://ann@db:6432/shop?sslmode=allow"),
            ("postgres://ann:a@b/c?d@db/shop", "a@b/c?d", "postgres://ann@db/shop"),
            ("postgres://ann:a/b?c=d@db/shop", "a/b?c=d", "postgres://ann@db/shop"),
            ("postgresql://[::1]/shop?password=x@y&user=ann", "x@y", "postgresql://[::1]/shop?user=ann"),
            ("postgres://db:1?pass%77ord=x&sslpassword=y&passfile=password", "x", "postgres://db:1?passfile=password"),
        ] {
            assert_eq!(settings(url).unwrap().get("password"), Some(password));
            assert_eq!(without_password(url), shown);
        }
    }

    #[test]
    fn a_url_that_does_not_parse_is_neither_shown_nor_quoted() {
        for url in [
            "postgres://ann:hunter/shop",
            "postgres://ann:12/a?hunter=b@db/shop",
            "postgres://ann:a@b/c?hunter=d@db/shop",
            "postgres://db/shop?password=a&hunter",
            "postgres://db/shop?password=a&hunter=b",
            "postgres://db/shop?PASSWORD=hunter",
            "postgres://db/shop&password=hunter",
            "postgres://db/shop?user=ann password = hunter",
            "postgres://db/shop?sslmode=require?password=hunter",
        ] {
            assert!(!settings(url).err().unwrap().contains("hunter"), "{url}");
            assert_eq!(without_password(url), "postgres://…");
        }
    }

    #[test]
    fn the_older_ways_to_ask_for_tls_count() {
        for url in ["postgres://db?ssl=true", "postgres://db?requiressl=1"] {
            assert_eq!(settings(url).unwrap().get("sslmode"), Some("require"));
        }
    }
}
