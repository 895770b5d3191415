//! The cap on the routes that variables produce, which `max_routes` sets.
//!
//! A *route* is the name under which the built-in metrics count a request. With `route $uri_template`, clients
//! choose that name. So a table in the zone (the shared-memory file) lists the routes that have been *admitted*,
//! and once the table is full, a request for any other route is counted under `other`. All writers share the
//! table, so they agree on which routes those are, and the table outlives a reload and a restart.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use shmeter::shm::{Create, Table, TableOptions};
use shmeter::{Counter, Error, Metrics, Overridable};

use crate::builtin;
use crate::config::RouteLimit;
use crate::request::RequestInfo;

/// The table's keys are a host and a route. Each value is one word: the Unix time, in seconds, of the route's
/// latest request.
const TABLE_NAME: &str = "routes 1";
/// The route of the requests whose own route is not admitted.
const OTHER_ROUTE: &str = "other";

/// A set of routes. Each is a `host` label and a `route` label.
pub(super) type RouteSet = HashSet<Vec<String>>;

/// Returns whether a series belongs to one of `routes`. The series' `labels` must start with `host` and `route`.
pub(super) fn is_series_of(routes: &RouteSet, labels: &[String]) -> bool {
    labels.get(..2).is_some_and(|route| routes.contains(route))
}

pub(super) struct RouteCap {
    /// `None` if the zone had no room for the table, in which case no route is admitted.
    admitted: Option<Table>,
    limit: RouteLimit,
    overflows: Overridable<Counter>,
}

impl RouteCap {
    pub(super) fn declare(metrics: &Metrics, limit: RouteLimit) -> Result<RouteCap, Error> {
        Ok(RouteCap {
            admitted: metrics.zone().table(TABLE_NAME, 1, TableOptions::default()).ok(),
            limit,
            overflows: metrics.overridable_counter(builtin::ROUTE_OVERFLOWS.spec(metrics))?,
        })
    }

    /// Makes a request's route `other` if variables have produced it and there is no room for it, and counts that.
    ///
    /// This must precede each write of a route's series, because the route may have been removed for being idle
    /// while the request was open.
    #[inline]
    pub(super) fn enforce(&self, info: &mut RequestInfo) {
        if self.replace_if_over_cap(info)
            && let Some(overflows) = self.overflows.get()
        {
            overflows.inc(());
        }
    }

    /// Like [`RouteCap::enforce`], but counts nothing. Returns whether the route has been replaced.
    #[inline]
    pub(super) fn replace_if_over_cap(&self, info: &mut RequestInfo) -> bool {
        let is_subject_to_cap = info.is_route_variable && info.is_counted();
        if !is_subject_to_cap || self.admit(info.server_name(), info.route()) {
            return false;
        }
        info.set_route(OTHER_ROUTE);
        true
    }

    /// Returns whether requests may be counted under `route`, which is so if it is known or there is room for it.
    fn admit(&self, host: &str, route: &str) -> bool {
        // If `other` were in the table, it could be removed for being idle, along with the series of the overflow.
        if route == OTHER_ROUTE {
            return true;
        }
        let Some(admitted) = &self.admitted else { return false };
        let now = [unix_seconds()];
        let note_use = |words: &[AtomicU64]| {
            // Writing only once a second keeps the writers from contending for a busy route's cache line.
            if words[0].load(Relaxed) != now[0] {
                words[0].store(now[0], Relaxed);
            }
        };
        if admitted.update(&[host, route], note_use).is_some() {
            return true;
        }
        let create = Create::default().limit(self.limit.max_routes).initial(&now);
        admitted.upsert(&[host, route], create, |_words, _is_new| ()).is_ok()
    }

    /// Returns how many requests have overflowed, or `None` if a user's metric has taken the counter's name.
    pub(super) fn overflow_count(&self) -> Option<f64> {
        self.overflows.get()?.get(())
    }

    /// Removes the routes that have been idle for longer than the limit allows, and returns them. This walks the
    /// whole zone.
    pub(super) fn remove_idle(&self) -> RouteSet {
        let mut removed = RouteSet::new();
        let Some(admitted) = &self.admitted else { return removed };
        let oldest_kept = unix_seconds().saturating_sub(self.limit.max_idle.as_secs());
        admitted.delete_where(|entry| {
            let is_idle = entry.value()[0].load(Relaxed) < oldest_kept;
            if is_idle {
                let labels = entry.key().map(|part| String::from_utf8_lossy(&part.to_vec()).into_owned());
                removed.insert(labels.collect());
            }
            is_idle
        });
        removed
    }
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
