//! The OpenAPI description, held against real replies.

use serde_json::{Map, Value, json};
use shmeter_test_kit::{Client, Redis, Response, Signal, stdout_of, wait_until};

use super::USAGE_BLOCK;
use crate::harness::*;

const METRICS_BLOCK: &str = "admin on; auth_token_file token;
    counter hits_total { label id $arg_tenant; flush 1m; }
    gauge level { value $arg_held; flush 1s; }
    histogram sizes { value 0.25; flush 1m; }
    summary weights { value 1.5; flush 1m; }
    event seen { field uri $uri; }
    counter faulty_total { value $uri; }";

const OF_THE_ZONE: [&str; 4] = [
    "GET /api/v1/status?recent=true",
    "GET /api/v1/overview?",
    "GET /api/v1/labels?metric=hits_total&top=3",
    "DELETE /api/v1/series?metric=hits_total&label.id=acme",
];
const OF_THE_STORE: [&str; 2] = [
    "GET /api/v1/query?metric=hits_total&from=0&to=2100-01-01T00:00:00Z&label.id=acme&by=id&step=all&top=1",
    "GET /api/v1/events?metric=seen&from=0&to=2100-01-01T00:00:00Z&limit=5",
];
const OF_THE_LEDGER: [&str; 4] = [
    "GET /api/v1/usage?after=a&page_size=5&changed_since=none",
    "GET /api/v1/usage/acme?format=json",
    "GET /api/v1/tenants?by=requests&top=3",
    "DELETE /api/v1/usage/acme?",
];
const OTHERS: [&str; 3] = ["GET /", "GET /metrics?name[]=sizes", "GET /api/v1/openapi.json"];

struct Exchanges<'a> {
    sandbox: &'a Sandbox,
    all: Vec<Value>,
}

impl Exchanges<'_> {
    fn ask_with(&mut self, request: &str, token: &str, accept: &str) -> Response {
        let ((method, target), bearer) = (request.split_once(' ').unwrap(), format!("Bearer {token}"));
        let headers = [("Authorization", bearer.as_bytes()), ("Accept", accept.as_bytes())];
        let reply = Client::new(self.sandbox.address(METRICS_PORT)).request(method, target, &headers, b"");
        let headers: Map<String, Value> =
            reply.headers.iter().map(|(name, value)| (name.to_lowercase(), json!(value))).collect();
        let (status, body) = (reply.status.to_string(), String::from_utf8_lossy(&reply.body));
        self.all.push(
            json!({"method": method, "target": target, "status": status, "headers": headers, "body": body}),
        );
        reply
    }

    fn ask(&mut self, request: &str) -> Response {
        self.ask_with(request, "right", "*/*")
    }

    #[track_caller]
    fn expect(&mut self, status: u16, requests: &[&str]) {
        for request in requests {
            assert_eq!(self.ask(request).status, status, "{request}");
        }
    }

    fn differences(&self) -> String {
        std::fs::write(self.sandbox.path("exchanges.json"), json!(self.all).to_string()).unwrap();
        stdout_of(&mut self.sandbox.python("check_openapi.py", "jsonschema", "python3-jsonschema"))
    }
}

#[test]
fn every_reply_is_described_and_every_described_reply_is_given() {
    avoid_midnight();
    let (sandbox, mut redis) = (Sandbox::new(), Redis::start(""));
    sandbox.write("token", "right");
    let top = format!("{USAGE_BLOCK} store {{ url {}; }}", redis.url());
    let parts = TestConf { top: &top, metrics: METRICS_BLOCK, ..DEFAULT_CONF };
    let instance = sandbox.start(parts);
    let reload = |parts| {
        sandbox.configure(parts);
        sandbox.run(&["-s", "reload"]);
    };
    let mut exchanges = Exchanges { sandbox: &sandbox, all: Vec::new() };
    let api = [&OF_THE_ZONE[..], &OF_THE_STORE, &OF_THE_LEDGER].concat();
    let guarded = [&OTHERS[..], &api].concat();
    std::fs::write(sandbox.path("openapi.json"), exchanges.ask("GET /api/v1/openapi.json").body).unwrap();

    // An empty list would agree with any schema.
    sandbox.get("/?tenant=acme&held=7");
    for (request, place) in [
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
    ] {
        wait_until(request, || {
            exchanges.ask(&format!("GET /api/v1/{request}")).json().pointer(place).is_some()
        });
    }
    let today = &jiff::Timestamp::now().to_string()[..10];
    for path in ["usage", "usage/acme"] {
        exchanges.expect(200, &[&format!("GET /api/v1/{path}?format=csv&day={today}")]);
    }
    for format in [
        "application/openmetrics-text",
        "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited",
    ] {
        exchanges.ask_with("GET /metrics", "right", format);
    }
    exchanges.expect(200, &guarded);
    exchanges.expect(200, &["GET /-/healthy", "GET /-/ready"]);
    api.iter().for_each(|request| exchanges.expect(400, &[&format!("{request}&recent=perhaps")]));
    guarded.iter().for_each(|request| assert_eq!(exchanges.ask_with(request, "wrong", "*/*").status, 401));

    // The new reader has no ranking of tenants to give again.
    reload(parts);
    redis.kill();
    exchanges.expect(503, &[&OF_THE_STORE[..], &OF_THE_LEDGER].concat());
    wait_until("the store is down", || exchanges.ask("GET /api/v1/status").json()["store"]["up"] == false);
    redis.restart();

    reload(TestConf { top: "store { sink file rows; }", metrics: "admin on; builtin off;", ..DEFAULT_CONF });
    exchanges.expect(404, &OF_THE_LEDGER);
    exchanges.expect(200, &OF_THE_ZONE[..2]);

    reload(TestConf { top: "shutdown_delay 1h;", metrics: "deny all;", ..DEFAULT_CONF });
    exchanges.expect(403, &guarded);
    instance.signal(Signal::QUIT);
    wait_until("it is not ready", || exchanges.ask("GET /-/ready").status == 503);
    assert_eq!(exchanges.differences(), "");

    let mut stray = exchanges.all.iter().find(|each| each["target"] == "/api/v1/overview").unwrap().clone();
    stray["body"] = stray["body"].as_str().unwrap().replace("\"reading\"", "\"novel\":1,\"reading\"").into();
    exchanges.all.push(stray);
    exchanges.ask("GET /api/v1/novel");
    let differences = exchanges.differences();
    assert_contains(&differences, "'novel' was unexpected");
    assert_contains(&differences, "not described: GET /api/v1/novel");
}
