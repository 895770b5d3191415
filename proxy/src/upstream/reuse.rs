//! The limits on reusing a connection to an upstream server: `keepalive_requests`, `keepalive_time` and
//! `keepalive_timeout`.

use std::time::{Duration, Instant};

/// An upstream's limits for each of its connections.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ReuseLimits {
    pub(crate) max_requests: u64,
    /// A request that starts when the connection is this old is the connection's last.
    pub(crate) max_age: Option<Duration>,
    pub(crate) idle_timeout: Duration,
}

impl Default for ReuseLimits {
    fn default() -> ReuseLimits {
        ReuseLimits { max_requests: u64::MAX, max_age: None, idle_timeout: Duration::from_secs(60) }
    }
}

/// What is left of the limits for one connection.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    requests_left: u64,
    expiry: Option<Instant>,
    pub(super) idle_timeout: Duration,
}

impl Allowance {
    /// Creates the allowance of a connection that is opened at `now`.
    pub(super) fn new(limits: ReuseLimits, now: Instant) -> Allowance {
        let expiry = limits.max_age.and_then(|age| now.checked_add(age));
        Allowance { requests_left: limits.max_requests, expiry, idle_timeout: limits.idle_timeout }
    }

    /// Records that a request starts on the connection at `now`.
    #[inline]
    pub(super) fn count_request(&mut self, now: Instant) {
        let has_expired = self.expiry.is_some_and(|expiry| now >= expiry);
        self.requests_left = if has_expired { 0 } else { self.requests_left.saturating_sub(1) };
    }

    /// Returns whether the connection may take no further request.
    #[inline]
    pub(super) fn is_used_up(&self) -> bool {
        self.requests_left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_starts_on_an_old_connection_is_its_last() {
        let opened = Instant::now();
        let limits = ReuseLimits { max_age: Some(Duration::from_secs(2)), ..ReuseLimits::default() };
        let mut allowance = Allowance::new(limits, opened);
        allowance.count_request(opened + Duration::from_secs(1));
        assert!(!allowance.is_used_up());
        allowance.count_request(opened + Duration::from_secs(2));
        assert!(allowance.is_used_up());
    }
}
