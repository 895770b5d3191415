//! Claims, turns and announcements.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{LevelsVersion, Millis, Record, Row};
use crate::error::store::Ticket;

/// Which windows to claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClaimRange {
    /// Those that start before this.
    pub up_to: Millis,
    /// And those from this on.
    pub ahead_from: Option<Millis>,
    /// When the levels were read that have been held for this claim.
    pub levels_as_of: Option<LevelsVersion>,
}

impl ClaimRange {
    /// The windows that start before `end`.
    pub fn up_to(end: Millis) -> ClaimRange {
        ClaimRange { up_to: end, ahead_from: None, levels_as_of: None }
    }

    /// Also those from `start` on, for the last shipment of a store that is not durable.
    #[must_use]
    pub fn ahead_from(self, start: impl Into<Option<Millis>>) -> ClaimRange {
        ClaimRange { ahead_from: start.into(), ..self }
    }

    /// Refuses the claim if, since `version` was read, a level series has started before `up_to` or
    /// has had its pointer go back there. It would ship with windows missing, so read and hold again.
    #[must_use]
    pub fn levels_as_of(self, version: LevelsVersion) -> ClaimRange {
        ClaimRange { levels_as_of: Some(version), ..self }
    }
}

/// What has been taken for shipping. It stays in the store, hidden, until it is settled.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use = "a claim must be acked or released"]
pub struct Claim {
    /// What settles it.
    pub ticket: Ticket,
    /// When it was taken, by the store's clock.
    pub at: Millis,
    /// By window and then by key.
    pub rows: Vec<Row>,
    /// In queue order.
    pub records: Vec<Record>,
}

impl Claim {
    /// In the order of the fields.
    pub fn new(ticket: Ticket, at: Millis, rows: Vec<Row>, records: Vec<Record>) -> Claim {
        Claim { ticket, at, rows, records }
    }
}

/// What a recovery put back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// Claims, empty ones included.
    pub claims: u64,
    /// Their windows.
    pub windows: u64,
    /// Their records.
    pub records: u64,
    /// When the oldest was taken.
    pub oldest: Option<Millis>,
}

/// What a store keeps of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// When it was taken, by its taker's clock.
    pub at: Millis,
    /// A UUIDv7 that tells it from another of the same time.
    pub token: Uuid,
}

/// A turn to ship a metric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The metric.
    pub metric: String,
    /// This turn.
    pub stamp: Stamp,
    /// The one before it.
    pub replaced: Option<Stamp>,
}

/// The answer to a request for a turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnAnswer {
    /// It is the caller's.
    Granted(Lease),
    /// The turn taken at this time is in the way.
    Refused(Millis),
}

/// An entry in a store's list of metrics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    /// The metric.
    pub metric: String,
    /// What its announcer said of it.
    pub description: String,
    /// When, by the store's clock.
    pub at: Millis,
}
