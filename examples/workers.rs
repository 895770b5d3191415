//! Four processes count into one zone, and their parent prints the scrape. There is no Pingora here.
//!
//! ```sh
//! cargo run --example workers -- /dev/shm/workers.zone
//! ```
//!
//! Run it again, and the counts go on from where they were.

use std::error::Error;
use std::process::{Child, Command};
use std::time::Instant;

use shmeter::{Metrics, Reclaim, Scrape, Spec};

const QUEUES: [&str; 4] = ["mail", "mail", "invoices", "thumbnails"];

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().collect::<Vec<String>>()[..] {
        [_, zone] => supervise(zone),
        [_, zone, queue] => work(zone, queue),
        _ => Err("give the path of a zone file".into()),
    }
}

fn supervise(zone: &str) -> Result<(), Box<dyn Error>> {
    let metrics = Metrics::open(zone, 4 << 20)?;
    let _reclaiming = Reclaim::new(&metrics).spawn()?;
    let program = std::env::current_exe()?;
    let workers = QUEUES.iter().map(|queue| Command::new(&program).args([zone, queue]).spawn());
    for mut worker in workers.collect::<Result<Vec<Child>, _>>()? {
        worker.wait()?;
    }
    Ok(metrics.scraper().write(&Scrape::default(), std::io::stdout().lock())?)
}

fn work(zone: &str, queue: &str) -> Result<(), Box<dyn Error>> {
    let metrics = Metrics::open(zone, 4 << 20)?;
    let jobs = metrics.counter(Spec::new("jobs_total").help("Jobs done.").labels(["queue"]))?;
    let times = metrics.histogram(Spec::new("job_seconds").help("Time per job.").labels(["queue"]))?;
    for _ in 0..1000 {
        let began = Instant::now();
        std::thread::yield_now();
        jobs.inc([queue]);
        times.observe([queue], began.elapsed().as_secs_f64());
    }
    Ok(())
}
