//! [`Endpoint`], a URL to post to, with the settings of its requests.
//!
//! The URL and the headers may hold credentials, and errors are logged. So no message here quotes a header,
//! or any part of the URL but its host.

use std::sync::OnceLock;
use std::time::Duration;

use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Response, Uri};
use ureq::{Agent, Body};

use super::failure::PostError;
use super::secrets::{Secrets, basic_authorization};
use super::tls::TlsSettings;

/// Longer timeouts are reduced to this, so that adding one to the current time cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);
/// How long to wait for the body of a reply, which only adds detail to the status.
const REPLY_BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// A setting that an endpoint cannot use.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EndpointError {
    #[error("its URL must be like http://HOST[:PORT]/PATH, or https")]
    Url,
    #[error("a header has a character that HTTP does not allow")]
    HeaderCharacter,
    #[error("it has too many headers")]
    TooManyHeaders,
}

/// Where and how requests are sent. An endpoint follows no redirect, and uses no proxy.
#[derive(Clone)]
pub(crate) struct Endpoint {
    url: Uri,
    headers: HeaderMap,
    timeout: Duration,
    tls: TlsSettings,
    keeps_connection: bool,
    /// The HTTP client. It is built on first use, so that creating an endpoint reads no certificates. Changing
    /// a setting discards the client.
    agent: OnceLock<Agent>,
}

impl Endpoint {
    /// Creates an endpoint for an `http` or `https` URL. `timeout` is how long one request may take in all.
    pub(crate) fn new(url: &str, timeout: Duration) -> Result<Endpoint, EndpointError> {
        let url = match url.parse() {
            Ok(url) if is_http_url(&url) => url,
            _ => return Err(EndpointError::Url),
        };
        Ok(Endpoint {
            url,
            headers: HeaderMap::new(),
            timeout,
            tls: TlsSettings::default(),
            keeps_connection: false,
            agent: OnceLock::new(),
        })
    }

    /// Adds a header to each request. An `Authorization` replaces the user and the password in the URL.
    pub(crate) fn add_header(&mut self, name: &str, value: &str) -> Result<(), EndpointError> {
        let name = HeaderName::try_from(name).map_err(|_| EndpointError::HeaderCharacter)?;
        let mut value = HeaderValue::try_from(value).map_err(|_| EndpointError::HeaderCharacter)?;
        // This keeps the value out of debug output.
        value.set_sensitive(true);
        self.headers.try_append(name, value).map_err(|_| EndpointError::TooManyHeaders)?;
        Ok(())
    }

    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout.min(MAX_TIMEOUT);
        self.agent.take();
    }

    /// Makes requests reuse a connection. The caller must be ready to repeat a request, because the server may
    /// close the connection just as the request is sent.
    pub(crate) fn keep_connection(&mut self) {
        self.keeps_connection = true;
        self.agent.take();
    }

    pub(crate) fn tls_mut(&mut self) -> &mut TlsSettings {
        self.agent.take();
        &mut self.tls
    }

    pub(crate) fn host(&self) -> &str {
        self.url.host().unwrap_or_default()
    }

    /// Returns the URL's port, or else the usual port of its scheme.
    pub(crate) fn port(&self) -> u16 {
        self.url.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    pub(crate) fn is_https(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// Returns the texts that must be removed from a reply before the reply is logged.
    pub(crate) fn secrets(&self) -> Secrets {
        Secrets::of_request(&self.url, &self.headers_with_login())
    }

    /// Makes one request, and returns the reply, whatever its status. Each of `default_headers` is sent unless
    /// a header of that name has been added.
    pub(crate) fn post(
        &self,
        default_headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response<Body>, PostError> {
        let headers = self.headers_with_login();
        let mut request = self.agent.get_or_init(|| self.build_agent()).post(&self.url);
        for &(name, value) in default_headers {
            if !headers.contains_key(name) {
                request = request.header(name, value);
            }
        }
        for (name, value) in &headers {
            request = request.header(name, value);
        }
        Ok(request.send(body)?)
    }

    fn build_agent(&self) -> Agent {
        Agent::config_builder()
            .tls_config(self.tls.build(self.is_https()))
            .timeout_global(Some(self.timeout))
            .timeout_recv_body(Some(REPLY_BODY_TIMEOUT))
            // The caller of `post` checks the status.
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(usize::from(self.keeps_connection))
            .proxy(None)
            .user_agent(concat!("shmeter/", env!("CARGO_PKG_VERSION")))
            .build()
            .new_agent()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_needs_a_host_and_a_port_that_is_a_number() {
        for url in ["http://host", "http://host:/", "https://u:p%2F@host:8443/a?b", "http://u:p@[::1]/"] {
            assert!(Endpoint::new(url, MAX_TIMEOUT).is_ok(), "{url}");
        }
        for url in ["host/rows", "ftp://host", "http://host:65536/", "http://user:pa/ss@host/"] {
            assert!(Endpoint::new(url, MAX_TIMEOUT).is_err(), "{url}");
        }
    }
}
