//! [`SteppedScrape`], a scrape that is made in short steps, for a process whose one thread also serves
//! requests. An nginx worker is such a process.

use std::cell::RefCell;
use std::io::{self, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use super::options::Scrape;
use super::pause::run_to_next_pause;
use super::scraper::Scraper;
use crate::error::Error;

/// How many bytes of output the scrape may hold back. This is far less than other scrapes may, because one step
/// can have to copy all of it, and because the memory is that of a process which serves requests.
const BUFFER_BUDGET: usize = 1 << 20;

type Task = Pin<Box<dyn Future<Output = Result<(), Error>>>>;

/// A scrape of every metric as Prometheus text. Between two steps it keeps no space from being reclaimed, so
/// the caller may wait there for any length of time.
///
/// This type is for shmeter's own crates, and is not part of the public API.
pub struct SteppedScrape {
    /// `None` once the scrape has ended.
    task: Option<Task>,
    output: SharedOutput,
}

impl SteppedScrape {
    /// Prepares a scrape, and does none of its work.
    pub fn new(mut scraper: Scraper) -> SteppedScrape {
        scraper.budget = BUFFER_BUDGET;
        let output = SharedOutput::default();
        let mut writer = output.clone();
        let task = async move { scraper.write_uncompressed(&Scrape::default(), &mut writer).await };
        SteppedScrape { task: Some(Box::pin(task)), output }
    }

    /// Takes one step, and appends any text that is ready to `out`, in whole lines. Returns whether the scrape
    /// has ended.
    pub fn step(&mut self, out: &mut Vec<u8>) -> Result<bool, Error> {
        let Some(mut task) = self.task.take() else {
            return Ok(true);
        };
        // The caller's vector is lent to the task, which saves a copy of the text.
        *self.output.0.borrow_mut() = std::mem::take(out);
        let outcome = run_to_next_pause(task.as_mut());
        *out = self.output.0.take();

        match outcome {
            Poll::Ready(result) => result.map(|()| true),
            Poll::Pending => {
                self.task = Some(task);
                Ok(false)
            }
        }
    }
}

/// The vector that the task writes to, and that [`SteppedScrape::step`] replaces between steps.
#[derive(Clone, Default)]
struct SharedOutput(Rc<RefCell<Vec<u8>>>);

impl Write for SharedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Metrics, Spec};

    #[test]
    fn the_steps_are_small_and_add_up_to_an_ordinary_scrape() {
        let folder = tempfile::tempdir().unwrap();
        let metrics = Metrics::open(folder.path().join("zone"), 8 << 20).unwrap();
        let counter = metrics.counter(Spec::new("jobs_total").labels(["id"])).unwrap();
        for id in 0..5000 {
            counter.inc([id.to_string()]);
        }
        let mut expected = Vec::new();
        metrics.scraper().write(&Scrape::default(), &mut expected).unwrap();

        let mut scrape = SteppedScrape::new(metrics.scraper());
        let mut text = Vec::new();
        let mut has_ended = false;
        while !has_ended {
            let length_before = text.len();
            has_ended = scrape.step(&mut text).unwrap();
            assert!(text.len() - length_before < expected.len() / 10);
            assert!(text.ends_with(b"\n"));
        }
        assert!(text == expected);
    }
}
