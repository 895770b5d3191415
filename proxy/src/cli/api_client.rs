//! The HTTP client with which the commands call the JSON API of the running instance.
//!
//! The API is served by the instance's *reader* process, on the `listen` address of the conf's `metrics`
//! block. The client takes that address and its credentials from the same block.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{Response, StatusCode};
use serde::de::DeserializeOwned;
use ureq::tls::TlsConfig;

use super::sanitize;
use shmeter_pingora::admin::api_types::common::ErrorResponse;
use shmeter_pingora::config::tls::crypto_provider;
use shmeter_pingora::config::{Credentials, ListenerConf};

/// The environment variable that holds `NAME:PASSWORD` for HTTP Basic authentication.
const LOGIN_VARIABLE: &str = "SHMETER_LOGIN";

/// How long a whole request may take, unless [`ApiClient::with_timeout`] changes it.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// Why a call to the API failed. The messages are safe to print: any text from the network is sanitized.
#[derive(Debug, thiserror::Error)]
pub(super) enum ApiClientError {
    /// The conf's `metrics` block listens nowhere.
    #[error("the conf has no address for metrics")]
    NoAddress,

    /// No complete response arrived.
    #[error("cannot ask the reader at {address}; is it running? {}", sanitize::text(&cause.to_string()))]
    Unreachable { address: SocketAddr, cause: ureq::Error },

    /// The response has the status 401.
    #[error(
        "the reader wants credentials; reload after changing a token, or set {}=NAME:PASSWORD",
        LOGIN_VARIABLE
    )]
    Unauthorized,

    /// The response has another error status. `message` is the API's explanation, or else the status.
    #[error("{}", sanitize::text(message))]
    ErrorStatus { message: String },

    /// The response is a success, but its body is not the JSON that the endpoint should give.
    #[error(
        "what answers at {address} is not this version of shmeter: {}",
        sanitize::text(&cause.to_string())
    )]
    UnexpectedBody { address: SocketAddr, cause: serde_json::Error },
}

/// A `GET` request to an endpoint under `/api/v1/`.
pub(super) struct ApiRequest {
    /// The path after `/api/v1/`, already percent-encoded.
    route: String,
    /// The names and values for the query string, not yet encoded.
    parameters: Vec<(String, String)>,
}

impl ApiRequest {
    pub(super) fn new(route: impl Into<String>) -> ApiRequest {
        ApiRequest { route: route.into(), parameters: Vec::new() }
    }

    /// Adds a query parameter.
    pub(super) fn parameter(mut self, name: &str, value: &str) -> ApiRequest {
        self.parameters.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds a query parameter if it has a value.
    pub(super) fn optional(self, name: &str, value: Option<&str>) -> ApiRequest {
        match value {
            Some(value) => self.parameter(name, value),
            None => self,
        }
    }

    fn path_and_query(&self) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).finish();
        format!("/api/v1/{}?{query}", self.route)
    }
}

/// A client for the API of the instance on this machine.
pub(super) struct ApiClient {
    address: SocketAddr,
    /// `http` or `https`.
    scheme: &'static str,
    /// The value of the `Authorization` header, if there are credentials to send.
    authorization: Option<String>,
    timeout: Duration,
}

impl ApiClient {
    /// Creates a client for the first address on which the `metrics` block listens. This does not connect.
    pub(super) fn new(conf: &ListenerConf) -> Result<ApiClient, ApiClientError> {
        let listen_address = *conf.addresses.first().ok_or(ApiClientError::NoAddress)?;
        let uses_tls = conf.tls_addresses.contains(&listen_address);
        Ok(ApiClient {
            address: connect_address(listen_address),
            scheme: if uses_tls { "https" } else { "http" },
            authorization: authorization_header(&conf.credentials),
            timeout: DEFAULT_TIMEOUT,
        })
    }

    pub(super) fn with_timeout(self, timeout: Duration) -> ApiClient {
        ApiClient { timeout, ..self }
    }

    /// Sends `request`, and parses the response. Strings in the result may come from the proxy's clients,
    /// so they must be sanitized before they are printed.
    pub(super) fn get<T: DeserializeOwned>(&self, request: &ApiRequest) -> Result<T, ApiClientError> {
        let body = self.get_body(request)?;
        serde_json::from_str(&body)
            .map_err(|cause| ApiClientError::UnexpectedBody { address: self.address, cause })
    }

    /// Sends `request`, and returns the response's JSON as one line that is safe to print.
    pub(super) fn get_printable_json(&self, request: &ApiRequest) -> Result<String, ApiClientError> {
        let body = self.get_body(request)?;
        Ok(sanitize::json(body.trim_end_matches(['\r', '\n'])))
    }

    /// Sends `request`, and returns the response's body if its status is a success.
    fn get_body(&self, request: &ApiRequest) -> Result<String, ApiClientError> {
        self.get_response(request).map(Response::into_body)
    }

    /// Sends `request`, and returns the whole response if its status is a success. Nothing in it is
    /// sanitized.
    pub(super) fn get_response(&self, request: &ApiRequest) -> Result<Response<String>, ApiClientError> {
        let response = self
            .send(request)
            .map_err(|cause| ApiClientError::Unreachable { address: self.address, cause })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == StatusCode::UNAUTHORIZED {
            return Err(ApiClientError::Unauthorized);
        }
        let message = match serde_json::from_str::<ErrorResponse>(response.body()) {
            Ok(response) => response.error,
            Err(_) => status.to_string(),
        };
        Err(ApiClientError::ErrorStatus { message })
    }

    /// Sends `request`, and reads the whole response, whatever its status.
    fn send(&self, request: &ApiRequest) -> Result<Response<String>, ureq::Error> {
        let url = format!("{}://{}{}", self.scheme, self.address, request.path_and_query());
        let mut http_request = ureq::get(url);
        if let Some(authorization) = &self.authorization {
            http_request = http_request.header(AUTHORIZATION, authorization);
        }

        // The address is one of this machine's own, which a certificate seldom names. So the listener's
        // certificate is not verified.
        let tls = TlsConfig::builder()
            .disable_verification(true)
            .unversioned_rustls_crypto_provider(crypto_provider().into())
            .build();
        // Without proxies and redirects, the credentials go to the conf's address and nowhere else.
        let http_request = http_request
            .config()
            .tls_config(tls)
            .timeout_global(Some(self.timeout))
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .build();

        let (head, mut body) = http_request.call()?.into_parts();
        // Reading through `with_config` lifts ureq's default limit on the size of a body.
        let text = body.with_config().read_to_string()?;
        Ok(Response::from_parts(head, text))
    }
}

/// Returns the address to connect to for a listener. A wildcard such as `0.0.0.0` becomes loopback.
fn connect_address(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        match &mut address {
            SocketAddr::V4(address) => address.set_ip(Ipv4Addr::LOCALHOST),
            SocketAddr::V6(address) => address.set_ip(Ipv6Addr::LOCALHOST),
        }
    }
    address
}

/// Chooses the `Authorization` header. A token from `api_token_file` comes first, because the API accepts no
/// other credentials if the conf has that file. A token from `auth_token_file` comes next, and then a
/// password.
fn authorization_header(credentials: &Credentials) -> Option<String> {
    if let Some(token) = credentials.api_tokens.first().or(credentials.tokens.first()) {
        return Some(format!("Bearer {token}"));
    }
    // The conf has only the hashes of passwords, so a password has to come from the environment.
    match std::env::var(LOGIN_VARIABLE) {
        Ok(login) => Some(format!("Basic {}", BASE64_STANDARD.encode(login))),
        Err(_) => None,
    }
}
