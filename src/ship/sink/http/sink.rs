//! [`HttpSink`], its settings, and making one request.

use std::time::Duration;

use super::delivery::Delivery;
use crate::Error;
use crate::http_client::endpoint::{Endpoint, EndpointError};
use crate::http_client::failure::{PostError, Refusal};
use crate::ship::row::Row;
use crate::ship::sink::interface::{Sink, SinkError};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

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

impl HttpSink {
    /// Creates a sink for an `http` or `https` URL, which may include a user and a password.
    /// Those two are percent-decoded, so the password `p@ss` is written `p%40ss`.
    pub fn new(url: &str) -> Result<HttpSink, Error> {
        let endpoint = Endpoint::new(url, DEFAULT_TIMEOUT).map_err(invalid_sink)?;
        Ok(HttpSink { endpoint, delivery: Delivery::default() })
    }

    /// Adds a header to each request. A `Content-Type` replaces the default, `application/x-ndjson`. An
    /// `Authorization` replaces the user and the password in the URL.
    pub fn header(mut self, name: &str, value: &str) -> Result<HttpSink, Error> {
        self.endpoint.add_header(name, value).map_err(invalid_sink)?;
        Ok(self)
    }

    /// Sets how long one request may take in all. The default is 30 seconds, and the most is a day.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> HttpSink {
        self.endpoint.set_timeout(timeout);
        self
    }
}

impl Sink for HttpSink {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        let delivered = self.delivery.deliver(rows, |body| post(&self.endpoint, body));
        let host = self.endpoint.host();
        delivered.map_err(|error| format!("cannot post to {host}: {error}").into())
    }

    fn begin_shutdown(&mut self) {
        self.delivery.begin_shutdown();
    }
}

/// Makes one request.
fn post(endpoint: &Endpoint, body: &[u8]) -> Result<(), PostError> {
    let (reply, reply_body) = endpoint.post(&[("content-type", "application/x-ndjson")], body)?.into_parts();
    if reply.status.is_success() {
        return Ok(());
    }
    let refusal = Refusal::read(reply.status, &reply.headers, reply_body.into_reader(), &endpoint.secrets());
    Err(PostError::Refused(refusal))
}

fn invalid_sink(cause: EndpointError) -> Error {
    Error::InvalidSink { cause: cause.to_string() }
}
