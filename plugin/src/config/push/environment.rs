//! The environment variables with which OpenTelemetry configures an exporter, such as
//! `OTEL_EXPORTER_OTLP_ENDPOINT`. They give the defaults of each `push otlp` directive.
//!
//! A value may be secret, so an error names only its variable.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use shmeter::push::{Protocol, PushTarget};

use crate::syntax::{ConfigSnapshot, Diagnostic, Directive, Result};

/// The variables of the exporter have one of these prefixes. The first, which is for metrics alone, wins.
const METRICS_PREFIX: &str = "OTEL_EXPORTER_OTLP_METRICS_";
const GENERAL_PREFIX: &str = "OTEL_EXPORTER_OTLP_";

/// The process's environment, as one directive reads it.
pub(super) struct Environment<'a> {
    /// The directive at which errors point.
    directive: &'a Directive,
}

/// A variable that is set, and is not empty.
struct Variable<'a> {
    name: String,
    value: String,
    directive: &'a Directive,
}

impl<'a> Environment<'a> {
    pub(super) fn of_process(directive: &'a Directive) -> Environment<'a> {
        Environment { directive }
    }

    /// Returns the target at the environment's endpoint, for a directive that has no URL.
    pub(super) fn target(&self) -> Result<PushTarget> {
        if let Some(protocol) = self.exporter_variable("PROTOCOL")
            && !protocol.value.eq_ignore_ascii_case("http/protobuf")
        {
            return Err(protocol.error("only http/protobuf is supported"));
        }
        let missing = || self.directive.error(format!("give a URL, or set {GENERAL_PREFIX}ENDPOINT"));
        self.endpoint()?.ok_or_else(missing)
    }

    /// Applies the variables to `target`. `own_headers` are the names of the headers that the directive gives.
    pub(super) fn apply(
        &self,
        mut target: PushTarget,
        own_headers: &[&str],
        snapshot: &mut ConfigSnapshot,
    ) -> Result<PushTarget> {
        if let Some(attributes) = self.variable("OTEL_RESOURCE_ATTRIBUTES") {
            for (name, value) in attributes.pairs()? {
                target = target.label(&name, &value).map_err(|error| attributes.error(error))?;
            }
        }
        if let Some(service) = self.variable("OTEL_SERVICE_NAME") {
            target = target.label("service.name", &service.value).map_err(|error| service.error(error))?;
        }
        if let Some(interval) = self.variable("OTEL_METRIC_EXPORT_INTERVAL")
            && let Some(interval) = interval.milliseconds()?
        {
            target = target.every(interval);
        }

        // The other variables may hold credentials, which must not go to any server but their own.
        let is_for_other_server = match self.endpoint() {
            Ok(Some(named)) => named.address() != target.address() || named.is_https() != target.is_https(),
            Ok(None) => false,
            // An endpoint for gRPC may have no scheme, and so not be a URL.
            Err(_) => true,
        };
        if is_for_other_server {
            return Ok(target);
        }
        let target = self.apply_request_settings(target, own_headers)?;
        self.apply_tls(target, snapshot)
    }

    fn apply_request_settings(&self, mut target: PushTarget, own_headers: &[&str]) -> Result<PushTarget> {
        if let Some(headers) = self.exporter_variable("HEADERS") {
            for (name, value) in headers.pairs()? {
                if !own_headers.iter().any(|own| own.eq_ignore_ascii_case(&name)) {
                    target = target.header(&name, &value).map_err(|error| headers.error(error))?;
                }
            }
        }
        if let Some(timeout) = self.exporter_variable("TIMEOUT") {
            // OpenTelemetry takes a timeout of 0 to mean no limit.
            target = target.timeout(timeout.milliseconds()?.unwrap_or(Duration::MAX));
        }
        if let Some(compression) = self.exporter_variable("COMPRESSION") {
            target = match compression.value.to_ascii_lowercase().as_str() {
                "gzip" => target.gzip(true),
                "none" => target.gzip(false),
                _ => return Err(compression.error("it must be gzip or none")),
            };
        }
        Ok(target)
    }

    fn apply_tls(&self, mut target: PushTarget, snapshot: &mut ConfigSnapshot) -> Result<PushTarget> {
        if let Some(ca) = self.exporter_variable("CERTIFICATE") {
            target = target.ca(&ca.file(snapshot)?).map_err(|error| ca.error(error))?;
        }
        if let Some(cert) = self.exporter_variable("CLIENT_CERTIFICATE") {
            let chain = cert.file(snapshot)?;
            let key = self.exporter_variable("CLIENT_KEY").as_ref().unwrap_or(&cert).file(snapshot)?;
            target = target.client_certificate(&chain, &key).map_err(|error| cert.error(error))?;
        }
        Ok(target)
    }

    /// Returns a target at the URL that the environment gives, if it gives one.
    fn endpoint(&self) -> Result<Option<PushTarget>> {
        let Some(endpoint) = self.exporter_variable("ENDPOINT") else {
            return Ok(None);
        };
        let url = if endpoint.name.starts_with(METRICS_PREFIX) {
            endpoint.value.clone()
        } else {
            format!("{}/v1/metrics", endpoint.value.trim_end_matches('/'))
        };
        let target = PushTarget::new(Protocol::Otlp, &url).map_err(|error| endpoint.error(error))?;
        Ok(Some(target))
    }

    fn exporter_variable(&self, suffix: &str) -> Option<Variable<'a>> {
        [METRICS_PREFIX, GENERAL_PREFIX]
            .into_iter()
            .find_map(|prefix| self.variable(&format!("{prefix}{suffix}")))
    }

    fn variable(&self, name: &str) -> Option<Variable<'a>> {
        let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then(|| Variable { name: name.into(), value, directive: self.directive })
    }
}

impl Variable<'_> {
    /// Parses a list such as `a=1,b=two%20words`.
    fn pairs(&self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let mut pairs = Vec::new();
        for pair in self.value.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| self.error("it must be like a=1,b=2"))?;
            pairs.push((decode(name), decode(value)));
        }
        Ok(pairs)
    }

    /// Parses a number of milliseconds. Returns `None` for 0.
    fn milliseconds(&self) -> Result<Option<Duration>> {
        let count: u64 = self.value.parse().map_err(|_| self.error("it must be a number of milliseconds"))?;
        Ok((count > 0).then(|| Duration::from_millis(count)))
    }

    /// Reads the file that the variable names. A relative path starts at the folder of the conf's main file.
    fn file(&self, snapshot: &mut ConfigSnapshot) -> Result<Vec<u8>> {
        let path = snapshot.path_beside_conf(&self.value);
        let text = snapshot
            .read_file(&path)
            .map_err(|error| self.error(format!("cannot read its file: {error}")))?;
        Ok(text.into_bytes())
    }

    fn error(&self, cause: impl std::fmt::Display) -> Diagnostic {
        self.directive.error(format!("the environment variable {} cannot be used: {cause}", self.name))
    }
}
