//! Where and how to connect, as libpq would. A setting that bears on security is honoured or refused, never ignored.

mod fallbacks;
mod hosts;
mod password_file;
mod service;
mod settings;
mod tls_options;
mod url;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use postgres::config::ChannelBinding;

pub use self::hosts::Host;
use self::settings::{Settings, setting_name};
pub use self::tls_options::{ClientCertificate, TlsMode, TlsOptions, TrustedRoots};
pub use self::url::without_password;

/// The session settings that libpq takes from the environment, each with its variable.
const SESSION_VARIABLES: [(&str, &str); 2] = [("TimeZone", "PGTZ"), ("DateStyle", "PGDATESTYLE")];

/// Not `Debug`, so that its password cannot be printed by accident.
#[derive(Clone)]
pub struct Address {
    pub hosts: Vec<Host>,
    pub shuffles_hosts: bool,
    pub wanted: ServerKind,
    /// The part of the driver's configuration that is the same for every host.
    pub config: postgres::Config,
    /// The time that each attempt may take, from its start to the end of the login.
    pub timeout: Option<Duration>,
    pub tls: Arc<TlsOptions>,
    /// The settings to make on each connection. PgBouncer carries these from one transaction to the next.
    pub session: Vec<(&'static str, String)>,
    password: Option<String>,
    password_file: Option<PathBuf>,
}

/// The kind of server that `target_session_attrs` asks for.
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
        fallbacks::fill_in(&mut settings)?;
        let hosts = hosts::from_settings(&settings)?;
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
            shuffles_hosts: settings.choice("load_balance_hosts", &[("disable", false), ("random", true)])?,
            wanted: settings.choice("target_session_attrs", &kinds)?,
            config: shared_config(&settings)?,
            timeout: positive(&settings, "connect_timeout")?.map(Duration::from_secs),
            tls: Arc::new(TlsOptions::new(&settings)?),
            session: session_settings(),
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

    /// The password for a host. The password file is read for each connection, since a password may change during a
    /// long run. The error says why that file is ignored.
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

fn session_settings() -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    for (name, variable) in SESSION_VARIABLES {
        if let Some(value) = settings::variable(variable) {
            found.push((name, value));
        }
    }
    found
}

/// Refuses what libpq would enforce, and the driver cannot.
fn refuse_unsupported(settings: &Settings, hosts: &[Host]) -> Result<(), String> {
    let refuse = |key: &str, way_out: &str| Err(format!("rowmill cannot honour {}: {way_out}", setting_name(key)));
    let requires_gssapi = settings.choice("gssencmode", &[("prefer", false), ("disable", false), ("require", true)])?;
    if requires_gssapi {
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
    configure_tcp(&mut config, settings)?;
    Ok(config)
}

fn configure_tcp(config: &mut postgres::Config, settings: &Settings) -> Result<(), String> {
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
    Ok(())
}

/// To libpq, zero or less turns a limit off.
fn positive(settings: &Settings, key: &str) -> Result<Option<u64>, String> {
    let number = settings.number::<i32>(key)?.filter(|number| *number > 0);
    Ok(number.map(|number| number.unsigned_abs().into()))
}
