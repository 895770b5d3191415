//! [`HttpSink`], its settings, and making one request.
//!
//! The URL and the headers may hold credentials, and a sink's errors are logged. So no message here quotes
//! a header, or any part of the URL but its host.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ureq::Agent;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::delivery::Delivery;
use super::failure::{PostError, Refusal};
use super::secrets::{Secrets, basic_authorization};
use crate::Error;
use crate::ship::row::Row;
use crate::ship::sink::interface::{Sink, SinkError};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer timeouts are reduced to this, so that adding one to the current time cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);
/// How long to wait for the body of a refusal, which is read only for the log.
const REFUSAL_BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// A sink that posts rows as JSON Lines, at most 5,000 in one request. Any 2xx status counts as delivery.
///
/// After a 413, the sink sends the rows in smaller requests. After a reply with `Retry-After`, it sends nothing
/// for that long, up to 5 minutes. Rows that are sent again may be grouped differently, so a receiver must
/// recognise a repeat by the [id](Row::id) of each row.
///
/// The sink follows no redirect and uses no proxy. With `https`, it trusts the system's certificates.
#[derive(Clone)]
pub struct HttpSink {
    endpoint: Endpoint,
    delivery: Delivery,
}

/// Where and how requests are sent.
#[derive(Clone)]
struct Endpoint {
    url: Uri,
    headers: HeaderMap,
    timeout: Duration,
    /// The HTTP client. It is built on first use, so that creating a sink reads no certificates.
    agent: OnceLock<Agent>,
}

impl HttpSink {
    /// Creates a sink for an `http` or `https` URL, which may include a user and a password.
    /// Those two are percent-decoded, so the password `p@ss` is written `p%40ss`.
    pub fn new(url: &str) -> Result<HttpSink, Error> {
        let url = match url.parse() {
            Ok(url) if is_http_url(&url) => url,
            _ => return Err(invalid_sink("its URL must be like http://HOST[:PORT]/PATH, or https")),
        };
        let endpoint =
            Endpoint { url, headers: HeaderMap::new(), timeout: DEFAULT_TIMEOUT, agent: OnceLock::new() };
        Ok(HttpSink { endpoint, delivery: Delivery::default() })
    }

    /// Adds a header to each request. A `Content-Type` replaces the default, `application/x-ndjson`. An
    /// `Authorization` replaces the user and the password in the URL.
    pub fn header(mut self, name: &str, value: &str) -> Result<HttpSink, Error> {
        let bad_character = || invalid_sink("a header has a character that HTTP does not allow");
        let name = HeaderName::try_from(name).map_err(|_| bad_character())?;
        let mut value = HeaderValue::try_from(value).map_err(|_| bad_character())?;
        // This keeps the value out of debug output.
        value.set_sensitive(true);
        self.endpoint.headers.try_append(name, value).map_err(|_| invalid_sink("it has too many headers"))?;
        Ok(self)
    }

    /// Sets how long one request may take in all. The default is 30 seconds, and the most is a day.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> HttpSink {
        self.endpoint.timeout = timeout.min(MAX_TIMEOUT);
        // If the agent has already been built, it has the old timeout, so it is discarded.
        self.endpoint.agent = OnceLock::new();
        self
    }
}

impl Sink for HttpSink {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        let delivered = self.delivery.deliver(rows, |body| self.endpoint.post(body));
        let host = self.endpoint.url.host().unwrap_or_default();
        delivered.map_err(|error| format!("cannot post to {host}: {error}").into())
    }

    fn begin_shutdown(&mut self) {
        self.delivery.begin_shutdown();
    }
}

impl Endpoint {
    fn build_agent(&self) -> Agent {
        Agent::config_builder()
            .tls_config(self.tls_config())
            .timeout_global(Some(self.timeout))
            .timeout_recv_body(Some(REFUSAL_BODY_TIMEOUT))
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

    /// Returns the headers that the user has added, and the URL's login unless one of those replaces it.
    fn headers_with_login(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        if !headers.contains_key(AUTHORIZATION)
            && let Some(authorization) = basic_authorization(&self.url)
            && let Ok(mut value) = HeaderValue::try_from(authorization)
        {
            value.set_sensitive(true);
            // This fails only if the user has added tens of thousands of headers.
            let _ = headers.try_insert(AUTHORIZATION, value);
        }
        headers
    }

    /// Makes one request.
    fn post(&self, body: &[u8]) -> Result<(), PostError> {
        let headers = self.headers_with_login();
        let mut request = self.agent.get_or_init(|| self.build_agent()).post(&self.url);
        if !headers.contains_key(CONTENT_TYPE) {
            request = request.content_type("application/x-ndjson");
        }
        for (name, value) in &headers {
            request = request.header(name, value);
        }

        let (reply, reply_body) = request.send(body)?.into_parts();
        if reply.status.is_success() {
            return Ok(());
        }
        let secrets = Secrets::of_request(&self.url, &headers);
        Err(PostError::Refused(Refusal::read(
            reply.status,
            &reply.headers,
            reply_body.into_reader(),
            &secrets,
        )))
    }
}

fn is_http_url(url: &Uri) -> bool {
    let has_http_scheme = matches!(url.scheme_str(), Some("http" | "https"));
    let has_host = url.host().is_some_and(|host| !host.is_empty());
    has_http_scheme && has_host && !has_malformed_port(url)
}

/// Returns whether the host is followed by something that is not a port. That happens when a password has a
/// `/`, `?` or `#` that is not percent-encoded. The user's name would then be taken for the host.
fn has_malformed_port(url: &Uri) -> bool {
    let (Some(authority), Some(host)) = (url.authority(), url.host()) else {
        return false;
    };
    let host_and_port = authority.as_str().rsplit('@').next().unwrap_or_default();
    let after_host = host_and_port.strip_prefix(host).unwrap_or_default();
    !matches!(after_host, "" | ":") && url.port().is_none()
}

fn invalid_sink(cause: &str) -> Error {
    Error::InvalidSink { cause: cause.into() }
}

#[cfg(test)]
mod tests {
    use super::HttpSink;

    #[test]
    fn a_url_needs_a_host_and_a_port_that_is_a_number() {
        for url in ["http://host", "http://host:/", "https://u:p%2F@host:8443/a?b", "http://u:p@[::1]/"] {
            assert!(HttpSink::new(url).is_ok(), "{url}");
        }
        for url in ["host/rows", "ftp://host", "http://host:65536/", "http://user:pa/ss@host/"] {
            assert!(HttpSink::new(url).is_err(), "{url}");
        }
    }
}
