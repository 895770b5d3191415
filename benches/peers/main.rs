//! Speed and memory, beside the `prometheus` and `prometheus-client` crates.
//!
//! `scripts/bench` runs it.

mod flushing;
mod memory;
mod reading;
#[path = "../report/mod.rs"]
mod report;
mod subjects;
mod usage;
mod writing;

fn main() {
    if memory::run_if_child() {
        return;
    }
    let report = report::Report::new();
    writing::counters(&report);
    writing::histograms(&report);
    writing::kept_handle(&report);
    writing::hot_series(&report);
    reading::scrape(&report);
    memory::bytes_per_series(&report);
    memory::writer_memory(&report);
    reading::reclaim(&report);
    reading::at_scale(&report);
    memory::at_scale(&report);
    flushing::rate(&report);
    flushing::cost_to_writers(&report);
    usage::polls(&report);
    memory::churn(&report);
}
