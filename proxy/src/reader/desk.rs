//! The thread that walks the zone, so that the one that serves HTTP never waits for a walk.
//!
//! Scrapes that arrive during one render share the next. The replies that are still being sent
//! have a budget, past which the oldest are called off, so slow scrapers cannot pile up memory.

use std::collections::VecDeque;
use std::sync::{Arc, Weak, mpsc};

use shmeter::{Metrics, Scrape, Scraper};
use tokio::sync::oneshot;

use super::outflow::{Backlog, Intake, Outflow};

/// Replies in progress may take this much, or room for a few of the largest if that is more.
const BUDGET_BYTES: usize = 32 << 20;
const BUDGET_REPLIES: usize = 4;

pub(super) struct Desk(mpsc::Sender<Job>);

enum Job {
    Render(Scrape, Asker),
    Run(Box<dyn FnOnce(&Metrics) + Send>),
}

type Asker = oneshot::Sender<Intake>;

impl Desk {
    pub(super) fn open(metrics: Metrics, scraper: Scraper) -> std::io::Result<Desk> {
        let (sender, jobs) = mpsc::channel();
        let clerk = Clerk { scraper, metrics, sending: VecDeque::new() };
        std::thread::Builder::new().name("scrape".into()).spawn(move || clerk.work(&jobs))?;
        Ok(Desk(sender))
    }

    pub(super) async fn render(&self, scrape: Scrape) -> Option<Intake> {
        let (asker, answer) = oneshot::channel();
        self.0.send(Job::Render(scrape, asker)).ok()?;
        answer.await.ok()
    }

    pub(super) async fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Metrics) -> R + Send + 'static,
    ) -> Option<R> {
        let (asker, answer) = oneshot::channel();
        self.0.send(Job::Run(Box::new(|metrics| drop(asker.send(work(metrics)))))).ok()?;
        answer.await.ok()
    }
}

struct Clerk {
    metrics: Metrics,
    scraper: Scraper,
    /// The oldest first.
    sending: VecDeque<Weak<Backlog>>,
}

impl Clerk {
    fn work(mut self, jobs: &mpsc::Receiver<Job>) {
        while let Ok(first) = jobs.recv() {
            let mut renders: Vec<(Scrape, Vec<Asker>)> = Vec::new();
            for job in [first].into_iter().chain(jobs.try_iter()).collect::<Vec<Job>>() {
                match job {
                    Job::Run(work) => work(&self.metrics),
                    Job::Render(scrape, asker) => {
                        match renders.iter_mut().find(|(same, _)| *same == scrape) {
                            Some((_, askers)) => askers.push(asker),
                            None => renders.push((scrape, vec![asker])),
                        }
                    }
                }
            }
            for (scrape, askers) in renders {
                self.render(&scrape, askers);
            }
        }
    }

    fn render(&mut self, scrape: &Scrape, askers: Vec<Asker>) {
        let mut outflow = Outflow::new();
        let waiting = askers.into_iter().filter_map(|asker| asker.send(outflow.intake()).ok()).count();
        if waiting > 0 && self.scraper.write(scrape, &mut outflow).is_ok() {
            self.admit(&outflow.finish());
        }
    }

    fn admit(&mut self, backlog: &Arc<Backlog>) {
        self.sending.push_back(Arc::downgrade(backlog));
        let live = self.sending.drain(..).filter_map(|sending| sending.upgrade());
        let live: Vec<(usize, Arc<Backlog>)> = live.map(|backlog| (backlog.bytes(), backlog)).collect();
        let sizes = || live.iter().map(|&(bytes, _)| bytes);
        let (mut total, budget) =
            (sizes().sum::<usize>(), BUDGET_BYTES.max(BUDGET_REPLIES * sizes().max().unwrap_or(0)));
        for (bytes, backlog) in &live {
            if total > budget {
                total -= bytes;
                backlog.call_off();
            } else {
                self.sending.push_back(Arc::downgrade(backlog));
            }
        }
    }
}
