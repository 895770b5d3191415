//! Quotas: caps on what a tenant may use of a flow in a day or a month.
//!
//! The zone has each tenant's total under each quota. Writers add their own usage to the total, and decide from the
//! total alone. The reader polls the ledger, and brings in what the other hosts have used.
//!
//! | Part | Files |
//! |---|---|
//! | What writers call | [`handle`], [`reservation`] |
//! | What is in the zone | [`table`], [`record`], [`period`] |
//! | The reader's `quota` thread | [`poller`], [`totals`], [`review`] |

pub(crate) mod handle;
mod period;
pub(crate) mod poller;
mod record;
pub(super) mod reservation;
mod review;
mod table;
mod totals;
