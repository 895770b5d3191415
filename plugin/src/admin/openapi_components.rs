//! The parts of the OpenAPI description that several routes share. A *route* here is an endpoint of the admin
//! server, such as `/api/v1/labels`.
//!
//! Each unit struct here stands for one or more error responses. A handler names the structs that apply to
//! it in the `responses(...)` list of its `#[utoipa::path]` attribute.

use std::collections::BTreeMap;

use utoipa::openapi::extensions::Extensions;
use utoipa::openapi::header::Header;
use utoipa::openapi::schema::{Object, ObjectBuilder, Type};
use utoipa::openapi::{Content, Ref, RefOr, Response, ResponseBuilder, ResponsesBuilder};
use utoipa::{IntoResponses, ToSchema};

use crate::admin::api_types::common::ErrorResponse;

/// Responses by their status, or by `default`.
type ResponsesByStatus = BTreeMap<String, RefOr<Response>>;

/// The 400 response of a route that checks its query parameters.
pub(in crate::admin) struct BadParameter;

impl IntoResponses for BadParameter {
    fn responses() -> ResponsesByStatus {
        single_error("400", "A parameter is missing, unknown or invalid.")
    }
}

/// The 401 and 403 responses, which every route but the health checks can give.
pub(in crate::admin) struct AccessErrors;

impl IntoResponses for AccessErrors {
    fn responses() -> ResponsesByStatus {
        let unauthorized = error_response("The credentials are missing or wrong.")
            .header("WWW-Authenticate", required_header());
        let forbidden = error_response(
            "The client's address is denied, or the request is a DELETE and the conf lacks `admin on`.",
        );
        ResponsesBuilder::new().response("401", unauthorized).response("403", forbidden).build().into()
    }
}

/// The 404 response of the routes that read the usage ledger.
pub(in crate::admin) struct UsageNotFound;

impl IntoResponses for UsageNotFound {
    fn responses() -> ResponsesByStatus {
        single_error("404", "The conf has no `usage` block, or there is no such tenant.")
    }
}

/// The 503 response of the routes that call the store (memory or Redis).
pub(in crate::admin) struct StoreDown;

impl IntoResponses for StoreDown {
    fn responses() -> ResponsesByStatus {
        single_error("503", "The store is down, or too many requests are waiting for it.")
    }
}

/// The 503 response of the routes that walk the zone (the shared-memory file that holds the metrics).
/// They give it if the walk fails, panics or hangs.
///
/// It is listed as the `default` response. An end-to-end test provokes every status that the description
/// lists by number, and fails if it misses one. A test has no way to provoke this 503.
pub(in crate::admin) struct ZoneUnreadable;

impl IntoResponses for ZoneUnreadable {
    fn responses() -> ResponsesByStatus {
        single_error("default", "The zone cannot be read. The status is 503.")
    }
}

/// Describes the `label.NAME=VALUE` query parameters.
pub(in crate::admin) fn label_filter_schema() -> Object {
    parameter_family_schema(r"^label\.")
}

/// Describes the `field.NAME=VALUE` query parameters.
pub(in crate::admin) fn field_filter_schema() -> Object {
    parameter_family_schema(r"^field\.")
}

/// Describes the query parameters whose names match `name_pattern`. OpenAPI has no way to name a family of
/// parameters, so they are described as one object. By OpenAPI's default for a query parameter, the
/// properties of an object are spread over the query string.
fn parameter_family_schema(name_pattern: &str) -> Object {
    let parameter_name = ObjectBuilder::new().schema_type(Type::String).pattern(Some(name_pattern));
    let parameter_value = ObjectBuilder::new().schema_type(Type::String);
    ObjectBuilder::new()
        .schema_type(Type::Object)
        .property_names(Some(parameter_name))
        .additional_properties(Some(parameter_value))
        .build()
}

fn single_error(status: &str, description: &str) -> ResponsesByStatus {
    ResponsesBuilder::new().response(status, error_response(description)).build().into()
}

/// Starts to describe a response whose body is an [`ErrorResponse`].
fn error_response(description: &str) -> ResponseBuilder {
    let schema = Ref::from_schema_name(ErrorResponse::name());
    ResponseBuilder::new().description(description).content("application/json", Content::new(Some(schema)))
}

/// Describes a response header that holds a string and is always sent.
fn required_header() -> Header {
    // utoipa's `Header` lacks OpenAPI's `required` field, but its extensions are written out as fields.
    let mut extra_fields = Extensions::default();
    extra_fields.insert("required".to_owned(), true.into());

    let mut header = Header::new(Object::with_type(Type::String));
    header.extensions = Some(extra_fields);
    header
}
