//! Reading a JSON Web Key Set (JWKS), which RFC 7517 defines.

use std::ops::RangeInclusive;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::pkey::{Id, PKey};
use openssl::rsa::Rsa;
use serde::Deserialize;
use serde_json::Value;

use super::signature::{Curve, KeyMaterial};

/// The lengths of the RSA moduli that are accepted. RFC 7518 sets the least.
const RSA_MODULUS_BYTES: RangeInclusive<i32> = 256..=1024;
/// The shortest secret that RFC 7518 allows for any algorithm.
const MIN_SECRET_BYTES: usize = 32;

/// Why a file's text is of no use as a key set. The messages quote none of the text, which may hold secrets.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum KeySetError {
    #[error("it is not a JSON Web Key Set, such as {{\"keys\":[...]}}; see line {line}, column {column}")]
    Malformed { line: usize, column: usize },
    #[error(
        "it has no usable key for signatures: a secret, an RSA key of 2,048 to 8,192 bits, or a key on P-256, \
        P-384, P-521, Ed25519 or Ed448, with its values in unpadded base64url"
    )]
    NoUsableKey,
}

/// The keys of one file that can verify signatures.
pub(super) struct KeySet(Vec<Key>);

pub(super) struct Key {
    id: Option<String>,
    /// The only algorithm that the key may be used with, if the file names one.
    algorithm: Option<String>,
    pub(super) material: KeyMaterial,
}

/// A key set as it is written. Each key is parsed by itself, so that a malformed one does not spoil the others.
#[derive(Deserialize)]
struct JwkSet {
    keys: Vec<Value>,
}

/// A key as it is written.
#[derive(Deserialize)]
struct Jwk {
    kid: Option<String>,
    alg: Option<String>,
    #[serde(rename = "use")]
    purpose: Option<String>,
    key_ops: Option<Vec<String>>,
    #[serde(flatten)]
    parameters: Parameters,
}

/// The members that each type of key has. All but `crv` are in base64url.
#[derive(Deserialize)]
#[serde(tag = "kty")]
enum Parameters {
    #[serde(rename = "oct")]
    Secret { k: String },
    #[serde(rename = "RSA")]
    Rsa { n: String, e: String },
    #[serde(rename = "EC")]
    Ecdsa { crv: String, x: String, y: String },
    #[serde(rename = "OKP")]
    EdDsa { crv: String, x: String },
}

impl KeySet {
    /// Parses a file's text. As RFC 7517 advises, the keys that cannot be used are left out.
    pub(super) fn parse(text: &str) -> Result<KeySet, KeySetError> {
        let set: JwkSet = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| KeySetError::Malformed { line: error.line(), column: error.column() })?;
        let keys: Vec<Key> = set.keys.into_iter().filter_map(Key::for_signatures).collect();
        if keys.is_empty() {
            return Err(KeySetError::NoUsableKey);
        }
        Ok(KeySet(keys))
    }

    /// Returns the keys that may be tried for a token whose header has this `kid` and this `alg`.
    pub(super) fn candidates(&self, id: Option<&str>, algorithm: &str) -> impl Iterator<Item = &Key> {
        self.0.iter().filter(move |key| {
            let ids_agree = key.id.is_none() || id.is_none() || key.id.as_deref() == id;
            ids_agree && key.algorithm.as_deref().is_none_or(|allowed| allowed == algorithm)
        })
    }

    /// Returns whether a secret is so short that it might be guessed from a token that it has signed.
    pub(super) fn has_short_secret(&self) -> bool {
        self.0.iter().any(|key| match &key.material {
            KeyMaterial::Secret(secret) => secret.len() < MIN_SECRET_BYTES,
            _ => false,
        })
    }
}

impl Key {
    /// Returns `None` if the key is malformed, is of an unknown kind, or is not meant for signatures.
    fn for_signatures(json: Value) -> Option<Key> {
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let is_for_signatures = jwk.purpose.is_none_or(|purpose| purpose == "sig");
        let may_verify = jwk.key_ops.is_none_or(|allowed| allowed.iter().any(|name| name == "verify"));
        if !is_for_signatures || !may_verify {
            return None;
        }
        let material = match &jwk.parameters {
            Parameters::Secret { k } => KeyMaterial::Secret(decode(k).filter(|secret| !secret.is_empty())?),
            Parameters::Rsa { n, e } => rsa_key(decode_number(n)?, decode_number(e)?)?,
            Parameters::Ecdsa { crv, x, y } => ecdsa_key(crv, &decode_number(x)?, &decode_number(y)?)?,
            Parameters::EdDsa { crv, x } => eddsa_key(crv, &decode(x)?)?,
        };
        Some(Key { id: jwk.kid, algorithm: jwk.alg, material })
    }
}

fn rsa_key(modulus: BigNum, exponent: BigNum) -> Option<KeyMaterial> {
    // With an exponent of 1, anyone could make a signature.
    if !RSA_MODULUS_BYTES.contains(&modulus.num_bytes()) || exponent.num_bits() < 2 {
        return None;
    }
    let key = Rsa::from_public_components(modulus, exponent).and_then(PKey::from_rsa);
    key.ok().map(KeyMaterial::Rsa)
}

fn ecdsa_key(curve_name: &str, x: &BigNum, y: &BigNum) -> Option<KeyMaterial> {
    let curve = match curve_name {
        "P-256" => Curve::P256,
        "P-384" => Curve::P384,
        "P-521" => Curve::P521,
        _ => return None,
    };
    let group = EcGroup::from_curve_name(curve.id).ok()?;
    // This fails if the point is not on the curve.
    let key = EcKey::from_public_key_affine_coordinates(&group, x, y).and_then(PKey::from_ec_key);
    Some(KeyMaterial::Ecdsa(curve, key.ok()?))
}

fn eddsa_key(curve_name: &str, point: &[u8]) -> Option<KeyMaterial> {
    let curve = match curve_name {
        "Ed25519" => Id::ED25519,
        "Ed448" => Id::ED448,
        _ => return None,
    };
    PKey::public_key_from_raw_bytes(point, curve).ok().map(KeyMaterial::EdDsa)
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()
}

fn decode_number(text: &str) -> Option<BigNum> {
    BigNum::from_slice(&decode(text)?).ok()
}
