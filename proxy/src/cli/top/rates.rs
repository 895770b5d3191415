//! Works out rates and latency for `shmeter top`, from the running totals at the two ends of an interval.
//!
//! A total that has gone down gives no rate for that interval. Prometheus would assume that the counter
//! restarted from zero. But each total here is a sum of series, of which only some may have been removed,
//! so that assumption would show a false spike.

use std::collections::HashMap;

use shmeter_pingora::admin::api_types::overview::{RouteTotals, ServerTotals, Traffic, UpstreamTotals};

/// The start of the interval: the earlier totals, and how long before the current totals they were read.
#[derive(Clone, Copy)]
pub(super) struct Baseline<'a> {
    pub(super) traffic: &'a Traffic,
    pub(super) elapsed_seconds: f64,
}

/// Amounts per second during the interval.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Rates {
    pub(super) requests: f64,
    /// Responses with a 4xx status. An upstream's totals count neither these nor bytes, so for an upstream
    /// this rate, `received_bytes` and `sent_bytes` are always 0.
    pub(super) client_errors: f64,
    /// Responses with a 5xx status. For an upstream, this includes attempts that got no response.
    pub(super) server_errors: f64,
    pub(super) received_bytes: f64,
    pub(super) sent_bytes: f64,
}

/// The latency of the requests that ended during the interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Latency {
    pub(super) mean_seconds: f64,
    pub(super) p50: Quantile,
    pub(super) p99: Quantile,
}

/// A quantile that is estimated from a histogram, in seconds. The variants are in ascending order.
///
/// The first and the last bucket have only one real bound, which is too little to estimate a value from.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Quantile {
    /// The quantile is in the first bucket, which has this upper bound.
    Below(f64),
    /// The quantile is interpolated between the bounds of its bucket.
    About(f64),
    /// The quantile is in the last bucket, which has this lower bound.
    Above(f64),
}

/// One route or upstream, with what happened to it during the interval.
pub(super) struct Row<'a, Totals> {
    /// The current running totals.
    pub(super) totals: &'a Totals,
    /// What sorting by name compares: a route's host and name, or an upstream's name and an empty string.
    pub(super) name_key: [&'a str; 2],
    /// The running total of requests.
    pub(super) total_requests: u64,
    /// `None` if there is no baseline, or a total has gone down.
    pub(super) rates: Option<Rates>,
    /// `None` if there is no baseline, a bucket has gone down, or no request ended during the interval.
    pub(super) latency: Option<Latency>,
}

/// Returns a row for each route in `current`. A route that the baseline lacks counts from zero.
pub(super) fn route_rows<'a>(
    current: &'a Traffic,
    baseline: Option<Baseline<'_>>,
) -> Vec<Row<'a, RouteTotals>> {
    let earlier_routes = baseline.map(|baseline| baseline.traffic.routes.as_slice()).unwrap_or_default();
    let earlier_by_name: HashMap<[&str; 2], &RouteTotals> =
        earlier_routes.iter().map(|route| (route_name_key(route), route)).collect();
    let zero = RouteTotals::default();

    let mut rows = Vec::new();
    for route in &current.routes {
        let name_key = route_name_key(route);
        let mut row =
            Row { totals: route, name_key, total_requests: route.requests, rates: None, latency: None };
        if let Some(baseline) = baseline {
            let earlier = earlier_by_name.get(&name_key).copied().unwrap_or(&zero);
            row.rates = route_rates(earlier, route, baseline.elapsed_seconds);
            row.latency = latency(&current.bounds, earlier.into(), route.into());
        }
        rows.push(row);
    }
    rows
}

