//! What is known about one peer's health, and the rules by which that changes.
//!
//! Two things can take a peer out of use. Failed requests do so as in nginx, by `max_fails` and
//! `fail_timeout`. A failed health check does so until a later check passes.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. All writer processes share a peer's
//! health as one 64-bit word, so that each change is a single atomic step. The word of a healthy peer is 0.
//!
//! ```text
//!       63               62              61        60 .. 42     41 .. 0
//! | fails_check | last_attempt_failed | is_on_trial | failures | suspected_at |
//! ```

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::conf::PeerPolicy;

const FAILS_CHECK: u64 = 1 << 63;
const LAST_ATTEMPT_FAILED: u64 = 1 << 62;
const IS_ON_TRIAL: u64 = 1 << 61;
const FAILURES_SHIFT: u32 = 42;
/// The most failures that the word can count. A higher `max_fails` acts as this number.
const MAX_FAILURES: u32 = (1 << 19) - 1;

/// A moment, in milliseconds since the host started. Unlike an `Instant`, it can be stored in shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct HostTime(u64);

impl HostTime {
    /// The 42 bits that a time takes up, which last for 139 years.
    const MASK: u64 = (1 << FAILURES_SHIFT) - 1;

    pub(super) fn now() -> HostTime {
        let time = clock_gettime(ClockId::Monotonic);
        HostTime::from_word(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
    }

    /// Reads a time from the low bits of `word`.
    pub(super) fn from_word(word: u64) -> HostTime {
        HostTime(word & HostTime::MASK)
    }

    pub(super) fn to_word(self) -> u64 {
        self.0
    }

    /// Returns how far apart two times are, whichever is the earlier.
    ///
    /// A stored time can be a little after a caller's "now", if another process has just stored it. It can
    /// also be far in the future, if it was stored before the host restarted. The distance makes the first
    /// kind recent and the second kind old.
    pub(super) fn distance_to(self, other: HostTime) -> Duration {
        Duration::from_millis(self.0.abs_diff(other.0))
    }
}

/// A peer's health. The default value is that of a peer with nothing against it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Health {
    /// Whether the latest health check failed.
    pub(super) fails_check: bool,
    last_attempt_failed: bool,
    /// Whether the peer has been given a trial request since it last failed.
    is_on_trial: bool,
    /// The failures that count toward `max_fails`.
    failures: u32,
    /// When the peer last failed, or was last given a trial request.
    suspected_at: HostTime,
}

impl Health {
    #[inline]
    pub(super) fn from_word(word: u64) -> Health {
        Health {
            fails_check: word & FAILS_CHECK != 0,
            last_attempt_failed: word & LAST_ATTEMPT_FAILED != 0,
            is_on_trial: word & IS_ON_TRIAL != 0,
            failures: (word >> FAILURES_SHIFT) as u32 & MAX_FAILURES,
            suspected_at: HostTime::from_word(word),
        }
    }

    pub(super) fn to_word(self) -> u64 {
        let flag = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
        flag(self.fails_check, FAILS_CHECK)
            | flag(self.last_attempt_failed, LAST_ATTEMPT_FAILED)
            | flag(self.is_on_trial, IS_ON_TRIAL)
            | (u64::from(self.failures) << FAILURES_SHIFT)
            | self.suspected_at.to_word()
    }

    /// Returns whether the peer may take a request. A peer with too many failures may take one trial request
    /// in each `fail_timeout`.
    pub(super) fn is_available(self, policy: &PeerPolicy, now: HostTime) -> bool {
        let awaits_trial = self.has_too_many_failures(policy) && self.is_recent(policy, now);
        !self.fails_check && !awaits_trial
    }

    /// Returns the value of `upstream_server_up`. A failed attempt shows there even if the peer stays in use,
    /// but for no longer than `fail_timeout`, because the peer may get no further request that could clear it.
    pub(super) fn is_up(self, policy: &PeerPolicy, now: HostTime) -> bool {
        let has_just_failed = self.last_attempt_failed && self.is_recent(policy, now);
        self.is_available(policy, now) && !has_just_failed
    }

    /// Returns the health once the peer has been given a request, which may use up its trial. Returns `None`
    /// if the peer may not take one.
    pub(super) fn after_choice(self, policy: &PeerPolicy, now: HostTime) -> Option<Health> {
        if !self.is_available(policy, now) {
            return None;
        }
        if self.has_too_many_failures(policy) {
            return Some(Health { is_on_trial: true, suspected_at: now, ..self });
        }
        Some(self)
    }

    /// Returns the health once the peer has answered a request.
    ///
    /// A success clears the failures only during a trial, or if they are older than `fail_timeout`. If every
    /// success cleared them, a peer that fails every other request would never reach a `max_fails` of 2.
    pub(super) fn after_success(self, policy: &PeerPolicy, now: HostTime) -> Health {
        if self.is_on_trial || !self.is_recent(policy, now) {
            return self.without_failures();
        }
        Health { last_attempt_failed: false, ..self }
    }

