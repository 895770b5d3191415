//! A zone in a registry of the `prometheus` crate, for a program that already serves one.
//!
//! ```sh
//! cargo run --features prometheus --example collector -- /dev/shm/collector.zone
//! ```

use std::error::Error;

use prometheus::{IntCounter, Registry, TextEncoder};
use shmeter::{Metrics, Spec};

fn main() -> Result<(), Box<dyn Error>> {
    let registry = Registry::new();
    let starts = IntCounter::new("starts_total", "Starts, as this process knows them.")?;
    registry.register(Box::new(starts.clone()))?;
    starts.inc();

    let metrics = Metrics::open(std::env::args().nth(1).ok_or("give the path of a zone file")?, 4 << 20)?;
    registry.register(metrics.collector())?;
    metrics.counter(Spec::new("runs_total").help("Runs, by any process.").labels(["of"]))?.inc(["collector"]);

    print!("{}", TextEncoder::new().encode_to_string(&registry.gather())?);
    Ok(())
}
