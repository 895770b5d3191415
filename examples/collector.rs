//! Shows a zone's metrics through a registry of the `prometheus` crate. This suits a program that already
//! serves such a registry, and wants to add metrics that several processes share.
//!
//! ```sh
//! cargo run --features prometheus --example collector -- /dev/shm/collector.zone
//! ```
//!
//! Run it several times. `starts_total` is always 1, because it lives in the process. `runs_total` keeps
//! growing, because it lives in the zone.

use std::error::Error;

use prometheus::{IntCounter, Registry, TextEncoder};
use shmeter::{Metrics, Spec};

/// The size of the zone in bytes, which is 4 MiB.
const ZONE_SIZE: u64 = 4 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let zone_path = std::env::args().nth(1).ok_or("give the path of a zone file")?;

    // The program's existing registry, with one metric of its own.
    let registry = Registry::new();
    let starts = IntCounter::new("starts_total", "Starts, as this process knows them.")?;
    registry.register(Box::new(starts.clone()))?;
    starts.inc();

    // One collector covers the whole zone, including metrics that are declared later.
    let metrics = Metrics::open(zone_path, ZONE_SIZE)?;
    registry.register(metrics.collector())?;
    // The label `of` names the program that ran.
    let runs = metrics.counter(Spec::new("runs_total").help("Runs, by any process.").labels(["of"]))?;
    runs.inc(["collector"]);

    let text = TextEncoder::new().encode_to_string(&registry.gather())?;
    print!("{text}");
    Ok(())
}
