//! The JSON body of `GET /api/v1/quotas`, which lists the tenants that are near a quota.
//!
//! The doc comments on these types are published in the OpenAPI description.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The conf's quotas, with the tenants that are near each.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Quotas {
    /// The quotas, in the conf's order. The list is empty if the conf has none.
    pub quotas: Vec<QuotaTenants>,
}

/// One quota, with the tenants that are near it.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct QuotaTenants {
    /// The quota's name.
    pub quota: String,
    /// The name of the flow that the quota caps.
    pub flow: String,
    /// `day` or `month`.
    pub period: String,
    /// When the period ends, in Unix milliseconds.
    pub resets_at: i64,
    /// How many tenants are near the quota, including those that `limit` has left out of `tenants`.
    pub near_count: u64,
    /// The tenants that are near the quota, starting with the one that has used the greatest share of its limit.
    pub tenants: Vec<TenantNearQuota>,
}

/// What one tenant has used under a quota.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct TenantNearQuota {
    /// The tenant's name.
    pub tenant: String,
    /// What the tenant has used in this period, on all hosts. This can be more than `limit`.
    pub used: u64,
    /// The tenant's limit. If the conf takes it from a variable, this is its value in the tenant's latest request to
    /// this host.
    pub limit: u64,
}

impl TenantNearQuota {
    /// Returns the part of its limit that the tenant has used, where 1 is all of it.
    pub fn share(&self) -> f64 {
        self.used as f64 / self.limit.max(1) as f64
    }
}
