//! The sender thread of one target, which makes the queued requests one after another.
//!
//! A request is repeated if its protocol says so, after a pause that grows with each failure. The requests behind
//! it wait, because a receiver takes the samples of a series only in the order of their times.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::http::StatusCode;

use super::otlp::{self, reply::PartialSuccess};
use super::queue::{Queue, Request, Stage};
use super::remote_write;
use super::status::{Outcome, TargetStatus};
use super::target::{Protocol, PushTarget};
use crate::http_client::failure::{PostError, Refusal, loggable};
use crate::util::throttle::Throttle;
use crate::util::watchdog;

const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A request that has waited this long is dropped. Prometheus refuses samples that are about an hour old.
const MAX_REQUEST_AGE: Duration = Duration::from_secs(30 * 60);
/// How many times a request of native histograms may be answered with 500. A Prometheus that does not store them
/// gives that answer for ever, and the requests behind this one must not wait for that.
const MAX_INTERNAL_ERRORS: u32 = 4;
/// How much of a reply's body is read.
const MAX_REPLY_BYTES: u64 = 64 << 10;

pub(super) struct Sender {
    target: PushTarget,
    queue: Arc<Queue>,
    status: Arc<TargetStatus>,
    /// The longest pause after the next failure.
    backoff: Duration,
    /// The end of the time in which the receiver has asked to get no request.
    quiet_until: Instant,
    /// Whether all the samples of the current push have been accepted so far.
    is_push_whole: bool,
    /// Whether a failure has been logged, and no recovery since.
    has_logged_failure: bool,
    failure_log: Throttle,
    warning_log: Throttle,
}

impl Sender {
    pub(super) fn new(target: PushTarget, queue: Arc<Queue>, status: Arc<TargetStatus>) -> Sender {
        Sender {
            target,
            queue,
            status,
            backoff: MIN_BACKOFF,
            quiet_until: Instant::now(),
            is_push_whole: true,
            has_logged_failure: false,
            failure_log: Throttle::default(),
            warning_log: Throttle::default(),
        }
    }

    pub(super) fn run(mut self) {
        while let Some(request) = self.queue.take() {
            self.is_push_whole &= self.deliver(&request);
            self.status.set_backlog_bytes(self.queue.queued_bytes());

            let Some(began) = request.ends_push_of else { continue };
            if std::mem::replace(&mut self.is_push_whole, true) {
                self.status.record_success(began);
                if std::mem::take(&mut self.has_logged_failure) {
                    log::info!("pushes to {} are accepted again", self.status.name());
                }
            }
        }
    }

    /// Sends `request` until it is accepted or given up. Returns whether all of its samples were accepted.
    fn deliver(&mut self, request: &Request) -> bool {
        let samples = request.body.size.samples;
        let mut internal_errors = 0;
        while request.queued_at.elapsed() < MAX_REQUEST_AGE {
            self.queue.pause_until(self.quiet_until);
            let is_stopping = self.queue.stage() != Stage::Running;
            // Only a stop ends the pause early.
            if is_stopping && Instant::now() < self.quiet_until {
                self.stop("it has asked for a pause");
                break;
            }
            let error = match watchdog::waiting(|| self.post(&request.body.compressed)) {
                Ok(reply) => return self.record_acceptance(samples, &reply),
                Err(error) => error,
            };
            self.record_failure(request, &error);
            if !should_retry(self.target.protocol, &error) {
                self.status.count_samples(Outcome::Rejected, samples);
                return false;
            }
            if is_stopping {
                self.stop(&error.to_string());
                break;
            }
            internal_errors += u32::from(status_of(&error) == Some(StatusCode::INTERNAL_SERVER_ERROR));
            if request.body.is_extension && internal_errors == MAX_INTERNAL_ERRORS {
                break;
            }
            self.back_off();
        }
        self.status.count_samples(Outcome::Dropped, samples);
        false
    }

    /// Makes one request. With remote write, a success never reports rejected samples.
    fn post(&self, body: &[u8]) -> Result<PartialSuccess, PostError> {
        let PushTarget { protocol, endpoint, is_gzipped, .. } = &self.target;
        let headers = match protocol {
            Protocol::Otlp => otlp::request::headers(*is_gzipped),
            Protocol::RemoteWrite => remote_write::HEADERS,
        };
        let (reply, reply_body) = endpoint.post(headers, body)?.into_parts();
        let mut text = Vec::new();
        // If the body breaks off, the status still says what has become of the request.
        let _ = reply_body.into_reader().take(MAX_REPLY_BYTES).read_to_end(&mut text);

        let reason = match (protocol, reply.status.is_success()) {
            (Protocol::Otlp, true) => return Ok(otlp::reply::partial_success(&text)),
            (Protocol::RemoteWrite, true) => return Ok(PartialSuccess::default()),
            (Protocol::Otlp, false) => otlp::reply::reason_of_refusal(text),
            (Protocol::RemoteWrite, false) => text,
        };
        let refusal = Refusal::read(reply.status, &reply.headers, reason.as_slice(), &endpoint.secrets());
        Err(PostError::Refused(refusal))
    }

