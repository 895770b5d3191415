//! `/api/v1/quotas`: the tenants that are near a quota.
//!
//! The doc comments on the handler and on its parameters are published in the OpenAPI description.

use shmeter::Metrics;
use shmeter::usage::{Quota, QuotaPeriod};
use utoipa::IntoParams;

use crate::admin::api_types::quotas::{QuotaTenants, Quotas, TenantNearQuota};
use crate::admin::error::ApiError;
use crate::admin::openapi_components::{AccessErrors, BadParameter, ZoneUnreadable};
use crate::admin::parameters::{ParameterError, QueryParameters};
use crate::admin::reply::Reply;
use crate::admin::state::AdminState;
use crate::config::QuotaConf;

const DEFAULT_NEAR_PERCENT: usize = 80;
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

/// The query parameters of [`near_quotas`].
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct QuotasParams {
    /// The percentage of its limit from which a tenant is listed. With 0, every tenant that has used anything is.
    #[param(minimum = 0, maximum = 100, default = 80)]
    near: Option<usize>,
    /// The most tenants to list under each quota.
    #[param(minimum = 1, maximum = 10000, default = 100)]
    limit: Option<usize>,
    /// The one tenant to list. The default is all tenants.
    tenant: Option<String>,
}

impl QuotasParams {
    fn parse(mut query: QueryParameters) -> Result<QuotasParams, ParameterError> {
        let near = query.take_count("near", 0..=100)?;
        let limit = query.take_count("limit", 1..=MAX_LIMIT)?;
        let tenant = query.take_optional("tenant")?;
        query.reject_remaining("near, limit or tenant")?;
        Ok(QuotasParams { near, limit, tenant })
    }
}

/// List the tenants that are near a quota
///
/// The figures are those by which this host decides, so they can be read while Redis is down. If a limit comes from a
/// variable, a tenant is listed only by the hosts that have checked one of its requests.
#[utoipa::path(
    get,
    path = "/api/v1/quotas",
    operation_id = "nearQuotas",
    tag = "usage",
    params(QuotasParams),
    responses(
        (status = 200, description = "Each quota, with the tenants that are near it.", body = Quotas),
        BadParameter,
        AccessErrors,
        ZoneUnreadable,
    ),
)]
pub(in crate::admin) async fn near_quotas(
    state: &AdminState,
    query: QueryParameters,
) -> Result<Reply, ApiError> {
    let params = QuotasParams::parse(query)?;
    let confs = state.conf.quotas();
    let list = move |metrics: &Metrics| -> Result<Quotas, shmeter::Error> {
        let mut quotas = Vec::new();
        for conf in confs {
            // A reload may have just removed the quota.
            if let Some(quota) = metrics.find_quota(&conf.name)? {
                quotas.push(list_tenants(&quota, conf, &params));
            }
        }
        Ok(Quotas { quotas })
    };
    let quotas = state.executor.run(list).await?.map_err(|_| ApiError::ZoneUnreadable)?;
    Ok(Reply::json(&quotas))
}

fn list_tenants(quota: &Quota, conf: &QuotaConf, params: &QuotasParams) -> QuotaTenants {
    let percent = params.near.unwrap_or(DEFAULT_NEAR_PERCENT) as u128;
    let fixed_limit = conf.fixed_limit();
    let mut tenants = Vec::new();
    quota.for_each_tenant(|usage| {
        let limit = fixed_limit.map_or(usage.limit, |fixed| fixed.amount());
        let is_wanted = params.tenant.as_ref().is_none_or(|wanted| *wanted == usage.tenant);
        if let Some(limit) = limit
            && is_wanted
            && u128::from(usage.used) * 100 >= u128::from(limit) * percent
        {
            tenants.push(TenantNearQuota { tenant: usage.tenant, used: usage.used, limit });
        }
    });
    let near_count = tenants.len() as u64;
    tenants.sort_by(|left, right| {
        right.share().total_cmp(&left.share()).then_with(|| left.tenant.cmp(&right.tenant))
    });
    tenants.truncate(params.limit.unwrap_or(DEFAULT_LIMIT));

    QuotaTenants {
        quota: conf.name.clone(),
        flow: conf.flow.clone(),
        period: if conf.period == QuotaPeriod::Day { "day" } else { "month" }.into(),
        resets_at: quota.resets_at().0,
        near_count,
        tenants,
    }
}
