//! The directives with which a server asks for clients' certificates, and checks them.
//!
//! As in nginx, a handshake succeeds whatever the client presents. Its verdict is acted on for each request,
//! so that the client gets an HTTP error that `error_page` can replace.

use std::sync::Arc;

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::sha::Sha256;
use openssl::ssl::{SslContextBuilder, SslRef, SslVerifyMode};
use openssl::x509::X509;
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Result, Word, values};

use super::pem::{RevocationLists, read_certificates};

/// The largest depth of verification, which is far beyond any real chain of certificates.
const MAX_DEPTH: u32 = 1000;

/// The argument of `ssl_verify_client`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum VerifyClient {
    #[default]
    Off,
    On,
    Optional,
    /// Like `Optional`, and a certificate from an unknown authority is let through.
    OptionalNoCa,
}

/// How one server checks clients' certificates.
#[derive(Clone)]
pub(super) struct Verification {
    pub(super) mode: VerifyClient,
    /// The most intermediate certificates that a client's chain may have.
    depth: i32,
    /// `ssl_client_certificate`: the authorities that are trusted, and are named to the client.
    announced: Arc<[X509]>,
    /// `ssl_trusted_certificate`: the authorities that are trusted without being named.
    unannounced: Arc<[X509]>,
    revoked: Option<RevocationLists>,
}

impl Default for Verification {
    fn default() -> Verification {
        Verification {
            mode: VerifyClient::Off,
            depth: 1,
            announced: Arc::default(),
            unannounced: Arc::default(),
            revoked: None,
        }
    }
}

impl Verification {
    pub(super) fn merge(&mut self, block: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<()> {
        block.merge_value("ssl_verify_client", &mut self.mode, parse_mode)?;
        block.merge_value("ssl_verify_depth", &mut self.depth, parse_depth)?;
        block.merge_value("ssl_client_certificate", &mut self.announced, |file| {
            read_certificates(file, snapshot).map(Arc::from)
        })?;
        block.merge_value("ssl_trusted_certificate", &mut self.unannounced, |file| {
            read_certificates(file, snapshot).map(Arc::from)
        })?;
        block
            .merge_value("ssl_crl", &mut self.revoked, |file| RevocationLists::read(file, snapshot).map(Some))
    }

    /// Returns whether certificates have to come from a trusted authority, though there is none.
    pub(super) fn lacks_authorities(&self) -> bool {
        matches!(self.mode, VerifyClient::On | VerifyClient::Optional)
            && self.announced.is_empty()
            && self.unannounced.is_empty()
    }

    /// Gives a context the authorities and their revocation lists.
    pub(super) fn apply_to_context(&self, builder: &mut SslContextBuilder) -> Result<(), ErrorStack> {
        for authority in self.announced.iter() {
            builder.add_client_ca(authority)?;
        }
        for authority in self.announced.iter().chain(self.unannounced.iter()) {
            builder.cert_store_mut().add_cert(authority.clone())?;
        }
        match &self.revoked {
            Some(lists) => lists.apply_to(builder),
            None => Ok(()),
        }
    }

    /// Makes a handshake ask for a certificate, if the server wants one.
    pub(super) fn apply_to_connection(&self, ssl: &mut SslRef) {
        if self.mode != VerifyClient::Off {
            ssl.set_verify_callback(SslVerifyMode::PEER, |_has_passed, _check| true);
            ssl.param_mut().set_depth(self.depth);
        }
    }

    /// Returns a hash of all that decides a handshake's verdict on a client.
    pub(super) fn fingerprint(&self) -> Result<[u8; 32], ErrorStack> {
        if self.mode == VerifyClient::Off {
            return Ok([0; 32]);
        }
        let mut hash = Sha256::new();
        hash.update(&self.depth.to_be_bytes());
        hash.update(&self.revoked.as_ref().map_or([0; 32], |lists| lists.fingerprint));
        for authority in self.announced.iter().chain(self.unannounced.iter()) {
            hash.update(&authority.digest(MessageDigest::sha256())?);
        }
        Ok(hash.finish())
    }
}

/// Parses the argument of `ssl_verify_depth` or `proxy_ssl_verify_depth`.
pub(crate) fn parse_depth(word: &Word) -> Result<i32> {
    values::integer(word, 0..=MAX_DEPTH).map(u32::cast_signed)
}

fn parse_mode(word: &Word) -> Result<VerifyClient> {
    match word.text().to_ascii_lowercase().as_str() {
        "off" => Ok(VerifyClient::Off),
        "on" => Ok(VerifyClient::On),
        "optional" => Ok(VerifyClient::Optional),
        "optional_no_ca" => Ok(VerifyClient::OptionalNoCa),
        _ => Err(word.expected("on, off, optional or optional_no_ca")),
    }
}
