//! `/api/v1/usage` and `/api/v1/usage/{tenant}`: reading the usage ledger, and removing a tenant from it.
//!
//! The *ledger* is the part of the store that holds usage by *tenant* (a customer) and by *resource* (one
//! of a tenant's things, such as a bucket). It has *flows*, which add up over a UTC day or month, and
//! *stocks*, which are current levels.
//!
//! The doc comments on the handlers and on their parameters are published in the OpenAPI description.

use serde::Serialize;
use shmeter::FlushHandle;
use shmeter::usage::{Day, MAX_PAGE_SIZE, Month, Period, UsageQuery};
use utoipa::{IntoParams, ToSchema};

use crate::admin::api_types::common::Deleted;
use crate::admin::api_types::usage::{TenantUsage, UsagePage};
use crate::admin::error::ApiError;
use crate::admin::openapi_components::{AccessErrors, BadParameter, StoreDown, UsageNotFound};
use crate::admin::parameters::{ParameterError, QueryParameters};
use crate::admin::reply::Reply;
use crate::admin::state::AdminState;
use crate::admin::time::{parse_day, parse_month};
use crate::admin::usage_csv;

/// The format of a usage report.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(default = "json")]
enum ReportFormat {
    #[default]
    Json,
    Csv,
}

impl ReportFormat {
    fn parse(text: &str) -> Option<ReportFormat> {
        match text {
            "json" => Some(ReportFormat::Json),
            "csv" => Some(ReportFormat::Csv),
            _ => None,
        }
    }
}

/// What a listing breaks each tenant's usage down by.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Breakdown {
    Resource,
}

impl Breakdown {
    fn parse(text: &str) -> Option<Breakdown> {
        (text == "resource").then_some(Breakdown::Resource)
    }
}

/// The query parameters that [`usage_page`] and [`tenant_usage`] share.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ReportParams {
    /// The UTC day whose flows to report. The default is today.
    #[param(value_type = Option<String>, format = Date)]
    day: Option<Day>,
    /// The calendar month whose flows to report, as `YYYY-MM`.
    #[param(value_type = Option<String>)]
    month: Option<Month>,
    /// The first of a range of UTC days whose flows to report. It needs `to`.
    #[param(value_type = Option<String>, format = Date)]
    from: Option<Day>,
    /// The last day of that range, which is included.
    #[param(value_type = Option<String>, format = Date)]
    to: Option<Day>,
    /// The format of the response.
    #[param(inline)]
    format: Option<ReportFormat>,
}

impl ReportParams {
    fn take_from(query: &mut QueryParameters) -> Result<ReportParams, ParameterError> {
        let format = query.take_parsed("format", "\"json\" or \"csv\"", ReportFormat::parse)?;
        let date = "a date, such as 2026-12-25";
        Ok(ReportParams {
            day: query.take_parsed("day", date, parse_day)?,
            month: query.take_parsed("month", "a month, such as 2026-11", parse_month)?,
            from: query.take_parsed("from", date, parse_day)?,
            to: query.take_parsed("to", date, parse_day)?,
            format,
        })
    }

    /// Returns the period that the parameters name, or `None` for today.
    fn period(&self) -> Result<Option<Period>, ParameterError> {
        match (self.day, self.month, self.from, self.to) {
            (None, None, None, None) => Ok(None),
            (Some(day), None, None, None) => Ok(Some(Period::Day(day))),
            (None, Some(month), None, None) => Ok(Some(Period::Month(month))),
            (None, None, Some(from), Some(to)) if from > to => Err(ParameterError::ReversedTimeRange),
            (None, None, Some(from), Some(to)) => Ok(Some(Period::Days { from, to })),
            (None, None, Some(_), None) => Err(ParameterError::Missing { name: "to" }),
            (None, None, None, Some(_)) => Err(ParameterError::Missing { name: "from" }),
            _ => Err(ParameterError::SeveralPeriods),
        }
    }
}

