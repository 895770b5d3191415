//! Checks the OpenAPI description against the responses of a real instance.
//!
//! The test provokes every status of every route, and records each request with its response. The script
//! `fixtures/check_openapi.py` then compares the recording with the description in both directions: every
//! response must be described, and everything that is described must have been seen.

use serde_json::{Map, Value, json};
use shmeter_test_kit::{Client, Redis, Response, Signal, stdout_of, wait_until};

use super::USAGE_BLOCK;
use crate::harness::*;

/// The token that the instance accepts.
const TOKEN: &str = "right";

/// One metric of each type, all flushed to the store. Every write to `faulty_total` fails, because a URI is
/// not a number, which gives the overview a write error to list.
const METRICS_BLOCK: &str = "admin on; auth_token_file token;
    counter hits_total { label id $arg_tenant; flush 1m; }
    gauge level { value $arg_held; flush 1s; }
    histogram sizes { value 0.25; flush 1m; }
    summary weights { value 1.5; flush 1m; }
    event seen { field uri $uri; }
    counter faulty_total { value $uri; }";

// The lists below have a valid request for every route but the health checks. Each request under `/api/v1`
// that takes parameters has a `?`, so that one more parameter can be appended to it.

/// Requests that are answered from the zone, which is the instance's shared memory.
const ZONE_REQUESTS: [&str; 6] = [
    "GET /api/v1/status?recent=true",
    "GET /api/v1/history?range=5m",
    "GET /api/v1/overview?",
    "GET /api/v1/labels?metric=hits_total&top=3",
    "GET /api/v1/quotas?near=50&limit=5&tenant=acme",
    "DELETE /api/v1/series?metric=hits_total&label.id=acme",
];
/// Requests for the rows and events in the store, which here is Redis.
const STORE_REQUESTS: [&str; 2] = [
    "GET /api/v1/query?metric=hits_total&from=0&to=2100-01-01T00:00:00Z&label.id=acme&by=id&step=all&top=1",
    "GET /api/v1/events?metric=seen&from=0&to=2100-01-01T00:00:00Z&field.uri=/&limit=5",
];
/// Requests for the usage ledger, which is in the store too, and exists only if the conf has a `usage` block.
const USAGE_REQUESTS: [&str; 4] = [
    "GET /api/v1/usage?after=a&page_size=5&changed_since=none&by=resource",
    "GET /api/v1/usage/acme?format=json",
    "GET /api/v1/tenants?by=requests&top=3",
    "DELETE /api/v1/usage/acme?",
];
/// Requests to the routes that need credentials, but never answer 400.
const OTHER_REQUESTS: [&str; 3] = ["GET /", "GET /metrics?name[]=sizes", "GET /api/v1/openapi.json"];

/// Routes under `/api/v1`, each with a JSON pointer to the first item of a list in its response.
const LIST_ITEMS: [(&str, &str); 16] = [
    ("status", "/faults/0"),
    ("history", "/points/0"),
    ("history", "/events/1/fault/kind"),
    ("query?metric=hits_total", "/rows/0"),
    ("query?metric=level", "/rows/0"),
    ("query?metric=sizes", "/rows/0"),
    ("query?metric=weights", "/rows/0"),
    ("events?metric=seen", "/events/0"),
    ("usage", "/tenants/0"),
    ("usage", "/instances/0"),
    ("usage/acme", "/breakdown/0"),
    ("tenants", "/tenants/0"),
    ("labels?metric=hits_total", "/labels/0/top/0"),
    ("overview", "/errors/0"),
    ("overview", "/traffic/routes/0"),
    ("overview", "/traffic/upstreams/0/servers/0"),
];

/// Sends requests to an instance's metrics port, and records each with its response.
struct Recorder<'a> {
    sandbox: &'a Sandbox,
    /// The recording, in the form that `check_openapi.py` reads.
    exchanges: Vec<Value>,
}

impl Recorder<'_> {
    /// Sends `request`, which is written as `METHOD TARGET`, with the right token.
    fn send(&mut self, request: &str) -> Response {
        self.send_with(request, TOKEN, "*/*")
    }

    /// Sends `request` with a bearer token and an `Accept` header.
    fn send_with(&mut self, request: &str, token: &str, accept: &str) -> Response {
        let (method, target) = request.split_once(' ').unwrap();
        let authorization = format!("Bearer {token}");
        let headers = [("Authorization", authorization.as_bytes()), ("Accept", accept.as_bytes())];
        let response = Client::new(self.sandbox.address(METRICS_PORT)).request(method, target, &headers, b"");

        let response_headers: Map<String, Value> =
            response.headers.iter().map(|(name, value)| (name.to_lowercase(), json!(value))).collect();
        self.exchanges.push(json!({
            "method": method,
            "target": target,
            "status": response.status.to_string(),
            "headers": response_headers,
            "body": String::from_utf8_lossy(&response.body),
        }));
        response
    }

    /// Sends each of `requests`, and asserts that it is answered with `status`.
    #[track_caller]
    fn assert_status(&mut self, status: u16, requests: &[&str]) {
        for request in requests {
            assert_eq!(self.send(request).status, status, "{request}");
        }
    }

    /// Returns the differences between the recording and the sandbox's `openapi.json`, one on each line.
    fn differences_from_description(&self) -> String {
        std::fs::write(self.sandbox.path("exchanges.json"), json!(self.exchanges).to_string()).unwrap();
        // The arguments are the script, a Python module that it needs, and that module's Debian package.
        stdout_of(&mut self.sandbox.python("check_openapi.py", "jsonschema", "python3-jsonschema"))
    }
}

