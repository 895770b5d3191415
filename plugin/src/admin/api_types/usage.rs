//! The JSON bodies of the endpoints that read the usage ledger: `/api/v1/usage` and `/api/v1/tenants`.
//!
//! The *ledger* holds usage by *tenant* (a customer) and by *resource* (one of a tenant's things, such as a
//! bucket). A *meter* is one measured quantity, and is either a flow or a stock: see [`MeterKind`].
//!
//! The doc comments on these types are published in the OpenAPI description.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shmeter::usage::{self, Period};
use utoipa::ToSchema;

/// One page of the usage ledger.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct UsagePage {
    /// The UTC day that the flows belong to. It is absent for a month or a range of days.
    #[schema(format = Date, nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    /// The month that the flows belong to, as `YYYY-MM`, if the request named one.
    #[schema(nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub month: Option<String>,
    /// The first day of the month or of the range of days.
    #[schema(format = Date, nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The last day of the month or of the range of days.
    #[schema(format = Date, nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Whether the flows have stopped growing: the period is over, and every instance has flushed past its
    /// end.
    #[serde(rename = "final", default)]
    pub is_final: bool,
    /// Present if the flows may lack usage from before this day, because a release of shmeter that kept no
    /// months had already dropped those days.
    #[schema(format = Date, nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete_before: Option<String>,
    /// Whether another page follows.
    pub more: bool,
    /// The ledger's position. A poll is one pass through all the pages. Pass the cursor of its first page as
    /// `changed_since` in the next poll. A later page's cursor would skip changes made during the paging.
    pub cursor: String,
    /// If this is false, unchanged tenants are listed too. That happens if `changed_since` is missing,
    /// invalid or from another period, or if the ledger may have lost data since that cursor was made.
    pub changed_since_honoured: bool,
    /// The hosts that write to the ledger, and those that the conf's `expect_instances` lists.
    pub instances: Vec<Instance>,
    /// The tenants on this page, in byte order of their names.
    pub tenants: Vec<TenantTotals>,
}

/// A host that writes to the usage ledger.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Instance {
    /// The host's name.
    pub name: String,
    /// All usage that the host metered before this time, in Unix milliseconds, is in the ledger.
    pub flushed_through: i64,
    /// Present, and true, if the conf expects the host and the ledger lacks it. The host may hold usage, so its
    /// `flushed_through` is 0.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub missing: bool,
}

/// The usage of one tenant, added up over its resources.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct TenantTotals {
    /// The tenant's name.
    pub tenant: String,
    /// The number of resources that the tenant has.
    pub resources: u64,
    /// The current level of each stock, by name.
    pub stocks: BTreeMap<String, u64>,
    /// The period's total of each flow, by name.
    pub flows: BTreeMap<String, u64>,
    /// The usage of each resource, in order of name, if the request has `by=resource`.
    #[schema(nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breakdown: Option<Vec<ResourceUsage>>,
}

/// The usage of one tenant, in total and by resource.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Tenant)]
pub struct TenantUsage {
    /// The UTC day that the flows belong to. It is absent for a month or a range of days.
    #[schema(format = Date, nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    /// The month that the flows belong to, as `YYYY-MM`, if the request named one.
    #[schema(nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub month: Option<String>,
    /// The first day of the month or of the range of days.
    #[schema(format = Date, nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The last day of the month or of the range of days.
    #[schema(format = Date, nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Whether the flows have stopped growing: the period is over, and every instance has flushed past its
    /// end.
    #[serde(rename = "final", default)]
    pub is_final: bool,
    /// Present if the flows may lack usage from before this day, because a release of shmeter that kept no
    /// months had already dropped those days.
    #[schema(format = Date, nullable = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete_before: Option<String>,
    /// The tenant's name.
    pub tenant: String,
    /// The number of resources that the tenant has.
    pub resources: u64,
    /// The current level of each stock, by name.
    pub stocks: BTreeMap<String, u64>,
    /// The period's total of each flow, by name.
    pub flows: BTreeMap<String, u64>,
    /// The usage of each resource, in order of name.
    pub breakdown: Vec<ResourceUsage>,
}

/// The usage of one of a tenant's resources.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ResourceUsage {
    /// The resource's name, which may be empty.
    pub resource: String,
    /// The period's total of each flow, by name.
    pub flows: BTreeMap<String, u64>,
    /// The current level of each stock, by name.
    pub stocks: BTreeMap<String, u64>,
}

