//! What takes the place of certificates in a build without the `tls` feature.

use super::directives::IdentityFiles;
use crate::syntax::{Block, ConfigSnapshot, Result};

/// A certificate and its key. This build has no TLS, so the type has no values.
#[derive(Clone)]
pub enum Identity {}

/// Returns an error if the block names a certificate, because this build cannot serve one.
///
/// `_snapshot` holds the files from which a conf is built. Only the version for builds with TLS needs it.
pub fn read_identity(block: Block<'_>, _snapshot: &mut ConfigSnapshot) -> Result<Option<Identity>> {
    let Some(IdentityFiles { chain, key }) = IdentityFiles::find(block)? else {
        return Ok(None);
    };
    Err(chain.error(format!("cannot use {chain} and {key}: build shmeter-pingora with its \"tls\" feature")))
}
