//! Finding the certificates and the keys that a block names.

use crate::syntax::{Block, Result, Word};

/// The arguments of one `ssl_certificate` and its `ssl_certificate_key`.
pub struct IdentityFiles<'a> {
    /// Names the file of the certificate chain.
    pub chain: &'a Word,
    /// Names the file of the private key.
    pub key: &'a Word,
}

impl<'a> IdentityFiles<'a> {
    /// Pairs the block's certificates with its keys, in order. It is an error if either is left over.
    pub fn find(block: Block<'a>) -> Result<Vec<IdentityFiles<'a>>> {
        let mut chains = block.all("ssl_certificate");
        let mut keys = block.all("ssl_certificate_key");
        let mut pairs = Vec::new();
        loop {
            match (chains.next(), keys.next()) {
                (Some(chain), Some(key)) => {
                    let [chain] = chain.args()?;
                    let [key] = key.args()?;
                    pairs.push(IdentityFiles { chain, key });
                }
                (None, None) => return Ok(pairs),
                (Some(alone), None) | (None, Some(alone)) => {
                    let [file] = alone.args()?;
                    let diagnostic =
                        file.error("give \"ssl_certificate\" and \"ssl_certificate_key\" together");
                    return Err(diagnostic.for_lack_of(&["ssl_certificate", "ssl_certificate_key"]));
                }
            }
        }
    }
}
