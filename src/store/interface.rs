//! The [`Store`] trait, which every window store implements.
//!
//! The trait's documentation is the specification. The `contract` feature provides a test suite that checks
//! an implementation against it.

use std::any::Any;
use std::ops::Range;
use std::time::Duration;

use super::data::{LevelSeries, Levels, Record, Row, exact_sum};
use super::health::StoreHealth;
use super::ledger::Ledger;
use super::result::Result;
use super::shipping::{Announcement, Claim, ClaimRange, Lease, Recovery, TurnAnswer};
use super::writes::{Append, BatchId, Increment, LevelWrite, Observation, Receipt};
use crate::error::store::Ticket;
use crate::util::millis::Millis;

/// The usual age at which [`Store::recover`] presumes that the shipper which made a claim has died.
pub const RECOVER_AFTER: Duration = Duration::from_secs(300);

/// The maximum number of windows that [`Store::list_windows`] returns, whatever its `limit`.
pub(super) const MAX_LISTED_WINDOWS: usize = 1000;

/// The guarantees that a store gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether the store's contents outlive this process.
    pub durable: bool,
    /// Whether other processes see the store's contents.
    pub shared: bool,
    /// Whether concurrent writes to the same cell all take effect.
    pub atomic_merge: bool,
}

impl Capabilities {
    /// Creates the capabilities from the fields of the same names.
    pub const fn new(durable: bool, shared: bool, atomic_merge: bool) -> Capabilities {
        Capabilities { durable, shared, atomic_merge }
    }
}

/// Adds up metrics in windows of time, and hands them out for shipping to a sink.
///
/// For each metric, a store holds three things:
///
/// - **Windows** of time, each with one [`Cell`](super::Cell) per series.
/// - A queue of [`Record`]s, which are events.
/// - [`LevelSeries`], which remember each gauge's value from one window to the next.
///
/// A cell is a *total* (a counter's sum), a *summary* of observations (`Cell::Fold`), or a *level* (a
/// gauge's value).
///
/// A store does not know what a metric means, and needs no declaration of one. Metric names and series keys
/// are any UTF-8, and a metric that was never written reads as empty.
///
/// Calls block, and the calls on one handle take effect in the order in which they were made.
///
/// # Writing
///
/// Each write method applies a batch in order, with f64 arithmetic, and stores -0 as 0. An operation is
/// refused if a result would not be finite, if it would change the kind of a cell, or for any other
/// [`Refusal`](super::Refusal). What happens then depends on whether the batch has a [`BatchId`]:
///
/// - **With an id**, the refused operations are skipped and listed in the [`Receipt`]. The batch takes
///   effect once, however often it is sent.
/// - **Without an id**, the call fails at the first refusal, and the batch may be left partly applied. A
///   store applies a batch in parts of up to 1,000 operations. Within the part that fails, it undoes at least
///   the operations that come directly before the refused one and write to the same window. For example, if a
///   short batch writes to the windows A, B and B, and the last write is refused, neither write to B takes
///   effect, but the write to A may stay.
///
/// # Shipping
///
/// A shipper first takes the metric's *turn*, which is the right to ship that metric now. It then *claims*
/// the finished windows, which hides them from other shippers, and sends them to the sink. Finally it
/// *settles* the claim: an *ack* deletes the windows, and a *release* puts them back if the sink failed.
///
/// A claim raises the metric's *watermark*, below which windows are closed to writes. A write that is aimed
/// at a closed window lands in the first open window that starts at a multiple of the write's *resolution*,
/// which is the length of its windows.
pub trait Store: Any + Send + Sync {
    /// Returns the guarantees that this store gives.
    fn capabilities(&self) -> Capabilities;

    /// Opens another handle on the same contents, whose calls need not wait for this handle's. A *handle* is
    /// one value of a type that implements this trait.
    fn handle(&self) -> Box<dyn Store>;

    /// Returns a name that distinguishes these contents from those of any other store that may ship to the
    /// same sink. The name is hashed into the id of each shipped row.
    fn identity(&self) -> String;

