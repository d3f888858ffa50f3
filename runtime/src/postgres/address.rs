//! Where and how to connect, as libpq would. A setting that bears on security is honoured or refused, never ignored.

mod hosts;
mod password_file;
mod service;
mod settings;
mod url;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use postgres::config::ChannelBinding;

pub use self::hosts::Host;
pub use self::settings::{Settings, described};
pub use self::url::without_password;
use super::tls::Tls;

const OF_SESSION: [(&str, &str); 2] = [("TimeZone", "PGTZ"), ("DateStyle", "PGDATESTYLE")];

/// Not `Debug`, so that its password cannot be printed by accident.
#[derive(Clone)]
pub struct Address {
    pub hosts: Vec<Host>,
    pub is_order_random: bool,
    pub wanted: ServerKind,
    /// What is the same for every host.
    pub config: postgres::Config,
    /// For each attempt, from its start to the end of the login.
    pub timeout: Option<Duration>,
    pub tls: Arc<Tls>,
    /// To be set on each connection. PgBouncer carries these from one transaction to the next.
    pub session: Vec<(&'static str, String)>,
    password: Option<String>,
    password_file: Option<PathBuf>,
}

/// `target_session_attrs`
#[derive(Clone, Copy, PartialEq)]
pub enum ServerKind {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, String> {
        let mut settings = url::settings(url)?;
        settings.complete()?;
        let hosts = hosts::listed(&settings)?;
        refuse_unsupported(&settings, &hosts)?;
        let kinds = [
            ("any", ServerKind::Any),
            ("read-write", ServerKind::ReadWrite),
            ("read-only", ServerKind::ReadOnly),
            ("primary", ServerKind::Primary),
            ("standby", ServerKind::Standby),
            ("prefer-standby", ServerKind::PreferStandby),
        ];
        Ok(Self {
            hosts,
            is_order_random: settings.choice("load_balance_hosts", &[("disable", false), ("random", true)])?,
            wanted: settings.choice("target_session_attrs", &kinds)?,
            config: shared_config(&settings)?,
            timeout: positive(&settings, "connect_timeout")?.map(Duration::from_secs),
            tls: Arc::new(Tls::new(&settings)?),
            session: OF_SESSION.iter().filter_map(|(name, from)| Some((*name, settings::variable(from)?))).collect(),
            password: settings.get("password").map(str::to_owned),
            password_file: settings.file("passfile", ".pgpass"),
        })
    }

    /// The startup `options` in force, from the URL or `PGOPTIONS`.
    pub fn options(&self) -> &str {
        self.config.get_options().unwrap_or_default()
    }

    /// The same address, with more startup options after those in force.
    pub fn with_options(&self, more: &str) -> Address {
        let mut address = self.clone();
        address.config.options(format!("{} {more}", self.options()).trim_start());
        address
    }

    /// The file is read for each connection, since a password may change during a long run. The error says why the
    /// file is passed over.
    pub fn password(&self, host: &Host) -> Result<Option<Vec<u8>>, String> {
        if let Some(password) = &self.password {
            return Ok(Some(password.clone().into_bytes()));
        }
        let Some(file) = &self.password_file else { return Ok(None) };
        let names = host.password_names();
        let login = password_file::Login {
            hosts: &names.iter().map(String::as_str).collect::<Vec<_>>(),
            port: host.port,
            database: self.config.get_dbname().unwrap_or_default(),
            user: self.config.get_user().unwrap_or_default(),
        };
        password_file::look_up(file, &login)
    }
}

/// What libpq would enforce, and the driver cannot.
fn refuse_unsupported(settings: &Settings, hosts: &[Host]) -> Result<(), String> {
    let refuse = |key: &str, way_out: &str| Err(format!("rowmill cannot honour {}: {way_out}", described(key)));
    if settings.choice("gssencmode", &[("prefer", false), ("disable", false), ("require", true)])? {
        return refuse("gssencmode", "it has no GSSAPI; unset it, and encrypt with sslmode=verify-full");
    }
    if settings.get("require_auth").is_some() {
        return refuse("require_auth", "unset it; channel_binding=require insists on SCRAM over TLS");
    }
    if settings.get("requirepeer").is_some() && hosts.iter().any(|host| host.socket_folder().is_some()) {
        return refuse("requirepeer", "unset it, and name a socket folder that only the server's user can write");
    }
    if settings.get("min_protocol_version").is_some_and(|version| version != "3.0") {
        return refuse("min_protocol_version", "it speaks version 3.0; unset it");
    }
    Ok(())
}

fn shared_config(settings: &Settings) -> Result<postgres::Config, String> {
    let user = match settings.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(|_| "this process's user has no name: set PGUSER".to_owned())?,
    };
    let bindings = [
        ("prefer", ChannelBinding::Prefer),
        ("disable", ChannelBinding::Disable),
        ("require", ChannelBinding::Require),
    ];
    let mut config = postgres::Config::new();
    config.user(&user);
    config.dbname(settings.get("dbname").unwrap_or(&user));
    config.channel_binding(settings.choice("channel_binding", &bindings)?);
    if let Some(options) = settings.get("options") {
        config.options(options);
    }
    if let Some(name) = settings.get("application_name").or(settings.get("fallback_application_name")) {
        config.application_name(name);
    }
    config.keepalives(settings.number::<i32>("keepalives")? != Some(0));
    if let Some(seconds) = positive(settings, "keepalives_idle")? {
        config.keepalives_idle(Duration::from_secs(seconds));
    }
    if let Some(seconds) = positive(settings, "keepalives_interval")? {
        config.keepalives_interval(Duration::from_secs(seconds));
    }
    if let Some(count) = settings.number("keepalives_count")?.or(settings.number("keepalives_retries")?)
        && count > 0
    {
        config.keepalives_retries(count);
    }
    if let Some(milliseconds) = positive(settings, "tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(milliseconds));
    }
    Ok(config)
}

/// To libpq, zero or less turns a limit off.
fn positive(settings: &Settings, key: &str) -> Result<Option<u64>, String> {
    let number = settings.number::<i32>(key)?.filter(|number| *number > 0);
    Ok(number.map(|number| number.unsigned_abs().into()))
}
