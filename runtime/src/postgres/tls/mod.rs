//! Encrypts a connection as its address asks. This uses OpenSSL as libpq does, so that the two accept the same
//! certificates.

mod client_certificate;
mod handshake;
mod host_name;
mod roots;

use postgres::config::SslMode;

pub use self::handshake::{Handshake, Stage};
use super::address::{Host, TlsMode};

/// How to begin with a host. A socket is never encrypted.
pub fn first_attempt(mode: TlsMode, host: &Host) -> SslMode {
    if host.socket_folder().is_some() {
        return SslMode::Disable;
    }
    match mode {
        TlsMode::Disable | TlsMode::Allow => SslMode::Disable,
        TlsMode::Prefer => SslMode::Prefer,
        TlsMode::Require | TlsMode::VerifyCa | TlsMode::VerifyFull => SslMode::Require,
    }
}

/// What is left to try with a host that has rejected the first attempt at some stage.
pub fn second_attempt(mode: TlsMode, host: &Host, stage: Stage) -> Option<SslMode> {
    match mode {
        TlsMode::Allow if host.socket_folder().is_none() => Some(SslMode::Require),
        TlsMode::Prefer if stage == Stage::Encrypting => Some(SslMode::Disable),
        _ => None,
    }
}
