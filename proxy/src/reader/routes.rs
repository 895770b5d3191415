//! Which route a path is, and what methods it takes.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Page,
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
    TopTenants,
    Description,
}

pub(super) const DESCRIPTION: &str = include_str!("openapi.json");

const READ: &str = "GET, HEAD";

/// A path that ends in `{...}` takes anything there.
const ROUTES: &[(&str, &str, Route)] = &[
    ("/", READ, Route::Page),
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
    ("/api/v1/tenants", READ, Route::TopTenants),
    ("/api/v1/openapi.json", READ, Route::Description),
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_description_has_every_route_and_method_and_no_other() {
        let description: serde_json::Value = serde_json::from_str(super::DESCRIPTION).unwrap();
        assert_eq!(description["info"]["version"], crate::VERSION);
        let paths = description["paths"].as_object().unwrap().iter();
        let described = paths.flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().keys().filter(|key| *key != "parameters");
            methods.map(move |method| format!("{} {path}", method.to_uppercase()))
        });
        let served = super::ROUTES.iter().flat_map(|(path, methods, _)| {
            methods
                .split(", ")
                .filter(|&method| method != "HEAD")
                .map(move |method| format!("{method} {path}"))
        });
        assert_eq!(described.collect::<BTreeSet<String>>(), served.collect());
    }
}
