//! Four worker processes count into one zone (a memory-mapped file), and their parent prints a scrape of it.
//! This uses only the `shmeter` library, and no proxy.
//!
//! ```sh
//! cargo run --example workers -- /dev/shm/workers.zone
//! ```
//!
//! Run it again, and the counts continue from where they were, because the zone outlives the processes.

use std::error::Error;
use std::process::Command;
use std::time::Instant;

use shmeter::{Metrics, Reclaim, Scrape, Spec};

/// The size of the zone in bytes, which is 4 MiB.
const ZONE_SIZE: u64 = 4 << 20;
/// The queue of each worker. Two workers share `mail`, and so add to the same series.
const QUEUES: [&str; 4] = ["mail", "mail", "invoices", "thumbnails"];
const JOBS_PER_WORKER: u32 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [zone_path] => run_parent(zone_path),
        // The parent starts each worker by running this program again, with a queue's name.
        [zone_path, queue] => run_worker(zone_path, queue),
        _ => Err("give the path of a zone file".into()),
    }
}

/// Runs the workers and then prints a scrape. The parent need not declare the metrics to scrape them.
fn run_parent(zone_path: &str) -> Result<(), Box<dyn Error>> {
    let metrics = Metrics::open(zone_path, ZONE_SIZE)?;
    // A background thread frees the space of removed series for as long as this handle lives.
    let _reclaim_handle = Reclaim::new(&metrics).spawn()?;

    let program = std::env::current_exe()?;
    let mut workers = Vec::new();
    for queue in QUEUES {
        workers.push(Command::new(&program).args([zone_path, queue]).spawn()?);
    }
    for mut worker in workers {
        worker.wait()?;
    }

    metrics.scraper().write(&Scrape::default(), std::io::stdout().lock())?;
    Ok(())
}

fn run_worker(zone_path: &str, queue: &str) -> Result<(), Box<dyn Error>> {
    let metrics = Metrics::open(zone_path, ZONE_SIZE)?;
    let jobs = metrics.counter(Spec::new("jobs_total").help("Jobs done.").labels(["queue"]))?;
    let durations = metrics.histogram(Spec::new("job_seconds").help("Time per job.").labels(["queue"]))?;
    for _ in 0..JOBS_PER_WORKER {
        let start = Instant::now();
        // A real job would run here.
        std::thread::yield_now();
        jobs.inc([queue]);
        durations.observe([queue], start.elapsed().as_secs_f64());
    }
    Ok(())
}
