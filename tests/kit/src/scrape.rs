//! Parsing a scrape in Prometheus's text format, and checking that it is consistent.
//!
//! A *series* here is a sample's line without its value, such as `requests_total{status="200"}`.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;

use crate::commands::required_program;

/// The samples of one scrape.
pub struct ParsedScrape {
    /// The scrape as it was received.
    pub text: String,
    /// The value of each series.
    pub samples: BTreeMap<String, f64>,
}

/// The `_bucket` line that was parsed last, which the next line of its histogram must agree with.
#[derive(Debug, PartialEq)]
struct Bucket {
    cumulative_count: f64,
    /// Whether its bound is `+Inf`, which makes it the histogram's last bucket.
    is_last: bool,
}

impl ParsedScrape {
    /// Parses `text`, and panics unless all of these hold:
    ///
    /// - No series appears twice.
    /// - Each sample follows the `# TYPE` line of its family.
    /// - A histogram's buckets never decrease, and end with a `+Inf` bucket that equals `_count`.
    pub fn parse(text: &str) -> ParsedScrape {
        assert!(text.is_empty() || text.ends_with('\n'));
        let mut samples = BTreeMap::new();
        let mut family_name = "";
        let mut family_type = "";
        let mut previous_bucket: Option<Bucket> = None;

        for line in text.lines() {
            if line.starts_with("# HELP ") {
                continue;
            }
            if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
                (family_name, family_type) = name_and_type.split_once(' ').unwrap();
                continue;
            }

            let (series, value) = line.rsplit_once(' ').unwrap();
            let value: f64 = value.parse().unwrap();
            let duplicate = samples.insert(series.to_owned(), value);
            assert!(duplicate.is_none(), "{series} is there twice");

            let suffix = metric_name(series).strip_prefix(family_name).expect("a sample follows its TYPE");
            match suffix {
                "_bucket" => {
                    if let Some(previous) = &previous_bucket {
                        assert!(previous.cumulative_count <= value && !previous.is_last, "{line}");
                    }
                    let is_last = series.ends_with("le=\"+Inf\"}");
                    previous_bucket = Some(Bucket { cumulative_count: value, is_last });
                }
                // A summary has no buckets for its count to agree with.
                "_count" if family_type == "summary" => {}
                "_count" => {
                    let expected = Bucket { cumulative_count: value, is_last: true };
                    assert_eq!(previous_bucket.take(), Some(expected), "{line}");
                }
                _ => assert!(matches!(suffix, "" | "_sum"), "{line}"),
            }
        }
        ParsedScrape { text: text.to_owned(), samples }
    }

    /// Returns the series that start with `prefix`, in sorted order, each with its value.
    pub fn with_prefix(&self, prefix: &str) -> Vec<(&str, f64)> {
        self.samples
            .range(prefix.to_owned()..)
            .take_while(|(series, _)| series.starts_with(prefix))
            .map(|(series, value)| (series.as_str(), *value))
            .collect()
    }

    /// Adds up the values of the series that start with `prefix`. The sum of none is zero.
    pub fn sum(&self, prefix: &str) -> f64 {
        self.with_prefix(prefix).iter().map(|(_, value)| value).sum()
    }

    /// Returns the value of exactly this series, and panics if the scrape does not have it.
    #[track_caller]
    pub fn get(&self, series: &str) -> f64 {
        match self.samples.get(series) {
            Some(value) => *value,
            None => panic!("{series} is not among {:?}", self.with_prefix(metric_name(series))),
        }
    }

    /// Asserts that Prometheus's own linter, `promtool check metrics`, finds no fault in the scrape.
    #[track_caller]
    pub fn assert_promtool_accepts(&self) {
        // Debian ships `promtool` in the package `prometheus`.
        let mut promtool = required_program("promtool", "prometheus")
            .args(["check", "metrics"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        promtool.stdin.as_mut().unwrap().write_all(self.text.as_bytes()).unwrap();
        let output = promtool.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// Returns `series` without its labels.
fn metric_name(series: &str) -> &str {
    series.split_once('{').map_or(series, |(name, _labels)| name)
}
