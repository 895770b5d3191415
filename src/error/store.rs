//! Why a store call failed.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Why a write, or the return of a cell, cannot be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// A number would stop being finite.
    #[error("the result would not be finite")]
    NotFinite,
    /// A number that must be whole would not be, or would be too large to be exact.
    #[error("the result would not be a whole number within 2^53 - 1")]
    NotWhole,
    /// The cell is of another kind.
    #[error("the cell is of another kind")]
    WrongKind,
    /// A time, a resolution, a count or a depth of nesting is outside the limits.
    #[error("a time, resolution, count or nesting is out of range")]
    OutOfRange,
}

/// Why a store call failed. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum StoreError {
    #[error("the store refuses a write to the metric {metric:?}: {refusal}")]
    Refused { metric: String, refusal: Refusal },

    #[error("the claim {} on the metric {:?} has already been settled or recovered", .0.id, .0.metric)]
    Settled(Ticket),

    #[error("a level series of the metric {metric:?} has started since the levels were read")]
    LevelsChanged { metric: String },

    /// Trying again later can help. The call may have taken effect, or part of it.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),

    /// Trying again helps only once someone has changed the store or its settings. Part of a long
    /// call, or an earlier sending whose reply was lost, may have taken effect.
    #[error("the store rejects the call: {0}")]
    Rejected(String),

    #[error("{0}")]
    Invalid(String),
}

/// Names a claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// Its metric.
    pub metric: String,
    /// A UUIDv7 that the taker made, so that a store which lost its last writes cannot repeat it.
    pub id: Uuid,
}

impl Ticket {
    /// A ticket that has never been used.
    pub fn new(metric: &str) -> Ticket {
        Ticket { metric: metric.into(), id: Uuid::now_v7() }
    }
}
