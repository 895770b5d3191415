//! Puts together the OpenAPI 3.1 description of the admin server, and serves it at `/api/v1/openapi.json`.
//!
//! `utoipa` generates the description from the code. Each handler describes its own route, the structs in
//! `api_types` describe the bodies, and `openapi_components` has the parts that several routes share.
//!
//! A new route must be added both to `routes::ROUTES` and to the `paths(...)` list in this file.

use std::sync::LazyLock;

use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::{Modify, OpenApi};

use crate::admin::api_types::common::ErrorResponse;
use crate::admin::api_types::rows::{EventRow, SeriesRow};
use crate::admin::handlers::{
    health, history, overview, quotas, rows, scrape, series, status, tenants, usage,
};
use crate::admin::openapi_components::AccessErrors;
use crate::admin::page;
use crate::admin::reply::Reply;

/// The root of the description. Its version and licence come from `Cargo.toml`.
#[derive(OpenApi)]
#[openapi(
    info(
        title = "shmeter",
        description = "The HTTP API that shmeter serves on the `listen` addresses of its `metrics` block. \
            Every GET route also answers HEAD. An unknown path gets 404 and an unsupported method gets 405, \
            each with an `Error` body. Later versions may add fields to responses.",
    ),
    // The URL is relative to `/api/v1/openapi.json`, so `../..` is the root of the admin server.
    servers((url = "../..", description = "The server that serves this description, under any path prefix.")),
    // The three entries are alternatives. The empty one, `()`, allows a request without credentials, which a
    // server accepts if its conf sets none.
    security((), ("token" = []), ("login" = [])),
    modifiers(&SecuritySchemes),
    tags(
        (name = "instance", description = "The state of this instance of shmeter."),
        (name = "zone", description = "The metrics in the zone, which is this host's shared-memory file."),
        (name = "store", description = "The rows and events that have been flushed to memory or Redis."),
        (name = "usage", description = "The ledger of what each tenant has used."),
    ),
    paths(
        page::status_page,
        scrape::scrape,
        health::healthy,
        health::ready,
        status::status,
        overview::overview,
        history::history,
        series::labels,
        series::delete_series,
        rows::query_rows,
        rows::list_events,
        usage::usage_page,
        usage::tenant_usage,
        usage::delete_tenant,
        tenants::top_tenants,
        quotas::near_quotas,
        description,
    ),
    // utoipa finds by itself each schema that a route names as its `body`. Only the remaining schemas are
    // listed here.
    components(schemas(ErrorResponse, SeriesRow, EventRow)),
)]
struct ApiDescription;

/// Adds the two ways to authenticate, which utoipa's attribute cannot declare.
struct SecuritySchemes;

impl Modify for SecuritySchemes {
    fn modify(&self, openapi: &mut utoipa::openapi::OpenApi) {
        let token = http_scheme(
            HttpAuthScheme::Bearer,
            "A token from `auth_token_file`. If the conf has `api_token_file`, every route but `/metrics` \
            accepts only the tokens in that file.",
        );
        let login = http_scheme(
            HttpAuthScheme::Basic,
            "A user from `auth_basic_user_file`, on the routes to which `api_token_file` does not apply. \
            A GET of any route but `/metrics` also accepts any user name with a token as the password.",
        );
        let components = openapi.components.get_or_insert_default();
        components.add_security_scheme("token", token);
        components.add_security_scheme("login", login);
    }
}

fn http_scheme(scheme: HttpAuthScheme, description: &str) -> SecurityScheme {
    SecurityScheme::Http(HttpBuilder::new().scheme(scheme).description(Some(description)).build())
}

/// The description as JSON, generated on first use. The tests below check that generating it succeeds.
static DESCRIPTION_JSON: LazyLock<String> =
    LazyLock::new(|| ApiDescription::openapi().to_pretty_json().unwrap_or_default() + "\n");

/// Get this description of the API
#[utoipa::path(
    get,
    path = "/api/v1/openapi.json",
    operation_id = "description",
    tag = "instance",
    responses((status = 200, description = "The description, in OpenAPI 3.1.", body = Object), AccessErrors),
)]
pub(in crate::admin) fn description() -> Reply {
    Reply::new("application/json", DESCRIPTION_JSON.as_str())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;
    use shmeter::query::MAX_ROWS;
    use shmeter::usage::MAX_PAGE_SIZE;

    use super::DESCRIPTION_JSON;
    use crate::admin::handlers::rows::DEFAULT_EVENT_LIMIT;
    use crate::admin::parameters::{DEFAULT_TOP, MAX_TOP};
    use crate::admin::routes::ROUTES;

    fn description() -> Value {
        serde_json::from_str(&DESCRIPTION_JSON).unwrap()
    }

    /// Returns the schema of the parameter `name` of `GET path`.
    fn parameter_schema(path: &str, name: &str) -> Value {
        let description = description();
        let parameters = description["paths"][path]["get"]["parameters"].as_array().unwrap();
        let parameter = parameters.iter().find(|parameter| parameter["name"] == name).unwrap();
        parameter["schema"].clone()
    }

    #[test]
    fn the_description_has_the_version_of_the_program() {
        assert_eq!(description()["info"]["version"], crate::builtin::VERSION);
    }

    #[test]
    fn the_description_has_exactly_the_routes_and_methods_that_are_served() {
        let mut described = BTreeSet::new();
        for (path, operations) in description()["paths"].as_object().unwrap() {
            for method in operations.as_object().unwrap().keys() {
                described.insert(format!("{} {path}", method.to_uppercase()));
            }
        }

        // The description says once, in its introduction, that every GET route also answers HEAD.
        let mut served = BTreeSet::new();
        for route in ROUTES {
            for method in route.methods.iter().filter(|&&method| method != "HEAD") {
                served.insert(format!("{method} {}", route.pattern));
            }
        }
        assert_eq!(described, served);
    }

    /// utoipa's attributes take limits as literals, which could drift from the constants that are enforced.
    #[test]
    fn the_described_limits_are_the_limits_that_are_enforced() {
        for path in ["/api/v1/labels", "/api/v1/tenants"] {
            assert_eq!(parameter_schema(path, "top")["maximum"], MAX_TOP);
            assert_eq!(parameter_schema(path, "top")["default"], DEFAULT_TOP);
        }
        assert_eq!(parameter_schema("/api/v1/query", "top")["maximum"], MAX_ROWS);
        assert_eq!(parameter_schema("/api/v1/events", "limit")["maximum"], MAX_ROWS);
        assert_eq!(parameter_schema("/api/v1/events", "limit")["default"], DEFAULT_EVENT_LIMIT);
        assert_eq!(parameter_schema("/api/v1/usage", "page_size")["maximum"], MAX_PAGE_SIZE);
    }
}
