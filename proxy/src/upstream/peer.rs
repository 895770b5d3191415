//! A *peer*, which is one address of an upstream server, and what this writer process knows about the
//! address's health.
//!
//! Two things can take a peer out of use. Failed requests do so as in nginx, by `max_fails` and
//! `fail_timeout`. A failed health check does so until a later check passes. Each writer process keeps this
//! state for itself.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use parking_lot::Mutex;
use shmeter::GaugeSeries;

use super::conf::PeerPolicy;

/// A peer, shared by the threads of one writer.
///
/// The atomics guard no other data, and a race between threads can at worst miscount a failure, so all are
/// `Relaxed`.
pub(super) struct Peer {
    pub(super) address: SocketAddr,
    pub(super) policy: PeerPolicy,
    /// The peer's series of `upstream_server_up`, unless the built-in metrics are off.
    up_gauge: Option<GaugeSeries>,
    /// The failures that count toward `max_fails`.
    failures: AtomicU32,
    /// When the peer last failed, or was last given a trial request while it was out of use.
    last_suspected: Mutex<Instant>,
    /// Whether the latest request to the peer failed. Only `up_gauge` uses this, so the gauge shows 0 after a
    /// single failure, even while the peer is still in use.
    last_attempt_failed: AtomicBool,
    /// The result of the latest health check. This stays true if the upstream has no `health_check`.
    passes_health_check: AtomicBool,
}

impl Peer {
    /// Creates a peer that is assumed to be healthy.
    pub(super) fn new(address: SocketAddr, policy: PeerPolicy, up_gauge: Option<GaugeSeries>) -> Peer {
        Peer {
            address,
            policy,
            up_gauge,
            failures: AtomicU32::new(0),
            last_suspected: Mutex::new(Instant::now()),
            last_attempt_failed: AtomicBool::new(false),
            passes_health_check: AtomicBool::new(true),
        }
    }

    /// Returns whether the peer may take a request now. The caller must then send the request to this peer.
    ///
    /// A peer with too many failures gets one trial request in each `fail_timeout`, and this call uses up
    /// that trial. As in nginx, failures never take the only peer of an upstream out of use.
    pub(super) fn try_acquire(&self, is_only_peer: bool) -> bool {
        let PeerPolicy { is_down, max_fails, fail_timeout, .. } = self.policy;
        if is_down || !self.passes_health_check.load(Relaxed) {
            return false;
        }
        let ignores_failures = is_only_peer || max_fails == 0;
        if ignores_failures || self.failures.load(Relaxed) < max_fails {
            return true;
        }
        let mut last_suspected = self.last_suspected.lock();
        let is_trial_due = last_suspected.elapsed() >= fail_timeout;
        if is_trial_due {
            *last_suspected = Instant::now();
        }
        is_trial_due
    }

    /// Records that the peer has answered a request.
    ///
    /// A success clears the failures in two cases: the peer had reached `max_fails`, so that this was
    /// normally its trial request, or the latest failure is older than `fail_timeout`. If every success
    /// cleared them, a peer that fails every other request would never reach a `max_fails` of 2 or more.
    pub(super) fn record_success(&self) {
        let failures = self.failures.load(Relaxed);
        if failures > 0 {
            let was_out_of_use = failures >= self.policy.max_fails;
            if was_out_of_use || self.last_suspected.lock().elapsed() >= self.policy.fail_timeout {
                self.failures.store(0, Relaxed);
            }
        }
        self.last_attempt_failed.store(false, Relaxed);
        self.update_gauge();
    }

    /// Records that an attempt has failed through the peer's fault.
    pub(super) fn record_failure(&self) {
        let mut last_suspected = self.last_suspected.lock();
        let mut failures = self.failures.load(Relaxed);
        // Old failures are forgotten, unless they have taken the peer out of use. In that case they still
        // count, so that a failed trial request keeps the peer out.
        if failures < self.policy.max_fails && last_suspected.elapsed() >= self.policy.fail_timeout {
            failures = 0;
        }
        self.failures.store(failures.saturating_add(1), Relaxed);
        *last_suspected = Instant::now();
        self.last_attempt_failed.store(true, Relaxed);
        self.update_gauge();
    }

    /// Records the result of a health check, and returns whether the result differs from the previous one.
    pub(super) fn record_health_check(&self, passed: bool) -> bool {
        let has_changed = self.passes_health_check.swap(passed, Relaxed) != passed;
        if has_changed && passed {
            self.failures.store(0, Relaxed);
            self.last_attempt_failed.store(false, Relaxed);
        }
        self.update_gauge();
        has_changed
    }

    fn update_gauge(&self) {
        if let Some(gauge) = &self.up_gauge {
            let is_up = !self.policy.is_down
                && self.passes_health_check.load(Relaxed)
                && !self.last_attempt_failed.load(Relaxed);
            gauge.set(is_up.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const AN_HOUR: Duration = Duration::from_secs(3600);

    fn peer(max_fails: u32, fail_timeout: Duration) -> Peer {
        Peer::new(
            ([127, 0, 0, 1], 1).into(),
            PeerPolicy { max_fails, fail_timeout, ..PeerPolicy::default() },
            None,
        )
    }

    // In these tests, the argument of `try_acquire` says whether the peer is its upstream's only one, and
    // that of `record_health_check` says whether the check passed.

    #[test]
    fn failures_add_up_even_with_successes_between_them() {
        let peer = peer(2, AN_HOUR);
        peer.record_failure();
        peer.record_success();
        assert!(peer.try_acquire(false));
        peer.record_failure();
        assert!(!peer.try_acquire(false));
    }

    #[test]
    fn failures_older_than_the_fail_timeout_are_forgotten() {
        let peer = peer(2, Duration::ZERO);
        peer.record_failure();
        peer.record_failure();
        assert_eq!(peer.failures.load(Relaxed), 1);
    }

    #[test]
    fn a_peer_that_is_out_of_use_gets_one_trial_and_returns_if_the_trial_succeeds() {
        let fail_timeout = Duration::from_secs(10);
        let peer = peer(1, fail_timeout);
        peer.record_failure();
        *peer.last_suspected.lock() -= fail_timeout;
        assert!(peer.try_acquire(false));
        assert!(!peer.try_acquire(false));
        peer.record_success();
        assert!(peer.try_acquire(false));
    }

    #[test]
    fn failures_do_not_stop_the_only_peer_or_one_with_max_fails_of_zero() {
        let only = peer(1, AN_HOUR);
        only.record_failure();
        assert!(only.try_acquire(true));

        let unlimited = peer(0, AN_HOUR);
        unlimited.record_failure();
        assert!(unlimited.try_acquire(false));
    }

    #[test]
    fn a_failed_health_check_stops_even_the_only_peer_and_a_passed_one_clears_its_failures() {
        let peer = peer(1, AN_HOUR);
        peer.record_failure();
        assert!(peer.record_health_check(false));
        assert!(!peer.record_health_check(false));
        assert!(!peer.try_acquire(true));
        assert!(peer.record_health_check(true));
        assert!(peer.try_acquire(false));
    }
}
