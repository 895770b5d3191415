//! The [`Ledger`] trait, through which the usage ledger is kept in the memory store or in Redis.
//!
//! The ledger answers the question "what has each tenant used?" for billing and quota systems.
//!
//! - A **tenant** is a customer, and a **resource** is a subdivision of a tenant, such as a project.
//! - A **meter** is something that is measured. It is a flow or a stock.
//! - A **flow** adds up over a UTC day, as requests or bytes sent do. It also adds up over the calendar
//!   month, which is kept for longer than the days, and than the tenant itself.
//! - A **stock** is an amount held, such as bytes on disk. A *report* gives the whole amount, and the
//!   newest report replaces the one before.
//!
//! The ledger has a row of meters for each resource, and for each tenant a row of totals that is kept equal
//! to the sum of the resources' rows. Each change to a tenant takes the next number of one ledger-wide
//! sequence, so a poller can ask for just the tenants that have changed since its last poll.
//!
//! The module `usage` exports `Day`, `Month` and `OVERFLOW` to users. The trait and the other types here are
//! `pub` only because a hidden method of `Store` returns the trait. This module is private to the crate, so
//! users cannot name them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use super::calendar::DAY;
pub use super::calendar::{Day, Month};
use super::data::MAX_SAFE_INTEGER;
use super::result::Result;
use super::writes::BatchId;
use crate::util::millis::Millis;

/// The name under which tenants, or a tenant's resources, are metered together when they cannot have their
/// own: because there are too many of them, or because their names are not valid.
pub const OVERFLOW: &str = "_overflow";
/// The largest amount that a meter can show. JSON and Lua cannot hold a larger integer exactly.
pub(crate) const MAX_AMOUNT: u64 = MAX_SAFE_INTEGER;
/// The maximum number of tenants that one call of [`Ledger::changed_tenants`] returns.
pub(crate) const CHANGES_PAGE_SIZE: usize = 1000;

/// Amounts by the name of their meter.
pub(crate) type Amounts = BTreeMap<String, u64>;

/// One update to one meter of one resource.
#[derive(Clone, Copy)]
pub struct Posting<'a> {
    pub(crate) tenant: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) meter: &'a str,
    /// Whether the meter is a stock rather than a flow.
    pub(crate) is_stock: bool,
    /// The amount to add to a flow, or the new amount of a stock.
    pub(crate) amount: u64,
    /// The time of the update. It selects a flow's day, and decides which report of a stock is the newest.
    pub(crate) at: Millis,
}

/// How many names the ledger accepts before it meters new ones under [`OVERFLOW`], which itself does not
/// count towards either limit.
#[derive(Clone, Copy, Debug)]
pub struct LedgerLimits {
    /// The maximum number of tenants.
    pub(crate) tenants: u32,
    /// The maximum number of resources of each tenant.
    pub(crate) resources: u32,
}

/// Something notable that happened to a [`Posting`]. An ordinary posting has no outcome to report.
// The memory store saves these with postcard, so the order of the variants is part of a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PostingOutcome {
    /// The posting was metered under [`OVERFLOW`], because of one of the [`LedgerLimits`].
    OverLimit,
    /// The amount was left out, because a total would exceed [`MAX_AMOUNT`], or because the tenant's keys in
    /// Redis are damaged.
    Refused,
    /// The posting is a flow, and is the first posting for its resource. The resource has no stocks yet, so
    /// this outcome tells the flush to have them measured, if the application can measure them.
    NewResource,
}

/// The state of the ledger as a whole.
pub struct LedgerHead {
    /// Changes whenever the ledger may have lost history. Sequence numbers from different epochs cannot be
    /// compared.
    pub(crate) epoch: u32,
    /// The sequence number of the latest change.
    pub(crate) sequence: u64,
    /// The number of tenants.
    pub(crate) tenants: u64,
    /// The tenant that [`Ledger::set_last_reconciled`] last stored, after which the periodic check of the
    /// tenants' totals continues. It is empty if the check is to start from the first tenant.
    pub(crate) last_reconciled: String,
    /// For each instance (host), by name, the time through which it has flushed its usage to the ledger.
    pub(crate) instances: BTreeMap<String, Millis>,
}

