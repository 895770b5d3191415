//! The sink that posts to a URL.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ureq::Agent;
use ureq::http::header::CONTENT_TYPE;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::{Sink, SinkError, write_lines};
use crate::Error;
use crate::ship::Row;

const ROWS_PER_POST: usize = 5000;

/// Posts rows as JSON Lines, at most 5,000 to a request. Any 2xx status acknowledges them.
///
/// It follows no redirect and uses no proxy. With `https`, it trusts the system's certificates.
#[derive(Clone)]
pub struct HttpSink {
    url: Uri,
    headers: HeaderMap,
    timeout: Duration,
    agent: OnceLock<Agent>,
}

fn invalid(cause: &str) -> Error {
    Error::InvalidSink { cause: cause.into() }
}

impl HttpSink {
    /// A sink for an `http` or `https` URL, which may have a user and a password.
    pub fn new(url: &str) -> Result<HttpSink, Error> {
        let is_whole = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.host().is_some_and(|host| !host.is_empty())
        };
        let url = url.parse().ok().filter(is_whole);
        let url = url.ok_or_else(|| invalid("its URL must be like http://HOST[:PORT]/PATH, or https"))?;
        Ok(HttpSink {
            url,
            headers: HeaderMap::new(),
            timeout: Duration::from_secs(30),
            agent: OnceLock::new(),
        })
    }

    /// Adds a header to each request.
    pub fn header(mut self, name: &str, value: &str) -> Result<HttpSink, Error> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(invalid("a header has a character that HTTP does not allow"));
        };
        value.set_sensitive(true);
        self.headers.try_append(name, value).map_err(|_| invalid("it has too many headers"))?;
        Ok(self)
    }

    /// How long one request may take in all. The default is 30 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> HttpSink {
        HttpSink { timeout: timeout.min(Duration::from_secs(86_400)), agent: OnceLock::new(), ..self }
    }

    fn agent(&self) -> &Agent {
        self.agent.get_or_init(|| {
            let found = (self.url.scheme_str() == Some("https")).then(rustls_native_certs::load_native_certs);
            let found = found.iter().flat_map(|found| &found.certs);
            let roots: Vec<Certificate<'static>> =
                found.map(|root| Certificate::from_der(root).to_owned()).collect();
            #[allow(deprecated, reason = "Pingora uses ring too, so no second provider is built")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&roots));
            Agent::config_builder()
                .tls_config(tls.unversioned_rustls_crypto_provider(provider).build())
                .timeout_global(Some(self.timeout))
                .http_status_as_error(false)
                .max_redirects(0)
                .max_idle_connections(0)
                .proxy(None)
                .user_agent(concat!("shmeter/", env!("CARGO_PKG_VERSION")))
                .build()
                .new_agent()
        })
    }

    fn post(&self, rows: &[Row]) -> Result<(), SinkError> {
        let mut body = Vec::new();
        write_lines(rows, &mut body)?;
        let mut request = self.agent().post(&self.url);
        if !self.headers.contains_key(CONTENT_TYPE) {
            request = request.content_type("application/x-ndjson");
        }
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        match request.send(&body[..]) {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("it answers {}", response.status()).into()),
            // This one quotes the URL.
            Err(ureq::Error::BadUri(_)) => Err("its URL is invalid".into()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Sink for HttpSink {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        // The rest of the URL may hold a secret.
        let host = self.url.host().unwrap_or_default();
        let posted = rows.chunks(ROWS_PER_POST).try_for_each(|rows| self.post(rows));
        Ok(posted.map_err(|error| format!("cannot post to {host}: {error}"))?)
    }
}
