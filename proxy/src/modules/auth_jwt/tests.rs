//! Tests of reading key sets and of verifying tokens. The end-to-end tests try each algorithm.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::fuzzing::{self, SECRET};
use super::keys::{KeySet, KeySetError};
use super::token::{TokenError, verify};

/// The time at which [`check`] verifies tokens, in seconds since 1970. Its leeway is 100 seconds.
const NOW: u64 = 5000;

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn sign(header: Value, claims: Value) -> String {
    fuzzing::sign(header.to_string().as_bytes(), claims.to_string().as_bytes())
}

fn key_set(keys: Value) -> Result<KeySet, KeySetError> {
    KeySet::parse(&json!({ "keys": keys }).to_string())
}

fn check(token: impl AsRef<[u8]>, keys: Value) -> Result<(), TokenError> {
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(NOW);
    verify(token.as_ref(), &[Arc::new(key_set(keys).unwrap())], now, Duration::from_secs(100)).map(drop)
}

fn own_key() -> Value {
    json!([{ "kty": "oct", "k": encode(SECRET) }])
}

#[test]
fn a_token_is_valid_from_its_nbf_until_just_before_its_exp_with_the_leeway() {
    for (claims, expected) in [
        (json!({}), Ok(())),
        (json!({ "exp": 4900.25, "nbf": NOW + 100 }), Ok(())),
        (json!({ "exp": NOW - 100 }), Err(TokenError::Expired)),
        (json!({ "exp": -1 }), Err(TokenError::Expired)),
        (json!({ "nbf": 5100.25 }), Err(TokenError::Premature)),
        (json!({ "exp": "never" }), Err(TokenError::Malformed)),
        (json!({ "exp": null }), Err(TokenError::Malformed)),
        (json!({ "nbf": "0" }), Err(TokenError::Malformed)),
        (json!({ "sub": 7, "aud": ["a", "b"] }), Ok(())),
        (json!([1]), Err(TokenError::Malformed)),
    ] {
        assert_eq!(check(sign(json!({ "alg": "HS256" }), claims.clone()), own_key()), expected, "{claims}");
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
fn a_token_needs_three_parts_a_known_algorithm_and_no_critical_extension() {
    let valid = sign(json!({ "alg": "HS256" }), json!({}));
    for token in [
        format!("{}.{}.", encode(r#"{"alg":"none"}"#), encode("{}")),
        format!("{valid}="),
        format!("{valid}."),
        format!(".{valid}"),
        sign(json!({}), json!({})),
        sign(json!({ "alg": "hs256" }), json!({})),
        sign(json!({ "alg": "HS256", "kid": 1 }), json!({})),
        sign(json!({ "alg": "HS256", "crit": ["new"], "new": 1 }), json!({})),
        sign(json!({ "alg": "HS256", "crit": ["b64"], "b64": false }), json!({})),
    ] {
        assert_eq!(check(&token, own_key()), Err(TokenError::Malformed), "{token}");
    }
}

#[test]
fn no_change_to_one_byte_of_a_token_leaves_it_valid() {
    let token = sign(json!({ "alg": "HS256" }), json!({ "sub": "ann" })).into_bytes();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut changed = token.clone();
        changed[random.usize(..token.len())] ^= random.u8(1..);
        assert!(check(&changed, own_key()).is_err(), "{}", changed.escape_ascii());
    }
}

#[test]
fn a_set_needs_one_key_that_can_verify_and_its_other_keys_are_left_out() {
    for key in [
        json!({ "kty": "oct", "k": "" }),
        json!({ "kty": "oct", "k": "b3RoZXI", "use": "enc" }),
        json!({ "kty": "oct", "k": "b3RoZXI", "key_ops": ["encrypt"] }),
        json!({ "kty": "oct", "k": "b3RoZXI", "kid": 1 }),
        json!({ "kty": "RSA", "n": encode([255; 128]), "e": "AQAB" }),
        json!({ "kty": "RSA", "n": encode([255; 256]), "e": "AQ" }),
        json!({ "kty": "EC", "crv": "P-521", "x": "AA", "y": "AA" }),
        json!({ "kty": "OKP", "crv": "X25519", "x": encode(SECRET) }),
        json!({ "kty": "new" }),
        json!(null),
    ] {
        assert_eq!(key_set(json!([key])).err(), Some(KeySetError::NoUsableKey), "{key}");
        assert!(key_set(json!([key, own_key()[0]])).is_ok(), "{key}");
    }
    assert!(KeySet::parse(&format!("\u{feff}{{\r\n\"keys\": {}}}\r\n", own_key())).is_ok());
}

#[test]
fn a_secret_of_under_32_bytes_is_short() {
    assert!(!key_set(own_key()).unwrap().has_short_secret());
    assert!(key_set(json!([{ "kty": "oct", "k": encode(&SECRET[1..]) }])).unwrap().has_short_secret());
}
