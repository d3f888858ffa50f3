//! Tries the hosts of an address as libpq does. It goes on past a host that cannot be reached, is not ready or is of
//! the wrong kind, and stops at one that rejects the login or fails the TLS checks.

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::mpsc;

use postgres::config::SslMode;
use postgres::error::SqlState;
use postgres::{Client, Config, SimpleQueryMessage};

use super::message;
use crate::postgres::address::{Address, Host, ServerKind};
use crate::postgres::tls::{Handshake, Stage};

pub struct Connected {
    pub client: Client,
    /// For the connection that cancels a statement.
    pub handshake: Handshake,
}

enum Failure {
    Unavailable(String),
    Rejected(String, Stage),
}

pub fn connect(address: &Address) -> Result<Connected, String> {
    let mut hosts: Vec<_> = address.hosts.iter().collect();
    if address.is_order_random {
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
            let place = if hosts.len() > 1 { format!("{host}: ") } else { String::new() };
            match to_host(address, host).and_then(|connected| of_kind(connected, kind)) {
                Ok(connected) => return Ok(connected),
                Err(Failure::Unavailable(reason)) => reasons.push(place + &reason),
                Err(Failure::Rejected(reason, _)) => return Err(place + &reason),
            }
        }
    }
    Err(reasons.join("; "))
}

fn to_host(address: &Address, host: &Host) -> Result<Connected, Failure> {
    let mut config = address.config.clone();
    config.port(host.port);
    let password = address.password(host);
    if let Ok(Some(password)) = &password {
        config.password(password);
    }
    let connected = match host.socket_folder() {
        Some(folder) => negotiate(address, host, config.host_path(folder)),
        None => over_tcp(address, host, &config),
    };
    match (connected, password) {
        (Err(Failure::Rejected(reason, stage)), Err(ignored)) => {
            Err(Failure::Rejected(format!("{reason} ({ignored})"), stage))
        }
        (connected, _) => connected,
    }
}

fn over_tcp(address: &Address, host: &Host, config: &Config) -> Result<Connected, Failure> {
    let mut numbers = resolve(host).map_err(|error| Failure::Unavailable(error.to_string()))?;
    if address.is_order_random {
        fastrand::shuffle(&mut numbers);
    }
    let mut result = Err(Failure::Unavailable("its name has no address".to_owned()));
    for number in numbers {
        let mut config = config.clone();
        // The driver takes no TLS without a host. The name that is verified is the one in the `Handshake`.
        config.host(&number.to_string()).hostaddr(number).ssl_negotiation(address.tls.negotiation);
        result = negotiate(address, host, &config);
        if !matches!(result, Err(Failure::Unavailable(_))) {
            break;
        }
    }
    result
}

fn resolve(host: &Host) -> std::io::Result<Vec<IpAddr>> {
    if let Some(number) = host.address {
        return Ok(vec![number]);
    }
    let found = (host.name.as_deref().unwrap_or_default(), host.port).to_socket_addrs()?;
    Ok(found.map(|socket| socket.ip()).collect())
}

/// Connects with TLS or without, and then the other way if `sslmode` allows that.
fn negotiate(address: &Address, host: &Host, config: &Config) -> Result<Connected, Failure> {
    let (first, stage) = match attempt(address, host, config, address.tls.first_try(host)) {
        Err(Failure::Rejected(reason, stage)) => (reason, stage),
        other => return other,
    };
    let Some(mode) = address.tls.second_try(host, stage) else { return Err(Failure::Rejected(first, stage)) };
    match attempt(address, host, config, mode) {
        Err(Failure::Rejected(second, stage)) if second != first => {
            let how = if mode == SslMode::Disable { "without" } else { "with" };
            Err(Failure::Rejected(format!("{first}; and {how} TLS: {second}"), stage))
        }
        other => other,
    }
}

fn attempt(address: &Address, host: &Host, config: &Config, mode: SslMode) -> Result<Connected, Failure> {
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
        .map_err(|error| Failure::Unavailable(error.to_string()))?;
    let answer = match address.timeout {
        Some(timeout) => receiver.recv_timeout(timeout).ok(),
        None => receiver.recv().ok(),
    };
    let stage = handshake.stage();
    match answer {
        Some(Ok(client)) => Ok(Connected { client, handshake }),
        Some(Err(error)) if stage == Stage::Connecting || error.code() == Some(&SqlState::CANNOT_CONNECT_NOW) => {
            Err(Failure::Unavailable(message(&error)))
        }
        Some(Err(error)) => Err(Failure::Rejected(message(&error), stage)),
        None => Err(Failure::Unavailable("the server did not answer within connect_timeout".to_owned())),
    }
}

fn of_kind(mut connected: Connected, kind: ServerKind) -> Result<Connected, Failure> {
    let (test, otherwise) = match kind {
        ServerKind::Any | ServerKind::PreferStandby => return Ok(connected),
        ServerKind::ReadWrite => ("current_setting('transaction_read_only') = 'off'", "the session is read-only"),
        ServerKind::ReadOnly => ("current_setting('transaction_read_only') = 'on'", "the session is not read-only"),
        ServerKind::Primary => ("NOT pg_is_in_recovery()", "the server is a standby"),
        ServerKind::Standby => ("pg_is_in_recovery()", "the server is not a standby"),
    };
    let answer = connected.client.simple_query(&format!("SELECT 1 WHERE {test}"));
    let answer = answer.map_err(|error| Failure::Unavailable(message(&error)))?;
    if answer.iter().any(|part| matches!(part, SimpleQueryMessage::Row(_))) {
        Ok(connected)
    } else {
        Err(Failure::Unavailable(otherwise.to_owned()))
    }
}
