//! Where the numbers of many hosts add up, in windows of time, until they are shipped.
//!
//! [`Store`] is the contract, whose numbered rules are in `docs/store.md`. [`MemoryStore`] keeps it
//! in one process, and `RedisStore` for a fleet.
//!
//! ```
//! use std::time::Duration;
//! use shmeter::store::{Address, Cell, ClaimRange, Increment, MemoryStore, Millis, Store};
//!
//! let store = MemoryStore::new();
//! let at = Address::new("requests", Millis(60_000), Duration::from_secs(60), "acme");
//! store.increment(&[Increment::new(at, 2.0), Increment::new(at, 3.0)], None)?;
//!
//! let claim = store.claim("requests", ClaimRange::up_to(Millis(120_000)))?;
//! assert_eq!(claim.rows[0].cell, Cell::Total(5.0));
//! store.ack(&claim.ticket)?;
//! # Ok::<(), shmeter::store::StoreError>(())
//! ```

mod batch;
#[cfg(feature = "contract")]
pub mod contract;
mod data;
pub(crate) mod ledger;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod shipping;
mod writes;

use std::any::Any;
use std::ops::Range;
use std::time::Duration;

pub use uuid::Uuid;

pub(crate) use self::data::is_exact_whole;
pub use self::data::{Cell, Field, LevelSeries, Levels, LevelsVersion, Origin, Record, Row, SummaryStats};
use self::ledger::Ledger;
pub use self::memory::MemoryStore;
#[cfg(feature = "redis")]
pub use self::redis::{RedisOptions, RedisStore};
pub use self::shipping::{Announcement, Claim, ClaimRange, Lease, Recovery, Stamp, TurnAnswer};
pub use self::writes::{Address, Append, BatchId, Increment, LevelMode, LevelWrite, Observation, Receipt};
pub use crate::error::store::{Refusal, StoreError, Ticket};
pub use crate::util::clock::Clock;
pub use crate::util::millis::Millis;

/// The former name of [`ClaimRange`].
#[deprecated(note = "renamed to `ClaimRange`")]
pub type Cut = ClaimRange;
/// The former name of [`SummaryStats`].
#[deprecated(note = "renamed to `SummaryStats`")]
pub type Fold = SummaryStats;
/// The former name of [`Lease`].
#[deprecated(note = "renamed to `Lease`")]
pub type Turn = Lease;

/// What a store call gives.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// What a store can be relied on for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// What it holds outlives this process.
    pub durable: bool,
    /// Other processes see what it holds.
    pub shared: bool,
    /// Writers at the same time lose nothing.
    pub atomic_merge: bool,
}

impl Capabilities {
    /// In the order of the fields.
    pub const fn new(durable: bool, shared: bool, atomic_merge: bool) -> Capabilities {
        Capabilities { durable, shared, atomic_merge }
    }
}

/// Windows of cells, queues of records and held levels, by metric.
///
/// Calls block, and those on one handle take effect in the order in which they were made. A write
/// with a [`BatchId`] takes effect once however often it is sent, and skips what it must refuse. One
/// without stops at the first refusal, which undoes its neighbours in the same window.
pub trait Store: Any + Send + Sync {
    /// What it can be relied on for.
    fn capabilities(&self) -> Capabilities;

    /// Another handle on the same contents, whose calls need not wait for this one's.
    fn handle(&self) -> Box<dyn Store>;

    /// Tells these contents from any others whose rows may reach the same sink. Rows' ids cover it.
    fn identity(&self) -> String;

    /// The time by the store's own clock.
    fn now(&self) -> Result<Millis>;

