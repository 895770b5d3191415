//! What series cost in memory. Each figure comes from a process of its own.

use std::process::Command;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use shmeter::{Reclaim, Scrape};

use crate::report::{Figures, Report, Target};
use crate::subjects::*;

const CHILD: &str = "PEERS_CHILD";

/// In a child: writes some series with one library, and prints its private memory in bytes.
pub fn run_if_child() -> bool {
    let Ok(task) = std::env::var(CHILD) else { return false };
    let Some((library, series)) = task.split_once(' ') else {
        churn_and_scrape();
        return true;
    };
    if library == "reader" {
        println!("{}", peak_of_reader(series.parse().unwrap()));
        return true;
    }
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

/// Its peak of private memory, while it scrapes some series and then reclaims them.
fn peak_of_reader(series: usize) -> u64 {
    struct Watcher(u64);
    impl std::io::Write for Watcher {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.flush().map(|()| bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            self.0 = self.0.max(private_bytes());
            Ok(())
        }
    }
    let (metrics, mut peak) = (zone_for(series), Watcher(0));
    fill(&metrics.counter(spec(Some(Duration::from_secs(1)))).unwrap(), series);
    metrics.scraper().write(&Scrape::default(), &mut peak).unwrap();
    let (full, _reclaiming) = (metrics.zone().usage().used, Reclaim::new(&metrics).spawn().unwrap());
    while metrics.zone().usage().used > full / 100 {
        peak.0 = peak.0.max(private_bytes());
        std::thread::sleep(Duration::from_millis(1));
    }
    peak.0
}

fn private_bytes() -> u64 {
    shmeter_test_kit::private_memory(std::process::id())
}

/// What a child prints.
fn figures_of(task: &str) -> Vec<f64> {
    let output = Command::new(std::env::current_exe().unwrap()).env(CHILD, task).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect()
}

/// How much more private memory a writer has with many series than with few.
fn growth(library: &str) -> f64 {
    figures_of(&format!("{library} {MANY}"))[0] - figures_of(&format!("{library} {FEW}"))[0]
}

/// The whole file of the smallest zone that holds them all, to a MiB per 200,000: index and reserves too.
fn smallest_zone(series: usize) -> f64 {
    let fits = |&megabytes: &u64| {
        let counter = zone(megabytes).counter(spec(None)).unwrap();
        (0..series).map(values_of).all(|(tenant, status)| {
            counter.inc([&*tenant, status]);
            counter.get([&*tenant, status]).is_some()
        })
    };
    ((12..).map(|steps| steps * (series / MANY) as u64).find(fits).unwrap() << 20) as f64
}

/// Sizes do not vary, so these have one round.
pub fn at_scale(report: &Report) {
    let both = |of: &dyn Fn(usize) -> f64| {
        vec![
            Figures::new("shmeter", vec![of(MOST) / 1e6]),
            Figures::new(&format!("with {MANY}"), vec![of(MANY) / 1e6]),
        ]
    };
    let row = format!("smallest zone, {MOST} series");
    if report.wants(&row) {
        report.record(&row, "MB", Target::RatioAtMost(12.0), both(&smallest_zone));
    }
    let row = format!("a reader's private memory, {MOST} series");
    if report.wants(&row) {
        report.record(
            &row,
            "MB",
            Target::AtMost(20.0),
            both(&|series| figures_of(&format!("reader {series}"))[0]),
        );
    }
}

pub fn bytes_per_series(report: &Report) {
    let row = format!("memory per series, {MANY} series");
    if !report.wants(&row) {
        return;
    }
    report.compare(
        &row,
        "bytes",
        Target::AtMost(96.0),
        &mut [
            ("shmeter", &mut || smallest_zone(MANY) / MANY as f64),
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
            Target::AtMost(1.0),
            &mut [
                ("shmeter", &mut || megabytes("shmeter")),
                ("prometheus", &mut || megabytes("prometheus")),
                ("prometheus-client", &mut || megabytes("prometheus-client")),
            ],
        );
    }
}

pub fn churn(report: &Report) {
    if !report.wants("churn") {
        return;
    }
    let peaks = figures_of("churn");
    for (at, (what, unit)) in
        [("listed", "series"), ("zone in use", "kB"), ("private memory", "kB")].into_iter().enumerate()
    {
        let figures =
            vec![Figures::new("shmeter", vec![peaks[3 + at]]), Figures::new("after 8", vec![peaks[at]])];
        report.record(
            &format!("churn, peak after 80 rounds: {what}"),
            unit,
            Target::RatioAtMost(1.1),
            figures,
        );
    }
}

/// 5,000 new series a second, which expire after one.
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
            println!("{listed} {zone} {private}");
        }
        std::thread::sleep(SECOND);
    }
}
