//! Which route a path is, and what methods it takes.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Metrics,
    Healthy,
    Ready,
    Status,
    Overview,
    Labels,
    Series,
    Query,
    Events,
    Usage,
    Tenant,
}

const READ: &str = "GET, HEAD";

/// A path that ends in `{...}` takes anything there.
const ROUTES: &[(&str, &str, Route)] = &[
    ("/metrics", READ, Route::Metrics),
    ("/-/healthy", READ, Route::Healthy),
    ("/-/ready", READ, Route::Ready),
    ("/api/v1/status", READ, Route::Status),
    ("/api/v1/overview", READ, Route::Overview),
    ("/api/v1/labels", READ, Route::Labels),
    ("/api/v1/series", "DELETE", Route::Series),
    ("/api/v1/query", READ, Route::Query),
    ("/api/v1/events", READ, Route::Events),
    ("/api/v1/usage", READ, Route::Usage),
    ("/api/v1/usage/{tenant}", "GET, HEAD, DELETE", Route::Tenant),
];

/// The route, its methods as `Allow` lists them, and what stands for its `{...}`.
pub(super) fn find(path: &[u8]) -> Option<(Route, &'static str, &[u8])> {
    ROUTES.iter().find_map(|&(pattern, methods, route)| {
        let rest = match pattern.split_once('{') {
            Some((start, _)) => path.strip_prefix(start.as_bytes())?,
            None => path.strip_prefix(pattern.as_bytes()).filter(|rest| rest.is_empty())?,
        };
        Some((route, methods, rest))
    })
}
