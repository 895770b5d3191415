//! The random id of a request, which is `$request_id`.

use std::io::Write;
use std::sync::OnceLock;

/// The length of an id. As in nginx, an id is 16 random bytes in hexadecimal.
const DIGITS: usize = 32;

/// An id that is made when it is first read, so a request that never reads its id pays nothing for it.
#[derive(Clone, Default)]
pub(super) struct RequestId(OnceLock<[u8; DIGITS]>);

impl RequestId {
    /// Returns the id, which is the same at every call.
    pub(super) fn as_str(&self) -> &str {
        // The digits are ASCII, so they are always valid UTF-8.
        std::str::from_utf8(self.0.get_or_init(random_digits)).unwrap_or_default()
    }
}

/// Uses the system's generator, because confs also use the id where it must not be guessable, such as in the
/// nonce of a `Content-Security-Policy`.
fn random_digits() -> [u8; DIGITS] {
    let mut bytes = [0; DIGITS / 2];
    if let Err(error) = getrandom::fill(&mut bytes) {
        log::error!("cannot make a request id: {error}");
    }
    let mut digits = [b'0'; DIGITS];
    // The text has exactly the buffer's length, so the write cannot fail.
    let _ = write!(&mut digits[..], "{:032x}", u128::from_ne_bytes(bytes));
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_32_hex_digits_that_stay_the_same_and_differ_from_other_ids() {
        let id = RequestId::default();
        let text = id.as_str().to_owned();
        assert_eq!(text.len(), 32);
        assert!(text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')), "{text}");
        assert_eq!(id.as_str(), text);
        assert_ne!(RequestId::default().as_str(), text);
    }
}
