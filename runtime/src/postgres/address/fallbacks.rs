//! Fills in the settings that a URL leaves open, in libpq's order: from the service, from the `PG*` variables, and
//! from the defaults.

use super::service;
use super::settings::{KEYWORDS, Settings, variable};

/// With these a server that cannot be reached is noticed in seconds, even in the middle of a statement.
const DEFAULTS: [(&str, &str); 5] = [
    ("fallback_application_name", "rowmill"),
    ("connect_timeout", "10"),
    ("keepalives_idle", "5"),
    ("keepalives_interval", "5"),
    ("tcp_user_timeout", "15000"),
];

pub fn fill_in(settings: &mut Settings) -> Result<(), String> {
    if let Some(name) = settings.get("service").map(str::to_owned).or_else(|| variable("PGSERVICE")) {
        service::read(&name, settings)?;
    }
    for (key, name) in KEYWORDS {
        if let Some(value) = name.and_then(variable) {
            settings.set_if_missing(key, &value);
        }
    }
    if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
        settings.set_if_missing("sslmode", "require");
    }
    if settings.get("sslrootcert") == Some("system") {
        settings.set_if_missing("sslmode", "verify-full");
    }
    for (key, value) in DEFAULTS {
        settings.set_if_missing(key, value);
    }
    Ok(())
}
