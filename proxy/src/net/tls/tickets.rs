//! The keys that encrypt session tickets, which let a client skip the full handshake when it connects again.
//!
//! Any worker may get that next connection, so all of them need the same key. The master makes one random
//! secret, and its workers receive that with the conf. Each worker derives the key from the secret, from the
//! conf's certificates, and from how many *periods* have passed since the secret was made. So all workers change
//! their key at the same moment, without a message. A reload keeps the key unless it changes a certificate.
//!
//! A ticket of an earlier period cannot be decrypted, and its client does a full handshake.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkcs5::pbkdf2_hmac;
use openssl::sha::Sha256;
use shmeter_openssl::TicketKey;
use shmeter_pingora::config::tls::crypto_provider;
use shmeter_pingora::syntax::{ConfigSnapshot, Result, Span, TicketSecret};

use super::identity::Identity;

/// How long one key is used.
const PERIOD: Duration = Duration::from_secs(12 * 60 * 60);

/// The secret for each conf that this process loads from disk. `None` if the system gives no random bytes.
static OWN_SECRET: LazyLock<Option<TicketSecret>> = LazyLock::new(|| {
    let mut bytes = [0; 32];
    // This reads the system's generator. OpenSSL's own would start OpenSSL, even for a conf with no TLS.
    crypto_provider().secure_random.fill(&mut bytes).ok()?;
    Some(TicketSecret { bytes, created: SystemTime::now() })
});

/// The source of one conf's ticket keys. It holds a secret, so it does not implement `Debug`.
#[derive(Clone)]
pub(crate) struct TicketKeys {
    secret: TicketSecret,
    certificates_hash: [u8; 32],
}

impl TicketKeys {
    /// Returns the keys for a conf whose listeners have `identities`. The secret is recorded in `snapshot`, or
    /// taken from there in a worker.
    pub(crate) fn new<'a>(
        identities: impl IntoIterator<Item = &'a Identity>,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<TicketKeys> {
        let secret = snapshot.ticket_secret(|| OWN_SECRET.clone());
        let secret = secret.ok_or_else(|| Span::default().error("the system gives no random numbers"))?;
        let mut hash = Sha256::new();
        for fingerprint in identities.into_iter().flat_map(Identity::fingerprints) {
            hash.update(fingerprint);
        }
        Ok(TicketKeys { secret, certificates_hash: hash.finish() })
    }

    /// Returns the number of the period that `time` is in.
    pub(super) fn period_at(&self, time: SystemTime) -> u64 {
        let age = time.duration_since(self.secret.created).unwrap_or_default();
        age.as_secs() / PERIOD.as_secs()
    }

    /// Returns the key for `period`.
    pub(super) fn key(&self, period: u64) -> Result<TicketKey, ErrorStack> {
        let salt = [self.certificates_hash.as_slice(), &period.to_be_bytes()].concat();
        // The secret is random, so it needs no stretching.
        let iterations = 1;
        let mut key = [0; size_of::<TicketKey>()];
        pbkdf2_hmac(&self.secret.bytes, &salt, iterations, MessageDigest::sha256(), &mut key)?;
        Ok(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_after(keys: &TicketKeys, age: Duration) -> TicketKey {
        keys.key(keys.period_at(keys.secret.created + age)).unwrap()
    }

    #[test]
    fn the_key_changes_with_the_period_the_secret_and_the_certificates() {
        let keys = TicketKeys::new([], &mut ConfigSnapshot::from_bytes(b"")).unwrap();
        let first = key_after(&keys, Duration::ZERO);
        assert_eq!(key_after(&keys, PERIOD - Duration::from_secs(1)), first);
        assert_ne!(key_after(&keys, PERIOD), first);

        let mut other_secret = keys.clone();
        other_secret.secret.bytes[0] ^= 1;
        assert_ne!(key_after(&other_secret, Duration::ZERO), first);
        let other_certificates = TicketKeys { certificates_hash: [1; 32], ..keys };
        assert_ne!(key_after(&other_certificates, Duration::ZERO), first);
    }

    #[test]
    fn a_clock_that_is_set_back_gives_the_first_period() {
        let keys = TicketKeys::new([], &mut ConfigSnapshot::from_bytes(b"")).unwrap();
        assert_eq!(keys.period_at(SystemTime::UNIX_EPOCH), 0);
    }
}
