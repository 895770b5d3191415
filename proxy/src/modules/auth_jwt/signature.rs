//! The algorithms with which a token can be signed, and checking a signature with one key.
//!
//! RFC 7518 defines most of the algorithms, and RFC 8037 and RFC 9864 define those on Edwards curves. OpenSSL
//! verifies with public keys. `ring` verifies with secrets, because it needs no allocation to do so.

use openssl::bn::BigNum;
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Public};
use openssl::rsa::Padding;
use openssl::sign::{RsaPssSaltlen, Verifier};
use ring::hmac;

/// What the `alg` of a token's header stands for.
#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Hmac(hmac::Algorithm),
    Rsa(MessageDigest),
    RsaPss(MessageDigest),
    Ecdsa(Curve, MessageDigest),
    /// `None` leaves the choice of the curve to the key.
    EdDsa(Option<Id>),
}

impl Algorithm {
    /// Returns `None` for an unknown algorithm, and for `none`, which marks an unsigned token.
    pub(super) fn from_name(name: &str) -> Option<Algorithm> {
        Some(match name {
            "HS256" => Algorithm::Hmac(hmac::HMAC_SHA256),
            "HS384" => Algorithm::Hmac(hmac::HMAC_SHA384),
            "HS512" => Algorithm::Hmac(hmac::HMAC_SHA512),
            "RS256" => Algorithm::Rsa(MessageDigest::sha256()),
            "RS384" => Algorithm::Rsa(MessageDigest::sha384()),
            "RS512" => Algorithm::Rsa(MessageDigest::sha512()),
            "PS256" => Algorithm::RsaPss(MessageDigest::sha256()),
            "PS384" => Algorithm::RsaPss(MessageDigest::sha384()),
            "PS512" => Algorithm::RsaPss(MessageDigest::sha512()),
            "ES256" => Algorithm::Ecdsa(Curve::P256, MessageDigest::sha256()),
            "ES384" => Algorithm::Ecdsa(Curve::P384, MessageDigest::sha384()),
            "ES512" => Algorithm::Ecdsa(Curve::P521, MessageDigest::sha512()),
            "EdDSA" => Algorithm::EdDsa(None),
            "Ed25519" => Algorithm::EdDsa(Some(Id::ED25519)),
            "Ed448" => Algorithm::EdDsa(Some(Id::ED448)),
            _ => return None,
        })
    }
}

/// A curve for ECDSA.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Curve {
    pub(super) id: Nid,
    /// The length of each of the two numbers in a signature.
    number_bytes: usize,
}

impl Curve {
    pub(super) const P256: Curve = Curve { id: Nid::X9_62_PRIME256V1, number_bytes: 32 };
    pub(super) const P384: Curve = Curve { id: Nid::SECP384R1, number_bytes: 48 };
    pub(super) const P521: Curve = Curve { id: Nid::SECP521R1, number_bytes: 66 };
}

/// The secret or the public key with which signatures are checked.
pub(super) enum KeyMaterial {
    Secret(Vec<u8>),
    Rsa(PKey<Public>),
    Ecdsa(Curve, PKey<Public>),
    EdDsa(PKey<Public>),
}

impl KeyMaterial {
    /// Returns whether `signature` is this key's signature of `message`, or `None` if the key is not of the kind
    /// that `algorithm` needs. So a token cannot have a public key, which anyone may know, taken for a secret.
    pub(super) fn verify(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> Option<bool> {
        let outcome = match (self, algorithm) {
            (KeyMaterial::Secret(secret), Algorithm::Hmac(hash)) => {
                Ok(hmac::verify(&hmac::Key::new(hash, secret), message, signature).is_ok())
            }
            (KeyMaterial::Rsa(key), Algorithm::Rsa(hash)) => {
                Verifier::new(hash, key).and_then(|mut verifier| verifier.verify_oneshot(signature, message))
            }
            (KeyMaterial::Rsa(key), Algorithm::RsaPss(hash)) => verify_rsa_pss(key, hash, message, signature),
            (KeyMaterial::Ecdsa(curve, key), Algorithm::Ecdsa(needed, hash)) if *curve == needed => {
                verify_ecdsa(key, *curve, hash, message, signature)
            }
            (KeyMaterial::EdDsa(key), Algorithm::EdDsa(needed)) if needed.is_none_or(|id| id == key.id()) => {
                let verifier = Verifier::new_without_digest(key);
                verifier.and_then(|mut verifier| verifier.verify_oneshot(signature, message))
            }
            _ => return None,
        };
        // OpenSSL reports some wrong signatures as errors.
        Some(outcome.unwrap_or(false))
    }
}

fn verify_rsa_pss(
    key: &PKey<Public>,
    hash: MessageDigest,
    message: &[u8],
    signature: &[u8],
) -> Result<bool, ErrorStack> {
    let mut verifier = Verifier::new(hash, key)?;
    verifier.set_rsa_padding(Padding::PKCS1_PSS)?;
    verifier.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
    verifier.verify_oneshot(signature, message)
}

fn verify_ecdsa(
    key: &PKey<Public>,
    curve: Curve,
    hash: MessageDigest,
    message: &[u8],
    signature: &[u8],
) -> Result<bool, ErrorStack> {
    if signature.len() != 2 * curve.number_bytes {
        return Ok(false);
    }
    // A token has the two numbers side by side, and OpenSSL takes them in DER.
    let (r, s) = signature.split_at(curve.number_bytes);
    let numbers = EcdsaSig::from_private_components(BigNum::from_slice(r)?, BigNum::from_slice(s)?)?;
    Verifier::new(hash, key)?.verify_oneshot(&numbers.to_der()?, message)
}
