//! Certificates: a server's own, and those that upstreams are checked against.

use std::sync::Arc;

use pingora::utils::tls::{WrappedX509, get_organization_serial_bytes, parse_x509};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::block::Block;
use super::error::Result;
use super::inputs::Inputs;
use super::lexer::Word;
use super::values;
use crate::net::tls::provider;

/// A chain of certificates and its key.
pub(crate) type Identity = Arc<CertifiedKey>;

fn certificates(word: &Word, inputs: &mut Inputs) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(values::file_text(word, inputs)?.as_bytes())
        .collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| word.is_not("a file of certificates in PEM"))
}

/// `ssl_certificate` and `ssl_certificate_key`, if the block has them.
pub(super) fn identity(block: Block<'_>, inputs: &mut Inputs) -> Result<Option<Identity>> {
    let (chain, key) = match (block.word("ssl_certificate")?, block.word("ssl_certificate_key")?) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(None),
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(alone.fault("give \"ssl_certificate\" and \"ssl_certificate_key\" together"));
        }
    };
    let certificates = certificates(chain, inputs)?;
    let private = PrivateKeyDer::from_pem_slice(values::file_text(key, inputs)?.as_bytes())
        .map_err(|_| key.is_not("a file with a private key in PEM, and no passphrase"))?;
    match CertifiedKey::from_der(certificates, private, &provider()) {
        Ok(identity) => Ok(Some(identity.into())),
        Err(rustls::Error::InconsistentKeys(_)) => Err(key.is_not(&format!("the key of {chain}"))),
        Err(error) => Err(chain.fault(format!("cannot use {chain} with its key: {error}"))),
    }
}

/// The certificates of `proxy_ssl_trusted_certificate`.
#[derive(Clone)]
pub(crate) struct Trust {
    pub(crate) roots: Arc<[WrappedX509]>,
    /// Keeps a connection that was checked against other roots from being reused.
    pub(crate) key: u64,
}

impl Trust {
    pub(super) fn read(word: &Word, inputs: &mut Inputs) -> Result<Trust> {
        let all = certificates(word, inputs)?;
        // Pingora panics on one that it cannot parse.
        let is_usable = |root: &CertificateDer<'_>| {
            RootCertStore::empty().add(root.clone()).is_ok() && get_organization_serial_bytes(root).is_ok()
        };
        if !all.iter().all(is_usable) {
            return Err(word.fault(format!("{word} has a certificate that cannot be read")));
        }
        let key = all.iter().fold(1_u64, |key, root| key.rotate_left(7) ^ rapidhash::v3::rapidhash_v3(root));
        Ok(Trust { roots: all.iter().map(|root| WrappedX509::new(root.to_vec(), parse_x509)).collect(), key })
    }
}
