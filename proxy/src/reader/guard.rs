//! Checking a request's credentials.

use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use parking_lot::Mutex;
use pingora::http::RequestHeader;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::Reply;
use crate::conf::credentials::Credentials;
use crate::net::target;

const REMEMBERED: usize = 64;

pub(super) struct Guard {
    credentials: &'static Credentials,
    /// Names and passwords that have been found right, since bcrypt is slow by design.
    proven: Mutex<Vec<Vec<u8>>>,
    /// Guesses take one core at most.
    hashing: Semaphore,
}

/// Takes as long whichever of `known` it is.
fn is_among(given: &[u8], known: &[impl AsRef<[u8]>]) -> bool {
    known.iter().fold(false, |found, each| found | bool::from(each.as_ref().ct_eq(given)))
}

impl Guard {
    pub(super) fn new(credentials: &'static Credentials) -> Guard {
        Guard { credentials, proven: Mutex::default(), hashing: Semaphore::new(1) }
    }

    /// `is_scrape` is for the one route that the API's own token does not take over.
    pub(super) async fn check(&self, request: &RequestHeader, is_scrape: bool) -> Result<(), Reply> {
        let (tokens, users) = match self.credentials {
            Credentials { api_tokens, .. } if !is_scrape && !api_tokens.is_empty() => (api_tokens, &[][..]),
            Credentials { tokens, users, .. } => (tokens, &users[..]),
        };
        if tokens.is_empty() && users.is_empty()
            || target::credentials(request, "Bearer").is_some_and(|token| is_among(token, tokens))
        {
            return Ok(());
        }
        match target::login(request) {
            Some(login) if self.knows(login.clone(), users).await => Ok(()),
            _ => {
                let scheme = if users.is_empty() { "Bearer" } else { "Basic" };
                let refusal = Reply::error(StatusCode::UNAUTHORIZED, "the credentials are missing or wrong");
                Err(refusal.with(WWW_AUTHENTICATE, format!("{scheme} realm=\"shmeter\"")))
            }
        }
    }

    async fn knows(&self, login: Vec<u8>, users: &'static [(String, String)]) -> bool {
        let Some(any) = users.first() else { return false };
        if is_among(&login, &self.proven.lock()) {
            return true;
        }
        let _turn = self.hashing.acquire().await;
        let verify = move || {
            let colon = memchr::memchr(b':', &login)?;
            let user = users.iter().find(|(name, _)| name.as_bytes() == &login[..colon]);
            // An unknown name takes as long as a wrong password.
            let is_right = bcrypt::verify(&login[colon + 1..], &user.unwrap_or(any).1).unwrap_or(false);
            (is_right && user.is_some()).then_some(login)
        };
        let Ok(Some(login)) = tokio::task::spawn_blocking(verify).await else { return false };
        let mut proven = self.proven.lock();
        proven.insert(0, login);
        proven.truncate(REMEMBERED);
        true
    }
}
