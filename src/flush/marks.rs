//! Marks, by which any process asks for the usage of a tenant's resources to be measured again.
//!
//! An application can supply a callback that measures what a resource holds, such as the size of a bucket.
//! The callback runs in the reader, and may be slow, so it runs mostly for resources that have been marked.
//! A mark is a record in the zone:
//!
//! ```text
//! key:    a tenant and a resource, a tenant alone, or nothing (which means everything)
//! value:  | how often it has been marked | how many of those marks have been dealt with |
//! ```
//!
//! The reader notes the first count before it measures, and afterwards copies that number to the second. A
//! mark that is made during the measurement leaves the counts unequal, so the resource is measured again.
//! Clearing a single flag would lose that mark.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use shmeter_shm::{Create, InsertError, Priority, Table};

use crate::store::ledger::OVERFLOW;

/// The longest name that a tenant or a resource may have.
const MAX_NAME_BYTES: usize = 256;

/// Whether the usage ledger can keep a tenant or a resource under this name. `OVERFLOW` is reserved: the
/// ledger records usage under that name when the real name is invalid or over a limit.
pub(crate) fn is_valid_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_BYTES && name != OVERFLOW.as_bytes() && std::str::from_utf8(name).is_ok()
}

/// A handle that asks for resources to be [measured](crate::usage::LedgerConfig::measure) again.
/// [`Metrics::marks`](crate::Metrics::marks) returns one.
///
/// A mark is a write to the zone, and stays there until a reader has measured what it names. A mark is
/// ignored if its tenant is empty, or if the ledger cannot keep one of its names: see
/// [`Flow`](crate::usage::Flow).
#[derive(Clone, Debug)]
pub struct Marks(Table);

impl Marks {
    pub(crate) fn new(table: Table) -> Marks {
        Marks(table)
    }

    /// Marks one resource, which the ledger need not know yet.
    pub fn resource(&self, tenant: &str, resource: &str) {
        self.mark(&[tenant, resource]);
    }

    /// Marks all the resources of a tenant that the ledger knows.
    pub fn tenant(&self, tenant: &str) {
        self.mark(&[tenant]);
    }

    /// Marks every resource that the ledger knows.
    pub fn everything(&self) {
        self.mark(&[]);
    }

    fn mark(&self, key: &[&str]) {
        let has_empty_tenant = key.first() == Some(&"");
        let has_valid_names = key.iter().all(|name| is_valid_name(name.as_bytes()));
        if has_empty_tenant || !has_valid_names {
            return;
        }
        // The zone has reserves of space that ordinary series cannot take. `Spill` lets the mark use the
        // lowest reserve if ordinary series have filled their own space.
        if self.increment(key, Priority::Spill).is_err() {
            // The zone has no room for this mark, so the empty key, which stands for every resource, is
            // marked instead. If the zone's last-resort reserve is full too, nothing more can be done.
            let _ = self.increment(&[], Priority::LastResort);
        }
    }

    fn increment(&self, key: &[&str], priority: Priority) -> Result<(), InsertError> {
        self.0.upsert(key, Create::default().priority(priority), |words, _| {
            if let Some(marked) = words.first() {
                // Release pairs with the Acquire in `pending_marks`.
                marked.fetch_add(1, Release);
            }
        })
    }

    /// Returns how often `key` has been marked in all, if any of those marks has not been dealt with.
    pub(crate) fn pending(&self, key: &[impl AsRef<[u8]>]) -> Option<u64> {
        self.0.read(key, pending_marks).flatten()
    }

    /// Records that the first `count` marks of `key` have been dealt with. `count` comes from a call to
    /// [`Marks::pending`] that was made before the measurement.
    pub(crate) fn acknowledge(&self, key: &[impl AsRef<[u8]>], count: u64) {
        // The words are atomics, so they can be written through `read`. Unlike `upsert`, `read` does not
        // count as a change, which would make the next flush visit the record again.
        self.0.read(key, |words| {
            if let Some(dealt_with) = words.get(1) {
                dealt_with.store(count, Relaxed);
            }
        });
    }
}

/// Does what [`Marks::pending`] does, given the two counts of a mark's record.
pub(super) fn pending_marks(words: &[AtomicU64]) -> Option<u64> {
    let [marked, dealt_with] = words else { return None };
    // Acquire pairs with the Release in `Marks::increment`.
    let marked = marked.load(Acquire);
    (marked != dealt_with.load(Relaxed)).then_some(marked)
}

#[cfg(test)]
mod tests {
    use crate::flush::testing::TestFlush;

    #[test]
    fn a_mark_made_during_a_measurement_stays_pending() {
        let flush = TestFlush::new();
        let marks = flush.metrics().marks().unwrap();
        marks.tenant("acme");
        let before_measuring = marks.pending(&["acme"]).unwrap();
        marks.tenant("acme");

        marks.acknowledge(&["acme"], before_measuring);
        assert_eq!(marks.pending(&["acme"]), Some(2));
        marks.acknowledge(&["acme"], 2);
        assert_eq!(marks.pending(&["acme"]), None);
    }
}