    /// Returns the health once an attempt has failed through the peer's fault.
    pub(super) fn after_failure(self, policy: &PeerPolicy, now: HostTime) -> Health {
        // Old failures are forgotten, unless they have taken the peer out of use. In that case they still
        // count, so that a failed trial request keeps the peer out.
        let still_count = self.has_too_many_failures(policy) || self.is_recent(policy, now);
        let earlier_failures = if still_count { self.failures } else { 0 };
        Health {
            fails_check: self.fails_check,
            last_attempt_failed: true,
            is_on_trial: false,
            failures: (earlier_failures + 1).min(MAX_FAILURES),
            suspected_at: now,
        }
    }

    /// Returns the health after a health check. A peer that passes again starts with no failures.
    pub(super) fn after_check(self, has_passed: bool) -> Health {
        if has_passed && self.fails_check {
            return Health::default();
        }
        Health { fails_check: !has_passed, ..self }
    }

    /// Returns the health with only the result of the health check left.
    pub(super) fn without_failures(self) -> Health {
        Health { fails_check: self.fails_check, ..Health::default() }
    }

    fn has_too_many_failures(self, policy: &PeerPolicy) -> bool {
        policy.max_fails > 0 && self.failures >= policy.max_fails.min(MAX_FAILURES)
    }

    fn is_recent(self, policy: &PeerPolicy, now: HostTime) -> bool {
        self.suspected_at.distance_to(now) < policy.fail_timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a policy with the default `fail_timeout`, which is 10 seconds.
    fn max_fails(max_fails: u32) -> PeerPolicy {
        PeerPolicy { max_fails, ..PeerPolicy::default() }
    }

    fn second(seconds: u64) -> HostTime {
        HostTime(seconds * 1000)
    }

    fn failed_at(policy: &PeerPolicy, seconds: u64) -> Health {
        Health::default().after_failure(policy, second(seconds))
    }

    #[test]
    fn every_word_is_read_and_written_without_loss() {
        assert_eq!(Health::default().to_word(), 0);
        for word in (0..64).map(|bit| 1 << bit).chain([u64::MAX]) {
            assert_eq!(Health::from_word(word).to_word(), word);
        }
    }

    #[test]
    fn failures_add_up_even_with_successes_between_them() {
        let policy = &max_fails(2);
        let health = failed_at(policy, 100).after_success(policy, second(101));
        assert!(health.is_up(policy, second(101)));
        assert!(!health.after_failure(policy, second(102)).is_available(policy, second(102)));
    }

    #[test]
    fn failures_older_than_the_fail_timeout_are_forgotten() {
        let policy = &max_fails(2);
        assert!(failed_at(policy, 100).after_failure(policy, second(110)).is_available(policy, second(110)));
        assert_eq!(failed_at(policy, 100).after_success(policy, second(110)), Health::default());
    }

    #[test]
    fn a_peer_that_is_out_of_use_gets_one_trial_in_each_fail_timeout() {
        let policy = &max_fails(1);
        assert_eq!(failed_at(policy, 100).after_choice(policy, second(109)), None);
        let on_trial = failed_at(policy, 100).after_choice(policy, second(110)).unwrap();
        assert_eq!(on_trial.after_choice(policy, second(119)), None);
        assert_eq!(on_trial.after_success(policy, second(111)), Health::default());
        assert!(!on_trial.after_failure(policy, second(125)).is_available(policy, second(126)));
        // The writer that began the trial may have been killed, so that it has no result.
        assert!(on_trial.after_choice(policy, second(120)).is_some());
    }

    #[test]
    fn a_request_that_began_before_the_failure_does_not_bring_the_peer_back() {
        let policy = &max_fails(1);
        assert!(!failed_at(policy, 100).after_success(policy, second(101)).is_up(policy, second(101)));
    }

    #[test]
    fn a_failure_shows_for_the_fail_timeout_even_if_the_peer_stays_in_use() {
        let policy = &max_fails(0);
        let health = failed_at(policy, 100);
        assert!(health.is_available(policy, second(100)));
        assert!(!health.is_up(policy, second(109)));
        assert!(health.is_up(policy, second(110)));
    }

    #[test]
    fn a_failure_from_before_the_host_restarted_is_old() {
        let policy = &max_fails(1);
        assert!(failed_at(policy, 1_000_000).is_up(policy, second(30)));
        assert!(!failed_at(policy, 31).is_up(policy, second(30)));
    }

    #[test]
    fn the_count_of_failures_stops_at_its_limit() {
        let policy = &max_fails(u32::MAX);
        let health = Health { failures: MAX_FAILURES, ..Health::default() }.after_failure(policy, second(1));
        assert!(!Health::from_word(health.to_word()).is_available(policy, second(1)));
    }

    #[test]
    fn a_failed_check_lasts_until_one_passes_and_that_clears_the_failures() {
        let policy = &max_fails(1);
        let failing = failed_at(policy, 100).after_check(false);
        assert!(!failing.after_success(policy, second(500)).is_available(policy, second(500)));
        assert_eq!(failing.after_check(true), Health::default());
        // A peer can pass its checks and still fail requests.
        assert!(!failed_at(policy, 100).after_check(true).is_available(policy, second(101)));
    }
}
