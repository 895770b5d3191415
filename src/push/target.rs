//! [`PushTarget`], the settings of one receiver.
//!
//! The URL and the headers may hold credentials, so no error message here quotes either.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::http_client::endpoint::{Endpoint, EndpointError};
use crate::metrics::spec::check_name;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(86_400);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The headers that describe a request's body, and so cannot be chosen.
const RESERVED_HEADERS: [&str; 5] = [
    "content-encoding",
    "content-length",
    "content-type",
    "transfer-encoding",
    "x-prometheus-remote-write-version",
];

/// How metrics are sent to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// OpenTelemetry's protocol, as protobuf over HTTP. The URL usually ends in `/v1/metrics`.
    Otlp,
    /// Prometheus remote write 1.0. The URL usually ends in `/api/v1/write`.
    RemoteWrite,
}

/// A setting that a [`PushTarget`] cannot use.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TargetError {
    /// The URL is not a valid `http` or `https` URL.
    #[error("the target's URL must be like http://HOST[:PORT]/PATH, or https")]
    Url,
    /// A header is malformed, or there are tens of thousands of headers.
    #[error("the header has a character that HTTP does not allow")]
    Header,
    /// The protocol sets this header itself.
    #[error("the protocol sets the header {0} itself")]
    ReservedHeader(&'static str),
    /// A label's name is not one that the protocol allows. The text says why.
    #[error("{0}")]
    Label(String),
    /// A certificate or a key cannot be used. The text says why.
    #[error("{0}")]
    Tls(String),
}

impl From<EndpointError> for TargetError {
    fn from(error: EndpointError) -> TargetError {
        match error {
            EndpointError::Url => TargetError::Url,
            EndpointError::HeaderCharacter | EndpointError::TooManyHeaders => TargetError::Header,
        }
    }
}

/// A receiver of pushed metrics. See [the module](super) for an example.
///
/// Requests follow no redirect, and use no proxy.
#[derive(Clone)]
pub struct PushTarget {
    pub(super) protocol: Protocol,
    pub(super) endpoint: Endpoint,
    pub(super) interval: Duration,
    /// No value is empty.
    pub(super) labels: BTreeMap<String, String>,
    pub(super) has_native_histograms: bool,
    pub(super) is_gzipped: bool,
}

impl PushTarget {
    /// Creates a target with an `http` or `https` URL, which may include a percent-encoded user and password.
    pub fn new(protocol: Protocol, url: &str) -> Result<PushTarget, TargetError> {
        let mut endpoint = Endpoint::new(url, DEFAULT_TIMEOUT)?;
        endpoint.keep_connection();

        let (job_label, instance_label) = match protocol {
            Protocol::Otlp => ("service.name", "service.instance.id"),
            Protocol::RemoteWrite => ("job", "instance"),
        };
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let target = PushTarget {
            protocol,
            endpoint,
            interval: DEFAULT_INTERVAL,
            labels: BTreeMap::new(),
            has_native_histograms: true,
            is_gzipped: true,
        };
        target.label(job_label, "shmeter")?.label(instance_label, &host_name)
    }

    /// Sets how often to push. The default is 15 seconds, the least is 10 ms, and the most is a day.
    #[must_use]
    pub fn every(mut self, interval: Duration) -> PushTarget {
        self.interval = interval.clamp(MIN_INTERVAL, MAX_INTERVAL);
        self
    }

    /// Sets how long one request may take in all. The default is 10 seconds, and the most is a day.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> PushTarget {
        self.endpoint.set_timeout(timeout);
        self
    }

    /// Adds a header to each request. An `Authorization` replaces the user and the password in the URL.
    pub fn header(mut self, name: &str, value: &str) -> Result<PushTarget, TargetError> {
        if let Some(reserved) = RESERVED_HEADERS.into_iter().find(|header| header.eq_ignore_ascii_case(name))
        {
            return Err(TargetError::ReservedHeader(reserved));
        }
        // Remote write's specification reserves this header too, and OTLP's does not.
        if self.protocol == Protocol::RemoteWrite && name.eq_ignore_ascii_case("user-agent") {
            return Err(TargetError::ReservedHeader("user-agent"));
        }
        self.endpoint.add_header(name, value)?;
        Ok(self)
    }

    /// Sets a label that says where the metrics come from. An empty value removes the label.
    ///
    /// With remote write, every series gets the label, unless the series has its own label of that name. The
    /// defaults are `job="shmeter"` and the host's name as `instance`. With OTLP, the label is an attribute of
    /// the resource, and those two defaults are called `service.name` and `service.instance.id`.
    pub fn label(mut self, name: &str, value: &str) -> Result<PushTarget, TargetError> {
        check_label_name(name, self.protocol)?;
        if value.is_empty() {
            self.labels.remove(name);
        } else {
            self.labels.insert(name.into(), value.into());
        }
        Ok(self)
    }

    /// Chooses whether a histogram that has [native buckets](crate::Spec::native) is sent with them, as it is by
    /// default. Otherwise it is sent with its classic buckets alone.
    #[must_use]
    pub fn native_histograms(mut self, is_on: bool) -> PushTarget {
        self.has_native_histograms = is_on;
        self
    }

    /// Chooses whether OTLP requests are gzipped, as they are by default. Remote write always uses Snappy.
    #[must_use]
    pub fn gzip(mut self, is_on: bool) -> PushTarget {
        self.is_gzipped = is_on;
        self
    }

    /// Trusts the certificate authorities in `pem`, in place of the system's.
    pub fn ca(mut self, pem: &[u8]) -> Result<PushTarget, TargetError> {
        self.endpoint.tls_mut().trust(pem).map_err(|error| TargetError::Tls(error.to_string()))?;
        Ok(self)
    }

    /// Sets the certificate chain and the private key with which this host identifies itself. Both are PEM.
    pub fn client_certificate(mut self, chain: &[u8], key: &[u8]) -> Result<PushTarget, TargetError> {
        let outcome = self.endpoint.tls_mut().identify_with(chain, key);
        outcome.map_err(|error| TargetError::Tls(error.to_string()))?;
        Ok(self)
    }

    /// Returns the `HOST:PORT` of the URL, which names the target in logs and in the built-in metrics.
    pub fn address(&self) -> String {
        format!("{}:{}", self.endpoint.host(), self.endpoint.port())
    }

    /// Returns whether the URL's scheme is `https`.
    pub fn is_https(&self) -> bool {
        self.endpoint.is_https()
    }
}

fn check_label_name(name: &str, protocol: Protocol) -> Result<(), TargetError> {
    match protocol {
        Protocol::Otlp if name.is_empty() => Err(TargetError::Label("the label needs a name".into())),
        Protocol::Otlp => Ok(()),
        Protocol::RemoteWrite if name.starts_with("__") || matches!(name, "le" | "quantile") => {
            Err(TargetError::Label("Prometheus reserves the labels le, quantile and __*".into()))
        }
        Protocol::RemoteWrite => {
            check_name(name, "the label's name", "_").map_err(|error| TargetError::Label(error.to_string()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_otlp_lets_the_user_agent_be_chosen() {
        let set =
            |protocol| PushTarget::new(protocol, "http://a.test/").unwrap().header("User-Agent", "edge");
        assert!(set(Protocol::Otlp).is_ok());
        assert!(matches!(set(Protocol::RemoteWrite), Err(TargetError::ReservedHeader("user-agent"))));
    }
}
