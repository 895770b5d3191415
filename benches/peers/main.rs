//! Measures the speed and memory of the `shmeter` crate, beside `prometheus`, `prometheus-client` and `measured`.
//!
//! `scripts/bench` runs this program, and `docs/benchmarks.md` describes the method and the results. An
//! argument that is not an option selects the measurements whose names contain it.

mod fixtures;
mod flushing;
mod idle;
mod measured_labels;
mod memory;
mod memory_probe;
mod reading;
#[path = "../report/mod.rs"]
mod report;
mod timing;
mod usage;
mod writing;

use crate::report::Report;

fn main() {
    // To measure memory in a fresh process, this program runs a copy of itself. That copy takes the one
    // measurement that it was started for (the probe), and exits.
    if let Some(probe) = memory_probe::Probe::requested() {
        probe.run_in_this_process();
        return;
    }

    // `cargo bench` adds the option `--bench`.
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let report = Report::new(filter);
    writing::run(&report);
    reading::run(&report);
    idle::run(&report);
    memory::run(&report);
    flushing::run(&report);
    usage::run(&report);
}
