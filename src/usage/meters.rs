//! Usage on its way through the zone. Each meter has a table, keyed by tenant and resource.
//!
//! ```text
//! flow   | total | total flushed |
//! stock  | level | reports | reports flushed |
//! marks  | marks | marks dealt with |         keyed by a tenant and a resource, a tenant, or nothing
//! ```

use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shmeter_shm::{Create, Entry, Priority, Table, TableInfo};

use super::{ERROR_NAME, OVERFLOW};
use crate::catalogue::Role;
use crate::flush::change::{Delta, Flushed, counted};
use crate::metrics::labels::values_of;
use crate::metrics::own::Reason;
use crate::metrics::spec::check_name;
use crate::store::ledger::{DAY, MAX_AMOUNT};
use crate::{Counter, Error, Metrics};

const MAX_NAME_BYTES: usize = 256;
/// A series goes soon after it is flushed, so that a flood of tenants does not fill the zone.
const EXPIRY: Duration = Duration::from_millis(250);

/// What a table of usage is for. This is part of the zone's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Meter {
    Flow(String),
    Stock(String),
    Marks,
}

impl Meter {
    pub(crate) fn of(table: &TableInfo) -> Option<Meter> {
        match table.name.starts_with(b"{\"meter\"").then(|| Role::of(table))?? {
            Role::Meter(meter) => Some(meter),
            _ => None,
        }
    }

    pub(crate) fn words(&self) -> usize {
        if matches!(self, Meter::Stock(_)) { 3 } else { 2 }
    }

    /// What has not been flushed of a series, if anything: its tenant, the change, and its last word after.
    pub(crate) fn gain(&self, entry: Entry<'_>) -> Option<(String, Delta, Flushed)> {
        let [.., count, flushed] = entry.value() else { return None };
        // Acquire pairs with the Release in `Stock::report`.
        let count = count.load(Acquire);
        let gain = Some(counted(count, flushed)).filter(|&gain| gain > 0)?;
        let mut names = values_of(entry);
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

/// Says what is wrong with the name of a flow or a stock, if anything.
pub fn check_meter_name(name: &str) -> Result<(), Error> {
    let checked = match name {
        "tenant" | "resource" | "resources" => Err("this name is taken by a column of the CSV".into()),
        _ => check_name(name, "a meter's name", "_"),
    };
    checked.map_err(|cause| Error::Invalid { metric: name.into(), cause })
}

impl Metrics {
    /// Declares a meter of usage that adds up over each UTC day.
    pub fn flow(&self, name: &str) -> Result<Flow, Error> {
        check_meter_name(name)?;
        Ok(Flow(self.meter(Meter::Flow(name.into()), name)?))
    }

    /// Declares a meter of an amount that is held.
    pub fn stock(&self, name: &str) -> Result<Stock, Error> {
        check_meter_name(name)?;
        Ok(Stock(self.meter(Meter::Stock(name.into()), name)?))
    }

    /// A handle by which any process can have resources [measured](super::LedgerConfig::measure) again.
    pub fn marks(&self) -> Result<Marks, Error> {
        Ok(Marks(self.meter(Meter::Marks, ERROR_NAME)?.table))
    }

    fn meter(&self, meter: Meter, name: &str) -> Result<Writer, Error> {
        let table = self.tracked_table(&Role::Meter(meter), EXPIRY, DAY);
        let writer = Writer {
            table: table.map_err(|_| Error::NoRoom { metric: name.into() })?,
            errors: self.errors.clone(),
        };
        for reason in [Reason::BadValue, Reason::SeriesLimit, Reason::ZoneFull] {
            writer.errors.inc_by([ERROR_NAME, reason.label()], 0);
        }
        Ok(writer)
    }
}

#[derive(Clone, Debug)]
struct Writer {
    table: Table,
    errors: Counter,
}

fn is_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_BYTES && name != OVERFLOW.as_bytes() && std::str::from_utf8(name).is_ok()
}

impl Writer {
    #[inline]
    fn write(&self, mut key: [&[u8]; 2], amount: f64, write: impl Fn(&[AtomicU64], u64)) {
        if key[0].is_empty() {
            return;
        }
        let whole = amount as u64;
        if whole as f64 != amount || whole > MAX_AMOUNT {
            return self.count(Reason::BadValue);
        }
        for name in key.iter_mut().filter(|name| !is_name(name)) {
            *name = OVERFLOW.as_bytes();
            self.count(Reason::BadValue);
        }
        if self.table.upsert(&key, Create::default(), |words, _| write(words, whole)).is_err() {
            self.count(Reason::ZoneFull);
            let create = Create::default().priority(Priority::LastResort);
            let _ = self.table.upsert(&[OVERFLOW; 2], create, |words, _| write(words, whole));
        }
    }

    #[cold]
    fn count(&self, reason: Reason) {
        self.errors.inc([ERROR_NAME, reason.label()]);
    }
}

/// A meter that adds up over each UTC day. [`Metrics::flow`] declares one.
///
/// Nothing is metered for an empty tenant. A name that is over 256 bytes, is not UTF-8 or is
/// [`OVERFLOW`] itself is metered as that. Amounts are whole numbers, from 0 to 2^53 − 1. Any other
/// amount, and any such name, counts as a `bad_value` error of the metric `usage`.
#[derive(Clone, Debug)]
pub struct Flow(Writer);

impl Flow {
    /// Adds to what a tenant's resource has used today.
    pub fn add(&self, tenant: impl AsRef<[u8]>, resource: impl AsRef<[u8]>, amount: f64) {
        self.0.write([tenant.as_ref(), resource.as_ref()], amount, |words, amount| {
            if let [total, _] = words {
                total.fetch_add(amount, Relaxed);
            }
        });
    }
}

/// A meter of an amount held. [`Metrics::stock`] declares one. Names and amounts are as for a [`Flow`].
#[derive(Clone, Debug)]
pub struct Stock(Writer);

impl Stock {
    /// Replaces what a tenant's resource holds.
    pub fn report(&self, tenant: impl AsRef<[u8]>, resource: impl AsRef<[u8]>, amount: f64) {
        self.0.write([tenant.as_ref(), resource.as_ref()], amount, |words, amount| {
            if let [level, reports, _] = words {
                level.store(amount, Relaxed);
                // Release pairs with the Acquire in `Meter::gain`.
                reports.fetch_add(1, Release);
            }
        });
    }
}

/// Has resources [measured](super::LedgerConfig::measure) again. [`Metrics::marks`] gives one.
///
/// A mark is a write to the zone, and stays there until a reader has measured what it names.
#[derive(Clone, Debug)]
pub struct Marks(Table);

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

    pub(super) fn pending(&self, key: &[impl AsRef<[u8]>]) -> Option<u64> {
        self.0.read(key, Marks::pending_in)?
    }

    /// Notes that the first `marks` have been dealt with.
    pub(super) fn settle(&self, key: &[impl AsRef<[u8]>], marks: u64) {
        self.0.read(key, |words| words.get(1).map(|done| done.store(marks, Relaxed)));
    }
}
