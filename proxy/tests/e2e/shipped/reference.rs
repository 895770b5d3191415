//! Checks that the manual lists every built-in metric that a real scrape has.
//!
//! The unit tests in `proxy/src/config/` do the same for directives and variables.

use std::collections::BTreeSet;

use super::{first_captures, read_repo_file, start_demo};
use crate::harness::*;

const METRICS_PAGE: &str = "docs/reference/builtin-metrics.md";

/// Returns the cells of each row of every table in `markdown`.
fn table_rows(markdown: &str) -> Vec<Vec<&str>> {
    let rows = markdown.lines().filter_map(|line| line.strip_prefix("| "));
    rows.map(|row| row.split(" |").map(str::trim).collect()).collect()
}

/// Returns the first word of each piece of code in a table cell, such as `pid` from `` `pid FILE` ``.
fn names_in_cell(cell: &str) -> Vec<&str> {
    first_captures(r"`([^` ]+)[^`]*`", cell)
}

#[test]
fn the_built_in_metrics_in_the_manual_are_those_of_a_scrape_with_the_same_types() {
    let sandbox = Sandbox::new();
    // The demo is the repository's `conf/shmeter.conf`.
    let _instance = start_demo(&sandbox);
    let scrape = sandbox.scrape();
    // `scraped` and `listed` both hold strings of the form "NAME TYPE", without the prefix `shmeter_`.
    let type_lines = first_captures(r"(?m)^# TYPE shmeter_(.*)$", &scrape.text);
    let scraped: BTreeSet<String> = type_lines.into_iter().map(String::from).collect();
    assert!(!scraped.is_empty());

    let page = read_repo_file(METRICS_PAGE);
    let mut listed = BTreeSet::new();
    for row in table_rows(&page) {
        let metric_type = row[1];
        if ["counter", "gauge", "histogram", "summary"].contains(&metric_type) {
            for name in names_in_cell(row[0]) {
                listed.insert(format!("{name} {metric_type}"));
            }
        }
    }
    assert_eq!(listed, scraped);
}
