//! The part of `shmeter usage` that shows who is near a quota.

use shmeter_pingora::admin::api_types::quotas::{QuotaTenants, Quotas, TenantNearQuota};

use super::api_client::{ApiClient, ApiRequest};
use super::table::{self, Column};
use super::units;

/// The most tenants that are shown under each quota.
const MAX_TENANTS: &str = "20";

/// Returns the text to print after a report of the present usage, which is empty if there is nothing to show.
///
/// The report of one `tenant` gets that tenant's standing under each quota. Any other gets the tenants that have
/// used most of a quota.
pub(super) fn section(api: &ApiClient, tenant: Option<&str>) -> String {
    let request = ApiRequest::new("quotas").parameter("limit", MAX_TENANTS);
    let (request, title) = match tenant {
        Some(tenant) => (request.parameter("tenant", tenant).parameter("near", "0"), "Quotas"),
        None => (request, "Near a quota"),
    };
    // An instance of the first release has no such route, and the report is of use without this part.
    let Ok(Quotas { quotas }) = api.get(&request) else { return String::new() };
    let rows: Vec<(&QuotaTenants, &TenantNearQuota)> =
        quotas.iter().flat_map(|quota| quota.tenants.iter().map(move |tenant| (quota, tenant))).collect();
    if rows.is_empty() {
        return String::new();
    }

    let columns = [
        Column::text("TENANT", rows.iter().map(|(_, tenant)| &tenant.tenant)),
        Column::text("QUOTA", rows.iter().map(|(quota, _)| &quota.quota)),
        Column::text("PERIOD", rows.iter().map(|(quota, _)| &quota.period)),
        Column::numbers("USED", rows.iter().map(|(_, tenant)| tenant.used)),
        Column::numbers("LIMIT", rows.iter().map(|(_, tenant)| tenant.limit)),
        Column::numbers("SHARE", rows.iter().map(|(_, tenant)| units::percent(tenant.share()))),
    ];
    let mut text = format!("\n\n{title}:\n{}", table::render(&columns));
    let near_count: u64 = quotas.iter().map(|quota| quota.near_count).sum();
    let left_out = near_count.saturating_sub(rows.len() as u64);
    if left_out > 0 {
        text.push_str(&format!("\nand {left_out} more, which /api/v1/quotas lists"));
    }
    text
}