/// The query parameters that choose what [`usage_page`] lists.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct PagingParams {
    /// Starts the page after this tenant. Pass the last tenant of the previous page.
    after: Option<String>,
    /// The greatest number of tenants to list.
    #[param(minimum = 1, maximum = 10000, default = 500)]
    page_size: Option<usize>,
    /// Lists only the tenants that have changed since this cursor, which an earlier response gave.
    changed_since: Option<String>,
    /// Adds each tenant's usage by resource.
    #[param(inline)]
    by: Option<Breakdown>,
}

impl PagingParams {
    fn take_from(query: &mut QueryParameters) -> Result<PagingParams, ParameterError> {
        let after = query.take_optional("after")?;
        let changed_since = query.take_optional("changed_since")?;
        let page_size = query.take_count("page_size", 1..=MAX_PAGE_SIZE)?;
        let by = query.take_parsed("by", "\"resource\"", Breakdown::parse)?;
        Ok(PagingParams { after, page_size, changed_since, by })
    }

    fn into_ledger_query(self, period: Option<Period>) -> UsageQuery {
        let mut query = UsageQuery::new();
        if let Some(period) = period {
            query = query.period(period);
        }
        if self.by.is_some() {
            query = query.by_resource();
        }
        if let Some(tenant) = self.after {
            query = query.after(tenant);
        }
        if let Some(cursor) = self.changed_since {
            query = query.changed_since(cursor);
        }
        if let Some(page_size) = self.page_size {
            query = query.page_size(page_size);
        }
        query
    }
}

/// Get one page of the usage ledger
#[utoipa::path(
    get,
    path = "/api/v1/usage",
    operation_id = "usage",
    tag = "usage",
    params(PagingParams, ReportParams),
    responses(
        (
            status = 200,
            description = "The totals of each tenant on the page.",
            content((UsagePage = "application/json"), ("text/csv")),
            headers(
                ("X-Usage-Day" = String, description = "Sent with CSV, in place of the field `day`."),
                ("X-Usage-Month" = String, description = "Sent with CSV, in place of the field `month`."),
                ("X-Usage-From" = String, description = "Sent with CSV, in place of the field `from`."),
                ("X-Usage-To" = String, description = "Sent with CSV, in place of the field `to`."),
                ("X-Usage-Final" = String, description = "Sent with CSV, in place of the field `final`."),
                (
                    "X-Usage-Incomplete-Before" = String,
                    description = "Sent with CSV, in place of the field `incomplete_before`. It may be empty."
                ),
                ("X-Usage-Last-Tenant" = String, description = "Sent with CSV, for the next `after`."),
                ("X-Usage-More" = String, description = "Sent with CSV, in place of the field `more`."),
                ("X-Usage-Cursor" = String, description = "Sent with CSV, in place of the field `cursor`."),
                (
                    "X-Usage-Changed-Since-Honoured" = String,
                    description = "Sent with CSV, in place of the field `changed_since_honoured`."
                ),
                (
                    "X-Usage-Missing-Instances" = String,
                    description = "Sent with CSV. It lists the `missing` instances, and is empty if none is."
                ),
            ),
        ),
        BadParameter,
        AccessErrors,
        UsageNotFound,
        StoreDown,
    ),
)]
pub(in crate::admin) async fn usage_page(
    state: &AdminState,
    mut query: QueryParameters,
) -> Result<Reply, ApiError> {
    let conf = state.usage_conf()?;
    let report = ReportParams::take_from(&mut query)?;
    let paging = PagingParams::take_from(&mut query)?;
    query.reject_remaining("after, page_size, changed_since, day, month, from, to, by or format")?;

    let by_resource = paging.by.is_some();
    let ledger_query = paging.into_ledger_query(report.period()?);
    let read = move |store: &FlushHandle| {
        let page = store.usage(&ledger_query)?;
        Ok(match report.format.unwrap_or_default() {
            ReportFormat::Json => Reply::json(&UsagePage::from(page)),
            ReportFormat::Csv => usage_csv::page_reply(conf, &page, by_resource),
        })
    };
    state.store.run(read).await
}

