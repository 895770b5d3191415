//! A *peer*, which is one address of an upstream server: whether it may take a request, and recording how it
//! has done.
//!
//! All writer processes share a peer's health through the *zone*, the shared-memory file. For a healthy peer,
//! a request reads one word of the zone, and neither writes to it nor reads the clock.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use shmeter::Gauge;

use super::conf::PeerPolicy;
use super::health::{Health, HostTime};
use super::health_table::{HealthRecord, HealthTable};
use super::load::Load;
use crate::net::Address;

/// What all the peers of one upstream need in order to track their health.
#[derive(Clone, Default)]
pub(super) struct HealthTracking {
    pub(super) table: HealthTable,
    /// The `upstream_server_up` gauge, unless the built-in metrics are off.
    pub(super) up_gauge: Option<Gauge>,
    /// Whether the upstream has a `health_check`.
    pub(super) has_health_check: bool,
}

/// A peer, shared by the threads of one writer.
pub(super) struct Peer {
    pub(super) address: Address,
    pub(super) policy: PeerPolicy,
    pub(super) load: Load,
    pub(super) record: HealthRecord,
    has_health_check: bool,
    up_series: Option<UpSeries>,
}

/// A peer's series of `upstream_server_up`.
struct UpSeries {
    gauge: Gauge,
    labels: [String; 2],
    /// Whether the series was missing at the previous refresh.
    was_missing: AtomicBool,
}

impl Peer {
    /// Creates a peer of `upstream`. Its health is whatever other writers have already found.
    pub(super) fn new(
        upstream: &str,
        address: Address,
        policy: PeerPolicy,
        load: Load,
        tracking: &HealthTracking,
    ) -> Peer {
        let up_series = tracking.up_gauge.clone().map(|gauge| UpSeries {
            gauge,
            labels: [upstream.into(), address.to_string()],
            was_missing: AtomicBool::new(false),
        });
        let record = tracking.table.record(upstream, address);
        let peer =
            Peer { address, policy, load, record, has_health_check: tracking.has_health_check, up_series };
        peer.update_gauge();
        peer
    }

    /// Returns whether the peer is worth choosing. This is cheap enough to ask of every peer, because it does
    /// not read the zone for a peer that was healthy when last seen. [`Peer::try_acquire`] has the last word.
    #[inline]
    pub(super) fn seems_available(&self) -> bool {
        if self.policy.is_down || self.load.get() >= self.policy.max_conns {
            return false;
        }
        self.record.was_healthy() || self.health().is_available(&self.policy, HostTime::now())
    }

    /// Returns whether the peer may take a request now. The caller must then send the request to this peer,
    /// because a peer with too many failures gets one trial request in each `fail_timeout`, and this call
    /// uses up that trial.
    #[inline]
    pub(super) fn try_acquire(&self) -> bool {
        if self.policy.is_down {
            return false;
        }
        if self.record.read() == Health::default() {
            return true;
        }
        let now = HostTime::now();
        self.record.update(|health| self.as_configured(health).after_choice(&self.policy, now)).is_some()
    }

    /// Records that the peer has answered a request.
    #[inline]
    pub(super) fn record_success(&self) {
        if !self.record.was_healthy() {
            let now = HostTime::now();
            self.change_health(|health| health.after_success(&self.policy, now));
        }
    }

    /// Records that an attempt has failed through the peer's fault.
    pub(super) fn record_failure(&self) {
        let now = HostTime::now();
        self.change_health(|health| health.after_failure(&self.policy, now));
    }

    /// Records the result of a health check, and returns whether the result differs from the previous one.
    pub(super) fn record_health_check(&self, has_passed: bool) -> bool {
        let previous = self.change_health(|health| health.after_check(has_passed));
        let had_passed = !previous.fails_check;
        has_passed != had_passed
    }

    /// Does the peer's periodic work, and returns whether its health is shared with the other writers.
    ///
    /// This keeps the peer's record from expiring. It also corrects the gauge, which is out of date if a
    /// failure has grown old, or if a writer was killed between changing the health and setting the gauge.
    pub(super) fn refresh(&self) -> bool {
        let is_shared = self.record.share();
        let is_up = f64::from(self.is_up());
        if let Some(series) = &self.up_series {
            let shown = series.gauge.get(series.labels.each_ref());
            // At a reload, the master removes a departed peer's series just before it stops this writer's
            // periodic work. So a missing series is put back only when it is found missing again.
            let was_missing = series.was_missing.swap(shown.is_none(), Relaxed);
            if shown.map_or(was_missing, |shown| shown != is_up) {
                series.gauge.set(series.labels.each_ref(), is_up);
            }
        }
        is_shared
    }

    /// Applies `change`, and returns the health that it replaced.
    fn change_health(&self, change: impl Fn(Health) -> Health) -> Health {
        let previous = self.record.update(|health| Some(change(self.as_configured(health))));
        self.update_gauge();
        previous.unwrap_or_default()
    }

    fn health(&self) -> Health {
        self.as_configured(self.record.read())
    }

    /// Leaves out a failed health check if this conf has no checks. An earlier conf's failed check would
    /// otherwise keep the peer out of use for good.
    fn as_configured(&self, mut health: Health) -> Health {
        health.fails_check &= self.has_health_check;
        health
    }

    fn is_up(&self) -> bool {
        !self.policy.is_down && self.health().is_up(&self.policy, HostTime::now())
    }

    fn update_gauge(&self) {
        if let Some(series) = &self.up_series {
            series.gauge.set(series.labels.each_ref(), f64::from(self.is_up()));
        }
    }
}
