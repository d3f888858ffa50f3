//! Loads the certificates that the server's must descend from, and the lists of those that are revoked.

use std::error::Error;
use std::path::Path;

use openssl::ssl::{SslContextBuilder, SslFiletype};
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;

use crate::postgres::address::TrustedRoots;

/// Makes these the only roots of a context, and says whether there are any.
pub fn load(roots: &TrustedRoots, context: &mut SslContextBuilder) -> Result<bool, Box<dyn Error + Send + Sync>> {
    let mut store = X509StoreBuilder::new()?;
    match roots {
        // A bundled OpenSSL does not know where the system keeps them.
        TrustedRoots::System => {
            let locations = openssl_probe::probe();
            if let Some(file) = &locations.cert_file {
                add_file(&mut store, file)?;
            }
            for folder in &locations.cert_dir {
                add_folder(&mut store, folder)?;
            }
        }
        TrustedRoots::Files { certificates, revoked, revoked_folder } => {
            let Some(certificates) = certificates.as_ref().filter(|file| file.exists()) else { return Ok(false) };
            add_file(&mut store, certificates)?;
            let revoked = revoked.as_ref().filter(|file| file.exists());
            if let Some(file) = revoked {
                add_file(&mut store, file)?;
            }
            if let Some(folder) = revoked_folder {
                add_folder(&mut store, folder)?;
            }
            if revoked.is_some() || revoked_folder.is_some() {
                store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
            }
        }
    }
    context.set_cert_store(store.build());
    Ok(true)
}

/// One file may hold both certificates and revocation lists.
fn add_file(store: &mut X509StoreBuilder, file: &Path) -> Result<(), Box<dyn Error + Send + Sync>> {
    let name = name_for_openssl(file)?;
    let lookup = store.add_lookup(X509Lookup::file())?;
    let has_certificates = lookup.load_cert_file(name, SslFiletype::PEM).is_ok();
    let has_lists = lookup.load_crl_file(name, SslFiletype::PEM).is_ok();
    if !has_certificates && !has_lists {
        return Err(format!("cannot read a certificate or a revocation list in PEM form from {name}").into());
    }
    Ok(())
}

fn add_folder(store: &mut X509StoreBuilder, folder: &Path) -> Result<(), Box<dyn Error + Send + Sync>> {
    Ok(store.add_lookup(X509Lookup::hash_dir())?.add_dir(name_for_openssl(folder)?, SslFiletype::PEM)?)
}

/// A path as UTF-8 with no NUL. The `openssl` crate panics on any other.
pub fn name_for_openssl(path: &Path) -> Result<&str, String> {
    path.to_str().filter(|name| !name.contains('\0')).ok_or_else(|| format!("{} is not a UTF-8 path", path.display()))
}
