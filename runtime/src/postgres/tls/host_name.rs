//! Whether a certificate is for a host, by libpq's rules. OpenSSL's own differ on addresses and on the common name.

use std::net::IpAddr;

use openssl::nid::Nid;
use openssl::x509::X509Ref;

pub fn is_for_host(certificate: &X509Ref, host: &str) -> bool {
    let address = host.parse().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    // The common name only counts where no alternative name is of the host's kind.
    let mut has_name_of_same_kind = false;
    for name in certificate.subject_alt_names().into_iter().flatten() {
        if let Some(pattern) = name.dnsname() {
            if address.is_none() {
                has_name_of_same_kind = true;
            }
            if name_matches(pattern.as_bytes(), host.as_bytes()) {
                return true;
            }
        }
        if let (Some(listed), Some(address)) = (name.ipaddress(), &address) {
            has_name_of_same_kind = true;
            if listed == address {
                return true;
            }
        }
    }
    let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    !has_name_of_same_kind && common_name.is_some_and(|name| name_matches(name.data().as_slice(), host.as_bytes()))
}

/// A leading `*.` stands for one label.
fn name_matches(pattern: &[u8], host: &[u8]) -> bool {
    if let Some(domain) = pattern.strip_prefix(b"*.")
        && let Some(dot) = host.iter().position(|byte| *byte == b'.')
    {
        return dot > 0 && !domain.is_empty() && host[dot + 1..].eq_ignore_ascii_case(domain);
    }
    pattern.eq_ignore_ascii_case(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_exactly_one_label() {
        assert!(name_matches(b"DB.example.com", b"db.example.com"));
        assert!(name_matches(b"*.example.com", b"db.example.com"));
        assert!(!name_matches(b"*.example.com", b"a.db.example.com"));
        assert!(!name_matches(b"*.example.com", b"example.com"));
        assert!(!name_matches(b"d*.example.com", b"db.example.com"));
        assert!(!name_matches(b"db.example.com\0.evil.example", b"db.example.com"));
    }
}
