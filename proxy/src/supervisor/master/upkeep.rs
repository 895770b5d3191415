//! The master's periodic work on the built-in metrics: measuring the processes, and removing idle routes.
//!
//! A *generation* is one loading of the conf, with its metrics. The state here outlasts a generation.

use std::time::{Duration, Instant};

use shmeter_pingora::admin::WorkerList;
use shmeter_pingora::plugin::ProcessSampler;

use super::generation::Generation;
use crate::supervisor::pool::ROLES;

/// The master's value of the label `role`.
const MASTER_ROLE: &str = "master";
/// The longest pause between two searches for idle routes, while requests find no room for theirs.
const MAX_ROUTE_SEARCH_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct MetricsUpkeep {
    sampler: ProcessSampler,
    last_route_search: Instant,
    /// How many requests had found no room for their route by the time of that search.
    route_overflows: f64,
}

impl MetricsUpkeep {
    /// `is_upgrade` says that this process has been running another program, which has done the same work.
    pub(super) fn new(is_upgrade: bool) -> MetricsUpkeep {
        let mut roles = vec![MASTER_ROLE];
        roles.extend(ROLES.map(|role| role.as_str()));
        MetricsUpkeep {
            sampler: ProcessSampler::new(roles, is_upgrade),
            last_route_search: Instant::now(),
            route_overflows: 0.0,
        }
    }

    /// Does whatever is due.
    pub(super) fn run(&mut self, current: &Generation<'_>, workers: &WorkerList) {
        let mut processes = vec![(std::process::id(), MASTER_ROLE)];
        for worker in workers.workers.iter().chain(&workers.draining) {
            processes.push((worker.pid, worker.role.as_str()));
        }
        self.sampler.sample_if_due(&current.process_metrics, &processes);
        self.make_room_for_routes(current);
    }

    /// Removes the idle routes, but only if requests have found no room for theirs since the last search. So a conf
    /// that stays within `max_routes` loses no series, and costs no walks of the zone.
    fn make_room_for_routes(&mut self, current: &Generation<'_>) {
        let interval = current.conf.metrics.route_limit.max_idle.min(MAX_ROUTE_SEARCH_INTERVAL);
        if self.last_route_search.elapsed() < interval {
            return;
        }
        self.last_route_search = Instant::now();
        let recorder = current.plugin.recorder();
        let overflows = recorder.route_overflow_count();
        // Without the counter, whose name a user's metric may have taken, every search is made.
        if overflows == Some(self.route_overflows) {
            return;
        }
        let new_overflows = overflows.map_or(0.0, |overflows| overflows - self.route_overflows);
        self.route_overflows = overflows.unwrap_or_default();

        let removed = recorder.remove_idle_routes();
        if new_overflows > 0.0 {
            log::warn!(
                "requests are counted under the route \"other\", because \"max_routes\" is reached; \
                {removed} idle routes have been removed to make room"
            );
        }
    }
}
