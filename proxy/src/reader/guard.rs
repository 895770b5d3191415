//! Checking a request's credentials.

use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use parking_lot::Mutex;
use pingora::http::RequestHeader;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::{Reply, Route};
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

/// Empty if there is none, which no token is.
fn password(login: &[u8]) -> &[u8] {
    login.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default()
}

impl Guard {
    pub(super) fn new(credentials: &'static Credentials) -> Guard {
        Guard { credentials, proven: Mutex::default(), hashing: Semaphore::new(1) }
    }

    pub(super) async fn check(&self, request: &RequestHeader, route: Option<Route>) -> Result<(), Reply> {
        // The API's own token takes over every route but this one.
        let is_scrape = route == Some(Route::Metrics);
        let (tokens, users) = match self.credentials {
            Credentials { api_tokens, .. } if !is_scrape && !api_tokens.is_empty() => (api_tokens, &[][..]),
            Credentials { tokens, users, .. } => (tokens, &users[..]),
        };
        if tokens.is_empty() && users.is_empty()
            || target::credentials(request, "Bearer").is_some_and(|token| is_among(token, tokens))
        {
            return Ok(());
        }
        // A browser cannot navigate with a bearer token, so it gives one as a password. It then sends that
        // unasked, even when another site makes the request, so this must be good for reading only.
        let may_be_a_browser = !is_scrape && request.method.is_safe();
        match target::login(request) {
            Some(login) if may_be_a_browser && is_among(password(&login), tokens) => Ok(()),
            Some(login) if self.knows(login.clone(), users).await => Ok(()),
            _ => {
                let scheme = if users.is_empty() && route != Some(Route::Page) { "Bearer" } else { "Basic" };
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