/// The tenants that have used the most of one meter.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct TopTenants {
    /// The name of the meter by which the tenants are ranked.
    pub by: String,
    /// The number of tenants in the ledger.
    pub count: usize,
    /// When the store began to count, in Unix milliseconds. A memory store begins again at each start, and
    /// when a reader crashes. It is null for Redis.
    #[schema(required = true)]
    pub counted_since_ms: Option<i64>,
    /// The UTC day that the flows belong to.
    #[schema(format = Date)]
    pub day: String,
    /// The hosts that are behind with their flush, so that the amounts lack their latest usage.
    pub lagging: Vec<LaggingInstance>,
    /// The meters that the `by` parameter can name.
    pub meters: Vec<Meter>,
    /// The top tenants, greatest amount first. Tenants whose amount is 0 are left out.
    pub tenants: Vec<RankedTenant>,
    /// When the ledger was read, in Unix milliseconds.
    pub time_ms: u64,
    /// The sum of the meter over all tenants, including those that are not listed.
    pub total: u64,
}

/// A host whose latest usage is not in the ledger.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct LaggingInstance {
    /// The host's usage before this time, in Unix milliseconds, is in the ledger. It is 0 if none is.
    pub flushed_through: u64,
    /// The host's name.
    pub name: String,
}

/// A quantity that is measured for each tenant.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Meter {
    /// Whether the meter is a flow or a stock.
    pub kind: MeterKind,
    /// The meter's name.
    pub name: String,
}

/// A flow adds up over a UTC day, as requests do. A stock is a current level, such as bytes stored.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MeterKind {
    /// A total for each UTC day.
    Flow,
    /// A current level.
    Stock,
}

/// One tenant in a ranking.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RankedTenant {
    /// The tenant's amount of the meter.
    pub amount: u64,
    /// The tenant's name.
    pub tenant: String,
}

/// A period, as the fields in which a response names it.
pub(in crate::admin) struct PeriodFields {
    pub(in crate::admin) day: Option<String>,
    pub(in crate::admin) month: Option<String>,
    pub(in crate::admin) from: Option<String>,
    pub(in crate::admin) to: Option<String>,
}

impl From<Period> for PeriodFields {
    fn from(period: Period) -> PeriodFields {
        let from = Some(period.first_day().to_string());
        let to = Some(period.last_day().to_string());
        match period {
            Period::Day(day) => {
                PeriodFields { day: Some(day.to_string()), month: None, from: None, to: None }
            }
            Period::Month(month) => PeriodFields { day: None, month: Some(month.to_string()), from, to },
            _ => PeriodFields { day: None, month: None, from, to },
        }
    }
}

impl From<usage::Page> for UsagePage {
    fn from(page: usage::Page) -> UsagePage {
        let PeriodFields { day, month, from, to } = page.coverage.period.into();
        UsagePage {
            day,
            month,
            from,
            to,
            is_final: page.coverage.is_final,
            incomplete_before: page.coverage.incomplete_before.map(|day| day.to_string()),
            more: page.more,
            cursor: page.cursor,
            changed_since_honoured: page.changed_since_honoured,
            instances: page.instances.into_iter().map(Instance::from).collect(),
            tenants: page.tenants.into_iter().map(TenantTotals::from).collect(),
        }
    }
}

impl From<usage::Instance> for Instance {
    fn from(instance: usage::Instance) -> Instance {
        Instance {
            name: instance.name,
            flushed_through: instance.flushed_through.0,
            missing: instance.missing,
        }
    }
}

impl From<usage::Tenant> for TenantTotals {
    fn from(tenant: usage::Tenant) -> TenantTotals {
        TenantTotals {
            tenant: tenant.tenant,
            resources: tenant.resources,
            stocks: tenant.stocks,
            flows: tenant.flows,
            breakdown: tenant.breakdown.map(|rows| rows.into_iter().map(ResourceUsage::from).collect()),
        }
    }
}

impl From<usage::Tenant> for TenantUsage {
    fn from(tenant: usage::Tenant) -> TenantUsage {
        // A lookup of one tenant always has a breakdown by resource.
        let breakdown = tenant.breakdown.unwrap_or_default();
        let PeriodFields { day, month, from, to } = tenant.coverage.period.into();
        TenantUsage {
            day,
            month,
            from,
            to,
            is_final: tenant.coverage.is_final,
            incomplete_before: tenant.coverage.incomplete_before.map(|day| day.to_string()),
            tenant: tenant.tenant,
            resources: tenant.resources,
            stocks: tenant.stocks,
            flows: tenant.flows,
            breakdown: breakdown.into_iter().map(ResourceUsage::from).collect(),
        }
    }
}

impl From<usage::Resource> for ResourceUsage {
    fn from(resource: usage::Resource) -> ResourceUsage {
        ResourceUsage { resource: resource.resource, flows: resource.flows, stocks: resource.stocks }
    }
}
