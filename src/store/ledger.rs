//! What the usage ledger needs of a store. `docs/usage.md` says what it is for.
//!
//! A tenant has a row for each resource, and a row of totals that is kept equal to their sum. Each
//! change to a tenant takes the next number of one sequence.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{BatchId, Millis, Result};

/// The tenant, or the resource, under which those that cannot have their own name are metered.
pub const OVERFLOW: &str = "_overflow";
/// The most that a meter can read, which JSON and Lua can still hold exactly.
pub(crate) const MAX_AMOUNT: u64 = (1 << 53) - 1;
pub(crate) const CHANGES_PAGE_SIZE: usize = 1000;
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

/// A UTC day, counted from 1970-01-01.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Day(pub i64);

impl From<Millis> for Day {
    fn from(time: Millis) -> Day {
        Day(time.0.div_euclid(DAY.as_millis() as i64))
    }
}

/// Amounts by meter.
pub(crate) type Amounts = BTreeMap<String, u64>;

/// What a flow has gained, or where a stock stands.
#[derive(Clone, Copy)]
pub struct Posting<'a> {
    pub(crate) tenant: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) meter: &'a str,
    pub(crate) is_stock: bool,
    pub(crate) amount: u64,
    pub(crate) at: Millis,
}

/// Neither counts [`OVERFLOW`].
#[derive(Clone, Copy, Debug)]
pub struct LedgerLimits {
    pub(crate) tenants: u32,
    pub(crate) resources: u32,
}

/// What there is to say of a posting. The order is that of the codes in `post.lua`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PostingOutcome {
    /// It went to [`OVERFLOW`].
    OverLimit,
    /// It was left out, as a total would pass [`MAX_AMOUNT`], or its tenant's keys are damaged.
    Refused,
    /// It is a flow, and the first that is heard of its resource.
    NewResource,
}

pub struct LedgerHead {
    /// Changes whenever the ledger may have lost history.
    pub(crate) epoch: u32,
    pub(crate) sequence: u64,
    pub(crate) tenants: u64,
    /// The last tenant that was reconciled.
    pub(crate) last_reconciled: String,
    pub(crate) instances: BTreeMap<String, Millis>,
}

/// A tenant's totals or a resource's row, with one day's flows.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// For a resource, 0 if it has been removed and only its flows are left.
    pub(crate) resources: u64,
    pub(crate) flows: Amounts,
    pub(crate) stocks: Amounts,
}

// This trait and its types are `pub` only because a hidden method of `Store` returns it. Their module
// is private to the crate, so users cannot name them.
pub trait Ledger {
    /// Applies a batch once. The remarks are by place in the batch.
    fn post(
        &self,
        batch: &[Posting<'_>],
        limits: LedgerLimits,
        id: BatchId,
    ) -> Result<Vec<(usize, PostingOutcome)>>;

    /// Notes how far a host has flushed its zone, and forgets any other name that the zone had.
    /// With `None`, forgets the host.
    fn set_instance(&self, name: &str, flushed: Option<(Uuid, Millis)>) -> Result<()>;

    fn head(&self) -> Result<LedgerHead>;

    /// The first `limit` tenants after `after`, in byte order.
    fn tenant_names(&self, after: &str, limit: usize) -> Result<Vec<String>>;

    /// Up to [`CHANGES_PAGE_SIZE`] tenants whose last changes came next after `sequence`, each with its number.
    fn changed_tenants(&self, sequence: u64) -> Result<Vec<(String, u64)>>;

    /// Each tenant's totals, of at least `meters`. `None` for an unknown one.
    fn totals(&self, tenants: &[String], day: Day, meters: &[String]) -> Result<Vec<Option<Totals>>>;

    /// A tenant's rows by resource, as of one moment. `None` for an unknown tenant.
    fn breakdown(&self, tenant: &str, day: Day) -> Result<Option<BTreeMap<String, Totals>>>;

    /// Makes these tenants' totals the sums of their rows, and counts those that were not. Forgets
    /// the days that ended before `oldest`, and whatever holds no stock and has been idle since then.
    fn audit(&self, tenants: &[String], today: Day, oldest: Millis) -> Result<u64>;

    fn set_last_reconciled(&self, tenant: &str) -> Result<()>;

    /// Removes a tenant, or a resource with its stocks but not its flows. Says whether there was one.
    fn remove(&self, tenant: &str, resource: Option<&str>) -> Result<bool>;

    /// Takes the sole right to measure `subject` for `length`, or gives it up if that is zero.
    fn lease(&self, subject: &str, holder: Uuid, length: Duration) -> Result<bool>;
}
