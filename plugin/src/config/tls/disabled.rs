//! What takes the place of certificates in a build without the `tls` feature.

use super::directives::IdentityFiles;
use crate::syntax::{ConfigSnapshot, Result};

/// A certificate and its key. This build has no TLS, so the type has no values.
#[derive(Clone)]
pub enum Identity {}

/// Returns an error, because this build cannot serve a certificate.
///
/// `_snapshot` holds the files from which a conf is built. Only the version for builds with TLS needs it.
pub fn read_identity(files: &IdentityFiles<'_>, _snapshot: &mut ConfigSnapshot) -> Result<Identity> {
    let IdentityFiles { chain, key } = files;
    Err(chain.error(format!("cannot use {chain} and {key}: build shmeter-pingora with its \"tls\" feature")))
}