#[test]
fn every_response_is_described_and_every_described_response_occurs() {
    // The ledger's flows start again from zero at midnight UTC, so this waits if midnight is near.
    avoid_midnight();
    let sandbox = Sandbox::new();
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let mut redis = Redis::start("");
    sandbox.write("token", TOKEN);
    let top = format!("{USAGE_BLOCK} store {{ url {}; }}", redis.url());
    let conf = TestConf { top: &top, metrics: METRICS_BLOCK, ..DEFAULT_CONF };
    let instance = sandbox.start(conf);

    let mut recorder = Recorder { sandbox: &sandbox, exchanges: Vec::new() };
    let description = recorder.send("GET /api/v1/openapi.json").body;
    std::fs::write(sandbox.path("openapi.json"), description).unwrap();

    let api_requests = [&ZONE_REQUESTS[..], &STORE_REQUESTS, &USAGE_REQUESTS].concat();
    let protected_requests = [&OTHER_REQUESTS[..], &api_requests].concat();

    // 200: the instance is healthy, and has counted a request.
    sandbox.get("/?tenant=acme&held=7");
    record_an_item_of_every_list(&mut recorder);
    record_other_media_types(&mut recorder);
    recorder.assert_status(200, &protected_requests);
    recorder.assert_status(200, &["GET /-/healthy", "GET /-/ready"]);

    // 400: the appended `recent` is a repeat for `/api/v1/status`, and is unknown to the other routes.
    for request in &api_requests {
        recorder.assert_status(400, &[&format!("{request}&recent=perhaps")]);
    }

    // 401: the token is wrong.
    for request in &protected_requests {
        assert_eq!(recorder.send_with(request, "wrong", "*/*").status, 401, "{request}");
    }

    // 503: the store is down. The reload starts a new reader, which cannot answer `/api/v1/tenants` from its
    // cache.
    reload(&sandbox, conf);
    redis.kill();
    recorder.assert_status(503, &STORE_REQUESTS);
    recorder.assert_status(503, &USAGE_REQUESTS);
    wait_until("the store is down", || recorder.send("GET /api/v1/status").json()["store"]["up"] == false);
    redis.restart();

    // 404: there is no `usage` block. This conf also provokes two other forms of response: `/api/v1/status`
    // describes a sink, and with `builtin off`, `/api/v1/overview` has no traffic figures.
    let metrics = "admin on; builtin off;";
    reload(&sandbox, TestConf { top: "store { sink file rows; }", metrics, ..DEFAULT_CONF });
    recorder.assert_status(404, &USAGE_REQUESTS);
    recorder.assert_status(200, &["GET /api/v1/status?recent=true", "GET /api/v1/overview"]);

    // 403: the address is denied. `shutdown_delay` keeps the instance answering while it shuts down.
    reload(&sandbox, TestConf { top: "shutdown_delay 1h;", metrics: "deny all;", ..DEFAULT_CONF });
    recorder.assert_status(403, &protected_requests);
    instance.signal(Signal::QUIT);
    wait_until("the instance is not ready", || recorder.send("GET /-/ready").status == 503);

    assert_eq!(recorder.differences_from_description(), "");
    assert_undescribed_things_are_reported(&mut recorder);
}

fn reload(sandbox: &Sandbox, conf: TestConf<'_>) {
    sandbox.configure(conf);
    sandbox.run(&["-s", "reload"]);
}

/// Waits until each list in the API has an item, because an empty list would be valid against any schema.
fn record_an_item_of_every_list(recorder: &mut Recorder<'_>) {
    for (route, pointer) in LIST_ITEMS {
        let request = format!("GET /api/v1/{route}");
        wait_until(route, || recorder.send(&request).json().pointer(pointer).is_some());
    }
}

/// Asks for usage over each kind of period and as CSV, and for scrapes in the formats other than plain text.
fn record_other_media_types(recorder: &mut Recorder<'_>) {
    let today = jiff::Timestamp::now().strftime("%Y-%m-%d").to_string();
    let month = &today[.."YYYY-MM".len()];
    for route in ["usage", "usage/acme"] {
        for period in [format!("day={today}"), format!("month={month}"), format!("from={today}&to={today}")] {
            for format in ["csv", "json"] {
                recorder.assert_status(200, &[&format!("GET /api/v1/{route}?format={format}&{period}")]);
            }
        }
    }
    for media_type in [
        "application/openmetrics-text",
        "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited",
    ] {
        recorder.send_with("GET /metrics", TOKEN, media_type);
    }
}

/// Shows that the comparison can fail, by recording a field and a route that the description does not have.
fn assert_undescribed_things_are_reported(recorder: &mut Recorder<'_>) {
    // The extra field goes beside `reading`, which is a field of the overview's `connections`.
    let overview = recorder.exchanges.iter().find(|exchange| exchange["target"] == "/api/v1/overview");
    let mut forged = overview.unwrap().clone();
    let body_with_extra_field =
        forged["body"].as_str().unwrap().replace("\"reading\"", "\"novel\":1,\"reading\"");
    forged["body"] = body_with_extra_field.into();
    recorder.exchanges.push(forged);
    recorder.send("GET /api/v1/novel");

    let differences = recorder.differences_from_description();
    assert_contains(&differences, "'novel' was unexpected");
    assert_contains(&differences, "not described: GET /api/v1/novel");
}
