//! Events: individual entries, like log lines, that pass through the zone on their way to the store.
//!
//! The zone is a hash table whose entries, each a key and a value, are called *records*. Each event is a
//! record of its own. All of its data is in the record's key, which is the event's fields followed by a
//! UUIDv7 that gives its time and makes it unique. The record is removed soon after the flush has taken it.
//! Its value is a single 64-bit word, which the flush sets when it takes the event. `flush_words` is the
//! number of words that a metric's records reserve for the flush, and so is 1 for an event.

use shmeter_shm::{Create, InsertError, Priority, Zone};
use smallvec::SmallVec;
use uuid::Uuid;

use super::family::Family;
use super::labels::{Labels, with_sanitized_to};
use super::self_metrics::ErrorReason;
use crate::format::limits::MAX_LABELS;

/// The longest value of a field. The zone limits a record's key to 32,760 bytes, and this lets an event with
/// [`MAX_LABELS`] fields and its id fit in one.
const MAX_FIELD_BYTES: usize = 1000;

/// A type of event. Each event is kept as a record of its own in the store, and is never added up.
/// [`Metrics::events`](crate::Metrics::events) declares one.
///
/// Events do not appear in scrapes. The events of each type that wait for a [`Flush`](crate::Flush) may take
/// up about a fifth of the zone. Beyond that, new events of that type are dropped and counted as
/// `event_limit` errors.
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
    /// The value of [`Events::byte_limit`] for the zone that the events are in.
    byte_limit: u64,
}

impl Events {
    pub(super) fn new(family: Family) -> Events {
        let byte_limit = Events::byte_limit(family.series.zone());
        Events { family, byte_limit }
    }

    /// Returns how many bytes of `zone` the waiting events of one type may take up: a quarter of the space
    /// for ordinary records, which excludes the zone's reserves for records such as overflow series. That is
    /// about a fifth of the whole zone.
    pub(crate) fn byte_limit(zone: &Zone) -> u64 {
        zone.room_for(Priority::Normal) / 4
    }

    /// Records an event that happened now, and gives it a UUIDv7 as its id. Each field is text, and is
    /// cut to 1,000 bytes.
    pub fn record(&self, fields: impl Labels) {
        let fields = fields.values();
        if !self.family.check_label_count(fields.len()) {
            return;
        }
        let id = Uuid::now_v7();
        match with_sanitized_to(MAX_FIELD_BYTES, fields, |fields| self.insert(fields, &id)) {
            Ok(()) => {}
            Err(InsertError::Limit) => self.family.count_error(ErrorReason::EventLimit),
            Err(_) => self.family.count_error(ErrorReason::ZoneFull),
        }
    }

    /// Creates the record of an event whose `fields` have been sanitized.
    #[inline]
    fn insert(&self, fields: &[&[u8]], id: &Uuid) -> Result<(), InsertError> {
        let mut key: SmallVec<[&[u8]; MAX_LABELS + 1]> = SmallVec::new();
        key.extend_from_slice(fields);
        key.push(id.as_bytes());

        // The zone keeps the events of one type in a table, which can be limited only in its number of
        // records. So the limit in bytes is converted on the assumption that the waiting events are about as
        // large as this one.
        let flush_words = self.family.config.flush_words;
        let max_records = self.byte_limit / Zone::record_size(&key, flush_words);
        let max_records = u32::try_from(max_records).unwrap_or(u32::MAX);

        let create = Create::default().extra(flush_words).limit(max_records);
        self.family.series.upsert(&key, create, |_words, _created| ())
    }
}
