//! Speed and memory, beside the `prometheus` and `prometheus-client` crates.
//!
//! `cargo bench --bench peers [-- WORD]` runs the rows whose names have `WORD` in them.

mod flushing;
mod memory;
mod reading;
mod report;
#[allow(dead_code)]
#[path = "../../tests/store/servers.rs"]
mod servers;
mod subjects;
mod usage;
mod writing;

fn main() {
    if memory::run_if_child() {
        return;
    }
    let report = report::Report::new(std::env::args().skip(1).find(|word| !word.starts_with('-')));
    writing::counters(&report);
    writing::histograms(&report);
    writing::kept_handle(&report);
    reading::scrape(&report);
    memory::bytes_per_series(&report);
    memory::writer_memory(&report);
    reading::reclaim(&report);
    flushing::rate(&report);
    flushing::cost_to_writers(&report);
    usage::polls(&report);
    memory::churn(&report);
}