    /// Returns the time by the store's own clock.
    fn now(&self) -> Result<Millis>;

    /// Adds to totals. A total starts at 0.
    fn increment(&self, batch: &[Increment<'_>], id: Option<BatchId>) -> Result<Receipt>;

    /// Merges observations into summaries.
    fn observe(&self, batch: &[Observation<'_>], id: Option<BatchId>) -> Result<Receipt>;

    /// Sets levels, adds to them, or carries them into later windows. See [`LevelMode`](super::LevelMode).
    fn set_level(&self, batch: &[LevelWrite<'_>], id: Option<BatchId>) -> Result<Receipt>;

    /// Appends records to their metrics' queues.
    fn append(&self, batch: &[Append<'_>], id: Option<BatchId>) -> Result<Receipt>;

    /// Returns the unclaimed cells of the windows that start in `windows`, ordered by window and then by the
    /// bytes of the key. With a `key`, returns only the cells of that series.
    fn read_windows(&self, metric: &str, windows: Range<Millis>, key: Option<&str>) -> Result<Vec<Row>>;

    /// Returns the start times of the unclaimed windows in `windows`, oldest first. Returns at most `limit`
    /// of them, and never more than 1,000.
    fn list_windows(&self, metric: &str, windows: Range<Millis>, limit: usize) -> Result<Vec<Millis>>;

    /// Returns whether the metric has no window, record, level series or unsettled claim.
    fn is_empty(&self, metric: &str) -> Result<bool>;

    /// Returns up to `limit` unclaimed records whose times are in `times`, in queue order.
    fn read_pending(&self, metric: &str, times: Range<Millis>, limit: Option<usize>) -> Result<Vec<Record>>;

    /// Counts the records that have not been acked: those in the queue, and those in unsettled claims.
    fn count_pending(&self, metric: &str) -> Result<u64>;

    /// Returns all of the metric's level series, ordered by key.
    fn read_levels(&self, metric: &str) -> Result<Levels>;

    /// Takes the windows in `range` for shipping, and hides them from reads and from other claims. Even an
    /// empty claim must be settled, with [`ack`](Store::ack) or [`release`](Store::release).
    ///
    /// The claim raises the watermark, which never falls:
    ///
    /// - The watermark rises to `range.up_to`, but no further than 1 ms past the start of the newest
    ///   unclaimed window. If that window starts at 30, a claim up to 100 raises the watermark to 31. An
    ///   `up_to` that is far in the future therefore does not close the windows after the newest one.
    /// - If `range.ahead_from` takes windows beyond `up_to`, the watermark rises to 1 ms past the start of
    ///   the newest of them.
    /// - If the metric has no unclaimed window, the watermark does not move.
    fn claim(&self, metric: &str, range: ClaimRange) -> Result<Claim>;

    /// Takes up to `limit` records from the head of the queue for shipping, whatever their times.
    fn claim_records(&self, metric: &str, limit: Option<usize>) -> Result<Claim>;

    /// Settles a claim by deleting what it took.
    ///
    /// A claim is settled only once. A later `ack` or `release` fails with
    /// [`StoreError::Settled`](super::StoreError::Settled).
    fn ack(&self, ticket: &Ticket) -> Result<()>;

    /// Settles a claim by putting back what it took. Records regain their places in the queue. Windows can
    /// be claimed again, but stay closed to writes.
    ///
    /// The watermark keeps writes out of a claimed window, so the window is normally empty when its cells
    /// return. It can have cells only if they were stored directly, as the contract's tests do. Each claimed
    /// cell is then merged with the cell of its series that is there, and counts as the older of the two. If
    /// the two cannot be merged, such as a total and a summary, the call fails, and whatever has not been put
    /// back stays claimed.
    fn release(&self, ticket: &Ticket) -> Result<()>;

    /// Releases the claims that are at least `older_than` old, whose shippers are presumed dead.
    /// [`RECOVER_AFTER`] is the usual age. If a shipper died partway through an ack, the sink already has the
    /// data, so that ack is finished instead.
    ///
    /// A store that is not durable dies along with its shippers' process, so it recovers nothing.
    fn recover(&self, metric: &str, older_than: Duration) -> Result<Recovery>;

    /// Deletes the level series with the given keys, and leaves their cells in the windows.
    ///
    /// With `written_before`, a series is kept if its newest write is in that window or a later one. A
    /// shipper that drops expired series uses this to spare one that was written after it read the levels.
    fn drop_levels(&self, metric: &str, keys: &[&str], written_before: Option<Millis>) -> Result<()>;

    /// Asks for the turn to ship a metric. The turn is refused if the latest one was taken less than `gap`
    /// before or after `now`. Any number of hosts therefore ship at the rate of one.
    fn take_turn(&self, metric: &str, now: Millis, gap: Duration) -> Result<TurnAnswer>;

    /// Undoes a turn, so that the turn which it replaced is the latest again. Does nothing if another turn
    /// has been granted since. A `Lease` is a granted turn, as `take_turn` returned it.
    ///
    /// A shipper calls this if it failed or found nothing to ship, so that the next attempt by any host need
    /// not wait for `gap`.
    fn return_turn(&self, turn: &Lease) -> Result<()>;

    /// Adds a metric to the store's list of metrics, or updates its entry (its *announcement*), so that any
    /// host can find and ship it. The store does not interpret `description`.
    fn announce(&self, metric: &str, description: &str) -> Result<()>;

    /// Returns the latest announcement of each listed metric, ordered by name.
    fn announcements(&self) -> Result<Vec<Announcement>>;

    /// Takes a metric off the list, unless it has been announced again since `announcement`.
    fn withdraw(&self, announcement: &Announcement) -> Result<()>;

    /// Returns one level series. The default implementation reads them all and picks that one.
    fn read_level(&self, metric: &str, key: &str) -> Result<Option<LevelSeries>> {
        let levels = self.read_levels(metric)?;
        Ok(levels.series.into_iter().find(|series| series.key == key))
    }

    /// Returns the sum of all unclaimed cells in `windows`, or 0 if there are none.
    ///
    /// Returns `None` unless the sum is exact in any order of addition. For that, every cell must be an
    /// integer total, and neither the positive nor the negative totals may add up beyond ±(2^53 − 1).
    fn sum_windows(&self, metric: &str, windows: Range<Millis>) -> Result<Option<f64>> {
        let rows = self.read_windows(metric, windows, None)?;
        Ok(exact_sum(rows.iter().map(|row| row.cell)))
    }

    /// Returns the window in which a write that is aimed at `window` would land.
    ///
    /// The default implementation knows no watermark and returns `window`, so a store should override it.
    fn landing(&self, metric: &str, window: Millis, resolution: Duration) -> Result<Millis> {
        let _ = (metric, resolution);
        Ok(window)
    }

    /// Like [`Store::read_pending`], but only the records that pass `filter` count towards `limit`.
    ///
    /// The default implementation holds all the records of `times` in memory at once.
    #[doc(hidden)]
    fn find_pending(
        &self,
        metric: &str,
        times: Range<Millis>,
        limit: usize,
        filter: &dyn Fn(&Record) -> bool,
    ) -> Result<Vec<Record>> {
        let records = self.read_pending(metric, times, None)?;
        Ok(records.into_iter().filter(|record| filter(record)).take(limit).collect())
    }

    /// Returns the store's usage ledger. Only this crate's stores keep one, so others leave the default.
    #[doc(hidden)]
    fn usage_ledger(&self) -> Option<&dyn Ledger> {
        None
    }

    /// Looks for data that the store has lost without failing a call, and returns all that its handles have
    /// found so far. A flush calls this about once a second. Only Redis has anything to report.
    #[doc(hidden)]
    fn check_health(&self) -> StoreHealth {
        StoreHealth::default()
    }
}
