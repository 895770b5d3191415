//! `/api/v1/overview`: the built-in metrics, added up by route and by upstream.

use std::collections::BTreeMap;

use http::StatusCode;
use serde::Serialize;
use shmeter::Value;

use super::survey::{ERRORS, Survey};
use super::{Parameters, Reader, Reply};
use crate::builtin;

#[derive(Serialize)]
struct Overview<'a> {
    time_ms: u64,
    connections: BTreeMap<&'a str, u64>,
    traffic: Option<Traffic<'a>>,
    errors: Vec<Refused<'a>>,
}

#[derive(Serialize)]
struct Traffic<'a> {
    in_flight: u64,
    bounds: &'a [f64],
    routes: Vec<Route<'a>>,
    upstreams: Vec<Upstream<'a>>,
}

#[derive(Default, Serialize)]
struct Route<'a> {
    host: &'a str,
    route: &'a str,
    requests: u64,
    client_errors: u64,
    server_errors: u64,
    received_bytes: u64,
    sent_bytes: u64,
    #[serde(flatten)]
    latency: Latency,
}

#[derive(Default, Serialize)]
struct Upstream<'a> {
    upstream: &'a str,
    requests: u64,
    errors: u64,
    #[serde(flatten)]
    latency: Latency,
    servers: Vec<Server<'a>>,
}

#[derive(Default, Serialize)]
struct Server<'a> {
    server: &'a str,
    up: bool,
    requests: u64,
    errors: u64,
}

#[derive(Default, Serialize)]
struct Latency {
    seconds: f64,
    /// Cumulative.
    buckets: Vec<u64>,
}

/// Writes that were dropped, or went to an overflow series.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Refused<'a> {
    metric: &'a str,
    reason: &'a str,
    count: u64,
}

impl Reader {
    pub(super) async fn overview(&self, parameters: Parameters) -> Result<Reply, Reply> {
        parameters.finish("none")?;
        let survey = self.survey(true).await?;
        let mut connections = BTreeMap::from(["reading", "writing", "waiting"].map(|state| (state, 0)));
        connections.extend(
            survey.numbers(builtin::CONNECTIONS.name, ["state"]).map(|([state], open)| (state, open)),
        );
        let mut errors: Vec<Refused> = (survey.numbers(ERRORS, ["metric", "reason"]))
            .filter(|&(_, count)| count > 0)
            .map(|([metric, reason], count)| Refused { metric, reason, count })
            .collect();
        errors.sort_unstable();
        let traffic = self.conf.metrics.builtin.then(|| traffic(&survey));
        Ok(Reply::json(StatusCode::OK, &Overview { time_ms: survey.time_ms, connections, traffic, errors }))
    }
}

fn traffic(survey: &Survey) -> Traffic<'_> {
    // The two built-in histograms have the same bounds.
    let bounds = survey.builtin(builtin::REQUEST_DURATION.name).map_or(&[][..], |found| &found.bounds);
    let (routes, upstreams) = (routes(survey, bounds), upstreams(survey, bounds));
    Traffic { in_flight: survey.total(builtin::IN_FLIGHT.name), bounds, routes, upstreams }
}

fn routes<'a>(survey: &'a Survey, bounds: &[f64]) -> Vec<Route<'a>> {
    const PLACE: [&str; 2] = ["host", "route"];
    let mut routes: BTreeMap<[&str; 2], Route> = BTreeMap::new();
    for ([host, route, status], count) in survey.numbers(builtin::REQUESTS.name, ["host", "route", "status"])
    {
        let route = routes.entry([host, route]).or_default();
        add(&mut route.requests, count);
        add(&mut route.client_errors, if status.starts_with('4') { count } else { 0 });
        add(&mut route.server_errors, if status.starts_with('5') { count } else { 0 });
    }
    for (place, bytes) in survey.numbers(builtin::REQUEST_BYTES.name, PLACE) {
        add(&mut routes.entry(place).or_default().received_bytes, bytes);
    }
    for (place, bytes) in survey.numbers(builtin::RESPONSE_BYTES.name, PLACE) {
        add(&mut routes.entry(place).or_default().sent_bytes, bytes);
    }
    for (place, value) in survey.series(builtin::REQUEST_DURATION.name, PLACE) {
        routes.entry(place).or_default().latency = Latency::of(value);
    }
    let finish = |([host, route], found): ([&'a str; 2], Route<'a>)| Route {
        host,
        route,
        latency: found.latency.fitted(bounds),
        ..found
    };
    routes.into_iter().map(finish).collect()
}

fn upstreams<'a>(survey: &'a Survey, bounds: &[f64]) -> Vec<Upstream<'a>> {
    let mut servers: BTreeMap<[&str; 2], Server> = BTreeMap::new();
    // Nothing watches the servers of somebody else's proxy, so those count as up.
    let new = |server| Server { server, up: true, ..Server::default() };
    for (place @ [_, server], up) in survey.numbers(builtin::UPSTREAM_UP.name, ["upstream", "server"]) {
        servers.insert(place, Server { up: up > 0, ..new(server) });
    }
    let tries = survey.numbers(builtin::UPSTREAM_REQUESTS.name, ["upstream", "server", "status"]);
    for ([upstream, server, status], count) in tries {
        let server = servers.entry([upstream, server]).or_insert_with(|| new(server));
        add(&mut server.requests, count);
        add(&mut server.errors, if status == "error" || status.starts_with('5') { count } else { 0 });
    }
    let mut upstreams: BTreeMap<&str, Upstream> = BTreeMap::new();
    for ([upstream, _], server) in servers {
        let upstream = upstreams.entry(upstream).or_default();
        add(&mut upstream.requests, server.requests);
        add(&mut upstream.errors, server.errors);
        upstream.servers.push(server);
    }
    for ([upstream], value) in survey.series(builtin::UPSTREAM_DURATION.name, ["upstream"]) {
        upstreams.entry(upstream).or_default().latency = Latency::of(value);
    }
    let finish = |(upstream, found): (_, Upstream<'a>)| Upstream {
        upstream,
        latency: found.latency.fitted(bounds),
        ..found
    };
    upstreams.into_iter().map(finish).collect()
}

impl Latency {
    fn of(value: &Value) -> Latency {
        let Value::Histogram { sum, counts, .. } = value else { return Latency::default() };
        let cumulative = counts.iter().scan(0, |total, &count| {
            add(total, count);
            Some(*total)
        });
        Latency { seconds: *sum, buckets: cumulative.collect() }
    }

    /// Gives buckets to one that has observed nothing.
    fn fitted(mut self, bounds: &[f64]) -> Latency {
        self.buckets.resize(bounds.len() + 1, 0);
        self
    }
}

fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}
