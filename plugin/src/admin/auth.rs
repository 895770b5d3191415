//! Checks the credentials of a request to the admin server.
//!
//! A *route* here is one endpoint of that server, such as `/metrics` or the status page.
//!
//! Three directives of the `metrics` block supply credentials:
//!
//! - `auth_token_file` lists bearer tokens.
//! - `auth_basic_user_file` lists user names and bcrypt hashes, for HTTP Basic authentication.
//! - `api_token_file` lists bearer tokens that replace both of the above on every route but `/metrics`.
//!   With it, the credentials that Prometheus holds are good for scraping only.
//!
//! A route to which none of these directives applies needs no credentials. A *login* is the decoded
//! `NAME:PASSWORD` of a Basic `Authorization` header.

use std::sync::Arc;

use parking_lot::Mutex;
use pingora::http::RequestHeader;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::error::ApiError;
use super::routes::Route;
use crate::config::Credentials;
use crate::request::head;

/// The number of verified logins that are remembered.
const MAX_VERIFIED_LOGINS: usize = 64;

/// A user's name and the bcrypt hash of the user's password, as the conf holds them.
type User = (String, String);

/// Decides whether a request's credentials are good for its route.
pub(super) struct Authenticator {
    credentials: &'static Credentials,
    /// The logins that were last found to be right, newest first. bcrypt is slow by design, so a client
    /// that repeats its login should not pay for a hash on every request.
    verified_logins: Arc<Mutex<Vec<Vec<u8>>>>,
    /// Lets only one bcrypt hash run at a time, so that guessing passwords can occupy one core at most.
    bcrypt_permit: Arc<Semaphore>,
}

/// The credentials that one route accepts.
struct AcceptedCredentials {
    tokens: &'static [String],
    users: &'static [User],
}

impl Authenticator {
    pub(super) fn new(credentials: &'static Credentials) -> Authenticator {
        Authenticator {
            credentials,
            verified_logins: Arc::default(),
            bcrypt_permit: Arc::new(Semaphore::new(1)),
        }
    }

    /// Returns `Ok` if `request` may use `route`, which is `None` for an unknown path.
    pub(super) async fn check(&self, request: &RequestHeader, route: Option<Route>) -> Result<(), ApiError> {
        let AcceptedCredentials { tokens, users } = self.accepted_for(route);
        if tokens.is_empty() && users.is_empty() {
            return Ok(());
        }

        if let Some(token) = head::credentials(request, "Bearer")
            && contains_constant_time(tokens, token)
        {
            return Ok(());
        }

        if let Some(login) = head::basic_login(request) {
            // A browser cannot navigate with a bearer token, so a person enters the token as a password.
            // The browser then sends the password with every request, even one that another site makes.
            // A token in this form is therefore accepted only for methods that change nothing, such as GET.
            let accepts_token_as_password = route != Some(Route::Metrics) && request.method.is_safe();
            if accepts_token_as_password
                && let Some(Login { password, .. }) = Login::parse(&login)
                && contains_constant_time(tokens, password)
            {
                return Ok(());
            }
            if self.is_valid_login(login, users).await {
                return Ok(());
            }
        }

        // Only the Basic scheme makes a browser prompt for a password, so the status page always asks for it.
        let asks_for_basic = !users.is_empty() || route == Some(Route::Page);
        Err(ApiError::Unauthorized { scheme: if asks_for_basic { "Basic" } else { "Bearer" } })
    }

    fn accepted_for(&self, route: Option<Route>) -> AcceptedCredentials {
        let Credentials { tokens, users, api_tokens, .. } = self.credentials;
        if route == Some(Route::Metrics) || api_tokens.is_empty() {
            AcceptedCredentials { tokens, users }
        } else {
            AcceptedCredentials { tokens: api_tokens, users: &[] }
        }
    }

    /// Returns whether `login` has the name and password of one of `users`.
    async fn is_valid_login(&self, login: Vec<u8>, users: &'static [User]) -> bool {
        if users.is_empty() {
            return false;
        }
        if contains_constant_time(&self.verified_logins.lock(), &login) {
            return true;
        }

        // Acquiring fails only if the semaphore is closed, which it never is.
        let permit = self.bcrypt_permit.clone().acquire_owned().await;
        // Another request may have verified the same login while this one waited.
        if contains_constant_time(&self.verified_logins.lock(), &login) {
            return true;
        }

        // The task runs to its end even if the client leaves and this future is dropped. So it is the task that
        // holds the permit, and that remembers the login for the client's next try.
        let verified_logins = self.verified_logins.clone();
        let verification = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let is_valid = verify_with_bcrypt(&login, users);
            if is_valid {
                let mut verified_logins = verified_logins.lock();
                verified_logins.insert(0, login);
                verified_logins.truncate(MAX_VERIFIED_LOGINS);
            }
            is_valid
        });
        // If the task panicked or was cancelled, the login is refused.
        verification.await.unwrap_or(false)
    }
}

/// The two parts of a `NAME:PASSWORD` login.
struct Login<'a> {
    name: &'a [u8],
    password: &'a [u8],
}

impl Login<'_> {
    /// Splits `login` at its first colon. Returns `None` if it has no colon.
    fn parse(login: &[u8]) -> Option<Login<'_>> {
        let colon = memchr::memchr(b':', login)?;
        Some(Login { name: &login[..colon], password: &login[colon + 1..] })
    }
}

/// Returns whether `login` matches one of `users`. This blocks for as long as a bcrypt hash takes.
fn verify_with_bcrypt(login: &[u8], users: &[User]) -> bool {
    let Some(login) = Login::parse(login) else {
        return false;
    };
    let user = users.iter().find(|(name, _)| name.as_bytes() == login.name);

    // An unknown name is checked against the first user's hash. It then takes as long to refuse as a wrong
    // password does, so timing does not reveal which names exist.
    let Some((_, hash)) = user.or(users.first()) else {
        return false;
    };
    // A hash that bcrypt cannot use matches no password.
    let password_matches = bcrypt::verify(login.password, hash).unwrap_or(false);
    password_matches && user.is_some()
}

/// Returns whether `candidate` is one of `secrets`. Every secret is compared in constant time, and the
/// loop never stops early, so timing does not reveal which secret matched.
fn contains_constant_time(secrets: &[impl AsRef<[u8]>], candidate: &[u8]) -> bool {
    let mut found = false;
    for secret in secrets {
        found |= bool::from(secret.as_ref().ct_eq(candidate));
    }
    found
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_check_keeps_its_permit_after_its_client_has_left() {
        // 4 is bcrypt's lowest cost.
        let users = vec![("alice".to_owned(), bcrypt::hash("secret", 4).unwrap())];
        let credentials: &Credentials =
            Box::leak(Box::new(Credentials { tokens: Vec::new(), users, api_tokens: Vec::new() }));
        let authenticator = Authenticator::new(credentials);

        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().max_blocking_threads(1).build().unwrap().block_on(async {
            // This occupies the only blocking thread, so that the check cannot finish before the test says so.
            let (release, released) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || released.recv());

            let check = authenticator.is_valid_login(b"alice:secret".to_vec(), &credentials.users);
            tokio::time::timeout(Duration::ZERO, check).await.unwrap_err();
            assert_eq!(authenticator.bcrypt_permit.available_permits(), 0);

            drop(release);
            let _permit = authenticator.bcrypt_permit.acquire().await.unwrap();
            assert_eq!(*authenticator.verified_logins.lock(), [b"alice:secret"]);
        });
    }
}
