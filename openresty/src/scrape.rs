//! Rendering a scrape as Prometheus text, a part at a time.
//!
//! An nginx worker has one thread, so its other requests wait while it renders. The scrape therefore tells Lua
//! when it has had the thread for long enough, and Lua then lets nginx's event loop run.

use std::time::{Duration, Instant};

use shmeter::SteppedScrape;

use crate::failure::{free, guard};
use crate::text::ShmeterText;
use crate::zone::ShmeterZone;

/// A part is returned once it has this many bytes, so that Lua and nginx copy it while it is in the CPU's cache.
const PART_BYTES: usize = 64 << 10;
/// How long a scrape may keep the thread before it pauses. The time that Lua spends on the parts is included.
const TURN: Duration = Duration::from_micros(2500);

/// A scrape in progress.
pub struct ShmeterScrape {
    scrape: SteppedScrape,
    /// The text that the latest call has returned.
    part: Vec<u8>,
    /// When the scrape started, or went on after its latest pause. It is `None` during a pause.
    turn_began: Option<Instant>,
}

/// What the caller should do once it has dealt with a part of a scrape.
#[repr(C)]
pub enum ShmeterScrapeStatus {
    /// Ask for the next part.
    More,
    /// Let other requests run, and then ask for the next part.
    Pause,
    /// Free the scrape, which is complete.
    Done,
    /// Free the scrape, which has failed.
    Failed,
}

/// Starts a scrape of all the metrics in `zone`. Returns null on failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_scrape_new(zone: &ShmeterZone) -> Option<Box<ShmeterScrape>> {
    guard(None, || {
        let scrape = SteppedScrape::new(zone.metrics.scraper());
        Ok(Some(Box::new(ShmeterScrape { scrape, part: Vec::new(), turn_began: None })))
    })
}

/// Renders the next part of a scrape, and points `part` at it. A part consists of whole lines, and may be empty.
/// It is valid until the scrape is used again or freed.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_scrape_next(
    scrape: &mut ShmeterScrape,
    part: &mut ShmeterText,
) -> ShmeterScrapeStatus {
    scrape.part.clear();
    let status = guard(ShmeterScrapeStatus::Failed, || {
        let turn_began = *scrape.turn_began.get_or_insert_with(Instant::now);
        loop {
            if turn_began.elapsed() >= TURN {
                scrape.turn_began = None;
                return Ok(ShmeterScrapeStatus::Pause);
            }
            if scrape.part.len() >= PART_BYTES {
                return Ok(ShmeterScrapeStatus::More);
            }
            let has_ended = scrape.scrape.step(&mut scrape.part)?;
            if has_ended {
                return Ok(ShmeterScrapeStatus::Done);
            }
        }
    });
    *part = ShmeterText::borrowing(&scrape.part);
    status
}

/// Frees a scrape, whether or not it is complete.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_scrape_free(scrape: Option<Box<ShmeterScrape>>) {
    free(scrape);
}
