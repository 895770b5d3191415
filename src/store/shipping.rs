//! The types with which a shipper takes data out of a [`Store`](super::Store) and sends it to a sink.
//!
//! - An [`Announcement`] tells the shipper that a metric exists.
//! - A *turn*, held as a [`Lease`], is the right to ship that metric now. A store grants a metric's turns a
//!   minimum time apart, so many hosts together ship it no more often than one host would.
//! - A [`Claim`] holds the data while it is on its way to the sink.
//!
//! A *cell* is one series' value in one window. A *record* is an event. A *level series* is the state that
//! the store keeps for one series of a gauge.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::data::{LevelsVersion, Record, Row};
use crate::error::store::Ticket;
use crate::util::millis::Millis;

/// Selects the windows that [`Store::claim`](super::Store::claim) takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClaimRange {
    /// The claim takes every window that starts before this time.
    pub up_to: Millis,
    /// If set, the claim also takes every window that starts at or after this time.
    pub ahead_from: Option<Millis>,
    /// If set, the version at which the shipper read the metric's level series. See the method
    /// [`levels_as_of`](ClaimRange::levels_as_of()).
    pub levels_as_of: Option<LevelsVersion>,
}

impl ClaimRange {
    /// Selects the windows that start before `end`.
    pub fn up_to(end: Millis) -> ClaimRange {
        ClaimRange { up_to: end, ahead_from: None, levels_as_of: None }
    }

    /// Also selects the windows that start at or after `start`.
    ///
    /// This is for the final shipment from a store that is not durable. Such a store would otherwise lose
    /// those windows when its process exits.
    #[must_use]
    pub fn ahead_from(self, start: impl Into<Option<Millis>>) -> ClaimRange {
        ClaimRange { ahead_from: start.into(), ..self }
    }

    /// Makes the claim conditional on the level series that were read at `version`.
    ///
    /// A gauge keeps its value through windows in which nobody writes it. So a shipper reads the metric's
    /// level series, copies each value into the empty windows that follow it, and then claims.
    ///
    /// Between the read and the claim, a late write to a window before `up_to` may create a series, or move
    /// back a series' `held_through`, the newest window that the copying has reached. The shipper has not
    /// filled the windows after that write, so the series would be shipped with gaps. The claim then fails
    /// with [`StoreError::LevelsChanged`](super::StoreError::LevelsChanged), and the shipper should start
    /// again from the read.
    #[must_use]
    pub fn levels_as_of(self, version: LevelsVersion) -> ClaimRange {
        ClaimRange { levels_as_of: Some(version), ..self }
    }
}

/// A copy of the data that has been taken for shipping.
///
/// The data itself stays in the store, hidden, until [`Store::ack`](super::Store::ack) deletes it or
/// [`Store::release`](super::Store::release) puts it back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use = "a claim must be acked or released"]
pub struct Claim {
    /// Identifies the claim to `ack` and `release`.
    pub ticket: Ticket,
    /// When the claim was taken, by the store's clock.
    pub at: Millis,
    /// The claimed cells, ordered by window and then by key. A claim of records has none.
    pub rows: Vec<Row>,
    /// The claimed records, in queue order. A claim of windows has none.
    pub records: Vec<Record>,
}

impl Claim {
    /// Creates a claim from the fields of the same names. This is for implementations of the store.
    pub fn new(ticket: Ticket, at: Millis, rows: Vec<Row>, records: Vec<Record>) -> Claim {
        Claim { ticket, at, rows, records }
    }
}

/// What [`Store::recover`](super::Store::recover) put back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The number of claims that were released, including empty ones.
    pub claims: u64,
    /// The number of windows in those claims.
    pub windows: u64,
    /// The number of records in those claims.
    pub records: u64,
    /// When the oldest of those claims was taken.
    pub oldest: Option<Millis>,
}

/// Identifies one turn to ship a metric. A store remembers the stamp of each metric's latest turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// When the turn was taken. This is the `now` that was passed to `take_turn`.
    pub at: Millis,
    /// A UUIDv7 that distinguishes the turn from another with the same time.
    pub token: Uuid,
}

/// A granted turn to ship a metric, with all that [`Store::return_turn`](super::Store::return_turn) needs
/// to undo it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The name of the metric.
    pub metric: String,
    /// Identifies this turn.
    pub stamp: Stamp,
    /// Identifies the metric's previous turn, if there was one.
    pub replaced: Option<Stamp>,
}

/// The answer of [`Store::take_turn`](super::Store::take_turn).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnAnswer {
    /// The caller has the turn.
    Granted(Lease),
    /// The metric's latest turn, which was taken at this time, is too close to the `now` that was passed to
    /// `take_turn`: less than `gap` before or after it.
    Refused(Millis),
}

/// An entry in a store's list of metrics, made by [`Store::announce`](super::Store::announce).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    /// The name of the metric.
    pub metric: String,
    /// The description that the announcer gave. The store does not interpret it.
    pub description: String,
    /// When the metric was last announced, by the store's clock.
    pub at: Millis,
}
