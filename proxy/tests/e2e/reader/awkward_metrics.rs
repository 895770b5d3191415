//! No name, text or number that shmeter accepts may make a parser refuse a scrape, or lose a sample.
//!
//! These tests fill a zone through the library, which can write texts that no HTTP request can carry. A real
//! Prometheus reads each format, and the strict parser of Prometheus's Python client reads OpenMetrics.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::net::TcpListener;

use fastrand::Rng;
use shmeter::{Format, Metrics, Scrape, Spec};
use shmeter_test_kit::{read_head, stdout_of, wait_for};

use crate::harness::{Prometheus, Sandbox, assert_contains};

/// What label values, exemplars and help texts are made of.
#[rustfmt::skip]
const PIECES: [&[u8]; 26] = [
    b"", b"a", b" ", b"\t", b"\0", b"\n", b"\r", b"\x1b", b"\x7f", b"\"", b"\\", b"\\n", b"{", b"}", b",", b"=",
    b" # ", b"\"} 1", b"\n# EOF\n", b"\xff", b"\xf0\x9f", b"\xc2\x85", b"\xe2\x80\xa8", b"\xef\xbb\xbf",
    b"\xf0\x9f\x98\x80", &[b'x'; 94],
];
const NUMBERS: [f64; 12] =
    [0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 5e-324, 1e21, f64::MAX, f64::MIN, f64::INFINITY, f64::NAN];
const BOUNDS: [&[f64]; 4] = [&[1.0], &[-1.0, 0.0, 1.0], &[-0.0, 1e-7, 1e21], &[f64::MIN, f64::MAX]];
/// Each pair of these is added to one stem, to give two metrics whose names may clash.
const SUFFIXES: [&str; 8] =
    ["", "_total", "_created", "_created_total", "_sum", "_count", "_bucket", "_total_total"];

/// The value of each series, by its labels, which include `__name__`. Values are text so that NaN equals itself.
type Samples = BTreeMap<BTreeMap<String, String>, String>;

fn awkward_text(random: &mut Rng) -> Vec<u8> {
    let piece_count = random.usize(..5);
    (0..piece_count).flat_map(|_| PIECES[random.usize(..PIECES.len())]).copied().collect()
}

/// Declares a metric of one of four types, and writes to it. This fails if `name` clashes with another metric.
fn write_metric(metrics: &Metrics, name: &str, kind: usize, random: &mut Rng) -> Result<(), shmeter::Error> {
    let help = String::from_utf8_lossy(&awkward_text(random)).into_owned();
    // The third write overflows.
    let spec = Spec::new(name).help(help).labels(["a", "b"]).keep(["b"]).max_series(2);
    for _ in 0..3 {
        let labels = [awkward_text(random), awkward_text(random)];
        let exemplar = awkward_text(random);
        let number = NUMBERS[random.usize(..NUMBERS.len())];
        let spec = spec.clone();
        // Each number is written twice, so that the largest ones add up to infinity.
        for _ in 0..2 {
            match kind {
                0 => metrics
                    .counter(spec.clone().exemplar("id"))?
                    .add_with_exemplar(&labels, number, &exemplar),
                1 => metrics.gauge(spec.clone())?.set(&labels, number),
                2 => metrics.summary(spec.clone())?.observe(&labels, number),
                _ => {
                    let bounds = BOUNDS[name.len() % BOUNDS.len()].iter().copied();
                    let histogram = metrics.histogram(spec.clone().exemplar("id").buckets(bounds))?;
                    histogram.observe_with_exemplar(&labels, number, &exemplar);
                }
            }
        }
    }
    Ok(())
}

/// Writes two metrics for each pair of suffixes and each pair of types. Their names start with `t_`.
fn fill(metrics: &Metrics, random: &mut Rng) {
    let mut stems = (0..).map(|number| format!("t_{number}"));
    for (index, first_suffix) in SUFFIXES.iter().enumerate() {
        for second_suffix in &SUFFIXES[index + 1..] {
            for kinds in 0..16 {
                let stem = stems.next().unwrap();
                write_metric(metrics, &format!("{stem}{first_suffix}"), kinds / 4, random).unwrap();
                let second = write_metric(metrics, &format!("{stem}{second_suffix}"), kinds % 4, random);
                assert!(matches!(second, Ok(()) | Err(shmeter::Error::Invalid { .. })), "{second:?}");
            }
        }
    }
}

