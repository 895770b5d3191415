//! Verifying a token: its form and its signature by RFC 7515, and its times by RFC 7519.
//!
//! A token is three parts in base64url, with dots between them: a header, the claims, and a signature of the first
//! two parts. Until that signature has been checked, only the header is read, and only to choose among the keys.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value};
use shmeter_pingora::request::token::VerifiedToken;

use super::keys::KeySet;
use super::signature::Algorithm;

type Object = Map<String, Value>;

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

/// Checks the signature of `token` against `sets`, and its `exp` and `nbf` against `now` if it has them. `leeway`
/// is how wrong the issuer's clock may be.
pub(super) fn verify(
    token: &[u8],
    sets: &[Arc<KeySet>],
    now: SystemTime,
    leeway: Duration,
) -> Result<VerifiedToken, TokenError> {
    let (message, signature) = split_last_part(token)?;
    let (header, claims) = split_last_part(message)?;
    let header = decode_object(header)?;
    check_signature(&header, message, &decode(signature)?, sets)?;

    let claims = decode_object(claims)?;
    check_times(&claims, now, leeway)?;
    Ok(VerifiedToken { header: header.into(), claims: claims.into() })
}

fn check_signature(
    header: &Object,
    message: &[u8],
    signature: &[u8],
    sets: &[Arc<KeySet>],
) -> Result<(), TokenError> {
    // `crit` lists extensions that a recipient must understand, and none is supported here.
    if header.contains_key("crit") {
        return Err(TokenError::Malformed);
    }
    let key_id = optional_member(header, "kid", Value::as_str)?;
    let algorithm_name = optional_member(header, "alg", Value::as_str)?.ok_or(TokenError::Malformed)?;
    let algorithm = Algorithm::from_name(algorithm_name).ok_or(TokenError::Malformed)?;

    let mut failure = TokenError::NoKey;
    for key in sets.iter().flat_map(|set| set.candidates(key_id, algorithm_name)) {
        match key.material.verify(algorithm, message, signature) {
            Some(true) => return Ok(()),
            Some(false) => failure = TokenError::WrongSignature,
            None => {}
        }
    }
    Err(failure)
}

/// A token is valid from its `nbf` until just before its `exp`. Both are seconds since 1970, and may have fractions.
fn check_times(claims: &Object, now: SystemTime, leeway: Duration) -> Result<(), TokenError> {
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let leeway = leeway.as_secs_f64();
    if optional_member(claims, "exp", Value::as_f64)?.is_some_and(|end| now >= end + leeway) {
        return Err(TokenError::Expired);
    }
    if optional_member(claims, "nbf", Value::as_f64)?.is_some_and(|start| now < start - leeway) {
        return Err(TokenError::Premature);
    }
    Ok(())
}

/// Returns the member `name` if `object` has it. Fails if `convert` finds the member to be of the wrong type.
fn optional_member<'a, T>(
    object: &'a Object,
    name: &str,
    convert: fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, TokenError> {
    object.get(name).map(|value| convert(value).ok_or(TokenError::Malformed)).transpose()
}

/// Returns what is before the last dot, and what is after it.
fn split_last_part(text: &[u8]) -> Result<(&[u8], &[u8]), TokenError> {
    let dot = memchr::memrchr(b'.', text).ok_or(TokenError::Malformed)?;
    Ok((&text[..dot], &text[dot + 1..]))
}

fn decode(part: &[u8]) -> Result<Vec<u8>, TokenError> {
    BASE64_URL_SAFE_NO_PAD.decode(part).map_err(|_| TokenError::Malformed)
}

/// Of two members with one name, this takes the last, as the RFCs require of a parser that accepts both.
fn decode_object(part: &[u8]) -> Result<Object, TokenError> {
    serde_json::from_slice(&decode(part)?).map_err(|_| TokenError::Malformed)
}
