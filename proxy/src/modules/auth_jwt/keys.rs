//! A JSON Web Key Set (JWKS), and verifying a token with the keys in such sets.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{
    AlgorithmParameters, EllipticCurve, Jwk, JwkSet, KeyAlgorithm, KeyOperations, PublicKeyUse,
};
use jsonwebtoken::{DecodingKey, DecodingKeyKind, Header, Validation};
use serde_json::{Map, Value};
use shmeter_pingora::request::token::VerifiedToken;

use super::signature::{install_provider, without_leading_zeros};

/// The lengths in bytes of the RSA moduli that can be verified, which have 2,048 to 8,192 bits.
const RSA_MODULUS_BYTES: RangeInclusive<usize> = 256..=1024;

/// Why a file's text is of no use as a key set. The messages quote none of the text, which may hold secrets.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum KeySetError {
    #[error("it is not a JSON Web Key Set, such as {{\"keys\":[...]}}; see line {line}, column {column}")]
    Malformed { line: usize, column: usize },
    #[error(
        "it has no usable key for signatures: a secret, an RSA key of 2,048 to 8,192 bits, or a key on P-256, \
        P-384 or Ed25519, with its values in unpadded base64url"
    )]
    NoUsableKey,
}

/// Why a token is refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum TokenError {
    #[error("it is malformed, or is not signed with a supported algorithm")]
    Malformed,
    #[error("no key has its \"kid\" and its algorithm")]
    NoKey,
    #[error("its signature is wrong")]
    WrongSignature,
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    Premature,
}

/// The keys of one file that can verify signatures.
pub(super) struct KeySet(Vec<Key>);

struct Key {
    id: Option<String>,
    /// The only algorithm that the key may be used with, if the file names one.
    algorithm: Option<KeyAlgorithm>,
    material: DecodingKey,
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
}

impl Key {
    fn for_signatures(jwk: Jwk) -> Option<Key> {
        let material = DecodingKey::from_jwk(&jwk).ok()?;
        let is_supported = match (&jwk.algorithm, material.kind()) {
            (AlgorithmParameters::EllipticCurve(key), _) => {
                matches!(key.curve, EllipticCurve::P256 | EllipticCurve::P384)
            }
            (_, DecodingKeyKind::RsaModulusExponent { n, .. }) => {
                RSA_MODULUS_BYTES.contains(&without_leading_zeros(n).len())
            }
            _ => true,
        };
        let common = jwk.common;
        let is_for_signatures =
            common.public_key_use.is_none_or(|purpose| purpose == PublicKeyUse::Signature);
        let may_verify = common.key_operations.is_none_or(|allowed| allowed.contains(&KeyOperations::Verify));
        let key = Key { id: common.key_id, algorithm: common.key_algorithm, material };
        (is_supported && is_for_signatures && may_verify).then_some(key)
    }

    /// Returns whether a token with `header` may have been signed with this key.
    fn suits(&self, header: &Header) -> bool {
        let ids_agree = self.id.is_none() || header.kid.is_none() || self.id == header.kid;
        let allows_algorithm = self.algorithm.is_none_or(|algorithm| algorithm == header.alg.into());
        ids_agree && allows_algorithm && self.material.family() == header.alg.family()
    }
}

