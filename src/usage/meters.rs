//! Declaring usage meters, and writing to them. A *meter* is a flow or a stock, and a *resource* is one of a
//! tenant's things, such as a bucket. A write is on the path of a request, so it only touches the zone.
//!
//! Each meter has a table in the zone, with a series for each tenant and resource. The ledger keeps the
//! lasting totals, so a series is needed only until it has been flushed, and expires soon afterwards. Its
//! value is the 64-bit *words* below. A flush sends a series whose last two words differ. A stock's *level*
//! is the amount last reported.
//!
//! ```text
//! flow   | total | total when last flushed |
//! stock  | level | number of reports | number of reports when last flushed |
//! ```

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use shmeter_shm::{Create, Priority, Table};

use super::quota::handle::{Quota, meter};
use super::quota::reservation::Reservation;
use crate::flush::marks::{Marks, is_valid_name};
use crate::format::meter::{Meter, USAGE_METRIC_LABEL};
use crate::format::table_kind::TableKind;
use crate::metrics::self_metrics::ErrorReason;
use crate::metrics::spec::check_name;
use crate::store::ledger::{DAY, MAX_AMOUNT, OVERFLOW};
use crate::{Counter, Error, Metrics};

/// How long a series stays once it is flushed and idle. This is short, so that a flood of tenants cannot
/// fill the zone.
const SERIES_EXPIRY: Duration = Duration::from_millis(250);
/// The fixed columns of usage in CSV form. Each meter adds a column under its own name, so a meter may not
/// have one of these names.
const RESERVED_METER_NAMES: [&str; 3] = ["tenant", "resource", "resources"];

/// Checks the name of a flow or a stock.
///
/// A name has letters, digits and underscores, and does not start with a digit. The names `tenant`,
/// `resource` and `resources` are reserved.
pub fn check_meter_name(name: &str) -> Result<(), Error> {
    let invalid = |cause: String| Error::Invalid { metric: name.into(), cause };
    if RESERVED_METER_NAMES.contains(&name) {
        return Err(invalid("this name is taken by a column of the CSV".into()));
    }
    // The last argument lists the characters that are allowed besides letters and digits.
    check_name(name, "a meter's name", "_").map_err(|cause| invalid(cause.to_string()))
}

impl Metrics {
    /// Declares a meter of usage that adds up over each UTC day, such as requests or bytes sent.
    pub fn flow(&self, name: &str) -> Result<Flow, Error> {
        check_meter_name(name)?;
        let writer = MeterWriter::declare(self, Meter::Flow(name.into()), name)?;
        Ok(Flow { writer, name: name.into(), quotas: Vec::new() })
    }

    /// Declares a meter of an amount that is held, such as bytes stored.
    pub fn stock(&self, name: &str) -> Result<Stock, Error> {
        check_meter_name(name)?;
        let writer = MeterWriter::declare(self, Meter::Stock(name.into()), name)?;
        Ok(Stock(writer))
    }

    /// Returns a handle with which any process can ask for resources to be
    /// [measured](crate::usage::LedgerConfig::measure) again. Such a request is called a *mark*.
    pub fn marks(&self) -> Result<Marks, Error> {
        let writer = MeterWriter::declare(self, Meter::Marks, USAGE_METRIC_LABEL)?;
        Ok(Marks::new(writer.table))
    }
}

/// What flows and stocks have in common: checking a write, and finding the series that takes it.
#[derive(Clone, Debug)]
struct MeterWriter {
    table: Table,
    /// The built-in counter of writes that could not be made as asked.
    errors: Counter,
}

impl MeterWriter {
    /// Declares the table of `meter`. `name` is what the error calls it, if the zone has no room.
    fn declare(metrics: &Metrics, meter: Meter, name: &str) -> Result<MeterWriter, Error> {
        // The table is flushed in windows of a day, because the ledger keeps flows by day.
        let Ok(table) = metrics.tracked_table(&TableKind::Meter(meter), SERIES_EXPIRY, DAY) else {
            return Err(Error::NoRoom { metric: name.into() });
        };
        // These series start at 0, since an alert on `increase()` would miss one that began higher.
        for reason in [ErrorReason::BadValue, ErrorReason::SeriesLimit, ErrorReason::ZoneFull] {
            metrics.errors.inc_by([USAGE_METRIC_LABEL, reason.label()], 0);
        }
        Ok(MeterWriter { table, errors: metrics.errors.clone() })
    }

