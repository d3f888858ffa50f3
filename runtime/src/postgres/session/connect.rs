//! Tries the hosts of an address as libpq does. It goes on past a host that cannot be reached, is not ready or is of
//! the wrong kind, and stops at one that rejects the login or fails the TLS checks.

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::mpsc;

use postgres::config::SslMode;
use postgres::error::SqlState;
use postgres::{Client, Config, SimpleQueryMessage};

use super::message;
use crate::postgres::address::{Address, Host, ServerKind};
use crate::postgres::tls::{self, Handshake, Stage};

pub struct Connected {
    pub client: Client,
    /// This is needed again for the connection that cancels a statement.
    pub handshake: Handshake,
}

enum ConnectError {
    /// The next host is tried.
    Unavailable(String),
    /// No other host is tried.
    Rejected { reason: String, stage: Stage },
}

pub fn connect(address: &Address) -> Result<Connected, String> {
    let mut hosts: Vec<_> = address.hosts.iter().collect();
    if address.shuffles_hosts {
        fastrand::shuffle(&mut hosts);
    }
    let rounds = match address.wanted {
        ServerKind::PreferStandby => vec![ServerKind::Standby, ServerKind::Any],
        kind => vec![kind],
    };
    let mut reasons = Vec::new();
    for kind in rounds {
        reasons.clear();
        for host in &hosts {
            let prefix = if hosts.len() > 1 { format!("{host}: ") } else { String::new() };
            match connect_to_host(address, host).and_then(|connected| check_server_kind(connected, kind)) {
                Ok(connected) => return Ok(connected),
                Err(ConnectError::Unavailable(reason)) => reasons.push(prefix + &reason),
                Err(ConnectError::Rejected { reason, .. }) => return Err(prefix + &reason),
            }
        }
    }
    Err(reasons.join("; "))
}

fn connect_to_host(address: &Address, host: &Host) -> Result<Connected, ConnectError> {
    let mut config = address.config.clone();
    config.port(host.port);
    let password = address.password(host);
    if let Ok(Some(password)) = &password {
        config.password(password);
    }
    let connected = match host.socket_folder() {
        Some(folder) => negotiate_tls(address, host, config.host_path(folder)),
        None => connect_over_tcp(address, host, &config),
    };
    match (connected, password) {
        (Err(ConnectError::Rejected { reason, stage }), Err(ignored)) => {
            Err(ConnectError::Rejected { reason: format!("{reason} ({ignored})"), stage })
        }
        (connected, _) => connected,
    }
}

fn connect_over_tcp(address: &Address, host: &Host, config: &Config) -> Result<Connected, ConnectError> {
    let mut ip_addresses = resolve(host).map_err(|error| ConnectError::Unavailable(error.to_string()))?;
    if address.shuffles_hosts {
        fastrand::shuffle(&mut ip_addresses);
    }
    let mut result = Err(ConnectError::Unavailable("its name has no address".to_owned()));
    for ip in ip_addresses {
        let mut config = config.clone();
        // The driver takes no TLS without a host. The name that is verified is the one in the `Handshake`.
        config.host(&ip.to_string()).hostaddr(ip).ssl_negotiation(address.tls.negotiation);
        result = negotiate_tls(address, host, &config);
        if !matches!(result, Err(ConnectError::Unavailable(_))) {
            break;
        }
    }
    result
}

fn resolve(host: &Host) -> std::io::Result<Vec<IpAddr>> {
    if let Some(ip) = host.address {
        return Ok(vec![ip]);
    }
    let found = (host.name.as_deref().unwrap_or_default(), host.port).to_socket_addrs()?;
    Ok(found.map(|socket| socket.ip()).collect())
}

/// Connects with TLS or without, and then the other way if `sslmode` allows that.
fn negotiate_tls(address: &Address, host: &Host, config: &Config) -> Result<Connected, ConnectError> {
    let (first, stage) = match attempt(address, host, config, tls::first_attempt(address.tls.mode, host)) {
        Err(ConnectError::Rejected { reason, stage }) => (reason, stage),
        other => return other,
    };
    let Some(mode) = tls::second_attempt(address.tls.mode, host, stage) else {
        return Err(ConnectError::Rejected { reason: first, stage });
    };
    match attempt(address, host, config, mode) {
        Err(ConnectError::Rejected { reason: second, stage }) if second != first => {
            let how = if mode == SslMode::Disable { "without" } else { "with" };
            Err(ConnectError::Rejected { reason: format!("{first}; and {how} TLS: {second}"), stage })
        }
        other => other,
    }
}

fn attempt(address: &Address, host: &Host, config: &Config, mode: SslMode) -> Result<Connected, ConnectError> {
    let handshake = Handshake::new(address.tls.clone(), host.name.clone());
    let mut config = config.clone();
    config.ssl_mode(mode);
    if let Some(timeout) = address.timeout {
        config.connect_timeout(timeout);
    }
    // The driver's own timeout ends when the socket is connected, and a server may fall silent after that.
    let (sender, receiver) = mpsc::channel();
    let hook = handshake.clone();
    std::thread::Builder::new()
        .spawn(move || drop(sender.send(config.connect(hook))))
        .map_err(|error| ConnectError::Unavailable(error.to_string()))?;
    let answer = match address.timeout {
        Some(timeout) => receiver.recv_timeout(timeout).ok(),
        None => receiver.recv().ok(),
    };
    let stage = handshake.stage();
    match answer {
        Some(Ok(client)) => Ok(Connected { client, handshake }),
        Some(Err(error)) if stage == Stage::Connecting || error.code() == Some(&SqlState::CANNOT_CONNECT_NOW) => {
            Err(ConnectError::Unavailable(message(&error)))
        }
        Some(Err(error)) => Err(ConnectError::Rejected { reason: message(&error), stage }),
        None => Err(ConnectError::Unavailable("the server did not answer within connect_timeout".to_owned())),
    }
}

fn check_server_kind(mut connected: Connected, kind: ServerKind) -> Result<Connected, ConnectError> {
    let (test, otherwise) = match kind {
        ServerKind::Any | ServerKind::PreferStandby => return Ok(connected),
        ServerKind::ReadWrite => ("current_setting('transaction_read_only') = 'off'", "the session is read-only"),
        ServerKind::ReadOnly => ("current_setting('transaction_read_only') = 'on'", "the session is not read-only"),
        ServerKind::Primary => ("NOT pg_is_in_recovery()", "the server is a standby"),
        ServerKind::Standby => ("pg_is_in_recovery()", "the server is not a standby"),
    };
    let answer = connected.client.simple_query(&format!("SELECT 1 WHERE {test}"));
    let answer = answer.map_err(|error| ConnectError::Unavailable(message(&error)))?;
    if answer.iter().any(|part| matches!(part, SimpleQueryMessage::Row(_))) {
        Ok(connected)
    } else {
        Err(ConnectError::Unavailable(otherwise.to_owned()))
    }
}
