//! Reading the certificates and private keys that a conf names.
//!
//! Files are read through the `ConfigSnapshot`, which keeps their text so that a worker process sees what the
//! master saw. A `Word` is an argument of a directive, with its place in the conf.

use openssl::x509::X509;
use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word, values};

/// Reads the certificates in the PEM file that `file` names. There is at least one. Anything else in the
/// file, such as a private key, is skipped.
pub(crate) fn read_certificates(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<Vec<X509>> {
    parse_certificates(file, &values::file_text(file, snapshot)?)
}

fn parse_certificates(file: &Word, text: &str) -> Result<Vec<X509>> {
    match X509::stack_from_pem(text.as_bytes()) {
        Ok(certificates) if certificates.is_empty() => Err(file.expected("a file of certificates in PEM")),
        Ok(certificates) => Ok(certificates),
        Err(_) => Err(file.error(format!("{file} has a certificate that cannot be read"))),
    }
}