/// Checks the signature of `token` against `sets`, and its `exp` and `nbf` if it has them. `leeway` is how
/// wrong the issuer's clock may be.
pub(super) fn verify(
    token: &[u8],
    sets: &[Arc<KeySet>],
    leeway: Duration,
) -> Result<VerifiedToken, TokenError> {
    install_provider();
    let header = jsonwebtoken::decode_header(token).map_err(|_| TokenError::Malformed)?;
    let mut validation = Validation::new(header.alg);
    validation.required_spec_claims.clear();
    validation.leeway = leeway.as_secs();
    validation.validate_nbf = true;
    // As in nginx, a conf checks the audience with `auth_jwt_require`.
    validation.validate_aud = false;

    let mut failure = TokenError::NoKey;
    for key in sets.iter().flat_map(|set| &set.0).filter(|key| key.suits(&header)) {
        let error = match jsonwebtoken::decode::<Map<String, Value>>(token, &key.material, &validation) {
            Ok(decoded) => {
                let header = serde_json::to_value(decoded.header).map_err(|_| TokenError::Malformed)?;
                return Ok(VerifiedToken { header, claims: Value::Object(decoded.claims) });
            }
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::InvalidSignature => failure = TokenError::WrongSignature,
            ErrorKind::ExpiredSignature => return Err(TokenError::Expired),
            ErrorKind::ImmatureSignature => return Err(TokenError::Premature),
            _ => return Err(TokenError::Malformed),
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    use serde_json::json;

    use super::super::fuzzing::{self, SECRET};
    use super::*;

    fn encode(bytes: impl AsRef<[u8]>) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    fn sign(header: Value, claims: Value) -> String {
        fuzzing::sign(header.to_string().as_bytes(), claims.to_string().as_bytes())
    }

    fn key_set(keys: Value) -> Result<KeySet, KeySetError> {
        KeySet::parse(&json!({ "keys": keys }).to_string())
    }

    fn check(token: &str, keys: Value) -> Result<(), TokenError> {
        verify(token.as_bytes(), &[Arc::new(key_set(keys).unwrap())], Duration::from_secs(100)).map(drop)
    }

    fn own_key() -> Value {
        json!([{ "kty": "oct", "k": encode(SECRET) }])
    }

    #[test]
    fn the_times_of_a_token_are_checked_with_the_leeway() {
        let now = jsonwebtoken::get_current_timestamp();
        for (claims, expected) in [
            (json!({}), Ok(())),
            (json!({ "exp": now - 10, "nbf": now + 10 }), Ok(())),
            (json!({ "exp": now - 1000 }), Err(TokenError::Expired)),
            (json!({ "nbf": now + 1000 }), Err(TokenError::Premature)),
            (json!({ "exp": "never" }), Err(TokenError::Malformed)),
            (json!({ "exp": -1 }), Err(TokenError::Malformed)),
            (json!({ "sub": 7, "aud": ["a", "b"] }), Ok(())),
            (json!([1]), Err(TokenError::Malformed)),
        ] {
            assert_eq!(
                check(&sign(json!({ "alg": "HS256" }), claims.clone()), own_key()),
                expected,
                "{claims}"
            );
        }
    }

    #[test]
    fn a_key_verifies_only_tokens_with_its_id_its_algorithm_and_its_kind() {
        let token = sign(json!({ "alg": "HS256", "kid": "one" }), json!({}));
        let secret = encode(SECRET);
        for (keys, expected) in [
            (json!([{ "kty": "oct", "k": secret, "kid": "one", "alg": "HS256" }]), Ok(())),
            (json!([{ "kty": "oct", "k": "b3RoZXI" }, { "kty": "oct", "k": secret }]), Ok(())),
            (json!([{ "kty": "oct", "k": "b3RoZXI" }]), Err(TokenError::WrongSignature)),
            (json!([{ "kty": "oct", "k": secret, "kid": "two" }]), Err(TokenError::NoKey)),
            (json!([{ "kty": "oct", "k": secret, "alg": "HS512" }]), Err(TokenError::NoKey)),
            (json!([{ "kty": "OKP", "crv": "Ed25519", "x": secret }]), Err(TokenError::NoKey)),
        ] {
            assert_eq!(check(&token, keys.clone()), expected, "{keys}");
        }
    }

    #[test]
    fn an_unsigned_token_and_one_with_an_unknown_critical_header_are_refused() {
        let unsigned = format!("{}.{}.", encode(r#"{"alg":"none"}"#), encode("{}"));
        assert_eq!(check(&unsigned, own_key()), Err(TokenError::Malformed));
        let critical = sign(json!({ "alg": "HS256", "crit": ["new"], "new": 1 }), json!({}));
        assert_eq!(check(&critical, own_key()), Err(TokenError::Malformed));
    }

    #[test]
    fn no_change_to_one_byte_of_a_token_leaves_it_valid() {
        let token = sign(json!({ "alg": "HS256" }), json!({ "sub": "ann" })).into_bytes();
        let sets = [Arc::new(key_set(own_key()).unwrap())];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut changed = token.clone();
            changed[random.usize(..token.len())] ^= random.u8(1..);
            assert!(verify(&changed, &sets, Duration::ZERO).is_err(), "{}", changed.escape_ascii());
        }
    }

    #[test]
    fn a_set_needs_a_key_that_can_verify() {
        for key in [
            json!({ "kty": "oct", "k": "" }),
            json!({ "kty": "oct", "k": "b3RoZXI", "use": "enc" }),
            json!({ "kty": "oct", "k": "b3RoZXI", "key_ops": ["encrypt"] }),
            json!({ "kty": "RSA", "n": encode([255; 128]), "e": "AQAB" }),
            json!({ "kty": "EC", "crv": "P-521", "x": "AA", "y": "AA" }),
            json!({ "kty": "new" }),
        ] {
            assert_eq!(key_set(json!([key])).err(), Some(KeySetError::NoUsableKey), "{key}");
            assert!(key_set(json!([key, own_key()[0]])).is_ok(), "{key}");
        }
        assert!(KeySet::parse(&format!("\u{feff}{{\r\n\"keys\": {}}}\r\n", own_key())).is_ok());
    }
}
