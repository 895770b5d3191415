//! The usage ledger, from the conf's `usage` block to the API and `shmeter usage`.
//!
//! The ledger keeps figures for each *tenant*, broken down by *resource*. A *flow* adds up over a UTC
//! day, such as requests. A *stock* is a level that the latest request sets, such as bytes stored.
//!
//! The mock upstream acts on the end of a request's path: `/status/N` gets status N. It sends a request
//! header `Reply-NAME` back as the response header `NAME`.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use shmeter_test_kit::{Client, Redis};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains, avoid_midnight};

/// The upstream names the tenant, in a response header. The rest comes from the request's arguments.
const USAGE_BLOCK: &str = "
    usage {
        tenant $upstream_http_x_tenant;
        resource $arg_r;
        flow requests;
        flow refused { when $status ~ ^(401|403|429)$; }
        flow units { value $arg_u scale=1000000; }
        stock stored { value $arg_s; }
    }";

/// Sends a request that the upstream attributes to `tenant`.
fn get_as_tenant(client: &mut Client, tenant: &str, target: &str) {
    client.get_with_headers(target, &[("Reply-X-Tenant", tenant.as_bytes())]);
}

/// Runs `test` with the memory store, and then with Redis. `test` is given the conf's `store` block.
fn with_each_store(test: impl Fn(&str)) {
    avoid_midnight();
    // With no `store` block, the instance uses the memory store.
    test("");
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    test(&format!("store {{ url {}; }}", redis.url()));
}

/// Returns the words of a table with single spaces between them, whatever the columns' widths.
fn words_of(table: &str) -> String {
    table.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn requests_are_metered_and_read_through_the_api_and_the_command() {
    with_each_store(|store_block| {
        let sandbox = Sandbox::new();
        let conf = TestConf {
            top: &format!("{store_block} {USAGE_BLOCK}"),
            server: "location /off { record off; proxy_pass http://app; }",
            ..DEFAULT_CONF
        };
        let _instance = sandbox.start(conf);

        let mut client = sandbox.client();
        for target in [
            // This request is not recorded at all.
            "/off",
            // The resource `x` gains 123 units. Its stock is set to 100, and then to 70.
            "/?r=x&u=0.000123&s=100",
            "/status/429?r=x&s=70",
            // The resource `y` has a stock of 2. Its `u` scales to 1.5 units, which is an error because it is
            // not a whole number.
            "/?r=y&u=0.0000015&s=2",
            "/?r=y",
        ] {
            get_as_tenant(&mut client, "acme", target);
        }
        // A request with no tenant is left out of the ledger.
        client.get("/");
        let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 5);
        // The ledger's own metrics, such as this one, are in the scrape too.
        assert!(scrape.samples.contains_key("shmeter_usage_reconcile_missed_total"));
        sandbox.wait_for_sum("shmeter_metric_errors_total{metric=\"usage\",reason=\"bad_value\"}", 1);

        // The API's list of tenants, and one tenant's breakdown by resource.
        let now = jiff::Timestamp::now();
        let today = &now.to_string()[.."YYYY-MM-DD".len()];
        let page = sandbox.api("usage");
        let acme = json!({
            "tenant": "acme",
            "resources": 2,
            "stocks": { "stored": 72 },
            "flows": { "requests": 4, "refused": 1, "units": 123 },
        });
        assert_eq!(page["tenants"], json!([acme]));
        assert_eq!(page["day"], today);
        assert_eq!(page["more"], false);
        // Each host reports the time up to which it has flushed all its usage. That must be within the last
        // minute.
        let flushed_through = page["instances"][0]["flushed_through"].as_i64().unwrap();
        assert!(flushed_through > jiff::Timestamp::now().as_millisecond() - 60_000);
        // The resources are in order of name, so this one is `y`.
        assert_eq!(sandbox.api("usage/acme")["breakdown"][1]["stocks"], json!({ "stored": 2 }));

        // The command shows the same figures. Its columns have the stocks and then the flows, each by name.
        let cursor = page["cursor"].as_str().unwrap();
        assert_eq!(
            words_of(&sandbox.run(&["usage"])),
            format!(
                "TENANT RESOURCES STORED REFUSED REQUESTS UNITS acme 2 72 1 4 123 day {today}, cursor {cursor}"
            )
        );
        // Each resource's name is followed by its `stored`, `refused`, `requests` and `units`.
        assert_contains(
            &words_of(&sandbox.run(&["usage", "acme", "--day", today])),
            "x 70 1 2 123 y 2 0 2 0",
        );
        assert_contains(&sandbox.run_failing(&["usage", "nobody"]), "no such tenant");

        // All of these requests but the last are refused. The 403 is because the conf lacks `admin on`. The
        // day in 1999 is older than the ledger keeps. The last request succeeds because an empty parameter
        // counts as absent.
        for (method, rest_of_target, status) in [
            ("GET", "/nobody", 404),
            ("GET", "/%ff", 404),
            ("DELETE", "/acme", 403),
            ("DELETE", "", 405),
            ("GET", "?page_size=10001", 400),
            ("GET", "?day=20261225", 400),
            ("GET", "?day=1999-01-01", 400),
            ("GET", "?format=xml", 400),
            ("GET", "?since=1", 400),
            ("GET", "?after=&page_size=&changed_since=&day=", 200),
        ] {
            let target = format!("/api/v1/usage{rest_of_target}");
            assert_eq!(sandbox.reader_request(method, &target).status, status, "{method} {target}");
        }

        // A cursor, which asks for only what has changed since, stays valid across a reload.
        sandbox.reload(TestConf { metrics: "admin on;", ..conf });
        let changes = sandbox.api(&format!("usage?changed_since={cursor}"));
        assert_eq!(changes["tenants"], json!([]));
        assert_eq!(changes["changed_since_honoured"], true);

        // With `admin on`, a tenant can be deleted.
        assert_eq!(sandbox.reader_request("DELETE", "/api/v1/usage/acme").status, 200);
        assert_eq!(sandbox.reader_request("DELETE", "/api/v1/usage/acme").status, 404);
        assert_eq!(sandbox.reader_get("/api/v1/usage/acme").status, 404);
    });
}

