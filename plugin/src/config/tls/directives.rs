//! Finding the certificate and the key that a block names.

use crate::syntax::{Block, Result, Word};

/// The arguments of `ssl_certificate` and `ssl_certificate_key`, which name the file of the certificate chain
/// and the file of its private key.
pub(super) struct IdentityFiles<'a> {
    pub(super) chain: &'a Word,
    pub(super) key: &'a Word,
}

impl<'a> IdentityFiles<'a> {
    /// Returns `None` if the block has neither directive, and an error if it has only one.
    pub(super) fn find(block: Block<'a>) -> Result<Option<IdentityFiles<'a>>> {
        let chain = block.argument("ssl_certificate")?;
        let key = block.argument("ssl_certificate_key")?;
        match (chain, key) {
            (Some(chain), Some(key)) => Ok(Some(IdentityFiles { chain, key })),
            (None, None) => Ok(None),
            (Some(alone), None) | (None, Some(alone)) => {
                let diagnostic = alone.error("give \"ssl_certificate\" and \"ssl_certificate_key\" together");
                Err(diagnostic.for_lack_of(&["ssl_certificate", "ssl_certificate_key"]))
            }
        }
    }
}
