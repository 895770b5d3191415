//! `/metrics`: the endpoint that Prometheus scrapes.
//!
//! This file negotiates the format and the compression. The body is rendered by `state.executor`, on the one
//! thread that walks the zone, and arrives here in chunks.
//!
//! The doc comments on the handler and on its parameters are published in the OpenAPI description.

use http::HeaderName;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, VARY};
use pingora::http::RequestHeader;
use shmeter::{Format, Scrape};
use utoipa::IntoParams;

use crate::admin::error::ApiError;
use crate::admin::openapi_components::{AccessErrors, ZoneUnreadable};
use crate::admin::parameters::QueryParameters;
use crate::admin::reply::Reply;
use crate::admin::state::AdminState;

/// The query parameters of [`scrape`]. Unlike most routes, it ignores parameters that it does not know.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ScrapeParams {
    /// Limits the scrape to the metrics with these names.
    #[param(rename = "name[]", value_type = Option<Vec<String>>)]
    names: Vec<String>,
}

/// Scrape the metrics
#[utoipa::path(
    get,
    path = "/metrics",
    operation_id = "scrape",
    tag = "zone",
    params(ScrapeParams),
    responses(
        (
            status = 200,
            description = "The metrics, in the format that `Accept` prefers. \
                They are compressed if `Accept-Encoding` allows gzip.",
            content(("text/plain"), ("application/openmetrics-text"), ("application/vnd.google.protobuf")),
        ),
        AccessErrors,
        ZoneUnreadable,
    ),
)]
pub(in crate::admin) async fn scrape(
    state: &AdminState,
    request: &RequestHeader,
    mut query: QueryParameters,
) -> Result<Reply, ApiError> {
    let params = ScrapeParams { names: query.take_all("name[]") };
    let format = Format::accepted(&joined_header(request, ACCEPT));
    let use_gzip = accepts_gzip(&joined_header(request, ACCEPT_ENCODING));
    let scrape = Scrape::default().format(format).only(params.names).gzip(use_gzip);
    let content_type = scrape.content_type();

    // Waiting for the first chunk lets an early failure become a 503, and shows whether more chunks follow,
    // in which case the body has to be streamed.
    let (first_chunk, receiver) = state.executor.render(scrape).await?;

    let mut reply =
        Reply::scrape(content_type, first_chunk, receiver).with_header(VARY, "Accept, Accept-Encoding");
    if use_gzip {
        reply = reply.with_header(CONTENT_ENCODING, "gzip");
    }
    Ok(reply)
}

/// Joins all the values of a header with commas, skipping any value that is not ASCII text.
fn joined_header(request: &RequestHeader, name: HeaderName) -> String {
    let values = request.headers.get_all(name);
    let values: Vec<&str> = values.iter().filter_map(|value| value.to_str().ok()).collect();
    values.join(",")
}

/// Returns whether an `Accept-Encoding` value allows gzip. An entry for `gzip` overrides one for `*`.
fn accepts_gzip(accept_encoding: &str) -> bool {
    let accept_encoding = accept_encoding.to_ascii_lowercase();
    let weight = coding_weight(&accept_encoding, "gzip").or_else(|| coding_weight(&accept_encoding, "*"));
    weight.is_some_and(|weight| weight > 0.0)
}

/// Returns the `q` weight of the first entry for `coding`, or `None` if there is no such entry. A missing
/// weight is 1, and a malformed weight counts as 0.
fn coding_weight(accept_encoding: &str, coding: &str) -> Option<f32> {
    for entry in accept_encoding.split(',') {
        let mut parts = entry.split(';').map(str::trim);
        if parts.next() != Some(coding) {
            continue;
        }
        return match parts.find_map(|part| part.strip_prefix("q=")) {
            Some(weight) => Some(weight.parse().unwrap_or(0.0)),
            None => Some(1.0),
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use super::accepts_gzip;

    #[test]
    fn gzip_is_used_only_if_its_weight_or_the_wildcards_is_above_zero() {
        for header in ["gzip", "br, GZIP;q=0.5", "*", "*;q=0, gzip"] {
            assert!(accepts_gzip(header), "{header}");
        }
        for header in ["", "br", "gzip;q=0", "gzip; q=0, *", "gzip;q=high", "*;q=0"] {
            assert!(!accepts_gzip(header), "{header}");
        }
    }
}