    /// Calls `apply` with the words of a series and with `amount` as an integer, unless the write is invalid.
    #[inline]
    fn write(&self, tenant: &[u8], resource: &[u8], amount: f64, mut apply: impl FnMut(&[AtomicU64], u64)) {
        if tenant.is_empty() {
            return;
        }
        // The cast changes the value of a fraction, a negative number and NaN, so one comparison finds them
        // all.
        let whole_amount = amount as u64;
        if whole_amount as f64 != amount || whole_amount > MAX_AMOUNT {
            self.count_error(ErrorReason::BadValue);
            return;
        }
        let mut key = [tenant, resource];
        for name in &mut key {
            if !is_valid_name(name) {
                *name = OVERFLOW.as_bytes();
                self.count_error(ErrorReason::BadValue);
            }
        }
        if self.table.upsert(&key, Create::default(), |words, _| apply(words, whole_amount)).is_err() {
            self.count_error(ErrorReason::ZoneFull);
            // The amount still counts, with `OVERFLOW` as both its tenant and its resource. That series
            // may use the space that a full zone keeps back as a last resort. If that space is full too, the
            // amount is lost, and only the error is counted.
            let in_reserve = Create::default().priority(Priority::LastResort);
            let _ = self.table.upsert(&[OVERFLOW; 2], in_reserve, |words, _| apply(words, whole_amount));
        }
    }

    #[cold]
    fn count_error(&self, reason: ErrorReason) {
        self.errors.inc([USAGE_METRIC_LABEL, reason.label()]);
    }
}

/// A meter that adds up over each UTC day. [`Metrics::flow`] declares one.
///
/// - Nothing is metered for an empty tenant.
/// - A tenant or a resource is metered under the name [`OVERFLOW`] if its name is over 256 bytes, is not
///   UTF-8, or is `OVERFLOW` itself.
/// - An amount must be a whole number from 0 to 2^53 − 1. Any other amount is dropped.
///
/// Each such name or amount counts as a `bad_value` error of the metric `usage`.
#[derive(Clone, Debug)]
pub struct Flow {
    writer: MeterWriter,
    name: Arc<str>,
    /// The quotas towards which each write counts.
    quotas: Vec<Quota>,
}

impl Flow {
    /// Adds `amount` to what a tenant's resource has used today.
    pub fn add(&self, tenant: impl AsRef<[u8]>, resource: impl AsRef<[u8]>, amount: f64) {
        self.write(tenant.as_ref(), resource.as_ref(), amount, &mut []);
    }

    /// Adds 1 for a request that has [reserved](Quota::reserve) it. The 1 takes the place of each of `reservations`
    /// that is under a quota on this flow. The others are left as they are.
    pub fn redeem(
        &self,
        tenant: impl AsRef<[u8]>,
        resource: impl AsRef<[u8]>,
        reservations: &mut [Reservation],
    ) {
        self.write(tenant.as_ref(), resource.as_ref(), 1.0, reservations);
    }

    #[inline]
    fn write(&self, tenant: &[u8], resource: &[u8], amount: f64, reservations: &mut [Reservation]) {
        self.writer.write(tenant, resource, amount, |words, amount| {
            let [total, _flushed] = words else { return };
            let add = || {
                total.fetch_add(amount, Relaxed);
            };
            if self.quotas.is_empty() {
                add();
            } else {
                meter(&self.quotas, tenant, amount, reservations, &add);
            }
        });
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn count_towards(&mut self, quota: Quota) {
        if !self.quotas.iter().any(|known| known.is_same_as(&quota)) {
            self.quotas.push(quota);
        }
    }
}

/// A meter of an amount that is held. [`Metrics::stock`] declares one.
///
/// The rules for names and amounts are those of a [`Flow`].
#[derive(Clone, Debug)]
pub struct Stock(MeterWriter);

impl Stock {
    /// Reports how much a tenant's resource holds now. This replaces the previous report, even if another
    /// host made that one.
    pub fn report(&self, tenant: impl AsRef<[u8]>, resource: impl AsRef<[u8]>, amount: f64) {
        self.0.write(tenant.as_ref(), resource.as_ref(), amount, |words, amount| {
            if let [level, report_count, _flushed] = words {
                level.store(amount, Relaxed);
                // Release pairs with the Acquire in `usage_gain`, so a flush that sees this report sees its
                // level.
                report_count.fetch_add(1, Release);
            }
        });
    }
}