/// Returns a row for each upstream in `current`. An upstream that the baseline lacks counts from zero.
pub(super) fn upstream_rows<'a>(
    current: &'a Traffic,
    baseline: Option<Baseline<'_>>,
) -> Vec<Row<'a, UpstreamTotals>> {
    let earlier_upstreams =
        baseline.map(|baseline| baseline.traffic.upstreams.as_slice()).unwrap_or_default();
    let earlier_by_name: HashMap<&str, &UpstreamTotals> =
        earlier_upstreams.iter().map(|upstream| (upstream.upstream.as_str(), upstream)).collect();
    let zero = UpstreamTotals::default();

    let mut rows = Vec::new();
    for upstream in &current.upstreams {
        let name = upstream.upstream.as_str();
        let mut row = Row {
            totals: upstream,
            name_key: [name, ""],
            total_requests: upstream.requests,
            rates: None,
            latency: None,
        };
        if let Some(baseline) = baseline {
            let earlier = earlier_by_name.get(name).copied().unwrap_or(&zero);
            row.rates = upstream_rates(&earlier.servers, &upstream.servers, baseline.elapsed_seconds);
            row.latency = latency(&current.bounds, earlier.into(), upstream.into());
        }
        rows.push(row);
    }
    rows
}

fn route_name_key(route: &RouteTotals) -> [&str; 2] {
    [&route.host, &route.route]
}

/// Returns the increase per second from `earlier` to `current`, or `None` if the total has gone down.
fn rate(earlier: u64, current: u64, seconds: f64) -> Option<f64> {
    let increase = current.checked_sub(earlier)?;
    Some(increase as f64 / seconds)
}

fn route_rates(earlier: &RouteTotals, current: &RouteTotals, seconds: f64) -> Option<Rates> {
    Some(Rates {
        requests: rate(earlier.requests, current.requests, seconds)?,
        client_errors: rate(earlier.client_errors, current.client_errors, seconds)?,
        server_errors: rate(earlier.server_errors, current.server_errors, seconds)?,
        received_bytes: rate(earlier.received_bytes, current.received_bytes, seconds)?,
        sent_bytes: rate(earlier.sent_bytes, current.sent_bytes, seconds)?,
    })
}

/// Adds up the rates of an upstream's servers. The upstream's own totals cannot be used, because a server
/// that is removed takes its counts out of them.
fn upstream_rates(earlier: &[ServerTotals], current: &[ServerTotals], seconds: f64) -> Option<Rates> {
    let earlier_by_address: HashMap<&str, &ServerTotals> =
        earlier.iter().map(|server| (server.server.as_str(), server)).collect();
    let zero = ServerTotals::default();

    let mut rates = Rates::default();
    for server in current {
        let earlier = earlier_by_address.get(server.server.as_str()).copied().unwrap_or(&zero);
        rates.requests += rate(earlier.requests, server.requests, seconds)?;
        rates.server_errors += rate(earlier.errors, server.errors, seconds)?;
    }
    Some(rates)
}

/// The running totals of a histogram of durations.
struct Histogram<'a> {
    sum_seconds: f64,
    /// Cumulative counts: one for each upper bound, and then the total. An empty list means all zeros.
    buckets: &'a [u64],
}

impl<'a> From<&'a RouteTotals> for Histogram<'a> {
    fn from(route: &'a RouteTotals) -> Histogram<'a> {
        Histogram { sum_seconds: route.seconds, buckets: &route.buckets }
    }
}

impl<'a> From<&'a UpstreamTotals> for Histogram<'a> {
    fn from(upstream: &'a UpstreamTotals) -> Histogram<'a> {
        Histogram { sum_seconds: upstream.seconds, buckets: &upstream.buckets }
    }
}

/// Returns the latency of the observations that `current` has and `earlier` lacks. `bounds` are the upper
/// bounds of the buckets.
fn latency(bounds: &[f64], earlier: Histogram<'_>, current: Histogram<'_>) -> Option<Latency> {
    let mut buckets = Vec::new();
    for (index, current_count) in current.buckets.iter().enumerate() {
        let earlier_count = earlier.buckets.get(index).copied().unwrap_or(0);
        let increase = current_count.checked_sub(earlier_count)?;
        buckets.push(increase as f64);
    }
    let observations = buckets.last().copied().unwrap_or(0.0);
    if observations == 0.0 {
        return None;
    }

    // The sum is a float, so rounding could make the difference slightly negative.
    let sum_seconds = (current.sum_seconds - earlier.sum_seconds).max(0.0);
    Some(Latency {
        mean_seconds: sum_seconds / observations,
        p50: quantile_at_rank(bounds, &buckets, 0.5 * observations)?,
        p99: quantile_at_rank(bounds, &buckets, 0.99 * observations)?,
    })
}

