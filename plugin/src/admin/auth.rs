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

use pingora::http::RequestHeader;
use subtle::ConstantTimeEq;

use super::error::ApiError;
use super::routes::Route;
use crate::config::Credentials;
use crate::request::head;
use crate::request::login::{Login, PasswordChecker};

/// A user's name and the bcrypt hash of the user's password, as the conf holds them.
type User = (String, String);

/// Decides whether a request's credentials are good for its route.
pub(super) struct Authenticator {
    credentials: &'static Credentials,
    passwords: PasswordChecker,
}

/// The credentials that one route accepts.
struct AcceptedCredentials {
    tokens: &'static [String],
    users: &'static [User],
}

impl Authenticator {
    pub(super) fn new(credentials: &'static Credentials) -> Authenticator {
        Authenticator { credentials, passwords: PasswordChecker::default() }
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
            if self.is_valid_login(&login, users).await {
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
    async fn is_valid_login(&self, login: &[u8], users: &[User]) -> bool {
        let Some(login) = Login::parse(login) else {
            return false;
        };
        let user = users.iter().find(|(name, _)| name.as_bytes() == login.name);

        // An unknown name is checked against the first user's hash. It then takes as long to refuse as a wrong
        // password does, so timing does not reveal which names exist.
        let Some((_, hash)) = user.or(users.first()) else {
            return false;
        };
        let password_matches = self.passwords.check(&login, hash, verify_with_bcrypt).await;
        password_matches && user.is_some()
    }
}

/// Returns whether all that a browser can sign in to the status page with is good for `/metrics` too.
pub(super) fn sign_in_allows_scrapes(credentials: &Credentials) -> bool {
    // `/metrics` never takes a token as a password, and never takes an API token.
    credentials.tokens.is_empty() && (credentials.users.is_empty() || credentials.api_tokens.is_empty())
}

/// A hash that bcrypt cannot use matches no password.
fn verify_with_bcrypt(password: &[u8], hash: &str) -> bool {
    bcrypt::verify(password, hash).unwrap_or(false)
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
