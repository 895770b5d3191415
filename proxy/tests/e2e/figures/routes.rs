//! A `route` that reads variables, and the cap on such routes.

use std::collections::BTreeMap;

use shmeter_test_kit::{ParsedScrape, wait_until};

use super::wait_for_faults;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

const REQUESTS: &str = "shmeter_http_requests_total";
const OVERFLOWS: &str = "shmeter_http_route_overflows_total";

/// Adds up the series that start with `prefix` by their `route` label.
fn by_route(scrape: &ParsedScrape, prefix: &str) -> BTreeMap<String, u32> {
    let mut totals = BTreeMap::new();
    for (series, value) in scrape.with_prefix(prefix) {
        let (_, rest) = series.split_once("route=\"").unwrap();
        let (route, _) = rest.split_once('"').unwrap();
        *totals.entry(route.to_owned()).or_default() += value as u32;
    }
    totals
}

fn counts<const N: usize>(pairs: [(&str, u32); N]) -> BTreeMap<String, u32> {
    pairs.into_iter().map(|(route, count)| (route.to_owned(), count)).collect()
}

#[test]
fn a_route_reads_the_variables_of_the_request_and_of_the_response() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: "gauge open { in_flight; label route $route; }",
        http: "map $status $unless_missing { 404 missing; default $uri_template; }",
        server: r#"
            route $uri_template;
            add_header X-Route $route always;
            location /fixed { route fixed; return 200; }
            location /set { set $name "by set"; route "$name $route"; return 200; }
            location /app { route $upstream_http_x_endpoint; proxy_pass http://app; }
            location /mapped { route $unless_missing; proxy_pass http://app; }
            location /failing { error_page 502 /fixed; proxy_pass http://@:1; }
            location /silent { return 444; }"#,
        ..DEFAULT_CONF
    });
    let mut open_request = sandbox.client().start_get("/users/7/gate");
    sandbox.wait_for_sum("open{route=\"/users/:id/gate\"}", 1);
    sandbox.get("/users/3fa85f64-5717-4562-b3fc-2c963f66afa6/open?page=2");
    assert_eq!(open_request.receive().header("x-route"), Some("/users/:id/gate"));
    for path in ["/fixed/1", "/set", "/app", "/mapped/status/404", "/mapped/status/200", "/failing/9"] {
        sandbox.get(path);
    }
    sandbox.client().get_with_headers("/app", &[("Reply-X-Endpoint", b"orders#show")]);
    sandbox.client().start_get("/silent/5").read_until_closed();

    let expected = counts([
        ("/users/:id/gate", 1),
        ("/users/:id/open", 1),
        ("fixed", 1),
        ("by set /set", 1),
        // A route that comes out empty is the location's pattern.
        ("/app", 1),
        ("orders#show", 1),
        ("missing", 1),
        ("/mapped/status/:id", 1),
        ("/failing/:id", 1),
        ("/silent/:id", 1),
    ]);
    assert_eq!(by_route(&sandbox.wait_for_sum(REQUESTS, 10), REQUESTS), expected);
}

#[test]
fn routes_past_the_cap_become_other_across_writers_reloads_and_restarts() {
    let sandbox = Sandbox::new();
    let conf = |metrics| TestConf {
        metrics,
        server: "route $uri; location /fixed { route fixed; return 200; } location /off { record off; return 200; }",
        ..DEFAULT_CONF
    };
    let instance = sandbox.start(conf("max_routes 5;"));
    sandbox.get("/off/takes-no-room");
    sandbox.get("/first");
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let mut client = sandbox.client();
            scope.spawn(move || {
                for number in 0..25 {
                    client.get(&format!("/{thread}/{number}"));
                }
            });
        }
    });
    sandbox.reload(conf("max_routes 5;"));
    sandbox.get("/after-reload");
    instance.quit();
    let _instance = sandbox.start(conf("max_routes 5;"));
    for path in ["/after-restart", "/first", "/fixed"] {
        sandbox.get(path);
    }

    let scrape = sandbox.wait_for_sum(REQUESTS, 105);
    let routes = by_route(&scrape, REQUESTS);
    assert_eq!(
        (routes.len(), routes["/first"], routes["fixed"], routes["other"]),
        (7, 2, 1, 98),
        "{routes:?}"
    );
    assert_eq!(scrape.get(OVERFLOWS), 98.0);

    sandbox.reload(conf("max_routes 6;"));
    sandbox.get("/now-fits");
    assert_eq!(by_route(&sandbox.wait_for_sum(REQUESTS, 106), REQUESTS)["/now-fits"], 1);
}

#[test]
fn an_idle_route_makes_room_for_a_new_one_and_takes_its_series_along() {
    let sandbox = Sandbox::new();
    let conf = TestConf { metrics: "max_routes 1 idle=1s;", server: "route $uri;", ..DEFAULT_CONF };
    let _instance = sandbox.start(conf);
    sandbox.get("/idle");
    sandbox.wait_for_sum(REQUESTS, 1);
    wait_until("the new route has replaced the idle one in every metric", || {
        sandbox.get("/new");
        let scrape = sandbox.scrape();
        scrape.text.contains("route=\"/new\"") && !scrape.text.contains("route=\"/idle\"")
    });
    sandbox.wait_for_log("\"max_routes\" is reached");
    wait_for_faults(&sandbox, &["route_limit"]);
}
