//! The errors of a [`Store`](crate::store::Store). The module [`store`](crate::store) re-exports them.
//!
//! A store keeps a *cell* for each series in each window. To ship cells, a host takes them out of the store
//! as a *claim*. The host then *settles* the claim: it deletes the cells if the sink took them, and otherwise
//! puts them back. If the host dies first, its claim is later *recovered*, which also puts the cells back.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Why a store cannot apply a write to a cell, or cannot merge a cell back in when its claim is returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// A number in the cell would become infinite or NaN.
    #[error("the result would not be finite")]
    NotFinite,
    /// A write whose `integer` field is set would leave a fraction, or a number too large for an `f64` to
    /// hold exactly. A summary whose count would grow that large is refused in the same way.
    #[error("the result would not be a whole number within 2^53 - 1")]
    NotWhole,
    /// The existing cell holds another kind of value than the write does.
    #[error("the cell is of another kind")]
    WrongKind,
    /// A time, a window length, a count or a depth of nesting is outside the store's limits.
    #[error("a time, resolution, count or nesting is out of range")]
    OutOfRange,
}

/// Why a call to a store failed. No message contains a password, so all are safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The store cannot apply a write.
    #[error("the store refuses a write to the metric {metric:?}: {refusal}")]
    Refused {
        /// The metric's name in the store.
        metric: String,
        /// What is wrong with the write.
        refusal: Refusal,
    },

    /// The claim with this ticket no longer exists, because it has been settled or recovered.
    #[error("the claim {} on the metric {:?} has already been settled or recovered", .0.id, .0.metric)]
    Settled(Ticket),

    /// Before it claims a gauge's windows, a host reads the *levels* (the values of the gauge's series) to
    /// fill in the windows that had no write. This error means that a series has started since that reading,
    /// and would ship with windows missing. Read the levels again, and retry.
    #[error("a level series of the metric {metric:?} has started since the levels were read")]
    LevelsChanged {
        /// The metric's name in the store.
        metric: String,
    },

    /// The store cannot be reached, or cannot serve the call for now, so a later retry can succeed.
    /// All or part of the call may have taken effect.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),

    /// The store rejects the call, and a retry can succeed only after someone has changed the store or
    /// its settings. Part of a long call may have taken effect, and so may an earlier attempt whose
    /// reply was lost.
    #[error("the store rejects the call: {0}")]
    Rejected(String),

    /// An argument or a setting, such as the store's URL, is invalid.
    #[error("{0}")]
    Invalid(String),
}

/// Identifies a claim, which is a set of cells that a host has taken out of a store to ship them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The metric that the claimed cells belong to.
    pub metric: String,
    /// A UUIDv7, which `Store::claim` or `Store::claim_records` generates in the claiming process. A counter
    /// in Redis could give two claims the same id, if Redis lost its latest writes in a restart or failover.
    pub id: Uuid,
}

impl Ticket {
    /// Creates a ticket for a claim on `metric`, with an id that has never been used.
    pub fn new(metric: &str) -> Ticket {
        Ticket { metric: metric.into(), id: Uuid::now_v7() }
    }
}
