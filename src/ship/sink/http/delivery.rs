//! Divides an HTTP sink's rows among requests, and decides what to do when a request fails.
//!
//! The store offers the same rows again and again until the sink has delivered all of them. So a failure that
//! the rows themselves cause would repeat for ever, unless the next attempt differs from the last:
//!
//! - If a request may have been too large, later requests are half its size.
//! - If only some of the rows were delivered, the next attempt sends only the others. A receiver that admits a
//!   few requests a minute would otherwise get the same first rows each time.
//!
//! No row is ever dropped. A single row that is too large fails each attempt, until the receiver takes it.

use std::io;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use ureq::http::StatusCode;
use uuid::Uuid;

use crate::http_client::failure::{PostError, Refusal};
use crate::ship::row::Row;
use crate::ship::sink::json_lines::write_json_line;

const MAX_ROWS_PER_REQUEST: usize = 5000;
/// How long a reduced size of requests stays in force. The receiver's limit may have been raised meanwhile.
const SIZE_LIMIT_LIFETIME: Duration = Duration::from_secs(600);
/// A body of up to this size fits in a socket's buffer, so its size cannot be the cause of a closed
/// connection or a timeout.
const SMALL_BODY_BYTES: usize = 64 << 10;
/// How long a shutdown may spend in all on waits that the receiver asks for. The shutdown gives up a sink that
/// makes no progress for 10 seconds, so this must be well below that.
const MAX_SHUTDOWN_WAIT: Duration = Duration::from_secs(5);

