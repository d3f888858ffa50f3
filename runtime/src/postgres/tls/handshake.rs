//! The driver's hook for TLS with one host. No file is read until the server has agreed to TLS, as with libpq.

#![expect(unsafe_code, reason = "the openssl crate has no name for one error code")]

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use openssl::x509::{X509StoreContextRef, X509VerifyResult};
use postgres::Socket;
use postgres::config::SslNegotiation;
use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres_openssl::{TlsConnector, TlsStream};

use super::{client_certificate, host_name, roots};
use crate::base::mutex::lock;
use crate::postgres::address::{TlsMode, TlsOptions};

/// OpenSSL's `X509_V_ERR_HOSTNAME_MISMATCH`.
const HOSTNAME_MISMATCH: i32 = 62;

/// How far an attempt to connect has come, which decides what is tried after it fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Connecting,
    Connected,
    Encrypting,
}

/// The TLS side of one attempt to connect. Clones share their stage.
#[derive(Clone)]
pub struct Handshake {
    tls: Arc<TlsOptions>,
    host_name: Option<String>,
    stage: Arc<Mutex<Stage>>,
}

impl Handshake {
    pub fn new(tls: Arc<TlsOptions>, host_name: Option<String>) -> Self {
        Self { tls, host_name, stage: Arc::new(Mutex::new(Stage::Connecting)) }
    }

    pub fn stage(&self) -> Stage {
        *lock(&self.stage)
    }

    fn connector(&self) -> Result<TlsConnector, Box<dyn Error + Send + Sync>> {
        let tls = &self.tls;
        let mut context = SslConnector::builder(SslMethod::tls_client())?;
        context.set_min_proto_version(Some(tls.min_version))?;
        context.set_max_proto_version(Some(tls.max_version))?;
        postgres_openssl::set_postgresql_alpn(&mut context)?;
        if let Some(client) = &tls.client_certificate {
            client_certificate::load(client, &mut context)?;
        }
        let has_roots = roots::load(&tls.roots, &mut context)?;
        if !has_roots && tls.mode >= TlsMode::VerifyCa {
            return Err("this sslmode needs a root certificate: set sslrootcert to its file, or to `system`".into());
        }
        let host_name = self.host_name.clone().unwrap_or_default();
        if tls.mode == TlsMode::VerifyFull && host_name.is_empty() {
            return Err("sslmode=verify-full needs a name to verify: set host as well as hostaddr".into());
        }
        let verification = Verification {
            checks_chain: has_roots,
            host_name: if tls.mode == TlsMode::VerifyFull { Some(host_name.clone()) } else { None },
            checks_protocol: tls.negotiation == SslNegotiation::Direct,
        };
        context.set_verify_callback(SslVerifyMode::PEER, move |is_valid, store| verification.accepts(is_valid, store));
        let mut connection = context.build().configure()?;
        connection.set_verify_hostname(false);
        connection.set_use_server_name_indication(tls.sends_server_name && !host_name.is_empty());
        Ok(TlsConnector::new(connection, &host_name))
    }
}

/// What is asked of the server.
struct Verification {
    checks_chain: bool,
    /// The name that the certificate must be for, if any.
    host_name: Option<String>,
    /// Where no request of PostgreSQL's own comes first, the handshake must show that the server is PostgreSQL.
    checks_protocol: bool,
}

impl Verification {
    /// OpenSSL calls this for each certificate of the chain, and for each fault that it finds.
    fn accepts(&self, is_valid: bool, context: &mut X509StoreContextRef) -> bool {
        if self.checks_protocol && !has_agreed_on_protocol(context) {
            context.set_error(X509VerifyResult::APPLICATION_VERIFICATION);
            return false;
        }
        if !self.checks_chain {
            context.set_error(X509VerifyResult::OK);
            return true;
        }
        if is_valid
            && context.error_depth() == 0
            && let Some(host) = &self.host_name
            && !context.current_cert().is_some_and(|certificate| host_name::is_for_host(certificate, host))
        {
            // SAFETY: it is one of OpenSSL's own error numbers.
            context.set_error(unsafe { X509VerifyResult::from_raw(HOSTNAME_MISMATCH) });
            return false;
        }
        is_valid
    }
}

fn has_agreed_on_protocol(context: &X509StoreContextRef) -> bool {
    let connection = openssl::x509::X509StoreContext::ssl_idx().ok().and_then(|index| context.ex_data(index));
    connection.is_some_and(|connection| connection.selected_alpn_protocol() == Some(b"postgresql"))
}

impl MakeTlsConnect<Socket> for Handshake {
    type Stream = TlsStream<Socket>;
    type TlsConnect = Self;
    type Error = Infallible;

    /// The driver calls this as soon as its socket is connected, with TLS or without.
    fn make_tls_connect(&mut self, _domain: &str) -> Result<Self, Infallible> {
        *lock(&self.stage) = Stage::Connected;
        Ok(self.clone())
    }
}

impl TlsConnect<Socket> for Handshake {
    type Stream = TlsStream<Socket>;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Stream, Self::Error>> + Send>>;

    fn connect(self, socket: Socket) -> Self::Future {
        *lock(&self.stage) = Stage::Encrypting;
        Box::pin(async move { self.connector()?.connect(socket).await })
    }
}
