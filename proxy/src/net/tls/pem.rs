//! Reading the certificates and private keys that a conf names.
//!
//! Files are read through the `ConfigSnapshot`, which keeps their text so that a worker process sees what the
//! master saw. A `Word` is an argument of a directive, with its place in the conf.

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word, values};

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
pub(super) fn read_private_key(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<PKey<Private>> {
    let text = values::file_text(file, snapshot)?;
    // Without a callback, OpenSSL would ask for a passphrase on the terminal.
    let empty_passphrase = |_: &mut [u8]| Ok(0);
    PKey::private_key_from_pem_callback(text.as_bytes(), empty_passphrase)
        .map_err(|_| file.expected("a file with a private key in PEM, and no passphrase"))
}

fn parse_certificates(file: &Word, text: &str) -> Result<Vec<X509>> {
    match X509::stack_from_pem(text.as_bytes()) {
        Ok(certificates) if certificates.is_empty() => Err(file.expected("a file of certificates in PEM")),
        Ok(certificates) => Ok(certificates),
        Err(_) => Err(file.error(format!("{file} has a certificate that cannot be read"))),
    }
}
