//! Usage on its way through the zone. Each meter has a table, keyed by tenant and resource.
//!
//! ```text
//! flow   | total | total flushed |
//! stock  | level | reports | reports flushed |
//! marks  | marks | marks dealt with |         keyed by a tenant and a resource, a tenant, or nothing
//! ```

use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Duration;

use shmeter_shm::{Create, Priority, Table};

use super::{OVERFLOW, USAGE_METRIC_LABEL};
use crate::flush::marks::{Marks, is_name};
use crate::format::meter::Meter;
use crate::format::table_kind::TableKind;
use crate::metrics::self_metrics::ErrorReason;
use crate::metrics::spec::check_name;
use crate::store::ledger::{DAY, MAX_AMOUNT};
use crate::{Counter, Error, Metrics};

/// A series goes soon after it is flushed, so that a flood of tenants does not fill the zone.
const EXPIRY: Duration = Duration::from_millis(250);

/// Says what is wrong with the name of a flow or a stock, if anything.
pub fn check_meter_name(name: &str) -> Result<(), Error> {
    let checked = match name {
        "tenant" | "resource" | "resources" => Err("this name is taken by a column of the CSV".into()),
        _ => check_name(name, "a meter's name", "_").map_err(|cause| cause.to_string()),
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
        Ok(Marks(self.meter(Meter::Marks, USAGE_METRIC_LABEL)?.table))
    }

    fn meter(&self, meter: Meter, name: &str) -> Result<Writer, Error> {
        let table = self.tracked_table(&TableKind::Meter(meter), EXPIRY, DAY);
        let writer = Writer {
            table: table.map_err(|_| Error::NoRoom { metric: name.into() })?,
            errors: self.errors.clone(),
        };
        for reason in [ErrorReason::BadValue, ErrorReason::SeriesLimit, ErrorReason::ZoneFull] {
            writer.errors.inc_by([USAGE_METRIC_LABEL, reason.label()], 0);
        }
        Ok(writer)
    }
}

#[derive(Clone, Debug)]
struct Writer {
    table: Table,
    errors: Counter,
}

impl Writer {
    #[inline]
    fn write(&self, mut key: [&[u8]; 2], amount: f64, write: impl Fn(&[AtomicU64], u64)) {
        if key[0].is_empty() {
            return;
        }
        let whole = amount as u64;
        if whole as f64 != amount || whole > MAX_AMOUNT {
            return self.count(ErrorReason::BadValue);
        }
        for name in key.iter_mut().filter(|name| !is_name(name)) {
            *name = OVERFLOW.as_bytes();
            self.count(ErrorReason::BadValue);
        }
        if self.table.upsert(&key, Create::default(), |words, _| write(words, whole)).is_err() {
            self.count(ErrorReason::ZoneFull);
            let create = Create::default().priority(Priority::LastResort);
            let _ = self.table.upsert(&[OVERFLOW; 2], create, |words, _| write(words, whole));
        }
    }

    #[cold]
    fn count(&self, reason: ErrorReason) {
        self.errors.inc([USAGE_METRIC_LABEL, reason.label()]);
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
