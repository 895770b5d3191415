//! Apache's form of MD5-crypt, which is the default format of `htpasswd`. The system's `crypt` lacks this form.

use openssl::hash::{DigestBytes, MessageDigest};

/// The start of every hash in this format.
pub(super) const PREFIX: &str = "$apr1$";

const MAX_SALT_BYTES: usize = 8;
const ROUNDS: usize = 1000;

/// The characters with which a digest is written, each of which stands for six bits.
const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The positions of a digest's bytes, in the groups and the order in which they are written.
const GROUPS: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];

/// Hashes `password` with the salt of `setting`, which is `$apr1$SALT` and may go on with `$DIGEST`. Returns
/// `None` if `setting` has another format, or if OpenSSL is configured to refuse MD5.
pub(super) fn crypt(password: &[u8], setting: &str) -> Option<Vec<u8>> {
    let salt = setting.strip_prefix(PREFIX)?.split('$').next()?.as_bytes();
    let salt = &salt[..salt.len().min(MAX_SALT_BYTES)];

    let mut digest = first_digest(password, salt)?;
    for round in 0..ROUNDS {
        let (first, last) = if round % 2 == 0 { (&digest[..], password) } else { (password, &digest[..]) };
        let middle_salt: &[u8] = if round % 3 == 0 { b"" } else { salt };
        let middle_password: &[u8] = if round % 7 == 0 { b"" } else { password };
        digest = md5(&[first, middle_salt, middle_password, last].concat())?;
    }

    let mut hash = [PREFIX.as_bytes(), salt, b"$"].concat();
    append_digest(&mut hash, &digest);
    Some(hash)
}

/// Returns the digest from which the rounds start.
fn first_digest(password: &[u8], salt: &[u8]) -> Option<DigestBytes> {
    let filler = md5(&[password, salt, password].concat())?;
    let mut input = [password, PREFIX.as_bytes(), salt].concat();
    input.extend(filler.iter().cycle().take(password.len()));
    // Each bit of the password's length adds one byte, starting with the lowest bit.
    let mut bits = password.len();
    while bits > 0 {
        input.push(if bits % 2 == 1 { 0 } else { password[0] });
        bits /= 2;
    }
    md5(&input)
}

/// Writes each group of bytes as one number, with the lowest six bits first.
fn append_digest(hash: &mut Vec<u8>, digest: &[u8]) {
    for group in GROUPS {
        let mut number = 0;
        for &position in group {
            number = (number << 8) | usize::from(digest[position]);
        }
        for _ in 0..(group.len() * 8).div_ceil(6) {
            hash.push(ALPHABET[number % 64]);
            number /= 64;
        }
    }
}

fn md5(input: &[u8]) -> Option<DigestBytes> {
    openssl::hash::hash(MessageDigest::md5(), input).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_those_of_openssl_passwd() {
        let cases = [
            ("", "$apr1$a$lsAcX0kKaMIVmrCtUuk5b0"),
            ("sixteen bytes !!", "$apr1$12345678$N1fndmsPoUw4e9nxeb520/"),
            ("a pass phrase of more than two digests, with é", "$apr1$./Az$4KWmpcZYJYPSPew1JzVUL/"),
        ];
        for (password, hash) in cases {
            assert_eq!(crypt(password.as_bytes(), hash).unwrap(), hash.as_bytes(), "{password}");
        }
    }
}
