//! CPU time per request. Each proxy has one worker and the first core, and the load has the second.

use std::path::PathBuf;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::contestants::{self, Running, THREE_METRICS};
use crate::load::Load;
use crate::report::{Contender, Report, Target, interleave};

/// Many short rounds, since a difference of 1% matters here and the machine's speed drifts by more.
const ROUNDS: usize = 101;
const REQUESTS: usize = 3200;

const METERED: &str = "shmeter, three metrics";
const UNRECORDED: &str = "shmeter, record off";
const BUILTIN: &str = "shmeter, built-in metrics";
const LUA: &str = "nginx with Lua, three metrics";

/// `None` is this thread.
fn pin(thread: Option<&PathBuf>, core: usize) {
    let mut cores = CpuSet::new();
    cores.set(core);
    let thread = thread.and_then(|thread| Pid::from_raw(thread.file_name()?.to_str()?.parse().ok()?));
    // A thread may have ended.
    let _ = sched_setaffinity(thread, &cores);
}

/// In user space and in the kernel, by all its processes.
fn nanoseconds(proxy: &Running) -> f64 {
    let of = |thread: PathBuf| {
        std::fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    proxy.threads().into_iter().filter_map(of).sum()
}

pub fn per_request(report: &Report, upstream: &Running) {
    if !report.wants("CPU per request") {
        return;
    }
    // Each with the series that count its requests, if it has any.
    let mut all = vec![
        (METERED, contestants::shmeter(upstream, 1, 32, THREE_METRICS), Some("requests_total")),
        (BUILTIN, contestants::shmeter(upstream, 1, 32, ""), Some("shmeter_http_requests_total")),
        ("Pingora, bare", contestants::pingora(upstream), None),
        ("nginx, bare", contestants::nginx_bare(upstream), None),
        (
            "HAProxy",
            contestants::haproxy(upstream),
            Some("haproxy_backend_http_responses_total{proxy=\"app\",code=\"2xx\"}"),
        ),
    ];
    match std::env::var("LUA_PROMETHEUS") {
        Ok(checkout) => {
            all.push((LUA, contestants::nginx_with_lua(upstream, &checkout), Some("requests_total")))
        }
        Err(_) => println!("Leaving out nginx with Lua: give scripts/bench --lua PATH."),
    }
    let mut all: Vec<_> = all.iter().map(|(name, proxy, series)| (*name, proxy, *series)).collect();
    let mut loads: Vec<Load> = all.iter().map(|(_, proxy, _)| Load::connect(proxy.address)).collect();
    // Two processes of one program can differ by more than the metrics cost, so this is the first again.
    all.push((UNRECORDED, all[0].1, None));
    loads.push(Load::connect(all[0].1.unrecorded));
    loads.iter_mut().for_each(|load| drop(load.send(REQUESTS, None)));

    let (allowed, helpers) = (sched_getaffinity(None).unwrap(), upstream.threads());
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let (first, second) = cores.next().zip(cores.next()).expect("this benchmark needs two cores");
    all.iter().flat_map(|(_, proxy, _)| proxy.threads()).for_each(|thread| pin(Some(&thread), first));
    helpers.iter().map(Some).chain([None]).for_each(|thread| pin(thread, second));

    let rounds = all.iter().zip(&mut loads).map(|((name, proxy, _), load)| {
        (*name, move || {
            // Whoever went before has left the caches cold.
            load.send(REQUESTS / 10, None);
            let before = nanoseconds(proxy);
            load.send(REQUESTS, None);
            (nanoseconds(proxy) - before) / 1e3 / REQUESTS as f64
        })
    });
    let mut rounds: Vec<_> = rounds.collect();
    let mut contenders: Vec<Contender<'_>> =
        rounds.iter_mut().map(|(name, round)| (*name, round as _)).collect();
    let figures = interleave(ROUNDS, &mut contenders);
    sched_setaffinity(None, &allowed).unwrap();

    for ((name, proxy, series), load) in all.iter().zip(&loads) {
        series.inspect(|series| assert_eq!(proxy.sum(series), load.sent, "{name} miscounts"));
    }
    let served: usize = upstream.fetch("/").unwrap().split_whitespace().nth(9).unwrap().parse().unwrap();
    assert_eq!(
        served - 1,
        loads.iter().map(|load| load.sent).sum::<usize>(),
        "some requests were not proxied"
    );

    for (row, target, names) in [
        ("of three metrics", Target::RatioAtMost(1.03), &[METERED, UNRECORDED][..]),
        ("of the built-in metrics", Target::None, &[BUILTIN, UNRECORDED]),
        ("against nginx with Lua", Target::RatioAtMost(1.0), &[METERED, LUA]),
        ("against a bare Pingora", Target::None, &[METERED, "Pingora, bare"]),
        ("against proxies with no such metrics", Target::None, &[METERED, "nginx, bare", "HAProxy"]),
    ] {
        let chosen = names.iter().map(|name| figures.iter().find(|each| each.name == *name).cloned());
        if let Some(chosen) = chosen.collect() {
            report.record(&format!("CPU per request, {row}"), "µs", target, chosen);
        }
    }
}
