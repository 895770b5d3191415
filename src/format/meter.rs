//! The tables that hold usage. Each meter has one, keyed by tenant and resource.
//!
//! ```text
//! flow   | total | total flushed |
//! stock  | level | reports | reports flushed |
//! marks  | marks | marks dealt with |         keyed by a tenant and a resource, a tenant, or nothing
//! ```

use serde::{Deserialize, Serialize};

/// The `metric` under which the ledger's errors are counted.
pub(crate) const USAGE_METRIC_LABEL: &str = "usage";

/// What a table of usage is for. This is part of the zone's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Meter {
    Flow(String),
    Stock(String),
    Marks,
}

impl Meter {
    pub(crate) fn words(&self) -> usize {
        if matches!(self, Meter::Stock(_)) { 3 } else { 2 }
    }
}
