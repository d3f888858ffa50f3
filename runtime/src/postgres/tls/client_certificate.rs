//! Loads the client's own certificate, and its private key.

use std::error::Error;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use openssl::pkey::{PKey, Private};
use openssl::ssl::SslContextBuilder;

use super::roots::name_for_openssl;
use crate::postgres::address::ClientCertificate;

/// As with libpq, a certificate file that does not exist means that none is sent.
pub fn load(client: &ClientCertificate, context: &mut SslContextBuilder) -> Result<(), Box<dyn Error + Send + Sync>> {
    let shown = client.certificate.display();
    if let Err(error) = client.certificate.metadata() {
        return match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(()),
            _ => Err(format!("cannot read {shown}: {error}").into()),
        };
    }
    context
        .set_certificate_chain_file(name_for_openssl(&client.certificate)?)
        .map_err(|error| format!("cannot use the certificate {shown}: {error}"))?;
    let file = client.key.as_ref().ok_or_else(|| format!("{shown} has no private key: set sslkey"))?;
    let key = read_key(file, &client.passphrase)?;
    context
        .set_private_key(&key)
        .and_then(|()| context.check_private_key())
        .map_err(|_| format!("{} is not the private key of {shown}", file.display()).into())
}

fn read_key(file: &Path, passphrase: &str) -> Result<PKey<Private>, String> {
    let shown = file.display();
    let unreadable = |error| format!("cannot read the private key {shown}: {error}");
    let metadata = file.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(format!("the private key {shown} is not a plain file"));
    }
    // A key that root owns may be shared with a group.
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if metadata.mode() & forbidden != 0 {
        return Err(format!("others have access to the private key {shown}: give it mode 0600"));
    }
    let bytes = std::fs::read(file).map_err(unreadable)?;
    let give_passphrase = |buffer: &mut [u8]| {
        let length = passphrase.len().min(buffer.len());
        buffer[..length].copy_from_slice(&passphrase.as_bytes()[..length]);
        Ok(length)
    };
    PKey::private_key_from_pem_callback(&bytes, give_passphrase)
        .or_else(|_| PKey::private_key_from_der(&bytes))
        .map_err(|_| format!("cannot read the private key {shown}: if it is encrypted, check sslpassword"))
}
