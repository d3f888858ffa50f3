//! What libpq's TLS settings ask for. A combination that libpq rejects is rejected here, and no file is read yet.

use std::path::PathBuf;

use openssl::ssl::SslVersion;
use postgres::config::SslNegotiation;

use super::settings::{Settings, setting_name};

struct NamedVersion {
    name: &'static str,
    version: SslVersion,
}

/// From the oldest to the newest.
const VERSIONS: [NamedVersion; 4] = [
    NamedVersion { name: "TLSv1", version: SslVersion::TLS1 },
    NamedVersion { name: "TLSv1.1", version: SslVersion::TLS1_1 },
    NamedVersion { name: "TLSv1.2", version: SslVersion::TLS1_2 },
    NamedVersion { name: "TLSv1.3", version: SslVersion::TLS1_3 },
];

/// The values of `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The files that these name are read for each connection, since a certificate may be renewed during a long run.
pub struct TlsOptions {
    pub mode: TlsMode,
    pub negotiation: SslNegotiation,
    pub roots: TrustedRoots,
    pub client_certificate: Option<ClientCertificate>,
    pub sends_server_name: bool,
    pub min_version: SslVersion,
    pub max_version: SslVersion,
}

impl TlsOptions {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let modes = [
            ("prefer", TlsMode::Prefer),
            ("disable", TlsMode::Disable),
            ("allow", TlsMode::Allow),
            ("require", TlsMode::Require),
            ("verify-ca", TlsMode::VerifyCa),
            ("verify-full", TlsMode::VerifyFull),
        ];
        let mode = settings.choice("sslmode", &modes)?;
        let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        let negotiation = settings.choice("sslnegotiation", &negotiations)?;
        if negotiation == SslNegotiation::Direct && mode < TlsMode::Require {
            return Err("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full".to_owned());
        }
        let roots = TrustedRoots::new(settings);
        if matches!(roots, TrustedRoots::System) && mode != TlsMode::VerifyFull {
            return Err("sslrootcert=system needs sslmode=verify-full".to_owned());
        }
        let min_version = version_index(settings, "ssl_min_protocol_version", "TLSv1.2")?;
        let max_version = version_index(settings, "ssl_max_protocol_version", "TLSv1.3")?;
        if min_version > max_version {
            return Err("ssl_max_protocol_version is below ssl_min_protocol_version".to_owned());
        }
        Ok(Self {
            mode,
            negotiation,
            roots,
            client_certificate: ClientCertificate::new(settings)?,
            sends_server_name: settings.get("sslsni").is_none_or(|value| value.starts_with('1')),
            min_version: VERSIONS[min_version].version,
            max_version: VERSIONS[max_version].version,
        })
    }
}

/// The index in `VERSIONS` of the one that a setting names.
fn version_index(settings: &Settings, key: &str, default: &str) -> Result<usize, String> {
    let name = settings.get(key).unwrap_or(default);
    let index = VERSIONS.iter().position(|known| known.name.eq_ignore_ascii_case(name));
    index.ok_or_else(|| format!("{} must be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3", setting_name(key)))
}

/// The certificates that the server's must descend from, and the lists of those that are revoked.
pub enum TrustedRoots {
    System,
    /// As with libpq, a file that does not exist counts as not named.
    Files {
        certificates: Option<PathBuf>,
        revoked: Option<PathBuf>,
        revoked_folder: Option<PathBuf>,
    },
}

impl TrustedRoots {
    fn new(settings: &Settings) -> Self {
        if settings.get("sslrootcert") == Some("system") {
            return Self::System;
        }
        let revoked_folder = settings.get("sslcrldir").map(PathBuf::from);
        let revoked = match revoked_folder {
            Some(_) => settings.get("sslcrl").map(PathBuf::from),
            None => settings.file("sslcrl", ".postgresql/root.crl"),
        };
        Self::Files { certificates: settings.file("sslrootcert", ".postgresql/root.crt"), revoked, revoked_folder }
    }
}

/// The files with which the client proves who it is.
pub struct ClientCertificate {
    pub certificate: PathBuf,
    pub key: Option<PathBuf>,
    pub passphrase: String,
}

impl ClientCertificate {
    /// Absent if no certificate is to be sent.
    fn new(settings: &Settings) -> Result<Option<Self>, String> {
        if settings.get("sslcertmode") == Some("require") {
            return Err(format!(
                "rowmill cannot honour {} = require: set it to allow, which sends the certificate when asked",
                setting_name("sslcertmode")
            ));
        }
        let is_allowed = settings.choice("sslcertmode", &[("allow", true), ("disable", false)])?;
        if !is_allowed {
            return Ok(None);
        }
        Ok(settings.file("sslcert", ".postgresql/postgresql.crt").map(|certificate| Self {
            certificate,
            key: settings.file("sslkey", ".postgresql/postgresql.key"),
            passphrase: settings.get("sslpassword").unwrap_or_default().to_owned(),
        }))
    }
}
