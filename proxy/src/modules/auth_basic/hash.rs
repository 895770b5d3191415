//! The formats of the password hashes in an htpasswd file.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha1::{Digest, Sha1};
use subtle::ConstantTimeEq;

use super::apr1;

/// The longest password that is checked, as in the C library's `crypt`. The time that a SHA-crypt hash takes
/// grows with the password's length, which the client chooses.
const MAX_PASSWORD_BYTES: usize = 512;

const SHA1_BYTES: usize = 20;

/// Returns whether `hash` was made from `password`. This blocks for as long as the hash takes. A hash that is
/// malformed, or has an unknown format, matches no password. Every comparison takes constant time.
pub(super) fn verify(password: &[u8], hash: &str) -> bool {
    if password.len() > MAX_PASSWORD_BYTES {
        return false;
    }
    if let Some(plain) = hash.strip_prefix("{PLAIN}") {
        return password.ct_eq(plain.as_bytes()).into();
    }
    if let Some(encoded) = hash.strip_prefix("{SHA}").or_else(|| hash.strip_prefix("{SSHA}")) {
        return verify_sha1(password, encoded);
    }
    if hash.starts_with("$2") {
        return bcrypt::verify(password, hash).unwrap_or(false);
    }
    let computed = if hash.starts_with(apr1::PREFIX) {
        apr1::crypt(password, hash)
    } else {
        shmeter_crypt::crypt(password, hash)
    };
    computed.is_some_and(|computed| computed.ct_eq(hash.as_bytes()).into())
}

/// `encoded` is the Base64 of a SHA-1 digest and then the salt, of which `{SHA}` has none.
fn verify_sha1(password: &[u8], encoded: &str) -> bool {
    let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    let Some((expected, salt)) = decoded.split_at_checked(SHA1_BYTES) else {
        return false;
    };
    let digest = Sha1::new().chain_update(password).chain_update(salt).finalize();
    digest[..].ct_eq(expected).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hashes of `sesame`, made by OpenSSL and by the C library.
    const HASHES: &[&str] = &[
        "{PLAIN}sesame",
        "{SHA}CEo1Ae3vaEXy8eQZjsOiuBz1xrw=",
        "{SSHA}m0QM9DY6/tXXhoBKVmhTaXmvAjFwZXBwZXI=",
        "$apr1$pepper$Qir2YSgglrmFUqkpNxVLl1",
        "pe8PBXNhIou2g",
        "$1$pepper$t.OPEzCE.ZnqgX96.PdoT0",
        "$5$pepper$GAPv.aT8WIO8aG3l/jqvEUjdmz9MBcC3PWg7J2DzC42",
        "$6$rounds=1000$pepper$30Uy2dxdqIQPj0vedfe1a.yuEezzLNtKY917uyYol2fi71SpCn6fUhpOQYX/SSPNnwQC0N2IXWqRxrdEc1LAu0",
        "$2y$04$abcdefghijklmnopqrstuuinwY/tkBVrn3xrxQI/TgnMHhkvl85RW",
    ];

    #[test]
    fn each_format_matches_only_its_password() {
        for hash in HASHES {
            assert!(verify(b"sesame", hash), "{hash}");
            assert!(!verify(b"sesamE", hash), "{hash}");
            assert!(!verify(b"", hash), "{hash}");
        }
    }

    #[test]
    fn a_password_does_not_end_at_a_nul() {
        for hash in HASHES {
            assert!(!verify(b"sesame\0more", hash), "{hash}");
        }
    }

    #[test]
    fn a_hash_of_no_known_format_matches_nothing() {
        for hash in [
            "",
            "*",
            "*0",
            "*1",
            "!",
            "!pe8PBXNhIou2g",
            "pe",
            "sesame",
            "$1$",
            "$apr1$",
            "{SHA}",
            "{MD5}sesame",
        ] {
            assert!(!verify(b"sesame", hash), "{hash}");
            assert!(!verify(b"", hash), "{hash}");
        }
    }

    #[test]
    fn a_mangled_hash_admits_no_wrong_password_and_causes_no_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..400 {
            let mut hash: Vec<char> = random.choice(HASHES).unwrap().chars().collect();
            let position = random.usize(..hash.len());
            match random.choice(['$', '=', ' ', 'a', '~', 'é', '\0', '\n']).unwrap() {
                '\n' => hash.truncate(position),
                character => hash[position] = character,
            }
            assert!(!verify(b"wrong", &String::from_iter(hash)));
        }
    }
}