/// Writes a native histogram, with one series for each number by itself and one for all of them. Returns how
/// many observations it has accepted.
fn write_native_histogram(metrics: &Metrics, name: &str, factor: f64, random: &mut Rng) -> f64 {
    let spec = Spec::new(name).labels(["l"]).buckets([-1.0]).native(factor).exemplar("id");
    let histogram = metrics.histogram(spec).unwrap();
    let mut count = 0.0;
    for number in NUMBERS.into_iter().filter(|number| number.is_finite()) {
        for label in [format!("{number:e}"), "all".to_owned()] {
            histogram.observe_with_exemplar([label], number, awkward_text(random));
            count += 1.0;
        }
    }
    count
}

fn open_zone(sandbox: &Sandbox) -> Metrics {
    Metrics::open(sandbox.path("test.zone"), 64 << 20).unwrap()
}

fn render(scraper: &mut shmeter::Scraper, format: Format) -> Vec<u8> {
    let mut body = Vec::new();
    scraper.write(&Scrape::default().format(format), &mut body).unwrap();
    body
}

/// Answers every request to `port` with one scrape in `format`. The thread lasts until the test program exits.
fn serve(sandbox: &Sandbox, port: u16, metrics: &Metrics, format: Format) {
    let listener = TcpListener::bind(sandbox.address(port)).unwrap();
    let body = render(&mut metrics.scraper(), format);
    let content_type = Scrape::default().format(format).content_type();
    let head = format!("HTTP/1.0 200 OK\r\nContent-Type: {content_type}\r\n\r\n");
    let reply = [head.into_bytes(), body].concat();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // Prometheus tries again after an error.
            let _: io::Result<()> =
                read_head(&mut BufReader::new(&stream)).and_then(|_| stream.write_all(&reply));
        }
    });
}

/// Adds a sample to `samples` in a form that can be compared between parsers, if its name starts with `t_`.
fn add_sample(samples: &mut Samples, mut labels: BTreeMap<String, String>, value: &str) {
    // A number may be `1` in one format and `1.0` in another. Adding 0 turns -0 into 0.
    let normalize = |number: &str| format!("{:e}", number.parse::<f64>().unwrap() + 0.0);
    labels.retain(|name, value| !value.is_empty() && name != "job" && name != "instance");
    if let Some(bound) = labels.get_mut("le") {
        *bound = normalize(bound);
    }
    if labels["__name__"].starts_with("t_") {
        assert_eq!(samples.insert(labels, normalize(value)), None);
    }
}

/// Asserts that the strict parser accepts `scrape`, and returns the samples whose names start with `t_`.
pub(super) fn parse_strictly(sandbox: &Sandbox, scrape: &[u8]) -> Samples {
    std::fs::write(sandbox.path("scrape.txt"), scrape).unwrap();
    let mut python = sandbox.python("parse_openmetrics.py", "prometheus_client", "python3-prometheus-client");
    let parsed: Vec<(String, BTreeMap<String, String>, String)> =
        serde_json::from_str(&stdout_of(&mut python)).unwrap();
    let mut samples = Samples::new();
    for (name, mut labels, value) in parsed {
        labels.insert("__name__".into(), name);
        add_sample(&mut samples, labels, &value);
    }
    samples
}

/// Waits until Prometheus has scraped `job`, asserts that it has accepted the scrape, and returns the samples.
fn samples_of_job(prometheus: &Prometheus, job: &str) -> Samples {
    let up = wait_for("Prometheus has scraped", || prometheus.value(&format!("up{{job='{job}'}}")));
    assert_eq!(up, 1.0, "{job}: {}", prometheus.api("targets", ""));
    let data = prometheus.api("query", &format!("{{job='{job}',__name__=~'t_.*'}}"));
    let mut samples = Samples::new();
    for series in data["result"].as_array().unwrap() {
        let labels = serde_json::from_value(series["metric"].clone()).unwrap();
        add_sample(&mut samples, labels, series["value"][1].as_str().unwrap());
    }
    samples
}