/// Get the usage of one tenant, by resource
#[utoipa::path(
    get,
    path = "/api/v1/usage/{tenant}",
    operation_id = "tenant",
    tag = "usage",
    params(("tenant" = String, Path, description = "The tenant's name."), ReportParams),
    responses(
        (
            status = 200,
            description = "The usage of each resource, and the tenant's totals, newly added up from them.",
            content((TenantUsage = "application/json"), ("text/csv")),
            headers(
                ("X-Usage-Day" = String, description = "Sent with CSV, in place of the field `day`."),
                ("X-Usage-Month" = String, description = "Sent with CSV, in place of the field `month`."),
                ("X-Usage-From" = String, description = "Sent with CSV, in place of the field `from`."),
                ("X-Usage-To" = String, description = "Sent with CSV, in place of the field `to`."),
                ("X-Usage-Final" = String, description = "Sent with CSV, in place of the field `final`."),
                (
                    "X-Usage-Incomplete-Before" = String,
                    description = "Sent with CSV, in place of the field `incomplete_before`. It may be empty."
                ),
            ),
        ),
        BadParameter,
        AccessErrors,
        UsageNotFound,
        StoreDown,
    ),
)]
pub(in crate::admin) async fn tenant_usage(
    state: &AdminState,
    encoded_name: &[u8],
    mut query: QueryParameters,
) -> Result<Reply, ApiError> {
    let conf = state.usage_conf()?;
    let name = decode_tenant_name(encoded_name)?;
    let report = ReportParams::take_from(&mut query)?;
    query.reject_remaining("day, month, from, to or format")?;
    let period = report.period()?;

    let read = move |store: &FlushHandle| {
        let found = match period {
            Some(period) => store.tenant_in(&name, period)?,
            None => store.tenant(&name, None)?,
        };
        let Some(tenant) = found else {
            return Ok(None);
        };
        let reply = match report.format.unwrap_or_default() {
            ReportFormat::Json => Reply::json(&TenantUsage::from(tenant)),
            ReportFormat::Csv => usage_csv::tenant_reply(conf, &tenant),
        };
        Ok(Some(reply))
    };
    let reply = state.store.run(read).await?;
    reply.ok_or(ApiError::NoSuchTenant)
}

/// Remove a tenant from the usage ledger
///
/// This removes the tenant's usage for all days and months. The conf must have `admin on`.
#[utoipa::path(
    delete,
    path = "/api/v1/usage/{tenant}",
    operation_id = "deleteTenant",
    tag = "usage",
    params(("tenant" = String, Path, description = "The tenant's name.")),
    responses(
        (status = 200, description = "The tenant was removed.", body = Deleted),
        BadParameter,
        AccessErrors,
        UsageNotFound,
        StoreDown,
    ),
)]
pub(in crate::admin) async fn delete_tenant(
    state: &AdminState,
    encoded_name: &[u8],
    query: QueryParameters,
) -> Result<Reply, ApiError> {
    // Like the other usage endpoints, this one answers 404 if the conf has no `usage` block.
    state.usage_conf()?;
    let name = decode_tenant_name(encoded_name)?;
    // `reject_remaining` takes the list of valid parameters, for its error message. This endpoint has no
    // query parameters, so the message ends in "give none".
    query.reject_remaining("none")?;

    let was_removed = state.store.run(move |store| store.remove_tenant(&name)).await?;
    if !was_removed {
        return Err(ApiError::NoSuchTenant);
    }
    Ok(Reply::json(&Deleted { deleted: 1 }))
}

/// Percent-decodes the tenant's name in a path. Names are UTF-8, so other bytes cannot name a tenant.
fn decode_tenant_name(encoded_name: &[u8]) -> Result<String, ApiError> {
    match percent_encoding::percent_decode(encoded_name).decode_utf8() {
        Ok(name) => Ok(name.into_owned()),
        Err(_) => Err(ApiError::NoSuchTenant),
    }
}