/// Estimates the duration that `rank` observations are at or below, given cumulative `buckets`. Within a
/// bucket it interpolates linearly, like Prometheus's `histogram_quantile`.
fn quantile_at_rank(bounds: &[f64], buckets: &[f64], rank: f64) -> Option<Quantile> {
    let index = buckets.iter().position(|&count| count >= rank)?;
    if index == 0 {
        return bounds.first().copied().map(Quantile::Below);
    }
    let lower_bound = *bounds.get(index - 1)?;
    let Some(upper_bound) = bounds.get(index) else {
        return Some(Quantile::Above(lower_bound));
    };
    let count_below = buckets[index - 1];
    let fraction_of_bucket = (rank - count_below) / (buckets[index] - count_below);
    Some(Quantile::About(lower_bound + (upper_bound - lower_bound) * fraction_of_bucket))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns traffic with one route, whose latency buckets end at 1 second, 3 seconds and infinity.
    fn traffic(buckets: [u64; 3], seconds: f64) -> Traffic {
        let route =
            RouteTotals { requests: buckets[2], seconds, buckets: buckets.into(), ..RouteTotals::default() };
        Traffic { bounds: vec![1.0, 3.0], routes: vec![route], ..Traffic::default() }
    }

    /// Returns the first route's request rate and latency, over an interval of 2 seconds.
    fn rate_and_latency(earlier: &Traffic, current: &Traffic) -> (Option<f64>, Option<Latency>) {
        let baseline = Baseline { traffic: earlier, elapsed_seconds: 2.0 };
        let row = route_rows(current, Some(baseline)).remove(0);
        (row.rates.map(|rates| rates.requests), row.latency)
    }

    #[test]
    fn latency_covers_only_the_requests_of_the_interval() {
        // The interval adds 100 requests that take 250 seconds in all: 10, 80 and 10 in the three buckets.
        let earlier = traffic([1000, 1000, 1000], 50.0);
        let current = traffic([1010, 1090, 1100], 300.0);
        let expected = Latency { mean_seconds: 2.5, p50: Quantile::About(2.0), p99: Quantile::Above(3.0) };
        assert_eq!(rate_and_latency(&earlier, &current), (Some(50.0), Some(expected)));
        assert_eq!(rate_and_latency(&earlier, &earlier), (Some(0.0), None));
    }

    #[test]
    fn a_new_route_counts_from_zero() {
        let current = traffic([4, 4, 4], 1.0);
        let expected = Latency { mean_seconds: 0.25, p50: Quantile::Below(1.0), p99: Quantile::Below(1.0) };
        assert_eq!(rate_and_latency(&Traffic::default(), &current), (Some(2.0), Some(expected)));
    }

    #[test]
    fn a_total_that_goes_down_gives_no_rate() {
        let earlier = traffic([900, 900, 900], 9.0);
        let current = traffic([800, 800, 800], 8.0);
        assert_eq!(rate_and_latency(&earlier, &current), (None, None));
    }

    #[test]
    fn removing_a_server_does_not_disturb_the_rate_of_its_upstream() {
        let server =
            |name: &str, requests| ServerTotals { server: name.into(), requests, ..Default::default() };
        let earlier = [server("a", 1000), server("b", 10)];
        let current = [server("b", 30), server("c", 4)];
        // In 2 seconds, `b` gains 20 requests and the new server `c` gains 4.
        let expected = Rates { requests: 12.0, ..Rates::default() };
        assert_eq!(upstream_rates(&earlier, &current, 2.0), Some(expected));
    }
}
