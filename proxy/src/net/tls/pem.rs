//! Reading the certificates and private keys that a conf names.
//!
//! Files are read through the `ConfigSnapshot`, which keeps their text so that a worker process sees what the
//! master saw. A `Word` is an argument of a directive, with its place in the conf.

use std::sync::Arc;

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::sha::sha256;
use openssl::ssl::SslContextBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509Crl};
use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word, values};

/// The passphrases to try on a private key, from `ssl_password_file`. This does not implement `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Passwords(Arc<[String]>);

impl Passwords {
    /// Reads a file that has one passphrase on each line.
    pub(crate) fn read(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<Passwords> {
        Ok(Passwords(values::file_text(file, snapshot)?.lines().map(String::from).collect()))
    }
}

/// The certificate revocation lists of one file.
#[derive(Clone)]
pub(crate) struct RevocationLists {
    lists: Arc<[X509Crl]>,
    /// A hash of the file.
    pub(crate) fingerprint: [u8; 32],
}

impl RevocationLists {
    pub(crate) fn read(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<RevocationLists> {
        let text = values::file_text(file, snapshot)?;
        let starts = text.match_indices("-----BEGIN X509 CRL-----");
        let lists: Result<Arc<[X509Crl]>, _> =
            starts.map(|(start, _)| X509Crl::from_pem(&text.as_bytes()[start..])).collect();
        match lists {
            Ok(lists) if !lists.is_empty() => {
                Ok(RevocationLists { lists, fingerprint: sha256(text.as_bytes()) })
            }
            _ => Err(file.expected("a file of certificate revocation lists in PEM")),
        }
    }

    /// Makes a context refuse the listed certificates. As in nginx, each authority in a chain then needs a list.
    pub(crate) fn apply_to(&self, builder: &mut SslContextBuilder) -> Result<(), ErrorStack> {
        let store = builder.cert_store_mut();
        for list in self.lists.iter() {
            shmeter_openssl::add_crl(store, list)?;
        }
        store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)
    }
}

/// Reads the certificates in the PEM file that `file` names. There is at least one. Anything else in the
/// file, such as a private key, is skipped.
pub(crate) fn read_certificates(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<Vec<X509>> {
    parse_certificates(file, &values::file_text(file, snapshot)?)
}

/// Reads a server's own certificate, which is the first in `file`, and the intermediates that follow it.
pub(super) fn read_chain(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<(X509, Vec<X509>)> {
    // `openssl x509 -trustout` writes this label, and adds settings that mean nothing to a server.
    let text = values::file_text(file, snapshot)?.replace(" TRUSTED CERTIFICATE-", " CERTIFICATE-");
    let mut certificates = parse_certificates(file, &text)?;
    Ok((certificates.remove(0), certificates))
}

/// Reads the first private key in `file`. Anything else in the file, such as a certificate, is skipped.
pub(super) fn read_private_key(
    file: &Word,
    passwords: &Passwords,
    snapshot: &mut ConfigSnapshot,
) -> Result<PKey<Private>> {
    let text = values::file_text(file, snapshot)?;
    // Without a callback, OpenSSL would ask for a passphrase on the terminal. So the empty one is tried too.
    for password in passwords.0.iter().map(String::as_bytes).chain([&b""[..]]) {
        let supply = |buffer: &mut [u8]| {
            let length = password.len().min(buffer.len());
            buffer[..length].copy_from_slice(&password[..length]);
            Ok(length)
        };
        if let Ok(key) = PKey::private_key_from_pem_callback(text.as_bytes(), supply) {
            return Ok(key);
        }
    }
    if passwords.0.is_empty() {
        let diagnostic = file.expected("a file with a private key in PEM, and no passphrase");
        return Err(diagnostic.for_lack_of(&["ssl_password_file"]));
    }
    Err(file.expected("a file with a private key in PEM, whose passphrase is in the password file"))
}

fn parse_certificates(file: &Word, text: &str) -> Result<Vec<X509>> {
    match X509::stack_from_pem(text.as_bytes()) {
        Ok(certificates) if certificates.is_empty() => Err(file.expected("a file of certificates in PEM")),
        Ok(certificates) => Ok(certificates),
        Err(_) => Err(file.error(format!("{file} has a certificate that cannot be read"))),
    }
}
