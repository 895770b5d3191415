//! What the fuzzer checks of the parsers of tokens and of key sets.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;

use super::keys::KeySet;
use super::token::verify;

pub(super) const SECRET: &[u8] = b"a secret of thirty-two bytes....";

/// Returns a token with this header and these claims, signed with [`SECRET`] by HS256.
pub(super) fn sign(header: &[u8], claims: &[u8]) -> String {
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET), message.as_bytes());
    format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

/// Reads `input` as a token, as a key set, and as two lines that are signed as a token's header and claims.
pub(crate) fn check(input: &[u8]) {
    let own_key = format!(r#"{{"keys":[{{"kty":"oct","k":"{}"}}]}}"#, BASE64_URL_SAFE_NO_PAD.encode(SECRET));
    let mut sets = vec![Arc::new(KeySet::parse(&own_key).expect("the key is valid"))];
    assert!(verify(input, &sets, SystemTime::now(), Duration::ZERO).is_err());

    sets.extend(KeySet::parse(&String::from_utf8_lossy(input)).map(Arc::new));
    let (header, claims) = input.split_at(memchr::memchr(b'\n', input).unwrap_or(0));
    if let Ok(token) = verify(sign(header, claims).as_bytes(), &sets, SystemTime::now(), Duration::ZERO) {
        assert_eq!(token.header["alg"], "HS256");
        assert!(token.claims.is_object());
    }
}
