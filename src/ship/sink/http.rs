//! The sink that posts rows to a URL.
//!
//! The URL and the headers may hold credentials, and a sink's errors are logged. So no message here quotes
//! a header, or any part of the URL but its host.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ureq::Agent;
use ureq::http::header::CONTENT_TYPE;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::interface::{Sink, SinkError};
use super::json_lines::write_json_lines;
use crate::Error;
use crate::ship::row::Row;

const MAX_ROWS_PER_REQUEST: usize = 5000;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer timeouts are reduced to this, so that adding one to the current time cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);

/// A sink that posts rows as JSON Lines, at most 5,000 in one request. Any 2xx status counts as delivery.
///
/// The sink follows no redirect and uses no proxy. With `https`, it trusts the system's certificates.
#[derive(Clone)]
pub struct HttpSink {
    url: Uri,
    headers: HeaderMap,
    timeout: Duration,
    /// The HTTP client. It is built on first use, so that creating a sink reads no certificates.
    agent: OnceLock<Agent>,
}

/// Why one request failed. The message follows "cannot post to HOST: ".
#[derive(Debug, thiserror::Error)]
enum PostError {
    #[error(transparent)]
    Encoding(#[from] std::io::Error),
    #[error("it answers {0}")]
    Status(StatusCode),
    #[error("its URL is invalid")]
    InvalidUrl,
    #[error(transparent)]
    Transport(ureq::Error),
}

impl HttpSink {
    /// Creates a sink for an `http` or `https` URL, which may include a user and a password.
    pub fn new(url: &str) -> Result<HttpSink, Error> {
        let url = match url.parse() {
            Ok(url) if is_http_url(&url) => url,
            _ => return Err(invalid_sink("its URL must be like http://HOST[:PORT]/PATH, or https")),
        };
        Ok(HttpSink { url, headers: HeaderMap::new(), timeout: DEFAULT_TIMEOUT, agent: OnceLock::new() })
    }

    /// Adds a header to each request. A `Content-Type` replaces the default, `application/x-ndjson`.
    pub fn header(mut self, name: &str, value: &str) -> Result<HttpSink, Error> {
        let bad_character = || invalid_sink("a header has a character that HTTP does not allow");
        let name = HeaderName::try_from(name).map_err(|_| bad_character())?;
        let mut value = HeaderValue::try_from(value).map_err(|_| bad_character())?;
        // This keeps the value out of debug output.
        value.set_sensitive(true);
        self.headers.try_append(name, value).map_err(|_| invalid_sink("it has too many headers"))?;
        Ok(self)
    }

    /// Sets how long one request may take in all. The default is 30 seconds, and the most is a day.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> HttpSink {
        // If `agent` has already been built, it has the old timeout, so it is discarded.
        HttpSink { timeout: timeout.min(MAX_TIMEOUT), agent: OnceLock::new(), ..self }
    }

    fn build_agent(&self) -> Agent {
        Agent::config_builder()
            .tls_config(self.tls_config())
            .timeout_global(Some(self.timeout))
            // `post` checks the status itself.
            .http_status_as_error(false)
            .max_redirects(0)
            // No connection is kept, so a request never fails on one that the server has closed meanwhile.
            .max_idle_connections(0)
            .proxy(None)
            .user_agent(concat!("shmeter/", env!("CARGO_PKG_VERSION")))
            .build()
            .new_agent()
    }

    fn tls_config(&self) -> TlsConfig {
        let mut roots: Vec<Certificate<'static>> = Vec::new();
        if self.url.scheme_str() == Some("https") {
            // Certificates that cannot be loaded are skipped. If one of them is needed, the request fails.
            for root in rustls_native_certs::load_native_certs().certs {
                roots.push(Certificate::from_der(&root).to_owned());
            }
        }
        // rustls deprecates its `ring` provider of cryptography, because it has no post-quantum algorithms.
        #[allow(deprecated, reason = "Pingora uses ring too, so no second provider is built")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(provider)
            .build()
    }

    /// Sends `rows` in one request.
    fn post(&self, rows: &[Row]) -> Result<(), PostError> {
        let mut body = Vec::new();
        write_json_lines(rows, &mut body)?;

        let mut request = self.agent.get_or_init(|| self.build_agent()).post(&self.url);
        if !self.headers.contains_key(CONTENT_TYPE) {
            request = request.content_type("application/x-ndjson");
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        match request.send(&body[..]) {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(PostError::Status(response.status())),
            // ureq's message for this error quotes the whole URL, so another error takes its place.
            Err(ureq::Error::BadUri(_)) => Err(PostError::InvalidUrl),
            Err(error) => Err(PostError::Transport(error)),
        }
    }
}

impl Sink for HttpSink {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        // If a request fails, all of `rows` are offered again later, including the parts that were delivered.
        // The receiver can recognise those repeats by their ids.
        for part in rows.chunks(MAX_ROWS_PER_REQUEST) {
            if let Err(error) = self.post(part) {
                let host = self.url.host().unwrap_or_default();
                return Err(format!("cannot post to {host}: {error}").into());
            }
        }
        Ok(())
    }
}

fn is_http_url(url: &Uri) -> bool {
    let has_http_scheme = matches!(url.scheme_str(), Some("http" | "https"));
    let has_host = url.host().is_some_and(|host| !host.is_empty());
    has_http_scheme && has_host
}

fn invalid_sink(cause: &str) -> Error {
    Error::InvalidSink { cause: cause.into() }
}