/// The meters of a whole tenant, or of one resource.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// For a tenant, the number of its resources. For a resource this is 1, or 0 if the resource has been
    /// removed and only its flows are left.
    pub(crate) resources: u64,
    /// The flows of the `Spans` that were passed to `Ledger::totals` or `Ledger::breakdown`.
    pub(crate) flows: Amounts,
    pub(crate) stocks: Amounts,
}

impl Totals {
    /// Adds to a flow. The sum stops at [`MAX_AMOUNT`].
    pub(crate) fn add_flow(&mut self, meter: &str, amount: u64) {
        add_amount(&mut self.flows, meter, amount);
    }
}

/// Adds to a meter in `amounts`. The sum stops at [`MAX_AMOUNT`].
pub(crate) fn add_amount(amounts: &mut Amounts, meter: &str, amount: u64) {
    let sum = amounts.entry(meter.into()).or_default();
    *sum = sum.saturating_add(amount).min(MAX_AMOUNT);
}

/// The days and the whole months over which a read adds up the flows. No two of them should overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spans {
    pub(crate) days: Vec<Day>,
    pub(crate) months: Vec<Month>,
}

/// What a tenant has used of one flow on a day, and in the month of that day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowTotals {
    pub(crate) day: u64,
    pub(crate) month: u64,
}

/// Days whose usage the ledger may lack, even in its months. The first release kept no months, and may have
/// dropped these days before a later release could add them up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub(crate) first: Day,
    pub(crate) last: Day,
}

impl Gap {
    /// Returns the gap of a ledger that had no day before `oldest_day` when its months were begun.
    ///
    /// `origin` is the UUIDv7 that was made with the ledger. If that was on `oldest_day`, nothing is missing.
    pub(super) fn before(oldest_day: Day, origin: Uuid) -> Option<Gap> {
        let begun_at = origin.get_timestamp().map_or(0, |time| time.to_unix().0 as i64);
        let begun_on = Day::from(Millis(begun_at * 1000));
        // A ledger with days from before its origin was begun again at some time, so its true age is unknown.
        let first = if begun_on <= oldest_day { begun_on } else { Day(0) };
        (first < oldest_day).then_some(Gap { first, last: oldest_day.previous() })
    }
}

/// The answer of [`Ledger::update_months`].
pub struct MonthsStatus {
    /// Whether the months have all that the days have. If not, another call is needed, and `gaps` may shrink.
    pub(crate) is_up_to_date: bool,
    pub(crate) gaps: Vec<Gap>,
}

/// Returns the first `limit` of the names in both lists, in byte order and without repeats.
pub(crate) fn merge_names(mut names: Vec<String>, more_names: Vec<String>, limit: usize) -> Vec<String> {
    names.extend(more_names);
    names.sort();
    names.dedup();
    names.truncate(limit);
    names
}

