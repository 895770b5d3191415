//! The tables that hold usage for billing, until the flush moves it to the ledger in the store.
//!
//! Usage is counted for each *resource* of a tenant, such as one bucket of files. A *meter* is one named flow
//! or stock, and has one table, keyed by tenant and resource.
//!
//! A stock's record counts its *reports*, the calls of `Stock::report`. The flush tells whether there is a
//! new report by comparing that count with the one that it last saw.
//!
//! One more table holds *marks*. A mark asks the reader to get a resource's stocks again from the
//! application's callback, which is called *measuring* the resource.
//!
//! A record's value is these `u64` words:
//!
//! ```text
//! flow   | total | total at the last flush |
//! stock  | latest amount | number of reports | number of reports at the last flush |
//! marks  | number of marks | number of marks that have been handled |
//! ```
//!
//! The key of a mark says what to measure: a tenant and a resource, only a tenant for all of that
//! tenant's resources, or nothing for all resources.

use serde::{Deserialize, Serialize};

/// The value of the `metric` label under which `shmeter_metric_errors_total` counts errors in usage.
pub(crate) const USAGE_METRIC_LABEL: &str = "usage";

/// What a table of usage holds. The `serde` names of the variants are part of the zone's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Meter {
    /// The flow that has this name.
    Flow(String),
    /// The stock that has this name.
    Stock(String),
    /// The marks, which are requests that the reader measure resources again.
    Marks,
}

impl Meter {
    /// Returns the number of words in each record of the table.
    pub(crate) fn words(&self) -> usize {
        match self {
            Meter::Flow(_) | Meter::Marks => 2,
            Meter::Stock(_) => 3,
        }
    }
}
