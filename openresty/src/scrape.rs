//! Rendering a scrape as Prometheus text, a part at a time.
//!
//! An nginx worker has one thread, so its other requests wait while it renders. The scrape therefore tells Lua
//! when it has had the thread for long enough, and Lua then lets nginx's event loop run.

use std::time::{Duration, Instant};

use shmeter::SteppedScrape;

use crate::failure::{Failure, free, guard};
use crate::text::ShmeterText;
use crate::zone::ShmeterZone;

/// Every part but the last has at least this many bytes. LuaJIT gives a string of this size a mapping of its own,
/// which goes back to the system when the string is freed. Smaller strings would leave the worker's heap larger.
const PART_BYTES: usize = 128 << 10;
/// How long a scrape may keep the thread before it pauses. The time that Lua spends on the parts is included.
const TURN: Duration = Duration::from_micros(2500);

/// A scrape in progress.
pub struct ShmeterScrape {
    scrape: SteppedScrape,
    /// The part that is being rendered, or that the latest call has returned.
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
    let status = guard(ShmeterScrapeStatus::Failed, || scrape.render());
    let is_part_ready = matches!(status, ShmeterScrapeStatus::More | ShmeterScrapeStatus::Done);
    *part = ShmeterText::borrowing(if is_part_ready { &scrape.part } else { b"" });
    status
}

impl ShmeterScrape {
    /// Renders until the part is large enough, the turn is over or the scrape has ended.
    fn render(&mut self) -> Result<ShmeterScrapeStatus, Failure> {
        // A part that has reached its size has been returned. A smaller one was interrupted by a pause.
        if self.part.len() >= PART_BYTES {
            self.part.clear();
        }
        let turn_began = *self.turn_began.get_or_insert_with(Instant::now);
        while turn_began.elapsed() < TURN {
            let has_ended = self.scrape.step(&mut self.part)?;
            if has_ended {
                return Ok(ShmeterScrapeStatus::Done);
            }
            if self.part.len() >= PART_BYTES {
                return Ok(ShmeterScrapeStatus::More);
            }
        }
        self.turn_began = None;
        Ok(ShmeterScrapeStatus::Pause)
    }
}

/// Frees a scrape, whether or not it is complete.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_scrape_free(scrape: Option<Box<ShmeterScrape>>) {
    free(scrape);
}
