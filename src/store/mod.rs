//! The window store, where the metrics of many hosts are added up and kept until they are shipped to a sink.
//!
//! [`Store`] is the interface. [`MemoryStore`] implements it within one process, and `RedisStore` for a
//! fleet of hosts. [`open()`] picks one of them by URL.
//!
//! ```
//! use std::time::Duration;
//! use shmeter::store::{Address, Cell, ClaimRange, Increment, MemoryStore, Millis, Store};
//!
//! // Add to the series "acme" of the metric "requests", in the minute that starts at 60,000 ms.
//! let store = MemoryStore::new();
//! let at = Address::new("requests", Millis(60_000), Duration::from_secs(60), "acme");
//! store.increment(&[Increment::new(at, 2.0), Increment::new(at, 3.0)], None)?;
//!
//! // Take the finished windows. Once they have reached the sink, delete them with an ack.
//! let claim = store.claim("requests", ClaimRange::up_to(Millis(120_000)))?;
//! assert_eq!(claim.rows[0].cell, Cell::Total(5.0));
//! store.ack(&claim.ticket)?;
//! # Ok::<(), shmeter::store::StoreError>(())
//! ```
//!
//! # Terms
//!
//! - A **window** is a span of time, named by its start. Its length is the metric's **resolution**.
//! - A **cell** is what one series holds in one window. It is a **total** (a counter's sum), a **fold** (a
//!   summary of observations) or a **level** (a gauge's value).
//! - A **record** is an event. Records are queued in order, and are never merged.
//! - A **claim** hides windows or records from reads and from other claims while one host ships them. It is
//!   **settled** by an **ack**, which deletes them, or by a **release**, which puts them back.
//! - The **watermark** is the time below which a metric's windows are closed to writes, because they may
//!   have been shipped. Claims raise it, and a late write moves to the first window that is still open.
//! - A **turn** is the right to ship a metric now, and a `Lease` is a granted turn. The store refuses a turn
//!   that comes too soon after the previous one, so a fleet ships a metric no more often than one host would.

mod batch;
mod calendar;
#[cfg(feature = "contract")]
pub mod contract;
mod data;
pub(crate) mod health;
mod interface;
pub(crate) mod ledger;
mod memory;
mod open;
mod operation;
#[cfg(feature = "redis")]
mod redis;
mod result;
mod shipping;
mod writes;

pub use uuid::Uuid;

pub(crate) use self::data::is_exact_whole;
pub use self::data::{Cell, Field, LevelSeries, Levels, LevelsVersion, Origin, Record, Row, SummaryStats};
pub use self::interface::{Capabilities, RECOVER_AFTER, Store};
pub use self::memory::MemoryStore;
pub use self::open::open;
#[cfg(feature = "redis")]
pub use self::redis::{RedisOptions, RedisStore};
pub use self::result::Result;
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
