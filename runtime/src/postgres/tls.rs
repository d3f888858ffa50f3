//! libpq's TLS settings, on OpenSSL as libpq is, so that the two accept the same certificates.

mod handshake;
mod identity;
mod name;
mod roots;

use openssl::ssl::SslVersion;
use postgres::config::{SslMode, SslNegotiation};

pub use self::handshake::{Handshake, Stage};
use self::identity::Identity;
use self::roots::Roots;
use super::address::{Host, Settings, described};

const VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

/// `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The files that these name are read for each connection, since a certificate may be renewed during a long run.
pub struct Tls {
    mode: Mode,
    pub negotiation: SslNegotiation,
    roots: Roots,
    identity: Option<Identity>,
    sends_name: bool,
    oldest: SslVersion,
    newest: SslVersion,
}

impl Tls {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let modes = [
            ("prefer", Mode::Prefer),
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let mode = settings.choice("sslmode", &modes)?;
        let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        let negotiation = settings.choice("sslnegotiation", &negotiations)?;
        if negotiation == SslNegotiation::Direct && mode < Mode::Require {
            return Err("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full".to_owned());
        }
        let roots = Roots::new(settings);
        if matches!(roots, Roots::System) && mode != Mode::VerifyFull {
            return Err("sslrootcert=system needs sslmode=verify-full".to_owned());
        }
        let oldest = version(settings, "ssl_min_protocol_version", "TLSv1.2")?;
        let newest = version(settings, "ssl_max_protocol_version", "TLSv1.3")?;
        if oldest > newest {
            return Err("ssl_max_protocol_version is below ssl_min_protocol_version".to_owned());
        }
        Ok(Self {
            mode,
            negotiation,
            roots,
            identity: Identity::new(settings)?,
            sends_name: settings.get("sslsni").is_none_or(|value| value.starts_with('1')),
            oldest: VERSIONS[oldest].1,
            newest: VERSIONS[newest].1,
        })
    }

    /// How to begin with a host. A socket is never encrypted.
    pub fn first_try(&self, host: &Host) -> SslMode {
        if host.socket_folder().is_some() {
            return SslMode::Disable;
        }
        match self.mode {
            Mode::Disable | Mode::Allow => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    /// What is left to try with a host that has turned the first try down at some stage.
    pub fn second_try(&self, host: &Host, stage: Stage) -> Option<SslMode> {
        match self.mode {
            Mode::Allow if host.socket_folder().is_none() => Some(SslMode::Require),
            Mode::Prefer if stage == Stage::Encrypting => Some(SslMode::Disable),
            _ => None,
        }
    }
}

/// The place in `VERSIONS` of the one that a setting names.
fn version(settings: &Settings, key: &str, default: &str) -> Result<usize, String> {
    let name = settings.get(key).unwrap_or(default);
    let place = VERSIONS.iter().position(|(known, _)| known.eq_ignore_ascii_case(name));
    place.ok_or_else(|| format!("{} must be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3", described(key)))
}