/// Compares sample by sample, because `assert_eq!` on the whole would print thousands of them.
fn assert_same(actual: &Samples, expected: &Samples, job: &str) {
    for (labels, value) in expected {
        assert_eq!(actual.get(labels), Some(value), "{job}: {labels:?}");
    }
    assert_eq!(actual.len(), expected.len(), "{job}");
}

/// `SCRAPE_SEED` chooses other texts and numbers.
#[test]
fn every_parser_reads_the_same_samples_whatever_the_names_texts_and_numbers() {
    let seed = std::env::var("SCRAPE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let sandbox = Sandbox::new();
    let metrics = open_zone(&sandbox);
    let mut random = Rng::with_seed(seed);
    fill(&metrics, &mut random);
    let native_counts = [1.001, 1.1, 1e9].map(|factor| {
        let name = format!("native_{factor}").replace('.', "_");
        let count = write_native_histogram(&metrics, &name, factor, &mut random);
        (name, count)
    });

    let jobs = [
        ("text", 18090, Format::Text),
        ("open", 18091, Format::OpenMetrics),
        ("proto", 18092, Format::Protobuf),
    ];
    let mut settings = String::from("global: {scrape_interval: 2s}\nscrape_configs:\n");
    for (job, port, format) in jobs {
        serve(&sandbox, port, &metrics, format);
        settings += &format!("- {{job_name: {job}, static_configs: [{{targets: ['@:{port}']}}]}}\n");
    }
    let prometheus = Prometheus::with_settings(
        &sandbox,
        &settings,
        &["--enable-feature=native-histograms,exemplar-storage"],
    );

    let expected = parse_strictly(&sandbox, &render(&mut metrics.scraper(), Format::OpenMetrics));
    // This guards against comparing sets that are nearly empty.
    assert!(expected.len() > 2000, "{}", expected.len());
    for (job, ..) in jobs {
        assert_same(&samples_of_job(&prometheus, job), &expected, job);
    }
    for (name, count) in native_counts {
        assert_eq!(prometheus.value(&format!("sum(histogram_count({name}{{job='proto'}}))")), Some(count));
    }
}

#[test]
fn a_metric_that_open_metrics_cannot_type_keeps_all_its_samples() {
    let sandbox = Sandbox::new();
    let metrics = open_zone(&sandbox);
    metrics.counter(Spec::new("job_total")).unwrap().inc(());
    metrics.gauge(Spec::new("job_created")).unwrap();
    metrics.histogram(Spec::new("celsius").buckets([-10.0])).unwrap().observe((), -3.0);
    metrics.summary(Spec::new("balance")).unwrap().observe((), -7.0);
    metrics.counter(Spec::new("hits_total").exemplar("id")).unwrap().add_with_exemplar((), 1.0, "a\0b}");

    let scrape = render(&mut metrics.scraper(), Format::OpenMetrics);
    parse_strictly(&sandbox, &scrape);
    let text = String::from_utf8(scrape).unwrap();
    assert_contains(&text, "# TYPE job_total unknown\njob_total 1\n");
    assert_contains(&text, "# TYPE celsius_bucket unknown\ncelsius_bucket{le=\"-10\"} 0\n");
    assert_contains(&text, "# TYPE celsius_sum unknown\ncelsius_sum -3\n");
    assert_contains(&text, "# TYPE balance_sum unknown\nbalance_sum -7\n");
    assert_contains(&text, "# TYPE hits counter\nhits_total 1 # {id=\"a\u{fffd}b\u{fffd}\"} 1 ");
}

/// The largest metric is written while it is being read, so its type is declared before its sums are known.
#[test]
fn a_large_summarys_first_negative_sum_is_missing_from_one_scrape_only() {
    let sandbox = Sandbox::new();
    let metrics = open_zone(&sandbox);
    let summary = metrics.summary(Spec::new("t_large").labels(["l"])).unwrap();
    for number in -1..1099 {
        summary.observe([number.to_string()], f64::from(number));
    }
    let mut scraper = metrics.scraper();
    for sample_count in [2199, 2200] {
        assert_eq!(parse_strictly(&sandbox, &render(&mut scraper, Format::OpenMetrics)).len(), sample_count);
    }
}