/// Why some rows were not delivered. The message follows "cannot post to HOST: ".
#[derive(Debug, thiserror::Error)]
pub(super) enum DeliveryError {
    #[error(transparent)]
    Encoding(#[from] io::Error),
    #[error(transparent)]
    Post(#[from] PostError),
    #[error("its Retry-After has not passed: {0}")]
    Waiting(Refusal),
    #[error("one row of {bytes} bytes is too large, so raise the receiver's limit: {refusal}")]
    RowTooLarge { bytes: usize, refusal: Refusal },
}

/// What an HTTP sink remembers about its receiver from one shipment to the next.
#[derive(Clone, Default)]
pub(super) struct Delivery {
    size_limit: Option<SizeLimit>,
    wait: Option<RequestedWait>,
    /// For each metric whose last attempt failed, the ids of the rows that the receiver has taken.
    delivered_by_metric: FxHashMap<String, FxHashSet<Uuid>>,
    /// How much longer the shutdown may wait for the receiver. It is `None` until the shutdown begins.
    shutdown_wait_left: Option<Duration>,
}

/// The size to which requests have been reduced.
#[derive(Clone)]
struct SizeLimit {
    bytes: usize,
    expires_at: Instant,
}

/// The time during which the receiver wants no request, and the reply that said so.
#[derive(Clone)]
struct RequestedWait {
    ends_at: Instant,
    refusal: Refusal,
}

/// The body of one request.
struct Body {
    bytes: Vec<u8>,
    row_count: usize,
}

impl Body {
    /// Encodes as many of the first `rows` as fit in `max_bytes`, and always at least one.
    fn fill(rows: &[&Row], max_bytes: usize) -> io::Result<Body> {
        let mut body = Body { bytes: Vec::new(), row_count: 0 };
        for row in rows.iter().take(MAX_ROWS_PER_REQUEST) {
            let length_without_row = body.bytes.len();
            write_json_line(row, &mut body.bytes)?;
            if body.bytes.len() > max_bytes && body.row_count > 0 {
                body.bytes.truncate(length_without_row);
                break;
            }
            body.row_count += 1;
        }
        Ok(body)
    }

    /// Returns whether sending fewer rows might avoid `error`.
    fn may_be_too_large(&self, error: &PostError) -> bool {
        match error {
            PostError::Refused(refusal) => refusal.status == StatusCode::PAYLOAD_TOO_LARGE,
            // Many servers answer 413 and close the connection while the body is still being sent. The sink
            // then sees only the closed connection.
            PostError::Closed(_) | PostError::TimedOut => self.bytes.len() > SMALL_BODY_BYTES,
            PostError::InvalidUrl | PostError::Transport(_) => false,
        }
    }
}

impl Delivery {
    /// Makes the coming deliveries go ahead even if the receiver has asked for a long wait, because their rows
    /// would otherwise be lost. Short waits are still observed.
    pub(super) fn begin_shutdown(&mut self) {
        self.shutdown_wait_left.get_or_insert(MAX_SHUTDOWN_WAIT);
    }

    /// Delivers `rows`, which belong to one metric. `post` makes one request with the body that it is given.
    pub(super) fn deliver(
        &mut self,
        rows: &[Row],
        post: impl FnMut(&[u8]) -> Result<(), PostError>,
    ) -> Result<(), DeliveryError> {
        let Some(Row { metric, .. }) = rows.first() else {
            return Ok(());
        };
        let delivered_before = self.delivered_by_metric.remove(metric).unwrap_or_default();
        let mut delivered = FxHashSet::default();
        let mut unsent = Vec::new();
        for row in rows {
            if delivered_before.contains(&row.id) {
                delivered.insert(row.id);
            } else {
                unsent.push(row);
            }
        }

        let outcome = self.send_in_parts(&unsent, &mut delivered, post);
        if outcome.is_err() {
            self.delivered_by_metric.insert(metric.clone(), delivered);
        }
        outcome
    }

    /// Sends `unsent` in as many requests as it takes, and adds the id of each accepted row to `delivered`.
    fn send_in_parts(
        &mut self,
        mut unsent: &[&Row],
        delivered: &mut FxHashSet<Uuid>,
        mut post: impl FnMut(&[u8]) -> Result<(), PostError>,
    ) -> Result<(), DeliveryError> {
        let mut max_bytes = self.max_body_bytes();
        // The failure that has reduced `max_bytes`, until a smaller request shows that the size was its cause.
        let mut cause_of_split = None;
        // The size of the smallest row that has been refused by itself, and that refusal.
        let mut refused_row: Option<(usize, Refusal)> = None;

        while !unsent.is_empty() {
            let body = Body::fill(unsent, max_bytes)?;
            let (part, rest) = unsent.split_at(body.row_count);
            let size = body.bytes.len();
            let is_known_to_be_too_large = refused_row.as_ref().is_some_and(|(bytes, _)| size >= *bytes);
            if is_known_to_be_too_large && body.row_count == 1 {
                unsent = rest;
                continue;
            }

            self.observe_wait()?;
            let Err(error) = post(&body.bytes) else {
                if let Some(cause) = cause_of_split.take() {
                    log::warn!("requests to the sink are now limited to {max_bytes} bytes, because {cause}");
                    self.limit_size(max_bytes);
                }
                delivered.extend(part.iter().map(|row| row.id));
                unsent = rest;
                continue;
            };
            self.note_wait(&error);

            if !body.may_be_too_large(&error) {
                if self.can_wait_in_shutdown() {
                    continue;
                }
                return Err(error.into());
            }
            match error {
                // The rows after this one are still sent.
                PostError::Refused(refusal) if body.row_count == 1 => {
                    refused_row = Some((size, refusal));
                    unsent = rest;
                }
                _ if body.row_count == 1 => return Err(error.into()),
                // Another request could take as long again, so the smaller size waits for the next attempt.
                PostError::TimedOut => {
                    self.limit_size(size / 2);
                    return Err(error.into());
                }
                _ => {
                    max_bytes = size / 2;
                    // A `Retry-After` ends this attempt before a smaller request has been tried.
                    if self.wait.is_some() {
                        self.limit_size(max_bytes);
                    }
                    cause_of_split = Some(error);
                }
            }
        }

        let Some((bytes, refusal)) = refused_row else {
            return Ok(());
        };
        // The receiver may be refusing every request for now, so the size that was reached means nothing.
        self.size_limit = None;
        Err(DeliveryError::RowTooLarge { bytes, refusal })
    }

    fn max_body_bytes(&self) -> usize {
        match &self.size_limit {
            Some(limit) if Instant::now() < limit.expires_at => limit.bytes,
            _ => usize::MAX,
        }
    }

    fn limit_size(&mut self, bytes: usize) {
        self.size_limit = Some(SizeLimit { bytes, expires_at: Instant::now() + SIZE_LIMIT_LIFETIME });
    }

    /// Starts the wait that the receiver has asked for, if `error` is a reply with `Retry-After`.
    fn note_wait(&mut self, error: &PostError) {
        if let PostError::Refused(refusal) = error
            && !refusal.retry_after.is_zero()
        {
            let ends_at = Instant::now() + refusal.retry_after;
            self.wait = Some(RequestedWait { ends_at, refusal: refusal.clone() });
        }
    }

    /// Returns `Ok` if a request may be sent now. Outside a shutdown this never sleeps, because the rows that
    /// are being shipped are hidden from other hosts and from queries meanwhile.
    fn observe_wait(&mut self) -> Result<(), DeliveryError> {
        let Some(wait) = &self.wait else {
            return Ok(());
        };
        let remaining = wait.ends_at.saturating_duration_since(Instant::now());
        match &mut self.shutdown_wait_left {
            None if !remaining.is_zero() => return Err(DeliveryError::Waiting(wait.refusal.clone())),
            Some(left) if remaining <= *left => {
                *left -= remaining;
                std::thread::sleep(remaining);
            }
            // The wait is over, or is too long for a shutdown.
            _ => {}
        }
        self.wait = None;
        Ok(())
    }

    /// Returns whether a shutdown has time for the wait that the receiver has just asked for.
    fn can_wait_in_shutdown(&self) -> bool {
        match (&self.wait, self.shutdown_wait_left) {
            (Some(wait), Some(left)) => wait.refusal.retry_after <= left,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::ship::row::Measure;
    use crate::store::Millis;

    /// Returns `count` rows of about 1,000 bytes each.
    fn rows(count: u128) -> Vec<Row> {
        let row = |number| Row {
            id: Uuid::from_u128(number),
            metric: "m".into(),
            kind: Kind::Counter,
            window: Millis(0),
            resolution: Duration::from_secs(1),
            labels: [("l".to_owned(), "x".repeat(870))].into(),
            measure: Measure::Value(1.0),
        };
        (0..count).map(row).collect()
    }

    fn refused(status: u16, retry_after: Duration) -> PostError {
        let status = StatusCode::from_u16(status).unwrap();
        PostError::Refused(Refusal { status, retry_after, first_line: String::new() })
    }

    fn too_large() -> PostError {
        refused(413, Duration::ZERO)
    }

    /// Counts the requests that it gets, and the rows of those that it accepts.
    #[derive(Default)]
    struct Receiver {
        request_count: usize,
        row_count: usize,
    }

    impl Receiver {
        /// Accepts `body` if it has at most `max_bytes`, and otherwise fails with `error`.
        fn take(&mut self, body: &[u8], max_bytes: usize, error: PostError) -> Result<(), PostError> {
            self.request_count += 1;
            if body.len() > max_bytes {
                return Err(error);
            }
            self.row_count += body.iter().filter(|&&byte| byte == b'\n').count();
            Ok(())
        }
    }

    #[test]
    fn requests_shrink_until_they_are_accepted_and_then_stay_small() {
        let closed = || PostError::Closed(io::ErrorKind::BrokenPipe.into());
        for error in [too_large, closed] {
            let mut delivery = Delivery::default();
            let mut receiver = Receiver::default();
            delivery.deliver(&rows(1000), |body| receiver.take(body, 100_000, error())).unwrap();
            assert_eq!(receiver.row_count, 1000);
            delivery
                .deliver(&rows(1000), |body| receiver.take(body, 100_000, PostError::InvalidUrl))
                .unwrap();
        }
    }

    #[test]
    fn a_timeout_or_a_413_with_retry_after_makes_the_next_attempt_smaller() {
        for error in [PostError::TimedOut, refused(413, Duration::from_secs(60))] {
            let mut delivery = Delivery::default();
            let mut error = Some(error);
            delivery.deliver(&rows(1000), |_| Err(error.take().unwrap())).unwrap_err();
            delivery.wait = None;
            let mut receiver = Receiver::default();
            delivery
                .deliver(&rows(1000), |body| receiver.take(body, 600_000, PostError::InvalidUrl))
                .unwrap();
        }
    }

    #[test]
    fn a_row_that_is_too_large_holds_back_no_other_and_is_sent_once_the_limit_is_raised() {
        let mut rows = rows(100);
        rows[40].labels.insert("big".into(), "x".repeat(20_000));
        let mut delivery = Delivery::default();
        let mut receiver = Receiver::default();
        let error = delivery.deliver(&rows, |body| receiver.take(body, 10_000, too_large())).unwrap_err();
        assert!(matches!(error, DeliveryError::RowTooLarge { bytes: 20_000.., .. }), "{error}");
        assert_eq!(receiver.row_count, 99);

        delivery.deliver(&rows, |body| receiver.take(body, 30_000, too_large())).unwrap();
        assert_eq!(receiver.row_count, 100);
    }

    #[test]
    fn a_receiver_that_refuses_every_size_gets_few_requests_and_leaves_no_limit_behind() {
        let mut delivery = Delivery::default();
        let mut receiver = Receiver::default();
        delivery.deliver(&rows(1000), |body| receiver.take(body, 0, too_large())).unwrap_err();
        assert!(receiver.request_count < 15, "{}", receiver.request_count);
        assert_eq!(delivery.max_body_bytes(), usize::MAX);
    }

    #[test]
    fn attempts_that_each_get_one_request_through_deliver_every_row_once() {
        let rows = rows(100);
        let mut delivery = Delivery::default();
        delivery.limit_size(10_000);
        let mut receiver = Receiver::default();
        let succeeds = |_| {
            let mut allowances = [usize::MAX, 0].into_iter();
            let post =
                |body: &[u8]| receiver.take(body, allowances.next().unwrap(), refused(429, Duration::ZERO));
            delivery.deliver(&rows, post).is_ok()
        };
        assert!((0..20).any(succeeds));
        assert_eq!(receiver.row_count, 100);
        assert!(delivery.delivered_by_metric.is_empty());
    }

    #[test]
    fn nothing_is_sent_during_a_long_wait_unless_a_shutdown_would_lose_the_rows() {
        let mut delivery = Delivery::default();
        delivery.deliver(&rows(1), |_| Err(refused(503, Duration::from_secs(300)))).unwrap_err();
        let error = delivery.deliver(&rows(1), |_| panic!("a request was sent")).unwrap_err();
        assert!(matches!(error, DeliveryError::Waiting(_)), "{error}");

        delivery.begin_shutdown();
        delivery.deliver(&rows(1), |_| Ok(())).unwrap();
    }

    #[test]
    fn a_shutdown_observes_a_short_wait_and_tries_again() {
        let wait = Duration::from_millis(20);
        let mut delivery = Delivery::default();
        delivery.begin_shutdown();
        let started = Instant::now();
        let mut replies = [Err(refused(429, wait)), Ok(())].into_iter();
        delivery.deliver(&rows(1), |_| replies.next().unwrap()).unwrap();
        assert!(started.elapsed() >= wait);
    }
}
