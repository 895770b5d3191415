//! Usage as the flush reads it from the zone.

use std::sync::atomic::{AtomicU64, Ordering::*};

use shmeter_shm::{Create, Entry, Priority, Table};

use super::change::{Delta, Flushed, counted};
use crate::format::meter::Meter;
use crate::metrics::labels::label_values;
use crate::store::ledger::OVERFLOW;

const MAX_NAME_BYTES: usize = 256;

pub(crate) fn is_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_BYTES && name != OVERFLOW.as_bytes() && std::str::from_utf8(name).is_ok()
}

impl Meter {
    /// What has not been flushed of a series, if anything: its tenant, the change, and its last word after.
    pub(crate) fn gain(&self, entry: Entry<'_>) -> Option<(String, Delta, Flushed)> {
        let [.., count, flushed] = entry.value() else { return None };
        // Acquire pairs with the Release in `Stock::report`.
        let count = count.load(Acquire);
        let gain = Some(counted(count, flushed)).filter(|&gain| gain > 0)?;
        let mut names = label_values(entry);
        let (tenant, resource) = (names.next()?, names.next()?);
        let delta = match self {
            Meter::Flow(meter) => Delta::Flow { resource, meter: meter.clone(), amount: gain },
            Meter::Stock(meter) => {
                Delta::Stock { resource, meter: meter.clone(), amount: entry.value()[0].load(Relaxed) }
            }
            Meter::Marks => return None,
        };
        Some((tenant, delta, [count][..].into()))
    }
}

/// Has resources [measured](crate::usage::LedgerConfig::measure) again. [`Metrics::marks`](crate::Metrics::marks) gives one.
///
/// A mark is a write to the zone, and stays there until a reader has measured what it names.
#[derive(Clone, Debug)]
pub struct Marks(pub(crate) Table);

impl Marks {
    /// Marks one resource, which need not be known yet.
    pub fn resource(&self, tenant: &str, resource: &str) {
        self.mark(&[tenant, resource]);
    }

    /// Marks the resources that a tenant is known to have.
    pub fn tenant(&self, tenant: &str) {
        self.mark(&[tenant]);
    }

    /// Marks every known resource.
    pub fn everything(&self) {
        self.mark(&[]);
    }

    fn mark(&self, key: &[&str]) {
        let add = |words: &[AtomicU64], _| words.first().map(|marks| marks.fetch_add(1, Release));
        if key.first() != Some(&"") && key.iter().all(|name| is_name(name.as_bytes())) {
            // Without room for the one, all are marked.
            let _ = (self.0.upsert(key, Create::default().priority(Priority::Spill), add))
                .or_else(|_| self.0.upsert(&key[..0], Create::default().priority(Priority::LastResort), add));
        }
    }

    /// How often `words` have been marked, if that has not been dealt with.
    pub(crate) fn pending_in(words: &[AtomicU64]) -> Option<u64> {
        let [marks, done] = words else { return None };
        Some(marks.load(Acquire)).filter(|&marks| marks != done.load(Relaxed))
    }

    pub(crate) fn pending(&self, key: &[impl AsRef<[u8]>]) -> Option<u64> {
        self.0.read(key, Marks::pending_in)?
    }

    /// Notes that the first `marks` have been dealt with.
    pub(crate) fn settle(&self, key: &[impl AsRef<[u8]>], marks: u64) {
        self.0.read(key, |words| words.get(1).map(|done| done.store(marks, Relaxed)));
    }
}
