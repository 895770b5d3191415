//! The admin server's routing table: which paths exist, and which methods each takes. The admin server is the
//! HTTP server for `/metrics`, the JSON API, the health checks and the status page.
//!
//! A *route* here is one endpoint of that server. It has nothing to do with `$route`, the label of proxied
//! requests.

/// A path that the admin server answers. [`ROUTES`] gives the path of each.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Page,
    Metrics,
    Healthy,
    Ready,
    Status,
    Overview,
    History,
    Labels,
    Series,
    Query,
    Events,
    Usage,
    Tenant,
    TopTenants,
    Quotas,
    OpenApi,
}

/// One row of the routing table.
pub(super) struct RouteEntry {
    /// The path, as OpenAPI writes it. A final `{name}` matches the whole rest of a request's path.
    pub(super) pattern: &'static str,
    /// The methods that the route takes, in the order in which the `Allow` header lists them.
    pub(super) methods: &'static [&'static str],
    route: Route,
}

const READ_METHODS: &[&str] = &["GET", "HEAD"];

/// Every route. A test checks that the OpenAPI description has exactly these paths and methods.
pub(super) const ROUTES: &[RouteEntry] = &[
    RouteEntry { pattern: "/", methods: READ_METHODS, route: Route::Page },
    RouteEntry { pattern: "/metrics", methods: READ_METHODS, route: Route::Metrics },
    RouteEntry { pattern: "/-/healthy", methods: READ_METHODS, route: Route::Healthy },
    RouteEntry { pattern: "/-/ready", methods: READ_METHODS, route: Route::Ready },
    RouteEntry { pattern: "/api/v1/status", methods: READ_METHODS, route: Route::Status },
    RouteEntry { pattern: "/api/v1/overview", methods: READ_METHODS, route: Route::Overview },
    RouteEntry { pattern: "/api/v1/history", methods: READ_METHODS, route: Route::History },
    RouteEntry { pattern: "/api/v1/labels", methods: READ_METHODS, route: Route::Labels },
    RouteEntry { pattern: "/api/v1/series", methods: &["DELETE"], route: Route::Series },
    RouteEntry { pattern: "/api/v1/query", methods: READ_METHODS, route: Route::Query },
    RouteEntry { pattern: "/api/v1/events", methods: READ_METHODS, route: Route::Events },
    RouteEntry { pattern: "/api/v1/usage", methods: READ_METHODS, route: Route::Usage },
    RouteEntry {
        pattern: "/api/v1/usage/{tenant}",
        methods: &["GET", "HEAD", "DELETE"],
        route: Route::Tenant,
    },
    RouteEntry { pattern: "/api/v1/tenants", methods: READ_METHODS, route: Route::TopTenants },
    RouteEntry { pattern: "/api/v1/quotas", methods: READ_METHODS, route: Route::Quotas },
    RouteEntry { pattern: "/api/v1/openapi.json", methods: READ_METHODS, route: Route::OpenApi },
];

/// The route that a request's path belongs to.
#[derive(Clone, Copy)]
pub(super) struct RouteMatch<'a> {
    pub(super) route: Route,
    /// The methods that the route takes.
    pub(super) methods: &'static [&'static str],
    /// The part of the path that matched the pattern's `{name}`, still percent-encoded. It is empty if the
    /// pattern has no `{name}`.
    pub(super) path_parameter: &'a [u8],
}

impl RouteEntry {
    fn match_path<'a>(&self, path: &'a [u8]) -> Option<RouteMatch<'a>> {
        let path_parameter = match self.pattern.split_once('{') {
            Some((prefix, _)) => path.strip_prefix(prefix.as_bytes())?,
            None if path == self.pattern.as_bytes() => &[],
            None => return None,
        };
        Some(RouteMatch { route: self.route, methods: self.methods, path_parameter })
    }
}

/// Looks up the route of `path`, which is compared as the client sent it, without decoding.
pub(super) fn find(path: &[u8]) -> Option<RouteMatch<'_>> {
    ROUTES.iter().find_map(|entry| entry.match_path(path))
}
