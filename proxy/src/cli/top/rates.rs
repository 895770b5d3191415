//! What happened between two samples.
//!
//! A count that has gone down gives no rate for that interval. It is a sum of series, of which only some
//! may have been removed, so taking it to have started again from zero would show a false spike.

use std::collections::HashMap;

use crate::cli::answers::{Durations, Route, Server, Traffic, Upstream};

/// The traffic at the start of an interval, and its length in seconds.
pub(super) type Since<'a> = Option<(&'a Traffic, f64)>;

/// Each is for a second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Rates {
    pub(super) requests: f64,
    pub(super) client_errors: f64,
    pub(super) errors: f64,
    pub(super) received_bytes: f64,
    pub(super) sent_bytes: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Latency {
    pub(super) mean: f64,
    pub(super) p50: Quantile,
    pub(super) p99: Quantile,
}

/// In seconds. The first bucket and the last say too little for a guess at a place inside them.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Quantile {
    Below(f64),
    About(f64),
    Above(f64),
}

pub(super) struct Row<'a, T> {
    pub(super) of: &'a T,
    pub(super) name: [&'a str; 2],
    pub(super) total: u64,
    pub(super) rates: Option<Rates>,
    pub(super) latency: Option<Latency>,
}

pub(super) fn routes<'a>(now: &'a Traffic, since: Since) -> Vec<Row<'a, Route>> {
    let old = since.iter().flat_map(|(before, _)| &before.routes);
    let old: HashMap<_, _> = old.map(|route| ((&route.host, &route.route), route)).collect();
    let none = Route::default();
    let row = |route: &'a Route| {
        let old = old.get(&(&route.host, &route.route)).copied().unwrap_or(&none);
        let rates = since.and_then(|(_, seconds)| {
            let rate =
                |count: fn(&Route) -> u64| Some(count(route).checked_sub(count(old))? as f64 / seconds);
            Some(Rates {
                requests: rate(|route| route.requests)?,
                client_errors: rate(|route| route.client_errors)?,
                errors: rate(|route| route.server_errors)?,
                received_bytes: rate(|route| route.received_bytes)?,
                sent_bytes: rate(|route| route.sent_bytes)?,
            })
        });
        let latency = since.and_then(|_| latency(&now.bounds, &route.durations, &old.durations));
        Row { of: route, name: [&route.host, &route.route], total: route.requests, rates, latency }
    };
    now.routes.iter().map(row).collect()
}

pub(super) fn upstreams<'a>(now: &'a Traffic, since: Since) -> Vec<Row<'a, Upstream>> {
    let old = since.iter().flat_map(|(before, _)| &before.upstreams);
    let old: HashMap<_, _> = old.map(|upstream| (&upstream.upstream, upstream)).collect();
    let none = Upstream::default();
    let row = |upstream: &'a Upstream| {
        let old = old.get(&upstream.upstream).copied().unwrap_or(&none);
        let rates = since.and_then(|(_, seconds)| tries(&upstream.servers, &old.servers, seconds));
        let latency = since.and_then(|_| latency(&now.bounds, &upstream.durations, &old.durations));
        Row { of: upstream, name: [&upstream.upstream, ""], total: upstream.requests, rates, latency }
    };
    now.upstreams.iter().map(row).collect()
}

/// Server by server, since one that leaves takes its counts out of the upstream's.
fn tries(now: &[Server], before: &[Server], seconds: f64) -> Option<Rates> {
    let before: HashMap<_, _> = before.iter().map(|old| (&old.server, (old.requests, old.errors))).collect();
    now.iter().try_fold(Rates::default(), |mut sum, server| {
        let (requests, errors) = before.get(&server.server).copied().unwrap_or_default();
        sum.requests += server.requests.checked_sub(requests)? as f64 / seconds;
        sum.errors += server.errors.checked_sub(errors)? as f64 / seconds;
        Some(sum)
    })
}

fn latency(bounds: &[f64], now: &Durations, before: &Durations) -> Option<Latency> {
    let old = before.buckets.iter().chain(std::iter::repeat(&0));
    let gained = now.buckets.iter().zip(old).map(|(now, old)| Some(now.checked_sub(*old)? as f64));
    let buckets: Vec<f64> = gained.collect::<Option<_>>()?;
    let count = *buckets.last().filter(|&&count| count > 0.0)?;
    Some(Latency {
        mean: (now.seconds - before.seconds).max(0.0) / count,
        p50: quantile(bounds, &buckets, 0.5 * count)?,
        p99: quantile(bounds, &buckets, 0.99 * count)?,
    })
}

/// Inside a bucket it is linear, like Prometheus's `histogram_quantile`.
fn quantile(bounds: &[f64], buckets: &[f64], rank: f64) -> Option<Quantile> {
    let reached = buckets.iter().position(|&count| count >= rank)?;
    let Some(previous) = reached.checked_sub(1) else { return bounds.first().copied().map(Quantile::Below) };
    let low = *bounds.get(previous)?;
    let share = (rank - buckets[previous]) / (buckets[reached] - buckets[previous]);
    Some(bounds.get(reached).map_or(Quantile::Above(low), |high| Quantile::About(low + (high - low) * share)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traffic(buckets: [u64; 3], seconds: f64) -> Traffic {
        let durations = Durations { seconds, buckets: buckets.into() };
        let routes = vec![Route { requests: buckets[2], durations, ..Route::default() }];
        Traffic { bounds: vec![1.0, 3.0], routes, ..Traffic::default() }
    }

    fn between(before: &Traffic, now: &Traffic) -> (Option<f64>, Option<Latency>) {
        let row = routes(now, Some((before, 2.0))).remove(0);
        (row.rates.map(|rates| rates.requests), row.latency)
    }

    #[test]
    fn latency_is_of_the_interval_alone() {
        let latency = Latency { mean: 2.5, p50: Quantile::About(2.0), p99: Quantile::Above(3.0) };
        let before = traffic([1000, 1000, 1000], 50.0);
        assert_eq!(between(&before, &traffic([1010, 1090, 1100], 300.0)), (Some(50.0), Some(latency)));
        assert_eq!(between(&before, &before), (Some(0.0), None));
    }

    #[test]
    fn a_new_route_counts_from_zero() {
        let latency = Latency { mean: 0.25, p50: Quantile::Below(1.0), p99: Quantile::Below(1.0) };
        assert_eq!(between(&Traffic::default(), &traffic([4, 4, 4], 1.0)), (Some(2.0), Some(latency)));
    }

    #[test]
    fn a_count_that_goes_down_gives_no_rate() {
        assert_eq!(between(&traffic([900, 900, 900], 9.0), &traffic([800, 800, 800], 8.0)), (None, None));
    }

    #[test]
    fn a_server_that_leaves_does_not_disturb_the_rate_of_its_upstream() {
        let server = |name: &str, requests| Server { server: name.into(), requests, ..Server::default() };
        let rates = tries(&[server("b", 30), server("c", 4)], &[server("a", 1000), server("b", 10)], 2.0);
        assert_eq!(rates, Some(Rates { requests: 12.0, ..Rates::default() }));
    }
}
