//! Events. Each is a record of its own, keyed by its fields and then its id, until it is flushed.

use shmeter_shm::{Create, InsertError, Priority, Zone};
use smallvec::SmallVec;
use uuid::Uuid;

use super::family::Family;
use super::labels::with_cut_to;
use super::self_metrics::ErrorReason;
use crate::Labels;
use crate::format::limits::MAX_LABELS;

/// So that the most fields fit in one key.
const MAX_FIELD_BYTES: usize = 1000;

/// Things that happened, each kept as a record in the store and never added up.
/// [`Metrics::events`](crate::Metrics::events) declares a kind of them.
///
/// They are not in a scrape. Those that wait for a [`Flush`](crate::Flush) may take a quarter of the
/// zone. Past that, new ones are dropped and count as `event_limit` errors.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
/// let log = metrics.events(shmeter::Spec::new("job_log").labels(["level", "message"]))?;
/// log.record(["error", "the mail server is down"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Events {
    family: Family,
    room: u64,
}

impl Events {
    pub(super) fn new(family: Family) -> Events {
        Events { room: Events::byte_limit(family.series.zone()), family }
    }

    /// The bytes that the events of one metric may take.
    pub(crate) fn byte_limit(zone: &Zone) -> u64 {
        zone.room_for(Priority::Normal) / 4
    }

    /// Records an event as of now, with a UUIDv7. Each field is text, and is cut to 1,000 bytes.
    pub fn record(&self, fields: impl Labels) {
        let Family { series, terms, .. } = &self.family;
        if fields.values().len() != terms.kept.len() {
            return self.family.count_error(ErrorReason::LabelCount, 1);
        }
        let id = Uuid::now_v7();
        let recorded = with_cut_to(MAX_FIELD_BYTES, fields.values(), |fields| {
            let key: SmallVec<[&[u8]; MAX_LABELS + 1]> =
                fields.iter().copied().chain([&id.as_bytes()[..]]).collect();
            let limit = self.room / Zone::record_size(&key, terms.flush_words);
            let create =
                Create::default().extra(terms.flush_words).limit(limit.try_into().unwrap_or(u32::MAX));
            series.upsert(&key, create, |_, _| ())
        });
        match recorded {
            Ok(()) => {}
            Err(InsertError::Limit) => self.family.count_error(ErrorReason::EventLimit, 1),
            Err(_) => self.family.count_error(ErrorReason::ZoneFull, 1),
        }
    }
}
