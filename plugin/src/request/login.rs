//! Checking the passwords of HTTP Basic authentication, whose hashes are slow by design.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

/// The most right passwords that a [`PasswordChecker`] remembers.
const MAX_REMEMBERED: usize = 16_384;

/// The two parts of the decoded `NAME:PASSWORD` of an `Authorization` header.
pub struct Login<'a> {
    /// The user's name.
    pub name: &'a [u8],
    /// The password, which may have colons.
    pub password: &'a [u8],
}

impl Login<'_> {
    /// Splits `login` at its first colon. Returns `None` if it has no colon.
    pub fn parse(login: &[u8]) -> Option<Login<'_>> {
        let colon = memchr::memchr(b':', login)?;
        Some(Login { name: &login[..colon], password: &login[colon + 1..] })
    }
}

/// Computes password hashes on a thread of their own, and remembers the logins that were right. A client
/// that repeats its login with every request then pays for the hash only once.
pub struct PasswordChecker {
    /// The fingerprints of the logins that were right. No password stays in memory.
    remembered: Arc<Mutex<HashSet<Fingerprint>>>,
    /// Lets only one hash run at a time, so that guessing passwords can occupy one core at most.
    permit: Arc<Semaphore>,
}

type Fingerprint = [u8; 32];

impl Default for PasswordChecker {
    fn default() -> PasswordChecker {
        PasswordChecker { remembered: Arc::default(), permit: Arc::new(Semaphore::new(1)) }
    }
}

impl PasswordChecker {
    /// Returns whether `login` has the password from which `hash` was made. `verify` is given the password
    /// and the hash, and may block.
    pub async fn check(&self, login: &Login<'_>, hash: &str, verify: fn(&[u8], &str) -> bool) -> bool {
        let fingerprint = fingerprint(login, hash);
        if self.remembered.lock().contains(&fingerprint) {
            return true;
        }

        // Acquiring fails only if the semaphore is closed, which it never is.
        let permit = self.permit.clone().acquire_owned().await;
        // Another request may have verified the same login while this one waited.
        if self.remembered.lock().contains(&fingerprint) {
            return true;
        }

        // The task runs to its end even if the client leaves and this future is dropped. So it is the task that
        // holds the permit, and that remembers the login for the client's next try.
        let remembered = self.remembered.clone();
        let password = login.password.to_vec();
        let hash = hash.to_owned();
        let verification = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let is_right = verify(&password, &hash);
            if is_right {
                let mut remembered = remembered.lock();
                if remembered.len() == MAX_REMEMBERED {
                    remembered.clear();
                }
                remembered.insert(fingerprint);
            }
            is_right
        });
        // If the task panicked or was cancelled, the login is refused.
        verification.await.unwrap_or(false)
    }
}

/// The fingerprint covers the hash too, so a login that was right is checked again once its hash has changed.
fn fingerprint(login: &Login<'_>, hash: &str) -> Fingerprint {
    let mut digest = Sha256::new();
    for part in [login.name, login.password, hash.as_bytes()] {
        digest.update(part.len().to_le_bytes());
        digest.update(part);
    }
    digest.finalize().into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_check_keeps_its_permit_after_its_client_has_left() {
        let checker = PasswordChecker::default();
        let login = Login::parse(b"alice:secret").unwrap();

        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().max_blocking_threads(1).build().unwrap().block_on(async {
            // This occupies the only blocking thread, so that the check cannot finish before the test says so.
            let (release, released) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || released.recv());

            let check = checker.check(&login, "hash", |_, _| true);
            tokio::time::timeout(Duration::ZERO, check).await.unwrap_err();
            assert_eq!(checker.permit.available_permits(), 0);

            drop(release);
            drop(checker.permit.acquire().await.unwrap());
            assert!(checker.check(&login, "hash", |_, _| false).await);
            assert!(!checker.check(&login, "new hash", |_, _| false).await);
        });
    }
}