    /// Adds to totals.
    fn increment(&self, batch: &[Increment<'_>], id: Option<BatchId>) -> Result<Receipt>;

    /// Merges into folds.
    fn observe(&self, batch: &[Observation<'_>], id: Option<BatchId>) -> Result<Receipt>;

    /// Sets, shifts or holds levels.
    fn set_level(&self, batch: &[LevelWrite<'_>], id: Option<BatchId>) -> Result<Receipt>;

    /// Queues records.
    fn append(&self, batch: &[Append<'_>], id: Option<BatchId>) -> Result<Receipt>;

    /// The unclaimed cells in `windows`, of one series or of all, by window and then by key.
    fn read_windows(&self, metric: &str, windows: Range<Millis>, key: Option<&str>) -> Result<Vec<Row>>;

    /// The first `limit` windows in `windows` that have unclaimed cells, and at most 1,000.
    fn list_windows(&self, metric: &str, windows: Range<Millis>, limit: usize) -> Result<Vec<Millis>>;

    /// Whether the metric has no window, record, level series or unsettled claim.
    fn is_empty(&self, metric: &str) -> Result<bool>;

    /// Up to `limit` unclaimed records whose times are in `times`, in queue order.
    fn read_pending(&self, metric: &str, times: Range<Millis>, limit: Option<usize>) -> Result<Vec<Record>>;

    /// How many records are queued, or in claims that have not been settled.
    fn count_pending(&self, metric: &str) -> Result<u64>;

    /// The metric's level series, by key.
    fn read_levels(&self, metric: &str) -> Result<Levels>;

    /// Takes whole windows for shipping, and raises the watermark so that no write lands in them.
    fn claim(&self, metric: &str, cut: ClaimRange) -> Result<Claim>;

    /// Takes up to `limit` records from the head of the queue.
    fn claim_records(&self, metric: &str, limit: Option<usize>) -> Result<Claim>;

    /// Deletes what was claimed. A claim is settled once, by this or by [`Store::release`].
    fn ack(&self, ticket: &Ticket) -> Result<()>;

    /// Puts what was claimed back.
    fn release(&self, ticket: &Ticket) -> Result<()>;

    /// Releases the claims that are at least this old, whose takers are presumed dead.
    /// [`RECOVER_AFTER`] is the usual age. A store that is not durable has none.
    fn recover(&self, metric: &str, older_than: Duration) -> Result<Recovery>;

    /// Forgets level series and keeps their cells. Those written at `written_before` or later stay.
    fn drop_levels(&self, metric: &str, keys: &[&str], written_before: Option<Millis>) -> Result<()>;

    /// Takes the turn to ship, unless the last was taken less than `gap` before or after `now`.
    fn take_turn(&self, metric: &str, now: Millis, gap: Duration) -> Result<TurnAnswer>;

    /// Undoes a turn, unless another has been taken since.
    fn return_turn(&self, turn: &Lease) -> Result<()>;

    /// Lists a metric as of now, so that any host can ship it. `description` is the caller's own.
    fn announce(&self, metric: &str, description: &str) -> Result<()>;

    /// The latest announcement of each metric, by name.
    fn announcements(&self) -> Result<Vec<Announcement>>;

    /// Takes a metric off the list, unless it has been announced again since.
    fn withdraw(&self, announcement: &Announcement) -> Result<()>;

    /// One level series.
    fn read_level(&self, metric: &str, key: &str) -> Result<Option<LevelSeries>> {
        Ok(self.read_levels(metric)?.series.into_iter().find(|series| series.key == key))
    }

    /// The sum of the unclaimed totals in `windows`, if it is exact in whatever order they are added.
    fn sum_windows(&self, metric: &str, windows: Range<Millis>) -> Result<Option<f64>> {
        let rows = self.read_windows(metric, windows, None)?;
        Ok(data::exact_sum(rows.iter().map(|row| row.cell)))
    }

    /// The window in which a write aimed at `window` would land. This default knows no watermark.
    fn landing(&self, metric: &str, window: Millis, resolution: Duration) -> Result<Millis> {
        let _ = (metric, resolution);
        Ok(window)
    }

    /// The store's usage ledger. Only this crate's stores keep one, so other stores leave this as it is.
    #[doc(hidden)]
    fn usage_ledger(&self) -> Option<&dyn Ledger> {
        None
    }
}

/// How old a claim usually is before [`Store::recover`] takes it back.
pub const RECOVER_AFTER: Duration = Duration::from_secs(300);

/// Opens the store that `url` names: `memory`, or one of `RedisStore`'s URLs.
///
/// `namespace` starts every Redis key. This connects to nothing, so it works while Redis is down.
pub fn open(url: &str, namespace: &str) -> Result<Box<dyn Store>> {
    if url == "memory" {
        return Ok(Box::new(MemoryStore::new()));
    }
    #[cfg(feature = "redis")]
    return Ok(Box::new(RedisOptions::new(url).namespace(namespace).open()?));
    #[cfg(not(feature = "redis"))]
    Err(StoreError::Invalid(format!(
        "the store {namespace:?} must be \"memory\", as this build has no Redis support"
    )))
}
