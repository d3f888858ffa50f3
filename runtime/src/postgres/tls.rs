//! libpq's `sslmode` values, on rustls.

use std::path::PathBuf;
use std::sync::Arc;

use postgres::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Settings, in_home};

#[derive(Debug)]
struct Verifier {
    /// With none, any certificate will do, as for `sslmode=require`.
    trusted: Option<(Vec<CertificateDer<'static>>, RootCertStore)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Takes the settings that are about TLS, and gives the modes to try in turn.
pub fn configure(settings: &mut Settings) -> Result<(Vec<SslMode>, MakeRustlsConnect), String> {
    let mut file = |key: &str, usual: &str| {
        settings.remove(key).map(PathBuf::from).or(Some(in_home(usual)).filter(|path| path.exists()))
    };
    let (root, certificate, key) = (
        file("sslrootcert", ".postgresql/root.crt"),
        file("sslcert", ".postgresql/postgresql.crt"),
        file("sslkey", ".postgresql/postgresql.key"),
    );
    let is_system = root.as_ref().is_some_and(|root| root.as_os_str() == "system");
    let mode = settings.remove("sslmode").unwrap_or(if is_system { "verify-full" } else { "prefer" }.to_owned());
    let is_local = settings.get("host").is_some_and(|host| host.starts_with('/'));
    let modes = match mode.as_str() {
        "disable" => vec![SslMode::Disable],
        "allow" | "prefer" | "require" | "verify-ca" | "verify-full" if is_local => vec![SslMode::Disable],
        "allow" => vec![SslMode::Disable, SslMode::Require],
        "prefer" => vec![SslMode::Prefer, SslMode::Disable],
        "require" | "verify-ca" | "verify-full" => vec![SslMode::Require],
        _ => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".to_owned()),
    };
    let unreadable =
        |path: &PathBuf, error: rustls::pki_types::pem::Error| format!("cannot read {}: {error}", path.display());
    let read = |path: &PathBuf| {
        CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|error| unreadable(path, error))
    };
    let roots = match &root {
        _ if modes != [SslMode::Require] => None,
        Some(_) if is_system => Some(rustls_native_certs::load_native_certs().certs),
        Some(path) => Some(read(path)?),
        None if mode == "require" => None,
        None => {
            return Err(format!("sslmode={mode} needs a root certificate: set sslrootcert to a file, or to `system`"));
        }
    };
    let trusted = roots.map(|roots| {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        (roots, store)
    });
    #[allow(deprecated, reason = "the other provider needs more than a C compiler to build")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier {
        trusted,
        checks_name: mode == "verify-full" || is_system,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match certificate.zip(key) {
        Some((certificate, key)) => builder
            .with_client_auth_cert(
                read(&certificate)?,
                PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?,
            )
            .map_err(|error| error.to_string())?,
        None => builder.with_no_client_auth(),
    };
    Ok((modes, MakeRustlsConnect::new(config)))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some((roots, store)) = &self.trusted {
            let parsed = ParsedCertificate::try_from(server)?;
            // A self-signed certificate may be its own root.
            if !roots.contains(server) {
                rustls::client::verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    store,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.checks_name {
                rustls::client::verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.trusted.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), |_| {
            crypto::verify_tls12_signature(message, server, signed, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.trusted.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), |_| {
            crypto::verify_tls13_signature(message, server, signed, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