/// Tenants' names that mean something in a URL, a Redis key, JSON, CSV or a spreadsheet's formula.
const AWKWARD_NAMES: [&str; 13] = [
    "a/b/../c",
    "a b+c",
    "{x}}",
    "\"q\",'",
    "100%2F",
    "日本語",
    "=1+1",
    "'=1",
    "-2",
    "@x",
    "a;=1",
    "..",
    "a?b#c&d",
];

#[test]
fn awkward_tenant_names_round_trip_through_the_api_and_csv_and_never_become_formulas() {
    with_each_store(|store_block| {
        let sandbox = Sandbox::new();
        let _instance =
            sandbox.start(TestConf { top: &format!("{store_block} {USAGE_BLOCK}"), ..DEFAULT_CONF });
        for name in AWKWARD_NAMES {
            get_as_tenant(&mut sandbox.client(), name, "/?r=%3d");
        }
        sandbox.wait_for_sum("shmeter_http_requests_total", AWKWARD_NAMES.len() as u32);
        let mut sorted_names = AWKWARD_NAMES;
        sorted_names.sort();

        // With pages of one, each name is used both in a path and as the start of the next page.
        let mut previous_name = String::new();
        for name in sorted_names {
            let page = sandbox.api(&format!("usage?page_size=1&after={previous_name}"));
            assert_eq!(page["tenants"][0]["tenant"], name);

            let encoded_name = utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
            let tenant = sandbox.api(&format!("usage/{encoded_name}"));
            assert_eq!(tenant["tenant"], name);
            assert_eq!(tenant["flows"]["requests"], json!(1));
            previous_name = encoded_name;
        }

        let response = sandbox.reader_get("/api/v1/usage?format=csv");
        assert_eq!(response.header("content-type"), Some("text/csv; charset=utf-8"));
        assert_eq!(response.header("x-usage-more"), Some("false"));
        let mut csv = csv::Reader::from_reader(&response.body[..]);
        let columns: Vec<&str> = csv.headers().unwrap().iter().collect();
        // The stock comes first, and then the flows in the order of the conf.
        assert_eq!(columns, ["tenant", "resources", "stored", "requests", "refused", "units"]);

        // A spreadsheet would run a cell that starts like a formula, so such a name gets a `'` first.
        let mut names_in_csv = Vec::new();
        for row in csv.records() {
            let row = row.unwrap();
            let cells: Vec<&str> = row.iter().collect();
            let name = cells[0];
            assert!(!name.starts_with(['=', '+', '-', '@']), "{name}");
            assert_eq!(cells[1..], ["1", "0", "1", "0", "0"]);
            names_in_csv.push(name.strip_prefix('\'').unwrap_or(name).to_owned());
        }
        assert_eq!(names_in_csv, sorted_names);

        // This is the tenant `=1+1`. Its resource is `%3d`, because `$arg_r` is not decoded.
        let breakdown = sandbox.reader_get("/api/v1/usage/%3D1+1?format=csv").text();
        assert_contains(&breakdown, "\n\"'=1+1\",\"%3d\",0,1,0,0\n");
    });
}

#[test]
fn a_flood_of_invented_tenants_stops_at_the_limit_and_leaves_the_real_ones_exact() {
    with_each_store(|store_block| {
        let sandbox = Sandbox::new();
        let top = format!("{store_block} usage {{ tenant $arg_t; flow requests; max_tenants 50; }}");
        let _instance = sandbox.start(TestConf { top: &top, ..DEFAULT_CONF });

        // Reading the ledger flushes first, so the real tenant has its place before the flood.
        let mut client = sandbox.client();
        client.get("/?t=real");
        let mut real_requests: u32 = 1;
        sandbox.wait_for_sum("shmeter_http_requests_total", 1);
        sandbox.api("usage");

        // Four clients send the flood, and each request names a new tenant.
        let flood = sandbox.start_load(4, |number| format!("/?t=invented-{number}"));
        while flood.succeeded() < 20_000 {
            client.get("/?t=real");
            real_requests += 1;
            // The real tenant pauses for up to 300 ms, so that it is sometimes idle during the flood.
            std::thread::sleep(Duration::from_millis(50) * (real_requests % 7));
        }
        let invented_requests = flood.finish().succeeded;
        sandbox.wait_for_sum("shmeter_http_requests_total", invented_requests + real_requests);

        let page = sandbox.api("usage");
        let mut requests_by_tenant = BTreeMap::new();
        for tenant in page["tenants"].as_array().unwrap() {
            let requests = tenant["flows"]["requests"].as_u64().unwrap();
            requests_by_tenant.insert(tenant["tenant"].as_str().unwrap(), requests);
        }
        // The real tenant and 49 invented ones fill the limit. All the rest count as one more tenant,
        // `_overflow`.
        assert_eq!(requests_by_tenant.len(), 51);
        assert_eq!(requests_by_tenant["real"], u64::from(real_requests));
        assert_eq!(requests_by_tenant["_overflow"], u64::from(invented_requests) - 49);
        assert!(sandbox.scrape().sum("shmeter_metric_errors_total{metric=\"usage\"") > 0.0);
        sandbox.wait_for_log("met max_tenants");
    });
}