/// The storage of the usage ledger.
pub trait Ledger {
    /// Applies a batch of postings. The batch takes effect once, however often it is sent with the same `id`,
    /// provided that the store still remembers the id. Redis does so for `WRITER_TTL` (see `batch.rs`).
    ///
    /// Returns the index in the batch and the outcome of each posting that has a `PostingOutcome`.
    fn post(
        &self,
        batch: &[Posting<'_>],
        limits: LedgerLimits,
        id: BatchId,
    ) -> Result<Vec<(usize, PostingOutcome)>>;

    /// Records how far the instance (host) called `name` has flushed, or with `None` removes the instance.
    ///
    /// `flushed` is the UUID of the instance's zone (its shared memory), and the time through which the zone
    /// has been flushed. If the same zone was flushed under another name before, as when a host is renamed,
    /// the instance of that earlier name is removed, because its time would never advance again.
    fn set_instance(&self, name: &str, flushed: Option<(Uuid, Millis)>) -> Result<()>;

    /// Reads the state of the ledger as a whole.
    fn head(&self) -> Result<LedgerHead>;

    /// Returns the names of the first `limit` tenants that come after `after` in byte order.
    fn tenant_names(&self, after: &str, limit: usize) -> Result<Vec<String>>;

    /// Like [`Ledger::tenant_names`], but includes the tenants that had flows in `month` and have since been
    /// forgotten.
    fn month_tenant_names(&self, month: Month, after: &str, limit: usize) -> Result<Vec<String>>;

    /// Returns up to [`CHANGES_PAGE_SIZE`] tenants whose last change came after `sequence`, oldest change
    /// first. Each name comes with the sequence number of that change.
    fn changed_tenants(&self, sequence: u64) -> Result<Vec<(String, u64)>>;

    /// Returns the totals of each of `tenants`, in the same order, with `None` for a tenant that is unknown
    /// and had no flows in the months of `spans`.
    ///
    /// A meter with no stored amount may be left out. Meters that are not in `meters` may be included too.
    fn totals(&self, tenants: &[String], spans: &Spans, meters: &[String]) -> Result<Vec<Option<Totals>>>;

    /// Returns what each of `tenants` has used of each of `flows`, on `day` and in its month. The result is
    /// indexed by tenant and then by flow, and has zeros for an unknown tenant.
    fn flow_totals(&self, tenants: &[String], day: Day, flows: &[String]) -> Result<Vec<Vec<FlowTotals>>>;

    /// Returns a tenant's rows by resource, or `None` where [`Ledger::totals`] would. The rows of one day or
    /// one month are all as of the same moment.
    fn breakdown(&self, tenant: &str, spans: &Spans) -> Result<Option<BTreeMap<String, Totals>>>;

    /// Does one short step of adding to the months what the first release has added to the days alone.
    ///
    /// Reads include those amounts anyway, but only until the first release drops their days. So this must be
    /// called often. `first_kept_day` is the oldest day that the hosts keep.
    fn update_months(&self, today: Day, first_kept_day: Day) -> Result<MonthsStatus>;

    /// Does one short step of deleting the months before `first_kept`. Returns whether they are all gone.
    fn expire_months(&self, first_kept: Month) -> Result<bool>;

    /// Recomputes the totals of `tenants` from their resources' rows, corrects the stored totals that differ,
    /// and deletes expired data. Returns how many tenants had a wrong total.
    ///
    /// The expired data is the days that ended before `keep_from`, and the resources and tenants that hold no
    /// stock and have been idle since before `keep_from`. Their months stay.
    fn audit(&self, tenants: &[String], today: Day, keep_from: Millis) -> Result<u64>;

    /// Records the last tenant that a reconcile pass has checked, so that the next pass can continue there. A
    /// *reconcile pass* is the periodic check of the totals. It calls `audit` for a few tenants each time.
    fn set_last_reconciled(&self, tenant: &str) -> Result<()>;

    /// Removes a whole tenant with its months, or one of its resources. Returns whether either existed.
    ///
    /// A removed resource takes its stocks with it. Its flows stay, because that usage has happened.
    fn remove(&self, tenant: &str, resource: Option<&str>) -> Result<bool>;

    /// Gives `holder` the sole right to measure `subject` for `duration`. With a `duration` of zero, `holder`
    /// gives up its own right instead. In both cases this returns false, and changes nothing, if another
    /// holder has the right.
    ///
    /// `subject` names one resource of one tenant. To measure it is to ask the application for its stocks,
    /// which two hosts must not do at once.
    fn lease(&self, subject: &str, holder: Uuid, duration: Duration) -> Result<bool>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gap_runs_from_the_ledgers_first_day_to_the_oldest_day_that_it_still_had() {
        let noon_of_day_100 = uuid::Timestamp::from_unix(uuid::NoContext, 100 * 86_400 + 43_200, 0);
        let origin = Uuid::new_v7(noon_of_day_100);
        assert_eq!(Gap::before(Day(100), origin), None);
        assert_eq!(Gap::before(Day(140), origin), Some(Gap { first: Day(100), last: Day(139) }));
        assert_eq!(Gap::before(Day(90), origin), Some(Gap { first: Day(0), last: Day(89) }));
    }
}
