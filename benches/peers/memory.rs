//! What series cost in memory. Each figure comes from a process of its own.

use std::process::Command;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use shmeter::{Reclaim, Scrape};

use crate::report::Report;
use crate::subjects::*;

const CHILD: &str = "PEERS_CHILD";

/// In a child: writes some series with one library, and prints its private memory in bytes.
pub fn run_if_child() -> bool {
    let Ok(task) = std::env::var(CHILD) else { return false };
    let Some((library, series)) = task.split_once(' ') else {
        churn_and_scrape();
        return true;
    };
    let (ours, prometheus) = (zone(32).counter(spec(None)).unwrap(), prometheus_counter());
    let client = Family::<ClientLabels<String>, Counter>::default();
    for (tenant, status) in (0..series.parse().unwrap()).map(values_of) {
        match library {
            "shmeter" => ours.inc([&*tenant, status]),
            "prometheus" => prometheus.with_label_values(&[&*tenant, status]).inc(),
            _ => drop(client.get_or_create(&ClientLabels { tenant, status: status.into() }).inc()),
        }
    }
    println!("{}", private_bytes());
    true
}

fn private_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")).unwrap();
    kilobytes.trim().parse::<u64>().unwrap() * 1024
}

fn child(task: &str) -> Command {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.env(CHILD, task);
    child
}

/// How much more private memory a writer has with many series than with few.
fn growth(library: &str) -> f64 {
    let [few, many] = [FEW, MANY].map(|series| {
        let output = child(&format!("{library} {series}")).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse::<f64>().unwrap()
    });
    many - few
}

pub fn bytes_per_series(report: &Report) {
    let row = format!("memory per series, {MANY} series");
    if !report.wants(&row) {
        return;
    }
    // The whole file of the smallest zone that holds them all: index, bitmaps and reserves too.
    let mut smallest_zone = || {
        let fits = |&megabytes: &u64| {
            let counter = zone(megabytes).counter(spec(None)).unwrap();
            (0..MANY).map(values_of).all(|(tenant, status)| {
                counter.inc([&*tenant, status]);
                counter.get([&*tenant, status]).is_some()
            })
        };
        ((8..).find(fits).unwrap() << 20) as f64 / MANY as f64
    };
    report.compare(
        &row,
        "bytes",
        &mut [
            ("shmeter", &mut smallest_zone),
            ("prometheus", &mut || growth("prometheus") / MANY as f64),
            ("prometheus-client", &mut || growth("prometheus-client") / MANY as f64),
        ],
    );
}

pub fn writer_memory(report: &Report) {
    let row = format!("a writer's private memory, {MANY} series less {FEW}");
    if report.wants(&row) {
        let megabytes = |library: &str| growth(library) / 1e6;
        report.compare(
            &row,
            "MB",
            &mut [
                ("shmeter", &mut || megabytes("shmeter")),
                ("prometheus", &mut || megabytes("prometheus")),
                ("prometheus-client", &mut || megabytes("prometheus-client")),
            ],
        );
    }
}

pub fn churn(report: &Report) {
    let row = "churn of 5000 new series a second, which expire after 1 s: the peaks so far";
    if report.wants(row) {
        println!("\n{row}");
        assert!(child("churn").status().unwrap().success());
    }
}

fn churn_and_scrape() {
    const SECOND: Duration = Duration::from_secs(1);
    let metrics = zone(32);
    let counter = metrics.counter(spec(Some(SECOND))).unwrap();
    let _reclaiming = Reclaim::new(&metrics).spawn().unwrap();
    let (mut scraper, mut text, mut peaks) = (metrics.scraper(), Vec::new(), [0; 3]);
    for round in 1..=80 {
        (round * 5000..(round + 1) * 5000)
            .map(values_of)
            .for_each(|(tenant, status)| counter.inc([&*tenant, status]));
        text.clear();
        scraper.write(&Scrape::default(), &mut text).unwrap();
        let listed =
            text.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"requests_total")).count();
        let now = [listed as u64, metrics.zone().usage().used / 1000, private_bytes() / 1000];
        peaks = std::array::from_fn(|index| now[index].max(peaks[index]));
        if let (8 | 80, [listed, zone, private]) = (round, peaks) {
            println!(
                "  after {round:>2} rounds: {listed} series listed, {zone} kB of zone, {private} kB of private memory"
            );
        }
        std::thread::sleep(SECOND);
    }
}