    /// Records the success of a request with this many `samples`. Returns whether none was rejected.
    fn record_acceptance(&mut self, samples: u64, reply: &PartialSuccess) -> bool {
        self.backoff = MIN_BACKOFF;
        let rejected = u64::try_from(reply.rejected_points).unwrap_or(0).min(samples);
        self.status.count_samples(Outcome::Sent, samples - rejected);
        if rejected == 0 && reply.message.is_empty() {
            return true;
        }

        let message = loggable(reply.message.as_bytes(), &self.target.endpoint.secrets());
        if rejected == 0 {
            if self.warning_log.allow() {
                log::warn!("the push target {} warns: {message}", self.status.name());
            }
            return true;
        }
        self.status.count_samples(Outcome::Rejected, rejected);
        self.report_failure("partial", &format!("it rejects {rejected} of {samples} data points: {message}"));
        false
    }

    fn record_failure(&mut self, request: &Request, error: &PostError) {
        self.status.set_backlog_bytes(self.queue.queued_bytes() + request.body.compressed.len());
        let PostError::Refused(refusal) = error else {
            let reason = if matches!(error, PostError::TimedOut) { "timeout" } else { "connection" };
            self.report_failure(reason, &error.to_string());
            return;
        };
        self.quiet_until = Instant::now() + refusal.retry_after;
        let mut description = refusal.to_string();
        if refusal.status == StatusCode::PAYLOAD_TOO_LARGE {
            self.queue.shrink_requests(request.body.size.bytes);
            description.push_str("; later requests will be smaller");
        } else if refusal.first_line.contains("native histograms") {
            description.push_str("; turn them on there, or turn native_histograms off for this target");
        }
        self.report_failure(refusal.status.as_str(), &description);
    }

    /// Shows a failure in the built-in metrics, under `reason`, and in the log.
    fn report_failure(&mut self, reason: &str, description: &str) {
        self.status.record_failure(reason);
        if self.failure_log.allow() {
            log::error!("cannot push to {}: {description}", self.status.name());
            self.has_logged_failure = true;
        }
    }

    /// Pauses before a request is repeated. The pause is partly random, so that the hosts of a fleet do not all
    /// come back at the same moment.
    fn back_off(&mut self) {
        let pause = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);
        self.queue.pause_until(Instant::now() + pause);
    }

    /// Gives up all that is queued, because a reader that is stopping does not wait for a target in trouble.
    fn stop(&self, cause: &str) {
        log::warn!("the last samples for {} are not sent, because {cause}", self.status.name());
        self.queue.advance_to(Stage::Stopped);
    }
}

fn status_of(error: &PostError) -> Option<StatusCode> {
    match error {
        PostError::Refused(refusal) => Some(refusal.status),
        _ => None,
    }
}

/// Returns whether `protocol` has a request repeated after `error`.
fn should_retry(protocol: Protocol, error: &PostError) -> bool {
    let Some(status) = status_of(error) else {
        return true;
    };
    match protocol {
        Protocol::Otlp => matches!(status.as_u16(), 429 | 502 | 503 | 504),
        Protocol::RemoteWrite => status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retried_statuses(protocol: Protocol) -> Vec<u16> {
        let is_retried = |&status: &u16| {
            let status = StatusCode::from_u16(status).unwrap();
            let refusal = Refusal { status, retry_after: Duration::ZERO, first_line: String::new() };
            should_retry(protocol, &PostError::Refused(refusal))
        };
        [301, 400, 401, 404, 408, 413, 429, 500, 501, 502, 503, 504, 507]
            .into_iter()
            .filter(is_retried)
            .collect()
    }

    #[test]
    fn each_protocol_retries_the_statuses_that_its_specification_lists() {
        assert_eq!(retried_statuses(Protocol::Otlp), [429, 502, 503, 504]);
        assert_eq!(retried_statuses(Protocol::RemoteWrite), [429, 500, 501, 502, 503, 504, 507]);
    }
}
