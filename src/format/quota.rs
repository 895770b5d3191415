//! The tables in which the zone keeps each tenant's total under a quota.
//!
//! A quota has one table, whose name is its [`QuotaDeclaration`]. So any process can find a quota by its
//! name, and learn its flow and its period. `usage/quota/record.rs` and `usage/quota/table.rs` describe the
//! words of the table's records.

use serde::{Deserialize, Serialize};

/// The number of 64-bit words in each record of a quota's table.
pub(crate) const WORDS: usize = 8;

/// The stretch of time over which a [quota](crate::usage::Quota) adds up a flow.
// The `serde` names of the variants are part of the zone's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum QuotaPeriod {
    /// A UTC day.
    Day,
    /// A calendar month, in UTC.
    Month,
}

/// What a quota is. The `serde` names of the fields are part of the zone's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QuotaDeclaration {
    pub(crate) name: String,
    /// The name of the flow that the quota caps.
    pub(crate) flow: String,
    pub(crate) period: QuotaPeriod,
}
