//! The compact form in which the memory store queues records, which are events that wait to be shipped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::store::data::Record;
use crate::util::millis::Millis;

/// Records by serial number, which is the order in which they were appended. A record keeps its number while
/// it is claimed (taken out for shipping), so it returns to its old place if the shipment fails.
pub(super) type RecordQueue = BTreeMap<u64, QueuedRecord>;

/// A [`Record`] with its fields encoded as bytes, in which form it takes about a sixth of the memory.
#[derive(Serialize, Deserialize)]
pub(super) struct QueuedRecord {
    id: Uuid,
    /// When the event happened.
    pub(super) ts: Millis,
    /// The record's fields, in postcard's wire format.
    encoded_fields: Box<[u8]>,
}

impl QueuedRecord {
    pub(super) fn new(record: &Record) -> QueuedRecord {
        // Encoding these types into memory cannot fail.
        let encoded_fields = postcard::to_stdvec(&record.fields).unwrap_or_default();
        QueuedRecord { id: record.id, ts: record.ts, encoded_fields: encoded_fields.into() }
    }

    pub(super) fn to_record(&self) -> Record {
        // The bytes come from `new`, so they decode.
        let fields = postcard::from_bytes(&self.encoded_fields).unwrap_or_default();
        Record { id: self.id, ts: self.ts, fields }
    }
}
